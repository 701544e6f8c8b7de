/* dealt_bit() of shared/quantized.h, a vector at a time. Include it after an instruction set's verbs (see
 * vector.h). */
#pragma once
#include "cpu/simd/quantized.h"
#include "cpu/simd/shuffle.h"

/* ---- Where codes are ---- */

/* How a block's codes lie, in constants. A row of planes is blocks of 32 codes and nothing else. Codes that
 * are tabled are stored in 4 bits, which pick one of 16 bytes; `bits` is 8 if those fill their bytes. */
typedef struct block_form {
    int cols, bits, run, high_bits, high_run;
    bool is_tabled;
} block_form;

INLINE int stored_bits(block_form form) { return form.is_tabled ? 4 : form.bits; }

/* As tw_reader.unit, where that is 32 in planes. */
INLINE int unit_in(block_form form) {
    return form.cols == 256 && (form.bits == 2 || form.high_bits == 2) ? 16 : 32;
}

/* Calls function(block_form, ...) with the constants of a tw_code_form. */
#define WITH_FORM(form, function, ...)                                                                       \
    switch (form) {                                                                                          \
    case TW_BYTES: function((block_form){32, 8, 32, 0, 1, false}, __VA_ARGS__); break;                       \
    case TW_PLANES_2: function((block_form){32, 2, 1, 0, 1, false}, __VA_ARGS__); break;                     \
    case TW_PLANES_4: function((block_form){32, 4, 1, 0, 1, false}, __VA_ARGS__); break;                     \
    case TW_PLANES_E2M1: function((block_form){32, 4, 1, 0, 1, true}, __VA_ARGS__); break;                   \
    case TW_GGUF_E2M1: function((block_form){32, 4, 16, 0, 1, true}, __VA_ARGS__); break;                    \
    case TW_GGUF_4: function((block_form){32, 4, 16, 0, 1, false}, __VA_ARGS__); break;                      \
    case TW_GGUF_5: function((block_form){32, 4, 16, 1, 1, false}, __VA_ARGS__); break;                      \
    case TW_GGUF_IQ4: function((block_form){32, 8, 16, 0, 1, true}, __VA_ARGS__); break;                     \
    case TW_GGUF_2K: function((block_form){256, 2, 32, 0, 1, false}, __VA_ARGS__); break;                    \
    case TW_GGUF_3K: function((block_form){256, 2, 32, 1, 32, false}, __VA_ARGS__); break;                   \
    case TW_GGUF_IQ4K: function((block_form){256, 8, 16, 0, 1, true}, __VA_ARGS__); break;                   \
    case TW_GGUF_4K: function((block_form){256, 4, 32, 0, 1, false}, __VA_ARGS__); break;                    \
    case TW_GGUF_5K: function((block_form){256, 4, 32, 1, 32, false}, __VA_ARGS__); break;                   \
    case TW_GGUF_6K: function((block_form){256, 4, 64, 2, 32, false}, __VA_ARGS__); break;                   \
    case TW_GGUF_INDICES:                                                                                    \
    case TW_NO_FORM: __builtin_unreachable();                                                                \
    }

INLINE int64_t block_bytes(const tw_scheme *s) { return s->block_bytes ? s->block_bytes : 4 * s->bits; }

INLINE const u8 *block_at(const tw_reader *reader, int row, int col) {
    return reader->codes + row * reader->pitch +
           (col >> (tw_block_cols(reader->scheme) == 256 ? 8 : 5)) * block_bytes(&reader->scheme);
}

/* The codes of a row from some column on. */
typedef struct code_run {
    const u8 *first;
    int64_t stride, high_at; /* from a block's low codes to the next block's, and to its own high bits */
    int64_t ahead;           /* how far on to prefetch */
    u32 flips;               /* the bits to flip in each byte of a word */
} code_run;

/* They come out unsigned, or less 128 if `is_signed`. */
INLINE code_run codes_from(const tw_reader *reader, int row, int col, bool is_signed) {
    const tw_scheme *s = &reader->scheme;
    const u32 flip = s->codes == TW_IQ4_CODES ? 128 : sign_flip(*s);
    return (code_run){block_at(reader, row, col) + s->codes_at, block_bytes(s), s->high_at - s->codes_at,
                      2 * reader->pitch, (flip ^ (is_signed ? 128 : 0)) * 0x01010101};
}

/* ---- From a field's bits to codes ---- */

INLINE u64 bytes_at(const u8 *from, int count) {
    u64 bytes = 0;
    memcpy(&bytes, from, (size_t)count);
    return bytes;
}

