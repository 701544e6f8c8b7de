/* The microkernels that every vector instruction set shares. Include it after the set's own verbs (see
 * vector.h). */
#pragma once
#include "cpu/simd/vector.h"

#include <assert.h>

enum { MOST_ROWS = 8, MOST_VECTORS = 4, DOT_ROWS = 4, DOT_COLS = 4 };

/* Constants, once inlined. A dot product has DOT_COLS columns where an outer one has `vectors`. */
typedef struct recipe {
    tw_type left, right, sum;
    int rows, vectors;
} recipe;

/* Lines past the last repeat it: their sums are computed and dropped. */
INLINE const char *line_at(tw_lines lines, int64_t index, int64_t count) {
    return lines.data + tw_min(index, count - 1) * lines.line;
}

/* ---- Outer products: each word of the left operand is broadcast against vectors of the right one ---- */

INLINE void outer_tile(const tw_tile *tile, recipe t, int rows, int vectors, bool ragged) {
    const int word = SIZE_OF(t.sum);
    const part last = first_bytes(tile->cols * word - (int64_t)(vectors - 1) * VECTOR_BYTES);
    const int64_t left_step = tile->left.step, right_step = tile->right.step, lead = 8 * right_step;
    const char *left[MOST_ROWS], *right = tile->right.data;
    vector sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED_FOR(int i = 0; i < rows; i++) {
        left[i] = line_at(tile->left, i, tile->rows);
        UNROLLED_FOR(int64_t j = 0; j < vectors; j++) sums[i][j] = (vector){0};
        UNROLLED_FOR(int64_t j = 0; j < vectors * VECTOR_BYTES; j += 64)
            if (i < tile->rows) __builtin_prefetch(tile->sums + i * tile->pitch + j, 1);
    }
    int64_t at = 0;
    for (int64_t words = tile->depth / (word / SIZE_OF(t.left)); words > 0; words -= 16) {
        fetch_ahead(tile->ahead);
        int64_t count = tw_min(words, 16);
        _Pragma("GCC unroll 2") for (; count > 0; count--) {
            vector b[MOST_VECTORS];
            UNROLLED_FOR(int64_t j = 0; j < vectors; j++) {
                const char *from = right + j * VECTOR_BYTES;
                b[j] = ragged && j == vectors - 1 ? load_part(from, last) : load(from);
                if (!ragged && j * VECTOR_BYTES % 64 == 0) __builtin_prefetch(from + lead);
            }
            UNROLLED_FOR(int i = 0; i < rows; i++) {
                const vector a = broadcast(word, left[i] + at);
                UNROLLED_FOR(int j = 0; j < vectors; j++)
                    sums[i][j] = multiply_add(t.left, t.right, a, b[j], sums[i][j]);
            }
            at += left_step, right += right_step;
        }
    }
    const tw_tile out = *tile;
    UNROLLED_FOR(int i = 0; i < rows; i++) {
        if (i >= out.rows) break;
        UNROLLED_FOR(int64_t j = 0; j < vectors; j++) {
            char *to = out.sums + i * out.pitch + j * VECTOR_BYTES;
            if (ragged && j == vectors - 1)
                store_part(to, last,
                           out.accumulate ? add(t.sum, load_part(to, last), sums[i][j]) : sums[i][j]);
            else
                store(to, out.accumulate ? add(t.sum, load(to), sums[i][j]) : sums[i][j]);
        }
    }
}

INLINE void outer_rows(const tw_tile *tile, recipe t, int rows) {
    const int64_t bytes = tile->cols * SIZE_OF(t.sum);
    if (bytes == (int64_t)t.vectors * VECTOR_BYTES) {
        outer_tile(tile, t, rows, t.vectors, false);
        return;
    }
    UNROLLED_FOR(int vectors = 1; vectors <= t.vectors; vectors++)
        if (tw_ceil_div(bytes, VECTOR_BYTES) == vectors) outer_tile(tile, t, rows, vectors, true);
}

INLINE void outer(const tw_tile *tile, recipe t) {
    assert(tile->rows <= t.rows && tile->cols * SIZE_OF(t.sum) <= (int64_t)t.vectors * VECTOR_BYTES);
    if (tile->rows > 4)
        outer_rows(tile, t, t.rows);
    else if (tile->rows > 1)
        outer_rows(tile, t, 4);
    else
        outer_rows(tile, t, 1);
}

/* ---- Dot products: the right operand is read as it lies, and widened in registers ---- */

INLINE vector load_as(tw_type type, tw_type stored, const char *from) {
    return stored == type ? load(from) : widen(stored, from);
}

INLINE void dot_step(recipe t, int rows, const char *const *left, const char *const *right, int64_t at,
                     vector sums[DOT_ROWS][DOT_COLS]) {
    vector a[DOT_ROWS];
    UNROLLED_FOR(int i = 0; i < rows; i++) a[i] = load(left[i] + at * SIZE_OF(t.left));
    UNROLLED_FOR(int j = 0; j < DOT_COLS; j++) {
        const vector b = load_as(t.left, t.right, right[j] + at * SIZE_OF(t.right));
        UNROLLED_FOR(int i = 0; i < rows; i++) sums[i][j] = multiply_add(t.left, t.left, a[i], b, sums[i][j]);
    }
}

