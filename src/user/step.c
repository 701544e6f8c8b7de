#include "user/step.h"

#include <stdlib.h>

#include "core/types.h"
#include "shared/numbers.h"
#include "user/text.h"

typedef struct kernel_step {
    tw_step base; /* of its problem, only `view_count` and each view's `is_scalar` are set */
    tw_gpu *gpu;
    const tw_module *module;
    tw_launch_shape shape;
    int candidate;
    tw_text candidates; /* a line each */
    /* The kernel's first argument, and the word in it that each value's binding gives. */
    int word_count, bound[TW_MAX_INPUTS];
    int64_t words[];
} kernel_step;

static tw_status run(const tw_step *base, const tw_binding *bindings, void *scratch, void *stream,
                     bool is_later) {
    (void)scratch, (void)is_later;
    const kernel_step *step = (const kernel_step *)base;
    const size_t size = (size_t)step->word_count * sizeof *step->words;
    int64_t words[TW_MAX_KERNEL_WORDS];
    tw_arguments arguments;
    tw_start_arguments(&arguments, memcpy(words, step->words, size), size);
    arguments.may_stray = true;
    for (int i = 0; i < base->problem.view_count; i++) {
        const bool is_scalar = base->problem.views[i].is_scalar;
        words[step->bound[i]] = is_scalar ? (int64_t)bindings[i].bits : bindings[i].address.offset;
        if (!is_scalar) tw_add_buffer(&arguments, &bindings[i].address.buffer);
    }
    return tw_launch(step->gpu, step->module, &step->shape, &arguments, stream);
}

static tw_status describe(const tw_step *base, tw_topic topic, tw_text *text) {
    const kernel_step *step = (const kernel_step *)base;
    const char *own = tw_line(step->candidates.data, step->candidate);
    if (topic == TW_TOPIC_BLUEPRINT) tw_append(text, own, strcspn(own, "\n"));
    if (topic == TW_TOPIC_CANDIDATES) tw_append(text, step->candidates.data, step->candidates.size);
    return tw_text_status(text);
}

static void discard(tw_step *base) {
    free(((kernel_step *)base)->candidates.data);
    free(base);
}

/* What these steps have in place of a device. */
static const tw_device_ops ops = {.run = run, .describe = describe, .discard = discard};
static tw_device launcher = {.ops = &ops};

/* ---- Preparing ---- */

static void print_constant(const tw_value *constant, tw_text *text) {
    const tw_type type = constant->tensor.type;
    const uint64_t bits = constant->binding.bits;
    tw_append_on_one_line(tw_print(text, " "), constant->name);
    if (tw_is_float(type))
        tw_print(text, "=%g", decode_f64(type, bits));
    else
        tw_print(text, type == TW_U64 ? "=%" PRIu64 : "=%" PRId64, decode_i64(type, bits));
}

static tw_status list_candidates(const tw_kernel_call *call, tw_text *text) {
    for (int index = 0; index < call->candidate_count; index++) {
        tw_variant variant;
        TW_TRY(tw_read_variant(call, index, &variant));
        tw_print(text, "candidate=%d threads=%d shared_bytes=%d blocks=%" PRId64, index,
                 variant.shape.threads, variant.shape.shared_bytes, variant.shape.blocks[0]);
        for (int axis = 1; axis < call->args.block_axes; axis++)
            tw_print(text, "x%" PRId64, variant.shape.blocks[axis]);
        for (int i = 0; i < variant.constant_count; i++) print_constant(&variant.constants[i], text);
        tw_print(text, "\n");
    }
    return tw_text_status(text);
}

static void lay_out_words(const tw_kernel_call *call, kernel_step *step) {
    step->base.problem.view_count = call->base.count;
    for (int index = 0; index < call->base.count; index++) {
        const tw_array *array = &call->arrays[index];
        step->base.problem.views[index].is_scalar = call->base.values[index].is_scalar;
        step->bound[index] = step->word_count++;
        for (int i = 0; i < array->rank; i++) step->words[step->word_count++] = array->shape[i];
        for (int i = 0; i < array->rank; i++) step->words[step->word_count++] = array->strides[i];
    }
}

static tw_status fill_in(const tw_kernel_call *call, const char *blueprint, kernel_step *step) {
    static const char start[] = "candidate=";
    const long number = tw_starts_with(blueprint, start) ? strtol(blueprint + strlen(start), NULL, 10) : 0;
    if (number < 0 || number >= call->candidate_count)
        return tw_fail(TW_ERR_BLUEPRINT, "there is no candidate %ld", number);
    tw_variant variant;
    step->candidate = (int)number;
    TW_TRY(tw_read_variant(call, step->candidate, &variant));
    TW_TRY(tw_check_variant(call, &variant));
    TW_TRY(tw_compile_variant(call, &variant, &step->module));
    step->base.device = &launcher, step->gpu = call->gpu, step->shape = variant.shape;
    lay_out_words(call, step);
    return list_candidates(call, &step->candidates);
}

tw_status tw_prepare_kernel(const tw_call *call, const char *blueprint, tw_step **made) {
    const tw_kernel_call *kernel = (const tw_kernel_call *)call;
    kernel_step *step = calloc(1, sizeof *step + (size_t)kernel->words * sizeof *step->words);
    TW_TRY(tw_check_allocation(step, "a plan"));
    const tw_status status = fill_in(kernel, blueprint, step);
    if (status == TW_OK)
        *made = &step->base;
    else
        discard(&step->base);
    return status;
}
