/* bit_in_block() of shared/quantized.h, a vector at a time. Include it after an instruction set's verbs (see
 * simd/vector.h). */
#pragma once
#include "cpu/simd/quantized.h"

/* A vector of a field's values, from value `at` on, in the low bits of each byte. */
INLINE u32s field_at(const u8 *field, int bits, int run, int at) {
    const int along = at / run * bits;
    const u8 *from = field + along / 8 * run + at % run;
#ifdef __AVX2__
    const __m128i *half = (const void *)from;
    if (run == 16)
        return (u32s)_mm256_broadcastsi128_si256(_mm_loadu_si128(half)) >> (u32s){0, 0, 0, 0, 4, 4, 4, 4};
    if (run == 1 && bits == 4) {
        const u32s pairs = (u32s)_mm256_cvtepu8_epi16(_mm_loadu_si128(half));
        return pairs | pairs << 4;
    }
#endif
    if (run >= VECTOR_BYTES) return (u32s)load(from) >> along % 8;
    u32 words[LANES];
    UNROLLED_FOR(int i = 0; i < LANES; i++)
        words[i] = from[i * bits / 2] | (bits == 4 ? from[2 * i + 1] << 8 : 0);
    const u32s four = (u32s)load(words); /* each word's values, side by side at its bottom */
    if (bits == 1) return (four >> ((u32s)load((const u32[]){0, 4, 0, 4, 0, 4, 0, 4})) & 15) * 0x204081;
    const u32s halves = (four | four << (16 - 2 * bits)) & ((1U << 2 * bits) - 1) * 0x10001;
    return halves | halves << (8 - bits);
}

/* How a block's codes lie, in constants. A row of planes is blocks of 32 codes and nothing else. */
typedef struct block_form {
    int cols, bits, run, high_bits, high_run;
    bool is_e2m1;
} block_form;

/* Calls function(form, ...) with the form of scheme `s`. */
#define WITH_FORM(s, function, ...)                                                                          \
    do {                                                                                                     \
        const bool in_planes = (s).order == TW_IN_PLANES, is_e2m1 = has_e2m1_codes(s);                       \
        if ((s).bits == 8)                                                                                   \
            function((block_form){32, 8, 32, 0, 1, false}, __VA_ARGS__);                                     \
        else if ((s).bits == 2)                                                                              \
            function((block_form){32, 2, 1, 0, 1, false}, __VA_ARGS__);                                      \
        else if (in_planes && is_e2m1)                                                                       \
            function((block_form){32, 4, 1, 0, 1, true}, __VA_ARGS__);                                       \
        else if (in_planes)                                                                                  \
            function((block_form){32, 4, 1, 0, 1, false}, __VA_ARGS__);                                      \
        else if (is_e2m1)                                                                                    \
            function((block_form){32, 4, 16, 0, 1, true}, __VA_ARGS__);                                      \
        else if (!(s).step_cols && !(s).high_bits)                                                           \
            function((block_form){32, 4, 16, 0, 1, false}, __VA_ARGS__);                                     \
        else if (!(s).step_cols)                                                                             \
            function((block_form){32, 4, 16, 1, 1, false}, __VA_ARGS__);                                     \
        else if (!(s).high_bits)                                                                             \
            function((block_form){256, 4, 32, 0, 1, false}, __VA_ARGS__);                                    \
        else if ((s).high_bits == 1)                                                                         \
            function((block_form){256, 4, 32, 1, 32, false}, __VA_ARGS__);                                   \
        else                                                                                                 \
            function((block_form){256, 4, 64, 2, 32, false}, __VA_ARGS__);                                   \
    } while (0)

INLINE u32s doubled_e2m1(u32s codes) {
    static const u8 doubled[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
#ifdef __AVX2__
    return (u32s)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)doubled)),
                                     (__m256i)codes);
#else
    u8 bytes[VECTOR_BYTES];
    store(bytes, (vector)codes);
    UNROLLED_FOR(int i = 0; i < VECTOR_BYTES; i++) bytes[i] = doubled[bytes[i]];
    return (u32s)load(bytes);
#endif
}

/* A vector of codes as bytes, from column `at` of the block whose low codes start at `block`. */
INLINE vector codes_at(block_form form, const tw_code_run *run, const u8 *block, int at) {
    u32s codes = field_at(block, form.bits, form.run, at) & ((1U << form.bits) - 1) * 0x01010101;
    if (form.high_bits)
        codes |= (field_at(block + run->high_at, form.high_bits, form.high_run, at) &
                  ((1U << form.high_bits) - 1) * 0x01010101)
                 << 4;
    if (form.is_e2m1) return (vector)doubled_e2m1(codes);
    return (vector)(form.bits == 8 || form.run == 1 ? codes ^ run->flips : codes);
}

/* Asks for what lies as far past `cols` columns of codes as the reader looks ahead. */
INLINE void fetch_codes_ahead(block_form form, const tw_code_run *run, const u8 *block, int cols) {
    UNROLLED_FOR(int at = 0; at < cols * (2 * (form.bits + form.high_bits) + 1) / 16; at += 64)
        __builtin_prefetch(block + run->ahead + at);
}
