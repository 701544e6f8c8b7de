/* The verbs of AVX-512, with those of VNNI and BF16 where the file is compiled for them. 24 of the 32
 * registers hold sums. */
#pragma once
#define VECTOR_BYTES 64
#include "cpu/simd/vector.h"

#include <immintrin.h>

typedef __mmask16 part;

INLINE part first_bytes(int64_t count) { return (part)((1U << count / 4) - 1); }
INLINE vector load_part(const char *from, part some) { return _mm512_maskz_loadu_ps(some, from); }
INLINE void store_part(char *to, part some, vector value) { _mm512_mask_storeu_ps(to, some, value); }

INLINE vector zip(int size, int half, vector a, vector b) {
    if (size == 4) return half ? _mm512_unpackhi_ps(a, b) : _mm512_unpacklo_ps(a, b);
    if (size == 8)
        return (vector)(half ? _mm512_unpackhi_pd((f64s)a, (f64s)b) : _mm512_unpacklo_pd((f64s)a, (f64s)b));
    const u32s quads = {0, 1, 2, 3, 16, 17, 18, 19, 4, 5, 6, 7, 20, 21, 22, 23};
    return _mm512_permutex2var_ps(a, (__m512i)(quads + 8U * (unsigned)half), b);
}

INLINE vector load_quads(const uint8_t *const *lines, int64_t at) {
    __m512 value = _mm512_castps128_ps512(_mm_loadu_ps((const void *)(lines[0] + at)));
    value = _mm512_insertf32x4(value, _mm_loadu_ps((const void *)(lines[4] + at)), 1);
    value = _mm512_insertf32x4(value, _mm_loadu_ps((const void *)(lines[8] + at)), 2);
    return _mm512_insertf32x4(value, _mm_loadu_ps((const void *)(lines[12] + at)), 3);
}

INLINE vector at_most(vector limit, vector x) { return _mm512_min_ps(limit, x); }
INLINE vector at_least(vector limit, vector x) { return _mm512_max_ps(limit, x); }
INLINE i32s are_numbers(vector a, vector b) {
    return (i32s)_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_ORD_Q));
}
INLINE vector square_root(vector x) { return _mm512_sqrt_ps(x); }

INLINE vector widen(tw_type type, const char *from) {
    const __m256i codes = _mm256_loadu_si256((const void *)from);
    switch (type) {
    case TW_F16: return _mm512_cvtph_ps(codes);
    case TW_BF16: return (vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(codes), 16);
    case TW_I8: return (vector)_mm512_cvtepi8_epi16(codes);
    default: return (vector)_mm512_cvtepu8_epi16(codes);
    }
}

INLINE vector multiply_add(tw_type left, tw_type right, vector a, vector b, vector sum) {
    (void)right;
    switch (left) {
    case TW_F32: return ACCUMULATE("vfmadd231ps", sum, a, b);
    case TW_F64: return ACCUMULATE("vfmadd231pd", sum, a, b);
#ifdef __AVX512BF16__
    case TW_BF16: return ACCUMULATE("vdpbf16ps", sum, a, b);
#endif
#ifdef __AVX512VNNI__
    case TW_U8: return ACCUMULATE("vpdpbusd", sum, a, b);
    case TW_I8: return ACCUMULATE("vpdpbusd", sum, b, a);
    default: return ACCUMULATE("vpdpwssd", sum, a, b);
#else
    default: return ACCUMULATE_PAIRS(sum, a, b);
#endif
    }
}
