/* A or B as the loops see it: lines (the rows of A, the columns of B) that run along k. */
#pragma once
#include "cpu/finish.h"
#include "cpu/isa/isa.h"

enum { TW_NO_WINDOW = -1 };

/* On a window, each `unit` digits move its position by `step`. The stride includes that move. */
typedef struct tw_axis {
    int64_t extent, stride, step, unit;
    int window;
} tw_axis;

/* The axes of one index, the fastest first, with neighbours joined where memory carries on. */
typedef struct tw_walk {
    int count; /* at least 1 */
    tw_axis axes[TW_AXES];
} tw_walk;

typedef struct tw_operand {
    const tw_problem *problem;
    int slot;
    tw_type type;
    int64_t size;          /* of an element */
    int64_t lines;         /* m or n */
    int64_t origin;        /* elements from the view's address to index 0, which may lie in the padding */
    tw_walk across, along; /* from line to line, and along k */
    bool is_matrix;        /* each walk is one axis, and nothing is padding */
    bool has_prologue, is_quantized;
    bool is_listed;      /* in a grouped product: a list picks from the outer walk, so it is no matrix */
    bool has_short_runs; /* of patches, which are then collected from a staged copy */
    bool reads_along_k;  /* memory is better read along k than across the lines */
} tw_operand;

/* Digits that follow each other on a walk's first axis. */
typedef struct tw_run {
    const tw_axis *axis;
    int64_t count, offset;
    int64_t phase; /* the first digit's place in its unit */
    int64_t position[TW_WINDOW_AXES];
} tw_run;

/* An operand with its address in one batch of a running problem. */
typedef struct tw_bound_operand {
    const tw_operand *operand;
    const tw_problem *problem;
    const tw_binding *bindings;
    int64_t batch;
    const char *data;    /* the batch's address */
    const int64_t *list; /* of one expert's rows, for an operand that is listed */
} tw_bound_operand;

typedef struct tw_range {
    int64_t first, count;
} tw_range;

/* Where the image and the filter both have their channels first, k takes a channel's taps before the next
 * channel's, or m does in a weight gradient. The filter is then read or written in the order in which it
 * lies. */
bool tw_takes_taps_first(const tw_problem *problem, bool of_m);
/* Gives m and k the axes (x, y, z, channel, image). Only the views of the epilogues follow. */
void tw_put_taps_first(tw_problem *problem);

void tw_describe_operand(const tw_problem *problem, int slot, tw_operand *operand);

static inline tw_bound_operand tw_bind_operand(const tw_binding *bindings, const tw_operand *operand,
                                               int64_t batch, const int64_t *list) {
    const tw_problem *problem = operand->problem;
    const char *data = problem->k > 0 ? tw_batch_address(problem, bindings, operand->slot, batch) : NULL;
    return (tw_bound_operand){operand, problem, bindings, batch, data, list};
}

/* The walk that memory runs along, and the other. */
static inline const tw_walk *tw_inner(const tw_operand *x) {
    return x->reads_along_k ? &x->along : &x->across;
}
static inline const tw_walk *tw_outer(const tw_operand *x) {
    return x->reads_along_k ? &x->across : &x->along;
}

/* The longest run that starts at `index`, up to `limit` digits. */
tw_run tw_run_at(const tw_walk *walk, int64_t index, int64_t limit);

/* The digits of `inner` that are not padding at digit `row` of `outer`, which is a run of A's other walk. */
tw_range tw_clip(const tw_problem *problem, const tw_run *outer, int64_t row, const tw_run *inner);

/* Writes a block as `type`, through any prologue and with zeros for padding. A row of `to` is a line if the
 * operand reads along k, and otherwise a value of k. */
void tw_gather(const tw_bound_operand *source, tw_range lines, tw_range depth, tw_type type, tw_rows to);

static inline bool tw_is_padding(const tw_window *window, int64_t position) {
    return (uint64_t)(window->start + position) >= (uint64_t)window->size;
}
