/* Flattens statements. */
#include "translate/flatten.h"

/* A loop is unrolled until it passes one of these. */
typedef struct allowance {
    int instructions, steps, guards;
} allowance;

static const allowance ALLOWANCES[] = {
    [UNROLL_IF_SHORT] = {1024, 1 << 16, 16}, [UNROLL_ALWAYS] = {INT32_MAX, INT32_MAX, 128}};

static operand truth(bool value) { return tw_constant(IR_BOOL, value); }
static void set_jump(flattener *f, int jump, bool is_set) {
    tw_set_cell(&f->stack, jump, (datum){truth(is_set)});
}

static operand has_jumped(flattener *f) {
    operand any = truth(false);
    for (int jump = 0; jump < JUMPS; jump++)
        any = tw_binary(f->ir, IR_OR, any, f->stack.cells.items[jump].held.value);
    return any;
}

/* What follows, up to close_guards(), runs only if `condition` holds and there has been no jump. Returns
 * false if that is never. */
static bool go_on_if(flattener *f, operand condition) {
    condition = tw_binary(f->ir, IR_AND, condition, tw_not(f->ir, has_jumped(f)));
    if (tw_is_constant(condition)) return condition.bits;
    TW_PUSH(f->t, f->guards, tw_start_first_arm(&f->stack, condition));
    for (int jump = 0; jump < JUMPS; jump++) set_jump(f, jump, false);
    return true;
}

static bool go_on(flattener *f) { return go_on_if(f, truth(true)); }

static void close_guards(flattener *f, int kept) {
    while (f->guards.count > kept) {
        fork_point *open = &f->guards.items[--f->guards.count];
        tw_start_second_arm(&f->stack, open);
        tw_end_arms(&f->stack, open);
    }
}

static operand value_of(flattener *f, const node *scalar) {
    const stack_height before = tw_height(&f->stack);
    const operand value = tw_flatten_expression(f, scalar).value;
    tw_pop_locals(&f->stack, before);
    return value;
}

/* ---- Blocks and branches ---- */

static void execute_block(flattener *f, const node *block) {
    const int guards = f->guards.count;
    block->frame->address = tw_push_local(&f->stack, block->frame->record);
    for (int i = 0; i < block->parts.count && go_on(f); i++) tw_flatten_statement(f, block->parts.items[i]);
    close_guards(f, guards);
}

static void execute_if(flattener *f, const node *choice) {
    const operand condition = value_of(f, choice->a);
    if (tw_is_constant(condition)) {
        tw_flatten_statement(f, condition.bits ? choice->b : choice->c);
        return;
    }
    fork_point open = tw_start_first_arm(&f->stack, condition);
    tw_flatten_statement(f, choice->b);
    tw_start_second_arm(&f->stack, &open);
    tw_flatten_statement(f, choice->c);
    tw_end_arms(&f->stack, &open);
}

/* The statements after a label run if it or an earlier label matched, and nothing has jumped since. */
static void execute_switch(flattener *f, const node *choice) {
    const operand value = value_of(f, choice->a);
    const node_list parts = choice->b->parts;
    const int guards = f->guards.count;
    operand matches_none = truth(true), has_matched = truth(false);
    for (int i = 0; i < parts.count; i++)
        if (parts.items[i]->kind == CASE_NODE && parts.items[i]->a)
            matches_none =
                tw_binary(f->ir, IR_AND, matches_none,
                          tw_not(f->ir, tw_binary(f->ir, IR_EQUAL, value, parts.items[i]->a->value)));
    choice->b->frame->address = tw_push_local(&f->stack, choice->b->frame->record);
    for (int i = 0; i < parts.count; i++) {
        const node *part = parts.items[i];
        if (part->kind == CASE_NODE) {
            close_guards(f, guards);
            has_matched =
                tw_binary(f->ir, IR_OR, has_matched,
                          part->a ? tw_binary(f->ir, IR_EQUAL, value, part->a->value) : matches_none);
        } else if (go_on_if(f, f->guards.count > guards ? truth(true) : has_matched)) {
            tw_flatten_statement(f, part);
        }
    }
    close_guards(f, guards);
    set_jump(f, BREAKS, false);
}

