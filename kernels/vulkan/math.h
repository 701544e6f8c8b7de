/* C's mathematical functions, which Vulkan lacks or gives too loosely. None needs a branch.
 *
 * They need a device that rounds to nearest and keeps NaNs, infinities and signed zeros, in its own division
 * too. They need neither a fused fma nor subnormals. tests/c/test_vulkan_math.c has each one's bound.
 *
 * In each macro, T is a float, U and S are the integers of its size, and f is the suffix of T's literals and
 * of its functions in C. */
#pragma once
#include "vulkan/math_arithmetic.h"
#include "vulkan/math_fits.h"

#define TW_LN2(T) ((T)(TW_LN2_HIGH_##T + TW_LN2_LOW_##T))
#define TW_LOG2_E(f) 1.4426950408889634##f
/* Adding this rounds to a whole number, and leaves that in the sum's low bits. */
#define TW_ROUNDER(T, U) ((T)((U)3 << (TW_FRACTION_##T - 1)))
/* Beyond this, powers of 2 and of e are 0 or infinite. */
#define TW_EXP_LIMIT(T) ((T)1.25f * TW_BIAS_##T)

/* exp(x) is 2^k (1 + p), with k whole and p small. Only the low bits of a `k` count. */
#define TW_EXPONENTIALS(T, U, f)                                                                             \
    FN T tw_clamped_##T(T x, T least, T greatest) {                                                          \
        return x < least ? least : x > greatest ? greatest : x;                                              \
    }                                                                                                        \
    FN T tw_power_of_2_##T(U k) { return bits_##T((k + TW_BIAS_##T) << TW_FRACTION_##T); }                   \
    /* x 2^k, in two halves, since 2^k may be out of range. */                                               \
    FN T tw_scaled_##T(T x, U k) { return x * tw_power_of_2_##T(k >> 1) * tw_power_of_2_##T(k - (k >> 1)); } \
    FN T tw_small_expm1_##T(T r) { return __fma(r * r, tw_exp_fit_##T(r), r); }                              \
    /* Gives p and k for x + low. */                                                                         \
    FN T tw_split_exp_##T(T x, T low, U *k) {                                                                \
        const T rounded = __fma(x, TW_LOG2_E(f), TW_ROUNDER(T, U)), whole = rounded - TW_ROUNDER(T, U);      \
        *k = T##_bits(rounded);                                                                              \
        return tw_small_expm1_##T(__fma(whole, -TW_LN2_HIGH_##T, x) + __fma(whole, -TW_LN2_LOW_##T, low));   \
    }                                                                                                        \
    FN T tw_exp_of_sum_##T(T x, T low) {                                                                     \
        U k = 0;                                                                                             \
        const T p = tw_split_exp_##T(tw_clamped_##T(x, -TW_EXP_LIMIT(T), TW_EXP_LIMIT(T)), low, &k);         \
        return tw_scaled_##T(1 + p, k);                                                                      \
    }                                                                                                        \
    FN T exp##f(T x) { return tw_exp_of_sum_##T(x, 0); }                                                     \
    FN T exp2##f(T x) {                                                                                      \
        const T held = tw_clamped_##T(x, -TW_EXP_LIMIT(T), TW_EXP_LIMIT(T));                                 \
        const T rounded = held + TW_ROUNDER(T, U);                                                           \
        const T r = (held - (rounded - TW_ROUNDER(T, U))) * TW_LN2(T);                                       \
        return tw_scaled_##T(1 + tw_small_expm1_##T(r), T##_bits(rounded));                                  \
    }                                                                                                        \
    FN T expm1##f(T x) {                                                                                     \
        U k = 0;                                                                                             \
        const T p = tw_split_exp_##T(tw_clamped_##T(x, -40, TW_EXP_LIMIT(T)), 0, &k);                        \
        return copysign##f(tw_scaled_##T(p + (1 - tw_scaled_##T(1, 0 - k)), k), x);                          \
    }                                                                                                        \
    /* (exp(2 x) - 1) / (exp(2 x) + 1), with 2^k cancelled. */                                               \
    FN T tanh##f(T x) {                                                                                      \
        U k = 0;                                                                                             \
        const T p = tw_split_exp_##T(__abs(x) > 20 ? 40 : 2 * __abs(x), 0, &k);                              \
        const T one = tw_power_of_2_##T(0 - k);                                                              \
        return copysign##f(tw_quotient_##T(p + (1 - one), p + (1 + one)), x);                                \
    }

