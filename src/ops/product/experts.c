/* Products whose rows each go to one expert, by `choices` or by `ends`, and their weights' gradients. */
#include "core/indices.h"
#include "core/types.h"
#include "ops/product/lowering.h"
#include "shared/codes.h"

/* ---- Shapes ---- */

static int64_t expert_count(const tw_args *args, const int64_t *b_shape) {
    return args->experts ? args->experts : b_shape[0];
}

/* `x` is a, or the b of a weight gradient. */
static tw_status check_rows(const tw_args *args, const char *name, const tw_array *x,
                            const tw_array *routing) {
    if (x->scheme.order) return tw_fail(TW_ERR_TYPE, "%s is quantized; only experts' weights may be", name);
    if (args->ends && x->rank != 2)
        return tw_fail(TW_ERR_SHAPE, "%s is %s; with ends it must have two axes", name, TW_SHAPE(x));
    if (args->ends || (x->rank == 3 && x->shape[0] == routing->shape[0] &&
                       (x->shape[1] == 1 || x->shape[1] == routing->shape[1])))
        return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s is %s and choices is %s; %s must be [tokens, top or 1, columns]", name,
                   TW_SHAPE(x), TW_SHAPE(routing), name);
}

static tw_status check_operands(const tw_args *args, const tw_array *a, const tw_array *b,
                                const tw_array *routing) {
    TW_TRY(check_rows(args, "a", a, routing));
    if (args->experts) {
        TW_TRY(check_rows(args, "b", b, routing));
        if (a->shape[0] == b->shape[0]) return TW_OK;
        return tw_fail(TW_ERR_SHAPE, "a is %s and b is %s; in a weight gradient they must have as many rows",
                       TW_SHAPE(a), TW_SHAPE(b));
    }
    if (b->rank == 3 && b->shape[1] == a->shape[a->rank - 1]) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "a is %s and b is %s; b must be [experts, %" PRId64 ", n]", TW_SHAPE(a),
                   TW_SHAPE(b), a->shape[a->rank - 1]);
}

tw_status tw_experts_shape(const tw_args *args, const tw_array *arrays, tw_array *out) {
    const tw_array *a = &arrays[TW_A], *b = &arrays[TW_B], *routing = &arrays[TW_ROUTING];
    const char *name = args->ends ? "ends" : "choices";
    if (!tw_is_integer(routing->type))
        return tw_fail(TW_ERR_TYPE, "%s is %s; it must have an integer type", name,
                       tw_type_name(routing->type));
    if (args->ends ? routing->rank != 1 : routing->rank != 2 || routing->shape[1] == 0)
        return tw_fail(TW_ERR_SHAPE, "%s is %s; it must be %s", name, TW_SHAPE(routing),
                       args->ends ? "[experts]" : "[tokens, top], with top at least 1");
    TW_TRY(check_operands(args, a, b, routing));
    const int64_t experts = expert_count(args, b->shape);
    if (experts < 1 || experts > TW_MOST_EXPERTS)
        return tw_fail(TW_ERR_SHAPE, "there are %" PRId64 " experts; there must be 1 to %d", experts,
                       TW_MOST_EXPERTS);
    if (args->ends && routing->shape[0] != experts)
        return tw_fail(TW_ERR_SHAPE, "ends is %s; it must have an entry for each of the %" PRId64 " experts",
                       TW_SHAPE(routing), experts);
    out->rank = 0;
    out->shape[out->rank++] = args->experts ? experts : a->shape[0];
    if (args->experts)
        out->shape[out->rank++] = a->shape[a->rank - 1];
    else if (args->choices && !args->combine)
        out->shape[out->rank++] = routing->shape[1];
    out->shape[out->rank++] = b->shape[b->rank - 1];
    return TW_OK;
}

