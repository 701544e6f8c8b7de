/* The moves of tw_elementwise. Include it after the set's own verbs (see vector.h). */
#pragma once
#include "cpu/simd/elementwise.h"
#include "cpu/simd/shuffle.h"

INLINE void copy_piece(char *to, const char *from, int bytes) {
    if (bytes == VECTOR_BYTES)
        store(to, opaque(load(from)));
    else
        memcpy(to, from, (size_t)bytes);
}

/* The last piece of a row overlaps the one before, since some cores are slow at storing part of a vector. */
INLINE void copy_in_pieces(tw_rows to, tw_rows from, int64_t rows, int64_t bytes, int piece) {
    for (; rows > 0; rows--, to.data += to.pitch, from.data += from.pitch) {
        for (int64_t at = 0; at < bytes - piece; at += piece)
            copy_piece(to.data + at, opaque_pointer(from.data + at), piece);
        copy_piece(to.data + bytes - piece, from.data + bytes - piece, piece);
    }
}

static void copy(tw_rows to, tw_rows from, int64_t rows, int64_t cols, int64_t size) {
    const int64_t bytes = cols * size;
    if (bytes >= VECTOR_BYTES)
        copy_in_pieces(to, from, rows, bytes, VECTOR_BYTES);
    else if (bytes >= 16)
        copy_in_pieces(to, from, rows, bytes, 16);
    else if (bytes >= 4)
        copy_in_pieces(to, from, rows, bytes, 4);
    else if (bytes >= 1)
        copy_in_pieces(to, from, rows, bytes, 1);
}

/* A square of as many rows as a vector has lanes: first within each quad, and then the quads. */
INLINE void transpose_square(tw_rows to, tw_rows from, int64_t rows, int64_t cols, int size, bool ragged) {
    const int lanes = VECTOR_BYTES / size, in_quad = 16 / size;
    const part read = first_bytes(cols * size), written = first_bytes(rows * size);
    vector v[LANES];
    UNROLLED_FOR(int i = 0; i < lanes; i++) {
        v[i] = ragged ? load_part(from.data, read) : load(from.data);
        if (!ragged || i + 1 < rows) from.data += from.pitch;
    }
    UNROLLED_FOR(int i = 0; i < lanes; i += in_quad) shuffle(v + i, in_quad, 1, size);
    UNROLLED_FOR(int i = 0; i < in_quad; i++) shuffle(v + i, QUADS, in_quad, 16);
    UNROLLED_FOR(int i = 0; i < lanes; i++, to.data += to.pitch) {
        if (!ragged)
            store(to.data, v[i]);
        else if (i < cols)
            store_part(to.data, written, v[i]);
    }
}

/* The last square of a side overlaps the one before, as the last piece of a copied row does. */
INLINE void transpose_units(tw_rows to, tw_rows from, int64_t rows, int64_t cols, int size) {
    const int64_t lanes = VECTOR_BYTES / size;
    const int64_t last_row = tw_max(rows - lanes, 0), last_col = tw_max(cols - lanes, 0);
    for (int64_t down = 0; down < rows; down += lanes)
        for (int64_t across = 0; across < cols; across += lanes) {
            const int64_t i = tw_min(down, last_row), j = tw_min(across, last_col);
            const tw_rows source = {from.data + i * from.pitch + j * size, from.pitch};
            const tw_rows target = {to.data + j * to.pitch + i * size, to.pitch};
            if (i + lanes <= rows && j + lanes <= cols)
                transpose_square(target, source, lanes, lanes, size, false);
            else
                transpose_square(target, source, tw_min(lanes, rows - i), tw_min(lanes, cols - j), size,
                                 true);
        }
}

static void transpose(tw_rows to, tw_rows from, int64_t rows, int64_t cols, int64_t size) {
    if (size == 4)
        transpose_units(to, from, rows, cols, 4);
    else
        transpose_units(to, from, rows, cols, 8);
}

