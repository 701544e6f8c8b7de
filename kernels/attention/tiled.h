/* What the portable kernels share: their walk, their two kinds of product, and the way out for their sums. A
 * warp owns WARP_ROWS of the tile's rows, and all of a step's columns. */
#pragma once
#include "attention/scores.h"
#include "attention/tiled_contract.h"

TILED_ATTENTION_CONTRACT(CHECK_DEFINED)
#define THREADS (PLANE_SIZE * WARPS_M * WARPS_N)
#define SUM f32
#define SUM_TYPE F32
#define HAS_EXACT_SUMS 0
#if IS_COMPACT
#define REPEATED ROLLED
#else
#define REPEATED UNROLLED
#endif

#include "attention/feed.h"
#include "tile/tile.h"
#if USES_MMA
#include "tile/mma.h"
#elif MATRIX_K
#define MATRIX_TYPE Q_TYPE
#include "tile/matrix.h"
#else
#include "tile/fma.h"
#endif
#include "tile/across.h"

enum { WARP_ROWS = TILE_ROWS / WARPS_M, OWN_ROWS = TILE_OWN_ROWS(WARP_ROWS), OWN_COLS = TILE_OWN_COLS(STEP) };

FN int warp_row(void) { return (int)((u32)thread_id() / PLANE_SIZE / WARPS_N) * WARP_ROWS; }
FN SHARED u8 *spare_of(SHARED u8 *arena) {
    return arena + SPARE_START + (int)((u32)thread_id() / PLANE_SIZE) * WARP_ROWS * spare_pitch(STEP);
}

/* e^(x * unit), for a positive unit. */
FN f32 weight_of(f32 x, f32 unit) {
    return Q_TYPE == F32 ? expf(x * unit) : exp2_approximate(x * (unit * LOG2_E));
}

/* ---- The walk ---- */

/* A step that the mask does not hide. Those of a tile of keys go through each query head in turn. After the
 * last comes one that lies past the length. */
typedef struct visit {
    int head, step;
    bool is_whole; /* all its scores count */
} visit;

/* The first from `step` on. Hidden steps are passed in leaps that double. */
FN visit visit_from(call c, const work *w, int head, int step) {
    const int steps = count_steps(w), parts = c.own->parts;
    const int last_head = OWNS_KEYS ? w->head + (int)c.own->group.value - 1 : head;
    cover seen = HIDDEN;
    for (int leap = 1; seen == HIDDEN && (step < steps || head < last_head);) {
        if (step >= steps) head++, step = 0, leap = 1;
        const cover found = cover_of_steps(c, w, head, step, smaller(step + (leap - 1) * parts, steps - 1));
        if (leap == 1) seen = found;
        if (found == HIDDEN) step += leap * parts;
        leap = found == HIDDEN ? 2 * leap : 1;
    }
    step = smaller(step, steps);
    const visit made = {head, step, seen == WHOLLY_SEEN && (step + 1) * STEP <= walked_side(w).length};
    return made;
}

FN visit visit_after(call c, const work *w, visit at) {
    return visit_from(c, w, at.head, at.step + c.own->parts);
}

FN line first_line(visit at) {
    const line made = {at.head, at.step * STEP};
    return made;
}

/* Runs end at fixed places, so that no bit depends on which steps were hidden. */
FN bool ends_run(const work *w, visit at, visit next) {
    const u32 steps = count_steps(w), heads = OWNS_KEYS, run = GREATER(RUN_STEPS, 1);
    return RUN_STEPS &&
           (heads * at.head * steps + at.step) / run != (heads * next.head * steps + next.step) / run;
}

/* ---- Products ---- */

FN tile_operand operand_of(feed of, int mn, bool is_right, bool k_is_fast) {
    const tile_operand made = {
        Q_TYPE, mn, (u32)of.start, 0, {is_right, k_is_fast, TYPE_BYTES(Q_TYPE), 0, 0, 0, (u32)of.pitch}};
    return made;
}

/* Each kept line times each walked one. */
FN tile_product pairs_of(feed kept, feed walked) {
    const tile_product made = {operand_of(kept, WARP_ROWS, false, true),
                               operand_of(walked, STEP, true, true)};
    return made;
}

/* Sums of the walked lines, or of `cols` of their elements, with a weight for each pair. */
FN tile_product blend_of(tile_product pairs, feed walked, int cols) {
    const tile_product made = {pairs.a, operand_of(walked, cols, true, false)};
    return made;
}

/* How many multiplies are written out. FMA takes enough of them to read 16 bytes of a line. */
FN int unrolled_multiplies(int k) {
    const int all = k / TILE_K(Q_TYPE);
    return IS_COMPACT ? 1 : TILE_K(Q_TYPE) > 1 ? all : LESSER(all, WIDEST_ACCESS / TYPE_BYTES(Q_TYPE));
}

