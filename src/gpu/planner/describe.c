/* What a step tells of itself. */
#include <math.h>
#include <stdlib.h>

#include "core/format.h"
#include "gpu/planner/step.h"
#include "gpu/staging.h"

static void print_line(const tw_blueprint *blueprint, tw_text *text) {
    tw_print_blueprint(blueprint, text);
    tw_print(text, "\n");
}

static tw_status list_candidates(const gpu_step *self, int most, bool with_times, tw_text *text) {
    tw_candidate *best = malloc((size_t)most * sizeof *best);
    if (!best) return tw_fail(TW_ERR_NO_MEMORY, "no memory for a plan's candidates");
    int count = 0;
    const tw_status status =
        tw_find_candidates(&self->chip, &self->step.problem, self->keys, best, most, &count);
    for (int i = 0; i < count; i++) {
        if (with_times) tw_print(text, "%10.1f us  ", best[i].seconds * 1e6);
        print_line(&best[i].blueprint, text);
    }
    free(best);
    return status;
}

/* ---- What would make a product with quantized weights faster ---- */

enum { OTHER_ORDER = 1, IN_BF16 = 2 };

/* False if one of the `changes` does not apply. */
static bool change_operands(tw_problem *problem, int weights, int changes) {
    tw_view *stored = &problem->views[weights], *activations = &problem->views[!weights];
    if (changes & OTHER_ORDER) {
        if (!tw_fits_records(stored->scheme)) return false;
        stored->scheme.order = stored->scheme.order != TW_IN_TILES ? TW_IN_TILES
                               : stored->scheme.block_bytes        ? TW_IN_BLOCKS
                                                                   : TW_IN_PLANES;
        stored->alignment = TW_MAX_ALIGNMENT;
        for (int i = 0; i < TW_BATCH_AXES; i++)
            stored->batch[i] = tw_round_up(stored->batch[i], TW_MAX_ALIGNMENT);
        if (problem->gate) problem->views[problem->gate] = *stored;
    }
    if (!(changes & IN_BF16)) return true;
    const bool applies = tw_type_size(activations->type) > 1 && activations->type != TW_BF16;
    activations->type = TW_BF16;
    return applies;
}

/* A change is named if it saves a fifth of the time, and both together if they save that much more. */
static void advise(const gpu_step *self, tw_text *text) {
    const tw_view *views = self->step.problem.views;
    const int weights = views[TW_B].scheme.order ? TW_B : TW_A;
    if (self->step.problem.kind != TW_PRODUCT || !views[weights].scheme.order) return;
    tw_candidate now, best;
    int count;
    if (tw_find_candidates(&self->chip, &self->step.problem, "", &now, 1, &count) != TW_OK) return;
    double least = now.seconds;
    for (int changes = OTHER_ORDER; changes <= (OTHER_ORDER | IN_BF16); changes++) {
        tw_problem changed = self->step.problem;
        const bool is_both = changes == (OTHER_ORDER | IN_BF16);
        if (!change_operands(&changed, weights, changes) ||
            tw_find_candidates(&self->chip, &changed, "", &best, 1, &count) != TW_OK ||
            best.seconds > 0.8 * (is_both ? least : now.seconds))
            continue;
        least = fmin(least, best.seconds);
        tw_print(text, "With ");
        if (changes & OTHER_ORDER)
            tw_print(text, "the weights repacked in order=%s%s",
                     views[weights].scheme.order == TW_IN_TILES ? "rows" : "tiles", is_both ? " and " : "");
        tw_print(text, "%s it would take about %.1f us.\n", changes & IN_BF16 ? "bf16 activations" : "",
                 best.seconds * 1e6);
    }
}

static tw_status explain(const gpu_step *self, tw_text *text) {
    tw_print(text, "It comes first by the cost model%s:\n",
             *self->keys ? ", among those that have the forced keys" : "");
    TW_TRY(list_candidates(self, 4, true, text));
    advise(self, text);
    for (int i = 0; i < self->pass_count; i++) {
        const tw_pass *pass = &self->passes[i];
        tw_print(text, "Kernel %s: %lld blocks of %d threads, with %d bytes of shared memory each.\n",
                 pass->kernel,
                 (long long)pass->shape.blocks[0] * pass->shape.blocks[1] * pass->shape.blocks[2],
                 pass->shape.threads, pass->shape.shared_bytes);
    }
    tw_print(text, "Scratch: %zu bytes.\n", self->step.scratch_size);
    tw_draw_stages(&self->chosen.blueprint, text);
    return TW_OK;
}

tw_status tw_gpu_describe(const tw_step *step, tw_topic topic, tw_text *text) {
    const gpu_step *self = (const gpu_step *)step;
    if (topic == TW_TOPIC_CANDIDATES) return list_candidates(self, 1024, false, text);
    if (topic == TW_TOPIC_BLUEPRINT || topic == TW_TOPIC_EXPLANATION)
        print_line(&self->chosen.blueprint, text);
    if (topic == TW_TOPIC_EXPLANATION) return explain(self, text);
    for (int i = 0; i < self->pass_count; i++) {
        const tw_pass *pass = &self->passes[i];
        if (topic == TW_TOPIC_SOURCE)
            TW_TRY(tw_expand_source((const tw_gpu *)step->device, pass->module->text, text));
        if (topic == TW_TOPIC_COMPILER_LOG) tw_print(text, "%s", pass->module->log);
    }
    return TW_OK;
}
