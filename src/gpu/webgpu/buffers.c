/* Each allocation is a buffer of WebGPU's, and is bound whole. A new one is slow to make and is filled with
 * zeros, so the last few that were released are given again. The one queue runs in order, so that needs no
 * wait. */
#include <stdlib.h>

#include "gpu/webgpu/context.h"

enum { LARGEST_SPARE = 64 << 20, MOST_DROPPED_BYTES = 256 << 20 };

void tw_webgpu_drop_buffer(tw_webgpu_buffer *buffer) {
    if (buffer && buffer->handle) tw_wgpu.wgpuBufferRelease(buffer->handle);
    free(buffer);
}

static tw_webgpu_buffer *take_spare(tw_webgpu_gpu *self, size_t capacity) {
    for (int i = 0; i < TW_WEBGPU_SPARES; i++) {
        tw_webgpu_buffer *spare = self->spares[i];
        if (!spare || spare->capacity < capacity || spare->capacity > 2 * capacity) continue;
        self->spares[i] = NULL;
        return spare;
    }
    return NULL;
}

/* Where the host's memory is the device's, the system may end the process before an allocation fails. */
static tw_status make_handle(tw_webgpu_gpu *self, tw_webgpu_buffer *buffer) {
    const uint64_t usage = WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;
    if (self->dropped_bytes > MOST_DROPPED_BYTES) TW_TRY(tw_webgpu_finish(self, NULL));
    const tw_status status = tw_webgpu_make_buffer(self, usage, buffer->capacity, &buffer->handle);
    if (status != TW_ERR_NO_MEMORY) return status;
    for (int i = 0; i < TW_WEBGPU_SPARES; i++) tw_webgpu_drop_buffer(self->spares[i]), self->spares[i] = NULL;
    TW_TRY(tw_webgpu_finish(self, NULL));
    return tw_webgpu_make_buffer(self, usage, buffer->capacity, &buffer->handle);
}

tw_status tw_webgpu_take_buffer(tw_webgpu_gpu *self, size_t size, tw_webgpu_buffer **made) {
    /* A kernel's offsets have 32 bits. */
    uint64_t most = self->limits.maxStorageBufferBindingSize < self->limits.maxBufferSize
                        ? self->limits.maxStorageBufferBindingSize
                        : self->limits.maxBufferSize;
    most = (most < UINT32_MAX ? most : UINT32_MAX) / 16 * 16;
    if (size > most)
        return tw_fail(
            TW_ERR_NO_MEMORY,
            "%s could not allocate %zu bytes: its maxStorageBufferBindingSize allows a buffer %" PRIu64,
            self->gpu.device.name, size, most);
    const size_t capacity = (size_t)tw_round_up((int64_t)size, 16);
    tw_webgpu_buffer *buffer = take_spare(self, capacity);
    if (!buffer) {
        TW_TRY(tw_check_allocation(buffer = malloc(sizeof *buffer), "a buffer"));
        *buffer = (tw_webgpu_buffer){self, .capacity = capacity};
        const tw_status status = make_handle(self, buffer);
        if (status != TW_OK) free(buffer);
        TW_TRY(status);
    }
    buffer->size = size;
    *made = buffer;
    return TW_OK;
}

typedef struct request {
    size_t size;
    tw_webgpu_buffer *made;
} request;

static tw_status allocate(tw_webgpu_gpu *self, void *context) {
    request *wanted = context;
    return tw_webgpu_take_buffer(self, wanted->size, &wanted->made);
}

tw_status tw_webgpu_allocate(tw_device *device, void *stream, size_t size, void **buffer) {
    request wanted = {size};
    TW_TRY(tw_webgpu_enter(device, stream, allocate, &wanted));
    *buffer = wanted.made;
    return TW_OK;
}

/* WebGPU keeps a buffer until the work that uses it has ended. */
void tw_webgpu_release(tw_device *device, void *stream, void *buffer) {
    (void)stream;
    tw_webgpu_gpu *self = (tw_webgpu_gpu *)device;
    tw_webgpu_buffer *dropped = buffer;
    if (tw_is_inherited(&tw_webgpu_vendor) || dropped->owner != self) return;
    pthread_mutex_lock(&self->lock);
    if (dropped->capacity <= LARGEST_SPARE) {
        tw_webgpu_buffer **place = &self->spares[self->releases++ % TW_WEBGPU_SPARES];
        dropped = *place, *place = buffer;
    }
    if (dropped) self->dropped_bytes += dropped->capacity;
    tw_webgpu_drop_buffer(dropped);
    pthread_mutex_unlock(&self->lock);
}

tw_status tw_webgpu_resolve(tw_device *device, tw_address *address, size_t *size, tw_access *forbidden) {
    const tw_device *owner; /* copied, since host memory given by mistake may not be aligned */
    memcpy((void *)&owner, address->buffer, sizeof(void *));
    if (owner != device)
        return tw_fail(TW_ERR_ARGUMENT, "the buffer is not one that tw_allocate() gave for %s", device->name);
    *size = ((const tw_webgpu_buffer *)address->buffer)->size;
    *forbidden = TW_NO_ACCESS;
    return TW_OK;
}
