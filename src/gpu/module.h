/* From kernel files to a loaded function, through the caches in memory and on disk. */
#pragma once
#include "gpu/source.h"

/* A compiled kernel. It lasts as long as the process, since a captured graph may hold it. */
typedef struct tw_module {
    void *function; /* for the driver's launch() */
    char *log;
} tw_module;

/* The kernel `entry` of `text`, which is typically some #defines and one #include. Threads that ask for the
 * same kernel share one compile, and different kernels compile at once. */
tw_status tw_get_module(tw_gpu *gpu, const char *text, const char *entry, const tw_module **module);

/* For a kernel whose arguments take `bytes`. If the device's limit is lower, sets the shape's `spills` and
 * defines SPILLS in `text`: the first argument then lies in global memory. Or else refuses. */
tw_status tw_fit_arguments(const tw_gpu *gpu, size_t bytes, tw_launch_shape *shape, tw_text *text);
