#include "gpu/scratch.h"

#include <math.h>
#include <string.h>

#include "core/types.h"
#include "elementwise_contract.h"
#include "expr/expr.h"
#include "gpu/phases.h"

static int64_t saturated_product(int64_t a, int64_t b) {
    return (double)a * (double)b > 0x1p56 ? 1ll << 56 : a * b;
}

/* Sets the strides of packed axes, of which the first is `stride` elements apart. Returns the elements in
 * all. */
static int64_t pack_axes(int count, const int64_t *extents, int64_t stride, int64_t *strides) {
    for (int i = 0; i < count; i++) {
        strides[i] = extents[i] > 1 ? stride : 0;
        stride = saturated_product(stride, extents[i]);
    }
    return stride;
}

/* The pitch of rows of `n` elements. Long ones start on cache lines. */
static int64_t aligned_pitch(int64_t n, tw_type type) {
    const int64_t size = tw_bytes(type);
    return tw_round_up(n, (n * size > 1024 ? 128 : 16) / size);
}

/* Gives a job an output in scratch, and returns its elements. Whatever the pitch, an image's lines start
 * aligned. */
static int64_t output_to_scratch(tw_job *job, tw_type type, int64_t pitch, int64_t *used) {
    const int64_t size = tw_bytes(type);
    tw_view *view = &job->views[TW_OUT];
    *view = (tw_view){.type = type, .alignment = 16};
    pack_axes(TW_AXES, job->n_axes, 1, view->col);
    const int64_t line = tw_round_up(pack_axes(2, job->m_axes, pitch, view->row), 16 / size);
    const int64_t matrix = pack_axes(TW_AXES - 2, job->m_axes + 2, line, view->row + 2);
    const int64_t elements = pack_axes(TW_BATCH_AXES, job->batch_axes, matrix, view->batch);
    job->views[TW_OUT2].type = TW_NONE;
    job->is_padded[TW_OUT] = true;
    job->locations[TW_OUT] = (tw_location){TW_SCRATCH, *used};
    *used += tw_round_up(elements * size, 256);
    return elements;
}

/* One axis of an operand, as its copy walks it, and where the product keeps its stride. */
typedef struct copied_axis {
    int64_t extent, *stride;
} copied_axis;

/* The axes of the copy's rows and columns, by side. A convolution's channels are columns on their own, so
 * that each pixel or tap starts aligned. */
static void find_axes(tw_job *product, int slot, int major, copied_axis axes[2][TW_AXES]) {
    tw_view *view = &product->views[slot];
    for (int i = 0; i < TW_AXES; i++) {
        axes[major == TW_ROWS ? TW_COLS : TW_ROWS][i] =
            (copied_axis){tw_side_axes(product, slot, TW_ROWS)[i], &view->row[i]};
        axes[major == TW_ROWS ? TW_ROWS : TW_COLS][i] = (copied_axis){product->k_axes[i], &view->col[i]};
    }
    if (!product->window_rank) return;
    const bool has_channels = slot == TW_A || (tw_k_is_filter(product) && major == TW_K_MAJOR);
    if (has_channels && slot == TW_B) TW_EXCHANGE(axes[TW_ROWS][0], axes[TW_ROWS][4]);
    for (int i = 1; has_channels && i <= product->window_rank; i++) {
        tw_window *window = &product->window[i - 1];
        axes[TW_ROWS][i] = slot == TW_A ? (copied_axis){window->size, &window->stride} : axes[TW_COLS][i];
        axes[TW_COLS][i] = (copied_axis){1, NULL};
    }
}

void tw_keep_codes(tw_job *copy) {
    if (copy->exprs[TW_OUT].count || copy->writes_parts ||
        tw_storage_type(copy->views[TW_A].type) != tw_storage_type(copy->views[TW_OUT].type))
        return;
    const size_t size = tw_type_size(copy->views[TW_A].type);
    copy->views[TW_A].type = copy->views[TW_OUT].type = size == 1   ? TW_I8
                                                        : size == 2 ? TW_I16
                                                        : size == 4 ? TW_I32
                                                                    : TW_I64;
    copy->sum_type = size == 8 ? TW_I64 : TW_I32;
}

