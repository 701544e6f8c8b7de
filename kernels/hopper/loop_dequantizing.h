/* The main loop for quantized weights, the left operand. They come as records and are dequantized into
 * wgmma's registers, one half of a record while the tensor core works on the half before. */
#pragma once
#include "hopper/dequantize.h"
#include "hopper/product.h"

enum { HALF_FRAGMENTS = TW_RECORD_COLS / TILE_K(F16) / 2 };

FN void multiply_half(const record_share *share, int which, fragment a[HALF_FRAGMENTS], u32 stage,
                      tile_product of, accumulator sums[SUMS], int adds) {
    const int first = which * HALF_FRAGMENTS;
    UNROLLED(i, HALF_FRAGMENTS) dequantize_fragment(scheme_of(LEFT), of.a.type, share, first + i, a[i].words);
    UNROLLED(i, HALF_FRAGMENTS) tile_pin_fragment(&a[i]);
    tile_begin();
    UNROLLED(i, HALF_FRAGMENTS) {
        fragment b;
        tile_load(of.b, stage, tile_reader(of.b, 0), (first + i) * TILE_K(of.b.type), &b);
        tile_multiply(of, sums, &a[i], &b, adds | which | i);
    }
    tile_commit();
}

/* Multiplies the sums of a thread's two rows by a factor each. Only f16 has units: see dequantize.h. */
FN void change_units(tile_product of, accumulator sums[SUMS], f32 upper, f32 lower) {
    if (of.a.type != F16) return;
    tile_pin(of, sums);
    UNROLLED(i, SUMS) sums[i] *= sum_row(i) ? lower : upper;
    tile_pin(of, sums);
}

FN int record_of(portion rows, int repeat) { return rows.top / WGMMA_M + repeat_row(repeat) / WGMMA_M; }

FN void main_loop(const problem *p, ring *r, accumulator sums[REPEATS][SUMS], tile at, portion rows,
                  slice part) {
    const tile_product of = product(rows);
    const tma_operand records = boxes_of(LEFT);
    f32 tensor_scales[REPEATS];
    UNROLLED(i, REPEATS) tensor_scales[i] = read_tensor_scale(matrix_of_record(p, at, record_of(rows, i)));
    row_unit units[REPEATS][2];
    UNROLLED(i, 2 * REPEATS) units[i / 2][i % 2] = first_unit();
    prepare_sums(sums, rows);
    ROLLED(step, part.steps) {
        fragment halves[2][HALF_FRAGMENTS];
        const u32 stage = stage_offset(r);
        await_operands(r);
        UNROLLED(repeat, REPEATS) {
            const SHARED u8 *record =
                r->arena + stage + records.offset + record_of(rows, repeat) * records.width;
            record_share share;
            row_unit *own = units[repeat];
            const f32 before[2] = {bits_f32(own[0].size), bits_f32(own[1].size)};
            load_record(scheme_of(LEFT), records.type, record, thread_id() % WARPGROUP_THREADS,
                        tensor_scales[repeat], own, &share);
            change_units(of, sums[repeat], before[0] * unit_reciprocal(own[0]),
                         before[1] * unit_reciprocal(own[1]));
            UNROLLED(which, 2) {
                multiply_half(&share, which, halves[which], r->address + stage, of, sums[repeat], step);
                /* After a last wait for all but one group, ptxas may copy sums that are not yet complete. */
                if (repeat < REPEATS - 1 || which == 0) tile_wait(1);
            }
        }
        tile_wait(0); /* ptxas serializes a wgmma whose registers are in use across the loop's end */
        pin_sums(sums, rows);
        next_stage(r);
        release_last_stage(r);
    }
    UNROLLED(repeat, REPEATS)
        change_units(of, sums[repeat], bits_f32(units[repeat][0].size), bits_f32(units[repeat][1].size));
}
