/* AVX2: 12 of the 16 registers hold sums. Bytes are multiplied as i16, since the byte instruction saturates.
 */
#include "cpu/simd/avx2.h"

#include "cpu/simd/moves.h"
#include "cpu/simd/products.h"

#define MICROKERNELS(X)                                                                                      \
    X(outer, f32_avx2, TW_F32, TW_F32, TW_F32, 6, 2, 16)                                                     \
    X(outer, f64_avx2, TW_F64, TW_F64, TW_F64, 6, 2, 8)                                                      \
    X(outer, i16_avx2, TW_I16, TW_I16, TW_I32, 6, 2, 24)                                                     \
    X(lanes, f32_lanes_avx2, TW_F32, TW_F32, TW_F32, 16, 2, 8)                                               \
    X(lanes, f64_lanes_avx2, TW_F64, TW_F64, TW_F64, 16, 2, 4)                                               \
    X(lanes, i32_lanes_avx2, TW_I32, TW_I32, TW_I32, 16, 2, 8)                                               \
    X(dot, f32_dot_avx2, TW_F32, TW_F32, TW_F32, 3, 0, 16)                                                   \
    X(dot, f16_dot_avx2, TW_F32, TW_F16, TW_F32, 3, 0, 12)                                                   \
    X(dot, bf16_dot_avx2, TW_F32, TW_BF16, TW_F32, 3, 0, 12)                                                 \
    X(dot, f64_dot_avx2, TW_F64, TW_F64, TW_F64, 3, 0, 8)                                                    \
    X(dot, i8_dot_avx2, TW_I16, TW_I8, TW_I32, 3, 0, 20)                                                     \
    X(dot, u8_dot_avx2, TW_I16, TW_U8, TW_I32, 3, 0, 20)

MICROKERNELS(DEFINE_MICROKERNEL)
static const tw_microkernel table[] = {MICROKERNELS(LIST_MICROKERNEL)};
const tw_microkernel_set tw_set_avx2 = {.microkernels = table, .count = TW_COUNT(table), .moves = &moves};
