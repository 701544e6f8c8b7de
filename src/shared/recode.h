/* Quantizing, reordering and dequantizing one matrix, as passes of independent items. The host's threads and
 * a device's run the same code. */
#pragma once
#include "shared/quantized.h"

enum {
    MEASURE_ROWS,  /* plain to a row_range for each row */
    CLEAR_BYTES,   /* comes before the next three, which only set bits */
    CHOOSE_SCALES, /* plain to planes */
    CHOOSE_CODES,  /* likewise */
    REORDER,       /* from `source_order` */
    DECODE         /* to plain */
};

typedef struct row_range {
    f32 least, greatest; /* 0 is always included */
    i32 not_finite;      /* the first column that is not, or -1 */
} row_range;

typedef struct tw_recoding {
    i64 from_start, to_start;   /* bytes into each buffer */
    i64 row_stride, col_stride; /* of the plain matrix */
    tw_scheme scheme;
    i32 pass, rows, cols, plain_type, source_order;
    f32 least, greatest; /* of the whole matrix */
    i32 unused;
} tw_recoding;

/* Items that write codes own whole bytes. */
enum { CLEARED_AT_ONCE = 64, CODED_AT_ONCE = 32, REORDERED_AT_ONCE = 256, DECODED_AT_ONCE = 8 };

FN int item_cols(const tw_recoding *job) {
    if (job->pass == CHOOSE_SCALES) return job->scheme.block_cols;
    return job->pass == CHOOSE_CODES ? CODED_AT_ONCE
           : job->pass == REORDER    ? REORDERED_AT_ONCE
                                     : DECODED_AT_ONCE;
}

FN i64 count_items(const tw_recoding *job) {
    const tw_scheme s = job->scheme;
    if (job->pass == MEASURE_ROWS) return job->rows;
    if (job->pass == CLEAR_BYTES)
        return (matrix_bytes(open_quantized(s, 0, job->rows, job->cols)) + CLEARED_AT_ONCE - 1) /
               CLEARED_AT_ONCE;
    return (i64)units_in(job->rows, job->pass == CHOOSE_SCALES ? s.block_rows : 1) *
           units_in(job->cols, item_cols(job));
}

/* ---- Writing ---- */

FN void write_bits(quantized q, bool is_high, int row, int col, u32 bits) {
    const i64 position = code_position(q, is_high, row, col);
    q.data[position >> 3] |= (u8)(bits << (position & 7));
}

FN void write_dealt_step(tw_scheme s, GLOBAL u8 *block, int part, int col, u32 code) {
    const u32 stored = s.step_high_run ? code + 32 : part == STEPS ? code : -code;
    for (int is_high = 0; is_high <= (s.step_high_run > 0); is_high++) {
        const int at = step_bit_in_block(s, part, is_high, col);
        block[at / 8] |= (u8)((is_high ? stored >> 4 & 3 : stored & 15) << at % 8);
    }
}

FN void write_entry(quantized q, int part, int row, int col, u32 code) {
    if (part >= STEPS && has_dealt_steps(q.scheme)) {
        write_dealt_step(q.scheme, q.data + block_offset(q, row, col), part, col, code);
        return;
    }
    GLOBAL u8 *at = q.data + entry_offset(q, part, row, col);
    if (part < STEPS || !has_six_bit_steps(q.scheme)) {
        for (int i = 0; i < part_bytes(q.scheme, part); i++) at[i] = (u8)(code >> 8 * i);
        return;
    }
    const u32 of_mins = part == MIN_STEPS, size = (of_mins ? -code : code) & 63, i = (u32)col / 32 % 4;
    at[4 * of_mins + i] |= (u8)(col & 128 ? size >> 4 << 6 : size);
    if (col & 128) at[8 + i] |= (u8)((size & 15) << 4 * of_mins);
}

FN void write_tensor_scale(quantized q, f32 scale) {
    if (q.scheme.has_tensor_scale) store_code(U32, q.data + tensor_scale_offset(q), 0, f32_bits(scale));
}

/* Whether this element is the first that an entry serves. */
FN bool starts_entry(tw_scheme s, int part, int row, int col) {
    const int cols = part_cols(s, part);
    const bool starts_block = col == unit_of(col, cols) * cols;
    if (s.order == TW_IN_TILES) return starts_block || col % TW_RECORD_COLS == 0;
    return starts_block && row == unit_of(row, s.block_rows) * s.block_rows;
}