/* Makes all of a copy's job but its output. */
static void start_copy(const tw_job *product, int slot, int major, copied_axis axes[2][TW_AXES],
                       tw_job *copy) {
    *copy = *product;
    if (major == TW_ROWS) tw_transpose_views(copy, slot, slot);
    copy->views[TW_A] = product->views[slot];
    copy->views[TW_B].type = TW_NONE;
    copy->locations[TW_A] = product->locations[slot];
    copy->exprs[TW_OUT] = product->exprs[slot];
    copy->exprs[TW_OUT2].count = 0;
    copy->is_transposed[TW_OUT] = copy->is_transposed[slot];
    copy->is_padded[TW_A] = false;
    copy->window_rank = 0;
    copy->is_weight_gradient = false;
    copy->gate = copy->grouping = 0;
    copy->groups_slot = product->is_ordered[slot] ? product->groups_slot : 0;
    copy->grouped_side = major == TW_ROWS ? !product->grouped_side : product->grouped_side;
    copy->is_ordered[TW_A] = product->is_ordered[slot];
    copy->is_ordered[TW_B] = copy->is_ordered[TW_OUT] = false;

    for (int i = 0; i < TW_AXES; i++) {
        copy->m_axes[i] = axes[TW_ROWS][i].extent;
        copy->n_axes[i] = copy->k_axes[i] = axes[TW_COLS][i].extent;
        copy->views[TW_A].row[i] = *axes[TW_ROWS][i].stride;
        copy->views[TW_A].col[i] = axes[TW_COLS][i].stride ? *axes[TW_COLS][i].stride : 0;
    }
    const uint64_t read =
        1u << TW_A | tw_input_slots(copy) | (slot == product->gated ? 1ull << product->gate : 0);
    for (int i = 0; i < TW_BATCH_AXES; i++) {
        bool varies = false;
        for (int other = 0; other < TW_MAX_SLOTS; other++)
            varies |= read >> other & 1 && copy->views[other].batch[i];
        if (!varies) copy->batch_axes[i] = 1;
    }
    copy->batches = tw_product(TW_BATCH_AXES, copy->batch_axes);
    copy->m = tw_product(TW_AXES, copy->m_axes);
    copy->n = copy->k = tw_product(TW_AXES, copy->n_axes);
}

/* Makes the product read what the copy, which now has its output, writes. */
static void read_copy(tw_job *product, int slot, copied_axis axes[2][TW_AXES], tw_job *copy) {
    const tw_view *written = &copy->views[TW_OUT];
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < TW_AXES; i++)
            if (axes[side][i].stride) *axes[side][i].stride = tw_side_strides(copy, TW_OUT, side)[i];
    memcpy(product->views[slot].batch, written->batch, sizeof written->batch);
    product->views[slot].type = written->type;
    product->views[slot].alignment = written->alignment;
    product->locations[slot] = copy->locations[TW_OUT];
    product->views[slot].scheme = written->scheme;
    product->is_padded[slot] = true;
    product->is_ordered[slot] = false;
    product->exprs[slot].count = 0;
    tw_keep_codes(copy);
}

/* Whether a matrix's copy keeps a side as one element with stride 0, since nothing varies along it. TMA needs
 * the fast side written out. */
static bool stays_broadcast(const tw_job *job, int slot, const tw_supply *supply, int side) {
    const tw_expr prologue = job->exprs[slot];
    if ((supply->loader == TW_TMA && side == supply->major) || job->window_rank ||
        job->views[slot].scheme.order || job->grouping || job->gate)
        return false;
    const uint64_t read = 1u << slot | tw_expr_slots(job->problem, prologue);
    for (int other = 0; read >> other; other++)
        if (read >> other & 1 && tw_side_strides(job, other, side)[0]) return false;
    return !tw_expr_uses_coordinates(job->problem, prologue);
}

int tw_copied_vector(const tw_job *job, int slot) {
    if (slot == TW_B || !job->window_rank || job->window[0].stride != 1)
        return tw_widest_vector(job, slot, tw_fast_side(job, slot));
    int64_t run = 1; /* of an image's pixels */
    for (int i = 0; i < job->window_rank && job->window[i].stride == run; i++) run *= job->window[i].size;
    return (int)tw_gcd(run, 16 / tw_bytes(job->views[slot].type));
}

