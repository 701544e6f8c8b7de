#include "user/call.h"

#include "core/types.h"
#include "user/cpu.h"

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

/* ---- Candidates ---- */

static const char *const block_names[] = {"blocks[0]", "blocks[1]", "blocks[2]"};

static tw_status read_blocks(const int64_t *blocks, int axes, tw_launch_shape *shape) {
    for (int axis = 0; axis < 3; axis++) {
        const bool counts = axis == 0 || axis < axes;
        if (!counts && blocks[axis] != 0 && blocks[axis] != 1)
            return tw_fail(TW_ERR_ARGUMENT,
                           "%s is %" PRId64 ", and block_axes is %d; it must count that axis",
                           block_names[axis], blocks[axis], axes);
        shape->blocks[axis] = counts ? blocks[axis] : 1;
    }
    return TW_OK;
}

static tw_status read_constant(const tw_input *list, int index, tw_sizes sizes, tw_value *constant) {
    TW_TRY(tw_read_input("constants", list, index, sizes, NULL, constant));
    if (constant->is_scalar && tw_is_type(constant->tensor.type)) return TW_OK;
    return tw_fail(TW_ERR_TYPE, "the constant %s is %s; it must be an integer or a float", constant->name,
                   constant->is_scalar ? "of no type" : "a tensor");
}

tw_status tw_read_variant(const tw_kernel_call *call, int index, tw_variant *variant) {
    const tw_kernel_args *args = &call->args;
    tw_alternative given = {args->constants,
                            args->constant_count,
                            args->threads,
                            args->shared_bytes,
                            {args->blocks[0], args->blocks[1], args->blocks[2]}};
    if (index > 0) {
        const size_t offset = (size_t)(index - 1) * tw_caller_size(call->sizes, TW_SIZE_ALTERNATIVE);
        TW_TRY(tw_adopt("alternatives", (const char *)args->alternatives + offset, call->sizes,
                        TW_SIZE_ALTERNATIVE, &given, sizeof given));
    }
    variant->shape = (tw_launch_shape){.threads = given.threads, .shared_bytes = given.shared_bytes};
    TW_TRY(read_blocks(given.blocks, args->block_axes, &variant->shape));
    TW_TRY(check_range("constant_count", given.constant_count, 0, TW_MAX_INPUTS));
    variant->constant_count = given.constant_count;
    for (int i = 0; i < given.constant_count; i++)
        TW_TRY(read_constant(given.constants, i, call->sizes, &variant->constants[i]));
    return TW_OK;
}

/* The limits on blocks are CUDA's on every device, so that what runs on one runs on all. */
tw_status tw_check_variant(const tw_kernel_call *call, const tw_variant *variant) {
    const tw_launch_shape *shape = &variant->shape;
    TW_TRY(check_range("threads", shape->threads, 1, call->gpu->chip.max_threads));
    TW_TRY(check_range("shared_bytes", shape->shared_bytes, 0, call->gpu->chip.shared_per_block));
    for (int axis = 0; axis < 3; axis++)
        TW_TRY(check_range(block_names[axis], shape->blocks[axis], 0, axis == 0 ? INT32_MAX : UINT16_MAX));
    for (int i = 0; i < variant->constant_count; i++) {
        const char *name = variant->constants[i].name;
        TW_TRY(check_identifier("a constant's name", name));
        bool is_taken = strcmp(name, "THREADS") == 0 || strcmp(name, "SHARED_BYTES") == 0;
        for (int j = 0; j < i; j++) is_taken |= strcmp(name, variant->constants[j].name) == 0;
        if (is_taken) return tw_fail(TW_ERR_ARGUMENT, "the constant %s is already defined", name);
    }
    return TW_OK;
}

/* ---- The digest. It names tuning results, so it never changes. Each launch makes it, so it takes whole
 * words. */

static tw_digest mix_word(tw_digest sum, uint64_t word) {
    sum = (sum ^ word) * ((tw_digest)0x2360ed051fc65da4 << 64 | 0x4385df649fccf645); /* PCG's multiplier */
    return sum << 64 | sum >> 64;
}

