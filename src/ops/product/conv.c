/* Convolutions as problems. In every pass A is an image seen through windows, the spatial axes of B are axes
 * of k, those of the output are axes of m, and the groups are a batch. */
#include <stdlib.h>
#include <string.h>

#include "ops/product/lowering.h"

enum { CHANNEL = 0, IMAGE = TW_AXES - 1 };

/* `count` indices along an axis of a tensor. */
typedef struct slice {
    int64_t count, first, step;
} slice;

/* What one problem does on one spatial axis. It stands for `repeats` neighbouring phases, each one element
 * further on in the output and `b_shift` further in B. */
typedef struct walk {
    slice out, b;
    int64_t start, m_step, k_step; /* of the window */
    int64_t repeats, b_shift;
    int64_t gaps; /* of the window, if the walk takes all the phases */
} walk;

/* Where a tensor's first two axes go: to a row or a column axis of its view. Groups split one of them. */
typedef struct mapping {
    struct {
        enum { ROW, COL } side;
        int axis;
    } to[2];
    int grouped;
} mapping;

static const mapping forward[] = {[TW_A] = {{{ROW, IMAGE}, {COL, CHANNEL}}, 1},
                                  [TW_B] = {{{COL, 0}, {ROW, CHANNEL}}, 0},
                                  [TW_OUT] = {{{ROW, IMAGE}, {COL, 0}}, 1}};
static const mapping backward_data[] = {[TW_A] = {{{ROW, IMAGE}, {COL, CHANNEL}}, 1},
                                        [TW_B] = {{{ROW, CHANNEL}, {COL, 0}}, 0},
                                        [TW_OUT] = {{{ROW, IMAGE}, {COL, 0}}, 1}};
static const mapping backward_weight[] = {[TW_A] = {{{COL, IMAGE}, {ROW, CHANNEL}}, 1},
                                          [TW_B] = {{{ROW, IMAGE}, {COL, 0}}, 1},
                                          [TW_OUT] = {{{COL, 0}, {ROW, CHANNEL}}, 0}};

typedef struct conv_lowering {
    tw_lowering *lowering;
    const mapping *mappings;       /* by role */
    int rank;                      /* spatial */
    bool is_whole;                 /* a data gradient is not split into phases */
    tw_text walks[TW_WINDOW_AXES]; /* an array of them for each axis, in the tensors' order */
    int64_t taken[TW_WINDOW_AXES]; /* the one that the problem in hand takes */
} conv_lowering;

static void map_leading_axes(const conv_lowering *conv, int slot, tw_loop *groups) {
    tw_lowering *lowering = conv->lowering;
    tw_problem *problem = &lowering->problem;
    const int role = lowering->roles[slot];
    const mapping *map = &conv->mappings[role];
    int64_t *const extents[][2] = {[TW_A] = {problem->m_axes, problem->k_axes},
                                   [TW_B] = {problem->k_axes, &problem->n},
                                   [TW_OUT] = {problem->m_axes, &problem->n}};
    for (int i = 0; i < 2; i++) {
        const int64_t extent = lowering->arrays[role].shape[i] / (i == map->grouped ? groups->extent : 1);
        tw_view *view = &problem->views[slot];
        extents[role][map->to[i].side][map->to[i].axis] = extent;
        (map->to[i].side == COL ? view->col : view->row)[map->to[i].axis] = lowering->strides[slot][i];
        if (i == map->grouped) groups->strides[slot] = extent * lowering->strides[slot][i];
    }
}

static void map_spatial_axis(const conv_lowering *conv, int index) {
    const walk *along = (const walk *)conv->walks[index].data + conv->taken[index];
    tw_lowering *lowering = conv->lowering;
    tw_problem *problem = &lowering->problem;
    const int axis = conv->rank - index; /* a problem has its fastest axis first */
    const tw_array *image = &lowering->arrays[TW_A];
    problem->m_axes[axis] = along->out.count;
    problem->k_axes[axis] = along->b.count;
    problem->window[axis - 1] = (tw_window){image->shape[2 + index],
                                            image->strides[2 + index],
                                            along->start,
                                            along->m_step,
                                            along->k_step,
                                            along->gaps};
    tw_loop *phases = tw_add_loop(lowering, along->repeats);
    for (int slot = TW_B; slot < problem->view_count; slot++) {
        const slice *taken = slot == TW_B ? &along->b : &along->out;
        const int64_t stride = lowering->strides[slot][2 + index];
        problem->views[slot].row[axis] = taken->count > 1 ? taken->step * stride : 0;
        lowering->placement.offsets[slot] += taken->first * stride;
        phases->strides[slot] = (slot == TW_B ? along->b_shift : 1) * stride;
    }
}

static int64_t count_walks(const conv_lowering *conv, int index) {
    return (int64_t)(conv->walks[index].size / sizeof(walk));
}

