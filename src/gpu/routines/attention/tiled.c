/* The host's side of kernels/attention/tiled_*.c: the routine that serves any call on any device. */
#include "gpu/routines/attention/tiled.h"

#include "core/types.h"

enum { USUAL_WARPS = 4, LONGEST_STEP = 64, SHORT_STEP = 32, MOST_PARTS = 1024 };

/* ---- Choices ---- */

/* The most registers and shared memory that any of the launches needs. */
static layout largest_layout(const tw_search *search, const tw_blueprint *made) {
    const tw_problem *problem = search->job->problem;
    layout at = tw_attention_layout(search->chip, problem, made, false);
    const layout last = tw_attention_layout(search->chip, problem, made, tw_is_backward(problem));
    at.registers = (int)tw_max(at.registers, last.registers);
    at.shared_bytes = (int)tw_max(at.shared_bytes, last.shared_bytes);
    return at;
}

static tw_unit least_of(const tw_search *search) {
    return tw_least_attention_shape(search->chip, search->job->problem, search->made.tile);
}

/* Whether one warp's least rows, and steps of `n`, fit in shared memory. It counts two stages, as
 * copies need, so that the answer does not depend on how the tensors lie. */
static bool may_fit(const tw_search *search, int tile, int n) {
    const tw_unit least = tw_least_attention_shape(search->chip, search->job->problem, tile);
    const tw_blueprint lone = {.tile = tile,
                               .m = least.m,
                               .n = (int)tw_max(n, least.n),
                               .warps_m = 1,
                               .warps_n = 1,
                               .of[TW_B].loader = TW_ASYNC_COPIES};
    return largest_layout(search, &lone).shared_bytes <= search->chip->shared_per_block;
}

static bool infer_tile(tw_search *search) {
    const tw_problem *problem = search->job->problem;
    const tw_type type = stage_type(problem);
    const int unit = tw_unit_rate(search->chip, TW_MMA, type) ? TW_MMA : TW_MATRIX;
    const int offered = tw_unit_rate(search->chip, unit, type) && may_fit(search, unit, 0) ? unit : TW_FMA;
    const int tile = TW_INFER(search, tile, offered);
    TW_REQUIRE(search, tile == TW_FMA || tile == offered,
               "the attention routine has no such tile on this device for %s heads of %d and %d",
               tw_type_name(type), problem->attention.d, problem->attention.dv);
    return true;
}

/* With batch_invariant it follows from the types and the head sizes alone. A CPU compiles a short one sooner.
 */
static int longest_step(const tw_search *search) {
    int n = search->chip->is_cpu ? 8 : search->job->problem->batch_invariant ? SHORT_STEP : LONGEST_STEP;
    while (n > 1 && !may_fit(search, search->made.tile, n)) n /= 2;
    return (int)tw_max(n, least_of(search).n);
}

static int available_registers(const tw_chip *chip, int threads) {
    return (int)tw_min(chip->registers_per_thread, chip->registers_per_processor / threads);
}

static bool may_narrow(const tw_search *search) {
    return search->forced.n == TW_UNSET && !search->job->problem->batch_invariant &&
           search->made.n > least_of(search).n;
}

static bool may_lower(const tw_search *search) {
    return search->forced.m == TW_UNSET && search->made.m > least_of(search).m * search->made.warps_m;
}

static void lower(tw_search *search) {
    search->made.m /= 2;
    TW_INFER(search, n, longest_step(search));
}

/* Halves whichever size costs least to lose, until the tile fits or none is left to halve. */
static void shrink_to_fit(tw_search *search) {
    tw_blueprint *made = &search->made;
    for (;;) {
        const layout at = largest_layout(search, made);
        const bool lacks_memory = at.shared_bytes > search->chip->shared_per_block;
        if (!lacks_memory && at.registers <= available_registers(search->chip, at.threads)) return;
        const bool may_drop = lacks_memory && search->forced.m == TW_UNSET &&
                              search->forced.warps_m == TW_UNSET && made->warps_m > 1;
        const bool is_tall = may_lower(search) || (may_drop && made->m > 2 * made->n);
        if (may_narrow(search) && (made->n > SHORT_STEP || !is_tall))
            made->n /= 2;
        else if (may_lower(search))
            lower(search);
        else if (may_drop)
            made->m /= 2, made->warps_m /= 2;
        else
            return;
    }
}

/* Whether a warp's sums leave too few registers for the loads that keep memory busy. */
static bool is_crowded(const tw_search *search) {
    enum { MOST_SUMS = 64 }; /* of one thread */
    const tw_problem *problem = search->job->problem;
    return !tw_is_backward(problem) && !search->chip->is_cpu &&
           search->made.of[TW_B].loader == TW_PLAIN_LOADS &&
           least_of(search).m * problem->attention.dv > MOST_SUMS * search->chip->plane_size;
}

/* As many warps as the rows can use, each as tall as they allow, since it then reads the stages less often.
 */
