/* The microkernels that every vector instruction set shares. Include it after the set's own verbs (see
 * vector.h). */
#pragma once
#include "cpu/simd/shuffle.h"

#include <assert.h>

enum { MOST_ROWS = 8, MOST_VECTORS = 4, DOT_ROWS = 4, DOT_COLS = 4 };

/* Constants, once inlined. A dot product has DOT_COLS columns where an outer one has `vectors`. */
typedef struct recipe {
    tw_type left, right, sum;
    int rows, vectors;
} recipe;

/* ---- Bytes of one sign, where the instruction takes one of each ----
 *
 * Flipping a right byte's top bit moves it by 128, into the other sign's range. The sums are then too large
 * by what the left line gives with a line of flipped zeros, which is taken off. All of this wraps alike. */

#ifdef HAS_ONLY_MIXED_SIGNS
#define FLIPS(left, right) (TYPE_BYTES(left) == 1 && (left) == (right))
#else
#define FLIPS(left, right) false
#endif

INLINE vector flipped(vector bytes) { return (vector)((u32s)bytes ^ 0x80808080U); }

INLINE vector add_excess(recipe t, vector left, vector excess) {
    return multiply_add(t.left, t.right, left, flipped((vector){0}), excess);
}

/* An outer product's right operand is flipped as it is packed. */
static inline void flip_panel(char *data, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) store(data + at, flipped(load(data + at)));
}

/* Starts each row's sums at minus its excess. Lines of bytes are contiguous, so vectors run along them. */
INLINE void start_below_excess(const tw_tile *tile, recipe t, int rows,
                               vector sums[MOST_ROWS][MOST_VECTORS]) {
    assert(tile->left.step == 4);
    const int64_t tail = tile->depth % VECTOR_BYTES, whole = tile->depth - tail, line = tile->left.line;
    const char *left = tile->left.data;
    vector excess[MOST_ROWS];
    UNROLLED_FOR(int i = 0; i < rows; i++) excess[i] = (vector){0};
    ROLLED_FOR(int64_t at = 0; at < whole; at += VECTOR_BYTES)
        UNROLLED_FOR(int i = 0; i < rows; i++)
            excess[i] = add_excess(t, load(left + i * line + at), excess[i]);
    if (tail)
        UNROLLED_FOR(int i = 0; i < rows; i++)
            excess[i] = add_excess(t, load_part(left + i * line + whole, first_bytes(tail)), excess[i]);
    UNROLLED_FOR(int i = 0; i < rows; i++) {
        UNROLLED_FOR(int bytes = VECTOR_BYTES / 2; bytes >= 4; bytes /= 2)
            excess[i] = add(TW_I32, excess[i], shift_down(excess[i], bytes));
        UNROLLED_FOR(int j = 0; j < t.vectors; j++) sums[i][j] = (vector)(-(u32s)excess[i]);
    }
}

/* ---- Outer products: each word of the left operand is broadcast against vectors of the right one ---- */

/* The part of a tile that one pass over k makes. These are constants too. */
typedef struct outline {
    int rows, vectors;
    bool ragged; /* only `last` of the last vector is there */
} outline;

INLINE vector load_vector(const char *row, int64_t j, outline shape, part last) {
    return shape.ragged && j == shape.vectors - 1 ? load_part(row + j * VECTOR_BYTES, last)
                                                  : load(row + j * VECTOR_BYTES);
}

/* Where a pass has got to. One pointer serves three left lines, so that all of this stays in registers. */
typedef struct operands {
    const char *left[3], *right;
    int64_t lines[3], left_step, right_step;
} operands;

INLINE void advance(operands *at, outline shape, int64_t left, int64_t right) {
    UNROLLED_FOR(int i = 0; i < shape.rows; i += 3) at->left[i / 3] = opaque_pointer(at->left[i / 3] + left);
    at->right = opaque_pointer(at->right + right);
}

