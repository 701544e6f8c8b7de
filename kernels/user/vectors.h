/* Runs of a tensor's elements, which move by the widest accesses wherever their address allows. */
#pragma once
#include "user.h"
#include "words.h"

#define TW_LONGEST_VECTOR 16

/* `step` elements lie from each to the next, and only the first `left` exist. */
FN bool tw_moves_whole(tensor t, i64 offset, i64 step, i64 left, int count) {
    const int bytes = count * TYPE_BYTES(t.type), unit = bytes < WIDEST_ACCESS ? bytes : WIDEST_ACCESS;
    if (count < 2 || count > TW_LONGEST_VECTOR || (count & (count - 1))) return false;
    return (step == 1) & (left >= count) & (((u64)(t.data + offset * TYPE_BYTES(t.type)) & (unit - 1)) == 0);
}

/* Two values of f32 become a pair of 16-bit floats in one instruction. */
#define TW_DEFINE_VECTORS(T, decode, encode, is_f32)                                                         \
    FN void tw_load_vector_##T(tensor t, i64 offset, i64 left, T *values, int count) {                       \
        if (tw_moves_whole(t, offset, 1, left, count)) {                                                     \
            u32 words[MOST_WORDS(TW_LONGEST_VECTOR)];                                                        \
            load_global(words, t.data + offset * TYPE_BYTES(t.type), count * TYPE_BYTES(t.type));            \
            UNROLLED(e, count) values[e] = decode(t.type, get_code(words, t.type, e));                       \
        } else {                                                                                             \
            UNROLLED(e, count) values[e] = e < left ? load_##T(t, offset + e) : 0;                           \
        }                                                                                                    \
    }                                                                                                        \
    FN void tw_store_steps_##T(tensor t, i64 offset, i64 step, i64 left, const T *values, int count) {       \
        if (tw_moves_whole(t, offset, step, left, count)) {                                                  \
            u32 words[MOST_WORDS(TW_LONGEST_VECTOR)];                                                        \
            const bool in_pairs = is_f32 && (t.type == F16 || t.type == BF16);                               \
            UNROLLED(i, in_pairs ? count / 2 : 0)                                                            \
                words[i] = encode_pair(t.type, (f32)values[2 * i], (f32)values[2 * i + 1]);                  \
            UNROLLED(e, in_pairs ? 0 : count) put_code(words, t.type, e, encode(t.type, values[e]));         \
            store_global(t.data + offset * TYPE_BYTES(t.type), words, count * TYPE_BYTES(t.type));           \
        } else {                                                                                             \
            UNROLLED(e, count) {                                                                             \
                if (e < left) store_##T(t, offset + e * step, values[e]);                                    \
            }                                                                                                \
        }                                                                                                    \
    }                                                                                                        \
    FN void tw_store_vector_##T(tensor t, i64 offset, i64 left, const T *values, int count) {                \
        tw_store_steps_##T(t, offset, 1, left, values, count);                                               \
    }

TW_DEFINE_VECTORS(f32, decode_f32, tw_encode_single, true)
TW_DEFINE_VECTORS(i64, tw_decode_whole, tw_encode_whole, false)
#if HAS_F64
TW_DEFINE_VECTORS(f64, decode_f64, encode_f64, false)
#endif
