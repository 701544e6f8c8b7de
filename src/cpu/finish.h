/* The elementwise ends of a product on the CPU: prologues and epilogues, vectorized. */
#pragma once
#include "core/problem.h"
#include "shared/numbers.h"

/* Some of one batch's rows and columns. */
typedef struct tw_area {
    int64_t batch, row, col, rows, cols;
    bool transposed; /* its sums or values lie column by column, and `pitch` is between columns */
    /* Of a grouped product's rows, if not NULL: their numbers. Then `row` is 0, and it is not transposed. */
    const int64_t *list;
    const void *gate_sums; /* of a gated product; they lie as its sums do */
} tw_area;

/* Where a batch of a tensor starts. */
static inline char *tw_batch_address(const tw_problem *problem, const tw_binding *bindings, int slot,
                                     int64_t batch) {
    const tw_view *view = &problem->views[slot];
    const tw_address address = bindings[slot].address;
    return (char *)address.buffer + address.offset +
           tw_offset(batch, TW_BATCH_AXES, problem->batch_axes, view->batch) * TYPE_BYTES(view->type);
}

/* Applies the epilogues to a block of sums, whose rows are `pitch` elements apart, and stores the outputs.
 * `sums` may be the block of TW_OUT itself. */
void tw_cpu_finish(const tw_problem *problem, const tw_binding *bindings, tw_area block, const void *sums,
                   int64_t pitch);

/* Writes a block of operand TW_A or TW_B, which has no window, through its prologue as `sum_type`. */
void tw_cpu_prologue(const tw_problem *problem, const tw_binding *bindings, int slot, tw_area block,
                     void *values, int64_t pitch);
