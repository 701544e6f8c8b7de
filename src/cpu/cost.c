/* A model of a core, in cycles. It has only to rank blueprints. */
#include <math.h>

#include "cpu/block.h"
#include "cpu/patches.h"

/* Cycles for each call or piece of work. */
static const double CALL = 30, PASS = 60, TASK = 1200; /* of a microkernel; over a block's rows; of blocks */
static const double PACK = 180, FINISH = 150;       /* of a block; PACK of the left one includes its PASS */
static const double AMX_TILE = 150, AMX_EDGE = 300; /* in place of CALL */
static const double DOT_ROW = 12, DOT_TAIL = 100;   /* adding up a row's vectors; a last, partial one */
static const double RECTANGLE = 80, LISTED = 2;     /* a strided copy; an entry of a table */
static const double SWEEP = 15;                     /* starting a row of an axpy kernel */
static const double WAKE = 2400, JOIN = 600;        /* sharing a job, and each thread that takes part */
/* Cycles for each byte, and for each element. */
static const double FETCH = 0.12, COPY = 0.04; /* from beyond L2, and within it */
static const double TRANSPOSE = 0.4, SCALAR = 1.5, CONVERT = 0.2, GATHERED_RUN = 8; /* the last for a run */
static const double LOAD = 0.25, DOT_LOAD = 1; /* as vector multiply-adds; a dot's right line is not in L1 */
static const double INTERLEAVE = 0.4;          /* rows of a matrix into words, beyond copying them */
enum { IN_FLIGHT = 8 };                        /* the multiply-adds that hide a sum's latency */
/* The bytes that starting a run of memory is worth, along k and across the lines. */
static const double START_ALONG = 256, START_ACROSS = 512;
/* Factors. Patches overlap, so only a part of them is fetched. AMX reads more rows at once than a prefetcher
 * follows. Slices stay when there are fewer threads than planned for, so they must clearly pay. */
static const double FETCHED_PATCHES = 0.5, UNPACKED_FOR_AMX = 1.5, SPLIT_MARGIN = 1.06;
static const double LATENESS = 0.6; /* of the last task, in tasks */

static double tile_cycles(const tw_microkernel *kernel, int64_t rows, int64_t cols, int64_t depth) {
    if (rows == 0 || cols == 0) return 0;
    const double per_vector = (double)kernel->lanes / kernel->rate;
    if (kernel->form == TW_FORM_MATRIX)
        return (rows < kernel->mr || cols < kernel->nr ? AMX_EDGE : AMX_TILE) +
               (double)(kernel->mr * tw_round_up(depth, kernel->granule)) * per_vector;
    if (kernel->form == TW_FORM_AXPY) {
        const int64_t sweeps = depth / TW_AXPY_DEPTH + depth % TW_AXPY_DEPTH;
        return CALL + (double)sweeps * (SWEEP * (double)rows + (cols % kernel->lanes ? DOT_TAIL : 0)) +
               (double)tw_ceil_div(cols, kernel->lanes) * per_vector *
                   ((double)depth * ((double)rows + DOT_LOAD) + 2 * (double)(sweeps * rows));
    }
    /* A step is bound by its products, its loads, or the latency of a sum. */
    const bool is_dot = kernel->form == TW_FORM_DOT;
    const int64_t across = is_dot ? kernel->nr : tw_ceil_div(cols, kernel->lanes);
    const int64_t down = (is_dot && rows > 2) || kernel->form == TW_FORM_PATCHES ? kernel->mr : rows;
    const int64_t steps = is_dot ? tw_ceil_div(depth, kernel->lanes) : depth;
    const double step = (double)tw_max(IN_FLIGHT, down * across) + LOAD * (double)down +
                        (is_dot ? DOT_LOAD : LOAD) * (double)across;
    const double ending =
        is_dot ? DOT_ROW * (double)rows + (depth % kernel->lanes ? DOT_TAIL : 0) : (double)(rows * across);
    return CALL + ending + (double)steps * step * per_vector;
}

static double block_cycles(const tw_microkernel *kernel, int64_t rows, int64_t cols, int64_t depth) {
    const int64_t down[2] = {rows / kernel->mr, 1}, heights[2] = {kernel->mr, rows % kernel->mr};
    const int64_t across[2] = {cols / kernel->nr, 1}, widths[2] = {kernel->nr, cols % kernel->nr};
    double cycles = 0;
    for (int i = 0; i < 2; i++)
        for (int j = 0; j < 2; j++)
            if (down[i] && across[j])
                cycles += (double)(down[i] * across[j]) * tile_cycles(kernel, heights[i], widths[j], depth);
    return cycles;
}

