/* A device, as the files of this folder share it.
 *
 * All its work goes to one queue, with a barrier between any two commands whose order could matter. So there
 * are no streams, and memory that is released may be given out again at once. */
#pragma once
#include <pthread.h>

#include "gpu/driver.h"
#include "gpu/vulkan/features.h"
#include "gpu/vulkan/loader.h"
#include "translate/translate.h"

/* A VkBuffer with memory of its own. */
typedef struct tw_region {
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkDeviceAddress address;
    char *mapped; /* if the host can see it */
    size_t size;
} tw_region;

typedef struct tw_vulkan_gpu {
    tw_gpu gpu;
    tw_device_ops ops;
    tw_vulkan_api api;

    /* What tw_vulkan_examine() finds. */
    VkPhysicalDevice physical;
    tw_features features; /* those that are used */
    tw_target target;
    bool requires_plane_size; /* a pipeline must ask for the target's */
    VkPhysicalDeviceLimits limits;
    VkPhysicalDeviceMemoryProperties memory;
    uint64_t largest_allocation;
    uint32_t queue_family, timestamp_bits;
    char compiler[256]; /* the driver's name and versions */

    /* Handles that are the caller's if `is_adopted`. */
    bool is_adopted;
    VkDevice device;
    VkQueue queue;
    struct tw_vulkan_gpu *adopted_before;

    /* Each part is made by tw_vulkan_open(), and is private to its file. */
    _Atomic enum { TW_UNOPENED, TW_OPEN, TW_CLOSED } state;
    struct tw_batches *batches;
    struct tw_pipelines *pipelines;
    struct tw_pool *pool;
    struct tw_staging *staging;
} tw_vulkan_gpu;

/* Calls one of the functions of `self`, a tw_vulkan_gpu. */
#define TW_VK(function, ...) tw_vulkan_check(self->api.function(__VA_ARGS__), #function)
/* The same for one that makes an object. A driver that fails may leave anything in `*handle`; this leaves 0.
 */
#define TW_VK_CREATE(function, handle, ...)                                                                  \
    tw_clear_on_failure(TW_VK(function, self->device, __VA_ARGS__, NULL, handle), handle)

static inline tw_status tw_clear_on_failure(tw_status status, void *handle) {
    if (status != TW_OK) memset(handle, 0, sizeof(uint64_t));
    return status;
}

/* ---- chip.c ---- */

/* Fills in all that follows from `physical`, with no feature beyond `allowed`, or says what it lacks. */
tw_status tw_vulkan_examine(tw_vulkan_gpu *self, tw_features allowed);
/* Takes the first family of queues in that range that can compute. */
tw_status tw_vulkan_choose_family(tw_vulkan_gpu *self, uint32_t first, uint32_t last);

/* ---- context.c ---- */

/* Starts every use of a device. The VkDevice and the parts are put off until the first, since on a GPU they
 * take hundreds of megabytes. */
tw_status tw_vulkan_open(tw_vulkan_gpu *self, const void *stream);
/* Refuses a device that is not from tw_device_from_vulkan(). */
tw_status tw_vulkan_as_adopted(tw_device *device, tw_vulkan_gpu **self);
/* Waits for the queue, and destroys the parts. */
void tw_vulkan_close_parts(tw_vulkan_gpu *self);

/* ---- region.c ---- */

typedef enum tw_region_use { TW_FOR_TENSORS, TW_FOR_ARGUMENTS, TW_FOR_TABLES, TW_FOR_STAGING } tw_region_use;

/* A failure leaves it empty. Destroying an empty one does nothing. */
tw_status tw_make_region(tw_vulkan_gpu *self, tw_region_use use, size_t size, tw_region *region);
void tw_destroy_region(tw_vulkan_gpu *self, tw_region *region);

/* A part's close function takes whatever its open function left, even after a failure. */

/* ---- batches.c ---- */

tw_status tw_open_batches(tw_vulkan_gpu *self);
void tw_close_batches(tw_vulkan_gpu *self);
/* The uniform buffer that holds launches' arguments. */
VkBuffer tw_argument_ring(const tw_vulkan_gpu *self);

/* Where to record a command, and to put its arguments. */
typedef struct tw_recording {
    VkCommandBuffer commands;
    char *arguments;
    uint32_t offset; /* of `arguments` in the ring */
} tw_recording;

/* The device addresses that some dispatches may touch. */
typedef struct tw_reach {
    int count;
    struct tw_stretch {
        VkDeviceAddress start, end;
        bool is_written;
    } stretches[TW_MAX_ARGUMENTS];
} tw_reach;

typedef enum tw_urgency { TW_SUBMIT_NOW, TW_SUBMIT_SOON, TW_SUBMIT_WITH_LATER_WORK } tw_urgency;

/* What is recorded between these two runs as if after all earlier work. `dispatch` is NULL for any other
 * command. If the first succeeds, it holds the queue's lock. `*ticket`, if asked for, is for tw_vulkan_wait()
 * once the command is submitted. */
tw_status tw_begin_command(tw_vulkan_gpu *self, const tw_reach *dispatch, size_t argument_bytes,
                           tw_recording *place);
tw_status tw_end_command(tw_vulkan_gpu *self, tw_urgency urgency, uint64_t *ticket);
/* Ticket 0 is always done. */
tw_status tw_vulkan_wait(tw_vulkan_gpu *self, uint64_t ticket);
/* Submits all work, and waits for it. */
tw_status tw_vulkan_finish(tw_vulkan_gpu *self);

/* ---- pipelines.c ---- */

tw_status tw_open_pipelines(tw_vulkan_gpu *self);
void tw_close_pipelines(tw_vulkan_gpu *self);
extern const tw_driver tw_vulkan_driver;

/* ---- pool.c ---- */

/* What a tensor's `data` points to. */
typedef struct tw_vulkan_buffer {
    const tw_vulkan_gpu *owner;
    VkBuffer buffer;
    size_t offset, size;     /* in `buffer` */
    VkDeviceAddress address; /* of that offset */
    struct tw_chunk *chunk;  /* NULL if `buffer` is the caller's */
    struct tw_vulkan_buffer *next;
} tw_vulkan_buffer;

tw_status tw_open_pool(tw_vulkan_gpu *self);
void tw_close_pool(tw_vulkan_gpu *self);
tw_status tw_vulkan_allocate(tw_device *device, void *stream, size_t size, void **buffer);
void tw_vulkan_release(tw_device *device, void *stream, void *buffer);
tw_status tw_vulkan_resolve(tw_device *device, tw_address *address, size_t *size, tw_access *forbidden);
/* Gives back to the driver what the pool holds beyond its reserve. That waits for the queue. */
tw_status tw_trim_pool(tw_vulkan_gpu *self);

/* ---- copies.c ---- */

tw_status tw_open_staging(tw_vulkan_gpu *self);
void tw_close_staging(tw_vulkan_gpu *self);
tw_status tw_vulkan_upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size);
tw_status tw_vulkan_download(tw_device *device, void *stream, void *to, tw_address from, size_t size);

/* ---- timer.c ---- */

/* The one stream besides NULL. Its launches wait for the timer to submit them together. */
extern char tw_timed_stream;
tw_status tw_vulkan_time(tw_device *device, tw_status (*work)(void *context, void *stream), void *context,
                         double *seconds);
