/* The commands that run or explain a call. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "call.h"
#include "npy.h"

/* An array that has no values yet is a result. */
static bool put_on_device(tw_device *device, array *x) {
    const bool has_values = x->host;
    if (!has_values && !allocate_host(x, "the result")) return false;
    if (strcmp(tw_device_name(device), "cpu") == 0) {
        x->tensor.data = x->host;
        return true;
    }
    return SUCCEEDS(tw_allocate(device, NULL, x->size, &x->tensor.data)) &&
           (!has_values || SUCCEEDS(tw_upload(device, NULL, x->tensor.data, 0, x->host, x->size)));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static bool make_plan(const call *c, tw_plan **plan) {
    return SUCCEEDS(c->is_product ? tw_plan_create(&c->args, plan)
                                  : tw_rows_plan_create(c->function, &c->rows, plan));
}

static bool repeat(const tw_plan *plan, const call *c, long times) {
    for (long i = 0; i < times; i++)
        if (!SUCCEEDS(c->is_product ? tw_plan_run(plan, &c->args)
                                    : tw_rows_plan_run(c->function, plan, &c->rows)))
            return false;
    return SUCCEEDS(tw_synchronize(c->device, NULL));
}

static double elements(const tw_tensor *tensor, int first_axis) {
    double count = 1;
    for (int i = first_axis; i < tensor->rank; i++) count *= (double)tensor->shape[i];
    return count;
}

/* In a convolution, each element on the side of w's first axis meets all the rest of w. */
static double multiply_adds(const tw_args *args) {
    if (!args->conv) return elements(args->out, 0) * elements(args->a, args->a->rank - 1);
    if (args->conv->pass == TW_CONV_BACKWARD_WEIGHT) return elements(args->b, 0) * elements(args->out, 1);
    return elements(args->conv->pass == TW_CONV_FORWARD ? args->out : args->a, 0) * elements(args->b, 1);
}

static bool print_time(const tw_plan *plan, const call *c, FILE *to) {
    const double long_enough = 0.2;
    for (long runs = 1;; runs *= 2) {
        const double start = now();
        if (!repeat(plan, c, runs)) return false;
        const double seconds = now() - start, each = seconds / (double)runs;
        if (seconds < long_enough) continue;
        fprintf(to, "%.2f us", each * 1e6);
        if (c->is_product) fprintf(to, ", %.1f GFLOP/s", 2e-9 * multiply_adds(&c->args) / each);
        fprintf(to, " on %s (the mean of %ld runs, without copies)\n", tw_device_name(c->device), runs);
        return true;
    }
}

static bool is_standard_output(const char *path) {
    struct stat named, standard;
    return path && stat(path, &named) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
           named.st_dev == standard.st_dev && named.st_ino == standard.st_ino;
}

static bool save(tw_device *device, const array *out, const char *path) {
    return !path || ((out->tensor.data == out->host ||
                      SUCCEEDS(tw_download(device, NULL, out->host, out->tensor.data, 0, out->size))) &&
                     npy_save(path, out));
}

static bool run_plan(const options *given, call *c, const tw_plan *plan) {
    for (array *x = c->arrays; x < c->arrays + COUNT(c->arrays); x++)
        if ((x->tensor.type || x->tensor.format) && !put_on_device(c->device, x)) return false;
    const bool prints_result = is_standard_output(given->output) || is_standard_output(given->output2);
    return repeat(plan, c, 1) && (!given->time || print_time(plan, c, prints_result ? stderr : stdout)) &&
           save(c->device, &c->arrays[OUT], given->output) &&
           save(c->device, &c->arrays[OUT2], given->output2);
}

bool run_call(const options *given, call *c) {
    tw_plan *plan;
    const bool ok = make_plan(c, &plan) && run_plan(given, c, plan);
    tw_plan_destroy(plan);
    return ok;
}

bool explain_call(const options *given, call *c) {
    static const char *const topics[] = {"blueprint", "explanation", "candidates", "source", "log", NULL};
    int topic = TW_TOPIC_EXPLANATION;
    tw_plan *plan = NULL;
    char *text = NULL;
    const bool ok = read_choice("--show", given->show, topics, &topic) && make_plan(c, &plan) &&
                    SUCCEEDS(tw_plan_describe(plan, (tw_topic)topic, &text));
    if (ok) fputs(text, stdout);
    free(text);
    tw_plan_destroy(plan);
    return ok;
}
