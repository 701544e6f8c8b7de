/* Makes a shape's axes a problem's n, the axes of its m, and loops. */
#include <stdlib.h>

#include "ops/rows/rows.h"

/* A problem is no larger unless it is one row. That bounds its scratch, and lets a GPU count rows in 32 bits.
 */
static const int64_t MOST_ROWS = 1 << 30, MOST_ELEMENTS = (int64_t)1 << 32;

static tw_loop axis_of(const tw_rows_lowering *lowering, int index) {
    tw_loop made = {lowering->shape[index]};
    for (int slot = 0; made.extent > 1 && slot < lowering->problem.view_count; slot++)
        made.strides[slot] = lowering->strides[slot][index];
    return made;
}

static bool carries_on(const tw_loop *inner, const tw_loop *outer) {
    for (int slot = 0; slot < TW_MAX_SLOTS; slot++)
        if ((uint64_t)outer->strides[slot] != (uint64_t)inner->extent * (uint64_t)inner->strides[slot])
            return false;
    return true;
}

/* Axes go by the strides of the table, or else the output. Those of the indices, along which a table has
 * none, come last and keep their order. */
static uint64_t order_of(const tw_rows_lowering *lowering, const tw_loop *axis) {
    return (uint64_t)llabs(axis->strides[lowering->problem.views[TW_A].is_indexed ? TW_A : TW_OUT]) - 1;
}

/* The axes other than n, in order, and merged where every view allows. */
static void list_axes(const tw_rows_lowering *lowering, tw_axes *list) {
    list->count = 0;
    for (int i = lowering->rank - 1; i >= 0; i--) {
        if (i == lowering->axis || lowering->shape[i] == 1) continue;
        const tw_loop added = axis_of(lowering, i);
        int place = list->count++;
        for (; place > 0 && order_of(lowering, &list->at[place - 1]) > order_of(lowering, &added); place--)
            list->at[place] = list->at[place - 1];
        list->at[place] = added;
    }
    int kept = 0;
    for (int i = 0; i < list->count; i++)
        if (kept > 0 && carries_on(&list->at[kept - 1], &list->at[i]))
            list->at[kept - 1].extent *= list->at[i].extent;
        else
            list->at[kept++] = list->at[i];
    list->count = kept;
}

/* If an input's neighbours lie along one of the rows' axes, that comes first, so that a tile can transpose
 * them. */
static void lead_with_inputs_axis(const tw_rows_lowering *lowering, tw_axes *rows) {
    for (int slot = TW_FIRST_INPUT; slot < lowering->problem.view_count; slot++) {
        if (lowering->problem.views[slot].is_coordinate ||
            lowering->arrays[slot].count < lowering->arrays[TW_OUT].count)
            continue;
        for (int i = 0; i < rows->count; i++) {
            const tw_loop leader = rows->at[i];
            if (leader.strides[slot] != 1) continue;
            memmove(rows->at + 1, rows->at, (size_t)i * sizeof leader);
            rows->at[0] = leader;
            return;
        }
    }
}

/* The first `inner` of `rows` are m, and the rest are loops. The problem starts `skipped` along the last of
 * m. */
static tw_status emit(tw_rows_lowering *lowering, const tw_loop *cols, const tw_axes *given, int inner,
                      int64_t skipped, tw_problem_sink *sink, void *context) {
    tw_problem *problem = &lowering->problem;
    tw_placement *placement = &lowering->placement;
    tw_axes rows = *given; /* whose loops come to count bytes */
    for (int i = 0; i < TW_BATCH_AXES; i++) problem->batch_axes[i] = 1;
    for (int i = 0; i < TW_AXES; i++)
        problem->m_axes[i] = i < inner ? rows.at[i].extent : 1, problem->k_axes[i] = i > 0;
    problem->batches = 1, problem->m = tw_product(TW_AXES, problem->m_axes), problem->n = cols->extent;
    placement->loops = rows.at + inner, placement->loop_count = rows.count - inner;
    for (int slot = 0; slot < problem->view_count; slot++) {
        tw_view *view = &problem->views[slot];
        if (!view->type || view->scheme.order) continue;
        const int64_t size = view->is_coordinate ? 1 : (int64_t)tw_type_size(view->type);
        int64_t moves = placement->offsets[slot] =
            skipped ? skipped * rows.at[inner - 1].strides[slot] * size : 0;
        for (int i = 0; i < placement->loop_count; i++) moves |= placement->loops[i].strides[slot] *= size;
        for (int i = 0; i < TW_AXES; i++)
            view->row[i] = problem->m_axes[i] > 1 ? rows.at[i].strides[slot] : 0;
        view->col[0] = cols->strides[slot];
        if (!view->is_coordinate)
            view->alignment =
                (uint16_t)tw_alignment(lowering->call->values[placement->sources[slot]].alignment | moves);
    }
    return sink(context, problem, placement);
}

tw_status tw_emit_rows(tw_rows_lowering *lowering, tw_problem_sink *sink, void *context) {
    tw_axes *rows = &lowering->rows;
    list_axes(lowering, rows);
    tw_loop cols = {1};
    if (lowering->axis != TW_ANY_AXIS) {
        cols = axis_of(lowering, lowering->axis);
    } else if (rows->count > 0 && order_of(lowering, rows->at) != UINT64_MAX) {
        cols = rows->at[0];
        memmove(rows->at, rows->at + 1, (size_t)--rows->count * sizeof *rows->at);
        lead_with_inputs_axis(lowering, rows);
    }
    int inner = 0;
    const bool puts = lowering->problem.kind == TW_PUTTING;
    int64_t room = puts ? MOST_ROWS : tw_min(MOST_ROWS, MOST_ELEMENTS / tw_max(cols.extent, 1));
    for (int i = 0; i < rows->count; i++)
        if (rows->at[i].extent == 0) return TW_OK;
    for (; inner < rows->count && inner < TW_AXES && rows->at[inner].extent <= room; inner++)
        room /= rows->at[inner].extent;
    /* Rows are put in their order, which only a cut of the last axis keeps. */
    if (inner == rows->count || inner == TW_AXES || room < 2 || (puts && inner + 1 < rows->count))
        return emit(lowering, &cols, rows, inner, 0, sink, context);

    /* The next axis is cut into a loop over whole pieces, and a second problem for what is left. */
    const int64_t extent = rows->at[inner].extent, left = extent % room;
    tw_axes whole = *rows;
    whole.at[inner].extent = room, whole.at[whole.count] = (tw_loop){extent / room};
    for (int slot = 0; slot < TW_MAX_SLOTS; slot++)
        whole.at[whole.count].strides[slot] = room * rows->at[inner].strides[slot];
    whole.count++;
    TW_TRY(emit(lowering, &cols, &whole, inner + 1, 0, sink, context));
    rows->at[inner].extent = left;
    return left ? emit(lowering, &cols, rows, inner + 1, extent - left, sink, context) : TW_OK;
}
