/* Checks a product, and starts its problems. */
#include <stdlib.h>
#include <string.h>

#include "core/types.h"
#include "ops/product/lowering.h"

static tw_status check_value(const tw_call *call, int index, tw_array *array) {
    const tw_value *value = &call->values[index];
    const tw_args *args = tw_args_of(call);
    const bool is_gate = args->gate && index == call->first_input;
    const bool may_be_quantized = (index <= TW_B || is_gate) && !args->conv;
    if (!may_be_quantized || !value->tensor.format)
        return tw_check_tensor(value->name, &value->tensor, array);
    if (!is_gate && tw_expression(args, index))
        return tw_fail(TW_ERR_ARGUMENT, "%s is quantized, so it takes no prologue_%s", value->name,
                       value->name);
    return tw_check_quantized(value->name, &value->tensor, array);
}

static tw_status check_values(tw_lowering *lowering) {
    for (int i = 0; i < lowering->call->count; i++) {
        const tw_value *value = &lowering->call->values[i];
        tw_array *array = &lowering->arrays[i];
        if (!value->name) continue;
        TW_TRY(check_value(lowering->call, i, array));
        TW_TRY(tw_check_aligned(value->name, array, value->place.position));
    }
    return TW_OK;
}

static tw_status check_gate(const tw_lowering *lowering) {
    const tw_args *args = lowering->args;
    const tw_call *call = lowering->call;
    const tw_array *b = &lowering->arrays[TW_B], *gate = &lowering->arrays[call->first_input];
    if (args->conv || args->experts || args->prologue_b)
        return tw_fail(TW_ERR_ARGUMENT, "gate is set; a %s takes none",
                       args->conv      ? "convolution"
                       : args->experts ? "weight gradient"
                                       : "product with prologue_b");
    if (!tw_same_shape(gate, b))
        return tw_fail(TW_ERR_SHAPE, "gate is %s and b is %s; they must have one shape", TW_SHAPE(gate),
                       TW_SHAPE(b));
    const char *own = call->values[call->first_input].tensor.format,
               *other = call->values[TW_B].tensor.format;
    if (gate->type != b->type || memcmp(&gate->scheme, &b->scheme, sizeof b->scheme) != 0)
        return tw_fail(TW_ERR_TYPE, "gate is %s and b is %s; they must have one type or format",
                       own ? own : tw_type_name(gate->type), other ? other : tw_type_name(b->type));
    if (own && gate->transposed != b->transposed)
        return tw_fail(TW_ERR_TYPE, "gate and b are quantized along different axes; they must share one");
    return TW_OK;
}

static tw_status result_shape(const tw_args *args, const tw_array *operands, tw_array *out,
                              tw_conv_geometry *geometry) {
    if (tw_is_routed(args)) return tw_experts_shape(args, operands, out);
    if (args->conv) return tw_conv_shape(args->conv, &operands[TW_A], &operands[TW_B], out, geometry);
    return tw_matmul_shape(&operands[TW_A], &operands[TW_B], out);
}

static tw_status check_outputs(tw_lowering *lowering) {
    tw_array result = lowering->arrays[TW_OUT];
    TW_TRY(result_shape(lowering->args, lowering->arrays, &result, &lowering->geometry));
    for (int i = TW_OUT; i <= TW_OUT2 && lowering->call->values[i].name; i++) {
        const char *name = lowering->call->values[i].name;
        if (!tw_same_shape(&lowering->arrays[i], &result))
            return tw_fail(TW_ERR_SHAPE, "%s is %s; the result is %s", name, TW_SHAPE(&lowering->arrays[i]),
                           TW_SHAPE(&result));
        TW_TRY(tw_check_distinct(name, &lowering->arrays[i]));
    }
    return TW_OK;
}

/* Fills in the types, the flags and the slots of the operands and outputs. */
static void start_problem(tw_lowering *lowering) {
    static const tw_type f32_as[] = {[TW_PRECISION_EXACT] = TW_F32,
                                     [TW_PRECISION_TF32] = TW_TF32,
                                     [TW_PRECISION_FAST] = TW_FLEX32,
                                     [TW_PRECISION_SPLIT] = TW_F32};
    const tw_args *args = lowering->args;
    tw_problem *problem = &lowering->problem;
    const tw_array *a = &lowering->arrays[TW_A], *b = &lowering->arrays[TW_B];
    problem->sum_type = a->scheme.order || b->scheme.order ? TW_F32 : tw_sum_type(a->type, b->type);
    problem->fast = args->precision == TW_PRECISION_FAST;
    problem->may_split = args->precision == TW_PRECISION_SPLIT;
    problem->batch_invariant = args->batch_invariant;
    problem->view_count = TW_FIRST_INPUT;
    for (int slot = 0; slot < TW_FIRST_INPUT; slot++) {
        const tw_type type = lowering->arrays[slot].type;
        const bool may_round = slot < TW_OUT && problem->sum_type == TW_F32;
        problem->views[slot].type = !may_round       ? tw_storage_type(type)
                                    : type == TW_F32 ? f32_as[args->precision]
                                                     : type;
        problem->views[slot].scheme = lowering->arrays[slot].scheme;
        lowering->placement.sources[slot] = slot;
        lowering->roles[slot] = slot == TW_OUT2 ? TW_OUT : slot;
        memcpy(lowering->strides[slot], lowering->arrays[slot].strides, sizeof lowering->strides[slot]);
    }
}

