#include "core/copy.h"

#include <stdlib.h>
#include <string.h>

static char *host_address(const tw_tensor *tensor) { return (char *)tensor->data + tensor->offset; }

tw_status tw_check_may_copy(tw_device *device, void *stream) {
    if (!tw_is_capturing(device, stream)) return TW_OK;
    return tw_fail(TW_ERR_UNSUPPORTED,
                   "host_memory is set, and such a call waits, so it cannot be captured in a graph");
}

tw_status tw_copy_in(tw_device *device, void *stream, const tw_tensor *tensor, tw_span span, void **buffer,
                     tw_address *copy) {
    const char *first = host_address(tensor) + span.begin;
    const size_t shift = (uintptr_t)first % 16, size = (size_t)(span.end - span.begin);
    TW_TRY(tw_allocate(device, stream, shift + size, buffer));
    *copy = (tw_address){*buffer, (int64_t)shift - span.begin};
    return tw_upload(device, stream, *buffer, shift, first, size);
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

tw_status tw_copy_out(tw_device *device, void *stream, const tw_tensor *tensor, tw_address copy) {
    tw_array array;
    TW_TRY(tw_check_tensor("an output", tensor, &array));
    const size_t size = (size_t)(array.span.end - array.span.begin),
                 shift = (size_t)(copy.offset + array.span.begin);
    char *to = host_address(tensor);
    if (size == (size_t)array.count * tw_type_size(array.type))
        return tw_download(device, stream, to + array.span.begin, copy.buffer, shift, size);
    char *span = malloc(size);
    if (!span) return tw_fail(TW_ERR_NO_MEMORY, "out of host memory for a copy of %zu bytes", size);
    const tw_status status = tw_download(device, stream, span, copy.buffer, shift, size);
    if (status == TW_OK) copy_elements(&array, 0, to, span - array.span.begin);
    free(span);
    return status;
}
