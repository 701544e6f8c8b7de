/* The CPU's threads, and what must not depend on them. */
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifndef _WIN32
#include <sys/wait.h>
#endif

#include <cmocka.h>

#include "cpu/isa/isa.h"
#include "cpu/threads/cores.h"
#include "cpu/threads/tasks.h"

enum { ELEMENTS = 1 << 20 };
static float left[ELEMENTS], right[ELEMENTS];

typedef struct shape {
    int64_t batches, m, n, k;
    bool b_in_columns;
} shape;

static const shape square = {1, 200, 200, 200, false};

static size_t bytes_of(shape s) { return (size_t)(s.batches * s.m * s.n) * sizeof(float); }

/* NULL after a failure. */
static float *multiply(shape s) {
    float *result = malloc(bytes_of(s));
    const int64_t in_columns[] = {s.k * s.n, 1, s.k};
    const tw_tensor a = {.data = left, .type = TW_F32, .rank = 3, .shape = (int64_t[]){s.batches, s.m, s.k}};
    const tw_tensor b = {.data = right,
                         .type = TW_F32,
                         .rank = 3,
                         .shape = (int64_t[]){s.batches, s.k, s.n},
                         .strides = s.b_in_columns ? in_columns : NULL};
    const tw_tensor out = {
        .data = result, .type = TW_F32, .rank = 3, .shape = (int64_t[]){s.batches, s.m, s.n}};
    if (tw_matmul(&(tw_args){.a = &a, .b = &b, .out = &out}) == TW_OK) return result;
    free(result);
    return NULL;
}

static bool gives(shape s, const float *wanted) {
    float *got = multiply(s);
    const bool same = got && wanted && memcmp(got, wanted, bytes_of(s)) == 0;
    free(got);
    return same;
}

static float *on_one_thread(shape s) {
    tw_set_threads(1, NULL, NULL);
    return multiply(s);
}

static void bits_do_not_depend_on_the_thread_count(void **state) {
    static const shape shapes[] = {{1, 301, 290, 700, false}, {1, 190, 500, 530, true},
                                   {1, 1, 1000, 1000, false}, {1, 1, 1000, 1000, true},
                                   {1, 8, 900, 1100, true},   {1, 24, 24, 40000, false},
                                   {900, 12, 12, 12, false},  {1, 3000, 2, 300, false}};
    (void)state;
    for (size_t i = 0; i < TW_COUNT(shapes); i++) {
        float *wanted = on_one_thread(shapes[i]);
        for (const int *count = (const int[]){2, 3, 16, 40, 0}; *count; count++) {
            tw_set_threads(*count, NULL, NULL);
            if (!gives(shapes[i], wanted)) fail_msg("shape %zu differs on %d threads", i, *count);
        }
        free(wanted);
    }
}

/* Slices of k stay on any number of threads, so their partial sums must not go out to memory. */
static void partial_sums_fit_the_caches(void **state) {
    (void)state;
    for (int64_t side = 256; side <= 2048; side *= 2) {
        const tw_tensor b = {.type = TW_F32, .rank = 2, .shape = (int64_t[]){side, side}}, out = b;
        tw_tensor a = b;
        a.strides = (int64_t[]){1, side};
        tw_plan *plan;
        assert_int_equal(tw_plan_create(&(tw_args){.a = &a, .b = &b, .out = &out}, &plan), TW_OK);
        assert_in_range(tw_plan_scratch_size(plan), 0, 8 * tw_cache_size(2));
        tw_plan_destroy(plan);
    }
}

static pthread_t caller;

/* Each task waits for all the others to start, so this ends only if there are that many threads. */
static void meet(const void *context, int64_t index, char *workspace) {
    atomic_int *missing = (atomic_int *)context;
    (void)index, (void)workspace;
    if (fegetround() == FE_UPWARD) --missing[1];
    for (--missing[0]; missing[0] > 0;) sched_yield();
}

/* How many of them did not round upward. */
static int gather(int threads) {
    atomic_int missing[2] = {threads, threads};
    tw_set_threads(threads, NULL, NULL);
    return tw_run_tasks(threads, threads, meet, missing) == TW_OK ? missing[1] : -1;
}

static void helpers_take_the_callers_rounding_mode(void **state) {
    (void)state;
    assert_int_equal(gather(4), 4);
    fesetround(FE_UPWARD);
    const int others = gather(4);
    fesetround(FE_TONEAREST);
    assert_int_equal(others, 0);
    assert_int_equal(gather(4), 4);
}

static double processor_seconds(void) {
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
}

static void overflow_on_the_caller(const void *missing, int64_t index, char *workspace) {
    volatile float large = 1e30F;
    meet(missing, index, workspace);
    if (pthread_equal(pthread_self(), caller)) large *= large;
}

static void the_caller_keeps_the_flags_of_its_own_tasks(void **state) {
    (void)state;
    atomic_int missing[2] = {2, 2};
    caller = pthread_self();
    tw_set_threads(2, NULL, NULL);
    feclearexcept(FE_ALL_EXCEPT);
    assert_int_equal(tw_run_tasks(2, 2, overflow_on_the_caller, missing), TW_OK);
    assert_true(fetestexcept(FE_OVERFLOW));
}

static void idle_threads_sleep_and_wake(void **state) {
    (void)state;
    gather(4);
    usleep(200000);
    const double before = processor_seconds();
    usleep(200000);
    assert_true(processor_seconds() - before <= 0.02);
    assert_int_equal(gather(4), 4);
}

