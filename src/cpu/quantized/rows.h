/* tw_row_loops: bit_in_block() and affine_of() of kernels/quantized.h, a vector at a time.
 * Include it after an instruction set's verbs (see simd/vector.h). */
#pragma once
#include "cpu/finish/planes.h"
#include "cpu/quantized/loops.h"

enum { FLOATS = VECTOR_BYTES / 4 };

INLINE vector floats_at(const f32 *from) { return load((const char *)from); }
INLINE void put_floats(f32 *to, vector value) { store((char *)to, value); }
INLINE vector everywhere(f32 x) { return broadcast(4, (const char *)&x); }

INLINE vector bytes_as_floats(const u8 *from, bool is_signed) {
#ifdef __AVX2__
    const __m128i bytes = _mm_loadl_epi64((const void *)from);
    return _mm256_cvtepi32_ps(is_signed ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
    vector value;
    UNROLLED_FOR(int i = 0; i < FLOATS; i++) value[i] = is_signed ? (f32)(i8)from[i] : (f32)from[i];
    return value;
#endif
}

/* ---- Codes ---- */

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
    if (run >= VECTOR_BYTES) return (u32s)load((const char *)from) >> along % 8;
    u32 words[FLOATS];
    UNROLLED_FOR(int i = 0; i < FLOATS; i++)
        words[i] = from[i * bits / 2] | (bits == 4 ? from[2 * i + 1] << 8 : 0);
    const u32s four = (u32s)load((const char *)words); /* each word's values, side by side at its bottom */
    if (bits == 1)
        return (four >> ((u32s)load((const char *)(const u32[]){0, 4, 0, 4, 0, 4, 0, 4})) & 15) * 0x204081;
    const u32s halves = (four | four << (16 - 2 * bits)) & ((1U << 2 * bits) - 1) * 0x10001;
    return halves | halves << (8 - bits);
}

/* What the codes of a piece's blocks look like, in constants. */
typedef struct block_form {
    int cols, bits, run, high_bits, high_run;
} block_form;

typedef struct raw_parts {
    u16 scales[TW_PIECE / 32], mins[TW_PIECE / 32];
    u8 steps[TW_PIECE / 16], min_steps[TW_PIECE / 32];
} raw_parts;

INLINE void copy_steps(block_form form, const u8 *from, int block, raw_parts *raw) {
    u32 words[4];
    memcpy(words, from, sizeof words);
    if (form.high_bits == 2) memcpy(raw->steps + 16 * block, words, sizeof words);
    UNROLLED_FOR(int i = 0; i < (form.high_bits == 2 ? 0 : 4); i++) {
        const u32 four = six_bit_steps(words[0], words[1], words[2], i / 2, i % 2);
        memcpy((i / 2 ? raw->min_steps : raw->steps) + 8 * block + 4 * (i % 2), &four, 4);
    }
}

/* A row of planes is blocks of 32 codes and nothing else, and then `raw` is NULL. */
INLINE void unpack_blocks(block_form form, tw_scheme s, const u8 *from, int count, u8 flips, u8 *codes,
                          raw_parts *raw) {
    enum { AHEAD = 2048 };
    const int stride = raw ? s.block_bytes : 4 * form.bits;
    const u32 mask = ((1U << form.bits) - 1) * 0x01010101,
              high_mask = ((1U << form.high_bits) - 1) * 0x01010101;
    const bool may_flip = !raw || form.bits == 8;
    _Pragma("GCC unroll 2") for (int block = 0; block < count / form.cols;
                                 block++, from += stride, codes += form.cols) {
        UNROLLED_FOR(int at = 0; at < form.cols * (form.bits + form.high_bits + 1) / 8; at += 64)
            __builtin_prefetch(from + AHEAD + at);
        UNROLLED_FOR(int at = 0; at < form.cols; at += VECTOR_BYTES) {
            u32s low = field_at(from + s.codes_at, form.bits, form.run, at) & mask;
            if (form.high_bits)
                low |= (field_at(from + s.high_at, form.high_bits, form.high_run, at) & high_mask) << 4;
            store((char *)codes + at, (vector)(may_flip ? low ^ flips * 0x01010101U : low));
        }
        if (!raw) continue;
        memcpy(&raw->scales[block], from + s.scale_at, 2);
        if (s.has_mins) memcpy(&raw->mins[block], from + s.scale_at + 2, 2);
        if (form.cols > 32) copy_steps(form, from + s.steps_at, block, raw);
    }
}

