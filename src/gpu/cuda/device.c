/* Finding GPUs, and their memory and streams. */
#include "gpu/cuda/context.h"
#include "gpu/cuda/cuda.h"
#include "gpu/cuda/nvrtc.h"

#include <pthread.h>
#include <stdio.h>

enum { MAX_GPUS = 64, OLDEST_ARCH = 75, KEPT_BYTES = 1 << 30 };

typedef struct cuda_device {
    tw_cuda_gpu cuda;
    _Atomic(CUmemoryPool) pool;
} cuda_device;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for setting up a device or its pool */
static cuda_device devices[MAX_GPUS];

/* The default pool gives its memory back at every wait, which makes the next allocation slow. Its settings
 * are the application's, so the library has a pool of its own, which keeps up to KEPT_BYTES. */
static tw_status create_pool(cuda_device *self) {
    const tw_cu_pool_properties properties = {.allocation_type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                              .location_type = CU_MEM_LOCATION_TYPE_DEVICE,
                                              .location = self->cuda.handle};
    CUmemoryPool pool;
    TW_TRY(TW_CU(cuMemPoolCreate, &pool, &properties));
    self->pool = pool;
    return TW_CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){KEPT_BYTES});
}

static tw_status allocate_from_pool(cuda_device *self, void *stream, size_t size, void **buffer) {
    if (!self->pool) {
        pthread_mutex_lock(&lock);
        const tw_status status = self->pool ? TW_OK : create_pool(self);
        pthread_mutex_unlock(&lock);
        TW_TRY(status);
    }
    CUdeviceptr address;
    const tw_status status = TW_CU(cuMemAllocFromPoolAsync, &address, size ? size : 1, self->pool, stream);
    if (status != TW_OK)
        return tw_fail(status, "%s could not allocate %zu bytes: %s", self->cuda.gpu.device.name, size,
                       tw_last_error());
    *buffer = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
    return TW_OK;
}

static tw_status allocate(tw_device *device, void *stream, size_t size, void **buffer) {
    tw_cuda_visit visit;
    TW_TRY(tw_cuda_enter((tw_cuda_gpu *)device, &visit));
    return tw_cuda_leave(&visit, allocate_from_pool((cuda_device *)device, stream, size, buffer));
}

static void release(tw_device *device, void *stream, void *buffer) {
    tw_cuda_visit visit;
    if (!buffer || tw_cuda_enter((tw_cuda_gpu *)device, &visit) != TW_OK) return;
    tw_cu.cuMemFreeAsync((uintptr_t)buffer, stream);
    tw_cuda_leave(&visit, TW_OK);
}

static tw_status synchronize(tw_device *device, void *stream) {
    tw_cuda_visit visit;
    TW_TRY(tw_cuda_enter((tw_cuda_gpu *)device, &visit));
    return tw_cuda_leave(&visit, TW_CU(cuStreamSynchronize, stream));
}

static CUdeviceptr pointer_to(tw_address address) {
    return (uintptr_t)address.buffer + (uint64_t)address.offset;
}

static tw_status upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size) {
    tw_cuda_visit visit;
    TW_TRY(tw_cuda_enter((tw_cuda_gpu *)device, &visit));
    TW_TRY(tw_cuda_leave(&visit, TW_CU(cuMemcpyHtoDAsync_v2, pointer_to(to), from, size, stream)));
    return synchronize(device, stream);
}

static tw_status download(tw_device *device, void *stream, void *to, tw_address from, size_t size) {
    tw_cuda_visit visit;
    TW_TRY(tw_cuda_enter((tw_cuda_gpu *)device, &visit));
    TW_TRY(tw_cuda_leave(&visit, TW_CU(cuMemcpyDtoHAsync_v2, to, pointer_to(from), size, stream)));
    return synchronize(device, stream);
}

static bool is_capturing(tw_device *device, void *stream) {
    tw_cuda_visit visit;
    if (tw_cuda_enter((tw_cuda_gpu *)device, &visit) != TW_OK) return false;
    unsigned state = CU_STREAM_CAPTURE_STATUS_NONE;
    /* The default stream answers with an error while a stream that it would wait for is recording. */
    const CUresult result = tw_cu.cuStreamIsCapturing(stream, &state);
    tw_cuda_leave(&visit, TW_OK);
    return result || state != CU_STREAM_CAPTURE_STATUS_NONE;
}

