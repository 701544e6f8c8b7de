/* The one table of functions through which the layers above reach a device. */
#pragma once
#include "core/problem.h"
#include "core/text.h"

/* A step is a problem that a device has made ready to run. The device extends this struct with what it
 * decided, and never changes it afterwards. */
typedef struct tw_step {
    tw_device *device;
    size_t scratch_size;
    bool is_tuned; /* set by its plan: its blueprint was stored, and no caller forced it */
    tw_problem problem;
} tw_step;

typedef struct tw_recoding tw_recoding;

enum { TW_BUFFER_ALIGNMENT = 256 }; /* bytes: what a device's allocate() gives, and scratch needs */

/* What kernels do with a buffer. */
typedef enum tw_access { TW_NO_ACCESS, TW_READING, TW_WRITING, TW_READING_AND_WRITING } tw_access;

typedef struct tw_device_ops {
    /* Decides and compiles. `blueprint` is "" or the keys that are forced. This and describe() may have
     * large frames, so call them on the library's own stack (core/stack.h). */
    tw_status (*prepare)(tw_device *device, const tw_problem *problem, const char *blueprint, tw_step **step);
    /* `bindings` has an entry for each view. Several threads may run one step at once. With `is_later`, the
     * stream's last work is of the same call, and writes nothing that this reads or writes, scratch aside. */
    tw_status (*run)(const tw_step *step, const tw_binding *bindings, void *scratch, void *stream,
                     bool is_later);
    /* A stream on which run() refuses what it would on any other, and queues nothing. NULL unless the device
     * has limits that depend on the bindings. */
    void *rehearsal;
    tw_status (*describe)(const tw_step *step, tw_topic topic, tw_text *text);
    void (*discard)(tw_step *step);

    /* Queues one pass of shared/recode.h between two buffers. */
    tw_status (*recode)(tw_device *device, const tw_recoding *recoding, void *from, void *to, void *stream);
    /* Whether quantized weights are read fastest in TW_IN_TILES. NULL where they never are. */
    bool (*prefers_tiles)(const tw_device *device);
    /* prepare() may be given windows with gaps. If it refuses them, it gets the same work without. */
    bool takes_gaps;
    bool takes_gaps_in_patches; /* even where the filter is as large as the stride */

    /* As the public functions of the same names, but no size is 0. `synchronize` may be NULL where work is
     * done before its call returns. */
    tw_status (*allocate)(tw_device *device, void *stream, size_t size, void **buffer);
    void (*release)(tw_device *device, void *stream, void *buffer);
    tw_status (*upload)(tw_device *device, void *stream, tw_address to, const void *from, size_t size);
    tw_status (*download)(tw_device *device, void *stream, void *to, tw_address from, size_t size);
    tw_status (*synchronize)(tw_device *device, void *stream);

    /* Whether the stream is recording a graph. NULL where there are none. */
    bool (*is_capturing)(tw_device *device, void *stream);
    /* Device seconds for one call of `work`, which queues on `stream`. NULL where the host's
     * clock will do. */
    tw_status (*time)(tw_device *device, tw_status (*work)(void *context, void *stream), void *context,
                      double *seconds);
    /* Turns a tensor's address into the memory that it really names (an OpenCL sub-buffer into its parent),
     * and gives that memory's size and what its maker forbade. NULL where buffers are plain pointers. */
    tw_status (*resolve)(tw_device *device, tw_address *address, size_t *size, tw_access *forbidden);
} tw_device_ops;

struct tw_device {
    const tw_device_ops *ops;
    char name[32];
    char description[160]; /* the same for all devices on which the same blueprint is the best */
};

/* The CPU, which a NULL device stands for. */
tw_device *tw_cpu(void);

static inline bool tw_is_capturing(tw_device *device, void *stream) {
    return device->ops->is_capturing && device->ops->is_capturing(device, stream);
}
