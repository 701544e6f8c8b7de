/* TMA cannot follow an order. So where A's rows lie apart, A_COPIERS of the producer's threads bring them
 * into a stage by asynchronous copies, laid out as TMA would have left them. */
#pragma once
#include "groups/tiles.h"
#include "hopper/contract.h"
#include "hopper/loader_tma.h"
#include "shared/stage.h"

/* In a sweep each thread copies one piece, and neighbouring threads those of one row. */
enum { ROW_PIECES = BLOCK_K * TYPE_BYTES(A_TYPE) / PIECE_BYTES };
enum {
    SWEEP_ROWS = A_COPIERS ? A_COPIERS / ROW_PIECES : BLOCK_M,
    SWEEPS = (BLOCK_M + SWEEP_ROWS - 1) / SWEEP_ROWS
};

typedef struct copied_rows {
    i32 starts[SWEEPS]; /* in pieces, from A's first element */
    int left;           /* rows from the thread's first to the tile's end */
} copied_rows;

FN u32 own_piece(void) { return (u32)thread_id() % ROW_PIECES; }
FN u32 own_copied_row(void) { return (u32)thread_id() / ROW_PIECES % SWEEP_ROWS; }

FN void find_copied_rows(const problem *p, tile at, copied_rows *rows) {
    if (!A_COPIERS) return;
    rows->left = smaller(at.end - at.row, BLOCK_M) - (int)own_copied_row();
    UNROLLED(i, SWEEPS) {
        const i64 offset = row_offset(p, SLOT_A, A_FORM, at.row + own_copied_row() + i * SWEEP_ROWS);
        rows->starts[i] = (i32)((u64)offset / (PIECE_BYTES / TYPE_BYTES(A_TYPE)));
    }
}

/* Rows past the end keep what the stage held before, which reaches only sums that are not stored. */
FN void copy_rows(const problem *p, tma_operand of, const copied_rows *rows, u32 stage, int k) {
    const u32 along = own_piece() * PIECE_BYTES;
    const int col = k + along / TYPE_BYTES(A_TYPE);
    const u32 box = stage + of.offset + along / of.width * of.lines * of.width;
    const u32 own = own_copied_row() * of.width + along % of.width;
    const GLOBAL u8 *from = p->data[SLOT_A] + (i64)col * TYPE_BYTES(A_TYPE);
    UNROLLED(i, SWEEPS) {
        if (i * SWEEP_ROWS < rows->left)
            copy_async(box + swizzled_sum(own, i * SWEEP_ROWS * of.width, 0, 0, of.width),
                       from + (i64)rows->starts[i] * PIECE_BYTES, PIECE_BYTES, col < p->shape->k);
    }
}
