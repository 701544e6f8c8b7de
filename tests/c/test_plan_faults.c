/* Allocations that fail, and a plan cache under strain. The linker sends the library's allocations here. */
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#ifdef _WIN32
#define malloc_usable_size(memory) ((memory) ? _msize(memory) : 0)
#else
#include <sys/wait.h>
#endif

#include "cache_folder.h"
#include "core/interrupt.h"
#include "core/stack.h"
#include "plan/plan.h"
#include "tensors.h"

static atomic_long countdown; /* the allocation that takes it from 1 to 0 fails */
static atomic_long live_bytes;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
void __real_free(void *memory);

static bool fails(void) { return countdown > 0 && countdown-- == 1; }

static void *counted(void *memory) {
    live_bytes += (long)malloc_usable_size(memory);
    return memory;
}

void *__wrap_malloc(size_t size) { return fails() ? NULL : counted(__real_malloc(size)); }
void *__wrap_calloc(size_t count, size_t size) {
    return fails() ? NULL : counted(__real_calloc(count, size));
}

#ifndef _WIN32
int __real_posix_memalign(void **memory, size_t alignment, size_t size);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    const int error = fails() ? ENOMEM : __real_posix_memalign(memory, alignment, size);
    if (!error) counted(*memory);
    return error;
}
#endif

void *__wrap_realloc(void *old, size_t size) {
    if (fails()) return NULL;
    live_bytes -= (long)malloc_usable_size(old);
    return counted(__real_realloc(old, size));
}

void __wrap_free(void *memory) {
    live_bytes -= (long)malloc_usable_size(memory);
    __real_free(memory);
}

/* ---- Failing the Nth allocation ---- */

enum { COUNT = 1 << 15, UNTOUCHED = -7 };
static float ones[COUNT], result[COUNT];

typedef struct scene {
    tw_status (*call)(const tw_args *args);
    tw_args args;
    float first; /* of the result */
} scene;

static tw_status multiply(const tw_args *args) { return args->conv ? tw_conv(args) : tw_matmul(args); }

static tw_status tune_and_list(const tw_args *args) {
    char *text;
    plain.candidates = "hungry\nfast\n";
    TW_TRY(tw_tune(args, NULL));
    TW_TRY(tw_cache_describe(&text));
    free(text);
    return TW_OK;
}

/* Weights of ones go through each way to make them, and then multiply. Until then the result
 * is not written. */
static tw_status make_weights_and_multiply(const tw_args *args) {
    static _Alignas(16) uint8_t bytes[2][COUNT], codes[COUNT];
    static float values[2 * COUNT];
    memset(codes, 1, sizeof codes);
    tw_tensor rows = {bytes[0], SHAPE(64, 40), .format = "q8", .transposed = true}, tiles = rows;
    tiles.data = bytes[1], tiles.format = "codes=i8 group=128 order=tiles";
    TW_TRY(tw_quantized_size(&rows, &rows.size));
    TW_TRY(tw_quantized_size(&tiles, &tiles.size));
#define FROM(...) &(tw_quantize_args){.device = args->device, .host_memory = true, .from = __VA_ARGS__}
    TW_TRY(tw_quantize(FROM(args->b, .to = &tiles)));
    TW_TRY(tw_dequantize(FROM(&tiles, .to = F32(values, SHAPE(64, 40), .strides = LIST(44, 1)))));
    TW_TRY(tw_import(
        FROM(&(tw_tensor){codes, TW_U8, SHAPE(40, 64)}, .scales = F32(ones, SHAPE(40, 1)), .to = &rows)));
    tw_args product = *args;
    product.b = &rows;
    return tw_matmul(&product);
}

