/* What differs between f32's and f64's elementary functions: polynomials and constants.
 *
 * Each polynomial is a least-squares fit at Chebyshev's nodes, weighted by its share of the result's error.
 * Its coefficients were rounded one by one, lowest first, and the rest fitted again.
 *
 *   name       of                     fits                                 for
 *   exp        r                      (exp(r) - 1 - r) / r^2               |r| <= log(2) / 2
 *   atanh      s^2                    (atanh(s) - s - s^3 / 3) / s^5       |s| <= 3 - sqrt(8)
 *   sin        r^2                    (sin(r) - r) / r^3                   |r| <= pi / 4
 *   cos        r^2                    (cos(r) - 1) / r^2                   |r| <= pi / 4
 *   erf        x^2                    erf(x) / x - 1                       |x| <= 1
 *   erfc       (x - mid) / (x + mid)  (1 + 2 x) exp(x^2) erfc(x) - 1       0 <= x <= end
 *   log2_erfc  x - 1                  log2(erfc(x))                        1 <= x <= 4
 *
 * LN2_HIGH is short enough that its product with any exponent is exact. tw_two_over_pi gives the bits of
 * 2 / pi, a word at a time; word 0 is the whole part. */
#pragma once

#define TW_POLYNOMIAL(T, name, count, ...)                                                                   \
    FN T tw_##name##_fit_##T(T x) {                                                                          \
        const T coefficients[count] = {__VA_ARGS__};                                                         \
        T value = coefficients[count - 1];                                                                   \
        UNROLLED(i, count - 1) value = __fma(value, x, coefficients[count - 2 - i]);                         \
        return value;                                                                                        \
    }

#define TW_LN2_HIGH_f32 0x1.62e4p-1f
#define TW_LN2_LOW_f32 1.4286068e-06f
#define TW_ERFC_MID_f32 2.0f
#define TW_ERFC_END_f32 10.1f
TW_POLYNOMIAL(f32, exp, 5, 0.49999997f, 0.16666543f, 0.041667506f, 0.008366544f, 0.0013864228f)
TW_POLYNOMIAL(f32, atanh, 3, 0.20000076f, 0.14273547f, 0.11709759f)
TW_POLYNOMIAL(f32, sin, 3, -0.16666655f, 0.008332191f, -0.000195186f)
TW_POLYNOMIAL(f32, cos, 4, -0.5f, 0.041666646f, -0.0013887311f, 2.4432553e-05f)
TW_POLYNOMIAL(f32, erf, 7, 0.12837917f, -0.37612626f, 0.11283583f, -0.026853692f, 0.005188074f,
              -0.0008007878f, 7.846108e-05f)
TW_POLYNOMIAL(f32, erfc, 10, 0.2769784f, -0.09276398f, -0.16603166f, 0.1640553f, -0.054202724f, -0.008059209f,
              0.00862762f, 0.0013110643f, -0.0012263481f, -0.00039786665f)
TW_POLYNOMIAL(f32, log2_erfc, 6, -2.6684167f, -3.8072147f, -1.2165055f, -0.05921894f, 0.013050624f,
              -0.0016687957f)

FN u32 tw_two_over_pi_f32(int word) {
    const u32 words[8] = {0,          0xa2f9836e, 0x4e441529, 0xfc2757d1,
                          0xf534ddc0, 0xdb629599, 0x3c439041, 0xfe5163ab};
    return words[word];
}

FN u32 tw_multiply_high_u32(u32 a, u32 b) { return (u32)((u64)a * b >> 32); }

#if HAS_F64
#define TW_LN2_HIGH_f64 0x1.62e42fefa38p-1
#define TW_LN2_LOW_f64 5.497923018708371e-14
#define TW_ERFC_MID_f64 4.0
#define TW_ERFC_END_f64 27.3
TW_POLYNOMIAL(f64, exp, 11, 0.5, 0.16666666666666677, 0.04166666666666661, 0.008333333333321449,
              0.001388888888892366, 0.00019841269886543755, 2.4801587237856793e-05, 2.7557243817331803e-06,
              2.7557352697977344e-07, 2.510916680896919e-08, 2.0889518094796673e-09)
TW_POLYNOMIAL(f64, atanh, 7, 0.2000000000000113, 0.14285714285048404, 0.11111111260227531,
              0.09090892158693231, 0.07693379874362657, 0.06628379468449898, 0.06598447356053598)
TW_POLYNOMIAL(f64, sin, 6, -0.16666666666666632, 0.008333333333322476, -0.00019841269829839336,
              2.7557313698700624e-06, -2.5050758704307865e-08, 1.5896808603679795e-10)
TW_POLYNOMIAL(f64, cos, 7, -0.5, 0.04166666666666659, -0.0013888888888872336, 2.4801587288455655e-05,
              -2.755731407615808e-07, 2.0875687981984553e-09, -1.1357917649079345e-11)
TW_POLYNOMIAL(f64, erf, 12, 0.12837916709551256, -0.3761263890318346, 0.11283791670942671,
              -0.026866170642934027, 0.005223977604958886, -0.0008548325882896756, 0.00012055292381221738,
              -1.4924692080130819e-05, 1.644690828906791e-06, -1.6204763954708612e-07, 1.3704842644455568e-08,
              -7.768890817108263e-10)
TW_POLYNOMIAL(f64, erfc, 23, 0.2329951186255525, -0.13962111684056286, 0.015379652102621525,
              0.0680970542547335, -0.10103906603638069, 0.09373283499691054, -0.06633036581100639,
              0.037167515560941826, -0.01619773406471918, 0.0050319697664921986, -0.0007577733042330787,
              -0.00019925554553551606, 0.00015062208868578557, -2.4403111511133965e-05,
              -1.1224385556870465e-05, 5.717931071934455e-06, 3.0072941642526927e-07, -8.35464204357352e-07,
              6.319736412204742e-08, 1.1577341340664205e-07, -7.818023955851667e-09, -1.3876246107118897e-08,
              -1.8782167501262083e-09)

FN u64 tw_two_over_pi_f64(int word) {
    const u64 words[20] = {0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
                           0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
                           0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
                           0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
                           0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
    return words[word];
}

FN u64 tw_multiply_high_u64(u64 a, u64 b) {
    const u64 a_low = (u32)a, a_high = a >> 32, b_low = (u32)b, b_high = b >> 32;
    const u64 middle = a_high * b_low + (a_low * b_low >> 32);
    return a_high * b_high + (middle >> 32) + ((a_low * b_high + (u32)middle) >> 32);
}
#endif
