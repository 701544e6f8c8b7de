/* The WebGPU driver on a real adapter. Each test has a process of its own. */
#include <pthread.h>

#include "drivers/allocations.h"
#include "gpu/webgpu/context.h"

static tw_device *find(void) {
    tw_device *device;
    OK(tw_device_find("webgpu", &device));
    return device;
}

static void *zeros(size_t size) {
    void *buffer;
    OK(tw_allocate(find(), NULL, size, &buffer));
    OK(tw_upload(find(), NULL, buffer, 0, (char[64]){0}, size));
    return buffer;
}

/* y = y / 2 + x, so that the result shows each launch's argument and the order of the last ones. */
static tw_status add(tw_device *device, void *y, float x) {
    return tw_kernel(&(tw_kernel_args){.source =
                                           "FN void add(SHARED u8 *shared, scalar x, tensor y) {\n"
                                           "    store_f32(y, 0, load_f32(y, 0) * 0.5f + scalar_f32(x));\n"
                                           "}",
                                       .name = "add",
                                       .inputs = &(tw_input){.name = "x", .scalar = tw_f32(x)},
                                       .input_count = 1,
                                       .outputs = &(tw_input){.name = "y", .tensor = MATRIX(y, 1, 1)},
                                       .output_count = 1,
                                       .threads = 1,
                                       .blocks = {1},
                                       .device = device});
}

static void *add_often(void *unused) {
    for (int launches = 1; launches < 500; launches *= 3) {
        void *y = zeros(sizeof(float));
        float wanted = 0, seen;
        for (int i = 0; i < launches; i++) {
            OK(add(find(), y, (float)(i % 7)));
            wanted = wanted * 0.5f + (float)(i % 7);
        }
        OK(tw_download(find(), NULL, &seen, y, 0, sizeof seen));
        assert_true(seen == wanted);
        tw_release(find(), NULL, y);
    }
    return unused;
}

static void threads_launches_keep_their_order_and_arguments(void) {
    pthread_t threads[3];
    for (size_t i = 0; i < TW_COUNT(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_often, NULL), 0);
    for (size_t i = 0; i < TW_COUNT(threads); i++) pthread_join(threads[i], NULL);
}

static void a_copy_of_any_bytes_spares_the_others(void) {
    enum { SIZE = 11 };
    char wanted[SIZE] = {0}, seen[SIZE], next = 0;
    void *buffer = zeros(SIZE);
    for (size_t start = 0; start < SIZE; start++) {
        for (size_t size = 1; start + size <= SIZE; size++) {
            for (size_t i = 0; i < size; i++) wanted[start + i] = next++;
            OK(tw_upload(find(), NULL, buffer, start, wanted + start, size));
            OK(tw_download(find(), NULL, seen, buffer, 0, SIZE));
            assert_memory_equal(seen, wanted, SIZE);
            OK(tw_download(find(), NULL, seen, buffer, start, size));
            assert_memory_equal(seen, wanted + start, size);
        }
    }
}

static void long_copies_arrive_whole(void) {
    enum { WORDS = (17 << 20) / 4 + 3 };
    static uint32_t sent[WORDS], received[WORDS];
    void *buffer;
    for (uint32_t i = 0; i < WORDS; i++) sent[i] = i;
    OK(tw_allocate(find(), NULL, sizeof sent + 3, &buffer));
    OK(tw_upload(find(), NULL, buffer, 3, sent, sizeof sent));
    OK(tw_download(find(), NULL, received, buffer, 3, sizeof sent));
    assert_int_equal(memcmp(sent, received, sizeof sent), 0);
}

/* Each launch that is still in the batch holds a buffer that has been released. */
static void released_buffers_do_not_pile_up(void) {
    enum { SIZE = 65 << 20 };
    for (int i = 0; i < 6; i++) {
        void *y;
        OK(tw_allocate(find(), NULL, SIZE, &y));
        assert_true(((tw_webgpu_gpu *)find())->batch.dispatches * SIZE <= 256 << 20);
        OK(add(find(), y, 1));
        tw_release(find(), NULL, y);
    }
}

