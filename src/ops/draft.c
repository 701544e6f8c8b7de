#include "ops/draft.h"

#include <string.h>

#include "expr/expr.h"

void tw_draft_begin(tw_draft *draft) {
    tw_problem *problem = &draft->problem;
    for (int i = 0; i < TW_BATCH_AXES; i++) problem->batch_axes[i] = 1;
    for (int i = 0; i < TW_AXES; i++) problem->m_axes[i] = problem->k_axes[i] = 1;
    problem->n = 1;
    problem->windowed = false;
    memset(problem->window, 0, sizeof problem->window);
    for (int slot = 0; slot < problem->view_count; slot++) {
        tw_view *view = &problem->views[slot];
        *view = (tw_view){.type = view->type, .is_scalar = view->is_scalar, .scheme = view->scheme};
        draft->placement.offsets[slot] = 0;
    }
    draft->placement.loops = draft->loops;
    draft->placement.loop_count = 0;
}

tw_loop *tw_draft_loop(tw_draft *draft, int64_t extent) {
    tw_loop *loop = &draft->loops[draft->placement.loop_count++];
    *loop = (tw_loop){.extent = extent};
    return loop;
}

static bool carries_on(const tw_draft *draft, const tw_loop *inner, const tw_loop *outer) {
    for (int slot = 0; slot < draft->problem.view_count; slot++)
        if (outer->strides[slot] != inner->extent * inner->strides[slot]) return false;
    return true;
}

/* Whether loop `outer` is no longer needed, because it is of extent 1 or has joined another. */
static bool absorb(const tw_draft *draft, tw_loop *loops, int count, int outer) {
    if (loops[outer].extent == 1) return true;
    for (int inner = 0; inner < count; inner++) {
        if (inner == outer || loops[inner].extent <= 1 || !carries_on(draft, &loops[inner], &loops[outer]))
            continue;
        loops[inner].extent *= loops[outer].extent;
        return true;
    }
    return false;
}

int tw_merge_loops(const tw_draft *draft, tw_loop *loops, int count) {
    for (int i = count - 1; i >= 0; i--) {
        if (!absorb(draft, loops, count, i)) continue;
        loops[i] = loops[--count];
        i = count; /* a loop that has grown may take in one that was passed over */
    }
    return count;
}

static void remove_loop(tw_draft *draft, tw_loop *loop) {
    *loop = draft->loops[--draft->placement.loop_count];
}

/* Joins `loop` to m if B is shared, and the rows carry on in every other view. */
static bool join_rows(tw_draft *draft, const tw_loop *loop) {
    tw_problem *problem = &draft->problem;
    const int64_t m = problem->m_axes[0];
    if (problem->windowed || problem->views[TW_A].scheme.order) return false;
    for (int slot = TW_A; slot <= TW_OUT2; slot++)
        if (slot != TW_B && tw_expr_uses_coordinates(problem, problem->exprs[slot])) return false;
    for (int slot = 0; slot < problem->view_count; slot++) {
        const int64_t stride = loop->strides[slot];
        if (draft->roles[slot] == TW_B ? stride != 0 : m > 1 && stride != m * problem->views[slot].row[0])
            return false;
    }
    for (int slot = 0; slot < problem->view_count && m == 1; slot++)
        if (draft->roles[slot] != TW_B) problem->views[slot].row[0] = loop->strides[slot];
    problem->m_axes[0] *= loop->extent;
    return true;
}

void tw_draft_batch(tw_draft *draft) {
    tw_problem *problem = &draft->problem;
    draft->placement.loop_count = tw_merge_loops(draft, draft->loops, draft->placement.loop_count);
    for (int i = draft->placement.loop_count - 1; i >= 0; i--)
        if (join_rows(draft, &draft->loops[i])) remove_loop(draft, &draft->loops[i]);
    /* The longest become batch axes, which leaves the fewest launches. */
    for (int axis = 0; axis < TW_BATCH_AXES && draft->placement.loop_count > 0; axis++) {
        tw_loop *longest = draft->loops;
        for (int i = 1; i < draft->placement.loop_count; i++)
            if (draft->loops[i].extent > longest->extent) longest = &draft->loops[i];
        problem->batch_axes[axis] = longest->extent;
        for (int slot = 0; slot < problem->view_count; slot++)
            problem->views[slot].batch[axis] = longest->strides[slot];
        remove_loop(draft, longest);
    }
}

static void clear_idle_strides(int count, const int64_t *extents, int64_t *strides) {
    for (int i = 0; i < count; i++)
        if (extents[i] <= 1) strides[i] = 0;
}

static void finish_view(tw_draft *draft, int slot) {
    const tw_problem *problem = &draft->problem;
    tw_placement *placement = &draft->placement;
    tw_view *view = &draft->problem.views[slot];
    if (view->type == TW_NONE) return;
    const int role = draft->roles[slot];
    if (!view->scheme.order) {
        clear_idle_strides(TW_AXES, role == TW_B ? problem->k_axes : problem->m_axes, view->row);
        clear_idle_strides(role == TW_A ? TW_AXES : 1, role == TW_A ? problem->k_axes : &problem->n,
                           view->col);
    }
    const int64_t size = (int64_t)tw_type_size(view->type);
    int64_t moves = placement->offsets[slot] *= size;
    for (int i = 0; i < placement->loop_count; i++) moves |= placement->loops[i].strides[slot] *= size;
    const int alignment = draft->call->values[placement->sources[slot]].alignment;
    view->alignment = (uint16_t)tw_alignment(alignment | moves);
}

tw_status tw_draft_emit(tw_draft *draft) {
    tw_problem *problem = &draft->problem;
    problem->batches = tw_product(TW_BATCH_AXES, problem->batch_axes);
    problem->m = tw_product(TW_AXES, problem->m_axes);
    problem->k = tw_product(TW_AXES, problem->k_axes);
    for (int slot = 0; slot < problem->view_count; slot++) finish_view(draft, slot);
    return draft->sink(draft->context, problem, &draft->placement);
}