static void add_gate(tw_lowering *lowering) {
    tw_problem *problem = &lowering->problem;
    const int source = lowering->call->first_input;
    problem->gate = tw_add_slot(lowering, source, TW_B, problem->views[TW_B]);
    memcpy(lowering->strides[problem->gate], lowering->arrays[source].strides, sizeof *lowering->strides);
    problem->gate_sums = tw_add_slot(lowering, source, TW_OUT, (tw_view){0});
}

/* Whether one of a slot's elements goes into several of an output's, or meets other rows than its own. */
static bool is_kept_apart(const tw_lowering *lowering, int slot) {
    const tw_args *args = lowering->args;
    if (lowering->roles[slot] != TW_OUT) return true;
    if (slot < TW_FIRST_INPUT || !tw_is_routed(args) || args->experts) return false;
    return args->combine || lowering->strides[slot][0] != 0;
}

static tw_status lower(tw_lowering *lowering, tw_footprint *footprint) {
    const tw_args *args = lowering->args;
    TW_TRY(check_values(lowering));
    TW_TRY(check_outputs(lowering));
    if (args->gate) TW_TRY(check_gate(lowering));
    if (tw_is_routed(args)) TW_TRY(tw_check_experts(lowering));
    start_problem(lowering);
    if (args->gate) add_gate(lowering);
    if (tw_is_routed(args))
        lowering->problem.groups.slot = tw_add_slot(lowering, TW_ROUTING, args->experts ? TW_B : TW_A,
                                                    (tw_view){.type = lowering->arrays[TW_ROUTING].type});
    TW_TRY(tw_parse_expressions(lowering));
    *footprint = (tw_footprint){0};
    for (int slot = 0; slot < lowering->problem.view_count; slot++) {
        const int source = lowering->placement.sources[slot];
        if (!lowering->problem.views[slot].is_scalar)
            footprint->spans[source] = lowering->arrays[source].span;
        if (is_kept_apart(lowering, slot)) footprint->kept_apart |= (uint64_t)1 << source;
    }
    if (lowering->arrays[TW_OUT].count == 0) return TW_OK;
    if (tw_is_routed(args)) return tw_experts_lower(lowering);
    return args->conv ? tw_conv_lower(lowering) : tw_matmul_lower(lowering);
}

tw_status tw_lower_product(const tw_call *call, tw_footprint *footprint, tw_problem_sink *sink,
                           void *context) {
    tw_lowering *lowering = calloc(1, sizeof *lowering);
    TW_TRY(tw_check_allocation(lowering, "checking a call"));
    lowering->call = call;
    lowering->args = tw_args_of(call);
    lowering->sink = sink;
    lowering->context = context;
    const tw_status status = lower(lowering, footprint);
    free(lowering);
    return status;
}

tw_status(tw_result_shape)(const tw_args *args, int *rank, int64_t shape[TW_MAX_RANK], tw_sizes sizes) {
    TW_TRY(tw_require("rank", rank));
    TW_TRY(tw_require("shape", shape));
    tw_product_call product;
    TW_TRY(tw_read_operands(args, sizes, &product));
    const tw_convolution *conv = product.args.conv;
    if (conv && (conv->pass == TW_CONV_BACKWARD_DATA || conv->pass == TW_CONV_BACKWARD_WEIGHT))
        return tw_fail(TW_ERR_ARGUMENT,
                       "conv.pass is a backward pass, whose operands do not determine its shape");
    tw_array operands[TW_ROUTING + 1], result;
    for (int i = TW_A; i <= TW_B; i++) TW_TRY(check_value(&product.call, i, &operands[i]));
    if (tw_is_routed(&product.args)) TW_TRY(check_value(&product.call, TW_ROUTING, &operands[TW_ROUTING]));
    tw_conv_geometry geometry;
    TW_TRY(result_shape(&product.args, operands, &result, &geometry));
    const tw_tensor bytes = {.type = TW_U8, .rank = result.rank, .shape = result.shape};
    TW_TRY(tw_check_tensor("the result", &bytes, &result));
    *rank = result.rank;
    memcpy(shape, result.shape, (size_t)result.rank * sizeof *shape);
    return TW_OK;
}
