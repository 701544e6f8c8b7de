/* Compiled kernels in the cache folder. Nothing here can fail a call: a fault in the cache only costs a
 * compile. */
#pragma once
#include "gpu/driver.h"

/* An entry's name: digests, in hexadecimal, of all that its binary depends on. */
typedef struct tw_kernel_key {
    char kernel[33];   /* the release, the target, the entry and the source; "" keeps it off the disk */
    char compiler[33]; /* "" if none is installed, and then any compiler's binary will do */
} tw_kernel_key;

tw_kernel_key tw_make_kernel_key(tw_gpu *gpu, const char *source, const char *entry);

/* Whether there is a sound entry, whose parts are then appended. */
bool tw_fetch_kernel(const tw_kernel_key *key, tw_text *binary, tw_text *log);
/* Also drops the entries used longest ago, while there are more than TW_KERNEL_CACHE_BYTES of them. */
void tw_store_kernel(const tw_kernel_key *key, const tw_text *binary, const tw_text *log);

enum { TW_KERNEL_CACHE_BYTES = 512 << 20 };
