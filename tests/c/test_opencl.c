/* The OpenCL driver and tw_kernel(), on the caller's own context, queues and buffers. */
#include <pthread.h>

#include "drivers/processes.h"
#include "drivers/scenes.h"
#include "gpu/opencl/context.h"

enum { COUNT = 1024, HALF_BYTES = COUNT / 2 * sizeof(int32_t), THREADS = 4, LAUNCHES = 50 };

static tw_device *listed, *adopted;
static cl_device_id id;
static cl_context context;

static cl_command_queue new_queue(uint64_t properties) {
    cl_command_queue queue = tw_cl.clCreateCommandQueue(context, id, properties, NULL);
    if (!queue) skip(); /* the device has no such queues */
    return queue;
}

static void *vendor_function(const char *name) { return dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), name); }

static void release_queue(cl_command_queue queue) {
    ((int (*)(cl_command_queue))vendor_function("clReleaseCommandQueue"))(queue);
}

static cl_mem counting_buffer(void) {
    int32_t values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = i;
    cl_mem buffer = tw_cl.clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof values, NULL, NULL);
    OK(tw_upload(adopted, NULL, buffer, 0, values, sizeof values));
    return buffer;
}

static int32_t element(void *stream, cl_mem buffer, int index) {
    int32_t value;
    OK(tw_download(adopted, stream, &value, buffer, index * sizeof value, sizeof value));
    return value;
}

static tw_tensor half_of(cl_mem buffer, int64_t offset) {
    static const int64_t shape[] = {COUNT / 2};
    return (tw_tensor){.data = buffer, .type = TW_I32, .rank = 1, .shape = shape, .offset = offset};
}

/* y += 3 * factor * x */
static tw_status add(tw_device *device, void *stream, tw_tensor x, int factor, tw_tensor y) {
    return tw_kernel(&(tw_kernel_args){
        .source = "FN void add(SHARED u8 *shared, tensor x, scalar factor, tensor y) {\n"
                  "    const int i = block_id(0) * THREADS + thread_id();\n"
                  "    store_i64(y, i, load_i64(y, i) - GAIN * scalar_i64(factor) * load_i64(x, i));\n"
                  "}",
        .name = "add",
        .constants = &(tw_input){.name = "GAIN", .scalar = {0xfd, TW_I8}},
        .constant_count = 1,
        .inputs = (tw_input[]){{.name = "x", .tensor = &x}, {.name = "factor", .scalar = tw_i64(factor)}},
        .input_count = 2,
        .outputs = &(tw_input){.name = "y", .tensor = &y},
        .output_count = 1,
        .threads = 32,
        .blocks = {COUNT / 2 / 32},
        .device = device,
        .stream = stream});
}

static void a_context_is_adopted_once(void **state) {
    (void)state;
    tw_device *again;
    OK(tw_device_from_opencl(context, id, &again));
    assert_ptr_equal(again, adopted);
    assert_ptr_not_equal(again, listed);
    assert_string_equal(tw_device_description(adopted), tw_device_description(listed));
    assert_status(tw_device_from_opencl(NULL, id, &again), TW_ERR_ARGUMENT, "context is NULL");
    assert_status(tw_device_from_opencl(context, NULL, &again), TW_ERR_ARGUMENT, "device_id is NULL");
    assert_status(tw_device_find("opencl:999", &again), TW_ERR_NO_DEVICE, "no opencl:999");
}

static void a_sub_buffer_is_seen_as_part_of_its_parent(void **state) {
    (void)state;
    enum { REGION = 0x1220 };
    cl_mem (*create_sub_buffer)(cl_mem, uint64_t, unsigned, const void *, int *) =
        vendor_function("clCreateSubBuffer");
    cl_mem buffer = counting_buffer();
    cl_mem upper =
        create_sub_buffer(buffer, CL_MEM_READ_WRITE, REGION, (size_t[]){HALF_BYTES, HALF_BYTES}, NULL);
    OK(add(adopted, NULL, half_of(upper, 0), 2, half_of(buffer, 0)));
    assert_int_equal(element(NULL, buffer, 5), 5 + 6 * (COUNT / 2 + 5));
    assert_status(add(adopted, NULL, half_of(upper, 0), 2, half_of(buffer, 4)), TW_ERR_OVERLAP,
                  "y shares elements with x");
    cl_mem lower = create_sub_buffer(buffer, CL_MEM_READ_WRITE, REGION, (size_t[]){0, HALF_BYTES}, NULL);
    assert_status(add(adopted, NULL, half_of(lower, 4), 2, half_of(upper, 0)), TW_ERR_SHAPE, "that has 2048");
    tw_release(adopted, NULL, lower);
    tw_release(adopted, NULL, upper);
    tw_release(adopted, NULL, buffer);
}

