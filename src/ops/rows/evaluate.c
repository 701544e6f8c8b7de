/* Checks tw_evaluate()'s expressions and shapes. */
#include "core/types.h"
#include "expr/expr.h"
#include "expr/rounds.h"
#include "ops/rows/rows.h"

/* ---- Shapes ---- */

/* Widens the lowering's shape to take in that of `array`. */
static bool broadcast_with(tw_rows_lowering *lowering, const tw_array *array) {
    int64_t *shape = lowering->shape;
    const int added = (int)tw_max(array->rank - lowering->rank, 0),
              first = lowering->rank + added - array->rank;
    for (int i = added; i < array->rank; i++)
        if (array->shape[i] != 1 && shape[first + i - added] != 1 &&
            shape[first + i - added] != array->shape[i])
            return false;
    memmove(shape + added, shape, (size_t)lowering->rank * sizeof *shape);
    lowering->rank += added;
    for (int i = 0; i < array->rank; i++)
        if (i < added || array->shape[i] != 1) shape[first + i] = array->shape[i];
    return true;
}

/* Gives a slot the strides of an array that broadcasts to the shape. */
static void take_strides(tw_rows_lowering *lowering, int slot, const tw_array *array) {
    memcpy(lowering->strides[slot] + lowering->rank - array->rank, array->strides,
           (size_t)array->rank * sizeof(int64_t));
}

/* ---- Expressions ---- */

static tw_status add_slot(tw_rows_lowering *lowering, tw_view view, int source, int *slot) {
    if (lowering->problem.view_count == TW_MAX_SLOTS)
        return tw_fail(TW_ERR_EXPRESSION, "there are more than %d inputs, counting row and col",
                       TW_MAX_INPUTS);
    *slot = lowering->problem.view_count++;
    lowering->problem.views[*slot] = view, lowering->placement.sources[*slot] = source;
    return TW_OK;
}

/* An input's slot is its value's number. Shapes meet as inputs are named, so that an error can point at one.
 */
static tw_status use_input(void *context, int input, int *slot) {
    tw_rows_lowering *lowering = context;
    const tw_array *array = &lowering->arrays[ *slot = TW_FIRST_INPUT + input];
    const tw_value *value = &lowering->call->values[*slot];
    lowering->problem.views[*slot] =
        (tw_view){.type = tw_storage_type(array->type),
                  .is_scalar = value->is_scalar || array->count == 0}; /* which is never read */
    if (broadcast_with(lowering, array)) return TW_OK;
    return tw_fail(TW_ERR_SHAPE,
                   "%s is %s, which does not broadcast with %s, the shape of the inputs before it",
                   value->name, TW_SHAPE(array), TW_SHAPE(lowering));
}

static tw_status parse(tw_rows_lowering *lowering, bool is_empty) {
    const tw_call *call = lowering->call;
    const char *names[TW_MAX_INPUTS], *texts[] = {lowering->args->expression, lowering->args->expression2};
    const int count = call->count - TW_FIRST_INPUT;
    for (int i = 0; i < count; i++) names[i] = call->values[TW_FIRST_INPUT + i].name;
    TW_TRY(tw_check_input_names(names, count));
    tw_scope scopes[2];
    for (int i = 0; i < 2; i++)
        scopes[i] = (tw_scope){i ? "expression2" : "expression",
                               .stored_type = lowering->problem.views[TW_OUT + i].type,
                               .has_coordinates = true,
                               count,
                               names,
                               use_input,
                               lowering};
    lowering->problem.node_count = 0;
    TW_TRY(tw_expr_parse_rows(texts[1] ? 2 : 1, texts, scopes, is_empty, &lowering->problem));
    return tw_check_inputs_used(call, &lowering->problem, &lowering->placement, "an expression");
}