static bool infer_ideal_sizes(tw_search *search) {
    const tw_chip *chip = search->chip;
    const tw_problem *problem = search->job->problem;
    const attention_shape *s = &problem->attention;
    const tw_blueprint *made = &search->made;
    const tw_unit least = least_of(search);
    const int64_t rows = search->forced.m != TW_UNSET ? search->forced.m
                         : tw_is_backward(problem)    ? INT32_MAX
                                                      : (int64_t)s->queries * (s->heads / s->kv_heads);
    /* Where the keys cannot be split, a block needs all its warps to load them. */
    const bool needs_all = problem->batch_invariant && search->forced.m == TW_UNSET;
    const int64_t most = tw_min(chip->is_cpu ? 2 : USUAL_WARPS, chip->max_threads / chip->plane_size);
    const int tallest = chip->is_cpu ? least.m : made->tile == TW_FMA ? 16 : 32;
    int warps = 1, warp_rows = least.m;
    while (2 * warps <= most && (needs_all || warps * least.m < rows)) warps *= 2;
    warps = TW_INFER(search, warps_m, warps);
    while (warp_rows < tallest && warps * warp_rows < rows) warp_rows *= 2;
    const int m = TW_INFER(search, m, warps * warp_rows), n = TW_INFER(search, n, longest_step(search));
    TW_REQUIRE(search, tw_is_power_of_two(m) && tw_is_power_of_two(n) && tw_is_power_of_two(warps),
               "m=%d, n=%d and warps_m=%d must be powers of two", m, n, warps);
    const int across = TW_INFER(search, warps_n, warps == 1 && most > 1 && is_crowded(search) ? 2 : 1);
    TW_REQUIRE(search, tw_is_power_of_two(across) && (across == 1 || !tw_is_backward(problem)),
               "warps_n=%d must be a power of two, and 1 in the backward pass", across);
    TW_REQUIRE(search, m >= least.m * warps && n >= least.n,
               "m=%d and n=%d leave less than %d x %d for each of %d warps", m, n, least.m, least.n, warps);
    TW_REQUIRE(search, warps * across * chip->plane_size <= chip->max_threads,
               "%d warps are more than the device's %d threads a block", warps * across, chip->max_threads);
    TW_REQUIRE(search, n == longest_step(search) || !problem->batch_invariant,
               "batch_invariant needs n=%d here", longest_step(search));
    return true;
}

/* The largest tile that fits has two rivals: one with more blocks, and one with less waste in a last step.
 * Few rows have no rival, so that a cache grows with no new kernel. */
static bool choose_sizes(tw_search *search) {
    enum { LARGEST, LOWER, NARROWER, OPTIONS };
    const tw_chip *chip = search->chip;
    tw_blueprint *made = &search->made;
    if (!infer_ideal_sizes(search)) return false;
    const bool has_rivals = may_lower(search);
    shrink_to_fit(search);
    const int option = tw_next_index(&search->odometer, has_rivals ? OPTIONS : 1);
    TW_REQUIRE(search, option == LARGEST || (option == LOWER ? may_lower(search) : may_narrow(search)),
               "no smaller tile can serve");
    if (option == LOWER) lower(search), shrink_to_fit(search);
    if (option == NARROWER) made->n /= 2;

    const layout at = largest_layout(search, made);
    const int available = available_registers(chip, at.threads);
    TW_REQUIRE(search, at.shared_bytes <= chip->shared_per_block,
               "it needs %d bytes of shared memory, and the device has %d", at.shared_bytes,
               chip->shared_per_block);
    /* A forced tile may spill a little, and the least one as much as it must. */
    const bool is_forced = search->forced.m != TW_UNSET || search->forced.n != TW_UNSET;
    TW_REQUIRE(search,
               !is_forced || at.registers <= available + 64 ||
                   (at.warp_rows == least_of(search).m && made->n == least_of(search).n),
               "it needs about %d registers a thread, and there are %d", at.registers, available);
    return true;
}

/* Plain loads wait in registers, so it takes several warps to keep memory busy. Those that find no room only
 * start later. */
static int64_t count_slots(const tw_search *search, const layout *at) {
    enum { LOADING_WARPS = 4 };
    const tw_chip *chip = search->chip;
    const bool is_held = at->feeds[WALKED].way == BY_REGISTERS;
    return chip->processors *
           tw_max(resident_blocks(chip, at), is_held * LOADING_WARPS * chip->plane_size / at->threads);
}

/* No thread makes more, even if no loop is unrolled. */
static double count_trips(const tw_problem *problem, const layout *at) {
    enum { FOR_A_STEP = 16, FOR_A_TILE = 4096 };
    const attention_shape *s = &problem->attention;
    double trips = FOR_A_STEP;
    for (const feed *of = at->feeds + WALKED; of < at->feeds + FEEDS; of++)
        trips += loads_down(*of, at->threads) * (loads_along(*of, at->threads) + 2) + of->padded + of->lines;
    const int64_t steps = tw_ceil_div(at->tiles.owns_keys ? s->queries : s->keys, at->tiles.step);
    const int heads = at->tiles.owns_keys ? s->heads / s->kv_heads : 1;
    return trips * (double)tw_ceil_div(steps, at->tiles.parts) * heads + FOR_A_TILE;
}

