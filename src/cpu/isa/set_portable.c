/* Plain C, and the only home of the wide integers. */
#include "cpu/isa/portable.h"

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
    X(outer, f32_portable, TW_F32, TW_F32, TW_F32, 6, 2, 4)                                                  \
    X(outer, f64_portable, TW_F64, TW_F64, TW_F64, 6, 2, 2)                                                  \
    X(outer, i32_portable, TW_I32, TW_I32, TW_I32, 6, 2, 2)                                                  \
    X(outer, i64_portable, TW_I64, TW_I64, TW_I64, 6, 2, 1)                                                  \
    X(patches, f32_patches_portable, TW_F32, TW_F32, TW_F32, 6, 2, 4)                                        \
    X(groups, f32_groups_portable, TW_F32, TW_F32, TW_F32, 9, 2, 3)                                          \
    X(lanes, bf16_lanes_portable, TW_BF16, TW_F32, TW_F32, 16, 2, 2)                                         \
    X(lanes, f32_lanes_portable, TW_F32, TW_F32, TW_F32, 16, 2, 2)                                           \
    X(lanes, f64_lanes_portable, TW_F64, TW_F64, TW_F64, 16, 2, 1)                                           \
    X(lanes, i32_lanes_portable, TW_I32, TW_I32, TW_I32, 16, 2, 2)                                           \
    X(dot, f32_dot_portable, TW_F32, TW_F32, TW_F32, 2, 0, 4)                                                \
    X(dot, bf16_dot_portable, TW_F32, TW_BF16, TW_F32, 2, 0, 3)                                              \
    X(dot, f64_dot_portable, TW_F64, TW_F64, TW_F64, 2, 0, 2)

MICROKERNELS(DEFINE_MICROKERNEL)
static const tw_microkernel table[] = {MICROKERNELS(LIST_MICROKERNEL)};
static const tw_elementwise elementwise = {copy,    transpose, interleave, collect,
                                           operate, convert,   reduce,     follow_chain};

const tw_isa tw_portable = {"portable",
                            table,
                            .microkernel_count = TW_COUNT(table),
                            .elementwise = &elementwise,
                            .attention = &attention_loops,
                            .decoder = &decoder};
