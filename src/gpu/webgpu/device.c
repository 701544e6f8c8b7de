/* Finding adapters, and what each can do. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gpu/devices.h"
#include "gpu/planner/ops.h"
#include "gpu/webgpu/context.h"

enum { MOST_ADAPTERS = 64 };

/* They are not allocated, since a failure to list them is final. */
static tw_webgpu_gpu devices[MOST_ADAPTERS];
static int device_count;
static char rehearsal; /* its address is a stream that no caller has */

static tw_status synchronize(tw_device *device, void *stream) {
    return tw_webgpu_enter(device, stream, tw_webgpu_finish, NULL);
}

/* What the specification promises of every adapter. */
static void lower_to_defaults(WGPULimits *limits) {
    limits->maxStorageBuffersPerShaderStage = 8;
    limits->maxUniformBufferBindingSize = 64 << 10;
    limits->maxStorageBufferBindingSize = 128 << 20;
    limits->maxComputeWorkgroupStorageSize = 16 << 10;
    limits->maxComputeInvocationsPerWorkgroup = limits->maxComputeWorkgroupSizeX = 256;
    limits->maxComputeWorkgroupsPerDimension = 65535;
}

/* WebGPU tells only limits, so the processors are a guess too. */
static tw_chip chip_of(const WGPULimits *limits, uint32_t type) {
    const bool is_cpu = type == WGPUAdapterType_CPU;
    tw_chip chip = {
        TW_ASSUMED_CHIP,
        .processors = is_cpu                                ? (int)tw_max(sysconf(_SC_NPROCESSORS_ONLN), 1)
                      : type == WGPUAdapterType_DiscreteGPU ? 32
                                                            : 8,
        .max_threads = (int)tw_min(
            tw_min(limits->maxComputeInvocationsPerWorkgroup, limits->maxComputeWorkgroupSizeX), 1024),
        .shared_per_block = (int)tw_min(limits->maxComputeWorkgroupStorageSize, 1 << 20),
        .argument_bytes = TW_WEBGPU_ARGUMENT_BYTES,
        .is_cpu = is_cpu};
    tw_guess_speeds(&chip);
    return chip;
}

static void describe(tw_webgpu_gpu *self, const WGPUAdapterInfo *info, bool has_defaults) {
    const uint32_t version = tw_wgpu.wgpuGetVersion();
    snprintf(self->gpu.device.description, sizeof self->gpu.device.description, "%.*s, WebGPU on %s%s",
             (int)tw_min((int64_t)info->device.length, 100), info->device.data,
             info->backendType == WGPUBackendType_Metal   ? "Metal"
             : info->backendType == WGPUBackendType_D3D12 ? "Direct3D 12"
                                                          : "Vulkan",
             has_defaults ? ", default limits" : "");
    snprintf(self->gpu.release, sizeof self->gpu.release, "wgpu-native %u.%u.%u, ", version >> 24,
             version >> 16 & 255, version >> 8 & 255);
    snprintf(self->compiler, sizeof self->compiler, "%.*s %.*s", (int)info->vendor.length, info->vendor.data,
             (int)info->description.length, info->description.data);
}

