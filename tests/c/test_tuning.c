/* The tuner and its stored results, on a device whose candidates' speeds and faults are known. */
#include <signal.h>
#ifndef _WIN32
#include <sys/resource.h>
#endif

#include "cache_folder.h"
#include "core/digest.h"
#include "plan/plan.h"
#include "tensors.h"

static const int64_t a_shape[] = {9, 40}, b_shape[] = {40, 7}, out_shape[] = {9, 7};
static const tw_tensor a = {NULL, TW_F32, 2, .shape = a_shape}, b = {NULL, TW_F32, 2, .shape = b_shape},
                       out = {NULL, TW_F32, 2, .shape = out_shape};
static const tw_args product = {.a = &a, .b = &b, .out = &out, .device = &plain_device};

static char trials[4096];

static bool note_trial(void *limit, const tw_trial *trial) {
    if (trial->tried == 1) trials[0] = 0;
    const size_t used = strlen(trials);
    snprintf(trials + used, sizeof trials - used, "%d/%d %s %g %g %.12s;", trial->tried, trial->count,
             trial->blueprint, trial->seconds, trial->best_seconds, trial->failure ? trial->failure : "ok");
    return !limit || trial->tried < *(int *)limit;
}

static tw_status tune(const tw_args *args, const char *candidates, tw_tuning tuning) {
    plain.candidates = candidates;
    tuning.progress = note_trial;
    const tw_status status = tw_tune(args, &tuning);
    assert_int_equal(plain.live_buffers, 0);
    return status;
}

static void assert_plans_with(const tw_args *args, const char *blueprint) {
    tw_plan *plan;
    char *text;
    assert_ok(tw_plan_create(args, &plan));
    assert_ok(tw_plan_describe(plan, TW_TOPIC_BLUEPRINT, &text));
    assert_string_equal(text, blueprint);
    free(text);
    tw_plan_destroy(plan);
}

static void assert_listing_says(const char *words) {
    char *text;
    assert_ok(tw_cache_describe(&text));
    if (!strstr(text, words)) fail_msg("\"%s\" is not in \"%s\"", words, text);
    free(text);
}

static tw_status note_path(void *to, const char *path, const tw_file_info *info) {
    (void)info;
    snprintf(to, TW_MAX_PATH, "%s", path);
    return TW_OK;
}

static void the_fastest_right_candidate_wins(void **state) {
    (void)state;
    assert_plans_with(&product, "default\n");
    assert_ok(tune(&product, "default\nwrong\nfast\nlazy\nrefused\nslow\n", (tw_tuning){0}));
    assert_string_equal(trials, "1/6 default 4 4 ok;2/6 wrong 0 4 wrong result;3/6 fast 2 2 ok;"
                                "4/6 lazy 0 2 wrong result;5/6 refused 0 2 refused;6/6 slow 8 2 ok;");
    assert_plans_with(&product, "fast\n");
    assert_listing_says("call matmul; a f32 [9, 40] strides [40, 1];");

    tw_args other = product;
    other.blueprint = "slow";
    assert_plans_with(&other, "slow\n");
    other = product;
    other.batch_invariant = true;
    assert_plans_with(&other, "default\n");

    assert_ok(tw_cache_clear(TW_CACHE_KERNELS));
    assert_plans_with(&product, "fast\n");
    assert_ok(tw_cache_clear(TW_CACHE_TUNING));
    assert_plans_with(&product, "default\n");
}

static void the_default_stays_if_nothing_else_works(void **state) {
    (void)state;
    assert_ok(tune(&product, "wrong\nrefused\n", (tw_tuning){0}));
    assert_plans_with(&product, "default\n");
}

static void the_callers_memory_is_left_alone(void **state) {
    (void)state;
    float x[9 * 40] = {0}, y[9 * 7] = {1, 2, 3}, before[9 * 7] = {1, 2, 3};
    tw_args args = product;
    args.a = F32(x, SHAPE(9, 40));
    args.c = args.out = F32(y, SHAPE(9, 7), .strides = LIST(-7, 1), .offset = sizeof(float[8][7]));
    assert_ok(tune(&args, "wrong\nlazy\nfast\n", (tw_tuning){0}));
    assert_plans_with(&args, "fast\n");
    assert_memory_equal(y, before, sizeof y);
}

