/* The weight gradient of a convolution in small groups, with the channels first. A block takes one input at
 * one tap along z, and THREAD_N outputs of its group. Each thread is a team, and takes a strip in each step.
 */
#include "direct/strip.h"
#include "direct/teams.h"

enum { SUMS = TAPS * THREAD_N };

/* Sums are [tap][output]. The terms of a vector of outputs that does not exist are dropped, since 0 times a
 * NaN is NaN. */
FN void add_strip(const problem *p, const direct_arguments *own, tile at, corner first, sum *sums) {
    const int channel = at.col / GROUP_OUTPUTS * GROUP_INPUTS + at.row % GROUP_INPUTS;
    const plane image = image_plane(p, own, first, channel, at.row / GROUP_INPUTS);
    const int width = p->shape->k_axes[X_AXIS].value - first.x;
    const int height = p->shape->k_axes[Y_AXIS].value - first.y;
    sum gradients[THREAD_N][BLOCK_HEIGHT][THREAD_WIDTH];
    UNROLLED(e, THREAD_N) {
        const plane gradient = gradient_plane(p, own, at.batch, first, at.col + e);
        UNROLLED(y, BLOCK_HEIGHT) read_row(gradients[e][y], &gradient, y, THREAD_WIDTH, B_TYPE, B_VECTOR, 0);
    }
    UNROLLED(row, ROWS) {
        sum values[SPAN];
        read_row(values, &image, row, SPAN, A_TYPE, A_VECTOR, LEAD);
        UNROLLED(tap_y, TAPS_Y) {
            const int y = reader_of(row, tap_y);
            sum added = 0;
            UNROLLED(i, y < 0 ? 0 : TAPS_X * THREAD_N * THREAD_WIDTH) {
                const int x = i % THREAD_WIDTH, e = i / THREAD_WIDTH % THREAD_N,
                          tap_x = i / THREAD_WIDTH / THREAD_N;
                const int to = (tap_y * TAPS_X + tap_x) * THREAD_N + e, start = x - x % B_VECTOR;
                added = multiply_add(values[PIXEL(X, x, tap_x)], gradients[e][y][x],
                                     x == start ? sums[to] : added);
                const bool exists = (start == 0 || start < width) & (y == 0 || y < height);
                if (x == start + B_VECTOR - 1) sums[to] = exists ? added : sums[to];
            }
        }
    }
}

KERNEL(THREADS, RESIDENT) direct_strips_gradient(PROBLEM_PARAMETERS, UNIFORM direct_arguments own) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const tile at = tile_at(p, block_id(0), 1, THREAD_N);
    const slice part = slice_of(p, at, 0);
    start_pass(p);

    sum sums[SUMS], totals[SUMS];
    UNROLLED(i, SUMS) sums[i] = totals[i] = 0;
    ROLLED(step, part.steps) {
        if (IN_RUNS && step % shape.run_steps == 0)
            UNROLLED(i, SUMS) totals[i] += sums[i], sums[i] = 0;
        const corner first = strip_at(&own, (part.first + step) * THREADS + thread_id());
        if (first.image < (int)shape.k_axes[IMAGE_AXIS].value) add_strip(p, &own, at, first, sums);
    }
    UNROLLED(i, SUMS) {
        *team_sum(arena, TAPS, thread_id(), i / THREAD_N, i % THREAD_N) =
            IN_RUNS ? sums[i] + totals[i] : sums[i];
    }
    const int tap_z = at.row / GROUP_INPUTS, input = at.row % GROUP_INPUTS;
    finish_teams(p, arena, at, TAPS, tap_z * TAPS * GROUP_INPUTS + input, GROUP_INPUTS);
    end_pass(p);
}
