/* TMA can neither follow an order nor stop at a group's end. So there the producer's COPIERS threads bring an
 * operand into a stage by asynchronous copies, laid out as TMA would have left it. Its lines are rows of A,
 * or with groups along k the terms of A and of B. */
#pragma once
#include "groups/tiles.h"
#include "hopper/contract.h"
#include "hopper/loader_tma.h"
#include "shared/stage.h"

enum { COPIES_TERMS = GROUPING == BY_TERMS, COPIED_OPERANDS = !COPIERS ? 0 : COPIES_TERMS ? 2 : 1 };
enum {
    MOST_SWEEPS =
        !COPIERS ? 1 : ((COPIES_TERMS ? BLOCK_K : BLOCK_M) * WIDEST_SWIZZLE / PIECE_BYTES - 1) / COPIERS + 1
};

/* In a sweep each thread copies one piece of each box, and neighbouring threads those of one line. */
FN u32 line_pieces(tma_operand of) { return of.width / PIECE_BYTES; }
FN int sweep_lines(tma_operand of) { return COPIERS ? COPIERS / line_pieces(of) : 1; }
FN int sweeps_of(tma_operand of) { return (of.lines - 1) / sweep_lines(of) + 1; }
FN int own_line(tma_operand of) { return (u32)thread_id() / line_pieces(of) % sweep_lines(of); }

typedef struct copied_lines {
    i32 starts[MOST_SWEEPS]; /* in pieces, from the operand's first element */
    int left;                /* the lines from the thread's first to the group's end */
} copied_lines;

FN void find_lines(const problem *p, tma_operand of, int first, int end, copied_lines *lines) {
    const int form = of.slot == SLOT_A ? A_FORM : B_FORM, own = first + own_line(of);
    lines->left = smaller(end - first, of.lines) - own_line(of);
    UNROLLED(i, sweeps_of(of)) {
        const int line = own + i * sweep_lines(of);
        const i64 offset =
            COPIES_TERMS ? col_offset(p, of.slot, form, line) : row_offset(p, of.slot, form, line);
        lines->starts[i] = (i32)((u64)offset / (PIECE_BYTES / TYPE_BYTES(of.type)));
    }
}

/* Copies the lines from their element `first` on, with zeros from `length` on. Terms past the group's end are
 * zeros too. Rows past it keep what the stage held, which reaches only sums that are not stored. */
FN void copy_lines(const problem *p, tma_operand of, const copied_lines *lines, u32 stage, int first,
                   int length) {
    const u32 along = (u32)thread_id() % line_pieces(of) * PIECE_BYTES, own = own_line(of) * of.width + along;
    const int element = first + along / TYPE_BYTES(of.type);
    const GLOBAL u8 *from = p->data[of.slot] + (i64)element * TYPE_BYTES(of.type);
    UNROLLED(i, sweeps_of(of)) {
        const int line = i * sweep_lines(of);
        const bool exists = line < lines->left;
        const bool is_in_box = line + sweep_lines(of) <= of.lines || line + own_line(of) < of.lines;
        const u32 to = stage + of.offset + swizzled_sum(own, line * of.width, 0, 0, of.width);
        UNROLLED(box, of.boxes) {
            const bool is_inside = element < length - box * line_elements(of);
            copy_piece_if(COPIES_TERMS ? is_in_box : exists, to + box * of.lines * of.width,
                          from + (i64)lines->starts[i] * PIECE_BYTES + box * of.width,
                          COPIES_TERMS ? is_inside & exists : is_inside);
        }
    }
}
