/* tw_decoder: affine_of() and apply_affine() of shared/quantized.h, a vector at a time.
 * Include it after an instruction set's verbs (see vector.h). */
#pragma once
#include "cpu/simd/codes.h"
#include "cpu/simd/convert.h"

INLINE vector bytes_as_floats(const u8 *from, bool is_signed) {
#ifdef __AVX2__
    const __m128i bytes = _mm_loadl_epi64((const void *)from);
    return _mm256_cvtepi32_ps(is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
    vector value = {0};
    UNROLLED_FOR(int i = 0; i < LANES; i++) value[i] = is_signed ? (f32)(i8)from[i] : (f32)from[i];
    return value;
#endif
}

/* ---- Scales ----
 *
 * element = ((code - zero) * scale + offset) * tensor scale, unless the codes are NF4 or 8-bit floats. Zeros
 * and offsets are written only if the scheme has them. */

/* The entries that a piece's units take: each serves `repeat` of them, but the first has served `skipped`. */
typedef struct spacing {
    int entries, repeat, skipped, units;
} spacing;

INLINE void widen_entries(tw_scheme s, int type, const void *from, int count, f32 *to) {
    if (type == UE8M0) {
        for (int i = 0; i < count; i++) to[i] = decode_exponent(((const u8 *)from)[i]);
        return;
    }
    int i = 0;
    for (; (type == BF16 || (type == F16 && VECTOR_BYTES > 16)) && i + LANES <= count; i += LANES)
        store(to + i, widen((tw_type)type, (const char *)from + 2 * i));
    for (; type == U8 && i + LANES <= count; i += LANES)
        store(to + i, bytes_as_floats((const u8 *)from + i, false));
    for (; i < count; i++)
        to[i] = type == U8 ? (f32)((const u8 *)from)[i] : scale_of(s, (u32)load_code(type, from, i));
}

/* Gives each unit its entry, times `factor`. */
INLINE void spread(tw_scheme s, int type, const void *from, spacing each, f32 factor, f32 *to) {
    f32 entries[TW_PIECE_UNITS];
    widen_entries(s, type, from, each.entries, each.repeat == 1 && factor == 1 ? to : entries);
    for (int i = 0, at = 0; i < each.entries && (each.repeat > 1 || factor != 1); i++) {
        const vector entry = all(entries[i] * factor);
        const int end = (int)tw_min(each.units, (int64_t)(i + 1) * each.repeat - each.skipped);
        for (; at < end; at += LANES) store(to + at, entry);
        at = end;
    }
    memset(to + each.units, 0, 8 * sizeof *to);
}

/* The same piece of some lines of GGUF's blocks. Without mins, each offset is its scale times `least`. */
typedef struct block_lines {
    const u8 *first;
    int64_t pitch;
    int lines, count; /* of blocks */
    f32 least;
} block_lines;

/* Asks for the same bytes of the next lines, or memory would idle while these lines' scales are read. */
INLINE void fetch_next_lines(block_lines piece, const u8 *from, int64_t bytes) {
    const uintptr_t next = (uintptr_t)from + (uintptr_t)(piece.lines * piece.pitch);
    for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch((const char *)next + at);
}

/* The scales of up to a vector of blocks, and then zeros. */
INLINE vector gather_scales(int type, const u8 *from, int64_t stride, int count) {
    lane_halves codes = {0};
    UNROLLED_FOR(int i = 0; i < LANES; i++) {
        if (i >= count) break;
        u16 code;
        memcpy(&code, from + i * stride, sizeof code);
        codes[i] = code;
    }
    if (type == F16) return widen(TW_F16, (const char *)&codes);
    const i32s exponents = __builtin_convertvector(codes, i32s) & 255;
    return pick(exponents < 2, (vector)((exponents + 1) << 21), (vector)((u32s)(exponents - 1) << 23));
}

INLINE void unpack_small_blocks(int type, bool has_mins, int64_t stride, block_lines piece, tw_units *units) {
    for (const tw_units *end = units + piece.lines; units < end; units++, piece.first += piece.pitch)
        ROLLED_FOR(int i = 0; i < piece.count; i += LANES) {
            const u8 *block = piece.first + i * stride;
            fetch_next_lines(piece, block, LANES * stride);
            const vector scales = piece.count - i >= LANES
                                      ? gather_scales(type, block, stride, LANES)
                                      : gather_scales(type, block, stride, piece.count - i);
            store(units->scales + i, scales);
            store(units->offsets + i,
                  has_mins ? gather_scales(type, block + 2, stride, piece.count - i) : scales * piece.least);
        }
}

/* An f16, in every lane. */
INLINE vector half_at(const u8 *from) {
    u16 code;
    memcpy(&code, from, sizeof code);
#ifdef __AVX2__
    return _mm256_cvtph_ps(_mm_set1_epi16((short)code));
#else
    return all(decode_f32(F16, code));
#endif
}

/* Gives a byte to each of 8 values. */
INLINE u64 in_bytes(u64 eight, int bits) {
    const u64 fours = (eight | eight << (32 - 4 * bits)) & ((1U << 4 * bits) - 1) * 0x0000000100000001U;
    const u64 twos = (fours | fours << (16 - 2 * bits)) & ((1U << 2 * bits) - 1) * 0x0001000100010001U;
    return (twos | twos << (8 - bits)) & ((1U << bits) - 1) * 0x0101010101010101U;
}

/* Steps 8 * `eighth` on of a block of 256, as i8. Its negated min_steps follow its steps. */
INLINE u64 eight_steps(tw_code_form form, tw_scheme s, const u8 *block, int eighth) {
    const u64 ones = 0x0101010101010101;
    const u8 *low = block + s.steps_at, *high = block + s.step_high_at;
    if (form == TW_GGUF_6K) return bytes_at(low + 8 * eighth, 8);
    if (form == TW_GGUF_2K)
        return s.step_cols ? bytes_at(low + eighth % 2 * 8, 8) >> eighth / 2 * 4 & 15 * ones : ones;
    if (form == TW_GGUF_4K) {
        const u32 words[] = {(u32)bytes_at(low, 4), (u32)bytes_at(low + 4, 4), (u32)bytes_at(low + 8, 4)};
        return six_bit_steps(words[0], words[1], words[2], eighth, false) |
               (u64)six_bit_steps(words[0], words[1], words[2], eighth, true) << 32;
    }
    const u64 stored = form == TW_GGUF_3K
                           ? (bytes_at(low, 8) >> 4 * eighth & 15 * ones) |
                                 ((bytes_at(high, 4) | bytes_at(high, 4) >> 2 << 32) >> 4 * eighth & 3 * ones)
                                     << 4
                           : in_bytes(bytes_at(low, 4), 4) | in_bytes(bytes_at(high, 2), 2) << 4;
    return (stored + (128 - 32) * ones) ^ 128 * ones;
}

/* Blocks of 256, each of which has `each` units. */
INLINE void unpack_large_blocks(tw_code_form form, int each, bool has_mins, tw_scheme s, block_lines piece,
                                tw_units *units) {
    const int entries = has_mins ? 2 * each : each;
    for (const tw_units *end = units + piece.lines; units < end; units++, piece.first += piece.pitch) {
        const u8 *block = piece.first;
        ROLLED_FOR(int64_t i = 0; i < piece.count * each; i += each, block += s.block_bytes) {
            fetch_next_lines(piece, block, s.block_bytes);
            const vector scale = half_at(block + s.scale_at);
            const vector min = has_mins ? -half_at(block + s.scale_at + 2) : scale;
            u64 steps[4];
            UNROLLED_FOR(int at = 0; at < entries; at += 8)
                steps[at / 8] = eight_steps(form, s, block, at / 8);
            UNROLLED_FOR(int at = 0; at < each; at += LANES) {
                const vector scales = scale * bytes_as_floats((const u8 *)steps + at, true);
                store(units->scales + i + at, scales);
                store(units->offsets + i + at,
                      has_mins ? min * bytes_as_floats((const u8 *)steps + each + at, true)
                               : scales * piece.least);
            }
        }
    }
}

static void unpack_planes(const tw_reader *reader, int row, int col, int count, tw_units *units, f32 *zeros) {
    const tw_scheme s = reader->scheme;
    const int shift = __builtin_ctz((unsigned)reader->unit), group = unit_of(col, s.block_cols);
    const int side = s.block_cols ? s.block_cols : reader->cols + TW_CHUNK;
    const int end = (int)tw_min(col + count, reader->cols);
    const spacing each = {units_in(end, s.block_cols) - group, side >> shift, (col - group * side) >> shift,
                          (end - col + reader->unit - 1) >> shift};
    const int64_t entry =
        (int64_t)(s.block_rows == 1 ? row : unit_of(row, s.block_rows)) * reader->groups + group;
    spread(s, s.scale_type, reader->scales + entry * part_bytes(s, SCALES), each, s.codes == E2M1 ? 0.5f : 1,
           units->scales);
    if (s.has_zeros) spread(s, U8, reader->zeros + entry, each, 1, zeros);
}

static void unpack_gguf(const tw_reader *reader, int row, int lines, int col, int count, f32 least,
                        tw_units *units) {
    const tw_scheme s = reader->scheme;
    const block_lines piece = {block_at(reader, row, col), reader->pitch, lines,
                               count >> (s.block_cols == 32 ? 5 : 8), least};
    if (s.scale_type != F16)
        unpack_small_blocks(TW_HALVED_UE8M0, false, s.block_bytes, piece, units);
    else if (s.block_cols == 32 && s.has_mins)
        unpack_small_blocks(F16, true, s.block_bytes, piece, units);
    else if (s.block_cols == 32)
        unpack_small_blocks(F16, false, s.block_bytes, piece, units);
    else if (has_six_bit_steps(s))
        unpack_large_blocks(TW_GGUF_4K, 8, true, s, piece, units);
    else if (reader->form == TW_GGUF_6K)
        unpack_large_blocks(TW_GGUF_6K, 16, false, s, piece, units);
    else if (reader->form == TW_GGUF_3K)
        unpack_large_blocks(TW_GGUF_3K, 16, false, s, piece, units);
    else if (reader->form == TW_GGUF_IQ4K)
        unpack_large_blocks(TW_GGUF_IQ4K, 8, false, s, piece, units);
    else if (s.has_mins)
        unpack_large_blocks(TW_GGUF_2K, 16, true, s, piece, units);
    else
        unpack_large_blocks(TW_GGUF_2K, 16, false, s, piece, units);
}

INLINE f32 usual_zero(tw_scheme s) {
    return has_e2m1_codes(s) ? E2M1_ZERO : s.codes >= TW_IQ4_CODES ? 128 : (f32)s.zero;
}

static void read_units(const tw_reader *reader, int row, int lines, int start, int count, bool is_signed,
                       tw_units *units) {
    const tw_scheme s = reader->scheme;
    const f32 bias = is_signed ? 128 : 0, zero = usual_zero(s);
    if (s.order == TW_IN_BLOCKS) {
        unpack_gguf(reader, row, lines, start, count, bias - zero, units);
        return;
    }
    for (int line = 0; line < lines; line++, units++) {
        f32 zeros[TW_PIECE_UNITS];
        unpack_planes(reader, row + line, start, count, units, zeros);
        for (int i = 0; i < count >> __builtin_ctz((unsigned)reader->unit); i += LANES) {
            const vector scale = load(units->scales + i) * reader->tensor_scale;
            store(units->scales + i, scale);
            store(units->offsets + i, scale * (bias - (s.has_zeros ? load(zeros + i) : all(zero))));
        }
    }
}

/* ---- Floats ---- */

typedef struct unpacked {
    _Alignas(64) u8 codes[TW_PIECE];
    tw_units units;
    f32 zeros[TW_PIECE_UNITS];
} unpacked;

INLINE void unpack_blocks(block_form form, code_run run, int count, u8 *codes) {
    const u8 *block = run.first;
    _Pragma("GCC unroll 4") for (const u8 *end = codes + count; codes < end;
                                 block += run.stride, codes += form.cols) {
        fetch_codes_ahead(form, &run, block, form.cols);
        UNROLLED_FOR(int at = 0; at < form.cols; at += VECTOR_BYTES)
            store(codes + at, codes_at(form, &run, block, at));
    }
}

/* A codebook's levels come out as IQ4's do, 128 too great. */
static void unpack_indices(const tw_reader *reader, int row, int col, int count, unpacked *to) {
    const tw_scheme s = reader->scheme;
    const u8 *blocks = block_at(reader, row, col);
    u32 codes[TW_PIECE / 8], levels[4];
    u8 steps[TW_PIECE / 16];
    tw_expand_indices(s, blocks, count / 256, codes, steps);
    for (u32 code = 0; code < 16; code++) ((u8 *)levels)[code] = (u8)(128 + codebook_level(s.codes, code));
    for (int at = 0; at < count; at += VECTOR_BYTES)
        store(to->codes + at, (vector)look_up(levels[0], levels[1], levels[2], levels[3],
                                              field_at((const u8 *)codes + at / 2, 4, 1, 0, 0) & 0x0f0f0f0f));
    for (int unit = 0; unit < count / 16; unit += LANES)
        store(to->units.scales + unit, half_at(blocks + unit / 16 * block_bytes(&s)) *
                                           codebook_unit(s.codes) * bytes_as_floats(steps + unit, false));
}

/* The levels are the piece's codes, or else they are in `values` already. */
INLINE void scale_levels(const tw_reader *reader, const unpacked *from, bool are_codes, bool has_mins,
                         int first, int end, f32 *values) {
    const int shift = __builtin_ctz((unsigned)reader->unit);
    const bool has_zeros = reader->scheme.has_zeros;
    const f32 usual = usual_zero(reader->scheme);
    for (int at = first; at < end;) {
        const int unit = at >> shift, stop = (int)tw_min((unit + 1) << shift, end);
        const vector scale = all(from->units.scales[unit]),
                     offset = all(has_mins ? from->units.offsets[unit] : 0);
        const vector zero = all(has_zeros ? from->zeros[unit] : usual);
        const bool is_whole = stop - at == TW_CHUNK;
        UNROLLED_FOR(int i = 0; i < TW_CHUNK; i += LANES) {
            if (!is_whole && at + i >= stop) break;
            f32 *value = values + (at + i - first);
            const vector level = are_codes ? bytes_as_floats(from->codes + at + i, false) : load(value);
            store(value, has_mins ? level * scale + offset : (level - zero) * scale);
        }
        at = stop;
    }
}

static void decode(const tw_reader *reader, int row, int start, int first, int end, f32 *values) {
    const tw_scheme s = reader->scheme;
    const int count = (end + tw_block_cols(s) - 1) & -tw_block_cols(s);
    unpacked own;
    const bool are_codes = tw_unpacks_to_integers(s) || has_codebook(s);
    if (has_codebook(s)) {
        unpack_indices(reader, row, start, count, &own);
    } else {
        WITH_FORM(reader->form, unpack_blocks, codes_from(reader, row, start, false), count, own.codes);
        if (s.order == TW_IN_PLANES)
            unpack_planes(reader, row, start, count, &own.units, own.zeros);
        else
            unpack_gguf(reader, row, 1, start, count, 0, &own.units);
    }
    if (s.codes == TW_NF4_CODES) {
        f32 table[16];
        UNROLLED_FOR(u32 code = 0; code < 16; code++) table[code] = nf4_level(code);
        UNROLLED_FOR(int at = first; at < end; at++) values[at - first] = table[own.codes[at]];
    } else if (!are_codes) {
        convert(TW_F32, s.codes,
                &(tw_operands){{(char *)values, 0}, {{(char *)own.codes + first, 0}}, 1, end - first});
    }
    if (!are_codes)
        scale_levels(reader, &own, false, false, first, end, values);
    else if (s.has_mins)
        scale_levels(reader, &own, true, true, first, end, values);
    else
        scale_levels(reader, &own, true, false, first, end, values);
    for (int i = 0; s.has_tensor_scale && i < end - first; i += LANES)
        store(values + i, load(values + i) * reader->tensor_scale);
}

static const tw_decoder decoder = {decode, read_units};