/* `row` and `col` count along the last two axes, wherever those end up. They become views without memory. */
static tw_status add_coordinates(tw_rows_lowering *lowering) {
    tw_problem *problem = &lowering->problem;
    int slots[2] = {0, 0};
    for (tw_node *node = problem->nodes; node < problem->nodes + problem->node_count; node++) {
        if (node->op != TW_OP_ROW && node->op != TW_OP_COL) continue;
        int *slot = &slots[node->op == TW_OP_ROW];
        if (!*slot) TW_TRY(add_slot(lowering, (tw_view){TW_I64, .is_coordinate = true}, TW_A, slot));
        node->op = TW_OP_INPUT, node->value = (uint64_t)*slot;
    }
    for (int from_end = 0; from_end < 2 && from_end < lowering->rank; from_end++)
        if (slots[from_end]) lowering->strides[slots[from_end]][lowering->rank - 1 - from_end] = 1;
    return TW_OK;
}

/* ---- Results ---- */

/* That of the tensors of floats among the inputs, or TW_NONE if there are none. */
static tw_type common_float(const tw_rows_lowering *lowering) {
    tw_type common = TW_NONE;
    for (int i = TW_FIRST_INPUT; i < lowering->call->count; i++) {
        const tw_type type = tw_storage_type(lowering->arrays[i].type);
        if (lowering->call->values[i].is_scalar || !tw_is_float(type)) continue;
        common = !common || common == type ? type : tw_result_type(common, type);
    }
    return common;
}

static tw_type usual_type(const tw_rows_lowering *lowering, const tw_node *result) {
    const tw_view *read = result->op == TW_OP_INPUT ? &lowering->problem.views[result->value] : NULL;
    if (read && !read->is_scalar) return read->type;
    if (tw_is_integer(result->type)) return TW_I64;
    return common_float(lowering) ? common_float(lowering) : TW_F32;
}

/* A bit for each slot that runs the whole length of the axis. */
static uint64_t varying_slots(const tw_rows_lowering *lowering) {
    uint64_t slots = 0;
    for (int slot = TW_FIRST_INPUT; slot < lowering->problem.view_count; slot++) {
        const tw_array *array = &lowering->arrays[slot];
        const int own = lowering->axis - (lowering->rank - array->rank);
        const bool varies = lowering->problem.views[slot].is_coordinate
                                ? lowering->strides[slot][lowering->axis]
                                : own >= 0 && array->shape[own] == lowering->shape[lowering->axis];
        slots |= (uint64_t)varies << slot;
    }
    return slots;
}

/* A bit for each input whose elements are each used in several places. */
static uint64_t broadcast_inputs(const tw_rows_lowering *lowering) {
    const int64_t count = tw_product(lowering->rank, lowering->shape);
    uint64_t slots = 0;
    for (int slot = TW_FIRST_INPUT; slot < lowering->call->count; slot++)
        slots |= (uint64_t)(lowering->arrays[slot].count != count) << slot;
    return slots;
}

/* The axis that a reduced output lacks is put back, with extent 1. */
static tw_array with_axis(tw_array array, int axis) {
    for (int i = array.rank++; i > axis; i--)
        array.shape[i] = array.shape[i - 1], array.strides[i] = array.strides[i - 1];
    array.shape[axis] = 1, array.strides[axis] = 0;
    return array;
}

static tw_status lay_out_output(tw_rows_lowering *lowering, int slot, bool is_reduced) {
    const int axis = lowering->axis;
    tw_array *result = &lowering->results[slot - TW_OUT], given = lowering->arrays[slot];
    result->type = usual_type(lowering, &lowering->problem.nodes[tw_result_node(&lowering->problem, slot)]);
    for (int i = 0; i < lowering->rank; i++)
        if (!is_reduced || i != axis) result->shape[result->rank++] = lowering->shape[i];
    if (!given.type) return TW_OK;
    if (is_reduced && given.rank == result->rank) given = with_axis(given, axis);
    const tw_array wanted = is_reduced ? with_axis(*result, axis) : *result;
    if (!tw_same_shape(&given, &wanted))
        return tw_fail(TW_ERR_SHAPE, "%s is %s; the result is %s", lowering->call->values[slot].name,
                       TW_SHAPE(&lowering->arrays[slot]), TW_SHAPE(result));
    take_strides(lowering, slot, &given);
    return TW_OK;
}

