/* Checks tw_take() and tw_put(), whose shape is that of the indices followed by that of a table's row. */
#include "core/types.h"
#include "ops/rows/rows.h"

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
