/* How large an expression's integers can be, from the types of what it reads. */
#include "core/types.h"
#include "expr/expr.h"
#include "expr/node.h"
#include "shared/numbers.h"

/* No output that fits in memory has a longer side, nor would a longer row be summed in hours. */
#define LONGEST_SIDE 0x1p40

double tw_integer_bound(tw_type type) {
    const double values = ldexp(1, 8 * (int)tw_type_size(type));
    return tw_is_unsigned(type) ? values - 1 : values / 2;
}

/* `of` has the bounds of the node's arguments. */
static double bound_of(const tw_problem *problem, const tw_node *node, double self, const double of[3]) {
    switch (node->op) {
    case TW_OP_SELF: return self;
    case TW_OP_INPUT: return tw_integer_bound(problem->views[node->value].type);
    case TW_OP_CONSTANT: return fabs((double)(i64)node->value);
    case TW_OP_ROW:
    case TW_OP_COL: return problem->kind == TW_ATTENTION ? MOST_POSITIONS - 1 : LONGEST_SIDE;
    case TW_OP_ARGMAX:
    case TW_OP_ARGMIN: return LONGEST_SIDE;
    case TW_OP_SUM: return of[0] * LONGEST_SIDE;
    case TW_OP_FLOOR_DIVIDE: return fmin(of[0], 0x1p63);
    case TW_OP_REMAINDER: return fmin(of[1], 0x1p63);
    case TW_OP_ADD:
    case TW_OP_SUBTRACT: return of[0] + of[1];
    case TW_OP_MULTIPLY: return fmin(of[0] * of[1], 0x1p128);
    default: return fmax(of[0], fmax(of[1], of[2]));
    }
}

tw_bounds tw_node_bounds(const tw_problem *problem, const tw_node *node, double self,
                         const tw_bounds *before) {
    if (tw_is_float(node->type) || tw_is_truth(node)) return (tw_bounds){1, false};
    tw_bounds found = {0};
    double of[3] = {0};
    for (int i = 0; i < tw_op_arity(node->op); i++) {
        of[i] = before[node->arguments[i]].magnitude;
        found.may_overflow |= tw_carries_wraps(node) && before[node->arguments[i]].may_overflow;
    }
    found.magnitude = bound_of(problem, node, self, of);
    /* An i64 that is only read or passed on has the bound 2^63, and still fits. */
    const bool is_computed = node->op == TW_OP_SELF || node->op == TW_OP_SUM ||
                             (node->op >= TW_OP_ADD && node->op <= TW_OP_MULTIPLY);
    found.may_overflow |= is_computed ? found.magnitude >= 0x1p63 : found.magnitude > 0x1p63;
    return found;
}

double tw_expr_bound(const tw_problem *problem, tw_expr expr, double self) {
    tw_bounds bounds[TW_MAX_NODES];
    double last = self;
    for (int i = expr.first; i < expr.first + expr.count; i++) {
        bounds[i] = tw_node_bounds(problem, &problem->nodes[i], self, bounds);
        last = bounds[i].magnitude;
    }
    return last;
}

bool tw_expr_has_floats(const tw_problem *problem, tw_expr expr) {
    for (int i = expr.first; i < expr.first + expr.count; i++)
        if (tw_is_float(problem->nodes[i].type)) return true;
    return false;
}
