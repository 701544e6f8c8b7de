/* A convolution in small groups, by multiply-adds. A thread takes THREAD_WIDTH pixels along x of THREAD_N
 * output channels, which are of one group, or in a depthwise convolution of one group each. */
#include "direct/patch.h"

enum { THREADS_N = BLOCK_N / THREAD_N, RUNS = BLOCK_WIDTH / THREAD_WIDTH, TERMS = TAPS_Y * GROUP_INPUTS };

/* Converts the block's filters to sums, in an array [tap y][input][tap x][output]. */
FN void stage_weights(const problem *p, const direct_arguments *own, SHARED u8 *to, tile at, int tap_z) {
    ROLLED(turn, (TERMS * BLOCK_N + THREADS - 1) / THREADS) {
        const u32 index = turn * THREADS + thread_id(), term = index / BLOCK_N, col = index % BLOCK_N;
        if (term >= TERMS) return;
        const GLOBAL u8 *filter =
            b_channel(p, own, at.batch, at.col + col) +
            TYPE_BYTES(B_TYPE) * weight_offset(p, term % GROUP_INPUTS, 0, term / GROUP_INPUTS, tap_z);
        sum row[TAPS_X];
        UNROLLED(x, TAPS_X)
            row[x] = decode_sum(B_TYPE, load_code(B_TYPE, filter, weight_offset(p, 0, x, 0, 0)));
        UNROLLED(x, TAPS_X) store_sums(to + ((term * TAPS_X + x) * BLOCK_N + col) * sizeof(sum), row + x, 1);
    }
}

/* One row of the filter on one input. Each pixel is read and converted once. */
FN void add_taps(sum *sums, const SHARED u8 *pixels, const SHARED u8 *weights) {
    sum values[SPAN][INPUTS_READ];
    UNROLLED(i, SPAN) read_channels(values[i], pixels + i * PIXEL_PITCH, A_TYPE, INPUTS_READ);
    UNROLLED(tap, TAPS_X) {
        sum factors[THREAD_N];
        load_sums(factors, weights + tap * BLOCK_N * sizeof(sum), THREAD_N);
        UNROLLED(i, THREAD_WIDTH * THREAD_N) {
            const int x = i % THREAD_WIDTH, e = i / THREAD_WIDTH;
            if (!MEETS_PIXEL(X, x, tap)) continue;
            const sum value = values[PIXEL(X, x, tap)][e % INPUTS_READ];
            sums[x * THREAD_N + e] = multiply_add(value, factors[e], sums[x * THREAD_N + e]);
        }
    }
}

KERNEL(THREADS, RESIDENT) direct_fma(PROBLEM_PARAMETERS, UNIFORM direct_arguments own) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const tile at = tile_at(p, block_id(0), 1, BLOCK_N);
    const corner first = corner_of(&own, at.row);
    const u32 thread = thread_id(),
              run = CHANNELS_FIRST ? thread % (THREADS / THREADS_N) : thread / THREADS_N;
    const int col = (CHANNELS_FIRST ? thread / (THREADS / THREADS_N) : thread % THREADS_N) * THREAD_N;
    /* Rows that use the same taps go to neighbouring threads. */
    const u32 row = run / RUNS, alike = BLOCK_HEIGHT / SPREAD_Y;
    const int x = run % RUNS * THREAD_WIDTH, y = SPREAD_Y == 1 ? row : row % alike * SPREAD_Y + row / alike;
    const SHARED u8 *pixels = arena + x * STRIDE_X / SPREAD_X * PIXEL_PITCH +
                              col / GROUP_OUTPUTS * GROUP_INPUTS * TYPE_BYTES(A_TYPE);
    const SHARED u8 *weights = arena + B_START + col * sizeof(sum);
    start_pass(p);

    sum sums[THREAD_WIDTH * THREAD_N];
    UNROLLED(i, THREAD_WIDTH * THREAD_N) sums[i] = 0;
    int tap_z = 0;
    do {
        stage_patch(p, &own, arena, at.col, first, tap_z);
        stage_weights(p, &own, arena + B_START, at, tap_z);
        await_patch();
        ROLLED(term, TERMS) {
            const int tap_y = term / GROUP_INPUTS, input = term % GROUP_INPUTS;
            if (MEETS_PIXEL(Y, y, tap_y))
                add_taps(sums, pixels + PIXEL(Y, y, tap_y) * ROW_PITCH + input * TYPE_BYTES(A_TYPE),
                         weights + term * TAPS_X * BLOCK_N * sizeof(sum));
        }
        if (WINDOW_RANK == 3) sync_block();
    } while (++tap_z < TAPS_Z(p));
    finish_pixels(p, at.batch, first, x, y, at.col + col, sums, THREAD_WIDTH, THREAD_N);
    end_pass(p);
}
