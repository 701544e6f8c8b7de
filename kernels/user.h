/* What users' own kernels get, beside the dialect. The host defines TW_RANK_LIMIT, which no tensor's rank
 * passes. Types and ranks are constants where these structs are made, so all that depends on
 * them folds away. */
#pragma once
#include "parameter.h"
#include "shared/numbers.h"

#ifndef INFINITY
#define INFINITY bits_f32(F32_INFINITY)
#define NAN bits_f32(F32_NAN)
#endif

typedef struct tensor {
    GLOBAL u8 *data; /* of the element whose indices are all 0 */
    int type, rank;
    i64 shape[TW_RANK_LIMIT], strides[TW_RANK_LIMIT];
} tensor;

typedef struct scalar {
    int type;
    u64 code;
} scalar;

/* Reads a scalar or an element of any type as `real`, and rounds a `real` to an element. Offsets count
 * elements. */
#define TW_DEFINE_ACCESS(real, decode)                                                                       \
    FN real scalar_##real(scalar s) { return decode(s.type, s.code); }                                       \
    FN real load_##real(tensor t, i64 offset) { return decode(t.type, load_code(t.type, t.data, offset)); }  \
    FN void store_##real(tensor t, i64 offset, real value) {                                                 \
        store_code(t.type, t.data, offset, encode_##real(t.type, value));                                    \
    }

FN i64 tw_decode_whole(int type, u64 code) {
    if (TYPE_IS_INTEGER(type)) return decode_i64(type, code);
#if HAS_F64
    if (type == F64) return (i64)encode_f64(I64, bits_f64(code));
#endif
    return (i64)encode_f32(I64, decode_f32(type, code));
}

TW_DEFINE_ACCESS(f32, decode_f32)
TW_DEFINE_ACCESS(i64, tw_decode_whole)
#if HAS_F64
TW_DEFINE_ACCESS(f64, decode_f64)
#endif

/* ---- The kernel that calls the user's function ---- */

/* `words` are its offset in bytes, its shape and its strides. */
FN tensor tw_tensor(int type, int rank, GLOBAL u8 *buffer, const i64 *words) {
    tensor made;
    made.data = buffer + words[0], made.type = type, made.rank = rank;
    UNROLLED(i, TW_RANK_LIMIT) {
        made.shape[i] = i < rank ? words[1 + i] : 1;
        made.strides[i] = i < rank ? words[1 + rank + i] : 0;
    }
    return made;
}

FN scalar tw_scalar(int type, i64 word) {
    const scalar made = {type, (u64)word};
    return made;
}
