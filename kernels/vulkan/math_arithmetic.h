/* The functions that have one right answer: signs, rounding to whole numbers, division and square roots.
 *
 * In each macro, T is a float, U is the unsigned integer of its size, and f is the suffix of T's literals and
 * of its functions in C. */
#pragma once

#define TW_FRACTION_f32 23
#define TW_FRACTION_f64 52
#define TW_BIAS_f32 127
#define TW_BIAS_f64 1023

/* fma() is the device's own, fused or not, since products' inner loops are made of it. Mesa 22
 * loses the sign when it rounds an f64 to 0, and does not round it to even. */
#define TW_BASICS(T, U, f)                                                                                   \
    FN T fabs##f(T x) { return __abs(x); }                                                                   \
    FN T floor##f(T x) { return __floor(x); }                                                                \
    FN T fma##f(T x, T y, T z) { return __fma(x, y, z); }                                                    \
    FN T fmin##f(T x, T y) { return x < y || y != y ? x : y; }                                               \
    FN T fmax##f(T x, T y) { return x > y || y != y ? x : y; }                                               \
    FN T copysign##f(T x, T y) {                                                                             \
        const U magnitude = ~(U)0 >> 1;                                                                      \
        return bits_##T((T##_bits(x) & magnitude) | (T##_bits(y) & ~magnitude));                             \
    }                                                                                                        \
    FN T ceil##f(T x) { return copysign##f(__ceil(x), x); }                                                  \
    FN T trunc##f(T x) { return copysign##f(__trunc(x), x); }                                                \
    FN T rint##f(T x) {                                                                                      \
        const T whole = (T)((U)1 << TW_FRACTION_##T);                                                        \
        return sizeof(T) == 4 ? __rint(x) : __abs(x) < whole ? copysign##f(__abs(x) + whole - whole, x) : x; \
    }

/* The leading half of x's digits. Halves multiply exactly; of 53 digits, they do so only if rounded. */
FN f32 tw_high_f32(f32 x) { return bits_f32(f32_bits(x) & 0xfffff000u); }
#if HAS_F64
FN f64 tw_high_f64(f64 x) { return bits_f64((f64_bits(x) + 0x4000000u) >> 27 << 27); }
#endif

/* Steps on operands that are far from the ends of the range. Vulkan promises f64's division and square root
 * only the precision of f32's, so they take more of Newton's steps. */
#define TW_STEPS(T)                                                                                          \
    /* c - a * b, exactly, for a product within about an ulp of c. It needs no fused fma. */                 \
    FN T tw_residual_##T(T c, T a, T b) {                                                                    \
        const T a_high = tw_high_##T(a), a_low = a - a_high, b_high = tw_high_##T(b), b_low = b - b_high;    \
        return __fma(-a_low, b_low,                                                                          \
                     __fma(-a_low, b_high, __fma(-a_high, b_low, __fma(-a_high, b_high, c))));               \
    }                                                                                                        \
    /* Newton's step. An error of 0 or NaN leaves x alone, which keeps infinities and the signs of zeros. */ \
    FN T tw_refined_##T(T x, T error, T slope) { return __abs(error) > 0 ? __fma(error, slope, x) : x; }     \
    FN T tw_reciprocal_##T(T b) {                                                                            \
        T r = __divide((T)1, b);                                                                             \
        UNROLLED(step, sizeof(T) == 8 ? 2 : 0) r = tw_refined_##T(r, __fma(-b, r, (T)1), r);                 \
        return r;                                                                                            \
    }                                                                                                        \
    /* Within half an ulp and a little if fma is fused, and otherwise within one and a half. */              \
    FN T tw_quotient_##T(T a, T b) {                                                                         \
        const T r = tw_reciprocal_##T(b), q = a * r;                                                         \
        return tw_refined_##T(q, __fma(-q, b, a), r);                                                        \
    }

/* A step that is lengthened by this reaches the next float whenever the exact step would. */
#define TW_OVERSHOOT 0x1.0001p0f

/* Operands are scaled to near 1. An estimate there is the answer or its neighbour, and an exact residual
 * says which. A subnormal quotient is rounded a second time as it is scaled back. */
