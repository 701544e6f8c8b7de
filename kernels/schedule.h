/* Which block takes which tile of the output, and which steps along k; and when a kernel may start. */
#pragma once
#include "problem.h"

typedef struct tile {
    int batch, row, col;
    int end, lack; /* in a grouped product: where its rows end, and 0 or what it has in place of an expert */
} tile;

/* Tile number `index`, of `rows` by `cols` elements. */
FN tile tile_at(const problem *p, u32 index, int rows, int cols) {
    const geometry *g = p->shape;
    const u32 batch = quotient(index, g->batch_tiles), in_batch = index - batch * g->batch_tiles.value;
    const u32 band = quotient(in_batch, g->band_tiles), in_band = in_batch - band * g->band_tiles.value;
    const divisor height = (int)band < g->full_bands ? g->band_rows : g->last_band_rows;
    const u32 col = quotient(in_band, height), row = band * g->band_rows.value + in_band - col * height.value;
    const tile at = {(int)batch, (int)row * rows, (int)col * cols};
    return at;
}

/* A block's share of a split-K product, or all of k: consecutive steps, of one pipeline stage each. */
typedef struct slice {
    int first, steps;
} slice;

/* `rank` is the block's place among those of its cluster that split k, or 0. */
FN slice slice_of(const problem *p, tile at, int rank) {
    const geometry *g = p->shape;
    const int index = (int)quotient(at.batch, g->true_batches) * g->cluster.value + rank;
    const slice part = {index * g->slice_steps + smaller(index, g->long_slices),
                        g->slice_steps + (index < g->long_slices)};
    return part;
}

/* With IN_RUNS a slice is too long for one accumulator, so it is summed in runs that each start from zero.
 * This takes the next run off the front of what is left. */
FN slice take_run(const problem *p, slice *rest) {
    const slice run = {rest->first, smaller(rest->steps, p->shape->run_steps)};
    rest->first += run.steps, rest->steps -= run.steps;
    return run;
}

/* A pass that needs nothing of the one before runs beside it. It must still end after it, in end_pass(),
 * since the next pass waits for this one alone. */
FN void await_inputs(const problem *p) {
    if (!p->shape->runs_beside) await_earlier_kernels();
}

FN void start_pass(const problem *p) {
    await_inputs(p);
    admit_later_kernels();
}

FN void end_pass(const problem *p) {
    if (p->shape->runs_beside && block_id(0) == 0) await_earlier_kernels();
}
