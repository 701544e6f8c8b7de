/* Opens attention's passes. */
#include "expr/expr.h"
#include "expr/intervals.h"
#include "gpu/routines/attention/attention.h"
#include "gpu/scratch.h"

static int64_t group_of(const attention_shape *s) { return s->heads / s->kv_heads; }

/* The sequences that a side's tensors have an axis for. */
static int64_t outer_extent(const tw_problem *problem, bool of_keys) {
    return tw_has_slot(problem, of_keys ? SLOT_K_STARTS : SLOT_Q_STARTS) ? 1 : problem->attention.batches;
}

static int64_t count_queries(const tw_problem *problem) {
    return outer_extent(problem, false) * problem->attention.heads * problem->attention.queries;
}

static int64_t lines_of_sequence(const attention_shape *s, tw_attention_tiles tiles) {
    return tiles.owns_keys ? s->kv_heads : s->heads / tiles.pack;
}

int tw_head_vector(const tw_problem *problem, int slot, int size) {
    const tw_view *of = &problem->views[slot];
    const int64_t bits = of->alignment / tw_bytes(of->type) | size | (of->col[0] != 1) | of->row[0] |
                         of->batch[0] | of->batch[1];
    return (int)(bits & -bits);
}

double tw_busy_tiles(const tw_problem *problem, tw_attention_tiles tiles) {
    const attention_shape *s = &problem->attention;
    const int positions = tiles.rows / tiles.pack;
    const double capacity = tiles.owns_keys ? s->keys : s->queries, sequences = s->batches;
    const double length = capacity * (double)outer_extent(problem, tiles.owns_keys) / sequences;
    return sequences * (double)lines_of_sequence(s, tiles) * ceil(length / positions);
}

/* The steps, of `count` from `first` on, that the mask leaves a tile. It halves them while it cannot tell,
 * down to `least`. An input's value is unknown, so it hides nothing. */
static int64_t count_seen(const tw_problem *problem, tw_attention_tiles tiles, interval owned, int64_t lead,
                          int64_t first, int64_t count, int64_t least) {
    interval in[TW_MAX_SLOTS];
    for (int slot = 0; slot < problem->view_count; slot++) in[slot] = any_integer();
    const interval walked = between(first * tiles.step, (first + count) * tiles.step - 1);
    const interval rows = interval_add(tiles.owns_keys ? walked : owned, exactly(lead));
    const interval seen =
        tw_expr_interval(problem, problem->exprs[MASK_EXPR], rows, tiles.owns_keys ? owned : walked, in);
    if (seen.low == seen.high || count <= least) return seen.high * count;
    return count_seen(problem, tiles, owned, lead, first, count / 2, least) +
           count_seen(problem, tiles, owned, lead, first + count / 2, count - count / 2, least);
}

double tw_walked_steps(const tw_problem *problem, tw_attention_tiles tiles) {
    enum { MOST_SAMPLES = 8, MOST_PIECES = 128 };
    const attention_shape *s = &problem->attention;
    const int64_t queries = s->queries * outer_extent(problem, false) / s->batches;
    const int64_t keys = s->keys * outer_extent(problem, true) / s->batches,
                  positions = tiles.rows / tiles.pack;
    const int64_t across = tw_max(tw_ceil_div(tiles.owns_keys ? keys : queries, positions), 1);
    const int64_t steps = tw_ceil_div(tiles.owns_keys ? queries : keys, tiles.step);
    const int64_t samples = tw_min(across, MOST_SAMPLES), apart = across / samples;
    int64_t seen = 0;
    for (int64_t i = 0; i < samples; i++) {
        /* Each is at another place in its stretch, and so meets a step's edge elsewhere. */
        const int64_t first = (i * across / samples + i * apart / samples) * positions;
        seen += count_seen(problem, tiles, between(first, first + positions - 1), keys - queries, 0, steps,
                           1 + steps / (MOST_PIECES + 1));
    }
    return (double)(seen * (tiles.owns_keys ? group_of(s) : 1)) / (double)samples;
}

/* ---- Choices ---- */

/* Heads that share a tile read their keys once. So take the most that leave few rows idle, or that let one
 * tile hold a whole sequence. */
