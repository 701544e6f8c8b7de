/* The contract between a kernel and a matrix unit. A kernel includes the header of one unit: fma.h, mma.h,
 * matrix.h or wgmma.h. A team of threads (a plane, or four for wgmma) computes
 *
 *     sums[i][j] += sum over k of a(i, k) * b(k, j)
 *
 * from operands in shared memory. Every thread of the team calls each verb. A verb knows a product only from
 * its descriptor, a constant that is passed by value so that it folds, and so one kernel can have several
 * products. They share just the type of their sums, which the kernel defines for sums.h.
 *
 * The kernel owns the registers. Code that serves every unit does not look inside them.
 *
 *     accumulator sums[TILE_SUMS(m, n)];
 *     fragment a[TILE_A_FRAGMENTS(m)], b[TILE_B_FRAGMENTS(n)];   TILE_K(type) of k
 *
 *     tile_clear(product, sums)
 *     tile_reader(operand, first)               a cursor for the team whose rows or columns start at `first`
 *     tile_load(operand, arena, cursor, k, a)   the fragments at k, best a constant, of the cursor's stage
 *     tile_multiply(product, sums, a, b)
 *     tile_total(product, totals, sums, adds)   converts the sums to type `total`, and sets or adds to those
 *     tile_store(product, to, pitch, totals)    as a row-major matrix in shared memory, `pitch` bytes a row
 *
 * A float accumulator is its own `total`. Each STRIP_ROWS rows of sums lie together, as a product that high.
 * An asynchronous unit adds the verbs that bracket its multiplies, and its header says where it differs.
 *
 * Between two products, a kernel works on sums of f32 as values. A thread has some columns of some rows:
 *
 *     f32 values[TILE_OWN_ROWS(m) * TILE_OWN_COLS(n)];   in row-major order
 *     f32 rows[TILE_OWN_ROWS(m)];                        the same rows in all products of one height
 *
 *     tile_row(product, i), tile_col(product, j)    where in the team's sums they are
 *     tile_values(product, spare, values, sums)     reads the sums
 *     tile_row_max(product, spare, rows)            replaces each by the greatest in its row's threads
 *     tile_row_sum(product, spare, rows)            or by their sum. These two are in across.h
 *     tile_scale_rows(product, spare, sums, rows)   multiplies each row by its number; quickly if all are 1
 *     tile_offer(product, spare, values)            makes them the A of another product of a's type
 *     tile_take(product, spare, values, k, a)       and is then its tile_load()
 *
 * `spare` is shared memory of the team's own: m rows of spare_pitch(n) bytes, for the n of the values. What
 * is offered lasts until another verb uses it. mma.h does all this in registers, so it needs none, and offers
 * only f16 and bf16. Without shuffles, the whole block must call these verbs together. */
#pragma once
#include "shared/stage.h"
#include "sums.h"

/* The host defines PLANE_SIZE. Without shuffles, a plane is only a way to count threads. */
#if !HAS_SHUFFLE
FN int lane_id(void) { return thread_id() % PLANE_SIZE; }
FN void sync_plane(void) { sync_block(); }
#else
FN void sync_plane(void) { sync_warp(); }
#endif

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

/* One side of a product, and its ring of pipeline stages in shared memory. */
typedef struct tile_operand {
    int type;
    int mn;                  /* the rows of A, or columns of B, that one team takes */
    u32 start, stage_stride; /* bytes from the arena to the first stage, and from each stage to the next */
    stage_map map;
    bool is_u64; /* though `type` is I64; only exact sums can tell */
} tile_operand;

/* A team holds a.mn by b.mn sums. */
typedef struct tile_product {
    tile_operand a, b;
} tile_product;

/* A thread's place in a ring: the unswizzled_offset() of its own element, and the stage that it is at. */
typedef struct cursor {
    u32 own, stage;
} cursor;

/* Bytes from the arena to the element that is the constants (mn, k) past a cursor's own. */
FN int locate(tile_operand in, cursor at, u32 mn, u32 k) {
    return (int)in.start +
           swizzled_sum(at.own, unswizzled_offset(&in.map, mn, k), at.stage, in.stage_stride, in.map.swizzle);
}

/* What tile_offer() leaves in a team's spare memory, as an operand whose arena that is. */
FN tile_operand offered(tile_product of, int type) {
    const tile_operand made = {
        type, of.a.mn, 0, 0, {false, true, (u32)TYPE_BYTES(type), 0, 0, 0, (u32)spare_pitch(of.b.mn)}};
    return made;
}

FN bool are_all_ones(const f32 *rows, int count) {
    bool all = true;
    UNROLLED(i, count) all &= rows[i] == 1;
    return all;
}