/* The phases in a loop all read the same image, as the columns do. So these merge where they can, and the
 * longest becomes the columns: in the data gradient of a layer that cuts an image into patches, a whole row
 * of a patch. */
static void widen_columns(tw_lowering *lowering, tw_loop *phases, int count) {
    tw_problem *problem = &lowering->problem;
    tw_loop loops[1 + TW_WINDOW_AXES] = {{.extent = problem->n}};
    for (int slot = TW_B; slot < problem->view_count; slot++)
        loops[0].strides[slot] = problem->views[slot].col[0];
    for (int i = 0; i < count; i++) loops[1 + i] = phases[i];
    const int left = tw_merge_loops(lowering, loops, 1 + count);
    int longest = 0;
    for (int i = 1; i < left; i++)
        if (loops[i].extent >= loops[longest].extent) longest = i;
    problem->n = loops[longest].extent;
    for (int slot = TW_B; slot < problem->view_count; slot++)
        problem->views[slot].col[0] = loops[longest].strides[slot];
    for (int i = 0; i < count; i++)
        phases[i] = i + 1 < left ? loops[i + (i >= longest)] : (tw_loop){.extent = 1};
}

static tw_status emit(const conv_lowering *conv) {
    tw_lowering *lowering = conv->lowering;
    tw_begin_problem(lowering);
    lowering->problem.windowed = true;
    tw_loop *groups = tw_add_loop(lowering, lowering->geometry.groups);
    for (int slot = 0; slot < lowering->problem.view_count; slot++) map_leading_axes(conv, slot, groups);
    for (int i = 0; i < conv->rank; i++) map_spatial_axis(conv, i);
    for (int i = conv->rank; i < TW_WINDOW_AXES; i++) lowering->problem.window[i].size = 1;
    if (groups->extent == 1) widen_columns(lowering, groups + 1, conv->rank);
    /* A depthwise convolution keeps its windows, since the routines for it need them. */
    const int64_t channels = lowering->arrays[TW_A].shape[1];
    tw_simplify_windows(lowering, !conv->is_whole && (channels == 1 || channels != groups->extent));
    /* With one image and one channel in a group, a weight gradient is a forward pass with dy as filter. */
    tw_problem *problem = &lowering->problem;
    problem->is_weight_gradient = problem->windowed && conv->mappings == backward_weight &&
                                  problem->m_axes[CHANNEL] * problem->k_axes[IMAGE] > 1;
    tw_batch_loops(lowering);
    return tw_emit_problem(lowering);
}

/* ---- The phases of a data gradient ----
 *
 * Element i = f + j * stride of dx gets a term from each tap for which the stride divides
 * f + padding - tap * dilation, and that quotient plus j is the term's place in dy. So each f is a
 * convolution of stride 1 with every `period`th tap, last tap first. */

typedef struct phasing {
    tw_conv_axis axis;
    int64_t size, taps;
    int64_t common, period; /* stride = common * period, and `common` divides the dilation */
    int64_t inverse;        /* of dilation / common, modulo the period */
} phasing;

static phasing phasing_of(tw_conv_axis axis, int64_t size, int64_t taps) {
    const int64_t common = tw_gcd(axis.stride, axis.dilation), period = axis.stride / common;
    int64_t inverse = 0;
    while ((inverse * (axis.dilation / common) - 1) % period != 0) inverse++;
    return (phasing){axis, size, taps, common, period, inverse};
}

static walk phase(const phasing *of, int64_t f) {
    const tw_conv_axis *axis = &of->axis;
    walk along = {
        .out = {tw_ceil_div(of->size - f, axis->stride), f, axis->stride}, .m_step = 1, .repeats = 1};
    const int64_t shifted = f + axis->padding;
    const int64_t first_tap = shifted / of->common % of->period * of->inverse % of->period;
    if (shifted % of->common != 0 || first_tap >= of->taps) return along;
    const int64_t count = tw_ceil_div(of->taps - first_tap, of->period);
    along.b = (slice){count, first_tap + (count - 1) * of->period, -of->period};
    along.start = (shifted - along.b.first * axis->dilation) / axis->stride;
    along.k_step = axis->dilation / of->common;
    return along;
}

/* Phase f, and those after it that differ only by a steady shift in B. */
static walk run_of_phases(const phasing *of, int64_t f) {
    walk run = phase(of, f);
    for (; f + run.repeats < tw_min(of->axis.stride, of->size); run.repeats++) {
        const walk next = phase(of, f + run.repeats);
        if (next.out.count != run.out.count || next.b.count != run.b.count || next.start != run.start) break;
        if (run.repeats == 1) run.b_shift = next.b.first - run.b.first;
        if (next.b.first != run.b.first + run.repeats * run.b_shift) break;
    }
    return run;
}