static void budgets_are_kept(void **state) {
    (void)state;
    assert_fails(tune(&product, "fast\n", (tw_tuning){.memory = 1000}), TW_ERR_NO_MEMORY,
                 "its budget is 1000");
    assert_ok(tune(&product, "fast\n", (tw_tuning){.seconds = 1e-9}));
    assert_string_equal(trials, "1/2 default 4 4 ok;");
    assert_ok(tune(&product, "slow\nfast\n", (tw_tuning){.context = &(int){2}}));
    assert_plans_with(&product, "default\n");
    assert_ok(tune(&product, "hungry\nfast\n", (tw_tuning){.memory = HUNGRY_SCRATCH}));
    assert_plans_with(&product, "fast\n");
    assert_ok(tune(&product, "hungry\nfast\n", (tw_tuning){.memory = 2 * HUNGRY_SCRATCH}));
    assert_plans_with(&product, "hungry\n");
    /* A hurried search does not undo a thorough one. */
    assert_ok(tune(&product, "slow\nfast\n", (tw_tuning){.seconds = 1e-9}));
    assert_plans_with(&product, "hungry\n");
}

static void each_phase_of_a_convolution_is_tuned(void **state) {
    (void)state;
    const tw_args args = {F32(NULL, SHAPE(1, 8, 5)), F32(NULL, SHAPE(8, 2, 3)), F32(NULL, SHAPE(1, 2, 11)),
                          &(tw_convolution){TW_CONV_TRANSPOSED, .stride = LIST(2)}, .device = &plain_device};
    assert_ok(tune(&args, "lazy\nfast\n", (tw_tuning){0}));
    assert_plans_with(&args, "fast\nfast\n");
}

static void bad_requests_are_refused(void **state) {
    (void)state;
    assert_fails(tune(&product, "", (tw_tuning){.seconds = NAN}), TW_ERR_ARGUMENT, "seconds is");
    tw_args args = product;
    args.blueprint = "fast";
    assert_fails(tune(&args, "", (tw_tuning){0}), TW_ERR_ARGUMENT, "blueprint is set");
    plain.is_capturing = true;
    plain.runs = 0;
    const tw_status status = tune(&product, "", (tw_tuning){0});
    plain.is_capturing = false;
    assert_fails(status, TW_ERR_UNSUPPORTED, "capturing");
    assert_int_equal(plain.runs, 0);
    assert_fails(tw_cache_clear((tw_cache_contents)0), TW_ERR_ARGUMENT, "contents is 0");
}

static void assert_reported_and_kept(const char *path, const char *bytes, size_t size) {
    assert_ok(tw_publish_file(path, bytes, size));
    tw_forget_plans();
    assert_plans_with(&product, "default\n");
    assert_fails(tune(&product, "fast\n", (tw_tuning){0}), TW_ERR_FILE, path);
    assert_listing_says(path);
    tw_file_info info;
    assert_true(tw_examine_file(path, true, &info));
    assert_int_equal(info.size, size);
}

static void a_damaged_file_is_named_and_harms_no_other(void **state) {
    (void)state;
    char path[TW_MAX_PATH];
    tw_text file = {0};
    assert_ok(tune(&product, "fast\n", (tw_tuning){0}));
    assert_ok(tw_visit_cache(TW_TUNING_SUFFIX, note_path, path));
    assert_ok(tw_read_file(path, &file));
    tw_args other = product;
    other.precision = TW_PRECISION_TF32;
    assert_ok(tune(&other, "fast\n", (tw_tuning){0}));
    for (size_t at = 0; at < file.size; at++) {
        assert_reported_and_kept(path, file.data, at);
        file.data[at] ^= 1;
        assert_reported_and_kept(path, file.data, file.size);
        file.data[at] ^= 1;
    }
    assert_plans_with(&other, "fast\n");
    free(file.data);
}

/* What every later release must read: the name and the bytes are spelt out. */
#define SUBJECT                                                                                              \
    "device a device for tests\n"                                                                            \
    "call matmul; a f32 [9, 40] strides [40, 1]; b f32 [40, 7] strides [7, 1]; out f32 [9, 7] strides [7, 1]"
static const char format_1_name[] = "71b071ab0aa9cb5f03669a3a13372df1.tuning";
static const char format_1[] = "tilewright tuning 1\n" SUBJECT "\ntime 2 ns, untuned 4 ns\nfast\n"
                               "83721df77598894781ee337892bd739b\n";

static void put_result(const char *contents) {
    char path[TW_MAX_PATH], file[1024];
    const size_t size = (size_t)snprintf(file, sizeof file, "%s", contents);
    tw_write_digest(tw_mix(0, file, size), file + size);
    file[size + TW_DIGEST_DIGITS] = '\n';
    assert_ok(tw_cache_path(format_1_name, path));
    assert_ok(tw_publish_file(path, file, size + TW_DIGEST_DIGITS + 1));
    tw_forget_plans();
}

