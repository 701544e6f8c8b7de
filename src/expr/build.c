/* The typing rules. A value is one of these, and an operation works in the last kind among its arguments:
 *
 *     a truth, 0 or 1    TW_I32, made by a comparison or a choice between truths
 *     an integer         TW_I64: integer sums, literals and inputs, and coordinates
 *     a float            the builder's `real` */
#include "expr/build.h"

#include "core/types.h"
#include "shared/numbers.h"

#include <string.h>

/* ---- Nodes ---- */

static bool is_same(const tw_node *x, const tw_node *y) {
    return x->op == y->op && x->type == y->type && (x->value == y->value || tw_op_reduces(x->op)) &&
           memcmp(x->arguments, y->arguments, sizeof x->arguments) == 0;
}

static int find_or_add(tw_builder *builder, tw_node node) {
    for (int i = 0; i < builder->count; i++)
        if (is_same(&builder->nodes[i], &node)) return i;
    builder->is_too_long |= builder->count == TW_MOST_BUILT;
    if (builder->is_too_long) return 0;
    int64_t depth = 0, waits = 0;
    for (int i = 0; i < tw_op_arity(node.op); i++) {
        depth = tw_max(depth, builder->depths[node.arguments[i]] + 1);
        waits = tw_max(waits, builder->waits[node.arguments[i]]);
    }
    if (tw_op_reduces(node.op)) node.value = (uint64_t)builder->reduction_count++, waits++;
    builder->depth = (int)tw_max(builder->depth, depth);
    builder->round_count = (int)tw_max(builder->round_count, waits);
    builder->has_floats |= tw_is_float(node.type);
    const int made = builder->count++;
    builder->nodes[made] = node;
    builder->bounds[made] = tw_node_bounds(builder->problem, &node, builder->self_bound, builder->bounds);
    builder->depths[made] = (uint16_t)depth, builder->waits[made] = (uint16_t)waits;
    return made;
}

int tw_build_leaf(tw_builder *builder, tw_op op, tw_type type, uint64_t value) {
    return find_or_add(builder, (tw_node){.op = op, .type = type, .value = value});
}

static int integer(tw_builder *builder, int64_t value) {
    return tw_build_leaf(builder, TW_OP_CONSTANT, TW_I64, (u64)value);
}

void tw_keep_nodes(tw_builder *builder, const int *roots, int count, tw_problem *problem, tw_expr *exprs) {
    bool is_needed[TW_MOST_BUILT] = {0};
    for (int i = 0; i < count; i++) is_needed[roots[i]] = true;
    int needed = 0;
    for (int i = builder->count - 1; i >= 0; needed += is_needed[i--])
        for (int j = 0; is_needed[i] && j < tw_op_arity(builder->nodes[i].op); j++)
            is_needed[builder->nodes[i].arguments[j]] = true;
    const int first = problem->node_count;
    builder->is_too_long |= needed > TW_MAX_EXPR_NODES || first + needed > TW_MAX_NODES;
    if (builder->is_too_long) return;

    uint16_t places[TW_MOST_BUILT] = {0};
    for (int i = 0; i < builder->count; i++) {
        if (!is_needed[i]) continue;
        tw_node node = builder->nodes[i];
        for (int j = 0; j < tw_op_arity(node.op); j++) node.arguments[j] = places[node.arguments[j]];
        places[i] = (uint16_t)problem->node_count++;
        problem->nodes[places[i]] = node;
    }
    for (int i = 0; i < count; i++)
        exprs[i] = (tw_expr){(uint16_t)first, (uint16_t)(places[roots[i]] + 1 - first)};
}

/* ---- Conversions ---- */

static bool is_read(const tw_node *node) { return node->op == TW_OP_INPUT || node->op == TW_OP_SELF; }

/* A constant, an input or `self` is read as the new type, and needs no node to convert it. */
static int convert(tw_builder *builder, int x, tw_type type) {
    const tw_node *node = &builder->nodes[x];
    if (node->type == type) return x;
    if (node->op == TW_OP_CONSTANT)
        return tw_build_leaf(builder, TW_OP_CONSTANT, type, encode_i64(type, (i64)node->value));
    if (is_read(node)) return tw_build_leaf(builder, node->op, type, node->value);
    const int source = node->op == TW_OP_CONVERT ? node->arguments[0] : x;
    return find_or_add(builder, (tw_node){.op = TW_OP_CONVERT, .type = type, .arguments = {source}});
}

/* Repeats an integer's operations in floats, which round where it would wrap. */
static int estimate(tw_builder *builder, int x) {
    if (builder->is_too_long) return x;
    if (builder->estimates[x]) return builder->estimates[x];
    tw_node node = builder->nodes[x];
    const bool is_repeated =
        tw_op_reduces(node.op) ? builder->bounds[x].may_overflow : tw_carries_wraps(&node);
    if (!is_repeated) return convert(builder, x, builder->real);
    for (int i = node.op == TW_OP_WHERE; i < tw_op_arity(node.op); i++)
        node.arguments[i] = (uint16_t)estimate(builder, node.arguments[i]);
    node.type = builder->real;
    return builder->estimates[x] = (uint16_t)find_or_add(builder, node);
}

