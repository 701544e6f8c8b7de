/* What the host tells the kernels of this folder. It has made the groups part of n. */
#pragma once
#include "shared/geometry.h"

/* clang-format off */
#define DIRECT_CONTRACT(X)                                                                                   \
    X(NUMBER, GROUP_INPUTS) X(NUMBER, GROUP_OUTPUTS) /* the channels of one group */                         \
    X(NUMBER, TAPS_X) X(NUMBER, STRIDE_X) X(NUMBER, DILATION_X)                                              \
    X(NUMBER, TAPS_Y) X(NUMBER, STRIDE_Y) X(NUMBER, DILATION_Y)                                              \
    /* A strided data gradient's pixels stand SPREAD apart, and a first tap falls SKIP before one. */        \
    X(NUMBER, SPREAD_X) X(NUMBER, SKIP_X) X(NUMBER, SPREAD_Y) X(NUMBER, SKIP_Y)                              \
    X(NUMBER, IS_GRADIENT) X(NUMBER, IN_RUNS) /* of the weights, so k is the pixels; see take_run() */       \
    X(NUMBER, CHANNELS_FIRST) /* neighbours in the image's memory are pixels, and not channels */            \
    X(NUMBER, BLOCK_WIDTH) X(NUMBER, BLOCK_HEIGHT) X(NUMBER, BLOCK_N) /* of a patch, or of a strip */        \
    X(NUMBER, THREAD_WIDTH) X(NUMBER, THREAD_N) /* a thread's pixels along x and outputs, except by mma */   \
    X(NUMBER, LEAD) /* the pixels from an aligned vector to a strip's first input */                         \
    X(NUMBER, BY_MMA) X(NUMBER, BUNDLE) /* the fewest groups whose inputs and outputs both come in 8s */     \
    X(NUMBER, TEAMS) /* that share a block's pixels in a weight gradient, each with sums of its own */       \
    X(NUMBER, THREADS) X(NUMBER, RESIDENT) /* the blocks that must fit one processor's registers */          \
    X(NUMBER, A_VECTOR) X(NUMBER, A_IS_ASYNC) /* the elements in one load, and whether it skips registers */ \
    X(NUMBER, B_VECTOR) X(NUMBER, B_IS_ASYNC)                                                                \
    X(NUMBER, LOADS_AT_ONCE) /* that a thread starts before it stores any */                                 \
    X(NUMBER, PATCH_WIDTH) X(NUMBER, PATCH_HEIGHT) /* the image's pixels that a block reads */               \
    /* The arena, in bytes. A stage holds the patch, and then the filters or the output's gradient. */       \
    X(NUMBER, PIXEL_PITCH) X(NUMBER, ROW_PITCH) X(NUMBER, B_START) X(NUMBER, B_PIXEL_PITCH)                  \
    X(NUMBER, STAGES) X(NUMBER, STAGE_BYTES) X(NUMBER, SHARED_BYTES)
/* clang-format on */

typedef struct direct_arguments {
    divisor piece_axes[4];            /* the patches or strips along x, y, z and the images */
    i64 channel_stride, group_stride; /* A's from channel to channel, and B's from group to group */
} direct_arguments;
