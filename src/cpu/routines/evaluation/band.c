/* The tasks of an evaluation: each follows the schedule over some bands. */
#include <math.h>
#include <string.h>

#include "core/types.h"
#include "cpu/block.h"
#include "cpu/isa/isa.h"
#include "cpu/routines/evaluation/evaluation.h"
#include "shared/functions.h"

/* The start of a workspace. A patch's lines are its rows, or with `swap` its columns. */
typedef struct band {
    tw_workspace_head head; /* its `kept` says that what is computed once has been */
    const tw_evaluation *whole;
    const tw_problem *problem;
    tw_range rows, cols; /* of the patch */
    int64_t slice;
    tw_patch patch;
    int direct; /* the node that may be computed straight into `output`, or -1 */
    tw_plane output;
    tw_chain chain;               /* not yet followed */
    int held;                     /* the node of its last link */
    int64_t starts[TW_MAX_SLOTS]; /* elements to the band's first row */
    tw_plane values[TW_MAX_NODES];
} band;

_Static_assert(sizeof(band) <= TW_FIRST_SHELF_AT, "the shelves follow the band");

/* ---- Places ---- */

static char *on_shelf(band *b, tw_shelf shelf, int64_t index) {
    return (char *)b + shelf.at + index * shelf.each;
}

static char *room_of(band *b, tw_instruction instruction) {
    char *room = on_shelf(b, b->whole->rooms[instruction.room_kind], instruction.room);
    if (instruction.room_kind != TW_KEPT) return room;
    return room + b->cols.first * b->rows.count * b->whole->schedule.word;
}

static tw_plane in_room(const band *b, void *room, tw_type type, int varies) {
    const bool by_row = varies & TW_BY_ROW, by_col = varies & TW_BY_COL, swap = b->whole->blueprint.swap;
    return tw_in_room(&b->patch, room, type, swap ? by_col : by_row, swap ? by_row : by_col);
}

static tw_plane plane_of_slot(const band *b, int slot) {
    const tw_view *view = &b->problem->views[slot];
    const tw_binding *binding = &b->whole->bindings[slot];
    if (view->is_scalar) return (tw_plane){(char *)&binding->bits, 0, 0, view->type};
    const int64_t size = TYPE_BYTES(view->type), down = view->row[0] * size, across = view->col[0] * size;
    char *data = (char *)binding->address.buffer + binding->address.offset + b->starts[slot] * size +
                 b->cols.first * across;
    return b->whole->blueprint.swap ? (tw_plane){data, across, down, view->type}
                                    : (tw_plane){data, down, across, view->type};
}

static void move_to(band *b, tw_range cols) {
    const bool swap = b->whole->blueprint.swap;
    b->cols = cols;
    b->patch.lines = swap ? cols.count : b->rows.count;
    b->patch.pitch = b->patch.length = swap ? b->rows.count : cols.count;
}

static tw_range rows_of_band(const tw_evaluation *e, int64_t number) {
    const int64_t run = e->problem->m_axes[0], mc = e->blueprint.mc;
    if (run == e->problem->m) return tw_part_of((tw_range){0, run}, number * mc, mc);
    const int64_t in_run = tw_ceil_div(run, mc);
    return tw_part_of((tw_range){number / in_run * run, run}, number % in_run * mc, mc);
}

/* ---- Totals ---- */

typedef struct totals {
    tw_total *values;
    int64_t *indices;
} totals;

static totals totals_of_rows(band *b, const tw_node *node) {
    tw_total *values = (tw_total *)on_shelf(b, b->whole->totals, (int64_t)node->value);
    return (totals){values, (int64_t *)values + b->rows.count};
}

/* A row's first slice needs none of its own, unless another thread must read them. */
static totals totals_of_slice(band *b, const tw_node *node, int64_t slice) {
    const tw_evaluation *e = b->whole;
    if (!e->shares_rows) {
        const totals of_rows = totals_of_rows(b, node);
        const int64_t skipped = slice ? 2 * b->rows.count : 0;
        return (totals){of_rows.values + skipped, of_rows.indices + skipped};
    }
    tw_total *values =
        (tw_total *)e->partials + 2 * ((int64_t)node->value * e->slices + slice) * b->problem->m;
    return (totals){values + b->rows.first, (int64_t *)values + b->problem->m + b->rows.first};
}

static bool has_integers(const band *b, const tw_node *node) {
    return b->problem->nodes[node->arguments[0]].type == TW_I64;
}

