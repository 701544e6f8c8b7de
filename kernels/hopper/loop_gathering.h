/* The main loop for a left operand of tf32 that is not k-major. wgmma cannot transpose that type, so the
 * threads gather it into registers. The other warpgroup has the tensor cores meanwhile. */
#pragma once
#include "hopper/product.h"

enum { FRAGMENT_K = TILE_K(TF32), STAGE_FRAGMENTS = BLOCK_K / FRAGMENT_K };

/* `row` is the warp's first. A fragment's lines are a whole period of the swizzle. */
FN void gather_fragments(const SHARED u8 *stage, int row, fragment a[STAGE_FRAGMENTS]) {
    const tma_operand in = boxes_of(LEFT);
    UNROLLED(word, 4) {
        const u32 mn = row + lane_row() + word % 2 * (WARP_ROWS / 2),
                  k = lane_id() % 4 + word / 2 * (FRAGMENT_K / 2);
        const u32 in_box = k * in.width + mn % line_elements(in) * TYPE_BYTES(TF32);
        const SHARED u8 *first = stage + in.offset + mn / line_elements(in) * (in.lines * in.width) +
                                 swizzled(in_box, in.width == UNSWIZZLED_WIDTH ? 0 : in.width);
        UNROLLED(i, STAGE_FRAGMENTS)
            load_shared(&a[i].words[word], first + i * FRAGMENT_K * in.width, TYPE_BYTES(TF32));
    }
    UNROLLED(i, STAGE_FRAGMENTS) tile_pin_fragment(&a[i]);
}

FN void main_loop(const problem *p, ring *r, accumulator sums[REPEATS][SUMS], tile at, portion own,
                  slice part) {
    const tile_product of = product(own);
    const int row = own.top + thread_id() / WARP_THREADS % WARPGROUP_WARPS * WARP_ROWS;
    prepare_sums(sums, own);
    ROLLED(step, part.steps) {
        await_stage(r);
        UNROLLED(repeat, REPEATS) {
            fragment a[STAGE_FRAGMENTS], b;
            gather_fragments(r->arena + stage_offset(r), row + WGMMA_M * repeat, a);
            tile_begin();
            UNROLLED(i, STAGE_FRAGMENTS) {
                tile_load(of.b, stage_address(r), tile_reader(of.b, own.first_column), i * FRAGMENT_K, &b);
                tile_multiply(of, sums[repeat], &a[i], &b, step | i);
            }
            tile_commit();
            tile_wait(0);
            tile_pin(of, sums[repeat]);
        }
        next_stage(r);
        release_last_stage(r);
    }
}
