/* Element types, and conversions between their codes and the four types that arithmetic is done in.
 *
 * A code is an element's bits. Decoding ignores whatever lies above them, and encoding leaves zeros there.
 * Encoding rounds once, to nearest even. Integers and floats of 8 bits or fewer saturate, and a NaN becomes 0
 * in a type that has none. Where `type` is a constant, all but its own case folds away. */
#pragma once
#include "dialect.h"

/* The values of tw_type. */
#define NONE 0
#define F16 1
#define BF16 2
#define F32 3
#define F64 4
#define TF32 5
#define FLEX32 6
#define E4M3 7
#define E5M2 8
#define E2M1 9
#define E2M3 10
#define E3M2 11
#define UE8M0 12
#define I8 13
#define I16 14
#define I32 15
#define I64 16
#define U8 17
#define U16 18
#define U32 19
#define U64 20

#define TYPE_IS_INTEGER(type) ((type) >= I8)
#define TYPE_IS_UNSIGNED(type) ((type) >= U8)
#define TYPE_IS_F32(type) ((type) == F32 || (type) == TF32 || (type) == FLEX32)
#define TYPE_BYTES(type)                                                                                     \
    ((type) >= I8     ? 1 << (((type)-I8) & 3)                                                               \
     : (type) >= E4M3 ? 1                                                                                    \
     : (type) == F64  ? 8                                                                                    \
     : (type) >= F32  ? 4                                                                                    \
     : (type)         ? 2                                                                                    \
                      : 0)

#define F32_INFINITY 0x7f800000u
#define F32_NAN 0x7fc00000u

/* The first is made of the dialect's native_ functions. The second gives the same in plain C. */
#if HAS_NATIVE_MATH
#define NATIVE_OR(native, plain) (native)
#else
#define NATIVE_OR(native, plain) (plain)
#endif

/* ---- Small floats ---- */

/* A column of the table of the floats that are a sign, an exponent and a fraction narrower than f32's. */
#define SMALL_FLOAT(type, of_f16, of_e4m3, of_e5m2, of_e2m1, of_e2m3, of_e3m2)                               \
    ((type) == F16    ? (of_f16)                                                                             \
     : (type) == E4M3 ? (of_e4m3)                                                                            \
     : (type) == E5M2 ? (of_e5m2)                                                                            \
     : (type) == E2M1 ? (of_e2m1)                                                                            \
     : (type) == E2M3 ? (of_e2m3)                                                                            \
                      : (of_e3m2))

FN int fraction_bits(int type) { return SMALL_FLOAT(type, 10, 3, 2, 1, 3, 2); }
FN int exponent_bias(int type) { return SMALL_FLOAT(type, 15, 7, 15, 1, 1, 3); }
FN int sign_position(int type) { return SMALL_FLOAT(type, 15, 7, 7, 3, 5, 5); }
FN u32 largest_code(int type) { return SMALL_FLOAT(type, 0x7bff, 0x7e, 0x7b, 7, 31, 31); }
/* These two are 0 in a type that has no such value. */
FN u32 infinity_code(int type) { return SMALL_FLOAT(type, 0x7c00, 0, 0x7c, 0, 0, 0); }
FN u32 nan_code(int type) { return SMALL_FLOAT(type, 0x7e00, 0x7f, 0x7e, 0, 0, 0); }

FN f32 power_of_two(int exponent) { return bits_f32((u32)(exponent + 127) << 23); }

/* Rounds to nearest even above the low `count` bits, which are left over. */
FN u32 round_above(u32 bits, int count) { return bits + ((1u << (count - 1)) - 1) + (bits >> count & 1); }
FN u32 round_off(u32 bits, int count) { return round_above(bits, count) >> count; }

/* Neither direction computes with an f32 subnormal, which some devices flush and others are slow at. */
FN f32 decode_small_float(int type, u32 code) {
    const int fraction = fraction_bits(type), bias = exponent_bias(type), sign = sign_position(type);
    const u32 magnitude = code & ((1u << sign) - 1);
    const u32 subnormal = f32_bits((f32)(i32)magnitude * power_of_two(1 - bias - fraction));
    const u32 normal = (magnitude << (23 - fraction)) + ((u32)(127 - bias) << 23);
    const u32 special = magnitude == infinity_code(type) ? F32_INFINITY : F32_NAN;
    const u32 finite = magnitude >> fraction ? normal : subnormal;
    return bits_f32((magnitude > largest_code(type) ? special : finite) | code >> sign << 31);
}

FN u32 encode_small_float(int type, f32 x) {
    const int fraction = fraction_bits(type), bias = exponent_bias(type);
    const u32 magnitude = f32_bits(x) & 0x7fffffffu;
    /* The last place of `anchor` is the type's least subnormal, so adding it does the rounding. */
    const f32 anchor = power_of_two(24 - bias - fraction);
    const u32 subnormal = f32_bits(bits_f32(magnitude) + anchor) - f32_bits(anchor);
    const u32 normal = round_off(magnitude - ((u32)(127 - bias) << 23), 23 - fraction);
    const u32 rounded = magnitude < f32_bits(power_of_two(1 - bias)) ? subnormal : normal;
    const u32 limit = type == F16 ? infinity_code(type) : largest_code(type);
    const u32 code = (rounded < limit ? rounded : limit) | f32_bits(x) >> 31 << sign_position(type);
    return magnitude > F32_INFINITY ? nan_code(type) : code;
}

