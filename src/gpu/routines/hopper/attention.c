/* Hopper's routine for attention: see kernels/hopper_attention/. A blueprint's `m` is a tile's rows and `n` a
 * step's keys. In the backward pass, `k` is the queries in a step of the kernel that owns keys. */
#include "gpu/routines/attention/attention.h"

#include "gpu/routines/hopper/hopper.h"
#include "hopper_attention/contract.h"

enum { LONGEST_STEP = 128, SHORTEST_BOX = 8, MOST_TEAMS = 3 };

/* One kernel's use of registers and shared memory. */
typedef struct layout {
    tw_attention_tiles tiles;
    int teams, resident, team_registers, feed_registers, needed_registers;
    int out_start, owned_start, owned_stages, owned_bytes, walked_start, walked_stages, walked_bytes;
    int threads, shared_bytes;
} layout;

static int usable_registers(const tw_chip *chip, const layout *of) {
    return of->team_registers ? of->team_registers : chip->registers_per_thread;
}

/* Those that hold matrices. */
static int held_registers(const tw_problem *problem, tw_attention_tiles tiles) {
    const int d = PADDED_HEAD(problem->attention.d), dv = PADDED_HEAD(problem->attention.dv);
    if (!tw_is_backward(problem)) return dv / 2 + tiles.step / 2 + tiles.step / 4;
    return d / 2 + (tiles.owns_keys ? dv / 2 : 0) + tiles.step;
}

static layout lay_out(const tw_chip *chip, const tw_problem *problem, tw_attention_tiles tiles) {
    const attention_shape *s = &problem->attention;
    const bool is_backward = tw_is_backward(problem);
    layout made = {tiles, tiles.rows / WGMMA_M};
    if (made.teams > 1) made.feed_registers = made.teams == 2 ? PRODUCER_REGISTERS : 32;
    if (made.teams > 1) made.team_registers = made.teams == 2 ? CONSUMER_REGISTERS : 160;
    made.needed_registers = held_registers(problem, tiles) + OTHER_REGISTERS;

    made.out_start = (int)tw_round_up(
        TERMS_START + tiles.owns_keys * MOST_WALKED_STAGES * TERMS_BYTES(tiles.step), SWIZZLE_PERIOD);
    made.owned_start = made.out_start + tiles.rows / WARP_ROWS * WARP_OUT_BYTES;
    made.owned_bytes = (HEAD_BOXES(s->d) + is_backward * HEAD_BOXES(s->dv)) * tiles.rows * WIDEST_SWIZZLE;
    made.walked_bytes = HEAD_BOXES((int)tw_max(s->d, s->dv)) * tiles.step * WIDEST_SWIZZLE;
    const int room = chip->shared_per_block - made.owned_start, wanted = is_backward ? 6 : 4;
    made.owned_stages = 2 * made.owned_bytes + wanted * made.walked_bytes <= room ? 2 : 1;
    made.walked_start = made.owned_start + made.owned_stages * made.owned_bytes;
    /* A lone team waits on memory, which is no faster for more loads in flight. */
    const int most = made.teams == 1 ? (int)tw_max(4, (64 << 10) / made.walked_bytes) : MOST_WALKED_STAGES;
    made.walked_stages = (int)tw_min((chip->shared_per_block - made.walked_start) / made.walked_bytes,
                                     tw_min(most, MOST_WALKED_STAGES));
    made.shared_bytes = made.walked_start + made.walked_stages * made.walked_bytes;
    made.threads = made.teams * WARPGROUP_THREADS + (made.teams > 1 ? WARPGROUP_THREADS : WARP_THREADS);
    made.resident =
        made.teams == 1 && tw_resident_blocks(chip, made.threads, made.needed_registers + OTHER_REGISTERS,
                                              made.shared_bytes) > 1
            ? 2
            : 1;
    return made;
}

static tw_attention_tiles tiles_of(const tw_blueprint *blueprint, bool owns_keys) {
    if (owns_keys) return (tw_attention_tiles){true, 2 * WGMMA_M, 1, blueprint->k, 1};
    return (tw_attention_tiles){false, blueprint->m, blueprint->pack, blueprint->n, blueprint->split};
}

/* ---- Choosing ---- */

