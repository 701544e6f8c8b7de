/* A call of C's library keeps a loop over threads from becoming vectors. So the commonest functions of f32
 * are Vulkan's, which need no branch. The rest are C's, and so are all of them without a fused multiply-add.
 */
#pragma once

FN f32 tw_fminf(f32 x, f32 y) { return x < y || y != y ? x : y; }
FN f32 tw_fmaxf(f32 x, f32 y) { return x > y || y != y ? x : y; }
#define fminf tw_fminf
#define fmaxf tw_fmaxf

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define __fma(a, b, c) _Generic(a, f32 : fmaf, default : fma)(a, b, c)
#define __abs fabsf
#define TW_ONLY_MATH_MACROS
#include "vulkan/math.h"

FN f32 tw_residual_f32(f32 c, f32 a, f32 b) { return fmaf(-a, b, c); }
FN f32 tw_reciprocal_f32(f32 b) { return 1 / b; }
FN f32 tw_quotient_f32(f32 a, f32 b) { return a / b; }
FN f32 tw_divide_f32(f32 a, f32 b) { return a / b; }

#define expf tw_expf
#define exp2f tw_exp2f
#define expm1f tw_expm1f
#define tanhf tw_tanhf
#define logf tw_logf
#define log2f tw_log2f
#define log1pf tw_log1pf
#define erfcf tw_erfcf
#define erff tw_erff
TW_EXPONENTIALS(f32, u32, f)
TW_LOGARITHMS(f32, u32, f)
TW_ERROR_FUNCTIONS(f32, u32, f)
TW_QUICK_ERF(exp2f)
#endif
