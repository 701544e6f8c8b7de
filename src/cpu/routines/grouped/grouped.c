/* Which problems this routine takes, and the sizes of its boxes. */
#include "cpu/routines/grouped/grouped.h"

#include <math.h>

#include "core/types.h"

static int widest_kernel(void) {
    int index = 0;
    while (tw_microkernel_at(index)->form != TW_FORM_GROUPS) index++;
    return index;
}

/* Whether m or k, which has these axes, is better treated as a filter than as pixels. */
static bool is_filter(const int64_t *extents, int channel_axis) {
    return extents[channel_axis] > 1 || tw_product(TW_AXES, extents) <= TW_MOST_TAPS;
}

/* How often each pixel of the image is used for one output of a group. */
static double uses_of_a_pixel(const tw_problem *problem) {
    const bool k_is_filter = is_filter(problem->k_axes, 0);
    double uses = (double)tw_max(k_is_filter ? problem->k : tw_product(IMAGE, problem->m_axes), 1);
    for (int i = 0; i < TW_WINDOW_AXES; i++)
        uses /= (double)tw_max(k_is_filter ? problem->window[i].m_step : problem->window[i].k_step, 1);
    return uses;
}

/* Where the groups lie side by side already, depthwise.c needs no copy, so a copy must be used this often.
 * That routine gains from a short k, and from an image that it reads as it lies, the more if its pixels lie
 * too far apart for the hardware to prefetch a copy's. That distance can grow with the batch. */
static int64_t least_uses(const tw_problem *problem) {
    const tw_type type = tw_storage_type(problem->views[TW_A].type);
    const bool stays = type == TW_F32 || (type == TW_BF16 && problem->batch_axes[0] % 2 == 0);
    const bool is_far = !problem->batch_invariant && problem->window[X].stride >= TW_LONG_ROW / 2;
    if (is_filter(problem->k_axes, 0) && !problem->is_weight_gradient) return stays ? 32 : 6;
    return !stays ? 0 : is_far ? 20 : 6;
}

/* A copy takes in the pixels that a stride skips, so it loses if nearly all are. */
static bool copy_pays(const tw_problem *problem) {
    const int64_t least = problem->views[TW_A].batch[0] == 1 ? least_uses(problem) / problem->n : 0;
    return uses_of_a_pixel(problem) >= fmax((double)least, 1.0 / 32);
}

/* The vectors that one image's copy takes for all of m or of k, whichever is less: under a dilated filter,
 * many. */
static double least_copy(const tw_problem *problem) {
    double for_m = (double)problem->m_axes[0], for_k = (double)problem->k_axes[0];
    for (int i = 0; i < TW_WINDOW_AXES; i++) {
        for_m *= (double)((problem->m_axes[i + 1] - 1) * problem->window[i].m_step + 1);
        for_k *= (double)((problem->k_axes[i + 1] - 1) * problem->window[i].k_step + 1);
    }
    return fmin(for_m, for_k);
}

/* The wider a group, the better it fills vectors by itself, so the fewer lanes may be idle here. */
static bool is_worthwhile(const tw_problem *problem) {
    enum { OVERHEAD = 2, FULL_WIDTH = 16 }; /* in channels of a group */
    const int64_t groups = problem->batch_axes[0], lanes = tw_microkernel_at(widest_kernel())->lanes;
    const int64_t width = tw_max(problem->n, problem->m_axes[0] * problem->k_axes[0]);
    const double filled = (double)groups / (double)tw_round_up(groups, lanes);
    return (double)width + OVERHEAD <= FULL_WIDTH * filled && copy_pays(problem) &&
           least_copy(problem) * (double)(lanes * WORD) <= 0.125 * TW_WORKSPACE_BYTES;
}

/* As the epilogues are to see it: the outputs of all the groups are the columns. */
static void rearrange(tw_problem *problem) {
    for (int slot = TW_OUT; slot < problem->view_count && problem->n == 1; slot++)
        problem->views[slot].col[0] = problem->views[slot].batch[0];
    tw_put_taps_first(problem);
    problem->n *= problem->batch_axes[0], problem->batches /= problem->batch_axes[0];
    problem->batch_axes[0] = 1;
}

/* The first batch axis stands for the groups, whose outputs must follow each other. Keys that do not name its
 * kernel are meant for the other routines. */
static bool claim(tw_cpu_step *step) {
    const tw_problem *problem = &step->problem;
    if (!problem->windowed || problem->k == 0 || problem->sum_type != TW_F32 || problem->n > MOST_MEMBERS ||
        problem->batch_axes[0] == 1)
        return false;
    for (int slot = TW_OUT; slot < problem->view_count && problem->n > 1; slot++)
        if (problem->views[slot].batch[0] != problem->n * problem->views[slot].col[0]) return false;
    const bool is_named =
        step->forced.kernel != TW_UNSET && tw_microkernel_at(step->forced.kernel)->form == TW_FORM_GROUPS;
    if (tw_cpu_count_keys(&step->forced) ? !is_named : !is_worthwhile(problem)) return false;
    rearrange(&step->problem);
    return true;
}

/* The bytes that a box of m or k may bring the workspace to, from the `least` that one index needs. A filter
 * should be one box, or the pixels would be staged again for each of its parts. Pixels should stay in the
 * cache, but outweigh what each box stages anew. */
