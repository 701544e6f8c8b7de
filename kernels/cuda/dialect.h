/* The dialect under NVRTC. Every driver has a header of this name that gives these names these meanings. */
#pragma once

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

/* NVIDIA's number for the chip. It is for this folder alone: other code asks for what is below. */
#define ARCH (__CUDA_ARCH__ / 10)

#define HAS_F64 1
#define HAS_SHUFFLE 1
/* With either of these two there is a warp.h. */
#define HAS_MMA 1
#define HAS_ASYNC_COPIES (ARCH >= 80)

#define FN static __device__ __forceinline__
/* Starts a function that is too long to copy into each of its callers. */
#define CALLED_FN static __device__ __noinline__
/* Starts a kernel that runs in blocks of `threads`, with registers left for `resident` blocks a processor. */
#define KERNEL(threads, resident) extern "C" __global__ __launch_bounds__(threads, resident) void
#define GLOBAL
#define SHARED
/* Qualifies a struct passed by value whose address is taken, so that it is not copied. */
#define UNIFORM const __grid_constant__
/* Declares the block's shared memory as `SHARED u8 *name`, aligned to 1024 bytes. In a kernel's outermost
 * scope only. */
#define SHARED_ARENA(name) extern __shared__ __align__(1024) u8 name[]
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define ROLLED(i, count) _Pragma("unroll 1") for (int i = 0; i < (count); i++)
/* Defines `u32 name(u32 i)`, which gives one of some constants. `words` is a macro that lists them. */
#define DEFINE_TABLE(name, words)                                                                            \
    FN u32 name(u32 i) {                                                                                     \
        static const u32 table[] = {words}; /* a module that never reads it then has no data to load */      \
        return table[i];                                                                                     \
    }

FN int thread_id(void) { return threadIdx.x; }
FN int block_id(int axis) { return axis == 0 ? blockIdx.x : axis == 1 ? blockIdx.y : blockIdx.z; }
FN int block_count(int axis) { return axis == 0 ? gridDim.x : axis == 1 ? gridDim.y : gridDim.z; }

FN void sync_block(void) { __syncthreads(); }
/* These four come with HAS_SHUFFLE. The whole warp must call warp_id(), whose shuffle tells the compiler that
 * all its lanes agree. */
FN int lane_id(void) { return threadIdx.x % 32; }
FN int warp_id(void) { return __shfl_sync(~0u, threadIdx.x / 32, 0); }
FN void sync_warp(void) { __syncwarp(); }
FN u32 shuffle(u32 value, int lane) { return __shfl_sync(~0u, value, lane); }

/* Returns the value before the addition. */
FN u32 atomic_add_u32(GLOBAL u32 *counter, u32 amount) { return atomicAdd(counter, amount); }
/* Stores `value` if the word is `expected`, and returns what it was. */
FN u32 tw_compare_and_swap(GLOBAL u32 *word, u32 expected, u32 value) {
    return atomicCAS(word, expected, value);
}

/* Comes before a kernel's first access to global memory if it is launched to overlap those before it. */
FN void await_earlier_kernels(void) {
    if (ARCH >= 90) asm volatile("griddepcontrol.wait;" ::: "memory");
}

/* The next kernel may start once every block has ended, or a thread of it has called this. */
FN void admit_later_kernels(void) {
    if (ARCH >= 90) asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
}

/* Units of aligned access, with members x, y and x, y, z, w. */
typedef uint2 u32x2;
typedef uint4 u32x4;

FN u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
FN u32 f32_bits(f32 x) { return __float_as_uint(x); }
FN f32 bits_f32(u32 bits) { return __uint_as_float(bits); }
FN u64 f64_bits(f64 x) { return __double_as_longlong(x); }
FN f64 bits_f64(u64 bits) { return __longlong_as_double(bits); }

/* C's mathematics is there under its own names: fmaf, expf, erf and so on. */

#include "native.h"
