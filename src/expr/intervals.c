#include "expr/intervals.h"

#include "core/types.h"
#include "expr/node.h"

#define RULE(name, arity)                                                                                    \
    { #name, .of_##arity = interval_##name }
static const struct rule {
    const char *name;
    interval (*of_one)(interval);
    interval (*of_two)(interval, interval);
    interval (*of_three)(interval, interval, interval);
} RULES[TW_OP_COUNT] = {
    [TW_OP_NEGATE] = RULE(negate, one),
    [TW_OP_ABS] = RULE(abs, one),
    [TW_OP_ADD] = RULE(add, two),
    [TW_OP_SUBTRACT] = RULE(subtract, two),
    [TW_OP_MULTIPLY] = RULE(multiply, two),
    [TW_OP_MIN] = RULE(min, two),
    [TW_OP_MAX] = RULE(max, two),
    [TW_OP_FLOOR_DIVIDE] = RULE(floor_divide, two),
    [TW_OP_REMAINDER] = RULE(remainder, two),
    [TW_OP_LESS] = RULE(less, two),
    [TW_OP_LESS_EQUAL] = RULE(less_equal, two),
    [TW_OP_EQUAL] = RULE(equal, two),
    [TW_OP_NOT_EQUAL] = RULE(not_equal, two),
    [TW_OP_WHERE] = RULE(where, three),
};

static bool compares_floats(const tw_node *nodes, const tw_node *node) {
    return tw_op_compares(node->op) && tw_is_float(nodes[node->arguments[0]].type);
}

/* `a and b` is where(a, b, a), whose last argument is then known to be 0; likewise `or`. This gives the truth
 * that an argument is known to be, or -1. */
static int known_argument(const tw_node *nodes, const tw_node *node, int i) {
    if (node->op != TW_OP_WHERE || i == 0) return -1;
    const int truth = node->arguments[0], arm = node->arguments[i];
    if (arm == truth || (nodes[arm].op == TW_OP_CONVERT && nodes[arm].arguments[0] == truth)) return i == 1;
    if (i == 1 || nodes[truth].op != TW_OP_NOT_EQUAL || nodes[truth].arguments[0] != arm) return -1;
    const tw_node *other = &nodes[nodes[truth].arguments[1]];
    return other->op == TW_OP_CONSTANT && other->value == 0 ? 0 : -1;
}

interval tw_expr_interval(const tw_problem *problem, tw_expr expr, interval rows, interval cols,
                          const interval *in) {
    interval found[TW_MAX_EXPR_NODES], last = truth_interval(true, true);
    for (int at = 0; at < expr.count; found[at++] = last) {
        const tw_node *node = &problem->nodes[expr.first + at];
        const struct rule *rule = &RULES[node->op];
        interval of[3] = {0};
        for (int i = 0; i < tw_op_arity(node->op); i++) {
            const int known = known_argument(problem->nodes, node, i);
            of[i] = known >= 0 ? exactly(known) : found[node->arguments[i] - expr.first];
        }
        last = tw_is_float(node->type)                 ? any_integer()
               : compares_floats(problem->nodes, node) ? truth_interval(false, true)
               : rule->of_one                          ? rule->of_one(of[0])
               : rule->of_two                          ? rule->of_two(of[0], of[1])
               : rule->of_three                        ? rule->of_three(of[0], of[1], of[2])
               : node->op == TW_OP_CONSTANT            ? exactly((i64)node->value)
               : node->op == TW_OP_INPUT               ? in[node->value]
               : node->op == TW_OP_ROW                 ? rows
               : node->op == TW_OP_COL                 ? cols
                                                       : of[0]; /* a truth, made an i64 */
    }
    return last;
}

static void print_rule(const tw_node *nodes, const tw_node *node, tw_text *text) {
    tw_print(text, "interval_%s(", RULES[node->op].name);
    for (int i = 0; i < tw_op_arity(node->op); i++) {
        const int known = known_argument(nodes, node, i);
        tw_print(text, known >= 0 ? "%sexactly(%d)" : "%sv%d", i ? ", " : "",
                 known >= 0 ? known : node->arguments[i]);
    }
    tw_print(text, ")");
}

void tw_expr_print_interval(const tw_problem *problem, tw_expr expr, tw_text *text) {
    for (int at = expr.first; at < expr.first + expr.count; at++) {
        const tw_node *node = &problem->nodes[at];
        if (tw_is_float(node->type)) continue;
        tw_print(text, "const interval v%d = ", at);
        if (compares_floats(problem->nodes, node))
            tw_print(text, "truth_interval(false, true)");
        else if (RULES[node->op].name)
            print_rule(problem->nodes, node, text);
        else if (node->op == TW_OP_CONSTANT)
            tw_print(text, "exactly((i64)0x%" PRIx64 "u)", node->value);
        else if (node->op == TW_OP_INPUT)
            tw_print(text, "in[%d]", (int)node->value);
        else if (node->op == TW_OP_CONVERT)
            tw_print(text, "v%d", node->arguments[0]);
        else
            tw_print(text, node->op == TW_OP_ROW ? "rows" : "cols");
        tw_print(text, "; ");
    }
    if (expr.count)
        tw_print(text, "return v%d;", expr.first + expr.count - 1);
    else
        tw_print(text, "return exactly(1);");
}