/* ---- Loops ---- */

/* Runs the body and the step. Returns false if it is sure to have left the loop. */
static bool make_trip(flattener *f, const node *loop) {
    tw_flatten_statement(f, loop->b);
    set_jump(f, CONTINUES, false);
    if (!go_on(f)) return false;
    tw_flatten_statement(f, loop->c);
    return true;
}

/* Ends a checkpoint whose writes were taken back. They and the code since `start` are kept, or both dropped.
 */
static void settle(flattener *f, checkpoint since, int start, bool keeps) {
    locals *stack = &f->stack;
    tw_end_checkpoint(stack, since);
    for (int i = since.changes; keeps && i < stack->changes.count; i++)
        tw_set_cell(stack, stack->changes.items[i].cell, stack->changes.items[i].after[0]);
    stack->changes.count = since.changes;
    if (!keeps) f->ir->code.count = start;
}

/* Leaves no trace if the loop's condition turns out not to be constant, or the loop too long. */
static bool try_to_unroll(flattener *f, const node *loop) {
    const allowance most = ALLOWANCES[loop->unrolling];
    const checkpoint before = tw_start_checkpoint(&f->stack);
    const int start = f->ir->code.count, guards = f->guards.count;
    const int64_t steps = f->t->steps;
    operand goes_on = loop->is_postfix ? truth(true) : value_of(f, loop->a);
    while (tw_equals(goes_on, true) && f->ir->code.count - start < most.instructions &&
           f->t->steps - steps < most.steps && f->guards.count - guards < most.guards)
        goes_on = make_trip(f, loop) ? value_of(f, loop->a) : truth(false);
    close_guards(f, guards);
    tw_take_back(&f->stack, before, 0);
    settle(f, before, start, tw_equals(goes_on, false));
    return tw_equals(goes_on, false);
}

/* Returns whether another trip follows. */
static operand make_rolled_trip(flattener *f, const node *loop) {
    const stack_height before = tw_height(&f->stack);
    const int guards = f->guards.count;
    tw_push_local(&f->stack, tw_bool_type());
    if (make_trip(f, loop)) tw_set_cell(&f->stack, before.cells, (datum){value_of(f, loop->a)});
    close_guards(f, guards);
    tw_pop_locals(&f->stack, before);
    return f->stack.cells.items[before.cells].held.value;
}

/* A cell that one trip leaves to the next, with a pointer widened to cover every trip. */
typedef struct carried {
    int cell;
    datum first;
    operand phi;
} carried;

typedef TW_LIST(carried) carried_list;

/* Takes a trip's writes back, and adds what it changed to `list`. Returns whether that was all there already.
 */
static bool carries_enough(flattener *f, checkpoint since, carried_list *list) {
    locals *stack = &f->stack;
    const int known = list->count;
    bool is_enough = true;
    tw_take_back(stack, since, 0);
    /* The known cells were written first, in order, when they got their PHIs. */
    for (int i = 0; i < stack->changes.count - since.changes; i++) {
        const change each = stack->changes.items[since.changes + i];
        if (i >= known && (each.cell < JUMPS || tw_same_datum(each.after[0], each.after[1]))) continue;
        if (i >= known) TW_PUSH(f->t, *list, ((carried){each.cell, each.after[1]}));
        carried *entry = &list->items[i < known ? i : list->count - 1];
        const datum wider = tw_widened(entry->first, each.after[0]);
        is_enough &= i < known && tw_same_datum(wider, entry->first);
        entry->first = wider;
        if (i < known) f->ir->code.items[entry->phi.id].in[1] = tw_widened(each.after[0], wider).value;
    }
    return is_enough;
}

