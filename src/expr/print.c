/* What a kernel's author asks of an expression: what it reads, what it costs, and its C. */
#include "core/types.h"
#include "expr/expr.h"
#include "expr/node.h"
#include "shared/numbers.h"

/* How far a node's value may stray. */
typedef enum leeway {
    EXACT,
    FINE,  /* a few ulp of f32 */
    COARSE /* what an output of 16 bits hides */
} leeway;

static const struct {
    const char *name;               /* op_<name>_<type> in shared/functions.h */
    const char *symbol;             /* C's operator, where it has the right meaning */
    uint8_t cost, approximate_cost; /* GPU instructions in f32; the second is 0 if there is no such form */
    bool is_fine;                   /* that form is FINE, not COARSE */
} operations[TW_OP_COUNT] = {
    [TW_OP_INPUT] = {.cost = 1},
    [TW_OP_CONVERT] = {.cost = 1},
    [TW_OP_NEGATE] = {"negate"},
    [TW_OP_ABS] = {"abs"},
    [TW_OP_ROUND] = {"round", NULL, 1},
    [TW_OP_EXP] = {"exp", NULL, 8, 2, true},
    [TW_OP_LOG] = {"log", NULL, 24, 5},
    [TW_OP_SQRT] = {"sqrt", NULL, 10, 4, true},
    [TW_OP_RSQRT] = {"rsqrt", NULL, 20, 4, true},
    [TW_OP_TANH] = {"tanh", NULL, 17, 1},
    [TW_OP_ERF] = {"erf", NULL, 28, 6},
    [TW_OP_SIGMOID] = {"sigmoid", NULL, 18, 3},
    [TW_OP_GELU] = {"gelu", NULL, 48, 8},
    [TW_OP_GELU_TANH] = {"gelu_tanh", NULL, 22, 6},
    [TW_OP_SILU] = {"silu", NULL, 18, 3},
    [TW_OP_SIN] = {"sin", NULL, 60},
    [TW_OP_COS] = {"cos", NULL, 60},
    [TW_OP_UNWRAP] = {"unwrap", NULL, 2},
    [TW_OP_POW] = {"pow", NULL, 80},
    [TW_OP_DIVIDE] = {"divide", NULL, 10, 2, true},
    [TW_OP_ADD] = {"add", "+", 1},
    [TW_OP_SUBTRACT] = {"subtract", "-", 1},
    [TW_OP_MULTIPLY] = {"multiply", "*", 1},
    [TW_OP_MIN] = {"min", NULL, 1},
    [TW_OP_MAX] = {"max", NULL, 1},
    [TW_OP_FLOOR_DIVIDE] = {"floor_divide", NULL, 80},
    [TW_OP_REMAINDER] = {"remainder", NULL, 60},
    [TW_OP_LESS] = {NULL, "<", 2},
    [TW_OP_LESS_EQUAL] = {NULL, "<=", 2},
    [TW_OP_EQUAL] = {NULL, "==", 2},
    [TW_OP_NOT_EQUAL] = {NULL, "!=", 2},
    [TW_OP_WHERE] = {.cost = 1},
};

tw_type tw_expr_type(const tw_problem *problem, tw_expr expr) {
    return expr.count ? problem->nodes[expr.first + expr.count - 1].type : problem->sum_type;
}

bool tw_expr_uses_coordinates(const tw_problem *problem, tw_expr expr) {
    for (int i = expr.first; i < expr.first + expr.count; i++)
        if (problem->nodes[i].op == TW_OP_ROW || problem->nodes[i].op == TW_OP_COL) return true;
    return false;
}

uint64_t tw_expr_slots(const tw_problem *problem, tw_expr expr) {
    uint64_t slots = 0;
    for (int i = expr.first; i < expr.first + expr.count; i++)
        if (problem->nodes[i].op == TW_OP_INPUT) slots |= (uint64_t)1 << problem->nodes[i].value;
    return slots;
}

