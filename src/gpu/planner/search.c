#include "gpu/planner/search.h"

#include <math.h>
#include <stdlib.h>

#include "core/types.h"
#include "gpu/planner/routines.h"
#include "gpu/scratch.h"

/* The problem as it stands, and swapped, folded or unsorted, of which it allows one at most. */
typedef struct forms {
    tw_job plain, other;
    bool can_swap, can_fold, has_choices;
    int64_t folded_bytes;
    double copy_budget; /* the scratch that copies of the operands may take by default */
} forms;

/* A copy may pad or widen its operand a little, and a small one may do anything. */
static double copy_budget(const tw_job *job) {
    return 3 * (tw_distinct_bytes(job, TW_A) + tw_distinct_bytes(job, TW_B)) + TW_MOST_PARTIAL_BYTES;
}

static void make_forms(tw_search *search, const tw_problem *problem, forms *made) {
    tw_make_job(problem, &made->plain);
    if (problem->kind != TW_PRODUCT) return;
    made->folded_bytes = 0;
    made->copy_budget = copy_budget(&made->plain);
    made->has_choices = tw_has_choices_of_rows(problem);
    tw_job copies[2];
    if (tw_combines(problem)) tw_combine(&made->plain, &(int64_t){0}, copies);
    made->other = made->plain;
    if (made->has_choices) tw_leave_unsorted(&made->other);
    made->can_fold = tw_can_fold(&made->plain);
    made->can_swap = tw_swap_job(&made->other);
    tw_make_typical(&made->plain);
    tw_make_typical(&made->other);
    const int count = made->can_fold ? tw_fold(&made->other, &made->folded_bytes, copies) : 0;
    for (int slot = TW_A; slot < count; slot++)
        search->folding_price +=
            tw_copy_price(search->chip, &made->plain, slot, slot == TW_A ? (double)made->folded_bytes : 0);
}

/* A copy of the images has a row for each pixel, and for any padding that is folded in. */
static double copied_pixels(const tw_job *job) {
    double pixels = (double)job->m_axes[TW_AXES - 1] * (double)job->k_axes[TW_AXES - 1];
    for (int i = 0; i < job->window_rank; i++) {
        const tw_window *w = &job->window[i];
        pixels *= (double)tw_max(w->size, (job->m_axes[i + 1] - 1) * w->m_step + job->k_axes[i + 1]);
    }
    return pixels;
}

/* The slot of the quantized weights, which are the problem's B if both operands are quantized; or -1. */
static int weights_slot(const tw_search *search) {
    const tw_view *views = search->job->problem->views;
    const int slot = views[TW_B].scheme.order ? TW_B : TW_A;
    return views[slot].scheme.order ? slot ^ search->made.swap : -1;
}

/* A broadcast, overlapping or very thin operand can have a copy many times its own size. */
static bool is_over_budget(const tw_search *search, const forms *jobs) {
    double bytes = search->made.fold == 1 ? (double)jobs->folded_bytes : 0;
    for (int slot = TW_A; slot <= TW_B; slot++)
        if (search->made.of[slot].repack == 1 && slot != weights_slot(search))
            bytes += tw_repacked_bytes(search->job, slot, &search->made.of[slot]);
    if (search->made.out_repack == 1) bytes += tw_interleaved_bytes(search->job);
    return bytes > jobs->copy_budget;
}

static bool decide_product(tw_search *search, const forms *jobs) {
    const int routine = search->made.routine;

    const int swap = TW_CHOOSE_BELOW(search, swap, 1 + jobs->can_swap);
    TW_REQUIRE(
        search, !swap || jobs->can_swap,
        "swap=1 needs a problem whose rows are evenly spaced, with no experts, and no gate that is copied");
    TW_REQUIRE(search, !swap || !jobs->plain.gate || routine == TW_SPECIALIZED,
               "with a gate, the %s routine needs swap=0", tw_routine_name(routine));
    if (jobs->plain.window_rank) TW_CHOOSE_BELOW(search, fold, 1 + jobs->can_fold);
    const bool folds = search->made.fold == 1;
    TW_REQUIRE(
        search, !folds || jobs->can_fold,
        "fold=1 needs an ungrouped convolution of a few channels, with neighbouring taps, a channels-first weight gradient of one tap, or a data gradient with a few phases of one size");
    TW_REQUIRE(search, folds == jobs->can_fold || !jobs->plain.problem->batch_invariant,
               "batch_invariant needs fold=1 here, whatever the batch");
    const bool has_gaps = tw_has_gaps(jobs->plain.problem);
    TW_REQUIRE(search, !has_gaps || routine == (folds ? TW_SPECIALIZED : TW_DIRECT),
               "the %s routine takes a data gradient in phases", tw_routine_name(routine));
    if (jobs->has_choices) TW_CHOOSE(search, sort, 1, 0);
    TW_REQUIRE(search, search->forced.of[TW_B].repack == 1 || !tw_gate_lies_apart(&jobs->plain),
               "b.repack=0 needs a gate with b's strides");
    search->job = swap || folds || search->made.sort == 0 ? &jobs->other : &jobs->plain;
    if (!tw_routines[routine]->decide(search)) return false;
    const bool copies_a = folds || search->made.of[TW_A].repack == 1;
    TW_REQUIRE(search, !copies_a || copied_pixels(&jobs->plain) <= TW_LONGEST_SIDE,
               "fold=1 and a.repack=1 copy at most %d pixels", TW_LONGEST_SIDE);
    TW_REQUIRE(search, !has_gaps || search->forced.out_repack == 1 || !is_over_budget(search, jobs),
               "its phases may need less scratch apart");
    search->seconds += tw_detour_seconds(search);
    return true;
}

