/* Element types against their definitions, scalars, and the epilogue parser's words. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "core/types.h"
#include "shared/functions.h"

static const struct {
    tw_type type;
    int bits, fraction, bias, greatest;
} floats[] = {{TW_F16, 16, 10, 15, 0x7bff}, {TW_BF16, 16, 7, 127, 0x7f7f}, {TW_E4M3, 8, 3, 7, 0x7e},
              {TW_E5M2, 8, 2, 15, 0x7b},    {TW_E2M1, 4, 1, 1, 7},         {TW_E2M3, 6, 3, 1, 31},
              {TW_E3M2, 6, 2, 3, 31}};

static double defined_value(size_t f, int code) {
    const int exponent = code >> floats[f].fraction, one = 1 << floats[f].fraction;
    return ldexp(code % one + (exponent ? one : 0),
                 (exponent ? exponent : 1) - floats[f].bias - floats[f].fraction);
}

/* The neighbours of a tie are f64's, which would become the tie itself if they were first rounded to f32. */
static void every_code_decodes_and_every_tie_goes_to_even(void **state) {
    (void)state;
    for (size_t f = 0; f < TW_COUNT(floats); f++)
        for (int code = 0; code <= floats[f].greatest; code++) {
            const tw_type type = floats[f].type;
            const int sign = 1 << (floats[f].bits - 1);
            const int next = code < floats[f].greatest || floats[f].bits == 16 ? code + 1 : code;
            const double value = defined_value(f, code), tie = (value + defined_value(f, code + 1)) / 2;
            assert_true(decode_f64(type, code) == value && decode_f64(type, code | sign) == -value);
            assert_int_equal(encode_f64(type, -value), code | sign);
            assert_int_equal(encode_f64(type, nextafter(tie, 0)), code);
            assert_int_equal(encode_f64(type, tie), code % 2 ? next : code);
            assert_int_equal(encode_f64(type, nextafter(tie, INFINITY)), next);
        }
}

static void integers_saturate(void **state) {
    static const struct {
        tw_type type;
        double value;
        u64 code;
    } cases[] = {{TW_I8, 126.5, 126},
                 {TW_I8, 127.5, 127},
                 {TW_I8, -1e30, 0x80},
                 {TW_U8, -0.6, 0},
                 {TW_U8, NAN, 0},
                 {TW_I16, -1.5, 0xfffe},
                 {TW_I32, 3e9, INT32_MAX},
                 {TW_U32, 3e9, 3000000000},
                 {TW_U32, 5e9, UINT32_MAX},
                 {TW_I64, 0x1p63, INT64_MAX},
                 {TW_U64, 0x1p63, 1ULL << 63},
                 {TW_U64, INFINITY, UINT64_MAX}};
    (void)state;
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        assert_int_equal(encode_f64(cases[i].type, cases[i].value), cases[i].code);
        assert_int_equal(encode_f32(cases[i].type, (f32)cases[i].value), cases[i].code);
    }
}

static void scalars_refuse_what_a_store_would_saturate(void **state) {
    static const struct {
        tw_type type;
        double last, first_refused;
    } cases[] = {{TW_F16, 65519, 65520},  {TW_E4M3, 464, 465},   {TW_E5M2, 61439, 61440},
                 {TW_E2M1, 6.9, 7},       {TW_E2M1, 0, NAN},     {TW_UE8M0, 0x1p-127, 0},
                 {TW_I8, -128.5, -128.6}, {TW_U8, 255.4, 255.5}, {TW_F32, INFINITY, 1e39}};
    tw_scalar scalar;
    (void)state;
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        assert_int_equal(tw_scalar_from_double(cases[i].type, cases[i].last, &scalar), TW_OK);
        assert_int_equal(scalar.bits, encode_f64(cases[i].type, cases[i].last));
        assert_int_equal(tw_scalar_from_double(cases[i].type, cases[i].first_refused, &scalar),
                         TW_ERR_ARGUMENT);
        assert_non_null(strstr(tw_last_error(), tw_type_name(cases[i].type)));
    }
    assert_int_equal(tw_scalar_from_uint(TW_I64, 1ULL << 63, &scalar), TW_ERR_ARGUMENT);
    assert_int_equal(tw_scalar_from_int(TW_U64, -1, &scalar), TW_ERR_ARGUMENT);
}

/* The hardware's tanh, which is exact here, takes up to 2^-11 of the 2^-10 that is allowed. */
static void the_fit_of_erf_leaves_room_for_the_hardware(void **state) {
    (void)state;
    for (int i = -20000; i <= 20000; i++) {
        const f32 x = (f32)i / 1000;
        assert_true(fabs(op_erf_approximate(x) - erf(x)) <= 0x1p-12 * fmin(fabs(x), 1));
        assert_true(fabs(op_gelu_approximate(x) - op_gelu_f64(x)) <= 0x1p-15 * fabs(x));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_code_decodes_and_every_tie_goes_to_even),
        cmocka_unit_test(integers_saturate),
        cmocka_unit_test(scalars_refuse_what_a_store_would_saturate),
        cmocka_unit_test(the_fit_of_erf_leaves_room_for_the_hardware),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
