/* The library's own threads. They start when first wanted, spin briefly after work and then sleep. */
#pragma once
#include "core/base.h"

/* Calls `work` on this thread, and at the same time on as many as `helpers` idle workers, and returns when
 * all those calls have. A worker that is busy for another caller, or that wakes too late, is done without. */
void tw_pool_share(int helpers, void (*work)(void *context), void *context);