static int64_t room_for(const int64_t *extents, int64_t least) {
    const int64_t most = TW_WORKSPACE_BYTES * 3 / 8; /* since a long sum has a second copy of the sums */
    return is_filter(extents, CHANNEL) ? most : tw_min(most, least + tw_max(tw_cache_size(2) / 4, 3 * least));
}

static int64_t bytes_used(const tw_cpu_search *search, int64_t mc, int64_t kc) {
    product whole;
    tw_lay_out_groups(&whole, search->step, search->made.kernel, mc, kc);
    return whole.run_at - whole.a_at;
}

enum { LARGEST_BOX = 2048 };

static int64_t usual_kc(const tw_cpu_search *search) {
    const tw_problem *problem = &search->step->problem;
    const int64_t mc = problem->is_weight_gradient ? tw_min(problem->m, LARGEST_BOX) : 1;
    const int64_t room = room_for(problem->k_axes, bytes_used(search, mc, 1));
    int64_t kc = LARGEST_BOX;
    while (kc > 1 && bytes_used(search, mc, kc) > room) kc = kc * 3 / 4;
    return tw_cut_boxes(problem->k_axes, kc).volume;
}

static int64_t usual_mc(const tw_cpu_search *search, int64_t most) {
    const tw_problem *problem = &search->step->problem;
    const int64_t kc = search->made.kc, room = room_for(problem->m_axes, bytes_used(search, 1, kc));
    int64_t mc = tw_min(most, LARGEST_BOX);
    while (mc > 1 && bytes_used(search, mc, kc) > room) mc = mc * 3 / 4;
    return tw_cut_boxes(problem->m_axes, mc).volume;
}

static bool decide(tw_cpu_search *search) {
    enum { TASKS_EACH = 2, SMALLEST_BOX = 128, PRODUCTS_A_THREAD = 1 << 16 };
    const tw_problem *problem = &search->step->problem;
    const tw_cpu_blueprint *forced = &search->forced;
    tw_cpu_blueprint rest = *forced;
    rest.kernel = rest.kc = rest.split = rest.mc = TW_UNSET;
    TW_REQUIRE(search, tw_cpu_count_keys(&rest) == 0,
               "a groups kernel takes no other keys than kc, split and mc");
    const int kernel = TW_INFER(search, kernel, widest_kernel()), kc = TW_INFER(search, kc, usual_kc(search));
    TW_REQUIRE(search, kc <= TW_LONGEST_RUN, "kc is more than one accumulator can take");
    product whole;
    tw_lay_out_groups(&whole, search->step, kernel, usual_mc(search, problem->m), kc);
    const int64_t wanted = search->threads == 1 ? 1 : TASKS_EACH * search->threads;
    const int64_t slices = tw_min(whole.k.count, tw_ceil_div(wanted, whole.columns * whole.m.count));
    const int64_t copies = TW_CPU_PARTIAL_BYTES / whole.sums_bytes / whole.columns / whole.m.count;
    const int split =
        TW_INFER(search, split,
                 problem->batch_invariant ? 1 : tw_max(1, tw_min(tw_min(slices, copies), TW_MOST_SLICES)));
    /* The scratch is the same on any number of threads, so with slices the boxes are too. */
    const int64_t share =
        split > 1 ? problem->m : tw_ceil_div(problem->m, tw_ceil_div(wanted, whole.columns));
    const int mc = TW_INFER(search, mc, usual_mc(search, tw_max(share, SMALLEST_BOX)));
    tw_lay_out_groups(&whole, search->step, kernel, mc, kc);
    TW_REQUIRE(search, whole.end <= TW_WORKSPACE_BYTES, "its blocks do not fit a thread's workspace");
    const int64_t tasks = split * whole.columns * whole.m.count;
    TW_REQUIRE(search, split == 1 || tasks <= TW_CPU_PARTIAL_BYTES / whole.sums_bytes,
               "the output is too large to keep a copy for each slice");
    const double products = tw_cpu_outputs(problem) * (double)problem->k;
    search->layout = (tw_cpu_layout){
        .blueprint = search->made,
        .scratch_size = split > 1 ? (size_t)(tasks * whole.sums_bytes) : 0,
        .kernel = whole.kernel,
        .tasks = tasks,
        .threads = (int)fmin((double)tw_min(search->threads, tasks), 1 + products / PRODUCTS_A_THREAD),
        .workspace_bytes = whole.end};
    return true;
}

static void explain(const tw_cpu_layout *layout, tw_text *text) {
    const tw_cpu_blueprint *plan = &layout->blueprint;
    tw_print(text, "%s multiplies %d groups at once, which are first copied side by side, %d deep.\n",
             layout->kernel->name, layout->kernel->lanes, plan->kc);
    tw_print(text, "tasks: %lld, of %d lines; slices of k: %d; threads: %d\n", (long long)layout->tasks,
             plan->mc, plan->split, layout->threads);
    tw_print(text, "memory: %lld bytes of each thread's workspace, and %zu of scratch\n",
             (long long)layout->workspace_bytes, layout->scratch_size);
}

const tw_cpu_routine tw_grouped_routine = {claim, decide, tw_run_groups, explain};
