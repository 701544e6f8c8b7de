/* Evaluates a product's expressions on a block, a patch at a time. Each node has its own share of an arena.
 */
#include "cpu/finish.h"

#include "core/types.h"
#include "cpu/isa/isa.h"
#include "cpu/nodes.h"

enum { GRANULE = 64, ARENA = (TW_MAX_NODES + 2) * GRANULE, LARGEST_SHARE = 4096 };

/* An expression, and where its result goes. */
typedef struct target {
    tw_expr expr;
    tw_plane plane;
} target;

/* Work on a block in which every view has one stride along lines and one between them. Lines are the block's
 * rows, or its columns if it is transposed. */
typedef struct evaluation {
    const tw_problem *problem;
    const tw_binding *bindings;
    tw_area block;
    bool has_nested_rows;
    tw_plane self;
    target targets[2];
    int target_count;
    int64_t line, at; /* where the patch starts in the block */
    tw_patch patch;
    tw_plane values[TW_MAX_NODES];
    _Alignas(GRANULE) char arena[ARENA];
} evaluation;

static tw_plane plane_of_slot(const evaluation *e, int slot) {
    const tw_view *view = &e->problem->views[slot];
    const tw_binding *binding = &e->bindings[slot];
    const tw_type type = tw_storage_type(view->type);
    if (view->is_scalar) return (tw_plane){(char *)&binding->bits, 0, 0, type};
    const tw_area *block = &e->block;
    const int64_t size = TYPE_BYTES(type), across = view->col[0] * size;
    int64_t down = view->row[0] * size, first_row = block->row * down;
    if (block->list) {
        down = 0; /* see listed_line() */
    } else if (e->has_nested_rows) {
        down = tw_offset(1, TW_AXES, e->problem->m_axes, view->row) * size;
        first_row = tw_offset(block->row, TW_AXES, e->problem->m_axes, view->row) * size;
    }
    char *data =
        tw_batch_address(e->problem, e->bindings, slot, block->batch) + first_row + block->col * across;
    return block->transposed ? (tw_plane){data, across, down, type} : (tw_plane){data, down, across, type};
}

static tw_plane on_patch(const evaluation *e, tw_plane plane) {
    plane.data += e->line * plane.pitch + e->at * plane.step;
    return plane;
}

static tw_plane dense(tw_rows rows, tw_type type) {
    return (tw_plane){rows.data, rows.pitch, TYPE_BYTES(type), type};
}

/* ---- Listed rows, which lie anywhere, and so are moved one at a time ---- */

/* Moves a slot's plane from its row 0 to line `i` of the patch. */
static tw_plane listed_line(const evaluation *e, int slot, tw_plane plane, int64_t i) {
    const int64_t row = e->block.list[e->line + i], *strides = e->problem->views[slot].row;
    plane.data += tw_offset(row, TW_AXES, e->problem->m_axes, strides) * TYPE_BYTES(plane.type);
    return plane;
}

static bool follows_list(const evaluation *e, const tw_node *node) {
    if (node->op != TW_OP_INPUT) return node->op == TW_OP_ROW;
    const int64_t *strides = e->problem->views[node->value].row;
    return strides[0] || strides[1];
}

static tw_plane listed_values(const evaluation *e, const tw_node *node, char *room) {
    if (node->op == TW_OP_ROW) return (tw_plane){(char *)(e->block.list + e->line), 8, 0, TW_I64};
    const tw_plane from = on_patch(e, plane_of_slot(e, (int)node->value));
    const tw_plane values = tw_in_room(&e->patch, room, node->type, true, from.step != 0);
    const int64_t size = TYPE_BYTES(node->type);
    for (int64_t i = 0; i < e->patch.lines; i++) {
        tw_plane line = listed_line(e, (int)node->value, from, i);
        if (!from.step) line.step = TYPE_BYTES(line.type); /* one element converts fastest as a dense row */
        tw_copy_plane((tw_plane){room + i * values.pitch, 0, size, node->type}, line, 1,
                      from.step ? e->patch.length : 1);
    }
    return values;
}

