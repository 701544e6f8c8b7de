/* Checks tw_top_k(). */
#include "core/types.h"
#include "ops/rows/rows.h"
#include "shared/numbers.h"

static tw_status check_index_type(tw_type type, int64_t length) {
    if (!tw_is_integer(type))
        return tw_fail(TW_ERR_TYPE, "out2 is %s; it takes indices, so it must have an integer type",
                       tw_type_name(type));
    if (length > 0 && (uint64_t)length - 1 > greatest_integer(type))
        return tw_fail(TW_ERR_TYPE, "out2 is %s, which cannot hold the indices of a row of %" PRId64,
                       tw_type_name(type), length);
    return TW_OK;
}

static tw_status lay_out_output(tw_rows_lowering *lowering, int slot, tw_type usual) {
    const tw_array *given = &lowering->arrays[slot];
    tw_array *result = &lowering->results[slot - TW_OUT];
    *result = (tw_array){usual, lowering->rank};
    memcpy(result->shape, lowering->shape, sizeof result->shape);
    result->shape[lowering->axis] = lowering->problem.k;
    if (!given->type || tw_same_shape(given, result)) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s is %s; the result is %s", lowering->call->values[slot].name,
                   TW_SHAPE(given), TW_SHAPE(result));
}

tw_status tw_lay_out_selection(tw_rows_lowering *lowering) {
    const tw_array *arrays = lowering->arrays, *x = &arrays[TW_A];
    tw_problem *problem = &lowering->problem;
    TW_TRY(tw_find_axis(lowering, x->rank, &lowering->axis));
    const int k = lowering->args->k;
    const int64_t length = x->shape[lowering->axis];
    if (k < 0 || k > TW_MOST_SELECTED)
        return tw_fail(TW_ERR_ARGUMENT, "k is %d; it must be 0 to %d", k, TW_MOST_SELECTED);
    if (k > length)
        return tw_fail(TW_ERR_SHAPE, "k is %d, and x is %s, whose rows along axis %d have only %" PRId64, k,
                       TW_SHAPE(x), lowering->axis, length);
    if (arrays[TW_OUT2].type) TW_TRY(check_index_type(arrays[TW_OUT2].type, length));

    problem->kind = TW_SELECTION, problem->sum_type = TW_F32, problem->k = k;
    lowering->rank = x->rank;
    memcpy(lowering->shape, x->shape, sizeof x->shape);
    for (int slot = TW_A; slot <= TW_OUT2; slot++) {
        problem->views[slot].type = tw_storage_type(arrays[slot].type);
        memcpy(lowering->strides[slot], arrays[slot].strides, sizeof x->strides);
    }
    TW_TRY(lay_out_output(lowering, TW_OUT, problem->views[TW_A].type));
    return lay_out_output(lowering, TW_OUT2, length - 1 > INT32_MAX ? TW_I64 : TW_I32);
}