/* The code is the word's high half, and the low one is left over. */
FN u32 round_to_bf16(f32 x) { return x != x ? F32_NAN : round_above(f32_bits(x), 16); }

/* ue8m0 is f32's exponent alone, except that code 0 is 2^-127 and code 255 is NaN. */
FN f32 decode_exponent(u32 code) { return bits_f32(code << 23 | (code == 0 || code == 255 ? 0x400000u : 0)); }

FN u32 encode_exponent(f32 x) {
    const u32 nearest = (f32_bits(x) + 0x400000u) >> 23;
    return x != x ? 255 : (i32)f32_bits(x) < 0x600000 ? 0 : nearest < 254 ? nearest : 254;
}

/* ---- Integers ---- */

FN u64 code_mask(int type) { return ~(u64)0 >> (64 - 8 * TYPE_BYTES(type)); }
FN u64 greatest_integer(int type) { return code_mask(type) >> (TYPE_IS_UNSIGNED(type) ? 0 : 1); }
FN i64 least_integer(int type) { return TYPE_IS_UNSIGNED(type) ? 0 : (i64)~greatest_integer(type); }

/* The code of `whole`, a float with no fraction. The greatest integer may round up when it is made a float,
 * which the comparison allows for. */
#define SATURATED(type, real, whole)                                                                         \
    ((whole) >= (real)greatest_integer(type)          ? greatest_integer(type)                               \
     : (whole) != (whole)                             ? 0                                                    \
     : (whole) <= (real)least_integer(type)           ? (u64)least_integer(type) & code_mask(type)           \
     : (type) <= I32 || (type) == U8 || (type) == U16 ? (u32)(i32)(whole)&code_mask(type)                    \
     : (type) == U64                                  ? (u64)(whole)                                         \
                                                      : (u64)(i64)(whole))

/* ---- Decoding ---- */

/* These two take integer types, and wrap what does not fit. */
FN i32 decode_i32(int type, u64 code) {
    return type == I8    ? (i8)code
           : type == U8  ? (u8)code
           : type == I16 ? (i16)code
           : type == U16 ? (u16)code
                         : (i32)code;
}

FN i64 decode_i64(int type, u64 code) {
    return TYPE_BYTES(type) == 8 ? (i64)code : type == U32 ? (i64)(u32)code : (i64)decode_i32(type, code);
}

/* An f64's code as an f32, for a device without f64: the significand rounds as an integer and is scaled. */
FN f32 narrow_f64(u64 code) {
    const int exponent = (int)(code >> 52 & 0x7ff) - 1023;
    const u64 fraction = code & 0xfffffffffffff;
    const f32 significand = (f32)(fraction | 0x10000000000000) * power_of_two(-52);
    const f32 x = exponent > 127 ? bits_f32(exponent == 1024 && fraction ? F32_NAN : F32_INFINITY)
                  : exponent < -150
                      ? 0
                      : significand * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
    return code >> 63 ? -x : x;
}

FN f32 decode_f32(int type, u64 code) {
    if (TYPE_IS_F32(type)) return bits_f32((u32)code);
    if (type == BF16) return bits_f32((u32)code << 16);
#if HAS_NATIVE_MATH
    if (type == F16) return tw_native_f16_to_f32((u16)code);
    if (type == E5M2) return tw_native_f16_to_f32((u16)((u32)code << 8));
    if (HAS_NATIVE_FP8 && type == E4M3) return tw_native_f16_to_f32((u16)tw_native_e4m3_to_f16((u16)code));
#elif defined(HAS_F16_READS)
    if (type == F16) return bits_f16((u16)code);
#endif
#if HAS_F64
    if (type == F64) return (f32)bits_f64(code);
#else
    if (type == F64) return narrow_f64(code);
#endif
    if (type == U64) return (f32)code;
    if (type == I64 || type == U32) return (f32)decode_i64(type, code);
    if (TYPE_IS_INTEGER(type)) return (f32)decode_i32(type, code);
    return type == UE8M0 ? decode_exponent((u8)code) : decode_small_float(type, (u32)code);
}

/* ---- Encoding ---- */