/* From the last of a kind. That ends with `tiled`, which is mostly the slowest, and can then be given up
 * early. */
static int next_routine(tw_search *search, tw_kind kind) {
    int serving[TW_ROUTINES], count = 0;
    for (int routine = TW_ROUTINES - 1; routine >= 0; routine--)
        if (tw_routines[routine]->kind == kind) serving[count++] = routine;
    return serving[tw_next_index(&search->odometer, count)];
}

static bool decide(tw_search *search, const forms *jobs) {
    const tw_kind kind = jobs->plain.problem->kind;
    const int routine = TW_INFER(search, routine, next_routine(search, kind));
    TW_REQUIRE(search, tw_routines[routine]->kind == kind, "the %s routine is for another operation",
               tw_routine_name(routine));
    search->job = &jobs->plain;
    if (!(kind == TW_PRODUCT ? decide_product(search, jobs) : tw_routines[routine]->decide(search)))
        return false;
    const char *ignored = tw_ignored_key(&search->forced, &search->made);
    TW_REQUIRE(search, !ignored, "the %s routine cannot take that value of %s", tw_routine_name(routine),
               ignored);
    return true;
}

/* What decoding them into scratch adds to a rank. Weights are quantized to save memory, so it must gain a
 * tenth, except for a gradient, whose training step holds far more. Only a request decodes those that dwarf
 * the activations. With batch_invariant a single row would need that pass too. */
static double decoding_penalty(const tw_search *search) {
    const int slot = weights_slot(search);
    if (slot < 0 || search->made.of[slot].repack != 1) return 0;
    const tw_job *job = search->job;
    const double activations = tw_distinct_bytes(job, !slot) + tw_view_bytes(job, TW_OUT);
    const double most = fmax(TW_MOST_DECODED_BYTES, 2 * activations);
    if (tw_repacked_bytes(job, slot, &search->made.of[slot]) > most || job->problem->batch_invariant)
        return 1000;
    const bool is_gradient = tw_fast_side(job, slot) != TW_K_MAJOR;
    return is_gradient ? 0 : 0.1;
}

/* Each kind of tile rounds its sums in its own way, and the direct routine has an order of its own. So
 * batch_invariant takes the best kind that serves, which does not depend on m, and only then the time.
 * Only products' estimates are fitted to one another, so any other problem takes wgmma where it can. */
static double rank_of(const tw_search *search, const forms *jobs, double seconds) {
    if (search->job->problem->kind != TW_PRODUCT) return log(seconds) - 100 * (search->made.tile == TW_WGMMA);
    const int kind = search->made.routine == TW_DIRECT ? -1 : TW_UNIT_KINDS - 1 - search->made.tile;
    const double tier =
        search->job->problem->batch_invariant && tw_is_float(search->job->sum_type) ? kind : 0;
    return log(tw_handicapped(search, seconds)) + decoding_penalty(search) + 100 * tier +
           50 * is_over_budget(search, jobs);
}

static tw_status check_limits(const tw_chip *chip, const tw_problem *problem) {
    int64_t longest = tw_max(tw_max(problem->batches, problem->m), tw_max(problem->n, problem->k));
    for (int i = 0; problem->windowed && i < TW_WINDOW_AXES; i++) {
        const tw_window *w = &problem->window[i];
        const int64_t reach = llabs(w->start) + w->m_step * (problem->m_axes[i + 1] - 1) +
                              w->k_step * (problem->k_axes[i + 1] - 1);
        longest = tw_max(longest, tw_max(w->size, reach));
    }
    if (longest > TW_LONGEST_SIDE && problem->kind == TW_PRODUCT)
        return tw_fail(TW_ERR_SHAPE, "the product has a side of %lld; on a GPU the limit is %d",
                       (long long)longest, TW_LONGEST_SIDE);
    bool has_f64 = problem->sum_type == TW_F64 || problem->views[TW_OUT].type == TW_F64 ||
                   problem->views[TW_OUT2].type == TW_F64;
    for (int i = 0; i < problem->node_count; i++) has_f64 |= problem->nodes[i].type == TW_F64;
    if (has_f64 && !chip->has_f64)
        return tw_fail(TW_ERR_UNSUPPORTED, "the call needs f64, which this device lacks");
    return TW_OK;
}

tw_status tw_find_candidates(const tw_chip *chip, const tw_problem *problem, const char *keys,
                             tw_candidate *best, int most, int *count) {
    TW_TRY(check_limits(chip, problem));
    tw_search search = {.chip = chip, .bound = INFINITY};
    tw_blueprint blank;
    TW_TRY(tw_parse_blueprint(keys, &search.forced));
    TW_TRY(tw_parse_blueprint("", &blank));
    forms jobs;
    make_forms(&search, problem, &jobs);
    if (tw_gate_lies_apart(&jobs.plain) && search.forced.of[TW_B].repack == TW_UNSET)
        search.forced.of[TW_B].repack = 1;
    tw_shortlist shortlist = {best, sizeof *best, .most = most};
    do {
        search.made = blank;
        search.is_spare = false;
        if (!decide(&search, &jobs)) continue;
        const double seconds = search.seconds;
        tw_offer(&shortlist, &(tw_candidate){rank_of(&search, &jobs, seconds), search.made, seconds});
        if (shortlist.count == most) search.bound = exp(best[most - 1].rank);
    } while (tw_advance(&search.odometer));
    *count = shortlist.count;
    return tw_search_status(&search.odometer, &shortlist, keys);
}