/* ---- Evaluating ---- */

static void store(const evaluation *e, int t, tw_plane values) {
    const tw_plane to = on_patch(e, e->targets[t].plane);
    if (!e->block.list) tw_copy_plane(to, values, e->patch.lines, e->patch.length);
    for (int64_t i = 0; e->block.list && i < e->patch.lines; i++, values.data += values.pitch)
        tw_copy_plane(listed_line(e, TW_OUT + t, to, i), values, 1, e->patch.length);
}

static tw_plane leaf_values(const evaluation *e, const tw_node *node, char *room, bool may_borrow) {
    if (node->op == TW_OP_CONSTANT) return (tw_plane){(char *)&node->value, 0, 0, node->type};
    if (e->block.list && follows_list(e, node)) return listed_values(e, node, room);
    if (node->op == TW_OP_ROW || node->op == TW_OP_COL) {
        const bool is_along = (node->op == TW_OP_ROW) == e->block.transposed;
        const int64_t first = node->op == TW_OP_ROW ? e->block.row : e->block.col;
        return tw_count(&e->patch, first + (is_along ? e->at : e->line), !is_along, is_along, room);
    }
    const bool is_gate = node->op == TW_OP_INPUT && (int)node->value == e->problem->gate_sums;
    tw_plane from = node->op == TW_OP_SELF || is_gate ? e->self : plane_of_slot(e, (int)node->value);
    if (is_gate) from.data = (char *)e->block.gate_sums;
    from = on_patch(e, from);
    if (node->op == TW_OP_SELF && node->value != e->problem->sum_type) from.type = (tw_type)node->value;
    return may_borrow ? tw_borrow(&e->patch, &from, node->type, room)
                      : tw_fetch(&e->patch, &from, node->type, room);
}

/* Evaluates one target on the patch, taking `share` bytes of the arena for each node. A lone target's last
 * operation writes straight to it. Of two, neither may be written or borrowed, since the other may read it.
 * What is the same on every line is still in its room from the first lines of the block. */
static tw_plane evaluate(evaluation *e, const target *t, char **arena, int64_t share) {
    const bool is_lone = e->target_count == 1;
    if (t->expr.count == 0) {
        const tw_node self = {.op = TW_OP_SELF, .type = e->problem->sum_type, .value = e->problem->sum_type};
        *arena += share;
        return leaf_values(e, &self, *arena - share, is_lone);
    }
    const tw_plane to = on_patch(e, t->plane);
    const int last = t->expr.first + t->expr.count - 1;
    for (int i = t->expr.first; i <= last; i++, *arena += share) {
        const tw_node *node = &e->problem->nodes[i];
        if (e->line > 0 && e->values[i].pitch == 0) continue;
        e->values[i] = node->op < TW_OP_CONVERT
                           ? leaf_values(e, node, *arena, i < last || is_lone)
                           : tw_compute(&e->patch, node, e->values, *arena,
                                        i == last && is_lone && !e->block.list ? &to : NULL);
    }
    return e->values[last];
}

