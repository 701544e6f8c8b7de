/* What a tw_node means, for those who make, print and evaluate them.
 *
 * `arguments` index the problem's nodes, and a node may have many users. A node's type is TW_F32, TW_F64,
 * TW_I32 or TW_I64, and its arguments have that type too, except as noted. Only a truth, which is 0 or 1, or
 * a product's sum is a TW_I32.
 */
#pragma once
#include "core/problem.h"

/* The most nodes in one expression, and the longest path through them. */
enum { TW_MAX_EXPR_NODES = 256, TW_MAX_EXPR_DEPTH = 100 };

typedef enum tw_op {
    /* Leaves, each converted to the node's type. */
    TW_OP_SELF,     /* `value` is the type whose code it is: `sum_type`, or TW_U64 or TW_F64 in an i64 */
    TW_OP_INPUT,    /* `value` is the slot */
    TW_OP_CONSTANT, /* `value` is its code in the node's type */
    TW_OP_ROW,
    TW_OP_COL,
    /* One argument. */
    TW_OP_CONVERT, /* from an integer type, to TW_I64 or a float */
    TW_OP_NEGATE,
    TW_OP_ABS,
    TW_OP_ROUND, /* from here to TW_OP_DIVIDE, floats only */
    TW_OP_EXP,
    TW_OP_LOG,
    TW_OP_SQRT,
    TW_OP_RSQRT,
    TW_OP_TANH,
    TW_OP_ERF,
    TW_OP_SIGMOID,
    TW_OP_GELU,
    TW_OP_GELU_TANH,
    TW_OP_SILU,
    TW_OP_SIN,
    TW_OP_COS,
    /* Reductions along a row, in an evaluation alone. `value` numbers them from 0. */
    TW_OP_SUM,
    TW_OP_MEAN, /* floats only */
    TW_OP_AMAX,
    TW_OP_AMIN,
    TW_OP_ARGMAX, /* these two take a TW_I64 or a float, and give a TW_I64 */
    TW_OP_ARGMIN,
    /* Two arguments. */
    TW_OP_UNWRAP, /* an integer made a float, unless its estimate, the second, shows that it has wrapped */
    TW_OP_POW,
    TW_OP_DIVIDE,
    TW_OP_ADD,
    TW_OP_SUBTRACT,
    TW_OP_MULTIPLY,
    TW_OP_MIN,
    TW_OP_MAX,
    TW_OP_FLOOR_DIVIDE,
    TW_OP_REMAINDER,
    TW_OP_LESS, /* comparisons take any one type, and give 0 or 1 as TW_I32 */
    TW_OP_LESS_EQUAL,
    TW_OP_EQUAL,
    TW_OP_NOT_EQUAL,
    /* Three, of which the first is a truth. */
    TW_OP_WHERE,
    TW_OP_COUNT
} tw_op;

static inline int tw_op_arity(tw_op op) {
    return op < TW_OP_CONVERT ? 0 : op < TW_OP_UNWRAP ? 1 : op < TW_OP_WHERE ? 2 : 3;
}
static inline bool tw_op_reduces(tw_op op) { return op >= TW_OP_SUM && op <= TW_OP_ARGMIN; }
static inline bool tw_op_gives_index(tw_op op) { return op == TW_OP_ARGMAX || op == TW_OP_ARGMIN; }
static inline bool tw_op_needs_floats(tw_op op) {
    return op >= TW_OP_ROUND && op <= TW_OP_DIVIDE && (!tw_op_reduces(op) || op == TW_OP_MEAN);
}
static inline bool tw_op_compares(tw_op op) { return op >= TW_OP_LESS && op <= TW_OP_NOT_EQUAL; }
static inline bool tw_op_divides_whole(tw_op op) { return op == TW_OP_FLOOR_DIVIDE || op == TW_OP_REMAINDER; }
static inline bool tw_is_truth(const tw_node *node) { return node->type == TW_I32 && node->op != TW_OP_SELF; }

/* Whether an integer that has wrapped leaves this one wrapped too. Others take their arguments as they are.
 */
static inline bool tw_carries_wraps(const tw_node *node) {
    return node->type == TW_I64 && node->op > TW_OP_CONVERT && !tw_op_gives_index(node->op) &&
           !tw_op_divides_whole(node->op);
}

typedef struct tw_bounds {
    double magnitude;  /* the greatest, were nothing to wrap */
    bool may_overflow; /* it, or an integer that it is made of, may not fit in an i64 */
} tw_bounds;

/* Of a node, given those of the nodes before it. `self` is the magnitude of TW_OP_SELF. */
tw_bounds tw_node_bounds(const tw_problem *problem, const tw_node *node, double self,
                         const tw_bounds *before);
