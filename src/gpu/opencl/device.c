/* Finding devices, and adopting the caller's. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/devices.h"
#include "gpu/opencl/context.h"

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64 };

static tw_opencl_gpu devices[MAX_DEVICES];
static int device_count;

static tw_status read_chip(cl_device_id id, uint64_t type, tw_chip *chip) {
    unsigned units, megahertz;
    size_t threads, threads_along[16], argument_bytes;
    uint64_t local_bytes, cache_bytes, f64_features;
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_MAX_COMPUTE_UNITS, units));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_MAX_CLOCK_FREQUENCY, megahertz));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_MAX_WORK_GROUP_SIZE, threads));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_MAX_WORK_ITEM_SIZES, threads_along));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_MAX_PARAMETER_SIZE, argument_bytes));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_LOCAL_MEM_SIZE, local_bytes));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, cache_bytes));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_DOUBLE_FP_CONFIG, f64_features));
    *chip = (tw_chip){TW_ASSUMED_CHIP,
                      .processors = (int)units,
                      .max_threads = (int)tw_min(tw_min((int64_t)threads, (int64_t)threads_along[0]), 1024),
                      .shared_per_block = (int)tw_min((int64_t)local_bytes, 1 << 20),
                      .argument_bytes = (int)tw_min((int64_t)argument_bytes, 1 << 20),
                      .l2_bytes = (int64_t)cache_bytes,
                      .clock_hz = megahertz ? 1e6 * megahertz : 1e9,
                      .has_f64 = f64_features != 0,
                      .is_cpu = type & CL_DEVICE_TYPE_CPU};
    /* OpenCL tells neither of these. Memory typically brings a compute unit some bytes a clock. */
    chip->shared_per_processor = chip->shared_per_block;
    chip->bytes_per_second = (chip->is_cpu ? 2 : 8) * chip->clock_hz * units;
    /* A CPU's compiler makes little use of its vectors. */
    for (tw_unit *unit = chip->units; chip->is_cpu && unit->rate; unit++) unit->rate = 2;
    return TW_OK;
}

static tw_status set_up(tw_opencl_gpu *self, cl_device_id id) {
    char model[256], platform[1024], version[256]; /* "OpenCL 1.2 ..." */
    uint64_t type, f32_features;
    unsigned is_little_endian;
    *self = (tw_opencl_gpu){.gpu = {.device.ops = &tw_opencl_ops, .driver = &tw_opencl_driver}, .id = id};
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_NAME, model));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_VERSION, version));
    if (strcmp(version, "OpenCL 1.2") < 0)
        return tw_fail(TW_ERR_NO_DEVICE, "%s has %s; OpenCL 1.2 or later is needed", model, version);
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_ENDIAN_LITTLE, is_little_endian));
    if (!is_little_endian) return tw_fail(TW_ERR_NO_DEVICE, "%s is big-endian; kernels are not", model);
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_PLATFORM, self->platform));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_SINGLE_FP_CONFIG, f32_features));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_TYPE, type));
    TW_TRY(TW_CL_GET(clGetDeviceInfo, id, CL_DEVICE_GLOBAL_MEM_SIZE, self->memory_bytes));
    self->gpu.is_accelerator = type & CL_DEVICE_TYPE_ACCELERATOR;
    TW_TRY(read_chip(id, type, &self->gpu.chip));
    TW_TRY(TW_CL_GET(clGetPlatformInfo, self->platform, CL_PLATFORM_VERSION, platform));
    self->keeps_source = strcasestr(platform, "pocl") != NULL;
    /* Some compilers count their warnings on stderr. */
    self->options = f32_features & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
                        ? "-w -cl-std=CL1.2 -cl-fp32-correctly-rounded-divide-sqrt"
                        : "-w -cl-std=CL1.2";
    snprintf(self->gpu.device.description, sizeof self->gpu.device.description,
             "%.110s, %.10s, %d compute units", model, version, self->gpu.chip.processors);
    return TW_OK;
}

/* PoCL has two wrong ways to carry a thread's values across a barrier, and no build option against either.
 * These variables turn them off, unless a context has already been made.
 * - Release 7.1 may load a value again after the barrier, although the memory has been written since.
 * - Its vectorizer may keep booleans in one vector, which an older LLVM reads back from the wrong place. */
