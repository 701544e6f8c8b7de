/* Cooperative matrices, whose layout in registers is the device's secret. The kernel defines MATRIX_TYPE, of
 * both operands, and the device's shape for it: MATRIX_M x MATRIX_K by MATRIX_K x MATRIX_N. Stages are
 * strided and have no swizzle. A team's matrices of sums are in row-major order, and are their own totals. */
#pragma once
#include "tile/tile.h"

#define TILE_K(type) MATRIX_K
#define TILE_SUMS(m, n) ((m) / MATRIX_M * ((n) / MATRIX_N))
#define TILE_A_FRAGMENTS(m) ((m) / MATRIX_M)
#define TILE_B_FRAGMENTS(n) ((n) / MATRIX_N)

/* An operand uses one member, and the other costs nothing. */
typedef struct fragment {
    LEFT_MATRIX(MATRIX_TYPE, MATRIX_M, MATRIX_K) left;
    RIGHT_MATRIX(MATRIX_TYPE, MATRIX_K, MATRIX_N) right;
} fragment;

typedef SUM_MATRIX(MATRIX_TYPE == U8 ? U32 : SUM_TYPE, MATRIX_M, MATRIX_N) accumulator;
typedef accumulator total;

FN void tile_clear(tile_product of, accumulator *sums) {
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) sums[i] = 0;
}

FN cursor tile_reader(tile_operand of, int first) {
    const cursor at = {unswizzled_offset(&of.map, first, 0), 0};
    return at;
}

FN void tile_load(tile_operand of, const SHARED u8 *arena, cursor from, int k, fragment *to) {
    const int side = of.map.is_right ? MATRIX_N : MATRIX_M;
    UNROLLED(i, of.mn / side) {
        const SHARED u8 *start = arena + locate(of, from, i * side, k);
        if (of.map.is_right)
            load_matrix(to[i].right, start, of.map.pitch, of.map.k_is_fast);
        else
            load_matrix(to[i].left, start, of.map.pitch, !of.map.k_is_fast);
    }
}

/* Every other row goes backwards, so that each multiply shares an operand with the one before. */
FN void tile_multiply(tile_product of, accumulator *sums, const fragment *a, const fragment *b) {
    const int cols = TILE_B_FRAGMENTS(of.b.mn);
    UNROLLED(i, TILE_A_FRAGMENTS(of.a.mn)) {
        UNROLLED(turn, cols) {
            const int j = i % 2 ? cols - 1 - turn : turn;
            multiply_matrices(sums[i * cols + j], a[i].left, b[j].right);
        }
    }
}

FN void tile_total(tile_product of, total *totals, const accumulator *sums, bool adds) {
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) totals[i] = adds ? totals[i] + sums[i] : sums[i];
}

FN void tile_store(tile_product of, SHARED u8 *to, int pitch, const total *totals) {
    const int cols = TILE_B_FRAGMENTS(of.b.mn);
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn))
        store_matrix(totals[i], to + i / cols * MATRIX_M * pitch + i % cols * MATRIX_N * sizeof(sum), pitch);
}