static bool can_map(const tw_problem *problem, int slot, int size) {
    const tw_view *of = &problem->views[slot];
    const int64_t strides = of->row[0] | of->batch[0] | of->batch[1]; /* negative if any is */
    return of->type == problem->views[SLOT_Q].type &&
           tw_head_vector(problem, slot, size) * 2 == TMA_ALIGNMENT && strides >= 0 &&
           strides < (int64_t)1 << 39;
}

static bool check_operands(tw_search *search) {
    const tw_problem *problem = search->job->problem;
    const attention_shape *s = &problem->attention;
    TW_REQUIRE(search,
               tw_unit_rate(search->chip, TW_WGMMA, TW_F16) && TW_INFER(search, tile, TW_WGMMA) == TW_WGMMA,
               "the hopper_attention routine needs tile=wgmma, on a chip that has it");
    TW_REQUIRE(
        search,
        tw_bytes(problem->views[SLOT_Q].type) == 2 && can_map(problem, SLOT_Q, s->d) &&
            can_map(problem, SLOT_K, s->d) && can_map(problem, SLOT_V, s->dv) &&
            (!tw_is_backward(problem) || can_map(problem, SLOT_DY, s->dv)),
        "the hopper_attention routine needs operands of one 16-bit type, whose heads are whole aligned runs "
        "of 16 bytes, and no negative stride");
    TW_REQUIRE(search,
               s->queries && s->keys && (s->pages || !s->page_size) && s->page_size % SHORTEST_BOX == 0,
               "the hopper_attention routine needs some queries and keys, and pages of a multiple of %d",
               SHORTEST_BOX);
    return true;
}

static bool fits(const tw_chip *chip, const layout *of) {
    return of->needed_registers <= usable_registers(chip, of) && of->walked_stages >= 3;
}

/* The longest that two teams have room for. */
static int usual_step(const tw_chip *chip, const tw_problem *problem, bool owns_keys) {
    const layout longest =
        lay_out(chip, problem, (tw_attention_tiles){owns_keys, 2 * WGMMA_M, 1, LONGEST_STEP, 1});
    return fits(chip, &longest) && longest.walked_stages >= 4 ? LONGEST_STEP : LONGEST_STEP / 2;
}

/* A step's products take turns on the tensor cores, and its scores on the other units. With few teams or
 * short steps, each also waits for its own. */
static double seconds_of(const tw_chip *chip, const tw_problem *problem, const layout *of) {
    /* In clocks, by an H100's times. Its tensor cores run below their rate, for want of power. */
    const double throttling = 1.2, per_score = 7, unhidden = 40000, latency = 800, per_tile = 2000;
    const attention_shape *s = &problem->attention;
    const tw_attention_tiles tiles = of->tiles;
    const int d = PADDED_HEAD(s->d), dv = PADDED_HEAD(s->dv);
    const int heads = d + dv + (tw_is_backward(problem) ? d + tiles.owns_keys * dv : 0);
    const double math = (double)(WGMMA_M * tiles.step * heads) / tw_unit_rate(chip, TW_WGMMA, TW_F16);
    const double scoring = per_score * tiles.step, blocks = tw_busy_tiles(problem, tiles) * tiles.parts;
    const double loading = 2.0 * tiles.step * (s->d + s->dv) * fmin(blocks, chip->processors) *
                           chip->clock_hz / chip->bytes_per_second * (s->queries * tiles.pack <= tiles.rows);
    const double sharing =
        of->teams * tw_overlapped(throttling * math, scoring) + unhidden / (of->teams * tiles.step);
    const double step = fmax(fmax(sharing, math / 2 + scoring + latency), loading);
    const double steps = ceil(tw_walked_steps(problem, tiles) / tiles.parts);
    return ceil(blocks / chip->processors) * (steps * step + scoring / 2 + per_tile) / chip->clock_hz;
}

static bool add_kernel(tw_search *search, bool owns_keys) {
    const tw_problem *problem = search->job->problem;
    const tw_attention_tiles tiles = tiles_of(&search->made, owns_keys);
    TW_REQUIRE(search, tiles.step == LONGEST_STEP || tiles.step == LONGEST_STEP / 2,
               "a step takes %d or %d positions", LONGEST_STEP / 2, LONGEST_STEP);
    const layout made = lay_out(search->chip, problem, tiles);
    TW_REQUIRE(
        search, fits(search->chip, &made),
        "tiles of %d rows in steps of %d need too many registers, or too much shared memory, for these heads",
        tiles.rows, tiles.step);
    search->seconds += seconds_of(search->chip, problem, &made);
    return true;
}