int64_t tw_copied_line(const tw_supply *supply, int64_t elements) {
    return tw_parts(supply) > 1 ? SPLIT_PARTS * tw_round_up(elements, PART_UNIT) : elements;
}

double tw_repacked_bytes(const tw_job *job, int slot, const tw_supply *supply) {
    double sides[2];
    for (int side = 0; side < 2; side++)
        sides[side] = stays_broadcast(job, slot, supply, side)
                          ? 1
                          : (double)tw_product(TW_AXES, tw_side_axes(job, slot, side));
    if (job->window_rank && slot == TW_A) {
        sides[supply->major] = (double)(job->m_axes[0] * job->k_axes[0]);
        sides[!supply->major] = (double)(job->m_axes[TW_AXES - 1] * job->k_axes[TW_AXES - 1]);
        for (int i = 0; i < job->window_rank; i++) sides[!supply->major] *= (double)job->window[i].size;
    }
    const double line = (double)tw_copied_line(supply, (int64_t)sides[supply->major]);
    double bytes = ceil(line * tw_bytes(supply->type) / 16) * 16 * sides[!supply->major];
    /* All experts are copied, and not only those that a typical routing uses. */
    const int64_t *batch_axes = job->grouping ? job->problem->batch_axes : job->batch_axes;
    for (int i = 0; i < TW_BATCH_AXES; i++) bytes *= job->views[slot].batch[i] ? (double)batch_axes[i] : 1;
    return bytes * tw_operands_in(job, slot);
}

void tw_repack(tw_job *product, int slot, const tw_supply *supply, int64_t *used, tw_job *copy) {
    const tw_type type = (tw_type)supply->type;
    copied_axis axes[2][TW_AXES];
    find_axes(product, slot, supply->major, axes);
    for (int side = 0; side < 2; side++) {
        int64_t *extent = &axes[side == supply->major ? TW_COLS : TW_ROWS][0].extent;
        if (stays_broadcast(product, slot, supply, side)) *extent = tw_min(*extent, 1);
    }
    start_copy(product, slot, supply->major, axes, copy);
    output_to_scratch(copy, type, aligned_pitch(tw_copied_line(supply, copy->n), type), used);
    copy->writes_parts = tw_parts(supply) > 1;
    read_copy(product, slot, axes, copy);
}

void tw_repack_gate(tw_job *product, const tw_supply *supply, int64_t *used, tw_job *copy) {
    const int slot = product->gated;
    tw_job exchanged = *product;
    TW_EXCHANGE(exchanged.views[slot], exchanged.views[product->gate]);
    exchanged.locations[slot] = product->locations[product->gate];
    tw_repack(&exchanged, slot, supply, used, copy);
    product->locations[product->gate] = exchanged.locations[slot];
}

void tw_combine(tw_job *product, int64_t *used, tw_job *sum) {
    const tw_type type = product->views[TW_OUT].type;
    const int64_t top = product->m_axes[0], pitch = aligned_pitch(product->n, type);
    *sum = *product;
    sum->gate = sum->groups_slot = sum->grouping = sum->exprs[TW_OUT].count = 0;
    memset(sum->is_ordered, 0, sizeof sum->is_ordered);
    sum->batches = sum->batch_axes[0] = 1;
    output_to_scratch(sum, type, pitch, used);
    TW_EXCHANGE(sum->views[TW_OUT], product->views[TW_OUT]);
    TW_EXCHANGE(sum->locations[TW_OUT], product->locations[TW_OUT]);
    sum->is_padded[TW_OUT] = false;

    tw_add_up(sum, &product->views[TW_OUT], (int)top);
    sum->locations[TW_A] = product->locations[TW_OUT];
    sum->slice_stride = pitch;
    sum->sum_type = type == TW_F64 ? TW_F64 : TW_F32;
    sum->m = sum->m_axes[0] = product->m_axes[1], sum->m_axes[1] = 1;
    for (int slot = TW_A; slot <= TW_OUT; slot++)
        sum->views[slot].row[0] = sum->views[slot].row[1], sum->views[slot].row[1] = 0;
}

