/* kernels/vulkan/math.h on models of the devices that Vulkan allows, against libm's long double functions.
 * An argument multiplies the number of samples, and prints the worst errors. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <float.h>
#include <stdbool.h>
#include <stdlib.h>
#ifdef __SSE2__
#include <xmmintrin.h>
#endif

typedef float f32;
typedef double f64;
typedef long double wide;
typedef int32_t i32;
typedef int64_t i64;
typedef uint32_t u32;
typedef uint64_t u64;

/* <math.h> would clash with the header under test. */
wide fabsl(wide), floorl(wide), ceill(wide), truncl(wide), rintl(wide), sqrtl(wide), expl(wide), exp2l(wide),
    expm1l(wide), logl(wide), log2l(wide), log1pl(wide), sinl(wide), cosl(wide), tanhl(wide), erfl(wide),
    erfcl(wide), powl(wide, wide), fminl(wide, wide), fmaxl(wide, wide), copysignl(wide, wide),
    fmodl(wide, wide);
f32 fmaf(f32, f32, f32);
f64 fma(f64, f64, f64), sqrt(f64);

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

typedef union pun {
    f32 single;
    u32 single_bits;
    f64 twice;
    u64 twice_bits;
} pun;

static u32 f32_bits(f32 x) { return (pun){.single = x}.single_bits; }
static u64 f64_bits(f64 x) { return (pun){.twice = x}.twice_bits; }
static f32 bits_f32(u32 bits) { return (pun){.single_bits = bits}.single; }
static f64 bits_f64(u64 bits) { return (pun){.twice_bits = bits}.twice; }

static u64 random_bits(void) {
    static u64 state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state ^ state >> 32) * 0x9e3779b97f4a7c15u;
}

static u32 below(u32 limit) { return (u32)(random_bits() >> 32) % limit; }
static f64 between(f64 low, f64 high) { return low + (high - low) * (f64)(random_bits() >> 11) * 0x1p-53; }

/* The spacing of floats at x, in the width that has `bits`. */
static wide ulp_at(wide x, int bits) {
    const wide binade = bits_f64(f64_bits((f64)x) & f64_bits(INFINITY));
    const wide least = bits == 32 ? FLT_MIN : DBL_MIN, epsilon = bits == 32 ? FLT_EPSILON : DBL_EPSILON;
    return (binade < least ? least : binade > DBL_MAX ? 0x1p1023 : binade) * epsilon;
}

/* ---- The device ---- */

typedef struct model {
    const char *name;
    bool fuses, is_loose, flushes;
} model;

static const model models[] = {
    {"fused", true, false, false},
    {"unfused", false, false, false},
    {"fused and loose", true, true, false},
    {"unfused and loose", false, true, false},
#ifdef __SSE2__
    {"fused, loose and flushing", true, true, true},
    {"unfused and flushing", false, false, true},
#endif
};
static model device;

static void flush_subnormals(bool on) {
#ifdef __SSE2__
    const u32 results_and_operands = 0x8040;
    _mm_setcsr((_mm_getcsr() & ~results_and_operands) | (on ? results_and_operands : 0));
#else
    (void)on;
#endif
}

/* Most results of a loose built-in are as far off as they may be, in f32's ulps even for f64. Rounding adds
 * the last half of an ulp. */
static wide loosened(wide exact, f64 ulps) {
    if (!device.is_loose || exact == 0 || !(fabsl(exact) < INFINITY)) return exact;
    return exact + fminl(fmaxl(between(-3, 3), -1), 1) * (ulps - 0.5) * ulp_at(exact, 32);
}

static wide model_divide(wide a, wide b) {
    const bool is_defined = b == 0 || fabsl(b) == INFINITY || (fabsl(b) >= 0x1p-126 && fabsl(b) <= 0x1p126);
    return is_defined || b != b ? loosened(a / b, 2.5) : 12345;
}

/* Its precision is that of 1 / inversesqrt(x). */
static wide model_sqrt(wide x) { return x > 0 ? model_divide(1, loosened(1 / sqrtl(x), 2.5)) : 12345; }
static f32 model_fma_f32(f32 a, f32 b, f32 c) { return device.fuses ? fmaf(a, b, c) : a * b + c; }
static f64 model_fma_f64(f64 a, f64 b, f64 c) { return device.fuses ? fma(a, b, c) : a * b + c; }

static f64 host_sqrt(f64 x) { return sqrt(x); }

#define LIKE(x, value) ((__typeof__((x) + 0))(value))
#define __abs(x) _Generic(x, f32 : __builtin_fabsf, f64 : __builtin_fabs)(x)
#define __floor(x) LIKE(x, floorl(x))
#define __ceil(x) LIKE(x, ceill(x))
#define __trunc(x) LIKE(x, truncl(x))
#define __rint(x) LIKE(x, rintl(x))
#define __fma(a, b, c) _Generic(a, f32 : model_fma_f32, f64 : model_fma_f64)(a, b, c)
#define __divide(a, b) LIKE(a, model_divide(a, b))
#define __sqrt(x) LIKE(x, model_sqrt(x))
#define __exp2(x) ((f32)loosened(exp2l(x), 3 + 2 * fabsl(x)))

