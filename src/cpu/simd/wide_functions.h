/* The functions of f32 that need some steps in f64: sines, powers and remainders. A lane's result never
 * depends on its neighbours. Include it after an instruction set's verbs (see vector.h). */
#pragma once
#include "cpu/simd/functions.h"
#include "shared/functions.h"

/* An f64 for each lane. It takes two registers, so no function is passed one. */
typedef double doubles __attribute__((vector_size(2 * VECTOR_BYTES)));
#define WIDENED(x) __builtin_convertvector(x, doubles)
#define NARROWED(x) __builtin_convertvector(x, vector)

#define ANCHOR 0x1.8p52 /* adding it rounds an f64 to an integer */

INLINE bool is_any(i32s lanes) {
    uint64_t words[LANES / 2], any = 0;
    memcpy(words, &lanes, sizeof words);
    UNROLLED_FOR(int i = 0; i < LANES / 2; i++) any |= words[i];
    return any != 0;
}

/* Works out the `rare` lanes again, one by one. */
static __attribute__((noinline, cold)) vector mended(tw_op op, i32s rare, vector x, vector y, vector result) {
    for (int i = 0; i < LANES; i++)
        if (rare[i])
            result[i] = op == TW_OP_SIN         ? op_sin_f32(x[i])
                        : op == TW_OP_COS       ? op_cos_f32(x[i])
                        : op == TW_OP_REMAINDER ? op_remainder_f32(x[i], y[i])
                                                : op_floor_divide_f32(x[i], y[i]);
    return result;
}

/* `op` is TW_OP_SIN or TW_OP_COS. pi / 2 is in two parts, the first so short that its multiples are exact. */
INLINE vector lanes_sine(tw_op op, vector x) {
    const vector a = magnitude_of(x);
    const i32s is_usual = a < 0x1p28f;
    const doubles angle = WIDENED(pick(is_usual, a, all(0)));
    const doubles quarters = angle * 0.63661977236758134 + ANCHOR - ANCHOR;
    const vector r = NARROWED(angle - quarters * 0x1.921fb5p0 - quarters * 1.5893254773528197e-8), z = r * r;
    const vector sine = fused(r * z, POLYNOMIAL(z, -1.0f / 6, 1.0f / 120, -1.0f / 5040, 1.0f / 362880), r);
    const vector cosine = POLYNOMIAL(z, 1, -0.5f, 1.0f / 24, -1.0f / 720, 1.0f / 40320, -1.0f / 3628800);
    const u32s turn = (u32s) __builtin_convertvector(quarters, i32s) + (op == TW_OP_COS ? 1U : 0U);
    const u32s sign = ((turn << 30) ^ (op == TW_OP_SIN ? (u32s)x : (u32s){0})) & 0x80000000U;
    const vector result = (vector)((u32s)pick((turn & 1) != 0, cosine, sine) ^ sign);
    return is_any(~is_usual) ? mended(op, ~is_usual, x, x, result) : result;
}

/* `op` is TW_OP_FLOOR_DIVIDE or TW_OP_REMAINDER. With a small quotient, `rest` is exact. */
INLINE vector lanes_divide_whole(tw_op op, vector x, vector y) {
    const vector ratio = x / y;
    const i32s is_usual = (magnitude_of(ratio) < 0x1p21f) & (magnitude_of(y) < INFINITY);
    const vector nearest = lanes_round(ratio), rest = NARROWED(WIDENED(x) - WIDENED(nearest) * WIDENED(y));
    const i32s is_over = (rest != 0) & ((rest < 0) ^ (y < 0));
    const vector result = op == TW_OP_REMAINDER ? with_sign_of(y, magnitude_of(pick(is_over, rest + y, rest)))
                                                : pick(is_over, nearest - 1, nearest);
    return is_any(~is_usual) ? mended(op, ~is_usual, x, y, result) : result;
}

/* a^y, for an `a` that is not negative, as 2^(y log2(a)). */
INLINE vector power_of_magnitude(vector a, vector y) {
    vector n;
    const doubles f = WIDENED(split_log(a, &n)), s = f / (f + 2), q = s * s;
    const doubles series = 1 + q * (1.0 / 3 + q * (1.0 / 5 + q * (1.0 / 7 + q * (1.0 / 9 + q * (1.0 / 11)))));
    n = pick(a == 0, all(-INFINITY), pick(a < INFINITY, n, a));
    const doubles power = WIDENED(y) * (WIDENED(n) + s * series * 2.8853900817779268);
    const vector whole = lanes_round(at_most(all(130), at_least(all(-152), NARROWED(power))));
    const vector r = NARROWED((power - WIDENED(whole)) * 0.69314718055994531);
    const vector rest = small_exp_minus_one(at_most(all(0.5f), at_least(all(-0.5f), r)));
    return scaled_up(rest, __builtin_convertvector(pick(is_nan(whole), all(0), whole), i32s));
}

INLINE vector lanes_pow(vector x, vector y) {
    const vector a = magnitude_of(x), size = pick((a == 1) | (y == 0), all(1), power_of_magnitude(a, y));
    const i32s is_whole = lanes_round(y) == y, is_odd = is_whole & (lanes_round(y * 0.5f) != y * 0.5f);
    return pick((x < 0) & (a < INFINITY) & ~is_whole, all(NAN), pick(is_odd, with_sign_of(x, size), size));
}
