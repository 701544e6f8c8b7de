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

/* ---- Values: they pass through the spare memory, where a lane takes one stretch of each of its rows ---- */

#if SUM_TYPE == F32
enum { ROW_LANE_STEP = LESSER(MATRIX_M, PLANE_SIZE), ROW_LANES = PLANE_SIZE / ROW_LANE_STEP };

#define TILE_OWN_ROWS(m) ((m) / ROW_LANE_STEP)
#define TILE_OWN_COLS(n) ((n) / ROW_LANES)

FN int tile_row(tile_product of, int i) { return (int)((u32)lane_id() % ROW_LANE_STEP) + i * ROW_LANE_STEP; }
FN int tile_col(tile_product of, int j) {
    return (int)((u32)lane_id() / ROW_LANE_STEP) * TILE_OWN_COLS(of.b.mn) + j;
}

/* Bytes into the spare memory, where the values have that type. */
FN int own_place(tile_product of, int type, int i, int j) {
    return tile_row(of, i) * spare_pitch(of.b.mn) + tile_col(of, j) * TYPE_BYTES(type);
}

FN void tile_values(tile_product of, SHARED u8 *spare, f32 *values, const accumulator *sums) {
    const int cols = TILE_OWN_COLS(of.b.mn), run = LESSER(cols, WIDEST_ACCESS / 4);
    sync_plane();
    tile_store(of, spare, spare_pitch(of.b.mn), sums);
    sync_plane();
    UNROLLED(i, TILE_OWN_ROWS(of.a.mn) * cols / run)
        load_sums(values + i * run, spare + own_place(of, F32, i * run / cols, i * run % cols), run);
}

/* By a matrix that has a row's number in every column. */
FN void tile_scale_rows(tile_product of, SHARED u8 *spare, accumulator *sums, const f32 *rows) {
    const int across = TILE_B_FRAGMENTS(of.b.mn), pitch = spare_pitch(MATRIX_N);
    u32 is_needless = are_all_ones(rows, TILE_OWN_ROWS(of.a.mn));
    UNROLLED(level, 4) {
        if (1 << level < ROW_LANE_STEP) is_needless &= shuffle(is_needless, lane_id() ^ 1 << level);
    }
    of.b.mn = MATRIX_N;
    sync_plane();
    UNROLLED(i, TILE_OWN_ROWS(of.a.mn)) {
        f32 repeated[TILE_OWN_COLS(MATRIX_N)];
        UNROLLED(j, TILE_OWN_COLS(MATRIX_N)) repeated[j] = rows[i];
        store_sums(spare + own_place(of, F32, i, 0), repeated, TILE_OWN_COLS(MATRIX_N));
    }
    sync_plane();
    if (is_needless) return; /* no sooner: lavapipe goes wrong if a block's planes pass unlike barriers */
    UNROLLED(i, TILE_A_FRAGMENTS(of.a.mn)) {
        accumulator factors = 0;
        load_matrix(factors, spare + i * MATRIX_M * pitch, pitch, false);
        UNROLLED(j, across) sums[i * across + j] = sums[i * across + j] * factors;
    }
}

FN void tile_offer(tile_product of, SHARED u8 *spare, const f32 *values) {
    const int cols = TILE_OWN_COLS(of.b.mn), run = LESSER(cols, WIDEST_ACCESS / 2);
    sync_plane();
    UNROLLED(i, TILE_OWN_ROWS(of.a.mn) * cols / run) {
        const f32 *from = values + i * run;
        u32 words[WIDEST_ACCESS / 4];
        UNROLLED(w, run / 2) words[w] = encode_pair(MATRIX_TYPE, from[2 * w], from[2 * w + 1]);
        store_shared(spare + own_place(of, MATRIX_TYPE, i * run / cols, i * run % cols), words, 2 * run);
    }
    sync_plane();
}

FN void tile_take(tile_product of, const SHARED u8 *spare, const f32 *values, int k, fragment *a) {
    tile_load(offered(of, MATRIX_TYPE), spare, tile_reader(offered(of, MATRIX_TYPE), 0), k, a);
}
#endif
