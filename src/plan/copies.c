/* Running on a device with tensors that are on the host. A tensor's whole span is copied, so that the copy
 * has the strides and the alignment that were planned for. */
#include <stdlib.h>
#include <string.h>

#include "plan/plan.h"

static char *host_address(const tw_call *call, int index) {
    return (char *)call->values[index].tensor.data + call->values[index].tensor.offset;
}

/* `bindings` start empty. An input that is an output shares its copy. */
static tw_status copy_in(const tw_call *call, int index, tw_span span, tw_binding *bindings, void **buffer) {
    const tw_args *args = &call->args;
    if (call->values[index].is_scalar) bindings[index] = call->bindings[index];
    if (span.begin == span.end) return TW_OK;
    const int output = index >= TW_FIRST_INPUT ? tw_output_behind(call, index) : 0;
    if (output) {
        bindings[index] = bindings[output];
        return TW_OK;
    }
    const char *first = host_address(call, index) + span.begin;
    const size_t shift = (uintptr_t)first % 16, size = (size_t)(span.end - span.begin);
    TW_TRY(tw_allocate(args->device, args->stream, shift + size, buffer));
    bindings[index].address = (tw_address){*buffer, (int64_t)shift - span.begin};
    return tw_upload(args->device, args->stream, *buffer, shift, first, size);
}

static void copy_elements(const tw_array *array, int axis, char *to, const char *from) {
    const size_t size = tw_type_size(array->type);
    if (axis == array->rank) {
        memcpy(to, from, size);
        return;
    }
    const int64_t stride = array->strides[axis] * (int64_t)size;
    for (int64_t i = 0; i < array->shape[axis]; i++)
        copy_elements(array, axis + 1, to + i * stride, from + i * stride);
}

/* What lies between an output's elements may be another output's or another thread's, and is not written. */
static tw_status copy_out(const tw_call *call, int index, tw_address from) {
    const tw_args *args = &call->args;
    tw_array array;
    TW_TRY(tw_check_tensor(call->values[index].name, &call->values[index].tensor, &array));
    const size_t size = (size_t)(array.span.end - array.span.begin),
                 shift = (size_t)(from.offset + array.span.begin);
    char *to = host_address(call, index);
    if (size == (size_t)array.count * tw_type_size(array.type))
        return tw_download(args->device, args->stream, to + array.span.begin, from.buffer, shift, size);
    char *span = malloc(size);
    if (!span) return tw_fail(TW_ERR_NO_MEMORY, "out of host memory for a copy of %zu bytes", size);
    const tw_status status = tw_download(args->device, args->stream, span, from.buffer, shift, size);
    if (status == TW_OK) copy_elements(&array, 0, to, span - array.span.begin);
    free(span);
    return status;
}

static tw_status copy_and_run(const tw_plan *plan, const tw_call *call, void **buffers) {
    tw_binding bindings[TW_MAX_SLOTS] = {0};
    for (int i = 0; i < call->count; i++)
        if (call->values[i].name) TW_TRY(copy_in(call, i, plan->footprint.spans[i], bindings, &buffers[i]));
    TW_TRY(tw_run_parts(plan, &call->args, bindings));
    TW_TRY(tw_synchronize(call->args.device, call->args.stream));
    for (int i = TW_OUT; i <= TW_OUT2; i++)
        if (call->values[i].name) TW_TRY(copy_out(call, i, bindings[i].address));
    return TW_OK;
}

tw_status tw_run_on_copies(const tw_plan *plan, const tw_call *call) {
    const tw_args *args = &call->args;
    if (plan->part_count == 0) return TW_OK;
    if (tw_is_capturing(args->device, args->stream))
        return tw_fail(TW_ERR_UNSUPPORTED,
                       "host_memory is set, and such a call waits, so it cannot be captured in a graph");
    void *buffers[TW_MAX_SLOTS] = {0};
    const tw_status status = copy_and_run(plan, call, buffers);
    for (int i = 0; i < call->count; i++) tw_release(args->device, args->stream, buffers[i]);
    return status;
}
