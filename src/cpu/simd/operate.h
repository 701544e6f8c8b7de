/* tw_elementwise.operate. f32 is written in vectors; the other types are plain loops over shared/functions.h.
 * Include it after an instruction set's verbs (see vector.h). */
#pragma once
#include "cpu/simd/elementwise.h"
#include "cpu/simd/functions.h"
#include "cpu/simd/wide_functions.h"
#include "shared/functions.h"

INLINE char *row_of(tw_rows rows, int64_t i) { return rows.data + i * rows.pitch; }

INLINE vector apply(tw_op op, vector x, vector y, vector z) {
    switch (op) {
    case TW_OP_NEGATE: return -x;
    case TW_OP_ABS: return magnitude_of(x);
    case TW_OP_ROUND: return lanes_round(x);
    case TW_OP_EXP: return lanes_exp(x);
    case TW_OP_LOG: return lanes_log(x);
    case TW_OP_SQRT: return square_root(x);
    case TW_OP_RSQRT: return 1 / square_root(x);
    case TW_OP_TANH: return lanes_tanh(x);
    case TW_OP_ERF: return lanes_erf(x);
    case TW_OP_SIGMOID: return gated(all(1), -x);
    case TW_OP_GELU: return lanes_gelu(x);
    case TW_OP_GELU_TANH: return lanes_gelu_tanh(x);
    case TW_OP_SILU: return gated(x, -x);
    case TW_OP_SIN:
    case TW_OP_COS: return lanes_sine(op, x);
    case TW_OP_POW: return lanes_pow(x, y);
    case TW_OP_FLOOR_DIVIDE:
    case TW_OP_REMAINDER: return lanes_divide_whole(op, x, y);
    case TW_OP_UNWRAP: return pick(magnitude_of(y) < SURELY_AN_I64, x, y);
    case TW_OP_DIVIDE: return x / y;
    case TW_OP_ADD: return x + y;
    case TW_OP_SUBTRACT: return x - y;
    case TW_OP_MULTIPLY: return x * y;
    case TW_OP_MIN: return pick(is_nan(x), x, at_most(x, y));
    case TW_OP_MAX: return pick(is_nan(x), x, at_least(x, y));
    case TW_OP_LESS: return (vector) - (x < y);
    case TW_OP_LESS_EQUAL: return (vector) - (x <= y);
    case TW_OP_EQUAL: return (vector) - (x == y);
    case TW_OP_NOT_EQUAL: return (vector) - (x != y);
    default: return pick((i32s)x != 0, y, z);
    }
}

/* A row's last few elements go through the same instructions as the rest, and so get the same bits. */
INLINE void apply_to_all(tw_op op, unsigned repeats, tw_operands all) {
    const int arity = tw_op_arity(op);
    const int64_t bytes = all.cols * 4, whole = bytes / VECTOR_BYTES * VECTOR_BYTES;
    const part rest = first_bytes(bytes - whole);
    for (int64_t i = 0; i < all.rows; i++) {
        char *to = row_of(all.to, i);
        const char *x = row_of(all.from[0], i), *y = arity > 1 ? row_of(all.from[1], i) : x;
        const char *z = arity > 2 ? row_of(all.from[2], i) : x;
        const vector same = repeats ? broadcast(4, repeats & 1 ? x : y) : (vector){0};
        _Pragma("GCC unroll 2") for (int64_t at = 0; at < whole; at += VECTOR_BYTES)
            store(to + at, apply(op, repeats & 1 ? same : load(x + at), repeats & 2 ? same : load(y + at),
                                 arity > 2 ? load(z + at) : same));
        if (whole == bytes) continue;
        const vector last = apply(op, repeats & 1 ? same : load_part(x + whole, rest),
                                  repeats & 2 ? same : load_part(y + whole, rest),
                                  arity > 2 ? load_part(z + whole, rest) : same);
        store_part(to + whole, rest, last);
    }
}

INLINE void apply_as_repeated(tw_op op, const tw_operands *operands) {
    if (tw_can_repeat(op, TW_F32) && operands->repeats == 1)
        apply_to_all(op, 1, *operands);
    else if (tw_can_repeat(op, TW_F32) && operands->repeats == 2)
        apply_to_all(op, 2, *operands);
    else
        apply_to_all(op, 0, *operands);
}

/* clang-format off */
#define FLOAT_FUNCTIONS(X)                                                                   \
    X(ROUND, round) X(EXP, exp) X(LOG, log) X(SQRT, sqrt) X(RSQRT, rsqrt) X(TANH, tanh)      \
    X(ERF, erf) X(SIGMOID, sigmoid) X(GELU, gelu) X(GELU_TANH, gelu_tanh) X(SILU, silu) \
    X(SIN, sin) X(COS, cos)

