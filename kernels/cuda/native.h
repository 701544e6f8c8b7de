/* Arithmetic that NVIDIA's chips do in one instruction. Shared code calls these only where the dialect has
 * HAS_NATIVE_MATH, and has plain C for every other device. */
#pragma once

#define HAS_NATIVE_MATH 1
/* What later chips add: bf16, and conversions into a pair of 16-bit floats. */
#define HAS_NATIVE_PAIRS (ARCH >= 80)
/* CUDA 12.0 has the conversions of 8-bit floats only from sm_90 on. */
#define HAS_NATIVE_FP8 (ARCH >= (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 ? 90 : 89))
#define HAS_NATIVE_TF32 (ARCH >= 90)

/* These define functions of one instruction that return an R: of one T, of two f32, or of three u32. */
#define IN_REGISTER_f32 "f"
#define IN_REGISTER_u16 "h"
#define IN_REGISTER_u32 "r"
#define DEFINE_NATIVE(R, head, text, ...)                                                                    \
    FN R head {                                                                                              \
        R result;                                                                                            \
        asm(text : "=" IN_REGISTER_##R(result) : __VA_ARGS__);                                               \
        return result;                                                                                       \
    }
#define NATIVE_1(R, name, T, text) DEFINE_NATIVE(R, name(T a), text, IN_REGISTER_##T(a))
#define NATIVE_2(R, name, text) DEFINE_NATIVE(R, name(f32 a, f32 b), text, "f"(a), "f"(b))
#define NATIVE_3(R, name, text) DEFINE_NATIVE(R, name(u32 a, u32 b, u32 c), text, "r"(a), "r"(b), "r"(c))

NATIVE_1(f32, tw_native_f16_to_f32, u16, "cvt.f32.f16 %0, %1;")
NATIVE_1(u32, tw_native_e4m3_to_f16, u16, "cvt.rn.f16x2.e4m3x2 %0, %1;")
NATIVE_1(u16, tw_native_to_f16, f32, "cvt.rn.f16.f32 %0, %1;")
NATIVE_1(u16, tw_native_to_bf16, f32, "cvt.rn.bf16.f32 %0, %1;")
NATIVE_1(u16, tw_native_to_e4m3, f32, "cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;")
NATIVE_1(u16, tw_native_to_e5m2, f32, "cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;")
NATIVE_1(u32, tw_native_to_tf32, f32, "cvt.rn.tf32.f32 %0, %1;")
/* The first argument goes to the high half. */
NATIVE_2(u32, tw_native_to_f16_pair, "cvt.rn.f16x2.f32 %0, %1, %2;")
NATIVE_2(u32, tw_native_to_bf16_pair, "cvt.rn.bf16x2.f32 %0, %1, %2;")
FN i32 tw_native_to_i32(f32 x) { return __float2int_rn(x); }
FN i32 tw_native_clamp(i32 x, i32 least, i32 greatest) { return min(max(x, least), greatest); }

NATIVE_2(f32, tw_native_multiply_apart, "mul.rn.f32 %0, %1, %2;")
NATIVE_2(f32, tw_native_divide, "div.full.f32 %0, %1, %2;")
NATIVE_1(f32, tw_native_tanh, f32, "tanh.approx.f32 %0, %1;")
FN f32 tw_native_gate(f32 x, f32 u) { return fmaf(0.5f * x, tw_native_tanh(u), 0.5f * x); }
NATIVE_1(f32, tw_native_sqrt, f32, "sqrt.approx.f32 %0, %1;")
NATIVE_1(f32, tw_native_rsqrt, f32, "rsqrt.approx.f32 %0, %1;")
NATIVE_1(f32, tw_native_exp2, f32, "ex2.approx.ftz.f32 %0, %1;")
NATIVE_1(f32, tw_native_log2, f32, "lg2.approx.f32 %0, %1;")
#if ARCH >= 80
NATIVE_2(f32, tw_native_min, "min.NaN.f32 %0, %1, %2;")
NATIVE_2(f32, tw_native_max, "max.NaN.f32 %0, %1, %2;")
#else
FN f32 tw_native_min(f32 x, f32 y) { return x < y || x != x ? x : y; }
FN f32 tw_native_max(f32 x, f32 y) { return x > y || x != x ? x : y; }
#endif

NATIVE_3(u32, tw_native_fma_f16_pairs, "fma.rn.f16x2 %0, %1, %2, %3;")
NATIVE_3(u32, tw_native_fma_bf16_pairs, "fma.rn.bf16x2 %0, %1, %2, %3;")
NATIVE_3(u32, tw_native_and_xor, "lop3.b32 %0, %1, %2, %3, 0x6a;")
NATIVE_1(u32, tw_native_low_in_both, u32, "{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l};}")
NATIVE_1(u32, tw_native_high_in_both, u32, "{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h};}")
