/* A thread's variables while its kernel is flattened. They lie on a stack that has addresses, as in C, and
 * each scalar is a cell that holds its present value. A journal of writes lets a branch or a loop be taken
 * back. */
#pragma once
#include "translate/types.h"

/* A scalar's value. A pointer's is its address, with what is known of its target. */
typedef struct datum {
    operand value;
    space space;
    int low, high; /* in LOCAL_SPACE, the bytes that it may reach */
} datum;

typedef struct cell {
    datum held;
    const c_type *type;
    int address;
    int change; /* 1 + its place in `changes`, while they are gathered */
} cell;

typedef struct journal_entry {
    int cell;
    datum before;
} journal_entry;

/* What a cell holds at the end of each arm of a branch. */
typedef struct change {
    int cell;
    datum after[2];
} change;

/* Marks the start of code whose writes can be taken back. These nest. */
typedef struct checkpoint {
    int journal, changes, outer_watched;
} checkpoint;

typedef struct stack_height {
    int cells, bytes;
} stack_height;

typedef struct locals {
    program *ir;
    TW_LIST(cell) cells;
    int *cell_at; /* by address; padding belongs to the cell before it */
    int bytes;
    int watched; /* writes to this many cells are journalled; later cells die before the checkpoint ends */
    int checkpoints; /* that are open; each branch and loop has one */
    TW_LIST(journal_entry) journal;
    TW_LIST(change) changes;
} locals;

locals tw_start_locals(program *ir);

/* Returns the address of a new variable, which is all zeros. */
int tw_push_local(locals *stack, const c_type *type);
static inline stack_height tw_height(const locals *stack) {
    return (stack_height){stack->cells.count, stack->bytes};
}
static inline void tw_pop_locals(locals *stack, stack_height to) {
    stack->cells.count = to.cells, stack->bytes = to.bytes;
}

static inline datum tw_local_pointer(int address, int size) {
    return (datum){tw_constant(IR_I32, (uint64_t)address), LOCAL_SPACE, address, address + size};
}
static inline bool tw_same_datum(datum a, datum b) {
    return tw_same(a.value, b.value) && a.space == b.space && a.low == b.low && a.high == b.high;
}
/* `x` as a pointer that may also go wherever `other` may. Any other value stays as it is. */
datum tw_widened(datum x, datum other);

void tw_set_cell(locals *stack, int index, datum value);

checkpoint tw_start_checkpoint(locals *stack);
/* Restores the cells to what they were at `since`. Their values go to `changes`, from since.changes on. */
void tw_take_back(locals *stack, checkpoint since, int arm);
/* Writes are again journalled for the checkpoint outside. The caller drops the changes when it has used them.
 */
void tw_end_checkpoint(locals *stack, checkpoint since);

/* ---- A branch on a condition that is known only at run time ---- */

typedef struct fork_point {
    branch code;
    checkpoint start;
    stack_height height;
} fork_point;

fork_point tw_start_first_arm(locals *stack, operand condition);
void tw_start_second_arm(locals *stack, fork_point *open);
void tw_end_arms(locals *stack, fork_point *open);
