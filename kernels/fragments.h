/* Decodes a record of TW_IN_TILES into the registers of a tensor core's left operand, as F16 or BF16.
 * Four warps share a record, 16 rows each, as in wgmma. The scheme and the type must be constants. */
#pragma once
#include "quantized.h"
#include "words.h"

/* ---- Arithmetic on two 16-bit floats in a word ---- */

FN u32 both_halves(u32 code) { return code * 0x10001; }
FN u32 pair_of(int type, f32 x) { return encode_pair(type, x, x); }

/* a * b + c, rounded once */
FN u32 fuse_pairs(int type, u32 a, u32 b, u32 c) {
#if defined(__CUDA_ARCH__) && ARCH >= 80
    if (type == F16) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    if (type == BF16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
#else
    return encode_pair(type, fmaf(decode_f32(type, a), decode_f32(type, b), decode_f32(type, c)),
                       fmaf(decode_f32(type, a >> 16), decode_f32(type, b >> 16), decode_f32(type, c >> 16)));
#endif
}

FN u32 multiply_pairs(int type, u32 a, u32 b) { return fuse_pairs(type, a, b, both_halves(0x8000)); }
FN u32 add_pairs(int type, u32 a, u32 b) {
    return fuse_pairs(type, a, both_halves(type == F16 ? 0x3c00 : 0x3f80), b);
}

/* (word & mask) ^ flips, which compilers make two instructions of when both are constants. */
FN u32 mask_and_flip(u32 word, u32 mask, u32 flips) {
#ifdef __CUDA_ARCH__
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
    return word;
#else
    return (word & mask) ^ flips;
#endif
}

/* ---- A thread's share of a record ---- */

/* Of rows g and g + 8 of its warp's 16: every fourth pair of columns, and all of the other parts. */
typedef struct record_share {
    u32 low[2][8], high[2][2], entries[2][PARTS][16];
    f32 tensor_scale;
} record_share;

/* `thread` counts from 0 to 127. `tensor_scale` is read_tensor_scale()'s. */
FN void load_record(tw_scheme s, const SHARED u8 *record, u32 thread, f32 tensor_scale, record_share *share) {
    share->tensor_scale = tensor_scale;
    UNROLLED(r, 2) {
        /* Offsets are linear in the row and the thread, so all but one term of each is a constant. */
        const u32 top = thread / 32 * 16 + thread % 32 / 4, quarter = top * 4 + thread % 4;
        const int bytes = s.bits == 8 ? 16 : 4 * s.bits;
        UNROLLED(piece, s.bits == 8 ? 2 : 1)
            load_shared(share->low[r] + 4 * piece,
                        record + bit_in_record(s, false, 8 * r, 64 * piece) / 8 + quarter * bytes, bytes);
        if (s.high_bits)
            load_shared(share->high[r],
                        record + bit_in_record(s, true, 8 * r, 0) / 8 + quarter * 4 * s.high_bits,
                        4 * s.high_bits);
        UNROLLED(part, PARTS) {
            const int row_bytes = entries_in_record(s, part) * part_bytes(s, part);
            load_shared(share->entries[r][part],
                        record + entry_in_record(s, part, 8 * r, 0) + top * row_bytes, row_bytes);
        }
    }
}

/* The pair's codes in the two halves of a word, with `flips` flipped. */
FN u32 pair_codes(tw_scheme s, const record_share *share, int r, int pair, u32 mask, u32 flips) {
    const int at = pair * s.bits, high_at = pair * s.high_bits;
    const u32 low = mask_and_flip(share->low[r][at / 16] >> at % 16, both_halves(((1u << s.bits) - 1) & mask),
                                  both_halves(flips));
    if (!s.high_bits) return low;
    const u32 word = share->high[r][high_at / 16];
    const int rise = s.bits - high_at % 16;
    return low |
           ((rise >= 0 ? word << rise : word >> -rise) & both_halves(((1u << s.high_bits) - 1) << s.bits));
}

FN u32 pair_entry(tw_scheme s, const record_share *share, int r, int pair, int part) {
    const int bytes = part_bytes(s, part), i = 8 * pair * entries_in_record(s, part) / TW_RECORD_COLS;
    const u32 word = share->entries[r][part][i * bytes / 4];
    if (bytes == 0) return 0;
    return entries_in_record(s, part) == 1 || bytes == 4
               ? word
               : word >> i * bytes % 4 * 8 & ((1u << 8 * bytes) - 1);
}

FN affine pair_affine(tw_scheme s, const record_share *share, int r, int pair) {
    u32 entries[PARTS];
    UNROLLED(part, PARTS) entries[part] = pair_entry(s, share, r, pair, part);
    affine map = affine_of(s, entries);
    map.scale *= share->tensor_scale;
    return map;
}

/* ---- The quick way, in 16 bits: the level less its zero is exact, and then it is scaled ---- */

/* A bf16 is an f16 down to 2^-17. Below that, a 4-bit code times the difference is under 2^-21. */
FN bool holds_scales(tw_scheme s, int type) {
    if (s.step_cols || s.has_tensor_scale || s.scale_type == F32) return false;
    if (type == BF16) return s.scale_type != F16;
    return s.scale_type == F16 || s.scale_type == E4M3 || (s.scale_type == BF16 && s.bits <= 4);
}

FN bool is_decoded_in_pairs(tw_scheme s, int type) {
    const bool has_exact_levels =
        has_e2m1_codes(s) || (has_integer_codes(s) && (type == F16 || s.bits < 8 || !s.has_zeros));
    return has_exact_levels && !s.has_mins && (type == BF16 || holds_scales(s, type));
}

FN u32 pair_levels(tw_scheme s, int type, const record_share *share, int r, int pair) {
    if (has_e2m1_codes(s)) {
        /* The exponent and fraction go to the bottom of the wider ones, and a factor mends the bias. */
        const u32 codes = pair_codes(s, share, r, pair, 0xff, 0);
        const u32 tiny = type == BF16 ? codes * 0x1040 & 0x81c081c0
                                      : (codes << 12 & 0x80008000) | (codes << 9 & 0x0e000e00);
        const u32 doubled = s.codes == TW_DOUBLED_E2M1;
        return multiply_pairs(type, tiny,
                              both_halves(type == BF16 ? (253 + doubled) << 7 : (29 + doubled) << 10));
    }
    /* An integer in the low bits of this float adds to its value. */
    const u32 anchor = type == BF16 ? 0x4300 : 0x6400, minus_anchor = anchor | 0x8000;
    if (type == BF16 && s.bits == 8) /* the sign bit falls on the exponent, and makes 128 into 256 */
        return add_pairs(type, pair_codes(s, share, r, pair, 0x7f, anchor),
                         pair_codes(s, share, r, pair, 0x80, minus_anchor));
    const u32 zero = s.has_zeros ? pair_entry(s, share, r, pair, ZEROS) : s.zero;
    return add_pairs(type, pair_codes(s, share, r, pair, 0xff, anchor | sign_flip(s)),
                     both_halves(zero) + both_halves(minus_anchor));
}

/* A scale that a bf16 does not hold is the sum of two. */
FN u32 decode_in_pairs(tw_scheme s, int type, const record_share *share, int r, int pair) {
    const u32 levels = pair_levels(s, type, share, r, pair);
    if (s.scale_type == type && holds_scales(s, type))
        return multiply_pairs(type, levels, both_halves(pair_entry(s, share, r, pair, SCALES)));
    const f32 scale = pair_affine(s, share, r, pair).scale;
    const u32 rounded = pair_of(type, scale);
    if (holds_scales(s, type)) return multiply_pairs(type, levels, rounded);
    return fuse_pairs(type, levels, rounded,
                      multiply_pairs(type, levels, pair_of(type, scale - decode_f32(type, rounded))));
}

/* ---- The general way, in f32 ---- */

FN u32 decode_in_singles(tw_scheme s, int type, const record_share *share, int r, int pair) {
    const affine map = pair_affine(s, share, r, pair);
    const u32 codes = pair_codes(s, share, r, pair, 0xff, s.has_mins ? 0x4300 : sign_flip(s));
    f32 values[2];
    UNROLLED(e, 2) {
        const u32 code = e ? codes >> 16 : codes & 0xffff;
        if (s.has_mins) /* as a bf16, the code is 128 more than its level */
            values[e] = fmaf(decode_f32(BF16, code), map.scale, fmaf(-128, map.scale, map.least));
        else if (has_integer_codes(s))
            values[e] = (bits_f32(0x4b000000 | code) - (0x1p23f + map.zero)) * map.scale;
        else if (s.codes == TW_NF4_CODES) /* the warp's lanes are the table */
            values[e] = bits_f32(shuffle(f32_bits(nf4_level(lane_id())), code)) * map.scale;
        else
            values[e] = level_of(s, code) * map.scale;
    }
    return encode_pair(type, values[0], values[1]);
}

/* The four registers for columns 16 * `part` to 16 * `part` + 15 of the record. `part` must be a constant,
 * and the whole warp must call this. Elements past the matrix's edges are finite wherever those before them
 * are. */
FN void decode_fragment(tw_scheme s, int type, const record_share *share, int part, u32 a[4]) {
    UNROLLED(i, 4) {
        a[i] = is_decoded_in_pairs(s, type) ? decode_in_pairs(s, type, share, i % 2, 2 * part + i / 2)
                                            : decode_in_singles(s, type, share, i % 2, 2 * part + i / 2);
    }
}
