/* The public functions of attention, and their table. */
#include "ops/attention/attention.h"

#include "core/types.h"
#include "plan/plan.h"
#include "shared/numbers.h"

/* ---- Reading ---- */

typedef enum role { UNUSED, READ, MAY_READ, WRITTEN, MAY_WRITE } role;

#define FIELD(name) #name, offsetof(tw_attention_args, name)
static const struct field {
    const char *name;
    size_t offset;
    role forward, backward;
} FIELDS[ATTENTION_SLOTS] = {
    [SLOT_Q] = {FIELD(q), READ, READ},
    [SLOT_K] = {FIELD(k), READ, READ},
    [SLOT_V] = {FIELD(v), READ, READ},
    [SLOT_Y] = {FIELD(out), WRITTEN, READ},
    [SLOT_LSE] = {FIELD(lse), MAY_WRITE, READ},
    [SLOT_Q_LENGTHS] = {FIELD(q_lengths), MAY_READ, MAY_READ},
    [SLOT_K_LENGTHS] = {FIELD(k_lengths), MAY_READ, MAY_READ},
    [SLOT_Q_STARTS] = {FIELD(q_starts), MAY_READ, MAY_READ},
    [SLOT_K_STARTS] = {FIELD(k_starts), MAY_READ, MAY_READ},
    [SLOT_PAGES] = {FIELD(pages), MAY_READ, UNUSED},
    [SLOT_DY] = {FIELD(d_out), UNUSED, READ},
    [SLOT_DQ] = {FIELD(dq), UNUSED, WRITTEN},
    [SLOT_DK] = {FIELD(dk), UNUSED, WRITTEN},
    [SLOT_DV] = {FIELD(dv), UNUSED, WRITTEN},
};

static const char *name_of(const tw_attention_call *attention) {
    return attention->is_backward ? "attention_backward" : "attention";
}

static tw_status read_field(tw_attention_call *attention, const tw_attention_args *args, int slot,
                            tw_sizes sizes) {
    tw_call *call = &attention->call;
    const struct field *field = &FIELDS[slot];
    const role does = attention->is_backward ? field->backward : field->forward;
    tw_value *value = &call->values[slot];
    value->name = NULL, value->is_written = false, value->binding.address = (tw_address){0};
    const tw_tensor *theirs =
        field->name ? *(const tw_tensor *const *)((const char *)args + field->offset) : NULL;
    if (!theirs && does != READ && does != WRITTEN) return TW_OK;
    if (does == UNUSED)
        return tw_fail(TW_ERR_ARGUMENT, "%s is set, which %s does not take", field->name, name_of(attention));
    TW_TRY(tw_read_tensor(field->name, theirs, sizes, call->host_memory ? NULL : call->device, value));
    value->is_written = does == WRITTEN || does == MAY_WRITE;
    return TW_OK;
}

static tw_status read_scale(tw_attention_call *attention, tw_scalar scale) {
    attention->has_scale = scale.type != TW_NONE;
    if (!attention->has_scale) return TW_OK;
    if (!tw_is_type(scale.type))
        return tw_fail(TW_ERR_TYPE, "scale's type is %d, which is no tw_type", (int)scale.type);
    const double value = decode_f64(scale.type, scale.bits);
    attention->scale_bits = (int64_t)encode_f64(F32, value);
    return isfinite(bits_f32((u32)attention->scale_bits))
               ? TW_OK
               : tw_fail(TW_ERR_ARGUMENT, "scale is %g; it must be finite in f32", value);
}

