/* Depthwise convolutions whose channels come last. A group's product is too narrow for a vector, so vectors
 * run across the groups instead: the groups become the columns, each with pixels of its own. */
#include "core/types.h"
#include "cpu/block.h"
#include "cpu/planes.h"

static bool is_depthwise(const tw_problem *problem) {
    return problem->windowed && problem->k > 0 && problem->views[TW_A].batch[0] == 1 &&
           !tw_takes_taps_first(problem, true) && problem->batch_axes[0] > 2 * problem->n &&
           (tw_is_float(problem->sum_type) || tw_may_sum_in(problem, TW_I32));
}

/* In A, column j then lies j elements further on. A group's several outputs become batches. */
static void turn_groups_into_columns(tw_problem *problem) {
    const int64_t groups = problem->batch_axes[0];
    problem->batches = problem->batches / groups * problem->n;
    problem->batch_axes[0] = problem->n;
    problem->n = groups;
    problem->views[TW_A].batch[0] = 0;
    for (int slot = TW_B; slot < problem->view_count; slot++) {
        tw_view *view = &problem->views[slot];
        const int64_t across_groups = view->batch[0];
        view->batch[0] = view->col[0];
        view->col[0] = across_groups;
    }
}

/* Copies pixels into the kernel's type, tap after tap, and multiplies the copies: a tile at a time. */
static void multiply_copies(const tw_block *block, const tw_tile *rows) {
    const tw_cpu_layout *layout = block->call->layout;
    const tw_microkernel *kernel = layout->kernel;
    const int64_t size = layout->left_packing.size;
    char *copies = block->workspace + layout->left_at;
    tw_tap taps[TW_MOST_TAPS];
    tw_tile tile = *rows;
    tile.taps = taps;
    for (int64_t i = 0; i < rows->rows; i += kernel->mr)
        for (int64_t j = 0; j < rows->cols; j += kernel->nr) {
            tile.rows = tw_min(kernel->mr, rows->rows - i), tile.cols = tw_min(kernel->nr, rows->cols - j);
            tile.left = (tw_lines){.data = copies, .line = tile.cols * size};
            tile.right.data = rows->right.data + j * rows->right.line;
            tile.sums = rows->sums + i * rows->pitch + j * layout->word;
            char *corner = (char *)rows->left.data + i * rows->left.line + j * layout->left->size;
            for (int64_t p = 0; p < rows->depth; p++) {
                taps[p] = (tw_tap){p * tile.rows * tile.left.line, rows->taps[p].k};
                tw_copy_plane((tw_plane){copies + taps[p].left, tile.left.line, size, kernel->left},
                              (tw_plane){corner + rows->taps[p].left, rows->left.line, layout->left->size,
                                         layout->left->type},
                              tile.rows, tile.cols);
            }
            kernel->multiply(&tile);
        }
}

/* What a value of m or of k adds to a pixel's address in bytes, and to its position in each window. Where the
 * windows have gaps, the two meet at a pixel only if they have the same phase. */
typedef struct term {
    int64_t offset, position[TW_WINDOW_AXES], phase;
} term;

/* Digit `digit` of a run that moves its window by `step`. Positions in a gap are rounded down for m and up
 * for k, so that what the two lose cancels. */
static inline term term_of(const tw_operand *image, const tw_run *run, int64_t digit, int64_t step,
                           bool of_k) {
    term one = {run->offset + digit * run->axis->stride + (of_k ? image->origin : 0)};
    for (int i = 0; i < TW_WINDOW_AXES; i++) {
        const tw_window *window = &image->problem->window[i];
        const int64_t period = window->gaps + 1, spread = run->position[i] +
                                                          (i == run->axis->window ? digit * step : 0) +
                                                          (of_k ? window->start : 0);
        one.position[i] = spread;
        if (period == 1) continue;
        const int64_t rest = (of_k ? -spread : spread) % period, phase = rest < 0 ? rest + period : rest;
        one.position[i] = (spread + (of_k ? phase : -phase)) / period;
        one.offset += (one.position[i] - spread) * window->stride;
        one.phase = one.phase * period + phase;
    }
    one.offset *= image->size;
    return one;
}

/* The longest run that moves a window by the same step each time, or not at all. */
static tw_run steady_run(const tw_walk *walk, int64_t index, int64_t limit, int64_t *step) {
    tw_run run = tw_run_at(walk, index, limit);
    const bool moves = run.axis->window != TW_NO_WINDOW;
    if (moves && run.axis->unit > 1) run.count = tw_min(run.count, run.axis->unit - run.phase);
    *step = moves && run.axis->unit == 1 ? run.axis->step : 0;
    return run;
}

static void list_terms(const tw_operand *image, tw_range depth, term *terms) {
    for (int64_t p = 0, step; p < depth.count;) {
        const tw_run run = steady_run(&image->along, depth.first + p, depth.count - p, &step);
        for (int64_t i = 0; i < run.count; i++) terms[p++] = term_of(image, &run, i, step, true);
    }
}

/* Rows of one phase, each `step` further on in one window. */
typedef struct line_up {
    term first;
    int64_t count, step;
    int window;
} line_up;