#define FN static inline __attribute__((unused))
#define UNROLLED(i, count) for (int i = 0; i < (count); i++)
#define HAS_F64 1
#define fmaf dialect_fmaf
#define fma dialect_fma
#define sqrt dialect_sqrt
#include "vulkan/math.h"

/* ---- The functions ---- */

typedef struct function {
    const char *name;
    f64 ulps;      /* 0.5 is correct rounding */
    f64 low, high; /* where most of the work is, and a third of the samples */
    f32 (*unary_f32)(f32);
    f64 (*unary_f64)(f64);
    wide (*unary)(wide);
    f32 (*binary_f32)(f32, f32);
    f64 (*binary_f64)(f64, f64);
    wide (*binary)(wide, wide);
} function;

static wide divide(wide a, wide b) { return a / b; }

#define UNARY(name, ...)                                                                                     \
    { #name, __VA_ARGS__, name##f, name, name##l }
#define BINARY(name, ...)                                                                                    \
    { #name, __VA_ARGS__, NULL, NULL, NULL, name##f, name, name##l }

static const function functions[] = {
    UNARY(fabs, 0, -4, 4),
    UNARY(floor, 0, -4, 4),
    UNARY(ceil, 0, -4, 4),
    UNARY(trunc, 0, -4, 4),
    UNARY(rint, 0, -4, 4),
    UNARY(sqrt, 0.5, 0, 16),
    UNARY(exp, 1.5, -110, 90),
    UNARY(exp2, 1.5, -155, 130),
    UNARY(expm1, 2.5, -2, 2),
    UNARY(log, 1.5, 0, 3),
    UNARY(log2, 2.5, 0, 3),
    UNARY(log1p, 1.5, -1, 2),
    UNARY(sin, 3, -10, 10),
    UNARY(cos, 3, -10, 10),
    UNARY(tanh, 5, -2, 2),
    UNARY(erf, 4, -4.5, 4.5),
    UNARY(erfc, 8, -2, 11),
    BINARY(pow, 1.5, 0.5, 2),
    BINARY(fmin, 0, -4, 4),
    BINARY(fmax, 0, -4, 4),
    BINARY(fmod, 0, -9, 9),
    BINARY(copysign, 0, -4, 4),
    {"divide", 0.5, 1, 2, NULL, NULL, NULL, tw_divide_f32, tw_divide_f64, divide},
};

static int effort;
static f64 worst[COUNT(functions)][2];

static f64 narrowed(wide x, int bits) { return bits == 32 ? (f32)x : (f64)x; }
static bool is_subnormal(wide x, int bits) { return x != 0 && fabsl(x) < (bits == 32 ? FLT_MIN : DBL_MIN); }

/* It is not inlined, so that none of its arithmetic moves past a change of the processor's mode. */
static __attribute__((noinline)) f64 call(const function *f, int bits, f64 x, f64 y) {
    if (bits == 32) return f->unary ? f->unary_f32((f32)x) : f->binary_f32((f32)x, (f32)y);
    return f->unary ? f->unary_f64(x) : f->binary_f64(x, y);
}

static f64 error_of(f64 got, wide want, int bits) {
    const f64 rounded = narrowed(want, bits);
    if (got != got || want != want) return got != got && want != want ? 0 : INFINITY;
    if (copysignl(1, got) != copysignl(1, want)) return INFINITY;
    if (want == 0 || fabsl(rounded) == INFINITY) return got == rounded ? 0 : INFINITY;
    return (f64)(fabsl(got - want) / ulp_at(want, bits));
}

static wide exact(const function *f, int bits, f64 x, f64 y) {
    /* A long double quotient or root may land on a tie of f64's, which the true one never does. */
    if (bits == 64 && f->binary == divide && !is_subnormal(divide(x, y), bits)) return x / y;
    if (bits == 64 && f->unary == sqrtl) return host_sqrt(x);
    return f->unary ? f->unary(x) : f->binary(x, y);
}

static f64 flushed(f64 x, int bits) { return is_subnormal(x, bits) ? copysignl(0, x) : x; }

/* A device that flushes may take any subnormal argument or result for 0. */
static f64 error_if_flushed(const function *f, int bits, f64 x, f64 y, f64 got) {
    const wide want = exact(f, bits, flushed(x, bits), flushed(y, bits));
    if (got == 0 && fabsl(want) < (bits == 32 ? FLT_MIN : DBL_MIN) + 4 * ulp_at(0, bits)) return 0;
    return error_of(flushed(got, bits), want, bits);
}

static void check(const function *f, int bits, f64 x, f64 y) {
    x = narrowed(x, bits), y = narrowed(y, bits);
    const bool may_give_either =
        (f->binary == fminl || f->binary == fmaxl) && !flushed(x, bits) && !flushed(y, bits);
    if (may_give_either) return;
    const wide want = exact(f, bits, x, y);
    const bool is_rounded_twice = f->binary == divide && is_subnormal(want, bits);
    for (size_t m = 0; m < COUNT(models); m++) {
        device = models[m];
        flush_subnormals(device.flushes);
        const f64 got = call(f, bits, x, y);
        flush_subnormals(false);
        f64 error = error_of(got, want, bits);
        if (device.flushes && error > f->ulps) error = error_if_flushed(f, bits, x, y, got);
        if (error > (is_rounded_twice ? 0.75 : f->ulps))
            fail_msg("%s(%a, %a) in f%d, %s: %a is %g ulps from %La", f->name, x, y, bits, device.name, got,
                     error, want);
        f64 *record = &worst[f - functions][bits / 64];
        if (error > *record && !is_subnormal(want, bits)) *record = error;
    }
}

static void special_values_give_what_c_says(void **state) {
    /* The last two are an f32 and an f64 that are extremely near multiples of pi / 2. */
    static const f64 sizes[] = {
        0,           0.5,         1,           1.5,         2,        2.5,           3,
        4,           20,          88.72283,    88.72284,    103.9,    128,           149,
        709.78,      709.79,      745,         1024,        1074,     0x1p23 + 1,    0x1p52 + 1,
        1 - 0x1p-24, 1 + 0x1p-23, 1 - 0x1p-53, 1 + 0x1p-52, 0x1p-149, FLT_MIN,       FLT_MAX,
        0x1p-1074,   DBL_MIN,     DBL_MAX,     INFINITY,    NAN,      0x1.f37c8ap95, 0x1.6ac5b262ca1ffp849};
    (void)state;
    for (const function *f = functions; f < functions + COUNT(functions); f++)
        for (int bits = 32; bits <= 64; bits += 32)
            for (size_t i = 0; i < 2 * COUNT(sizes); i++)
                for (size_t j = 0; j < (f->unary ? 1 : 2 * COUNT(sizes)); j++)
                    check(f, bits, i % 2 ? -sizes[i / 2] : sizes[i / 2],
                          j % 2 ? -sizes[j / 2] : sizes[j / 2]);
}

/* From the function's own range, from a wide one, or any number. */
static f64 sample(const function *f, int bits) {
    const f64 any = bits == 32 ? bits_f32((u32)(random_bits() >> 32)) : bits_f64(random_bits());
    const f64 choices[] = {between(f->low, f->high), between(-1, 1) * exp2l(between(-30, 12)), any};
    return any != any ? NAN : choices[below(3)];
}

static void samples_are_within_their_bounds(void **state) {
    (void)state;
    for (const function *f = functions; f < functions + COUNT(functions); f++)
        for (int bits = 32; bits <= 64; bits += 32)
            for (int i = 0; i < 6000 * effort; i++) {
                const f64 x = sample(f, bits);
                check(f, bits, x, f->unary ? 0 : sample(f, bits));
            }
}

static const function *function_named(const char *name) {
    const function *f = functions;
    while (__builtin_strcmp(f->name, name)) f++;
    return f;
}

static void powers_are_right_up_to_the_ends_of_the_range(void **state) {
    const function *f = function_named("pow");
    (void)state;
    for (int bits = 32; bits <= 64; bits += 32)
        for (int i = 0; i < 10000 * effort; i++) {
            const f64 x = sample(f, bits);
            const f64 y = between(-1.05, 1) * (bits == 32 ? 128 : 1024) / log2l(fabsl(x));
            check(f, bits, x, x < 0 ? rintl(y) : y);
        }
}

/* Floats within a few ulps of a power of 2 have quotients and roots that are all but ties. */
static f64 near_a_power_of_2(int bits) {
    const int ulps = (int)below(2u << below(bits == 32 ? 16 : 30));
    return (1 + (below(2) ? ulps : -0.5 * ulps) * ulp_at(1, bits)) * (1 << below(2));
}

static void near_ties_are_rounded_correctly(void **state) {
    const function *quotient = function_named("divide"), *root = function_named("sqrt");
    (void)state;
    for (int bits = 32; bits <= 64; bits += 32)
        for (int i = 0; i < 20000 * effort; i++) {
            const f64 a = near_a_power_of_2(bits), b = near_a_power_of_2(bits), any = between(1, 2);
            check(quotient, bits, a, b);
            check(quotient, bits, any, b);
            check(quotient, bits, a, any);
            check(root, bits, a, 0);
        }
}

static void fma_is_the_devices_own(void **state) {
    (void)state;
    device = models[0];
    assert_true(fmaf(1 + 0x1p-20f, 1 - 0x1p-20f, -1) == -0x1p-40f);
    assert_true(fma(1 + 0x1p-40, 1 - 0x1p-40, -1) == -0x1p-80);
}

int main(int count, char **arguments) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(special_values_give_what_c_says),
        cmocka_unit_test(samples_are_within_their_bounds),
        cmocka_unit_test(powers_are_right_up_to_the_ends_of_the_range),
        cmocka_unit_test(near_ties_are_rounded_correctly),
        cmocka_unit_test(fma_is_the_devices_own),
    };
    effort = count > 1 ? (int)strtol(arguments[1], NULL, 10) : 1;
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t f = 0; count > 1 && f < COUNT(functions); f++)
        print_message("%-8s  f32 %.3f  f64 %.3f\n", functions[f].name, worst[f][0], worst[f][1]);
    return failures;
}
