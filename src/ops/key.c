/* Each part of a key says how long it is, so that different calls never give the same words. */
#include <string.h>

#include "ops/call.h"

static uint64_t *put_numbers(uint64_t *at, const int64_t *numbers, int count) {
    for (int i = 0; numbers && i < count; i++) *at++ = (uint64_t)numbers[i];
    return at;
}

static inline uint64_t *put_value(uint64_t *restrict at, const tw_value *value) {
    const tw_tensor *tensor = &value->tensor;
    *at++ = (uint64_t)tensor->type << 32 |
            (uint64_t)(tensor->rank << 16 | value->alignment << 8 | (tensor->format != NULL) << 3 |
                       tensor->transposed << 2 | value->is_scalar << 1 | (tensor->strides != NULL));
    for (int i = 0; i < tensor->rank; i++) {
        *at++ = (uint64_t)tensor->shape[i];
        if (tensor->strides) *at++ = (uint64_t)tensor->strides[i];
    }
    return at;
}

static uint64_t *put_convolution(uint64_t *at, const tw_call *call) {
    const tw_convolution *conv = call->args.conv;
    const int axes = tw_spatial_axes(call);
    const int64_t *arrays[] = {conv->stride, conv->dilation, conv->padding, conv->padding_after,
                               conv->output_padding};
    *at++ = (uint64_t)conv->pass << 1 | conv->same_padding;
    *at++ = (uint64_t)conv->groups;
    for (size_t i = 0; i < TW_COUNT(arrays); i++) {
        *at++ = arrays[i] != NULL;
        at = put_numbers(at, arrays[i], axes);
    }
    return at;
}

/* Writes nothing more once `*room` is negative. */
static uint64_t *put_text(uint64_t *at, const char *text, int64_t *room) {
    const size_t length = strnlen(text, TW_MAX_TEXT + 1);
    *room -= (int64_t)length;
    if (*room < 0) return at;
    at[length / 8] = 0;
    memcpy(at, text, length);
    return at + length / 8 + 1;
}

static tw_status put_texts(const tw_call *call, tw_key *key) {
    const tw_args *args = &call->args;
    const char *texts[] = {args->epilogue, args->epilogue2, args->prologue_a, args->prologue_b,
                           args->blueprint};
    uint64_t *present = key->words + key->count, *at = present + 1;
    int64_t room = TW_MAX_TEXT;
    for (int i = TW_A; i <= TW_B; i++) {
        if (!call->values[i].tensor.format) continue;
        *at++ = call->values[i].tensor.size;
        at = put_text(at, call->values[i].tensor.format, &room);
    }
    for (int i = TW_FIRST_INPUT; i < call->count; i++) at = put_text(at, call->values[i].name, &room);
    *present = 0;
    for (size_t i = 0; i < TW_COUNT(texts); i++) {
        if (!texts[i]) continue;
        *present |= 1U << i;
        at = put_text(at, texts[i], &room);
    }
    key->count = (size_t)(at - key->words);
    if (room >= 0) return TW_OK;
    return tw_fail(
        TW_ERR_ARGUMENT,
        "the expressions, input names, formats and blueprint are too long: the limit is %d bytes in all",
        TW_MAX_TEXT);
}

static bool has_texts(const tw_call *call) {
    const tw_args *args = &call->args;
    return call->count > TW_FIRST_INPUT || args->epilogue || args->epilogue2 || args->prologue_a ||
           args->prologue_b || args->blueprint || call->values[TW_A].tensor.format ||
           call->values[TW_B].tensor.format;
}

tw_status tw_make_key(const tw_call *call, tw_key *key) {
    const tw_args *args = &call->args;
    uint64_t *at = key->words;
    *at++ = (uintptr_t)args->device;
    *at++ = (uint64_t)args->precision << 32 |
            (uint64_t)(call->count << 4 | !!args->out2 << 3 | !!args->conv << 2 | call->reads_output << 1 |
                       args->batch_invariant);
    for (int i = TW_A; i <= TW_OUT; i++) at = put_value(at, &call->values[i]);
    for (int i = args->out2 ? TW_OUT2 : TW_FIRST_INPUT; i < call->count; i++)
        at = put_value(at, &call->values[i]);
    if (args->conv) at = put_convolution(at, call);
    key->count = (size_t)(at - key->words);
    return has_texts(call) ? put_texts(call, key) : TW_OK;
}
