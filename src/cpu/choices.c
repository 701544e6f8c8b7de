/* The choices of the routines that run in loops.c: a microkernel, its depth, and the blocks round it. */
#include <math.h>

#include "cpu/block.h"
#include "expr/expr.h"

/* The size of one of `parts` equal parts, in whole `unit`s. */
static int64_t even_part(int64_t total, int64_t parts, int64_t unit) {
    return tw_round_up(tw_ceil_div(tw_max(total, 1), parts), unit);
}

/* The first input that has an element for each of the output's; 0 if there is none. */
static int largest_input(const tw_problem *problem) {
    const uint64_t read = tw_expr_slots(problem, problem->exprs[TW_OUT]);
    for (int slot = TW_FIRST_INPUT; slot < problem->view_count; slot++) {
        const tw_view *view = &problem->views[slot];
        if (read >> slot & 1 && view->col[0] != 0 && tw_offset(1, TW_AXES, problem->m_axes, view->row) != 0)
            return slot;
    }
    return 0;
}

/* Operands keep the problem as it came, if the outputs' rows must be put in the order of A's lines. */
bool tw_claim_for_loops(tw_cpu_step *step, const tw_loop_body *body) {
    const bool reorders = tw_takes_taps_first(&step->problem, true);
    for (int slot = TW_A; slot <= TW_B; slot++)
        tw_describe_operand(reorders ? &step->base.problem : &step->problem, slot, &step->operands[slot]);
    if (step->problem.gate)
        tw_describe_operand(&step->problem, step->problem.gate, &step->operands[TW_GATE_OPERAND]);
    if (reorders) tw_put_taps_first(&step->problem);
    step->body = body;
    step->largest_input = largest_input(&step->problem);
    return true;
}

/* ---- The microkernel ---- */

/* Of kernels that do the same, those with the widest instructions hide the others. An axpy kernel would fetch
 * the right operand again for a second tile's rows. */
static bool is_outclassed(const tw_cpu_step *step, const tw_microkernel *kernel, bool swap) {
    if (kernel->form == TW_FORM_AXPY && step->operands[swap].lines > kernel->mr) return true;
    /* Under a filter of one tap, a gathered pixel is copied only once too. */
    const tw_problem *problem = step->operands[TW_A].problem;
    const int64_t *filter = problem->is_weight_gradient ? problem->m_axes : problem->k_axes;
    if (kernel->form == TW_FORM_PATCHES && tw_product(TW_WINDOW_AXES, filter + 1) == 1 && filter[0] > 1)
        return true;
    for (const tw_microkernel *other = tw_microkernel_at(0); other < kernel; other++)
        if (other->form == kernel->form && other->rate > kernel->rate &&
            other->lanes * other->granule > kernel->lanes * kernel->granule &&
            !tw_cpu_kernel_refusal(step, other, swap))
            return true;
    return false;
}

/* The fastest kernel for large products, which the types alone decide. */
static int invariant_kernel(const tw_cpu_step *step) {
    int best = TW_UNSET;
    for (int i = 0; i < tw_best_isa()->microkernel_count; i++) {
        const tw_microkernel *kernel = tw_microkernel_at(i);
        if (tw_reads_right_in_place(kernel) || tw_cpu_kernel_refusal(step, kernel, false)) continue;
        if (best == TW_UNSET || kernel->rate > tw_microkernel_at(best)->rate) best = i;
    }
    return best;
}

bool tw_choose_kernel(tw_cpu_search *search) {
    const tw_cpu_step *step = search->step;
    const tw_isa *isa = tw_best_isa();
    TW_REQUIRE(
        search, search->forced.spread != 1 || step->routine == &tw_spread_routine,
        "spread=1 serves data gradients with f32 sums, one or two axes, a dense filter and rows that fit the workspace");
    if (search->forced.kernel == TW_UNSET && step->problem.batch_invariant)
        search->forced.kernel = invariant_kernel(step);
    const int index = TW_CHOOSE_BELOW(search, kernel, isa->microkernel_count);
    const tw_microkernel *kernel = &isa->microkernels[index];
    const int swap = TW_CHOOSE(search, swap, 0, 1);
    const char *refusal = tw_cpu_kernel_refusal(step, kernel, swap);
    TW_REQUIRE(search, !refusal, "%s", refusal);
    tw_cpu_layout *layout = &search->layout;
    layout->kernel = kernel, layout->left = &step->operands[swap], layout->right = &step->operands[!swap];
    layout->word = (int64_t)tw_type_size(kernel->sum);
    layout->sum_size = (int64_t)tw_type_size(step->problem.sum_type);
    return search->forced.kernel != TW_UNSET || !is_outclassed(step, kernel, swap);
}

