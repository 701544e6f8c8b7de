/* The microkernel of TW_FORM_LANES. Include it after the set's own verbs (see vector.h). */
#pragma once
#include "cpu/simd/products.h"

enum { LANES_BANDS = 4 };

/* A pass makes a few bands, each as wide as a panel. They are rows, which share their right vectors, or else
 * neighbouring panels of one row. These are the bytes from one to the next. */
typedef struct bands {
    int64_t left, right, sums;
} bands;

/* `last` is for a ragged vector of sums, and `narrow` for as many elements of half the size. */
INLINE vector load_pixels(recipe t, const char *from, int64_t j, outline shape, part last, part narrow) {
    if (TYPE_BYTES(t.left) == TYPE_BYTES(t.sum)) return load_vector(from, j, shape, last);
    from += j * VECTOR_BYTES / 2;
    if (!shape.ragged || j < shape.vectors - 1) return widen(t.left, from);
    const vector some = load_part(from, narrow);
    return widen(t.left, (const char *)&some);
}

INLINE void lanes_pass(const tw_tile *tile, recipe t, outline shape, part last, int64_t row, int64_t col,
                       bool is_across) {
    const int64_t size = TYPE_BYTES(t.left), word = TYPE_BYTES(t.sum),
                  width = t.vectors * VECTOR_BYTES / word;
    const bands apart = is_across ? (bands){width * size, width * tile->right.line, width * word}
                                  : (bands){tile->left.line, 0, tile->pitch};
    const part narrow = first_bytes((((tile->cols - 1) & (LANES - 1)) + 2) / 2 * 4);
    const char *left = tile->left.data + row * tile->left.line + col * size;
    const char *right = tile->right.data + col * tile->right.line;
    vector sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED_FOR(int i = 0; i < shape.rows; i++)
        UNROLLED_FOR(int j = 0; j < shape.vectors; j++) sums[i][j] = (vector){0};
    fetch_ahead(tile->ahead, shape.rows * shape.vectors * VECTOR_BYTES / 32);
    ROLLED_FOR(const tw_tap *tap = tile->taps; tap < tile->taps + tile->depth; tap++) {
        const char *pixels = opaque_pointer(left + tap->left), *weights = right + tap->k * tile->right.step;
        vector b[MOST_VECTORS];
        UNROLLED_FOR(int64_t i = 0; i < shape.rows; i++)
            UNROLLED_FOR(int64_t j = 0; j < shape.vectors; j++) {
                if (i == 0 || is_across) b[j] = load_vector(weights + i * apart.right, j, shape, last);
                const vector a = load_pixels(t, pixels + i * apart.left, j, shape, last, narrow);
                sums[i][j] = multiply_add(t.sum, t.sum, a, b[j], sums[i][j]);
            }
    }
    const tw_tile place = {.sums = tile->sums + row * tile->pitch + col * word, .pitch = apart.sums};
    store_sums(&place, t, shape, last, tile->accumulate, sums);
}

/* The last panel of some rows, which is not whole. */
INLINE void lanes_edge(const tw_tile *edge, recipe t, outline shape, part last) {
    lanes_pass(edge, t, shape, last, 0, 0, false);
}

/* Runs along the columns, as memory does. */
INLINE void lanes_rows(const tw_tile *tile, recipe t, int64_t row, int rows) {
    const int64_t word = TYPE_BYTES(t.sum), width = t.vectors * VECTOR_BYTES / word;
    const part whole = first_bytes(VECTOR_BYTES);
    int64_t col = 0;
    if (rows == 1)
        ROLLED_FOR(; col + LANES_BANDS * width <= tile->cols; col += LANES_BANDS * width)
            lanes_pass(tile, t, (outline){LANES_BANDS, t.vectors, false}, whole, row, col, true);
    ROLLED_FOR(; col + width <= tile->cols; col += width)
        lanes_pass(tile, t, (outline){rows, t.vectors, false}, whole, row, col, false);
    if (col == tile->cols) return;
    tw_tile edge = *tile;
    edge.left.data += row * tile->left.line + col * TYPE_BYTES(t.left),
        edge.right.data += col * tile->right.line;
    edge.sums += row * tile->pitch + col * word, edge.cols -= col;
    FOR_WIDTH(lanes_edge, &edge, t, rows);
}

INLINE void lanes(const tw_tile *tile, recipe t) {
    const tw_tile fixed = *tile; /* which no store can change */
    int64_t row = 0;
    ROLLED_FOR(; row + LANES_BANDS <= fixed.rows; row += LANES_BANDS) lanes_rows(&fixed, t, row, LANES_BANDS);
    ROLLED_FOR(; row < fixed.rows; row++) lanes_rows(&fixed, t, row, 1);
}

#define FORM_OF_lanes TW_FORM_LANES
#define SHAPE_OF_lanes(left, sum, vectors) SHAPE_OF_outer(sum, sum, vectors)