static void unpack_codes(tw_scheme s, const u8 *from, int count, u8 flips, u8 *codes, raw_parts *raw) {
#define UNPACK(parts, ...) unpack_blocks((block_form){__VA_ARGS__}, s, from, count, flips, codes, parts)
    if (s.order == TW_IN_PLANES) {
        if (s.bits == 8) UNPACK(NULL, 32, 8, 32, 0, 1);
        if (s.bits == 4) UNPACK(NULL, 32, 4, 1, 0, 1);
        if (s.bits == 2) UNPACK(NULL, 32, 2, 1, 0, 1);
    } else if (s.step_cols) {
        if (s.high_bits == 0) UNPACK(raw, 256, 4, 32, 0, 1);
        if (s.high_bits == 1) UNPACK(raw, 256, 4, 32, 1, 32);
        if (s.high_bits == 2) UNPACK(raw, 256, 4, 64, 2, 32);
    } else {
        if (s.bits == 8) UNPACK(raw, 32, 8, 32, 0, 1);
        if (s.bits == 4 && !s.high_bits) UNPACK(raw, 32, 4, 16, 0, 1);
        if (s.high_bits) UNPACK(raw, 32, 4, 16, 1, 1);
    }
#undef UNPACK
}

static void double_e2m1(u8 *codes, int count) {
    static const u8 doubled[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
#ifdef __AVX2__
    const __m256i table = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)doubled));
    for (int i = 0; i < count; i += VECTOR_BYTES)
        store((char *)codes + i, (vector)_mm256_shuffle_epi8(table, (__m256i)load((char *)codes + i)));
#else
    for (int i = 0; i < count; i++) codes[i] = doubled[codes[i]];
#endif
}

/* ---- Scales ---- */

/* The entries that a piece's units take: each serves `repeat` of them, but the first has served `skipped`. */
typedef struct spacing {
    int entries, repeat, skipped, units;
} spacing;

INLINE void widen_entries(tw_scheme s, int type, const void *from, int count, f32 *to) {
    if (type == TW_HALVED_UE8M0 || type == UE8M0) {
        s.scale_type = (u8)type;
        for (int i = 0; i < count; i++) to[i] = scale_of(s, ((const u8 *)from)[type == UE8M0 ? i : 2 * i]);
        return;
    }
    int i = 0;
    for (; (type == BF16 || (type == F16 && VECTOR_BYTES > 16)) && i + FLOATS <= count; i += FLOATS)
        put_floats(to + i, widen((tw_type)type, (const char *)from + 2 * i));
    for (; type == U8 && i + FLOATS <= count; i += FLOATS)
        put_floats(to + i, bytes_as_floats((const u8 *)from + i, false));
    for (; i < count; i++)
        to[i] = type == U8 ? (f32)((const u8 *)from)[i] : scale_of(s, (u32)load_code(type, from, i));
}

/* Gives each unit its entry, times its step if there are `steps`. */
INLINE void spread(tw_scheme s, int type, const void *from, spacing each, const u8 *steps, f32 factor,
                   f32 *to) {
    f32 entries[TW_PIECE_UNITS];
    widen_entries(s, type, from, each.entries, each.repeat == 1 && factor == 1 ? to : entries);
    for (int i = 0, at = 0; i < each.entries && (each.repeat > 1 || factor != 1); i++) {
        const vector entry = everywhere(entries[i] * factor);
        const int end = (int)tw_min(each.units, (int64_t)(i + 1) * each.repeat - each.skipped);
        for (; at < end; at += FLOATS)
            put_floats(to + at, steps ? entry * bytes_as_floats(steps + at, true) : entry);
        at = end;
    }
    memset(to + each.units, 0, 8 * sizeof *to);
}

