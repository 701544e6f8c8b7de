/* The epilogue language's functions on vectors of f32, within a few ulp and without branches.
 * Include it after an instruction set's verbs (see vector.h). */
#pragma once
#include "cpu/simd/vector.h"

#include <math.h>

INLINE vector fused(vector a, vector b, vector c) { return multiply_add(TW_F32, TW_F32, a, b, c); }
INLINE i32s is_nan(vector x) { return ((i32s)x & 0x7fffffff) > 0x7f800000; }
INLINE vector magnitude_of(vector x) { return (vector)((u32s)x & 0x7fffffffU); }
INLINE vector with_sign_of(vector x, vector positive) {
    return (vector)((u32s)positive | ((u32s)x & 0x80000000U));
}

/* The coefficients start with the constant term. Those below are minimax fits. */
#define POLYNOMIAL(x, ...)                                                                                   \
    horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE vector horner(vector x, const float *coefficients, int count) {
    vector sum = all(coefficients[count - 1]);
    UNROLLED_FOR(int i = count - 2; i >= 0; i--) sum = fused(sum, x, all(coefficients[i]));
    return sum;
}

/* ln 2 in two parts, the first so short that its multiples are exact. */
#define LN2_HIGH 0.693145752f
#define LN2_LOW 1.42860677e-6f

INLINE vector powers_of_two(i32s exponent) { return (vector)((u32s)(exponent + 127) << 23); }

/* For |r| <= ln(2) / 2. */
INLINE vector small_exp_minus_one(vector r) {
    return fused(r * r, POLYNOMIAL(r, 0.5f, 0.166665429f, 0.0416662816f, 0.0083666016f, 0.00139464811f), r);
}

/* exp(x) = 2^exponent * (1 + result) */
INLINE vector split_exp(vector x, i32s *exponent) {
    const vector anchor = all(0x1.8p23f); /* adding it leaves an integer in the low bits */
    const vector anchored = fused(x, all(1.44269504f), anchor), n = anchored - anchor;
    const vector r = fused(n, all(-LN2_LOW), fused(n, all(-LN2_HIGH), x));
    *exponent = (i32s)((u32s)anchored - (u32s)anchor);
    return small_exp_minus_one(r);
}

/* 2^exponent * (1 + rest). Two factors reach the subnormals and infinity, which one could not. */
INLINE vector scaled_up(vector rest, i32s exponent) {
    const vector half = powers_of_two(exponent >> 1);
    return fused(rest, half, half) * powers_of_two(exponent - (exponent >> 1));
}

INLINE vector lanes_exp(vector x) {
    i32s exponent;
    const vector rest = split_exp(at_most(all(89), at_least(all(-104), x)), &exponent);
    return scaled_up(rest, exponent);
}

/* x = 2^n * (1 + result), where the second factor is between sqrt(1/2) and sqrt(2). */
INLINE vector split_log(vector x, vector *n) {
    const i32s is_tiny = x < 0x1p-126f;
    const u32s bits = (u32s)pick(is_tiny, x * 0x1p24f, x);
    const i32s exponent = (i32s)(bits - 0x3f3504f3U) >> 23;
    *n = __builtin_convertvector(exponent - (is_tiny & 24), vector);
    return (vector)(bits - ((u32s)exponent << 23)) - 1;
}

INLINE vector lanes_log(vector x) {
    vector n;
    const vector f = split_log(x, &n), s = f / (f + 2), square = s * s;
    const vector series = square * POLYNOMIAL(square, 2.0f / 3, 2.0f / 5, 2.0f / 7, 2.0f / 9);
    const vector result = fused(n, all(LN2_HIGH), fused(n, all(LN2_LOW), fused(s, series - f, f)));
    return pick(x > 0, pick(x < INFINITY, result, x), pick(x == 0, all(-INFINITY), all(NAN)));
}

INLINE vector lanes_tanh(vector x) {
    i32s exponent;
    const vector rest = split_exp(at_most(all(20), magnitude_of(x + x)), &exponent);
    const vector power = powers_of_two(exponent), exp_minus_one = fused(rest, power, power - 1);
    return with_sign_of(x, exp_minus_one / (exp_minus_one + 2));
}

/* The normal distribution's share above `a`, from 0 up. It is 0 where it would be subnormal. */
INLINE vector normal_tail(vector a) {
    i32s exponent;
    const vector t = 1 / fused(a, all(0.3f), all(1));
    const vector ratio = t * POLYNOMIAL(t, 0.119632007f, 0.120712135f, 0.100175956f, 0.12769174f,
                                        -0.0520339475f, 0.2045567f, -0.156158393f, 0.0354237208f);
    const vector rest = split_exp(a * a * -0.5f, &exponent);
    return fused(rest, ratio, ratio) * powers_of_two(exponent);
}

INLINE vector lanes_gelu(vector x) {
    const vector tail = pick(x < -12.9f, all(0), normal_tail(at_most(all(12.9f), magnitude_of(x))));
    return x * pick(x < 0, tail, 1 - tail);
}

INLINE vector lanes_erf(vector x) {
    const vector a = at_most(all(4), magnitude_of(x));
    const vector near = a * POLYNOMIAL(a * a, 1.12837917f, -0.376126258f, 0.112835851f, -0.0268538119f,
                                       0.00518832767f, -0.000801019352f, 7.85386099e-05f);
    return with_sign_of(x, pick(a < 1, near, fused(normal_tail(a * 1.41421356f), all(-2), all(1))));
}

/* x / (1 + exp(u)). Stopping u at -30 changes nothing, and spares the time that subnormals take. */
INLINE vector gated(vector x, vector u) { return x / (1 + lanes_exp(at_least(all(-30), u))); }

INLINE vector lanes_gelu_tanh(vector x) {
    return gated(x, x * fused(x * x, all(-0.0713548163f), all(-1.59576912f)));
}

INLINE vector lanes_round(vector x) {
    const vector a = magnitude_of(x);
    return pick(a < 0x1p23f, with_sign_of(x, a + 0x1p23f - 0x1p23f), x);
}
