/* The main loop for quantized weights whose rows lie along k, as in the gradient dy @ w. A stage has one row
 * of records. While the stage before is multiplied, the consumers dequantize them into boxes in the same
 * stage, which wgmma reads transposed. So the last multiplies are still running when it returns. */
#pragma once
#include "hopper/dequantize.h"
#include "hopper/product.h"

/* A box has WGMMA_M of a record's columns. A warp stores four matrices of 8 x 8 side by side. */
enum { BOX_BYTES = TW_RECORD_ROWS * WIDEST_SWIZZLE, STORED_COLS = 32 };

/* A warp dequantizes 8 rows of the stage's `index`th record, from `top` on. */
FN void expand_rows(const ring *r, f32 tensor_scale, int index, u32 top) {
    const tma_operand records = boxes_of(LEFT);
    const u32 thread = thread_id(), lane = thread % WARP_THREADS;
    row_unit unused;
    record_share share;
    share.is_raised = false;
    load_row(scheme_of(LEFT), BF16, r->arena + stage_offset(r) + records.offset + index * records.width,
             top + lane / 4, 0, thread, tensor_scale, &unused, &share);
    UNROLLED(store, TW_RECORD_COLS / STORED_COLS) {
        const int col = store * STORED_COLS, box = (index * TW_RECORD_COLS + col) / WGMMA_M;
        const u32 in_box = (top + lane % 8) * WIDEST_SWIZZLE + (col % WGMMA_M / 8 + lane / 8) * PIECE_BYTES;
        u32 words[4];
        UNROLLED(i, 4) words[i] = dequantize_pair(scheme_of(LEFT), BF16, &share, 0, col / 8 + i);
        store_matrices(
            stage_address(r) + expanded_offset() + box * BOX_BYTES + swizzled(in_box, WIDEST_SWIZZLE), words);
    }
}

FN void main_loop(const problem *p, ring *r, accumulator sums[REPEATS][SUMS], tile at, portion own,
                  slice part) {
    const f32 tensor_scale = read_tensor_scale(matrix_of_record(p, at, 0));
    const u32 warp = (u32)thread_id() / WARP_THREADS;
    prepare_sums(sums, own);
    ROLLED(step, part.steps) {
        await_operands(r);
        UNROLLED(index, boxes_of(LEFT).boxes) {
            UNROLLED(turn, TW_RECORD_ROWS / 8 / TILE_WARPS)
                expand_rows(r, tensor_scale, index, 8 * (turn * TILE_WARPS + warp));
        }
        fence_async();
        sync_threads(CONSUMERS_BARRIER, TILE_WARPS * WARP_THREADS);
        start_stage(r, sums, own, step);
    }
}
