/* Where each part of a quantized matrix lies, and the one decoder, for the host and every device.
 * Where the scheme is a constant, all but its own case folds away. */
#pragma once
#include "shared/codebooks.h"
#include "shared/numbers.h"
#include "shared/scheme.h"

/* One matrix as it is stored. Its rows, padded, can be read in whole runs of 32 columns. */
typedef struct quantized {
    tw_scheme scheme;
    GLOBAL u8 *data;
    int rows, cols;
} quantized;

FN quantized open_quantized(tw_scheme scheme, GLOBAL u8 *data, int rows, int cols) {
    quantized q;
    q.scheme = scheme, q.data = data, q.rows = rows, q.cols = cols;
    return q;
}

/* ---- Parts other than the codes ---- */

enum { SCALES, MINS, ZEROS, STEPS, MIN_STEPS, PARTS };

FN int part_bytes(tw_scheme s, int which) {
    if (which == SCALES) return s.scale_type == TW_HALVED_UE8M0 ? 1 : TYPE_BYTES(s.scale_type);
    if (which == MINS) return s.has_mins ? 2 : 0;
    if (which == ZEROS) return s.has_zeros;
    return s.step_cols && (which == STEPS || s.has_mins);
}

/* The columns that share one entry; 0 for all. */
FN int part_cols(tw_scheme s, int which) { return which >= STEPS ? s.step_cols : s.block_cols; }

FN int unit_of(int index, int side) { return side ? (int)((u32)index / (u32)side) : 0; }
FN int units_in(int extent, int side) { return side ? unit_of(extent - 1 + side, side) : 1; }
FN i64 padded_to_16(i64 bytes) { return (bytes + 15) & ~(i64)15; }

/* ---- TW_IN_TILES. A record is its low codes, its high codes, and then each part, row by row. A part that
 * serves more than one row or record is repeated in each. ---- */

FN int entries_in_record(tw_scheme s, int which) {
    const int cols = part_cols(s, which);
    return cols == 0 || cols >= TW_RECORD_COLS ? 1 : TW_RECORD_COLS / cols;
}

FN int part_in_record(tw_scheme s, int which) {
    int row_bytes = TW_RECORD_COLS / 8 * (s.bits + s.high_bits);
    UNROLLED(earlier, PARTS)
        row_bytes += earlier < which ? entries_in_record(s, earlier) * part_bytes(s, earlier) : 0;
    return TW_RECORD_ROWS * row_bytes;
}

/* A multiple of 64. */
FN int record_bytes(tw_scheme s) { return part_in_record(s, PARTS); }

FN i64 record_offset(quantized q, int row, int col) {
    return ((i64)unit_of(row, TW_RECORD_ROWS) * units_in(q.cols, TW_RECORD_COLS) +
            unit_of(col, TW_RECORD_COLS)) *
           record_bytes(q.scheme);
}

/* In these two, `row` and `col` count within the record. */
FN int entry_in_record(tw_scheme s, int which, int row, int col) {
    return part_in_record(s, which) +
           (row * TW_RECORD_COLS + col) * entries_in_record(s, which) / TW_RECORD_COLS * part_bytes(s, which);
}

/* Of each 8 columns, thread t of a row's four takes the pair 2t and 2t + 1. Its pairs fill the two halves of
 * its words from the bottom up. It has at most four words together, so 8-bit codes come in two pieces. */
FN int bit_in_record(tw_scheme s, bool is_high, u32 row, u32 col) {
    const u32 bits = is_high ? s.high_bits : s.bits, piece = bits == 8 ? 64 : TW_RECORD_COLS;
    const u32 thread = (col / piece * TW_RECORD_ROWS + row) * 4 + col / 2 % 4, along = col % piece / 8 * bits;
    const u32 start = is_high ? TW_RECORD_ROWS * TW_RECORD_COLS * s.bits : 0;
    return (int)(start + thread * (piece / 4 * bits) + along / 16 * 32 + col % 2 * 16 + along % 16);
}

/* ---- TW_IN_BLOCKS and TW_IN_PLANES ---- */

FN i64 row_bytes_of(quantized q) {
    if (q.scheme.order == TW_IN_BLOCKS)
        return (i64)unit_of(q.cols, q.scheme.block_cols) * q.scheme.block_bytes;
    return (i64)units_in(q.cols, 32) * 4 * q.scheme.bits;
}

FN i64 block_offset(quantized q, int row, int col) {
    return row * row_bytes_of(q) + (i64)unit_of(col, q.scheme.block_cols) * q.scheme.block_bytes;
}

