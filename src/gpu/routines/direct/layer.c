/* From a job to a convolution in groups. */
#include <stdlib.h>

#include "gpu/routines/direct/direct.h"

bool tw_find_layer(const tw_job *job, layer *at) {
    const tw_view *image = &job->views[TW_A];
    int axes = 0;
    *at = (layer){.job = job, .groups = 1, .inputs = 1, .outputs = 1};
    for (int i = 0; i < TW_BATCH_AXES; i++)
        if (image->batch[i]) at->group_axis = i, axes++;
    if (!job->window_rank || axes != 1 || job->k == 0) return false;
    /* With one image and one channel a group, either side could be called the filter. */
    at->is_gradient =
        !tw_k_is_filter(job) || (job->m_axes[4] * job->k_axes[0] == 1 && job->k > tw_max(job->m, 64) &&
                                 !job->problem->batch_invariant && !tw_has_gaps(job->problem));
    const int64_t *pixels = at->is_gradient ? job->k_axes : job->m_axes;
    const int64_t *filter = at->is_gradient ? job->m_axes : job->k_axes;
    at->groups = job->batch_axes[at->group_axis], at->inputs = filter[0], at->outputs = job->n;
    at->images = pixels[4];
    for (int i = X; i <= Z; i++) at->pixels[i] = pixels[i + 1], at->taps[i] = filter[i + 1];
    for (int i = X; i <= Y; i++) {
        const tw_window *w = &job->window[i];
        at->stride[i] = at->pixels[i] == 1 ? 1 : at->is_gradient ? w->k_step : w->m_step;
        at->dilation[i] = at->taps[i] == 1 ? 1 : at->is_gradient ? w->m_step : w->k_step;
        at->spread[i] = w->gaps + 1;
        at->skip[i] = (at->spread[i] - w->start % at->spread[i]) % at->spread[i];
        at->start[i] = (w->start + at->skip[i]) / at->spread[i];
    }
    const int64_t group_stride = image->batch[at->group_axis];
    at->channel_stride = at->inputs == 1 ? group_stride : (at->is_gradient ? image->row : image->col)[0];
    at->group_stride = job->views[TW_B].batch[at->group_axis];
    at->channels_first = job->window[X].size > 1 && llabs(job->window[X].stride) < llabs(at->channel_stride);
    /* In a weight gradient B is an image too. */
    const bool is_b_even =
        !at->is_gradient || at->outputs == 1 || job->views[TW_B].row[0] * at->outputs == at->group_stride;
    return is_b_even && at->channel_stride * at->inputs == group_stride;
}

bool tw_merge_groups(tw_job *job, const layer *at) {
    const uint64_t slots =
        1u << TW_OUT | (uint64_t)(tw_last_output(job) == TW_OUT2) << TW_OUT2 | tw_input_slots(job);
    for (int slot = TW_OUT; slots >> slot; slot++) {
        tw_view *lying = &job->views[slot];
        if (!(slots >> slot & 1)) continue;
        if (at->outputs == 1) lying->col[0] = lying->batch[at->group_axis];
        if (lying->col[0] * at->outputs != lying->batch[at->group_axis]) return false;
        lying->batch[at->group_axis] = 0;
    }
    job->views[TW_A].batch[at->group_axis] = job->views[TW_B].batch[at->group_axis] = 0;
    for (int i = X; i <= Y; i++) job->window[i].start = at->start[i];
    job->n = job->n_axes[0] = at->groups * at->outputs;
    job->batches /= at->groups;
    job->batch_axes[at->group_axis] = 1;
    job->is_padded[TW_OUT] = false;
    return true;
}

int tw_span(const layer *at, int axis, int outputs) {
    const int64_t last = (outputs - 1) * at->stride[axis] + (at->taps[axis] - 1) * at->dilation[axis];
    return (int)((last - at->skip[axis]) / at->spread[axis] + 1);
}

int64_t tw_cut_pieces(const layer *at, int width, int height, footprint *of) {
    const int extents[2] = {width, height};
    for (int i = X; i <= Y; i++) {
        of->span[i] = tw_span(at, i, extents[i]);
        of->piece_axes[i] = tw_ceil_div(at->pixels[i], extents[i]);
    }
    of->piece_axes[Z] = at->pixels[Z], of->piece_axes[3] = at->images;
    return of->piece_axes[X] * of->piece_axes[Y] * at->pixels[Z] * at->images;
}
