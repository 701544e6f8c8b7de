/* Include it after an instruction set's verbs (see vector.h). */
#pragma once
#include "cpu/simd/vector.h"

/* Transposes the units of `count` vectors that lie `stride` apart, by log2(count) perfect shuffles. */
INLINE void shuffle(vector *v, int count, int stride, int size) {
    UNROLLED_FOR(int round = 0; round < __builtin_ctz((unsigned)count); round++) {
        vector zipped[4];
        UNROLLED_FOR(int i = 0; i < count; i++)
            zipped[i] = zip(size, i % 2, v[i / 2 * stride], v[(i + count) / 2 * stride]);
        UNROLLED_FOR(int i = 0; i < count; i++) v[i * stride] = zipped[i];
    }
}
