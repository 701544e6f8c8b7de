/* Rewrites an operation as it is emitted. A driver does far more. These rules are here to keep constants
 * constant, to undo the detours of flattening, and to leave each address a base plus a constant. None changes
 * a float's value. */
#include "translate/ir.h"

static const operand UNCHANGED = {0};

/* Whether `x` is the result of an `op`. If so, `in` gets its operands. */
static bool comes_from(const program *ir, operand x, ir_op op, operand in[3]) {
    const instruction *source = &ir->code.items[x.id];
    if (source->op != op) return false;
    memcpy(in, source->in, 3 * sizeof *in);
    return true;
}

static bool has_constant(const program *ir, operand x, ir_op op, operand in[3]) {
    return comes_from(ir, x, op, in) && tw_is_constant(in[1]);
}

/* Whether `x` is a bool, in[0], as an integer. */
static bool is_truth(const program *ir, operand x, operand in[3]) {
    return comes_from(ir, x, IR_SELECT, in) && tw_equals(in[1], 1) && tw_equals(in[2], 0);
}

int64_t tw_take_term(const program *ir, operand *sum) {
    operand in[3] = {tw_constant(sum->type, 0), *sum};
    if (!tw_is_constant(*sum) && !has_constant(ir, *sum, IR_ADD, in)) return 0;
    *sum = in[0];
    return tw_signed_value(in[1]);
}

static operand narrowed(program *ir, operand x) {
    operand in[3];
    const ir_op op = ir->code.items[x.id].op;
    if ((op == IR_CONVERT || op == IR_CONVERT_UNSIGNED) && comes_from(ir, x, op, in) && in[0].type == IR_I32)
        return in[0];
    if ((op == IR_ADD || op == IR_MULTIPLY) && has_constant(ir, x, op, in))
        return tw_with(ir, op, tw_unary(ir, IR_CONVERT, IR_I32, in[0]), (int64_t)in[1].bits);
    return tw_emit(ir, (instruction){IR_CONVERT, IR_I32, {x}});
}

operand tw_unary(program *ir, ir_op op, ir_type type, operand x) {
    const bool converts = op == IR_CONVERT || op == IR_CONVERT_UNSIGNED;
    operand in[3];
    if (op == IR_BITCAST && comes_from(ir, x, IR_BITCAST, in)) x = in[0];
    if ((converts || op == IR_BITCAST) && x.type == type) return x;
    const operand folded = tw_fold_constants(op, type, x, UNCHANGED);
    if (folded.type) return folded;
    if (converts && type == IR_I32 && x.type == IR_I64) return narrowed(ir, x);
    return tw_emit(ir, (instruction){op, type, {x}});
}

/* ---- Two operands ---- */

static bool commutes(ir_op op) {
    return op == IR_ADD || op == IR_MULTIPLY || op == IR_AND || op == IR_OR || op == IR_XOR;
}

static operand with_constant(program *ir, ir_op op, operand a, operand b) {
    const bool shifts = op == IR_SHIFT_LEFT || op == IR_SHIFT_RIGHT || op == IR_SHIFT_RIGHT_UNSIGNED;
    const bool divides = op == IR_DIVIDE || op == IR_DIVIDE_UNSIGNED, is_full = tw_equals(b, UINT64_MAX);
    const bool is_power_of_two = b.bits && !(b.bits & (b.bits - 1));
    operand in[3];
    if (b.bits == 0 && (shifts || op == IR_ADD || op == IR_OR || op == IR_XOR)) return a;
    if ((b.bits == 1 && (divides || op == IR_MULTIPLY)) || (is_full && op == IR_AND)) return a;
    if ((b.bits == 0 && (op == IR_MULTIPLY || op == IR_AND)) || (is_full && op == IR_OR)) return b;
    if (op == IR_SUBTRACT) return tw_with(ir, IR_ADD, a, (int64_t)-b.bits);
    if (op == IR_DIVIDE_UNSIGNED && is_power_of_two)
        return tw_with(ir, IR_SHIFT_RIGHT_UNSIGNED, a, __builtin_ctzll(b.bits));
    if (op == IR_REMAINDER_UNSIGNED && is_power_of_two) return tw_with(ir, IR_AND, a, (int64_t)(b.bits - 1));
    if (commutes(op) && has_constant(ir, a, op, in))
        return tw_binary(ir, op, in[0], tw_binary(ir, op, in[1], b));
    if (op == IR_MULTIPLY && has_constant(ir, a, IR_ADD, in))
        return tw_binary(ir, IR_ADD, tw_binary(ir, op, in[0], b), tw_binary(ir, op, in[1], b));
    if (op == IR_EQUAL && b.bits == 0 && is_truth(ir, a, in)) return tw_not(ir, in[0]);
    return UNCHANGED;
}

