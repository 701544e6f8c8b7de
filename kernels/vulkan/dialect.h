/* The dialect under the library's own translator: the names of cuda/dialect.h with the same meanings. Names
 * that start with two underscores are the translator's (src/translate/builtins.c and parse_type.c). */
#pragma once

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long u64, size_t;
typedef float f32;
#define true 1
#define false 0

#define HAS_F64 __HAS_F64
#define HAS_SHUFFLE (__PLANE_SIZE > 0)
#define HAS_MMA 0
#define HAS_ASYNC_COPIES 0
#define HAS_NATIVE_MATH 0

/* Every call is inlined. */
#define FN static
#define CALLED_FN static
#define KERNEL(threads, resident) __kernel(threads) void
#define GLOBAL __global
#define SHARED __shared
#define UNIFORM const
#define SHARED_ARENA(name) SHARED u8 *const name = __shared_memory(SHARED_BYTES)
#define UNROLLED(i, count) __unrolled for (int i = 0; i < (count); i++)
#define ROLLED(i, count) __rolled for (int i = 0; i < (count); i++)
#define DEFINE_TABLE(name, words)                                                                            \
    FN u32 name(u32 i) {                                                                                     \
        const u32 table[] = {words};                                                                         \
        return table[i];                                                                                     \
    }

FN int thread_id(void) { return __thread(); }
FN int block_id(int axis) { return axis == 0 ? __block(0) : axis == 1 ? __block(1) : __block(2); }
FN int block_count(int axis) { return axis == 0 ? __blocks(0) : axis == 1 ? __blocks(1) : __blocks(2); }

/* A barrier that orders global memory waits for every store to it. */
#ifdef TW_SYNCS_GLOBAL_MEMORY
#define TW_ORDERS_GLOBAL true
#else
#define TW_ORDERS_GLOBAL false
#endif

FN void sync_block(void) { __sync_block(TW_ORDERS_GLOBAL); }
FN u32 atomic_add_u32(GLOBAL u32 *counter, u32 amount) { return __atomic_add(counter, amount); }
FN u32 tw_compare_and_swap(GLOBAL u32 *word, u32 expected, u32 value) {
    return __compare_and_swap(word, value, expected);
}
FN void await_earlier_kernels(void) {}
FN void admit_later_kernels(void) {}

#if HAS_SHUFFLE
FN int lane_id(void) { return (u32)thread_id() % __PLANE_SIZE; }
FN int warp_id(void) { return (u32)thread_id() / __PLANE_SIZE; }
FN void sync_warp(void) { __sync_plane(TW_ORDERS_GLOBAL); }
FN u32 shuffle(u32 value, int lane) { return __shuffle(value, lane); }
#endif

/* Cooperative matrices, for tile/matrix.h. A whole plane holds one, and calls each of these. In shared memory
 * its lines, which are rows unless `by_columns`, lie a constant `pitch` of bytes apart. + and * take two of
 * one type, element by element. */
#define LEFT_MATRIX(type, rows, cols) __matrix(0, type, rows, cols)
#define RIGHT_MATRIX(type, rows, cols) __matrix(1, type, rows, cols)
#define SUM_MATRIX(type, rows, cols) __matrix(2, type, rows, cols)
#define load_matrix(matrix, from, pitch, by_columns) (matrix = __load_matrix(matrix, from, pitch, by_columns))
#define store_matrix(matrix, to, pitch) __store_matrix(matrix, to, pitch)
#define multiply_matrices(sums, left, right) (sums = __multiply_matrices(sums, left, right))

/* clang-format off */
typedef __vector { u32 x, y; } u32x2;
typedef __vector { u32 x, y, z, w; } u32x4;
/* clang-format on */

FN u32 multiply_high(u32 a, u32 b) { return __multiply_high(a, b); }
FN u32 f32_bits(f32 x) { return __f32_bits(x); }
FN f32 bits_f32(u32 bits) { return __bits_f32(bits); }
#if __HAS_EXACT_F16
#define HAS_F16_READS 1
#define HAS_F16_WRITES 1
FN f32 bits_f16(u16 bits) { return __bits_f16(bits); }
FN u32 f16_pair_bits(f32 low, f32 high) { return __f16_pair_bits(low, high); }
#endif
#if HAS_F64
typedef double f64;
FN u64 f64_bits(f64 x) { return __f64_bits(x); }
FN f64 bits_f64(u64 bits) { return __bits_f64(bits); }
#endif

#define INFINITY (1.0f / 0.0f)
#define NAN bits_f32(0x7fc00000u)

#include "math.h"

/* For outputs of 16 bits or fewer. The device's division is undefined for a divisor above 2^126. */
#define HAS_QUICK_MATH 1
FN f32 tw_native_exp2(f32 x) { return __exp2(x); }
FN f32 tw_native_divide(f32 x, f32 y) {
    const f32 scale = __abs(y) > 0x1p126f ? 0.25f : __abs(y) < 0x1p-126f ? 0x1p24f : 1;
    return __divide(x * scale, y * scale);
}
FN f32 tw_native_tanh(f32 x) {
    const f32 size = __abs(x), power = __exp2(-2.88539008f * size);
    return size < 0x1p-5f ? x : copysignf(__divide(1 - power, 1 + power), x);
}
FN f32 tw_native_gate(f32 x, f32 u) {
    const f32 power = __exp2(-2.88539008f * __abs(u));
    return __divide(u < 0 ? x * power : x, 1 + power);
}
