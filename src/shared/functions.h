/* The expression language's operations, as op_<name>_<type>, with PyTorch's meanings: a NaN argument gives a
 * NaN, in min and max too, and gelu and silu of minus infinity are NaN. Integers wrap. Floor division and its
 * remainder are NumPy's. */
#pragma once
#include "shared/numbers.h"

FN i64 op_add_i64(i64 x, i64 y) { return (i64)((u64)x + (u64)y); }
FN i64 op_subtract_i64(i64 x, i64 y) { return (i64)((u64)x - (u64)y); }
FN i64 op_multiply_i64(i64 x, i64 y) { return (i64)((u64)x * (u64)y); }
FN i64 op_negate_i64(i64 x) { return op_subtract_i64(0, x); }
FN i64 op_abs_i64(i64 x) { return x < 0 ? op_negate_i64(x) : x; }
FN i64 op_min_i64(i64 x, i64 y) { return x < y ? x : y; }
FN i64 op_max_i64(i64 x, i64 y) { return x > y ? x : y; }

/* C's division traps on 0, and on -1 if the quotient is 2^63. */
FN i64 safe_divisor(i64 y) { return y == 0 || y == -1 ? 1 : y; }
FN i64 op_floor_divide_i64(i64 x, i64 y) {
    const i64 quotient = x / safe_divisor(y), rest = x - quotient * safe_divisor(y);
    return y == 0 ? 0 : y == -1 ? op_negate_i64(x) : quotient - (rest != 0 && (rest < 0) != (y < 0));
}
FN i64 op_remainder_i64(i64 x, i64 y) {
    const i64 rest = x - x / safe_divisor(y) * safe_divisor(y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* An estimate below this is so far short of 2^63 that its integer has not wrapped. */
#define SURELY_AN_I64 0x1.ffp62f

/* `f` is the suffix of the type's literals and of its functions in C. Both forms of gelu avoid 1 + erf and
 * 1 + tanh, which cancel in the negative tail. */
#define FLOAT_OPERATIONS(T, f)                                                                               \
    FN T op_add_##T(T x, T y) { return x + y; }                                                              \
    FN T op_subtract_##T(T x, T y) { return x - y; }                                                         \
    FN T op_multiply_##T(T x, T y) { return x * y; }                                                         \
    FN T op_negate_##T(T x) { return -x; }                                                                   \
    FN T op_abs_##T(T x) { return fabs##f(x); }                                                              \
    FN T op_round_##T(T x) { return rint##f(x); }                                                            \
    FN T op_unwrap_##T(T x, T estimate) { return fabs##f(estimate) < SURELY_AN_I64 ? x : estimate; }         \
    FN T op_divide_##T(T x, T y) { return x / y; }                                                           \
    FN T op_exp_##T(T x) { return exp##f(x); }                                                               \
    FN T op_log_##T(T x) { return log##f(x); }                                                               \
    FN T op_sqrt_##T(T x) { return sqrt##f(x); }                                                             \
    FN T op_rsqrt_##T(T x) { return 1 / sqrt##f(x); }                                                        \
    FN T op_tanh_##T(T x) { return tanh##f(x); }                                                             \
    FN T op_erf_##T(T x) { return erf##f(x); }                                                               \
    FN T op_sin_##T(T x) { return sin##f(x); }                                                               \
    FN T op_cos_##T(T x) { return cos##f(x); }                                                               \
    FN T op_pow_##T(T x, T y) { return pow##f(x, y); }                                                       \
    FN T op_remainder_##T(T x, T y) {                                                                        \
        const T rest = fmod##f(x, y);                                                                        \
        return rest == 0 ? copysign##f((T)0, y) : (rest < 0) != (y < 0) ? rest + y : rest;                   \
    }                                                                                                        \
    FN T op_floor_divide_##T(T x, T y) {                                                                     \
        const T rest = fmod##f(x, y), near = (x - rest) / y - (T)(rest != 0 && (rest < 0) != (y < 0));       \
        const T below = floor##f(near), whole = near - below > 0.5##f ? below + 1 : below;                   \
        return y == 0 ? x / y : near == 0 ? copysign##f((T)0, x / y) : whole;                                \
    }                                                                                                        \
    FN T op_sigmoid_##T(T x) { return 1 / (1 + exp##f(-x)); }                                                \
    FN T op_silu_##T(T x) { return x / (1 + exp##f(-x)); }                                                   \
    FN T op_gelu_##T(T x) { return x * 0.5##f * erfc##f(x * -0.70710678118654752##f); }                      \
    FN T op_gelu_tanh_##T(T x) {                                                                             \
        return x / (1 + exp##f(x * (-1.5957691216057307##f - 0.071354816272600249##f * x * x)));             \
    }