/* A comparison of a widened i32 with a constant, as one of 32 bits. Mesa 22.3 does this itself, wrongly. */
static operand narrowed_less(program *ir, operand a, operand b) {
    const operand bound = tw_is_constant(a) ? a : b;
    operand in[3];
    if (!tw_is_constant(bound) || !comes_from(ir, a.id ? a : b, IR_CONVERT, in) || in[0].type != IR_I32)
        return UNCHANGED;
    if (tw_signed_value(bound) != (int32_t)bound.bits) /* every i32 is on the same side of it as 0 */
        return tw_fold_constants(IR_LESS, IR_BOOL, tw_constant(IR_I64, a.bits), tw_constant(IR_I64, b.bits));
    return tw_binary(ir, IR_LESS, tw_unary(ir, IR_CONVERT, IR_I32, a), tw_unary(ir, IR_CONVERT, IR_I32, b));
}

static operand on_integers(program *ir, ir_op op, operand a, operand b) {
    operand of_a[3], of_b[3];
    if (commutes(op) && tw_is_constant(a)) return tw_binary(ir, op, b, a);
    /* Vulkan leaves the remainder of a negative number undefined. */
    if (op == IR_REMAINDER)
        return tw_binary(ir, IR_SUBTRACT, a, tw_binary(ir, IR_MULTIPLY, tw_binary(ir, IR_DIVIDE, a, b), b));
    if (op == IR_LESS) return narrowed_less(ir, a, b);
    if (tw_is_constant(b)) return with_constant(ir, op, a, b);
    if (op == IR_ADD && (has_constant(ir, a, op, of_a) || has_constant(ir, b, op, of_b))) {
        const uint64_t term = (uint64_t)tw_take_term(ir, &a) + (uint64_t)tw_take_term(ir, &b);
        return tw_with(ir, op, tw_binary(ir, op, a, b), (int64_t)term);
    }
    if ((op == IR_AND || op == IR_OR) && is_truth(ir, a, of_a) && is_truth(ir, b, of_b))
        return tw_select(ir, tw_binary(ir, op, of_a[0], of_b[0]), of_a[1], of_a[2]);
    return UNCHANGED;
}

operand tw_binary(program *ir, ir_op op, operand a, operand b) {
    const ir_type type = op >= IR_EQUAL && op <= IR_AT_MOST ? IR_BOOL : a.type;
    operand simpler = tw_fold_constants(op, type, a, b);
    if (!simpler.type && a.type <= IR_I64) simpler = on_integers(ir, op, a, b);
    return simpler.type ? simpler : tw_emit(ir, (instruction){op, type, {a, b}});
}

operand tw_select(program *ir, operand condition, operand a, operand b) {
    operand in[3];
    if (tw_is_constant(condition) || tw_same(a, b)) return condition.bits ? a : b;
    if (has_constant(ir, condition, IR_XOR, in)) return tw_select(ir, in[0], b, a);
    if (comes_from(ir, a, IR_SELECT, in) && tw_same(in[0], condition)) a = in[1];
    if (comes_from(ir, b, IR_SELECT, in) && tw_same(in[0], condition)) b = in[2];
    if (a.type == IR_BOOL && tw_is_constant(a))
        return a.bits ? tw_binary(ir, IR_OR, condition, b) : tw_binary(ir, IR_AND, tw_not(ir, condition), b);
    if (a.type == IR_BOOL && tw_is_constant(b))
        return b.bits ? tw_binary(ir, IR_OR, tw_not(ir, condition), a) : tw_binary(ir, IR_AND, condition, a);
    return tw_emit(ir, (instruction){IR_SELECT, a.type, {condition, a, b}});
}
