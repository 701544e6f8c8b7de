/* Arm's dot products multiply bytes of the same sign. */
#include "cpu/isa/neon.h"

#include "cpu/isa/isa.h"
#include "cpu/simd/bytes.h"
#include "cpu/simd/products.h"

#define MICROKERNELS(X)                                                                                      \
    X(outer, i8_dotprod, TW_I8, TW_I8, TW_I32, 6, 4, 32)                                                     \
    X(outer, u8_dotprod, TW_U8, TW_U8, TW_I32, 6, 4, 32)                                                     \
    X(dot, i8_dot_dotprod, TW_I8, TW_I8, TW_I32, 4, 0, 32)

MICROKERNELS(DEFINE_MICROKERNEL)
static const tw_microkernel table[] = {MICROKERNELS(LIST_MICROKERNEL)};

const tw_isa tw_dotprod = {"dotprod", table, .microkernel_count = TW_COUNT(table), .row_kernel = &row_kernel,
                           .panel_kernel = &panel_kernel};