static bool has_few_channels(const tw_job *job) {
    const int size = tw_bytes(job->views[TW_A].type);
    const int64_t *filter = tw_side_axes(job, TW_A, tw_filter_side(job));
    const int64_t tap_step = tw_k_is_filter(job) ? job->window[0].k_step : job->window[0].m_step;
    if (job->views[TW_A].type == TW_UE8M0 || job->views[TW_B].type == TW_UE8M0)
        return false; /* it has no zero */
    return filter[1] > 1 && tap_step == 1 && filter[0] * size < 32 && size == tw_bytes(job->views[TW_B].type);
}

/* Whether it is a weight gradient of one tap, and both operands have each image's pixels in one run. */
static bool has_runs_of_pixels(const tw_job *job) {
    if (tw_k_is_filter(job) || job->m != job->m_axes[0] || job->exprs[TW_A].count || job->exprs[TW_B].count)
        return false;
    int64_t run = 1;
    for (int i = 0; i < job->window_rank; run *= job->k_axes[++i]) {
        const tw_window *w = &job->window[i];
        if (w->start != 0 || tw_meets_padding(job->problem, i)) return false;
        if (job->k_axes[i + 1] > 1 && (w->stride * w->k_step != run || job->views[TW_B].col[i + 1] != run))
            return false;
    }
    return run > 1;
}

bool tw_can_fold(const tw_job *job) {
    if (!job->window_rank || job->batches > 1 || job->k == 0) return false;
    if (tw_has_gaps(job->problem)) return tw_can_fold_phases(job);
    if (!tw_k_is_filter(job) && job->problem->batch_invariant) return false; /* its idle rows need a split */
    return has_few_channels(job) || has_runs_of_pixels(job);
}

/* The result is a forward pass along one axis, whose channels are the pixels, whose taps are the images, and
 * whose images are the channels. */
static void fold_pixels(tw_job *job) {
    enum { IMAGE = TW_AXES - 1 };
    const int64_t images = job->k_axes[IMAGE];
    tw_view *a = &job->views[TW_A], *b = &job->views[TW_B];
    job->window[0] = (tw_window){.size = images, .stride = a->col[IMAGE], .m_step = 1, .k_step = 1};
    job->window_rank = 1;
    job->is_weight_gradient = false;
    const int64_t b_image = b->col[IMAGE];
    for (int i = 0; i < TW_AXES; i++) {
        job->k_axes[i] = i == 0 ? job->k / images : i == 1 ? images : 1;
        a->col[i] = i == 0;
        b->col[i] = i == 1 ? b_image : i == 0;
    }
    TW_EXCHANGE(job->m_axes[0], job->m_axes[IMAGE]);
    for (int slot = 0; slot < job->problem->view_count; slot++)
        if (slot != TW_B) TW_EXCHANGE(job->views[slot].row[0], job->views[slot].row[IMAGE]);
}

static int fold_taps(tw_job *product, int64_t *used, tw_job copies[2]) {
    const bool is_forward = tw_k_is_filter(product);
    const tw_window x = product->window[0];
    int64_t *filter = is_forward ? product->k_axes : product->m_axes;
    const int64_t pixels = (is_forward ? product->m_axes : product->k_axes)[1],
                  step = is_forward ? x.m_step : x.k_step;
    const int64_t pitch = tw_round_up(filter[0], 16 / tw_gcd(16, step * tw_bytes(product->views[TW_A].type)));
    const int side = tw_filter_side(product), count = 1 + is_forward;
    for (int slot = TW_A; slot < count; slot++) {
        tw_view *view = &product->views[slot];
        copied_axis axes[2][TW_AXES];
        find_axes(product, slot, side, axes);
        if (slot == TW_A) axes[TW_ROWS][1] = (copied_axis){(pixels - 1) * step + filter[1], &view->row[1]};
        start_copy(product, slot, side, axes, &copies[slot]);
        output_to_scratch(&copies[slot], view->type, pitch, used);
        read_copy(product, slot, axes, &copies[slot]);
        (is_forward ? view->col : view->row)[0] = 1;
        (slot == TW_A ? view->row : view->col)[1] = 0;
        product->is_padded[slot] = false;
    }
    copies[TW_A].window_rank = 1;
    copies[TW_A].window[0] = (tw_window){.size = x.size, .stride = x.stride, .start = x.start, .m_step = 1};

    product->window[0] = (tw_window){
        .size = pixels, .stride = pixels > 1 ? step * pitch : 0, .m_step = is_forward, .k_step = !is_forward};
    product->tap_pitch = is_forward ? 0 : pitch;
    filter[0] = filter[1] * pitch;
    filter[1] = 1;
    *(is_forward ? &product->k : &product->m) = tw_product(TW_AXES, filter);
    return count;
}