/* Each function of rows has its turn, and only the last writes the result. */
static tw_status work_on_rows(const tw_args *args) {
    static float sums[48][64], best[48], table[2][64];
    static int32_t ids[48];
    const tw_tensor *x = F32(sums, SHAPE(48, 64)), *picks = &(tw_tensor){ids, TW_I32, SHAPE(48, 1)};
    tw_type type;
    int rank;
    int64_t shape[TW_MAX_RANK];
#define WITH(...)                                                                                            \
    &(tw_rows_args) { .device = args->device, .host_memory = true, __VA_ARGS__ }
    const tw_rows_args *add =
        WITH(.expression = "a + sum(a)", .inputs = &(tw_input){"a", args->a}, 1, .out = x);
    TW_TRY(tw_rows_result(TW_EVALUATE, add, 0, &type, &rank, shape));
    TW_TRY(tw_evaluate(add));
    TW_TRY(tw_top_k(WITH(.x = x, .k = 1, .out = F32(best, SHAPE(48, 1)), .out2 = picks)));
    TW_TRY(
        tw_put(WITH(.table = F32(table, SHAPE(2, 64)), .indices = picks, .x = F32(sums, SHAPE(48, 1, 64)))));
    return tw_take(
        WITH(.table = F32(table, SHAPE(2, 64)), .indices = picks, .out = F32(result, SHAPE(48, 1, 64))));
}

/* The forward pass, and then the backward one, whose dv is the result. */
static tw_status attend(const tw_args *args) {
    static float y[16][8], lse[16], dq[16][8], dk[16][8];
#define HEAD(memory) F32(memory, SHAPE(1, 1, 16, 8))
    tw_attention_args call = {.q = HEAD(ones),
                              HEAD(ones),
                              HEAD(ones),
                              HEAD(y),
                              F32(lse, SHAPE(1, 1, 16)),
                              .score = "min(acc, 0)",
                              .mask = "col == row",
                              .device = args->device,
                              .host_memory = true};
    TW_TRY(tw_attention(&call));
    call.d_out = call.q, call.dq = HEAD(dq), call.dk = HEAD(dk), call.dv = HEAD(result);
    return tw_attention_backward(&call);
}

/* A kernel with a barrier and a quantized input is tuned, and then the winner is launched. */
static tw_status tune_and_launch(const tw_args *args) {
    static _Alignas(16) uint8_t bytes[34];
    static int32_t count;
    const tw_input inputs[] = {
        {"x", F32(ones, SHAPE(8))},
        {"w", &(tw_tensor){bytes, SHAPE(1, 32), .format = "q8_0", .size = sizeof bytes}}};
    const tw_input outputs[] = {{"y", F32(result, SHAPE(8))}, {"count", &(tw_tensor){&count, TW_I32}}};
    const tw_input *gain = &(tw_input){"GAIN", .scalar = tw_f32(0.5f)};
    const tw_kernel_args call = {
        "FN void f(SHARED u8 *shared, tensor x, quantized w, tensor y, tensor count) {"
        "    store_f32(y, thread_id(), GAIN * block_max(load_f32(x, thread_id()))); }",
        "f",
        .constants = gain,
        inputs,
        outputs,
        1,
        2,
        2,
        .threads = 8,
        .blocks = {1},
        .device = args->device,
        .host_memory = true,
        .alternatives = &(tw_alternative){gain, 1, 8, 16, {1}},
        1};
    TW_TRY(tw_kernel_tune(&call, NULL));
    return tw_kernel(&call);
}

/* A kernel that is built is kept, so these two never are, and each call goes the whole way again. The front
 * end refuses the first. The second gets as far as the compiler. */
static tw_status fail_to_compile(const tw_args *args) {
    static const char *const refusals[] = {"'plane_sum' takes 1 arguments", "\"false\" failed"};
    for (int i = 0; i < 2; i++) {
        const tw_status status = tw_kernel(
            &(tw_kernel_args){"#define TILE_TYPE F16\n"
                              "FN void f(SHARED u8 *shared, tensor y) { tile_await(block_sum(1));\n"
                              "#if !IS_RIGHT\nplane_sum();\n#endif\n}",
                              "f", .constants = &(tw_input){"IS_RIGHT", .scalar = tw_i64(i)},
                              .constant_count = 1, .outputs = &(tw_input){"y", F32(result)},
                              .output_count = 1, .threads = 32, .blocks = {1}, .device = args->device});
        if (status != TW_ERR_COMPILE) return status;
        if (!strstr(tw_last_error(), refusals[i])) return TW_ERR_NO_MEMORY; /* for the message */
    }
    return TW_OK;
}

static tw_status explain(const tw_args *args) {
    tw_plan *plan;
    tw_status status = tw_plan_create(args, &plan);
    for (tw_topic topic = TW_TOPIC_BLUEPRINT; topic <= TW_TOPIC_COMPILER_LOG && status == TW_OK; topic++) {
        char *text;
        status = tw_plan_describe(plan, topic, &text);
        free(text);
    }
    tw_plan_destroy(plan);
    return status;
}

