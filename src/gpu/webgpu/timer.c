/* Times calls between two timestamps in one batch, since launches from the host would hide a short kernel's
 * time. */
#include "gpu/timing.h"
#include "gpu/webgpu/context.h"

typedef struct timer {
    tw_device *device;
    tw_status (*work)(void *context, void *stream);
    void *context;
} timer;

static tw_status start(tw_webgpu_gpu *self, void *context) {
    (void)context;
    tw_webgpu_watch(self);
    tw_webgpu_encoder(self); /* it ends the pass */
    WGPUQuerySet stamps = tw_wgpu.wgpuDeviceCreateQuerySet(
        self->device, &(WGPUQuerySetDescriptor){.type = WGPUQueryType_Timestamp, .count = 2});
    const tw_status status = tw_webgpu_check(self, "start a timer");
    if (status == TW_OK)
        self->stamps = (WGPUPassTimestampWrites){NULL, stamps, 0, 1};
    else
        tw_wgpu.wgpuQuerySetRelease(stamps);
    return status;
}

static tw_status read_stamps(tw_webgpu_gpu *self, WGPUQuerySet stamps, double *seconds) {
    uint64_t ticks[2];
    WGPUBuffer resolved;
    TW_TRY(tw_webgpu_make_buffer(self, WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc, sizeof ticks,
                                 &resolved));
    tw_wgpu.wgpuCommandEncoderResolveQuerySet(tw_webgpu_encoder(self), stamps, 0, 2, resolved, 0);
    const tw_status status = tw_webgpu_read(self, (char *)ticks, resolved, 0, sizeof ticks);
    tw_wgpu.wgpuBufferRelease(resolved);
    if (status == TW_OK)
        *seconds = 1e-9 * tw_wgpu.wgpuQueueGetTimestampPeriod(self->queue) * (double)(ticks[1] - ticks[0]);
    return status;
}

/* Stamps that no pass has written must not be read. */
static tw_status stop(tw_webgpu_gpu *self, void *seconds) {
    const WGPUPassTimestampWrites stamps = self->stamps;
    self->stamps.querySet = NULL;
    *(double *)seconds = 0;
    const tw_status status =
        stamps.beginningOfPassWriteIndex ? read_stamps(self, stamps.querySet, seconds) : TW_OK;
    tw_wgpu.wgpuQuerySetRelease(stamps.querySet);
    return status;
}

/* The first call warms up. */
static tw_status time_calls(void *context, int calls, double *seconds) {
    const timer *clock = context;
    TW_TRY(clock->work(clock->context, NULL));
    TW_TRY(tw_webgpu_enter(clock->device, NULL, start, NULL));
    tw_status status = TW_OK;
    for (int i = 0; i < calls && status == TW_OK; i++) status = clock->work(clock->context, NULL);
    TW_TRY(tw_webgpu_enter(clock->device, NULL, stop, seconds));
    *seconds /= calls;
    return status;
}

tw_status tw_webgpu_time(tw_device *device, tw_status (*work)(void *context, void *stream), void *context,
                         double *seconds) {
    tw_webgpu_gpu *self = (tw_webgpu_gpu *)device;
    TW_TRY(tw_check_not_inherited(&tw_webgpu_vendor));
    pthread_mutex_lock(&self->timing);
    const tw_status status = tw_time_enough_calls(time_calls, &(timer){device, work, context}, seconds);
    pthread_mutex_unlock(&self->timing);
    return status;
}
