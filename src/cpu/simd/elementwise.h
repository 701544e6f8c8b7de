/* The loops over rectangles of elements that packing and epilogues are made of. */
#pragma once
#include <math.h>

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
    unsigned repeats; /* bit i: a row of from[i] is one element. See tw_can_repeat(). */
} tw_operands;

static inline bool tw_can_repeat(tw_op op, tw_type type) {
    return (type == TW_F32 && op >= TW_OP_DIVIDE && op <= TW_OP_MAX) ||
           (type == TW_I64 && (op == TW_OP_ADD || op == TW_OP_SUBTRACT || tw_op_compares(op)));
}

/* What a reduction has made of a row so far. */
typedef union tw_total {
    double real;
    int64_t integer;
} tw_total;

enum { TW_SUMMED_RUN = 512 };      /* terms that are added in their own type, before they join a total */
enum { TW_MOST_LANE_BYTES = 256 }; /* of one row's lanes */

/* A patch of columns `first` and on, of rows that have `end`. Its lines are the rows, and then start at a
 * multiple of TW_SUMMED_RUN, or with `is_down` they are the columns. */
typedef struct tw_reduction {
    tw_rows terms;
    int64_t lines, length, first, end;
    tw_total *totals; /* by row */
    int64_t *indices; /* the columns of the best */
    bool is_down;
    char *lanes; /* carry a sum down from one patch to the next, for a multiple of 16 rows */
} tw_reduction;

static inline bool tw_op_sums(tw_op op) { return op == TW_OP_SUM || op == TW_OP_MEAN; }
static inline bool tw_op_seeks_least(tw_op op) { return op == TW_OP_AMIN || op == TW_OP_ARGMIN; }
/* Whether `x` displaces an earlier best. A NaN beats all but another. */
static inline bool tw_beats(bool is_least, double x, double best) {
    return (isnan(best) == 0) & ((is_least ? x >= best : x <= best) == 0);
}

/* Arithmetic in f32 on one running value, which each link loads, combines with another, or stores. */
typedef enum tw_verb {
    TW_LOAD,
    TW_ADD,
    TW_SUBTRACT,
    TW_SUBTRACT_FROM,
    TW_MULTIPLY,
    TW_DIVIDE,
    TW_DIVIDE_INTO,
    TW_STORE
} tw_verb;
typedef enum tw_source {
    TW_FROM_F32,
    TW_FROM_BF16,
    TW_FROM_F16,
    TW_REPEATED,
    TW_ITSELF,
    TW_SOURCES
} tw_source;

typedef struct tw_link {
    int code; /* its verb times TW_SOURCES, plus its source */
    tw_rows rows;
} tw_link;

enum { TW_MOST_LINKS = 32 };

typedef struct tw_chain {
    int count;
    tw_total *totals; /* if not NULL, each line's last values are summed into one, as by reduce() */
    tw_link links[TW_MOST_LINKS]; /* the first is the only load */
} tw_chain;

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
    /* `type` is that of the terms. */
    void (*reduce)(tw_op op, tw_type type, const tw_reduction *patch);
    void (*follow_chain)(const tw_chain *chain, int64_t lines, int64_t length);
} tw_elementwise;
