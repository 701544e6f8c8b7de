/* Dequantizes a record of TW_IN_TILES into the registers of a tensor core's left operand, as F16 or BF16.
 * Four warps share a record, 16 rows each, as in wgmma. The scheme and the type must be constants. */
#pragma once
#include "shared/quantized.h"
#include "words.h"

/* ---- Arithmetic on two 16-bit floats in a word ---- */

enum { HALF_SIGN = 0x8000, F16_ONE = 0x3c00, BF16_ONE = 0x3f80 };

FN u32 both_halves(u32 code) { return code * 0x10001; }
FN u32 pair_of(int type, f32 x) { return encode_pair(type, x, x); }

/* a * b + c, rounded once */
FN u32 fuse_pairs(int type, u32 a, u32 b, u32 c) {
#if HAS_NATIVE_MATH
    if (HAS_NATIVE_PAIRS)
        return type == F16 ? tw_native_fma_f16_pairs(a, b, c) : tw_native_fma_bf16_pairs(a, b, c);
#endif
    return encode_pair(type, fmaf(decode_f32(type, a), decode_f32(type, b), decode_f32(type, c)),
                       fmaf(decode_f32(type, a >> 16), decode_f32(type, b >> 16), decode_f32(type, c >> 16)));
}

FN u32 multiply_pairs(int type, u32 a, u32 b) { return fuse_pairs(type, a, b, both_halves(HALF_SIGN)); }
FN u32 add_pairs(int type, u32 a, u32 b) {
    return fuse_pairs(type, a, both_halves(type == F16 ? F16_ONE : BF16_ONE), b);
}

/* (word & mask) ^ flips, which compilers make two instructions of when both are constants. */
FN u32 mask_and_flip(u32 word, u32 mask, u32 flips) {
    return NATIVE_OR(tw_native_and_xor(word, mask, flips), (word & mask) ^ flips);
}

/* One half of a word in both, which an NVIDIA chip does for nothing as it reads an operand. */
FN u32 half_in_both(u32 word, int which) {
    return NATIVE_OR(which ? tw_native_high_in_both(word) : tw_native_low_in_both(word),
                     both_halves(word >> 16 * which & 0xffff));
}

/* ---- Whether to work in pairs of 16 bits, where a level less its zero must be exact, or in f32 ---- */

/* Whether the type has enough bits of fraction for a scale. */
FN bool holds_scales(tw_scheme s, int type) {
    if (ROUNDS_SCALES) return true;
    if (s.step_cols || s.has_tensor_scale || s.scale_type == F32) return false;
    return type == F16 || s.scale_type != F16;
}

FN bool has_exact_levels(tw_scheme s, int type) {
    return has_e2m1_codes(s) || (has_integer_codes(s) && (type == F16 || s.bits < 8 || !s.has_zeros));
}

FN bool works_in_pairs(tw_scheme s, int type) {
    return has_exact_levels(s, type) && (!s.has_mins || ROUNDS_SCALES) &&
           (type == BF16 || holds_scales(s, type));
}

FN int groups_in_record(tw_scheme s) { return entries_in_record(s, s.step_cols ? STEPS : SCALES); }

/* Where a record's row has one scale, its levels can be multiplied as they are, and their few sums scaled.
 * Beside bf16 those sums could overflow before that. */
FN bool scales_sums(tw_scheme s, int type) {
    return MAY_SCALE_SUMS && type == F16 && groups_in_record(s) == 1 && has_exact_levels(s, type) &&
           !s.has_mins;
}

FN bool has_units(tw_scheme s, int type) { return type == F16 && !scales_sums(s, type); }

/* 128 or 1024: a float whose last bit counts 1, so that a code put in its low bits is added to it. */
FN u32 magic_of(int type) { return type == BF16 ? 0x4300 : 0x6400; }

/* ---- Units ----
 *
 * Weights may lie far outside f16's range. So for f16, each row of a record is dequantized in a unit of its
 * own: the power of two that brings the largest weight that its scales allow to between 2^14 and 2^15. The
 * row's sums are kept in that unit too. */

/* The bits of two f32s: the unit, and its floor, 2^-64 of its greatest so far, lest the sums overflow. */
typedef struct row_unit {
    u32 size, least;
} row_unit;

enum { EXPONENT_STEP = 1 << 23 };

FN row_unit first_unit(void) {
    const row_unit smallest = {EXPONENT_STEP, EXPONENT_STEP};
    return smallest;
}

FN u32 greater_bits(u32 a, u32 b) { return (i32)a > (i32)b ? a : b; }
FN f32 unit_reciprocal(row_unit unit) { return bits_f32(2 * f32_bits(1) - unit.size); }

