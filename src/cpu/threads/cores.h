/* How many threads a call may use. */
#pragma once
#include "core/base.h"

enum { TW_MAX_THREADS = 256 };

/* TILEWRIGHT_NUM_THREADS, or else as many as the process can keep busy. Fails if the variable is no count. */
tw_status tw_default_threads(int *threads);
