/* The microkernel of TW_FORM_PATCHES. Include it after the set's own verbs (see vector.h). */
#pragma once
#include "cpu/simd/products.h"

INLINE void patches_step(outline shape, part last, const char *const *left, int64_t place, const char *right,
                         vector sums[MOST_ROWS][MOST_VECTORS]) {
    vector b[MOST_VECTORS];
    UNROLLED_FOR(int64_t j = 0; j < shape.vectors; j++) {
        b[j] = load_vector(right, j, shape, last);
        if (!shape.ragged && j * VECTOR_BYTES % 64 == 0)
            __builtin_prefetch(right + (16 * (int64_t)shape.vectors + j) * VECTOR_BYTES);
    }
    UNROLLED_FOR(int i = 0; i < shape.rows; i++) {
        const vector a = broadcast(sizeof(float), left[i] + place);
        UNROLLED_FOR(int j = 0; j < shape.vectors; j++)
            sums[i][j] = multiply_add(TW_F32, TW_F32, a, b[j], sums[i][j]);
    }
}

/* Lines past the last repeat it: their sums are computed and dropped. */
INLINE void patches_pass(const tw_tile *tile, recipe t, outline shape, part last) {
    const int32_t *starts = (const int32_t *)tile->left.data, *place = tile->places;
    const char *left[MOST_ROWS], *right = tile->right.data;
    const int64_t step = tile->right.step;
    vector sums[MOST_ROWS][MOST_VECTORS];
    UNROLLED_FOR(int i = 0; i < shape.rows; i++) {
        left[i] = opaque_pointer(tile->image + starts[tw_min(i, tile->rows - 1)]);
        UNROLLED_FOR(int64_t j = 0; j < shape.vectors; j++) {
            sums[i][j] = (vector){0};
            if (j * VECTOR_BYTES % 64 == 0)
                __builtin_prefetch(tile->sums + i * tile->pitch + j * VECTOR_BYTES, 1);
        }
    }
    for (int64_t rest = tile->depth; rest > 0;) {
        const int64_t count = tile->ahead->cursor.at ? tw_min(rest, 32) : rest;
        rest -= count;
        fetch_ahead(tile->ahead, VECTOR_BYTES / 4);
        const int32_t *end = place + count;
        if (!shape.ragged)
            ROLLED_FOR(; end - place >= 4; place += 4)
                UNROLLED_FOR(int p = 0; p < 4; p++, right = opaque_pointer(right + step))
                    patches_step(shape, last, left, place[p], right, sums);
        ROLLED_FOR(; place < end; place++, right += step)
            patches_step(shape, last, left, *place, right, sums);
    }
    const int64_t rows = tile->rows, pitch = tile->pitch;
    const bool accumulate = tile->accumulate;
    char *to = tile->sums;
    UNROLLED_FOR(int i = 0; i < shape.rows; i++)
        if (i < rows)
            store_sums(&(tw_tile){.sums = to + i * pitch}, t, (outline){1, shape.vectors, shape.ragged}, last,
                       accumulate, sums + i);
}

INLINE void patches(const tw_tile *tile, recipe t) { FOR_WIDTH(patches_pass, tile, t, t.rows); }

#define FORM_OF_patches TW_FORM_PATCHES
#define SHAPE_OF_patches SHAPE_OF_outer
