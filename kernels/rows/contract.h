/* What the host tells rows.c.
 *
 * A row is cut into segments, and a segment into steps. A step is HELD vectors for each of LANES lanes, dealt
 * out in turn. A lane adds up its own elements in order, and then lanes, and last segments, are added in
 * pairs. All of that follows from the row's length, the expression and the types, so a sum's order does too.
 * Which thread plays which lanes, and how they meet, changes no bit. */
#pragma once
#include "shared/geometry.h"

/* clang-format off */
#define ROWS_CONTRACT(X)                                                                                     \
    X(NUMBER, VECTOR) X(NUMBER, HELD) X(NUMBER, LANES) /* VECTOR divides the length */                       \
    X(CODE, COLUMN)          /* the integer that counts along a row */                                       \
    X(NUMBER, THREADS) X(NUMBER, RESIDENT)                                                                   \
    X(NUMBER, TEAM)          /* the threads on one row's segment, each of which plays LANES / TEAM lanes */  \
    X(NUMBER, ROWS_ARE_FAST) /* neighbouring threads take neighbouring rows */                               \
    X(NUMBER, CLUSTER)       /* the segments that meet in shared memory: all, or 1 */                        \
    /* A launch folds the rounds before FIRST_ROUND from scratch, and makes those up to LAST_ROUND. Round    \
     * ROUNDS is the outputs. */                                                                             \
    X(NUMBER, ROUNDS) X(NUMBER, FIRST_ROUND) X(NUMBER, LAST_ROUND)                                           \
    X(NUMBER, EARLY)         /* a bit for each slot of which a whole step is loaded at once */               \
    X(NUMBER, IS_HELD)       /* there is one step, which stays in registers */                               \
    X(NUMBER, STAYS_PACKED)  /* it is decoded again in each round, for want of registers */                  \
    X(NUMBER, REDUCTION_COUNT)                                                                               \
    X(LIST, REDUCTIONS)      /* X(number, round, kind, type of the terms) */                                 \
    X(LIST, READS)           /* X(slot, type, form, elements in one load) */                                 \
    X(LIST, WRITES)          /* X(output, type, its value's type, whether it varies, elements in a store) */ \
    X(CODE, TERMS)           /* statements: see find_terms() */                                              \
    X(NUMBER, SHARED_BYTES)  /* a partial for each thread, and then for each reduction */
/* clang-format on */

enum {
    SUM_OF_TERMS,
    MEAN_OF_TERMS,
    LARGEST_TERM,
    SMALLEST_TERM,
    INDEX_OF_LARGEST,
    INDEX_OF_SMALLEST
}; /* as in tw_op */
enum { PARTIAL_BYTES = 16 };

typedef struct rows_arguments {
    i64 length;
    divisor segments;
    i32 blocks_on_row; /* those segments that have a block: all, or 1 where only folding is left */
    i32 steps;
    u32 zeros[4]; /* one for each round, which no compiler can know to be the same */
} rows_arguments;
