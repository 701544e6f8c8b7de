#include "gpu/pass.h"

#include <string.h>

#include "core/types.h"
#include "expr/expr.h"
#include "gpu/groups.h"
#include "shared/codebooks.h"

_Static_assert(TW_BY_CHOICE == BY_CHOICE && TW_BY_BANDS == BY_BANDS && TW_BY_TERMS == BY_TERMS,
               "kernels number the groupings alike");

divisor tw_divisor(int64_t value) {
    const uint64_t d = (uint64_t)tw_min(tw_max(value, 1), INT32_MAX);
    uint32_t shift = 0;
    while (1ull << shift < d) shift++;
    return (divisor){(uint32_t)d, (uint32_t)((((1ull << shift) - d) << 32) / d + 1), shift};
}

int tw_batch_rank(const tw_job *job) {
    int rank = TW_BATCH_AXES;
    while (rank > 1 && job->batch_axes[rank - 1] == 1) rank--;
    return rank;
}

/* Copies a side's strides, and returns what is known of it as facts about columns. */
static int take_side(const tw_job *job, int slot, int side, int64_t strides[TW_AXES]) {
    int64_t stride;
    memcpy(strides, tw_side_strides(job, slot, side), TW_AXES * sizeof *strides);
    if (!tw_side_is_flat(job, slot, side, &stride)) return NESTED_COLS;
    strides[0] = stride;
    return stride == 1 ? UNIT_COLS : stride == 0 && slot >= TW_FIRST_INPUT ? SAME_COLS : 0;
}

/* Returns the view's form. */
static int take_view(tw_pass *pass, const tw_job *job, int slot, int out_vector) {
    if (job->views[slot].type == TW_NONE) return 0;
    pass->slots = (int)tw_max(pass->slots, slot + 1);
    pass->locations[slot] = job->locations[slot];
    if (job->views[slot].is_scalar) return IS_SCALAR;
    pass->buffers |= (uint64_t)!job->views[slot].is_coordinate << slot;
    view *taken = &pass->geometry.views[slot];
    memcpy(taken->batch, job->views[slot].batch, sizeof taken->batch);
    if (job->views[slot].scheme.order) return job->views[slot].col[0] == 1 ? PACKED_COLS : PACKED_ROWS;
    int form = take_side(job, slot, TW_COLS, taken->col) | take_side(job, slot, TW_ROWS, taken->row) >> 1;
    if (job->views[slot].is_coordinate) return form | IS_COORDINATE;
    if (slot <= TW_B && job->is_ordered[slot])
        form |= job->grouped_side == TW_ROWS ? ORDERED_ROWS : ORDERED_COLS;
    const int run = tw_widest_vector(job, slot, TW_COLS);
    if (slot >= TW_FIRST_INPUT && run > 1 && job->n % out_vector == 0 &&
        (run >= out_vector || run * tw_type_size(job->views[slot].type) == 16))
        form |= IN_VECTORS;
    return form | (slot == TW_OUT && job->is_padded[slot] && job->n % out_vector ? IS_PADDED : 0);
}

static void take_axes(geometry *g, const tw_job *job) {
    g->m = (int32_t)job->m, g->n = (int32_t)job->n, g->k = (int32_t)job->k;
    for (int i = 0; i < TW_BATCH_AXES; i++) g->batch_axes[i] = tw_divisor(job->batch_axes[i]);
    for (int i = 0; i < TW_AXES; i++)
        g->m_axes[i] = tw_divisor(job->m_axes[i]), g->k_axes[i] = tw_divisor(job->k_axes[i]);
    for (int i = 0; i < job->window_rank; i++) {
        const tw_window *w = &job->window[i];
        g->windows[i] =
            (window){w->stride, (int32_t)w->size, (int32_t)w->start, (int32_t)w->m_step, (int32_t)w->k_step};
    }
}

/* A bit for each. A convolution uses all the axes of its filter or its pixels, so that one kernel serves
 * every size, 1 among them. */
