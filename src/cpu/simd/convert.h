/* tw_elementwise.convert: mostly plain loops over shared/numbers.h, which compilers vectorize once the types
 * are constants. Include it after an instruction set's verbs (see vector.h). */
#pragma once
#include "cpu/simd/elementwise.h"
#include "cpu/simd/functions.h"
#include "shared/codes.h"

typedef u8 lane_bytes __attribute__((vector_size(LANES)));

INLINE void store_bytes(int type, char *to, vector x) {
    const vector number = pick(is_nan(x), all(0), x);
    const vector bounded =
        at_most(all((f32)greatest_integer(type)), at_least(all((f32)least_integer(type)), number));
    const lane_halves halves = __builtin_convertvector((u32s)(bounded + 0x1.8p23f), lane_halves);
    const lane_bytes codes = __builtin_convertvector(halves, lane_bytes);
    memcpy(to, &codes, sizeof codes);
}

/* In the low half of each lane. */
INLINE u32s bf16_codes(vector x) {
    const u32s bits = (u32s)x, rounded = bits + 0x7FFFU + (bits >> 16 & 1U);
    return (u32s)pick(are_numbers(x, x), (vector)rounded, (vector)((u32s){0} + F32_NAN)) >> 16;
}

INLINE lane_halves narrow_to_bf16(vector x) { return __builtin_convertvector(bf16_codes(x), lane_halves); }

INLINE vector narrow_two_to_bf16(vector a, vector b) {
#if VECTOR_BYTES == 64
    return (vector)_mm512_permutexvar_epi64(
        _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
        _mm512_packus_epi32((__m512i)bf16_codes(a), (__m512i)bf16_codes(b)));
#elif VECTOR_BYTES == 32
    return (vector)_mm256_permute4x64_epi64(
        _mm256_packus_epi32((__m256i)bf16_codes(a), (__m256i)bf16_codes(b)), 0xd8);
#else
    return load((lane_halves[]){narrow_to_bf16(a), narrow_to_bf16(b)});
#endif
}

INLINE lane_halves narrow_to_f16(vector x) {
#if VECTOR_BYTES == 64
    return (lane_halves)_mm512_cvtps_ph(x, 0);
#elif VECTOR_BYTES == 32
    return (lane_halves)_mm256_cvtps_ph(x, 0);
#else
    lane_halves codes;
    for (int i = 0; i < LANES; i++) codes[i] = (u16)encode_f32(F16, x[i]);
    return codes;
#endif
}

/* A short row's last few elements would take longer one by one than all the rest. */
INLINE void store_bf16(char *to, const char *from, int64_t count) {
    int64_t j = 0;
    for (; j + 2 * LANES <= count; j += 2 * LANES)
        store(to + 2 * j, narrow_two_to_bf16(load(from + 4 * j), load(from + 4 * (j + LANES))));
    for (; j + LANES <= count; j += LANES) {
        const lane_halves codes = narrow_to_bf16(load(from + 4 * j));
        memcpy(to + 2 * j, &codes, sizeof codes);
    }
    if (j == count) return;
    const lane_halves codes = narrow_to_bf16(load_part(from + 4 * j, first_bytes(4 * (count - j))));
    const char *rest = (const char *)&codes;
    UNROLLED_FOR(int64_t piece = LANES / 2; piece > 0; piece /= 2)
        if (count & piece) memcpy(to + 2 * j, rest, (size_t)(2 * piece)), j += piece, rest += 2 * piece;
}

#ifdef __F16C__
/* e5m2 is the top of an f16. e4m3 is one with its exponent a place lower, but for its NaN. */
INLINE __m256 widen_fp8(int type, const char *from) {
    const __m128i top = _mm_unpacklo_epi8(_mm_setzero_si128(), _mm_loadl_epi64((const void *)from));
    if (type == E5M2) return _mm256_cvtph_ps(top);
    const __m128i halves = _mm_andnot_si128(_mm_set1_epi16(0x4000), _mm_srai_epi16(top, 1));
    const __m128i nans = _mm_cmpeq_epi16(_mm_add_epi16(top, top), _mm_set1_epi16(-0x200));
    return _mm256_cvtph_ps(_mm_or_si128(halves, nans)) * 256;
}
#endif

/* The conversions that compilers do badly. Returns how many elements it converted. */
INLINE int64_t convert_vectors(int to_type, int from_type, char *to, const char *from, int64_t count) {
    int64_t j = 0;
    if (from_type == F32 && to_type == BF16) return store_bf16(to, from, count), count;
    if (from_type == BF16 && to_type == F32 && count >= LANES) { /* the last vector overlaps the one before */
        for (; j < count - LANES; j += LANES) store(to + 4 * j, widen(TW_BF16, from + 2 * j));
        store(to + 4 * (count - LANES), widen(TW_BF16, from + 2 * (count - LANES)));
        return count;
    }
    for (; from_type == F32 && (to_type == I8 || to_type == U8) && j + LANES <= count; j += LANES)
        store_bytes(to_type, to + j, load(from + 4 * j));
#ifdef __F16C__
    for (; (from_type == E4M3 || from_type == E5M2) && to_type == F32 && j + 8 <= count; j += 8)
        _mm256_storeu_ps((void *)(to + 4 * j), widen_fp8(from_type, from + j));
    for (; from_type == F32 && to_type == F16 && j + 8 <= count; j += 8)
        _mm_storeu_si128((void *)(to + 2 * j),
                         _mm256_cvtps_ph(_mm256_loadu_ps((const void *)(from + 4 * j)), 0));
    for (; from_type == F16 && to_type == F32 && j + LANES <= count; j += LANES)
        store(to + 4 * j, widen(TW_F16, from + 2 * j));
#endif
    return j;
}

INLINE void convert_all(int to_type, int from_type, tw_operands all) {
    for (int64_t i = 0; i < all.rows;
         i++, all.to.data += all.to.pitch, all.from[0].data += all.from[0].pitch) {
        u8 *to = (u8 *)all.to.data;
        const u8 *from = (const u8 *)all.from[0].data;
        for (int64_t j = convert_vectors(to_type, from_type, all.to.data, all.from[0].data, all.cols);
             j < all.cols; j++)
            store_code(to_type, to, j, convert_code(to_type, from_type, load_code(from_type, from, j)));
    }
}

/* The pairs that get a loop of their own. */
/* clang-format off */
#define WITH_F32(X, type) X(F32, type) X(type, F32)
#define WITH_I32(X, type) X(I32, type) X(type, I32)
#define COMMON_PAIRS(X)                                                                           \
    WITH_F32(X, F16) WITH_F32(X, BF16) WITH_F32(X, F64) WITH_F32(X, E4M3) WITH_F32(X, E5M2)       \
    WITH_F32(X, I8) WITH_F32(X, U8) WITH_F32(X, I32) X(F32, I16) X(F32, I64)                      \
    WITH_I32(X, I8) WITH_I32(X, U8) WITH_I32(X, I64) X(I16, I8) X(I16, U8)                        \
    X(I8, I64) X(U8, I64) WITH_I32(X, F64) X(F64, I64) X(I8, F64) X(U8, F64)
/* clang-format on */

static void convert(tw_type to_type, tw_type from_type, const tw_operands *operands) {
#define CASE(to, from)                                                                                       \
    case (to) << 8 | (from): convert_all(to, from, *operands); break;
    switch (to_type << 8 | from_type) {
        COMMON_PAIRS(CASE)
    default: convert_all(to_type, from_type, *operands);
    }
#undef CASE
}