bool tw_infer_pack(tw_search *search, int rows) {
    const attention_shape *s = &search->job->problem->attention;
    int usual = (int)tw_min(group_of(s), rows);
    while (group_of(s) % usual || (rows % usual > rows / 32 && s->queries > rows / usual)) usual--;
    const int pack = TW_INFER(search, pack, usual);
    TW_REQUIRE(search, group_of(s) % pack == 0 && pack <= rows,
               "pack=%d must divide the %d query heads of a key head, and fit in %d rows", pack,
               (int)group_of(s), rows);
    return true;
}

static int64_t part_bytes(const tw_problem *problem) {
    return count_queries(problem) * PART_PITCH(problem->attention.dv) * (int64_t)sizeof(f32);
}

/* In the time that a block takes to read one key and its value. */
static double split_time(const tw_problem *problem, tw_attention_tiles tiles, int64_t slots) {
    enum { TO_START_A_TILE = 64, TO_JOIN = 128, FOR_A_ROW_OF_PARTS = 4 };
    const attention_shape *s = &problem->attention;
    const int64_t keys = s->keys * outer_extent(problem, true) / s->batches;
    const int64_t rows = tw_min(tiles.rows, (int64_t)s->queries * tiles.pack), is_split = tiles.parts > 1;
    const int64_t each = tw_round_up(tw_ceil_div(keys, tiles.parts), tiles.step) + TO_START_A_TILE +
                         is_split * rows * FOR_A_ROW_OF_PARTS;
    /* Memory is as busy with most of the blocks as with all. So where the whole tiles fill half the slots, a
     * split gains less than it seems to, and must pay for its join twice. */
    const double whole = tw_busy_tiles(problem, tiles), filled = whole * tiles.parts / (double)slots;
    const double join = TO_JOIN * fmin(1 + 2 * whole / (double)slots, 2);
    return (ceil(filled) + filled) / 2 * (double)each + (double)is_split * join;
}

bool tw_infer_parts(tw_search *search, tw_attention_tiles tiles, int64_t slots) {
    const tw_problem *problem = search->job->problem;
    const bool may_split = !problem->batch_invariant && !tw_is_backward(problem);
    const int64_t most = may_split ? tw_min(tw_min(slots, tw_ceil_div(problem->attention.keys, tiles.step)),
                                            TW_MOST_PARTIAL_BYTES / part_bytes(problem))
                                   : 1;
    int best = 1;
    double least = INFINITY;
    for (tiles.parts = 1; tiles.parts <= most; tiles.parts++) {
        const double time = split_time(problem, tiles, slots);
        if (time < 0.97 * least) least = time, best = tiles.parts;
    }
    TW_REQUIRE(search, TW_INFER(search, split, best) == 1 || may_split,
               "batch_invariant and the backward pass need split=1");
    return true;
}

/* ---- Kernels ---- */

static int form_of_input(const tw_view *of) {
    if (of->is_scalar) return IS_SCALAR;
    return (of->is_coordinate ? IS_COORDINATE : 0) | (of->row[0] ? 0 : SAME_ROWS) |
           (of->col[0] == 1 ? UNIT_COLS
            : of->col[0]    ? 0
                            : SAME_COLS) |
           (of->batch[0] ? 0 : SAME_HEADS);
}

static tw_view scratch_view(const tw_problem *problem) {
    const attention_shape *s = &problem->attention;
    const int64_t pitch = tw_is_backward(problem) ? 1 : PART_PITCH(s->dv), head = pitch * s->queries;
    return (tw_view){TW_F32,
                     .batch = {head, outer_extent(problem, false) > 1 ? head * s->heads : 0,
                               pitch * count_queries(problem)},
                     .row = {pitch}, .col = {1}};
}

/* The rounding of 16-bit operands disturbs a score more than approximate functions do. */
static bool may_approximate(const tw_problem *problem) { return problem->views[SLOT_Q].type != TW_F32; }

static tw_text expression_code(const tw_problem *problem, int expr) {
    tw_text code = {0};
    tw_expr_print(problem, problem->exprs[expr], may_approximate(problem), &code);
    return code;
}

static tw_text function_for(const tw_problem *problem, int expr, int other) {
    const int cost =
        tw_expr_cost(problem, problem->exprs[expr], may_approximate(problem)) +
        (other == expr ? 0 : tw_expr_cost(problem, problem->exprs[other], may_approximate(problem)));
    return tw_format("%s", cost > TW_MOST_INLINED_INSTRUCTIONS ? "CALLED_FN" : "FN");
}

