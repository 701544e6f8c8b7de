#include "translate/ir.h"

enum { MOST_MERGED = 24 }; /* instructions in the arms of a branch that is replaced by selects */

program tw_start_program(translation *t) {
    program ir = {t, .recent = tw_zeros(t, TW_RECENT_VALUES * sizeof(int))};
    TW_PUSH(t, ir.code, (instruction){IR_NOTHING});
    return ir;
}

static int *recent_entry(program *ir, const instruction *wanted) {
    uint64_t hash = tw_mix(wanted->op, (uint64_t)wanted->type << 8);
    for (int i = 0; i < 3; i++) hash = tw_mix(hash, wanted->in[i].bits ^ (uint64_t)wanted->in[i].id << 40);
    return &ir->recent[hash % TW_RECENT_VALUES];
}

static bool can_stand_for(const instruction *earlier, const instruction *wanted) {
    bool is_same = !earlier->is_hidden && earlier->op == wanted->op && earlier->type == wanted->type;
    for (int i = 0; is_same && i < 4; i++) is_same = tw_same(earlier->in[i], wanted->in[i]);
    return is_same;
}

operand tw_emit(program *ir, instruction added) {
    if (tw_is_pure(added.op)) {
        /* The entry may be of another value, or of code that was taken back. */
        int *recent = recent_entry(ir, &added);
        if (*recent < ir->code.count && can_stand_for(&ir->code.items[*recent], &added))
            return (operand){.id = *recent, .type = added.type};
        *recent = ir->code.count;
    }
    TW_PUSH(ir->t, ir->code, added);
    return (operand){.id = ir->code.count - 1, .type = added.type};
}

static void set_hidden(program *ir, int first, bool is_hidden) {
    for (int i = first; i < ir->code.count; i++) ir->code.items[i].is_hidden = is_hidden;
}

branch tw_emit_if(program *ir, operand condition) {
    return (branch){condition, tw_emit(ir, (instruction){IR_IF, .in = {condition}}).id};
}

void tw_emit_else(program *ir, branch *open) {
    set_hidden(ir, open->start, true);
    open->middle = tw_emit(ir, (instruction){IR_ELSE}).id;
}

static bool can_merge(const program *ir, const branch *open) {
    for (int i = open->start + 1, count = 0; i < ir->code.count; i++) {
        const instruction *each = &ir->code.items[i];
        if (i == open->middle || each->op == IR_NOTHING) continue;
        if (!tw_may_run_early(each->op) || each->type >= IR_MATRIX || ++count > MOST_MERGED) return false;
    }
    return true;
}

void tw_emit_end_if(program *ir, branch *open, bool must_stay) {
    open->is_merged = !must_stay && can_merge(ir, open);
    set_hidden(ir, open->start, !open->is_merged);
    if (open->is_merged)
        ir->code.items[open->start] = ir->code.items[open->middle] = (instruction){IR_NOTHING};
    else
        tw_emit(ir, (instruction){IR_END_IF});
}

operand tw_join(program *ir, const branch *ended, operand a, operand b) {
    const bool are_older = a.id < ended->start && b.id < ended->start && a.type < IR_MATRIX;
    if (ended->is_merged || are_older || tw_same(a, b)) return tw_select(ir, ended->condition, a, b);
    return tw_emit(ir, (instruction){IR_PHI, a.type, {a, b}});
}

void tw_remove_dead_code(program *ir) {
    bool *is_live = tw_zeros(ir->t, (size_t)ir->code.count);
    TW_LIST(int) unvisited = {0};
    for (int i = 1; i < ir->code.count; i++)
        if ((is_live[i] = tw_has_effect(ir->code.items[i].op))) TW_PUSH(ir->t, unvisited, i);
    while (unvisited.count) {
        const instruction *user = &ir->code.items[unvisited.items[--unvisited.count]];
        for (int i = 0; i < 4; i++) {
            if (!is_live[user->in[i].id]) TW_PUSH(ir->t, unvisited, user->in[i].id);
            is_live[user->in[i].id] = true;
        }
    }
    for (int i = 1; i < ir->code.count; i++)
        if (!is_live[i]) ir->code.items[i] = (instruction){IR_NOTHING};
}
