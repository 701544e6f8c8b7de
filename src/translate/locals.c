#include "translate/locals.h"

enum { FRAME_ALIGNMENT = 16 };

/* No variable is at address 0, so that no pointer to one equals null. */
locals tw_start_locals(program *ir) {
    return (locals){ir, .cell_at = tw_zeros(ir->t, TW_MOST_LOCAL_BYTES * sizeof(int)),
                    .bytes = FRAME_ALIGNMENT};
}

static void claim_padding(locals *stack, int end) {
    for (; stack->bytes < end; stack->bytes++) stack->cell_at[stack->bytes] = stack->cells.count - 1;
}

int tw_push_local(locals *stack, const c_type *type) {
    translation *t = stack->ir->t;
    leaf alone = {type};
    const leaf_list leaves = tw_is_aggregate(type) ? tw_leaves_of(t, type) : (leaf_list){&alone, 1};
    const int address = (int)tw_round_up(stack->bytes, type->alignment);
    if (address + type->size > TW_MOST_LOCAL_BYTES)
        tw_reject(t, "a thread's variables are too large; the limit is %d bytes", TW_MOST_LOCAL_BYTES);
    for (int i = 0; i < leaves.count; i++) {
        const leaf each = leaves.items[i];
        claim_padding(stack, address + each.offset);
        TW_PUSH(t, stack->cells,
                ((cell){{tw_constant(each.type->held, 0)}, each.type, address + each.offset}));
    }
    claim_padding(stack, address + type->size);
    return address;
}

datum tw_widened(datum x, datum other) {
    if (other.space == NO_SPACE) return x;
    if (x.space == NO_SPACE) return other.value = tw_constant(other.value.type, 0), other;
    if (x.space != other.space) return (datum){tw_constant(IR_I64, 0), SEVERAL_SPACES};
    return (datum){x.value, x.space, (int)tw_min(x.low, other.low), (int)tw_max(x.high, other.high)};
}

/* ---- The journal ---- */

void tw_set_cell(locals *stack, int index, datum value) {
    datum *held = &stack->cells.items[index].held;
    if (index < stack->watched && !tw_same_datum(*held, value))
        TW_PUSH(stack->ir->t, stack->journal, ((journal_entry){index, *held}));
    *held = value;
}

checkpoint tw_start_checkpoint(locals *stack) {
    const checkpoint made = {stack->journal.count, stack->changes.count, stack->watched};
    if (++stack->checkpoints > TW_MOST_OPEN)
        tw_reject(stack->ir->t,
                  "this is within too many branches and loops, or after too many jumps; the limit is %d",
                  TW_MOST_OPEN);
    stack->watched = stack->cells.count;
    return made;
}

void tw_take_back(locals *stack, checkpoint since, int arm) {
    cell *cells = stack->cells.items;
    for (int i = since.changes; i < stack->changes.count; i++)
        cells[stack->changes.items[i].cell].change = i + 1;
    /* A cell's first entry has its value at the checkpoint. */
    for (int i = since.journal; i < stack->journal.count; i++) {
        const journal_entry entry = stack->journal.items[i];
        if (cells[entry.cell].change) continue;
        TW_PUSH(stack->ir->t, stack->changes, ((change){entry.cell, {entry.before, entry.before}}));
        cells[entry.cell].change = stack->changes.count;
    }
    for (int i = since.changes; i < stack->changes.count; i++) {
        change *each = &stack->changes.items[i];
        const datum before = each->after[arm];
        each->after[arm] = cells[each->cell].held;
        cells[each->cell].held = before, cells[each->cell].change = 0;
    }
    tw_spend(stack->ir->t, stack->changes.count - since.changes);
    stack->journal.count = since.journal;
}

void tw_end_checkpoint(locals *stack, checkpoint since) {
    stack->watched = since.outer_watched, stack->checkpoints--;
}

/* ---- Branches ---- */

fork_point tw_start_first_arm(locals *stack, operand condition) {
    return (fork_point){tw_emit_if(stack->ir, condition), tw_start_checkpoint(stack), tw_height(stack)};
}

void tw_start_second_arm(locals *stack, fork_point *open) {
    tw_pop_locals(stack, open->height);
    tw_take_back(stack, open->start, 0);
    tw_emit_else(stack->ir, &open->code);
}

void tw_end_arms(locals *stack, fork_point *open) {
    tw_pop_locals(stack, open->height);
    tw_take_back(stack, open->start, 1);
    tw_end_checkpoint(stack, open->start);
    bool has_matrix = false; /* which cannot be selected */
    for (int i = open->start.changes; i < stack->changes.count; i++)
        has_matrix |= stack->changes.items[i].after[0].value.type >= IR_MATRIX;
    tw_emit_end_if(stack->ir, &open->code, has_matrix);
    for (int i = open->start.changes; i < stack->changes.count; i++) {
        const change *each = &stack->changes.items[i];
        datum both = tw_widened(each->after[0], each->after[1]);
        both.value = tw_join(stack->ir, &open->code, both.value, tw_widened(each->after[1], both).value);
        tw_set_cell(stack, each->cell, both);
    }
    stack->changes.count = open->start.changes;
}
