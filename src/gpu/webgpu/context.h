/* wgpu-native's library and a device's state, as the files of this folder share them.
 *
 * wgpu-native ends the process if it is asked to submit, map or wait after an error. So every call that can
 * fail stands between tw_webgpu_watch() and tw_webgpu_check(), and what failed is never used. */
#pragma once
#include <pthread.h>

#include "gpu/driver.h"
#include "gpu/fork.h"
#include "gpu/symbols.h"
#include "gpu/webgpu/api.h"
#include "translate/wgsl.h"

typedef struct tw_webgpu_api {
    TW_WEBGPU_FUNCTIONS(TW_SYMBOL_POINTER)
} tw_webgpu_api;

extern tw_webgpu_api tw_wgpu;
extern tw_vendor tw_webgpu_vendor;

typedef struct tw_webgpu_gpu tw_webgpu_gpu;

/* What tw_allocate() gives. */
typedef struct tw_webgpu_buffer {
    const tw_webgpu_gpu *owner;
    WGPUBuffer handle;
    size_t size, capacity; /* which is a multiple of 16 */
} tw_webgpu_buffer;

enum { TW_WEBGPU_ARGUMENT_BYTES = 16 << 10, TW_WEBGPU_SPARES = 16, TW_WEBGPU_SUBMISSIONS = 8 };

typedef struct tw_webgpu_uniforms {
    tw_wgsl_part part;
    char arguments[TW_WEBGPU_ARGUMENT_BYTES];
} tw_webgpu_uniforms;

/* Commands that are recorded and not yet submitted. */
typedef struct tw_webgpu_batch {
    WGPUCommandEncoder encoder;
    WGPUComputePassEncoder pass;
    int dispatches;
    size_t argument_bytes;
} tw_webgpu_batch;

struct tw_webgpu_gpu {
    tw_gpu gpu;
    tw_device_ops ops;
    WGPUAdapter adapter;
    WGPULimits limits;
    char compiler[200];
    pthread_mutex_t timing; /* is held while calls are timed */

    pthread_mutex_t lock; /* of all that follows, and of the device's error scopes */
    WGPUDevice device;
    WGPUQueue queue;
    char failure[400]; /* why it takes no more work, or "" */
    tw_webgpu_batch batch;
    tw_webgpu_uniforms latest; /* where a launch puts its own together */
    char *arguments;           /* the batch's, which go to `uniforms` as it is submitted */
    WGPUBuffer uniforms, staging;
    uint64_t submissions[TW_WEBGPU_SUBMISSIONS]; /* the latest come first */
    WGPUPassTimestampWrites stamps;              /* what the next pass writes, if it has a query set */
    tw_webgpu_buffer *nothing;                   /* stands for NULL */
    tw_webgpu_buffer *spares[TW_WEBGPU_SPARES];  /* released, and kept to be given again */
    unsigned releases;
    size_t dropped_bytes; /* since the last wait; work that has not ended may still hold them */
};

/* ---- context.c ---- */

/* Runs work(self, context) under the device's lock, on the library's own stack. It first makes the device,
 * which is put off until it is needed. Those below that take `self` are only for such work. */
tw_status tw_webgpu_enter(tw_device *device, void *stream,
                          tw_status (*work)(tw_webgpu_gpu *self, void *context), void *context);
void tw_webgpu_watch(tw_webgpu_gpu *self);
/* Reports the first error since then. `action` completes "could not". */
tw_status tw_webgpu_check(tw_webgpu_gpu *self, const char *action);
tw_status tw_webgpu_make_buffer(tw_webgpu_gpu *self, uint64_t usage, size_t size, WGPUBuffer *made);

/* ---- batches.c ---- */

/* The batch's encoder, for a command outside a pass. Call it while watching. */
WGPUCommandEncoder tw_webgpu_encoder(tw_webgpu_gpu *self);
/* entries[0] is filled in here, with a copy of the `size` bytes of `arguments`. */
tw_status tw_webgpu_dispatch(tw_webgpu_gpu *self, WGPUComputePipeline pipeline, WGPUBindGroupLayout layout,
                             WGPUBindGroupEntry *entries, int count, const void *arguments, size_t size,
                             const uint32_t blocks[3]);
tw_status tw_webgpu_submit(tw_webgpu_gpu *self);
/* Submits, and waits for all work. It takes no context. */
tw_status tw_webgpu_finish(tw_webgpu_gpu *self, void *context);

/* ---- buffers.c and copies.c ---- */

tw_status tw_webgpu_take_buffer(tw_webgpu_gpu *self, size_t size, tw_webgpu_buffer **made);
void tw_webgpu_drop_buffer(tw_webgpu_buffer *buffer);
/* An offset and a size are multiples of 4 for writing. */
tw_status tw_webgpu_write(tw_webgpu_gpu *self, WGPUBuffer to, size_t offset, const char *from, size_t size);
tw_status tw_webgpu_read(tw_webgpu_gpu *self, char *to, WGPUBuffer from, size_t offset, size_t size);

/* ---- Entries of tw_device_ops ---- */

tw_status tw_webgpu_allocate(tw_device *device, void *stream, size_t size, void **buffer);
void tw_webgpu_release(tw_device *device, void *stream, void *buffer);
tw_status tw_webgpu_resolve(tw_device *device, tw_address *address, size_t *size, tw_access *forbidden);
tw_status tw_webgpu_upload(tw_device *device, void *stream, tw_address to, const void *from, size_t size);
tw_status tw_webgpu_download(tw_device *device, void *stream, void *to, tw_address from, size_t size);
tw_status tw_webgpu_time(tw_device *device, tw_status (*work)(void *context, void *stream), void *context,
                         double *seconds);

extern const tw_driver tw_webgpu_driver;
