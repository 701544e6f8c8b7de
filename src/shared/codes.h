/* What can be done with the code of an element of any type: convert it, order it, or use it as an index. */
#pragma once
#include "shared/numbers.h"

/* Goes through a type that holds every value of `from`, so that there is one rounding. */
FN u64 convert_code(int to, int from, u64 code) {
    if (to == from) return code;
#if HAS_F64
    if (from == F64) return encode_f64(to, bits_f64(code));
    if (from == U64 && to != I64) return to == F32 ? f32_bits((f32)code) : encode_f64(to, (f64)code);
#else
    if (from == U64 && to != I64 && code >> 63) return encode_f32(to, (f32)code);
#endif
    if (!TYPE_IS_INTEGER(from)) return encode_f32(to, decode_f32(from, code));
    if (TYPE_BYTES(from) == 8 || from == U32) return encode_i64(to, decode_i64(from, code));
    return encode_i32(to, decode_i32(from, code));
}

/* ---- Order ---- */

/* Defines name(), an unsigned `word` that is larger where the element is. -0 equals 0, and every NaN is the
 * largest. `top` is the sign's bit, and `most` the greatest magnitude that is a number. */
#define DEFINE_ORDER(name, word)                                                                             \
    FN word name(int type, word code, word top, word most) {                                                 \
        if (TYPE_IS_UNSIGNED(type) || type == UE8M0) return code;                                            \
        if (TYPE_IS_INTEGER(type)) return code ^ top;                                                        \
        const word magnitude = code & (top - 1), number = code & top ? top - magnitude : top + magnitude;    \
        return magnitude > most ? ~(word)0 : number;                                                         \
    }

DEFINE_ORDER(order_of_32_bits, u32)
DEFINE_ORDER(order_of_64_bits, u64)

/* For a type of up to 4 bytes. */
FN u32 narrow_order(int type, u32 code) {
    if (type == F32) return order_of_32_bits(type, code, 1u << 31, F32_INFINITY);
    if (type == BF16) return order_of_32_bits(type, code, 1u << 15, F32_INFINITY >> 16);
    const int sign = TYPE_IS_INTEGER(type) ? 8 * TYPE_BYTES(type) - 1 : sign_position(type);
    return order_of_32_bits(type, code, 1u << sign, largest_code(type) + (infinity_code(type) != 0));
}

FN u64 order_of(int type, u64 code) {
    if (TYPE_BYTES(type) < 8) return narrow_order(type, (u32)code);
    return order_of_64_bits(type, code, (u64)1 << 63, (u64)0x7ff << 52);
}

/* ---- Indices ---- */

enum { NO_ROW = -1, BAD_ROW = -2 };

/* The row that an index names in a table of `rows`: NO_ROW for -1, and BAD_ROW for any other outside it. */
FN i64 row_named(int type, u64 code, i64 rows) {
    const i64 index = decode_i64(type, code);
    return (u64)index < (u64)rows ? index : index == -1 && !TYPE_IS_UNSIGNED(type) ? NO_ROW : BAD_ROW;
}

/* The code that is taken from one of those two. */
FN u64 missing_code(int type, i64 row) {
    return row == NO_ROW || TYPE_IS_INTEGER(type) ? 0 : encode_f32(type, bits_f32(F32_NAN));
}
