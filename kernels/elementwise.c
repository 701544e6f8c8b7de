/* out = epilogue(A), where A may come in slices to be added in order. This one kernel
 * repacks operands, applies prologues and adds up a split-K product. A block is THREADS / LANES rows of LANES
 * vectors, REPEATS times. */
#include "elementwise_contract.h"
#include "epilogue.h"
#include "quantized_view.h"
#include "schedule.h"

ELEMENTWISE_CONTRACT(CHECK_DEFINED)
enum { ROWS = THREADS / LANES };

#if WRITES_PARTS
#include "parts.h"
#define finish_run finish_in_parts
#endif

/* A thread's rows are in runs of A_ROWS neighbours. */
FN int own_row(int i) { return (thread_id() / LANES + i / A_ROWS * ROWS) * A_ROWS + i % A_ROWS; }

/* Decodes `count` elements along the packed side. Past n's edge it reads column 0, whose results are not
 * stored: a branch would make each row wait for the one before it. */
FN void read_packed(const problem *p, int batch, int row, int col, int count, f32 *values) {
    decode_operand(p, SLOT_A, batch, row, col < p->shape->n ? col : 0, count, values);
}

/* Where A lies down its columns, a thread loads a vector from each, and so transposes them in registers. */
FN void read_columns(const problem *p, int batch, int row, int col, sum values[A_ROWS][OUT_VECTOR]) {
    const i64 top = batch_offset(p, SLOT_A, batch) + row_offset(p, SLOT_A, A_FORM, row);
    UNROLLED(e, OUT_VECTOR) {
#if A_FORM & IS_PACKED
        f32 column[A_ROWS];
        read_packed(p, batch, row, col + e, A_ROWS, column);
        UNROLLED(i, A_ROWS) values[i][e] = column[i];
        continue;
#endif
        const i64 offset = top + col_offset(p, SLOT_A, A_FORM, col + e);
        u32 words[WORDS(A_TYPE, A_ROWS)] = {0};
        if (col + e < p->shape->n)
            load_global(words, p->data[SLOT_A] + offset * TYPE_BYTES(A_TYPE), A_ROWS * TYPE_BYTES(A_TYPE));
        UNROLLED(i, A_ROWS) values[i][e] = decode_sum(A_TYPE, get_code(words, A_TYPE, i));
    }
}

/* Only the load depends on `exists`. In a branch with it, decoding would hold up the next slice's load. */
FN void read_run(const problem *p, const GLOBAL u8 *slice_data, bool exists, int batch, int row, int col,
                 sum *values) {
    const place line = row_place(p, SLOT_A, A_FORM, row);
    UNROLLED(vector, OUT_VECTOR / A_VECTOR) {
        const int first = col + vector * A_VECTOR;
#if A_FORM & IS_PACKED
        read_packed(p, batch, row, first, A_VECTOR, values + vector * A_VECTOR);
        continue;
#endif
        const place at = col_place(p, SLOT_A, A_FORM, first);
        const i64 offset = batch_offset(p, SLOT_A, batch) + line.offset + at.offset;
        u32 words[WORDS(A_TYPE, A_VECTOR)] = {0};
        if (exists && first < p->shape->n && is_in_image(p, SLOT_A, line, at))
            load_global(words, slice_data + offset * TYPE_BYTES(A_TYPE), A_VECTOR * TYPE_BYTES(A_TYPE));
        UNROLLED(e, A_VECTOR) values[vector * A_VECTOR + e] = decode_sum(A_TYPE, get_code(words, A_TYPE, e));
    }
}

/* Slices are read several at a time, so that their latencies overlap. */
FN void add_slices(const problem *p, elementwise_arguments a, int batch, int row, int col, sum *sums) {
    enum { AT_ONCE = SLICES ? SLICES : 1 };
    const GLOBAL u8 *slice_data = p->data[SLOT_A];
    for (int first = 0; first < (int)a.slices; first += AT_ONCE) {
        sum values[AT_ONCE][OUT_VECTOR] = {{0}};
        UNROLLED(i, AT_ONCE) {
            read_run(p, slice_data, first + i < (int)a.slices, batch, row, col, values[i]);
            slice_data += a.slice_stride * TYPE_BYTES(A_TYPE);
        }
        UNROLLED(i, AT_ONCE) {
            if (first + i < (int)a.slices)
                UNROLLED(e, OUT_VECTOR) sums[e] = first + i ? add_sums(sums[e], values[i][e]) : values[i][e];
        }
    }
}

KERNEL(THREADS, 2) elementwise(PROBLEM_PARAMETERS, UNIFORM elementwise_arguments own) {
    OPEN_PROBLEM(p);
    const tile at = tile_at(p, block_id(0), ROWS * REPEATS, LANES * OUT_VECTOR);
    const int col = at.col + thread_id() % LANES * OUT_VECTOR;
    start_pass(p);

    sum sums[REPEATS][OUT_VECTOR] = {{0}};
    UNROLLED(run, SLICES ? REPEATS / A_ROWS : 0) {
        const int i = run * A_ROWS, row = smaller(at.row + own_row(i), shape.m - A_ROWS);
        if (A_ROWS > 1) read_columns(p, at.batch, row, col, sums + i);
        if (A_ROWS == 1 && SLICES == 1) read_run(p, p->data[SLOT_A], true, at.batch, row, col, sums[i]);
        if (SLICES > 1) add_slices(p, own, at.batch, row, col, sums[i]);
    }
    UNROLLED(i, REPEATS) finish_run(p, at.batch, at.row + own_row(i), col, sums[i]);
    end_pass(p);
}
