/* The contract that every kernel of a problem has with the host, which includes this file too: the constants
 * that are compiled in, and the first argument. src/core/problem.h explains axes, views and windows; here B
 * is held as A is, with k along its columns. */
#pragma once
#include "shared/contract.h"

/* clang-format off */
#define PROBLEM_CONTRACT(X)                                                                                  \
    X(NUMBER, SLOTS)       /* the views that are passed */                                                   \
    X(LIST, BUFFERS)       /* X(slot) for each that lies in memory */                                        \
    X(LIST, INPUTS)        /* X(slot, type, form) for each that an epilogue reads */                         \
    X(NUMBER, BATCH_RANK)  /* the batch axes in use */                                                       \
    X(NUMBER, WINDOW_RANK) /* the spatial axes of a convolution, or 0 */                                     \
    X(NUMBER, M_AXES) X(NUMBER, K_AXES) /* a bit for each axis in use */                                     \
    X(TYPE, A_TYPE) X(NUMBER, A_FORM) X(CODE, A_SCHEME) /* a scheme is a tw_scheme's initializer */          \
    X(TYPE, B_TYPE) X(NUMBER, B_FORM) X(CODE, B_SCHEME)                                                      \
    X(TYPE, SUM_TYPE) X(CODE, SUM) /* the sums' type, and its name in C */                                   \
    /* For each output: its epilogue, that expression's type in C, and FN or CALLED_FN to hold it. */        \
    X(TYPE, OUT_TYPE) X(NUMBER, OUT_FORM) X(CODE, OUT_EXPRESSION) X(CODE, OUT_VALUE) X(CODE, OUT_FN)         \
    X(TYPE, OUT2_TYPE) X(NUMBER, OUT2_FORM) X(CODE, OUT2_EXPRESSION) X(CODE, OUT2_VALUE) X(CODE, OUT2_FN)    \
    X(NUMBER, OUT_VECTOR) /* the elements in one store */                                                    \
    X(NUMBER, SWAPPED)    /* an epilogue's `row` is the kernel's column, and the other way round */          \
    /* Slots, or 0. The gate lies as the operand in GATED_SLOT does, and has the second half of its tile. */ \
    X(NUMBER, GATE_SLOT) X(NUMBER, GATE_SUMS) X(NUMBER, GATED_SLOT)                                          \
    X(NUMBER, GROUPING)    /* how a grouped product finds its tiles, or 0 */                                 \
    X(NUMBER, GROUPS_SLOT) X(TYPE, GROUPS_TYPE) X(NUMBER, GROUPS_FORM) /* the routes, or else the choices */ \
    X(NUMBER, ORDERS_RESULTS) /* the rows of the outputs and inputs are reached through the routes' order */
/* clang-format on */

#define SLOT_A 0
#define SLOT_B 1
#define SLOT_OUT 2

/* A view's form is a sum of these facts. Each about columns is twice its fellow about rows. */
#define IS_SCALAR 1
#define NESTED_ROWS 2 /* each axis has its own stride; otherwise row[0] serves the whole index */
#define NESTED_COLS 4
#define UNIT_ROWS 8 /* the stride is 1 */
#define UNIT_COLS 16
#define SAME_ROWS 32 /* the stride is 0; said of inputs only, like those below */
#define SAME_COLS 64
#define IN_VECTORS 128    /* runs of OUT_VECTOR columns are aligned, and lie wholly inside or outside */
#define IS_PADDED 256     /* an output whose last run goes on past the edge, with zeros */
#define IS_COORDINATE 512 /* an element is `start` plus its own offset */
#define PACKED_ROWS 1024  /* it is quantized, and this is the side along which it is packed */
#define PACKED_COLS 2048
#define IS_PACKED (PACKED_ROWS | PACKED_COLS)
#define ORDERED_ROWS 4096 /* this side of an operand is reached through the routes' order */
#define ORDERED_COLS 8192

/* Values of GROUPING. See kernels/groups/contract.h. */
#define BY_CHOICE 1 /* each row has a tile of its own */
#define BY_BANDS 2  /* tiles of sorted rows are listed */
#define BY_TERMS 3  /* each batch has its own part of k */

/* Divides numbers below 2^31 by `value`, with a multiplication. */
typedef struct divisor {
    u32 value, multiplier, shift;
} divisor;

typedef struct view {
    i64 start; /* bytes from the buffer to the first element, or a scalar's code */
    i64 batch[3], row[5], col[5];
} view;

typedef struct window {
    i64 stride;
    i32 size, start, m_step, k_step;
} window;

/* Only the first SLOTS views are passed. The buffers follow, then the routine's own arguments. */
typedef struct geometry {
    i32 m, n, k;
    divisor batch_axes[3], m_axes[5], k_axes[5];
    window windows[3];

    /* The schedule: tiles are walked batch by batch, in bands of rows, and down each column of a band.
     * Where rows are grouped, only `tiles` counts, and `batch_tiles`, which is those side by side. */
    i32 tiles;
    divisor batch_tiles, band_tiles, band_rows, last_band_rows;
    i32 full_bands;

    /* The K split. The first `long_slices` have one step more than `slice_steps`. Each block of a cluster
     * takes a slice; beyond a cluster, slices are batches that follow the problem's own `true_batches`. */
    i32 slice_steps, long_slices;
    divisor cluster, true_batches;
    i32 run_steps;   /* with IN_RUNS, a slice is summed this many steps at a time */
    i32 runs_beside; /* it needs nothing of the pass before it, which has waited for all earlier work */

    view views[SLOTS];
} geometry;

FN int smaller(int a, int b) { return a < b ? a : b; }
FN u32 quotient(u32 x, divisor by) { return (multiply_high(x, by.multiplier) + x) >> by.shift; }