static int axes_in_use(const tw_job *job, const int64_t extents[TW_AXES], bool is_filter) {
    const int channels = 1, spatial = (2 << job->window_rank) - 2, images = 1 << (TW_AXES - 1);
    int used = !job->window_rank ? 0 : spatial | (is_filter ? channels : images);
    for (int i = 0; i < TW_AXES; i++) used |= (extents[i] > 1) << i;
    return used ? used : 1;
}

bool tw_may_approximate(const tw_job *job, int slot) {
    return tw_is_float(job->views[slot].type) && tw_type_size(job->views[slot].type) <= 2;
}

static tw_text expression_code(const tw_job *job, int slot) {
    tw_text code = {0};
    tw_expr_print(job->problem, job->exprs[slot], tw_may_approximate(job, slot), &code);
    return code;
}

static tw_text expression_type(const tw_job *job, int slot) {
    const tw_expr expr = job->exprs[slot];
    return tw_format("%s", tw_type_name(expr.count ? tw_expr_type(job->problem, expr) : job->sum_type));
}

/* A thread's sums are in registers, so the loop over them is unrolled, up to 256 times. Compilers take far
 * more than twice as long over twice that code, so a long expression is called, and not inlined. */
bool tw_expression_is_called(const tw_job *job, int slot) {
    const int cost = tw_expr_cost(job->problem, job->exprs[slot], tw_may_approximate(job, slot));
    return cost > TW_MOST_INLINED_INSTRUCTIONS;
}

static tw_text expression_function(const tw_job *job, int slot) {
    return tw_format("%s", tw_expression_is_called(job, slot) ? "CALLED_FN" : "FN");
}

tw_text tw_scheme_code(const tw_scheme *scheme) {
    tw_text code = tw_format("{%d", scheme->block_rows);
    if (scheme->order) tw_print(&code, ", %d", scheme->block_cols);
    for (size_t i = offsetof(tw_scheme, order); scheme->order && i < offsetof(tw_scheme, unused); i++)
        tw_print(&code, ", %d", ((const uint8_t *)scheme)[i]);
    return *tw_print(&code, "}");
}

void tw_define_codebooks(tw_text *text, tw_scheme a, tw_scheme b) {
    if (!has_codebook(a) && !has_codebook(b)) return;
    tw_print(text, "#define CODEBOOKS");
    for (int i = 0; i < CODEBOOK_WORDS; i++) tw_print(text, " %#xu,", tw_codebooks[i]);
    tw_print(text, "\n");
}

