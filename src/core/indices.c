#include "core/indices.h"

#include "core/types.h"
#include "shared/codes.h"

/* The number of good indices before the first bad one, or before the end. */
FN int64_t count_good(tw_type type, const u8 *first, int64_t stride, int64_t count, int64_t rows) {
    int64_t i = 0;
    while (i < count && row_named(type, load_code(type, first, i * stride), rows) != BAD_ROW) i++;
    return i;
}

/* Searches the axes from `axis` on, and leaves `position` at what it finds. A scalar counts as one row. */
static const u8 *find_bad_index(const tw_array *indices, int axis, const u8 *at, int64_t rows,
                                int64_t *position) {
    const tw_type type = indices->type;
    const int64_t stride = indices->rank ? indices->strides[axis] : 0,
                  count = stride ? indices->shape[axis] : 1;
    if (axis + 1 >= indices->rank) {
        position[axis] = type == TW_I32   ? count_good(TW_I32, at, stride, count, rows)
                         : type == TW_I64 ? count_good(TW_I64, at, stride, count, rows)
                                          : count_good(type, at, stride, count, rows);
        return position[axis] < count ? at + position[axis] * stride * TYPE_BYTES(type) : NULL;
    }
    for (position[axis] = 0; position[axis] < count; position[axis]++) {
        const u8 *found = find_bad_index(indices, axis + 1, at + position[axis] * stride * TYPE_BYTES(type),
                                         rows, position);
        if (found) return found;
    }
    return NULL;
}

tw_status tw_check_indices(const tw_value *indices, int64_t rows, const char *owner, const char *noun) {
    tw_array array;
    TW_TRY(tw_elements_of(indices, &array));
    if (array.count == 0) return TW_OK;
    int64_t position[TW_MAX_RANK];
    const u8 *bad =
        find_bad_index(&array, 0, (const u8 *)indices->tensor.data + indices->tensor.offset, rows, position);
    if (!bad) return TW_OK;
    const int64_t index = decode_i64(array.type, load_code(array.type, bad, 0));
    const bool is_negative = index < 0 && !tw_is_unsigned(array.type);
    return tw_fail(TW_ERR_ARGUMENT,
                   "%s%s is %s%" PRIu64 "; it must be -1 or one of %s %" PRId64 " %s, from 0", indices->name,
                   array.rank ? tw_show_shape(array.rank, position).text : "", is_negative ? "-" : "",
                   is_negative ? -(uint64_t)index : (uint64_t)index, owner, rows, noun);
}
