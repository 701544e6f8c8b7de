/* The product's table: how its arguments are read, and which of them are options. */
#include "ops/product/product.h"

const char *const tw_expression_names[] = {"prologue_a", "prologue_b", "epilogue", "epilogue2"};

static tw_device *holder_of(const tw_call *call) { return call->host_memory ? NULL : call->device; }

static tw_status read_routing(tw_product_call *product, tw_sizes sizes) {
    const tw_args *args = &product->args;
    tw_call *call = &product->call;
    product->experts = args->experts;
    if (args->choices && args->ends)
        return tw_fail(TW_ERR_ARGUMENT, "choices and ends are both set; a product takes one of them");
    if (args->combine && (!args->choices || args->experts))
        return tw_fail(TW_ERR_ARGUMENT, "combine is set; it needs choices, and is not for a weight gradient");
    if (!tw_is_routed(args))
        return tw_fail(TW_ERR_ARGUMENT, "experts is %d; it needs choices or ends", args->experts);
    const char *name = args->choices ? "choices" : "ends";
    if (args->conv) return tw_fail(TW_ERR_ARGUMENT, "%s is set; a convolution has no experts", name);
    return tw_read_tensor(name, args->choices ? args->choices : args->ends, sizes, holder_of(call),
                          &call->values[call->first_input++]);
}

/* Inlined below, since the smallest products notice a function call. */
__attribute__((always_inline)) inline tw_status tw_read_operands(const tw_args *theirs, tw_sizes sizes,
                                                                 tw_product_call *product) {
    tw_call *call = &product->call;
    tw_args *args = &product->args;
    TW_TRY(tw_adopt("args", theirs, sizes, TW_SIZE_ARGS, args, sizeof *args));
    if (args->conv) {
        TW_TRY(
            tw_adopt("conv", args->conv, sizes, TW_SIZE_CONVOLUTION, &product->conv, sizeof product->conv));
        args->conv = &product->conv;
    }
    call->device = args->device ? args->device : tw_cpu();
    call->stream = args->stream;
    call->blueprint = args->blueprint;
    call->scratch =
        (tw_scratch_offer){args->scratch, args->scratch_size, args->get_scratch, args->scratch_context};
    call->precision = args->precision;
    call->batch_invariant = args->batch_invariant;
    call->host_memory = args->host_memory;
    call->first_input = TW_FIRST_INPUT;
    if (tw_is_routed(args) || args->combine || args->experts) TW_TRY(read_routing(product, sizes));
    TW_TRY(tw_read_tensor("a", args->a, sizes, holder_of(call), &call->values[TW_A]));
    return tw_read_tensor("b", args->b, sizes, holder_of(call), &call->values[TW_B]);
}

static tw_status read_inputs(const tw_args *args, tw_sizes sizes, tw_call *call) {
    const int most = TW_MAX_INPUTS - 2 * !!args->gate - tw_is_routed(args);
    if (args->input_count < 0 || args->input_count > most - !!args->bias - !!args->c)
        return tw_fail(TW_ERR_ARGUMENT, "input_count is %d; a call takes 0 to %d inputs, counting bias and c",
                       args->input_count, most);
    tw_device *holder = holder_of(call);
    call->count = call->first_input;
    if (args->gate) TW_TRY(tw_read_tensor("gate", args->gate, sizes, holder, &call->values[call->count++]));
    if (args->bias) TW_TRY(tw_read_tensor("bias", args->bias, sizes, holder, &call->values[call->count++]));
    if (args->c) TW_TRY(tw_read_tensor("c", args->c, sizes, holder, &call->values[call->count++]));
    for (int i = 0; i < args->input_count; i++)
        TW_TRY(tw_read_input("inputs", args->inputs, i, sizes, holder, &call->values[call->count++]));
    return TW_OK;
}

static tw_status read_product(const void *args, tw_sizes sizes, tw_call *call) {
    TW_TRY(tw_read_operands(args, sizes, (tw_product_call *)call));
    const tw_args *own = tw_args_of(call);
    tw_value *out = &call->values[TW_OUT], *out2 = &call->values[TW_OUT2];
    TW_TRY(tw_read_tensor("out", own->out, sizes, holder_of(call), out));
    out2->name = NULL;
    out2->binding.address = (tw_address){0};
    if (own->out2) TW_TRY(tw_read_tensor("out2", own->out2, sizes, holder_of(call), out2));
    out->is_written = true;
    out2->is_written = own->out2 != NULL;
    return read_inputs(own, sizes, call);
}

static tw_option *list_convolution(const tw_call *call, const tw_convolution *conv, tw_option *at) {
    static const char *const passes[] = {"conv", "conv_transpose", "conv_backward_data",
                                         "conv_backward_weight"};
    /* The arrays have no entries with ranks that lowering will refuse. */
    const int rank = call->values[TW_A].tensor.rank;
    const int axes =
        rank == call->values[TW_B].tensor.rank && rank > 2 && rank <= 2 + TW_WINDOW_AXES ? rank - 2 : 0;
    *at++ = (tw_option){.label = (size_t)conv->pass < TW_COUNT(passes) ? passes[conv->pass] : "no pass"};
    if (conv->stride) *at++ = (tw_option){"stride", .count = axes, conv->stride, .usual = 1};
    if (conv->dilation) *at++ = (tw_option){"dilation", .count = axes, conv->dilation, .usual = 1};
    if (conv->padding) *at++ = (tw_option){"padding", .count = axes, conv->padding, .usual = 0};
    if (conv->same_padding) *at++ = (tw_option){.label = "padding same"};
    /* Given the shapes, these cannot change the work: they only decide whether the call is valid. */
    if (conv->groups) *at++ = (tw_option){"groups", TW_NOT_SHOWN, 1, .numbers = &conv->groups};
    if (conv->padding_after) *at++ = (tw_option){"after", TW_NOT_SHOWN, axes, .numbers = conv->padding_after};
    if (conv->output_padding)
        *at++ = (tw_option){"extra", TW_NOT_SHOWN, axes, .numbers = conv->output_padding};
    return at;
}

static tw_option *list_experts(const tw_product_call *product, tw_option *at) {
    const tw_args *args = &product->args;
    *at++ = (tw_option){.label = args->choices ? "by choices" : "by ends"};
    if (args->combine) *at++ = (tw_option){.label = "combined"};
    if (args->experts) *at++ = (tw_option){"weight gradient", .count = 1, &product->experts};
    return at;
}

static tw_option *list_options(const tw_call *call, tw_option *at) {
    const tw_args *args = tw_args_of(call);
    if (args->conv)
        at = list_convolution(call, args->conv, at);
    else
        *at++ = (tw_option){.label = "matmul"};
    if (args->gate) *at++ = (tw_option){.label = "gated"};
    if (tw_is_routed(args)) at = list_experts((const tw_product_call *)call, at);
    for (int slot = 0; slot < TW_FIRST_INPUT; slot++) {
        const char *expression = tw_expression(args, slot);
        if (expression) *at++ = (tw_option){tw_expression_names[slot], TW_AFTER_VALUES, .string = expression};
    }
    return at;
}

const tw_operation tw_product_operation = {read_product, list_options, tw_lower_product, tw_check_routing,
                                           tw_sample_routing};
