/* Multiplies a ring's stages, in the way that the operands need. */
#pragma once
#include "hopper/wgmma.h"

#if PROMOTE
#include "hopper/tile_fp8.h"
#elif RECORD_BYTES
#include "hopper/tile_records.h"
#else
FN void start_product(const problem *p, ring *r, sum sums[REPEATS][SUMS], tile at, int top, slice part) {
    open_sums(sums);
    ROLLED(step, part.steps) {
        await_stage(r);
        wgmma_fence();
        UNROLLED(repeat, REPEATS)
            multiply_stage(sums[repeat], r->arena + stage_offset(r), top + 64 * repeat, step);
        wgmma_commit();
        wgmma_wait(1);
        if (step > 0) release_last_stage(r);
        next_stage(r);
    }
}
#endif