tw_status tw_check_experts(const tw_lowering *lowering) {
    const tw_args *args = lowering->args;
    if (args->prologue_a || args->prologue_b)
        return tw_fail(TW_ERR_ARGUMENT, "prologue_%s is set; a product with %s takes no prologue",
                       args->prologue_a ? "a" : "b", args->ends ? "ends" : "choices");
    if (!args->combine) return TW_OK;
    if (args->out2) return tw_fail(TW_ERR_ARGUMENT, "out2 is set; combine makes one output");
    const tw_type type = lowering->arrays[TW_OUT].type;
    if (tw_is_float(type) && tw_type_size(type) >= 2) return TW_OK;
    return tw_fail(TW_ERR_TYPE, "out is %s; combine needs f16, bf16, f32 or f64", tw_type_name(type));
}

tw_status tw_broadcast_to_experts(const tw_lowering *lowering, int source, int64_t *strides) {
    const tw_args *args = lowering->args;
    const tw_array *input = &lowering->arrays[source], *b = &lowering->arrays[TW_B];
    const char *name = lowering->call->values[source].name;
    const int rank = args->ends ? 3 : 4;
    int64_t whole[4] = {b->shape[0], lowering->arrays[TW_A].shape[0], lowering->arrays[TW_ROUTING].shape[1]};
    whole[rank - 1] = b->shape[2];

    const bool is_bias = input->rank == 2 && strcmp(name, "bias") == 0;
    const bool is_weight = input->rank == 2 && !is_bias && args->choices;
    const int first = is_bias ? 0 : is_weight ? 1 : rank - input->rank, step = is_bias ? rank - 1 : 1;
    bool fits = first >= 0;
    for (int i = 0; fits && i < input->rank; i++) {
        fits = input->shape[i] == 1 || input->shape[i] == whole[first + i * step];
        strides[first + i * step] = input->strides[i];
    }
    if (fits) return TW_OK;
    const int64_t pair[] = {whole[!is_bias], whole[is_bias ? rank - 1 : 2]};
    if (is_bias || is_weight)
        return tw_fail(TW_ERR_SHAPE,
                       "%s is %s; with two axes it must broadcast to %s, %s, and with more to %s", name,
                       TW_SHAPE(input), is_bias ? "[experts, n]" : "[tokens, top]",
                       tw_show_shape(2, pair).text, tw_show_shape(rank, whole).text);
    return tw_fail(TW_ERR_SHAPE, "%s is %s, which does not broadcast to %s, %s", name, TW_SHAPE(input),
                   args->ends ? "[experts, rows, n]" : "[experts, tokens, top, n]",
                   tw_show_shape(rank, whole).text);
}

/* ---- The problem ---- */

/* Turns a tensor's leading extents or strides, [rows] or [tokens, top], into a problem's axes. */
static void take_rows(const tw_lowering *lowering, const int64_t *leading, int64_t *axes) {
    const int count = lowering->args->ends ? 1 : 2;
    for (int i = 0; i < count; i++) axes[i] = leading[count - 1 - i];
}

static void take_matrices(tw_view *view, const int64_t *strides) {
    view->batch[0] = strides[0], view->row[0] = strides[1], view->col[0] = strides[2];
}

static void lay_out_forward(tw_lowering *lowering, int slot) {
    tw_view *view = &lowering->problem.views[slot];
    const int64_t *strides = lowering->strides[slot];
    if (lowering->roles[slot] == TW_B) {
        take_matrices(view, strides);
    } else if (slot == TW_OUT && lowering->args->combine) {
        view->row[1] = strides[0], view->col[0] = strides[1];
    } else {
        if (slot >= TW_FIRST_INPUT) view->batch[0] = *strides++;
        take_rows(lowering, strides, view->row);
        view->col[0] = strides[lowering->arrays[TW_A].rank - 1];
    }
}

static void lay_out_gradient(tw_lowering *lowering, int slot) {
    tw_view *view = &lowering->problem.views[slot];
    const int64_t *strides = lowering->strides[slot];
    if (lowering->roles[slot] == TW_OUT) {
        take_matrices(view, strides);
    } else {
        take_rows(lowering, strides, slot == TW_A ? view->col : view->row);
        (slot == TW_A ? view->row : view->col)[0] = strides[lowering->arrays[slot].rank - 1];
    }
}

