/* A call's expressions, and the views of the inputs that they name. */
#include <string.h>

#include "core/types.h"
#include "expr/expr.h"
#include "ops/product/lowering.h"

/* The expression being parsed. */
typedef struct user {
    tw_lowering *lowering;
    int role;
} user;

/* The axis of `target` that the first of an input's axes lines up with. */
static int first_axis(const tw_convolution *conv, const tw_array *input, const tw_array *target) {
    if (!conv || input->rank != 1) return target->rank - input->rank;
    return conv->pass == TW_CONV_BACKWARD_WEIGHT ? 0 : 1;
}

static tw_status broadcast(tw_lowering *lowering, int source, int role, int64_t *strides) {
    const tw_call *call = lowering->call;
    const tw_array *input = &lowering->arrays[source], *target = &lowering->arrays[role];
    if (tw_is_routed(lowering->args) && !lowering->args->experts)
        return tw_broadcast_to_experts(lowering, source, strides);
    const int first = first_axis(lowering->args->conv, input, target);
    bool fits = first >= 0;
    for (int i = 0; fits && i < input->rank; i++) {
        fits = input->shape[i] == 1 || input->shape[i] == target->shape[first + i];
        strides[first + i] = input->strides[i];
    }
    if (fits) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s is %s, which does not broadcast to %s%s, %s", call->values[source].name,
                   TW_SHAPE(input), lowering->args->conv && input->rank == 1 ? "the channels of " : "",
                   call->values[role].name, TW_SHAPE(target));
}

int tw_add_slot(tw_lowering *lowering, int source, int role, tw_view view) {
    const int slot = lowering->problem.view_count++;
    lowering->problem.views[slot] = view;
    lowering->placement.sources[slot] = source;
    lowering->roles[slot] = role;
    return slot;
}

/* The name `gate` stands for sums, and not for the tensor. */
static tw_status use_gate(const user *by, int *slot) {
    tw_problem *problem = &by->lowering->problem;
    if (by->role != TW_OUT)
        return tw_fail(TW_ERR_EXPRESSION, "gate is a sum, which only an epilogue can read");
    *slot = problem->gate_sums;
    problem->views[*slot].type = problem->sum_type;
    return TW_OK;
}

/* A tensor takes a slot for each role in which it is read. */
static tw_status use_input(void *context, int input, int *slot) {
    const user *by = context;
    tw_lowering *lowering = by->lowering;
    tw_problem *problem = &lowering->problem;
    if (problem->gate && input == 0) return use_gate(by, slot);
    const int source = lowering->call->first_input + input;
    const bool is_scalar = lowering->call->values[source].is_scalar;
    for (*slot = TW_FIRST_INPUT; *slot < problem->view_count; ++*slot)
        if (lowering->placement.sources[*slot] == source && (is_scalar || lowering->roles[*slot] == by->role))
            return TW_OK;
    if (*slot == TW_MAX_SLOTS)
        return tw_fail(TW_ERR_EXPRESSION,
                       "%s is one input too many: the limit is %d, and each prologue's count apart",
                       lowering->call->values[source].name, TW_MAX_INPUTS);
    tw_add_slot(lowering, source, by->role,
                (tw_view){.type = tw_storage_type(lowering->arrays[source].type), .is_scalar = is_scalar});
    return broadcast(lowering, source, by->role, lowering->strides[*slot]);
}

static bool is_among(const char *name, const char *const *names, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(names[i], name) == 0) return true;
    return false;
}

static const char *default_epilogue(const char *const *names, int count) {
    static const char *const sums[2][2] = {{"acc", "acc + c"}, {"acc + bias", "acc + bias + c"}};
    return sums[is_among("bias", names, count)][is_among("c", names, count)];
}

static tw_status check_all_used(const tw_lowering *lowering) {
    const tw_problem *problem = &lowering->problem;
    if (problem->gate && !problem->views[problem->gate_sums].type)
        return tw_fail(TW_ERR_EXPRESSION,
                       "gate is unused; name it in the epilogue, as in \"silu(gate) * acc\"");
    return tw_check_inputs_used(lowering->call, problem, &lowering->placement, "an expression");
}

static tw_status parse(tw_lowering *lowering, int slot, const char *text, const char *const *names) {
    static const char *const selves[] = {"a", "b", "acc", "acc"};
    const tw_call *call = lowering->call;
    tw_problem *problem = &lowering->problem;
    if (!call->values[slot].name) return tw_fail(TW_ERR_ARGUMENT, "epilogue2 is set, and out2 is NULL");
    if (slot < TW_OUT && lowering->args->conv)
        return tw_fail(TW_ERR_ARGUMENT, "%s is set; a convolution takes no prologue",
                       tw_expression_names[slot]);
    const tw_scope scope = {.argument = tw_expression_names[slot],
                            .self = selves[slot],
                            .stored_type = slot >= TW_OUT ? problem->views[slot].type : TW_NONE,
                            .self_bound = tw_self_bound(lowering, slot),
                            .has_coordinates = !lowering->args->conv,
                            .input_count = call->count - call->first_input,
                            .input_names = names,
                            .use_input = use_input,
                            .context = &(user){lowering, lowering->roles[slot]}};
    TW_TRY(tw_expr_parse(text, &scope, problem, &problem->exprs[slot]));
    if (slot < TW_OUT && tw_is_integer(problem->sum_type) &&
        tw_is_float(tw_expr_type(problem, problem->exprs[slot])))
        return tw_fail(
            TW_ERR_TYPE,
            "%s gives a float, but two integer operands are summed as integers; scale in the epilogue",
            tw_expression_names[slot]);
    return TW_OK;
}

static tw_status parse_all(tw_lowering *lowering, const char *const *names, int count) {
    lowering->problem.node_count = 0;
    for (int slot = 0; slot < TW_FIRST_INPUT; slot++) {
        const char *text = tw_expression(lowering->args, slot);
        if (!text && slot == TW_OUT) text = default_epilogue(names, count);
        if (!text && slot == TW_OUT2 && lowering->call->values[slot].name) text = "acc";
        if (text) TW_TRY(parse(lowering, slot, text, names));
    }
    return TW_OK;
}

tw_status tw_parse_expressions(tw_lowering *lowering) {
    const tw_call *call = lowering->call;
    const int count = call->count - call->first_input;
    const char *names[TW_MAX_INPUTS] = {0};
    for (int i = 0; i < count; i++) names[i] = call->values[call->first_input + i].name;
    TW_TRY(tw_check_input_names(names, count));
    TW_TRY(parse_all(lowering, names, count));
    TW_TRY(check_all_used(lowering));
    if (lowering->problem.gate && tw_self_bound(lowering, TW_OUT) >= 0x1p63)
        return tw_fail(TW_ERR_TYPE, "a is %s and b is %s, whose sums could pass 2^63; those take no gate",
                       tw_type_name(lowering->arrays[TW_A].type), tw_type_name(lowering->arrays[TW_B].type));
    return tw_widen_sums(lowering) ? parse_all(lowering, names, count) : TW_OK;
}