void tw_open_pass(tw_pass *pass, const char *kernel, const tw_job *job, int out_vector) {
    *pass = (tw_pass){
        .kernel = kernel, .shape = {.blocks = {1, 1, 1}, .overlaps = true}, .slots = TW_FIRST_INPUT};
    take_axes(&pass->geometry, job);
    const tw_view *views = job->views;
    const uint64_t input_slots = tw_input_slots(job);
    int *forms = pass->forms;
    tw_text inputs = tw_format("%s", ""), buffers = tw_format("%s", "");
    for (int slot = 0; slot < TW_MAX_SLOTS; slot++) {
        const bool is_input = input_slots >> slot & 1;
        if (slot < TW_FIRST_INPUT || is_input || slot == job->gate || slot == job->groups_slot)
            forms[slot] = take_view(pass, job, slot, out_vector);
        if (is_input) tw_print(&inputs, "X(%d, %d, %d) ", slot, views[slot].type, forms[slot]);
        if (pass->buffers >> slot & 1) tw_print(&buffers, "X(%d) ", slot);
    }
    const int gate_sums = job->gate ? job->problem->gate_sums : 0;
    pass->slots = (int)tw_max(pass->slots, gate_sums + 1);
    const bool has_coordinates = tw_expr_uses_coordinates(job->problem, job->exprs[TW_OUT]) ||
                                 tw_expr_uses_coordinates(job->problem, job->exprs[TW_OUT2]);
    tw_define_codebooks(&pass->text, views[TW_A].scheme, views[TW_B].scheme);
    TW_DEFINE(&pass->text, PROBLEM_CONTRACT, .SLOTS = pass->slots, .BUFFERS = buffers, .INPUTS = inputs,
              .BATCH_RANK = tw_batch_rank(job), .WINDOW_RANK = job->window_rank,
              .M_AXES = axes_in_use(job, job->m_axes, !tw_k_is_filter(job)),
              .K_AXES = axes_in_use(job, job->k_axes, tw_k_is_filter(job)), .A_TYPE = views[TW_A].type,
              .A_FORM = forms[TW_A], .A_SCHEME = tw_scheme_code(&views[TW_A].scheme),
              .B_TYPE = views[TW_B].type, .B_FORM = forms[TW_B],
              .B_SCHEME = tw_scheme_code(&views[TW_B].scheme), .SUM_TYPE = job->sum_type,
              .SUM = tw_format("%s", tw_type_name(job->sum_type)), .OUT_TYPE = views[TW_OUT].type,
              .OUT_FORM = forms[TW_OUT], .OUT_EXPRESSION = expression_code(job, TW_OUT),
              .OUT_VALUE = expression_type(job, TW_OUT), .OUT_FN = expression_function(job, TW_OUT),
              .OUT2_TYPE = views[TW_OUT2].type, .OUT2_FORM = forms[TW_OUT2],
              .OUT2_EXPRESSION = expression_code(job, TW_OUT2), .OUT2_VALUE = expression_type(job, TW_OUT2),
              .OUT2_FN = expression_function(job, TW_OUT2), .OUT_VECTOR = out_vector,
              .SWAPPED = has_coordinates && job->is_transposed[TW_OUT], .GATE_SLOT = job->gate,
              .GATE_SUMS = gate_sums, .GATED_SLOT = job->gate ? job->gated : TW_B, .GROUPING = job->grouping,
              .GROUPS_SLOT = job->groups_slot,
              .GROUPS_TYPE = job->groups_slot ? views[job->groups_slot].type : TW_NONE,
              .GROUPS_FORM = job->grouping == TW_BY_CHOICE ? forms[job->groups_slot] : 0,
              .ORDERS_RESULTS = job->is_ordered[TW_OUT]);
}

int64_t tw_schedule_tiles(tw_pass *pass, const tw_job *job, int rows, int cols, int64_t band) {
    geometry *g = &pass->geometry;
    const int64_t down = tw_ceil_div(job->m, rows / tw_operands_in(job, TW_A)),
                  across = tw_ceil_div(job->n, cols / tw_operands_in(job, TW_B));
    if (job->grouping == TW_BY_CHOICE || job->grouping == TW_BY_BANDS) {
        g->batch_tiles = tw_divisor(across);
        return g->tiles = (int32_t)tw_min(tw_most_tiles_down(job, rows) * across, INT32_MAX);
    }
    band = tw_max(tw_min(band, down), 1);
    g->batch_tiles = tw_divisor(down * across);
    g->band_tiles = tw_divisor(band * across);
    g->band_rows = tw_divisor(band);
    g->last_band_rows = tw_divisor(down % band);
    g->full_bands = (int32_t)(down / band);
    g->tiles = (int32_t)tw_min(job->batches * down * across, INT32_MAX);
    return job->batches * down * across;
}

void tw_schedule_slices(tw_pass *pass, const tw_job *job, int64_t steps, int split, int cluster) {
    geometry *g = &pass->geometry;
    g->cluster = tw_divisor(cluster);
    g->slice_steps = (int32_t)(steps / split);
    g->long_slices = (int32_t)(steps % split);
    g->true_batches = tw_divisor(job->batches / (split / cluster));
}

/* The error is least when there are as many runs as terms in each, but every run costs some time. */
bool tw_schedule_runs(tw_pass *pass, const tw_job *job, int step_terms, tw_type accumulator) {
    geometry *g = &pass->geometry;
    int64_t run = TW_LONGEST_RUN / 4;
    while (run < TW_LONGEST_RUN && run * run < job->k) run *= 2;
    g->run_steps = (int32_t)tw_max(run / step_terms, 1);
    const int64_t terms = ((int64_t)g->slice_steps + (g->long_slices > 0)) * step_terms;
    return accumulator != job->sum_type || (tw_is_float(accumulator) && terms > TW_LONGEST_RUN);
}

