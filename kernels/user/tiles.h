/* The verbs of tile/tile.h on matrices that lie row by row in shared memory. The host defines TILE_TYPE, and
 * chooses the unit as for tiled/tiled.c. Tiles and layouts are constants, but for their addresses. */
#pragma once
#define SUM f32
#define SUM_TYPE F32
#define HAS_EXACT_SUMS 0
#define MATRIX_TYPE TILE_TYPE
#define HAS_ONE_LAYOUT /* see tile/fma.h */
#include "user/vectors.h"

#include "tile/tile.h"
#if HAS_MMA || HAS_ASYNC_COPIES
#include "warp.h"
#endif
#if USES_MMA
#include "tile/mma.h"
#elif MATRIX_K
#include "tile/matrix.h"
#else
#include "tile/fma.h"
#endif
#include "tile/across.h"

#if USES_MMA || MATRIX_K
#define TW_ALONG_K UNROLLED
#else
#define TW_ALONG_K ROLLED
#endif

enum { TW_LONGEST_SIDE = 256 };
enum { TW_ELEMENT_BYTES = TYPE_BYTES(TILE_TYPE), TW_TILE_VECTOR = WIDEST_ACCESS / TW_ELEMENT_BYTES };

/* ---- Tiles ---- */

/* Each line is padded, so that the next starts in other banks. */
#define TILE_BYTES(rows, cols) ((rows) * ((cols)*TW_ELEMENT_BYTES + WIDEST_ACCESS))

typedef struct tile {
    int rows, cols;
    bool is_transposed; /* its lines are its columns */
    SHARED u8 *data;
} tile;

FN int tw_tile_pitch(tile t) { return TILE_BYTES(1, t.is_transposed ? t.rows : t.cols); }

FN tile tw_tile_at(SHARED u8 *data, int rows, int cols) {
    const tile made = {rows, cols, false, data};
    return made;
}

FN tile tw_tile_transposed(tile t) {
    const tile made = {t.cols, t.rows, !t.is_transposed, t.data};
    return made;
}

FN void tw_tile_set(tile t, int row, int col, f32 value) {
    const u32 code = (u32)encode_f32(TILE_TYPE, value);
    const int line = t.is_transposed ? col : row, along = t.is_transposed ? row : col;
    store_shared(t.data + line * tw_tile_pitch(t) + along * TW_ELEMENT_BYTES, &code, TW_ELEMENT_BYTES);
}

/* A matrix of a tensor's last two axes, seen from one of its elements. */
typedef struct tw_window {
    i64 offset, row_stride, col_stride, rows_left, cols_left;
} tw_window;

FN tw_window tw_window_at(tensor t, i64 offset, i64 row, i64 col, bool is_transposed) {
    const int axis = GREATER(t.rank - 2, 0), down = axis + is_transposed, along = axis + !is_transposed;
    const tw_window made = {offset + row * t.strides[axis] + col * t.strides[axis + 1], t.strides[down],
                            t.strides[along], t.shape[down] - (is_transposed ? col : row),
                            t.shape[along] - (is_transposed ? row : col)};
    return made;
}

