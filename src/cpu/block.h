/* The block of a step that a thread is working on. */
#pragma once
#include "cpu/routine.h"

/* One task in one of its batches. Rows are left lines, and columns are right ones. */
typedef struct tw_block {
    const tw_cpu_call *call;
    tw_range rows, cols, slice, batches;
    int64_t slice_number, col_number;
    int64_t column; /* from 1; the same for tasks that differ only in their rows */
    int64_t batch;
    bool is_gate; /* it has the gate in B's place, and its sums wait for B's */
    tw_bound_operand left, right;
    char *workspace, *sums;
} tw_block;

/* What a routine does in its own way within loops.c. A member that is 0 leaves the usual way. */
typedef struct tw_loop_body {
    /* `strip` describes these left lines of the block as one large tile, but for its left operand. */
    void (*multiply)(const tw_block *block, tw_range rows, tw_range depth, tw_tile *strip);
    /* Bytes of an accumulator that takes a whole slice of k, and how a strip of those becomes sums. */
    int64_t accumulator_size;
    void (*round)(tw_rows sums, tw_rows accumulators, int64_t rows, int64_t cols);
    bool has_lanes_kernels; /* and no others */
    /* The left operand's memory: what a strip will read, and the bytes fetched for each element. */
    tw_region (*left_region)(const tw_block *block, tw_range rows, tw_range depth);
    double (*left_bytes)(const tw_operand *left, int64_t cols);
    /* For sums that are not the outputs themselves: the first makes mc and nc legal and counts the blocks of
     * right lines, or refuses them and gives 0. The others give one of those blocks, and finish a whole block
     * at once. */
    int64_t (*fit_blocks)(tw_cpu_search *search);
    tw_range (*right_block)(const tw_cpu_call *call, int64_t number);
    void (*finish)(const tw_block *block);
} tw_loop_body;

/* Whether this thread's last task left the same right operand packed. */
static inline bool tw_is_kept(const tw_block *block) {
    return block->call->layout->keeps_right &&
           ((const tw_workspace_head *)block->workspace)->kept == block->column;
}

static inline tw_range tw_part_of(tw_range whole, int64_t start, int64_t most) {
    return (tw_range){whole.first + start, tw_min(most, whole.count - start)};
}

/* Takes the fastest digit off `index`, and gives the part of `total` that it names. */
static inline tw_range tw_take_part(int64_t *index, int64_t parts, int64_t size, int64_t total) {
    int64_t digit = 0;
    if (parts > 1) digit = *index % parts, *index /= parts;
    return (tw_range){digit * size, tw_max(0, tw_min(size, total - digit * size))};
}

/* ---- ahead.c ---- */

/* Names the memory that is wanted after the strip `rows`, at `p` in the block's slice. `next` is the block
 * that is likely to follow, or NULL. */
void tw_look_ahead(const tw_block *block, const tw_block *next, tw_range rows, int64_t p, tw_ahead *ahead);
/* `rows` runs of `bytes`, from `offset` bytes past `base`. */
tw_region tw_region_at(const void *base, int64_t offset, int64_t pitch, int64_t rows, int64_t bytes);

/* ---- loops.c ---- */

/* Packs a strip's left lines, if the blueprint says so. */
tw_lines tw_left_lines(const tw_block *block, tw_range rows, tw_range depth);

/* ---- sums.c ---- */

/* Where the block's sums go: the output, a slice's partial sums, or the workspace. */
char *tw_place_of_sums(const tw_block *block);
/* Runs the epilogues on some rows of the block. */
void tw_finish_sums(const tw_block *block, tw_range rows, char *sums);
/* Adds up the slices, first to last, and finishes them. */
tw_status tw_add_slices(const tw_cpu_call *call);
