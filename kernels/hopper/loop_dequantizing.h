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

/* Multiplies the sums of a thread's two rows by a factor each. Only f16 may have units: see dequantize.h. */
FN void change_units(tile_product of, accumulator sums[SUMS], f32 upper, f32 lower) {
    if (!has_units(scheme_of(LEFT), of.a.type)) return;
    tile_pin(of, sums);
    UNROLLED(i, SUMS) sums[i] *= sum_row(i) ? lower : upper;
    tile_pin(of, sums);
}

FN int record_of(portion rows, int repeat) { return rows.top / WGMMA_M + repeat_row(repeat) / WGMMA_M; }

FN const SHARED u8 *staged_record(const ring *r, portion rows, int repeat) {
    const tma_operand records = boxes_of(LEFT);
    return r->arena + stage_offset(r) + records.offset + record_of(rows, repeat) * records.width;
}

/* All warps of a warpgroup look at the same scales, and so agree. */
FN bool can_raise_scales(const ring *r, portion rows) {
    if (!may_raise_scales(scheme_of(LEFT), boxes_of(LEFT).type)) return false;
    u32 large = 0;
    UNROLLED(repeat, REPEATS) large |= large_scales(scheme_of(LEFT), staged_record(r, rows, repeat));
    return warp_ballot(large != 0) == 0;
}

/* Multiplies a stage, and waits for that. `is_raised` must be a constant. */
FN void multiply_records(const ring *r, accumulator sums[REPEATS][SUMS], portion rows,
                         const f32 *tensor_scales, row_unit units[REPEATS][2], bool is_raised, int adds) {
    const tile_product of = product(rows);
    const bool is_unscaled = scales_sums(scheme_of(LEFT), of.a.type);
    fragment halves[2][HALF_FRAGMENTS];
    accumulator unscaled[REPEATS][SUMS];
    f32 scales[REPEATS][2];
    if (is_unscaled) prepare_sums(unscaled, rows);
    UNROLLED(repeat, REPEATS) {
        record_share share;
        row_unit *own = units[repeat];
        const f32 before[2] = {bits_f32(own[0].size), bits_f32(own[1].size)};
        load_record(scheme_of(LEFT), of.a.type, staged_record(r, rows, repeat),
                    thread_id() % WARPGROUP_THREADS, tensor_scales[repeat], is_raised, own, &share);
        change_units(of, sums[repeat], before[0] * unit_reciprocal(own[0]),
                     before[1] * unit_reciprocal(own[1]));
        UNROLLED(row, is_unscaled ? 2 : 0) scales[repeat][row] = bits_f32(share.factors[row][0]);
        UNROLLED(which, 2) {
            multiply_half(&share, which, halves[which], stage_address(r), of,
                          is_unscaled ? unscaled[repeat] : sums[repeat], is_unscaled ? 0 : adds);
            /* After a last wait for all but one group, ptxas may copy sums that are not yet complete. */
            if (repeat < REPEATS - 1 || which == 0) tile_wait(1);
        }
    }
    tile_wait(0); /* ptxas serializes a wgmma whose registers are in use across the loop's end */
    pin_sums(is_unscaled ? unscaled : sums, rows);
    UNROLLED(repeat, is_unscaled ? REPEATS : 0) {
        UNROLLED(i, SUMS)
            sums[repeat][i] = fmaf(unscaled[repeat][i], scales[repeat][sum_row(i) != 0], sums[repeat][i]);
    }
}

FN void main_loop(const problem *p, ring *r, accumulator sums[REPEATS][SUMS], tile at, portion rows,
                  slice part) {
    f32 tensor_scales[REPEATS];
    UNROLLED(i, REPEATS) tensor_scales[i] = read_tensor_scale(matrix_of_record(p, at, record_of(rows, i)));
    row_unit units[REPEATS][2];
    UNROLLED(i, 2 * REPEATS) units[i / 2][i % 2] = first_unit();
    if (scales_sums(scheme_of(LEFT), boxes_of(LEFT).type)) clear_sums(sums, rows);
    prepare_sums(sums, rows);
    ROLLED(step, part.steps) {
        await_operands(r);
        if (can_raise_scales(r, rows))
            multiply_records(r, sums, rows, tensor_scales, units, true, step);
        else
            multiply_records(r, sums, rows, tensor_scales, units, false, step);
        next_stage(r);
        release_last_stage(r);
    }
    UNROLLED(repeat, REPEATS)
        change_units(product(rows), sums[repeat], bits_f32(units[repeat][0].size),
                     bits_f32(units[repeat][1].size));
}
