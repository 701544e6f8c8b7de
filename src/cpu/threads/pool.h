/* The library's own threads. They start when first wanted, spin briefly after work and then sleep. */
#pragma once
#include "core/base.h"

/* As a tw_parallel_for, in which this thread has index 0 and each worker always the same one. But a worker
 * that is busy for another caller, or that wakes too late, is done without, and one that stands in has an
 * index past `count`. `pool` is unused. */
tw_parallel_for tw_pool_for;