/* For one element. */
static double packing_cycles(const tw_operand *operand, tw_type type, bool to_rows) {
    const tw_axis *inner = tw_inner(operand)->axes;
    const double size = TYPE_BYTES(type);
    const bool is_staged = !tw_lies_as(operand, type) || inner->stride != 1,
               is_direct = to_rows && operand->reads_along_k;
    double cycles = is_direct && is_staged              ? 0
                    : operand->reads_along_k == to_rows ? COPY * size
                                                        : TRANSPOSE * fmin(size / 4, 2);
    if (is_staged)
        cycles += (inner->stride != 1      ? SCALAR
                   : type != operand->type ? CONVERT
                                           : COPY * size) +
                  GATHERED_RUN / (double)inner->extent;
    return cycles;
}

/* For one element, which is read in runs of `run` bytes. The hardware prefetches only long ones. */
static double fetching_cycles(const tw_operand *operand, int64_t lines, int64_t depth) {
    const int64_t inner = operand->reads_along_k ? depth : lines;
    const double run =
        tw_outer(operand)->axes[0].stride == inner ? INFINITY : (double)(tw_max(inner, 1) * operand->size);
    return FETCH * (double)operand->size *
           (operand->is_matrix ? 1 + (operand->reads_along_k ? START_ALONG : START_ACROSS) / run
                               : FETCHED_PATCHES);
}

/* For one element of a strip of patches. */
static double staging_cycles(const tw_operand *image, int64_t lines, int64_t depth) {
    const tw_staged copy = tw_usual_patches(image->problem, lines, depth);
    const double each =
        (FETCH * FETCHED_PATCHES + COPY) * (double)image->size + (image->type == TW_F32 ? 0 : CONVERT);
    return (copy.elements * each + copy.runs * GATHERED_RUN + copy.rectangles * RECTANGLE +
            LISTED * (double)(lines + depth) + PACK) /
           (double)(lines * depth);
}

static double finishing_cycles(const tw_cpu_layout *layout) {
    if (layout->sums_in_output) return 0;
    return COPY * 2 * (double)layout->word + (layout->transposes_sums ? TRANSPOSE : 0);
}

double tw_cpu_cycles(const tw_cpu_step *step, const tw_cpu_layout *layout) {
    const int threads = layout->threads;
    const tw_problem *problem = &step->problem;
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const tw_microkernel *kernel = layout->kernel;
    const int64_t rows = tw_min(plan->mc, layout->left->lines), cols = tw_min(plan->nc, layout->right->lines);
    const int64_t slice = tw_max(1, tw_min(layout->slice, problem->k)), depth = tw_min(plan->kc, slice);
    double left = fetching_cycles(layout->left, rows, depth),
           right = fetching_cycles(layout->right, cols, depth);
    if (step->body->left_bytes)
        left = FETCH * step->body->left_bytes(layout->left, cols) +
               (plan->pack_left ? CONVERT * (double)cols : 0);
    else if (kernel->form == TW_FORM_PATCHES)
        left = staging_cycles(layout->left, tw_min(rows, plan->strip), depth);
    else if (plan->pack_left)
        left += packing_cycles(layout->left, kernel->left, true);
    else if (kernel->form == TW_FORM_MATRIX)
        left *= UNPACKED_FOR_AMX;
    if (plan->pack_right) right += packing_cycles(layout->right, kernel->right, false);
    if (kernel->granule > 1 && layout->right->is_matrix && !layout->right->reads_along_k) right += INTERLEAVE;
    const double passes = (double)slice / (double)depth, sums = (double)(rows * cols * layout->word);
    const double right_cycles = passes * ((double)(depth * cols) * right + (plan->pack_right ? PACK : 0));
    const double pass = (plan->pack_left ? PACK : PASS) + block_cycles(kernel, rows, cols, depth) +
                        (double)(depth * rows) * left +
                        (sums > (double)tw_cache_size(2) / 4 ? FETCH / 2 * sums : 0);
    const double finishing = finishing_cycles(layout) * (double)(rows * cols) + FETCH * 64 * (double)rows +
                             (layout->sums_in_output ? 0 : FINISH);
    const int turns = tw_cpu_turns(problem);
    const double batch = turns * (passes * pass + (layout->keeps_right ? 0 : right_cycles)) + finishing;
    const double task = batch * (double)tw_min(plan->bc, problem->batches) + TASK;
    /* Threads are never equally fast, so the last task ends late, and some are done for another thread. */
    const double each = (double)layout->tasks / threads, columns = ceil(each / (double)layout->row_blocks);
    double cycles =
        threads == 1 ? task * each : WAKE + JOIN * threads + task * fmax(ceil(each), each + LATENESS);
    if (layout->keeps_right)
        cycles += (plan->swap ? 1 : turns) * right_cycles *
                  fmin(ceil(each), columns + (threads > 1 ? LATENESS : 0));
    if (plan->split > 1)
        cycles = SPLIT_MARGIN * cycles + WAKE + JOIN * threads +
                 2 * FETCH * (double)layout->scratch_size / threads;
    return cycles;
}