/* Whether allocation `nth` came. If the call could do without it, its result must be right. */
static bool fail_allocation(const scene *at, long nth) {
    for (int i = 0; i < COUNT; i++) ones[i] = 1, result[i] = UNTOUCHED;
    countdown = nth;
    const tw_status status = at->call(&at->args);
    const bool came = atomic_exchange(&countdown, 0) == 0;
    if (status == TW_OK) {
        assert_true(result[0] == at->first);
    } else {
        if (!came) fail_msg("%s", tw_last_error());
        assert_fails(status, TW_ERR_NO_MEMORY, "");
        for (int i = 0; i < COUNT; i++) assert_true(result[i] == UNTOUCHED);
    }
    tw_forget_plans();
    return came;
}

/* The first sweep meets what a device sets up once and keeps. In the second, nothing may be kept. */
static void sweep(const scene *at) {
    for (long nth = 1; fail_allocation(at, nth);) nth++;
    const long before = live_bytes;
    long nth = 1;
    for (; fail_allocation(at, nth); nth++) assert_int_equal(live_bytes, before);
    assert_true(nth > 3);
}

static void sweep_device(tw_device *device) {
    const tw_args product = {F32(ones, SHAPE(48, 64)),
                             F32(ones, SHAPE(64, 40)),
                             F32(result, SHAPE(48, 40), .strides = LIST(44, 1)),
                             .bias = F32(ones, SHAPE(40)),
                             .device = device,
                             .host_memory = true};
    sweep(&(scene){multiply, product, 65});
    if (device != &plain_device) sweep(&(scene){make_weights_and_multiply, product, 65});
    if (device != &plain_device) sweep(&(scene){work_on_rows, product, 65});
    if (device != &plain_device) sweep(&(scene){attend, product, 1});
    tw_args two_outputs = product;
    two_outputs.out2 = F32(result + COUNT / 2, SHAPE(48, 40), .strides = LIST(44, 1));
    sweep(&(scene){multiply, two_outputs, 65});
    plain.candidates = "fast\n";
    sweep(&(scene){explain, product, UNTOUCHED});
    sweep(&(scene){multiply,
                   {F32(ones, SHAPE(1, 4, 9)), F32(ones, SHAPE(4, 5, 3)), F32(result, SHAPE(1, 5, 19)),
                    &(tw_convolution){TW_CONV_TRANSPOSED, .stride = LIST(2)}, .device = device,
                    .host_memory = true},
                   4});
}

static void any_allocation_may_fail_in_the_core(void **state) {
    (void)state;
    sweep_device(&plain_device);
    /* Five batch axes that do not merge, and scratch. */
    tw_args args = {F32(ones, SHAPE(2, 1, 2, 1, 2, 3, 3)), F32(ones, SHAPE(2, 1, 2, 1, 3, 3)),
                    F32(result, SHAPE(2, 2, 2, 2, 2, 3, 3)), .device = &plain_device, .blueprint = "hungry"};
    sweep(&(scene){multiply, args, 3});
    args.blueprint = NULL;
    sweep(&(scene){tune_and_list, args, UNTOUCHED});
    sweep(&(scene){multiply, args, 3});
}

static void any_allocation_may_fail_on_the_cpu(void **state) {
    (void)state;
    sweep_device(NULL);
    if (!TW_HAS_SHELL) return;
    sweep(&(scene){tune_and_launch, {0}, 0.5f});
    setenv("TILEWRIGHT_CC", "false", 1);
    sweep(&(scene){fail_to_compile, {0}, UNTOUCHED});
    setenv("TILEWRIGHT_CC", "", 1);
}

static void any_allocation_may_fail_on_a_gpu(void **state) {
    (void)state;
    skip_without_a_simulator();
    tw_device *device;
    assert_ok(tw_device_find("sim:sm_80", &device));
    sweep_device(device);
}

/* ---- The plan cache ---- */

