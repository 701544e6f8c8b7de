/* Devices that plan and compile for a chip that need not be present. */
#include "gpu/cuda/cuda.h"
#include "gpu/cuda/nvrtc.h"

static void identify(tw_gpu *gpu, tw_text *target, tw_text *compiler) {
    tw_nvrtc_identify(gpu->chip.arch, TW_NEWEST_NVRTC, target, compiler);
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    (void)entry;
    return tw_nvrtc_compile(gpu->chip.arch, TW_NEWEST_NVRTC, source, binary, log);
}

static tw_status load(tw_gpu *gpu, const tw_text *binary, const char *entry, void **function) {
    (void)gpu, (void)binary, (void)entry;
    *function = NULL;
    return TW_OK;
}

static tw_status refuse(const tw_device *device) {
    return tw_fail(TW_ERR_UNSUPPORTED, "%s only plans and compiles: it has no memory and runs nothing",
                   device->name);
}

static tw_status launch(tw_gpu *gpu, void *function, const tw_launch_shape *shape,
                        const tw_argument *arguments, int count, void *stream) {
    (void)function, (void)shape, (void)arguments, (void)count, (void)stream;
    return refuse(&gpu->device);
}

static tw_status run(const tw_step *step, const tw_binding *bindings, void *scratch, void *stream,
                     bool is_later) {
    (void)is_later;
    (void)bindings, (void)scratch, (void)stream;
    return refuse(step->device);
}

static tw_status allocate(tw_device *device, void *stream, size_t size, void **buffer) {
    (void)stream, (void)size, (void)buffer;
    return refuse(device);
}

static void release(tw_device *device, void *stream, void *buffer) {
    (void)device, (void)stream, (void)buffer;
}

static tw_status upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size) {
    (void)stream, (void)to, (void)from, (void)size;
    return refuse(device);
}

static tw_status download(tw_device *device, void *stream, void *to, tw_address from, size_t size) {
    return upload(device, stream, from, to, size);
}

static tw_status synchronize(tw_device *device, void *stream) {
    (void)device, (void)stream;
    return TW_OK;
}

static const tw_driver driver = {
    .dialect = "cuda", .identify = identify, .compile = compile, .load = load, .launch = launch};

static const tw_device_ops ops = {
    TW_GPU_OPS,       .run = run,           .allocate = allocate,       .release = release,
    .upload = upload, .download = download, .synchronize = synchronize,
};

/* Each processor keeps 1 KiB of its shared memory for every block, from sm_80 on. */
#define OFFLINE(number, model, sms, block_kib, l2_mib, mhz, gb_per_second)                                   \
    {                                                                                                        \
        .device = {&ops, "offline:sm_" #number, model " (not present), sm_" #number ", " #sms " SMs"},       \
        .driver = &driver, .chip = {                                                                         \
            .arch = (number),                                                                                \
            .processors = (sms),                                                                             \
            .max_threads = 1024,                                                                             \
            .shared_per_block = (block_kib) << 10,                                                           \
            .shared_per_processor = ((block_kib) + ((number) >= 80)) << 10,                                  \
            .l2_bytes = (l2_mib) << 20,                                                                      \
            .clock_hz = 1e6 * (mhz),                                                                         \
            .bytes_per_second = 1e9 * (gb_per_second),                                                       \
            .has_f64 = true                                                                                  \
        }                                                                                                    \
    }

static tw_gpu gpus[] = {
    OFFLINE(75, "T4", 40, 64, 4, 1590, 320),           OFFLINE(80, "A100", 108, 163, 40, 1410, 2039),
    OFFLINE(86, "RTX 3090", 82, 99, 6, 1695, 936),     OFFLINE(89, "RTX 4090", 128, 99, 72, 2520, 1008),
    OFFLINE(90, "H100", 132, 227, 50, 1980, 3352),     OFFLINE(100, "B200", 148, 227, 126, 1965, 7672),
    OFFLINE(120, "RTX 5090", 170, 99, 96, 2407, 1792),
};

static tw_gpu *find(int arch) {
    for (size_t i = 0; i < TW_COUNT(gpus); i++)
        if (gpus[i].chip.arch == arch) return &gpus[i];
    return NULL;
}

const tw_chip *tw_typical_chip(int arch) {
    const tw_gpu *gpu = find(arch);
    return gpu ? &gpu->chip : NULL;
}

tw_status tw_offline_device(int arch, tw_device **device) {
    tw_gpu *gpu = find(arch);
    if (!gpu)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "there is no offline:sm_%d; the choices are 75, 80, 86, 89, 90, 100 and 120", arch);
    *device = &gpu->device;
    return TW_OK;
}
