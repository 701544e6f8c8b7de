#include "ops/call.h"

#include "core/sizes.h"

const char *const tw_expression_names[] = {"prologue_a", "prologue_b", "epilogue", "epilogue2"};

/* Inlined, it takes half the instructions, which the smallest products notice. */
__attribute__((always_inline)) static inline tw_status read_tensor(tw_call *call, int index, const char *name,
                                                                   const tw_tensor *tensor, tw_sizes sizes) {
    tw_value *value = &call->values[index];
    value->name = name;
    value->theirs = tensor;
    value->is_scalar = false;
    TW_TRY(tw_adopt(name, tensor, sizes, TW_SIZE_TENSOR, &value->tensor, sizeof value->tensor));
    TW_TRY(tw_check_rank(name, &value->tensor));
    tw_device *holder = call->args.host_memory ? NULL : call->args.device;
    TW_TRY(tw_locate(name, &value->tensor, holder, &call->bindings[index].address, &value->place));
    value->alignment = tw_alignment(value->place.position);
    return TW_OK;
}

static tw_status add_input(tw_call *call, const tw_input *input, tw_sizes sizes) {
    const int index = call->count++;
    if (input->tensor) {
        TW_TRY(read_tensor(call, index, input->name, input->tensor, sizes));
        call->reads_output |= tw_output_behind(call, index) != 0;
    } else {
        call->values[index] = (tw_value){
            .name = input->name, .tensor.type = input->scalar.type, .is_scalar = true, .alignment = 16};
        call->bindings[index] = (tw_binding){.address = {0}};
        call->bindings[index].bits = input->scalar.bits;
    }
    return TW_OK;
}

static tw_status read_inputs(tw_call *call, tw_sizes sizes) {
    const tw_args *args = &call->args;
    if (args->input_count < 0 || args->input_count > TW_MAX_INPUTS - !!args->bias - !!args->c)
        return tw_fail(TW_ERR_ARGUMENT, "input_count is %d; a call takes 0 to %d inputs, counting bias and c",
                       args->input_count, TW_MAX_INPUTS);
    if (args->input_count > 0 && !args->inputs)
        return tw_fail(TW_ERR_ARGUMENT, "input_count is %d, and inputs is NULL", args->input_count);
    if (args->bias) TW_TRY(add_input(call, &(tw_input){.name = "bias", .tensor = args->bias}, sizes));
    if (args->c) TW_TRY(add_input(call, &(tw_input){.name = "c", .tensor = args->c}, sizes));
    for (int i = 0; i < args->input_count; i++) {
        const char *theirs = (const char *)args->inputs + (size_t)i * tw_caller_size(sizes, TW_SIZE_INPUT);
        tw_input input;
        TW_TRY(tw_adopt("an input", theirs, sizes, TW_SIZE_INPUT, &input, sizeof input));
        if (!input.name) return tw_fail(TW_ERR_ARGUMENT, "inputs[%d].name is NULL; it is required", i);
        if (!input.tensor == !input.scalar.type)
            return tw_fail(TW_ERR_ARGUMENT, "the input %s must set exactly one of tensor and scalar",
                           input.name);
        TW_TRY(add_input(call, &input, sizes));
    }
    return TW_OK;
}

tw_status tw_read_operands(const tw_args *args, tw_sizes sizes, tw_call *call) {
    TW_TRY(tw_adopt("args", args, sizes, TW_SIZE_ARGS, &call->args, sizeof call->args));
    if (!call->args.device) call->args.device = tw_cpu();
    if (call->args.conv) {
        TW_TRY(tw_adopt("conv", call->args.conv, sizes, TW_SIZE_CONVOLUTION, &call->conv, sizeof call->conv));
        call->args.conv = &call->conv;
    }
    TW_TRY(read_tensor(call, TW_A, "a", call->args.a, sizes));
    return read_tensor(call, TW_B, "b", call->args.b, sizes);
}