FN u64 encode_f32(int type, f32 x) {
    if (TYPE_IS_F32(type)) return f32_bits(x);
#if HAS_NATIVE_MATH
    if (type == F16) return tw_native_to_f16(x);
    if (HAS_NATIVE_PAIRS && type == BF16) return tw_native_to_bf16(x);
    if (HAS_NATIVE_FP8 && type == E4M3) return tw_native_to_e4m3(x);
    if (HAS_NATIVE_FP8 && type == E5M2) return tw_native_to_e5m2(x);
    if (type == I32) return (u32)tw_native_to_i32(x);
    if (type == I8 || type == U8 || type == I16 || type == U16)
        return tw_native_clamp(tw_native_to_i32(x), (i32)least_integer(type), (i32)greatest_integer(type)) &
               code_mask(type);
#elif defined(HAS_F16_WRITES)
    if (type == F16) return f16_pair_bits(x, 0);
#endif
#if HAS_F64
    if (type == F64) return f64_bits(x);
#endif
    if (type == BF16) return round_to_bf16(x) >> 16;
    if (type == UE8M0) return encode_exponent(x);
    if (!TYPE_IS_INTEGER(type)) return encode_small_float(type, x);
    const f32 whole = rintf(x);
    return SATURATED(type, f32, whole);
}

/* Two codes of F16 or BF16 in one word. */
FN u32 encode_pair(int type, f32 low, f32 high) {
#if HAS_NATIVE_MATH
    if (HAS_NATIVE_PAIRS)
        return type == F16 ? tw_native_to_f16_pair(high, low) : tw_native_to_bf16_pair(high, low);
#elif defined(HAS_F16_WRITES)
    if (type == F16) return f16_pair_bits(low, high);
#endif
    if (type == BF16) return round_to_bf16(low) >> 16 | (round_to_bf16(high) & 0xffff0000u);
    return (u32)encode_f32(type, low) | (u32)encode_f32(type, high) << 16;
}

/* Keeps 10 bits of fraction. */
FN f32 round_to_tf32(f32 x) {
#if HAS_NATIVE_MATH
    if (HAS_NATIVE_TF32) return bits_f32(tw_native_to_tf32(x));
#endif
    return bits_f32(x != x ? F32_NAN : round_off(f32_bits(x), 13) << 13);
}

/* Turns the f32 nearest to a value into its neighbour with an odd last bit, unless it is exact. Rounding that
 * to a narrower float is the same as rounding the value itself. */
FN f32 rounded_to_odd(f32 nearest, bool is_above, bool is_below) {
    const bool is_too_large = f32_bits(nearest) >> 31 ? is_below : is_above;
    return bits_f32((f32_bits(nearest) - (is_too_large ? 1 : 0)) | (is_above || is_below ? 1 : 0));
}

/* U64 takes the bits as they are, since sums of u64 operands wrap in an i64. */
FN u64 encode_i64(int type, i64 x) {
    if (type == I64 || type == U64) return (u64)x;
    if (TYPE_IS_INTEGER(type)) {
        const i64 least = least_integer(type), greatest = (i64)greatest_integer(type);
        return (u64)(x < least ? least : x > greatest ? greatest : x) & code_mask(type);
    }
#if HAS_F64
    if (type == F64) return f64_bits((f64)x);
#endif
    /* The other floats either are f32, or end long before f32 stops being exact. */
    if (type != BF16 && type != UE8M0) return encode_f32(type, (f32)x);
    const i64 safe = x < 0x7fffff8000000000 ? x : 0x7fffff8000000000; /* whose f32 converts back */
    const f32 nearest = (f32)safe;
    return encode_f32(type, rounded_to_odd(nearest, (i64)nearest > safe, (i64)nearest < safe));
}

FN u64 encode_i32(int type, i32 x) {
    if (type == I32) return (u32)x;
    if (TYPE_IS_F32(type)) return f32_bits((f32)x);
    return encode_i64(type, type == U64 && x < 0 ? 0 : x);
}

#if HAS_F64
FN f64 decode_f64(int type, u64 code) {
    if (type == F64) return bits_f64(code);
    if (type == U64) return (f64)code;
    return TYPE_IS_INTEGER(type) ? (f64)decode_i64(type, code) : (f64)decode_f32(type, code);
}

FN u64 encode_f64(int type, f64 x) {
    if (type == F64) return f64_bits(x);
    if (TYPE_IS_INTEGER(type)) {
        const f64 whole = rint(x);
        return SATURATED(type, f64, whole);
    }
    const f32 nearest = (f32)x;
    return encode_f32(type, TYPE_IS_F32(type) ? nearest : rounded_to_odd(nearest, nearest > x, nearest < x));
}
#endif

/* ---- Memory: `index` counts elements ---- */

FN u64 load_code(int type, const GLOBAL u8 *base, i64 index) {
    if (TYPE_BYTES(type) == 2) return ((const GLOBAL u16 *)base)[index];
    if (TYPE_BYTES(type) == 4) return ((const GLOBAL u32 *)base)[index];
    if (TYPE_BYTES(type) == 8) return ((const GLOBAL u64 *)base)[index];
    return base[index];
}

FN void store_code(int type, GLOBAL u8 *base, i64 index, u64 code) {
    if (TYPE_BYTES(type) == 1) base[index] = (u8)code;
    if (TYPE_BYTES(type) == 2) ((GLOBAL u16 *)base)[index] = (u16)code;
    if (TYPE_BYTES(type) == 4) ((GLOBAL u32 *)base)[index] = (u32)code;
    if (TYPE_BYTES(type) == 8) ((GLOBAL u64 *)base)[index] = code;
}
