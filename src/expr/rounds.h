/* The order of an evaluation's work. A row is walked once for each round of reductions, which need only those
 * of earlier rounds, and once more for the outputs. */
#pragma once
#include "expr/node.h"

enum { TW_MOST_REDUCTIONS = 16, TW_MOST_ROUNDS = 4 };

typedef struct tw_rounds {
    int count, reduction_count;
    int reductions[TW_MOST_REDUCTIONS]; /* their nodes, by number */
    /* By node. A reduction is made in round `waits` - 1. */
    uint8_t waits[TW_MAX_NODES];  /* the rounds that must end before it is known */
    uint64_t reads[TW_MAX_NODES]; /* a bit for each slot that it reads, other than through a reduction */
} tw_rounds;

void tw_find_rounds(const tw_problem *problem, tw_rounds *rounds);

static inline int tw_result_node(const tw_problem *problem, int slot) {
    return problem->exprs[slot].first + problem->exprs[slot].count - 1;
}
