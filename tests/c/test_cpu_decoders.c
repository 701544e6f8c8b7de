/* A scheme takes a fast form only if that form decodes it as the general decoder does. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "core/format.h"
#include "cpu/quantized.h"

enum { ROWS = 3, COLS = 512, LONGEST_SIDE = 1 << 30 };

static const char *const SERVED[] = {"codes=i8",
                                     "codes=u8 group=48",
                                     "fp8-block",
                                     "codes=e5m2 rows=0",
                                     "codes=i2 group=8",
                                     "codes=u2 scale=f16",
                                     "codes=i4 group=32",
                                     "q4g128",
                                     "nf4",
                                     "nvfp4",
                                     "mxfp4",
                                     "Q8_0",
                                     "MXFP4",
                                     "Q4_0",
                                     "Q4_1",
                                     "Q5_0",
                                     "Q5_1",
                                     "Q4_K",
                                     "Q5_K",
                                     "Q6_K",
                                     "Q2_K",
                                     "Q3_K",
                                     "TQ2_0",
                                     "IQ4_NL",
                                     "IQ4_XS",
                                     "IQ2_XXS",
                                     "IQ2_XS",
                                     "IQ2_S",
                                     "IQ3_XXS",
                                     "IQ3_S"};

static tw_scheme scheme_of(const char *format) {
    tw_scheme scheme;
    assert_int_equal(tw_parse_format("it", format, &scheme), TW_OK);
    return scheme;
}

/* The loops halve the scales of e2m1, which can lose the last bit of a subnormal. */
static bool agree(float fast, float general) {
    return fast == general || (isnan(fast) && isnan(general)) || fabsf(fast - general) < 0x1p-126F;
}

/* On random bytes, with each instruction set's decoder. */
static bool decodes_as_the_general_decoder(tw_scheme scheme) {
    static uint64_t state = 1;
    quantized q = open_quantized(scheme, NULL, ROWS, COLS);
    const int64_t size = matrix_bytes(q);
    assert_non_null(q.data = malloc((size_t)size));
    for (int64_t i = 0; i < size; i++) q.data[i] = (u8)((state = state * 6364136223846793005U + 1) >> 56);
    const tw_reader reader = tw_reader_of(q);
    bool is_same = true;
    for (int row = 0; row < ROWS; row++) {
        float fast[COLS], general[COLS];
        for (int col = 0; col < COLS; col += 8) decode_run(q, row, col, 8, general + col);
        for (int level = 0; tw_isa_at(level); level++) {
            if (!tw_isa_at(level)->decoder) continue;
            tw_isa_at(level)->decoder->decode(&reader, row, 0, 0, COLS, fast);
            for (int col = 0; col < COLS; col++) is_same &= agree(fast[col], general[col]);
        }
    }
    free(q.data);
    return is_same;
}

static void served_formats_take_a_fast_form(void **state) {
    (void)state;
    for (size_t i = 0; i < TW_COUNT(SERVED); i++) {
        const tw_scheme scheme = scheme_of(SERVED[i]);
        if (tw_form_of(scheme) == TW_NO_FORM || !decodes_as_the_general_decoder(scheme))
            fail_msg("%s", SERVED[i]);
    }
    assert_int_equal(tw_form_of(scheme_of("q4g128 order=tiles")), TW_NO_FORM);
    assert_int_equal(tw_form_of(scheme_of("q4g128 indexed=1")), TW_NO_FORM);
}

/* Every value of every byte, so that a field that is added later is covered too. */
static void a_changed_field_never_takes_a_wrong_form(void **state) {
    (void)state;
    for (size_t i = 0; i < TW_COUNT(SERVED); i++) {
        const tw_scheme served = scheme_of(SERVED[i]);
        for (size_t at = 0; at < sizeof served; at++)
            for (int value = 0; value < 256; value++) {
                tw_scheme changed = served;
                ((u8 *)&changed)[at] = (u8)value;
                if ((unsigned)changed.block_rows > LONGEST_SIDE ||
                    (unsigned)changed.block_cols > LONGEST_SIDE)
                    continue;
                if (tw_form_of(changed) != TW_NO_FORM && !decodes_as_the_general_decoder(changed))
                    fail_msg("%s with byte %zu of its scheme set to %d", SERVED[i], at, value);
            }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(served_formats_take_a_fast_form),
                                       cmocka_unit_test(a_changed_field_never_takes_a_wrong_form)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
