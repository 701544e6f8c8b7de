/* The loader's library and a device's context, as the files of this folder share them. */
#pragma once
#include "gpu/driver.h"
#include "gpu/fork.h"
#include "gpu/opencl/api.h"
#include "gpu/symbols.h"

typedef struct tw_opencl_api {
    TW_OPENCL_FUNCTIONS(TW_SYMBOL_POINTER)
} tw_opencl_api;

extern tw_opencl_api tw_cl;
/* No call of the driver comes before a check that this is not inherited: it would hang. */
extern tw_vendor tw_opencl_vendor;

typedef struct tw_opencl_gpu {
    tw_gpu gpu;
    cl_platform_id platform;
    cl_device_id id;
    uint64_t memory_bytes;
    const char *options; /* for the compiler */
    /* A kernel's source stands for its binary. PoCL makes machine code at the first launch, for that block
     * size, and caches it itself. Asking it for a binary makes a second version, which doubles the time. */
    bool keeps_source;
    _Atomic(cl_context) context;
    _Atomic(cl_command_queue) queue; /* what a NULL stream stands for */
    struct tw_opencl_gpu *next;      /* among the adopted devices */
} tw_opencl_gpu;

/* Turns the result of one of the loader's functions into a status and a message. */
tw_status tw_opencl_check(int result, const char *function);
#define TW_CL(function, ...) tw_opencl_check(tw_cl.function(__VA_ARGS__), #function)
/* Reads one property of an object into a variable of its type. */
#define TW_CL_GET(function, object, property, variable)                                                      \
    TW_CL(function, object, property, sizeof(variable), (void *)&(variable),                                 \
          NULL) // NOLINT(bugprone-sizeof-expression)

/* Makes the context, unless the caller gave one, and the default queue. They are put off until they are
 * needed, since a GPU's context takes hundreds of megabytes. */
tw_status tw_opencl_open(tw_opencl_gpu *self);
/* The queue that `stream` stands for, which must be in order and this device's. */
tw_status tw_opencl_queue(tw_opencl_gpu *self, void *stream, cl_command_queue *queue);

/* Appends a compiler's `words` about `source`, with each place named by its own file and line. */
void tw_opencl_mend_log(const char *source, const char *words, tw_text *log);

extern const tw_driver tw_opencl_driver;
extern const tw_device_ops tw_opencl_ops;
