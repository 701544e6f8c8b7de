/* From sums to stored outputs. A run is OUT_VECTOR neighbours in a row, which one store writes. */
#pragma once
#include "shared/functions.h"
#include "sums.h"
#include "view.h"

#define OUTPUTS (OUT2_TYPE == NONE ? 1 : 2)
#define TYPE_OF_OUTPUT(output) ((output) ? OUT2_TYPE : OUT_TYPE)
#define FORM_OF_OUTPUT(output) ((output) ? OUT2_FORM : OUT_FORM)

/* The codes of one element's inputs, by slot. */
typedef struct inputs {
    u64 codes[SLOTS];
} inputs;

/* Defines name(), which makes `count` elements of `words`, from i on, of one or two sums at (m, n). Two
 * values of type f32 (4 bytes that can hold 0.5) become a pair of 16-bit floats in one instruction. */
#define DEFINE_OUTPUT(name, type, value, fn, statements)                                                     \
    fn value name##_value(sum acc, int m, int n, const u64 *in) {                                            \
        const i64 row = SWAPPED ? n : m, col = SWAPPED ? m : n;                                              \
        statements                                                                                           \
    }                                                                                                        \
    FN void name(u32 *words, int i, int count, const sum *sums, int m, int n, const inputs *in) {            \
        value values[2] = {0, 0};                                                                            \
        UNROLLED(e, count) values[e] = name##_value(sums[e], m, n + e, in[e].codes);                         \
        if (count == 2 && (type == F16 || type == BF16) && sizeof(value) == 4 && (value)0.5f != 0)           \
            words[i / 2] = encode_pair(type, (f32)values[0], (f32)values[1]);                                \
        else                                                                                                 \
            UNROLLED(e, count) put_code(words, type, i + e, PASTE(encode_, value)(type, values[e]));         \
    }

DEFINE_OUTPUT(put_out, OUT_TYPE, OUT_VALUE, OUT_FN, OUT_EXPRESSION)
#if OUT2_TYPE != NONE
DEFINE_OUTPUT(put_out2, OUT2_TYPE, OUT2_VALUE, OUT2_FN, OUT2_EXPRESSION)
#else
#define put_out2 put_out
#endif

/* Where a run of `count` columns of an input starts. One past the edge reads the last run instead,
 * which is safe, and its result is never stored. */
FN const GLOBAL u8 *input_address(const problem *p, int slot, int type, int form, int batch, int row, int col,
                                  int count) {
    return p->data[slot] + TYPE_BYTES(type) * (batch_offset(p, slot, batch) +
                                               row_offset(p, slot, form, smaller(row, p->shape->m - 1)) +
                                               col_offset(p, slot, form, smaller(col, p->shape->n - count)));
}

FN u64 read_input(const problem *p, int slot, int type, int form, int batch, int row, int col) {
    if (form & IS_SCALAR) return p->shape->views[slot].start;
    return load_code(type, input_address(p, slot, type, form, batch, row, col, 1), 0);
}

/* Reads one input of `count` elements, from a column that is a multiple of that power of two. */
FN void read_inputs(const problem *p, int slot, int type, int form, int batch, int row, int col, int count,
                    inputs *in) {
    if (form & IN_VECTORS && count <= OUT_VECTOR) {
        u32 words[MOST_WORDS(OUT_VECTOR)];
        load_global(words, input_address(p, slot, type, form, batch, row, col, count),
                    count * TYPE_BYTES(type));
        UNROLLED(e, count) in[e].codes[slot] = get_code(words, type, e);
    } else {
        UNROLLED(e, count) in[e].codes[slot] = read_input(p, slot, type, form, batch, row, col + e);
    }
}

/* The gate's sums are an input that lies in no memory. */
FN void give_gates(inputs *in, const sum *gates, int count) {
    UNROLLED(e, GATE_SLOT ? count : 0) in[e].codes[GATE_SUMS] = encode_sum(SUM_TYPE, gates[e]);
}

FN GLOBAL u8 *output_address(const problem *p, int output, int batch, int row, int col) {
    const int slot = SLOT_OUT + output, form = FORM_OF_OUTPUT(output);
    return p->data[slot] + TYPE_BYTES(TYPE_OF_OUTPUT(output)) *
                               (batch_offset(p, slot, batch) + row_offset(p, slot, form, row) +
                                col_offset(p, slot, form, col));
}

/* Applies the epilogues to the OUT_VECTOR sums from (row, col) on, and stores them. */
FN void store_run(const problem *p, int batch, int row, int col, const sum *sums, const inputs *in) {
    UNROLLED(output, OUTPUTS) {
        u32 words[MOST_WORDS(OUT_VECTOR)];
        UNROLLED(pair, (OUT_VECTOR + 1) / 2) {
            const int e = 2 * pair, count = OUT_VECTOR == 1 ? 1 : 2;
            if (output == 0) put_out(words, e, count, sums + e, row, col + e, in + e);
            if (output == 1) put_out2(words, e, count, sums + e, row, col + e, in + e);
        }
        UNROLLED(word, OUT_FORM & IS_PADDED ? WORDS(OUT_TYPE, OUT_VECTOR) : 0) { /* zeros past the edge */
            const int kept = smaller(p->shape->n - col, OUT_VECTOR) * TYPE_BYTES(OUT_TYPE) - 4 * word;
            if (kept < 4) words[word] &= kept > 0 ? (1u << 8 * kept) - 1 : 0;
        }
        store_global(output_address(p, output, batch, row, col), words,
                     OUT_VECTOR * TYPE_BYTES(TYPE_OF_OUTPUT(output)));
    }
}

#define READ_RUN(slot, type, form) read_inputs(p, slot, type, form, batch, row, col, OUT_VECTOR, in);

/* The same with inputs read from memory. */
FN void finish_inner_run(const problem *p, int batch, int row, int col, const sum *sums) {
    inputs in[OUT_VECTOR];
    INPUTS(READ_RUN)
    store_run(p, batch, row, col, sums, in);
}

/* The same, unless the run is past the edge. */
FN void finish_run(const problem *p, int batch, int row, int col, const sum *sums) {
    if (row < p->shape->m && col < p->shape->n) finish_inner_run(p, batch, row, col, sums);
}
