/* Launches share a submission, which is made when it is full or something waits for it. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/webgpu/context.h"

/* No adapter needs a uniform binding to be aligned to more than this. */
enum { MOST_DISPATCHES = 32, UNIFORM_BYTES = 1 << 20, UNIFORM_ALIGNMENT = 256 };

static void end_pass(tw_webgpu_batch *batch) {
    if (!batch->pass) return;
    tw_wgpu.wgpuComputePassEncoderEnd(batch->pass);
    tw_wgpu.wgpuComputePassEncoderRelease(batch->pass);
    batch->pass = NULL;
}

WGPUCommandEncoder tw_webgpu_encoder(tw_webgpu_gpu *self) {
    end_pass(&self->batch);
    if (!self->batch.encoder)
        self->batch.encoder = tw_wgpu.wgpuDeviceCreateCommandEncoder(self->device, NULL);
    return self->batch.encoder;
}

/* While calls are timed, the first pass stamps its start and every pass its end. */
static WGPUComputePassEncoder open_pass(tw_webgpu_gpu *self) {
    if (self->batch.pass) return self->batch.pass;
    const WGPUComputePassDescriptor wanted = {.timestampWrites =
                                                  self->stamps.querySet ? &self->stamps : NULL};
    self->batch.pass = tw_wgpu.wgpuCommandEncoderBeginComputePass(tw_webgpu_encoder(self), &wanted);
    self->stamps.beginningOfPassWriteIndex = WGPU_QUERY_SET_INDEX_UNDEFINED;
    return self->batch.pass;
}

/* Waiting for an old submission bounds the memory that work in flight holds. */
static void send(tw_webgpu_gpu *self, WGPUCommandBuffer commands) {
    uint64_t *all = self->submissions;
    if (all[TW_WEBGPU_SUBMISSIONS - 1])
        tw_wgpu.wgpuDevicePoll(self->device, true, &all[TW_WEBGPU_SUBMISSIONS - 1]);
    memmove(all + 1, all, sizeof self->submissions - sizeof *all);
    all[0] = tw_wgpu.wgpuQueueSubmitForIndex(self->queue, 1, &commands);
}

/* The queue runs in order, so `uniforms` is written only when the last batch has done with it. */
tw_status tw_webgpu_submit(tw_webgpu_gpu *self) {
    tw_webgpu_batch *batch = &self->batch;
    if (!batch->encoder) return TW_OK;
    tw_webgpu_watch(self);
    if (batch->argument_bytes)
        tw_wgpu.wgpuQueueWriteBuffer(self->queue, self->uniforms, 0, self->arguments, batch->argument_bytes);
    WGPUCommandBuffer commands = tw_wgpu.wgpuCommandEncoderFinish(tw_webgpu_encoder(self), NULL);
    const tw_status status = tw_webgpu_check(self, "submit its work");
    if (status == TW_OK)
        send(self, commands);
    else if (!*self->failure) /* calls that have returned will never run */
        snprintf(self->failure, sizeof self->failure, "%s", tw_last_error());
    tw_wgpu.wgpuCommandBufferRelease(commands);
    tw_wgpu.wgpuCommandEncoderRelease(batch->encoder);
    *batch = (tw_webgpu_batch){0};
    return status;
}

tw_status tw_webgpu_finish(tw_webgpu_gpu *self, void *context) {
    (void)context;
    TW_TRY(tw_webgpu_submit(self));
    tw_wgpu.wgpuDevicePoll(self->device, true, NULL);
    memset(self->submissions, 0, sizeof self->submissions);
    self->dropped_bytes = 0;
    return TW_OK;
}

static tw_status make_room(tw_webgpu_gpu *self, size_t size) {
    const bool is_long = self->batch.dispatches >= MOST_DISPATCHES && !self->stamps.querySet;
    if (!self->arguments)
        TW_TRY(tw_check_allocation(self->arguments = calloc(1, UNIFORM_BYTES), "kernels' arguments"));
    if (!self->uniforms)
        TW_TRY(tw_webgpu_make_buffer(self, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst, UNIFORM_BYTES,
                                     &self->uniforms));
    return is_long || self->batch.argument_bytes + size > UNIFORM_BYTES ? tw_webgpu_submit(self) : TW_OK;
}

tw_status tw_webgpu_dispatch(tw_webgpu_gpu *self, WGPUComputePipeline pipeline, WGPUBindGroupLayout layout,
                             WGPUBindGroupEntry *entries, int count, const void *arguments, size_t size,
                             const uint32_t blocks[3]) {
    tw_webgpu_batch *batch = &self->batch;
    TW_TRY(make_room(self, size));
    entries[0] =
        (WGPUBindGroupEntry){.buffer = self->uniforms, .offset = batch->argument_bytes, .size = size};
    tw_webgpu_watch(self);
    WGPUBindGroup group = tw_wgpu.wgpuDeviceCreateBindGroup(
        self->device,
        &(WGPUBindGroupDescriptor){.layout = layout, .entryCount = (size_t)count, .entries = entries});
    const tw_status status = tw_webgpu_check(self, "bind a kernel's buffers");
    if (status == TW_OK) {
        WGPUComputePassEncoder pass = open_pass(self);
        memcpy(self->arguments + batch->argument_bytes, arguments, size);
        batch->argument_bytes += (size_t)tw_round_up((int64_t)size, UNIFORM_ALIGNMENT), batch->dispatches++;
        tw_wgpu.wgpuComputePassEncoderSetPipeline(pass, pipeline);
        tw_wgpu.wgpuComputePassEncoderSetBindGroup(pass, 0, group, 0, NULL);
        tw_wgpu.wgpuComputePassEncoderDispatchWorkgroups(pass, blocks[0], blocks[1], blocks[2]);
    }
    tw_wgpu.wgpuBindGroupRelease(group);
    return status;
}