/* The greatest magnitude of a level less its zero. */
FN f32 top_level(tw_scheme s) {
    if (has_integer_codes(s)) return (f32)(1 << (s.bits + s.high_bits));
    if (has_e2m1_codes(s)) return level_of(s, 7);
    return s.bits == 8 ? level_of(s, largest_code(s.codes)) : -level_of(s, 0);
}

/* The exponent's bits, in place, of the largest weight that a group can have. */
FN u32 top_exponent(tw_scheme s, affine map, f32 tensor_scale) {
    return f32_bits(fabsf(map.scale * tensor_scale) * top_level(s) + fabsf(map.least)) & F32_INFINITY;
}

FN void choose_unit(row_unit *unit, u32 exponent) {
    unit->size = greater_bits(exponent - 14 * EXPONENT_STEP, unit->least);
    unit->least = greater_bits(unit->size - 64 * EXPONENT_STEP, unit->least);
}

/* ---- A thread's share of a record ---- */

/* A thread has two rows, lane / 4 and 8 below it, of its warp's 16. Of each it holds the codes of every
 * fourth pair of columns, and two words for each group of columns that share a scale:
 *              factor                                         term
 *     pairs    the scale, then its rounding error             minus the magic number and the zero
 *       or     the scale, then the middle level's weight      minus the magic number and that level
 *     f32      the scale                                      the zero and the magic number
 *       or     the scale, times 2^24                          the min
 *     sums     the scale, as an f32                           minus the magic number and the zero */
typedef struct record_share {
    u32 low[2][8], high[2][2], factors[2][16], terms[2][16];
    bool is_raised; /* a constant: see below */
} record_share;

FN void read_entries(tw_scheme s, const SHARED u8 *record, u32 row, u32 group, u32 entries[PARTS]) {
    UNROLLED(part, PARTS) {
        const u32 count = entries_in_record(s, part), entry = row * count + (count > 1 ? group : 0);
        entries[part] = 0;
        load_shared(&entries[part], record + part_in_record(s, part) + entry * part_bytes(s, part),
                    part_bytes(s, part));
    }
}

/* The group's weights come out multiplied by `gain`, a power of two. */
FN void describe_group(tw_scheme s, int type, const u32 entries[PARTS], f32 tensor_scale, f32 gain,
                       u32 *factor, u32 *term) {
    const affine map = affine_of(s, entries);
    const f32 scale = map.scale * tensor_scale * gain;
    *term = (magic_of(type) | HALF_SIGN) + (s.has_zeros ? entries[ZEROS] : s.zero);
    if (scales_sums(s, type)) {
        *factor = f32_bits(scale);
        return;
    }
    if (!works_in_pairs(s, type)) {
        *factor = f32_bits(s.has_mins ? scale * 0x1p24f : scale);
        *term = f32_bits(s.has_mins ? map.least * gain : 0x1p23f + map.zero);
        return;
    }
    if (s.has_mins) {
        const u32 middle = 1 << (s.bits + s.high_bits - 1);
        *factor = encode_pair(type, scale, fmaf((f32)middle, scale, map.least * gain));
        *term = (magic_of(type) | HALF_SIGN) + middle;
        return;
    }
    const bool is_as_stored = type == BF16 && s.scale_type == BF16 && !s.has_tensor_scale;
    const u32 rounded = is_as_stored ? entries[SCALES] : pair_of(type, scale);
    *factor = holds_scales(s, type) ? rounded : encode_pair(type, scale, scale - decode_f32(type, rounded));
}

/* A row's four threads need the same groups. If there are four or more, each works out a quarter. */
FN void read_groups(tw_scheme s, int type, const SHARED u8 *record, u32 row, u32 thread, f32 tensor_scale,
                    row_unit *unit, u32 *factors, u32 *terms) {
    const int groups = groups_in_record(s), together = groups >= 4 ? 4 : 1;
    u32 entries[4][PARTS], exponent = 0;
    UNROLLED(turn, groups / together) {
        read_entries(s, record, row, turn * together + thread % together, entries[turn]);
        exponent = greater_bits(exponent, top_exponent(s, affine_of(s, entries[turn]), tensor_scale));
    }
    if (has_units(s, type)) {
        UNROLLED(bit, together / 2)
            exponent = greater_bits(exponent, shuffle(exponent, thread % PLANE_SIZE ^ 1 << bit));
        choose_unit(unit, exponent);
    }
    UNROLLED(turn, groups / together) {
        u32 factor, term;
        describe_group(s, type, entries[turn], tensor_scale, has_units(s, type) ? unit_reciprocal(*unit) : 1,
                       &factor, &term);
        UNROLLED(i, together) {
            const int lane = thread % PLANE_SIZE / 4 * 4 + i;
            factors[turn * together + i] = together > 1 ? shuffle(factor, lane) : factor;
            terms[turn * together + i] =
                together > 1 && (s.has_zeros || (s.has_mins && !works_in_pairs(s, type)))
                    ? shuffle(term, lane)
                    : term;
        }
    }
}

