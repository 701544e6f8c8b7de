/* The host's side of kernels/attention/tiled_*.c: the routine that serves any call on any device. */
#include "gpu/routines/attention/attention.h"

#include "attention/tiled_contract.h"
#include "core/types.h"

enum { WIDEST = 16, USUAL_WARPS = 4, MOST_WARPS = 8 };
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

static tw_type stage_type(const tw_problem *problem) { return problem->views[SLOT_Q].type; }

/* The least that a warp can take: rows, columns of a step, and elements of a head. */
static tw_unit least_shape(const tw_chip *chip, const tw_problem *problem, int tile) {
    const tw_unit unit = tw_find_unit(chip, tile, stage_type(problem));
    if (tile == TW_FMA) return (tw_unit){.m = 4, .n = (int)tw_max(chip->plane_size / 4, 4), .k = 16};
    if (tile == TW_MMA) return (tw_unit){.m = 16, .n = 16, .k = 16};
    const int across = (int)tw_max(tw_max(unit.n, unit.k), 2 * chip->plane_size / unit.m);
    return (tw_unit){.m = unit.m, .n = across, .k = (int)tw_max(across, 16)};
}

static feed feed_of(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made, int slot,
                    int padded, int lines) {
    const tw_type type = problem->views[slot].type;
    const int size = slot == SLOT_Q || slot == SLOT_K ? problem->attention.d : problem->attention.dv;
    const int vector = tw_head_vector(problem, slot, size);
    const bool may_copy = made->of[TW_B].loader == TW_ASYNC_COPIES && type == stage_type(problem);
    const int way = vector * tw_bytes(type) < WIDEST || chip->is_cpu ? AT_FETCH
                    : may_copy                                       ? BY_COPIES
                                                                     : BY_REGISTERS;
    /* An odd number of 16 bytes puts 8 neighbouring lines in different banks. */
    return (feed){slot,  type,   size, padded,
                  lines, vector, way,  .pitch = padded * tw_bytes(stage_type(problem)) + WIDEST};
}

static int held_loads(feed of, int threads) {
    return of.way == BY_REGISTERS ? loads_down(of, threads) * loads_along(of, threads) : 0;
}

static void lay_out_feeds(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                          layout *at) {
    static const int SLOTS_OF[2][FEEDS] = {{SLOT_Q, SLOT_DY, SLOT_K, SLOT_V},
                                           {SLOT_K, SLOT_V, SLOT_Q, SLOT_DY}};
    int end = 0;
    for (int i = 0; i < FEEDS; i++) {
        const int slot = SLOTS_OF[at->tiles.owns_keys][i];
        if (!tw_has_slot(problem, slot)) continue;
        feed *of = &at->feeds[i];
        *of = feed_of(chip, problem, made, slot, (i % 2 ? at->second_cols : at->cols) * at->slices,
                      i < WALKED ? made->m : made->n);
        of->start = end, end += of->lines * of->pitch;
        at->most_held = (int)tw_max(at->most_held, held_loads(*of, at->threads));
    }
    at->spare_start = end;
}

/* A thread's sums, its scores, the loads that it holds, and the rest. */
static int count_registers(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                           const layout *at) {
    enum { BOOKKEEPING = 56, FOR_EXPRESSIONS = 24, FOR_PAGES = 8 };
    const bool is_backward = tw_is_backward(problem);
    const int sums =
        (is_backward ? at->cols : 0) + (!is_backward || at->tiles.owns_keys ? at->second_cols : 0);
    const int held = (int)tw_max(held_loads(at->feeds[WALKED], at->threads),
                                 held_loads(at->feeds[WALKED_SECOND], at->threads));
    const bool has_expressions = problem->exprs[SCORE_EXPR].count || problem->view_count > ATTENTION_SLOTS;
    return at->warp_rows * (sums * (at->run_steps ? 2 : 1) + made->n * (1 + is_backward)) / chip->plane_size +
           held * WIDEST / 4 + BOOKKEEPING + has_expressions * FOR_EXPRESSIONS +
           tw_has_slot(problem, SLOT_PAGES) * FOR_PAGES;
}

