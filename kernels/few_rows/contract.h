/* What the host tells few_rows.c. */
#pragma once
#include "shared/contract.h"

/* clang-format off */
#define FEW_ROWS_CONTRACT(X)                                                                                 \
    X(NUMBER, ROWS) X(NUMBER, COLS) X(NUMBER, DEPTH) /* a thread's sums, and its share of k in a step */     \
    X(NUMBER, N_LANES) X(NUMBER, K_LANES)            /* the grid of a block's threads */                     \
    X(NUMBER, NEIGHBOURS) /* the consecutive threads that lie along n, and so read the same of A */          \
    X(NUMBER, RESIDENT)   /* the blocks that must fit one processor's registers */                           \
    X(NUMBER, IN_RUNS)    /* see take_run() in schedule.h */                                                 \
    X(NUMBER, PREFETCHES) /* a step's loads start before the step before it is multiplied */                 \
    X(NUMBER, A_VECTOR)   /* the elements in one load of A, along k */                                       \
    X(NUMBER, B_ALONG_K)  /* a load of B runs along k, and not along n */                                    \
    X(CODE, N_DEAL) X(CODE, K_DEAL) /* see `deal` in weights.h */                                            \
    X(NUMBER, B_VECTOR)   /* the elements in one load of B */                                                \
    X(NUMBER, B_GROUPS)   /* if it is quantized: their groups, each with a scale, */                         \
    X(NUMBER, B_ALIGNMENT) /* and the bytes that their codes are aligned to */                               \
    X(NUMBER, ROUNDS_MINS) /* its mins may be rounded: see folds_zero() in weights.h */                      \
    /* The arena holds any table of levels; and a step of A, then every thread's sums in its place. */       \
    X(NUMBER, PIECE_GAP) X(NUMBER, SUM_PITCH)       /* in elements */                                        \
    X(NUMBER, LEVEL_BYTES) X(NUMBER, SHARED_BYTES)  /* in bytes */
/* clang-format on */

enum { TABLED_LEVELS = 16 };