static void clear_totals(const band *b, const tw_node *node, totals to, int64_t first_col) {
    const int64_t rows = b->rows.count;
    const bool is_least = tw_op_seeks_least(node->op);
    const tw_total worst = tw_op_sums(node->op)    ? (tw_total){0}
                           : has_integers(b, node) ? (tw_total){.integer = is_least ? INT64_MAX : INT64_MIN}
                                                   : (tw_total){.real = is_least ? INFINITY : -INFINITY};
    for (int64_t i = 0; i < rows; i++) to.values[i] = worst;
    for (int64_t i = 0; !tw_op_sums(node->op) && i < rows; i++) to.indices[i] = first_col;
}

static void add_slice(band *b, const tw_node *node, int64_t slice) {
    const totals to = totals_of_rows(b, node), from = totals_of_slice(b, node, slice);
    const bool is_least = tw_op_seeks_least(node->op), is_integer = has_integers(b, node);
    if (slice == 0 && to.values == from.values) return;
    if (slice == 0) clear_totals(b, node, to, 0);
    for (int64_t i = 0; i < b->rows.count; i++) {
        const tw_total x = from.values[i], so_far = to.values[i];
        if (tw_op_sums(node->op))
            to.values[i] = is_integer ? (tw_total){.integer = op_add_i64(so_far.integer, x.integer)}
                                      : (tw_total){.real = so_far.real + x.real};
        else if (is_integer ? (is_least ? x.integer < so_far.integer : x.integer > so_far.integer)
                            : tw_beats(is_least, x.real, so_far.real))
            to.values[i] = x, to.indices[i] = from.indices[i];
    }
}

static void reduce(band *b, const tw_node *node) {
    tw_plane terms = b->values[node->arguments[0]];
    if (!terms.step) {
        const tw_plane spread =
            tw_in_room(&b->patch, on_shelf(b, b->whole->spares, 0), terms.type, terms.pitch, true);
        tw_copy_plane(spread, terms, terms.pitch ? b->patch.lines : 1, b->patch.length);
        terms = spread;
    }
    const totals to = totals_of_slice(b, node, b->slice);
    tw_reduction all = {{terms.data, terms.pitch},
                        .lines = b->patch.lines,
                        .length = b->patch.length,
                        .first = b->cols.first,
                        .end = b->problem->n,
                        .totals = to.values,
                        .indices = to.indices,
                        .is_down = b->whole->blueprint.swap,
                        .lanes = on_shelf(b, b->whole->lanes, (int64_t)node->value)};
    b->patch.loops->reduce(node->op, terms.type, &all);
}

/* Which of several NaNs a sum ends with is up to the compiler, so each becomes the same one. */
static tw_plane conclude(band *b, const tw_node *node, void *room) {
    const totals from = totals_of_rows(b, node);
    const int64_t rows = b->rows.count;
    if (node->op == TW_OP_MEAN)
        for (int64_t i = 0; i < rows; i++) from.values[i].real /= (f64)b->problem->n;
    if (node->type != TW_I64 && tw_op_sums(node->op))
        for (int64_t i = 0; i < rows; i++)
            from.values[i].real = isnan(from.values[i].real) ? NAN : from.values[i].real;
    if (node->type == TW_F32)
        for (int64_t i = 0; i < rows; i++) ((f32 *)room)[i] = (f32)from.values[i].real;
    else
        memcpy(room, tw_op_gives_index(node->op) ? (void *)from.indices : from.values, (size_t)rows * 8);
    return in_room(b, room, node->type, TW_BY_ROW);
}

/* ---- Chains ---- */

static void follow_chain(band *b) {
    if (b->chain.count) b->patch.loops->follow_chain(&b->chain, b->patch.lines, b->patch.length);
    b->chain.count = 0, b->chain.totals = NULL;
}

/* Without a plane, the running value meets itself. */
static void add_link(band *b, tw_verb verb, const tw_plane *plane) {
    const tw_source source = !plane                   ? TW_ITSELF
                             : !plane->step           ? TW_REPEATED
                             : plane->type == TW_BF16 ? TW_FROM_BF16
                             : plane->type == TW_F16  ? TW_FROM_F16
                                                      : TW_FROM_F32;
    b->chain.links[b->chain.count++] =
        (tw_link){(int)(verb * TW_SOURCES + source),
                  plane ? (tw_rows){plane->data, plane->pitch} : b->chain.links[0].rows};
}