FN void reorder_run(quantized from, quantized to, int row, int first, int end) {
    if (has_codebook(to.scheme)) { /* which has one order */
        const i64 block = block_offset(to, row, first);
        for (int i = 0; i < to.scheme.block_bytes; i++) to.data[block + i] = from.data[block + i];
        return;
    }
    if (row == 0 && first == 0) write_tensor_scale(to, read_tensor_scale(from));
    for (int col = first; col < end; col++) {
        for (int is_high = 0; is_high <= (to.scheme.high_bits > 0); is_high++)
            write_bits(to, is_high, row, col, read_bits(from, is_high, row, col, 0));
        for (int part = 0; col % 8 == 0 && part < PARTS; part++)
            if (part_bytes(to.scheme, part) && starts_entry(to.scheme, part, row, col))
                write_entry(to, part, row, col, read_entry(from, part, row, col));
    }
}

/* ---- Choosing scales and codes ---- */

FN f32 greatest_level(tw_scheme s) {
    if (has_integer_codes(s)) return (f32)((1 << s.bits) - 1 - s.zero);
    return s.codes == TW_NF4_CODES ? 1 : level_of(s, largest_code(s.codes));
}

/* The scale that just fits a range. The halves cannot overflow. */
FN f32 ideal_scale(tw_scheme s, f32 least, f32 greatest) {
    if (s.has_zeros) return (greatest / 2 - least / 2) / (greatest_level(s) / 2);
    return fmaxf(greatest, -least) / greatest_level(s);
}

FN f32 greatest_scale(tw_scheme s) {
    return s.scale_type == F16     ? 65504
           : s.scale_type == E4M3  ? 448
           : s.scale_type == UE8M0 ? 0x1p127f
                                   : 0x1.fep127f;
}

/* It brings the greatest scale to the top of a narrow type's range, and otherwise to 1. */
FN f32 choose_tensor_scale(tw_scheme s, f32 least, f32 greatest) {
    const f32 scale = ideal_scale(s, least, greatest) / (greatest_scale(s) < 1e5f ? greatest_scale(s) : 1);
    return s.has_tensor_scale && scale > 0 ? fmaxf(scale, 0x1p-126f) : 1;
}

/* Small floats follow their specifications, which let the largest element clip a little. Other codes never
 * clip: their scale is rounded up. */
FN u32 choose_scale(tw_scheme s, f32 least, f32 greatest, f32 tensor_scale) {
    const bool may_clip = s.codes < TW_UNSIGNED_CODES;
    if (may_clip && s.scale_type == UE8M0) {
        const int exponent = (int)(f32_bits(fmaxf(greatest, -least) / tensor_scale) >> 23 & 255) -
                             (int)(f32_bits(greatest_level(s)) >> 23) + 127;
        return exponent > 0 ? exponent : 0;
    }
    const f32 ideal = fminf(ideal_scale(s, least, greatest) / tensor_scale, greatest_scale(s));
    const u32 nearest = (u32)encode_f32(s.scale_type, fabsf(ideal));
    return nearest + (scale_of(s, nearest) < ideal * (may_clip ? 0.9375f : 1));
}

FN f32 bounded(f32 x, f32 least, f32 greatest) { return x > least ? x < greatest ? x : greatest : least; }

/* `x` has been divided by its scale. */
FN u32 choose_code(tw_scheme s, f32 x, f32 zero) {
    if (has_integer_codes(s))
        return (u32)bounded(rintf(x) + zero, 0, (f32)((1 << s.bits) - 1)) ^ sign_flip(s);
    if (s.codes != TW_NF4_CODES) return encode_small_float(s.codes, x);
    u32 code = 0;
    UNROLLED(i, 15) code += x > (nf4_level(i) + nf4_level(i + 1)) / 2;
    return code;
}

FN f32 read_plain(const tw_recoding *job, const GLOBAL u8 *plain, int row, int col) {
    return decode_f32(job->plain_type,
                      load_code(job->plain_type, plain, row * job->row_stride + col * job->col_stride));
}