/* Gives a byte to each of the four values at the bottom of a word. */
INLINE u32s spread_four(u32s four, int bits) {
    if (bits == 1) return (four & 15) * 0x204081;
    const u32s own = four & ((1U << 4 * bits) - 1);
    const u32s halves = (own | own << (16 - 2 * bits)) & ((1U << 2 * bits) - 1) * 0x10001;
    return halves | halves << (8 - bits);
}

/* Each byte of `codes`, which is under 16, picks a byte of the table. */
INLINE u32s look_up(u32 first, u32 second, u32 third, u32 fourth, u32s codes) {
    const u32 __attribute__((vector_size(16))) table = {first, second, third, fourth};
#if VECTOR_BYTES == 64
    return (u32s)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)codes);
#elif VECTOR_BYTES == 32
    return (u32s)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table), (__m256i)codes);
#elif defined(__ARM_FEATURE_DOTPROD)
    return (u32s)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)codes);
#else
    u8 bytes[VECTOR_BYTES];
    store(bytes, (vector)codes);
    UNROLLED_FOR(int i = 0; i < VECTOR_BYTES; i++) bytes[i] = ((const u8 *)&table)[bytes[i]];
    return (u32s)load(bytes);
#endif
}

/* e2m1 is unpacked as twice its value plus 12. */
enum { E2M1_ZERO = 12 };

/* Each byte of `low` and `high` has that field's value where the code wants it, among other bits. */
INLINE vector codes_of(block_form form, u32s low, u32s high, u32 flips) {
    const u32s codes = (low & ((1U << stored_bits(form)) - 1) * 0x01010101) |
                       (high & (((1U << form.high_bits) - 1) << form.bits) * 0x01010101);
    if (!form.is_tabled) return (vector)(form.bits == 8 || form.run == 1 ? codes ^ flips : codes);
    if (form.bits < 8) return (vector)look_up(0x0f0e0d0c, 0x18141210, 0x090a0b0c, 0x00040608, codes);
    return (vector)look_up(iq4_levels(0) ^ flips, iq4_levels(1) ^ flips, iq4_levels(2) ^ flips,
                           iq4_levels(3) ^ flips, codes);
}

INLINE u32s moved(u32s bits, int from, int to) {
    return from > to ? bits >> (from - to) : bits << (to - from);
}

/* ---- Along one row ---- */

#if VECTOR_BYTES == 64

/* A vector is two chunks: from column `at` of `field`, and from column `later` of `other`. Each value starts
 * at bit `to` of its byte. */
INLINE u32s fields_at(const u8 *field, const u8 *other, int bits, int run, int at, int later, int to) {
    if (bits == 0) return (u32s){0};
    const int first = dealt_bit(bits, run, at), second = dealt_bit(bits, run, later);
    const void *low = field + first / 8, *high = other + second / 8;
    if (run == 1 && bits == 1) return (u32s)_mm512_movm_epi8(bytes_at(low, 4) | bytes_at(high, 4) << 32);
    if (run == 1 && bits == 2) {
        const __m128i fours = _mm_set_epi64x((i64)bytes_at(high, 8), (i64)bytes_at(low, 8));
        return spread_four((u32s)_mm512_cvtepu8_epi32(fours), bits);
    }
    if (run == 1) {
        const u32s pairs =
            (u32s)_mm512_cvtepu8_epi16(_mm256_set_m128i(_mm_loadu_si128(high), _mm_loadu_si128(low)));
        return pairs | pairs << 4;
    }
    if (run == 16) {
        const __m512i firsts = _mm512_broadcast_i32x4(_mm_loadu_si128(low));
        return (u32s)_mm512_mask_broadcast_i32x4(firsts, 0xff00, _mm_loadu_si128(high)) >>
               (u32s){0, 0, 0, 0, 4, 4, 4, 4, 0, 0, 0, 0, 4, 4, 4, 4};
    }
    const __m256i bytes = _mm256_loadu_si256(low);
    if (first % 8 == second % 8)
        return moved((u32s)_mm512_inserti64x4(_mm512_castsi256_si512(bytes), _mm256_loadu_si256(high), 1),
                     first % 8, to);
    /* The chunks share their bytes. */
    const __m512i turns = _mm512_mask_set1_epi32(_mm512_set1_epi32(first % 8 - to), 0xff00, second % 8 - to);
    return (u32s)_mm512_rorv_epi32(_mm512_broadcast_i64x4(bytes), turns);
}

