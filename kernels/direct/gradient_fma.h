/* A weight gradient's sums by multiply-adds. A team takes every TEAMSth row of a patch. Its threads each take
 * one row of the filter, for one input and THREAD_N outputs, or in a depthwise one for THREAD_N groups. */
#pragma once
#include "direct/patch.h"
#include "direct/teams.h"

enum { THREADS_N = BLOCK_N / THREAD_N, SUMS = TAPS_X * THREAD_N };

typedef struct share {
    int col, input, tap_y, team;
} share;

FN share own_share(void) {
    const u32 thread = thread_id(), line = thread / THREADS_N / GROUP_INPUTS;
    const share own = {(int)(thread % THREADS_N * THREAD_N), (int)(thread / THREADS_N % GROUP_INPUTS),
                       (int)(line % TAPS_Y), (int)(line / TAPS_Y)};
    return own;
}

FN void prepare_arena(SHARED u8 *arena) {}

/* Only the first `count` outputs exist. The rest are skipped, since 0 times a NaN is NaN. */
FN void add_pixels(sum *sums, const SHARED u8 *pixels, const SHARED u8 *gradients, int count) {
    sum values[SPAN][INPUTS_READ];
    UNROLLED(i, SPAN) read_channels(values[i], pixels + i * PIXEL_PITCH, A_TYPE, INPUTS_READ);
    UNROLLED(x, THREAD_WIDTH) {
        sum factors[THREAD_N];
        read_channels(factors, gradients + x * B_PIXEL_PITCH, B_TYPE, THREAD_N);
        UNROLLED(i, SUMS) {
            const sum value = values[PIXEL(X, x, i / THREAD_N)][i % INPUTS_READ];
            if (x < count) sums[i] = multiply_add(value, factors[i % THREAD_N], sums[i]);
        }
    }
}

/* The patch is `stage` bytes into the arena, and `width` by `height` of its outputs exist. */
FN void add_patch(SHARED u8 *arena, int stage, int width, int height, sum *sums) {
    const share own = own_share();
    const SHARED u8 *pixels = arena + stage + own.tap_y * DILATION_Y * ROW_PITCH +
                              (own.col / GROUP_OUTPUTS * GROUP_INPUTS + own.input) * TYPE_BYTES(A_TYPE);
    const SHARED u8 *gradients = arena + stage + B_START + own.col * TYPE_BYTES(B_TYPE);
    ROLLED(turn, (height - own.team + TEAMS - 1) / TEAMS) {
        ROLLED(run, BLOCK_WIDTH / THREAD_WIDTH) {
            const int x = run * THREAD_WIDTH, y = turn * TEAMS + own.team;
            add_pixels(sums, pixels + y * STRIDE_Y * ROW_PITCH + x * STRIDE_X * PIXEL_PITCH,
                       gradients + (y * BLOCK_WIDTH + x) * B_PIXEL_PITCH, width - x);
        }
    }
}

FN void share_sums(SHARED u8 *arena, const sum *sums) {
    const share own = own_share();
    UNROLLED(i, SUMS) {
        const int term = (own.tap_y * TAPS_X + i / THREAD_N) * GROUP_INPUTS + own.input;
        *team_sum(arena, TERMS, own.team, term, own.col + i % THREAD_N) = sums[i];
    }
}
