/* An f32 as the sum of three bf16 parts, so that tensor cores can multiply it. Each part is the leading bits
 * of what those before it leave over. So all have the value's sign, and a product that overflows has the
 * right one. */
#pragma once
#include "elementwise_contract.h"
#include "epilogue.h"

FN f32 leading_bits(f32 value) { return bits_f32(f32_bits(value) & 0xFFFF0000); }

/* An infinity times a part that is zero would be NaN. So it goes in the last part, which meets only the other
 * operand's first. Its own first part is small and has its sign, for when that operand is infinite too. */
FN void split_value(f32 value, f32 parts[SPLIT_PARTS]) {
    const bool is_finite = fabsf(value) <= 0x1.fffffep127f;
    parts[0] = is_finite ? leading_bits(value) : value < 0 ? -0x1p-64f : 0x1p-64f;
    parts[1] = is_finite ? leading_bits(value - parts[0]) : 0;
    parts[2] = value - parts[0] - parts[1];
}

/* As finish_run(), for an output whose rows are split. */
FN void finish_in_parts(const problem *p, int batch, int row, int col, const sum *sums) {
    const int pitch = (p->shape->n + PART_UNIT - 1) / PART_UNIT * PART_UNIT;
    if (row >= p->shape->m || col >= pitch) return;
    inputs in[OUT_VECTOR];
    INPUTS(READ_RUN)
    u32 words[SPLIT_PARTS][WORDS(BF16, OUT_VECTOR)];
    UNROLLED(e, OUT_VECTOR) {
        f32 parts[SPLIT_PARTS];
        split_value(col + e < p->shape->n ? (f32)put_out_value(sums[e], row, col + e, in[e].codes) : 0,
                    parts);
        UNROLLED(i, SPLIT_PARTS) put_code(words[i], BF16, e, encode_f32(BF16, parts[i]));
    }
    GLOBAL u8 *line = output_address(p, 0, batch, row, 0);
    UNROLLED(i, SPLIT_PARTS)
        store_global(line + ((i64)i * pitch + col) * TYPE_BYTES(BF16), words[i],
                     OUT_VECTOR * TYPE_BYTES(BF16));
}