/* Where value `i` starts, in a field whose values are dealt out to `run` bytes. */
FN int dealt_bit(u32 bits, u32 run, u32 i) {
    const u32 along = i / run * bits;
    return (int)((along / 8 * run + i % run) * 8 + along % 8);
}

FN int bit_in_block(tw_scheme s, bool is_high, u32 col) {
    return 8 * (is_high ? s.high_at : s.codes_at) +
           dealt_bit(is_high ? s.high_bits : s.bits, is_high ? s.high_run : s.run, col);
}

FN bool has_dealt_steps(tw_scheme s) { return s.order == TW_IN_BLOCKS && s.step_run; }

FN int step_bit_in_block(tw_scheme s, int which, bool is_high, u32 col) {
    const u32 i = (col % s.block_cols + (which == MIN_STEPS ? s.block_cols : 0)) / s.step_cols;
    return is_high ? 8 * s.step_high_at + dealt_bit(2, s.step_high_run, i)
                   : 8 * s.steps_at + dealt_bit(4, s.step_run, i);
}

/* Planes hold scales and zeros alone, and each starts at a multiple of 16 bytes. */
FN i64 plane_offset(quantized q, int which) {
    const i64 entries = (i64)units_in(q.rows, q.scheme.block_rows) * units_in(q.cols, q.scheme.block_cols);
    return padded_to_16(q.rows * row_bytes_of(q)) +
           (which > SCALES ? padded_to_16(entries * part_bytes(q.scheme, SCALES)) : 0) +
           (which > ZEROS ? padded_to_16(entries * part_bytes(q.scheme, ZEROS)) : 0);
}

/* ---- Any order: offsets from the matrix's first byte ---- */

FN i64 tensor_scale_offset(quantized q) {
    if (q.scheme.order == TW_IN_TILES) return record_offset(q, q.rows + TW_RECORD_ROWS - 1, 0);
    return q.scheme.order == TW_IN_BLOCKS ? q.rows * row_bytes_of(q) : plane_offset(q, PARTS);
}

FN i64 index_offset(quantized q) { return tensor_scale_offset(q) + (q.scheme.has_tensor_scale ? 16 : 0); }

FN i64 matrix_bytes(quantized q) {
    if (q.rows == 0 || q.cols == 0) return 0;
    return index_offset(q) + (q.scheme.is_indexed ? padded_to_16((i64)4 * q.cols) : 0);
}

/* In bits. A code never straddles bytes. */
FN i64 code_position(quantized q, bool is_high, int row, int col) {
    const tw_scheme s = q.scheme;
    if (s.order == TW_IN_TILES)
        return 8 * record_offset(q, row, col) +
               bit_in_record(s, is_high, (u32)row % TW_RECORD_ROWS, (u32)col % TW_RECORD_COLS);
    if (s.order == TW_IN_BLOCKS)
        return 8 * block_offset(q, row, col) + bit_in_block(s, is_high, (u32)col % s.block_cols);
    return 8 * (row * row_bytes_of(q)) + (i64)col * s.bits;
}

/* The index is data, so it is kept from leading outside the matrix. */
FN int block_of_column(quantized q, int col) {
    if (!q.scheme.is_indexed) return unit_of(col, q.scheme.block_cols);
    const u32 named = (u32)load_code(U32, q.data + index_offset(q), col < q.cols ? col : 0);
    return named < (u32)units_in(q.cols, q.scheme.block_cols) ? (int)named : 0;
}

/* For steps of 6 bits, it is where the block's 12 bytes start. It does not serve dealt steps. */
FN i64 entry_offset(quantized q, int which, int row, int col) {
    const tw_scheme s = q.scheme;
    if (s.order == TW_IN_TILES)
        return record_offset(q, row, col) +
               entry_in_record(s, which, row & (TW_RECORD_ROWS - 1), col & (TW_RECORD_COLS - 1));
    if (s.order == TW_IN_PLANES)
        return plane_offset(q, which) +
               ((i64)unit_of(row, s.block_rows) * units_in(q.cols, s.block_cols) + block_of_column(q, col)) *
                   part_bytes(s, which);
    if (which < STEPS) return block_offset(q, row, col) + s.scale_at + (which == MINS ? 2 : 0);
    return block_offset(q, row, col) + s.steps_at +
           (s.has_mins ? 0 : unit_of(col % s.block_cols, s.step_cols));
}

/* ---- Reading ---- */