/* ---- Raised scales ----
 *
 * The bits of an e2m1 code, moved into a bf16, make 2^-126 of its level. If a record's scales are powers of
 * two below 2, as those of real models are, they are raised by 2^126, which spares a multiplication. A row's
 * four are then two factors: scales 0 and 2, and scales 1 and 3. */

FN bool may_raise_scales(tw_scheme s, int type) {
    return type == BF16 && has_e2m1_codes(s) && (s.scale_type == UE8M0 || s.scale_type == TW_HALVED_UE8M0) &&
           !s.has_tensor_scale && groups_in_record(s) == 4;
}

/* Not 0, for some lane of each warp, if one of a record's scales is too large for that. */
FN u32 large_scales(tw_scheme s, const SHARED u8 *record) {
    u32 words[2];
    load_shared(words, record + part_in_record(s, SCALES) + lane_id() * sizeof words, sizeof words);
    return (words[0] | words[1]) & 0x80808080;
}

FN void read_raised_scales(tw_scheme s, const SHARED u8 *record, u32 row, u32 *factors) {
    u32 four;
    load_shared(&four, record + part_in_record(s, SCALES) + row * sizeof four, sizeof four);
    UNROLLED(i, 2) factors[i] = ((four >> 8 * i & 0x00ff00ff) << 7) + both_halves(126 << 7);
}

/* ---- Reading a record ---- */

/* Reads row `top` + 8 * `r`, where `r` is a constant. The whole warp must call this. */
FN void load_row(tw_scheme s, int type, const SHARED u8 *record, u32 top, int r, u32 thread, f32 tensor_scale,
                 row_unit *unit, record_share *share) {
    /* Offsets are linear in the row and the thread, so all but one term of each is a constant. */
    const u32 quarter = top * 4 + thread % 4;
    const int bytes = s.bits == 8 ? 16 : 4 * s.bits;
    UNROLLED(piece, s.bits == 8 ? 2 : 1)
        load_shared(share->low[r] + 4 * piece,
                    record + bit_in_record(s, false, 8 * r, 64 * piece) / 8 + quarter * bytes, bytes);
    if (s.high_bits)
        load_shared(share->high[r], record + bit_in_record(s, true, 8 * r, 0) / 8 + quarter * 4 * s.high_bits,
                    4 * s.high_bits);
    if (share->is_raised)
        read_raised_scales(s, record, top + 8 * r, share->factors[r]);
    else
        read_groups(s, type, record, top + 8 * r, thread, tensor_scale, unit, share->factors[r],
                    share->terms[r]);
}

/* `thread` counts from 0 to 127, and the whole warp must call this. For F16 it updates the rows' units. */
FN void load_record(tw_scheme s, int type, const SHARED u8 *record, u32 thread, f32 tensor_scale,
                    bool is_raised, row_unit units[2], record_share *share) {
    const u32 top = thread / PLANE_SIZE * 16 + thread % PLANE_SIZE / 4;
    share->is_raised = is_raised;
    UNROLLED(r, 2) load_row(s, type, record, top, r, thread, tensor_scale, &units[r], share);
}

/* The pair's codes in the two halves of a word, with `flips` flipped. */
FN u32 pair_codes(tw_scheme s, const record_share *share, int r, int pair, u32 mask, u32 flips) {
    const int at = pair * s.bits, high_at = pair * s.high_bits;
    const u32 low = mask_and_flip(share->low[r][at / 16] >> at % 16, both_halves(((1u << s.bits) - 1) & mask),
                                  both_halves(flips));
    if (!s.high_bits) return low;
    const u32 word = share->high[r][high_at / 16];
    const int rise = s.bits - high_at % 16;
    return mask_and_flip(rise >= 0 ? word << rise : word >> -rise,
                         both_halves(((1u << s.high_bits) - 1) << s.bits), low);
}

/* ---- In pairs ---- */

/* A code's sign, exponent and fraction move to their places in 16 bits. */
FN u32 tiny_levels(int type, const record_share *share, int r, int pair) {
    const u32 rise = pair % 2 * 4, codes = share->low[r][pair / 4] >> pair % 4 / 2 * 8 & 0x000f000f << rise;
    return type == BF16 ? codes * (0x1040 >> rise) & 0x81c081c0
                        : (codes << (12 - rise) & 0x80008000) | (codes << (9 - rise) & 0x0e000e00);
}

