#include "plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "core/stack.h"
#include "plan/tuning_file.h"

typedef struct maker {
    tw_plan *plan;
    const tw_call *call;
    const char *blueprint; /* at the next problem's line */
    int lines;             /* one for all the problems, or one for each */
} maker;

static int count_lines(const char *text) {
    int lines = 0;
    for (; *text; text = tw_line(text, 1)) lines++;
    return lines;
}

static tw_status prepare(maker *making, const tw_problem *problem, tw_step **step) {
    if (making->lines > 1 && tw_has_gaps(problem))
        return tw_fail(TW_ERR_BLUEPRINT, "blueprint has a line for each phase");
    char *line = tw_copy_line(making->blueprint);
    TW_TRY(tw_check_allocation(line, "a plan"));
    if (making->lines > 1) making->blueprint = tw_line(making->blueprint, 1);
    const tw_status status = tw_prepare_step(making->call, problem, line, step);
    free(line);
    return status;
}

static tw_status add_step(void *context, const tw_problem *problem, const tw_placement *placement) {
    maker *making = context;
    tw_plan *plan = making->plan;
    tw_placed_step *steps = realloc(plan->steps, ((size_t)plan->step_count + 1) * sizeof *steps);
    TW_TRY(tw_check_allocation(steps, "a plan"));
    plan->steps = steps;
    tw_placed_step *placed = &steps[plan->step_count];
    TW_TRY(prepare(making, problem, &placed->step));
    plan->step_count++;
    if (placed->step->scratch_size > plan->scratch_size) plan->scratch_size = placed->step->scratch_size;
    placed->placement = *placement;
    placed->placement.loops = NULL;
    if (placement->loop_count == 0) return TW_OK;
    const size_t size = (size_t)placement->loop_count * sizeof(tw_loop);
    placed->placement.loops = malloc(size);
    TW_TRY(tw_check_allocation(placed->placement.loops, "a plan"));
    memcpy(placed->placement.loops, placement->loops, size);
    return TW_OK;
}

static void log_plan(const tw_plan *plan, const tw_call *call) {
    tw_text text = {0};
    char *blueprint = NULL;
    if (tw_is_logging() && tw_print_call(call, &text) == TW_OK &&
        tw_plan_describe(plan, TW_TOPIC_BLUEPRINT, &blueprint) == TW_OK)
        tw_log("plan %s%s: %.*s%s", call->device->name, text.data, (int)strcspn(blueprint, "\n"), blueprint,
               plan->step_count > 1 ? " ..." : "");
    free(blueprint);
    free(text.data);
}

static tw_status add_steps(void *context) {
    maker *making = context;
    tw_plan *plan = making->plan;
    TW_TRY(making->call->operation->lower(making->call, &plan->footprint, add_step, making));
    if (making->lines > 1 && making->lines != plan->step_count)
        return tw_fail(TW_ERR_BLUEPRINT,
                       "blueprint has %d lines; it must have one, or one for each of the call's %d problems",
                       making->lines, plan->step_count);
    log_plan(plan, making->call);
    return TW_OK;
}

tw_status tw_plan_make(const tw_call *call, const tw_key *key, const char *blueprint, tw_plan **plan) {
    tw_plan *made = calloc(1, sizeof *made + key->count * sizeof *key->words);
    TW_TRY(tw_check_allocation(made, "a plan"));
    atomic_init(&made->holders, 1);
    made->reads_output = call->reads_output;
    made->value_count = call->count;
    for (int i = 0; i < call->count; i++)
        made->alignments[i] = call->values[i].name ? call->values[i].alignment : 1;
    made->key_count = key->count;
    memcpy(made->key, key->words, key->count * sizeof *key->words);
    const tw_status status =
        tw_on_own_stack(add_steps, &(maker){made, call, blueprint, count_lines(blueprint)});
    if (status == TW_OK)
        *plan = made;
    else
        tw_plan_destroy(made);
    return status;
}

/* A stored result that is damaged, or that this release cannot follow, is logged and passed over. */
tw_status tw_plan_choose(const tw_call *call, const tw_key *key, tw_plan **plan) {
    const char *forced = call->blueprint;
    if (forced && *forced) return tw_plan_make(call, key, forced, plan);
    tw_tuned tuned = {0};
    tw_status status = tw_find_tuned(call, &tuned);
    const bool is_tuned = tuned.blueprint != NULL;
    if (is_tuned) status = tw_plan_make(call, key, tuned.blueprint, plan);
    free(tuned.file.data);
    if (is_tuned && status == TW_OK) {
        for (int i = 0; i < (*plan)->step_count; i++) (*plan)->steps[i].step->is_tuned = true;
        return TW_OK;
    }
    if (status == TW_ERR_NO_MEMORY) return status;
    if (is_tuned || status == TW_ERR_FILE) tw_log("cache: no tuning result was used: %s", tw_last_error());
    return tw_plan_make(call, key, "", plan);
}

bool tw_plan_has_key(const tw_plan *plan, const tw_key *key) {
    return plan->key_count == key->count &&
           memcmp(plan->key, key->words, key->count * sizeof *key->words) == 0;
}

size_t tw_plan_scratch_size(const tw_plan *plan) { return plan ? plan->scratch_size : 0; }

void tw_plan_destroy(tw_plan *plan) {
    if (!plan || atomic_fetch_sub(&plan->holders, 1) > 1) return;
    for (int i = 0; i < plan->step_count; i++) {
        tw_step *step = plan->steps[i].step;
        step->device->ops->discard(step);
        free(plan->steps[i].placement.loops);
    }
    free(plan->steps);
    free(plan);
}

typedef struct description {
    const tw_plan *plan;
    tw_topic topic;
    tw_text text;
} description;

static tw_status describe_steps(void *context) {
    description *wanted = context;
    tw_text *text = &wanted->text;
    tw_append(text, "", 0);
    for (int i = 0; i < wanted->plan->step_count; i++) {
        const tw_step *step = wanted->plan->steps[i].step;
        if (i == 0 && wanted->topic == TW_TOPIC_EXPLANATION && step->is_tuned)
            tw_print(text, "The blueprint is a stored result of tuning.\n");
        if (i > 0 && wanted->topic != TW_TOPIC_BLUEPRINT) tw_print(text, "\n");
        const size_t before = text->size;
        TW_TRY(step->device->ops->describe(step, wanted->topic, text));
        if (text->size > before && text->data[text->size - 1] != '\n') tw_print(text, "\n");
    }
    return tw_text_status(text);
}

tw_status tw_plan_describe(const tw_plan *plan, tw_topic topic, char **text) {
    TW_TRY(tw_require("text", text));
    *text = NULL;
    TW_TRY(tw_require("plan", plan));
    if ((unsigned)topic > TW_TOPIC_COMPILER_LOG)
        return tw_fail(TW_ERR_ARGUMENT, "topic is %d; it must be a tw_topic", (int)topic);
    description wanted = {.plan = plan, .topic = topic};
    return tw_text_hand_over(tw_on_own_stack(describe_steps, &wanted), &wanted.text, text);
}
