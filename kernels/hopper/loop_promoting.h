/* The main loop for fp8, and for f32 in parts. The tensor core keeps few bits of an fp8 sum, and truncates
 * any other. So each stage's product is promoted: it is added to the sums in f32. That is also where the
 * scales of quantized operands come in. */
#pragma once
#include "hopper/product.h"

/* For each of a thread's two rows in each repeat, and for its columns. */
typedef struct stage_scales {
    f32 left[REPEATS][2], right[RIGHT_SCALES];
} stage_scales;

/* `row` counts from the tile's first. */
FN f32 scale_at(const problem *p, int slot, tile at, int row, int k) {
    if (!(form_of(slot) & PACKED_COLS)) return 1;
    const bool is_gate = GATE_SLOT && slot == SLOT_B && row >= OUT_COLS;
    const problem source = with_gate(p, is_gate);
    const quantized q = quantized_operand(&source, slot, at.batch);
    if (is_gate) row -= OUT_COLS;
    return read_affine(q, smaller((slot == SLOT_A ? at.row : at.col) + row, q.rows - 1), k).scale *
           read_tensor_scale(q);
}

/* Reading scales competes with wgmma, so the four lanes that share a row read four stages' at once. Scales
 * that differ by column already differ by lane, and are read for each stage. */
enum { READ_STAGES = RIGHT_SCALES == 1 ? 4 : 1 };

FN stage_scales read_scales(const problem *p, tile at, int top, slice part, int step) {
    const int first = top + thread_id() / WARP_THREADS % WARPGROUP_WARPS * WARP_ROWS + lane_row();
    const int k = (part.first + smaller(step + lane_id() % READ_STAGES, part.steps - 1)) * BLOCK_K;
    stage_scales read;
    UNROLLED(i, 2 * REPEATS)
        read.left[i / 2][i % 2] = scale_at(p, LEFT, at, first + i / 2 * WGMMA_M + sum_row(2 * i), k);
    UNROLLED(i, RIGHT_SCALES)
        read.right[i] = scale_at(p, RIGHT, at, RIGHT_SCALES == 1 ? 0 : i / 2 * 8 + lane_col() + i % 2, k);
    return read;
}

/* Takes one step's scales from the lane that read them. */
FN stage_scales scales_of_step(stage_scales read, int step) {
    const bool is_spread = READ_STAGES > 1 && (A_FORM | B_FORM) & PACKED_COLS;
    UNROLLED(i, is_spread ? 2 * REPEATS : 0) {
        const u32 both = f32_bits(read.left[i / 2][i % 2] * read.right[0]);
        read.left[i / 2][i % 2] = bits_f32(shuffle(both, lane_row() * READ_STAGES + step % READ_STAGES));
    }
    if (is_spread) read.right[0] = 1;
    return read;
}

FN void main_loop(const problem *p, ring *r, accumulator sums[REPEATS][SUMS], tile at, portion own,
                  slice part) {
    clear_sums(sums, own);
    stage_scales read = read_scales(p, at, own.top, part, 0);
    ROLLED(step, part.steps) {
        stage_scales scales;
        const u32 stage = stage_address(r);
        await_operands(r);
        next_stage(r);
        UNROLLED(repeat, REPEATS) { /* the other warpgroup has the tensor cores while this one adds */
            accumulator of_stage[SUMS];
            tile_begin();
            multiply_stage(of_stage, stage, own, repeat, 0);
            tile_commit();
            if (repeat == 0) {
                scales = scales_of_step(read, step);
                if ((step + 1) % READ_STAGES == 0) read = read_scales(p, at, own.top, part, step + 1);
            }
            tile_wait(0);
            tile_pin(product(own), of_stage);
            if (repeat == REPEATS - 1) release_last_stage(r);
            UNROLLED(i, SUMS) {
                const int row = i / 2 % 2, col = i / 4 * 2 + i % 2; /* among the thread's own */
                const f32 scale = scales.left[repeat][row] * scales.right[col % RIGHT_SCALES];
                sums[repeat][i] = fmaf(of_stage[i], scale, sums[repeat][i]);
            }
            tile_pin(product(own), sums[repeat]);
        }
    }
}