tw_status tw_read_call(const tw_args *args, tw_sizes sizes, tw_call *call) {
    TW_TRY(tw_read_operands(args, sizes, call));
    TW_TRY(read_tensor(call, TW_OUT, "out", call->args.out, sizes));
    call->values[TW_OUT2].name = NULL;
    call->bindings[TW_OUT2] = (tw_binding){.address = {0}};
    if (call->args.out2) TW_TRY(read_tensor(call, TW_OUT2, "out2", call->args.out2, sizes));
    call->count = TW_FIRST_INPUT;
    call->reads_output = false;
    return read_inputs(call, sizes);
}

/* The shapes are not yet checked, so the arithmetic wraps. */
static bool same_layout(const tw_tensor *x, const tw_tensor *y) {
    uint64_t inside = 1;
    for (int i = x->rank - 1, j = y->rank - 1; i >= 0 || j >= 0; i--, j--) {
        const int64_t extent = i >= 0 ? x->shape[i] : 1;
        if (extent != (j >= 0 ? y->shape[j] : 1)) return false;
        if (extent == 1) continue;
        if ((x->strides ? (uint64_t)x->strides[i] : inside) !=
            (y->strides ? (uint64_t)y->strides[j] : inside))
            return false;
        inside *= (uint64_t)extent;
    }
    return tw_type_size(x->type) == tw_type_size(y->type);
}

int tw_output_behind(const tw_call *call, int input) {
    const tw_value *value = &call->values[input];
    for (int i = TW_OUT; i <= TW_OUT2 && !value->is_scalar; i++) {
        const tw_value *output = &call->values[i];
        /* With no address, as when planning, only the caller's pointers can tell. */
        if (!output->name || (!value->tensor.data && value->theirs != output->theirs)) continue;
        if (output->place.position == value->place.position && output->place.memory == value->place.memory &&
            same_layout(&output->tensor, &value->tensor))
            return i;
    }
    return 0;
}

static tw_status check_elements_apart(const tw_value *output, const tw_value *other, int64_t distance) {
    tw_array x, y;
    TW_TRY(tw_check_tensor(output->name, &output->tensor, &x));
    int64_t size;
    const tw_tensor plain = tw_as_plain(&other->tensor, &size);
    TW_TRY(tw_check_tensor(other->name, &plain, &y));
    const tw_answer answer = tw_overlaps(&x, &y, distance);
    if (answer == TW_NO) return TW_OK;
    return tw_fail(TW_ERR_OVERLAP,
                   "%s %s elements with %s, which starts %" PRId64
                   " bytes from it; an output may overlap only an "
                   "epilogue's input that is the same tensor",
                   output->name, answer == TW_YES ? "shares" : "may share", other->name, distance);
}

static tw_status check_apart(const tw_call *call, const tw_footprint *footprint, int output, int other) {
    const tw_value *x = &call->values[output], *y = &call->values[other];
    const tw_span x_span = footprint->spans[output], y_span = footprint->spans[other];
    const int64_t distance = (int64_t)((uint64_t)y->place.position - (uint64_t)x->place.position);
    if (distance >= x_span.end - y_span.begin || distance <= x_span.begin - y_span.end) return TW_OK;
    if (x->place.memory != y->place.memory) return TW_OK;
    const bool in_place = other >= TW_FIRST_INPUT && !(footprint->multiplied >> other & 1) &&
                          tw_output_behind(call, other) == output;
    return in_place ? TW_OK : check_elements_apart(x, y, distance);
}

tw_status tw_check_addresses(const tw_call *call, const tw_footprint *footprint) {
    for (int i = 0; i < call->count; i++) {
        const tw_value *value = &call->values[i];
        if (!value->name || value->is_scalar) continue;
        TW_TRY(tw_check_memory(value->name, &value->tensor, value->place, footprint->spans[i]));
        if (i == TW_OUT) continue;
        TW_TRY(check_apart(call, footprint, TW_OUT, i));
        if (i != TW_OUT2 && call->args.out2) TW_TRY(check_apart(call, footprint, TW_OUT2, i));
    }
    return TW_OK;
}
