/* VNNI multiplies unsigned by signed bytes. products.h makes do with that for bytes of one sign. */
#define HAS_ONLY_MIXED_SIGNS
#include "cpu/isa/avx512.h"

#include "cpu/isa/isa.h"
#include "cpu/simd/bytes.h"
#include "cpu/simd/products.h"

#define MICROKERNELS(X)                                                                                      \
    X(outer, u8_i8_vnni, TW_U8, TW_I8, TW_I32, 6, 4, 128)                                                    \
    X(outer, i8_u8_vnni, TW_I8, TW_U8, TW_I32, 6, 4, 128)                                                    \
    X(outer, i8_vnni, TW_I8, TW_I8, TW_I32, 6, 4, 122)                                                       \
    X(outer, u8_vnni, TW_U8, TW_U8, TW_I32, 6, 4, 122)                                                       \
    X(outer, i16_vnni, TW_I16, TW_I16, TW_I32, 6, 4, 64)                                                     \
    X(dot, u8_i8_dot_vnni, TW_U8, TW_I8, TW_I32, 4, 0, 128)                                                  \
    X(dot, i8_i8_dot_vnni, TW_I8, TW_I8, TW_I32, 4, 0, 84)                                                   \
    X(dot, i8_dot_vnni, TW_I16, TW_I8, TW_I32, 4, 0, 48)                                                     \
    X(dot, u8_dot_vnni, TW_I16, TW_U8, TW_I32, 4, 0, 48)

MICROKERNELS(DEFINE_MICROKERNEL)
static const tw_microkernel table[] = {MICROKERNELS(LIST_MICROKERNEL)};

const tw_isa tw_vnni = {"vnni", table, .microkernel_count = TW_COUNT(table), .row_kernel = &row_kernel,
                        .panel_kernel = &panel_kernel};