INLINE void outer_step(recipe t, outline shape, part last, operands *at,
                       vector sums[MOST_ROWS][MOST_VECTORS]) {
    vector b[MOST_VECTORS];
    UNROLLED_FOR(int64_t j = 0; j < shape.vectors; j++) {
        b[j] = load_vector(at->right, j, shape, last);
        if (shape.rows == t.rows && !shape.ragged && j * VECTOR_BYTES % 64 == 0)
            __builtin_prefetch(at->right + (8 * (int64_t)t.vectors + j) * VECTOR_BYTES);
    }
    UNROLLED_FOR(int i = 0; i < shape.rows; i++) {
        const vector a = broadcast(TYPE_BYTES(t.sum), at->left[i / 3] + at->lines[i % 3]);
        UNROLLED_FOR(int j = 0; j < shape.vectors; j++)
            sums[i][j] = multiply_add(t.left, t.right, a, b[j], sums[i][j]);
    }
    advance(at, shape, at->left_step, at->right_step);
}

INLINE void store_sums(const tw_tile *tile, recipe t, outline shape, part last, bool accumulate,
                       vector sums[MOST_ROWS][MOST_VECTORS]) {
    char *row = tile->sums;
    const int64_t pitch = tile->pitch;
    UNROLLED_FOR(int i = 0; i < shape.rows; i++, row += pitch) {
        if (accumulate)
            UNROLLED_FOR(int64_t j = 0; j < shape.vectors; j++)
                sums[i][j] = add(t.sum, load_vector(row, j, shape, last), sums[i][j]);
        UNROLLED_FOR(int64_t j = 0; j < shape.vectors; j++) {
            if (shape.ragged && j == shape.vectors - 1)
                store_part(row + j * VECTOR_BYTES, last, sums[i][j]);
            else
                store(row + j * VECTOR_BYTES, sums[i][j]);
        }
    }
}

INLINE void outer_pass(const tw_tile *tile, recipe t, outline shape, part last) {
    vector sums[MOST_ROWS][MOST_VECTORS];
    operands at = {.right = tile->right.data,
                   .lines = {0, tile->left.line, 2 * tile->left.line},
                   .left_step = tile->left.step,
                   .right_step = tile->right.step};
    __asm__("" : "+r"(at.lines[2])); /* or it is worked out again at each step */
    const char *row = tile->sums;
    UNROLLED_FOR(int i = 0; i < shape.rows; i++, row += tile->pitch) {
        if (i % 3 == 0) at.left[i / 3] = tile->left.data + i * tile->left.line;
        UNROLLED_FOR(int64_t j = 0; j < shape.vectors; j++) {
            sums[i][j] = (vector){0};
            if (j * VECTOR_BYTES % 64 == 0) __builtin_prefetch(row + j * VECTOR_BYTES, 1);
        }
    }
    if (FLIPS(t.left, t.right)) start_below_excess(tile, t, shape.rows, sums);
    int64_t words = tile->depth / (TYPE_BYTES(t.sum) / TYPE_BYTES(t.left));

#ifdef HAS_SIXTEEN_STEPS
    if (shape.rows == 6 && !shape.ragged && at.left_step == TYPE_BYTES(t.sum) &&
        at.right_step == 2 * VECTOR_BYTES)
        for (; words >= 16; words -= 16) {
            fetch_ahead(tile->ahead, tile->ahead->pace);
            sixteen_steps(t.left, at.left, at.lines[1], at.right, sums);
            advance(&at, shape, 16 * at.left_step, 16 * at.right_step);
        }
#endif
    while (words > 0) {
        /* With nothing to prefetch, there is no reason to pause. */
        int64_t count = tile->ahead->cursor.at ? tw_min(words, TW_PAUSE_WORDS) : words;
        words -= count;
        fetch_ahead(tile->ahead, tile->ahead->pace);
        ROLLED_FOR(; count > 0; count--) outer_step(t, shape, last, &at, sums);
    }

    store_sums(tile, t, shape, last, tile->accumulate, sums);
}

