/* The tuner. It owns a plan, and puts each candidate into it in turn; a faster one that is right stays. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/stack.h"
#include "core/types.h"
#include "plan/sample.h"
#include "plan/tuning_file.h"

static const double DEFAULT_SECONDS = 30;
static const size_t DEFAULT_MEMORY = (size_t)8 << 30;
static const double LEAST_GAIN = 0.02; /* anything less may be noise */

/* The search for one step's blueprint. */
typedef struct contest {
    tw_text candidates; /* a line each: the default, the stored result, and then the device's order */
    int count;
    double seconds, default_seconds;
} contest;

typedef struct tuner {
    tw_tuning options;
    tw_call *call;
    tw_tuned stored;
    tw_plan *plan;
    tw_sample sample;
    contest *contests; /* by step */
    tw_trial trial;
    double deadline;
    bool is_stopped;

    /* What is being run. */
    int step; /* its index in the plan */
    int copy; /* of the sample */
    void *scratch;
} tuner;

/* ---- Measuring ---- */

static tw_status run_once(void *context, void *stream) {
    tuner *self = context;
    tw_bind_sample(&self->sample, self->copy);
    self->copy = (self->copy + 1) % self->sample.copies;
    return tw_run_step(&self->plan->steps[self->step], self->call, self->scratch, stream, false);
}

/* The best of a few rounds, each long beside the clock's resolution. */
static tw_status time_on_host(tuner *self, double *seconds) {
    const tw_call *call = self->call;
    *seconds = INFINITY;
    for (int round = 0, calls = 1; round < 5 && (round < 2 || *seconds < 0.05);) {
        const double start = tw_seconds();
        for (int i = 0; i < calls; i++) TW_TRY(run_once(self, call->stream));
        TW_TRY(tw_synchronize(call->device, call->stream));
        const double taken = tw_seconds() - start;
        *seconds = fmin(*seconds, taken / calls);
        if (taken < 1e-3)
            calls *= 2;
        else
            round++;
    }
    return TW_OK;
}

/* The caller's code may count in an output and index by it, and so go out of bounds if it runs twice. */
static bool needs_fresh_outputs(const tw_call *call) {
    for (int i = 0; tw_runs_callers_code(call) && i < call->count; i++)
        if (call->values[i].is_written && tw_is_integer(call->values[i].tensor.type)) return true;
    return false;
}

static tw_status time_on_fresh_outputs(tuner *self, double *seconds) {
    const tw_call *call = self->call;
    const double deadline = tw_seconds() + 0.1;
    *seconds = INFINITY;
    for (int round = 0; round < 30 && (round < 3 || tw_seconds() < deadline); round++) {
        self->copy = 0;
        TW_TRY(tw_reset_outputs(&self->sample));
        TW_TRY(tw_synchronize(call->device, call->stream));
        const double start = tw_seconds();
        TW_TRY(run_once(self, call->stream));
        TW_TRY(tw_synchronize(call->device, call->stream));
        *seconds = fmin(*seconds, tw_seconds() - start);
    }
    return TW_OK;
}

static tw_status time_step(tuner *self, double *seconds) {
    if (needs_fresh_outputs(self->call)) return time_on_fresh_outputs(self, seconds);
    tw_device *device = self->call->device;
    return device->ops->time ? device->ops->time(device, run_once, self, seconds)
                             : time_on_host(self, seconds);
}

static tw_status check_and_time(tuner *self, double *seconds) {
    const tw_call *call = self->call;
    tw_bind_sample(&self->sample, 0);
    TW_TRY(tw_reset_outputs(&self->sample));
    for (int i = 0; i < self->plan->step_count; i++)
        TW_TRY(tw_run_step(&self->plan->steps[i], self->call, self->scratch, call->stream, i > 0));
    TW_TRY(tw_check_outputs(&self->sample));
    TW_TRY(time_step(self, seconds));
    if (*seconds >= self->contests[self->step].seconds) return TW_OK;
    /* Against noise, a candidate counts with the worse of two times, and the default with the better. */
    double again;
    TW_TRY(time_step(self, &again));
    *seconds = self->contests[self->step].default_seconds ? fmax(*seconds, again) : fmin(*seconds, again);
    return TW_OK;
}

