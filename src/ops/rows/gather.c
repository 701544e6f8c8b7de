/* Checks tw_take() and tw_put(), whose shape is that of the indices followed by that of a table's row. */
#include "core/types.h"
#include "ops/rows/rows.h"
#include "shared/codes.h"

static tw_status check_table_and_indices(const tw_array *table, const tw_array *indices) {
    if (!tw_is_integer(indices->type))
        return tw_fail(TW_ERR_TYPE, "indices is %s; it must have an integer type",
                       tw_type_name(indices->type));
    if (table->rank == 0)
        return tw_fail(TW_ERR_SHAPE, "table is []; it needs an axis for the indices to pick from");
    if (table->scheme.order && table->rank != 2)
        return tw_fail(TW_ERR_SHAPE, "table is %s; a quantized table must have two axes", TW_SHAPE(table));
    if (indices->rank + table->rank - 1 > TW_MAX_RANK)
        return tw_fail(TW_ERR_SHAPE,
                       "indices is %s and table is %s; the rows that they pick would have more than %d axes",
                       TW_SHAPE(indices), TW_SHAPE(table), TW_MAX_RANK);
    return TW_OK;
}

/* Lays out the indices, and the table in `slot`. `picked` gets the rows' usual type and their shape. */
static tw_status lay_out_table(tw_rows_lowering *lowering, int slot, tw_array *picked) {
    const tw_array *table = &lowering->arrays[slot], *indices = &lowering->arrays[TW_B];
    TW_TRY(check_table_and_indices(table, indices));
    lowering->rank = indices->rank + table->rank - 1, lowering->axis = TW_ANY_AXIS;
    for (int i = 0; i < indices->rank; i++)
        lowering->shape[i] = indices->shape[i], lowering->strides[TW_B][i] = indices->strides[i];
    for (int i = indices->rank, own = 1; own < table->rank; i++, own++)
        lowering->shape[i] = table->shape[own], lowering->strides[slot][i] = table->strides[own];

    tw_view *views = lowering->problem.views;
    lowering->problem.sum_type = TW_F32;
    for (int i = TW_A; i <= TW_OUT; i++) views[i].type = tw_storage_type(lowering->arrays[i].type);
    views[slot].is_indexed = true, views[slot].scheme = table->scheme;
    views[slot].table_rows = table->shape[0], views[slot].table_stride = table->strides[0];
    if (table->scheme.order) views[slot].col[0] = table->strides[1];
    const tw_tensor rows = {.type = table->scheme.order ? TW_F32 : views[slot].type,
                            .rank = lowering->rank,
                            .shape = lowering->shape};
    return tw_check_tensor("table[indices]", &rows, picked);
}

tw_status tw_lay_out_taking(tw_rows_lowering *lowering) {
    const tw_array *out = &lowering->arrays[TW_OUT], *result = &lowering->results[0];
    lowering->problem.kind = TW_TAKING;
    TW_TRY(lay_out_table(lowering, TW_A, &lowering->results[0]));
    if (out->type && !tw_same_shape(out, result))
        return tw_fail(TW_ERR_SHAPE, "out is %s; the result is %s", TW_SHAPE(out), TW_SHAPE(result));
    memcpy(lowering->strides[TW_OUT], out->strides, sizeof out->strides);
    return TW_OK;
}

tw_status tw_lay_out_putting(tw_rows_lowering *lowering) {
    const tw_array *x = &lowering->arrays[TW_A];
    tw_array picked;
    lowering->problem.kind = TW_PUTTING;
    TW_TRY(lay_out_table(lowering, TW_OUT, &picked));
    lowering->results[0] = lowering->arrays[TW_OUT];
    for (int i = 0, along = picked.rank - x->rank; i < x->rank; i++, along++) {
        if (along < 0 || (x->shape[i] != 1 && x->shape[i] != picked.shape[along]))
            return tw_fail(TW_ERR_SHAPE,
                           "x is %s, which does not broadcast to %s, the shape of table[indices]",
                           TW_SHAPE(x), TW_SHAPE(&picked));
        lowering->strides[TW_A][along] = x->strides[i];
    }
    return TW_OK;
}

/* ---- The indices' values ---- */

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

tw_status tw_check_indices(const tw_value *indices, int64_t rows) {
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
                   "indices%s is %s%" PRIu64 "; it must be -1 or one of the table's %" PRId64 " rows, from 0",
                   array.rank ? tw_show_shape(array.rank, position).text : "", is_negative ? "-" : "",
                   is_negative ? -(uint64_t)index : (uint64_t)index, rows);
}
