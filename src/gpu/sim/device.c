/* The simulator as a device. It has no streams: work is done before its call returns, one call at a time. */
#include <pthread.h>
#include <stdio.h>

#include "gpu/cuda/chips.h"
#include "gpu/devices.h"
#include "gpu/fork.h"
#include "gpu/host/compiler.h"
#include "gpu/planner/ops.h"
#include "gpu/sim/cluster.h"

enum { PROCESSORS = 4 }; /* so few that a persistent kernel's loop wraps on a small problem */

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool lock(void) { return tw_enter_guard() && pthread_mutex_lock(&mutex) == 0; }

static tw_status unlock(tw_status status) {
    pthread_mutex_unlock(&mutex);
    tw_leave_guard();
    return status;
}

/* ---- Memory ---- */

static tw_status allocate(tw_device *device, void *stream, size_t size, void **buffer) {
    (void)device, (void)stream;
    if (!lock()) return tw_refuse_child();
    return unlock(tw_sim_allocate(size, buffer));
}

static void release(tw_device *device, void *stream, void *buffer) {
    (void)device, (void)stream;
    if (!lock()) return;
    tw_sim_release(buffer);
    unlock(TW_OK);
}

static tw_status copy(tw_address address, void *to, const void *from, size_t size) {
    if (!lock()) return tw_refuse_child();
    if (!tw_sim_lies_within(address.buffer, (char *)address.buffer + address.offset, size))
        return unlock(tw_fail(TW_ERR_DEVICE,
                              "global access out of bounds: a copy of %zu bytes at offset %lld", size,
                              (long long)address.offset));
    memcpy(to, from, size);
    return unlock(TW_OK);
}

static tw_status upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size) {
    (void)device, (void)stream;
    return copy(to, (char *)to.buffer + to.offset, from, size);
}

static tw_status download(tw_device *device, void *stream, void *to, tw_address from, size_t size) {
    (void)device, (void)stream;
    return copy(from, to, (char *)from.buffer + from.offset, size);
}

/* ---- Compiling ---- */

/* The checks of kernels/sim/checks.h give way to a sanitizer that the user names. */
static void print_options(const tw_gpu *gpu, const char *command, tw_text *text) {
    tw_print(text, "-DARCH=%d", gpu->chip.has_tensor_maps ? 90 : gpu->chip.has_async_copies ? 80 : 0);
    if (strstr(command, "-fsanitize")) return;
    tw_print(text, " -DSIM_CHECKS -fsanitize=thread,alignment,bounds,integer-divide-by-zero -nostdlib "
                   "-Wl,-Bsymbolic");
}

static const tw_host_compiler compiler = {"the simulator", "TILEWRIGHT_SIM_CC", "cc -Og", print_options};

static void identify(tw_gpu *gpu, tw_text *target, tw_text *version) {
    tw_host_identify(&compiler, gpu, target, version);
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    return tw_host_compile(&compiler, gpu, source, entry, binary, log);
}

static tw_status load(tw_gpu *gpu, tw_text *binary, const char *entry, tw_module *module) {
    (void)gpu;
    TW_TRY(tw_host_load(&compiler, binary, entry, module));
    const sim_kernel *kernel = module->function;
    *kernel->machine = (sim_machine){&tw_sim_threads, &tw_sim_copies, &tw_sim_matrices};
    return TW_OK;
}

/* ---- Launches ---- */

static tw_status check_count(const char *name, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most) return TW_OK;
    return tw_fail(TW_ERR_DEVICE, "illegal launch: %lld %s; it must have %lld to %lld", (long long)value,
                   name, (long long)least, (long long)most);
}