static layout layout_of(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                        bool owns_keys) {
    enum { MOST_SUMS = 160 }; /* of one thread, in a tile of keys */
    const attention_shape *s = &problem->attention;
    const tw_unit least = least_shape(chip, problem, made->tile);
    layout at = {
        {owns_keys, made->m, owns_keys ? 1 : made->pack, made->n, made->split},
        .threads = chip->plane_size * made->warps_m,
        .warp_rows = made->m / made->warps_m,
        .slices = owns_keys ? (int)tw_ceil_div(least.m * (s->d + s->dv), MOST_SUMS * chip->plane_size) : 1};
    at.cols = (int)tw_round_up(tw_ceil_div(s->d, at.slices), least.k);
    at.second_cols = (int)tw_round_up(tw_ceil_div(s->dv, at.slices), least.k);
    const int64_t terms = owns_keys ? (int64_t)s->queries * (s->heads / s->kv_heads) : s->keys;
    if (stage_type(problem) == TW_F32 && terms > TW_LONGEST_RUN) at.run_steps = TW_LONGEST_RUN / made->n;
    lay_out_feeds(chip, problem, made, &at);
    at.terms_start = at.spare_start + (made->tile == TW_MMA ? 0 : made->m * spare_pitch(made->n));
    /* The 8 further sums move each row to other banks. */
    at.sums_pitch =
        (int)((tw_max(tw_is_backward(problem) ? at.cols : 0, at.second_cols) + 8) * (int)sizeof(f32));
    at.shared_bytes =
        (int)tw_max(at.terms_start + owns_keys * made->n * 2 * (int)sizeof(f32), made->m * at.sums_pitch);
    at.registers = count_registers(chip, problem, made, &at);
    return at;
}

/* ---- Choices ---- */

/* The tile of keys, if there is one, needs the most of everything. */
static layout largest_layout(const tw_search *search) {
    const tw_problem *problem = search->job->problem;
    layout at = layout_of(search->chip, problem, &search->made, false);
    if (!tw_is_backward(problem)) return at;
    const layout of_keys = layout_of(search->chip, problem, &search->made, true);
    at.registers = (int)tw_max(at.registers, of_keys.registers);
    at.shared_bytes = (int)tw_max(at.shared_bytes, of_keys.shared_bytes);
    return at;
}

static int available_registers(const tw_chip *chip, int threads) {
    return (int)tw_min(chip->registers_per_thread, chip->registers_per_processor / threads);
}

/* Halves whichever of the unforced sizes costs least to lose. False if all are at their least. */
static bool shrink(tw_search *search, bool lacks_registers) {
    const tw_blueprint *forced = &search->forced;
    tw_blueprint *made = &search->made;
    const tw_unit least = least_shape(search->chip, search->job->problem, made->tile);
    const bool may_narrow = forced->n == TW_UNSET && made->n > least.n;
    const bool may_lower = forced->m == TW_UNSET && made->m > least.m * made->warps_m;
    const bool may_drop =
        !lacks_registers && forced->m == TW_UNSET && forced->warps_m == TW_UNSET && made->warps_m > 1;
    if (may_narrow && (made->n > 32 || !(may_lower || (may_drop && made->m > 2 * made->n))))
        made->n /= 2;
    else if (may_lower)
        made->m /= 2;
    else if (may_drop)
        made->m /= 2, made->warps_m /= 2;
    return may_narrow || may_lower || may_drop;
}

/* Sizes start from what is best with room to spare, and shrink until they fit. They do not depend on the
 * number of keys in decode, so a cache grows with no new kernel; and with batch_invariant, on no number of
 * positions at all. A CPU takes the least, which compile soonest. */