static void other_releases_results_do_no_harm(void **state) {
    (void)state;
    char path[TW_MAX_PATH];
    assert_ok(tw_cache_path(format_1_name, path));
    assert_ok(tw_publish_file(path, format_1, strlen(format_1)));
    assert_plans_with(&product, "fast\n");

    put_result("tilewright tuning 2\nanything\n");
    assert_plans_with(&product, "default\n");
    assert_fails(tune(&product, "fast\n", (tw_tuning){0}), TW_ERR_FILE, "a release later than");
    put_result("tilewright tuning 1\n" SUBJECT "\ntime 2 ns, untuned 4 ns\nfast\nfast\n");
    assert_plans_with(&product, "default\n");
    put_result("tilewright tuning 1\n" SUBJECT "\ntime 2 ns, untuned 4 ns\nrefused\n");
    assert_plans_with(&product, "default\n");
    assert_ok(tune(&product, "fast\n", (tw_tuning){0}));
    assert_plans_with(&product, "fast\n");
}

#ifndef _WIN32 /* which cannot limit a file's size */
static void a_failed_write_keeps_the_earlier_result(void **state) {
    (void)state;
    assert_ok(tune(&product, "fast\n", (tw_tuning){0}));
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){50, usual.rlim_max});
    const tw_status status = tune(&product, "hungry\n", (tw_tuning){0});
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_fails(status, TW_ERR_FILE, "cannot write");
    tw_forget_plans();
    assert_plans_with(&product, "fast\n");
}
#endif

static void clearing_spares_the_users_own_files(void **state) {
    (void)state;
    char path[TW_MAX_PATH];
    assert_ok(tw_cache_path("piano.tuning", path));
    assert_ok(tw_publish_file(path, "A = 440", 7));
    assert_ok(tw_cache_clear(TW_CACHE_ALL));
    assert_int_equal(unlink(path), 0);
}

static void the_cpu_tunes_and_follows_its_result(void **state) {
    (void)state;
    tw_args args = product;
    args.device = NULL;
    assert_ok(tune(&args, "", (tw_tuning){.seconds = 0.2}));
    assert_null(strstr(trials, "wrong"));
    tw_plan *plan;
    assert_ok(tw_plan_create(&args, &plan));
    assert_true(plan->steps[0].step->is_tuned);
    tw_plan_destroy(plan);
}

static int weight_bytes[256]; /* how often each was seen */

static tw_status count_weight_bytes(const tw_step *step, const tw_binding *bindings, void *scratch,
                                    void *stream, bool is_later) {
    (void)step, (void)scratch, (void)stream, (void)is_later;
    const uint8_t *bytes = (uint8_t *)bindings[TW_B].address.buffer + bindings[TW_B].address.offset;
    for (int i = 0; i < 7 * 40; i++) weight_bytes[bytes[i]]++;
    return TW_OK;
}

static void candidates_are_checked_on_varied_and_finite_weights(void **state) {
    (void)state;
    tw_device_ops ops = plain_ops;
    ops.run = count_weight_bytes;
    tw_device device = {&ops, "counter", "a device that looks at its weights"};
    tw_tensor weights = {.rank = 2, .shape = b_shape, .format = "q8", .transposed = true};
    assert_ok(tw_quantized_size(&weights, &weights.size));
    plain.seconds = 1;
    assert_ok(tune(&(tw_args){.a = &a, .b = &weights, .out = &out, .device = &device}, "", (tw_tuning){0}));
    tw_forget_plans();
    for (int byte = 0; byte < 256; byte++) assert_int_equal(weight_bytes[byte] > 0, byte == 0 || byte == 64);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(the_fastest_right_candidate_wins),
        IN_FOLDER(the_default_stays_if_nothing_else_works),
        IN_FOLDER(the_callers_memory_is_left_alone),
        IN_FOLDER(budgets_are_kept),
        IN_FOLDER(each_phase_of_a_convolution_is_tuned),
        IN_FOLDER(candidates_are_checked_on_varied_and_finite_weights),
        IN_FOLDER(bad_requests_are_refused),
        IN_FOLDER(a_damaged_file_is_named_and_harms_no_other),
        IN_FOLDER(other_releases_results_do_no_harm),
        IN_FOLDER(clearing_spares_the_users_own_files),
        IN_FOLDER(the_cpu_tunes_and_follows_its_result),
#ifndef _WIN32
        IN_FOLDER(a_failed_write_keeps_the_earlier_result),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
