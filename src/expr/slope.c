/* The derivative of an expression by `self`, as more nodes. */
#include "core/types.h"
#include "expr/build.h"
#include "shared/numbers.h"

enum { FLAT = -1 }; /* in place of a node: a derivative that is 0 everywhere */

static int number(tw_builder *b, double value) {
    return tw_build_leaf(b, TW_OP_CONSTANT, b->real, encode_f64(b->real, value));
}
static int of_one(tw_builder *b, tw_op op, int x) { return tw_build(b, op, (const int[3]){x}); }
static int of_two(tw_builder *b, tw_op op, int x, int y) { return tw_build(b, op, (const int[3]){x, y}); }

static int times(tw_builder *b, int x, int y) {
    if (x == FLAT || y == FLAT) return FLAT;
    return x == number(b, 1) ? y : y == number(b, 1) ? x : of_two(b, TW_OP_MULTIPLY, x, y);
}
static int scaled(tw_builder *b, double factor, int x) { return times(b, number(b, factor), x); }
static int plus(tw_builder *b, int x, int y) {
    return x == FLAT ? y : y == FLAT ? x : of_two(b, TW_OP_ADD, x, y);
}
static int over(tw_builder *b, int x, int y) { return of_two(b, TW_OP_DIVIDE, x, y); }
static int one_less(tw_builder *b, int x) { return of_two(b, TW_OP_SUBTRACT, number(b, 1), x); }
static int as_node(tw_builder *b, int x) { return x == FLAT ? number(b, 0) : x; }
static int choose(tw_builder *b, int truth, int x, int y) {
    return x == y ? x : tw_build(b, TW_OP_WHERE, (const int[3]){truth, as_node(b, x), as_node(b, y)});
}

/* For a `factor` that has a pole. Where the argument is flat the result is too, as in sqrt(relu(acc)). */
static int times_steep(tw_builder *b, int slope, int factor) {
    if (slope == FLAT || b->nodes[slope].op == TW_OP_CONSTANT) return times(b, slope, factor);
    return choose(b, slope, times(b, slope, factor), FLAT);
}

/* exp(-rate * x * x) */
static int bell(tw_builder *b, double rate, int x) {
    return of_one(b, TW_OP_EXP, scaled(b, -rate, times(b, x, x)));
}

/* Of x * sigmoid(u), given x times the derivative of u. */
static int gated_slope(tw_builder *b, int u, int x_du) {
    const int gate = of_one(b, TW_OP_SIGMOID, u);
    return plus(b, gate, times(b, times(b, gate, one_less(b, gate)), x_du));
}

/* Of a function of one argument, y = f(x), whose argument has the slope dx. */
static int slope_of_function(tw_builder *b, tw_op op, int x, int y, int dx) {
    const double linear = 1.5957691216057307, cubic = 0.071354816272600249; /* gelu_tanh's */
    switch (op) {
    case TW_OP_NEGATE: return scaled(b, -1, dx);
    case TW_OP_ABS: return choose(b, x, choose(b, of_two(b, TW_OP_LESS, x, y), scaled(b, -1, dx), dx), FLAT);
    case TW_OP_EXP: return times(b, dx, y);
    case TW_OP_LOG: return times_steep(b, dx, over(b, number(b, 1), x));
    case TW_OP_SQRT: return times_steep(b, dx, over(b, number(b, 0.5), y));
    case TW_OP_RSQRT: return times_steep(b, dx, scaled(b, -0.5, over(b, y, x)));
    case TW_OP_TANH: return times(b, dx, one_less(b, times(b, y, y)));
    case TW_OP_ERF: return times(b, dx, scaled(b, 1.1283791670955126, bell(b, 1, x)));
    case TW_OP_SIGMOID: return times(b, dx, times(b, y, one_less(b, y)));
    case TW_OP_SILU: return times(b, dx, gated_slope(b, x, x));
    case TW_OP_SIN: return times(b, dx, of_one(b, TW_OP_COS, x));
    case TW_OP_COS: return times(b, dx, scaled(b, -1, of_one(b, TW_OP_SIN, x)));
    case TW_OP_GELU: {
        const int share = plus(b, number(b, 1), of_one(b, TW_OP_ERF, scaled(b, 0.70710678118654752, x)));
        const int density = scaled(b, 0.39894228040143268, bell(b, 0.5, x));
        return times(b, dx, plus(b, scaled(b, 0.5, share), times(b, x, density)));
    }
    case TW_OP_GELU_TANH: {
        const int cube = times(b, x, times(b, x, x)), line = scaled(b, linear, x);
        const int u = plus(b, line, scaled(b, cubic, cube));
        return times(b, dx, gated_slope(b, u, plus(b, line, scaled(b, 3 * cubic, cube))));
    }
    default: return FLAT;
    }
}

/* Where the arguments of min or max tie, the second counts, so that relu is flat at 0. */
static int slope_of_node(tw_builder *b, int z, const int *slopes) {
    const tw_node node = b->nodes[z];
    if (node.op == TW_OP_SELF) return number(b, 1);
    int of[3] = {FLAT, FLAT, FLAT};
    for (int i = 0; i < tw_op_arity(node.op); i++) of[i] = slopes[node.arguments[i]];
    if (!tw_is_float(node.type) || (of[0] == FLAT && of[1] == FLAT && of[2] == FLAT)) return FLAT;
    const int x = node.arguments[0], y = node.arguments[1], dx = of[0], dy = of[1];
    switch (node.op) {
    case TW_OP_ADD: return plus(b, dx, dy);
    case TW_OP_SUBTRACT: return plus(b, dx, scaled(b, -1, dy));
    case TW_OP_MULTIPLY: return plus(b, times(b, dx, y), times(b, x, dy));
    case TW_OP_DIVIDE: return over(b, plus(b, dx, scaled(b, -1, times(b, z, dy))), y);
    case TW_OP_REMAINDER:
        return plus(b, dx, scaled(b, -1, times(b, of_two(b, TW_OP_FLOOR_DIVIDE, x, y), dy)));
    case TW_OP_MIN: return choose(b, of_two(b, TW_OP_LESS, x, y), dx, dy);
    case TW_OP_MAX: return choose(b, of_two(b, TW_OP_LESS, y, x), dx, dy);
    case TW_OP_WHERE: return choose(b, x, of[1], of[2]);
    case TW_OP_POW: {
        const int lower = of_two(b, TW_OP_POW, x, plus(b, y, number(b, -1)));
        return plus(b, times_steep(b, dx, times_steep(b, y, lower)),
                    times_steep(b, dy, times_steep(b, z, of_one(b, TW_OP_LOG, x))));
    }
    default: return slope_of_function(b, node.op, x, z, dx);
    }
}

int tw_build_slope(tw_builder *builder, int x) {
    int slopes[TW_MOST_BUILT], last = FLAT;
    for (int i = 0; i <= x; i++) last = slopes[i] = slope_of_node(builder, i, slopes);
    return as_node(builder, last);
}
