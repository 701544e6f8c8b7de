/* What the host tells elementwise.c. */
#pragma once
#include "shared/contract.h"

/* clang-format off */
#define ELEMENTWISE_CONTRACT(X)                                                           \
    X(NUMBER, THREADS)                                                                    \
    X(NUMBER, LANES)        /* the threads along a row, each with OUT_VECTOR columns */   \
    X(NUMBER, REPEATS)      /* the rows that one thread takes */                          \
    X(NUMBER, A_VECTOR)     /* the columns in one load */                                 \
    X(NUMBER, A_ROWS)       /* or else the rows in one */                                 \
    X(NUMBER, WRITES_PARTS) /* the output is written as parts: see parts.h */             \
    X(NUMBER, SLICES)       /* A is the sum of no slice, of one, or of several, read this many at once */
/* clang-format on */

/* A row that is split holds SPLIT_PARTS parts side by side, each padded with zeros to a multiple of
 * PART_UNIT. */
enum { SPLIT_PARTS = 3, PART_UNIT = 32 };

typedef struct elementwise_arguments {
    i64 slices, slice_stride; /* A is the sum of this many views, this many elements apart */
} elementwise_arguments;
