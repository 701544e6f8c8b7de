/* What the CPU decides about a problem.
 *
 * The output is cut into blocks of mc left lines by nc right lines, and k into `split` slices. One slice of
 * one block, in each of bc batches, is a task, which shares nothing with the others. */
#pragma once
#include "core/device.h"
#include "cpu/pack.h"

/* Only the first three decide the bits of a result, and they never depend on the number of threads. */
typedef struct tw_cpu_blueprint {
    int kernel; /* for tw_microkernel_at() */
    int kc;     /* a microkernel's depth */
    int split;
    int swap; /* B is the left operand */
    int mc, nc, bc;
    int strip; /* left lines that are packed, multiplied and finished together */
    int pack_left, pack_right;
    int prefetch;
    int spread; /* see routines/spread.c; it decides the bits too */
    int int8;   /* see routines/int8.c; above 0 it stands alone, and decides the bits */
} tw_cpu_blueprint;

enum { TW_STAGE_AT = 64 }; /* in a workspace, after its tw_workspace_head */
enum { TW_NOMINAL_THREADS = 16, TW_MOST_SLICES = 128, TW_USUAL_STRIP = 48 };
enum { TW_CPU_PARTIAL_BYTES = 16 << 20 }; /* of scratch, for the sums of slices */
enum { TW_MOST_TAPS = 128 };              /* the deepest kc of a lanes kernel */
enum { TW_LONG_ROW = 256 };               /* elements, past which the hardware prefetches a row well */

enum { TW_GATE_OPERAND = 2 }; /* in a step's operands, after A and B */
enum { TW_MOST_SIZES = 20 };  /* of experts, that have layouts of their own */

/* A blueprint, and what follows from it. From `kernel` on, it is for loops.c. */
typedef struct tw_cpu_layout {
    double cycles; /* the estimate; first, for a tw_shortlist */
    tw_cpu_blueprint blueprint;
    size_t scratch_size;
    const tw_microkernel *kernel;
    const tw_operand *left, *right;
    int64_t word;     /* bytes of one of the microkernel's sums */
    int64_t sum_size; /* bytes of one of the problem's, which may be wider */
    int64_t slice;    /* elements of k */
    int64_t row_blocks, col_blocks, tasks;
    tw_packing left_packing, right_packing;
    int64_t right_bytes; /* of a packed block of the right operand, kc deep */
    int64_t sums_pitch;  /* bytes between the sums of two left lines */
    int64_t run_pitch;   /* the same for a run's sums */
    int64_t gate_offset; /* bytes from a sum to the gate's */
    int threads;
    bool in_runs;         /* the microkernel sums a run of the slice at a time, in the workspace */
    bool keeps_right;     /* the workspace has room for all such blocks of a slice */
    bool sums_in_output;  /* there is nothing to finish */
    bool transposes_sums; /* the output runs along the left lines */
    int64_t left_at, right_at, sums_at, run_at, workspace_bytes; /* offsets in the workspace, and its end */
} tw_cpu_layout;

typedef struct tw_cpu_choice {
    int threads;
    tw_cpu_layout layout;
    struct tw_cpu_choice *next;
} tw_cpu_choice;

/* How to multiply an expert that has at most so many rows. */
typedef struct tw_cpu_size {
    int64_t rows;
    const struct tw_cpu_routine *routine;
    tw_cpu_layout layout;
} tw_cpu_size;

typedef struct tw_cpu_step {
    tw_step base;
    const struct tw_cpu_routine *routine;
    tw_cpu_blueprint forced;
    tw_cpu_choice first;             /* for the threads that were in use when it was prepared */
    _Atomic(tw_cpu_choice *) others; /* made when first run on other numbers of threads */
    bool is_serial;                  /* it would be done before another thread could start */

    /* For loops.c. */
    const struct tw_loop_body *body;
    tw_problem problem;     /* as the routine has rearranged it */
    int largest_input;      /* the slot that is worth prefetching, or 0 */
    tw_operand operands[3]; /* by slot, and then any gate */

    /* A grouped product has room for TW_MOST_SIZES. The last that is set takes all the rows. */
    tw_cpu_size sizes[];
} tw_cpu_step;

/* Whether lists pick the rows of A and of the outputs. */
static inline bool tw_lists_rows(const tw_problem *problem) {
    return problem->groups.slot && !problem->groups.along_k;
}

/* How many times each block is multiplied: by any gate, and by B. */
static inline int tw_cpu_turns(const tw_problem *problem) { return problem->gate ? 2 : 1; }

static inline double tw_cpu_outputs(const tw_problem *problem) {
    return (double)problem->batches * (double)problem->m * (double)problem->n;
}

/* Whether a microkernel may sum in `type`. A run of bytes fits an i32, even if their whole sum does not. */
static inline bool tw_may_sum_in(const tw_problem *problem, tw_type type) {
    const bool has_bytes =
        tw_type_size(problem->views[TW_A].type) + tw_type_size(problem->views[TW_B].type) == 2 &&
        !problem->exprs[TW_A].count && !problem->exprs[TW_B].count;
    return type == problem->sum_type || (type == TW_I32 && problem->sum_type == TW_I64 && has_bytes);
}