/* As for narrower vectors, below. After a block of one chunk comes the run's next block. */
INLINE vector codes_at(block_form form, const code_run *run, const u8 *block, int at) {
    const int later = (at + TW_CHUNK) % form.cols;
    const u8 *other = later ? block : block + run->stride;
    return codes_of(form, fields_at(block, other, stored_bits(form), form.run, at, later, 0),
                    fields_at(block + run->high_at, other + run->high_at, form.high_bits, form.high_run, at,
                              later, form.bits),
                    run->flips);
}

#else

/* Each value starts at bit `to` of its byte. */
INLINE u32s field_at(const u8 *field, int bits, int run, int at, int to) {
    const u8 *from = field + dealt_bit(bits, run, at) / 8;
    if (bits == 0) return (u32s){0};
#if VECTOR_BYTES == 32
    const __m128i *half = (const void *)from;
    if (run == 16)
        return (u32s)_mm256_broadcastsi128_si256(_mm_loadu_si128(half)) >> (u32s){0, 0, 0, 0, 4, 4, 4, 4};
    if (run == 1 && bits == 4) {
        const u32s pairs = (u32s)_mm256_cvtepu8_epi16(_mm_loadu_si128(half));
        return pairs | pairs << 4;
    }
    if (run == 1 && bits == 1) {
        const u64s bytes = {0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303};
        const __m256i own = _mm256_set1_epi64x((i64)0x8040201008040201);
        return (u32s)_mm256_cmpeq_epi8(_mm256_shuffle_epi8((__m256i)broadcast(4, from), (__m256i)bytes) & own,
                                       own);
    }
#endif
    if (run >= VECTOR_BYTES) return moved((u32s)load(from), dealt_bit(bits, run, at) % 8, to);
    u32 words[LANES], shifts[LANES];
    UNROLLED_FOR(int i = 0; i < LANES; i++) {
        words[i] = from[i * bits / 2] | (bits == 4 ? from[2 * i + 1] << 8 : 0);
        shifts[i] = i * 4 * bits % 8;
    }
    return spread_four((u32s)load(words) >> (u32s)load(shifts), bits) << to;
}

/* A vector of codes as bytes, from column `at` of the block whose low codes start at `block`. */
INLINE vector codes_at(block_form form, const code_run *run, const u8 *block, int at) {
    return codes_of(form, field_at(block, stored_bits(form), form.run, at, 0),
                    field_at(block + run->high_at, form.high_bits, form.high_run, at, form.bits), run->flips);
}

#endif

/* Asks for what lies as far past `cols` columns of codes as the reader looks ahead. */
INLINE void fetch_codes_ahead(block_form form, const code_run *run, const u8 *block, int cols) {
    UNROLLED_FOR(int at = 0; at < cols * (2 * (stored_bits(form) + form.high_bits) + 1) / 16; at += 64)
        __builtin_prefetch(block + run->ahead + at);
}

/* ---- Across rows: each lane has four codes of a row of its own ---- */

/* Transposes a field that starts `at` bytes into each row. A field of under 16 bytes is never
 * last in memory. */
INLINE void read_across(const u8 *const rows[LANES], int64_t at, int bytes, vector *words) {
    ROLLED_FOR(int done = 0; done < bytes; done += 16, words += 4) {
        UNROLLED_FOR(int i = 0; i < 4; i++) words[i] = load_quads(rows + i, at + done);
        shuffle(words, 4, 1, 4);
    }
}

INLINE u32s field_across(const vector *words, int bits, int run, int at, int to) {
    if (bits == 0) return (u32s){0};
    const int bit = dealt_bit(bits, run, at);
    const u32s word = (u32s)words[bit / 32];
    return run == 1 ? spread_four(word >> bit % 32, bits) << to : moved(word, bit % 32, to);
}

/* Unpacks the block that is `at` bytes into each row. Its words go `pitch` vectors apart. */
INLINE void unpack_across(block_form form, const code_run *run, const u8 *const rows[LANES], int64_t at,
                          vector *to, int pitch) {
    vector low[32], high[16];
    read_across(rows, at, form.cols * stored_bits(form) / 8, low);
    read_across(rows, at + run->high_at, form.cols * form.high_bits / 8, high);
    UNROLLED_FOR(int chunk = 0; chunk < form.cols; chunk += TW_CHUNK)
        UNROLLED_FOR(int i = 0; i < TW_CHUNK; i += 4)
            to[(chunk + i) / 4 * pitch] =
                codes_of(form, field_across(low, stored_bits(form), form.run, chunk + i, 0),
                         field_across(high, form.high_bits, form.high_run, chunk + i, form.bits), run->flips);
}
