/* This folder is plain C that the host and the kernels both compile. Here is as much of the dialect as the
 * host needs for it. In a kernel the driver's dialect.h takes this file's place, or builds on it. */
#pragma once
#include <math.h>
#include <stdbool.h>

/* The types of <stdint.h>. Its own names are left out, since GPUs' compilers lack them. */
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef __INT64_TYPE__ i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef __UINT64_TYPE__ u64;
typedef float f32;

/* The simulator defines FN and HAS_F64 itself. */
#ifndef FN
#define IS_HOST
#define FN static inline __attribute__((always_inline, unused))
#define HAS_F64 1
#endif
#define HAS_NATIVE_MATH 0
#define GLOBAL
#define SHARED
#define UNROLLED(i, count) for (int i = 0; i < (count); i++)
#define DEFINE_TABLE(name, words)                                                                            \
    static const u32 name##_table[] = {words};                                                               \
    FN u32 name(u32 i) { return name##_table[i]; }

/* Defines a function that reads the bits of a `from` as a `to`. */
#define DEFINE_BIT_CAST(to, name, from)                                                                      \
    FN to name(from x) {                                                                                     \
        const union {                                                                                        \
            from given;                                                                                      \
            to wanted;                                                                                       \
        } both = {x};                                                                                        \
        return both.wanted;                                                                                  \
    }

FN u32 multiply_high(u32 a, u32 b) { return (u32)((u64)a * b >> 32); }
DEFINE_BIT_CAST(u32, f32_bits, f32)
DEFINE_BIT_CAST(f32, bits_f32, u32)
#if HAS_F64
typedef double f64;
DEFINE_BIT_CAST(u64, f64_bits, f64)
DEFINE_BIT_CAST(f64, bits_f64, u64)
#endif
