/* The consumers: each warpgroup multiplies REPEATS blocks of 64 rows of the LEFT operand by all of the other.
 * With PROMOTE, each stage's product is added in f32, since the tensor core keeps few bits of an fp8 sum. */
#pragma once
#include "epilogue.h"
#include "loader_tma.h"

enum { RIGHT = 1 - LEFT, SUMS = WGMMA_N / 2, STAGE_WGMMAS = PLAN_K * TYPE_BYTES(A_TYPE) / 32 };

/* Names an operand's rows from `top` on, at the stage's `index`th 32 bytes of k. */
FN u64 describe_tile(u32 stage, int slot, int top, int index) {
    const int width = OF(slot, WIDTH), box = OF(slot, BOX_BYTES), is_plain = width == 16;
    const int down = IS_MN_MAJOR(slot) ? top / 64 * (128 / width * box) : top * width;
    const int along = IS_MN_MAJOR(slot) ? index * 16 * width : index * 32 / width * box + index * 32 % width;
    const int leading = IS_MN_MAJOR(slot) ? (is_plain ? 128 : box) : (is_plain ? box : 16);
    const int stride = IS_MN_MAJOR(slot) && is_plain ? box : 8 * width;
    const u64 mode = is_plain ? 0 : width == 128 ? 1 : width == 64 ? 2 : 3;
    /* The mask drops the block's rank from the address. Constants come last, so that they fold into one. */
    const u32 low =
        ((stage + down) & 0x3FFFF) / 16 + ((OF(slot, OFFSET) + along) / 16 + (leading / 16 << 16));
    return low | (u64)(stride / 16) << 32 | mode << 62;
}

FN void multiply_stage(sum sums[SUMS], u32 stage, int top, int keep) {
    UNROLLED(i, STAGE_WGMMAS)
        wgmma(sums, describe_tile(stage, LEFT, top, i), describe_tile(stage, RIGHT, 0, i), keep | i);
}

FN void pin_sums(sum sums[SUMS]) {
    UNROLLED(i, SUMS) wgmma_pin(sums[i]);
}

/* Multiplies the ring's next `steps` stages. The last product may still be running: end_product() waits for
 * it. */
FN void start_product(ring *r, sum sums[REPEATS][SUMS], int top, int steps) {
    UNROLLED(i, PROMOTE ? REPEATS * SUMS : 0) sums[i / SUMS][i % SUMS] = 0;
    ROLLED(step, steps) {
        const u32 stage = r->arena + stage_offset(r);
        await_stage(r);
#if PROMOTE
        next_stage(r);
        UNROLLED(repeat, REPEATS) { /* the other warpgroup has the tensor cores while this one adds */
            sum part[SUMS];
            wgmma_fence();
            multiply_stage(part, stage, top + 64 * repeat, 0);
            wgmma_commit();
            wgmma_wait(0);
            pin_sums(part);
            if (repeat == REPEATS - 1) release_last_stage(r);
            UNROLLED(i, SUMS) sums[repeat][i] += part[i];
            pin_sums(sums[repeat]);
        }
#else
        wgmma_fence();
        UNROLLED(repeat, REPEATS) multiply_stage(sums[repeat], stage, top + 64 * repeat, step);
        wgmma_commit();
        wgmma_wait(1);
        if (step > 0) release_last_stage(r);
        next_stage(r);
#endif
    }
}

FN void end_product(const ring *r, sum sums[REPEATS][SUMS]) {
    if (PROMOTE) return;
    wgmma_wait(0);
    UNROLLED(repeat, REPEATS) pin_sums(sums[repeat]);
    release_last_stage(r);
}
