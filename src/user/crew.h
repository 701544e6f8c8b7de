/* Runs a block's threads in turn on one system thread. They are a plain loop until one must wait for the
 * others. From then on each is a fiber, which hands over to the next when it waits or ends. */
#pragma once
#include "core/base.h"
#include "cpu/machine.h"

enum { TW_MOST_BLOCK_THREADS = 1024 };

/* Two threads of a block that came to different places, so that one would wait for ever. */
typedef struct tw_divergence {
    int threads[2], places[2];
} tw_divergence;

/* TW_ERR_NO_MEMORY before it starts, or TW_ERR_DEVICE with a `divergence`. Neither sets a message. */
tw_status tw_run_block(const tw_cpu_kernel *kernel, const tw_cpu_setting *setting, tw_divergence *divergence);
