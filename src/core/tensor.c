#include "core/tensor.h"

#include <stdio.h>
#include <string.h>

#include "core/types.h"

tw_shape_text tw_show_shape(int rank, const int64_t *shape) {
    tw_shape_text shown = {"["};
    size_t at = 1;
    for (int i = 0; i < rank; i++)
        at +=
            (size_t)snprintf(shown.text + at, sizeof shown.text - at, "%s%" PRId64, i ? ", " : "", shape[i]);
    shown.text[at] = ']';
    return shown;
}

bool tw_same_shape(const tw_array *x, const tw_array *y) {
    return x->rank == y->rank && memcmp(x->shape, y->shape, (size_t)x->rank * sizeof *x->shape) == 0;
}

/* Also gives the array the strides of a contiguous one. Extents of 0 do not excuse the others
 * from the limit. */
static tw_status check_shape(const char *name, const tw_tensor *tensor, tw_array *array) {
    int64_t inside = 1;
    array->count = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        const int64_t extent = array->shape[i] = tensor->shape[i];
        array->strides[i] = inside;
        if (extent < 0)
            return tw_fail(TW_ERR_SHAPE, "%s is %s; extents must be at least 0", name, TW_SHAPE(tensor));
        if (__builtin_mul_overflow(inside, tw_max(extent, 1), &inside) || inside > TW_MAX_SIZE)
            return tw_fail(TW_ERR_SHAPE, "%s is %s, which is too large: the limit is 2^56 elements", name,
                           TW_SHAPE(tensor));
        array->count *= extent;
    }
    return TW_OK;
}

/* False if the span would be too large. */
static bool measure_span(tw_array *array) {
    const int64_t size = (int64_t)tw_type_size(array->type);
    array->span = (tw_span){0, array->count ? size : 0};
    for (int i = 0; i < array->rank; i++) {
        int64_t reach;
        if (__builtin_mul_overflow(array->strides[i], (array->shape[i] - 1) * size, &reach)) return false;
        if (reach < -TW_MAX_SIZE || reach > TW_MAX_SIZE) return false;
        *(reach < 0 ? &array->span.begin : &array->span.end) += reach;
    }
    return array->span.end - array->span.begin <= TW_MAX_SIZE;
}

tw_status tw_check_tensor(const char *name, const tw_tensor *tensor, tw_array *array) {
    if (tensor->format)
        return tw_fail(TW_ERR_TYPE,
                       "%s is quantized; only a and b of a matrix product may be, and the table of take",
                       name);
    if (tensor->transposed)
        return tw_fail(TW_ERR_ARGUMENT, "%s sets transposed, which is for quantized tensors; use strides",
                       name);
    if (!tw_is_type(tensor->type))
        return tw_fail(TW_ERR_TYPE, "%s has type %d; it must be a tw_type from TW_F16 to TW_U64", name,
                       (int)tensor->type);
    TW_TRY(tw_check_rank(name, tensor));
    array->type = tensor->type;
    array->rank = tensor->rank;
    array->scheme = (tw_scheme){0};
    array->transposed = false;
    TW_TRY(check_shape(name, tensor, array));
    for (int i = 0; i < array->rank; i++) {
        if (tensor->strides) array->strides[i] = tensor->strides[i];
        if (array->count == 0 || array->shape[i] == 1) array->strides[i] = 0;
    }
    if (measure_span(array)) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s is %s with strides %s, which is too large: the limit is 2^56 bytes",
                   name, TW_SHAPE(array), TW_STRIDES(array));
}
