/* What the portable routine's choices and its estimate share. */
#pragma once
#include "gpu/routines/attention/attention.h"

#include "attention/tiled_contract.h"

enum { KEPT, KEPT_SECOND, WALKED, WALKED_SECOND, FEEDS };

/* One launch, as its blueprint makes it. */
typedef struct layout {
    tw_attention_tiles tiles;
    int threads, warp_rows;
    feed feeds[FEEDS];
    int most_held, run_steps;
    int slices, cols, second_cols; /* blocks that share the outputs' columns, and those of each */
    int spare_start, terms_start, sums_pitch, shared_bytes;
    int registers; /* about */
} layout;

static inline tw_type stage_type(const tw_problem *problem) { return problem->views[SLOT_Q].type; }

static inline int resident_blocks(const tw_chip *chip, const layout *at) {
    return tw_resident_blocks(chip, at->threads, at->registers, at->shared_bytes);
}

/* The least that a warp can take with that unit: m rows, n positions of a step, and k elements of a head. */
tw_unit tw_least_attention_shape(const tw_chip *chip, const tw_problem *problem, int tile);
layout tw_attention_layout(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                           bool owns_keys);
double tw_tiled_attention_seconds(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                                  const layout *at);
