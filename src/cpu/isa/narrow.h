/* The verbs that instruction sets share if they have no masks, and a vector is one quad. */
#pragma once
#include "cpu/simd/vector.h"

#include <math.h>

INLINE vector at_most(vector limit, vector x) { return pick(limit < x, limit, x); }
INLINE vector at_least(vector limit, vector x) { return pick(limit > x, limit, x); }
INLINE i32s are_numbers(vector a, vector b) { return (a <= b) | (a > b); }
INLINE vector square_root(vector x) { return (vector){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }
INLINE vector load_quads(const uint8_t *const *lines, int64_t at) { return load(lines[0] + at); }

typedef int64_t part;

INLINE part first_bytes(int64_t count) { return count; }

INLINE vector load_part(const char *from, part bytes) {
    u32s value = {0};
    UNROLLED_FOR(int64_t i = 0; i < LANES; i++) {
        uint32_t word = 0;
        if (4 * i < bytes) memcpy(&word, from + 4 * i, 4);
        value[i] = word;
    }
    return (vector)value;
}

INLINE void store_part(char *to, part bytes, vector value) {
    UNROLLED_FOR(int64_t i = 0; i < LANES; i++) {
        const uint32_t word = ((u32s)value)[i];
        if (4 * i < bytes) memcpy(to + 4 * i, &word, 4);
    }
}
