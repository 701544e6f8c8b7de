/* Uploads and downloads. They go in pieces through the two halves of a staging buffer, so that the host
 * copies one piece while the device copies another. */
#include <stdlib.h>

#include "gpu/vulkan/context.h"

enum { PIECE_BYTES = 4 << 20 };

typedef struct tw_staging {
    pthread_mutex_t lock;
    tw_region region;
    uint64_t tickets[2]; /* of each half's last copy */
} tw_staging;

typedef struct transfer {
    tw_address place;
    char *host;
    size_t size;
    bool is_upload;
} transfer;

/* A piece is named by the offset at which it starts in the transfer. */
static size_t half_of(size_t piece) { return piece / PIECE_BYTES % 2; }

static size_t size_of(const transfer *job, size_t piece) {
    return (size_t)tw_min((int64_t)(job->size - piece), PIECE_BYTES);
}

static tw_status copy_on_device(tw_vulkan_gpu *self, const transfer *job, size_t piece) {
    const tw_vulkan_buffer *there = job->place.buffer;
    const VkBuffer buffers[] = {there->buffer, self->staging->region.buffer};
    const VkDeviceSize offsets[] = {there->offset + (size_t)job->place.offset + piece,
                                    half_of(piece) * PIECE_BYTES};
    const int from = job->is_upload, to = !from;
    tw_recording place;
    TW_TRY(tw_begin_command(self, NULL, 0, &place));
    self->api.vkCmdCopyBuffer(place.commands, buffers[from], buffers[to], 1,
                              &(VkBufferCopy){offsets[from], offsets[to], size_of(job, piece)});
    return tw_end_command(self, TW_SUBMIT_NOW, &self->staging->tickets[half_of(piece)]);
}

static tw_status copy_on_host(tw_vulkan_gpu *self, const transfer *job, size_t piece) {
    char *staged = self->staging->region.mapped + half_of(piece) * PIECE_BYTES, *host = job->host + piece;
    TW_TRY(tw_vulkan_wait(self, self->staging->tickets[half_of(piece)]));
    memcpy(job->is_upload ? staged : host, job->is_upload ? host : staged, size_of(job, piece));
    return TW_OK;
}

static tw_status upload_pieces(tw_vulkan_gpu *self, const transfer *job) {
    for (size_t piece = 0; piece < job->size; piece += PIECE_BYTES) {
        TW_TRY(copy_on_host(self, job, piece));
        TW_TRY(copy_on_device(self, job, piece));
    }
    return tw_vulkan_wait(self, self->staging->tickets[half_of(job->size - 1)]);
}

static tw_status download_pieces(tw_vulkan_gpu *self, const transfer *job) {
    TW_TRY(copy_on_device(self, job, 0));
    for (size_t piece = 0; piece < job->size; piece += PIECE_BYTES) {
        if (piece + PIECE_BYTES < job->size) TW_TRY(copy_on_device(self, job, piece + PIECE_BYTES));
        TW_TRY(copy_on_host(self, job, piece));
    }
    return TW_OK;
}

static tw_status copy(tw_device *device, void *stream, transfer job) {
    tw_vulkan_gpu *self = (tw_vulkan_gpu *)device;
    size_t capacity;
    TW_TRY(tw_vulkan_open(self, stream));
    TW_TRY(tw_vulkan_resolve(device, &job.place, &capacity, &(tw_access){0}));
    const int64_t end = job.place.offset + (int64_t)job.size;
    if (job.place.offset < 0 || (size_t)end > capacity)
        return tw_fail(TW_ERR_ARGUMENT,
                       "the copy covers bytes %" PRId64 " to %" PRId64 " of a buffer that has %zu",
                       job.place.offset, end, capacity);
    pthread_mutex_lock(&self->staging->lock);
    const tw_status status = (job.is_upload ? upload_pieces : download_pieces)(self, &job);
    pthread_mutex_unlock(&self->staging->lock);
    return status == TW_OK ? tw_trim_pool(self) : status;
}

tw_status tw_vulkan_upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size) {
    return copy(device, stream, (transfer){to, (char *)from, size, true});
}

tw_status tw_vulkan_download(tw_device *device, void *stream, void *to, tw_address from, size_t size) {
    return copy(device, stream, (transfer){from, to, size, false});
}

tw_status tw_open_staging(tw_vulkan_gpu *self) {
    self->staging = malloc(sizeof *self->staging);
    TW_TRY(tw_check_allocation(self->staging, "a device"));
    *self->staging = (tw_staging){.lock = PTHREAD_MUTEX_INITIALIZER};
    return tw_make_region(self, TW_FOR_STAGING, 2 * (size_t)PIECE_BYTES, &self->staging->region);
}

void tw_close_staging(tw_vulkan_gpu *self) {
    tw_destroy_region(self, &self->staging->region);
    free(self->staging);
}