static tw_status check_shape(const tw_chip *chip, const sim_kernel *kernel, const tw_launch_shape *shape) {
    TW_TRY(check_count("blocks along axis 0", shape->blocks[0], 1, INT32_MAX));
    TW_TRY(check_count("blocks along axis 1", shape->blocks[1], 1, UINT16_MAX));
    TW_TRY(check_count("blocks along axis 2", shape->blocks[2], 1, UINT16_MAX));
    TW_TRY(check_count("threads a block", shape->threads, 1, tw_min(chip->max_threads, kernel->max_threads)));
    TW_TRY(check_count("bytes of shared memory", shape->shared_bytes, 0, chip->shared_per_block));
    TW_TRY(check_count("blocks a cluster", shape->cluster, 0, chip->max_cluster > 1 ? SIM_MAX_CLUSTER : 1));
    if (!shape->cluster || shape->blocks[0] % shape->cluster == 0) return TW_OK;
    return tw_fail(TW_ERR_DEVICE, "illegal launch: clusters of %d do not divide %lld blocks", shape->cluster,
                   (long long)shape->blocks[0]);
}

static tw_status launch(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                        const tw_arguments *arguments, void *stream) {
    (void)stream;
    const sim_kernel *kernel = function;
    TW_TRY(check_shape(&gpu->chip, kernel, shape));
    TW_TRY(check_count("arguments", arguments->count, kernel->count, kernel->count));
    for (int i = 0; i < kernel->count; i++)
        if (arguments->sizes[i] != kernel->sizes[i])
            return tw_fail(TW_ERR_DEVICE,
                           "illegal launch: argument %d has %zu bytes, and the kernel takes %lu", i,
                           arguments->sizes[i], kernel->sizes[i]);
    if (!lock()) return tw_refuse_child();
    tw_sim_note_buffers(arguments);
    return unlock(tw_sim_run(kernel, shape, arguments->values));
}

/* ---- The devices ---- */

static const tw_driver driver = {.dialect = "sim",
                                 .variable_bytes = TW_FIBER_STACK / 8 * 7,
                                 .identify = identify,
                                 .compile = compile,
                                 .load = load,
                                 .launch = launch,
                                 .encode_map = tw_sim_encode_map};

static const tw_device_ops ops = {TW_GPU_OPS,         .run = tw_gpu_run, .allocate = allocate,
                                  .release = release, .upload = upload,  .download = download};

static void make_gpu(int arch, tw_gpu *gpu) {
    *gpu = (tw_gpu){.device.ops = &ops, .driver = &driver, .chip = tw_typical_chip(arch)};
    /* Each processor keeps its share of the bandwidth, so that blueprints are weighed as on the real chip. */
    gpu->chip.bytes_per_second *= (double)PROCESSORS / gpu->chip.processors;
    gpu->chip.processors = PROCESSORS;
    (void)snprintf(gpu->device.name, sizeof gpu->device.name, "sim:sm_%d", arch);
    (void)snprintf(gpu->device.description, sizeof gpu->device.description, "simulator, sm_%d, %d SMs", arch,
                   PROCESSORS);
}

tw_status tw_sim_device(int arch, tw_device **device) {
    static tw_gpu gpus[2];
    if (arch != 80 && arch != 90)
        return tw_fail(TW_ERR_NO_DEVICE, "there is no sim:sm_%d; the choices are 80 and 90", arch);
    tw_gpu *gpu = &gpus[arch == 90];
    if (!gpu->driver) make_gpu(arch, gpu);
    *device = &gpu->device;
    return TW_OK;
}

tw_gpu tw_generic_sim = {.device = {&ops, "sim:generic", "simulator, no matrix unit or f64, 4 compute units"},
                         .driver = &driver,
                         .chip = {.processors = PROCESSORS,
                                  .max_threads = 128,
                                  .shared_per_block = 32 << 10,
                                  .shared_per_processor = 32 << 10,
                                  .argument_bytes = TW_CUDA_ARGUMENT_BYTES,
                                  .l2_bytes = 512 << 10,
                                  .clock_hz = 1e9,
                                  .bytes_per_second = 8e9 * PROCESSORS,
                                  TW_ASSUMED_CHIP}};