FN void widen_range(const tw_recoding *job, const GLOBAL u8 *plain, int row, int first, int end,
                    row_range *range) {
    for (int col = first; col < end; col++) {
        const f32 x = read_plain(job, plain, row, col);
        range->least = x < range->least ? x : range->least;
        range->greatest = x > range->greatest ? x : range->greatest;
        if (range->not_finite < 0 && (f32_bits(x) & F32_INFINITY) == F32_INFINITY) range->not_finite = col;
    }
}

FN int end_of(int first, int side, int extent) {
    return side && side < extent - first ? first + side : extent;
}

FN void choose_block_scale(const tw_recoding *job, const GLOBAL u8 *plain, quantized q, int top, int left) {
    const tw_scheme s = q.scheme;
    const bool is_whole = s.block_rows == 0 && s.block_cols == 0;
    row_range range = {is_whole ? job->least : 0, is_whole ? job->greatest : 0, -1};
    for (int row = top; !is_whole && row < end_of(top, s.block_rows, q.rows); row++)
        widen_range(job, plain, row, left, end_of(left, s.block_cols, q.cols), &range);
    const f32 tensor_scale = choose_tensor_scale(s, job->least, job->greatest);
    const u32 code = choose_scale(s, range.least, range.greatest, tensor_scale);
    if (top == 0 && left == 0) write_tensor_scale(q, tensor_scale);
    write_entry(q, SCALES, top, left, code);
    if (s.has_zeros && range.least < 0)
        write_entry(q, ZEROS, top, left, choose_code(s, -range.least / tensor_scale / scale_of(s, code), 0));
}

FN void choose_codes(const tw_recoding *job, const GLOBAL u8 *plain, quantized q, int row, int first,
                     int end) {
    const f32 tensor_scale = read_tensor_scale(q);
    for (int run = first; run < end; run += 8) {
        const affine map = read_affine(q, row, run);
        for (int col = run; col < end_of(run, 8, end); col++) {
            const f32 x = map.scale > 0 ? read_plain(job, plain, row, col) / tensor_scale / map.scale : 0;
            write_bits(q, false, row, col, choose_code(q.scheme, x, map.zero));
        }
    }
}

FN void decode_to_plain(const tw_recoding *job, quantized q, GLOBAL u8 *plain, int row, int first, int end) {
    f32 values[DECODED_AT_ONCE];
    decode_run(q, row, first, DECODED_AT_ONCE, values);
    for (int col = first; col < end; col++)
        store_code(job->plain_type, plain, row * job->row_stride + col * job->col_stride,
                   encode_f32(job->plain_type, values[col - first]));
}

/* ---- One item ---- */

/* Each pass also asks for what it needs, so that a kernel for one kind of job leaves out the others. */
FN void recode_item(const tw_recoding *job, GLOBAL u8 *from, GLOBAL u8 *to, i64 item) {
    from += job->from_start, to += job->to_start;
    const quantized written = open_quantized(job->scheme, to, job->rows, job->cols);
    quantized source = open_quantized(job->scheme, from, job->rows, job->cols);
    if (job->plain_type && job->pass == MEASURE_ROWS) {
        row_range range = {0, 0, -1};
        widen_range(job, from, (int)item, 0, job->cols, &range);
        ((GLOBAL row_range *)to)[item] = range;
        return;
    }
    if (job->pass == CLEAR_BYTES) {
        const i64 left = matrix_bytes(written) - item * CLEARED_AT_ONCE;
        for (int i = 0; i < (left < CLEARED_AT_ONCE ? left : CLEARED_AT_ONCE); i++)
            to[item * CLEARED_AT_ONCE + i] = 0;
        return;
    }
    const int width = item_cols(job), across = units_in(job->cols, width);
    const int row = (int)(item / across), first = (int)(item % across) * width,
              end = end_of(first, width, job->cols);
    const bool encodes = job->plain_type && job->scheme.order == TW_IN_PLANES;
    if (encodes && job->pass == CHOOSE_SCALES)
        choose_block_scale(job, from, written, row * job->scheme.block_rows, first);
    if (encodes && job->pass == CHOOSE_CODES) choose_codes(job, from, written, row, first, end);
    if (job->plain_type && job->pass == DECODE) decode_to_plain(job, source, to, row, first, end);
    source.scheme.order = (u8)job->source_order;
    if (job->source_order && job->pass == REORDER) reorder_run(source, written, row, first, end);
}
