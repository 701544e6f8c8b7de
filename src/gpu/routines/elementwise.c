/* The passes that kernels/elementwise.c runs: those round a product, the routine for one with nothing to sum,
 * and the routine for an evaluation with no reduction. */
#include "core/types.h"
#include "elementwise_contract.h"
#include "expr/node.h"
#include "gpu/routines/routine.h"
#include "gpu/scratch.h"

enum { MOST_HELD = 64 }; /* elements, by one thread */

static void transpose(tw_job *job) {
    tw_transpose_views(job, TW_OUT, TW_OUT2);
    TW_EXCHANGE(job->m, job->n);
    job->k = job->n;
    for (int i = 0; i < TW_AXES; i++) {
        TW_EXCHANGE(job->views[TW_A].row[i], job->views[TW_A].col[i]);
        TW_EXCHANGE(job->m_axes[i], job->n_axes[i]);
        job->k_axes[i] = job->n_axes[i];
    }
}

/* With `runs_beside`, it needs nothing of the pass before. */
static void add_pass(const tw_chip *chip, tw_job *job, bool runs_beside, tw_passes *passes) {
    const bool is_copy = job->slices == 1, to_scratch = job->is_padded[TW_OUT];
    /* Many slices are most of the traffic, so they are read as they lie. */
    if (!to_scratch && job->slices <= 4 && tw_fast_side(job, TW_OUT) == TW_ROWS) transpose(job);
    int64_t vector = 16 / tw_bytes(job->views[TW_OUT].type);
    for (int i = 0; to_scratch && i < TW_AXES; i++) vector = tw_gcd(vector, job->views[TW_OUT].row[i]);
    for (int slot = TW_OUT; !to_scratch && slot <= tw_last_output(job); slot++)
        vector = tw_min(vector, tw_widest_vector(job, slot, TW_COLS));
    /* A small sum of many slices waits on latency, and wants all the threads that it can get. */
    const double elements = (double)job->batches * (double)job->m * (double)job->n;
    if (!is_copy && !job->problem->groups.combines)
        vector = tw_min(vector, elements >= 1024.0 * chip->processors ? 4 : 1);

    /* A warp that reads down rows and writes along columns covers 8 by 4 vectors, so that both use whole
     * sectors. */
    const bool turns = tw_fast_side(job, TW_A) == TW_ROWS;
    const bool is_plain = is_copy && !job->window_rank;
    const int rows =
        turns && is_plain ? (int)tw_min(tw_widest_vector(job, TW_A, TW_ROWS), MOST_HELD / vector) : 1;
    const int threads = chip->max_threads >= 256 ? 256 : chip->max_threads >= 32 ? 32 : 1;
    const int64_t vectors = tw_ceil_div(job->writes_parts ? tw_round_up(job->n, PART_UNIT) : job->n, vector);
    int64_t wanted = turns || vectors <= 4 ? 4 : vectors <= 8 ? 8 : 32;
    while (is_copy && wanted < tw_min(vectors, 32) && threads / wanted * rows >= 2 * job->m) wanted *= 2;
    const int lanes = (int)tw_min(threads, vectors == 1 ? 1 : job->m < 8 ? threads : wanted);
    const int sweeps = (int)tw_ceil_div(job->m, threads / lanes);
    const int repeats = (int)tw_max(!is_copy || sweeps == 1 ? 1 : sweeps == 2 ? 2 : 4, rows);
    const int64_t a_vector = tw_min(vector, tw_widest_vector(job, TW_A, TW_COLS));
    /* A CPU overlaps loads by itself, and each slice's branches double the time that PoCL compiles for. */
    const int at_once = chip->is_cpu ? 2 : vector == 1 ? 32 : a_vector < vector ? 4 : 8;

    tw_pass *pass = &passes->at[passes->count++];
    tw_open_pass(pass, "elementwise", job, (int)vector);
    TW_DEFINE(&pass->text, ELEMENTWISE_CONTRACT, .THREADS = threads, .LANES = lanes, .REPEATS = repeats,
              .A_VECTOR = a_vector, .A_ROWS = rows, .WRITES_PARTS = job->writes_parts,
              .SLICES = job->slices > 1 ? at_once : job->slices);
    const elementwise_arguments own = {job->slices, job->slice_stride};
    TW_PASS_ARGUMENTS(pass, own);
    pass->geometry.runs_beside = runs_beside;
    pass->shape.blocks[0] = tw_schedule_tiles(pass, job, threads / lanes * repeats, lanes * (int)vector, 1);
    pass->shape.threads = threads;
}

