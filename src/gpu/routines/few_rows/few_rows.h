/* What the few_rows routine's choices and its estimate share. */
#pragma once
#include "gpu/routines/routine.h"

/* What one load of B brings. kernels/few_rows/weights.h explains runs and groups. */
typedef struct b_vector {
    bool along_k;
    int size, run, stride; /* in elements */
    int groups, alignment; /* 0 unless it is quantized */
    int words;             /* the registers that hold it */
} b_vector;

/* A block, as the kernel's contract describes it. */
typedef struct few_rows_block {
    b_vector vector;
    int cols, threads, n_lanes, k_lanes, neighbours, step_k;
    int piece, piece_gap, sum_pitch, level_bytes, shared_bytes;
    int a_loads, b_loads; /* of a thread in a step */
    int registers, resident;
} few_rows_block;

/* `job` is the product's own, after any copies. */
double tw_few_rows_seconds(const tw_search *search, const tw_job *job, const few_rows_block *block,
                           int64_t tiles);