static void operate_f32(tw_op op, const tw_operands *operands) {
#define CASE(OP, ...) case TW_OP_##OP: apply_as_repeated(TW_OP_##OP, operands); break;
    switch (op) {
        FLOAT_FUNCTIONS(CASE)
        CASE(NEGATE, ) CASE(ABS, ) CASE(DIVIDE, ) CASE(ADD, ) CASE(SUBTRACT, ) CASE(MULTIPLY, )
        CASE(UNWRAP, ) CASE(POW, ) CASE(FLOOR_DIVIDE, ) CASE(REMAINDER, )
        CASE(MIN, ) CASE(MAX, ) CASE(LESS, ) CASE(LESS_EQUAL, ) CASE(EQUAL, ) CASE(NOT_EQUAL, )
    default: apply_to_all(TW_OP_WHERE, 0, *operands);
    }
#undef CASE
}
/* clang-format on */

/* A case of a switch on the operation, which writes `count` values of type R from x[j], y[j] and z[j]. */
#define EACH(OP, R, value)                                                                                   \
    case TW_OP_##OP:                                                                                         \
        for (int64_t j = 0; j < count; j++) ((R *)to)[j] = (value);                                          \
        break;

/* clang-format off */
#define DEFINE_ROW_LOOP(T, more_cases)                                                                 \
    static void operate_##T(tw_op op, void *to, const T *x, const T *y, const T *z, int64_t count) {   \
        switch (op) {                                                                                  \
            EACH(NEGATE, T, op_negate_##T(x[j]))                                                       \
            EACH(ABS, T, op_abs_##T(x[j]))                                                             \
            EACH(ADD, T, op_add_##T(x[j], y[j]))                                                       \
            EACH(SUBTRACT, T, op_subtract_##T(x[j], y[j]))                                             \
            EACH(MULTIPLY, T, op_multiply_##T(x[j], y[j]))                                             \
            EACH(MIN, T, op_min_##T(x[j], y[j]))                                                       \
            EACH(MAX, T, op_max_##T(x[j], y[j]))                                                       \
            EACH(FLOOR_DIVIDE, T, op_floor_divide_##T(x[j], y[j]))                                     \
            EACH(REMAINDER, T, op_remainder_##T(x[j], y[j]))                                           \
            EACH(LESS, i32, x[j] < y[j])                                                               \
            EACH(LESS_EQUAL, i32, x[j] <= y[j])                                                        \
            EACH(EQUAL, i32, x[j] == y[j])                                                             \
            EACH(NOT_EQUAL, i32, x[j] != y[j])                                                         \
            EACH(WHERE, T, ((const i32 *)x)[j] ? y[j] : z[j])                                          \
            more_cases                                                                                 \
        default: break;                                                                                \
        }                                                                                              \
    }
/* clang-format on */

#define F64_FUNCTION(OP, name) EACH(OP, f64, op_##name##_f64(x[j]))

DEFINE_ROW_LOOP(i64, )
DEFINE_ROW_LOOP(f64, FLOAT_FUNCTIONS(F64_FUNCTION) EACH(DIVIDE, f64, x[j] / y[j])
                         EACH(POW, f64, op_pow_f64(x[j], y[j])) EACH(UNWRAP, f64, op_unwrap_f64(x[j], y[j])))

/* What masks mostly do with `row` and `col`. */
INLINE void operate_i64_repeated(tw_op op, unsigned repeats, tw_operands all) {
    for (int64_t i = 0, count = all.cols; i < all.rows; i++) {
        const i64 *xs = (const i64 *)row_of(all.from[0], i), *ys = (const i64 *)row_of(all.from[1], i);
        const i64 same = repeats == 1 ? *xs : *ys;
        void *to = row_of(all.to, i);
#define X (repeats == 1 ? same : xs[j])
#define Y (repeats == 2 ? same : ys[j])
        switch (op) {
            EACH(ADD, i64, op_add_i64(X, Y))
                EACH(SUBTRACT, i64, op_subtract_i64(X, Y))
                    EACH(LESS, i32, X < Y)
                        EACH(LESS_EQUAL, i32, X <= Y)
                            EACH(EQUAL, i32, X == Y)
                                EACH(NOT_EQUAL, i32, X != Y) default:
                                    break;
        }
#undef X
#undef Y
    }
}

/* No expression adds in i32, but slices of k are added in it. */
static void add_i32(u32 *to, const u32 *x, const u32 *y, int64_t count) {
    for (int64_t j = 0; j < count; j++) to[j] = x[j] + y[j];
}

static void operate(tw_op op, tw_type type, const tw_operands *operands) {
    /* A choice between truths moves four bytes, as one between floats does. */
    if (type == TW_F32 || (type == TW_I32 && op == TW_OP_WHERE)) {
        operate_f32(op, operands);
        return;
    }
    if (operands->repeats == 1) operate_i64_repeated(op, 1, *operands);
    if (operands->repeats == 2) operate_i64_repeated(op, 2, *operands);
    if (operands->repeats) return;
    for (int64_t i = 0; i < operands->rows; i++) {
        const void *from[3] = {0};
        for (int j = 0; j < tw_op_arity(op); j++) from[j] = row_of(operands->from[j], i);
        void *to = row_of(operands->to, i);
        if (type == TW_F64) operate_f64(op, to, from[0], from[1], from[2], operands->cols);
        if (type == TW_I32) add_i32(to, from[0], from[1], operands->cols);
        if (type == TW_I64) operate_i64(op, to, from[0], from[1], from[2], operands->cols);
    }
}