static bool choose_sizes(tw_search *search) {
    const tw_chip *chip = search->chip;
    const tw_problem *problem = search->job->problem;
    const attention_shape *s = &problem->attention;
    tw_blueprint *made = &search->made;
    const tw_unit least = least_shape(chip, problem, made->tile);
    const bool is_any_height = problem->batch_invariant || tw_is_backward(problem);
    const int64_t rows = is_any_height ? INT32_MAX : (int64_t)s->queries * (s->heads / s->kv_heads);
    int warps = 1, warp_rows = least.m;
    while (warps < USUAL_WARPS && warps * least.m < rows && 2 * warps * chip->plane_size <= chip->max_threads)
        warps *= 2;
    if (search->forced.m != TW_UNSET) warps = (int)tw_max(tw_min(USUAL_WARPS, search->forced.m / least.m), 1);
    warps = TW_INFER(search, warps_m, chip->is_cpu ? tw_min(warps, 2) : warps);
    /* Taller warps read a step's stages less often, but leave fewer blocks. */
    while (!chip->is_cpu && warp_rows < (made->tile == TW_FMA ? 16 : 32) && warps * warp_rows < rows)
        warp_rows *= 2;
    if (warp_rows > least.m && !problem->batch_invariant && search->forced.m == TW_UNSET)
        warp_rows = tw_next_option(search, (const int[]){warp_rows, warp_rows / 2}, 2);
    TW_INFER(search, m, warps * warp_rows);
    TW_INFER(search, n, chip->is_cpu ? tw_max(least.n, 8) : 64);
    TW_REQUIRE(search,
               tw_is_power_of_two(made->m) && tw_is_power_of_two(made->n) && tw_is_power_of_two(warps),
               "m=%d, n=%d and warps_m=%d must be powers of two", made->m, made->n, warps);
    TW_REQUIRE(search, made->m >= least.m * warps && made->n >= least.n,
               "m=%d and n=%d leave less than %d x %d for each of %d warps", made->m, made->n, least.m,
               least.n, warps);
    TW_REQUIRE(search, warps * chip->plane_size <= chip->max_threads,
               "%d warps are more than the device's %d threads a block", warps, chip->max_threads);
    for (;;) {
        const layout at = largest_layout(search);
        const bool lacks_memory = at.shared_bytes > chip->shared_per_block;
        const bool lacks_registers = at.registers > available_registers(chip, at.threads);
        if ((lacks_memory || lacks_registers) && shrink(search, !lacks_memory)) continue;
        TW_REQUIRE(search, !lacks_memory, "it needs %d bytes of shared memory, and the device has %d",
                   at.shared_bytes, chip->shared_per_block);
        /* The least tile may spill as much as it must, and a forced one a little. */
        const bool is_least = at.warp_rows == least.m && made->n == least.n;
        TW_REQUIRE(search, is_least || at.registers <= available_registers(chip, at.threads) + 64,
                   "it needs about %d registers a thread, and there are %d", at.registers,
                   available_registers(chip, at.threads));
        return true;
    }
}

/* The chip's unit for q's type, if its least tile fits. */
static int usual_tile(const tw_search *search) {
    const tw_problem *problem = search->job->problem;
    const tw_type type = stage_type(problem);
    const int tile = type == TW_F32 ? TW_FMA : tw_unit_rate(search->chip, TW_MMA, type) ? TW_MMA : TW_MATRIX;
    if (!tw_unit_rate(search->chip, tile, type)) return TW_FMA;
    const tw_unit least = least_shape(search->chip, problem, tile);
    const tw_blueprint smallest = {.tile = tile, .m = least.m, .n = least.n, .warps_m = 1};
    const layout at = layout_of(search->chip, problem, &smallest, tw_is_backward(problem));
    return at.shared_bytes <= search->chip->shared_per_block ? tile : TW_FMA;
}

static int resident_blocks(const tw_chip *chip, const layout *at) {
    return tw_resident_blocks(chip, at->threads, at->registers, at->shared_bytes);
}

/* One launch's time, if the mask hides nothing. Within a processor the unit, shared memory and the softmax
 * hardly overlap, and a few warps cannot keep them busy. */