/* ---- What its users ask of a node ---- */

typedef struct demand {
    uint8_t leeway;
    /* It feeds amax or amin. A product fused into `x * s - amax(x * s)` would leave the largest above 0. */
    bool is_ranked;
} demand;

static leeway leeway_of_arguments(tw_op op) {
    /* These would turn a small error into a large one. */
    if (op == TW_OP_ROUND || tw_op_compares(op) || tw_op_divides_whole(op) || tw_op_gives_index(op) ||
        op == TW_OP_SIN || op == TW_OP_COS || op == TW_OP_POW)
        return EXACT;
    return tw_op_reduces(op) ? FINE : COARSE;
}

static void find_demands(const tw_problem *problem, bool approximate, demand demands[TW_MAX_NODES]) {
    for (int i = 0; i < TW_MAX_NODES; i++) demands[i] = (demand){approximate ? COARSE : EXACT};
    for (int i = problem->node_count - 1; i >= 0; i--) {
        const tw_op op = problem->nodes[i].op;
        for (int j = 0; j < tw_op_arity(op); j++) {
            demand *of = &demands[problem->nodes[i].arguments[j]];
            of->leeway = (uint8_t)tw_min(of->leeway, tw_min(demands[i].leeway, leeway_of_arguments(op)));
            of->is_ranked |= tw_op_reduces(op) ? op == TW_OP_AMAX || op == TW_OP_AMIN : demands[i].is_ranked;
        }
    }
}

static bool is_approximated(const tw_node *node, demand asked) {
    return node->type == TW_F32 && operations[node->op].approximate_cost &&
           asked.leeway >= (operations[node->op].is_fine ? FINE : COARSE);
}

int tw_expr_cost(const tw_problem *problem, tw_expr expr, bool approximate) {
    if (expr.count == 0) return 0;
    demand demands[TW_MAX_NODES];
    find_demands(problem, approximate, demands);
    int cost = 0;
    for (int i = expr.first; i < expr.first + expr.count; i++) {
        const tw_node *node = &problem->nodes[i];
        cost += is_approximated(node, demands[i]) ? operations[node->op].approximate_cost
                                                  : operations[node->op].cost;
    }
    return cost;
}

/* ---- C ---- */

static void print_constant(tw_type type, u64 code, tw_text *text) {
    if (tw_is_float(type))
        tw_print(text, "bits_%s(0x%" PRIx64 "u)", tw_type_name(type), code);
    else
        tw_print(text, "(%s)0x%" PRIx64 "u", tw_type_name(type), code);
}

static void print_leaf(const tw_problem *problem, const tw_node *node, tw_text *text) {
    const char *type = tw_type_name(node->type);
    switch (node->op) {
    case TW_OP_SELF:
        if (node->value == problem->sum_type)
            tw_print(text, "(%s)acc", type);
        else
            tw_print(text, "decode_%s(%d, (u64)acc)", type, (int)node->value);
        break;
    case TW_OP_CONSTANT: print_constant(node->type, node->value, text); break;
    case TW_OP_ROW: tw_print(text, "row"); break;
    case TW_OP_COL: tw_print(text, "col"); break;
    default:
        tw_print(text, "decode_%s(%d, in[%d])", type, problem->views[node->value].type, (int)node->value);
    }
}

/* The reciprocal of a division's constant, if multiplying by it is nearly as good; otherwise 0. */
static f32 reciprocal_of_divisor(const tw_problem *problem, const tw_node *node) {
    const tw_node *divisor = &problem->nodes[node->arguments[1]];
    if (node->op != TW_OP_DIVIDE || divisor->op != TW_OP_CONSTANT) return 0;
    const f32 reciprocal = 1 / bits_f32((u32)divisor->value);
    return isnormal(reciprocal) ? reciprocal : 0;
}

