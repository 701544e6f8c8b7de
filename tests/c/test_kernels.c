/* Users' kernels on the CPU and their tuning: what Python cannot reach, and what the sanitizers should see.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "cache_folder.h"
#include "tensors.h"

/* One plane of each block shuffles, so the threads before it are a plain loop. In some blocks all then meet.
 */
static const char SOURCE[] = "FN void f(SHARED u8 *shared, scalar absent, tensor y, tensor count) {\n"
                             "    int value = block_id(0) * THREADS + thread_id();\n"
                             "    if (thread_id() == scalar_i64(absent)) return;\n"
                             "    if (plane_id() == block_id(0) % 4) value = shuffle(value, lane_id() ^ 1);\n"
                             "    if (block_id(0) % 8 > 3) value += block_sum(1) - THREADS;\n"
                             "    store_i64(y, block_id(0) * THREADS + thread_id(), value);\n"
                             "    atomic_add_u32((GLOBAL u32 *)count.data, 1);\n"
                             "}";
enum { THREADS = 100, BLOCKS = 24 };

typedef struct outputs {
    int32_t y[BLOCKS * THREADS];
    uint32_t count;
} outputs;

static tw_status launch(outputs *to, int absent, const tw_tuning *tuning) {
    *to = (outputs){0};
    const tw_input written[] = {{"y", &(tw_tensor){to->y, TW_I32, SHAPE(BLOCKS * THREADS)}},
                                {"count", &(tw_tensor){&to->count, TW_U32}}};
    const tw_alternative others[] = {{.threads = THREADS, .blocks = {BLOCKS - 1}},
                                     {.threads = 2000, .blocks = {1}},
                                     {.threads = THREADS, .blocks = {BLOCKS}}};
    const tw_kernel_args args = {SOURCE,
                                 "f",
                                 .inputs = &(tw_input){"absent", .scalar = tw_i64(absent)},
                                 .input_count = 1,
                                 .outputs = written,
                                 .output_count = 2,
                                 .threads = THREADS,
                                 .blocks = {BLOCKS},
                                 .alternatives = others,
                                 .alternative_count = TW_COUNT(others)};
    return tuning ? tw_kernel_tune(&args, tuning) : tw_kernel(&args);
}

static bool works(void) {
    outputs made;
    bool is_right = launch(&made, -1, NULL) == TW_OK && made.count == BLOCKS * THREADS;
    for (int i = 0; i < BLOCKS * THREADS; i++)
        is_right &= made.y[i] == (i ^ (i % THREADS / 32 == i / THREADS % 4));
    return is_right;
}

static void a_fault_leaves_the_threads_fit_for_more(void **state) {
    (void)state;
    outputs made;
    for (int threads = 1; threads <= 3; threads += 2) {
        assert_ok(tw_set_threads(threads, NULL, NULL));
        for (int absent = 0; absent < THREADS; absent += 11) {
            assert_fails(launch(&made, absent, NULL), TW_ERR_DEVICE, "has returned");
            assert_true(works());
        }
    }
}

static void *work_often(void *wrong) {
    for (int i = 0; i < 20; i++) *(atomic_int *)wrong += !works();
    return NULL;
}

/* Each caller ends, and its stacks must go with it. */
static void callers_launch_side_by_side(void **state) {
    (void)state;
    pthread_t callers[4];
    atomic_int wrong = 0;
    assert_ok(tw_set_threads(3, NULL, NULL));
    for (int i = 0; i < 4; i++) assert_int_equal(pthread_create(&callers[i], NULL, work_often, &wrong), 0);
    for (int i = 0; i < 4; i++) pthread_join(callers[i], NULL);
    assert_int_equal(wrong, 0);
}

static bool check_trial(void *tried, const tw_trial *trial) {
    static const char *const failures[] = {NULL, "wrong result: y holds 0", "threads is 2000", NULL};
    const char *wanted = failures[trial->tried - 1];
    assert_true(wanted ? trial->failure && strstr(trial->failure, wanted) : !trial->failure);
    *(int *)tried = trial->tried;
    return true;
}

static void tuning_passes_over_bad_candidates_and_writes_no_output(void **state) {
    (void)state;
    outputs made;
    int tried = 0;
    assert_ok(launch(&made, -1, &(tw_tuning){.progress = check_trial, .context = &tried}));
    assert_int_equal(tried, 4);
    assert_memory_equal(&made, &(outputs){0}, sizeof made);
    assert_true(works());
}

static void bad_alternatives_are_refused(void **state) {
    (void)state;
    float y;
    tw_kernel_args args = {
        "", "f", .outputs = &(tw_input){"y", F32(&y)}, .output_count = 1, .threads = 1, .blocks = {1}};
    args.alternative_count = 1;
    assert_fails(tw_kernel(&args), TW_ERR_ARGUMENT, "alternatives is NULL");
    args.alternatives = &(tw_alternative){.constant_count = 1};
    assert_fails(tw_kernel(&args), TW_ERR_ARGUMENT, "constants is NULL");
    args.alternatives = &(tw_alternative){.blocks = {1, 2}};
    assert_fails(tw_kernel_tune(&args, NULL), TW_ERR_ARGUMENT, "blocks[1] is 2, and block_axes is 0");
    args.alternative_count = -1;
    assert_fails(tw_kernel(&args), TW_ERR_ARGUMENT, "alternative_count is -1");
    assert_fails(tw_kernel_tune(NULL, NULL), TW_ERR_ARGUMENT, "args is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {IN_FOLDER(callers_launch_side_by_side),
                                       IN_FOLDER(a_fault_leaves_the_threads_fit_for_more),
                                       IN_FOLDER(tuning_passes_over_bad_candidates_and_writes_no_output),
                                       IN_FOLDER(bad_alternatives_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