/* Each `number` is a shape of its own. */
static tw_status multiply_shape(int64_t number, tw_device *device, float *y) {
    const float x[] = {2, 3};
    return tw_matmul(&(tw_args){F32((void *)x, SHAPE(1, 2), .strides = LIST(number, 1)),
                                F32((void *)x, SHAPE(2)), F32(y, SHAPE(1)), .device = device});
}

#ifdef _WIN32 /* under Wine, a plan takes a millisecond */
enum { SHAPES = 6000, SHAPES_TO_FILL = 3000 };
#else
enum { SHAPES = 100000, SHAPES_TO_FILL = 10000 };
#endif

static void memory_is_flat_over_many_shapes(void **state) {
    (void)state;
    const long empty = live_bytes;
    long full = 0;
    for (int64_t i = 0; i < SHAPES; i++) {
        tw_plan *plan;
        const int64_t m = 1 + i % 317, n = 1 + i / 317;
        assert_ok(tw_plan_create(
            &(tw_args){.a = F32(NULL, SHAPE(m, 8)), F32(NULL, SHAPE(8, n)), F32(NULL, SHAPE(m, n))}, &plan));
        tw_plan_destroy(plan);
        if (i == SHAPES_TO_FILL) full = live_bytes - empty;
    }
    assert_in_range(live_bytes - empty, 0, full + full / 100);
    assert_in_range(full, 1, 32 << 20);
}

static void a_models_worth_of_shapes_stays_cached(void **state) {
    (void)state;
    float y;
    for (int round = 0; round < 2; round++) {
        plain.prepared = 0;
        for (int i = 0; i < 256; i++) assert_ok(multiply_shape(64 * i, &plain_device, &y));
    }
    assert_int_equal(plain.prepared, 0);
}

static atomic_int wrong_results;

static void *churn(void *number) {
    for (int i = 0; i < 4000; i++) {
        float y = 0;
        const int64_t shape = i % 3 ? i / 16 % 5 : i * 7 + (intptr_t)number;
        wrong_results += multiply_shape(shape, &plain_device, &y) != TW_OK || y != 13;
        if (i % 1500 == 500 * (intptr_t)number) tw_forget_plans();
    }
    return NULL;
}

/* A plan freed too early shows under the sanitizers; one never freed, in the count of steps. */
static void eviction_spares_what_other_threads_use(void **state) {
    (void)state;
    pthread_t threads[4];
    for (intptr_t i = 0; i < 4; i++) assert_int_equal(pthread_create(&threads[i], NULL, churn, (void *)i), 0);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    tw_forget_plans();
    assert_int_equal(wrong_results, 0);
    assert_int_equal(plain.live_steps, 0);
}

#ifndef _WIN32 /* which has no fork() */
static void *forget_until_told(void *done) {
    while (!*(atomic_bool *)done) tw_forget_plans();
    return NULL;
}

static void a_child_finds_the_cache_unlocked(void **state) {
    (void)state;
    atomic_bool done = false;
    pthread_t thread;
    int failures = 0;
    float y = 0;
    assert_ok(multiply_shape(0, &plain_device, &y));
    assert_int_equal(pthread_create(&thread, NULL, forget_until_told, &done), 0);
    for (int i = 1; i < 20; i++) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(20);
            _exit(multiply_shape(i, &plain_device, &y) != TW_OK || y != 13);
        }
        int status = -1;
        waitpid(child, &status, 0);
        failures += status != 0;
    }
    done = true;
    pthread_join(thread, NULL);
    assert_int_equal(failures, 0);
}
#endif

int main(void) {
#ifdef _WIN32 /* GCC's runtime allocates a thread's variables at their first use, and aborts if it cannot */
    (void)tw_last_error(), (void)tw_setting("TEMP"), (void)tw_reserve_stack(), (void)tw_check_interrupt();
    tw_forget_plans();
#endif
    const struct CMUnitTest tests[] = {
        IN_FOLDER(any_allocation_may_fail_in_the_core),   IN_FOLDER(any_allocation_may_fail_on_the_cpu),
        IN_FOLDER(any_allocation_may_fail_on_a_gpu),      IN_FOLDER(memory_is_flat_over_many_shapes),
        IN_FOLDER(a_models_worth_of_shapes_stays_cached), IN_FOLDER(eviction_spares_what_other_threads_use),
#ifndef _WIN32
        IN_FOLDER(a_child_finds_the_cache_unlocked),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