static tw_digest mix_string(tw_digest sum, const char *string) {
    size_t left = strlen(string);
    uint64_t word, last = 0;
    for (sum = mix_word(sum, left); left >= sizeof word; left -= sizeof word, string += sizeof word) {
        memcpy(&word, string, sizeof word);
        sum = mix_word(sum, word);
    }
    memcpy(&last, string, left);
    return mix_word(sum, last);
}

static tw_digest mix_variant(tw_digest sum, const tw_variant *variant) {
    const tw_launch_shape *shape = &variant->shape;
    const int64_t numbers[] = {shape->threads,   shape->shared_bytes, shape->blocks[0],
                               shape->blocks[1], shape->blocks[2],    variant->constant_count};
    for (size_t i = 0; i < TW_COUNT(numbers); i++) sum = mix_word(sum, (uint64_t)numbers[i]);
    for (const tw_value *at = variant->constants; at < variant->constants + variant->constant_count; at++)
        sum = mix_word(mix_word(mix_string(sum, at->name), at->tensor.type), at->binding.bits);
    return sum;
}

static tw_status read_candidates(tw_kernel_call *call) {
    const tw_kernel_args *args = &call->args;
    TW_TRY(check_range("block_axes", args->block_axes, 0, 3));
    TW_TRY(check_range("alternative_count", args->alternative_count, 0, TW_MAX_CANDIDATES - 1));
    if (args->alternative_count) TW_TRY(tw_require("alternatives", args->alternatives));
    call->candidate_count = 1 + (int)args->alternative_count;
    tw_digest sum = mix_word(mix_string(0, args->source), (uint64_t)args->input_count);
    for (int i = 0; i < call->candidate_count; i++) {
        tw_variant variant;
        TW_TRY(tw_read_variant(call, i, &variant));
        if (i == 0) call->has_blocks = tw_has_blocks(&variant.shape);
        sum = mix_variant(sum, &variant);
    }
    tw_write_digest(sum, call->digest);
    call->digest[TW_DIGEST_DIGITS] = 0;
    return TW_OK;
}

/* ---- Inputs and outputs ---- */

/* A kernel that is only compiled has no memory to check. An output is held against the values before it. */
static tw_status read_value(tw_kernel_call *call, int index) {
    const tw_kernel_args *args = &call->args;
    const bool is_output = index >= args->input_count, runs = call->has_blocks;
    const tw_sizes sizes = call->sizes;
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

static tw_status read_values(tw_kernel_call *call) {
    const tw_kernel_args *args = &call->args;
    TW_TRY(check_range("input_count", args->input_count, 0, TW_MAX_INPUTS - 1));
    TW_TRY(check_range("output_count", args->output_count, 1, TW_MAX_INPUTS - args->input_count));
    call->base.first_input = call->base.count = args->input_count + args->output_count;
    call->words = 0;
    for (int i = 0; i < call->base.count; i++) {
        TW_TRY(read_value(call, i));
        call->words += tw_words_of(&call->arrays[i]);
    }
    if (call->words <= TW_MAX_KERNEL_WORDS) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "the tensors have %d axes in all; the limit with %d arguments is %d",
                   (call->words - call->base.count) / 2, call->base.count,
                   (TW_MAX_KERNEL_WORDS - call->base.count) / 2);
}

tw_status tw_read_kernel_call(const tw_operation *operation, const tw_kernel_args *theirs, tw_sizes sizes,
                              tw_kernel_call *call) {
    tw_kernel_args *args = &call->args;
    TW_TRY(tw_adopt("args", theirs, sizes, TW_SIZE_KERNEL_ARGS, args, sizeof *args));
    TW_TRY(tw_require("source", args->source));
    TW_TRY(check_identifier("name", args->name));
    if (!args->file) args->file = "source";
    if (!args->device) args->device = tw_cpu();
    memset(&call->base, 0, offsetof(tw_call, values));
    call->base.operation = operation, call->base.device = args->device, call->base.stream = args->stream;
    call->base.host_memory = args->host_memory;
    call->gpu = args->device == tw_cpu() ? &tw_cpu_for_kernels : (tw_gpu *)args->device;
    call->sizes = sizes;
    TW_TRY(read_candidates(call));
    return read_values(call);
}
