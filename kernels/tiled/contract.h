/* What the host tells tiled.c. */
#pragma once
#include "shared/contract.h"

/* clang-format off */
#define TILED_CONTRACT(X)                                                                                    \
    X(NUMBER, BLOCK_M) X(NUMBER, BLOCK_N) X(NUMBER, BLOCK_K) /* a block's tile, and the k of one stage */    \
    X(NUMBER, WARPS_M) X(NUMBER, WARPS_N)                    /* the grid of warps that share the tile */     \
    X(NUMBER, RESIDENT)       /* the blocks that must fit one processor's registers */                       \
    X(NUMBER, USES_MMA)       /* the unit is tile/mma.h */                                                   \
    X(NUMBER, MATRIX_M) X(NUMBER, MATRIX_N) X(NUMBER, MATRIX_K) /* unless 0, it is tile/matrix.h */          \
    X(NUMBER, IN_RUNS)        /* see take_run() in schedule.h */                                             \
    X(NUMBER, HAS_EXACT_SUMS) /* see tile/fma.h */                                                           \
    X(NUMBER, OUT_ALONG_M)    /* neighbours in the output's memory differ in their row */                    \
    X(NUMBER, BIAS_SLOT)      /* an input that is the same in every row, or 0 */                             \
    /* Each operand: see `tile_operand` in tile/tile.h, and `supply` in loader.h. */                         \
    X(TYPE, A_STAGE_TYPE) X(CODE, A_STAGE_MAP) X(NUMBER, A_STAGE_STRIDE) X(NUMBER, A_IS_U64)                 \
    X(TYPE, B_STAGE_TYPE) X(CODE, B_STAGE_MAP) X(NUMBER, B_STAGE_STRIDE) X(NUMBER, B_IS_U64)                 \
    X(NUMBER, A_STAGES) X(NUMBER, A_VECTOR) X(NUMBER, A_ALONG_K) X(NUMBER, A_IS_ASYNC)                       \
    X(NUMBER, B_STAGES) X(NUMBER, B_VECTOR) X(NUMBER, B_ALONG_K) X(NUMBER, B_IS_ASYNC)                       \
    X(NUMBER, MOST_LOADS) X(NUMBER, MOST_LOAD_WORDS) /* a thread's loads for a stage, and the words of one */\
    /* The arena, in bytes. It holds A's ring and B's, then strips of sums in their place; and the bias. */  \
    X(NUMBER, B_START) X(NUMBER, STRIP_PITCH) X(NUMBER, BIAS_START) X(NUMBER, SHARED_BYTES)
/* clang-format on */
