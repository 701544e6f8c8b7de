#include "cpu/planes.h"

#include "core/types.h"
#include "cpu/isa/isa.h"
#include "shared/numbers.h"

#include <stdlib.h>
#include <string.h>

static tw_rows rows_of(tw_plane plane) { return (tw_rows){plane.data, plane.pitch}; }
static tw_rows columns_of(tw_plane plane) { return (tw_rows){plane.data, plane.step}; }

static tw_plane turned(tw_plane plane) { return (tw_plane){plane.data, plane.step, plane.pitch, plane.type}; }

static tw_plane starting_at(tw_plane plane, int64_t row, int64_t col) {
    plane.data += row * plane.pitch + col * plane.step;
    return plane;
}

/* A convolution of stride 2 reads so, and compilers vectorize a constant stride. */
FN void move_every_other(char *restrict to, const char *restrict from, int64_t count, int64_t size) {
    for (int64_t j = 0; j < count; j++) memcpy(to + j * size, from + 2 * j * size, (size_t)size);
}

FN void move_each(tw_plane to, tw_plane from, int64_t rows, int64_t cols, int64_t size) {
    for (int64_t i = 0; i < rows; i++, to.data += to.pitch, from.data += from.pitch) {
        if (from.step == 0 && to.step == size) {
            u64 code = 0;
            memcpy(&code, from.data, (size_t)size);
            for (int64_t j = 0; j < cols; j++) memcpy(to.data + j * size, &code, (size_t)size);
        } else if (from.step == 2 * size && to.step == size) {
            move_every_other(to.data, from.data, cols, size);
        } else {
#pragma GCC unroll 4
            for (int64_t j = 0; j < cols; j++)
                memmove(to.data + j * to.step, from.data + j * from.step, (size_t)size);
        }
    }
}

/* The inner loop should be long enough to pay for starting, and then take the shorter steps. */
static void move_singly(tw_plane to, tw_plane from, int64_t rows, int64_t cols) {
    enum { SHORT = 4 };
    const bool turns = rows >= SHORT && (cols < SHORT || llabs(to.pitch) + llabs(from.pitch) <
                                                             llabs(to.step) + llabs(from.step));
    const int64_t lines = turns ? cols : rows, length = turns ? rows : cols;
    if (turns) to = turned(to), from = turned(from);
    switch (TYPE_BYTES(to.type)) {
    case 1: move_each(to, from, lines, length, 1); break;
    case 2: move_each(to, from, lines, length, 2); break;
    case 4: move_each(to, from, lines, length, 4); break;
    default: move_each(to, from, lines, length, 8);
    }
}

/* Elements of one or two bytes are transposed as the words that some rows of them make together. */
static void transpose_narrow(tw_plane to, tw_plane from, int64_t rows, int64_t cols) {
    enum { WORDS = 16, WIDTH = 64 };
    _Alignas(64) char words[WORDS * WIDTH * 4];
    const tw_elementwise *loops = tw_best_isa()->elementwise;
    const int64_t size = TYPE_BYTES(to.type), in_word = size == 1 ? 4 : 2, whole = rows / in_word * in_word;
    const tw_rows staged = {words, sizeof words / WORDS};
    for (int64_t j = 0; j < cols; j += WIDTH)
        for (int64_t i = 0; i < whole; i += WORDS * in_word) {
            const int64_t height = tw_min(WORDS * in_word, whole - i), width = tw_min(WIDTH, cols - j);
            loops->interleave(staged, rows_of(starting_at(from, i, j)), height, width, size);
            loops->transpose(columns_of(starting_at(to, i, j)), staged, height / in_word, width, 4);
        }
    if (whole < rows) move_singly(starting_at(to, whole, 0), starting_at(from, whole, 0), rows - whole, cols);
}

/* A copy that keeps the bits. */
static void move(tw_plane to, tw_plane from, int64_t rows, int64_t cols) {
    const tw_elementwise *loops = tw_best_isa()->elementwise;
    const int64_t size = TYPE_BYTES(to.type);
    if (to.step == size && from.step == size) {
        if (to.data != from.data || to.pitch != from.pitch)
            loops->copy(rows_of(to), rows_of(from), rows, cols, size);
    } else if (size >= 4 && rows >= 4 && to.pitch == size && from.step == size)
        loops->transpose(columns_of(to), rows_of(from), rows, cols, size);
    else if (size >= 4 && rows >= 4 && to.step == size && from.pitch == size && from.step != 0)
        loops->transpose(rows_of(to), columns_of(from), cols, rows, size);
    else if (tw_min(rows, cols) >= 16 && to.pitch == size && from.step == size)
        transpose_narrow(to, from, rows, cols);
    else if (tw_min(rows, cols) >= 16 && to.step == size && from.pitch == size && from.step != 0)
        transpose_narrow(turned(to), turned(from), cols, rows);
    else
        move_singly(to, from, rows, cols);
}

static bool is_dense(tw_plane plane) { return plane.step == TYPE_BYTES(plane.type); }

enum { STAGED = 1024 };

static void convert_dense(tw_plane to, tw_plane from, int64_t rows, int64_t cols) {
    tw_best_isa()->elementwise->convert(to.type, from.type,
                                        &(tw_operands){rows_of(to), {rows_of(from)}, rows, cols});
}

/* An f32 holds any narrower type's value, and two vectorized loops through it beat one that is not. */
static bool goes_by_f32(tw_type to, tw_type from) {
    return TYPE_BYTES(from) <= 2 && to != TW_F32 && !(tw_is_integer(to) && tw_is_integer(from));
}

/* Converts at most STAGED elements in two steps, with a dense buffer between them. */
static void convert_staged(tw_plane to, tw_plane from, int64_t rows, int64_t cols) {
    _Alignas(64) char buffer[STAGED * 8];
    const bool is_repeated = from.step == 0;
    const tw_type type = is_repeated       ? to.type
                         : !is_dense(from) ? from.type
                         : !is_dense(to)   ? to.type
                                           : TW_F32;
    tw_plane middle = {buffer, cols * TYPE_BYTES(type), TYPE_BYTES(type), type};
    if (is_repeated) {
        convert_dense(middle, from, rows, 1);
        middle.step = 0;
    } else {
        tw_copy_plane(middle, from, rows, cols);
    }
    tw_copy_plane(to, middle, rows, cols);
}

void tw_copy_plane(tw_plane to, tw_plane from, int64_t rows, int64_t cols) {
    if (to.pitch == cols * to.step && from.pitch == cols * from.step) cols *= rows, rows = tw_min(rows, 1);
    if (to.type == from.type) {
        move(to, from, rows, cols);
    } else if (is_dense(to) && is_dense(from) && !goes_by_f32(to.type, from.type)) {
        convert_dense(to, from, rows, cols);
    } else {
        const int64_t height = tw_max(1, STAGED / tw_max(cols, 1));
        for (int64_t i = 0; i < rows; i += height)
            for (int64_t j = 0; j < cols; j += STAGED)
                convert_staged(starting_at(to, i, j), starting_at(from, i, j), tw_min(height, rows - i),
                               tw_min(STAGED, cols - j));
    }
}
