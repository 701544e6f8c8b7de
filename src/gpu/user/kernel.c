/* Wraps a user's function in a kernel, and launches that. kernels/user.h is the other side. */
#include "core/copy.h"
#include "core/stack.h"
#include "core/types.h"
#include "gpu/user/call.h"

static void print_constant(const tw_value *constant, tw_text *text) {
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

static void print_line_mark(const char *file, tw_text *text) {
    const size_t start = text->size + strlen("#line 1 \"");
    tw_print(text, "#line 1 \"%s\"\n", file);
    for (size_t i = start; !text->out_of_memory && i < text->size - 2; i++)
        if (text->data[i] == '"' || text->data[i] == '\\' || (unsigned char)text->data[i] < ' ')
            text->data[i] = '_';
}

static void print_wrapper(const tw_kernel_call *call, const char *entry, tw_text *text) {
    tw_print(text,
             "\n\n#line 1 \"the call of %s with its inputs and outputs\"\n"
             "typedef struct tw_words { i64 tw_at[%d]; } tw_words;\n"
             "KERNEL(THREADS, 1) %s(FIRST_PARAMETER(tw_words, tw_given)",
             call->args.name, call->words, entry);
    for (int i = 0; i < call->count; i++)
        if (!call->held[i].value.is_scalar) tw_print(text, ", GLOBAL u8 *tw_buffer%d", i);
    tw_print(text, ") {\n%s\nTAKE_FIRST(tw_words, tw_given)\n%s(tw_shared",
             call->shape.shared_bytes ? "SHARED_ARENA(tw_shared);" : "SHARED u8 *tw_shared = 0;",
             call->args.name);
    for (int i = 0, at = 0; i < call->count; at += tw_words_of(&call->held[i++])) {
        const tw_array *array = &call->held[i].array;
        if (call->held[i].value.is_scalar)
            tw_print(text, ", tw_scalar(%d, tw_given.tw_at[%d])", array->type, at);
        else
            tw_print(text, ", tw_tensor(%d, %d, tw_buffer%d, tw_given.tw_at + %d)", array->type, array->rank,
                     i, at);
    }
    tw_print(text, ");\n}\n");
}

static tw_status find_module(tw_kernel_call *call, const tw_module **module) {
    const tw_kernel_args *args = &call->args;
    int64_t rank_limit = 4;
    for (int i = 0; i < call->count; i++) rank_limit = tw_max(rank_limit, call->held[i].array.rank);
    char entry[TW_MAX_KERNEL_NAME + sizeof "_kernel"];
    memcpy(stpcpy(entry, args->name), "_kernel", sizeof "_kernel");

    tw_text text = tw_format(
        "#define THREADS %d\n#define SHARED_BYTES %d\n#define PLANE_SIZE %d\n#define TW_RANK_LIMIT %d\n"
        "#include \"user.h\"\n",
        args->threads, args->shared_bytes, call->gpu->chip.plane_size, (int)rank_limit);
    for (int i = 0; i < args->constant_count; i++) print_constant(&call->constants[i], &text);
    print_line_mark(args->file, &text);
    tw_append(&text, args->source, strlen(args->source));
    print_wrapper(call, entry, &text);
    const size_t bytes = (size_t)(call->words + call->count) * sizeof(int64_t); /* as if all had buffers */
    return tw_compile_text(call->gpu, &text, entry, bytes, &call->shape, module);
}

static tw_status launch(const tw_kernel_call *call, const tw_module *module) {
    int64_t words[TW_MAX_KERNEL_WORDS], *word = words;
    tw_arguments arguments;
    tw_start_arguments(&arguments, words, (size_t)call->words * sizeof *words);
    for (const tw_held *held = call->held; held < call->held + call->count; held++) {
        const tw_binding *binding = &held->value.binding;
        *word++ = held->value.is_scalar ? (int64_t)binding->bits : binding->address.offset;
        for (int i = 0; i < held->array.rank; i++) *word++ = held->array.shape[i];
        for (int i = 0; i < held->array.rank; i++) *word++ = held->array.strides[i];
        if (!held->value.is_scalar) tw_add_buffer(&arguments, &binding->address.buffer);
    }
    return tw_launch(call->gpu, module, &call->shape, &arguments, call->args.stream);
}

typedef struct request {
    const tw_kernel_args *args;
    tw_sizes sizes;
} request;

static tw_status compile_and_launch(void *context) {
    const request *given = context;
    tw_kernel_call call;
    const tw_module *module;
    TW_TRY(tw_read_kernel_call(given->args, given->sizes, &call));
    TW_TRY(find_module(&call, &module));
    if (!tw_has_blocks(&call.shape)) return TW_OK;
    if (!call.args.host_memory) return launch(&call, module);
    tw_copies copies = {.device = call.args.device, .stream = call.args.stream};
    for (int i = 0; i < call.count; i++) tw_copy_in(&copies, &call.held[i].value);
    return tw_end_copies(&copies, copies.status == TW_OK ? launch(&call, module) : copies.status);
}

tw_status(tw_kernel)(const tw_kernel_args *args, tw_sizes sizes) {
    return tw_on_own_stack(compile_and_launch, &(request){args, sizes});
}
