/* Finding GPUs, and standing in for those that are not there. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/cuda/chips.h"
#include "gpu/cuda/context.h"
#include "gpu/cuda/nvrtc.h"
#include "gpu/devices.h"

enum { MAX_GPUS = 64, OLDEST_ARCH = 75 };

static tw_status read_chip(tw_cuda_gpu *self) {
    int major, minor;
    TW_TRY(TW_CU(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, self->handle));
    TW_TRY(TW_CU(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, self->handle));
    self->arch = 10 * major + minor;
    tw_chip *chip = &self->gpu.chip;
    *chip = tw_nvidia_chip(self->arch);
    int l2_bytes, clock_khz, memory_khz, bus_bits;
    const struct {
        unsigned attribute;
        int *value;
    } questions[] = {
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
        TW_TRY(TW_CU(cuDeviceGetAttribute, questions[i].value, questions[i].attribute, self->handle));
    chip->l2_bytes = l2_bytes;
    /* Memory makes two transfers a clock. A figure that the driver lacks is 0, and the cost model divides. */
    chip->clock_hz = clock_khz ? 1e3 * clock_khz : 1e9;
    chip->bytes_per_second = memory_khz && bus_bits ? 2e3 * memory_khz * bus_bits / 8 : 200e9;
    /* Graphs can hold an overlap from CUDA 12.3 on, and arguments may pass 4 KiB from 12.1 on. */
    const char *overlap = getenv("TILEWRIGHT_OVERLAP");
    if (self->driver_version < 12030 || (overlap && strcmp(overlap, "0") == 0))
        chip->has_overlapped_launches = false;
    if (self->driver_version < 12010) chip->argument_bytes = 4096;
    return TW_OK;
}

/* The last step in setting a device up. */
static void describe(tw_cuda_gpu *self, const char *kind, int number, const char *model, const char *remark) {
    tw_device *device = &self->gpu.device;
    snprintf(device->name, sizeof device->name, "%s%d", kind, number);
    snprintf(device->description, sizeof device->description, "%s%s, sm_%d, %d SMs", model, remark,
             self->arch, self->gpu.chip.processors);
    self->gpu.driver = &tw_cuda_driver;
    device->ops = &tw_cuda_ops;
}

static tw_status set_up(tw_cuda_gpu *self, int index) {
    char model[96];
    TW_TRY(TW_CU(cuDriverGetVersion, &self->driver_version));
    TW_TRY(TW_CU(cuDeviceGet, &self->handle, index));
    TW_TRY(TW_CU(cuDeviceGetName, model, sizeof model, self->handle));
    TW_TRY(read_chip(self));
    if (self->arch < OLDEST_ARCH)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "cuda:%d (%s) is sm_%d; CUDA kernels need sm_%d or later, so use it through opencl",
                       index, model, self->arch, OLDEST_ARCH);
    snprintf(self->gpu.release, sizeof self->gpu.release, "for CUDA %d.%d, ", self->driver_version / 1000,
             self->driver_version % 1000 / 10);
    describe(self, "cuda:", index, model, "");
    return TW_OK;
}

tw_status tw_cuda_device(int index, tw_device **device) {
    static tw_cuda_gpu gpus[MAX_GPUS];
    int count;
    TW_TRY(tw_start_vendor(&tw_cuda_vendor));
    TW_TRY(TW_CU(cuDeviceGetCount, &count));
    if (index < 0 || index >= count || index >= MAX_GPUS)
        return tw_fail(TW_ERR_NO_DEVICE, "there is no cuda:%d; the number of CUDA devices is %d", index,
                       count);
    if (!gpus[index].gpu.driver) TW_TRY(set_up(&gpus[index], index));
    *device = &gpus[index].gpu.device;
    return TW_OK;
}

tw_status tw_offline_device(int arch, tw_device **device) {
    static tw_cuda_gpu gpus[TW_TYPICAL_COUNT];
    const tw_typical *typical = tw_find_typical(arch);
    if (!typical)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "there is no offline:sm_%d; the choices are 75, 80, 86, 89, 90, 100 and 120", arch);
    tw_cuda_gpu *self = &gpus[typical - tw_typicals];
    if (!self->gpu.driver) {
        *self = (tw_cuda_gpu){.gpu.chip = tw_typical_chip(arch),
                              .arch = arch,
                              .is_offline = true,
                              .driver_version = 1000 * TW_NEWEST_NVRTC};
        describe(self, "offline:sm_", arch, typical->model, " (not present)");
    }
    *device = &self->gpu.device;
    return TW_OK;
}