static void set_up(tw_webgpu_gpu *self, WGPUAdapter adapter, const WGPUAdapterInfo *info, bool has_defaults) {
    static const char lavapipe[] = "llvmpipe Mesa ";
    *self = (tw_webgpu_gpu){.gpu = {.device.ops = &self->ops, .driver = &tw_webgpu_driver},
                            .ops = {TW_GPU_OPS, .run = tw_gpu_run, .rehearsal = &rehearsal,
                                    .allocate = tw_webgpu_allocate, .release = tw_webgpu_release,
                                    .upload = tw_webgpu_upload, .download = tw_webgpu_download,
                                    .synchronize = synchronize, .resolve = tw_webgpu_resolve},
                            .adapter = adapter,
                            .timing = PTHREAD_MUTEX_INITIALIZER,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    if (tw_wgpu.wgpuAdapterHasFeature(adapter, WGPUFeatureName_TimestampQuery))
        self->ops.time = tw_webgpu_time;
    tw_wgpu.wgpuAdapterGetLimits(adapter, &self->limits);
    if (has_defaults) lower_to_defaults(&self->limits);
    self->gpu.chip = chip_of(&self->limits, info->adapterType);
    snprintf(self->gpu.device.name, sizeof self->gpu.device.name, "webgpu:%d", (int)(self - devices));
    describe(self, info, has_defaults);
    /* Lavapipe 22.3 has this limit, and 26.2 has not. */
    if (tw_starts_with(self->compiler, lavapipe) && strtol(self->compiler + strlen(lavapipe), NULL, 10) < 26)
        self->gpu.chip.most_trips = 65535;
}

static int rank_of(uint32_t type) {
    return type == WGPUAdapterType_DiscreteGPU     ? 0
           : type == WGPUAdapterType_IntegratedGPU ? 1
           : type == WGPUAdapterType_CPU           ? 3
                                                   : 2;
}

static void add_devices(const WGPUAdapter *adapters, size_t count, bool has_defaults) {
    for (int rank = 0; rank <= rank_of(WGPUAdapterType_CPU); rank++) {
        for (size_t i = 0; i < count; i++) {
            WGPUAdapterInfo info = {0};
            if (tw_wgpu.wgpuAdapterGetInfo(adapters[i], &info) != WGPUStatus_Success) continue;
            if (rank_of(info.adapterType) == rank)
                set_up(&devices[device_count++], adapters[i], &info, has_defaults);
            tw_wgpu.wgpuAdapterInfoFreeMembers(info);
        }
    }
}

/* OpenGL is left out, since its adapters may lack WebGPU's default limits. */
static WGPUInstance create_instance(void) {
    WGPUInstanceExtras extras = {{NULL, WGPUSType_InstanceExtras}, WGPUInstanceBackend_Primary};
    /* Mesa has a layer that puts the desktop's GPU first. Without a desktop it would complain on stderr. */
    if (!getenv("XDG_RUNTIME_DIR") && !getenv("MESA_VK_DEVICE_SELECT")) setenv("NODEVICE_SELECT", "1", 0);
    return tw_wgpu.wgpuCreateInstance(&(WGPUInstanceDescriptor){&extras.chain});
}

static tw_status list_devices(void) {
    static WGPUInstance instance; /* it lasts as long as the process */
    WGPUAdapter adapters[MOST_ADAPTERS];
    const char *limits = getenv("TILEWRIGHT_WEBGPU_LIMITS");
    const bool has_defaults = limits && *limits;
    if (has_defaults && strcmp(limits, "default") != 0)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "TILEWRIGHT_WEBGPU_LIMITS is '%.40s'; it must be 'default', or unset", limits);
    TW_TRY(tw_start_vendor(&tw_webgpu_vendor));
    instance = create_instance();
    const size_t count = instance ? tw_wgpu.wgpuInstanceEnumerateAdapters(instance, NULL, NULL) : 0;
    if (count == 0 || count > MOST_ADAPTERS)
        return tw_fail(TW_ERR_NO_DEVICE,
                       "there is no adapter for WebGPU: install a driver for Metal, Direct3D 12 or "
                       "Vulkan, such as Debian's mesa-vulkan-drivers");
    add_devices(adapters, tw_wgpu.wgpuInstanceEnumerateAdapters(instance, NULL, adapters), has_defaults);
    return TW_OK;
}

tw_status tw_webgpu_device(int index, tw_device **device) {
    static tw_vendor listing = {.name = "WebGPU", .start = list_devices};
    TW_TRY(tw_start_vendor(&listing));
    if (index < 0 || index >= device_count)
        return tw_fail(TW_ERR_NO_DEVICE, "there is no webgpu:%d; the number of WebGPU adapters is %d", index,
                       device_count);
    *device = &devices[index].gpu.device;
    return TW_OK;
}
