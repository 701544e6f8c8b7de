#include "expr/rounds.h"

void tw_find_rounds(const tw_problem *problem, tw_rounds *rounds) {
    rounds->count = rounds->reduction_count = 0;
    for (int i = 0; i < problem->node_count; i++) {
        const tw_node *node = &problem->nodes[i];
        uint64_t reads = node->op == TW_OP_INPUT ? (uint64_t)1 << node->value : 0;
        int64_t waits = 0;
        for (int j = 0; j < tw_op_arity(node->op); j++) {
            reads |= rounds->reads[node->arguments[j]];
            waits = tw_max(waits, rounds->waits[node->arguments[j]]);
        }
        if (tw_op_reduces(node->op)) {
            rounds->reductions[node->value] = i, rounds->reduction_count++;
            reads = 0, waits++;
        }
        rounds->reads[i] = reads, rounds->waits[i] = (uint8_t)waits;
        rounds->count = (int)tw_max(rounds->count, waits);
    }
}
