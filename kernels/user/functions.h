/* The epilogue's functions, for the types that it does not compute in too. */
#pragma once
#include "shared/functions.h"

#define TW_DEFINE_WHOLE(T)                                                                                   \
    FN T op_min_##T(T x, T y) { return x < y ? x : y; }                                                      \
    FN T op_max_##T(T x, T y) { return x > y ? x : y; }                                                      \
    FN T op_abs_##T(T x) { return x > 0 ? x : (T)(0 - (u64)x); }

TW_DEFINE_WHOLE(i32)
TW_DEFINE_WHOLE(u32)
TW_DEFINE_WHOLE(u64)

#if HAS_F64
#define TW_FOR_NUMBERS(X) X(i32) X(u32) X(i64) X(u64) X(f32) X(f64)
#else
#define TW_FOR_NUMBERS(X) X(i32) X(u32) X(i64) X(u64) X(f32)
#endif

#define TW_DEFINE_LIMITS(T)                                                                                  \
    FN T tw_clamp_##T(T x, T least, T greatest) { return op_min_##T(op_max_##T(x, least), greatest); }       \
    FN T tw_relu_##T(T x) { return op_max_##T(x, 0); }

TW_FOR_NUMBERS(TW_DEFINE_LIMITS)
