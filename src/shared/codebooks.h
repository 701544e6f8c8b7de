/* GGUF's IQ2 and IQ3 types. Each run of 8 columns has its signs, and one or two indices into a codebook of
 * magnitudes. Here they become codes of 4 bits: a sign, above the number of a magnitude. A block has 32 runs,
 * and starts with its scale. */
#pragma once
#include "shared/numbers.h"
#include "shared/scheme.h"

/* The codebooks lie one after another, two entries to a word. An entry is 8 numbers of 2 bits, or 4 of 4. */
enum {
    IQ2_XXS_ENTRIES = 0,
    IQ2_XS_ENTRIES = IQ2_XXS_ENTRIES + 256,
    IQ2_S_ENTRIES = IQ2_XS_ENTRIES + 512,
    IQ3_XXS_ENTRIES = IQ2_S_ENTRIES + 1024,
    IQ3_S_ENTRIES = IQ3_XXS_ENTRIES + 256,
    CODEBOOK_WORDS = (IQ3_S_ENTRIES + 512) / 2
};

/* The host gives a kernel the words only if its schemes need them. */
#if defined(CODEBOOKS)
DEFINE_TABLE(codebook_word, CODEBOOKS)
#elif defined(IS_HOST)
extern const u32 tw_codebooks[CODEBOOK_WORDS];
FN u32 codebook_word(u32 i) { return tw_codebooks[i]; }
#else
FN u32 codebook_word(u32 i) { return 0; }
#endif

FN bool has_codebook(tw_scheme s) { return s.codes >= TW_IQ2_XXS_CODES; }

/* They must lie within one byte. */
FN u32 bits_at(const GLOBAL u8 *bytes, u32 first, u32 count) {
    return bytes[first / 8] >> first % 8 & ((1u << count) - 1);
}

FN u32 half_word_at(const GLOBAL u8 *bytes, u32 at) { return (u32)load_code(U16, bytes + at, 0); }

/* The XXS types keep a word for each four runs: 7 signs for each, and then their step. */
FN u32 signs_and_step(int kind, const GLOBAL u8 *block, u32 run) {
    const u32 at = kind == TW_IQ2_XXS_CODES ? 6 + run / 4 * 8 : 66 + run / 4 * 4;
    return half_word_at(block, at) | half_word_at(block, at + 2) << 16;
}

FN u32 codebook_step(int kind, const GLOBAL u8 *block, u32 run) {
    const u32 nibble = kind == TW_IQ2_XS_CODES  ? bits_at(block + 66, run / 2 * 4, 4)
                       : kind == TW_IQ2_S_CODES ? bits_at(block + 74, run / 2 * 4, 4)
                       : kind == TW_IQ3_S_CODES ? bits_at(block + 106, run / 4 * 4, 4)
                                                : signs_and_step(kind, block, run) >> 28;
    return 2 * nibble + 1;
}

/* A run's entry; in the IQ3 types, that of one `side` of the run. */
FN u32 codebook_entry(int kind, const GLOBAL u8 *block, u32 run, u32 side) {
    const u32 four = 2 * run + side;
    const u32 i =
        kind == TW_IQ2_XXS_CODES   ? IQ2_XXS_ENTRIES + (u32)block[2 + run / 4 * 8 + run % 4]
        : kind == TW_IQ2_XS_CODES  ? IQ2_XS_ENTRIES + half_word_at(block, 2 + 2 * run) % 512
        : kind == TW_IQ2_S_CODES   ? IQ2_S_ENTRIES + block[2 + run] + 256 * bits_at(block + 66, 2 * run, 2)
        : kind == TW_IQ3_XXS_CODES ? IQ3_XXS_ENTRIES + (u32)block[2 + four]
                                   : IQ3_S_ENTRIES + block[2 + four] + 256 * bits_at(block + 66, four, 1);
    return codebook_word(i / 2) >> i % 2 * 16 & 0xffff;
}

/* Gives a nibble to each of 8 values of 1 or 2 bits. */
FN u32 in_nibbles(u32 eight, u32 bits) {
    const u32 fours = (eight | eight << (16 - 4 * bits)) & ((1u << 4 * bits) - 1) * 0x00010001;
    const u32 twos = (fours | fours << (8 - 2 * bits)) & ((1u << 2 * bits) - 1) * 0x01010101;
    return (twos | twos << (4 - bits)) & ((1u << bits) - 1) * 0x11111111;
}

/* A run's signs, in the top bits of its nibbles. Where 7 are stored, the eighth makes their count even. */
FN u32 codebook_signs(int kind, const GLOBAL u8 *block, u32 run) {
    if (kind == TW_IQ2_S_CODES || kind == TW_IQ3_S_CODES)
        return in_nibbles(block[(kind == TW_IQ2_S_CODES ? 34 : 74) + run], 1) << 3;
    const u32 seven =
        in_nibbles(kind == TW_IQ2_XS_CODES ? block[3 + 2 * run] >> 1
                                           : signs_and_step(kind, block, run) >> run % 4 * 7 & 127,
                   1);
    return (seven | (seven * 0x11111111 & 0x10000000)) << 3;
}

/* A run's 8 codes, the first in the low bits. */
FN u32 codebook_codes(int kind, const GLOBAL u8 *block, u32 run) {
    const u32 first = codebook_entry(kind, block, run, 0);
    return codebook_signs(kind, block, run) |
           (kind < TW_IQ3_XXS_CODES ? in_nibbles(first, 2)
                                    : first | codebook_entry(kind, block, run, 1) << 16);
}

/* A level is this whole number, which is under 64 in size, times codebook_unit(). */
FN i32 codebook_level(int kind, u32 code) {
    const i32 number = (i32)code & 7;
    const i32 magnitude = kind == TW_IQ3_S_CODES     ? 1 + 2 * number
                          : kind == TW_IQ3_XXS_CODES ? 4 + 8 * number + 2 * (number == 7)
                                                     : 0x2b1908 >> (number & 3) * 8 & 255;
    return code & 8 ? -magnitude : magnitude;
}

FN f32 codebook_unit(int kind) {
    return kind == TW_IQ3_S_CODES ? 1.0f : kind == TW_IQ3_XXS_CODES ? 0.25f : 0.125f;
}
