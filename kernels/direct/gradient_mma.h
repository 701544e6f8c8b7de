/* A weight gradient's sums by mma.sync. An instruction's m is 8 inputs at a pair of taps, its n is 8 outputs,
 * and its k is STEP pixels. A warp takes 8 inputs, at every tap, and all the outputs of their bundle of
 * groups. An input and an output of different groups have a sum of their own, which is dropped, so no group
 * meets another's NaN. */
#pragma once
#include "direct/patch.h"
#include "direct/teams.h"
#include "tile/mma.h"

enum { SIZE = TYPE_BYTES(A_TYPE), STEP = TILE_K(A_TYPE), WARP_INPUTS = MMA_M / 2 };
enum { WARP_N = BUNDLE * GROUP_OUTPUTS, BLOCKS = WARP_N / MMA_N, TEAM_WARPS = PATCH_CHANNELS / WARP_INPUTS };
enum { PAIRS = (TAPS + 1) / 2, SUMS = PAIRS * BLOCKS * MMA_SUMS };
enum { ZEROS = STAGES * STAGE_BYTES }; /* 16 bytes that stand for each pixel that has no output */

FN u32 first_input(void) { return (u32)thread_id() / PLANE_SIZE % TEAM_WARPS * WARP_INPUTS; }
FN u32 first_col(void) { return first_input() / (BUNDLE * GROUP_INPUTS) * WARP_N; }
FN u32 own_team(void) { return (u32)thread_id() / PLANE_SIZE / TEAM_WARPS; }

FN void prepare_arena(SHARED u8 *arena) {
    const u32 zeros[4] = {0, 0, 0, 0};
    if (thread_id() == 0) store_shared(arena + ZEROS, zeros, 16);
}

FN int tap_offset(int tap) {
    return tap / TAPS_X * DILATION_Y * ROW_PITCH + tap % TAPS_X * DILATION_X * PIXEL_PITCH;
}

/* The patch is `stage` bytes into the arena, and `width` by `height` of its outputs exist. */
FN void add_patch(SHARED u8 *arena, int stage, int width, int height, sum *sums) {
    const u32 lane = lane_id(), start = shared_address(arena) + stage, zeros = shared_address(arena) + ZEROS;
    const u32 pixels = height * BLOCK_WIDTH;
    for (u32 top = own_team() * STEP; top < pixels; top += TEAMS * STEP) {
        const u32 b_pixel = top + lane % 16, gradient = start + B_START + b_pixel * B_PIXEL_PITCH;
        u32 gradients[(BLOCKS + 1) / 2 * FRAGMENT_WORDS];
        UNROLLED(i, (BLOCKS + 1) / 2) {
            const u32 col = first_col() + smaller(2 * i + lane / 16, BLOCKS - 1) * MMA_N;
            load_matrices(gradients + i * FRAGMENT_WORDS, b_pixel < pixels ? gradient + col * SIZE : zeros,
                          1);
        }
        const u32 index = top + lane / 16 * 8 + lane % 8, x = index % BLOCK_WIDTH, y = index / BLOCK_WIDTH;
        const u32 pixel =
            start + y * STRIDE_Y * ROW_PITCH + x * STRIDE_X * PIXEL_PITCH + first_input() * SIZE;
        const bool exists = (index < pixels) & ((int)x < width);
        UNROLLED(pair, PAIRS) {
            const int offset = lane & 8 ? tap_offset(smaller(2 * pair + 1, TAPS - 1)) : tap_offset(2 * pair);
            u32 words[FRAGMENT_WORDS];
            load_matrices(words, exists ? pixel + offset : zeros, 1);
            UNROLLED(i, BLOCKS)
                mma(A_TYPE, B_TYPE, sums + (pair * BLOCKS + i) * MMA_SUMS, words, gradients + 2 * i);
        }
    }
}

FN void share_sums(SHARED u8 *arena, const sum *sums) {
    const u32 input = first_input() + mma_row(0);
    UNROLLED(i, SUMS) {
        const int block = i / MMA_SUMS, tap = block / BLOCKS * 2 + i % MMA_SUMS / 2;
        const u32 col = first_col() + block % BLOCKS * MMA_N + mma_col(i);
        if (tap < TAPS && col / GROUP_OUTPUTS == input / GROUP_INPUTS)
            *team_sum(arena, TERMS, own_team(), tap * GROUP_INPUTS + input % GROUP_INPUTS, col) = sums[i];
    }
}