/* Q4_K and Q5_K keep 8 steps and 8 negated min_steps in three words. This gives four of them as bytes. */
FN u32 six_bit_steps(u32 first, u32 second, u32 third, bool of_mins, bool later) {
    const u32 own = of_mins ? second : first;
    return later ? (third >> (of_mins ? 4 : 0) & 0x0f0f0f0f) | (own >> 2 & 0x30303030) : own & 0x3f3f3f3f;
}

FN bool has_six_bit_steps(tw_scheme s) {
    return s.order == TW_IN_BLOCKS && s.step_cols && s.has_mins && !s.step_run;
}

/* Only the low 4 bits of `low` count, and the low 2 of `high`. */
FN u32 dealt_step(tw_scheme s, int which, u32 low, u32 high) {
    if (s.step_high_run) return (u8)((low & 15) + 16 * (high & 3) - 32);
    return which == STEPS ? low & 15 : (u8) - (low & 15);
}

FN u32 read_dealt_step(tw_scheme s, const GLOBAL u8 *block, int which, int col) {
    return dealt_step(s, which, bits_at(block, step_bit_in_block(s, which, false, col), 4),
                      s.step_high_run ? bits_at(block, step_bit_in_block(s, which, true, col), 2) : 0);
}

/* A part's code, or 0 if the scheme has no such part. */
FN u32 read_entry(quantized q, int which, int row, int col) {
    const int bytes = part_bytes(q.scheme, which);
    if (bytes == 0) return 0;
    if (which >= STEPS && has_dealt_steps(q.scheme))
        return read_dealt_step(q.scheme, q.data + block_offset(q, row, col), which, col);
    if (which == STEPS && has_codebook(q.scheme))
        return codebook_step(q.scheme.codes, q.data + block_offset(q, row, col), (u32)col / 8 % 32);
    const GLOBAL u8 *at = q.data + entry_offset(q, which, row, col);
    if (which < STEPS || !has_six_bit_steps(q.scheme))
        return (u32)load_code(bytes == 4 ? U32 : bytes == 2 ? U16 : U8, at, 0);
    const u32 i = (u32)col / 32 % 4,
              step_size = six_bit_steps(at[i], at[4 + i], at[8 + i], which == MIN_STEPS, col & 128) & 63;
    return which == STEPS ? step_size : (u8)-step_size;
}

/* The bits from the first code of a row to its code in column `col`. */
FN i64 position_in_row(quantized q, bool is_high, int col) {
    return code_position(q, is_high, 0, col) - code_position(q, is_high, 0, 0);
}

/* The low or high bits of code `i` of the run that starts at `col`: see decode_run(). They are read in the
 * widest units that the order aligns, so that a run's codes share their loads and most of their addresses. */
FN u32 read_bits(quantized q, bool is_high, int row, int col, int i) {
    const u32 bytes = q.scheme.order == TW_IN_BLOCKS ? part_bytes(q.scheme, SCALES) : 4, unit = 8 * bytes;
    const u64 start = code_position(q, is_high, 0, col);
    const u32 further = (u32)position_in_row(q, is_high, i);
    const GLOBAL u8 *from = q.data +
                            ((code_position(q, is_high, row, 0) - code_position(q, is_high, 0, 0)) >> 3) +
                            ((start & ~(u64)(unit - 1)) >> 3) + ((further & ~(unit - 1)) >> 3);
    const u32 held = (u32)load_code(bytes == 4 ? U32 : bytes == 2 ? U16 : U8, from, 0);
    return held >> ((u32)start & (unit - 1)) >> (further & (unit - 1)) &
           ((1u << (is_high ? q.scheme.high_bits : q.scheme.bits)) - 1);
}

FN u32 read_code(quantized q, int row, int col, int i) {
    return read_bits(q, false, row, col, i) |
           (q.scheme.high_bits ? read_bits(q, true, row, col, i) << q.scheme.bits : 0);
}

FN f32 read_tensor_scale(quantized q) {
    return q.scheme.has_tensor_scale ? bits_f32((u32)load_code(U32, q.data + tensor_scale_offset(q), 0)) : 1;
}

/* ---- What the codes mean ---- */

FN bool has_integer_codes(tw_scheme s) { return s.codes == TW_UNSIGNED_CODES || s.codes == TW_SIGNED_CODES; }
FN bool has_e2m1_codes(tw_scheme s) { return s.codes == E2M1 || s.codes == TW_DOUBLED_E2M1; }

/* Flipping this bit makes a signed code an unsigned one, whose zero is the scheme's. */
FN u32 sign_flip(tw_scheme s) { return s.codes == TW_SIGNED_CODES ? s.zero : 0; }

#define ONE_OF_4(code, a, b, c, d) ((code)&2 ? ((code)&1 ? (d) : (c)) : (code)&1 ? (b) : (a))

