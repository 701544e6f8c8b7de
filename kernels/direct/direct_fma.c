/* A convolution in small groups, by multiply-adds. A thread takes PLAN_RUN pixels along x of OWNED output
 * channels, which are of one group, or in a depthwise convolution of one group each. */
#include "direct/patch.h"

enum { LANES = PLAN_N / OWNED, RUNS = PLAN_WIDTH / PLAN_RUN, TERMS = TAPS_Y * GROUP_INPUTS };
enum { INPUTS_READ = GROUP_INPUTS * GROUP_OUTPUTS == 1 ? OWNED : 1 };

/* As sums, by y, input, x and output. */
FN void stage_weights(const problem *p, SHARED u8 *to, tile at, int tap_z) {
    ROLLED(turn, (TERMS * PLAN_N + THREADS - 1) / THREADS) {
        const u32 index = turn * THREADS + thread_id(), term = index / PLAN_N, col = index % PLAN_N;
        if (term >= TERMS) return;
        const GLOBAL u8 *filter =
            filter_of(p, at.batch, at.col + col) +
            TYPE_BYTES(B_TYPE) * weight_offset(p, term % GROUP_INPUTS, 0, term / GROUP_INPUTS, tap_z);
        sum row[TAPS_X];
        UNROLLED(x, TAPS_X)
            row[x] = PASTE(decode_, SUM)(B_TYPE, load_code(B_TYPE, filter, weight_offset(p, 0, x, 0, 0)));
        UNROLLED(x, TAPS_X) store_sums(to + ((term * TAPS_X + x) * PLAN_N + col) * sizeof(sum), row + x, 1);
    }
}

/* One row of the filter on one input. Each pixel is read and converted once. */
FN void add_taps(sum *sums, const SHARED u8 *pixels, const SHARED u8 *weights) {
    sum values[SPAN][INPUTS_READ];
    UNROLLED(i, SPAN) read_channels(values[i], pixels + i * PIXEL_PITCH, A_TYPE, INPUTS_READ);
    UNROLLED(tap, TAPS_X) {
        sum factors[OWNED];
        load_sums(factors, weights + tap * PLAN_N * sizeof(sum), OWNED);
        UNROLLED(i, PLAN_RUN * OWNED) {
            const int x = i % PLAN_RUN, e = i / PLAN_RUN;
            const sum value = values[x * STEP_X + tap * GAP_X][e % INPUTS_READ];
            sums[x * OWNED + e] = multiply_add(value, factors[e], sums[x * OWNED + e]);
        }
    }
}

KERNEL(THREADS, RESIDENT) direct_fma(PROBLEM_PARAMETERS) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const tile at = tile_at(p, block_id(0), 1, PLAN_N);
    const corner first = corner_of(p, at.row);
    const u32 thread = thread_id(), run = ALONG_X ? thread % (THREADS / LANES) : thread / LANES;
    const int col = (ALONG_X ? thread / (THREADS / LANES) : thread % LANES) * OWNED;
    const int x = run % RUNS * PLAN_RUN, y = run / RUNS;
    const SHARED u8 *pixels = arena + y * STEP_Y * ROW_PITCH + x * STEP_X * PIXEL_PITCH +
                              col / GROUP_OUTPUTS * GROUP_INPUTS * TYPE_BYTES(A_TYPE);
    const SHARED u8 *weights = arena + B_START + col * sizeof(sum);
    start_pass(p);

    sum sums[PLAN_RUN * OWNED];
    UNROLLED(i, PLAN_RUN * OWNED) sums[i] = 0;
    int tap_z = 0;
    do {
        stage_patch(p, arena, at.col, first, tap_z);
        stage_weights(p, arena + B_START, at, tap_z);
        await_patch();
        ROLLED(term, TERMS) {
            const int tap_y = term / GROUP_INPUTS, input = term % GROUP_INPUTS;
            add_taps(sums, pixels + tap_y * GAP_Y * ROW_PITCH + input * TYPE_BYTES(A_TYPE),
                     weights + term * TAPS_X * PLAN_N * sizeof(sum));
        }
        if (WINDOW_RANK == 3) sync_block();
    } while (++tap_z < TAPS_Z(p));
    finish_pixels(p, at.batch, first, x, y, at.col + col, sums, PLAN_RUN, OWNED);
    end_pass(p);
}