/* ---- Along k ---- */

/* The left lines of one tile stay in L1 while the right ones pass through it. */
static int64_t usual_kc(const tw_microkernel *kernel) {
    enum { DOT_BYTES = 16384, LINE_BYTES = 2048, LARGE_L2 = 1 << 20 }; /* bytes of a left line */
    const int64_t size = (int64_t)tw_type_size(kernel->left);
    if (tw_reads_right_in_place(kernel)) return DOT_BYTES / size;
    if (kernel->form == TW_FORM_LANES) return TW_MOST_TAPS;
    const bool is_long = kernel->form == TW_FORM_MATRIX || size == 8 || tw_cache_size(2) >= LARGE_L2;
    return (is_long ? LINE_BYTES : LINE_BYTES / 2) / size;
}

static int64_t deepest_kc(const tw_problem *problem, const tw_cpu_layout *layout) {
    enum { LONGEST_KC = 4096, STREAMED_ROWS = 8 /* as many as a prefetcher follows at once */ };
    const tw_microkernel *kernel = layout->kernel;
    const tw_operand *left = layout->left, *right = layout->right;
    const int64_t usual = usual_kc(kernel);
    if (problem->batch_invariant || tw_reads_right_in_place(kernel)) return usual;
    /* Where k has the pixels, a few at a time are read across all their channels, and stay in L1. */
    if (kernel->form == TW_FORM_LANES)
        return problem->k > problem->m && problem->k > usual ? STREAMED_ROWS : usual;
    /* With one tile's width no left line is used twice, so only the right block must fit: a quarter of L2. */
    if (right->lines <= kernel->nr && left->is_matrix && left->reads_along_k) {
        const int64_t bytes = tw_round_up(right->lines, kernel->lanes) * (int64_t)tw_type_size(kernel->right);
        return tw_max(usual, tw_min(LONGEST_KC, tw_cache_size(2) / 4 / bytes));
    }
    /* With two tiles' height a copy of the right operand would not pay, so its long rows are streamed. */
    const bool streams = left->lines <= 2 * (int64_t)kernel->mr && right->lines > TW_LONG_ROW &&
                         right->is_matrix && !right->reads_along_k;
    return streams ? STREAMED_ROWS * tw_min(kernel->granule, 4) : usual;
}

/* Partial sums are to stay in half of the threads' L2, and each slice is to be worth a task. */
static int most_slices(const tw_cpu_search *search) {
    enum { SHORTEST_SLICE = 128 };
    const tw_problem *problem = &search->step->problem;
    if (search->forced.split != TW_UNSET || problem->batch_invariant || search->threads == 1 ||
        problem->groups.slot)
        return 1;
    const double sums = tw_cpu_outputs(problem) * tw_cpu_turns(problem) * (double)search->layout.sum_size;
    return (int)fmin((double)tw_min(TW_MOST_SLICES, problem->k / SHORTEST_SLICE),
                     TW_NOMINAL_THREADS * (double)tw_cache_size(2) / 2 / sums);
}

bool tw_choose_depth(tw_cpu_search *search) {
    enum { ROUND_KC = 16 }; /* so that later passes start on whole vectors */
    const tw_problem *problem = &search->step->problem;
    const int doubled = tw_next_doubling(&search->odometer, most_slices(search));
    if (doubled == 1) search->previous_cycles = INFINITY;
    const int split = TW_INFER(search, split, doubled), granule = search->layout.kernel->granule;
    const int64_t slice = tw_max(1, tw_ceil_div(problem->k, split)),
                  deepest = deepest_kc(problem, &search->layout);
    const int64_t unit =
        slice <= deepest && split == 1 ? granule : tw_max(granule, tw_min(deepest, ROUND_KC));
    TW_INFER(search, kc, even_part(slice, tw_ceil_div(slice, deepest), unit));
    return tw_lay_out_depth(search);
}

/* ---- Across the output ---- */

/* Tries the widest block, and its halves down to four parts for each thread. A packed block of the right
 * operand takes at most half of L2, which two threads may share. */
static void choose_width(tw_cpu_search *search, int threads) {
    enum { IN_PLACE_UNIT = 16, WIDEST_DOT = 1024, WIDEST = 4096, MOST_BYTES = 512 << 10 };
    const tw_microkernel *kernel = search->layout.kernel;
    const bool in_place = tw_reads_right_in_place(kernel);
    const int64_t cols = search->layout.right->lines, unit = in_place ? IN_PLACE_UNIT : kernel->nr;
    const int64_t room = tw_min(tw_cache_size(2) / 2, MOST_BYTES) / search->layout.right_packing.pitch;
    const int64_t widest = in_place ? tw_max(WIDEST_DOT, kernel->nr) : tw_max(unit, tw_min(WIDEST, room));
    const int64_t parts = tw_ceil_div(cols, widest) * tw_next_doubling(&search->odometer, 4 * threads);
    const int nc =
        TW_INFER(search, nc, tw_min(even_part(cols, parts, unit), tw_round_up(cols, kernel->lanes)));
    if (search->forced.nc != TW_UNSET || nc <= unit || search->step->is_serial)
        tw_end_choice(&search->odometer);
}