static void print_operation(const tw_problem *problem, const tw_node *node, demand asked, tw_text *text) {
    const char *name = operations[node->op].name, *symbol = operations[node->op].symbol;
    const char *type = tw_type_name(node->type);
    const int x = node->arguments[0], y = node->arguments[1];
    const f32 reciprocal = is_approximated(node, asked) ? reciprocal_of_divisor(problem, node) : 0;
    /* Different kernels may fuse different multiplications into an FMA, so none may be fused. */
    const bool is_apart = (problem->batch_invariant || asked.is_ranked) && node->type == TW_F32;
    if (reciprocal != 0 && !is_apart) {
        print_constant(TW_F32, f32_bits(reciprocal), text);
        tw_print(text, " * v%d", x);
    } else if (reciprocal != 0) {
        tw_print(text, "op_multiply_apart_f32(v%d, ", x);
        print_constant(TW_F32, f32_bits(reciprocal), text);
        tw_print(text, ")");
    } else if (node->op == TW_OP_MULTIPLY && is_apart) {
        tw_print(text, "op_multiply_apart_f32(v%d, v%d)", x, y);
    } else if (name && (!symbol || tw_is_integer(node->type))) { /* C's operators would not wrap integers */
        tw_print(text, "op_%s_%s(v%d", name, is_approximated(node, asked) ? "approximate" : type, x);
        if (tw_op_arity(node->op) == 2) tw_print(text, ", v%d", y);
        tw_print(text, ")");
    } else if (symbol) {
        tw_print(text, "v%d %s v%d", x, symbol, y);
    } else if (node->op == TW_OP_WHERE) {
        tw_print(text, "v%d ? v%d : v%d", x, y, node->arguments[2]);
    } else {
        tw_print(text, "(%s)v%d", type, x);
    }
}

/* Attention's coordinates are short, and are worked on for every score. A cast lets the compiler use 32 bits.
 */
static bool fits_i32(const tw_problem *problem, const tw_node *node, tw_bounds bounds) {
    return problem->kind == TW_ATTENTION && node->type == TW_I64 && bounds.magnitude < 0x1p31 &&
           !bounds.may_overflow;
}

void tw_expr_print_nodes(const tw_problem *problem, const int *roots, int count, bool approximate,
                         tw_text *text) {
    const tw_node *nodes = problem->nodes;
    bool is_needed[TW_MAX_NODES] = {0};
    for (int i = 0; i < count; i++) is_needed[roots[i]] = true;
    for (int i = problem->node_count - 1; i >= 0; i--)
        for (int j = 0; is_needed[i] && !tw_op_reduces(nodes[i].op) && j < tw_op_arity(nodes[i].op); j++)
            is_needed[nodes[i].arguments[j]] = true;
    demand demands[TW_MAX_NODES];
    find_demands(problem, approximate, demands);
    tw_bounds bounds[TW_MAX_NODES];
    for (int i = 0; i < problem->node_count; i++) {
        bounds[i] = tw_node_bounds(problem, &nodes[i], INFINITY, bounds);
        if (!is_needed[i]) continue;
        const char *type = tw_type_name(nodes[i].type);
        tw_print(text, "const %s v%d = %s", type, i, fits_i32(problem, &nodes[i], bounds[i]) ? "(i32)" : "");
        if (tw_op_reduces(nodes[i].op))
            tw_print(text, "decode_%s(%d, reduced[%d])", type, nodes[i].type, (int)nodes[i].value);
        else if (tw_op_arity(nodes[i].op) == 0)
            print_leaf(problem, &nodes[i], text);
        else
            print_operation(problem, &nodes[i], demands[i], text);
        tw_print(text, "; ");
    }
}

void tw_expr_print(const tw_problem *problem, tw_expr expr, bool approximate, tw_text *text) {
    if (expr.count == 0) {
        tw_print(text, "return acc;");
        return;
    }
    const int result = expr.first + expr.count - 1;
    tw_expr_print_nodes(problem, &result, 1, approximate, text);
    tw_print(text, "return v%d;", result);
}