/* x is 2^e (1 + n), with 1 + n between sqrt(1/2) and sqrt(2), and log(1 + n) is 2 atanh(n / (2 + n)). */
#define TW_LOGARITHMS(T, U, f)                                                                               \
    /* Gives n and e for a positive, finite x. */                                                            \
    FN T tw_split_log_##T(T x, T *e) {                                                                       \
        const U unit = (U)1 << TW_FRACTION_##T, least = T##_bits(0.70710678118654752##f);                    \
        const bool is_subnormal = T##_bits(x) < unit;                                                        \
        const U bits = T##_bits(is_subnormal ? x * (T)unit : x) + (T##_bits((T)1) - least);                  \
        *e = (T)((i32)(bits >> TW_FRACTION_##T) - TW_BIAS_##T - (is_subnormal ? TW_FRACTION_##T : 0));       \
        return bits_##T((bits & (unit - 1)) + least) - 1;                                                    \
    }                                                                                                        \
    /* `value`, unless x is outside what tw_split_log takes. */                                              \
    FN T tw_checked_log_##T(T x, T value) {                                                                  \
        return x > 0 && x < INFINITY ? value : x == 0 ? -INFINITY : x < 0 ? NAN : x;                         \
    }                                                                                                        \
    /* log(1 + n) + low. The first term, 2 s, is n - s n, where s's error counts for little. */              \
    FN T tw_small_log1p_##T(T n, T low) {                                                                    \
        const T s = tw_quotient_##T(n, 2 + n), z = s * s;                                                    \
        return n + __fma(s, __fma(2 * z, __fma(z, tw_atanh_fit_##T(z), 0.33333333333333333##f), -n), low);   \
    }                                                                                                        \
    FN T tw_log_plus_##T(T x, T low) {                                                                       \
        T e = 0;                                                                                             \
        const T n = tw_split_log_##T(x, &e), rest = tw_small_log1p_##T(n, __fma(e, TW_LN2_LOW_##T, low));    \
        return tw_checked_log_##T(x, __fma(e, TW_LN2_HIGH_##T, rest));                                       \
    }                                                                                                        \
    FN T log##f(T x) { return tw_log_plus_##T(x, 0); }                                                       \
    FN T log1p##f(T x) {                                                                                     \
        const T sum = 1 + x, value = tw_log_plus_##T(sum, tw_divide_##T(x - (sum - 1), sum));                \
        return sum == 1 ? x : value;                                                                         \
    }                                                                                                        \
    FN T log2##f(T x) {                                                                                      \
        T e = 0;                                                                                             \
        const T n = tw_split_log_##T(x, &e);                                                                 \
        return tw_checked_log_##T(x, __fma(tw_small_log1p_##T(n, 0), TW_LOG2_E(f), e));                      \
    }

/* exp(y log(x)) magnifies the logarithm's error up to 745 times, so that is kept as a sum of two floats.
 * So are the first two terms of atanh, s and s^3 / 3. */
#define TW_POWER(T, f)                                                                                       \
    /* a + b, where a is the larger or 0. What rounding loses is added to `low`. */                          \
    FN T tw_sum_##T(T a, T b, T *low) {                                                                      \
        const T sum = a + b;                                                                                 \
        *low += b - (sum - a);                                                                               \
        return sum;                                                                                          \
    }                                                                                                        \
    FN T tw_wide_log_##T(T x, T *low) {                                                                      \
        T e = 0, d_low = 0;                                                                                  \
        const T n = tw_split_log_##T(x, &e), d = tw_sum_##T(2, n, &d_low), s = tw_quotient_##T(n, d);        \
        const T s_low = (tw_residual_##T(n, s, d) - s * d_low) * tw_reciprocal_##T(d);                       \
        const T z = s * s, cube = z * s, third = cube * 0.33333333333333333##f;                              \
        const T cube_low = -tw_residual_##T(cube, z, s) - s * tw_residual_##T(z, s, s);                      \
        const T third_low = (tw_residual_##T(cube, third, 3) + cube_low) * 0.33333333333333333##f;           \
        const T higher_terms = cube * z * tw_atanh_fit_##T(z);                                               \
        T rest = e * TW_LN2_LOW_##T + 2 * (third_low + s_low * (1 + z + z * z) + higher_terms);              \
        const T first = tw_sum_##T(e * TW_LN2_HIGH_##T, 2 * s, &rest);                                       \
        const T second = tw_sum_##T(first, 2 * third, &rest);                                                \
        return tw_checked_log_##T(x, tw_sum_##T(second, rest, low));                                         \
    }                                                                                                        \
    FN T pow##f(T x, T y) {                                                                                  \
        T low = 0;                                                                                           \
        const T high = tw_wide_log_##T(__abs(x), &low), product = y * high;                                  \
        const T lost = y * low - tw_residual_##T(product, y, high);                                          \
        const T rest = __abs(product) < TW_EXP_LIMIT(T) ? lost : 0;                                          \
        const T power = tw_exp_of_sum_##T(product, rest), size = __abs(x) == 1 ? 1 : power;                  \
        const bool is_whole = __trunc(y) == y, is_odd = is_whole && __trunc(0.5f * y) != 0.5f * y;           \
        const bool is_complex = x < 0 && x > -INFINITY && !is_whole;                                         \
        return y == 0 ? 1 : is_complex ? NAN : is_odd ? copysign##f(size, x) : size;                         \
    }