static void evaluate_patches(evaluation *e, int64_t lines, int64_t length) {
    int64_t nodes = 0, size = e->problem->sum_type == TW_F32 || e->problem->sum_type == TW_I32 ? 4 : 8;
    for (int t = 0; t < e->target_count; t++) {
        const tw_expr expr = e->targets[t].expr;
        nodes += tw_max(expr.count, 1);
        for (int i = 0; i < expr.count; i++)
            size = tw_max(size, TYPE_BYTES(e->problem->nodes[expr.first + i].type));
    }
    const int64_t share = tw_min(ARENA / GRANULE / tw_max(nodes, 1) * GRANULE, LARGEST_SHARE);
    const int64_t pitch = tw_min(tw_round_up(length * size, GRANULE), share);
    const int64_t patch_length = pitch / size, patch_lines = share / pitch;
    e->patch.loops = tw_best_isa()->elementwise, e->patch.pitch = patch_length;
    for (e->at = 0; e->at < length; e->at += patch_length)
        for (e->line = 0; e->line < lines; e->line += patch_lines) {
            e->patch.length = tw_min(patch_length, length - e->at);
            e->patch.lines = tw_min(patch_lines, lines - e->line);
            char *free_room = e->arena;
            const tw_plane first = evaluate(e, &e->targets[0], &free_room, share);
            const tw_plane last =
                e->target_count > 1 ? evaluate(e, &e->targets[1], &free_room, share) : first;
            store(e, 0, first);
            if (e->target_count > 1) store(e, 1, last);
        }
}

static void evaluate_block(evaluation *e) {
    const int64_t lines = e->block.transposed ? e->block.cols : e->block.rows;
    const int64_t length = e->block.transposed ? e->block.rows : e->block.cols;
    if (e->target_count == 1 && e->targets[0].expr.count == 0) {
        e->line = e->at = 0, e->patch.lines = lines, e->patch.length = length;
        store(e, 0, e->self);
    } else if (length > 0) {
        evaluate_patches(e, lines, length);
    }
}

/* Leaves the rest unset, since clearing it would take longer than a small product. */
static void begin(evaluation *e, const tw_problem *problem, const tw_binding *bindings, tw_area block) {
    e->problem = problem;
    e->bindings = bindings;
    e->block = block;
    e->has_nested_rows = problem->groups.slot != 0;
    e->target_count = 1;
}

/* Starting at any multiple of this many rows, the outputs and inputs have one stride between rows. */
static int64_t even_rows(const tw_problem *problem) {
    int64_t run = problem->m_axes[0];
    for (int axis = 1; axis < TW_AXES && run < problem->m; run *= problem->m_axes[axis++])
        for (int slot = TW_OUT; slot < problem->view_count; slot++) {
            int64_t stride;
            if (!tw_is_flat(axis + 1, problem->m_axes, problem->views[slot].row, &stride)) return run;
        }
    return run;
}

void tw_cpu_finish(const tw_problem *problem, const tw_binding *bindings, tw_area block, const void *sums,
                   int64_t pitch) {
    evaluation e;
    begin(&e, problem, bindings, block);
    e.has_nested_rows = !block.list && problem->m_axes[0] < problem->m;
    e.target_count = problem->view_count > TW_OUT2 && problem->views[TW_OUT2].type != TW_NONE ? 2 : 1;
    e.self = dense((tw_rows){(char *)sums, pitch * TYPE_BYTES(problem->sum_type)}, problem->sum_type);
    const int64_t run = e.has_nested_rows ? even_rows(problem) : 1, end = block.row + block.rows;
    for (; e.block.row < end; e.block.row += e.block.rows) {
        e.block.rows = e.has_nested_rows ? tw_min(run - e.block.row % run, end - e.block.row) : block.rows;
        for (int t = 0; t < e.target_count; t++)
            e.targets[t] = (target){problem->exprs[TW_OUT + t], plane_of_slot(&e, TW_OUT + t)};
        evaluate_block(&e);
        e.self.data += e.block.rows * (block.transposed ? e.self.step : e.self.pitch);
    }
}

void tw_cpu_prologue(const tw_problem *problem, const tw_binding *bindings, int slot, tw_area block,
                     void *values, int64_t pitch) {
    evaluation e;
    begin(&e, problem, bindings, block);
    e.self = plane_of_slot(&e, slot);
    const tw_rows rows = {values, pitch * TYPE_BYTES(problem->sum_type)};
    e.targets[0] = (target){problem->exprs[slot], dense(rows, problem->sum_type)};
    evaluate_block(&e);
}
