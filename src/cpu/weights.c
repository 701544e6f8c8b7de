/* Weights that are packed once. They take the layout in which the loops pack a left operand, which strides
 * can describe, so the result is an ordinary tensor and the search sees that it need not be packed again. */
#include <stdlib.h>

#include "core/types.h"
#include "core/value.h"
#include "cpu/pack.h"
#include "cpu/planes.h"

enum { CACHE_LINE = 64 };

typedef struct header {
    tw_tensor tensor;
    int64_t shape[TW_MAX_RANK], strides[TW_MAX_RANK];
    char room[]; /* for the data, which starts on a cache line */
} header;

static void copy_matrices(const tw_tensor *b, const tw_array *from, header *to) {
    const int k = b->rank - 2, n = b->rank - 1;
    const int64_t size = (int64_t)tw_type_size(b->type);
    const tw_type type = tw_storage_type(b->type);
    for (int64_t batch = 0; batch * from->shape[k] * from->shape[n] < from->count; batch++) {
        tw_plane source = {(char *)b->data + b->offset, from->strides[n] * size, from->strides[k] * size,
                           type};
        source.data += tw_offset(batch, k, from->shape, from->strides) * size;
        char *target = (char *)to->tensor.data + tw_offset(batch, k, to->shape, to->strides) * size;
        tw_copy_plane((tw_plane){target, to->strides[n] * size, size, type}, source, from->shape[n],
                      from->shape[k]);
    }
}

tw_status(tw_pack_weights)(const tw_tensor *b, tw_tensor **packed, tw_sizes sizes) {
    tw_held held;
    TW_TRY(tw_require("packed", packed));
    *packed = NULL;
    TW_TRY(tw_hold("b", b, sizes, NULL, &held));
    const tw_tensor own = held.value.tensor;
    const tw_array array = held.array;
    if (own.format) return tw_fail(TW_ERR_TYPE, "b is quantized, and so is packed already");
    if (own.rank < 2) return tw_fail(TW_ERR_SHAPE, "b has rank %d; weights need at least 2", own.rank);
    const int k = own.rank - 2, n = own.rank - 1;
    const int64_t size = (int64_t)tw_type_size(own.type),
                  lines = array.count ? array.count / array.shape[k] : 0;
    const int64_t pitch = lines ? tw_padded_pitch(array.shape[k] * size) : 0;
    header *made = lines <= TW_MAX_SIZE / tw_max(pitch, 1)
                       ? malloc(sizeof *made + CACHE_LINE + (size_t)(lines * pitch))
                       : NULL;
    if (!made) return tw_fail(TW_ERR_NO_MEMORY, "out of memory for %" PRId64 " packed columns of b", lines);
    *made = (header){.tensor = {.data = tw_align(made->room, CACHE_LINE),
                                .type = own.type,
                                .rank = own.rank,
                                .shape = made->shape,
                                .strides = made->strides}};
    int64_t stride = pitch / size;
    for (int axis = n; axis >= 0; axis--) {
        made->shape[axis] = array.shape[axis];
        made->strides[axis] = axis == k ? 1 : stride;
        if (axis != k) stride *= array.shape[axis];
    }
    copy_matrices(&own, &array, made);
    *packed = &made->tensor;
    return TW_OK;
}
