/* What a launch of the portable routine keeps in shared memory and in registers. */
#include "gpu/routines/attention/tiled.h"

enum { WIDEST = 16 }; /* bytes in one load */

tw_unit tw_least_attention_shape(const tw_chip *chip, const tw_problem *problem, int tile) {
    const tw_unit unit = tw_find_unit(chip, tile, stage_type(problem));
    if (tile == TW_FMA) return (tw_unit){.m = 4, .n = (int)tw_max(chip->plane_size / 4, 4), .k = 16};
    if (tile == TW_MMA) return (tw_unit){.m = 16, .n = 16, .k = 16};
    const int across = (int)tw_max(tw_max(unit.n, unit.k), 2 * chip->plane_size / tw_max(unit.m, 1));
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

/* Keys and values that wait in registers can take turns in one stage, so that more blocks fit a processor. A
 * taller tile gains little room that way, and loses time at the barriers. */
static bool take_turns(const tw_problem *problem, const tw_blueprint *made, const layout *at) {
    return !tw_is_backward(problem) && made->warps_m == 1 && made->of[TW_B].loader == TW_PLAIN_LOADS &&
           at->feeds[WALKED].way == BY_REGISTERS && at->feeds[WALKED_SECOND].way == BY_REGISTERS;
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
        of->start = i == WALKED_SECOND && take_turns(problem, made, at) ? at->feeds[WALKED].start : end;
        end = (int)tw_max(end, of->start + of->lines * of->pitch);
        at->most_held = (int)tw_max(at->most_held, held_loads(*of, at->threads));
    }
    at->spare_start = end;
}

/* A load that is held has an address, and may grow as it is converted. */
static int loading_registers(const tw_problem *problem, feed of, int threads) {
    enum { ADDRESS = 2, FOR_PLAIN_LOADS = 16, FOR_CONVERTING = 16 };
    const int words = (int)tw_max(WIDEST, of.vector * tw_bytes(stage_type(problem))) / 4;
    return of.way == BY_COPIES ? 0
                               : held_loads(of, threads) * (words + ADDRESS) + FOR_PLAIN_LOADS +
                                     (of.type != (int)stage_type(problem)) * FOR_CONVERTING;
}

/* A thread's sums, its scores, its loads of one stage, and the rest. */
static int count_registers(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                           const layout *at) {
    enum { BOOKKEEPING = 56, FOR_EXPRESSIONS = 24, FOR_PAGES = 8 };
    const bool is_backward = tw_is_backward(problem);
    const int sums = (is_backward ? at->cols : 0) +
                     (!is_backward || at->tiles.owns_keys ? at->second_cols / made->warps_n : 0);
    const int loading = (int)tw_max(loading_registers(problem, at->feeds[WALKED], at->threads),
                                    loading_registers(problem, at->feeds[WALKED_SECOND], at->threads));
    const bool has_expressions = problem->exprs[SCORE_EXPR].count || problem->view_count > ATTENTION_SLOTS;
    return at->warp_rows * (sums * (at->run_steps ? 2 : 1) + made->n * (1 + is_backward)) / chip->plane_size +
           loading + BOOKKEEPING + has_expressions * FOR_EXPRESSIONS +
           tw_has_slot(problem, SLOT_PAGES) * FOR_PAGES;
}

layout tw_attention_layout(const tw_chip *chip, const tw_problem *problem, const tw_blueprint *made,
                           bool owns_keys) {
    enum { MOST_SUMS = 160 }; /* of one thread, in a tile of keys */
    const attention_shape *s = &problem->attention;
    const tw_unit least = tw_least_attention_shape(chip, problem, made->tile);
    layout at = {
        {owns_keys, made->m, owns_keys ? 1 : made->pack, made->n, made->split},
        .threads = chip->plane_size * made->warps_m * made->warps_n,
        .warp_rows = made->m / made->warps_m,
        .slices = owns_keys ? (int)tw_ceil_div(least.m * (s->d + s->dv), MOST_SUMS * chip->plane_size) : 1};
    at.cols = (int)tw_round_up(tw_ceil_div(s->d, at.slices), least.k);
    at.second_cols = (int)tw_round_up(tw_ceil_div(s->dv, at.slices), least.k * made->warps_n);
    const int64_t terms = owns_keys ? (int64_t)s->queries * (s->heads / s->kv_heads) : s->keys;
    if (stage_type(problem) == TW_F32 && terms > TW_LONGEST_RUN) at.run_steps = TW_LONGEST_RUN / made->n;
    lay_out_feeds(chip, problem, made, &at);
    at.terms_start =
        at.spare_start + (made->tile == TW_MMA ? 0 : made->m * made->warps_n * spare_pitch(made->n));
    /* The 8 further sums move each row to other banks. */
    at.sums_pitch =
        (int)((tw_max(tw_is_backward(problem) ? at.cols : 0, at.second_cols) + 8) * (int)sizeof(f32));
    at.shared_bytes =
        (int)tw_max(at.terms_start + owns_keys * made->n * 2 * (int)sizeof(f32), made->m * at.sums_pitch);
    at.registers = count_registers(chip, problem, made, &at);
    return at;
}