#ifndef _WIN32 /* which has no fork() */
static void both_sides_of_a_fork_have_threads(void **state) {
    (void)state;
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
    print_message("ThreadSanitizer cannot start threads after a fork\n");
    skip();
#endif
#endif
    float *wanted = on_one_thread(square);
    gather(3);
    const pid_t child = fork();
    const bool works = gather(3) == 3 && gives(square, wanted);
    if (child == 0) _exit(!works);
    int status = -1;
    waitpid(child, &status, 0);
    free(wanted);
    assert_true(works);
    assert_int_equal(status, 0);
}
#endif

static void *call_often(void *wanted) {
    for (int i = 0; i < 20; i++)
        if (!gives(square, wanted)) return NULL;
    return wanted;
}

static void callers_share_the_pool(void **state) {
    (void)state;
    float *wanted = on_one_thread(square);
    pthread_t callers[4];
    tw_set_threads(3, NULL, NULL);
    for (size_t i = 0; i < TW_COUNT(callers); i++)
        assert_int_equal(pthread_create(&callers[i], NULL, call_often, wanted), 0);
    for (size_t i = 0; i < TW_COUNT(callers); i++) {
        void *result;
        pthread_join(callers[i], &result);
        assert_non_null(result);
    }
    free(wanted);
}

static void backwards(void *pool, int count, void (*task)(void *context, int index), void *context) {
    *(int *)pool = count;
    while (count > 0) task(context, --count);
}

static void the_callers_parallel_for_is_used(void **state) {
    (void)state;
    float *wanted = on_one_thread(square);
    int asked = 0;
    assert_int_equal(tw_set_threads(5, backwards, &asked), TW_OK);
    assert_int_equal(tw_set_threads(-1, NULL, NULL), TW_ERR_ARGUMENT);
    assert_int_equal(tw_thread_count(), 5);
    assert_true(gives(square, wanted));
    assert_in_range(asked, 2, 5);
    tw_set_threads(0, NULL, NULL);
    free(wanted);
}

static atomic_bool helper_has_begun;

static bool stop_once_helped(void) {
    assert_true(pthread_equal(pthread_self(), caller));
    return helper_has_begun;
}

static void never_end_on_a_helper(const void *context, int64_t index, char *workspace) {
    (void)context, (void)index;
    if (pthread_equal(pthread_self(), caller)) {
        while (!helper_has_begun) sched_yield();
    } else {
        for (helper_has_begun = true; !tw_must_stop(workspace, 1 << 16, NULL);) sched_yield();
    }
}

static void a_caller_that_only_waits_can_be_interrupted(void **state) {
    (void)state;
    caller = pthread_self();
    tw_set_threads(2, NULL, NULL);
    tw_set_interrupt(stop_once_helped);
    const tw_status status = tw_run_tasks(2, 2, never_end_on_a_helper, NULL);
    tw_set_interrupt(NULL);
    assert_int_equal(status, TW_ERR_INTERRUPTED);
    assert_int_equal(gather(2), 2);
}

static const char *callers_frame;
static float *nested_result;

static bool multiply_meanwhile(void) {
    const char *frame = __builtin_frame_address(0);
    tw_set_interrupt(NULL);
    assert_in_range(callers_frame - frame, 0, 256 << 10);
    nested_result = multiply(square);
    return false;
}

static void the_check_runs_on_the_callers_stack_and_may_multiply(void **state) {
    (void)state;
    const shape large = {1, 500, 500, 500, false};
    float *wanted = on_one_thread(large);
    callers_frame = __builtin_frame_address(0);
    tw_set_interrupt(multiply_meanwhile);
    while (!nested_result) assert_true(gives(large, wanted));
    assert_true(gives(square, nested_result));
    free(wanted), free(nested_result);
}

static void the_default_follows_the_variable(void **state) {
    (void)state;
    int threads;
    setenv("TILEWRIGHT_NUM_THREADS", "7", 1);
    assert_int_equal(tw_default_threads(&threads), TW_OK);
    assert_int_equal(threads, 7);
    setenv("TILEWRIGHT_NUM_THREADS", "7x", 1);
    assert_int_equal(tw_default_threads(&threads), TW_ERR_ARGUMENT);
    setenv("TILEWRIGHT_NUM_THREADS", "", 1);
    assert_int_equal(tw_default_threads(&threads), TW_OK);
    assert_in_range(threads, 1, sysconf(_SC_NPROCESSORS_ONLN));
}

int main(void) {
    uint32_t seed = 1;
    for (int i = 0; i < 2 * ELEMENTS; i++) {
        seed = seed * 1664525 + 1013904223;
        (i % 2 ? left : right)[i / 2] = (float)seed / 4e9F - 0.5F;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bits_do_not_depend_on_the_thread_count),
        cmocka_unit_test(partial_sums_fit_the_caches),
        cmocka_unit_test(helpers_take_the_callers_rounding_mode),
        cmocka_unit_test(the_caller_keeps_the_flags_of_its_own_tasks),
        cmocka_unit_test(idle_threads_sleep_and_wake),
        cmocka_unit_test(callers_share_the_pool),
        cmocka_unit_test(the_callers_parallel_for_is_used),
        cmocka_unit_test(a_caller_that_only_waits_can_be_interrupted),
        cmocka_unit_test(the_check_runs_on_the_callers_stack_and_may_multiply),
        cmocka_unit_test(the_default_follows_the_variable),
#ifndef _WIN32
        cmocka_unit_test(both_sides_of_a_fork_have_threads),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