static tw_verb verb_of(tw_op op, bool holds_first) {
    if (op == TW_OP_SUBTRACT) return holds_first ? TW_SUBTRACT : TW_SUBTRACT_FROM;
    if (op == TW_OP_DIVIDE) return holds_first ? TW_DIVIDE : TW_DIVIDE_INTO;
    return op == TW_OP_ADD ? TW_ADD : TW_MULTIPLY;
}

static void add_to_chain(band *b, tw_instruction instruction, const tw_node *node) {
    const int first = node->arguments[0], second = node->arguments[1], index = instruction.node;
    if (!instruction.continues) {
        b->held = b->values[first].step ? first : second;
        add_link(b, TW_LOAD, &b->values[b->held]);
    }
    if (instruction.action == TW_REDUCE) {
        b->chain.totals = totals_of_slice(b, node, b->slice).values;
        return;
    }
    const bool holds_first = b->held == first;
    add_link(b, verb_of(node->op, holds_first),
             first == second ? NULL : &b->values[holds_first ? second : first]);
    b->held = index;
    if (instruction.is_fleeting) return;
    const bool is_direct = index == b->direct && b->output.step == TYPE_BYTES(b->output.type) &&
                           tw_suits_links(b->output.type, b->patch.length);
    b->values[index] =
        is_direct ? b->output : in_room(b, room_of(b, instruction), TW_F32, b->whole->schedule.varies[index]);
    add_link(b, TW_STORE, &b->values[index]);
}

/* ---- Instructions ---- */

static tw_plane read_input(const band *b, const tw_node *node, void *room, bool may_borrow) {
    const int slot = (int)node->value;
    const tw_view *view = &b->problem->views[slot];
    if (view->is_coordinate) {
        const int64_t down = view->row[0], across = view->col[0];
        const int64_t first =
            b->whole->bindings[slot].address.offset + b->starts[slot] + b->cols.first * across;
        return b->whole->blueprint.swap ? tw_count(&b->patch, first, across, down, room)
                                        : tw_count(&b->patch, first, down, across, room);
    }
    const tw_plane from = plane_of_slot(b, slot);
    return may_borrow ? tw_borrow(&b->patch, &from, node->type, room)
                      : tw_fetch(&b->patch, &from, node->type, room);
}

static void follow(band *b, int list) {
    const tw_schedule *schedule = &b->whole->schedule;
    for (int i = schedule->starts[list]; i < schedule->starts[list + 1]; i++) {
        const tw_instruction instruction = schedule->instructions[i];
        const int index = instruction.node;
        const tw_node *node = &b->problem->nodes[index];
        if (instruction.action == TW_COMPUTE_ONCE && b->head.kept) continue;
        if (tw_does_work(instruction) && !instruction.continues) follow_chain(b);
        const bool is_plain_sum = instruction.action == TW_REDUCE && !instruction.continues &&
                                  b->values[node->arguments[0]].type == TW_F32;
        if (instruction.is_link && !is_plain_sum) {
            add_to_chain(b, instruction, node);
            continue;
        }
        if (instruction.action == TW_REDUCE) {
            reduce(b, node);
            continue;
        }
        char *room = room_of(b, instruction);
        const bool is_direct = index == b->direct && instruction.action == TW_COMPUTE;
        if (instruction.action == TW_CONCLUDE)
            b->values[index] = conclude(b, node, room);
        else if (instruction.action == TW_RECALL)
            b->values[index] = in_room(b, room, node->type, schedule->varies[index]);
        else if (instruction.action == TW_POINT)
            b->values[index] = plane_of_slot(b, (int)node->value);
        else if (node->op == TW_OP_CONSTANT)
            b->values[index] = (tw_plane){(char *)&node->value, 0, 0, node->type};
        else if (node->op == TW_OP_INPUT)
            b->values[index] = read_input(b, node, room, instruction.room_kind != TW_KEPT);
        else
            b->values[index] = tw_compute(&b->patch, node, b->values, room, is_direct ? &b->output : NULL);
    }
    follow_chain(b);
}