/* An angle is a number of quarter turns, and a rest of at most pi / 4. */
#define TW_SINES(T, U, S, f)                                                                                 \
    /* The word of 2 / pi that starts at bit `first`. */                                                     \
    FN U tw_window_##T(u32 first) {                                                                          \
        const u32 width = 8 * sizeof(U), word = first / width, shift = first % width;                        \
        return tw_two_over_pi_##T(word) << shift | tw_two_over_pi_##T(word + 1) >> 1 >> (width - 1 - shift); \
    }                                                                                                        \
    /* For x >= 1/2, takes x 2 / pi modulo 4 in fixed point, as the two words top and middle. Three words    \
     * of 2 / pi are enough: earlier bits give whole turns, and later ones too little to count. */           \
    FN T tw_split_angle_##T(T x, U *quarters) {                                                              \
        const u32 width = 8 * sizeof(U), exponent = (u32)(T##_bits(x) >> TW_FRACTION_##T);                   \
        const u32 first = exponent + width - 2 - TW_BIAS_##T - TW_FRACTION_##T;                              \
        const U unit = (U)1 << TW_FRACTION_##T, digits = (T##_bits(x) & (unit - 1)) | unit;                  \
        const U second = tw_window_##T(first + width), part = digits * second;                               \
        const U middle = part + tw_multiply_high_##U(digits, tw_window_##T(first + 2 * width));              \
        const U carries = (U)(middle < part) + (middle >> (width - 1)); /* middle is read as signed */       \
        const U top = digits * tw_window_##T(first) + tw_multiply_high_##U(digits, second) + carries;        \
        const U quarter = (U)1 << (width - 2);                                                               \
        *quarters = (top + quarter / 2) >> (width - 2);                                                      \
        const T step = tw_power_of_2_##T((U)0 - width);                                                      \
        const T rest = __fma((T)(S)middle, step, (T)(S)(top - *quarters * quarter));                         \
        return rest * (6.2831853071795865##f * step);                                                        \
    }                                                                                                        \
    /* The sine of x, which is not negative, and `ahead` quarter turns. */                                   \
    FN T tw_sine_##T(T x, U ahead) {                                                                         \
        U quarters = 0;                                                                                      \
        const bool is_small = x < 0.5f;                                                                      \
        const T rest = tw_split_angle_##T(is_small ? 0.5f : x, &quarters);                                   \
        const T r = is_small ? x : rest, z = r * r;                                                          \
        const U turn = quarters + ahead;                                                                     \
        const T cosine = __fma(z, tw_cos_fit_##T(z), (T)1), sine = __fma(r * z, tw_sin_fit_##T(z), r);       \
        const T value = turn & 1 ? cosine : sine;                                                            \
        return x < INFINITY ? (turn & 2 ? -value : value) : NAN;                                             \
    }                                                                                                        \
    FN T sin##f(T x) { return tw_sine_##T(__abs(x), 0) * copysign##f(1, x); }                                \
    FN T cos##f(T x) { return tw_sine_##T(__abs(x), 1); }

#define TW_ERROR_FUNCTIONS(T, U, f)                                                                          \
    FN T erfc##f(T x) {                                                                                      \
        const T a = __abs(x) > TW_ERFC_END_##T ? TW_ERFC_END_##T : __abs(x), square = a * a;                 \
        const T u = (a - TW_ERFC_MID_##T) * tw_reciprocal_##T(a + TW_ERFC_MID_##T);                          \
        const T scaled = tw_quotient_##T(1 + tw_erfc_fit_##T(u), __fma(a, (T)2, (T)1));                      \
        U k = 0;                                                                                             \
        const T p = tw_split_exp_##T(-square, tw_residual_##T(square, a, a), &k);                            \
        /* 2^k may be too small to be normal, but 2^(k + 64) is not. */                                      \
        const T tail = __fma(scaled, p, scaled) * tw_power_of_2_##T(k + 64) * 0x1p-64f;                      \
        return x < 0 ? 2 - tail : tail;                                                                      \
    }                                                                                                        \
    /* `tail` is erfc(|x|), which counts only from 1 on, and only to an ulp of 1. */                         \
    FN T tw_erf_##T(T x, T tail) {                                                                           \
        const T large = copysign##f(1 - tail, x), small = x * (1 + tw_erf_fit_##T(x * x));                   \
        return __abs(x) >= 1 ? large : small;                                                                \
    }

#define TW_QUICK_ERF(power_of_2)                                                                             \
    FN f32 erff(f32 x) {                                                                                     \
        return tw_erf_f32(x, power_of_2(tw_log2_erfc_fit_f32(__abs(x) < 4 ? __abs(x) - 1 : 3)));             \
    }

#ifndef TW_ONLY_MATH_MACROS /* for cpu/math.h */
TW_EXPONENTIALS(f32, u32, f)
TW_LOGARITHMS(f32, u32, f)
TW_POWER(f32, f)
TW_SINES(f32, u32, i32, f)
TW_ERROR_FUNCTIONS(f32, u32, f)
TW_QUICK_ERF(__exp2)

#if HAS_F64
TW_EXPONENTIALS(f64, u64, )
TW_LOGARITHMS(f64, u64, )
TW_POWER(f64, )
TW_SINES(f64, u64, i64, )
TW_ERROR_FUNCTIONS(f64, u64, )
FN f64 erf(f64 x) { return tw_erf_f64(x, erfc(__abs(x))); }
#endif
#endif
