/* Chooses an evaluation's bands and patches, and hands them to the threads. */
#include "cpu/routines/evaluation/evaluation.h"

#include <stdlib.h>

#include "cpu/isa/isa.h"

enum { LEAST_SLICE = 8192 };    /* columns */
enum { SERIAL_WORK = 1 << 17 }; /* elements times nodes */

/* ---- What follows from the problem alone ---- */

/* Its length decides the order of a sum, so it depends on n and nothing else. */
static int64_t slice_of(const tw_problem *problem) {
    return tw_max(LEAST_SLICE, tw_round_up(tw_ceil_div(problem->n, TW_MOST_SLICES), TW_SUMMED_RUN));
}

static double work_of(const tw_problem *problem) {
    return (double)problem->m * (double)tw_max(problem->n, 1) * (problem->node_count + 1);
}

/* Whether some tensor that varies both ways is nearer to contiguous `across` the rows, or else along them. */
static bool has_any(const tw_problem *problem, bool across) {
    for (int slot = TW_OUT; slot < problem->view_count; slot++) {
        const tw_view *view = &problem->views[slot];
        const int64_t down = llabs(view->row[0]), along = llabs(view->col[0]);
        if (tw_is_in_memory(view) && down && along && (down < along) == across) return true;
    }
    return false;
}

static bool claim(tw_cpu_step *step) {
    step->is_serial = work_of(&step->problem) < SERIAL_WORK;
    return true;
}

/* ---- What follows from a blueprint ---- */

static tw_shelf add_shelf(int64_t *end, int64_t count, int64_t bytes) {
    const tw_shelf shelf = {*end, tw_round_up(bytes, 64)};
    *end += count * shelf.each;
    return shelf;
}

/* False if the workspace is too small. */
static bool lay_out_workspace(tw_evaluation *e, tw_keeping keeping) {
    const tw_schedule *schedule = &e->schedule;
    const int64_t mc = e->blueprint.mc, nc = e->blueprint.nc, n = e->problem->n;
    tw_make_schedule(e->problem, e->blueprint.swap, keeping, &e->schedule);
    if (schedule->rooms[TW_KEPT] && n > TW_WORKSPACE_BYTES) return false;
    int64_t end = TW_FIRST_SHELF_AT;
    for (int kind = 0; kind < TW_KEPT; kind++)
        e->rooms[kind] =
            add_shelf(&end, schedule->rooms[kind],
                      (kind & TW_BY_ROW ? mc : 1) * (kind & TW_BY_COL ? nc * schedule->word : 8));
    e->rooms[TW_KEPT] =
        add_shelf(&end, schedule->rooms[TW_KEPT], mc * tw_min(n, TW_WORKSPACE_BYTES) * schedule->word);
    e->spares = add_shelf(&end, 2, mc * nc * 8);
    e->totals = add_shelf(&end, schedule->reduction_count, 4 * mc * 8);
    e->lanes = add_shelf(&end, e->blueprint.swap ? schedule->reduction_count : 0,
                         tw_min(n * 8, TW_MOST_LANE_BYTES) * tw_round_up(mc, 16));
    return end <= TW_WORKSPACE_BYTES;
}

/* Only few rows are ever shared among threads, so more of them need no more. */
static size_t scratch_of(const tw_evaluation *e) {
    enum { MOST_ROWS = 64, MOST_ROWS_ACROSS = 4096 };
    const int64_t m = e->problem->m;
    if (e->slices == 1 || m > (e->blueprint.swap ? MOST_ROWS_ACROSS : MOST_ROWS)) return 0;
    const int64_t bytes = e->schedule.reduction_count * e->slices * m * 16;
    return bytes <= TW_CPU_PARTIAL_BYTES ? (size_t)bytes : 0;
}

static bool lay_out(const tw_problem *problem, const tw_cpu_blueprint *blueprint, int threads,
                    tw_evaluation *e) {
    e->problem = problem, e->blueprint = *blueprint;
    e->slice = slice_of(problem), e->slices = tw_max(tw_ceil_div(problem->n, e->slice), 1);
    e->bands = problem->m / problem->m_axes[0] * tw_ceil_div(problem->m_axes[0], blueprint->mc);
    const bool is_one_patch = problem->n <= blueprint->nc;
    bool fits = lay_out_workspace(e, is_one_patch ? TW_KEEP_ALL : TW_KEEP_COSTLY);
    const bool is_uneven = 4 * e->bands < 3 * tw_round_up(e->bands, threads);
    e->shares_rows = e->slices > 1 && (e->schedule.rounds == 0 ? threads > 1 : is_uneven && scratch_of(e));
    if (!is_one_patch && e->schedule.rooms[TW_KEPT] && (!fits || e->shares_rows))
        fits = lay_out_workspace(e, TW_KEEP_NOTHING);
    return fits;
}

/* ---- The search ---- */

/* Vectors run across the rows if memory does, or if rows are too short to fill them. */
static bool should_swap(const tw_problem *problem) {
    enum { SHORT_ROW = 16, FEW_ROWS = 8 };
    const int64_t rows = problem->m_axes[0];
    return problem->n < SHORT_ROW ? rows > problem->n : rows >= FEW_ROWS && has_any(problem, true);
}

/* The elements of a patch. A smaller one would fit the first cache, but gain less than its instructions cost.
 */
static int64_t patch_for(const tw_problem *problem, bool swap, tw_schedule *schedule) {
    tw_make_schedule(problem, swap, TW_KEEP_ALL, schedule);
    const int64_t bytes = tw_min(tw_cache_size(2) / 2, 256 << 10),
                  rooms = schedule->rooms[TW_BY_ROW | TW_BY_COL] + 1;
    return tw_min(bytes / (rooms * schedule->word), TW_WORKSPACE_BYTES / 16 / problem->node_count);
}

