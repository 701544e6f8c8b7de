/* What the `direct` routine's kernels share: where a convolution's pixels and weights lie. */
#pragma once
#include "direct/contract.h"
#include "epilogue.h"
#include "schedule.h"

DIRECT_CONTRACT(CHECK_DEFINED)
enum { CHANNEL_AXIS, X_AXIS, Y_AXIS, Z_AXIS, IMAGE_AXIS }; /* of m and of k */
enum { TAPS = TAPS_X * TAPS_Y };

#define TAPS_Z(p)                                                                                            \
    (WINDOW_RANK < 3 ? 1 : (int)(IS_GRADIENT ? (p)->shape->m_axes : (p)->shape->k_axes)[Z_AXIS].value)
/* Where an output's tap falls along an axis, X or Y; whether that is on a pixel; and on which. */
#define PLACE(axis, output, tap) ((output)*STRIDE_##axis + (tap)*DILATION_##axis - SKIP_##axis)
#define MEETS_PIXEL(axis, output, tap) (PLACE(axis, output, tap) % SPREAD_##axis == 0)
#define PIXEL(axis, output, tap) (PLACE(axis, output, tap) / SPREAD_##axis)
/* The pixels of a row that a thread's outputs read, through all the taps along x. */
#define SPAN (PIXEL(X, THREAD_WIDTH - 1, TAPS_X - 1) + 1)

/* The first of a block's or a thread's pixels. */
typedef struct corner {
    int x, y, z, image;
} corner;

FN corner corner_at(const direct_arguments *own, int index, int width, int height) {
    int digits[4];
    split_index(index, own->piece_axes, 4, WINDOW_RANK < 3 ? 11 : 15, digits); /* with z, or without */
    const corner at = {digits[0] * width, digits[1] * height, digits[2], digits[3]};
    return at;
}

/* One channel of an image, at one depth. */
typedef struct plane {
    const GLOBAL u8 *data;
    i64 x_stride, y_stride;
    int x_size, y_size; /* beyond which there are zeros */
    int x, y;           /* the first pixel that is wanted */
} plane;

/* What the pixels from `first` read at one tap along z. */
FN plane image_plane(const problem *p, const direct_arguments *own, corner first, int channel, int tap_z) {
    const geometry *g = p->shape;
    const window x = g->windows[0], y = g->windows[1], z = g->windows[2];
    const int depth =
        z.start + first.z * (IS_GRADIENT ? z.k_step : z.m_step) + tap_z * (IS_GRADIENT ? z.m_step : z.k_step);
    const i64 offset = first.image * (IS_GRADIENT ? g->views[SLOT_A].col : g->views[SLOT_A].row)[IMAGE_AXIS] +
                       (WINDOW_RANK < 3 ? 0 : depth * z.stride) + channel * own->channel_stride;
    const plane image = {.data = p->data[SLOT_A] + offset * TYPE_BYTES(A_TYPE),
                         .x_stride = x.stride,
                         .y_stride = y.stride,
                         .x_size = WINDOW_RANK < 3 || (u32)depth < (u32)z.size ? x.size : 0,
                         .y_size = WINDOW_RANK < 2 ? 1 : y.size,
                         .x = x.start + first.x * STRIDE_X / SPREAD_X,
                         .y = y.start + first.y * STRIDE_Y / SPREAD_Y};
    return image;
}

/* Where B's elements for an output channel start. A channel past the edge gets the last one's. */
FN const GLOBAL u8 *b_channel(const problem *p, const direct_arguments *own, int batch, int col) {
    const u32 kept = smaller(col, p->shape->n - 1);
    return p->data[SLOT_B] +
           TYPE_BYTES(B_TYPE) * (batch_offset(p, SLOT_B, batch) + kept / GROUP_OUTPUTS * own->group_stride +
                                 kept % GROUP_OUTPUTS * p->shape->views[SLOT_B].row[0]);
}

/* Elements from there to a weight. */
FN i64 weight_offset(const problem *p, int input, int x, int y, int z) {
    const int digits[4] = {input, x, y, z};
    return dot_strides(digits, p->shape->views[SLOT_B].col, 4);
}

/* In a weight gradient B is the output's gradient. */
FN plane gradient_plane(const problem *p, const direct_arguments *own, int batch, corner first, int col) {
    const geometry *g = p->shape;
    const i64 *strides = g->views[SLOT_B].col;
    const i64 offset = first.image * strides[IMAGE_AXIS] + first.z * strides[Z_AXIS];
    const plane gradient = {.data = b_channel(p, own, batch, col) + offset * TYPE_BYTES(B_TYPE),
                            .x_stride = strides[X_AXIS],
                            .y_stride = strides[Y_AXIS],
                            .x_size = (int)g->k_axes[X_AXIS].value,
                            .y_size = (int)g->k_axes[Y_AXIS].value,
                            .x = first.x,
                            .y = first.y};
    return gradient;
}

/* The problem whose row 0 is that pixel of the outputs and of their inputs. It saves dividing a row's number
 * back into these digits. */
FN problem from_pixel(const problem *p, int x, int y, int z, int image) {
    const int digits[5] = {0, x, y, z, image};
    problem moved = *p;
#define MOVE(slot, type, form)                                                                               \
    if (!((form) & (IS_SCALAR | SAME_ROWS)))                                                                 \
        moved.data[slot] += dot_strides(digits, p->shape->views[slot].row, 5) * TYPE_BYTES(type);
    UNROLLED(output, OUTPUTS) MOVE(SLOT_OUT + output, TYPE_OF_OUTPUT(output), 0)
    INPUTS(MOVE)
    return moved;
}
