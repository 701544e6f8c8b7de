/* What the host tells tiled_forward.c and tiled_backward.c, beside the ATTENTION_CONTRACT. */
#pragma once
#include "shared/contract.h"
#include "shared/stage.h"

/* How a feed's elements reach shared memory. The first two move 16 bytes at a time, and hide the wait. */
enum { BY_COPIES, BY_REGISTERS, AT_FETCH };

/* A tensor, and the stage that holds one of its heads at several positions, a line for each. */
typedef struct feed {
    int slot, type;
    int size, padded; /* the elements of a head, and of a line, which goes on with zeros */
    int lines;
    int vector, way;  /* the elements in one load; BY_COPIES or another */
    int start, pitch; /* bytes to the stage from the arena, and from line to line. Its type is q's */
} feed;

/* A feed's threads take 128 bytes of a line side by side, or all of a shorter one. */
FN int threads_on_line(feed of, int threads) {
    int count = 1;
    UNROLLED(i, 7) {
        const int taken = count * of.vector;
        if (count < threads && taken < of.padded && taken * TYPE_BYTES(of.type) < 128) count *= 2;
    }
    return count;
}

/* One thread's loads: the lines that it has a share of, and its vectors in each. */
FN int loads_down(feed of, int threads) {
    return (of.lines * threads_on_line(of, threads) + threads - 1) / threads;
}
FN int loads_along(feed of, int threads) {
    return (of.padded / of.vector + threads_on_line(of, threads) - 1) / threads_on_line(of, threads);
}

/* clang-format off */
#define TILED_ATTENTION_CONTRACT(X)                                                                          \
    X(NUMBER, WARPS_M)  /* each has its own rows of the tile */                                              \
    X(NUMBER, WARPS_N)  /* forward, so many make the same scores, and each its own columns of the result */  \
    X(NUMBER, RESIDENT) /* the blocks that must fit one processor's registers */                             \
    X(NUMBER, USES_MMA) X(NUMBER, MATRIX_M) X(NUMBER, MATRIX_N) X(NUMBER, MATRIX_K) /* as in tiled/ */       \
    X(NUMBER, IS_COMPACT) /* loops stay rolled where they can, for a compiler that is slow */                \
    X(NUMBER, RUN_STEPS)  /* unless 0, each run of so many steps is summed from zero */                      \
    /* Feeds. A block keeps the tile's lines of q or k, and walks along the other. The second of each pair   \
     * is dy or v; the forward pass keeps no second. */                                                      \
    X(CODE, KEPT) X(CODE, KEPT_SECOND) X(CODE, WALKED) X(CODE, WALKED_SECOND)                                \
    X(NUMBER, MOST_HELD) /* the loads of one thread, for any feed that goes BY_REGISTERS */                  \
    /* A block's columns of the outputs that are shaped like the first feeds and like the second, and the    \
     * elements in one store. If they are not all, block_id(1) says which. */                                \
    X(NUMBER, COLS) X(NUMBER, SECOND_COLS) X(NUMBER, OUT_VECTOR) X(NUMBER, SECOND_OUT_VECTOR)                \
    /* The arena, in bytes: the stages, the warps' spare memory, and with OWNS_KEYS a step's row terms. At   \
     * the end the tile's sums take their place. */                                                          \
    X(NUMBER, SPARE_START) X(NUMBER, TERMS_START) X(NUMBER, SUMS_PITCH) X(NUMBER, SHARED_BYTES)
/* clang-format on */