static double seconds_of(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                         const layout *at) {
    enum { SHARED_RATE = 256, SCORE_RATE = 16, STEPS_TO_START = 2, FEW_THREADS = 64 };
    const attention_shape *s = &problem->attention;
    const bool owns_keys = at->tiles.owns_keys, is_backward = tw_is_backward(problem);
    const double read = at->feeds[WALKED].padded + at->feeds[WALKED_SECOND].padded;
    const double depth = read + (is_backward ? at->cols : 0) + (owns_keys ? at->second_cols : 0);
    const double rate = tw_unit_rate(chip, made->tile, made->tile == TW_FMA ? TW_F32 : stage_type(problem));
    const double step = made->n * (made->m * (depth / rate + 1.0 / SCORE_RATE) +
                                   made->warps_m * depth * tw_bytes(stage_type(problem)) / SHARED_RATE);
    const bool is_packed = tw_has_slot(problem, owns_keys ? SLOT_Q_STARTS : SLOT_K_STARTS);
    const double walked =
        (owns_keys ? (double)s->queries * s->heads / s->kv_heads : s->keys) / (is_packed ? s->batches : 1);
    const double steps = ceil(walked / made->n / made->split) + STEPS_TO_START;
    const double blocks = tw_busy_tiles(problem, at->tiles) * made->split * at->slices;
    const double each = ceil(blocks / chip->processors), together = fmin(each, resident_blocks(chip, at));
    const double clocks = each * steps * step * (1 + FEW_THREADS / (together * at->threads));
    const double bytes = (double)s->batches * s->kv_heads * walked * read * tw_bytes(at->feeds[WALKED].type);
    return 1e-6 * chip->costs->tiled.launch_us +
           tw_overlapped(clocks / chip->clock_hz, bytes / chip->bytes_per_second);
}

static bool decide(tw_search *search) {
    const tw_chip *chip = search->chip;
    const tw_problem *problem = search->job->problem;
    tw_blueprint *made = &search->made;
    const int offered = usual_tile(search), tile = TW_INFER(search, tile, offered);
    TW_REQUIRE(search, tile == TW_FMA || tile == offered,
               "the attention routine has no such tile for %s heads of %d and %d on this device",
               tw_type_name(stage_type(problem)), problem->attention.d, problem->attention.dv);
    const int loader =
        TW_INFER(search, of[TW_B].loader, chip->has_async_copies ? TW_ASYNC_COPIES : TW_PLAIN_LOADS);
    TW_REQUIRE(search, loader == TW_PLAIN_LOADS || (loader == TW_ASYNC_COPIES && chip->has_async_copies),
               "the attention routine takes b.loader=plain, or from sm_80 on async");
    if (!choose_sizes(search) || !tw_infer_pack(search, made->m)) return false;
    const layout unsplit = layout_of(chip, problem, made, false);
    if (!tw_infer_parts(search, unsplit.tiles, (int64_t)resident_blocks(chip, &unsplit) * chip->processors))
        return false;
    search->seconds = 0;
    for (int owns_keys = 0; owns_keys <= tw_is_backward(problem); owns_keys++) {
        const layout at = layout_of(chip, problem, made, owns_keys);
        search->seconds += seconds_of(chip, problem, made, &at);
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
    TW_DEFINE(&pass->text, TILED_ATTENTION_CONTRACT, .WARPS = made->warps_m,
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
    const layout of_queries = layout_of(chip, problem, made, false);
    if (tw_is_backward(problem)) {
        const layout of_keys = layout_of(chip, problem, made, true);
        tw_add_row_terms(chip, problem, passes);
        add_pass(chip, problem, made, &of_keys, passes);
    }
    add_pass(chip, problem, made, &of_queries, passes);
    if (!tw_is_backward(problem)) tw_add_join(problem, of_queries.tiles, passes);
}

const tw_routine tw_attention_routine = {decide, configure, TW_ATTENTION};
