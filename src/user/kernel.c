/* Launches a user's kernel. */
#include "core/copy.h"
#include "core/stack.h"
#include "user/text.h"

static tw_status launch(const tw_kernel_call *call, const tw_launch_shape *shape, const tw_module *module) {
    int64_t words[TW_MAX_KERNEL_WORDS], *word = words;
    tw_arguments arguments;
    tw_start_arguments(&arguments, words, (size_t)call->words * sizeof *words);
    for (int index = 0; index < call->base.count; index++) {
        const tw_value *value = &call->base.values[index];
        const tw_array *array = &call->arrays[index];
        *word++ = value->is_scalar ? (int64_t)value->binding.bits : value->binding.address.offset;
        for (int i = 0; i < array->rank; i++) *word++ = array->shape[i];
        for (int i = 0; i < array->rank; i++) *word++ = array->strides[i];
        if (!value->is_scalar) tw_add_buffer(&arguments, &value->binding.address.buffer);
    }
    return tw_launch(call->gpu, module, shape, &arguments, call->args.stream);
}

typedef struct request {
    const tw_kernel_args *args;
    tw_sizes sizes;
} request;

static tw_status compile_and_launch(void *context) {
    const request *given = context;
    tw_kernel_call call;
    tw_variant variant;
    const tw_module *module;
    TW_TRY(tw_read_kernel_call(given->args, given->sizes, &call));
    TW_TRY(tw_read_variant(&call, given->sizes, &variant));
    TW_TRY(tw_compile_variant(&call, &variant, &module));
    if (!tw_has_blocks(&variant.shape)) return TW_OK;
    if (!call.args.host_memory) return launch(&call, &variant.shape, module);
    tw_copies copies = {.device = call.args.device, .stream = call.args.stream};
    for (int i = 0; i < call.base.count; i++) tw_copy_in(&copies, &call.base.values[i]);
    return tw_end_copies(&copies,
                         copies.status == TW_OK ? launch(&call, &variant.shape, module) : copies.status);
}

tw_status(tw_kernel)(const tw_kernel_args *args, tw_sizes sizes) {
    return tw_on_own_stack(compile_and_launch, &(request){args, sizes});
}
