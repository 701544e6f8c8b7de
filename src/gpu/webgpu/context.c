#include "gpu/webgpu/context.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/stack.h"
#include "gpu/packages.h"

tw_webgpu_api tw_wgpu;

static void *find_library(void) {
    const char *chosen = tw_setting("TILEWRIGHT_WGPU_LIBRARY");
    if (chosen) return dlopen(chosen, RTLD_NOW);
    void *library = tw_open_in_packages((const char *[]){"wgpu/resources"}, 1, "libwgpu_native-release.so");
    return library ? library : dlopen(TW_WGPU_LIBRARY, RTLD_NOW);
}

/* Its structs change between releases. A build that was not given its number says 0. */
static tw_status open_library(void) {
    void *library = find_library();
    const char *lacking =
        library ? tw_find_symbols(library, TW_WEBGPU_FUNCTIONS(TW_SYMBOL_NAME), &tw_wgpu) : dlerror();
    if (!lacking && tw_wgpu.wgpuGetVersion() >> 24 != TW_WGPU_RELEASE) lacking = "another release was found";
    if (!lacking) return TW_OK;
    return tw_fail(TW_ERR_NO_DEVICE,
                   "there is no wgpu-native %d for WebGPU (%s): pip install 'tilewright[webgpu]', or set "
                   "TILEWRIGHT_WGPU_LIBRARY to its file",
                   TW_WGPU_RELEASE, lacking);
}

tw_vendor tw_webgpu_vendor = {.name = "WebGPU", .start = open_library};

/* ---- Errors. wgpu-native makes each of these callbacks before the call that causes it returns. ---- */

static void note_failure(const WGPUDevice *device, uint32_t reason, WGPUStringView words, void *gpu,
                         void *unused) {
    (void)device, (void)reason, (void)unused;
    tw_webgpu_gpu *self = gpu;
    if (!*self->failure)
        snprintf(self->failure, sizeof self->failure, "%.*s.", (int)words.length, words.data);
}

static void note_error(WGPUPopErrorScopeStatus popped, WGPUErrorType type, WGPUStringView words, void *result,
                       void *unused) {
    (void)popped, (void)unused;
    if (type == WGPUErrorType_NoError) return;
    *(tw_status *)result = tw_fail(type == WGPUErrorType_OutOfMemory ? TW_ERR_NO_MEMORY : TW_ERR_DEVICE,
                                   "%.*s", (int)words.length, words.data);
}

static tw_status check_alive(const tw_webgpu_gpu *self) {
    if (!*self->failure) return TW_OK;
    return tw_fail(TW_ERR_DEVICE, "%s has failed, and takes no more work: %s", self->gpu.device.name,
                   self->failure);
}

void tw_webgpu_watch(tw_webgpu_gpu *self) {
    tw_wgpu.wgpuDevicePushErrorScope(self->device, WGPUErrorFilter_OutOfMemory);
    tw_wgpu.wgpuDevicePushErrorScope(self->device, WGPUErrorFilter_Validation);
}

/* A lack of memory causes other errors, so it has the last word. */
tw_status tw_webgpu_check(tw_webgpu_gpu *self, const char *action) {
    tw_status status = TW_OK;
    const WGPUPopErrorScopeCallbackInfo callback = {NULL, WGPUCallbackMode_AllowSpontaneous, note_error,
                                                    &status};
    for (int scope = 0; scope < 2; scope++) tw_wgpu.wgpuDevicePopErrorScope(self->device, callback);
    TW_TRY(check_alive(self));
    if (status == TW_OK) return TW_OK;
    return tw_fail(status, "%s could not %s: %s", self->gpu.device.name, action, tw_last_error());
}

tw_status tw_webgpu_make_buffer(tw_webgpu_gpu *self, uint64_t usage, size_t size, WGPUBuffer *made) {
    tw_webgpu_watch(self);
    WGPUBuffer buffer =
        tw_wgpu.wgpuDeviceCreateBuffer(self->device, &(WGPUBufferDescriptor){.usage = usage, .size = size});
    const tw_status status = tw_webgpu_check(self, "make a buffer");
    if (status == TW_OK)
        *made = buffer;
    else
        tw_wgpu.wgpuBufferRelease(buffer);
    return status;
}

/* ---- The device ---- */

static void take_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView words, void *gpu,
                        void *unused) {
    (void)status, (void)unused;
    tw_webgpu_gpu *self = gpu;
    self->device = device;
    if (!device)
        tw_set_error("%s could not be opened: %.*s", self->gpu.device.name, (int)words.length, words.data);
}

static tw_status open_device(tw_webgpu_gpu *self) {
    const WGPUFeatureName timestamps = WGPUFeatureName_TimestampQuery;
    const WGPUDeviceDescriptor wanted = {
        .requiredFeatureCount = self->ops.time != NULL,
        .requiredFeatures = &timestamps,
        .requiredLimits = &self->limits,
        .deviceLostCallbackInfo = {NULL, WGPUCallbackMode_AllowSpontaneous, note_failure, self},
        .uncapturedErrorCallbackInfo = {NULL, note_failure, self}};
    tw_wgpu.wgpuAdapterRequestDevice(
        self->adapter, &wanted,
        (WGPURequestDeviceCallbackInfo){NULL, WGPUCallbackMode_AllowSpontaneous, take_device, self});
    if (!self->device) return TW_ERR_DEVICE;
    self->queue = tw_wgpu.wgpuDeviceGetQueue(self->device);
    return TW_OK;
}

typedef struct errand {
    tw_webgpu_gpu *self;
    tw_status (*work)(tw_webgpu_gpu *self, void *context);
    void *context;
} errand;

static tw_status run_errand(void *context) {
    const errand *wanted = context;
    TW_TRY(check_alive(wanted->self));
    if (!wanted->self->device) TW_TRY(open_device(wanted->self));
    return wanted->work(wanted->self, wanted->context);
}

tw_status tw_webgpu_enter(tw_device *device, void *stream,
                          tw_status (*work)(tw_webgpu_gpu *self, void *context), void *context) {
    tw_webgpu_gpu *self = (tw_webgpu_gpu *)device;
    TW_TRY(tw_check_not_inherited(&tw_webgpu_vendor));
    if (stream)
        return tw_fail(TW_ERR_ARGUMENT, "stream must be NULL on %s, which has one queue", device->name);
    pthread_mutex_lock(&self->lock);
    const tw_status status = tw_on_own_stack(run_errand, &(errand){self, work, context});
    pthread_mutex_unlock(&self->lock);
    return status;
}
