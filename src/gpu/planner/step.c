#include "gpu/planner/step.h"

#include <stdlib.h>
#include <string.h>

#include "gpu/planner/routines.h"
#include "gpu/scratch.h"

static void configure(gpu_step *made, const tw_chip *chip) {
    const tw_blueprint *blueprint = &made->chosen.blueprint;
    tw_job job, detours[2];
    tw_make_job(&made->step.problem, &job);
    if (blueprint->swap) tw_swap_job(&job);
    int64_t scratch = 0;
    int copies = 0;
    if (blueprint->fold == 1) {
        tw_fold(&job, &scratch, detours);
        for (int slot = TW_A; slot <= TW_B; slot++)
            tw_configure_elementwise(chip, &detours[slot], &made->passes[copies++]);
    }
    for (int slot = TW_A; slot <= TW_B; slot++) {
        if (blueprint->of[slot].repack != 1) continue;
        tw_repack(&job, slot, &blueprint->of[slot], &scratch, detours);
        tw_configure_elementwise(chip, detours, &made->passes[copies++]);
    }
    /* The copies of A and B do not depend on each other. */
    if (blueprint->fold == 1) made->passes[1].geometry.runs_beside = true;
    if (blueprint->of[TW_A].repack == 1 && blueprint->of[TW_B].repack == 1)
        made->passes[copies - 1].geometry.runs_beside = true;
    if (blueprint->split > blueprint->cluster) {
        tw_split(&job, blueprint->split / blueprint->cluster, &scratch, detours);
        tw_configure_elementwise(chip, detours, &made->passes[copies + 1]);
    }
    tw_routines[blueprint->routine]->configure(chip, &job, blueprint, &made->passes[copies]);
    made->step.scratch_size = (size_t)scratch;
}

tw_status tw_gpu_prepare(tw_device *device, const tw_problem *problem, const char *keys, tw_step **step) {
    tw_gpu *gpu = (tw_gpu *)device;
    tw_candidate best;
    int found;
    TW_TRY(tw_find_candidates(&gpu->chip, problem, keys, &best, 1, &found));
    const tw_blueprint *blueprint = &best.blueprint;
    const int passes = 1 + 2 * (blueprint->fold == 1) + (blueprint->of[TW_A].repack == 1) +
                       (blueprint->of[TW_B].repack == 1) + (blueprint->split > blueprint->cluster);
    gpu_step *made = calloc(1, sizeof *made + (size_t)passes * sizeof(tw_pass) + strlen(keys) + 1);
    if (!made) return tw_fail(TW_ERR_NO_MEMORY, "no memory for a plan");
    made->step.device = device;
    made->step.problem = *problem;
    made->chosen = best;
    made->keys = memcpy(&made->passes[passes], keys, strlen(keys) + 1);
    made->pass_count = passes;
    configure(made, &gpu->chip);

    tw_status status = TW_OK;
    for (int i = 0; i < passes && status == TW_OK; i++) status = tw_compile_pass(gpu, &made->passes[i]);
    if (status == TW_OK)
        *step = &made->step;
    else
        tw_gpu_discard(&made->step);
    return status;
}

tw_status tw_gpu_run(const tw_step *step, const tw_binding *bindings, void *scratch, void *stream,
                     bool is_later) {
    const gpu_step *self = (const gpu_step *)step;
    for (int i = 0; i < self->pass_count; i++) {
        const tw_pass *pass = &self->passes[i];
        const bool runs_beside = pass->geometry.runs_beside || (is_later && step->scratch_size == 0);
        TW_TRY(tw_launch_pass((tw_gpu *)step->device, pass, bindings, scratch, stream, runs_beside));
    }
    return TW_OK;
}

void tw_gpu_discard(tw_step *step) {
    gpu_step *self = (gpu_step *)step;
    for (int i = 0; i < self->pass_count; i++) free(self->passes[i].text.data);
    free(self);
}
