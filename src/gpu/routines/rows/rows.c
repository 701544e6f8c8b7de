/* The choices of kernels/rows/. */
#include "gpu/routines/rows/rows.h"

#include "expr/expr.h"

enum { MOST_LANES = 512, USUAL_THREADS = 128, VECTOR_BYTES = 16, LINE_BYTES = 128 };
enum { MOST_WORDS = 32, USUAL_WORDS = 16 }; /* of one input, in a lane's registers */
enum { MOST_UNROLLED = 4096 };              /* instructions of the expressions in one step, about */

static int power_of_two_from(int64_t least, int most) {
    int power = 1;
    while (power < least && power < most) power *= 2;
    return power;
}

uint64_t tw_reduced_slots(const tw_problem *problem, const tw_rounds *rounds) {
    uint64_t slots = rounds->count ? 0 : UINT64_MAX;
    for (int i = 0; i < rounds->reduction_count; i++)
        slots |= rounds->reads[problem->nodes[rounds->reductions[i]].arguments[0]];
    return slots;
}

/* Of the inputs that are reduced, the bytes of the widest, which count as at least 2. Returns their number.
 */
static int survey_inputs(const tw_job *job, int *widest) {
    const tw_problem *problem = job->problem;
    tw_rounds rounds;
    tw_find_rounds(problem, &rounds);
    const uint64_t reduced = tw_reduced_slots(problem, &rounds);
    int count = 0;
    *widest = 2;
    for (int slot = TW_FIRST_INPUT; slot < problem->view_count; slot++)
        if (reduced >> slot & 1 && tw_is_loaded(job, slot))
            *widest = (int)tw_max(*widest, tw_bytes(job->views[slot].type)), count++;
    return count;
}

/* Strides have no part in this, nor has the number of rows. Rows whose length is odd cannot all be aligned,
 * so a vector divides the length. */
row_cut tw_cut_row(const tw_job *job, int usual_words) {
    int widest;
    const int inputs = survey_inputs(job, &widest);
    row_cut cut = {(int)tw_gcd(job->n, VECTOR_BYTES / widest)};
    const int words =
        (int)tw_max(cut.vector * widest / 4, 2); /* a short one takes as much, with its column */
    const int cost = tw_expr_cost(job->problem, (tw_expr){0, (uint16_t)job->problem->node_count}, true);
    const int64_t most_held = tw_max(
        tw_min(2 * MOST_WORDS / tw_max(inputs, 2) / words, MOST_UNROLLED / (cost * cut.vector + 1)), 1);
    const int64_t vectors = job->n / cut.vector,
                  usual_held = tw_max(tw_min(usual_words / words, most_held), 1);
    cut.lanes = power_of_two_from(tw_max(tw_ceil_div(vectors, usual_held),
                                         tw_min(vectors, LINE_BYTES / tw_max(cut.vector * widest, 4))),
                                  MOST_LANES);
    cut.segments = power_of_two_from(tw_ceil_div(vectors, cut.lanes * most_held), MOST_LANES);
    const int64_t share = tw_ceil_div(vectors, (int64_t)cut.lanes * cut.segments);
    cut.steps = tw_ceil_div(share, most_held);
    cut.held = (int)tw_max(tw_min(share, most_held), 1);
    return cut;
}

bool tw_rows_are_fast(const tw_job *job) {
    double bytes[2] = {0, 0};
    for (int slot = TW_OUT; slot < job->problem->view_count; slot++)
        if (tw_is_loaded(job, slot) && tw_varies(job, slot) && job->views[slot].row[0])
            bytes[tw_fast_side(job, slot) == TW_ROWS] += tw_view_bytes(job, slot);
    return bytes[1] > bytes[0];
}

/* Where rows are fast, a block takes enough of them to use whole sectors. */
static int least_rows(const tw_job *job) { return tw_rows_are_fast(job) ? power_of_two_from(job->m, 16) : 1; }

/* Each then has as many threads as the chip needs to be full. */
static int usual_team(const tw_chip *chip, const tw_job *job, row_cut cut, int most_threads) {
    enum { THREADS_TO_FILL = 1024 };
    if (!tw_rows_are_fast(job)) return (int)tw_min(cut.lanes, most_threads);
    const int most = (int)tw_min(cut.lanes, tw_max(most_threads / least_rows(job), 1));
    return power_of_two_from((int64_t)chip->processors * THREADS_TO_FILL / (job->m * cut.segments), most);
}

static bool decide(tw_search *search) {
    const tw_chip *chip = search->chip;
    const tw_job *job = search->job;
    const int most_threads = power_of_two_from(chip->max_threads / 2 + 1, MOST_LANES);
    /* Larger blocks spend more of their time at barriers. */
    const int usual_words = tw_cut_row(job, USUAL_WORDS).lanes > USUAL_THREADS ? MOST_WORDS : USUAL_WORDS;
    const row_cut cut = tw_cut_row(job, TW_INFER(search, k, usual_words));
    TW_REQUIRE(search, search->made.k <= MOST_WORDS, "k=%d must be 1 to %d", search->made.k, MOST_WORDS);
    TW_REQUIRE(search, cut.steps <= INT32_MAX, "a row of %" PRId64 " elements is too long for a GPU", job->n);
    const int team = TW_INFER(search, n, usual_team(chip, job, cut, most_threads));
    TW_REQUIRE(search, tw_is_power_of_two(team) && team <= tw_min(cut.lanes, most_threads),
               "n=%d must be a power of two up to %d", team, (int)tw_min(cut.lanes, most_threads));
    const int usual = (int)tw_min(tw_max(USUAL_THREADS / team, least_rows(job)), most_threads / team);
    const int rows = TW_CHOOSE(search, m, usual, 2 * usual, (int)tw_max(usual / 2, 1));
    TW_REQUIRE(search, tw_is_power_of_two(rows) && rows * team <= most_threads,
               "m=%d must be a power of two up to %d", rows, most_threads / team);

    const bool reduces = job->problem->batch_invariant,
               is_held = team == cut.lanes && rows == 1 && cut.steps == 1;
    const int together = reduces && is_held && cut.segments <= chip->max_cluster ? cut.segments : 1;
    const int cluster = TW_CHOOSE_FROM(search, cluster, ((const int[]){together, 1}), 1 + (together > 1));
    TW_REQUIRE(search, cluster == 1 || cluster == together, "cluster=%d must be 1%s", cluster,
               together > 1 ? ", or the same as split" : " here");
    search->made.split = cut.segments;

    /* Memory is the limit. A row that is not held is read again in each round. */
    double bytes = 0;
    for (int slot = TW_OUT; slot < job->problem->view_count; slot++)
        bytes += tw_is_loaded(job, slot) ? tw_view_bytes(job, slot) : 0;
    search->seconds = 2e-6 + bytes * (cluster < cut.segments ? 2 : 1) / chip->bytes_per_second;
    return true;
}

const tw_routine tw_rows = {decide, tw_list_rows, TW_EVALUATION};