static tw_status measure(tuner *self, double *seconds) {
    const tw_call *call = self->call;
    size_t size = 0;
    for (int i = 0; i < self->plan->step_count; i++)
        if (self->plan->steps[i].step->scratch_size > size) size = self->plan->steps[i].step->scratch_size;
    if (size > self->options.memory - self->sample.size)
        return tw_fail(TW_ERR_NO_MEMORY, "its %zu bytes of scratch are over the memory budget", size);
    TW_TRY(tw_allocate(call->device, call->stream, size, &self->scratch));
    const tw_status status = check_and_time(self, seconds);
    tw_release(call->device, call->stream, self->scratch);
    return status;
}

/* ---- Searching ---- */

static tw_status try_default(void *context) {
    tuner *self = context;
    contest *current = &self->contests[self->step];
    TW_TRY(measure(self, &self->trial.seconds));
    current->seconds = current->default_seconds = self->trial.seconds;
    return TW_OK;
}

static tw_status try_candidate(void *context) {
    tuner *self = context;
    tw_step **step = &self->plan->steps[self->step].step, *best = *step, *candidate;
    TW_TRY(tw_prepare_step(self->call, &best->problem, self->trial.blueprint, &candidate));
    *step = candidate;
    const tw_status status = measure(self, &self->trial.seconds);
    const bool wins =
        status == TW_OK && self->trial.seconds < (1 - LEAST_GAIN) * self->contests[self->step].seconds;
    if (wins) self->contests[self->step].seconds = self->trial.seconds;
    *step = wins ? candidate : best;
    best->device->ops->discard(wins ? best : candidate);
    return status;
}

static void report(tuner *self, tw_status status) {
    tw_trial *trial = &self->trial;
    char failure[512];
    snprintf(failure, sizeof failure, "%s", tw_last_error());
    trial->tried++;
    trial->failure = status == TW_OK ? NULL : failure;
    if (trial->failure) trial->seconds = 0;
    trial->best_seconds = trial->default_seconds = 0;
    for (int i = 0; i < self->plan->step_count; i++) {
        if (!self->contests[i].default_seconds) continue;
        trial->best_seconds += self->contests[i].seconds;
        trial->default_seconds += self->contests[i].default_seconds;
    }
    if (self->options.progress && !self->is_stopped)
        self->is_stopped = !self->options.progress(self->options.context, trial);
    trial->blueprint = trial->failure = NULL;
}

/* A candidate that fails is only reported. An interruption, or a failure of the default, ends the tuning. */
static tw_status hold_trial(tuner *self, int rank) {
    char *blueprint = tw_copy_line(tw_line(self->contests[self->step].candidates.data, rank));
    TW_TRY(tw_check_allocation(blueprint, "tuning"));
    self->trial.blueprint = blueprint;
    const tw_status status = tw_on_own_stack(rank == 0 ? try_default : try_candidate, self);
    const bool is_fatal = status == TW_ERR_INTERRUPTED || (rank == 0 && status != TW_OK);
    if (!is_fatal) report(self, status);
    free(blueprint);
    return is_fatal ? status : TW_OK;
}

/* The steps take turns, and so share the time. The default and a stored result are always tried. */
static tw_status search(tuner *self) {
    const int sure_ranks = self->stored.blueprint ? 2 : 1;
    for (int rank = 0; self->trial.tried < self->trial.count; rank++) {
        for (self->step = 0; self->step < self->plan->step_count; self->step++) {
            if (rank >= sure_ranks && (self->is_stopped || tw_seconds() > self->deadline)) return TW_OK;
            if (rank < self->contests[self->step].count) TW_TRY(hold_trial(self, rank));
        }
    }
    return TW_OK;
}

static bool has_line(const tw_text *text, const char *line, size_t length) {
    for (size_t at = 0; at < text->size; at += strcspn(text->data + at, "\n") + 1)
        if (strncmp(text->data + at, line, length) == 0 && text->data[at + length] == '\n') return true;
    return false;
}

