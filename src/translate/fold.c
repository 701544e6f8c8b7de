/* Arithmetic on constants. What C leaves undefined gives some value, since it may be in code that never runs.
 */
#include "shared/dialect.h"
#include "translate/ir.h"

static const operand UNFOLDED = {0};

operand tw_real(ir_type type, double value) {
    return tw_constant(type, type == IR_F32 ? f32_bits((f32)value) : f64_bits(value));
}

double tw_real_value(operand x) { return x.type == IR_F32 ? bits_f32((u32)x.bits) : bits_f64(x.bits); }

static operand converted(ir_type type, operand x, bool is_signed) {
    if (tw_is_float(x.type)) {
        const double real = tw_real_value(x);
        if (tw_is_float(type)) return tw_real(type, real);
        return tw_constant(type, real >= 0 && real < 0x1p64    ? (u64)real
                                 : real < 0 && real >= -0x1p63 ? (u64)(i64)real
                                                               : 0);
    }
    const i64 whole = tw_signed_value(x);
    if (type == IR_F32) return tw_real(type, is_signed ? (f32)whole : (f32)x.bits);
    if (type == IR_F64) return tw_real(type, is_signed ? (f64)whole : (f64)x.bits);
    return tw_constant(type, is_signed ? (u64)whole : x.bits);
}

/* An f64 has enough digits that rounding these again to an f32 gives the correctly rounded result. */
static operand on_floats(ir_op op, ir_type type, double a, double b) {
    switch (op) {
    case IR_ADD: return tw_real(type, a + b);
    case IR_SUBTRACT: return tw_real(type, a - b);
    case IR_MULTIPLY: return tw_real(type, a * b);
    case IR_DIVIDE: return tw_real(type, a / b);
    case IR_NEGATE: return tw_real(type, -a);
    case IR_ABS: return tw_real(type, fabs(a));
    case IR_EQUAL: return tw_constant(type, a == b);
    case IR_LESS: return tw_constant(type, a < b);
    case IR_AT_MOST: return tw_constant(type, a <= b);
    default: return UNFOLDED;
    }
}

static operand on_integers(ir_op op, ir_type type, operand left, operand right) {
    const u64 a = left.bits, b = right.bits, shift = b % (type == IR_I64 ? 64 : 32);
    const i64 signed_a = tw_signed_value(left), signed_b = tw_signed_value(right);
    switch (op) {
    case IR_ADD: return tw_constant(type, a + b);
    case IR_SUBTRACT: return tw_constant(type, a - b);
    case IR_MULTIPLY: return tw_constant(type, a * b);
    case IR_MULTIPLY_HIGH: return tw_constant(type, a * b >> 32);
    case IR_DIVIDE: return tw_constant(type, b == 0 || signed_b == -1 ? -a : (u64)(signed_a / signed_b));
    case IR_REMAINDER: return tw_constant(type, b == 0 || signed_b == -1 ? 0 : (u64)(signed_a % signed_b));
    case IR_DIVIDE_UNSIGNED: return tw_constant(type, b ? a / b : 0);
    case IR_REMAINDER_UNSIGNED: return tw_constant(type, b ? a % b : 0);
    case IR_AND: return tw_constant(type, a & b);
    case IR_OR: return tw_constant(type, a | b);
    case IR_XOR: return tw_constant(type, a ^ b);
    case IR_SHIFT_LEFT: return tw_constant(type, a << shift);
    case IR_SHIFT_RIGHT: return tw_constant(type, (u64)(signed_a >> shift));
    case IR_SHIFT_RIGHT_UNSIGNED: return tw_constant(type, a >> shift);
    case IR_EQUAL: return tw_constant(type, a == b);
    case IR_LESS: return tw_constant(type, signed_a < signed_b);
    case IR_LESS_UNSIGNED: return tw_constant(type, a < b);
    default: return UNFOLDED;
    }
}

operand tw_fold_constants(ir_op op, ir_type type, operand a, operand b) {
    if (!tw_is_constant(a) || !tw_is_constant(b) || type > IR_F64 || a.type == IR_VOID) return UNFOLDED;
    if (op == IR_BITCAST) return tw_constant(type, a.bits);
    if (op == IR_CONVERT || op == IR_CONVERT_UNSIGNED) return converted(type, a, op == IR_CONVERT);
    return tw_is_float(a.type) ? on_floats(op, type, tw_real_value(a), tw_real_value(b))
                               : on_integers(op, type, a, b);
}
