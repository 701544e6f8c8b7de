/* The verbs in plain C. */
#pragma once
#define VECTOR_BYTES 16
#include "cpu/isa/narrow.h"

#ifdef __ARM_FEATURE_DOTPROD /* where every core has it, as on macOS, simd/codes.h uses it here too */
#include <arm_neon.h>
#endif

INLINE vector zip(int size, int half, vector a, vector b) {
    const int i = 2 * half;
    const u32s x = (u32s)a, y = (u32s)b;
    return (vector)(size == 4 ? (u32s){x[i], y[i], x[i + 1], y[i + 1]}
                              : (u32s){x[i], x[i + 1], y[i], y[i + 1]});
}

/* A copy in each unrolled loop would make this set much larger, and little faster. */
__attribute__((noinline, unused)) static vector widen_f16(const uint16_t codes[4]) {
    return (vector){decode_f32(F16, codes[0]), decode_f32(F16, codes[1]), decode_f32(F16, codes[2]),
                    decode_f32(F16, codes[3])};
}

INLINE vector widen(tw_type type, const char *from) {
    uint16_t codes[4];
    memcpy(codes, from, sizeof codes);
    if (type == TW_F16) return widen_f16(codes);
    return (vector)((u32s){codes[0], codes[1], codes[2], codes[3]} << 16);
}

INLINE vector multiply_add(tw_type left, tw_type right, vector a, vector b, vector sum) {
    (void)right;
    switch (left) {
    case TW_F32: return a * b + sum;
    case TW_F64: return (vector)((f64s)a * (f64s)b + (f64s)sum);
    case TW_I32: return (vector)((u32s)a * (u32s)b + (u32s)sum);
    default: return (vector)((u64s)a * (u64s)b + (u64s)sum);
    }
}
