/* B, from global memory straight to registers, a vector of up to 16 bytes at a time. load_vector() only
 * starts the loads, so that many are on their way at once. open_vector() then makes ready for weight_of(). */
#pragma once
#include "few_rows/contract.h"
#include "quantized_view.h"
#include "sums.h"

/* How one side is dealt out to `lanes` threads, a piece of `size` elements to each in turn. A piece is runs
 * of `run` neighbours, `stride` apart, since quantized formats put distant columns in one byte or word. */
typedef struct deal {
    int lanes, size, run, stride;
} deal;

FN int first_dealt(deal by, u32 lane) {
    const u32 interleaved = by.stride / by.run;
    return lane / interleaved * interleaved * by.size + lane % interleaved * by.run;
}

/* From a thread's first element to its element i. */
FN int dealt_offset(deal by, u32 i) {
    return i / by.size * by.size * by.lanes + i % by.size / by.run * by.stride + i % by.run;
}

#if !(B_FORM & IS_PACKED)

typedef struct vector {
    u32 words[WORDS(B_TYPE, B_VECTOR)];
} vector;

FN void prepare_weights(SHARED u8 *arena) {}

FN void load_vector(const problem *p, int batch, int n, int k, vector *to) {
    const i64 offset =
        batch_offset(p, SLOT_B, batch) + row_offset(p, SLOT_B, B_FORM, n) + col_offset(p, SLOT_B, B_FORM, k);
    load_global(to->words, p->data[SLOT_B] + offset * TYPE_BYTES(B_TYPE), B_VECTOR * TYPE_BYTES(B_TYPE));
}

FN void open_vector(const problem *p, int batch, int n, int k, vector *self) {}

FN sum weight_of(const problem *p, const SHARED u8 *arena, const vector *self, int i) {
    return decode_sum(B_TYPE, get_code(self->words, B_TYPE, i));
}

#else

/* The scheme is a constant, so shared/quantized.h says at compile time where each code of a vector lies. */
enum { CODE_WORDS = 2 * WIDEST_ACCESS / 4, GROUP_SIZE = B_VECTOR / B_GROUPS, IS_ALIGNED = B_ALIGNMENT >= 4 };

typedef struct vector {
    u32 codes[2][CODE_WORDS + 1], shifts[2]; /* the low and the high bits, and where they start */
    u32 entries[B_GROUPS][PARTS];
    u32 header[4]; /* in their place, with steps of 6 bits: the block's scale, its min, and all its steps */
    affine maps[B_GROUPS];
} vector;

FN int column_offset(int i) {
    const deal along_n = N_DEAL, along_k = K_DEAL;
    return dealt_offset(B_ALONG_K ? along_k : along_n, i);
}

/* The bits from a vector's first code to its code i. */
FN int code_offset(bool is_high, int i) {
    const quantized any = open_quantized(scheme_of(SLOT_B), 0, 1, 1);
    return has_codebook(any.scheme) ? 4 * i : (int)position_in_row(any, is_high, column_offset(i));
}

FN int code_bytes(bool is_high) { return code_offset(is_high, B_VECTOR - 1) / 8 + 1; }

FN bool has_tabled_levels(tw_scheme s) { return !has_integer_codes(s) && 1 << s.bits == TABLED_LEVELS; }

/* The table lies before `arena`, at offset 0, which takes no instruction to add. A barrier must follow. */
FN void prepare_weights(SHARED u8 *arena) {
    const tw_scheme s = scheme_of(SLOT_B);
    if (has_tabled_levels(s) && thread_id() < TABLED_LEVELS)
        ((SHARED u32 *)(arena - LEVEL_BYTES))[thread_id()] = f32_bits(level_of(s, thread_id()));
}

FN void load_words(u32 *words, const GLOBAL u8 *from, int bytes) {
    const int each = smaller(IS_ALIGNED ? B_ALIGNMENT : 4, bytes);
    UNROLLED(i, bytes / each) load_global(words + i * each / 4, from + i * each, each);
}

/* Codes that are not aligned come with the whole words that they touch. */
FN void load_codes(quantized q, bool is_high, int row, int col, vector *to) {
    /* In two terms, since each is shared with other vectors. */
    const i64 to_row = code_position(q, is_high, row, 0) - code_position(q, is_high, 0, 0);
    const i64 in_row = code_position(q, is_high, 0, col), offset = (to_row >> 3) + (in_row >> 3);
    const int bytes = code_bytes(is_high), early = IS_ALIGNED ? 0 : (int)offset & 3;
    const GLOBAL u8 *from = q.data + offset - early;
    load_words(to->codes[is_high], from, bytes);
    if (early) load_words(to->codes[is_high] + bytes / 4, from + bytes, 4);
    to->shifts[is_high] = 8 * early + (is_high ? (u32)in_row & 7 : 0);
}

/* A dealt step lies in two bytes, which wait in the entries `STEPS + second` until the vector is opened. The
 * second has the min_step, or else the step's high bits. This is where their bits lie in the block. */
FN u32 step_bit(tw_scheme s, bool second, int col) {
    return step_bit_in_block(s, second && s.has_mins ? MIN_STEPS : STEPS, second && !s.has_mins, col);
}

FN u32 load_entry(quantized q, int which, int row, int col) {
    if (which < STEPS || !has_dealt_steps(q.scheme)) return read_entry(q, which, row, col);
    return q.data[block_offset(q, row, col) + step_bit(q.scheme, which > STEPS, col) / 8];
}