/* With `has_expressions` false, one kernel serves every score and mask. */
static tw_pass *open_pass(const tw_problem *problem, const char *kernel, tw_attention_tiles tiles,
                          bool has_expressions, tw_passes *passes) {
    static const tw_problem PLAIN = {.sum_type = TW_F32};
    const tw_problem *shown = has_expressions ? problem : &PLAIN;
    const attention_shape *s = &problem->attention;
    const tw_view *views = problem->views;
    tw_pass *pass = &passes->at[passes->count++];
    *pass = (tw_pass){.kernel = kernel, .shape = {.blocks = {1, 1, 1}, .overlaps = true}, .slots = SLOT_DY};
    tw_text inputs = tw_format("%s", ""), buffers = tw_format("%s", "");
    int64_t present = 0;
    for (int slot = 0; slot < tw_max(shown->view_count, ATTENTION_SLOTS); slot++) {
        const tw_view from = slot == SLOT_SCRATCH ? scratch_view(problem) : views[slot];
        if (!from.type) continue;
        pass->slots = (int)tw_max(pass->slots, slot + 1);
        pass->locations[slot].binding = slot == SLOT_SCRATCH ? TW_SCRATCH : slot;
        view *to = &pass->geometry.views[slot];
        memcpy(to->batch, from.batch, sizeof to->batch);
        to->row[0] = from.row[0], to->col[0] = from.col[0];
        if (slot >= ATTENTION_SLOTS)
            tw_print(&inputs, "X(%d, %d, %d) ", slot, from.type, pass->forms[slot] = form_of_input(&from));
        else
            present |= 1 << slot;
        if (from.is_scalar || from.is_coordinate) continue;
        pass->buffers |= 1ull << slot;
        tw_print(&buffers, "X(%d) ", slot);
    }
    tw_text intervals = {0};
    tw_expr_print_interval(shown, shown->exprs[MASK_EXPR], &intervals);
    const bool has_mask = shown->exprs[MASK_EXPR].count;
    TW_DEFINE(&pass->text, ATTENTION_CONTRACT, .SLOTS = pass->slots, .BUFFERS = buffers, .INPUTS = inputs,
              .PRESENT = present, .Q_TYPE = views[SLOT_Q].type, .K_TYPE = views[SLOT_K].type,
              .V_TYPE = views[SLOT_V].type, .Y_TYPE = views[SLOT_Y].type, .DQ_TYPE = views[SLOT_DQ].type,
              .DK_TYPE = views[SLOT_DK].type, .DV_TYPE = views[SLOT_DV].type, .D = s->d, .DV = s->dv,
              .OWNS_KEYS = tiles.owns_keys, .TILE_ROWS = tiles.rows, .PACK = tiles.pack, .STEP = tiles.step,
              .HAS_MASK = has_mask,
              .SCALES_FIRST =
                  has_expressions && (problem->exprs[SCORE_EXPR].count || !can_defer_scale(s->scale)),
              .SCORE = expression_code(shown, SCORE_EXPR), .SLOPE = expression_code(shown, SLOPE_EXPR),
              .MASK = has_mask ? expression_code(shown, MASK_EXPR) : tw_format("return 1;"),
              .MASK_INTERVAL = intervals, .SCORE_FN = function_for(shown, SCORE_EXPR, SLOPE_EXPR),
              .MASK_FN = function_for(shown, MASK_EXPR, MASK_EXPR));
    return pass;
}

/* Gives a pass a block for each of `batches` x `down` x `across` tiles, and its arguments. */
static void schedule(tw_pass *pass, const tw_problem *problem, tw_attention_tiles tiles, int64_t batches,
                     int64_t down, int64_t across, int64_t band) {
    const attention_shape *s = &problem->attention;
    const attention_arguments own = {*s,
                                     tw_divisor(group_of(s)),
                                     tw_divisor(lines_of_sequence(s, tiles)),
                                     tw_divisor(s->page_size),
                                     (i32)across,
                                     tiles.parts};
    TW_PASS_ARGUMENTS(pass, own);
    const tw_job grid = {.batches = batches, .m = down, .n = across};
    pass->shape.blocks[0] = across ? tw_schedule_tiles(pass, &grid, 1, 1, band) : 0;
}

