/* What a plan depends on is a call's values, less their addresses and scalars' bits, and one list of options.
 * The key and the text are two spellings of that. */
#include "plan/operation.h"

static inline tw_option *list_options(const tw_call *call, tw_option *at) {
    static const char *const precisions[] = {NULL, "precision tf32", "precision fast", "precision split"};
    at = call->operation->list_options(call, at);
    if (call->precision) *at++ = (tw_option){precisions[call->precision], .shown = TW_AFTER_VALUES};
    if (call->batch_invariant) *at++ = (tw_option){"batch_invariant", .shown = TW_AFTER_VALUES};
    if (call->reads_output) *at++ = (tw_option){"in place", .shown = TW_AFTER_VALUES};
    if (call->blueprint) *at++ = (tw_option){"blueprint", TW_NOT_SHOWN, .string = call->blueprint};
    return at;
}

/* ---- The key. Each entry says how long it is, so that different calls never give the same words. ---- */

/* Writes nothing more once `*room` is negative. */
static uint64_t *put_string(uint64_t *at, const char *string, int64_t *room) {
    const size_t length = strnlen(string, TW_MAX_TEXT + 1);
    *room -= (int64_t)length;
    if (*room < 0) return at;
    at[length / 8] = 0;
    memcpy(at, string, length);
    return at + length / 8 + 1;
}

static uint64_t *put_value(uint64_t *restrict at, const tw_value *value, int64_t *room) {
    enum { HAS_STRIDES = 1 << 16, HAS_FORMAT = 1 << 17 };
    const tw_tensor *tensor = &value->tensor;
    *at++ = (uint32_t)tensor->type | (uint64_t)(uint32_t)tensor->rank << 32;
    uint64_t *traits = at++;
    *traits = (uint32_t)(4 * value->alignment + 2 * tensor->transposed + value->is_scalar);
    if (tensor->strides) *traits |= HAS_STRIDES;
    for (int i = 0; i < tensor->rank; i++) {
        *at++ = (uint64_t)tensor->shape[i];
        if (tensor->strides) *at++ = (uint64_t)tensor->strides[i];
    }
    if (!tensor->format) return at;
    *traits |= HAS_FORMAT;
    *at++ = tensor->size;
    return put_string(at, tensor->format, room);
}

tw_status tw_make_key(const tw_call *call, tw_key *key) {
    const uint64_t absent = UINT64_MAX; /* no value has such a rank */
    uint64_t *at = key->words;
    int64_t room = TW_MAX_TEXT;
    *at++ = (uintptr_t)call->device;
    *at++ = (uint64_t)call->count << 32 | (uint32_t)call->first_input;
    for (const tw_value *value = call->values, *end = value + call->count; value < end; value++)
        if (value->name)
            at = put_value(at, value, &room);
        else
            *at++ = absent;
    for (int i = call->first_input; i < call->count; i++) at = put_string(at, call->values[i].name, &room);
    tw_option options[TW_MAX_OPTIONS];
    for (const tw_option *option = options, *end = list_options(call, options); option < end; option++) {
        *at++ = (uintptr_t)option->label;
        for (int i = 0; i < option->count; i++) *at++ = (uint64_t)option->numbers[i];
        if (option->string) at = put_string(at, option->string, &room);
    }
    key->count = (size_t)(at - key->words);
    if (room >= 0) return TW_OK;
    return tw_fail(
        TW_ERR_ARGUMENT,
        "the expressions, input names, formats and blueprint are too long: the limit is %d bytes in all",
        TW_MAX_TEXT);
}

/* ---- The text ---- */

static void print_option(const tw_option *option, tw_text *text) {
    bool is_usual = option->numbers != NULL;
    for (int i = 0; is_usual && i < option->count; i++) is_usual = option->numbers[i] == option->usual;
    if (is_usual) return;
    tw_print(text, "%s %s", option->shown == TW_AFTER_VALUES ? ";" : "", option->label);
    if (option->numbers) tw_print(text, " %s", tw_show_shape(option->count, option->numbers).text);
    if (option->string) tw_append_on_one_line(tw_print(text, " "), option->string);
}

static tw_status print_value(const tw_value *value, tw_text *text) {
    tw_array array;
    TW_TRY(tw_check_operand(value->name, &value->tensor, &array));
    tw_print(text, "; %s %s", value->name,
             value->tensor.format ? value->tensor.format : tw_type_name(array.type));
    if (value->is_scalar) return TW_OK;
    tw_print(text, " %s strides %s", TW_SHAPE(&array), TW_STRIDES(&array));
    if (value->alignment < TW_MAX_ALIGNMENT) tw_print(text, " aligned to %d", value->alignment);
    return TW_OK;
}

tw_status tw_print_call(const tw_call *call, tw_text *text) {
    tw_option options[TW_MAX_OPTIONS];
    const tw_option *end = list_options(call, options);
    for (const tw_option *option = options; option < end; option++)
        if (option->shown == TW_BEFORE_VALUES) print_option(option, text);
    for (int i = 0; i < call->count; i++)
        if (call->values[i].name) TW_TRY(print_value(&call->values[i], text));
    for (const tw_option *option = options; option < end; option++)
        if (option->shown == TW_AFTER_VALUES) print_option(option, text);
    return tw_text_status(text);
}
