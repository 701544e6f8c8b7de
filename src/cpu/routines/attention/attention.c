/* Attention's choices. Only those that decide the bits are made in a plan. The rest wait for the lengths. */
#include "cpu/routines/attention/attention.h"

#include "cpu/routine.h"

static bool is_backward(const tw_problem *problem) { return problem->views[SLOT_DY].type != TW_NONE; }

/* Rooms are padded to the microkernel's vectors, so those of the loops must be no wider. bf16 holds every
 * e4m3, and the weights may be rounded to q's type. */
static bool can_serve(const tw_problem *problem, const tw_microkernel *kernel) {
    const bool has_bf16 = problem->views[SLOT_Q].type == TW_BF16 &&
                          (!is_backward(problem) || problem->views[SLOT_DY].type == TW_BF16);
    const bool takes_panels = kernel->form == TW_FORM_OUTER || kernel->form == TW_FORM_MATRIX;
    return takes_panels && TW_STRIP % kernel->nr == 0 && kernel->lanes >= tw_best_isa()->attention->lanes &&
           (kernel->left == TW_F32 || (kernel->left == TW_BF16 && has_bf16)) && !tw_is_denied(kernel);
}

static int fastest_kernel(const tw_problem *problem) {
    int best = TW_UNSET;
    for (int i = 0; i < tw_best_isa()->microkernel_count; i++)
        if (can_serve(problem, tw_microkernel_at(i)) &&
            (best == TW_UNSET || tw_microkernel_at(i)->rate > tw_microkernel_at(best)->rate))
            best = i;
    return best;
}

static int64_t most_slices(const tw_problem *problem) {
    const attention_shape *shape = &problem->attention;
    const bool may_have_few_rows = problem->views[SLOT_Q_STARTS].type ||
                                   problem->views[SLOT_Q_LENGTHS].type ||
                                   (int64_t)shape->queries * (shape->heads / shape->kv_heads) <= TW_STRIP;
    if (is_backward(problem) || problem->batch_invariant || !may_have_few_rows) return 1;
    return tw_ceil_div(TW_ENOUGH_TASKS, (int64_t)shape->batches * shape->kv_heads);
}

static bool decide(tw_cpu_search *search) {

    const tw_problem *problem = &search->step->problem;
    const tw_cpu_blueprint *forced = &search->forced, *made = &search->made;
    const int own_keys =
        (forced->kernel != TW_UNSET) + (forced->kc != TW_UNSET) + (forced->split != TW_UNSET);
    TW_REQUIRE(search, tw_cpu_count_keys(forced) == own_keys, "attention takes only kernel, kc and split");
    const tw_microkernel *kernel = tw_microkernel_at(TW_INFER(search, kernel, fastest_kernel(problem)));
    TW_REQUIRE(search, can_serve(problem, kernel), "%s cannot multiply this attention's tiles", kernel->name);
    TW_INFER(search, kc, TW_MOST_BLOCK);
    TW_REQUIRE(search, made->kc % TW_KEY_GRAIN == 0 && made->kc <= TW_MOST_BLOCK,
               "kc must be a multiple of %d, up to %d", TW_KEY_GRAIN, TW_MOST_BLOCK);
    TW_INFER(search, split,
             tw_min(most_slices(problem), tw_max(problem->attention.keys / TW_LEAST_SLICE, 1)));
    TW_REQUIRE(search, made->split <= most_slices(problem), "split is at most %" PRId64 " here",
               most_slices(problem));
    search->layout = (tw_cpu_layout){.blueprint = *made, tw_scratch_of_slices(problem, made->split), kernel};
    return true;
}

static void explain(const tw_cpu_layout *layout, tw_text *text) {
    tw_print(text, "Bands of queries meet blocks of %d keys, in %s.\n", layout->blueprint.kc,
             layout->kernel->name);
    if (layout->blueprint.split > 1)
        tw_print(text, "The keys of few queries are split into at most %d slices.\n",
                 layout->blueprint.split);
}

/* Finds the longest sequences, and how many threads the work is worth. */
static void measure(tw_attending *call) {
    enum { WORK_FOR_THREAD = 1 << 17 };
    enum { LEAST_ROWS = 8, LEAST_KEYS = 16 }; /* with fewer, memory sets the time */
    const attention_shape *shape = &call->problem->attention;
    double pairs = 0;
    for (int64_t batch = 0; batch < shape->batches; batch++) {
        const int64_t rows = tw_sequence_of(call, SLOT_Q, batch).length * call->group;
        const int64_t keys = tw_sequence_of(call, SLOT_K, batch).length;
        call->most_rows = tw_max(call->most_rows, rows), call->most_keys = tw_max(call->most_keys, keys);
        pairs += (double)tw_max(rows, LEAST_ROWS) * (double)tw_max(keys, LEAST_KEYS);
    }
    call->threads =
        (int)fmin(tw_thread_count(), 1 + pairs * shape->kv_heads * (shape->d + shape->dv) / WORK_FOR_THREAD);
}

static tw_status run(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                     void *scratch) {
    const tw_problem *problem = &step->problem;
    const attention_shape *shape = &problem->attention;
    const tw_isa *isa = tw_best_isa();
    tw_attending call = {problem, bindings, layout->kernel, isa->attention, isa->elementwise};
    call.d = shape->d, call.dv = shape->dv, call.group = shape->heads / shape->kv_heads;
    call.block = layout->blueprint.kc, call.unit = tw_unit_of_scores(problem);
    measure(&call);
    return is_backward(problem) ? tw_attend_backward(&call)
                                : tw_attend_forward(&call, layout->blueprint.split, scratch);
}

const tw_cpu_routine tw_cpu_attention_routine = {tw_claim_all, decide, run, explain};