tw_pass *tw_add_attention_pass(const tw_chip *chip, const tw_problem *problem, const char *kernel,
                               tw_attention_tiles tiles, tw_passes *passes) {
    const attention_shape *s = &problem->attention;
    /* Without a score to make, an input may have no element to read. */
    tw_pass *pass = open_pass(problem, kernel, tiles, s->queries && s->keys, passes);
    const int64_t owned = tiles.owns_keys ? s->keys : s->queries, positions = tiles.rows / tiles.pack;
    const bool is_packed = tw_has_slot(problem, tiles.owns_keys ? SLOT_K_STARTS : SLOT_Q_STARTS);
    const int64_t across = !owned      ? 0
                           : is_packed ? owned / positions + s->batches
                                       : tw_ceil_div(owned, positions);
    /* What a band of lines walks over stays in L2, and the bands are even. */
    const double heads = tiles.owns_keys ? (double)group_of(s) : (double)tiles.pack / (double)group_of(s);
    const double walked = heads * (tiles.owns_keys ? s->queries : s->keys) * (s->d + s->dv) *
                          tw_bytes(problem->views[SLOT_Q].type);
    const int64_t lines = outer_extent(problem, tiles.owns_keys) * lines_of_sequence(s, tiles);
    const int64_t bands =
        (int64_t)fmin(1 + 3 * walked * (double)lines / (double)tw_max(chip->l2_bytes, 1), (double)lines);
    schedule(pass, problem, tiles, tiles.parts, lines, across, tw_ceil_div(lines, bands));
    return pass;
}

/* For a few queries it is compiled even if it is not run, so that a cache may grow with nothing more to
 * compile. */
void tw_add_join(const tw_problem *problem, tw_attention_tiles tiles, tw_passes *passes) {
    const attention_shape *s = &problem->attention;
    if (tiles.parts == 1 && (s->queries > TW_FEW_QUERIES || problem->batch_invariant)) return;
    const tw_attention_tiles one = {false, 1, 1, 1, tiles.parts};
    tw_pass *pass = open_pass(problem, "attention/join", one, false, passes);
    schedule(pass, problem, one, outer_extent(problem, false), s->heads, tiles.parts > 1 ? s->queries : 0, 1);
    pass->shape.blocks[1] = tw_ceil_div(s->dv, JOIN_THREADS >> join_team_bits(tiles.parts));
    pass->shape.threads = JOIN_THREADS, pass->shape.shared_bytes = JOIN_SHARED_BYTES;
    if (tiles.parts > 1) passes->scratch_bytes = COUNTER_BYTES + tiles.parts * part_bytes(problem);
}

void tw_add_counter_clearing(const tw_problem *problem, tw_passes *passes) {
    const tw_attention_tiles one = {false, 1, 1, 1, 1};
    tw_pass *pass = open_pass(problem, "attention/clear_counter", one, false, passes);
    schedule(pass, problem, one, 1, 1, 1, 1);
    pass->shape.threads = 1;
    passes->scratch_bytes = COUNTER_BYTES;
}

void tw_add_row_terms(const tw_chip *chip, const tw_problem *problem, tw_passes *passes) {
    enum { THREADS = 128, LOADS = 4 };
    const attention_shape *s = &problem->attention;
    const int vector =
        (int)tw_min(tw_head_vector(problem, SLOT_Y, s->dv), tw_head_vector(problem, SLOT_DY, s->dv));
    int threads = THREADS, team = 1;
    while (threads > chip->max_threads) threads /= 2;
    while (team < threads && team * vector * LOADS < s->dv) team *= 2;
    const tw_attention_tiles one = {false, 1, 1, 1, 1};
    tw_pass *pass = open_pass(problem, "attention/row_terms", one, false, passes);
    pass->shape.threads = threads, pass->shape.shared_bytes = threads * (int)sizeof(f32);
    TW_DEFINE(&pass->text, ROW_TERMS_CONTRACT, .THREADS = threads, .SHARED_BYTES = pass->shape.shared_bytes,
              .TEAM = team, .VECTOR = vector);
    schedule(pass, problem, one, outer_extent(problem, false), s->heads,
             tw_ceil_div(s->queries, threads / team), 1);
    passes->scratch_bytes = COUNTER_BYTES + count_queries(problem) * (int64_t)sizeof(f32);
}