/* A power of two corrects their bias. */
FN u32 e2m1_levels(tw_scheme s, int type, u32 tiny) {
    const u32 doubled = s.codes == TW_DOUBLED_E2M1;
    return multiply_pairs(type, tiny,
                          both_halves(type == BF16 ? (253 + doubled) << 7 : (29 + doubled) << 10));
}

FN u32 pair_levels(tw_scheme s, int type, const record_share *share, int r, int pair, u32 term) {
    const u32 magic = magic_of(type);
    if (has_e2m1_codes(s)) return e2m1_levels(s, type, tiny_levels(type, share, r, pair));
    if (type == BF16 && s.bits == 8) /* the sign bit falls on the exponent, and makes 128 into 256 */
        return add_pairs(type, pair_codes(s, share, r, pair, 0x7f, magic),
                         pair_codes(s, share, r, pair, 0x80, magic | HALF_SIGN));
    return add_pairs(type, pair_codes(s, share, r, pair, 0xff, magic | sign_flip(s)), half_in_both(term, 0));
}

FN u32 decode_in_pairs(tw_scheme s, int type, const record_share *share, int r, int pair, u32 factor,
                       u32 term) {
    const u32 levels = pair_levels(s, type, share, r, pair, term);
    if (s.has_mins) return fuse_pairs(type, levels, half_in_both(factor, 0), half_in_both(factor, 1));
    if (holds_scales(s, type)) return multiply_pairs(type, levels, half_in_both(factor, 0));
    return fuse_pairs(type, levels, half_in_both(factor, 0),
                      multiply_pairs(type, levels, half_in_both(factor, 1)));
}

/* ---- In f32 ---- */

FN f32 decode_single(tw_scheme s, const record_share *share, int r, int pair, int e, f32 factor, f32 term) {
    const u32 codes = pair_codes(s, share, r, pair, 0xff, sign_flip(s)),
              code = e ? codes >> 16 : codes & 0xffff;
    const u32 at = pair * s.bits, word = share->low[r][at / 16];
    /* A magic number would round the min that took it off again. So a code is read as a subnormal f16, which
     * is 2^-24 of it. If it has no high bits it stays where it lies in its byte, which spares a shift. */
    if (s.has_mins) {
        const u32 rise = s.high_bits ? 0 : at % 8;
        const u32 both = mask_and_flip(word >> at % 16 / 8 * 8, both_halves(((1u << s.bits) - 1) << rise), 0);
        return fmaf(decode_f32(F16, (s.high_bits ? codes : both) >> 16 * e),
                    factor * power_of_two(-(int)rise), term);
    }
    if (has_integer_codes(s)) return (bits_f32(0x4b000000 | code) - term) * factor;
    if (s.bits == 8) return level_of(s, code) * factor;
    /* Lanes i and i + 16 hold level i, so a shuffle looks a code up. It ignores all but 5 bits. */
    return bits_f32(shuffle(f32_bits(level_of(s, lane_id() % 16)), word >> (at % 16 + 16 * e))) * factor;
}

/* A thread's two of the columns 8 * `pair` to 8 * `pair` + 7 of its row `r`. Those must be constants, and the
 * whole warp must call this. Elements past the matrix's edges are finite wherever those before them are. */
FN u32 dequantize_pair(tw_scheme s, int type, const record_share *share, int r, int pair) {
    const int group = 8 * pair * groups_in_record(s) / TW_RECORD_COLS;
    if (share->is_raised)
        return multiply_pairs(type, tiny_levels(type, share, r, pair),
                              half_in_both(share->factors[r][group % 2], group / 2));
    const u32 factor = share->factors[r][group], term = share->terms[r][group];
    if (scales_sums(s, type)) return pair_levels(s, type, share, r, pair, term);
    if (works_in_pairs(s, type)) return decode_in_pairs(s, type, share, r, pair, factor, term);
    return encode_pair(type, decode_single(s, share, r, pair, 0, bits_f32(factor), bits_f32(term)),
                       decode_single(s, share, r, pair, 1, bits_f32(factor), bits_f32(term)));
}

/* The four registers for columns 16 * `part` to 16 * `part` + 15 of the record. */
FN void dequantize_fragment(tw_scheme s, int type, const record_share *share, int part, u32 a[4]) {
    UNROLLED(i, 4) a[i] = dequantize_pair(s, type, share, i % 2, 2 * part + i / 2);
}
