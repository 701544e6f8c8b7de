/* What every user's kernel gets, beside the dialect; user/names.h lists the rest. src/gpu/language.c defines
 * _RANK_LIMIT, which no tensor's rank passes. Types and ranks are constants where these structs are made,
 * so tests of them fold away. */
#pragma once
#define TW_SYNCS_GLOBAL_MEMORY /* the library's own threads exchange only shared memory */
#include "parameter.h"
#include "shared/numbers.h"

#ifndef INFINITY
#define INFINITY bits_f32(F32_INFINITY)
#define NAN bits_f32(F32_NAN)
#endif

/* NVRTC has only the first spelling, and OpenCL C only the second. */
#ifdef __cplusplus
#define TW_ASM asm
#else
#define TW_ASM __asm__
#endif

typedef struct tensor {
    GLOBAL u8 *data; /* of the element whose indices are all 0 */
    int type, rank;
    i64 shape[_RANK_LIMIT], strides[_RANK_LIMIT];
} tensor;

typedef struct scalar {
    int type;
    u64 code;
} scalar;

/* ---- Elements ---- */

FN int tw_type_bytes(int type) { return TYPE_BYTES(type); }

#if HAS_F64
FN i64 tw_round_f64(u64 code) { return (i64)encode_f64(I64, bits_f64(code)); }
FN u64 tw_widen_f32(f32 x) { return f64_bits(x); }
FN u64 tw_widen_i64(i64 x) { return f64_bits((f64)x); }
#else
/* A device without f64 still reads and writes its codes, in integers. */

/* Drops 1 to 63 low bits, to nearest even. */
FN u64 tw_round_off(u64 bits, int count) {
    const u64 kept = bits >> count, rest = bits - (kept << count), middle = (u64)1 << (count - 1);
    return kept + (rest > middle || (rest == middle && kept & 1) ? 1 : 0);
}

/* The code of magnitude * 2^exponent. The leading bit is added to the exponent's field, and so is a carry. */
FN u64 tw_make_f64(bool is_negative, u64 magnitude, int exponent) {
    const u64 sign = (u64)(is_negative ? 1 : 0) << 63;
    if (magnitude == 0) return sign;
    int top = 0;
    UNROLLED(i, 6) top += magnitude >> top >> (32 >> i) ? 32 >> i : 0;
    const u64 significand = top > 52 ? tw_round_off(magnitude, top - 52) : magnitude << (52 - top);
    return sign | (((u64)(exponent + top + 1022) << 52) + significand);
}

FN i64 tw_round_f64(u64 code) {
    const int exponent = (int)(code >> 52 & 0x7ff) - 1023;
    const u64 fraction = code & 0xfffffffffffff, significand = fraction | 0x10000000000000;
    if (exponent < -1 || (exponent == 1024 && fraction)) return 0;
    if (exponent > 62) return code >> 63 ? least_integer(I64) : (i64)greatest_integer(I64);
    const u64 whole =
        exponent < 52 ? tw_round_off(significand, 52 - exponent) : significand << (exponent - 52);
    return code >> 63 ? -(i64)whole : (i64)whole;
}

FN u64 tw_widen_f32(f32 x) {
    const u32 bits = f32_bits(x), field = bits >> 23 & 255, fraction = bits & 0x7fffff;
    if (field == 255) return (u64)(bits >> 31) << 63 | (u64)0x7ff << 52 | (u64)fraction << 29;
    return tw_make_f64(bits >> 31, field ? fraction | 0x800000 : fraction, (field ? (int)field : 1) - 150);
}

FN u64 tw_widen_i64(i64 x) { return tw_make_f64(x < 0, x < 0 ? 0 - (u64)x : (u64)x, 0); }
#endif

FN i64 tw_decode_whole(int type, u64 code) {
    if (TYPE_IS_INTEGER(type)) return decode_i64(type, code);
    return type == F64 ? tw_round_f64(code) : (i64)encode_f32(I64, decode_f32(type, code));
}

FN u64 tw_encode_whole(int type, i64 x) { return type == F64 ? tw_widen_i64(x) : encode_i64(type, x); }
FN u64 tw_encode_single(int type, f32 x) { return type == F64 ? tw_widen_f32(x) : encode_f32(type, x); }

/* Reads a scalar or an element of any type as `real`, and rounds a `real` to an element. Offsets count
 * elements. */
#define TW_DEFINE_ACCESS(real, decode, encode)                                                               \
    FN real scalar_##real(scalar s) { return decode(s.type, s.code); }                                       \
    FN real load_##real(tensor t, i64 offset) { return decode(t.type, load_code(t.type, t.data, offset)); }  \
    FN void store_##real(tensor t, i64 offset, real value) {                                                 \
        store_code(t.type, t.data, offset, encode(t.type, value));                                           \
    }

TW_DEFINE_ACCESS(f32, decode_f32, tw_encode_single)
TW_DEFINE_ACCESS(i64, tw_decode_whole, tw_encode_whole)
#if HAS_F64
TW_DEFINE_ACCESS(f64, decode_f64, encode_f64)
#endif

/* ---- C's functions of f64. In C++, their own names compute an f32 in f32, and refuse an integer. ---- */

#if HAS_F64
/* clang-format off */
#define TW_OF_1_F64(name) FN f64 tw_##name##_of_f64(f64 x) { return name(x); }
#define TW_OF_2_F64(name) FN f64 tw_##name##_of_f64(f64 x, f64 y) { return name(x, y); }
TW_OF_1_F64(fabs) TW_OF_1_F64(floor) TW_OF_1_F64(ceil) TW_OF_1_F64(trunc) TW_OF_1_F64(rint) TW_OF_1_F64(sqrt)
TW_OF_1_F64(exp) TW_OF_1_F64(exp2) TW_OF_1_F64(expm1) TW_OF_1_F64(log) TW_OF_1_F64(log2) TW_OF_1_F64(log1p)
TW_OF_1_F64(sin) TW_OF_1_F64(cos) TW_OF_1_F64(tanh) TW_OF_1_F64(erf) TW_OF_1_F64(erfc)
TW_OF_2_F64(pow) TW_OF_2_F64(fmod) TW_OF_2_F64(fmin) TW_OF_2_F64(fmax) TW_OF_2_F64(copysign)
FN f64 tw_fma_of_f64(f64 x, f64 y, f64 z) { return fma(x, y, z); }
/* clang-format on */
#endif

/* ---- The kernel that calls the user's function ---- */

/* The start of the kernel's body, and the arguments before the user's own. */
#if SHARED_BYTES
#define TW_TAKE_SHARED SHARED_ARENA(tw_shared);
#else
#define TW_TAKE_SHARED SHARED u8 *tw_shared = 0;
#endif
#ifdef TW_ROOM_START
#define TW_SHARED_ARGUMENTS tw_shared + TW_ROOM_START, tw_shared
#else
#define TW_SHARED_ARGUMENTS tw_shared
#endif
