/* AVX2: 12 of the 16 registers hold sums. Bytes are multiplied as i16, since the
 * byte instruction saturates. */
#include "cpu/isa/avx2.h"

/* One step of a 6 x 2 tile has few more multiply-adds than other instructions, and a core that is shared runs
 * short of issue slots. Compilers spill when they unroll it, so 16 steps along contiguous lines are spelt
 * out. The right operand is asked for from far ahead, since a busy neighbour drives it out of L2. */
// clang-format off
#define ROW(broadcast, accumulate, address, low, high)                                                       \
    broadcast " \\step*" address ", %%ymm14\n" accumulate("12", low) accumulate("13", high)
#define STEPS(word, broadcast, accumulate)                                                                   \
    __asm__ volatile(".irp step,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"                                     \
                     "vmovups \\step*64(%[right]), %%ymm12\n"                                                \
                     "vmovups \\step*64+32(%[right]), %%ymm13\n"                                             \
                     "prefetcht0 \\step*64+2048(%[right])\n"                                                  \
                     ROW(broadcast, accumulate, word "(%[upper])", "0", "1")                                 \
                     ROW(broadcast, accumulate, word "(%[upper],%[line])", "2", "3")                         \
                     ROW(broadcast, accumulate, word "(%[upper],%[line],2)", "4", "5")                       \
                     ROW(broadcast, accumulate, word "(%[lower])", "6", "7")                                 \
                     ROW(broadcast, accumulate, word "(%[lower],%[line])", "8", "9")                         \
                     ROW(broadcast, accumulate, word "(%[lower],%[line],2)", "10", "11")                     \
                     ".endr"                                                                                 \
                     : SUMS(0), SUMS(1), SUMS(2), SUMS(3), SUMS(4), SUMS(5)                                  \
                     : [upper] "r"(left[0]), [lower] "r"(left[1]), [line] "r"(line), [right] "r"(right)      \
                     : "xmm12", "xmm13", "xmm14", "xmm15", "memory")
// clang-format on
#define SUMS(row) "+x"(sums[row][0]), "+x"(sums[row][1])
#define SINGLES(b, sum) "vfmadd231ps %%ymm" b ", %%ymm14, %" sum "\n"
#define DOUBLES(b, sum) "vfmadd231pd %%ymm" b ", %%ymm14, %" sum "\n"
#define PAIRS(b, sum) "vpmaddwd %%ymm" b ", %%ymm14, %%ymm15\nvpaddd %%ymm15, %" sum ", %" sum "\n"

#define HAS_SIXTEEN_STEPS
INLINE void sixteen_steps(tw_type type, const char *const *left, int64_t line, const char *right,
                          vector sums[][4]) {
    if (type == TW_F32) STEPS("4", "vbroadcastss", SINGLES);
    if (type == TW_F64) STEPS("8", "vbroadcastsd", DOUBLES);
    if (type == TW_I16) STEPS("4", "vbroadcastss", PAIRS);
}

#include "cpu/isa/isa.h"
#include "cpu/simd/bytes.h"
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
    X(outer, f32_avx2, TW_F32, TW_F32, TW_F32, 6, 2, 16)                                                     \
    X(outer, f32_wide_avx2, TW_F32, TW_F32, TW_F32, 2, 4, 10)                                                \
    X(outer, f64_avx2, TW_F64, TW_F64, TW_F64, 6, 2, 8)                                                      \
    X(outer, i16_avx2, TW_I16, TW_I16, TW_I32, 6, 2, 24)                                                     \
    X(patches, f32_patches_avx2, TW_F32, TW_F32, TW_F32, 6, 2, 16)                                           \
    X(patches, f32_wide_patches_avx2, TW_F32, TW_F32, TW_F32, 4, 3, 15)                                      \
    X(groups, f32_groups_avx2, TW_F32, TW_F32, TW_F32, 9, 2, 14)                                             \
    X(lanes, bf16_lanes_avx2, TW_BF16, TW_F32, TW_F32, 16, 2, 8)                                             \
    X(lanes, f32_lanes_avx2, TW_F32, TW_F32, TW_F32, 16, 2, 8)                                               \
    X(lanes, f64_lanes_avx2, TW_F64, TW_F64, TW_F64, 16, 2, 4)                                               \
    X(lanes, i32_lanes_avx2, TW_I32, TW_I32, TW_I32, 16, 2, 8)                                               \
    X(axpy, f32_axpy_avx2, TW_F32, TW_F32, TW_F32, 4, 0, 16)                                                 \
    X(axpy, f16_axpy_avx2, TW_F32, TW_F16, TW_F32, 4, 0, 12)                                                 \
    X(axpy, bf16_axpy_avx2, TW_F32, TW_BF16, TW_F32, 4, 0, 12)                                               \
    X(axpy, f64_axpy_avx2, TW_F64, TW_F64, TW_F64, 4, 0, 8)                                                  \
    X(dot, f32_dot_avx2, TW_F32, TW_F32, TW_F32, 3, 0, 16)                                                   \
    X(dot, f16_dot_avx2, TW_F32, TW_F16, TW_F32, 3, 0, 12)                                                   \
    X(dot, bf16_dot_avx2, TW_F32, TW_BF16, TW_F32, 3, 0, 12)                                                 \
    X(dot, f64_dot_avx2, TW_F64, TW_F64, TW_F64, 3, 0, 8)                                                    \
    X(dot, i8_dot_avx2, TW_I16, TW_I8, TW_I32, 3, 0, 20)                                                     \
    X(dot, u8_dot_avx2, TW_I16, TW_U8, TW_I32, 3, 0, 20)

MICROKERNELS(DEFINE_MICROKERNEL)
static const tw_microkernel table[] = {MICROKERNELS(LIST_MICROKERNEL)};
static const tw_elementwise elementwise = {copy,    transpose, interleave, collect,
                                           operate, convert,   reduce,     follow_chain};

const tw_isa tw_avx2 = {"avx2",
                        table,
                        .microkernel_count = TW_COUNT(table),
                        .elementwise = &elementwise,
                        .attention = &attention_loops,
                        .decoder = &decoder,
                        .row_kernel = &row_kernel,
                        .panel_kernel = &panel_kernel};