/* Sums that wait in the workspace for the rest of k take at most 1 MiB, with the accumulators of a run. */
static int64_t tallest_block(const tw_cpu_search *search) {
    enum { MOST_BYTES = 1 << 20, LEAST_ROWS = 64, MOST_ROWS = 1 << 20 };
    const int64_t k = search->step->problem.k, wide = search->step->body->accumulator_size;
    const int64_t turns = tw_cpu_turns(&search->step->problem);
    if (k <= search->made.kc && !wide && !search->step->body->finish && turns == 1) return MOST_ROWS;
    const int64_t size = search->layout.sum_size;
    const int64_t copies = turns + (wide ? wide / size : k / search->made.split > TW_LONGEST_RUN);
    return tw_max(LEAST_ROWS / copies, MOST_BYTES / (size * search->made.nc * copies));
}

/* Tries from one task for each thread to many. False if the height is the one just tried. */
static bool choose_height(tw_cpu_search *search, int threads) {
    enum { MOST_TASKS_EACH = 16, CACHE_LINE_ROWS = 16, BATCH_TASKS_EACH = 8, MOST_BATCHES = 1 << 20 };
    const tw_problem *problem = &search->step->problem;
    const tw_cpu_layout *layout = &search->layout;
    const int64_t rows = layout->left->lines, cols = layout->right->lines;
    /* Where memory runs across the left lines, a task takes whole cache lines of it. */
    const bool runs_across =
        (search->made.swap && problem->views[TW_OUT].col[0] == 1) || !layout->left->reads_along_k;
    int64_t unit = layout->kernel->mr;
    while (runs_across && rows > TW_USUAL_STRIP && unit % CACHE_LINE_ROWS != 0) unit += layout->kernel->mr;
    const int64_t each = tw_next_doubling(&search->odometer, search->step->is_serial ? 1 : MOST_TASKS_EACH);
    const int64_t columns = problem->batches * search->made.split * tw_ceil_div(cols, search->made.nc);
    const int64_t parts = tw_max(tw_ceil_div(rows, tallest_block(search)), each * threads / columns);
    const int previous = search->made.mc, mc = TW_INFER(search, mc, even_part(rows, parts, unit));
    if (mc <= unit) tw_end_choice(&search->odometer);
    if (each > 1 && mc == previous) return false;
    const int64_t batches = tw_ceil_div(problem->batches, threads == 1 ? 1 : BATCH_TASKS_EACH * threads);
    const bool takes_batches = mc >= rows && search->made.nc >= cols && !problem->groups.slot;
    TW_INFER(search, bc, takes_batches ? tw_min(batches, MOST_BATCHES) : 1);
    return true;
}

/* Half as many threads, and half again, are tried only for a short product. */
static bool decide_blocks(tw_cpu_search *search, double best_cycles) {
    enum { SHORT_CYCLES = 30000 };
    const int threads = search->threads / tw_next_doubling(&search->odometer, search->threads);
    if (threads < search->threads && best_cycles >= SHORT_CYCLES) return false;
    choose_width(search, threads);
    if (!choose_height(search, threads) || !tw_lay_out_blocks(search)) return false;
    search->layout.threads = (int)tw_min(threads, search->layout.tasks);
    search->layout.cycles = tw_cpu_cycles(search->step, &search->layout);
    return true;
}

/* Blocks have a search of their own, so that the tuner sees only the best for each kernel and depth. */
bool tw_choose_blocks(tw_cpu_search *search) {
    tw_cpu_search blocks = {search->step, search->threads, search->forced, search->made,
                            .layout = search->layout};
    tw_cpu_layout *best = &search->layout;
    tw_shortlist shortlist = {best, sizeof *best, .most = 1};
    best->cycles = INFINITY;
    do {
        if (decide_blocks(&blocks, best->cycles)) tw_offer(&shortlist, &blocks.layout);
    } while (tw_advance(&blocks.odometer));
    /* Once more slices are slower, no further split is tried. */
    if (best->cycles > search->previous_cycles) tw_end_choice(&search->odometer);
    search->previous_cycles = best->cycles;
    TW_REQUIRE(search, shortlist.count > 0, "%s", blocks.odometer.refusal);
    return true;
}
