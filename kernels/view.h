/* From coordinates to global memory. */
#pragma once
#include "problem.h"

PROBLEM_CONTRACT(CHECK_DEFINED)

/* Those that share a side of a tile equally: an operand, and any gate. Only specialized.c can gate A. */
#define OPERANDS_IN(slot) (GATE_SLOT && (slot) == GATED_SLOT ? 2 : 1)
#define A_OPERANDS OPERANDS_IN(SLOT_A)
#define B_OPERANDS OPERANDS_IN(SLOT_B)

/* With `is_gate`, the same problem with the gate in its operand's place. */
FN problem with_gate(const problem *p, bool is_gate) {
    problem made = *p;
    if (GATE_SLOT) made.data[GATED_SLOT] = is_gate ? p->data[GATE_SLOT] : p->data[GATED_SLOT];
    return made;
}

/* Splits `index` into its digits: a coordinate along each of `count` axes, the fastest first. Only axes with
 * a bit in `used` take part, and the last of those takes all that is left. */
FN void split_index(u32 index, const divisor *axes, int count, int used, int *digits) {
    UNROLLED(i, count) {
        const u32 rest = !(used >> i & 1) ? index : used >> (i + 1) ? quotient(index, axes[i]) : 0;
        digits[i] = used >> i & 1 ? index - rest * axes[i].value : 0;
        index = rest;
    }
}

FN void batch_digits(const problem *p, int batch, int digits[3]) {
    split_index(batch, p->shape->batch_axes, 3, (1 << BATCH_RANK) - 1, digits);
}
FN void m_digits(const problem *p, int m, int digits[5]) {
    split_index(m, p->shape->m_axes, 5, M_AXES, digits);
}
FN void k_digits(const problem *p, int k, int digits[5]) {
    split_index(k, p->shape->k_axes, 5, K_AXES, digits);
}

FN i64 dot_strides(const int *digits, const i64 *strides, int count) {
    i64 offset = 0;
    UNROLLED(i, count) offset += digits[i] * strides[i];
    return offset;
}

/* An element's offset is the sum of these three. */
FN i64 batch_offset(const problem *p, int slot, int batch) {
    int digits[3];
    batch_digits(p, batch, digits);
    return dot_strides(digits, p->shape->views[slot].batch, 3);
}

/* The row or term that is at a position among `count` sorted ones. Past the last, it is the last again. */
FN int in_order(const problem *p, int position, int count) {
    return ((const GLOBAL i32 *)p->data[GROUPS_SLOT])[smaller(position, count - 1)];
}

FN i64 row_offset(const problem *p, int slot, int form, int row) {
    if (form & ORDERED_ROWS) row = in_order(p, row, p->shape->m);
    const i64 *strides = p->shape->views[slot].row;
    if (!(form & NESTED_ROWS)) return form & SAME_ROWS ? 0 : form & UNIT_ROWS ? row : row * strides[0];
    int digits[5];
    m_digits(p, row, digits);
    return dot_strides(digits, strides, 5);
}

FN i64 col_offset(const problem *p, int slot, int form, int col) {
    if (form & ORDERED_COLS) col = in_order(p, col, p->shape->k);
    const i64 *strides = p->shape->views[slot].col;
    if (!(form & NESTED_COLS)) return form & SAME_COLS ? 0 : form & UNIT_COLS ? col : col * strides[0];
    int digits[5];
    k_digits(p, col, digits);
    return dot_strides(digits, strides, 5);
}

/* One row's or one column's share of an operand's offset, and of its position in the image if it has a
 * window. A loader finds each once, and then pairs them. */
typedef struct place {
    i64 offset;
    int position[3];
} place;

FN place row_place(const problem *p, int slot, int form, int row) {
    place at = {row_offset(p, slot, form, row), {0, 0, 0}};
    int digits[5];
    m_digits(p, row, digits);
    UNROLLED(i, slot == SLOT_A ? WINDOW_RANK : 0) {
        at.position[i] = p->shape->windows[i].start + digits[i + 1] * p->shape->windows[i].m_step;
        at.offset += at.position[i] * p->shape->windows[i].stride;
    }
    return at;
}

FN place col_place(const problem *p, int slot, int form, int col) {
    place at = {col_offset(p, slot, form, col), {0, 0, 0}};
    int digits[5];
    k_digits(p, col, digits);
    UNROLLED(i, slot == SLOT_A ? WINDOW_RANK : 0) {
        at.position[i] = digits[i + 1] * p->shape->windows[i].k_step;
        at.offset += at.position[i] * p->shape->windows[i].stride;
    }
    return at;
}

/* False where the element is the window's padding. The caller checks the row and the column themselves. */
FN bool is_in_image(const problem *p, int slot, place row, place col) {
    bool inside = true;
    UNROLLED(i, slot == SLOT_A ? WINDOW_RANK : 0) {
        inside &= (u32)(row.position[i] + col.position[i]) < (u32)p->shape->windows[i].size;
    }
    return inside;
}