/* Copies the last `bytes` of each line into a zeroed vector, and points at those instead. */
static inline void pad_tails(const char **lines, int count, int64_t start, int64_t bytes, vector *tails) {
    for (int i = 0; i < count; i++) {
        tails[i] = (vector){0};
        lines[i] = memcpy(&tails[i], lines[i] + start, (size_t)bytes);
    }
}

/* Adds the halves of `a` and of `b`, and alternates the results. */
INLINE vector fold(tw_type type, vector a, vector b) {
    return add(type, zip(SIZE_OF(type), 0, a, b), zip(SIZE_OF(type), 1, a, b));
}

/* Adds up the lanes of each of four vectors, all in the same order, and writes the totals side by side. */
INLINE void add_across(tw_type type, const vector sums[DOT_COLS], vector totals[2]) {
    const int lanes = VECTOR_BYTES / SIZE_OF(type);
    if (lanes == 2) {
        totals[0] = fold(type, sums[0], sums[1]), totals[1] = fold(type, sums[2], sums[3]);
        return;
    }
    totals[0] = fold(type, fold(type, sums[0], sums[2]), fold(type, sums[1], sums[3]));
    UNROLLED_FOR(int bytes = VECTOR_BYTES / 2; bytes >= DOT_COLS * SIZE_OF(type); bytes /= 2)
        totals[0] = add(type, totals[0], shift_down(totals[0], bytes));
}

INLINE void dot_tile(const tw_tile *tile, recipe t, int rows) {
    const int64_t lanes = VECTOR_BYTES / SIZE_OF(t.left), tail = tile->depth % lanes,
                  whole = tile->depth - tail;
    const char *left[DOT_ROWS], *right[DOT_COLS];
    vector sums[DOT_ROWS][DOT_COLS], tails[DOT_ROWS + DOT_COLS];
    UNROLLED_FOR(int j = 0; j < DOT_COLS; j++) right[j] = line_at(tile->right, j, tile->cols);
    UNROLLED_FOR(int i = 0; i < rows; i++) {
        left[i] = line_at(tile->left, i, tile->rows);
        UNROLLED_FOR(int j = 0; j < DOT_COLS; j++) sums[i][j] = (vector){0};
    }
    for (int64_t at = 0; at < whole; at += lanes) dot_step(t, rows, left, right, at, sums);
    if (tail) {
        pad_tails(left, rows, whole * SIZE_OF(t.left), tail * SIZE_OF(t.left), tails);
        pad_tails(right, DOT_COLS, whole * SIZE_OF(t.right), tail * SIZE_OF(t.right), tails + DOT_ROWS);
        dot_step(t, rows, left, right, 0, sums);
    }
    UNROLLED_FOR(int i = 0; i < rows; i++) {
        if (i >= tile->rows) break;
        vector totals[2];
        add_across(t.sum, sums[i], totals);
        const int64_t bytes = tile->cols * SIZE_OF(t.sum);
        UNROLLED_FOR(int64_t at = 0; at < (int64_t)DOT_COLS * SIZE_OF(t.sum); at += VECTOR_BYTES) {
            if (at >= bytes) break;
            char *to = tile->sums + i * tile->pitch + at;
            const part some = first_bytes(tw_min(bytes - at, VECTOR_BYTES));
            const vector total = totals[at / VECTOR_BYTES];
            store_part(to, some, tile->accumulate ? add(t.sum, load_part(to, some), total) : total);
        }
    }
}

INLINE void dot(const tw_tile *tile, recipe t) {
    assert(tile->rows <= t.rows && tile->cols <= DOT_COLS);
    if (tile->rows > 2)
        dot_tile(tile, t, t.rows);
    else if (tile->rows > 1)
        dot_tile(tile, t, 2);
    else
        dot_tile(tile, t, 1);
}

/* ---- The table. A set lists its microkernels once, as X(form, name, left, right, sum, rows, vectors, rate)
 * ---- */

#define DEFINE_MICROKERNEL(form, name, left, right, sum, rows, vectors, rate)                                \
    static void name(const tw_tile *tile) { form(tile, (recipe){left, right, sum, rows, vectors}); }

#define LIST_MICROKERNEL(form, name, left, right, sum, rows, vectors, rate)                                  \
    {#name, FORM_OF_##form, left, right, sum, rows, SHAPE_OF_##form(left, sum, vectors),                     \
     rate,  name,           NULL, NULL},

#define FORM_OF_outer TW_FORM_OUTER
#define FORM_OF_dot TW_FORM_DOT
#define SHAPE_OF_outer(left, sum, vectors)                                                                   \
    (vectors) * VECTOR_BYTES / SIZE_OF(sum), SIZE_OF(sum) / SIZE_OF(left), VECTOR_BYTES / SIZE_OF(sum)
#define SHAPE_OF_dot(left, sum, vectors) DOT_COLS, 1, VECTOR_BYTES / SIZE_OF(left)