static void steady_pocl(cl_platform_id platform) {
    enum { FIRST_SOUND_LLVM = 19 };
    char version[1024] = "";
    tw_cl.clGetPlatformInfo(platform, CL_PLATFORM_VERSION, sizeof version, version, NULL);
    if (!strcasestr(version, "pocl")) return;
    setenv("POCL_PREGION_VALUE_REMAT", "0", 0);
    const char *llvm = strstr(version, "LLVM ");
    if (llvm && strtol(llvm + strlen("LLVM "), NULL, 10) < FIRST_SOUND_LLVM)
        setenv("POCL_WORK_GROUP_METHOD", "loops", 0);
}

/* A device that is too old or does not answer is left out, so that it cannot hide the others. */
static void add_devices(cl_platform_id platform, uint64_t type) {
    cl_device_id ids[MAX_DEVICES];
    unsigned count;
    if (tw_cl.clGetDeviceIDs(platform, type, MAX_DEVICES, ids, &count)) return;
    for (unsigned i = 0; i < count && i < MAX_DEVICES && device_count < MAX_DEVICES; i++) {
        tw_opencl_gpu *next = &devices[device_count];
        if (set_up(next, ids[i]) == TW_OK)
            snprintf(next->gpu.device.name, sizeof next->gpu.device.name, "opencl:%d", device_count++);
    }
}

static void list_devices(void) {
    static const uint64_t types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU};
    cl_platform_id platforms[MAX_PLATFORMS];
    unsigned count;
    if (tw_cl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &count)) return;
    for (unsigned i = 0; i < count && i < MAX_PLATFORMS; i++) steady_pocl(platforms[i]);
    for (size_t type = 0; type < TW_COUNT(types); type++)
        for (unsigned i = 0; i < count && i < MAX_PLATFORMS; i++) add_devices(platforms[i], types[type]);
}

tw_status tw_opencl_device(int index, tw_device **device) {
    static bool is_listed;
    TW_TRY(tw_start_vendor(&tw_opencl_vendor));
    if (!is_listed) list_devices();
    is_listed = true;
    if (device_count == 0)
        return tw_fail(
            TW_ERR_NO_DEVICE,
            "there is no device with OpenCL 1.2 or later: install your GPU's OpenCL driver, or pocl-opencl-icd for the CPU");
    if (index < 0 || index >= device_count)
        return tw_fail(TW_ERR_NO_DEVICE, "there is no opencl:%d; the number of OpenCL devices is %d", index,
                       device_count);
    *device = &devices[index].gpu.device;
    return TW_OK;
}

typedef struct adoption {
    cl_context context;
    cl_device_id id;
    tw_device **device;
} adoption;

static tw_status adopt(const adoption *wanted, tw_opencl_gpu *self) {
    TW_TRY(set_up(self, wanted->id));
    self->context = wanted->context;
    if (tw_opencl_open(self) != TW_OK)
        return tw_fail(TW_ERR_ARGUMENT,
                       "no queue can be made for device_id, which must be one of context's devices: %s",
                       tw_last_error());
    tw_cl.clRetainContext(wanted->context);
    tw_cl.clRetainDevice(wanted->id);
    snprintf(self->gpu.device.name, sizeof self->gpu.device.name, "opencl:adopted");
    return TW_OK;
}

static tw_status find_or_adopt(void *context) {
    static tw_opencl_gpu *adopted;
    const adoption *wanted = context;
    TW_TRY(tw_start_vendor(&tw_opencl_vendor));
    tw_opencl_gpu **link = &adopted;
    while (*link && ((*link)->context != wanted->context || (*link)->id != wanted->id)) link = &(*link)->next;
    if (!*link) {
        tw_opencl_gpu *made = malloc(sizeof *made);
        TW_TRY(tw_check_allocation(made, "a device"));
        const tw_status status = adopt(wanted, made);
        if (status != TW_OK) free(made);
        TW_TRY(status);
        *link = made;
    }
    *wanted->device = &(*link)->gpu.device;
    return TW_OK;
}

tw_status tw_device_from_opencl(void *context, void *device_id, tw_device **device) {
    TW_TRY(tw_require("context", context));
    TW_TRY(tw_require("device_id", device_id));
    TW_TRY(tw_require("device", device));
    return tw_run_finder(find_or_adopt, &(adoption){context, device_id, device});
}