tw_status tw_experts_lower(tw_lowering *lowering) {
    const tw_args *args = lowering->args;
    const tw_array *a = &lowering->arrays[TW_A], *b = &lowering->arrays[TW_B],
                   *routing = &lowering->arrays[TW_ROUTING];
    tw_problem *problem = &lowering->problem;
    tw_groups *groups = &problem->groups;
    *groups = (tw_groups){groups->slot, args->ends != NULL, args->experts != 0, args->combine != 0};
    tw_begin_problem(lowering);
    problem->batch_axes[0] = expert_count(args, b->shape);
    take_rows(lowering, (args->ends ? a : routing)->shape,
              groups->along_k ? problem->k_axes : problem->m_axes);
    (groups->along_k ? problem->m_axes : problem->k_axes)[0] = a->shape[a->rank - 1];
    problem->n = b->shape[b->rank - 1];
    for (int slot = 0; slot < problem->view_count; slot++)
        if (slot != groups->slot) (groups->along_k ? lay_out_gradient : lay_out_forward)(lowering, slot);
    tw_view *integers = &problem->views[groups->slot];
    if (args->ends)
        integers->batch[0] = routing->strides[0];
    else
        take_rows(lowering, routing->strides, integers->row);
    return tw_emit_problem(lowering);
}

/* ---- The integers' values ---- */

static tw_status check_ends(const tw_value *ends, int64_t rows) {
    const tw_tensor *tensor = &ends->tensor;
    const u8 *first = (const u8 *)tensor->data + tensor->offset;
    int64_t before = 0;
    for (int64_t i = 0; i < tensor->shape[0]; i++) {
        const u64 code = load_code(tensor->type, first, tensor->strides ? i * tensor->strides[0] : i);
        const int64_t end = decode_i64(tensor->type, code);
        if (end < before || end > rows)
            return tw_fail(TW_ERR_ARGUMENT,
                           "ends[%" PRId64 "] is %.0f; it must be from %" PRId64 " to a's %" PRId64
                           " rows, since ends never fall",
                           i, decode_f64(tensor->type, code), before, rows);
        before = end;
    }
    return TW_OK;
}

tw_status tw_check_routing(const tw_call *call) {
    const tw_args *args = tw_args_of(call);
    if (!tw_is_routed(args) || call->device != tw_cpu()) return TW_OK;
    const tw_value *routing = &call->values[TW_ROUTING];
    if (args->ends) return check_ends(routing, call->values[TW_A].tensor.shape[0]);
    return tw_check_indices(routing, expert_count(args, call->values[TW_B].tensor.shape), "the", "experts");
}

tw_status tw_sample_routing(const tw_call *call, int index, tw_span span, void *first) {
    (void)span;
    const tw_args *args = tw_args_of(call);
    tw_array routing;
    if (!tw_is_routed(args) || index != TW_ROUTING) return TW_OK;
    TW_TRY(tw_elements_of(&call->values[index], &routing));
    const int64_t experts = expert_count(args, call->values[TW_B].tensor.shape), top = routing.shape[1];
    const double rows = (double)call->values[TW_A].tensor.shape[0];
    for (int64_t i = 0; args->ends && i < experts; i++)
        store_code(routing.type, first, i * routing.strides[0],
                   encode_f64(routing.type, rows * sqrt((double)(i + 1) / (double)experts)));
    for (int64_t i = 0; args->choices && i < routing.count; i++) {
        const double even = fmod((double)i * 0.6180339887498949, 1); /* the golden ratio spreads them out */
        store_code(routing.type, first, i / top * routing.strides[0] + i % top * routing.strides[1],
                   encode_f64(routing.type, floor(even * even * (double)experts)));
    }
    return TW_OK;
}