FLOAT_OPERATIONS(f32, f)

#if HAS_F64
FLOAT_OPERATIONS(f64, )
FN f64 op_min_f64(f64 x, f64 y) { return x < y || x != x ? x : y; }
FN f64 op_max_f64(f64 x, f64 y) { return x > y || x != x ? x : y; }
#endif

#ifndef UNFUSED /* a dialect whose compiler may fuse across statements has its own */
#define UNFUSED(product) (product)
#endif

/* It is rounded on its own, whatever is added to it. */
FN f32 op_multiply_apart_f32(f32 x, f32 y) {
    return NATIVE_OR(tw_native_multiply_apart(x, y), UNFUSED(x * y));
}
/* The test for NaN is of y, so that it folds away for a constant limit. */
FN f32 op_min_f32(f32 x, f32 y) { return NATIVE_OR(tw_native_min(x, y), x >= y || y != y ? y : x); }
FN f32 op_max_f32(f32 x, f32 y) { return NATIVE_OR(tw_native_max(x, y), x <= y || y != y ? y : x); }

/* ---- For outputs of 16 bits or fewer: within 2^-10 of the larger of the argument and the result ---- */

/* A dialect without the rest of the native functions may still have these four. */
#if HAS_NATIVE_MATH || defined(HAS_QUICK_MATH)
#define QUICK_OR(native, plain) (native)
#else
#define QUICK_OR(native, plain) (plain)
#endif

FN f32 op_tanh_approximate(f32 x) { return QUICK_OR(tw_native_tanh(x), tanhf(x)); }
FN f32 op_sqrt_approximate(f32 x) { return NATIVE_OR(tw_native_sqrt(x), sqrtf(x)); }
FN f32 op_rsqrt_approximate(f32 x) { return NATIVE_OR(tw_native_rsqrt(x), 1 / sqrtf(x)); }
FN f32 exp2_approximate(f32 x) { return QUICK_OR(tw_native_exp2(x), expf(x * 0.693147181f)); }
FN f32 log2_approximate(f32 x) { return NATIVE_OR(tw_native_log2(x), logf(x) * 1.44269504f); }
FN f32 op_divide_approximate(f32 x, f32 y) { return QUICK_OR(tw_native_divide(x, y), x / y); }

FN f32 op_exp_approximate(f32 x) { return exp2_approximate(x * 1.44269504f); }
FN f32 op_log_approximate(f32 x) { return log2_approximate(x) * 0.693147181f; }

/* x * (1 + tanh(u)) / 2 */
FN f32 gated_by_tanh(f32 x, f32 u) { return QUICK_OR(tw_native_gate(x, u), 0.5f * x * tanhf(u) + 0.5f * x); }

/* atanh(erf(scale * x)), by a fit that puts erf within 4e-5. The cap keeps it from turning back. */
FN f32 atanh_of_erf(f32 x, f32 scale) {
    const f32 squared = scale * scale, s = op_min_f32(x * x, 25 / squared);
    const f32 rest = fmaf(s, -0.00178727496f * scale * squared * squared, 0.104082517f * scale * squared);
    return x * fmaf(s, rest, 1.12814307f * scale);
}

FN f32 op_erf_approximate(f32 x) { return op_tanh_approximate(atanh_of_erf(x, 1)); }
FN f32 op_sigmoid_approximate(f32 x) { return gated_by_tanh(1, 0.5f * x); }
FN f32 op_silu_approximate(f32 x) { return gated_by_tanh(x, 0.5f * x); }
FN f32 op_gelu_approximate(f32 x) { return gated_by_tanh(x, atanh_of_erf(x, 0.707106781f)); }
FN f32 op_gelu_tanh_approximate(f32 x) {
    return gated_by_tanh(x, x * fmaf(x * x, 0.0356774081f, 0.797884561f));
}