/* Of two outputs, either may be what the other copies. */
static void store(band *b, bool is_wide) {
    const tw_problem *problem = b->problem;
    const bool has[2] = {tw_has_output(problem, TW_OUT, is_wide), tw_has_output(problem, TW_OUT2, is_wide)};
    tw_plane results[2];
    for (int i = 0; i < 2; i++) {
        if (!has[i]) continue;
        const int copied = tw_copied_slot(problem, TW_OUT + i);
        results[i] = copied ? plane_of_slot(b, copied) : b->values[tw_result_node(problem, TW_OUT + i)];
        if (copied && has[!i])
            results[i] = tw_fetch(&b->patch, &results[i], results[i].type, on_shelf(b, b->whole->spares, i));
    }
    for (int i = 0; i < 2; i++)
        if (has[i]) tw_copy_plane(plane_of_slot(b, TW_OUT + i), results[i], b->patch.lines, b->patch.length);
}

/* ---- Passes ---- */

/* Calls `visit` for each reduction of a pass. */
static void for_reductions(band *b, int pass, int64_t slice,
                           void (*visit)(band *, const tw_node *, int64_t)) {
    const tw_schedule *schedule = &b->whole->schedule;
    if (pass == schedule->rounds) return;
    for (int i = schedule->starts[2 * pass + 2]; i < schedule->starts[2 * pass + 3]; i++)
        if (schedule->instructions[i].action == TW_CONCLUDE)
            visit(b, &b->problem->nodes[schedule->instructions[i].node], slice);
}

static void begin_slice(band *b, const tw_node *node, int64_t slice) {
    clear_totals(b, node, totals_of_slice(b, node, slice), slice * b->whole->slice);
}

/* False if it was stopped. */
static bool walk_slice(band *b, int pass, int64_t slice) {
    const tw_evaluation *e = b->whole;
    const tw_problem *problem = b->problem;
    const bool is_last = pass == e->schedule.rounds;
    const bool has[2] = {tw_has_output(problem, TW_OUT, true), tw_has_output(problem, TW_OUT2, true)};
    if (is_last && !has[0] && !has[1]) return true;
    const int lone = is_last && has[0] != has[1] ? TW_OUT + has[1] : 0;
    const int count = e->schedule.starts[2 * pass + 2] - e->schedule.starts[2 * pass + 1] + is_last;
    const tw_range cols = tw_part_of((tw_range){0, problem->n}, slice * e->slice, e->slice);
    b->slice = slice, b->direct = lone ? tw_result_node(problem, lone) : -1;
    for_reductions(b, pass, slice, begin_slice);
    for (int64_t at = 0; at < cols.count; at += e->blueprint.nc) {
        move_to(b, tw_part_of(cols, at, e->blueprint.nc));
        if (tw_must_stop((char *)b, b->rows.count * b->cols.count * count, NULL)) return false;
        if (lone) b->output = plane_of_slot(b, lone);
        follow(b, 2 * pass + 1);
        if (is_last) store(b, true);
    }
    b->direct = -1;
    return true;
}

static bool evaluate_item(band *b, int64_t item) {
    const tw_evaluation *e = b->whole;
    const tw_problem *problem = b->problem;
    const int rounds = e->schedule.rounds;
    const int64_t number = e->shares_rows && e->pass <= rounds ? item / e->slices : item;
    b->rows = rows_of_band(e, number);
    for (int slot = TW_OUT; slot < problem->view_count; slot++)
        b->starts[slot] = tw_offset(b->rows.first, TW_AXES, problem->m_axes, problem->views[slot].row);
    for (int pass = 0; pass <= rounds; pass++) {
        move_to(b, (tw_range){0, 1});
        follow(b, 2 * pass);
        if (e->shares_rows && pass == e->pass) {
            const bool is_done = walk_slice(b, pass, item % e->slices);
            b->head.kept = 1;
            return is_done;
        }
        for (int64_t slice = 0; slice < e->slices; slice++) {
            if (!e->shares_rows && !walk_slice(b, pass, slice)) return false;
            for_reductions(b, pass, slice, add_slice);
        }
    }
    move_to(b, (tw_range){0, 1});
    store(b, false);
    b->head.kept = 1;
    return !tw_must_stop((char *)b, b->rows.count, NULL);
}

void tw_evaluate_bands(const void *context, int64_t task, char *workspace) {
    const tw_evaluation *e = context;
    band *b = (band *)workspace;
    b->whole = e, b->problem = e->problem, b->patch.loops = tw_best_isa()->elementwise;
    b->chain.count = 0, b->chain.totals = NULL;
    b->direct = -1;
    const tw_range items = tw_part_of((tw_range){0, e->items}, task * e->items_in_task, e->items_in_task);
    for (int64_t i = 0; i < items.count && evaluate_item(b, items.first + i);) i++;
}
