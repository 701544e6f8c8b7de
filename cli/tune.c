/* The command tune, and its progress bar. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "call.h"

static volatile sig_atomic_t interrupted;

/* The first Ctrl-C ends the search and keeps the best so far. A second ends the program. */
static void interrupt(int number) {
    interrupted = 1;
    signal(number, SIG_DFL);
}

static bool show_trial(void *context, const tw_trial *trial) {
    static const char full[] = "##############################";
    const int width = sizeof full - 1;
    *(tw_trial *)context = *trial;
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r[%-*.*s] %d/%d, best %.2f us\033[K", width, width * trial->tried / trial->count,
                full, trial->tried, trial->count, trial->best_seconds * 1e6);
    return !interrupted;
}

bool tune_call(const options *given, call *c) {
    tw_trial last = {0};
    tw_tuning tuning = {.progress = show_trial, .context = &last};
    char *end = NULL;
    if (given->seconds) tuning.seconds = strtod(given->seconds, &end);
    if (end && (*end || !(tuning.seconds > 0)))
        return FAIL("--seconds is '%s'; it must be a number above 0", given->seconds);

    signal(SIGINT, interrupt);
    const tw_status status =
        c->is_product ? tw_tune(&c->args, &tuning) : tw_rows_tune(c->function, &c->rows, &tuning);
    if (last.tried && isatty(STDERR_FILENO)) fputc('\n', stderr);
    if (!SUCCEEDS(status)) return false;
    printf("%.2f us tuned, %.2f us untuned, after %d of %d trials\n", last.best_seconds * 1e6,
           last.default_seconds * 1e6, last.tried, last.count);
    return explain_call(&(options){.show = "blueprint"}, c);
}
