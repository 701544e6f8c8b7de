/* The CPU as a device. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/quantized.h"
#include "cpu/routine.h"
#include "cpu/threads/tasks.h"
#include "system/system.h"

static void discard(tw_step *step) {
    for (tw_cpu_choice *choice = ((tw_cpu_step *)step)->others, *next; choice; choice = next) {
        next = choice->next;
        free(choice);
    }
    free(step);
}

static tw_status prepare(tw_device *device, const tw_problem *problem, const char *blueprint,
                         tw_step **made) {
    int threads;
    TW_TRY(tw_check_isa_setting());
    TW_TRY(tw_threads_in_use(&threads));
    tw_cpu_step *step =
        malloc(sizeof *step + (problem->groups.slot ? TW_MOST_SIZES : 0) * sizeof *step->sizes);
    if (!step) return tw_fail(TW_ERR_NO_MEMORY, "out of memory for a plan");
    step->base = (tw_step){.device = device, .problem = *problem};
    step->problem = *problem, step->first.threads = threads;
    atomic_init(&step->others, NULL);
    const tw_status status = tw_cpu_decide(step, blueprint);
    if (status == TW_OK)
        *made = &step->base;
    else
        free(step);
    return status;
}

/* Choosing takes longer than a small product, so a choice is kept if there is memory for it. */
static const tw_cpu_layout *layout_for(tw_cpu_step *step, int threads, tw_cpu_layout *spare) {
    if (step->first.threads == threads) return &step->first.layout;
    for (const tw_cpu_choice *choice = step->others; choice; choice = choice->next)
        if (choice->threads == threads) return &choice->layout;
    (void)tw_cpu_choose(step, "", threads, spare);
    tw_cpu_choice *kept = malloc(sizeof *kept);
    if (!kept) return spare;
    *kept = (tw_cpu_choice){threads, *spare, step->others};
    while (!atomic_compare_exchange_weak(&step->others, &kept->next, kept)) continue;
    return spare;
}

static tw_status run(const tw_step *base, const tw_binding *bindings, void *scratch, void *stream,
                     bool is_later) {
    tw_cpu_step *step = (tw_cpu_step *)base;
    tw_cpu_layout spare;
    (void)stream, (void)is_later;
    if (base->problem.groups.slot) return tw_run_experts(step, bindings, scratch);
    return step->routine->run(step, layout_for(step, tw_thread_count(), &spare), bindings, scratch);
}

/* Nothing is compiled at run time, so there is no source and no log. */
static tw_status describe(const tw_step *base, tw_topic topic, tw_text *text) {
    const tw_cpu_step *step = (const tw_cpu_step *)base;
    if (topic == TW_TOPIC_BLUEPRINT) tw_cpu_print_blueprint(&step->first.layout.blueprint, text);
    if (topic == TW_TOPIC_EXPLANATION && base->problem.groups.slot)
        tw_print(text, "Each size of expert has a blueprint of its own. This is the mean size's.\n");
    if (topic == TW_TOPIC_EXPLANATION) step->routine->explain(&step->first.layout, text);
    if (topic == TW_TOPIC_CANDIDATES) tw_cpu_print_candidates(step, text);
    return tw_text_status(text);
}

static tw_status allocate(tw_device *device, void *stream, size_t size, void **buffer) {
    (void)device, (void)stream;
    *buffer = size <= PTRDIFF_MAX - TW_BUFFER_ALIGNMENT
                  ? tw_allocate_aligned(TW_BUFFER_ALIGNMENT,
                                        (size_t)tw_round_up((int64_t)size, TW_BUFFER_ALIGNMENT))
                  : NULL;
    return *buffer ? TW_OK : tw_fail(TW_ERR_NO_MEMORY, "out of memory for %zu bytes", size);
}

static void release(tw_device *device, void *stream, void *buffer) {
    (void)device, (void)stream;
    tw_free_aligned(buffer);
}

static tw_status upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size) {
    (void)device, (void)stream;
    memmove((char *)to.buffer + to.offset, from, size);
    return TW_OK;
}

static tw_status download(tw_device *device, void *stream, void *to, tw_address from, size_t size) {
    (void)device, (void)stream;
    memmove(to, (char *)from.buffer + from.offset, size);
    return TW_OK;
}

static const tw_device_ops ops = {.prepare = prepare,
                                  .run = run,
                                  .describe = describe,
                                  .discard = discard,
                                  .recode = tw_cpu_recode,
                                  .takes_gaps = true,
                                  .takes_gaps_in_patches = true,
                                  .allocate = allocate,
                                  .release = release,
                                  .upload = upload,
                                  .download = download};

static tw_device cpu = {.ops = &ops, .name = "cpu"};

static void examine(void) {
    (void)snprintf(cpu.description, sizeof cpu.description, "%s, %d KiB of L2, %d threads",
                   tw_best_isa()->name, (int)(tw_cache_size(2) >> 10), tw_thread_count());
}

tw_device *tw_cpu(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, examine);
    return &cpu;
}
