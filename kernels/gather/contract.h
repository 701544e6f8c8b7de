/* What the host tells the kernels that take and put rows. */
#pragma once
#include "shared/geometry.h"

/* How a put learns that a later index is the same. */
#define BY_SCANNING 1 /* a row's threads read all the later ones */
#define BY_HASHING 2  /* claim_rows.c has left the last of each in a hash table, which is `out2` */

/* clang-format off */
#define MOVE_ROWS_CONTRACT(X)                                                           \
    X(NUMBER, THREADS)                                                                  \
    X(NUMBER, SHARED_BYTES)                                                             \
    X(NUMBER, LANES)      /* the threads along a row */                                 \
    X(NUMBER, REPEATS)    /* the vectors of OUT_VECTOR columns that each moves */       \
    X(NUMBER, PUTS)       /* `out` is the table; otherwise A is */                      \
    X(NUMBER, FINDS_LAST) /* one of the ways above, or 0 if no two indices can meet */

#define CLAIM_ROWS_CONTRACT(X)                                                          \
    X(NUMBER, THREADS)                                                                  \
    X(NUMBER, CLEARS)     /* this pass only empties the hash table */
/* clang-format on */

typedef struct gather_arguments {
    i64 n, table_rows, table_stride;
    divisor pieces;  /* the blocks along a row, which take its pieces in turn */
    divisor parts;   /* in a put, the neighbours along m that one index places */
    i32 indices;     /* m / parts */
    i32 bucket_bits; /* the hash table has 2 to this power, which is at least twice the indices */
} gather_arguments;