/* The NormalFloat codebook of QLoRA (Dettmers et al., 2023): the bits of 16 f32s from -1 to 1. */
#define NF4_WORDS                                                                                            \
    0xbf800000u, 0xbf3239b1u, 0xbf066b30u, 0xbeca32a0u, 0xbe91a24du, 0xbe3d353fu, 0xbdba7871u, 0x00000000u,  \
        0x3da2faffu, 0x3e24cae3u, 0x3e7c04ddu, 0x3ead033au, 0x3ee1a4b8u, 0x3f1007abu, 0x3f3913b3u,           \
        0x3f800000u
DEFINE_TABLE(nf4_word, NF4_WORDS)

FN f32 nf4_level(u32 code) { return bits_f32(nf4_word(code)); }

/* The levels of ggml's IQ4_NL, as bytes: those of codes 4 * `four` to 4 * `four` + 3. */
FN u32 iq4_levels(u32 four) { return ONE_OF_4(four, 0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u); }

FN f32 level_of(tw_scheme s, u32 code) {
    if (has_integer_codes(s)) return (f32)(i32)(code ^ sign_flip(s));
    if (s.codes == TW_NF4_CODES) return nf4_level(code);
    if (s.codes == TW_IQ4_CODES) return (f32)(i8)(iq4_levels(code >> 2) >> code % 4 * 8);
    if (has_codebook(s)) return (f32)codebook_level(s.codes, code) * codebook_unit(s.codes);
    if (s.codes == TW_DOUBLED_E2M1) return 2 * decode_f32(E2M1, code);
    return s.codes == E2M1   ? decode_f32(E2M1, code)
           : s.codes == E4M3 ? decode_f32(E4M3, code)
                             : decode_f32(E5M2, code);
}

FN f32 scale_of(tw_scheme s, u32 code) {
    if (s.scale_type == TW_HALVED_UE8M0) return bits_f32(code < 2 ? 0x200000u << code : (code - 1) << 23);
    if (s.scale_type == F16 || s.scale_type == BF16)
        return s.scale_type == F16 ? decode_f32(F16, code) : decode_f32(BF16, code);
    return s.scale_type == E4M3    ? decode_f32(E4M3, code)
           : s.scale_type == UE8M0 ? decode_exponent(code)
                                   : bits_f32(code);
}

/* element = (level - zero) * scale + least. In the schemes that have a `least` the product is exact, so it
 * does not matter whether the two steps are fused. */
typedef struct affine {
    f32 zero, scale, least;
} affine;

FN affine affine_of(tw_scheme s, const u32 entries[PARTS]) {
    affine map;
    map.zero = s.has_zeros ? (f32)(i32)entries[ZEROS] : (f32)s.zero;
    map.scale = scale_of(s, entries[SCALES]) * (s.step_cols ? (f32)(i8)entries[STEPS] : 1);
    /* GGUF subtracts, so a min_step of 0 is -0. */
    const f32 min_step = s.step_cols ? -(f32)(-(i32)(i8)entries[MIN_STEPS]) : 1;
    map.least = s.has_mins ? decode_f32(F16, entries[MINS]) * min_step : 0;
    return map;
}

FN affine read_affine(quantized q, int row, int col) {
    u32 entries[PARTS];
    UNROLLED(which, PARTS) entries[which] = read_entry(q, which, row, col);
    return affine_of(q.scheme, entries);
}

FN f32 apply_affine(tw_scheme s, affine map, f32 level) {
    return s.has_mins ? fmaf(level - map.zero, map.scale, map.least) : (level - map.zero) * map.scale;
}

/* `count` is 1, 2, 4 or 8 and divides `col`, so the run shares its scale. It may reach into the row's
 * padding. */
FN void decode_run(quantized q, int row, int col, int count, f32 *values) {
    const f32 tensor_scale = read_tensor_scale(q);
    affine map = read_affine(q, row, col);
    col &= -count;
    const u32 eight =
        has_codebook(q.scheme)
            ? codebook_codes(q.scheme.codes, q.data + block_offset(q, row, col), (u32)col / 8 % 32)
            : 0;
    UNROLLED(i, count) {
        if (i > 0 && q.scheme.is_indexed) map = read_affine(q, row, col + i);
        const u32 code =
            has_codebook(q.scheme) ? eight >> (u32)(col | i) % 8 * 4 & 15 : read_code(q, row, col, i);
        values[i] = apply_affine(q.scheme, map, level_of(q.scheme, code)) * tensor_scale;
    }
}
