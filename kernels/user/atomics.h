/* Atomics of 32 bits. One that the device lacks is a loop of swaps. */
#pragma once
#include "atomic.h"
#include "user/functions.h"

/* The body of a function that gives the word at `place` the value `changed`, of its bits `before`. */
#define TW_RETRY(space, changed, result)                                                                     \
    u32 before, seen = *(space u32 *)place;                                                                  \
    do {                                                                                                     \
        before = seen;                                                                                       \
        seen = TW_ATOMIC_SWAP((space u32 *)place, before, changed);                                          \
    } while (seen != before);                                                                                \
    return result

#ifdef TW_ATOMIC_MIN
#define TW_EXTREME(T, space, native, plain) return native(place, x)
#else
#define TW_EXTREME(T, space, native, plain) TW_RETRY(space, (u32)plain((T)before, x), (T)before)
#endif

#ifdef TW_ATOMIC_ADD_F32
#define TW_ADD_F32(space) return TW_ATOMIC_ADD_F32(place, x)
#else
#define TW_ADD_F32(space) TW_RETRY(space, f32_bits(bits_f32(before) + x), bits_f32(before))
#endif

#define TW_DEFINE_WHOLE_ATOMICS(T, space, in)                                                                \
    FN T tw_add_##T##in(space T *place, T x) { return (T)TW_ATOMIC_ADD((space u32 *)place, (u32)x); }        \
    FN T tw_swap_##T##in(space T *place, T expected, T x) {                                                  \
        return (T)TW_ATOMIC_SWAP((space u32 *)place, (u32)expected, (u32)x);                                 \
    }                                                                                                        \
    FN T tw_min_##T##in(space T *place, T x) { TW_EXTREME(T, space, TW_ATOMIC_MIN, op_min_##T); }            \
    FN T tw_max_##T##in(space T *place, T x) { TW_EXTREME(T, space, TW_ATOMIC_MAX, op_max_##T); }

#define TW_DEFINE_ATOMICS(space, in)                                                                         \
    TW_DEFINE_WHOLE_ATOMICS(i32, space, in)                                                                  \
    TW_DEFINE_WHOLE_ATOMICS(u32, space, in)                                                                  \
    FN f32 tw_add_f32##in(space f32 *place, f32 x) { TW_ADD_F32(space); }

TW_DEFINE_ATOMICS(GLOBAL, _in_global)
TW_DEFINE_ATOMICS(SHARED, _in_shared)
