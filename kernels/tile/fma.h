/* The unit that every device has: multiply-adds in registers, one k at a time. A plane's lanes are a grid,
 * and each lane owns runs of up to 4 rows and of up to 4 columns, with the other lanes' runs between them.
 * Its sums are in row-major order. With HAS_EXACT_SUMS integers never wrap, and a total is an f64's code. */
#pragma once
#include "tile/tile.h"

enum { GRID_ROWS = 4, GRID_COLS = PLANE_SIZE / GRID_ROWS, LONGEST_RUN = STRIP_ROWS / GRID_ROWS };

#define TILE_K(type) 1
#define TILE_SUMS(m, n) ((m) * (n) / PLANE_SIZE)
#define TILE_A_FRAGMENTS(m) ((m) / GRID_ROWS)
#define TILE_B_FRAGMENTS(n) ((n) / GRID_COLS)

typedef sum fragment, total;
#if HAS_EXACT_SUMS
#include "shared/exact_sum.h"
typedef exact_sum accumulator;
#else
typedef sum accumulator;
#endif

/* Lanes that differ in bit 0 read the same B and those that differ in bit 1 the same A, which halves the
 * cost of a 16-byte read. */
FN u32 grid_row(void) { return (u32)lane_id() % 2 + (u32)lane_id() / (2 * GRID_COLS) * 2; }
FN u32 grid_col(void) { return (u32)lane_id() / 2 % GRID_COLS; }

/* Runs are for wide reads. Columns that cannot have those are dealt out singly, and so lie in other banks,
 * unless the kernel defines HAS_ONE_LAYOUT so that its sums lie alike whatever B's stage. */
FN int run_of(tile_operand of) {
#ifndef HAS_ONE_LAYOUT
    if (of.map.is_right && of.map.k_is_fast) return 1;
#endif
    const int own = of.mn / (of.map.is_right ? GRID_COLS : GRID_ROWS);
    return LESSER(LONGEST_RUN, own & -own);
}

/* A lane's first row of A or column of B, and how far past that its number `i` is. */
FN u32 first_own(tile_operand of) { return (of.map.is_right ? grid_col() : grid_row()) * run_of(of); }
FN int past_first(tile_operand of, int i) {
    return i / run_of(of) * run_of(of) * (of.map.is_right ? GRID_COLS : GRID_ROWS) + i % run_of(of);
}

FN void tile_clear(tile_product of, accumulator *sums) {
    const accumulator zero = {0};
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) sums[i] = zero;
}

FN cursor tile_reader(tile_operand of, int first) {
    const cursor at = {unswizzled_offset(&of.map, first + first_own(of), 0), 0};
    return at;
}

FN void tile_load(tile_operand of, const SHARED u8 *arena, cursor from, int k, fragment *to) {
    const int lanes = of.map.is_right ? GRID_COLS : GRID_ROWS, run = run_of(of);
    const int size = of.map.element_bytes, vector = of.map.k_is_fast ? 1 : LESSER(run, WIDEST_ACCESS / size);
    UNROLLED(i, of.mn / lanes / vector) {
        const int first = i * vector;
        u32 words[WIDEST_ACCESS / 4];
        load_shared(words, arena + locate(of, from, past_first(of, first), k), vector * size);
        UNROLLED(e, vector) to[first + e] = decode_sum(of.type, get_code(words, of.type, e));
    }
}

/* Every other row goes backwards, so that each multiply-add shares an operand with the one before. */
FN void tile_multiply(tile_product of, accumulator *sums, const fragment *a, const fragment *b) {
    const int cols = TILE_B_FRAGMENTS(of.b.mn);
    UNROLLED(i, TILE_A_FRAGMENTS(of.a.mn)) {
        UNROLLED(turn, cols) {
            const int j = i % 2 ? cols - 1 - turn : turn;
#if HAS_EXACT_SUMS
            add_exact_product(&sums[i * cols + j], a[i], !of.a.is_u64, b[j], !of.b.is_u64);
#else
            sums[i * cols + j] = multiply_add(a[i], b[j], sums[i * cols + j]);
#endif
        }
    }
}

/* Adding to zero frees the sums from the registers that wide stores want, in whose banks the operands are
 * too. */
FN void tile_total(tile_product of, total *totals, const accumulator *sums, bool adds) {
#if HAS_EXACT_SUMS
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) totals[i] = (sum)exact_sum_as_f64(sums[i]); /* it never `adds` */
#else
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) totals[i] = add_sums(adds ? totals[i] : 0, sums[i]);
#endif
}

FN void tile_store(tile_product of, SHARED u8 *to, int pitch, const total *totals) {
    const int cols = TILE_B_FRAGMENTS(of.b.mn), run = run_of(of.b);
    to += first_own(of.a) * pitch + first_own(of.b) * sizeof(sum);
    UNROLLED(i, TILE_A_FRAGMENTS(of.a.mn)) {
        UNROLLED(j, cols / run)
            store_sums(to + past_first(of.a, i) * pitch + past_first(of.b, j * run) * sizeof(sum),
                       totals + i * cols + j * run, run);
    }
}

/* ---- Values: a lane's own sums. As an operand they stay f32 ---- */

#if SUM_TYPE == F32
enum { ROW_LANES = GRID_COLS, ROW_LANE_STEP = 2 };

#define TILE_OWN_ROWS(m) TILE_A_FRAGMENTS(m)
#define TILE_OWN_COLS(n) TILE_B_FRAGMENTS(n)

FN int tile_row(tile_product of, int i) { return (int)first_own(of.a) + past_first(of.a, i); }
FN int tile_col(tile_product of, int j) { return (int)first_own(of.b) + past_first(of.b, j); }

FN void tile_values(tile_product of, SHARED u8 *spare, f32 *values, const accumulator *sums) {
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) values[i] = sums[i];
}

FN void tile_scale_rows(tile_product of, SHARED u8 *spare, accumulator *sums, const f32 *rows) {
    if (are_all_ones(rows, TILE_OWN_ROWS(of.a.mn))) return;
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) sums[i] *= rows[i / TILE_OWN_COLS(of.b.mn)];
}

FN void tile_offer(tile_product of, SHARED u8 *spare, const f32 *values) {
    sync_plane();
    tile_store(of, spare, spare_pitch(of.b.mn), values);
    sync_plane();
}

FN void tile_take(tile_product of, const SHARED u8 *spare, const f32 *values, int k, fragment *a) {
    tile_load(offered(of, F32), spare, tile_reader(offered(of, F32), 0), k, a);
}
#endif