FN void load_vector(const problem *p, int batch, int n, int k, vector *to) {
    const quantized q = quantized_operand(p, SLOT_B, batch);
    const int row = B_ALONG_K ? n : k, col = B_ALONG_K ? k : n;
    UNROLLED(run, has_codebook(q.scheme) ? B_VECTOR / 8 : 0)
        to->codes[0][run] =
            codebook_codes(q.scheme.codes, q.data + block_offset(q, row, col), (u32)col / 32 % 8 * 4 + run);
    if (!has_codebook(q.scheme)) load_codes(q, false, row, col, to);
    if (q.scheme.high_bits) load_codes(q, true, row, col, to);
    if (has_six_bit_steps(q.scheme)) load_words(to->header, q.data + block_offset(q, row, col), 16);
    UNROLLED(group, has_six_bit_steps(q.scheme) ? 0 : B_GROUPS) {
        const int own = col + column_offset(group * GROUP_SIZE);
        if (group == 0 || q.scheme.order != TW_IN_PLANES || own < q.cols)
            UNROLLED(which, PARTS) to->entries[group][which] = load_entry(q, which, row, own);
    }
}

FN void open_vector(const problem *p, int batch, int n, int k, vector *self) {
    const quantized q = quantized_operand(p, SLOT_B, batch);
    const int first = B_ALONG_K ? k : n;
    UNROLLED(is_high, 2) {
        u32 *words = self->codes[is_high];
        UNROLLED(i, CODE_WORDS)
            words[i] = (u32)(((u64)words[i + 1] << 32 | words[i]) >> (self->shifts[is_high] & 31));
    }
    UNROLLED(group, B_GROUPS) {
        u32 *entries = self->entries[group];
        const u32 *header = self->header, col = first + column_offset(group * GROUP_SIZE);
        if (has_six_bit_steps(q.scheme)) {
            entries[SCALES] = header[0] & 0xffff, entries[MINS] = header[0] >> 16;
            UNROLLED(of_mins, 2) {
                const u32 four = six_bit_steps(header[1], header[2], header[3], of_mins, first & 128);
                const u32 size = four >> col / 32 % 4 * 8 & 63;
                entries[STEPS + of_mins] = of_mins ? -size : size;
            }
        }
        if (has_dealt_steps(q.scheme)) {
            const u32 low = entries[STEPS] >> step_bit(q.scheme, false, col) % 8,
                      second = entries[MIN_STEPS] >> step_bit(q.scheme, true, col) % 8;
            entries[STEPS] = dealt_step(q.scheme, STEPS, low, second);
            entries[MIN_STEPS] = dealt_step(q.scheme, MIN_STEPS, second, 0);
        }
        self->maps[group] = affine_of(q.scheme, entries);
        self->maps[group].scale *= read_tensor_scale(q);
    }
}

/* `count` bits of code i, moved to bit `to`. */
FN u32 bits_of(const vector *self, bool is_high, int i, int count, int to) {
    const int offset = code_offset(is_high, i), from = offset % 32;
    const u32 word = self->codes[is_high][offset / 32];
    return (from > to ? word >> (from - to) : word << (to - from)) & ((1u << count) - 1) << to;
}

/* Whether zero * scale can be taken once for a group, which leaves one multiply-add for a weight. With an f16
 * scale that is exact, but adding a min to it is not. Wider codes would lose the gain in shifts. */
FN bool folds_zero(tw_scheme s) {
    return s.bits < 8 && !s.high_bits && s.scale_type == F16 && !s.has_tensor_scale && !s.is_indexed &&
           (!s.has_mins || ROUNDS_MINS);
}

/* Converting an integer is slow. So its bits go into an f32's fraction, under the exponent at which the
 * lowest of them counts 1. That adds a power of two, which goes with the zero. They stay where they lie in
 * their half of a word; or, to keep that zero small, their byte moves to the fraction's top. */
FN f32 weight_of(const problem *p, const SHARED u8 *arena, const vector *self, int i) {
    const tw_scheme s = scheme_of(SLOT_B);
    affine map = self->maps[i / GROUP_SIZE];
    if (has_tabled_levels(s)) {
        const u32 level = *(const SHARED u32 *)(arena - LEVEL_BYTES + bits_of(self, false, i, s.bits, 2));
        return apply_affine(s, map, bits_f32(level));
    }
    if (!has_integer_codes(s)) return apply_affine(s, map, level_of(s, bits_of(self, false, i, s.bits, 0)));
    const int offset = code_offset(false, i), at = folds_zero(s) ? 15 + offset % 8 : offset % 16;
    const f32 added = power_of_two(23 - at);
    /* A zero that the compiler cannot see keeps this in a register, since an instruction has one constant. */
    const u32 flips = (f32_bits(added) | sign_flip(s) << at) + ((u32)p->shape->k >> 31);
    u32 level = bits_of(self, false, i, s.bits, at) ^ flips;
    if (s.high_bits) level |= bits_of(self, true, i, s.high_bits, at + s.bits);
    map.zero += added;
    if (folds_zero(s)) return fmaf(bits_f32(level), map.scale, fmaf(-map.zero, map.scale, map.least));
    return apply_affine(s, map, bits_f32(level));
}

#endif