/* A tap, and the rows of a line-up for which it is not padding. */
typedef struct reach {
    tw_tap tap;
    int64_t first, end;
} reach;

/* Lists those that reach any, and counts them. */
static int64_t find_reaches(const tw_window *windows, const term *terms, int64_t depth, const line_up *rows,
                            reach *reaches) {
    const int moving = rows->window, second = (moving + 1) % TW_WINDOW_AXES,
              third = (moving + 2) % TW_WINDOW_AXES;
    const int64_t *corner = rows->first.position, size = windows[moving].size, step = rows->step;
    int64_t count = 0;
    for (int64_t p = 0; p < depth; p++) {
        const int64_t *position = terms[p].position, start = corner[moving] + position[moving];
        if (terms[p].phase != rows->first.phase ||
            (uint64_t)(corner[second] + position[second]) >= (uint64_t)windows[second].size ||
            (uint64_t)(corner[third] + position[third]) >= (uint64_t)windows[third].size)
            continue;
        int64_t first = 0, end = rows->count;
        while (first < end && start + first * step < 0) first++;
        while (first < end && start + (end - 1) * step >= size) end--;
        if (first < end) reaches[count++] = (reach){{rows->first.offset + terms[p].offset, p}, first, end};
    }
    return count;
}

/* Padding is skipped: a tile is rows that have the same taps inside the image. */
static void multiply_rows(const tw_block *block, const term *terms, int64_t depth, const line_up *rows,
                          char *sums, tw_tile *tile) {
    const tw_cpu_layout *layout = block->call->layout;
    const char *pixels = block->left.data + block->cols.first * layout->left->size;
    reach reaches[TW_MOST_TAPS];
    tw_tap taps[TW_MOST_TAPS];
    const int64_t count = find_reaches(block->left.problem->window, terms, depth, rows, reaches);
    for (int64_t row = 0, end; row < rows->count; row = end) {
        int64_t used = 0;
        end = rows->count;
        for (const reach *one = reaches; one < reaches + count; one++) {
            if (row >= one->end) continue;
            end = tw_min(end, row < one->first ? one->first : one->end);
            if (row >= one->first) taps[used++] = one->tap;
        }
        tile->left.data = pixels + row * tile->left.line, tile->sums = sums + row * tile->pitch;
        tile->rows = end - row, tile->depth = used, tile->taps = taps;
        if (layout->blueprint.pack_left)
            multiply_copies(block, tile);
        else
            layout->kernel->multiply(tile);
    }
    tile->taps = NULL;
}

static void multiply(const tw_block *block, tw_range lines, tw_range depth, tw_tile *strip) {
    const tw_operand *image = block->left.operand;
    term terms[TW_MOST_TAPS];
    tw_tile tile = *strip;
    tile.left.line = image->across.axes[0].stride * image->size;
    list_terms(image, depth, terms);
    for (int64_t done = 0, step; done < lines.count;) {
        const tw_run run = steady_run(&image->across, lines.first + done, lines.count - done, &step);
        const int window = step ? run.axis->window : 0;
        const int64_t phases = step ? image->problem->window[window].gaps + 1 : 1;
        tile.pitch = phases * strip->pitch;
        for (int64_t i = 0; i < tw_min(phases, run.count); i++) {
            const line_up rows = {term_of(image, &run, i, step, false), tw_ceil_div(run.count - i, phases),
                                  step, window};
            multiply_rows(block, terms, depth.count, &rows, strip->sums + (done + i) * strip->pitch, &tile);
        }
        done += run.count;
    }
}

/* The block's channels of the pixels under the last tap, which nothing has read yet. */
static tw_region left_region(const tw_block *block, tw_range lines, tw_range depth) {
    const tw_operand *image = block->left.operand;
    const int64_t offset = image->origin + tw_run_at(&image->across, lines.first, 1).offset +
                           tw_run_at(&image->along, depth.first + depth.count - 1, 1).offset +
                           block->cols.first;
    return tw_region_at(block->left.data, offset * image->size, image->across.axes[0].stride * image->size,
                        lines.count, block->cols.count * image->size);
}

/* Each column has its own pixels, in runs as long as the block is wide. Several taps share each fetch. */
static double left_bytes(const tw_operand *image, int64_t cols) {
    enum { RUN_START_BYTES = 256, SHARING_TAPS = 4 };
    return (double)(cols * image->size + RUN_START_BYTES) / SHARING_TAPS;
}

static const tw_loop_body BODY = {multiply, .has_lanes_kernels = true, left_region, left_bytes};

static bool claim(tw_cpu_step *step) {
    if (!is_depthwise(&step->problem)) return false;
    turn_groups_into_columns(&step->problem);
    return tw_claim_for_loops(step, &BODY);
}

static bool decide(tw_cpu_search *search) {
    if (!tw_choose_kernel(search) || !tw_choose_depth(search)) return false;
    TW_REQUIRE(search, search->made.kc <= TW_MOST_TAPS, "kc is more than a lanes kernel takes");
    return tw_choose_blocks(search);
}

const tw_cpu_routine tw_depthwise_routine = {claim, decide, tw_run_loops, tw_explain_loops};