static void unpack(const tw_reader *reader, int row, int col, int count, u8 flips, tw_piece *piece) {
    const tw_scheme s = reader->scheme;
    const int shift = __builtin_ctz((unsigned)reader->unit), group = unit_of(col, s.block_cols);
    const int side = s.block_cols ? s.block_cols : reader->cols + TW_CHUNK;
    const int end = (int)tw_min(col + count, reader->cols);
    const spacing each = {units_in(end, s.block_cols) - group, (side + reader->unit - 1) >> shift,
                          (col - group * side) >> shift, (end - col + reader->unit - 1) >> shift};
    const u8 *from = reader->codes + row * reader->pitch +
                     (s.block_bytes ? (int64_t)group * s.block_bytes : (int64_t)col / 8 * s.bits);
    raw_parts raw;
    unpack_codes(s, from, count, flips ^ (u8)sign_flip(s), piece->codes, &raw);
    if (has_e2m1_codes(s)) double_e2m1(piece->codes, count);
    if (s.order == TW_IN_BLOCKS) {
        spread(s, s.scale_type, raw.scales, each, s.step_cols ? raw.steps : NULL, 1, piece->scales);
        if (s.has_mins)
            spread(s, F16, raw.mins, each, s.step_cols ? raw.min_steps : NULL, s.step_cols ? -1 : 1,
                   piece->leasts);
        return;
    }
    const int64_t entry =
        (int64_t)(s.block_rows == 1 ? row : unit_of(row, s.block_rows)) * reader->groups + group;
    spread(s, s.scale_type, reader->scales + entry * part_bytes(s, SCALES), each, NULL,
           s.codes == E2M1 ? 0.5f : 1, piece->scales);
    if (s.has_zeros) spread(s, U8, reader->zeros + entry, each, NULL, 1, piece->zeros);
}

/* ---- From a piece ---- */

/* `levels` is NULL for integers. */
INLINE void scale_levels(const tw_reader *reader, const tw_piece *piece, const f32 *levels, bool has_mins,
                         int first, int end, f32 *values) {
    const int shift = __builtin_ctz((unsigned)reader->unit);
    const bool has_zeros = reader->scheme.has_zeros;
    const f32 usual_zero = tw_usual_zero(reader->scheme);
    for (int at = first; at < end;) {
        const int unit = at >> shift, stop = (int)tw_min((unit + 1) << shift, end);
        const vector scale = everywhere(piece->scales[unit]),
                     least = everywhere(has_mins ? piece->leasts[unit] : 0);
        const vector zero = everywhere(has_zeros ? piece->zeros[unit] : usual_zero);
        const bool is_whole = stop - at == TW_CHUNK;
        UNROLLED_FOR(int i = 0; i < TW_CHUNK; i += FLOATS) {
            if (!is_whole && at + i >= stop) break;
            const vector level =
                levels ? floats_at(levels + at + i - first) : bytes_as_floats(piece->codes + at + i, false);
            put_floats(values + at + i - first, has_mins ? level * scale + least : (level - zero) * scale);
        }
        at = stop;
    }
}

static void to_floats(const tw_reader *reader, const tw_piece *piece, int first, int end, f32 *values) {
    const tw_scheme s = reader->scheme;
    if (s.codes == TW_NF4_CODES) {
        f32 table[16];
        UNROLLED_FOR(u32 code = 0; code < 16; code++) table[code] = nf4_level(code);
        UNROLLED_FOR(int at = first; at < end; at++) values[at - first] = table[piece->codes[at]];
    } else if (!tw_unpacks_to_integers(s)) {
        tw_copy_plane((tw_plane){(char *)values, 0, 4, TW_F32},
                      (tw_plane){(char *)piece->codes + first, 0, 1, s.codes}, 1, end - first);
    }
    if (!tw_unpacks_to_integers(s))
        scale_levels(reader, piece, values, false, first, end, values);
    else if (s.has_mins)
        scale_levels(reader, piece, NULL, true, first, end, values);
    else
        scale_levels(reader, piece, NULL, false, first, end, values);
    for (int i = 0; s.has_tensor_scale && i < end - first; i += FLOATS)
        put_floats(values + i, floats_at(values + i) * reader->tensor_scale);
}

static void to_offsets(const tw_reader *reader, int count, bool is_signed, tw_piece *piece) {
    const tw_scheme s = reader->scheme;
    const f32 bias = is_signed ? 128 : 0, usual_zero = tw_usual_zero(s), tensor_scale = reader->tensor_scale;
    const int units = s.has_mins ? 0 : count >> __builtin_ctz((unsigned)reader->unit);
    for (int i = 0; i < units; i += FLOATS) {
        const vector scale = floats_at(piece->scales + i) * tensor_scale;
        put_floats(piece->scales + i, scale);
        put_floats(piece->leasts + i,
                   scale * (bias - (s.has_zeros ? floats_at(piece->zeros + i) : everywhere(usual_zero))));
    }
}
