/* A way to compute a problem on the CPU. Each lies in routines/, and is a row of the table in search.c. */
#pragma once
#include "core/search.h"
#include "cpu/step.h"
#include "cpu/threads/tasks.h"

typedef struct tw_cpu_search {
    const tw_cpu_step *step;
    int threads;
    tw_cpu_blueprint forced, made;
    tw_cpu_layout layout;   /* the candidate */
    double previous_cycles; /* of the same kernel and swap, with half as many slices of k */
    tw_odometer odometer;
} tw_cpu_search;

/* `lines` cut into `count` parts of `size`, of which the last may be shorter. */
typedef struct tw_parts {
    int64_t lines, size, count;
} tw_parts;

/* A step while it runs, or one expert's share of it. */
typedef struct tw_cpu_call {
    const tw_cpu_step *step;
    const tw_cpu_layout *layout;
    const tw_binding *bindings;
    char *partials; /* [slice][batch][left line][right line], if k is split; then the same for a gate */
    int64_t m, k;
    tw_range batches;
    const int64_t *list; /* an expert's m rows or, in a weight gradient, its k terms; otherwise NULL */
    int64_t first_task;  /* among those of all the experts, so that what one task keeps is no other's */
    tw_parts rows, cols; /* among its tasks */
    int64_t tasks;
} tw_cpu_call;

static inline tw_cpu_call tw_whole_call(const tw_cpu_step *step, const tw_cpu_layout *layout,
                                        const tw_binding *bindings) {
    const tw_problem *problem = &step->problem;
    return (tw_cpu_call){step, layout, bindings, .m = problem->m, problem->k, {0, problem->batches}};
}

typedef struct tw_cpu_routine {
    /* Whether the step is one for this routine. Only then may it change the step, to suit itself. */
    bool (*claim)(tw_cpu_step *step);
    /* Fills in one candidate and its estimate, or refuses it: see core/search.h. */
    bool (*decide)(tw_cpu_search *search);
    tw_status (*run)(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                     void *scratch);
    void (*explain)(const tw_cpu_layout *layout, tw_text *text);
    /* Of those that serve experts. The first cuts a call into about `tasks`, or more if its layout says so.
     * The second takes the call as its context. */
    void (*cut)(tw_cpu_call *call, int64_t tasks);
    tw_task *task;
} tw_cpu_routine;

extern const tw_cpu_routine tw_int8_routine, tw_exact_routine, tw_grouped_routine, tw_depthwise_routine,
    tw_spread_routine, tw_packed_routine, tw_gather_routine, tw_top_k_routine, tw_evaluation_routine,
    tw_cpu_attention_routine;

/* search.c. This gives a step its routine, and its first layout. */
tw_status tw_cpu_decide(tw_cpu_step *step, const char *keys);
/* The same, for the problem and the forced keys that the step now has. */
tw_status tw_cpu_lay_out(tw_cpu_step *step, const char *keys);
/* The best layout for `threads`. Whether it fails does not depend on them, and `keys` only word the error. */
tw_status tw_cpu_choose(const tw_cpu_step *step, const char *keys, int threads, tw_cpu_layout *layout);
void tw_cpu_print_candidates(const tw_cpu_step *step, tw_text *text);
void tw_cpu_print_blueprint(const tw_cpu_blueprint *blueprint, tw_text *text);
tw_cpu_blueprint tw_cpu_no_keys(void);
int tw_cpu_count_keys(const tw_cpu_blueprint *blueprint);
/* For a routine that takes every problem of its kind, in one way. */
bool tw_claim_all(tw_cpu_step *step);
bool tw_decide_nothing(tw_cpu_search *search);

/* experts.c. For a grouped product, these stand in for tw_cpu_lay_out() and a routine's run(). */
tw_status tw_lay_out_experts(tw_cpu_step *step, const char *keys);
tw_status tw_run_experts(const tw_cpu_step *step, const tw_binding *bindings, void *scratch);

/* ---- For the routines that run in loops.c ---- */

/* choices.c. A claim() ends with the first, which is true. A decide() calls the others in order. */
bool tw_claim_for_loops(tw_cpu_step *step, const struct tw_loop_body *body);
bool tw_choose_kernel(tw_cpu_search *search); /* kernel and swap */
bool tw_choose_depth(tw_cpu_search *search);  /* split, kc and strip */
bool tw_choose_blocks(tw_cpu_search *search); /* the rest, as the estimate likes best */

/* layout.c: why a kernel cannot serve, or NULL; and what follows from the last two of those choices. */
const char *tw_cpu_kernel_refusal(const tw_cpu_step *step, const tw_microkernel *kernel, bool swap);
bool tw_lay_out_depth(tw_cpu_search *search);
bool tw_lay_out_blocks(tw_cpu_search *search);
void tw_explain_loops(const tw_cpu_layout *layout, tw_text *text);

/* cost.c: cycles from start to end. */
double tw_cpu_cycles(const tw_cpu_step *step, const tw_cpu_layout *layout);

/* loops.c */
void tw_cut_loops(tw_cpu_call *call, int64_t tasks);
tw_task tw_loops_task;
tw_status tw_run_loops(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                       void *scratch);
