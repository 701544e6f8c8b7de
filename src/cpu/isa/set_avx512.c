#include "cpu/isa/avx512.h"

#include "cpu/isa/isa.h"
#include "cpu/simd/chain.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/operate.h"
#include "cpu/simd/products.h"
#include "cpu/simd/reduce.h"

#include "cpu/simd/cache.h"
#include "cpu/simd/groups.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/patches.h"

#define MICROKERNELS(X)                                                                                      \
    X(outer, f32_avx512, TW_F32, TW_F32, TW_F32, 6, 4, 32)                                                   \
    X(outer, f32_tall_avx512, TW_F32, TW_F32, TW_F32, 8, 3, 32)                                              \
    X(outer, f64_avx512, TW_F64, TW_F64, TW_F64, 6, 4, 16)                                                   \
    X(patches, f32_patches_avx512, TW_F32, TW_F32, TW_F32, 6, 4, 32)                                         \
    X(patches, f32_tall_patches_avx512, TW_F32, TW_F32, TW_F32, 8, 3, 32)                                    \
    X(groups, f32_groups_avx512, TW_F32, TW_F32, TW_F32, 9, 2, 28)                                           \
    X(lanes, bf16_lanes_avx512, TW_BF16, TW_F32, TW_F32, 16, 4, 16)                                          \
    X(lanes, f32_lanes_avx512, TW_F32, TW_F32, TW_F32, 16, 4, 16)                                            \
    X(lanes, f64_lanes_avx512, TW_F64, TW_F64, TW_F64, 16, 4, 8)                                             \
    X(axpy, f32_axpy_avx512, TW_F32, TW_F32, TW_F32, 4, 0, 32)                                               \
    X(axpy, f16_axpy_avx512, TW_F32, TW_F16, TW_F32, 4, 0, 24)                                               \
    X(axpy, bf16_axpy_avx512, TW_F32, TW_BF16, TW_F32, 4, 0, 24)                                             \
    X(axpy, f64_axpy_avx512, TW_F64, TW_F64, TW_F64, 4, 0, 16)                                               \
    X(dot, f32_dot_avx512, TW_F32, TW_F32, TW_F32, 4, 0, 32)                                                 \
    X(dot, f16_dot_avx512, TW_F32, TW_F16, TW_F32, 4, 0, 24)                                                 \
    X(dot, bf16_dot_avx512, TW_F32, TW_BF16, TW_F32, 4, 0, 22)                                               \
    X(dot, f64_dot_avx512, TW_F64, TW_F64, TW_F64, 4, 0, 16)

MICROKERNELS(DEFINE_MICROKERNEL)
static const tw_microkernel table[] = {MICROKERNELS(LIST_MICROKERNEL)};
static const tw_elementwise elementwise = {copy,    transpose, interleave, collect,
                                           operate, convert,   reduce,     follow_chain};

const tw_isa tw_avx512 = {"avx512", table, .microkernel_count = TW_COUNT(table), .elementwise = &elementwise,
                          .attention = &attention_loops};
