/* A convolution of 16-bit floats in groups of a multiple of 8 channels, by mma.sync. An instruction takes
 * MMA_M pixels of one group, so no group meets another's NaN. A warp keeps the filters of WARP_N output
 * channels in registers. A chunk is 8 inputs at one tap, and an instruction's k is a pair of chunks. */
#include "direct/patch.h"
#include "tile/mma.h"

enum {
    SIZE = TYPE_BYTES(A_TYPE),
    CHUNK_INPUTS = TILE_K(A_TYPE) / 2,
    TAP_CHUNKS = GROUP_INPUTS / CHUNK_INPUTS
};
enum { CHUNKS = TAPS_X * TAPS_Y * TAP_CHUNKS, PAIRS = (CHUNKS + 1) / 2, PIXELS = BLOCK_WIDTH * BLOCK_HEIGHT };
enum { WARP_N = 2 * MMA_N, WARPS_N = BLOCK_N / WARP_N, WARPS_M = THREADS / PLANE_SIZE / WARPS_N };

/* Each 4 lanes take one of MMA_N filters, and a lane takes two inputs of each chunk. */
FN void load_filters(const problem *p, const direct_arguments *own, int batch, int col,
                     u32 words[2 * PAIRS]) {
    const GLOBAL u8 *first =
        b_channel(p, own, batch, col + lane_id() / 4) + SIZE * weight_offset(p, lane_id() % 4 * 2, 0, 0, 0);
    UNROLLED(chunk, CHUNKS) {
        const int tap = chunk / TAP_CHUNKS, input = chunk % TAP_CHUNKS * CHUNK_INPUTS;
        const GLOBAL u8 *two = first + SIZE * weight_offset(p, input, tap % TAPS_X, tap / TAPS_X, 0);
        if (B_VECTOR == 2)
            load_global(words + chunk, two, 2 * SIZE);
        else
            words[chunk] = load_code(B_TYPE, two, 0) | load_code(B_TYPE, two, weight_offset(p, 1, 0, 0, 0))
                                                           << 16;
    }
    if (CHUNKS % 2) words[2 * PAIRS - 1] = 0;
}

FN int chunk_offset(int chunk) {
    const int tap = chunk / TAP_CHUNKS, input = chunk % TAP_CHUNKS * CHUNK_INPUTS;
    return tap / TAPS_X * DILATION_Y * ROW_PITCH + tap % TAPS_X * DILATION_X * PIXEL_PITCH + input * SIZE;
}

/* `pixel` is the address of this lane's row of the MMA_M. Two halves of WARP_N in one group share their
 * loads. */
FN void add_pixels(sum sums[2][MMA_SUMS], u32 pixel, u32 col, u32 filters[2][2 * PAIRS]) {
    u32 words[FRAGMENT_WORDS];
    UNROLLED(i, 2 * PAIRS) {
        const int pair = i / 2, side = i % 2, second = smaller(2 * pair + 1, CHUNKS - 1);
        const u32 group = pixel + (col + MMA_N * side) / GROUP_OUTPUTS * GROUP_INPUTS * SIZE;
        if (side == 0 || GROUP_OUTPUTS % WARP_N)
            load_matrices(words, group + (lane_id() < MMA_M ? chunk_offset(2 * pair) : chunk_offset(second)),
                          0);
        if (second == 2 * pair) words[2] = words[3] = 0; /* a zero weight times an infinity would be NaN */
        mma(A_TYPE, B_TYPE, sums[side], words, filters[side] + 2 * pair);
    }
}

/* A lane has two channels of each half of WARP_N. It trades with its neighbour for four of one half. */
FN void gather_run(const sum *low, const sum *high, sum run[4]) {
    const bool is_odd = lane_id() % 2;
    UNROLLED(e, 2) {
        const sum traded = bits_f32(shuffle(f32_bits(is_odd ? low[e] : high[e]), lane_id() ^ 1));
        run[e] = is_odd ? traded : low[e];
        run[2 + e] = is_odd ? high[e] : traded;
    }
}

KERNEL(THREADS, RESIDENT) direct_mma(PROBLEM_PARAMETERS, UNIFORM direct_arguments own) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const tile at = tile_at(p, block_id(0), 1, BLOCK_N);
    const corner first = corner_of(&own, at.row);
    const u32 warp = warp_id(), lane = lane_id(), col = warp % WARPS_N * WARP_N;
    start_pass(p);
    stage_patch(p, &own, arena, at.col, first, 0);
    u32 filters[2][2 * PAIRS];
    UNROLLED(side, 2) load_filters(p, &own, at.batch, at.col + col + MMA_N * side, filters[side]);
    await_patch();

    for (u32 top = warp / WARPS_N * MMA_M; top < PIXELS; top += WARPS_M * MMA_M) {
        const u32 read = smaller(top + lane % MMA_M, PIXELS - 1);
        const u32 pixel = shared_address(arena) + read / BLOCK_WIDTH * STRIDE_Y * ROW_PITCH +
                          read % BLOCK_WIDTH * STRIDE_X * PIXEL_PITCH;
        sum sums[2][MMA_SUMS] = {{0}};
        add_pixels(sums, pixel, col, filters);
        UNROLLED(i, 2) {
            const u32 written = top + mma_row(2 * i);
            sum run[4];
            gather_run(sums[0] + 2 * i, sums[1] + 2 * i, run);
            if (written < PIXELS)
                finish_pixels(p, at.batch, first, written % BLOCK_WIDTH, written / BLOCK_WIDTH,
                              at.col + col + lane % 2 * MMA_N + lane / 2 % 2 * 4, run, 1, 4);
        }
    }
    end_pass(p);
}