tw_pass *tw_list_product(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint, tw_passes *passes) {
    tw_job detours[2];
    if (blueprint->swap) tw_swap_job(job);
    if (blueprint->fold == 1) {
        const int copies = tw_fold(job, &passes->scratch_bytes, detours);
        for (int slot = TW_A; slot < copies; slot++) add_pass(chip, &detours[slot], slot == TW_B, passes);
    }
    if (blueprint->sort == 0) tw_leave_unsorted(job);
    /* A copy needs the routes' order at most, so it runs beside the listing of their bands, or another copy.
     */
    bool runs_beside = job->grouping && blueprint->sort != 0;
    if (runs_beside) tw_list_routing(chip, job, blueprint, passes);
    for (int slot = TW_A; slot <= TW_B; slot++) {
        if (blueprint->of[slot].repack != 1) continue;
        if (tw_operands_in(job, slot) > 1) {
            tw_repack_gate(job, &blueprint->of[slot], &passes->scratch_bytes, detours);
            add_pass(chip, detours, runs_beside, passes);
            runs_beside = true;
        }
        tw_repack(job, slot, &blueprint->of[slot], &passes->scratch_bytes, detours);
        add_pass(chip, detours, runs_beside, passes);
        runs_beside = true;
    }
    tw_pass *product = &passes->at[passes->count++];
    if (tw_combines(job->problem)) {
        tw_combine(job, &passes->scratch_bytes, detours);
        add_pass(chip, detours, false, passes);
    }
    if (blueprint->split > blueprint->cluster) {
        tw_split(job, blueprint->split / blueprint->cluster, tw_idle_channels(job, &blueprint->of[TW_A]),
                 &passes->scratch_bytes, detours);
        add_pass(chip, detours, false, passes);
    }
    if (blueprint->out_repack == 1) {
        tw_interleave(job, &passes->scratch_bytes, detours);
        add_pass(chip, detours, false, passes);
    }
    return product;
}

static bool decide_fill(tw_search *search) {
    const tw_job *job = search->job;
    TW_REQUIRE(search, job->k == 0 && !search->made.swap, "the fill routine needs k=0 and swap=0");
    TW_REQUIRE(search, !job->gate && !job->grouping, "the fill routine takes no gate and no experts");
    search->made.split = search->made.cluster = 1;
    search->seconds = (tw_view_bytes(job, TW_OUT) + tw_view_bytes(job, TW_OUT2) + tw_input_bytes(job)) /
                      search->chip->bytes_per_second;
    return true;
}

static void configure_fill(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint,
                           tw_passes *passes) {
    (void)blueprint;
    tw_add_up(job, &(tw_view){.type = job->sum_type, .alignment = TW_MAX_ALIGNMENT}, 0);
    add_pass(chip, job, false, passes);
}

const tw_routine tw_fill = {decide_fill, configure_fill};

/* ---- Evaluations ---- */

static bool decide_map(tw_search *search) {
    const tw_job *job = search->job;
    bool is_plain = !job->problem->batch_invariant && job->n <= TW_LONGEST_SIDE;
    for (int slot = TW_FIRST_INPUT; slot < job->problem->view_count; slot++)
        is_plain &= !job->views[slot].is_coordinate;
    TW_REQUIRE(search, is_plain, "the map routine takes no reduction, no row or col, and no side past %d",
               TW_LONGEST_SIDE);
    search->seconds = (tw_view_bytes(job, TW_OUT) + tw_view_bytes(job, TW_OUT2) + tw_input_bytes(job)) /
                      search->chip->bytes_per_second;
    return true;
}

/* The largest input that every use reads as one type, and of those one that lies down its columns; or 0. */
static int leading_input(const tw_job *job, tw_type *read_as) {
    const tw_problem *problem = job->problem;
    int best = 0;
    double most = 0;
    for (int slot = TW_FIRST_INPUT; slot < problem->view_count; slot++) {
        uint32_t types = 0;
        for (int i = 0; i < problem->node_count; i++)
            if (problem->nodes[i].op == TW_OP_INPUT && problem->nodes[i].value == (uint64_t)slot)
                types |= 1u << problem->nodes[i].type;
        const double bytes = tw_view_bytes(job, slot) * (tw_fast_side(job, slot) == TW_ROWS ? 4 : 1);
        if (job->views[slot].is_scalar || !tw_is_power_of_two((int)types) || bytes <= most) continue;
        best = slot, most = bytes, *read_as = (tw_type)__builtin_ctz(types);
    }
    return best;
}

/* One input becomes A, which the kernel loads ahead and can transpose. The expressions then take it as their
 * sum. */
static void configure_map(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint,
                          tw_passes *passes) {
    tw_problem problem = *job->problem;
    const int leader = leading_input(job, &problem.sum_type);
    if (!leader) {
        configure_fill(chip, job, blueprint, passes);
        return;
    }
    for (tw_node *node = problem.nodes; node < problem.nodes + problem.node_count; node++)
        if (node->op == TW_OP_INPUT && node->value == (uint64_t)leader)
            node->op = TW_OP_SELF, node->value = problem.sum_type;
    tw_job mapping = *job;
    mapping.problem = &problem, mapping.sum_type = problem.sum_type,
    mapping.locations[TW_A] = job->locations[leader];
    tw_add_up(&mapping, &job->views[leader], 1);
    if (problem.node_count == 1 && !job->views[TW_OUT2].type) mapping.exprs[TW_OUT].count = 0;
    tw_keep_codes(&mapping);
    add_pass(chip, &mapping, false, passes);
}

const tw_routine tw_map = {decide_map, configure_map, TW_EVALUATION};