static void foreign_and_short_buffers_and_queues_are_refused(void **state) {
    (void)state;
    cl_mem buffer = counting_buffer();
    cl_command_queue queue = new_queue(0);
    const tw_tensor x = half_of(buffer, 0), y = half_of(buffer, HALF_BYTES);
    assert_status(add(listed, NULL, x, 1, y), TW_ERR_ARGUMENT, "x: the buffer is of another context");
    assert_status(tw_synchronize(listed, queue), TW_ERR_ARGUMENT, "stream is a queue of another context");
    assert_status(add(adopted, NULL, x, 1, half_of(buffer, HALF_BYTES + 4)), TW_ERR_SHAPE,
                  "to 4100 of a buffer that has 4096");
    assert_status(add(adopted, NULL, half_of(buffer, 2), 1, y), TW_ERR_ARGUMENT, "must be aligned to 4");
    assert_status(add(adopted, NULL, half_of(NULL, 0), 1, y), TW_ERR_ARGUMENT, "data is NULL");
    assert_status(tw_allocate(adopted, NULL, (size_t)1 << 55, &(void *){0}), TW_ERR_NO_MEMORY,
                  "could not allocate 36028797018963968 bytes: it has");
    assert_int_equal(element(NULL, buffer, COUNT - 1), COUNT - 1);
    release_queue(queue);
    tw_release(adopted, NULL, buffer);
}

static void a_buffers_own_restrictions_are_kept(void **state) {
    (void)state;
    enum { READ_WRITE = 1, WRITE_ONLY = 2, READ_ONLY = 4, BYTES = SIDE * DEPTH * sizeof(float) };
    cl_mem unread = tw_cl.clCreateBuffer(context, WRITE_ONLY, BYTES, NULL, NULL);
    cl_mem unwritten = tw_cl.clCreateBuffer(context, READ_ONLY, BYTES, NULL, NULL);
    cl_mem any = tw_cl.clCreateBuffer(context, READ_WRITE, BYTES, NULL, NULL);
    const tw_tensor *in = MATRIX(unwritten, SIDE, SIDE), *out = MATRIX(unread, SIDE, SIDE),
                    *both = MATRIX(any, SIDE, SIDE);
    for (int i = 0; i < SIDE * DEPTH; i++) scene_ones[i] = 1;
    OK(tw_upload(adopted, NULL, unwritten, 0, scene_ones, BYTES));
    OK(tw_matmul(&(tw_args){in, in, out, .device = adopted}));
    OK(tw_download(adopted, NULL, scene_result, unread, 0, sizeof(float)));
    assert_true(scene_result[0] == SIDE);

    assert_status(tw_matmul(&(tw_args){both, both, in, .device = adopted}), TW_ERR_ARGUMENT,
                  "out is in a read-only buffer");
    assert_status(tw_matmul(&(tw_args){both, both, out, .out2 = in, .device = adopted}), TW_ERR_ARGUMENT,
                  "out2 is in a read-only buffer");
    assert_status(tw_matmul(&(tw_args){in, in, out, .c = out, .device = adopted}), TW_ERR_ARGUMENT,
                  "c is in a write-only buffer");
    assert_status(tw_matmul(&(tw_args){both, both, out, .prologue_a = "-a", .device = adopted,
                                       .scratch = unwritten, .scratch_size = BYTES}),
                  TW_ERR_ARGUMENT, "scratch is in a read-only buffer");
    assert_status(add(adopted, NULL, half_of(any, 0), 1, half_of(unwritten, 0)), TW_ERR_ARGUMENT,
                  "y is in a read-only buffer");
    assert_status(add(adopted, NULL, half_of(unread, 0), 1, half_of(any, 0)), TW_ERR_ARGUMENT,
                  "x is in a write-only buffer");
    tw_tensor q = {.data = unwritten, .rank = 2, .shape = (int64_t[]){SIDE, DEPTH}, .format = "mxfp8"};
    OK(tw_quantized_size(&q, &q.size));
    assert_status(tw_quantize(&(tw_quantize_args){MATRIX(any, SIDE, DEPTH), &q, .device = adopted}),
                  TW_ERR_ARGUMENT, "to is in a read-only buffer");
    tw_release(adopted, NULL, unread);
    tw_release(adopted, NULL, unwritten);
    tw_release(adopted, NULL, any);
}

static void an_out_of_order_queue_is_refused(void **state) {
    (void)state;
    cl_command_queue queue = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    assert_status(tw_synchronize(adopted, queue), TW_ERR_ARGUMENT, "must be in order");
    release_queue(queue);
}

