/* A quantized argument: matrices along its last two axes. Its scheme is a constant, so the decoder folds. */
#pragma once
#include "shared/quantized.h"
#include "user.h"

typedef struct tw_quantized {
    GLOBAL u8 *data; /* these are as in a tensor of bytes, but for the last two strides */
    int type, rank;
    i64 shape[_RANK_LIMIT], strides[_RANK_LIMIT];
    tw_scheme scheme;
    bool is_transposed; /* it is packed along the axis before its last */
} tw_quantized;

FN quantized tw_stored_matrix(tw_quantized q, i64 offset) {
    const int rows = (int)q.shape[q.rank - 2], cols = (int)q.shape[q.rank - 1];
    return open_quantized(q.scheme, q.data + offset, q.is_transposed ? cols : rows,
                          q.is_transposed ? rows : cols);
}

FN f32 tw_load_quantized(tw_quantized q, i64 offset, int row, int col) {
    f32 value;
    decode_run(tw_stored_matrix(q, offset), q.is_transposed ? col : row, q.is_transposed ? row : col, 1,
               &value);
    return value;
}

/* Along the packed axis, up to 8 elements share the reading of their scale. */
FN void tw_load_quantized_vector(tw_quantized q, i64 offset, int row, int vector, f32 *values, int count) {
    const int run = q.is_transposed ? 1 : count % 8 ? count & -count : 8, cols = (int)q.shape[q.rank - 1];
    UNROLLED(i, count / run) {
        const int col = vector * count + i * run, start = col < cols ? col : 0;
        if (run == 1)
            values[i] = tw_load_quantized(q, offset, row, start);
        else
            decode_run(tw_stored_matrix(q, offset), row, start, run, values + i * run);
        UNROLLED(e, run) values[i * run + e] = col + e < cols ? values[i * run + e] : 0;
    }
}

/* From here on, the name is the language's. */
#define quantized tw_quantized
