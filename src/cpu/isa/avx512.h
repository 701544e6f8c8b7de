/* The verbs of AVX-512, with VNNI's where the file is compiled for it. 24 of the 32 registers hold sums. */
#pragma once
#define VECTOR_BYTES 64
#include "cpu/simd/vector.h"

#include <immintrin.h>

typedef __mmask16 part;

INLINE part first_bytes(int64_t count) { return (part)((1U << count / 4) - 1); }
INLINE vector load_part(const char *from, part some) { return _mm512_maskz_loadu_ps(some, from); }
INLINE void store_part(char *to, part some, vector value) { _mm512_mask_storeu_ps(to, some, value); }

INLINE vector zip(int size, int half, vector a, vector b) {
    const u32s singles = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    const u32s pairs = {0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23};
    return _mm512_permutex2var_ps(a, (__m512i)((size == 4 ? singles : pairs) + 8U * (unsigned)half), b);
}

INLINE vector permute(vector value, u32s places) { return _mm512_permutexvar_ps((__m512i)places, value); }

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
#ifdef __AVX512VNNI__
    case TW_U8: return ACCUMULATE("vpdpbusd", sum, a, b);
    case TW_I8: return ACCUMULATE("vpdpbusd", sum, b, a);
    default: return ACCUMULATE("vpdpwssd", sum, a, b);
#else
    default: return ACCUMULATE_PAIRS(sum, a, b);
#endif
    }
}