static void nvidias_line_numbers_are_mended(void **state) {
    (void)state;
    tw_text log = {0};
    tw_opencl_mend_log("#line 1 \"a.h\"\none\n#line 7 \"b.h\"\nseven\neight",
                       "<kernel>:5:3: error\n<kernel>:2:1: note", &log);
    assert_string_equal(log.data, "b.h:8:3: error\na.h:1:1: note");
    free(log.data);
}

typedef struct worker {
    pthread_t thread;
    cl_command_queue queue;
    cl_mem buffer;
    int factor;
} worker;

static void *work(void *given) {
    const worker *self = given;
    for (int i = 0; i < LAUNCHES; i++)
        OK(add(adopted, self->queue, half_of(self->buffer, 0), self->factor,
               half_of(self->buffer, HALF_BYTES)));
    return NULL;
}

static void threads_launch_one_kernel_on_their_own_queues(void **state) {
    (void)state;
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++)
        workers[i] = (worker){.queue = new_queue(0), .buffer = counting_buffer(), .factor = i + 1};
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    for (worker *self = workers; self < workers + THREADS; self++) {
        pthread_join(self->thread, NULL);
        assert_int_equal(element(self->queue, self->buffer, COUNT / 2 + 7),
                         COUNT / 2 + 7 + LAUNCHES * 3 * self->factor * 7);
        tw_release(adopted, self->queue, self->buffer);
        release_queue(self->queue);
    }
}

/* ---- A driver that fails. The library calls it through tw_cl, whose entries are replaced. ---- */

static tw_opencl_api real;
static int fail_in, live_objects;

static bool fails(void) { return fail_in > 0 && --fail_in == 0; }

#define ACTION(name, parameters, ...)                                                                        \
    static int failing_##name parameters { return fails() ? CL_OUT_OF_HOST_MEMORY : real.name(__VA_ARGS__); }
#define MAKER(name, kept, parameters, ...)                                                                   \
    static void *failing_##name parameters {                                                                 \
        if (fails()) return *result = CL_OUT_OF_HOST_MEMORY, NULL;                                           \
        live_objects += !(kept);                                                                             \
        return real.name(__VA_ARGS__, result);                                                               \
    }
#define RELEASER(name)                                                                                       \
    static int failing_##name(void *object) { return live_objects--, real.name(object); }

typedef const cl_event *events;
MAKER(clCreateBuffer, false, (void *a, uint64_t b, size_t c, void *d, int *result), a, b, c, d)
MAKER(clCreateProgramWithSource, false, (void *a, unsigned b, const char **c, const size_t *d, int *result),
      a, b, c, d)
MAKER(clCreateProgramWithBinary, false,
      (void *a, unsigned b, const cl_device_id *c, const size_t *d, const unsigned char **e, int *f,
       int *result),
      a, b, c, d, e, f)
MAKER(clCreateKernel, true, (void *a, const char *b, int *result), a, b)
RELEASER(clReleaseMemObject)
RELEASER(clReleaseProgram)
ACTION(clBuildProgram,
       (void *a, unsigned b, const cl_device_id *c, const char *d, void (*e)(void *, void *), void *f), a, b,
       c, d, e, f)
ACTION(clGetProgramInfo, (void *a, unsigned b, size_t c, void *d, size_t *e), a, b, c, d, e)
ACTION(clSetKernelArg, (void *a, unsigned b, size_t c, const void *d), a, b, c, d)
ACTION(clFinish, (void *a), a)
ACTION(clEnqueueWriteBuffer,
       (void *a, void *b, unsigned c, size_t d, size_t e, const void *f, unsigned g, events h, cl_event *i),
       a, b, c, d, e, f, g, h, i)
ACTION(clEnqueueReadBuffer,
       (void *a, void *b, unsigned c, size_t d, size_t e, void *f, unsigned g, events h, cl_event *i), a, b,
       c, d, e, f, g, h, i)
ACTION(clEnqueueNDRangeKernel,
       (void *a, void *b, unsigned c, const size_t *d, const size_t *e, const size_t *f, unsigned g, events h,
        cl_event *i),
       a, b, c, d, e, f, g, h, i)

static int replace_driver(void **state) {
    (void)state;
    real = tw_cl;
#define REPLACE(name) tw_cl.name = failing_##name
    REPLACE(clCreateBuffer), REPLACE(clCreateProgramWithSource), REPLACE(clCreateProgramWithBinary);
    REPLACE(clCreateKernel), REPLACE(clReleaseMemObject), REPLACE(clReleaseProgram), REPLACE(clBuildProgram);
    REPLACE(clGetProgramInfo), REPLACE(clSetKernelArg), REPLACE(clFinish), REPLACE(clEnqueueWriteBuffer);
    REPLACE(clEnqueueReadBuffer), REPLACE(clEnqueueNDRangeKernel);
    return 0;
}