int tw_fold(tw_job *product, int64_t *used, tw_job copies[2]) {
    if (tw_has_gaps(product->problem))
        tw_fold_phases(product);
    else if (has_few_channels(product))
        return fold_taps(product, used, copies);
    else
        fold_pixels(product);
    return 0;
}

int64_t tw_idle_channels(const tw_job *job, const tw_supply *image) {
    if (tw_k_is_filter(job) || image->loader != TW_TMA) return 0;
    return tw_round_up(job->m_axes[0], tw_max(image->swizzle, 16) / tw_bytes(image->type)) - job->m_axes[0];
}

/* Puts the phase along x before the pixels along x, and likewise for y. */
static void phases_to_rows(int64_t batch[TW_BATCH_AXES], int64_t rows[TW_AXES], int64_t unused) {
    rows[3] = rows[2], rows[2] = batch[1], rows[0] = batch[0];
    batch[0] = batch[1] = unused;
}

void tw_interleave(tw_job *product, int64_t *used, tw_job *copy) {
    const tw_type type = product->views[TW_OUT].type;
    *copy = *product;
    output_to_scratch(product, type, aligned_pitch(product->n, type), used);
    tw_add_up(copy, &product->views[TW_OUT], 1);
    copy->locations[TW_A] = product->locations[TW_OUT];
    copy->exprs[TW_OUT].count = 0;
    tw_keep_codes(copy);
    phases_to_rows(copy->batch_axes, copy->m_axes, 1);
    phases_to_rows(copy->views[TW_A].batch, copy->views[TW_A].row, 0);
    phases_to_rows(copy->views[TW_OUT].batch, copy->views[TW_OUT].row, 0);
    copy->m *= copy->batches;
    copy->batches = 1;
}

double tw_interleaved_bytes(const tw_job *job) {
    const tw_type type = job->views[TW_OUT].type;
    return (double)job->batches * (double)job->m * (double)aligned_pitch(job->n, type) * tw_bytes(type);
}

double tw_partial_bytes(const tw_job *job, int parts) {
    const double row = (double)tw_round_up(job->n * tw_bytes(job->sum_type), 128);
    return parts > 1 ? row * (double)job->m * (double)job->batches * parts : 0;
}

void tw_add_up(tw_job *job, const tw_view *first, int parts) {
    job->views[TW_A] = *first;
    job->slices = parts;
    job->views[TW_B].type = TW_NONE;
    job->is_padded[TW_A] = false;
    job->window_rank = 0;
    job->k = job->n;
    memcpy(job->k_axes, job->n_axes, sizeof job->k_axes);
}

void tw_split(tw_job *product, int parts, int64_t idle_channels, int64_t *used, tw_job *reduce) {
    *reduce = *product;
    product->m_axes[0] += product->idle_channels = idle_channels;
    product->m = tw_product(TW_AXES, product->m_axes);
    int axis = TW_BATCH_AXES - 1;
    while (axis > 0 && product->batch_axes[axis - 1] == 1) axis--;
    product->batch_axes[axis] = parts;
    product->batches *= parts;
    product->exprs[TW_OUT].count = product->exprs[TW_OUT2].count = 0;
    reduce->slice_stride =
        output_to_scratch(product, product->sum_type, aligned_pitch(product->n, product->sum_type), used) /
        parts;
    tw_add_up(reduce, &product->views[TW_OUT], parts);
    reduce->views[TW_A].batch[axis] = 0;
    if (product->tap_pitch) {
        memcpy(reduce->m_axes, product->problem->m_axes, sizeof reduce->m_axes);
        reduce->m = product->problem->m;
        reduce->views[TW_A].row[1] = product->tap_pitch * reduce->views[TW_A].row[0];
    }
    reduce->locations[TW_A] = product->locations[TW_OUT];
}