/* Plain loops, which compilers vectorize. */
INLINE void interleave_row(char *restrict to, const char *restrict from, int64_t pitch, int64_t cols,
                           int size) {
    for (int64_t j = 0; j < cols; j++)
        UNROLLED_FOR(int64_t i = 0; i < 4 / size; i++)
            memcpy(to + j * 4 + i * size, from + i * pitch + j * size, (size_t)size);
}

/* The last vector overlaps the one before. */
INLINE void interleave_halves(char *to, const char *from, int64_t pitch, int64_t cols) {
    for (int64_t next = 0; next < cols; next += LANES) {
        const int64_t j = tw_min(next, cols - LANES);
        store(to + 4 * j, (vector)((u32s)widen(TW_BF16, from + 2 * j) >> 16 |
                                   (u32s)widen(TW_BF16, from + pitch + 2 * j)));
    }
}

static void interleave(tw_rows to, tw_rows from, int64_t rows, int64_t cols, int64_t size) {
    if (size == 1)
        for (int64_t i = 0; i < rows; i += 4, to.data += to.pitch)
            interleave_row(to.data, from.data + i * from.pitch, from.pitch, cols, 1);
    else if (cols < LANES)
        for (int64_t i = 0; i < rows; i += 2, to.data += to.pitch)
            interleave_row(to.data, from.data + i * from.pitch, from.pitch, cols, 2);
    else
        for (int64_t i = 0; i < rows; i += 2, to.data += to.pitch)
            interleave_halves(to.data, from.data + i * from.pitch, from.pitch, cols);
}

/* ---- Collecting: a row is cut into pieces, each moved whole even if only its start is wanted ---- */

typedef uint32_t half_lanes __attribute__((vector_size(VECTOR_BYTES / 2)));

/* If `skipped` is not 0, the piece is every other element of that size. */
INLINE void collect_piece(char *to, const char *from, int bytes, int skipped) {
    if (skipped == 2) {
        const lane_halves evens = __builtin_convertvector((u32s)load(from), lane_halves);
        memcpy(to, &evens, sizeof evens);
    } else if (skipped == 4) {
        const half_lanes evens = __builtin_convertvector((u64s)load(from), half_lanes);
        memcpy(to, &evens, sizeof evens);
    } else {
        copy_piece(to, from, bytes);
    }
}

INLINE void collect_in_pieces(tw_rows to, const tw_listing *from, int64_t rows, int64_t cols, int64_t size,
                              int bytes, int skipped) {
    int32_t targets[TW_MOST_COLLECTED], sources[TW_MOST_COLLECTED];
    const int64_t most = bytes / size, step = from->step;
    int64_t count = 0;
    for (int64_t j = 0; j < cols; count++) {
        const int64_t end = tw_min(cols, j + most);
        targets[count] = (int32_t)(j * size), sources[count] = from->cols[j];
        for (j++; j < end && from->cols[j] - from->cols[j - 1] == step;) j++;
    }
    for (int64_t i = 0; i < rows; i++, to.data += to.pitch) {
        const char *row = from->data + from->rows[i];
        for (int64_t p = 0; p < count; p++)
            collect_piece(to.data + targets[p], row + sources[p], bytes, skipped);
    }
}

static void collect(tw_rows to, const tw_listing *from, int64_t rows, int64_t cols, int64_t size) {
    const int64_t in_quad = 16 / size;
    bool has_long_runs = false;
    for (int64_t j = in_quad; j < cols && !has_long_runs; j += in_quad)
        has_long_runs = from->cols[j] - from->cols[j - in_quad] == 16;
    if (from->step == size && has_long_runs)
        collect_in_pieces(to, from, rows, cols, size, VECTOR_BYTES, 0);
    else if (from->step == size)
        collect_in_pieces(to, from, rows, cols, size, 16, 0);
    else if (size == 2)
        collect_in_pieces(to, from, rows, cols, 2, VECTOR_BYTES / 2, 2);
    else
        collect_in_pieces(to, from, rows, cols, 4, VECTOR_BYTES / 2, 4);
}