static void identify(tw_gpu *gpu, tw_text *target, tw_text *compiler) {
    tw_nvrtc_identify(gpu->chip.arch, ((tw_cuda_gpu *)gpu)->driver_version / 1000, target, compiler);
}

static tw_status compile(tw_gpu *gpu, const char *source, const char *entry, tw_text *binary, tw_text *log) {
    (void)entry;
    return tw_nvrtc_compile(gpu->chip.arch, ((tw_cuda_gpu *)gpu)->driver_version / 1000, source, binary, log);
}

static const tw_driver driver = {
    .dialect = "cuda",
    .identify = identify,
    .compile = compile,
    .load = tw_cuda_load,
    .launch = tw_cuda_launch,
    .encode_map = tw_cuda_encode_map,
};

/* One visit serves all of a step's tensor maps and launches. */
static tw_status run(const tw_step *step, const tw_binding *bindings, void *scratch, void *stream,
                     bool is_later) {
    tw_cuda_visit visit;
    TW_TRY(tw_cuda_enter((tw_cuda_gpu *)step->device, &visit));
    return tw_cuda_leave(&visit, tw_gpu_run(step, bindings, scratch, stream, is_later));
}

static const tw_device_ops ops = {
    TW_GPU_OPS,           .run = run,           .allocate = allocate,       .release = release,
    .upload = upload,     .download = download, .synchronize = synchronize, .is_capturing = is_capturing,
    .time = tw_cuda_time,
};

static tw_status read_chip(int handle, tw_chip *chip) {
    int major, minor, l2_bytes, clock_khz, memory_khz, bus_bits;
    const struct {
        unsigned attribute;
        int *value;
    } questions[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &chip->processors},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &chip->max_threads},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &chip->shared_per_block},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, &chip->shared_per_processor},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &l2_bytes},
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, &clock_khz},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, &memory_khz},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, &bus_bits},
    };
    for (size_t i = 0; i < TW_COUNT(questions); i++)
        TW_TRY(TW_CU(cuDeviceGetAttribute, questions[i].value, questions[i].attribute, handle));
    chip->arch = 10 * major + minor;
    chip->l2_bytes = l2_bytes;
    chip->clock_hz = 1e3 * clock_khz;
    chip->bytes_per_second = 2e3 * memory_khz * bus_bits / 8; /* two transfers a clock */
    chip->has_f64 = true;
    return TW_OK;
}

static tw_status set_up(cuda_device *self, int index, int driver_version) {
    tw_gpu *gpu = &self->cuda.gpu;
    char model[96];
    TW_TRY(TW_CU(cuDeviceGet, &self->cuda.handle, index));
    TW_TRY(TW_CU(cuDeviceGetName, model, sizeof model, self->cuda.handle));
    TW_TRY(read_chip(self->cuda.handle, &gpu->chip));
    if (gpu->chip.arch < OLDEST_ARCH)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "cuda:%d (%s) is sm_%d; CUDA kernels need sm_%d or later, so use it through opencl",
                       index, model, gpu->chip.arch, OLDEST_ARCH);
    snprintf(gpu->device.name, sizeof gpu->device.name, "cuda:%d", index);
    snprintf(gpu->device.description, sizeof gpu->device.description, "%s, sm_%d, %d SMs", model,
             gpu->chip.arch, gpu->chip.processors);
    self->cuda.driver_version = driver_version;
    gpu->driver = &driver;
    gpu->device.ops = &ops;
    return TW_OK;
}

tw_status tw_cuda_device(int index, tw_device **device) {
    int version, count;
    TW_TRY(tw_cuda_start(&version));
    TW_TRY(TW_CU(cuDeviceGetCount, &count));
    if (index < 0 || index >= count || index >= MAX_GPUS)
        return tw_fail(TW_ERR_NO_DEVICE, "there is no cuda:%d; the number of CUDA devices is %d", index,
                       count);
    tw_device *found = &devices[index].cuda.gpu.device;
    pthread_mutex_lock(&lock);
    const tw_status status = found->ops ? TW_OK : set_up(&devices[index], index, version);
    pthread_mutex_unlock(&lock);
    if (status == TW_OK) *device = found;
    return status;
}