int tw_build_real(tw_builder *builder, int x) {
    const int wrapped = convert(builder, x, builder->real);
    if (is_read(&builder->nodes[x]) || !builder->bounds[x].may_overflow) return wrapped;
    const int rounded = estimate(builder, x);
    return find_or_add(builder,
                       (tw_node){.op = TW_OP_UNWRAP, .type = builder->real, .arguments = {wrapped, rounded}});
}

/* ---- Operations ---- */

static int against_zero(tw_builder *builder, tw_op op, int x) {
    return tw_build(builder, op, (const int[3]){x, integer(builder, 0)});
}

static int truth_of(tw_builder *builder, int x) {
    return tw_is_truth(&builder->nodes[x]) ? x : against_zero(builder, TW_OP_NOT_EQUAL, x);
}

int tw_build_relu(tw_builder *builder, int x) { return against_zero(builder, TW_OP_MAX, x); }

int tw_build_not(tw_builder *builder, int x) {
    if (!tw_is_truth(&builder->nodes[x])) return against_zero(builder, TW_OP_EQUAL, x);
    const int no = tw_build_leaf(builder, TW_OP_CONSTANT, TW_I32, 0);
    const int yes = tw_build_leaf(builder, TW_OP_CONSTANT, TW_I32, 1);
    return tw_build(builder, TW_OP_WHERE, (const int[3]){x, no, yes});
}

static tw_type working_type(const tw_builder *builder, tw_op op, const int *values, int count) {
    bool is_real = tw_op_needs_floats(op), is_truth = op == TW_OP_WHERE;
    for (int i = 0; i < count; i++) {
        is_real |= tw_is_float(builder->nodes[values[i]].type);
        is_truth &= tw_is_truth(&builder->nodes[values[i]]);
    }
    return is_real ? builder->real : is_truth ? TW_I32 : TW_I64;
}

static uint64_t negated(const tw_node *constant) {
    if (constant->type == TW_I64) return 0 - constant->value;
    return constant->value ^ (u64)1 << (constant->type == TW_F64 ? 63 : 31);
}

static bool is_two(const tw_node *node) {
    return node->op == TW_OP_CONSTANT && node->value == encode_i64(node->type, 2);
}

int tw_build(tw_builder *builder, tw_op op, const int *arguments) {
    const tw_node *first = &builder->nodes[arguments[0]];
    if (op == TW_OP_ROUND && tw_is_integer(first->type)) return arguments[0];
    if (op == TW_OP_NEGATE && first->op == TW_OP_CONSTANT)
        return tw_build_leaf(builder, TW_OP_CONSTANT, first->type, negated(first));

    tw_node node = {.op = op};
    const int start = op == TW_OP_WHERE, end = tw_op_arity(op);
    if (op == TW_OP_WHERE) node.arguments[0] = truth_of(builder, arguments[0]);
    const tw_type type = working_type(builder, op, arguments + start, end - start);
    for (int i = start; i < end; i++)
        node.arguments[i] =
            tw_is_float(type) ? tw_build_real(builder, arguments[i]) : convert(builder, arguments[i], type);
    if (op == TW_OP_POW && is_two(&builder->nodes[node.arguments[1]]))
        node.op = TW_OP_MULTIPLY, node.arguments[1] = node.arguments[0];
    node.type = tw_op_compares(op) ? TW_I32 : tw_op_gives_index(op) ? TW_I64 : type;
    return find_or_add(builder, node);
}

int tw_build_for(tw_builder *builder, int x, tw_use use) {
    if (use == TW_AS_IT_IS) return x;
    if (use == TW_AS_FLOAT) return tw_build_real(builder, x);
    if (use == TW_AS_SLOPE) return tw_build_slope(builder, tw_build_real(builder, x));
    if (use == TW_AS_TRUTH) return truth_of(builder, x);
    const int col = tw_build_leaf(builder, TW_OP_COL, TW_I64, 0),
              row = tw_build_leaf(builder, TW_OP_ROW, TW_I64, 0);
    const int is_causal = tw_build(builder, TW_OP_LESS_EQUAL, (const int[3]){col, row});
    return tw_build(builder, TW_OP_WHERE, (const int[3]){is_causal, truth_of(builder, x), is_causal});
}

int tw_build_stored(tw_builder *builder, int x, tw_type stored) {
    const tw_node *node = &builder->nodes[x];
    if (node->type != TW_I64 || stored == TW_NONE) return x;
    const bool may_overflow = builder->bounds[x].may_overflow;
    /* A u64 output takes an i64's bits as they are, so a result whose sign is sure is saturated here. */
    if (stored == TW_U64) return may_overflow ? x : tw_build_relu(builder, x);
    if (!may_overflow) return x;
    if (tw_is_float(stored)) return tw_build_real(builder, x);
    if (node->op != TW_OP_INPUT) return x;
    /* The input is a u64, which looks negative from 2^63 on. */
    const int is_huge = against_zero(builder, TW_OP_LESS, x);
    return tw_build(builder, TW_OP_WHERE, (const int[3]){is_huge, integer(builder, INT64_MAX), x});
}
