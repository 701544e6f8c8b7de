/* Uploads and downloads, in pieces. WebGPU copies only whole words. */
#include "gpu/webgpu/context.h"

enum { PIECE_BYTES = 8 << 20 };

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

/* A write runs before the next submission, and so must follow what is recorded already. */
tw_status tw_webgpu_write(tw_webgpu_gpu *self, WGPUBuffer to, size_t offset, const char *from, size_t size) {
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        TW_TRY(tw_webgpu_submit(self));
        tw_webgpu_watch(self);
        tw_wgpu.wgpuQueueWriteBuffer(self->queue, to, offset + done, from + done,
                                     smaller(size - done, PIECE_BYTES));
        tw_webgpu_encoder(self);
        TW_TRY(tw_webgpu_check(self, "take an upload"));
    }
    return TW_OK;
}

static void note_mapping(WGPUMapAsyncStatus status, WGPUStringView words, void *is_mapped, void *unused) {
    (void)words, (void)unused;
    *(bool *)is_mapped = status == WGPUMapAsyncStatus_Success;
}

static tw_status read_piece(tw_webgpu_gpu *self, char *to, WGPUBuffer from, size_t offset, size_t size) {
    const size_t skipped = offset % 4, whole = (skipped + size + 3) / 4 * 4;
    bool is_mapped = false;
    tw_wgpu.wgpuCommandEncoderCopyBufferToBuffer(tw_webgpu_encoder(self), from, offset - skipped,
                                                 self->staging, 0, whole);
    TW_TRY(tw_webgpu_submit(self));
    tw_webgpu_watch(self);
    tw_wgpu.wgpuBufferMapAsync(
        self->staging, WGPUMapMode_Read, 0, whole,
        (WGPUBufferMapCallbackInfo){NULL, WGPUCallbackMode_AllowSpontaneous, note_mapping, &is_mapped});
    TW_TRY(tw_webgpu_check(self, "give a download"));
    TW_TRY(tw_webgpu_finish(self, NULL));
    if (!is_mapped) return tw_fail(TW_ERR_DEVICE, "%s could not map a download", self->gpu.device.name);
    memcpy(to, (const char *)tw_wgpu.wgpuBufferGetConstMappedRange(self->staging, 0, whole) + skipped, size);
    tw_wgpu.wgpuBufferUnmap(self->staging);
    return TW_OK;
}

tw_status tw_webgpu_read(tw_webgpu_gpu *self, char *to, WGPUBuffer from, size_t offset, size_t size) {
    if (!self->staging)
        TW_TRY(tw_webgpu_make_buffer(self, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst, PIECE_BYTES + 4,
                                     &self->staging));
    for (size_t done = 0; done < size; done += PIECE_BYTES)
        TW_TRY(read_piece(self, to + done, from, offset + done, smaller(size - done, PIECE_BYTES)));
    return TW_OK;
}

typedef struct transfer {
    const tw_webgpu_buffer *buffer;
    size_t offset, size;
    char *host;
} transfer;

/* Writes part of a word. The rest is read first, unless it lies past the buffer's end. */
static tw_status patch(tw_webgpu_gpu *self, const transfer *job, size_t done, size_t size) {
    const size_t offset = job->offset + done, skipped = offset % 4;
    char word[4] = {0};
    if (size == 0) return TW_OK;
    if (skipped || offset + size < job->buffer->size)
        TW_TRY(tw_webgpu_read(self, word, job->buffer->handle, offset - skipped, sizeof word));
    memcpy(word + skipped, job->host + done, size);
    return tw_webgpu_write(self, job->buffer->handle, offset - skipped, word, sizeof word);
}

static tw_status upload(tw_webgpu_gpu *self, void *context) {
    const transfer *job = context;
    const size_t head = smaller(-job->offset % 4, job->size), tail = (job->size - head) % 4;
    TW_TRY(patch(self, job, 0, head));
    TW_TRY(patch(self, job, job->size - tail, tail));
    TW_TRY(tw_webgpu_write(self, job->buffer->handle, job->offset + head, job->host + head,
                           job->size - head - tail));
    return tw_webgpu_submit(self);
}

static tw_status download(tw_webgpu_gpu *self, void *context) {
    const transfer *job = context;
    return tw_webgpu_read(self, job->host, job->buffer->handle, job->offset, job->size);
}

static tw_status copy(tw_device *device, void *stream, tw_status (*work)(tw_webgpu_gpu *self, void *context),
                      tw_address place, void *host, size_t size) {
    const size_t offset = (size_t)place.offset;
    size_t room;
    tw_access forbidden;
    TW_TRY(tw_webgpu_resolve(device, &place, &room, &forbidden));
    if (offset > room || size > room - offset)
        return tw_fail(TW_ERR_ARGUMENT, "the copy covers bytes %zu to %zu of a buffer that has %zu", offset,
                       offset + size, room);
    return tw_webgpu_enter(device, stream, work, &(transfer){place.buffer, offset, size, host});
}

tw_status tw_webgpu_upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size) {
    return copy(device, stream, upload, to, (void *)from, size);
}

tw_status tw_webgpu_download(tw_device *device, void *stream, void *to, tw_address from, size_t size) {
    return copy(device, stream, download, from, to, size);
}