#define TW_CORRECTLY_ROUNDED(T, U, f)                                                                        \
    /* The power of 4 that takes a normal x into [1/2, 8): its exponent is x's, complemented. */             \
    FN T tw_normalizer_##T(T x) {                                                                            \
        const U unit = (U)1 << TW_FRACTION_##T;                                                              \
        return bits_##T((~T##_bits(x) & (2 * TW_BIAS_##T - 2) * unit) | unit);                               \
    }                                                                                                        \
    /* sqrt(a / b), for two powers of 4. */                                                                  \
    FN T tw_root_of_ratio_##T(T a, T b) {                                                                    \
        return bits_##T(T##_bits((T)1) + (T##_bits(a) >> 1) - (T##_bits(b) >> 1));                           \
    }                                                                                                        \
    FN T tw_divide_##T(T dividend, T divisor) {                                                              \
        const T a_scale = tw_normalizer_##T(dividend), a = dividend * a_scale;                               \
        const T b_scale = tw_normalizer_##T(divisor), b = divisor * b_scale;                                 \
        const T q = tw_quotient_##T(a, b), error = tw_residual_##T(a, q, b);                                 \
        const T other = __fma(error, tw_reciprocal_##T(b) * TW_OVERSHOOT, q);                                \
        const T nearest = __abs(__fma(q - other, b, error)) < __abs(error) ? other : q;                      \
        const T back = tw_root_of_ratio_##T(b_scale, a_scale);                                               \
        return nearest * back * back;                                                                        \
    }                                                                                                        \
    /* Of two neighbours, the greater is the nearer root just when a exceeds their product. */               \
    FN T sqrt##f(T x) {                                                                                      \
        const T scale = tw_normalizer_##T(x), a = x * scale;                                                 \
        T root = __sqrt(a);                                                                                  \
        const T slope = __divide((T)0.5f, root);                                                             \
        UNROLLED(step, sizeof(T) == 8 ? 2 : 1) root = __fma(__fma(-root, root, a), slope, root);             \
        const T error = tw_residual_##T(a, root, root), other = __fma(error, slope * TW_OVERSHOOT, root);    \
        const T nearest = (error > root * (other - root)) == (other > root) ? other : root;                  \
        return a > 0 && a < INFINITY ? nearest * tw_root_of_ratio_##T(1, scale) : a < 0 ? NAN : a;           \
    }

/* Long division of the significands, by as many bits at a time as a U has to spare. */
#define TW_REMAINDER(T, U, f)                                                                                \
    /* A subnormal has the exponent of the least normal number, without its leading bit. */                  \
    FN U tw_exponent_##T(U bits) { return bits >> TW_FRACTION_##T ? bits >> TW_FRACTION_##T : 1; }           \
    FN U tw_significand_##T(U bits) { return bits - ((tw_exponent_##T(bits) - 1) << TW_FRACTION_##T); }      \
    FN T fmod##f(T x, T y) {                                                                                 \
        if (!(__abs(x) < INFINITY && __abs(y) > 0)) return NAN;                                              \
        if (__abs(x) < __abs(y)) return x;                                                                   \
        const U a = T##_bits(__abs(x)), b = T##_bits(__abs(y)), divisor = tw_significand_##T(b);             \
        const U spare = 8 * sizeof(U) - TW_FRACTION_##T - 1;                                                 \
        U rest = tw_significand_##T(a) % divisor;                                                            \
        for (U left = tw_exponent_##T(a) - tw_exponent_##T(b); left > 0;) {                                  \
            const U shift = left < spare ? left : spare;                                                     \
            rest = (rest << shift) % divisor;                                                                \
            left -= shift;                                                                                   \
        }                                                                                                    \
        const T fraction = (T)rest * bits_##T((U)(TW_BIAS_##T - TW_FRACTION_##T) << TW_FRACTION_##T);        \
        return copysign##f(fraction * bits_##T(tw_exponent_##T(b) << TW_FRACTION_##T), x);                   \
    }

#ifndef TW_ONLY_MATH_MACROS
TW_BASICS(f32, u32, f)
TW_REMAINDER(f32, u32, f)
TW_STEPS(f32)
TW_CORRECTLY_ROUNDED(f32, u32, f)
#if HAS_F64
TW_BASICS(f64, u64, )
TW_REMAINDER(f64, u64, )
TW_STEPS(f64)
TW_CORRECTLY_ROUNDED(f64, u64, )
#endif
#endif