/* Calls pass(tile, t, outline, last) with constants that suit the tile's width. */
#define FOR_WIDTH(pass, tile, t, height)                                                                     \
    do {                                                                                                     \
        const int64_t bytes = (tile)->cols * TYPE_BYTES((t).sum), wide = tw_ceil_div(bytes, VECTOR_BYTES);   \
        const part last = first_bytes(bytes - (wide - 1) * VECTOR_BYTES);                                    \
        if (((height) >= 4 || VECTOR_BYTES < 64) && bytes == (int64_t)(t).vectors * VECTOR_BYTES)            \
            pass(tile, t, (outline){height, (t).vectors, false}, last);                                      \
        else if (wide == 1)                                                                                  \
            pass(tile, t, (outline){height, 1, true}, last);                                                 \
        else if (wide == 2 && (t).vectors > 2)                                                               \
            pass(tile, t, (outline){height, 2, true}, last);                                                 \
        else if (wide == 3 && (t).vectors > 3)                                                               \
            pass(tile, t, (outline){height, 3, true}, last);                                                 \
        else                                                                                                 \
            pass(tile, t, (outline){height, (t).vectors, true}, last);                                       \
    } while (0)

INLINE void outer_rows(const tw_tile *tile, recipe t, int rows) { FOR_WIDTH(outer_pass, tile, t, rows); }

/* Makes the first `rows` of what is left of a short tile, if there are that many. */
INLINE void take_rows(tw_tile *rest, recipe t, int rows) {
    if (rows >= t.rows || rest->rows < rows) return;
    outer_rows(rest, t, rows);
    if ((rest->rows -= rows) > 0) rest->left.data += rows * rest->left.line, rest->sums += rows * rest->pitch;
}

INLINE void outer(const tw_tile *tile, recipe t) {
    assert(tile->rows <= t.rows && tile->cols * TYPE_BYTES(t.sum) <= (int64_t)t.vectors * VECTOR_BYTES);
    if (tile->rows == t.rows) {
        outer_rows(tile, t, t.rows);
        return;
    }
    tw_tile rest = *tile;
    take_rows(&rest, t, 4), take_rows(&rest, t, 2), take_rows(&rest, t, 1);
}

/* ---- Dot products: the right operand is read as it lies, and widened in registers ---- */

enum { DOT_LEAD = 1024 }; /* bytes of a line by which prefetching leads */

/* Lines past the last repeat it: their sums are computed and dropped. */
INLINE const char *line_at(tw_lines lines, int64_t index, int64_t count) {
    return lines.data + tw_min(index, count - 1) * lines.line;
}

INLINE vector load_as(tw_type type, tw_type stored, const char *from) {
    return TYPE_BYTES(stored) == TYPE_BYTES(type) ? load(from) : widen(stored, from);
}