/* The call's `is_backward` is set. */
static tw_status read_attention(const void *theirs, tw_sizes sizes, tw_call *call) {
    tw_attention_call *attention = (tw_attention_call *)call;
    tw_attention_args args;
    TW_TRY(tw_adopt("args", theirs, sizes, TW_SIZE_ATTENTION_ARGS, &args, sizeof args));
    attention->score = args.score, attention->mask = args.mask, attention->is_causal = args.causal;
    TW_TRY(read_scale(attention, args.scale));
    call->device = args.device ? args.device : tw_cpu();
    call->stream = args.stream, call->blueprint = args.blueprint, call->host_memory = args.host_memory;
    call->scratch =
        (tw_scratch_offer){args.scratch, args.scratch_size, args.get_scratch, args.scratch_context};
    call->precision = TW_PRECISION_EXACT, call->batch_invariant = args.batch_invariant;
    for (int slot = 0; slot < ATTENTION_SLOTS; slot++) TW_TRY(read_field(attention, &args, slot, sizes));
    if (args.input_count < 0 || args.input_count > TW_MAX_ATTENTION_INPUTS)
        return tw_fail(TW_ERR_ARGUMENT, "input_count is %d; attention takes 0 to %d inputs", args.input_count,
                       TW_MAX_ATTENTION_INPUTS);
    call->count = call->first_input = ATTENTION_SLOTS;
    for (int i = 0; i < args.input_count; i++)
        TW_TRY(tw_read_input("inputs", args.inputs, i, sizes, call->host_memory ? NULL : call->device,
                             &call->values[call->count++]));
    return TW_OK;
}

static tw_option *list_options(const tw_call *call, tw_option *at) {
    const tw_attention_call *attention = (const tw_attention_call *)call;
    *at++ = (tw_option){.label = name_of(attention)};
    if (attention->is_causal) *at++ = (tw_option){.label = "causal"};
    if (attention->has_scale)
        *at++ = (tw_option){"scale's bits", .count = 1, &attention->scale_bits, .usual = -1};
    if (attention->score) *at++ = (tw_option){"score", TW_AFTER_VALUES, .string = attention->score};
    if (attention->mask) *at++ = (tw_option){"mask", TW_AFTER_VALUES, .string = attention->mask};
    return at;
}

/* No value is negative, lest outputs cancel to less than their error. */
static tw_status sample(const tw_call *call, int index, tw_span span, void *first) {
    const tw_type type = call->values[index].tensor.type;
    const int64_t size = tw_max(1, (int64_t)tw_type_size(type));
    if (index >= SLOT_K_LENGTHS && index <= SLOT_K_STARTS) tw_sample_sequences(call, index, first);
    for (int64_t i = span.begin / size; index == SLOT_V && i < span.end / size; i++)
        store_code(type, first, i, encode_f32(type, fabsf(decode_f32(type, load_code(type, first, i)))));
    return TW_OK;
}

static const tw_operation OPERATION = {read_attention, list_options, tw_lower_attention, tw_check_sequences,
                                       sample};

/* ---- The public functions ---- */

static tw_status read_call(bool is_backward, const tw_attention_args *args, tw_sizes sizes,
                           tw_attention_call *attention) {
    attention->is_backward = is_backward;
    return tw_read_call(&OPERATION, args, sizes, &attention->call);
}

static tw_status read_either(const tw_attention_args *args, tw_sizes sizes, tw_attention_call *attention) {
    return read_call(args && args->d_out, args, sizes, attention);
}

static tw_status run(bool is_backward, const tw_attention_args *args, tw_sizes sizes) {
    tw_attention_call attention;
    TW_TRY(read_call(is_backward, args, sizes, &attention));
    return tw_run_call(&attention.call);
}

tw_status(tw_attention)(const tw_attention_args *args, tw_sizes sizes) { return run(false, args, sizes); }
tw_status(tw_attention_backward)(const tw_attention_args *args, tw_sizes sizes) {
    return run(true, args, sizes);
}

tw_status(tw_attention_plan_create)(const tw_attention_args *args, tw_plan **plan, tw_sizes sizes) {
    TW_TRY(tw_require("plan", plan));
    *plan = NULL;
    tw_attention_call attention;
    TW_TRY(read_either(args, sizes, &attention));
    return tw_plan_borrow(&attention.call, plan);
}

tw_status(tw_attention_plan_run)(const tw_plan *plan, const tw_attention_args *args, tw_sizes sizes) {
    TW_TRY(tw_require("plan", plan));
    tw_attention_call attention;
    TW_TRY(read_either(args, sizes, &attention));
    return tw_run_call_as_planned(&attention.call, plan);
}

tw_status(tw_attention_tune)(const tw_attention_args *args, const tw_tuning *tuning, tw_sizes sizes) {
    tw_attention_call attention;
    TW_TRY(read_either(args, sizes, &attention));
    return tw_tune_call(&attention.call, tuning, sizes);
}