FN void multiply_pairs(tile_product of, int k, SHARED u8 *arena, f32 *values) {
    const cursor in_a = tile_reader(of.a, warp_row()), in_b = tile_reader(of.b, 0);
    const int inner = unrolled_multiplies(k), outer = k / TILE_K(Q_TYPE) / inner;
    accumulator sums[TILE_SUMS(WARP_ROWS, STEP)];
    tile_clear(of, sums);
    ROLLED(turn, outer) {
        UNROLLED(i, inner) {
            const int depth = ((outer > 1 ? turn * inner : 0) + i) * TILE_K(Q_TYPE);
            fragment a[TILE_A_FRAGMENTS(WARP_ROWS)], b[TILE_B_FRAGMENTS(STEP)];
            tile_load(of.a, arena, in_a, depth, a);
            tile_load(of.b, arena, in_b, depth, b);
            tile_multiply(of, sums, a, b);
        }
    }
    tile_values(of, spare_of(arena), values, sums);
}

/* Adds to `sums`, which are of the lines' elements from `first` on. */
FN void blend(tile_product of, tile_product pairs, const f32 *weights, int first, SHARED u8 *arena,
              accumulator *sums) {
    const cursor in_b = tile_reader(of.b, first);
    const int inner = unrolled_multiplies(STEP), outer = STEP / TILE_K(Q_TYPE) / inner;
    tile_offer(pairs, spare_of(arena), weights);
    ROLLED(turn, outer) {
        UNROLLED(i, inner) {
            const int depth = ((outer > 1 ? turn * inner : 0) + i) * TILE_K(Q_TYPE);
            fragment a[TILE_A_FRAGMENTS(WARP_ROWS)], b[TILE_B_FRAGMENTS(GREATER(COLS, SECOND_COLS))];
            tile_take(pairs, spare_of(arena), weights, depth, a);
            tile_load(of.b, arena, in_b, depth, b);
            tile_multiply(of, sums, a, b);
        }
    }
}

/* Whose score a thread's value (i, j) is. */
typedef struct pair {
    int head, query, key;
} pair;

FN pair pair_at(const work *w, tile_product pairs, visit at, int i, int j) {
    const int row = warp_row() + tile_row(pairs, i), walked = at.step * STEP + tile_col(pairs, j);
    const pair made = {OWNS_KEYS ? at.head : head_of_row(w, row), OWNS_KEYS ? walked : query_of_row(w, row),
                       OWNS_KEYS ? w->first + row : walked};
    return made;
}

/* Only the walked side's length is heeded: a row past the other is never stored. */
FN bool counts(call c, const work *w, pair of, f32 product) {
    return ((OWNS_KEYS ? of.query : of.key) < walked_side(w).length) &
           is_seen(c, w, of.head, of.query, of.key, product);
}

/* ---- Sums leave through shared memory, so that stores are wide ---- */

FN SHARED u8 *row_of_sums(SHARED u8 *arena, int row) { return arena + (warp_row() + row) * SUMS_PITCH; }

/* A warp's lanes take up to 32 elements of a row side by side. */
FN int lanes_on_row(int vector) { return GREATER(LESSER(PLANE_SIZE, 32 / vector), PLANE_SIZE / WARP_ROWS); }
FN int turns_down(int vector) { return WARP_ROWS * lanes_on_row(vector) / PLANE_SIZE; }
FN int row_in_turn(int vector, int turn) {
    return (int)((u32)lane_id() + turn * PLANE_SIZE) / lanes_on_row(vector);
}

/* Writes a lane's share of the first `count` of a row of sums, times `factor`. A factor of 0 gives zeros,
 * even for NaN. The output's elements are `stride` apart. */
FN void write_row(int type, int vector, GLOBAL u8 *to, i64 stride, const SHARED u8 *from, int most, int count,
                  f32 factor) {
    const int span = lanes_on_row(vector) * vector;
    REPEATED(j, (most + span - 1) / span) {
        const int element = j * span + (int)((u32)lane_id() % lanes_on_row(vector)) * vector;
        if (element >= count) continue;
        f32 x[WIDEST_ACCESS / 2];
        u32 words[WIDEST_ACCESS / 2];
        load_sums(x, from + element * sizeof(sum), vector);
        UNROLLED(e, vector) x[e] = factor == 0 ? 0 : x[e] * factor;
        UNROLLED(e, type == F32 || vector == 1 ? vector : 0) words[e] = (u32)encode_f32(type, x[e]);
        UNROLLED(e, type == F32 ? 0 : vector / 2) words[e] = encode_pair(type, x[2 * e], x[2 * e + 1]);
        store_global(to + element * (vector > 1 ? 1 : stride) * TYPE_BYTES(type), words,
                     vector * TYPE_BYTES(type));
    }
}