/* The block's threads lie side by side along the lines, and each takes the same place in several. */
FN void tw_fetch_vectors(tile to, tensor from, tw_window at) {
    const int vectors = to.cols / TW_TILE_VECTOR, across = LESSER(vectors, THREADS), down = THREADS / across;
    const int line = (u32)thread_id() / across, along = (u32)thread_id() % across * TW_TILE_VECTOR;
    const int rows_left = (int)GREATER(0, LESSER(at.rows_left, to.rows)) - line;
    const GLOBAL u8 *source = from.data + (at.offset + line * at.row_stride + along) * TW_ELEMENT_BYTES;
    SHARED u8 *own = to.data + line * tw_tile_pitch(to) + along * TW_ELEMENT_BYTES;
    if (down * across < THREADS && line == down) return;
    UNROLLED(i, (to.rows + down - 1) / down) {
        UNROLLED(j, (vectors + across - 1) / across) {
            const int col = along + j * across * TW_TILE_VECTOR, step = j * across * WIDEST_ACCESS;
            if ((to.rows % down && line + i * down >= to.rows) || (vectors % across && col >= to.cols))
                continue;
            const bool exists = (i * down < rows_left) & (col < at.cols_left);
            SHARED u8 *place = own + i * down * tw_tile_pitch(to) + step;
#if HAS_ASYNC_COPIES
            copy_async(shared_address(place), source + step, WIDEST_ACCESS, exists);
#else
            u32 words[WIDEST_ACCESS / 4] = {0};
            if (exists) load_global(words, source + step, WIDEST_ACCESS);
            store_shared(place, words, WIDEST_ACCESS);
#endif
        }
        source += down * at.row_stride * TW_ELEMENT_BYTES;
    }
}

/* Its bounds depend on the thread. PoCL puts barriers in other loops, and copies all that follows one in a
 * branch. */
FN void tw_fetch_elements(tile to, tensor from, tw_window at) {
    ROLLED(i, (to.rows * to.cols - thread_id() + THREADS - 1) / THREADS) {
        const u32 index = i * THREADS + thread_id();
        const int row = index / to.cols, col = index % to.cols;
        const bool exists = (row < at.rows_left) & (col < at.cols_left);
        tw_tile_set(to, row, col,
                    exists ? load_f32(from, at.offset + row * at.row_stride + col * at.col_stride) : 0);
    }
}

FN void tw_tile_fetch(tile to, tensor from, i64 offset, i64 row, i64 col) {
    const tw_window at = tw_window_at(from, offset, row, col, to.is_transposed);
    const tile lines = to.is_transposed ? tw_tile_transposed(to) : to;
    const i64 edge = at.cols_left < lines.cols ? at.cols_left : 0;
    const u32 address = (u32)(u64)(from.data + at.offset * TW_ELEMENT_BYTES);
    const bool is_aligned = (address | (u32)(at.row_stride | edge) * TW_ELEMENT_BYTES) % WIDEST_ACCESS == 0;
    if (from.type == TILE_TYPE && at.col_stride == 1 && is_aligned)
        tw_fetch_vectors(lines, from, at);
    else
        tw_fetch_elements(lines, from, at);
#if HAS_ASYNC_COPIES
    commit_copies();
#endif
}

/* The instruction takes only a literal, and to wait for more is always safe. */
FN void tw_tile_await(int pending) {
#if HAS_ASYNC_COPIES
    if (pending < 1) await_copies(0);
    if (pending == 1) await_copies(1);
    if (pending == 2 || pending == 3) await_copies(2);
    if (pending == 4 || pending == 5) await_copies(4);
    if (pending > 5) await_copies(6);
#endif
    sync_block();
}

/* ---- A plane's sums ---- */

#define TILE_SPARE_BYTES(rows, cols) ((rows) * (4 * (cols) + 16))

typedef struct tile_layout {
    int rows, cols;
    SHARED u8 *spare;
} tile_layout;

FN tile_layout tw_tile_layout_of(int rows, int cols, SHARED u8 *spare) {
    const tile_layout made = {rows, cols, spare};
    return made;
}

FN tile_operand tw_operand(int mn, bool is_right, bool is_transposed, int pitch) {
    const tile_operand made = {
        TILE_TYPE, mn, 0, 0, {is_right, is_right == is_transposed, TW_ELEMENT_BYTES, 0, 0, 0, (u32)pitch}};
    return made;
}

/* For the verbs that read no tile. */
FN tile_product tw_product(tile_layout of) {
    const tile_product made = {tw_operand(of.rows, false, false, 0), tw_operand(of.cols, true, false, 0)};
    return made;
}

FN void tw_tile_clear(tile_layout of, accumulator *sums) { tile_clear(tw_product(of), sums); }

