#include "user/call.h"

#include "core/types.h"

static tw_status check_identifier(const char *what, const char *name) {
    static const char letters[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_";
    TW_TRY(tw_require(what, name));
    const size_t size = strspn(name, letters);
    if (size > 0 && size <= TW_MAX_KERNEL_NAME && !name[size] && *name > '9') return TW_OK;
    return tw_fail(TW_ERR_ARGUMENT, "%s is '%.200s'; it must be a C identifier of at most %d characters",
                   what, name, TW_MAX_KERNEL_NAME);
}

static tw_status check_range(const char *what, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return TW_OK;
    return tw_fail(TW_ERR_ARGUMENT, "%s is %" PRId64 "; it must be %" PRId64 " to %" PRId64, what, value,
                   least, most);
}

/* The limits on blocks are CUDA's on every device, so that what runs on one runs on all. */
static tw_status read_shape(const tw_kernel_args *args, const tw_chip *chip, tw_launch_shape *shape) {
    static const char *const names[] = {"blocks[0]", "blocks[1]", "blocks[2]"};
    TW_TRY(check_range("threads", args->threads, 1, chip->max_threads));
    TW_TRY(check_range("shared_bytes", args->shared_bytes, 0, chip->shared_per_block));
    TW_TRY(check_range("block_axes", args->block_axes, 0, 3));
    *shape = (tw_launch_shape){.threads = args->threads, .shared_bytes = args->shared_bytes};
    for (int axis = 0; axis < 3; axis++) {
        const bool counts = axis == 0 || axis < args->block_axes;
        TW_TRY(check_range(names[axis], args->blocks[axis], 0, axis == 0 ? INT32_MAX : UINT16_MAX));
        if (!counts && args->blocks[axis] > 1)
            return tw_fail(TW_ERR_ARGUMENT,
                           "%s is %" PRId64 ", and block_axes is %d; it must count that axis", names[axis],
                           args->blocks[axis], args->block_axes);
        shape->blocks[axis] = counts ? args->blocks[axis] : 1;
    }
    return TW_OK;
}

static tw_status read_constant(const tw_kernel_args *args, int index, tw_sizes sizes, tw_value *constants) {
    tw_value *constant = &constants[index];
    TW_TRY(tw_read_input("constants", args->constants, index, sizes, NULL, constant));
    TW_TRY(check_identifier("a constant's name", constant->name));
    if (!constant->is_scalar || !tw_is_type(constant->tensor.type))
        return tw_fail(TW_ERR_TYPE, "the constant %s is %s; it must be an integer or a float", constant->name,
                       constant->is_scalar ? "of no type" : "a tensor");
    bool is_taken = strcmp(constant->name, "THREADS") == 0 || strcmp(constant->name, "SHARED_BYTES") == 0;
    for (int i = 0; i < index; i++) is_taken |= strcmp(constant->name, constants[i].name) == 0;
    return is_taken ? tw_fail(TW_ERR_ARGUMENT, "the constant %s is already defined", constant->name) : TW_OK;
}

/* A kernel that is only compiled has no memory to check. An output is held against the values before it. */
static tw_status read_value(tw_kernel_call *call, int index, bool runs, tw_sizes sizes) {
    const tw_kernel_args *args = &call->args;
    const bool is_output = index >= args->input_count;
    tw_device *holder = runs && !args->host_memory ? args->device : NULL;
    tw_value *value = &call->base.values[index];
    tw_array *array = &call->arrays[index];
    TW_TRY(is_output
               ? tw_read_input("outputs", args->outputs, index - args->input_count, sizes, holder, value)
               : tw_read_input("inputs", args->inputs, index, sizes, holder, value));
    value->is_written = is_output;
    if (is_output && value->tensor.format)
        return tw_fail(TW_ERR_TYPE, "the output %s is quantized; only a kernel's inputs may be", value->name);
    TW_TRY(tw_check_operand(value->name, &value->tensor, array));
    if (is_output && value->is_scalar)
        return tw_fail(TW_ERR_ARGUMENT, "the output %s is a scalar; it must be a tensor", value->name);
    if (!runs || value->is_scalar) return TW_OK;
    TW_TRY(tw_check_memory(value, array->span));
    TW_TRY(tw_check_access(value, is_output ? TW_WRITING : TW_READING));
    TW_TRY(tw_check_aligned(value->name, array, value->place.position));
    if (!is_output) return TW_OK;
    for (int i = 0; i < index; i++)
        TW_TRY(tw_check_apart(value, &call->base.values[i],
                              "to work in place, pass a tensor once, as an output"));
    return tw_check_distinct(value->name, array);
}

static tw_status read_values(tw_kernel_call *call, bool runs, tw_sizes sizes) {
    const tw_kernel_args *args = &call->args;
    TW_TRY(check_range("input_count", args->input_count, 0, TW_MAX_INPUTS - 1));
    TW_TRY(check_range("output_count", args->output_count, 1, TW_MAX_INPUTS - args->input_count));
    call->base.count = args->input_count + args->output_count;
    call->words = 0;
    for (int i = 0; i < call->base.count; i++) {
        TW_TRY(read_value(call, i, runs, sizes));
        call->words += tw_words_of(&call->arrays[i]);
    }
    if (call->words <= TW_MAX_KERNEL_WORDS) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "the tensors have %d axes in all; the limit with %d arguments is %d",
                   (call->words - call->base.count) / 2, call->base.count,
                   (TW_MAX_KERNEL_WORDS - call->base.count) / 2);
}

tw_status tw_read_kernel_call(const tw_kernel_args *theirs, tw_sizes sizes, tw_kernel_call *call) {
    tw_kernel_args *args = &call->args;
    TW_TRY(tw_adopt("args", theirs, sizes, TW_SIZE_KERNEL_ARGS, args, sizeof *args));
    TW_TRY(tw_require("source", args->source));
    TW_TRY(check_identifier("name", args->name));
    if (!args->file) args->file = "source";
    if (!args->device || args->device == tw_cpu())
        return tw_fail(
            TW_ERR_UNSUPPORTED,
            "device is cpu, which compiles nothing; a kernel runs on cuda, vulkan, opencl or sim:sm_90");
    call->gpu = (tw_gpu *)args->device;
    tw_launch_shape shape;
    TW_TRY(read_shape(args, &call->gpu->chip, &shape));
    return read_values(call, tw_has_blocks(&shape), sizes);
}

tw_status tw_read_variant(const tw_kernel_call *call, tw_sizes sizes, tw_variant *variant) {
    const tw_kernel_args *args = &call->args;
    TW_TRY(read_shape(args, &call->gpu->chip, &variant->shape));
    TW_TRY(check_range("constant_count", args->constant_count, 0, TW_MAX_INPUTS));
    variant->constant_count = args->constant_count;
    for (int i = 0; i < args->constant_count; i++) TW_TRY(read_constant(args, i, sizes, variant->constants));
    return TW_OK;
}
