/* A problem as one kernel sees it. A product's B is held as A is, with k along its columns, and a view may
 * lie in scratch. */
#pragma once
#include "core/problem.h"
#include "gpu/blueprint.h"

#define TW_EXCHANGE(a, b)                                                                                    \
    do {                                                                                                     \
        const __typeof__(a) kept = (a);                                                                      \
        (a) = (b);                                                                                           \
        (b) = kept;                                                                                          \
    } while (0)

/* Kernels count along each side in 32 bits, with room for a last tile that overhangs. */
enum { TW_LONGEST_SIDE = INT32_MAX - (1 << 20) };
enum { TW_SCRATCH = -1, TW_MOST_FOLDED_PHASES = 8 };

enum { TW_BY_CHOICE = 1, TW_BY_BANDS, TW_BY_TERMS }; /* as in shared/geometry.h */

/* Where a view's memory is: `offset` bytes past a binding's address, or into scratch. */
typedef struct tw_location {
    int binding;
    int64_t offset;
} tw_location;

/* The views in use are the operands, the outputs and what the outputs' expressions read. */
typedef struct tw_job {
    const tw_problem *problem; /* has the expressions' nodes */
    int64_t batches, m, n, k;
    int64_t batch_axes[TW_BATCH_AXES], m_axes[TW_AXES], n_axes[TW_AXES], k_axes[TW_AXES];
    tw_window window[TW_WINDOW_AXES];
    int window_rank; /* 0 unless A is the patches of an image */
    bool is_weight_gradient;
    /* Such a job may compute rows that only pad its channels, which the sum that ends a split leaves out.
     * They are the last `idle_channels` of m_axes[0], and those that folding puts between taps `tap_pitch`
     * apart. */
    int64_t idle_channels, tap_pitch;
    int phases;                                 /* 1, unless the batch is a data gradient's: see phases.h */
    uint32_t phase_taps[TW_MOST_FOLDED_PHASES]; /* a bit for each tap that reaches one, with x fastest */
    tw_expr exprs[TW_FIRST_INPUT];
    bool is_transposed[TW_FIRST_INPUT]; /* its expression's `row` and `col` have changed places */
    bool is_padded[TW_FIRST_INPUT];     /* its stride-1 runs go on with zeros to a multiple of 16 bytes */
    bool writes_parts;                  /* a copy writes each f32 as parts: see kernels/parts.h */
    /* A gate's slot, or 0; and that of the operand beside it, which it must lie as unless both are copied. */
    int gate, gated;
    /* The slot of a grouped job's integers or routes, and the side of its views that the groups divide. Only
     * the product has a `grouping`; a copy may still read in the routes' order. */
    int groups_slot, grouped_side, grouping;
    bool is_ordered[TW_OUT + 1]; /* that of TW_OUT stands for both outputs and all inputs */
    tw_type sum_type;
    int64_t slices, slice_stride; /* A is the sum of this many views, this many elements apart */
    tw_view views[TW_MAX_SLOTS];
    tw_location locations[TW_MAX_SLOTS];
} tw_job;

void tw_make_job(const tw_problem *problem, tw_job *job);
/* Turns a job into that of the transposed product. False if m has axes that cannot become n. */
bool tw_swap_job(tw_job *job);
/* Exchanges the rows and columns of each slot from `first` to `last`, and of the inputs that they read. */
void tw_transpose_views(tw_job *job, int first, int last);

/* Whether a gate's strides differ from its operand's. */
bool tw_gate_lies_apart(const tw_job *job);
/* Those that share a side of a tile equally: an operand, and any gate. */
static inline int tw_operands_in(const tw_job *job, int slot) {
    return job->gate && slot == job->gated ? 2 : 1;
}

/* A bit for each slot that the outputs' expressions read, other than a gate's sums. */
uint64_t tw_input_slots(const tw_job *job);
static inline int tw_last_output(const tw_job *job) { return job->views[TW_OUT2].type ? TW_OUT2 : TW_OUT; }
/* In a windowed job: whether k is the filter and m the pixels. In a weight gradient it is the other way
 * round. */
static inline bool tw_k_is_filter(const tw_job *job) { return !job->is_weight_gradient; }

/* A view's rows or its columns: `side` is TW_MN_MAJOR for the rows, and TW_K_MAJOR for the columns. */
enum { TW_COLS = TW_K_MAJOR, TW_ROWS = TW_MN_MAJOR };
/* The side of A that is the filter, whose first axis is the channels. */
static inline int tw_filter_side(const tw_job *job) { return tw_k_is_filter(job) ? TW_COLS : TW_ROWS; }
const int64_t *tw_side_axes(const tw_job *job, int slot, int side);
static inline const int64_t *tw_side_strides(const tw_job *job, int slot, int side) {
    return side == TW_ROWS ? job->views[slot].row : job->views[slot].col;
}
/* Whether one stride, which is then written, serves the whole side. A window is not counted. */
bool tw_side_is_flat(const tw_job *job, int slot, int side, int64_t *stride);
/* Elements between a side's first two; INT64_MAX if there is one alone. */
int64_t tw_first_step(const tw_job *job, int slot, int side);
/* The side along which neighbours are nearest in memory; the columns if neither is. */
int tw_fast_side(const tw_job *job, int slot);
/* The most elements, of 16 bytes at most, that one aligned access can move along a side, wherever it starts
 * at a multiple of that number. */
int tw_widest_vector(const tw_job *job, int slot, int side);
/* The bytes of memory that a view covers, not counting broadcast copies. */
double tw_view_bytes(const tw_job *job, int slot);
/* The same, but where elements overlap, no more than from the first to the last. */
double tw_distinct_bytes(const tw_job *job, int slot);
/* tw_view_bytes() for all that the epilogues read. */
double tw_input_bytes(const tw_job *job);

/* About how many instructions the epilogues take for one element. */
double tw_epilogue_cost(const tw_job *job);

/* The narrowest type that an operand may be held in, after its prologue. */
tw_type tw_operand_type(const tw_job *job, int slot);
/* The narrowest types that hold the operands and that tensor cores multiply: 8-bit integers, f16, bf16 or
 * tf32. False if there are none. */
bool tw_tensor_core_types(const tw_job *job, tw_type types[2]);