static bool decide(tw_search *search) {
    if (!check_operands(search)) return false;
    const tw_chip *chip = search->chip;
    const tw_problem *problem = search->job->problem;
    const attention_shape *s = &problem->attention;
    const int64_t all_rows = (int64_t)s->queries * (s->heads / s->kv_heads);
    const bool is_short = all_rows <= WGMMA_M || s->queries <= TW_FEW_QUERIES;
    /* A third team has registers for short heads alone. */
    const int most_teams = s->d + s->dv <= 2 * BOX_ELEMENTS ? MOST_TEAMS : 2;
    const int rows = TW_INFER(
        search, m,
        WGMMA_M * (1 + (is_short ? all_rows > WGMMA_M : tw_next_index(&search->odometer, most_teams))));
    TW_REQUIRE(search, rows % WGMMA_M == 0 && rows <= MOST_TEAMS * WGMMA_M, "m must be 64, 128 or 192");
    if (!tw_infer_pack(search, rows)) return false;
    const double tiles = tw_busy_tiles(problem, tiles_of(&search->made, false)),
                 share = tiles / chip->processors;
    /* Short steps split finely, and let two blocks share a processor. Long ones let a block stream faster,
     * which counts where each tile has a processor to itself and splitting would gain little. */
    const bool wants_short_steps = rows == WGMMA_M && (share < 0.4 || share > 1);
    const int usual = usual_step(chip, problem, false);
    const int step = problem->batch_invariant || tw_is_backward(problem) ? TW_INFER(search, n, usual)
                     : is_short ? TW_INFER(search, n, wants_short_steps ? LONGEST_STEP / 2 : usual)
                                : TW_CHOOSE(search, n, LONGEST_STEP, LONGEST_STEP / 2);
    TW_REQUIRE(search, step == usual || !problem->batch_invariant, "batch_invariant needs n=%d here", usual);
    if (!tw_infer_parts(search, tiles_of(&search->made, false), chip->processors)) return false;
    search->seconds = 0;
    if (tw_is_backward(problem)) TW_INFER(search, k, usual_step(chip, problem, true));
    return add_kernel(search, false) && (!tw_is_backward(problem) || add_kernel(search, true));
}

/* ---- Passes ---- */

static void add_axis(tw_map_layout *map, int64_t extent, int64_t stride, int box) {
    map->extents[map->rank] = extent, map->strides[map->rank] = stride, map->box[map->rank++] = box;
}

/* contract.h has the axes. `lines` is the positions in a box. */
static void add_map(tw_pass *pass, const tw_problem *problem, int slot, bool is_owned, int heads_in_box,
                    int lines) {
    const attention_shape *s = &problem->attention;
    const tw_view *of = &problem->views[slot];
    const bool of_keys = slot == SLOT_K || slot == SLOT_V;
    const int positions = of_keys ? s->keys : s->queries;
    tw_mapped *mapped = &pass->maps[pass->map_count++];
    *mapped = (tw_mapped){slot, {.type = of->type, .swizzle = WIDEST_SWIZZLE}};
    tw_map_layout *map = &mapped->layout;
    add_axis(map, slot == SLOT_Q || slot == SLOT_K ? s->d : s->dv, 2, BOX_ELEMENTS);
    if (is_owned) {
        add_axis(map, of_keys ? s->kv_heads : s->heads, 2 * of->batch[0], heads_in_box);
        add_axis(map, positions, 2 * of->row[0], (int)tw_min(lines, positions));
        add_axis(map, s->batches, 2 * of->batch[1], 1);
    } else {
        add_axis(map, lines, 2 * of->row[0], lines);
        add_axis(map, WINDOW_PLACES, LOW_STRIDE, 1);
        add_axis(map, WINDOW_PLACES, HIGH_STRIDE, 1);
    }
}