static bool infer_split(tw_search *search) {
    const tw_problem *problem = search->job->problem;
    const int most = search->chip->most_trips;
    layout at = tw_attention_layout(search->chip, problem, &search->made, false);
    if (!tw_infer_parts(search, at.tiles, count_slots(search, &at))) return false;
    if (!most || problem->batch_invariant || tw_is_backward(problem)) return true;
    for (at.tiles.parts = search->made.split;
         count_trips(problem, &at) > most && at.tiles.parts < MOST_PARTS;)
        at.tiles.parts *= 2;
    TW_INFER(search, split, at.tiles.parts);
    return true;
}

static bool decide(tw_search *search) {
    const tw_chip *chip = search->chip;
    const tw_problem *problem = search->job->problem;
    const tw_blueprint *made = &search->made;
    const int loader =
        TW_INFER(search, of[TW_B].loader, chip->has_async_copies ? TW_ASYNC_COPIES : TW_PLAIN_LOADS);
    if (!infer_tile(search)) return false;
    TW_REQUIRE(search, loader == TW_PLAIN_LOADS || (loader == TW_ASYNC_COPIES && chip->has_async_copies),
               "the attention routine takes b.loader=plain, or from sm_80 on async");
    if (!choose_sizes(search) || !tw_infer_pack(search, made->m)) return false;
    if (!infer_split(search)) return false;
    search->seconds = 0;
    for (int owns_keys = 0; owns_keys <= tw_is_backward(problem); owns_keys++) {
        const layout at = tw_attention_layout(chip, problem, made, owns_keys);
        TW_REQUIRE(
            search, !chip->most_trips || count_trips(problem, &at) <= chip->most_trips,
            "sequences this long may take %.0f trips through a thread's loops, and the driver ends them after %d",
            count_trips(problem, &at), chip->most_trips);
        search->seconds += tw_tiled_attention_seconds(chip, problem, made, &at);
    }
    return true;
}

/* ---- Passes ---- */

static tw_text feed_code(feed of) {
    return tw_format("{%d, %d, %d, %d, %d, %d, %d, %d, %d}", of.slot, of.type, of.size, of.padded, of.lines,
                     of.vector, of.way, of.start, of.pitch);
}

static int out_vector(const tw_problem *problem, int slot, int size) {
    return tw_has_slot(problem, slot) ? tw_head_vector(problem, slot, size) : 1;
}

static void add_pass(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                     const layout *at, tw_passes *passes) {
    const attention_shape *s = &problem->attention;
    const bool owns_keys = at->tiles.owns_keys;
    const char *kernel = tw_is_backward(problem) ? "attention/tiled_backward" : "attention/tiled_forward";
    tw_pass *pass = tw_add_attention_pass(chip, problem, kernel, at->tiles, passes);
    pass->shape.blocks[1] = at->slices;
    pass->shape.threads = at->threads, pass->shape.shared_bytes = at->shared_bytes;
    const tw_unit unit = tw_find_unit(chip, made->tile, stage_type(problem));
    TW_DEFINE(&pass->text, TILED_ATTENTION_CONTRACT, .WARPS_M = made->warps_m, .WARPS_N = made->warps_n,
              .RESIDENT = resident_blocks(chip, at), .USES_MMA = made->tile == TW_MMA, .MATRIX_M = unit.m,
              .MATRIX_N = unit.n, .MATRIX_K = unit.k, .IS_COMPACT = chip->is_cpu, .RUN_STEPS = at->run_steps,
              .KEPT = feed_code(at->feeds[KEPT]), .KEPT_SECOND = feed_code(at->feeds[KEPT_SECOND]),
              .WALKED = feed_code(at->feeds[WALKED]), .WALKED_SECOND = feed_code(at->feeds[WALKED_SECOND]),
              .MOST_HELD = tw_max(at->most_held, 1), .COLS = at->cols, .SECOND_COLS = at->second_cols,
              .OUT_VECTOR = out_vector(problem, owns_keys ? SLOT_DK : SLOT_DQ, s->d),
              .SECOND_OUT_VECTOR = out_vector(problem, tw_is_backward(problem) ? SLOT_DV : SLOT_Y, s->dv),
              .SPARE_START = at->spare_start, .TERMS_START = at->terms_start, .SUMS_PITCH = at->sums_pitch,
              .SHARED_BYTES = at->shared_bytes);
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *made, tw_passes *passes) {
    const tw_problem *problem = job->problem;
    const layout of_queries = tw_attention_layout(chip, problem, made, false);
    if (tw_is_backward(problem)) {
        const layout of_keys = tw_attention_layout(chip, problem, made, true);
        tw_add_row_terms(chip, problem, passes);
        add_pass(chip, problem, made, &of_keys, passes);
    }
    add_pass(chip, problem, made, &of_queries, passes);
    if (!tw_is_backward(problem)) tw_add_join(problem, of_queries.tiles, passes);
}

const tw_routine tw_attention_routine = {decide, configure, TW_ATTENTION};