static int restore_driver(void **state) {
    (void)state;
    tw_cl = real;
    return 0;
}

/* ---- A driver that allows each kernel fewer threads than the device has, as Mali's does ---- */

enum { KERNEL_THREADS = 32 };

static int lowered_limit(void *kernel, void *device, unsigned property, size_t size, void *value,
                         size_t *used) {
    if (property != CL_KERNEL_WORK_GROUP_SIZE)
        return real.clGetKernelWorkGroupInfo(kernel, device, property, size, value, used);
    return *(size_t *)value = KERNEL_THREADS, 0;
}

static int strict_launch(void *a, void *b, unsigned c, const size_t *d, const size_t *e, const size_t *local,
                         unsigned g, events h, cl_event *i) {
    return *local > KERNEL_THREADS ? CL_INVALID_WORK_GROUP_SIZE
                                   : real.clEnqueueNDRangeKernel(a, b, c, d, e, local, g, h, i);
}

static int lower_limits(void **state) {
    (void)state;
    real = tw_cl;
    tw_cl.clGetKernelWorkGroupInfo = lowered_limit;
    tw_cl.clEnqueueNDRangeKernel = strict_launch;
    return 0;
}

static void a_kernels_own_limit_on_threads_is_kept(void **state) {
    (void)state;
    tw_device *device; /* a new one, which has loaded no kernel */
    OK(tw_device_from_opencl(tw_cl.clCreateContext(NULL, 1, &id, NULL, NULL, NULL), id, &device));
    for (const scene *at = scenes; at->call != tune_briefly; at++) {
        OK(play(at, device));
        assert_true(scene_result[0] == at->first);
    }
    assert_status(tw_matmul(&(tw_args){PRODUCT(device), .blueprint = "warps_m=2 split=1"}),
                  TW_ERR_UNSUPPORTED, "allows this kernel 32");
}

/* Timing makes thousands of calls that are all alike, so the steps lengthen. */
static int sweep(const scene *at, tw_device *device) {
    for (int step = 1;; step += 1 + step / 100 * step / 2) {
        fail_in = step;
        const tw_status status = play(at, device);
        const bool came = fail_in == 0;
        fail_in = 0;
        assert_int_equal(live_objects, 0);
        /* A candidate's failure is not the tuner's. */
        if (came && (status != TW_OK || at->call != tune_briefly)) {
            assert_status(status, TW_ERR_NO_MEMORY, "out of host memory");
            continue;
        }
        OK(status);
        assert_true(scene_result[0] == at->first);
        if (!came) return step;
    }
}

static void any_call_of_the_driver_may_fail(void **state) {
    (void)state;
    sweep(scenes, adopted); /* this device goes through binaries */
    for (const scene *at = scenes; at < scenes + TW_COUNT(scenes); at++) {
        OK(play(at, listed));
        assert_true(sweep(at, listed) > 10);
    }
}

static int set_up(void **state) {
    if (make_cache_folder(state) != 0) return -1;
    setenv("POCL_CACHE_DIR", cache_folder, 0); /* CI shares one, since PoCL compiles slowly under ASan */
    OK(tw_device_find("opencl", &listed));
    id = ((tw_opencl_gpu *)listed)->id;
    context = tw_cl.clCreateContext(NULL, 1, &id, NULL, NULL, NULL);
    OK(tw_device_from_opencl(context, id, &adopted));
    ((tw_opencl_gpu *)adopted)->keeps_source = false; /* so that PoCL goes the way of the other vendors too */
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_context_is_adopted_once),
        cmocka_unit_test(a_sub_buffer_is_seen_as_part_of_its_parent),
        cmocka_unit_test(foreign_and_short_buffers_and_queues_are_refused),
        cmocka_unit_test(a_buffers_own_restrictions_are_kept),
        cmocka_unit_test(an_out_of_order_queue_is_refused),
        cmocka_unit_test(nvidias_line_numbers_are_mended),
        cmocka_unit_test(threads_launch_one_kernel_on_their_own_queues),
        cmocka_unit_test_setup_teardown(any_call_of_the_driver_may_fail, replace_driver, restore_driver),
        cmocka_unit_test_setup_teardown(a_kernels_own_limit_on_threads_is_kept, lower_limits, restore_driver),
    };
    return cmocka_run_group_tests(tests, set_up, remove_cache_folder);
}