INLINE void dot_step(recipe t, int rows, const char *const *left, const char *const *right, int64_t at,
                     vector sums[DOT_ROWS][DOT_COLS], vector excess[DOT_ROWS]) {
    vector a[DOT_ROWS];
    UNROLLED_FOR(int i = 0; i < rows; i++) a[i] = load(left[i] + at * TYPE_BYTES(t.left));
    if (FLIPS(t.left, t.right))
        UNROLLED_FOR(int i = 0; i < rows; i++) excess[i] = add_excess(t, a[i], excess[i]);
    UNROLLED_FOR(int j = 0; j < DOT_COLS; j++) {
        vector b = load_as(t.left, t.right, right[j] + at * TYPE_BYTES(t.right));
        if (FLIPS(t.left, t.right)) b = flipped(b);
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

/* Adds up the lanes of as many vectors as a quad has lanes, all in the same order, into the first quad. */
INLINE vector add_across(tw_type type, vector *sums) {
    shuffle(sums, 16 / TYPE_BYTES(type), 1, TYPE_BYTES(type));
    vector totals = add(type, sums[0], sums[1]);
    if (TYPE_BYTES(type) == 4) totals = add(type, totals, add(type, sums[2], sums[3]));
    UNROLLED_FOR(int bytes = VECTOR_BYTES / 2; bytes >= 16; bytes /= 2)
        totals = add(type, totals, shift_down(totals, bytes));
    return totals;
}

INLINE void dot_tile(const tw_tile *tile, recipe t, int rows) {
    const int64_t lanes = VECTOR_BYTES / TYPE_BYTES(t.left), tail = tile->depth % lanes,
                  whole = tile->depth - tail;
    const char *left[DOT_ROWS], *right[DOT_COLS];
    vector sums[DOT_ROWS][DOT_COLS], excess[DOT_ROWS], tails[DOT_ROWS + DOT_COLS];
    UNROLLED_FOR(int j = 0; j < DOT_COLS; j++) right[j] = line_at(tile->right, j, tile->cols);
    UNROLLED_FOR(int i = 0; i < rows; i++) {
        left[i] = line_at(tile->left, i, tile->rows), excess[i] = (vector){0};
        UNROLLED_FOR(int j = 0; j < DOT_COLS; j++) sums[i][j] = (vector){0};
    }
    /* The hardware's prefetcher starts afresh in each page. So each line is asked for a little ahead, and
     * near its end the one that follows it in a later tile. */
    const int64_t size = TYPE_BYTES(t.right), before_end = tw_max(whole - DOT_LEAD / size, 0);
    int64_t later = DOT_COLS * tile->right.line, at = 0;
    for (int64_t bytes = whole * size; 0 < bytes && bytes < DOT_LEAD; bytes *= 2) later *= 2;
    UNROLLED_FOR(int ends = 0; ends < 2; ends++)
        for (; at < (ends ? whole : before_end); at += lanes) {
            UNROLLED_FOR(int j = 0; j < DOT_COLS; j++)
                __builtin_prefetch(right[j] + at * size + (ends ? later - before_end * size : DOT_LEAD), 0,
                                   2);
            dot_step(t, rows, left, right, at, sums, excess);
        }
    if (tail) {
        pad_tails(left, rows, whole * TYPE_BYTES(t.left), tail * TYPE_BYTES(t.left), tails);
        pad_tails(right, DOT_COLS, whole * TYPE_BYTES(t.right), tail * TYPE_BYTES(t.right), tails + DOT_ROWS);
        dot_step(t, rows, left, right, 0, sums, excess);
    }
    if (FLIPS(t.left, t.right))
        UNROLLED_FOR(int i = 0; i < rows; i++)
            UNROLLED_FOR(int j = 0; j < DOT_COLS; j++)
                sums[i][j] = (vector)((u32s)sums[i][j] - (u32s)excess[i]);
    UNROLLED_FOR(int i = 0; i < rows; i++)
        UNROLLED_FOR(int j = 0; j < DOT_COLS; j += 16 / TYPE_BYTES(t.sum)) {
            if (i >= tile->rows || j >= tile->cols) break;
            char *to = tile->sums + i * tile->pitch + j * TYPE_BYTES(t.sum);
            const part some = first_bytes(tw_min((tile->cols - j) * TYPE_BYTES(t.sum), 16));
            const vector totals = add_across(t.sum, sums[i] + j);
            store_part(to, some, tile->accumulate ? add(t.sum, load_part(to, some), totals) : totals);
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

/* ---- Sums of scaled rows: the right operand streams past once, a few long rows at a time ---- */

enum { AXPY_ROWS = 4, AXPY_COLS = 4096 };

/* Adds `depth` rows of one vector of the right operand, each times its scale, to `rows` rows of sums. */
INLINE void axpy_step(recipe t, outline shape, part last, int depth, vector scales[][TW_AXPY_DEPTH],
                      const char *right, int64_t step, char *sums, int64_t pitch) {
    vector totals[MOST_ROWS][MOST_VECTORS];
    UNROLLED_FOR(int i = 0; i < shape.rows; i++) totals[i][0] = (vector){0};
    UNROLLED_FOR(int p = 0; p < depth; p++) {
        const vector b = load_as(t.left, t.right, right + p * step);
        UNROLLED_FOR(int i = 0; i < shape.rows; i++)
            totals[i][0] = multiply_add(t.left, t.left, scales[i][p], b, totals[i][0]);
    }
    store_sums(&(tw_tile){.sums = sums, .pitch = pitch}, t, shape, last, true, totals);
}

INLINE void axpy_sweep(const tw_tile *tile, recipe t, int rows, int64_t first, int depth) {
    const int64_t size = TYPE_BYTES(t.right), word = TYPE_BYTES(t.sum), lanes = VECTOR_BYTES / word;
    const int64_t step = tile->right.step / (word / size), tail = tile->cols % lanes, pitch = tile->pitch;
    const char *left = tile->left.data + first * tile->left.step, *right = tile->right.data + first * step;
    const part last = first_bytes(tail * word);
    char *sums = tile->sums;
    vector scales[AXPY_ROWS][TW_AXPY_DEPTH], tails[TW_AXPY_DEPTH];
    UNROLLED_FOR(int i = 0; i < rows; i++)
        UNROLLED_FOR(int p = 0; p < depth; p++)
            scales[i][p] = broadcast((int)word, left + i * tile->left.line + p * tile->left.step);
    ROLLED_FOR(int64_t count = tile->cols / lanes; count > 0;
               count--, right += lanes * size, sums += VECTOR_BYTES)
        axpy_step(t, (outline){rows, 1, false}, last, depth, scales, right, step, sums, pitch);
    if (!tail) return;
    const char *lines[TW_AXPY_DEPTH];
    UNROLLED_FOR(int p = 0; p < depth; p++) lines[p] = right + p * step;
    pad_tails(lines, depth, 0, tail * size, tails);
    axpy_step(t, (outline){rows, 1, true}, last, depth, scales, lines[0], VECTOR_BYTES, sums, pitch);
}

INLINE void axpy_rows(const tw_tile *tile, recipe t, int rows) {
    int64_t p = 0;
    for (; p + TW_AXPY_DEPTH <= tile->depth; p += TW_AXPY_DEPTH) axpy_sweep(tile, t, rows, p, TW_AXPY_DEPTH);
    ROLLED_FOR(; p < tile->depth; p++) axpy_sweep(tile, t, rows, p, 1);
}

INLINE void axpy(const tw_tile *tile, recipe t) {
    assert(tile->rows <= AXPY_ROWS && t.rows == AXPY_ROWS && t.left == t.sum);
    for (int64_t i = 0; i < tile->rows && !tile->accumulate; i++)
        memset(tile->sums + i * tile->pitch, 0, (size_t)(tile->cols * TYPE_BYTES(t.sum)));
    UNROLLED_FOR(int rows = 1; rows <= AXPY_ROWS; rows++)
        if (tile->rows == rows) axpy_rows(tile, t, rows);
}

/* ---- The table ---- */

/* A set lists its microkernels once, as X(form, name, left, right, sum, rows, vectors, rate). */
#define DEFINE_MICROKERNEL(form, name, left, right, sum, rows, vectors, rate)                                \
    static void name(const tw_tile *tile) { form(tile, (recipe){left, right, sum, rows, vectors}); }

#define LIST_MICROKERNEL(form, name, left, right, sum, rows, vectors, rate)                                  \
    {#name,                                                                                                  \
     FORM_OF_##form,                                                                                         \
     left,                                                                                                   \
     right,                                                                                                  \
     sum,                                                                                                    \
     rows,                                                                                                   \
     SHAPE_OF_##form(left, sum, vectors),                                                                    \
     rate,                                                                                                   \
     name,                                                                                                   \
     .recode_right = FORM_OF_##form == TW_FORM_OUTER && FLIPS(left, right) ? flip_panel : NULL},

#define FORM_OF_outer TW_FORM_OUTER
#define FORM_OF_dot TW_FORM_DOT
#define FORM_OF_axpy TW_FORM_AXPY
#define SHAPE_OF_outer(left, sum, vectors)                                                                   \
    (vectors) * VECTOR_BYTES / TYPE_BYTES(sum), TYPE_BYTES(sum) / TYPE_BYTES(left),                          \
        VECTOR_BYTES / TYPE_BYTES(sum)
#define SHAPE_OF_axpy(left, sum, vectors) AXPY_COLS, 1, VECTOR_BYTES / TYPE_BYTES(sum)
#define SHAPE_OF_dot(left, sum, vectors) DOT_COLS, 1, VECTOR_BYTES / TYPE_BYTES(left)
