/* Views as the Tensor Memory Accelerator describes them. */
#include <stdlib.h>

#include "gpu/routines/hopper/hopper.h"

/* The limits of a map. A window's axes share WINDOW_BITS for a tap, and as many for a corner. */
enum { STRIDE_BITS = 40, WINDOW_BITS = 16, LONGEST_STEP = 8 };

static void add_axis(tw_map_layout *layout, int64_t extent, int64_t stride) {
    layout->extents[layout->rank] = extent;
    layout->strides[layout->rank] = extent > 1 ? stride * tw_bytes(layout->type) : TMA_ALIGNMENT;
    layout->box[layout->rank++] = 1;
}

/* The im2col walk along one axis of a window. */
typedef struct walk {
    int64_t lower, upper, step, last_tap;
} walk;

static walk walk_along(const tw_job *job, int axis) {
    const tw_window *w = &job->window[axis];
    const bool k_is_filter = tw_k_is_filter(job);
    const int64_t pixels = (k_is_filter ? job->m_axes : job->k_axes)[axis + 1];
    const int64_t taps = (k_is_filter ? job->k_axes : job->m_axes)[axis + 1];
    const int64_t step = pixels == 1 ? 1 : k_is_filter ? w->m_step : w->k_step;
    const int64_t last_tap = (taps - 1) * (k_is_filter ? w->k_step : w->m_step);
    return (walk){w->start, w->start + (pixels - 1) * step - (w->size - 1), step, last_tap};
}

/* An image's map has no axis for a batch, so the channels of groups must follow one another. A filter's has
 * one, unless its taps take them all. Whether groups lie well can depend on the number of images. */
static bool can_map_batch(const tw_job *job) {
    const int64_t channels = tw_side_axes(job, TW_A, tw_filter_side(job))[0];
    return job->batches == job->batch_axes[0] &&
           (!tw_has_groups(job) || job->views[TW_A].batch[0] == channels) &&
           job->window_rank < TW_WINDOW_AXES && !job->problem->batch_invariant;
}

bool tw_can_map_window(const tw_job *job) {
    if ((tw_has_filters(job) && !can_map_batch(job)) || (!tw_k_is_filter(job) && job->k == 0)) return false;
    const int64_t codes = 1 << WINDOW_BITS / tw_max(job->window_rank, 1);
    for (int axis = 0; axis < job->window_rank; axis++) {
        const walk w = walk_along(job, axis);
        if (w.step < 1 || w.step > LONGEST_STEP || w.last_tap >= codes || job->window[axis].size < 1)
            return false;
        if (tw_min(w.lower, w.upper) < -codes / 2 || tw_max(w.lower, w.upper) >= codes / 2) return false;
    }
    return true;
}

static bool map_image(const tw_job *job, int major, tw_map_layout *layout) {
    const int filter = tw_filter_side(job);
    add_axis(layout,
             (tw_has_groups(job) ? job->batch_axes[0] : 1) * tw_side_axes(job, TW_A, filter)[0] -
                 job->idle_channels,
             tw_side_strides(job, TW_A, filter)[0]);
    for (int axis = 0; axis < job->window_rank; axis++) {
        const walk w = walk_along(job, axis);
        add_axis(layout, job->window[axis].size, job->window[axis].stride);
        layout->lower[axis] = (int)w.lower;
        layout->upper[axis] = (int)w.upper;
        layout->steps[axis] = (int)w.step;
    }
    add_axis(layout, tw_side_axes(job, TW_A, !filter)[4], tw_side_strides(job, TW_A, !filter)[4]);
    return major == filter;
}

static bool map_filter(const tw_job *job, int major, tw_map_layout *layout) {
    const tw_view *lying = &job->views[TW_B];
    for (int side = major, i = 0; i < 2; i++, side = !side)
        add_axis(layout, tw_side_axes(job, TW_B, side)[0], tw_side_strides(job, TW_B, side)[0]);
    for (int axis = 1; axis <= job->window_rank; axis++) {
        add_axis(layout, job->k_axes[axis], llabs(lying->col[axis]));
        /* A map's strides are positive, so the kernel counts reversed taps from the far end. */
        if (lying->col[axis] < 0)
            layout->address.offset -= (job->k_axes[axis] - 1) * layout->strides[axis + 1];
    }
    if (tw_has_filters(job)) add_axis(layout, lying->batch[0] ? job->batch_axes[0] : 1, lying->batch[0]);
    return true;
}

static bool map_matrices(const tw_job *job, int slot, int major, tw_map_layout *layout) {
    if (slot <= TW_OUT && job->is_ordered[slot]) return false;
    for (int side = major, i = 0; i < 2; i++, side = !side) {
        int64_t stride;
        if (!tw_side_is_flat(job, slot, side, &stride)) return false;
        if (job->views[slot].scheme.order && side == TW_ROWS)
            stride = tw_round_up(job->k, 32); /* a plane of codes pads its rows to 32 */
        add_axis(layout, tw_product(TW_AXES, tw_side_axes(job, slot, side)), stride);
    }
    const int64_t *strides = job->views[slot].batch;
    for (int i = 0; i < tw_batch_rank(job); i++)
        add_axis(layout, strides[i] ? job->batch_axes[i] : 1, strides[i]);
    return true;
}

bool tw_map_view(const tw_job *job, int slot, int major, tw_map_layout *layout) {
    const tw_view *lying = &job->views[slot];
    *layout = (tw_map_layout){.type = lying->type == TW_FLEX32 ? TW_TF32 : lying->type};
    const bool is_mapped = job->window_rank && slot == TW_A ? map_image(job, major, layout)
                           : job->window_rank && slot == TW_B && tw_k_is_filter(job)
                               ? map_filter(job, major, layout)
                               : map_matrices(job, slot, major, layout);
    if (!is_mapped || lying->alignment < TMA_ALIGNMENT) return false;
    const int least_stride = job->window_rank ? TMA_ALIGNMENT : 0; /* a matrix's lines may all be one */
    for (int i = 1; i < layout->rank; i++)
        if (layout->strides[i] < least_stride || layout->strides[i] % TMA_ALIGNMENT ||
            layout->strides[i] >> STRIDE_BITS)
            return false;
    return layout->extents[0] == 1 || layout->strides[0] == tw_bytes(lying->type);
}

tw_map_layout *tw_add_map(tw_pass *pass, const tw_job *job, int slot, int major, int width, int lines) {
    pass->maps[pass->map_count].slot = slot;
    tw_map_layout *layout = &pass->maps[pass->map_count++].layout;
    tw_map_view(job, slot, major, layout);
    layout->swizzle = width > UNSWIZZLED_WIDTH ? width : 0;
    layout->box[0] = width / tw_bytes(layout->type);
    *(slot == TW_A && job->window_rank ? &layout->pixels : &layout->box[1]) = lines;
    return layout;
}
