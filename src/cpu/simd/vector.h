/* A vector register as plain bits, and the views of it. Define VECTOR_BYTES first.
 *
 * Each instruction set adds what C's vector operators cannot say:
 *
 * - first_bytes(count): a `part` that names the first `count` bytes, a multiple of 4.
 * - load_part(from, part), store_part(to, part, value): the other bytes read as 0, and are not touched.
 * - zip(size, half, a, b): alternates the 4- or 8-byte units of one half of each quad, which is 16 bytes; or,
 *   with a size of 16, the quads of one half of each vector.
 * - load_quads(lines, at): quad q comes from lines[4 * q] + at.
 * - widen(type, from): loads f16 or bf16 as f32, and bytes as i16.
 * - at_most(limit, x), at_least(limit, x), which give `x` if it is a NaN, and square_root(x): in f32.
 * - are_numbers(a, b): the lanes in which neither f32 is a NaN.
 * - multiply_add(left, right, a, b, sum): word by word.
 *
 * Types and sizes are constants by the time these are inlined, so their branches cost nothing. */
#pragma once
#include "cpu/simd/microkernel.h"
#include "shared/numbers.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__ /* which would take a count to mean that the loop is to be unrolled before it is inlined */
#define UNROLLED_FOR(...) _Pragma("clang loop unroll(full)") for (__VA_ARGS__)
#else
#define UNROLLED_FOR(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)
#endif
#define ROLLED_FOR(...) _Pragma("GCC unroll 1") for (__VA_ARGS__)

enum { LANES = VECTOR_BYTES / 4, QUADS = VECTOR_BYTES / 16 };

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));
typedef double f64s __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t i32s __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t u32s __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t u64s __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t lane_halves __attribute__((vector_size(2 * LANES)));

INLINE vector load(const void *from) {
    vector value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(void *to, vector value) { memcpy(to, &value, sizeof value); }

INLINE vector all(float x) { return x - (vector){0}; }

INLINE vector broadcast(int size, const void *from) {
    if (size == 8) {
        uint64_t word;
        memcpy(&word, from, sizeof word);
        return (vector)((u64s){0} + word);
    }
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return (vector)((u32s){0} + word);
}

INLINE vector pick(i32s where, vector yes, vector no) {
    return (vector)((where & (i32s)yes) | (~where & (i32s)no));
}

INLINE vector add(tw_type type, vector a, vector b) {
    switch (type) {
    case TW_F32: return a + b;
    case TW_F64: return (vector)((f64s)a + (f64s)b);
    case TW_I32: return (vector)((u32s)a + (u32s)b);
    default: return (vector)((u64s)a + (u64s)b);
    }
}

/* Moves every lane `bytes` towards lane 0, round the end. */
INLINE vector shift_down(vector value, int bytes) {
    vector shifted;
    UNROLLED_FOR(int i = 0; i < LANES; i++) shifted[i] = value[(i + bytes / 4) % LANES];
    return shifted;
}

/* Hides a value's origin, so that the compiler keeps it in one register and a loop of copies stays a loop. */
INLINE vector opaque(vector value) {
#if defined(__x86_64__)
    __asm__("" : "+v"(value));
#elif defined(__aarch64__)
    __asm__("" : "+w"(value));
#endif
    return value;
}

INLINE const char *opaque_pointer(const char *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* Asks for the next few cache lines that the loops will want, as far as L2. */
INLINE void fetch_ahead(tw_ahead *ahead, int lines) {
    tw_cursor cursor = ahead->cursor;
    if (cursor.at == 0) return;
    do {
        __builtin_prefetch((const char *)cursor.at, 0, 2);
        __builtin_prefetch((const char *)cursor.at + 64, 0, 2);
        if ((cursor.at += 128) >= cursor.end) cursor = tw_next_run(ahead);
    } while ((lines -= 2) > 0 && cursor.at);
    ahead->cursor = cursor;
}

/* An x86 instruction that adds to its destination. Left to choose, GCC moves the sums from register to
 * register until it spills them. */
#define ACCUMULATE(instruction, sum, a, b)                                                                   \
    __extension__({                                                                                          \
        __asm__ volatile(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));                            \
        sum;                                                                                                 \
    })

/* The same for pairs of i16, where that takes two instructions. */
#define ACCUMULATE_PAIRS(sum, a, b)                                                                          \
    __extension__({                                                                                          \
        vector pairs;                                                                                        \
        __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"                                          \
                         : "+v"(sum), "=&v"(pairs)                                                           \
                         : "v"(a), "v"(b));                                                                  \
        sum;                                                                                                 \
    })
