/* Makes typed nodes from the operations that the parser finds. */
#pragma once
#include "expr/expr.h"
#include "expr/node.h"

/* There is room for leaves that go unused, once they are read as another type or negated. */
enum { TW_MOST_BUILT = 2 * TW_MAX_EXPR_NODES };

/* Nodes are named by their index in `nodes`. No two are equal, and none changes once it is made. Building
 * cannot fail: passing a limit is remembered, and every later operation then gives some node that exists. */
typedef struct tw_builder {
    tw_type real;              /* the type of all its floats */
    const tw_problem *problem; /* has the types of the inputs */
    double self_bound;
    int count, reduction_count;
    int depth, round_count; /* the greatest of `depths` and of `waits` */
    bool has_floats, is_too_long;
    tw_node nodes[TW_MOST_BUILT];
    tw_bounds bounds[TW_MOST_BUILT];
    uint16_t depths[TW_MOST_BUILT], waits[TW_MOST_BUILT]; /* the most operations, and reductions, on a path */
    uint16_t estimates[TW_MOST_BUILT];                    /* 0 until it is made */
} tw_builder;

int tw_build_leaf(tw_builder *builder, tw_op op, tw_type type, uint64_t value);
/* Converts the arguments to the type that `op` works in. */
int tw_build(tw_builder *builder, tw_op op, const int *arguments);
/* max(x, 0) */
int tw_build_relu(tw_builder *builder, int x);
int tw_build_not(tw_builder *builder, int x);
/* Makes a value a float. That is right even if it is an integer that has wrapped. */
int tw_build_real(tw_builder *builder, int x);
/* slope.c: the derivative of a float by `self`. */
int tw_build_slope(tw_builder *builder, int x);
int tw_build_for(tw_builder *builder, int x, tw_use use);
/* Makes a result one that an output of type `stored` rounds or saturates rightly. */
int tw_build_stored(tw_builder *builder, int x, tw_type stored);

/* Appends to the problem the nodes that `roots` need, and gives each root's run of them. Sets `is_too_long`
 * instead if they do not fit. */
void tw_keep_nodes(tw_builder *builder, const int *roots, int count, tw_problem *problem, tw_expr *exprs);
