#include "user/text.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/types.h"
#include "gpu/language.h"
#include "gpu/pass.h"
#include "shared/numbers.h"

static void print_integer(const tw_value *constant, tw_text *text) {
    const int unused = 64 - 8 * (int)tw_type_size(constant->tensor.type);
    const uint64_t raised = constant->binding.bits << unused;
    const uint64_t natural = raised >> unused;
    const int64_t value = (int64_t)raised >> unused;
    /* Each is written so that #if can read it, and has the narrowest of C's types that holds it. */
    if (tw_is_unsigned(constant->tensor.type) || value >= 0)
        tw_print(text, "#define %s %" PRIu64 "%s\n", constant->name, natural, natural > INT64_MAX ? "u" : "");
    else
        tw_print(text, "#define %s (-%" PRId64 " - 1)\n", constant->name, ~value);
}

/* A literal of f64 for an f64, and otherwise of f32. Without a point, it is exact in every locale. */
static void print_float(const tw_value *constant, tw_text *text) {
    const double value = decode_f64(constant->tensor.type, constant->binding.bits);
    tw_print(text, "#define %s (%s", constant->name, signbit(value) ? "-" : "");
    if (isfinite(value)) {
        int exponent;
        const uint64_t digits = (uint64_t)ldexp(frexp(fabs(value), &exponent), DBL_MANT_DIG);
        tw_print(text, "0x%" PRIx64 "p%d%s)\n", digits, exponent - DBL_MANT_DIG,
                 constant->tensor.type == TW_F64 ? "" : "f");
    } else {
        tw_print(text, "%s)\n", isnan(value) ? "NAN" : "INFINITY");
    }
}

static void print_line_mark(const char *file, tw_text *text) {
    const size_t start = text->size + strlen("#line 1 \"");
    tw_print(text, "#line 1 \"%s\"\n", file);
    for (size_t i = start; !text->out_of_memory && i < text->size - 2; i++)
        if (text->data[i] == '"' || text->data[i] == '\\' || (unsigned char)text->data[i] < ' ')
            text->data[i] = '_';
}

static const char *kind_of(const tw_kernel_call *call, int index) {
    return call->base.values[index].is_scalar ? "scalar"
           : call->arrays[index].scheme.order ? "quantized"
                                              : "tensor";
}

/* Ends a function with the call of another. */
static void print_forwarding(const tw_kernel_call *call, const char *name, const char *shared,
                             tw_text *text) {
    tw_print(text, "%s(%s", name, shared);
    for (int i = 0; i < call->base.count; i++) tw_print(text, ", _A%d", i);
    tw_print(text, "); }\n");
}

/* These come before the user's text, which may hide the types' own names. */
static void name_types(const tw_kernel_call *call, tw_text *text) {
    for (int i = 0; i < call->base.count; i++) tw_print(text, "typedef %s _T%d;\n", kind_of(call, i), i);
}

/* The last function in the language, where a wrong parameter is found. Its names are ones that C reserves. */
static void print_call(const tw_kernel_call *call, tw_text *text) {
    tw_print(text, "\n\n#line 1 \"the call of %s with its inputs and outputs\"\n", call->args.name);
    tw_print(text, "FN void _Call(SHARED unsigned char *_Shared");
    for (int i = 0; i < call->base.count; i++) tw_print(text, ", _T%d _A%d", i, i);
    tw_print(text, ") { ");
    print_forwarding(call, call->args.name, "_Shared", text);
}

/* An extent or a stride for each axis up to the limit. The first is the launch's word number `at`. */
static void print_axes(int at, int rank, int rank_limit, int beyond, bool ends_in_1, tw_text *text) {
    tw_print(text, ", {");
    for (int i = 0; i < rank_limit; i++)
        i < rank - ends_in_1 ? tw_print(text, "tw_given.tw_at[%d], ", at + i)
                             : tw_print(text, "%d, ", i < rank ? 1 : beyond);
    tw_print(text, "}");
}

/* A function could fill a tensor only by a loop, and NVRTC would then learn its type too late to unroll by
 * it. */
static void print_argument(const tw_kernel_call *call, int index, int at, int rank_limit, tw_text *text) {
    const tw_array *array = &call->arrays[index];
    tw_print(text, "const %s _A%d = {", kind_of(call, index), index);
    if (call->base.values[index].is_scalar) {
        tw_print(text, "%d, (u64)tw_given.tw_at[%d]", array->type, at);
    } else {
        tw_print(text, "tw_buffer%d + tw_given.tw_at[%d], %d, %d", index, at, array->type, array->rank);
        print_axes(at + 1, array->rank, rank_limit, 1, false, text);
        print_axes(at + 1 + array->rank, array->rank, rank_limit, 0, tw_shows_unit_stride(call, array), text);
    }
    if (array->scheme.order) {
        const tw_text code = tw_scheme_code(&array->scheme);
        if (!code.out_of_memory) tw_print(text, ", %s, %d", code.data, array->transposed);
        text->out_of_memory |= code.out_of_memory;
        free(code.data);
    }
    tw_print(text, "};\n");
}

static void print_wrapper(const tw_kernel_call *call, const char *entry, int rank_limit, tw_text *text) {
    tw_print(text,
             "typedef struct tw_words { i64 tw_at[%d]; } tw_words;\n"
             "KERNEL(THREADS, 1) %s(FIRST_PARAMETER(tw_words, tw_given)",
             call->words, entry);
    for (int i = 0; i < call->base.count; i++)
        if (!call->base.values[i].is_scalar) tw_print(text, ", GLOBAL u8 *tw_buffer%d", i);
    tw_print(text, ") {\nTW_TAKE_SHARED\nTAKE_FIRST(tw_words, tw_given)\n");
    for (int i = 0, at = 0; i < call->base.count; at += tw_words_of(&call->arrays[i++]))
        print_argument(call, i, at, rank_limit, text);
    print_forwarding(call, TW_USERS_PREFIX "_Call", "TW_SHARED_ARGUMENTS", text);
}

static void define_codebooks(const tw_kernel_call *call, tw_text *text) {
    for (int i = 0; i < call->base.count && !text->size; i++)
        tw_define_codebooks(text, call->arrays[i].scheme, call->arrays[i].scheme);
}

tw_status tw_compile_variant(const tw_kernel_call *call, tw_variant *variant, const tw_module **module) {
    const tw_kernel_args *args = &call->args;
    int64_t rank_limit = 4;
    for (int i = 0; i < call->base.count; i++) rank_limit = tw_max(rank_limit, call->arrays[i].rank);
    char entry[sizeof "user_" + TW_MAX_KERNEL_NAME]; /* no compiler's name starts so, nor the library's */
    stpcpy(stpcpy(entry, "user_"), args->name);

    tw_text text = {0};
    define_codebooks(call, &text);
    tw_begin_users_code(&text, &variant->shape, (int)rank_limit);
    name_types(call, &text);
    for (const tw_value *at = variant->constants; at < variant->constants + variant->constant_count; at++)
        (tw_is_integer(at->tensor.type) ? print_integer : print_float)(at, &text);
    print_line_mark(args->file, &text);
    tw_append(&text, args->source, strlen(args->source));
    print_call(call, &text);
    tw_end_users_code(&text);
    print_wrapper(call, entry, (int)rank_limit, &text);
    const size_t bytes =
        (size_t)(call->words + call->base.count) * sizeof(int64_t); /* as if all had buffers */
    return tw_compile_text(call->gpu, &text, entry, bytes, &variant->shape, module);
}
