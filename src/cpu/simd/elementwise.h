/* The loops over rectangles of elements that packing and epilogues are made of. */
#pragma once
#include "expr/node.h"

/* Rows of contiguous bytes, `pitch` bytes apart. */
typedef struct tw_rows {
    char *data;
    int64_t pitch;
} tw_rows;

/* Reads `rows` x `cols` units of `size` bytes. */
typedef void tw_move(tw_rows to, tw_rows from, int64_t rows, int64_t cols, int64_t size);

/* Element (i, j) is rows[i] + cols[j] bytes from `data`. Neighbours in a row are mostly `step` bytes apart.
 */
typedef struct tw_listing {
    const char *data;
    const int32_t *rows, *cols;
    int64_t step;
} tw_listing;

enum { TW_COLLECT_SLACK = 64 };    /* bytes that collect() may read past an element, and write past a row */
enum { TW_MOST_COLLECTED = 2048 }; /* elements in a row */

static inline bool tw_can_collect(int64_t step, int64_t size) {
    return step == size || (step == 2 * size && (size == 2 || size == 4));
}

/* Those of one operation on `rows` x `cols` elements. A pitch may be 0, and `to` may be an argument. */
typedef struct tw_operands {
    tw_rows to, from[3];
    int64_t rows, cols;
} tw_operands;

typedef struct tw_elementwise {
    tw_move *copy;
    tw_move *transpose;  /* size is 4 or 8 */
    tw_move *interleave; /* size is 1 or 2: each 4 / size rows become one row of 4-byte words */
    /* Writes the rows in order, so that only the last one's slack is lost. */
    void (*collect)(tw_rows to, const tw_listing *from, int64_t rows, int64_t cols, int64_t size);
    /* `op` is TW_OP_NEGATE or a later one, and `type` is that of its last argument. */
    void (*operate)(tw_op op, tw_type type, const tw_operands *operands);
    /* From from[0] to `to`, which do not overlap unless they are the same. */
    void (*convert)(tw_type to_type, tw_type from_type, const tw_operands *operands);
} tw_elementwise;
