/* From a caller's keys to a step's routine and blueprint. What decides the bits is chosen first, as if for a
 * fixed number of threads. The rest is then chosen for the threads that there are. */
#include <string.h>

#include "cpu/routine.h"

/* The first that claims a step has it. The last claims all. */
static const tw_cpu_routine *const ROUTINES[] = {&tw_int8_routine,    &tw_exact_routine,
                                                 &tw_grouped_routine, &tw_depthwise_routine,
                                                 &tw_spread_routine,  &tw_packed_routine};
/* A strided data gradient that these leave comes again, as a problem for each phase. */
static const tw_cpu_routine *const ROUTINES_FOR_GAPS[] = {&tw_depthwise_routine, &tw_spread_routine};
/* Each other kind of problem has one routine. */
static const tw_cpu_routine *const ROUTINE_OF_KIND[TW_ATTENTION + 1] = {
    [TW_TAKING] = &tw_gather_routine,           [TW_PUTTING] = &tw_gather_routine,
    [TW_SELECTION] = &tw_top_k_routine,         [TW_EVALUATION] = &tw_evaluation_routine,
    [TW_ATTENTION] = &tw_cpu_attention_routine,
};

enum { MOST_CANDIDATES = 24, SERIAL_PRODUCTS = 1 << 16 };

static const char *kernel_name(int index) { return tw_microkernel_at(index)->name; }

#define FIELD(key, least, most)                                                                              \
    { #key, offsetof(tw_cpu_blueprint, key), least, most, NULL }

static const tw_field FIELDS[] = {{"kernel", offsetof(tw_cpu_blueprint, kernel), 0, 0, kernel_name},
                                  FIELD(kc, 1, 1 << 16),
                                  FIELD(split, 1, TW_MOST_SLICES),
                                  FIELD(swap, 0, 1),
                                  FIELD(mc, 1, 1 << 24),
                                  FIELD(nc, 1, 1 << 16),
                                  FIELD(bc, 1, 1 << 24),
                                  FIELD(strip, 1, 1 << 10),
                                  FIELD(pack_left, 0, 1),
                                  FIELD(pack_right, 0, 1),
                                  FIELD(prefetch, 0, 1),
                                  FIELD(spread, 0, 1),
                                  FIELD(int8, 0, 2)};

void tw_cpu_print_blueprint(const tw_cpu_blueprint *blueprint, tw_text *text) {
    tw_print_fields(FIELDS, TW_COUNT(FIELDS), blueprint, text);
    tw_print(text, "\n");
}

int tw_cpu_count_keys(const tw_cpu_blueprint *blueprint) {
    int count = 0;
    for (size_t i = 0; i < TW_COUNT(FIELDS); i++) count += *tw_field_in(&FIELDS[i], blueprint) != TW_UNSET;
    return count;
}

tw_cpu_blueprint tw_cpu_no_keys(void) {
    tw_cpu_blueprint blueprint;
    (void)tw_parse_fields(FIELDS, TW_COUNT(FIELDS), "", &blueprint);
    return blueprint;
}

bool tw_claim_all(tw_cpu_step *step) {
    (void)step;
    return true;
}

bool tw_decide_nothing(tw_cpu_search *search) {
    TW_REQUIRE(search, !tw_cpu_count_keys(&search->forced), "this operation has no keys on the CPU");
    search->layout = (tw_cpu_layout){.blueprint = search->made};
    return true;
}

static tw_shortlist find_best(tw_cpu_search *search, tw_cpu_layout *best, int most) {
    tw_shortlist shortlist = {best, sizeof *best, .most = most};
    do {
        search->made = search->forced;
        if (search->step->routine->decide(search)) tw_offer(&shortlist, &search->layout);
    } while (tw_advance(&search->odometer));
    return shortlist;
}

tw_status tw_cpu_choose(const tw_cpu_step *step, const char *keys, int threads, tw_cpu_layout *layout) {
    tw_cpu_search search = {step, step->is_serial ? 1 : TW_NOMINAL_THREADS, .forced = step->forced};
    const tw_shortlist found = find_best(&search, layout, 1);
    TW_TRY(tw_search_status(&search.odometer, &found, keys));
    if (step->is_serial || threads == TW_NOMINAL_THREADS) return TW_OK;
    search.forced.kernel = layout->blueprint.kernel, search.forced.kc = layout->blueprint.kc;
    search.forced.split = layout->blueprint.split, search.threads = threads;
    layout->threads = (int)tw_min(threads, layout->tasks); /* it stands if nothing else serves */
    find_best(&search, layout, 1);
    return TW_OK;
}

static const tw_cpu_routine *claimant_of(tw_cpu_step *step) {
    const tw_cpu_routine *own = ROUTINE_OF_KIND[step->problem.kind];
    if (own) return own->claim(step) ? own : NULL;
    const bool has_gaps = tw_has_gaps(&step->problem);
    const tw_cpu_routine *const *table = has_gaps ? ROUTINES_FOR_GAPS : ROUTINES;
    for (size_t row = 0; row < (has_gaps ? TW_COUNT(ROUTINES_FOR_GAPS) : TW_COUNT(ROUTINES)); row++)
        if (table[row]->claim(step)) return table[row];
    return NULL;
}

tw_status tw_cpu_lay_out(tw_cpu_step *step, const char *keys) {
    const tw_problem *problem = &step->problem;
    tw_cpu_layout *layout = &step->first.layout;
    step->is_serial = tw_cpu_outputs(problem) * (double)tw_max(problem->k, 1) < SERIAL_PRODUCTS;
    step->routine = claimant_of(step);
    if (!step->routine)
        return tw_fail(TW_ERR_UNSUPPORTED, "no routine takes all the phases of this pass at once");
    do { /* a kernel that is denied is not chosen again */
        TW_TRY(tw_cpu_choose(step, keys, step->first.threads, layout));
    } while (layout->kernel && !tw_ask_to_use(layout->kernel));
    step->base.scratch_size = layout->scratch_size;
    return TW_OK;
}

tw_status tw_cpu_decide(tw_cpu_step *step, const char *keys) {
    tw_field fields[TW_COUNT(FIELDS)];
    memcpy(fields, FIELDS, sizeof fields);
    fields[0].most = tw_best_isa()->microkernel_count - 1; /* the kernels are this processor's */
    TW_TRY(tw_parse_fields(fields, TW_COUNT(fields), keys, &step->forced));
    return step->problem.groups.slot ? tw_lay_out_experts(step, keys) : tw_cpu_lay_out(step, keys);
}

/* Under batch_invariant they all give the same bits. */
void tw_cpu_print_candidates(const tw_cpu_step *step, tw_text *text) {
    const tw_cpu_blueprint *chosen = &step->first.layout.blueprint;
    tw_cpu_layout best[MOST_CANDIDATES];
    tw_cpu_search search = {step, step->first.threads, .forced = step->forced};
    const int count = find_best(&search, best, MOST_CANDIDATES).count;
    tw_cpu_print_blueprint(chosen, text);
    for (int i = 0; i < count; i++)
        if (memcmp(&best[i].blueprint, chosen, sizeof *chosen) != 0)
            tw_cpu_print_blueprint(&best[i].blueprint, text);
}