/* Of empty rows, only an output that is reduced has anything to be written. */
static void drop_empty_output(tw_rows_lowering *lowering) {
    tw_problem *problem = &lowering->problem;
    if (lowering->arrays[TW_OUT].count && lowering->arrays[TW_OUT2].count) return;
    if (lowering->arrays[TW_OUT2].count) {
        problem->views[TW_OUT] = problem->views[TW_OUT2], problem->exprs[TW_OUT] = problem->exprs[TW_OUT2];
        memcpy(lowering->strides[TW_OUT], lowering->strides[TW_OUT2], sizeof *lowering->strides);
        lowering->placement.sources[TW_OUT] = TW_OUT2;
    }
    problem->views[TW_OUT2].type = TW_NONE, problem->exprs[TW_OUT2].count = 0;
}

static tw_status check_size(const tw_rows_lowering *lowering) {
    double count = 1;
    for (int i = 0; i < lowering->rank; i++) count *= (double)tw_max(lowering->shape[i], 1);
    return count <= (double)TW_MAX_SIZE
               ? TW_OK
               : tw_fail(TW_ERR_SHAPE, "the inputs broadcast to %s; the limit is 2^56 elements",
                         TW_SHAPE(lowering));
}

/* Reductions fix the shape and the axis. Without them, the inputs also broadcast to the outputs. */
static tw_status find_shape(tw_rows_lowering *lowering, bool reduces) {
    for (int slot = TW_OUT; !reduces && slot <= TW_OUT2; slot++)
        (void)broadcast_with(lowering, &lowering->arrays[slot]);
    TW_TRY(check_size(lowering));
    if (reduces || (lowering->args->axis && *lowering->args->axis != -1))
        TW_TRY(tw_find_axis(lowering, lowering->rank, &lowering->axis));
    if (!reduces) lowering->axis = TW_ANY_AXIS;
    return reduces && lowering->shape[lowering->axis] == 0 ? parse(lowering, true) : TW_OK;
}

tw_status tw_lay_out_evaluation(tw_rows_lowering *lowering) {
    const tw_call *call = lowering->call;
    tw_problem *problem = &lowering->problem;
    TW_TRY(tw_require("expression", lowering->args->expression));
    if (lowering->args->out2) TW_TRY(tw_require("expression2", lowering->args->expression2));
    problem->kind = TW_EVALUATION, problem->sum_type = TW_F32, problem->view_count = call->count;
    for (int i = TW_OUT; i < call->count; i++) {
        lowering->placement.sources[i] = i;
        if (i <= TW_OUT2) problem->views[i].type = tw_storage_type(lowering->arrays[i].type);
        if (tw_is_tensor(&call->values[i]) && lowering->arrays[i].type == TW_F64) problem->sum_type = TW_F64;
    }
    TW_TRY(parse(lowering, false));
    bool reduces = false;
    for (int i = 0; i < problem->node_count; i++) reduces |= tw_op_reduces(problem->nodes[i].op);
    problem->batch_invariant = reduces;
    TW_TRY(find_shape(lowering, reduces));
    for (int slot = TW_FIRST_INPUT; slot < call->count; slot++)
        take_strides(lowering, slot, &lowering->arrays[slot]);
    TW_TRY(add_coordinates(lowering));

    tw_rounds rounds;
    tw_find_rounds(problem, &rounds);
    const uint64_t varying = reduces ? varying_slots(lowering) : 0;
    lowering->kept_apart = broadcast_inputs(lowering);
    for (int slot = TW_OUT; slot <= (lowering->args->expression2 ? TW_OUT2 : TW_OUT); slot++)
        TW_TRY(lay_out_output(lowering, slot,
                              reduces && !(rounds.reads[tw_result_node(problem, slot)] & varying)));
    drop_empty_output(lowering);
    return TW_OK;
}