static void enter(contest *current, const char *line) {
    const size_t length = strcspn(line, "\n");
    if (current->count > 0 && (length == 0 || has_line(&current->candidates, line, length))) return;
    tw_print(&current->candidates, "%.*s\n", (int)length, line);
    current->count++;
}

static tw_status list_candidates(tuner *self, int index, tw_text *lines) {
    const tw_step *step = self->plan->steps[index].step;
    contest *current = &self->contests[index];
    current->seconds = INFINITY;
    TW_TRY(step->device->ops->describe(step, TW_TOPIC_BLUEPRINT, lines));
    tw_print(lines, "\n");
    if (self->stored.blueprint) {
        const char *stored = tw_line(self->stored.blueprint, index);
        tw_print(lines, "%.*s\n", (int)strcspn(stored, "\n"), stored);
    }
    TW_TRY(step->device->ops->describe(step, TW_TOPIC_CANDIDATES, lines));
    TW_TRY(tw_text_status(lines));
    for (const char *line = lines->data; *line; line = tw_line(line, 1)) enter(current, line);
    self->trial.count += current->count;
    return tw_text_status(&current->candidates);
}

static tw_status set_up(void *context) {
    tuner *self = context;
    self->contests = calloc((size_t)self->plan->step_count, sizeof *self->contests);
    TW_TRY(tw_check_allocation(self->contests, "tuning"));
    for (int i = 0; i < self->plan->step_count; i++) {
        tw_text lines = {0};
        const tw_status status = list_candidates(self, i, &lines);
        free(lines.data);
        TW_TRY(status);
    }
    return tw_make_sample(self->call, self->plan, self->options.memory, &self->sample);
}

static tw_status store(const tuner *self) {
    char *blueprint;
    TW_TRY(tw_plan_describe(self->plan, TW_TOPIC_BLUEPRINT, &blueprint));
    const tw_status status =
        tw_store_tuned(self->call, blueprint, self->trial.best_seconds, self->trial.default_seconds);
    free(blueprint);
    if (status == TW_OK) tw_forget_plans();
    return status;
}

static tw_status tune(tuner *self) {
    const tw_call *call = self->call;
    if (call->blueprint && *call->blueprint)
        return tw_fail(TW_ERR_ARGUMENT, "blueprint is set; tuning chooses one, so leave it out");
    if (tw_is_capturing(call->device, call->stream))
        return tw_fail(TW_ERR_UNSUPPORTED, "the stream is capturing a graph; tune before the capture starts");
    const tw_key *key;
    TW_TRY(tw_key_of(self->call, &key));
    TW_TRY(tw_plan_make(self->call, key, "", &self->plan));
    if (self->plan->step_count == 0) return TW_OK;
    TW_TRY(tw_find_tuned(self->call, &self->stored));
    TW_TRY(tw_on_own_stack(set_up, self));
    TW_TRY(search(self));
    /* Nothing is stored if a candidate's fault has left the device unusable. */
    TW_TRY(tw_synchronize(call->device, call->stream));
    return store(self);
}

tw_status tw_tune_call(tw_call *call, const tw_tuning *tuning, tw_sizes sizes) {
    tuner self = {.call = call};
    tw_tuning *options = &self.options;
    if (tuning) TW_TRY(tw_adopt("tuning", tuning, sizes, TW_SIZE_TUNING, options, sizeof *options));
    if (!(options->seconds >= 0))
        return tw_fail(TW_ERR_ARGUMENT, "seconds is %g; it must be at least 0", options->seconds);
    if (options->memory == 0) options->memory = DEFAULT_MEMORY;
    self.deadline = tw_seconds() + (options->seconds > 0 ? options->seconds : DEFAULT_SECONDS);
    const tw_status status = tune(&self);
    tw_free_sample(&self.sample);
    for (int i = 0; self.contests && i < self.plan->step_count; i++) free(self.contests[i].candidates.data);
    free(self.contests);
    free(self.stored.file.data);
    tw_plan_destroy(self.plan);
    return status;
}
