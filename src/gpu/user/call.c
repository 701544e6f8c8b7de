#include "gpu/user/call.h"

#include "core/sizes.h"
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

static tw_status read_entry(const char *list_name, const tw_input *list, int index, tw_sizes sizes,
                            tw_input *entry) {
    TW_TRY(tw_require(list_name, list));
    const char *theirs = (const char *)list + (size_t)index * tw_caller_size(sizes, TW_SIZE_INPUT);
    TW_TRY(tw_adopt(list_name, theirs, sizes, TW_SIZE_INPUT, entry, sizeof *entry));
    if (!entry->name)
        return tw_fail(TW_ERR_ARGUMENT, "%s[%d].name is NULL; it is required", list_name, index);
    if (!entry->tensor == !entry->scalar.type)
        return tw_fail(TW_ERR_ARGUMENT, "%s must set exactly one of tensor and scalar", entry->name);
    if (!entry->tensor && !tw_is_type(entry->scalar.type))
        return tw_fail(TW_ERR_TYPE, "%s has type %d; it must be a tw_type", entry->name,
                       (int)entry->scalar.type);
    return TW_OK;
}

static tw_status read_constant(const tw_kernel_args *args, int index, tw_sizes sizes, tw_input *constants) {
    tw_input *constant = &constants[index];
    TW_TRY(read_entry("constants", args->constants, index, sizes, constant));
    TW_TRY(check_identifier("a constant's name", constant->name));
    if (!tw_is_integer(constant->scalar.type))
        return tw_fail(TW_ERR_TYPE, "the constant %s is %s; it must be an integer scalar", constant->name,
                       constant->tensor ? "a tensor" : tw_type_name(constant->scalar.type));
    bool is_taken = strcmp(constant->name, "THREADS") == 0 || strcmp(constant->name, "SHARED_BYTES") == 0;
    for (int i = 0; i < index; i++) is_taken |= strcmp(constant->name, constants[i].name) == 0;
    return is_taken ? tw_fail(TW_ERR_ARGUMENT, "the constant %s is already defined", constant->name) : TW_OK;
}

static tw_status read_value(const tw_kernel_call *call, const tw_input *entry, tw_sizes sizes,
                            tw_kernel_value *value) {
    const tw_kernel_args *args = &call->args;
    value->name = entry->name;
    value->is_scalar = !entry->tensor;
    value->bits = entry->scalar.bits;
    if (value->is_scalar)
        return tw_check_tensor(value->name, &(tw_tensor){.type = entry->scalar.type}, &value->array);
    TW_TRY(tw_adopt(value->name, entry->tensor, sizes, TW_SIZE_TENSOR, &value->tensor, sizeof value->tensor));
    TW_TRY(tw_check_tensor(value->name, &value->tensor, &value->array));
    if (!tw_has_blocks(&call->shape)) return TW_OK;
    TW_TRY(tw_locate(value->name, &value->tensor, args->host_memory ? tw_cpu() : args->device,
                     &value->address, &value->place));
    TW_TRY(tw_check_memory(value->name, &value->tensor, value->place, value->array.span));
    const int size = (int)tw_type_size(value->array.type);
    if (value->array.count == 0 || tw_alignment(value->place.position) >= size) return TW_OK;
    return tw_fail(TW_ERR_ARGUMENT, "%s is aligned to %d bytes; its elements need %d", value->name,
                   tw_alignment(value->place.position), size);
}

/* Against itself and the values before it. */
static tw_status check_output(const tw_kernel_call *call, const tw_kernel_value *output) {
    if (output->is_scalar)
        return tw_fail(TW_ERR_ARGUMENT, "the output %s is a scalar; it must be a tensor", output->name);
    if (!tw_has_blocks(&call->shape) || output->array.count == 0) return TW_OK;
    if (tw_overlaps_itself(&output->array) != TW_NO)
        return tw_fail(TW_ERR_OVERLAP, "%s has strides %s; an output's elements must be distinct",
                       output->name, tw_show_shape(output->array.rank, output->array.strides).text);
    for (const tw_kernel_value *other = call->values; other < output; other++) {
        if (other->is_scalar || other->array.count == 0 || other->place.memory != output->place.memory)
            continue;
        const int64_t distance =
            (int64_t)((uint64_t)other->place.position - (uint64_t)output->place.position);
        const tw_span own = output->array.span, its = other->array.span;
        if (distance >= own.end - its.begin || distance <= own.begin - its.end) continue;
        if (tw_overlaps(&output->array, &other->array, distance) != TW_NO)
            return tw_fail(TW_ERR_OVERLAP,
                           "%s shares elements with %s; to work in place, pass a tensor once, as an output",
                           output->name, other->name);
    }
    return TW_OK;
}

static tw_status read_values(tw_kernel_call *call, tw_sizes sizes) {
    const tw_kernel_args *args = &call->args;
    TW_TRY(check_range("input_count", args->input_count, 0, TW_MAX_INPUTS - 1));
    TW_TRY(check_range("output_count", args->output_count, 1, TW_MAX_INPUTS - args->input_count));
    call->count = args->input_count + args->output_count;
    call->words = 0;
    for (int i = 0; i < call->count; i++) {
        const bool is_output = i >= args->input_count;
        tw_input entry;
        TW_TRY(is_output ? read_entry("outputs", args->outputs, i - args->input_count, sizes, &entry)
                         : read_entry("inputs", args->inputs, i, sizes, &entry));
        TW_TRY(read_value(call, &entry, sizes, &call->values[i]));
        if (is_output) TW_TRY(check_output(call, &call->values[i]));
        call->words += tw_words_of(&call->values[i]);
    }
    if (call->words <= TW_MAX_KERNEL_WORDS) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "the tensors have %d axes in all; the limit with %d arguments is %d",
                   (call->words - call->count) / 2, call->count, (TW_MAX_KERNEL_WORDS - call->count) / 2);
}

tw_status tw_read_kernel_call(const tw_kernel_args *theirs, tw_sizes sizes, tw_kernel_call *call) {
    tw_kernel_args *args = &call->args;
    TW_TRY(tw_adopt("args", theirs, sizes, TW_SIZE_KERNEL_ARGS, args, sizeof *args));
    TW_TRY(tw_require("source", args->source));
    TW_TRY(check_identifier("name", args->name));
    if (!args->file) args->file = "source";
    if (!args->device || args->device == tw_cpu())
        return tw_fail(TW_ERR_UNSUPPORTED,
                       "device is cpu, which compiles nothing; a kernel runs on cuda, opencl or sim:sm_90");
    call->gpu = (tw_gpu *)args->device;
    TW_TRY(read_shape(args, &call->gpu->chip, &call->shape));
    TW_TRY(check_range("constant_count", args->constant_count, 0, TW_MAX_INPUTS));
    for (int i = 0; i < args->constant_count; i++) TW_TRY(read_constant(args, i, sizes, call->constants));
    return read_values(call, sizes);
}
