/* Memory for tensors. A driver's allocations are slow and may be few, so buffers are cut from large chunks.
 */
#include <stdlib.h>

#include "core/tensor.h"
#include "gpu/vulkan/context.h"

enum { CHUNK_BYTES = 32 << 20, RESERVE_BYTES = 1 << 30 };

typedef struct tw_chunk {
    tw_region region;
    struct tw_chunk *next;
} tw_chunk;

/* A buffer that is released becomes a gap, so releasing allocates nothing. No two gaps touch. */
typedef struct tw_pool {
    pthread_mutex_t lock;
    tw_chunk *chunks;
    tw_vulkan_buffer *gaps, *wrapped;
} tw_pool;

static size_t room_of(size_t size) { return (size_t)tw_round_up((int64_t)size, TW_BUFFER_ALIGNMENT); }

static bool is_whole_chunk(const tw_vulkan_buffer *gap) { return gap->size == gap->chunk->region.size; }

static void destroy_chunk(tw_vulkan_gpu *self, tw_chunk **link, tw_chunk *chunk) {
    while (*link != chunk) link = &(*link)->next;
    *link = chunk->next;
    tw_destroy_region(self, &chunk->region);
    free(chunk);
}

/* Keeps unused chunks of up to `reserve` bytes in all, those that were used last first. */
static tw_status trim(tw_vulkan_gpu *self, size_t reserve) {
    for (tw_vulkan_buffer **link = &self->pool->gaps, *gap; (gap = *link);) {
        if (is_whole_chunk(gap) && gap->size > reserve) {
            TW_TRY(tw_vulkan_finish(self));
            destroy_chunk(self, &self->pool->chunks, gap->chunk);
            *link = gap->next;
            free(gap);
        } else {
            if (is_whole_chunk(gap)) reserve -= gap->size;
            link = &gap->next;
        }
    }
    return TW_OK;
}

tw_status tw_trim_pool(tw_vulkan_gpu *self) {
    pthread_mutex_lock(&self->pool->lock);
    const tw_status status = trim(self, RESERVE_BYTES);
    pthread_mutex_unlock(&self->pool->lock);
    return status;
}

static tw_status make_chunk_region(tw_vulkan_gpu *self, size_t room, tw_region *region) {
    TW_TRY(trim(self, RESERVE_BYTES));
    const tw_status status =
        tw_make_region(self, TW_FOR_TENSORS, room > CHUNK_BYTES ? room : CHUNK_BYTES, region);
    if (status != TW_ERR_NO_MEMORY) return status;
    TW_TRY(trim(self, 0));
    return tw_make_region(self, TW_FOR_TENSORS, room, region);
}

/* Its gap becomes the first. */
static tw_status add_chunk(tw_vulkan_gpu *self, size_t room) {
    tw_pool *pool = self->pool;
    tw_chunk *chunk = malloc(sizeof *chunk);
    tw_vulkan_buffer *gap = chunk ? malloc(sizeof *gap) : NULL;
    tw_status status = tw_check_allocation(gap, "a buffer");
    if (status == TW_OK) status = make_chunk_region(self, room, &chunk->region);
    if (status != TW_OK) {
        free(chunk), free(gap);
        return status;
    }
    chunk->next = pool->chunks, pool->chunks = chunk;
    *gap = (tw_vulkan_buffer){.buffer = chunk->region.buffer,
                              .size = chunk->region.size,
                              .address = chunk->region.address,
                              .chunk = chunk,
                              .next = pool->gaps};
    pool->gaps = gap;
    return TW_OK;
}

/* The smallest that will do. A small buffer stays out of a large chunk, which it would keep from the driver.
 */
static tw_vulkan_buffer **find_gap(tw_pool *pool, size_t room) {
    tw_vulkan_buffer **best = NULL;
    for (tw_vulkan_buffer **link = &pool->gaps, *gap; (gap = *link); link = &gap->next) {
        const size_t whole = gap->chunk->region.size;
        if (gap->size >= room && (whole <= CHUNK_BYTES || whole / 2 <= room) &&
            (!best || gap->size < (*best)->size))
            best = link;
    }
    return best;
}

static tw_status cut(tw_vulkan_gpu *self, size_t size, tw_vulkan_buffer *made) {
    const size_t room = room_of(size);
    tw_vulkan_buffer **link = find_gap(self->pool, room);
    if (!link) {
        TW_TRY(add_chunk(self, room));
        link = &self->pool->gaps;
    }
    tw_vulkan_buffer *gap = *link;
    *made = *gap;
    made->owner = self, made->size = size;
    gap->offset += room, gap->address += room, gap->size -= room;
    if (gap->size == 0) *link = gap->next, free(gap);
    return TW_OK;
}

tw_status tw_vulkan_allocate(tw_device *device, void *stream, size_t size, void **buffer) {
    tw_vulkan_gpu *self = (tw_vulkan_gpu *)device;
    TW_TRY(tw_vulkan_open(self, stream));
    if (room_of(size) > self->largest_allocation)
        return tw_fail(TW_ERR_NO_MEMORY, "%s could not allocate %zu bytes: its largest buffer has %" PRIu64,
                       device->name, size, self->largest_allocation);
    tw_vulkan_buffer *made = malloc(sizeof *made);
    TW_TRY(tw_check_allocation(made, "a buffer"));
    pthread_mutex_lock(&self->pool->lock);
    const tw_status status = cut(self, size, made);
    pthread_mutex_unlock(&self->pool->lock);
    if (status != TW_OK) {
        free(made);
        return tw_fail(status, "%s could not allocate %zu bytes: %s", device->name, size, tw_last_error());
    }
    *buffer = made;
    return TW_OK;
}

