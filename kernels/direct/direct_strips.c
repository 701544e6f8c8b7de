/* A convolution in small groups, with the channels first. A thread takes one strip of THREAD_N output
 * channels of one group. Here OUT_VECTOR counts pixels along x. */
#include "direct/strip.h"

/* Adds one input's terms at one tap along z. Sums are [output][y][x]. */
FN void add_plane(const problem *p, const direct_arguments *own, int batch, corner first, int col, int input,
                  int tap_z, sum *sums) {
    const plane image = image_plane(p, own, first, col / GROUP_OUTPUTS * GROUP_INPUTS + input, tap_z);
    const GLOBAL u8 *filter =
        b_channel(p, own, batch, col) + TYPE_BYTES(B_TYPE) * weight_offset(p, input, 0, 0, tap_z);
    sum weights[THREAD_N][TAPS];
    UNROLLED(e, THREAD_N) {
        UNROLLED(tap, TAPS) {
            const i64 offset =
                e * p->shape->views[SLOT_B].row[0] + weight_offset(p, 0, tap % TAPS_X, tap / TAPS_X, 0);
            weights[e][tap] = decode_sum(B_TYPE, load_code(B_TYPE, filter, offset));
        }
    }
    UNROLLED(row, ROWS) {
        sum values[SPAN];
        read_row(values, &image, row, SPAN, A_TYPE, A_VECTOR, LEAD);
        UNROLLED(tap_y, TAPS_Y) {
            const int y = reader_of(row, tap_y);
            UNROLLED(i, y < 0 ? 0 : TAPS_X * THREAD_N * THREAD_WIDTH) {
                const int x = i % THREAD_WIDTH, e = i / THREAD_WIDTH % THREAD_N;
                const int tap_x = i / THREAD_WIDTH / THREAD_N, at = e * STRIP + y * THREAD_WIDTH + x;
                if (MEETS_PIXEL(X, x, tap_x))
                    sums[at] = multiply_add(values[PIXEL(X, x, tap_x)], weights[e][tap_y * TAPS_X + tap_x],
                                            sums[at]);
            }
        }
    }
}

/* Finishes OUT_VECTOR pixels along x, from the problem's row 0. */
FN void finish_along_x(const problem *p, int batch, int col, const sum *sums) {
    inputs in[OUT_VECTOR];
    UNROLLED(x, OUT_VECTOR) {
        const problem pixel = from_pixel(p, x, 0, 0, 0);
#define READ_PIXEL(slot, type, form) in[x].codes[slot] = read_input(&pixel, slot, type, form, batch, 0, col);
        INPUTS(READ_PIXEL)
    }
    store_run(p, batch, 0, col, sums, in);
}

KERNEL(THREADS, RESIDENT) direct_strips(PROBLEM_PARAMETERS, UNIFORM direct_arguments own) {
    OPEN_PROBLEM(p);
    const tile at = tile_at(p, block_id(0), THREADS, 1);
    /* Planes are counted as they lie: the channels of one image, and then the next image. */
    corner first = strip_at(&own, at.row + thread_id());
    const int image = quotient(first.image, own.piece_axes[3]);
    const int col = (first.image - image * own.piece_axes[3].value) * THREAD_N;
    /* A thread past the end reads the last image and stores nothing, which is faster than a branch. */
    first.image = smaller(image, shape.m_axes[IMAGE_AXIS].value - 1);
    const int width = shape.m_axes[X_AXIS].value - first.x;
    const int height = image == first.image ? shape.m_axes[Y_AXIS].value - first.y : 0;
    start_pass(p);

    sum sums[THREAD_N * STRIP];
    UNROLLED(i, THREAD_N * STRIP) sums[i] = 0;
    ROLLED(term, TAPS_Z(p) * GROUP_INPUTS)
    add_plane(p, &own, at.batch, first, col, term % GROUP_INPUTS, term / GROUP_INPUTS, sums);
    const problem start = from_pixel(p, first.x, first.y, first.z, first.image);
    UNROLLED(run, THREAD_N * STRIP / OUT_VECTOR) {
        const int i = run * OUT_VECTOR, x = i % THREAD_WIDTH, y = i % STRIP / THREAD_WIDTH;
        const problem pixel = from_pixel(&start, x, y, 0, 0);
        if ((x == 0 || x < width) && y < height) finish_along_x(&pixel, at.batch, col + i / STRIP, sums + i);
    }
    end_pass(p);
}