static size_t geometry_bytes(const tw_pass *pass) {
    return offsetof(geometry, views) + (size_t)pass->slots * sizeof(view);
}

static size_t argument_bytes(const tw_pass *pass) {
    const size_t bytes =
        geometry_bytes(pass) + (size_t)__builtin_popcountll(pass->buffers) * sizeof(void *) + pass->own_size;
    if (!pass->map_count) return bytes;
    return (size_t)tw_round_up((int64_t)bytes, _Alignof(tw_tensor_map)) +
           pass->map_count * sizeof(tw_tensor_map);
}

tw_status tw_compile_pass(tw_gpu *gpu, tw_pass *pass) {
    if (pass->geometry.tiles == INT32_MAX)
        return tw_fail(TW_ERR_SHAPE, "the call has 2^31 tiles or more, which is past the limit on %s",
                       gpu->device.name);
    return tw_compile_file(gpu, &pass->text, pass->kernel, argument_bytes(pass), &pass->shape, &pass->module);
}

static bool is_read_only(const tw_problem *problem, int binding) {
    const bool is_gradient = problem->kind == TW_ATTENTION && binding >= SLOT_DQ && binding <= SLOT_DV;
    _Static_assert((int)SLOT_Y == TW_OUT && (int)SLOT_LSE == TW_OUT2,
                   "attention's outputs are in those slots");
    return binding != TW_SCRATCH && binding != TW_OUT && binding != TW_OUT2 && !is_gradient;
}

tw_status tw_launch_pass(const tw_step *step, const tw_pass *pass, const tw_binding *bindings, void *scratch,
                         void *stream, bool runs_beside) {
    tw_gpu *gpu = (tw_gpu *)step->device;
    geometry shape;
    const size_t size = geometry_bytes(pass);
    memcpy(&shape, &pass->geometry, size);
    shape.runs_beside = runs_beside;
    _Static_assert(2 + TW_MAX_SLOTS + TW_COUNT(pass->maps) <= TW_MAX_ARGUMENTS, "a pass's arguments fit");
    tw_arguments arguments;
    tw_start_arguments(&arguments, &shape, size);

    tw_address addresses[TW_MAX_SLOTS];
    for (int slot = 0; slot < pass->slots; slot++) {
        const tw_location at = pass->locations[slot];
        if (pass->forms[slot] & IS_SCALAR) shape.views[slot].start = (int64_t)bindings[at.binding].bits;
        if (pass->forms[slot] & IS_COORDINATE) shape.views[slot].start = bindings[at.binding].address.offset;
        if (!(pass->buffers >> slot & 1)) continue;
        addresses[slot] = at.binding == TW_SCRATCH ? (tw_address){scratch, 0} : bindings[at.binding].address;
        shape.views[slot].start = addresses[slot].offset += at.offset;
        arguments.read_only |= (uint64_t)is_read_only(&step->problem, at.binding) << arguments.count;
        tw_add_buffer(&arguments, &addresses[slot].buffer);
    }
    if (pass->own_size) tw_add_value(&arguments, pass->own, pass->own_size);
    tw_tensor_map maps[TW_COUNT(pass->maps)];
    for (int i = 0; i < pass->map_count; i++) {
        tw_map_layout layout = pass->maps[i].layout;
        layout.address.buffer = addresses[pass->maps[i].slot].buffer;
        layout.address.offset += addresses[pass->maps[i].slot].offset;
        TW_TRY(gpu->driver->encode_map(gpu, &layout, &maps[i]));
        tw_add_value(&arguments, &maps[i], sizeof maps[i]);
    }
    return tw_launch(gpu, pass->module, &pass->shape, &arguments, stream);
}
