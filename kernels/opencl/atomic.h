/* The names of kernels/atomic.h in OpenCL C 1.2. */
#pragma once

#define TW_ATOMIC_ADD atomic_add
#define TW_ATOMIC_SWAP atomic_cmpxchg
#define TW_ATOMIC_MIN atomic_min
#define TW_ATOMIC_MAX atomic_max
