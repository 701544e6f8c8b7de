#include "gpu/planner/step.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/stack.h"
#include "gpu/planner/routines.h"

static tw_status make_step(tw_device *device, const tw_chip *chip, const tw_problem *problem,
                           const char *keys, gpu_step **step) {
    tw_candidate best;
    int found;
    TW_TRY(tw_find_candidates(chip, problem, keys, &best, 1, &found));
    tw_job job;
    tw_passes passes = {.seconds = best.seconds};
    tw_make_job(problem, &job);
    tw_routines[best.blueprint.routine]->configure(chip, &job, &best.blueprint, &passes);
    tw_status status = TW_OK;
    for (int i = 0; i < passes.count && status == TW_OK; i++)
        status = tw_compile_pass((tw_gpu *)device, &passes.at[i]);

    const size_t pass_bytes = (size_t)passes.count * sizeof(tw_pass);
    gpu_step *made = status == TW_OK ? calloc(1, sizeof *made + pass_bytes + strlen(keys) + 1) : NULL;
    if (!made) {
        for (int i = 0; i < passes.count; i++) free(passes.at[i].text.data);
        return status == TW_OK ? tw_fail(TW_ERR_NO_MEMORY, "no memory for a plan") : status;
    }
    made->step =
        (tw_step){.device = device, .problem = *problem, .scratch_size = (size_t)passes.scratch_bytes};
    made->chip = *chip;
    made->chosen = best;
    made->pass_count = passes.count;
    memcpy(made->passes, passes.at, pass_bytes);
    made->keys = memcpy(&made->passes[passes.count], keys, strlen(keys) + 1);
    *step = made;
    return TW_OK;
}

/* The lowest limit on threads that one of the step's kernels breaks, or 0. */
static int broken_thread_limit(const gpu_step *self) {
    int lowest = 0;
    for (int i = 0; i < self->pass_count; i++) {
        const int limit = self->passes[i].module->max_threads;
        if (limit < self->passes[i].shape.threads && (!lowest || limit < lowest)) lowest = limit;
    }
    return lowest;
}

/* A kernel's own limit on threads is known only once it is compiled. If no blueprint keeps within it, the
 * launch decides, since some drivers run larger blocks than they admit to. */
tw_status tw_gpu_prepare(tw_device *device, const tw_problem *problem, const char *keys, tw_step **step) {
    tw_chip chip = ((tw_gpu *)device)->chip;
    gpu_step *made;
    TW_TRY(make_step(device, &chip, problem, keys, &made));
    for (int limit; (limit = broken_thread_limit(made)) > 0 && limit < chip.max_threads;) {
        gpu_step *smaller;
        chip.max_threads = limit;
        const tw_status status = make_step(device, &chip, problem, keys, &smaller);
        if (status == TW_ERR_BLUEPRINT || status == TW_ERR_UNSUPPORTED) break;
        tw_gpu_discard(&made->step);
        TW_TRY(status);
        made = smaller;
    }
    *step = &made->step;
    return TW_OK;
}

typedef struct variation {
    gpu_step *original, *made;
    int max_cluster;
} variation;

/* Threads that race here each add one, which is harmless. */
static tw_status add_variant(void *context) {
    variation *call = context;
    gpu_step *original = call->original;
    tw_chip chip = original->chip;
    chip.max_cluster = call->max_cluster;
    const char *keys = original->step.is_tuned ? "" : original->keys;
    const tw_status status =
        make_step(original->step.device, &chip, &original->step.problem, keys, &call->made);
    if (status == TW_ERR_BLUEPRINT)
        return tw_fail(status,
                       "the blueprint forces clusters of %d blocks, which the stream's part of %s cannot run",
                       tw_cluster_blocks(&original->chosen.blueprint), original->step.device->name);
    TW_TRY(status);
    gpu_step *first = original->variant;
    do {
        call->made->variant = first;
    } while (!atomic_compare_exchange_weak(&original->variant, &first, call->made));
    return TW_OK;
}

tw_status tw_gpu_limit_clusters(const tw_step *step, int limit, const tw_step **limited) {
    variation call = {(gpu_step *)step, (gpu_step *)step, limit};
    if (tw_cluster_blocks(&call.original->chosen.blueprint) > tw_max(limit, 1)) {
        while (call.made && call.made->chip.max_cluster != limit) call.made = call.made->variant;
        if (!call.made) TW_TRY(tw_on_own_stack(add_variant, &call));
    }
    *limited = &call.made->step;
    return TW_OK;
}

tw_status tw_gpu_run(const tw_step *step, const tw_binding *bindings, void *scratch, void *stream,
                     bool is_later) {
    const gpu_step *self = (const gpu_step *)step;
    for (int i = 0; i < self->pass_count; i++) {
        const tw_pass *pass = &self->passes[i];
        const bool runs_beside = pass->geometry.runs_beside || (is_later && step->scratch_size == 0);
        TW_TRY(tw_launch_pass(step, pass, bindings, scratch, stream, runs_beside));
    }
    return TW_OK;
}

void tw_gpu_discard(tw_step *step) {
    gpu_step *self = (gpu_step *)step;
    if (self->variant) tw_gpu_discard(&self->variant->step);
    free(self);
}
