#include "array.h"

#include <stdlib.h>
#include <string.h>

/* The axis that is `depth` places from the fastest. */
static int axis_at(axis_order order, int rank, int depth) {
    if (order == COLUMN_MAJOR) return depth;
    if (order == TRANSPOSED && rank >= 2 && depth < 2) return rank - 2 + depth;
    if (order == CHANNELS_LAST && depth < rank - 1) return depth == 0 ? 1 : rank - depth;
    return rank - 1 - depth;
}

bool lay_out(array *x, axis_order order, const char *name) {
    const int64_t element = (int64_t)tw_type_size(x->tensor.type);
    int64_t bytes = element;
    bool empty = false;
    for (int depth = 0; depth < x->tensor.rank; depth++) {
        const int axis = axis_at(order, x->tensor.rank, depth);
        x->strides[axis] = bytes / element;
        empty |= x->shape[axis] == 0;
        if (x->shape[axis] > 0 && __builtin_mul_overflow(bytes, x->shape[axis], &bytes))
            return FAIL("%s: its shape is too large to address", name);
    }
    x->size = empty ? 0 : (size_t)bytes;
    x->tensor.shape = x->shape;
    x->tensor.strides = x->strides;
    return true;
}

bool lay_out_quantized(array *x, const char *name) {
    x->tensor.format = x->format, x->tensor.shape = x->shape;
    if (tw_quantized_size(&x->tensor, &x->size) != TW_OK) return FAIL("%s: %s", name, tw_last_error());
    x->tensor.size = x->size;
    return true;
}

bool allocate_host(array *x, const char *name) {
    enum { CACHE_LINE = 64 };
    x->host = aligned_alloc(CACHE_LINE, (x->size / CACHE_LINE + 1) * CACHE_LINE);
    return x->host || FAIL("%s: there is no memory for its %zu bytes", name, x->size);
}

tw_type type_named(const char *name, size_t length) {
    for (tw_type type = TW_NONE + 1; tw_type_name(type); type++)
        if (strlen(tw_type_name(type)) == length && strncmp(tw_type_name(type), name, length) == 0)
            return type;
    return TW_NONE;
}