/* The columns of `t` that start at `first` if it is the right operand, and otherwise such rows. */
FN void tw_load_fragments(tile t, bool is_right, int first, int count, int k, fragment *to) {
    const tile_operand of = tw_operand(count, is_right, t.is_transposed, tw_tile_pitch(t));
    tile_load(of, t.data, tile_reader(of, first), k, to);
}

FN void tw_tile_multiply(tile_layout of, accumulator *sums, tile a, int row, tile b, int col) {
    TW_ALONG_K(i, a.cols / TILE_K(TILE_TYPE)) {
        fragment left[TILE_A_FRAGMENTS(TW_LONGEST_SIDE)], right[TILE_B_FRAGMENTS(TW_LONGEST_SIDE)];
        tw_load_fragments(a, false, row, of.rows, i * TILE_K(TILE_TYPE), left);
        tw_load_fragments(b, true, col, of.cols, i * TILE_K(TILE_TYPE), right);
        tile_multiply(tw_product(of), sums, left, right);
    }
}

/* A strip at a time passes through the spare memory, from which the lanes take vectors along its rows. */
FN void tw_tile_store(tile_layout of, const accumulator *sums, tensor to, i64 offset, i64 row, i64 col) {
    const tw_window at = tw_window_at(to, offset, row, col, false);
    const tile_product strip = tw_product(tw_tile_layout_of(STRIP_ROWS, of.cols, of.spare));
    const int run = TYPE_BYTES(to.type) > 2 || PLANE_SIZE > 32 ? 4 : 8, pitch = spare_pitch(of.cols);
    UNROLLED(i, of.rows / STRIP_ROWS) {
        sync_plane();
        tile_store(strip, of.spare, pitch, sums + i * TILE_SUMS(STRIP_ROWS, of.cols));
        sync_plane();
        ROLLED(turn, STRIP_ROWS * of.cols / run / PLANE_SIZE) {
            const u32 index = (turn * PLANE_SIZE + lane_id()) * run;
            const int line = index / of.cols, along = index % of.cols, down = i * STRIP_ROWS + line;
            f32 values[8];
            load_sums(values, of.spare + line * pitch + along * sizeof(f32), run);
            if (down < at.rows_left)
                tw_store_steps_f32(to, at.offset + down * at.row_stride + along * at.col_stride,
                                   at.col_stride, at.cols_left - along, values, run);
        }
    }
}

/* ---- Values ---- */

FN int tw_tile_row(tile_layout of, int i) { return tile_row(tw_product(of), i); }
FN int tw_tile_col(tile_layout of, int j) { return tile_col(tw_product(of), j); }
FN void tw_tile_row_max(tile_layout of, f32 *rows) { tile_row_max(tw_product(of), of.spare, rows); }
FN void tw_tile_row_sum(tile_layout of, f32 *rows) { tile_row_sum(tw_product(of), of.spare, rows); }

FN void tw_tile_values(tile_layout of, const accumulator *sums, f32 *values) {
    tile_values(tw_product(of), of.spare, values, sums);
}

FN void tw_tile_scale_rows(tile_layout of, accumulator *sums, const f32 *rows) {
    tile_scale_rows(tw_product(of), of.spare, sums, rows);
}

FN void tw_tile_multiply_values(tile_layout of, accumulator *sums, tile_layout from, const f32 *values,
                                tile b, int col) {
    tile_offer(tw_product(from), from.spare, values);
    TW_ALONG_K(i, from.cols / TILE_K(TILE_TYPE)) {
        fragment left[TILE_A_FRAGMENTS(TW_LONGEST_SIDE)], right[TILE_B_FRAGMENTS(TW_LONGEST_SIDE)];
        tile_take(tw_product(from), from.spare, values, i * TILE_K(TILE_TYPE), left);
        tw_load_fragments(b, true, col, of.cols, i * TILE_K(TILE_TYPE), right);
        tile_multiply(tw_product(of), sums, left, right);
    }
}
