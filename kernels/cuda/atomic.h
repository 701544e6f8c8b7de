/* The names of kernels/atomic.h under NVRTC. */
#pragma once

#define TW_ATOMIC_ADD atomicAdd
#define TW_ATOMIC_SWAP atomicCAS
#define TW_ATOMIC_MIN atomicMin
#define TW_ATOMIC_MAX atomicMax
#define TW_ATOMIC_ADD_F32 atomicAdd
