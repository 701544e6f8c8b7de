/* From trees to the IR, by running the kernel. What is constant is computed, and what is not is emitted. So
 * calls are inlined, branches on constants vanish, loops unroll, and variables become the values in them. */
#pragma once
#include "translate/memory.h"
#include "translate/tree.h"

void tw_flatten(program *ir, function *kernel);

/* ---- Between evaluate.c, intrinsics.c and execute.c ---- */

/* A jump only sets one of these, which are the first cells. What follows runs in a branch on none being set.
 */
enum { CONTINUES, BREAKS, RETURNS, JUMPS };

typedef struct flattener {
    translation *t;
    program *ir;
    locals stack;
    TW_LIST(fork_point) guards; /* those branches, where they are still open */
    datum old_value, operand;   /* of the update that is being evaluated */
    bool is_scouting;           /* the code will be dropped; only which cells it writes is of interest */
} flattener;

/* The value of an aggregate is a pointer to it. */
datum tw_flatten_expression(flattener *f, const node *expression);
datum tw_flatten_builtin(flattener *f, const node *call);
void tw_flatten_statement(flattener *f, const node *statement);
/* Runs the body of a function whose frame is at `address`. */
void tw_run_function(flattener *f, function *called, int address);