static tw_text list_wgmmas(const tw_problem *problem, const layout *of) {
    const tw_type type = problem->views[SLOT_Q].type;
    const int d = PADDED_HEAD(problem->attention.d), dv = PADDED_HEAD(problem->attention.dv);
    tw_text list = {0};
    tw_list_wgmma(&list, (tw_wgmma){of->tiles.step, type, type});
    tw_list_wgmma(&list, (tw_wgmma){dv, type, type, .b_transposed = true, .a_in_registers = true});
    if (d != dv)
        tw_list_wgmma(&list, (tw_wgmma){d, type, type, .b_transposed = true, .a_in_registers = true});
    return list;
}

static int64_t wide_slots(const tw_problem *problem) {
    const attention_shape *s = &problem->attention;
    const int slots[] = {SLOT_Y, SLOT_DQ, SLOT_DK, SLOT_DV}, sizes[] = {s->dv, s->d, s->d, s->dv};
    int64_t wide = 0;
    for (size_t i = 0; i < TW_COUNT(slots); i++)
        if (tw_has_slot(problem, slots[i]) &&
            tw_head_vector(problem, slots[i], sizes[i]) == TMA_ALIGNMENT / 2)
            wide |= 1 << slots[i];
    return wide;
}

static bool draws_tiles(const tw_chip *chip, const tw_problem *problem, tw_attention_tiles tiles) {
    bool is_uneven = problem->exprs[MASK_EXPR].count;
    for (int slot = SLOT_K_LENGTHS; slot <= SLOT_K_STARTS; slot++)
        is_uneven |= slot != SLOT_PAGES && tw_has_slot(problem, slot);
    return tw_is_backward(problem) ||
           (is_uneven &&
            tw_busy_tiles(problem, tiles) > lay_out(chip, problem, tiles).resident * chip->processors);
}

static tw_pass *add_pass(const tw_chip *chip, const tw_problem *problem, tw_attention_tiles tiles,
                         tw_passes *passes) {
    const bool is_backward = tw_is_backward(problem), of_keys = tiles.owns_keys;
    const layout made = lay_out(chip, problem, tiles);
    tw_pass *pass = tw_add_attention_pass(chip, problem,
                                          is_backward ? "hopper_attention/attention_backward"
                                                      : "hopper_attention/attention_forward",
                                          tiles, passes);
    pass->shape.blocks[0] = tw_min(pass->shape.blocks[0], made.resident * chip->processors);
    pass->shape.threads = made.threads, pass->shape.shared_bytes = made.shared_bytes;
    const int box = (int)tw_gcd(problem->attention.page_size, tiles.step);
    TW_DEFINE(&pass->text, HOPPER_ATTENTION_CONTRACT, .THREADS = made.threads, .RESIDENT = made.resident,
              .TEAM_REGISTERS = made.team_registers, .FEED_REGISTERS = made.feed_registers, .STEP_BOX = box,
              .DRAWS = draws_tiles(chip, problem, tiles), .WIDE_SLOTS = wide_slots(problem),
              .OUT_START = made.out_start, .OWNED_START = made.owned_start, .OWNED_STAGES = made.owned_stages,
              .OWNED_BYTES = made.owned_bytes, .WALKED_START = made.walked_start,
              .WALKED_STAGES = made.walked_stages, .WALKED_BYTES = made.walked_bytes,
              .WGMMAS = list_wgmmas(problem, &made));
    add_map(pass, problem, of_keys ? SLOT_K : SLOT_Q, true, tiles.pack, tiles.rows / tiles.pack);
    add_map(pass, problem, of_keys ? SLOT_Q : SLOT_K, false, 1, box);
    add_map(pass, problem, of_keys ? SLOT_DY : SLOT_V, false, 1, box);
    if (is_backward)
        add_map(pass, problem, of_keys ? SLOT_V : SLOT_DY, true, tiles.pack, tiles.rows / tiles.pack);
    return pass;
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint, tw_passes *passes) {
    const tw_problem *problem = job->problem;
    const tw_attention_tiles tiles = tiles_of(blueprint, false);
    if (tw_is_backward(problem)) {
        tw_add_row_terms(chip, problem, passes);
        add_pass(chip, problem, tiles_of(blueprint, true), passes);
        add_pass(chip, problem, tiles, passes)->geometry.runs_beside = true;
        return;
    }
    if (draws_tiles(chip, problem, tiles)) tw_add_counter_clearing(problem, passes);
    add_pass(chip, problem, tiles, passes);
    tw_add_join(problem, tiles, passes);
}

const tw_routine tw_hopper_attention = {decide, configure, TW_ATTENTION};
