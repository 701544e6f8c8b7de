#include "cpu/isa/neon.h"

#include "cpu/isa/isa.h"
#include "cpu/simd/chain.h"
#include "cpu/simd/convert.h"
#include "cpu/simd/decode.h"
#include "cpu/simd/moves.h"
#include "cpu/simd/operate.h"
#include "cpu/simd/products.h"
#include "cpu/simd/reduce.h"

#include "cpu/simd/cache.h"
#include "cpu/simd/groups.h"
#include "cpu/simd/lanes.h"
#include "cpu/simd/patches.h"

#define MICROKERNELS(X)                                                                                      \
    X(outer, f32_neon, TW_F32, TW_F32, TW_F32, 6, 4, 8)                                                      \
    X(outer, f64_neon, TW_F64, TW_F64, TW_F64, 6, 4, 4)                                                      \
    X(outer, i16_neon, TW_I16, TW_I16, TW_I32, 6, 4, 4)                                                      \
    X(patches, f32_patches_neon, TW_F32, TW_F32, TW_F32, 6, 4, 8)                                            \
    X(groups, f32_groups_neon, TW_F32, TW_F32, TW_F32, 9, 2, 8)                                              \
    X(lanes, bf16_lanes_neon, TW_BF16, TW_F32, TW_F32, 16, 4, 4)                                             \
    X(lanes, f32_lanes_neon, TW_F32, TW_F32, TW_F32, 16, 4, 4)                                               \
    X(lanes, f64_lanes_neon, TW_F64, TW_F64, TW_F64, 16, 4, 2)                                               \
    X(axpy, f32_axpy_neon, TW_F32, TW_F32, TW_F32, 4, 0, 8)                                                  \
    X(axpy, f16_axpy_neon, TW_F32, TW_F16, TW_F32, 4, 0, 6)                                                  \
    X(axpy, bf16_axpy_neon, TW_F32, TW_BF16, TW_F32, 4, 0, 6)                                                \
    X(axpy, f64_axpy_neon, TW_F64, TW_F64, TW_F64, 4, 0, 4)                                                  \
    X(dot, f32_dot_neon, TW_F32, TW_F32, TW_F32, 4, 0, 8)                                                    \
    X(dot, f16_dot_neon, TW_F32, TW_F16, TW_F32, 4, 0, 6)                                                    \
    X(dot, bf16_dot_neon, TW_F32, TW_BF16, TW_F32, 4, 0, 6)                                                  \
    X(dot, f64_dot_neon, TW_F64, TW_F64, TW_F64, 4, 0, 4)                                                    \
    X(dot, i8_dot_neon, TW_I16, TW_I8, TW_I32, 4, 0, 4)                                                      \
    X(dot, u8_dot_neon, TW_I16, TW_U8, TW_I32, 4, 0, 4)

MICROKERNELS(DEFINE_MICROKERNEL)
static const tw_microkernel table[] = {MICROKERNELS(LIST_MICROKERNEL)};
static const tw_elementwise elementwise = {copy,    transpose, interleave, collect,
                                           operate, convert,   reduce,     follow_chain};

const tw_isa tw_neon = {"neon",
                        table,
                        .microkernel_count = TW_COUNT(table),
                        .elementwise = &elementwise,
                        .attention = &attention_loops,
                        .decoder = &decoder};