static void what_is_not_the_devices_is_refused(void) {
    float host[4] = {0};
    tw_webgpu_buffer anothers = {.capacity = 16};
    tw_release(find(), NULL, &anothers);
    void *buffer = zeros(4);
    assert_ptr_not_equal(buffer, &anothers);
    assert_status(add(find(), host, 1), TW_ERR_ARGUMENT, "not one that tw_allocate() gave");
    assert_status(tw_upload(find(), NULL, buffer, 1, host, 4), TW_ERR_ARGUMENT, "covers bytes 1 to 5");
    assert_status(tw_synchronize(find(), host), TW_ERR_ARGUMENT, "stream must be NULL");
    assert_status(tw_allocate(find(), NULL, SIZE_MAX >> 16, &buffer), TW_ERR_NO_MEMORY,
                  "maxStorageBufferBindingSize");
}

static void unknown_limits_are_refused(void) {
    setenv("TILEWRIGHT_WEBGPU_LIMITS", "defaults", 1);
    assert_status(tw_device_find("webgpu", &(tw_device *){0}), TW_ERR_NO_DEVICE, "LIMITS is 'defaults'");
}

static tw_status add_once(void *y, void *stream) { return stream ? TW_ERR_ARGUMENT : add(find(), y, 1); }
static tw_status do_nothing(void *y, void *stream) { return y && !stream ? TW_OK : TW_ERR_ARGUMENT; }

static void the_device_times_work(void) {
    double seconds;
    OK(tw_webgpu_time(find(), add_once, zeros(4), &seconds));
    assert_true(seconds > 0 && seconds < 1);
    OK(tw_webgpu_time(find(), do_nothing, zeros(4), &seconds));
    assert_true(seconds == 0);
}

static void each_allocation_may_fail(void) { fail_each_allocation("webgpu"); }

/* The driver is told that a buffer is larger than it is, so that wgpu-native itself objects. */
static void an_error_of_webgpus_is_reported(void) {
    void *y = zeros(4), *buffer;
    ((tw_webgpu_buffer *)y)->capacity *= 2;
    assert_status(add(find(), y, 1), TW_ERR_DEVICE, "could not bind a kernel's buffers");
    ((tw_webgpu_buffer *)y)->capacity /= 2;
    OK(add(find(), y, 1));
    OK(tw_synchronize(find(), NULL));

    ((tw_webgpu_buffer *)y)->size = 64;
    assert_status(tw_download(find(), NULL, (char[64]){0}, y, 0, 64), TW_ERR_DEVICE, "could not submit");
    assert_status(tw_allocate(find(), NULL, 4, &buffer), TW_ERR_DEVICE, "takes no more work");
    tw_release(find(), NULL, y);
}

static void run_alone(void **state) { in_new_process((void (*)(void)) * state); }

#define ALONE(test)                                                                                          \
    { .name = #test, .test_func = run_alone, .initial_state = (void *)(test) }

int main(void) {
    const struct CMUnitTest tests[] = {
        ALONE(threads_launches_keep_their_order_and_arguments),
        ALONE(a_copy_of_any_bytes_spares_the_others),
        ALONE(long_copies_arrive_whole),
        ALONE(released_buffers_do_not_pile_up),
        ALONE(what_is_not_the_devices_is_refused),
        ALONE(unknown_limits_are_refused),
        ALONE(the_device_times_work),
        ALONE(each_allocation_may_fail),
        ALONE(an_error_of_webgpus_is_reported),
    };
    if (getenv("TILEWRIGHT_WGPU_LIBRARY"))
        return cmocka_run_group_tests(tests, make_cache_folder, remove_cache_folder);
    print_message("This needs TILEWRIGHT_WGPU_LIBRARY, as `.ci/run webgpu` sets it\n");
    return SKIPPED;
}