/* At most `most` rows, such that the bands are alike and the threads have equally many. */
static int64_t even_band(const tw_cpu_search *search, int64_t most) {
    const tw_problem *problem = &search->step->problem;
    const int64_t rows = problem->m_axes[0];
    const int64_t others = problem->m / rows * tw_ceil_div(tw_max(problem->n, 1), slice_of(problem));
    return tw_ceil_div(rows,
                       tw_round_up(tw_ceil_div(rows, tw_max(most, 1)), tw_ceil_div(search->threads, others)));
}

static void choose_patch(tw_cpu_search *search, int64_t elements, const tw_schedule *schedule) {
    enum { WIDE = 1024, NARROW = 64, LEAST_LINES = 8 };
    const tw_problem *problem = &search->step->problem;
    const int64_t n = tw_max(problem->n, 1), rows = problem->m_axes[0];
    const int64_t most_rows = tw_min(WIDE, 4 * (int64_t)WIDE / (schedule->reduction_count + 1));
    if (!search->made.swap) {
        const int64_t longest =
            tw_min(tw_max(elements / TW_SUMMED_RUN, 1) * TW_SUMMED_RUN, slice_of(problem));
        const int64_t nc = TW_INFER(search, nc, tw_min(n, longest));
        TW_INFER(search, mc, n > nc ? 1 : even_band(search, tw_min(elements / nc, most_rows)));
        return;
    }
    /* A band that is walked more than once should stay in the cache. */
    int64_t width = has_any(problem, false) ? NARROW : elements / LEAST_LINES;
    if (schedule->rounds + tw_has_outputs(problem, true) > 1) width = tw_min(width, tw_cache_size(2) / 4 / n);
    width = even_band(search, tw_min(tw_max(width, elements / n), most_rows));
    const int64_t mc = TW_INFER(search, mc, tw_min(tw_round_up(width, NARROW), rows));
    TW_INFER(search, nc, tw_min(tw_min(tw_round_up(tw_ceil_div(elements, mc), LEAST_LINES), n), LEAST_SLICE));
}

/* There is no estimate. The usual choices rank first, and the others follow for the tuner. */
static bool decide(tw_cpu_search *search) {
    const tw_problem *problem = &search->step->problem;
    const tw_cpu_blueprint *forced = &search->forced, *made = &search->made;
    const int own_keys = (forced->swap != TW_UNSET) + (forced->mc != TW_UNSET) + (forced->nc != TW_UNSET);
    TW_REQUIRE(search, tw_cpu_count_keys(forced) == own_keys, "an evaluation takes only swap, mc and nc");
    tw_evaluation e;
    const bool swap = should_swap(problem);
    TW_CHOOSE(search, swap, swap, !swap);
    const int64_t usual = patch_for(problem, made->swap, &e.schedule);
    const int64_t sizes[] = {usual, usual / 2, tw_min(usual * 2, 1 << 16), usual / 8};
    const int rank = tw_next_index(&search->odometer, TW_COUNT(sizes));
    choose_patch(search, sizes[rank], &e.schedule);
    TW_REQUIRE(search, made->nc <= slice_of(problem), "nc is at most a slice, %" PRId64, slice_of(problem));
    TW_REQUIRE(search, made->swap || made->nc >= problem->n || made->nc % TW_SUMMED_RUN == 0,
               "nc must cover a row or be a multiple of %d, unless swap=1", TW_SUMMED_RUN);
    TW_REQUIRE(search, lay_out(problem, made, 1, &e), "patches of mc x nc do not fit a workspace");
    search->layout = (tw_cpu_layout){rank + 4 * (made->swap != swap), *made, scratch_of(&e),
                                     .tasks = e.bands * e.slices, .threads = search->threads};
    return true;
}

static void explain(const tw_cpu_layout *layout, tw_text *text) {
    tw_print(text, "Bands of %d rows are evaluated %d columns at a time, with vectors %s the rows.\n",
             layout->blueprint.mc, layout->blueprint.nc, layout->blueprint.swap ? "across" : "along");
}

/* ---- Running ---- */

static tw_status run_items(tw_evaluation *e, int threads, int64_t items) {
    enum { TASKS_FOR_THREAD = 16 };
    const double worth = work_of(e->problem) * 2 / SERIAL_WORK;
    if (worth < threads) threads = (int)tw_max((int64_t)worth, 1);
    e->items = items, e->items_in_task = tw_ceil_div(items, (int64_t)threads * TASKS_FOR_THREAD);
    return tw_run_tasks(threads, tw_ceil_div(items, e->items_in_task), tw_evaluate_bands, e);
}

static tw_status run(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                     void *scratch) {
    const tw_problem *problem = &step->problem;
    tw_evaluation e;
    (void)lay_out(problem, &layout->blueprint, layout->threads, &e);
    if (problem->n == 0 && e.schedule.rounds == 0) return TW_OK;
    e.bindings = bindings, e.partials = scratch;
    if (!e.shares_rows) return run_items(&e, layout->threads, e.bands);
    const int walks = e.schedule.rounds + tw_has_outputs(problem, true);
    for (e.pass = 0; e.pass < walks; e.pass++) TW_TRY(run_items(&e, layout->threads, e.bands * e.slices));
    e.pass = e.schedule.rounds + 1;
    return tw_has_outputs(problem, false) ? run_items(&e, 1, e.bands) : TW_OK;
}

const tw_cpu_routine tw_evaluation_routine = {claim, decide, run, explain};
