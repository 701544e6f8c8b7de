/* The dialect in OpenCL C 1.2: the names of cuda/dialect.h with the same meanings. */
#pragma once

typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef float f32;

#define HAS_SHUFFLE 0
#define HAS_MMA 0
#define HAS_ASYNC_COPIES 0
#define HAS_NATIVE_MATH 0
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define HAS_F64 1
typedef double f64;
#else
#define HAS_F64 0
#endif

/* Forced inlining and unrolling keep a thread's arrays in registers. PoCL's plain `unroll` leaves loops whose
 * count is a parameter. */
#define FN static inline __attribute__((always_inline, unused))
#define CALLED_FN static __attribute__((noinline, unused))
#define KERNEL(threads, resident) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define GLOBAL __global
#define SHARED __local
#define UNIFORM const
/* Here the arena's size, SHARED_BYTES, must be known to the compiler, and its alignment is only 128. */
#define SHARED_ARENA(name) __local u8 name[SHARED_BYTES] __attribute__((aligned(128)))
#ifdef POCL_DEVICE_ADDRESS_BITS
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLLED(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#else
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#endif
#define ROLLED(i, count) _Pragma("unroll 1") for (int i = 0; i < (count); i++)
#define DEFINE_TABLE(name, words)                                                                            \
    __constant u32 name##_table[] = {words};                                                                 \
    FN u32 name(u32 i) { return name##_table[i]; }

/* No block has more than 1024 threads, so min() changes no value. It hides where the value comes from.
 * Intel's compiler for CPUs takes `(long)get_local_id(0) << 34 >> 32` for a sign extension and drops both
 * shifts, and its optimizer makes such shifts out of an offset that is held in a struct. */
FN int thread_id(void) { return min((int)get_local_id(0), 1023); }
FN int block_id(int axis) { return (int)get_group_id(axis); }
FN int block_count(int axis) { return (int)get_num_groups(axis); }

FN void sync_block(void) { barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); }
FN u32 atomic_add_u32(GLOBAL u32 *counter, u32 amount) { return atomic_add(counter, amount); }
FN u32 tw_compare_and_swap(GLOBAL u32 *word, u32 expected, u32 value) {
    return atomic_cmpxchg(word, expected, value);
}
FN void await_earlier_kernels(void) {}
FN void admit_later_kernels(void) {}

typedef uint2 u32x2;
typedef uint4 u32x4;

FN u32 multiply_high(u32 a, u32 b) { return mul_hi(a, b); }
FN u32 f32_bits(f32 x) { return as_uint(x); }
FN f32 bits_f32(u32 bits) { return as_float(bits); }
/* NVIDIA's compiler fuses a product into any later sum, but cannot know that no launch has an offset. */
#define UNFUSED(product) bits_f32(f32_bits(product) ^ (u32)get_global_offset(0))
/* Every device reads f16, even one that cannot compute in it, but Clang 13 and 14 then fail to declare the
 * function. A dialect may leave these two names out. */
#if defined(cl_khr_fp16) || !defined(__clang__) || __clang_major__ < 13 || __clang_major__ > 14
#define HAS_F16_READS 1
FN f32 bits_f16(u16 bits) { return vload_half(0, (const __private half *)&bits); }
#endif
#if HAS_F64
FN u64 f64_bits(f64 x) { return as_ulong(x); }
FN f64 bits_f64(u64 bits) { return as_double(bits); }
#endif

#include "math.h"