/* Which cells vary is found by trial: the body is flattened again until it changes only those that have a
 * PHI. The first trial only scouts, so loops within it make a single trip, lest the work double with each
 * level. */
static void roll(flattener *f, const node *loop) {
    if (f->is_scouting) {
        make_rolled_trip(f, loop);
        return;
    }
    carried_list list = {0};
    for (bool is_final = false, is_first = true; !is_final; is_first = false) {
        locals *stack = &f->stack;
        const checkpoint before = tw_start_checkpoint(stack);
        const int start =
            tw_emit(f->ir, (instruction){IR_LOOP, .in = {truth(loop->unrolling == UNROLL_NEVER)}}).id;
        for (int i = 0; i < list.count; i++) {
            datum varying = list.items[i].first;
            list.items[i].phi = varying.value =
                tw_emit(f->ir, (instruction){IR_PHI, varying.value.type, {varying.value}});
            tw_set_cell(stack, list.items[i].cell, varying);
        }
        f->is_scouting = is_first;
        tw_emit(f->ir, (instruction){IR_REPEAT, .in = {make_rolled_trip(f, loop)}});
        f->is_scouting = false;
        is_final = carries_enough(f, before, &list) && !is_first;
        settle(f, before, start, is_final);
    }
}

static void execute_loop(flattener *f, const node *loop) {
    if (loop->unrolling == UNROLL_NEVER || !try_to_unroll(f, loop)) {
        const int guards = f->guards.count;
        if (loop->is_postfix || go_on_if(f, value_of(f, loop->a))) roll(f, loop);
        close_guards(f, guards);
    }
    set_jump(f, BREAKS, false);
}

void tw_flatten_statement(flattener *f, const node *statement) {
    if (!statement) return;
    const stack_height before = tw_height(&f->stack);
    f->t->at = statement->at;
    tw_descend(f->t);
    switch (statement->kind) {
    case BLOCK_NODE: execute_block(f, statement); break;
    case CHOICE_NODE: execute_if(f, statement); break;
    case SWITCH_NODE: execute_switch(f, statement); break;
    case LOOP_NODE: execute_loop(f, statement); break;
    case BREAK_NODE: set_jump(f, BREAKS, true); break;
    case CONTINUE_NODE: set_jump(f, CONTINUES, true); break;
    case RETURN_NODE: tw_flatten_statement(f, statement->a), set_jump(f, RETURNS, true); break;
    default: tw_flatten_expression(f, statement);
    }
    tw_ascend(f->t);
    tw_pop_locals(&f->stack, before);
}

void tw_run_function(flattener *f, function *called, int address) {
    called->frame.address = address, called->is_running = true;
    tw_flatten_statement(f, called->body);
    called->is_running = false;
    set_jump(f, RETURNS, false);
}

void tw_flatten(program *ir, function *kernel) {
    flattener f = {ir->t, ir, tw_start_locals(ir)};
    for (int jump = 0; jump < JUMPS; jump++) tw_push_local(&f.stack, tw_bool_type());
    const int address = tw_push_local(&f.stack, kernel->frame.record);
    ir->shader.threads = kernel->threads;
    for (int i = 0; i < kernel->parameters.count; i++) {
        const member each = kernel->parameters.items[i];
        const datum passed = {tw_constant(IR_I32, (uint64_t)ir->shader.argument_bytes), ARGUMENT_SPACE};
        tw_copy(&f.stack, tw_local_pointer(address + each.offset, each.type->size), passed, each.type);
        if (each.type->kind == POINTER_TYPE) TW_PUSH(ir->t, ir->pointers, ir->shader.argument_bytes / 4);
        ir->shader.argument_bytes += (int)tw_round_up(each.type->size, 8);
    }
    tw_run_function(&f, kernel, address);
    tw_remove_dead_code(ir);
}