static void add_gap(tw_pool *pool, tw_vulkan_buffer *freed) {
    freed->owner = NULL, freed->size = room_of(freed->size);
    for (tw_vulkan_buffer **link = &pool->gaps, *gap; (gap = *link);) {
        const bool is_before = gap->offset + gap->size == freed->offset;
        if (gap->chunk != freed->chunk || !(is_before || freed->offset + freed->size == gap->offset)) {
            link = &gap->next;
            continue;
        }
        if (is_before) freed->offset = gap->offset, freed->address = gap->address;
        freed->size += gap->size;
        *link = gap->next;
        free(gap);
    }
    freed->next = pool->gaps, pool->gaps = freed;
}

static void unwrap(tw_pool *pool, tw_vulkan_buffer *wrapper) {
    tw_vulkan_buffer **link = &pool->wrapped;
    while (*link != wrapper) link = &(*link)->next;
    *link = wrapper->next;
    free(wrapper);
}

void tw_vulkan_release(tw_device *device, void *stream, void *buffer) {
    (void)stream;
    tw_vulkan_gpu *self = (tw_vulkan_gpu *)device;
    tw_vulkan_buffer *freed = buffer;
    if (tw_is_inherited(&tw_vulkan_vendor) || freed->owner != self) return;
    if (self->state == TW_CLOSED) {
        free(freed);
        return;
    }
    pthread_mutex_lock(&self->pool->lock);
    (freed->chunk ? add_gap : unwrap)(self->pool, freed);
    pthread_mutex_unlock(&self->pool->lock);
}

tw_status tw_vulkan_resolve(tw_device *device, tw_address *address, size_t *size, tw_access *forbidden) {
    const tw_vulkan_gpu *owner; /* copied, since host memory given by mistake may not be aligned */
    memcpy((void *)&owner, address->buffer, sizeof(void *));
    if (owner != (tw_vulkan_gpu *)device)
        return tw_fail(TW_ERR_ARGUMENT,
                       "the buffer is not one that tw_allocate() or tw_buffer_from_vulkan() gave for %s",
                       device->name);
    *size = ((const tw_vulkan_buffer *)address->buffer)->size;
    *forbidden = TW_NO_ACCESS;
    return TW_OK;
}

/* Tensors are checked for overlap only within a buffer, so no two buffers may share memory. */
static tw_status add_wrapper(tw_pool *pool, const tw_vulkan_buffer *wanted, void **buffer) {
    for (const tw_vulkan_buffer *other = pool->wrapped; other; other = other->next)
        if (wanted->address < other->address + other->size && other->address < wanted->address + wanted->size)
            return tw_fail(
                TW_ERR_OVERLAP,
                "vk_buffer shares memory with one that was given before and has not been released");
    tw_vulkan_buffer *made = malloc(sizeof *made);
    TW_TRY(tw_check_allocation(made, "a buffer"));
    *made = *wanted;
    made->next = pool->wrapped;
    *buffer = pool->wrapped = made;
    return TW_OK;
}

tw_status tw_buffer_from_vulkan(tw_device *device, uint64_t vk_buffer, size_t size, void **buffer) {
    TW_TRY(tw_require("buffer", buffer));
    *buffer = NULL;
    tw_vulkan_gpu *self;
    TW_TRY(tw_vulkan_as_adopted(device, &self));
    if (!vk_buffer) return tw_fail(TW_ERR_ARGUMENT, "vk_buffer is VK_NULL_HANDLE; it is required");
    TW_TRY(tw_vulkan_open(self, NULL));
    tw_vulkan_buffer wanted = {.owner = self, .buffer = (VkBuffer)vk_buffer, .size = size};
    VkMemoryRequirements needs;
    self->api.vkGetBufferMemoryRequirements(self->device, wanted.buffer, &needs);
    if (size > needs.size)
        return tw_fail(TW_ERR_ARGUMENT, "size is %zu, and vk_buffer has at most %" PRIu64 " bytes", size,
                       needs.size);
    wanted.address = self->api.vkGetBufferDeviceAddress(
        self->device, TW_VK_NEW(VkBufferDeviceAddressInfo, .buffer = wanted.buffer));
    if (!wanted.address || wanted.address % TW_MAX_ALIGNMENT)
        return tw_fail(TW_ERR_ARGUMENT,
                       "vk_buffer has the device address %#" PRIx64
                       "; it must have one that is aligned to %d bytes",
                       wanted.address, TW_MAX_ALIGNMENT);
    pthread_mutex_lock(&self->pool->lock);
    const tw_status status = add_wrapper(self->pool, &wanted, buffer);
    pthread_mutex_unlock(&self->pool->lock);
    return status;
}

tw_status tw_open_pool(tw_vulkan_gpu *self) {
    self->pool = malloc(sizeof *self->pool);
    TW_TRY(tw_check_allocation(self->pool, "a device"));
    *self->pool = (tw_pool){.lock = PTHREAD_MUTEX_INITIALIZER};
    return TW_OK;
}

void tw_close_pool(tw_vulkan_gpu *self) {
    tw_pool *pool = self->pool;
    while (pool->chunks) destroy_chunk(self, &pool->chunks, pool->chunks);
    for (tw_vulkan_buffer *gap; (gap = pool->gaps); free(gap)) pool->gaps = gap->next;
    free(pool);
}