/* Stops once there are more than TW_MAX_PHASES. */
static void list_walks(conv_lowering *conv, int index) {
    const tw_conv_axis axis = conv->lowering->geometry.axes[index];
    const int64_t out_size = conv->lowering->arrays[TW_OUT].shape[2 + index];
    const int64_t b_size = conv->lowering->arrays[TW_B].shape[2 + index];
    if (conv->mappings != backward_data) {
        const bool is_forward = conv->mappings == forward;
        const walk whole = {.out = {out_size, 0, 1},
                            .b = {b_size, 0, 1},
                            .start = -axis.padding,
                            .m_step = is_forward ? axis.stride : axis.dilation,
                            .k_step = is_forward ? axis.dilation : axis.stride,
                            .repeats = 1};
        tw_append(&conv->walks[index], &whole, sizeof whole);
        return;
    }
    if (conv->is_whole) {
        const walk spread = {.out = {out_size, 0, 1},
                             .b = {b_size, b_size - 1, -1},
                             .start = axis.padding - (b_size - 1) * axis.dilation,
                             .m_step = 1,
                             .k_step = axis.dilation,
                             .repeats = 1,
                             .gaps = axis.stride - 1};
        tw_append(&conv->walks[index], &spread, sizeof spread);
        return;
    }
    const phasing phases = phasing_of(axis, out_size, b_size);
    for (int64_t f = 0; f < tw_min(axis.stride, out_size) && count_walks(conv, index) <= TW_MAX_PHASES;) {
        const walk run = run_of_phases(&phases, f);
        tw_append(&conv->walks[index], &run, sizeof run);
        f += run.repeats;
    }
}

/* Emits a problem for each way to take one walk on every axis. */
static tw_status lower(conv_lowering *conv) {
    int64_t problems = 1;
    for (int i = 0; i < conv->rank; i++) {
        list_walks(conv, i);
        TW_TRY(tw_text_status(&conv->walks[i]));
        problems *= count_walks(conv, i);
    }
    if (problems > TW_MAX_PHASES)
        return tw_fail(TW_ERR_SHAPE,
                       "stride and dilation split this pass into too many products: the limit is %d",
                       TW_MAX_PHASES);
    for (; problems > 0; problems--) {
        TW_TRY(emit(conv));
        for (int i = conv->rank - 1; i >= 0 && ++conv->taken[i] == count_walks(conv, i); i--)
            conv->taken[i] = 0;
    }
    return TW_OK;
}

static tw_status lower_pass(tw_lowering *lowering, bool is_whole) {
    static const mapping *const by_pass[] = {[TW_CONV_FORWARD] = forward,
                                             [TW_CONV_TRANSPOSED] = backward_data,
                                             [TW_CONV_BACKWARD_DATA] = backward_data,
                                             [TW_CONV_BACKWARD_WEIGHT] = backward_weight};
    conv_lowering conv = {.lowering = lowering,
                          .mappings = by_pass[lowering->args->conv->pass],
                          .rank = lowering->arrays[TW_A].rank - 2,
                          .is_whole = is_whole};
    const tw_status status = lower(&conv);
    for (int i = 0; i < conv.rank; i++) free(conv.walks[i].data);
    return status;
}

/* Phases read dy once each, and share the lines of dx. Only those of ungrouped patches that lie side by side
 * may be better apart, since they become columns. */
static bool tries_whole(const tw_lowering *lowering) {
    const int pass = lowering->args->conv->pass;
    bool has_stride = false,
         cuts_patches = lowering->geometry.groups == 1 && !lowering->call->device->ops->takes_gaps_in_patches;
    for (int i = 0; i < lowering->arrays[TW_A].rank - 2; i++) {
        const tw_conv_axis axis = lowering->geometry.axes[i];
        has_stride |= axis.stride > 1;
        cuts_patches &= axis.stride == lowering->arrays[TW_B].shape[2 + i] && axis.padding == 0;
    }
    return (pass == TW_CONV_TRANSPOSED || pass == TW_CONV_BACKWARD_DATA) && has_stride && !cuts_patches &&
           lowering->call->device->ops->takes_gaps;
}

tw_status tw_conv_lower(tw_lowering *lowering) {
    if (!tries_whole(lowering)) return lower_pass(lowering, false);
    tw_status status = lower_pass(lowering, true);
    if (status != TW_ERR_BLUEPRINT && status != TW_ERR_UNSUPPORTED && status != TW_ERR_SHAPE) return status;
    tw_text refusal = tw_format("%s", tw_last_error());
    status = lower_pass(lowering, false);
    if (status == TW_ERR_BLUEPRINT && refusal.data && strcmp(refusal.data, tw_last_error()) != 0)
        tw_add_to_error(". With all the phases together, %s", refusal.data);
    free(refusal.data);
    return status;
}
