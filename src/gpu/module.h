/* From kernel files to a loaded function, through the caches in memory and on disk. */
#pragma once
#include "gpu/driver.h"

/* A compiled kernel. It lasts as long as the process, since a captured graph may hold it. */
typedef struct tw_module {
    void *function; /* for the driver's launch() */
    const char *log;
} tw_module;

/* Appends `text` with each `#include "name"` replaced, the first time, by the embedded file: that in the
 * driver's dialect folder if there is one, else that in kernels/. An #if round an #include is not understood.
 */
tw_status tw_expand_source(const tw_gpu *gpu, const char *text, tw_text *source);

/* The kernel `entry` of `text`, which is typically some #defines and one #include. */
tw_status tw_get_module(tw_gpu *gpu, const char *text, const char *entry, const tw_module **module);
