/* The verbs of AVX2, with AVX-VNNI's where the file is compiled for it. */
#pragma once
#define VECTOR_BYTES 32
#include "cpu/simd/vector.h"

#include <immintrin.h>

typedef struct part {
    __m256i mask;
    int64_t bytes;
} part;

INLINE part first_bytes(int64_t count) {
    return (part){
        _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28)),
        count};
}
INLINE vector load_part(const char *from, part some) {
    return _mm256_maskload_ps((const void *)from, some.mask);
}

/* On AMD's cores a masked store takes as long as a dozen others. */
INLINE void store_part(char *to, part some, vector value) {
    if (some.bytes == 32)
        store(to, value);
    else if (some.bytes == 16)
        _mm_storeu_ps((void *)to, _mm256_castps256_ps128(value));
    else
        _mm256_maskstore_ps((void *)to, some.mask, value);
}

INLINE vector zip(int size, int half, vector a, vector b) {
    if (size == 4) return half ? _mm256_unpackhi_ps(a, b) : _mm256_unpacklo_ps(a, b);
    if (size == 8)
        return (vector)(half ? _mm256_unpackhi_pd((f64s)a, (f64s)b) : _mm256_unpacklo_pd((f64s)a, (f64s)b));
    return half ? _mm256_permute2f128_ps(a, b, 0x31) : _mm256_permute2f128_ps(a, b, 0x20);
}

INLINE vector load_quads(const uint8_t *const *lines, int64_t at) {
    return _mm256_set_m128(_mm_loadu_ps((const void *)(lines[4] + at)),
                           _mm_loadu_ps((const void *)(lines[0] + at)));
}

INLINE vector at_most(vector limit, vector x) { return _mm256_min_ps(limit, x); }
INLINE vector at_least(vector limit, vector x) { return _mm256_max_ps(limit, x); }
INLINE i32s are_numbers(vector a, vector b) { return (i32s)_mm256_cmp_ps(a, b, _CMP_ORD_Q); }
INLINE vector square_root(vector x) { return _mm256_sqrt_ps(x); }

INLINE vector widen(tw_type type, const char *from) {
    const __m128i codes = _mm_loadu_si128((const void *)from);
    switch (type) {
    case TW_F16: return _mm256_cvtph_ps(codes);
    case TW_BF16: return (vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(codes), 16);
    case TW_I8: return (vector)_mm256_cvtepi8_epi16(codes);
    default: return (vector)_mm256_cvtepu8_epi16(codes);
    }
}

INLINE vector multiply_add(tw_type left, tw_type right, vector a, vector b, vector sum) {
    (void)right;
    switch (left) {
    case TW_F32: return ACCUMULATE("vfmadd231ps", sum, a, b);
    case TW_F64: return ACCUMULATE("vfmadd231pd", sum, a, b);
    case TW_I32: return (vector)((u32s)a * (u32s)b + (u32s)sum);
#ifdef __AVXVNNI__ /* without the prefix, it would be assembled as AVX-512's */
    case TW_U8: return ACCUMULATE("%{vex%} vpdpbusd", sum, a, b);
    case TW_I8: return ACCUMULATE("%{vex%} vpdpbusd", sum, b, a);
#endif
    default: return ACCUMULATE_PAIRS(sum, a, b);
    }
}
