/* C's functions of floats, with C's types. OpenCL C overloads one name for all widths, and then refuses
 * arguments of mixed types, as in pow(x, 2). */
#pragma once

/* clang-format off */
#define TW_OF_1(real, name) FN real tw_##name##_in_##real(real x) { return name(x); }
#define TW_OF_2(real, name) FN real tw_##name##_in_##real(real x, real y) { return name(x, y); }
#define TW_OF_3(real, name) FN real tw_##name##_in_##real(real x, real y, real z) { return name(x, y, z); }
/* PoCL's functions convert to integers on the way. Of a constant that no integer holds they are then
 * undefined, and a store of the result is dropped. */
#define TW_OF_NUMBER(real, name) FN real tw_##name##_in_##real(real x) { return x != x ? x : name(x); }
#define TW_RINT_OF(real) FN real tw_rint_in_##real(real x) { \
    return fabs(x) < (sizeof x == 4 ? 0x1p23f : 0x1p52f) ? rint(x) : x; }
#define TW_FUNCTIONS_OF(real) \
    TW_OF_1(real, fabs) TW_OF_1(real, floor) TW_OF_1(real, ceil) TW_OF_1(real, trunc) \
    TW_RINT_OF(real) TW_OF_1(real, sqrt) TW_OF_NUMBER(real, exp) TW_OF_NUMBER(real, exp2) \
    TW_OF_NUMBER(real, expm1) TW_OF_1(real, log) TW_OF_1(real, log2) TW_OF_1(real, log1p) \
    TW_OF_NUMBER(real, sin) TW_OF_NUMBER(real, cos) TW_OF_NUMBER(real, tanh) TW_OF_NUMBER(real, erf) \
    TW_OF_NUMBER(real, erfc) TW_OF_2(real, pow) TW_OF_2(real, fmin) TW_OF_2(real, fmax) \
    TW_OF_2(real, copysign) TW_OF_2(real, fmod) TW_OF_3(real, fma)
/* clang-format on */

TW_FUNCTIONS_OF(f32)
#define fabsf(x) tw_fabs_in_f32(x)
#define floorf(x) tw_floor_in_f32(x)
#define ceilf(x) tw_ceil_in_f32(x)
#define truncf(x) tw_trunc_in_f32(x)
#define rintf(x) tw_rint_in_f32(x)
#define sqrtf(x) tw_sqrt_in_f32(x)
#define expf(x) tw_exp_in_f32(x)
#define exp2f(x) tw_exp2_in_f32(x)
#define expm1f(x) tw_expm1_in_f32(x)
#define logf(x) tw_log_in_f32(x)
#define log2f(x) tw_log2_in_f32(x)
#define log1pf(x) tw_log1p_in_f32(x)
#define sinf(x) tw_sin_in_f32(x)
#define cosf(x) tw_cos_in_f32(x)
#define tanhf(x) tw_tanh_in_f32(x)
#define erff(x) tw_erf_in_f32(x)
#define erfcf(x) tw_erfc_in_f32(x)
#define powf(x, y) tw_pow_in_f32(x, y)
#define fmodf(x, y) tw_fmod_in_f32(x, y)
#define fminf(x, y) tw_fmin_in_f32(x, y)
#define fmaxf(x, y) tw_fmax_in_f32(x, y)
#define copysignf(x, y) tw_copysign_in_f32(x, y)
#define fmaf(x, y, z) tw_fma_in_f32(x, y, z)

#if HAS_F64
TW_FUNCTIONS_OF(f64)
/* A compiler's own header may have made these names macros. */
#undef fabs
#define fabs(x) tw_fabs_in_f64(x)
#undef floor
#define floor(x) tw_floor_in_f64(x)
#undef ceil
#define ceil(x) tw_ceil_in_f64(x)
#undef trunc
#define trunc(x) tw_trunc_in_f64(x)
#undef rint
#define rint(x) tw_rint_in_f64(x)
#undef sqrt
#define sqrt(x) tw_sqrt_in_f64(x)
#undef exp
#define exp(x) tw_exp_in_f64(x)
#undef exp2
#define exp2(x) tw_exp2_in_f64(x)
#undef expm1
#define expm1(x) tw_expm1_in_f64(x)
#undef log
#define log(x) tw_log_in_f64(x)
#undef log2
#define log2(x) tw_log2_in_f64(x)
#undef log1p
#define log1p(x) tw_log1p_in_f64(x)
#undef sin
#define sin(x) tw_sin_in_f64(x)
#undef cos
#define cos(x) tw_cos_in_f64(x)
#undef tanh
#define tanh(x) tw_tanh_in_f64(x)
#undef erf
#define erf(x) tw_erf_in_f64(x)
#undef erfc
#define erfc(x) tw_erfc_in_f64(x)
#undef pow
#define pow(x, y) tw_pow_in_f64(x, y)
#undef fmod
#define fmod(x, y) tw_fmod_in_f64(x, y)
#undef fmin
#define fmin(x, y) tw_fmin_in_f64(x, y)
#undef fmax
#define fmax(x, y) tw_fmax_in_f64(x, y)
#undef copysign
#define copysign(x, y) tw_copysign_in_f64(x, y)
#undef fma
#define fma(x, y, z) tw_fma_in_f64(x, y, z)
#endif
