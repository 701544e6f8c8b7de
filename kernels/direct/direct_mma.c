/* A convolution of 16-bit floats in groups of a multiple of 8 channels, by mma.sync. An instruction takes 16
 * pixels of one group, so no group meets another's NaN. A warp keeps the filters of 16 output channels in
 * registers. A chunk is 8 inputs at one tap, and half of an instruction's k. */
#include "direct/patch.h"

enum { TAP_CHUNKS = GROUP_INPUTS / 8, CHUNKS = TAPS_X * TAPS_Y * TAP_CHUNKS, PAIRS = (CHUNKS + 1) / 2 };
enum { PIXELS = PLAN_WIDTH * PLAN_HEIGHT, WARPS_N = PLAN_N / 16 };

FN void load_filter(const problem *p, int batch, int col, u32 words[2 * PAIRS]) {
    const GLOBAL u8 *own =
        filter_of(p, batch, col + lane_id() / 4) + 2 * weight_offset(p, lane_id() % 4 * 2, 0, 0, 0);
    UNROLLED(chunk, CHUNKS) {
        const int tap = chunk / TAP_CHUNKS;
        const GLOBAL u8 *pair =
            own + 2 * weight_offset(p, chunk % TAP_CHUNKS * 8, tap % TAPS_X, tap / TAPS_X, 0);
        if (PLAN_B_VECTOR == 2)
            load_global(words + chunk, pair, 4);
        else
            words[chunk] = load_code(B_TYPE, pair, 0) | load_code(B_TYPE, pair, weight_offset(p, 1, 0, 0, 0))
                                                            << 16;
    }
    if (CHUNKS % 2) words[2 * PAIRS - 1] = 0;
}

FN int chunk_offset(int chunk) {
    const int tap = chunk / TAP_CHUNKS;
    return tap / TAPS_X * GAP_Y * ROW_PITCH + tap % TAPS_X * GAP_X * PIXEL_PITCH + chunk % TAP_CHUNKS * 16;
}

/* `pixel` is the address of this lane's row of the 16, at the group's first input. */
FN void add_group(sum sums[4], u32 pixel, const u32 *filter) {
    UNROLLED(pair, PAIRS) {
        u32 words[4];
        const int second = smaller(2 * pair + 1, CHUNKS - 1);
        load_matrices(words, pixel + (lane_id() < 16 ? chunk_offset(2 * pair) : chunk_offset(second)), 0);
        if (second == 2 * pair) words[2] = words[3] = 0; /* a zero weight would not hide an infinity */
        MMA(sums, words, filter + 2 * pair);
    }
}

/* A lane has two channels of each half of the 16. It trades with its neighbour for four of one half. */
FN void gather_run(const sum *low, const sum *high, sum run[4]) {
    const bool is_odd = lane_id() % 2;
    UNROLLED(e, 2) {
        const sum traded = bits_f32(shuffle(f32_bits(is_odd ? low[e] : high[e]), lane_id() ^ 1));
        run[e] = is_odd ? traded : low[e];
        run[2 + e] = is_odd ? high[e] : traded;
    }
}

KERNEL(THREADS, RESIDENT) direct_mma(PROBLEM_PARAMETERS) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const tile at = tile_at(p, block_id(0), 1, PLAN_N);
    const corner first = corner_of(p, at.row);
    const u32 warp = warp_id(), lane = lane_id(), col = warp % WARPS_N * 16;
    start_pass(p);
    stage_patch(p, arena, at.col, first, 0);
    u32 filters[2][2 * PAIRS];
    UNROLLED(side, 2) load_filter(p, at.batch, at.col + col + 8 * side, filters[side]);
    await_patch();

    for (u32 top = warp / WARPS_N * 16; top < PIXELS; top += PLAN_WARPS_M * 16) {
        const u32 read = smaller(top + lane % 16, PIXELS - 1);
        const u32 pixel = shared_address(arena) + read / PLAN_WIDTH * STEP_Y * ROW_PITCH +
                          read % PLAN_WIDTH * STEP_X * PIXEL_PITCH;
        sum sums[2][4] = {{0}};
        UNROLLED(side, 2) {
            add_group(sums[side], pixel + (col + 8 * side) / GROUP_OUTPUTS * GROUP_INPUTS * 2, filters[side]);
        }
        UNROLLED(i, 2) {
            const u32 written = top + 8 * i + lane / 4;
            sum run[4];
            gather_run(sums[0] + 2 * i, sums[1] + 2 * i, run);
            if (written < PIXELS)
                finish_pixels(p, at.batch, first, written % PLAN_WIDTH, written / PLAN_WIDTH,
                              at.col + col + lane % 2 * 8 + lane / 2 % 2 * 4, run, 1, 4);
        }
    }
    end_pass(p);
}
