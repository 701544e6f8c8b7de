/* Weights that are packed once. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "tilewright.h"

static void packing_keeps_every_element(void **state) {
    static int16_t values[2][3][37][21];
    (void)state;
    for (int i = 0; i < 2 * 3 * 37 * 21; i++) ((int16_t *)values)[i] = (int16_t)i;
    const tw_tensor b = {.data = values, .type = TW_I16, .rank = 4, .shape = (int64_t[]){2, 3, 37, 21}};
    tw_tensor *packed;
    assert_int_equal(tw_pack_weights(&b, &packed), TW_OK);
    assert_memory_equal(packed->shape, b.shape, 4 * sizeof(int64_t));
    const int64_t *strides = packed->strides;
    for (int i = 0; i < 2 * 3 * 37 * 21; i++) {
        const int64_t at = i / 21 / 37 / 3 * strides[0] + i / 21 / 37 % 3 * strides[1] +
                           i / 21 % 37 * strides[2] + i % 21 * strides[3];
        assert_int_equal(((const int16_t *)packed->data)[at], i);
    }
    free(packed);
}

/* With many rows, A and B may be about as cheap to pack, so there B is made the left operand. */
static void a_product_reads_them_where_they_lie(void **state) {
    (void)state;
    const tw_tensor b = {
        .data = calloc(1 << 20, 4), .type = TW_F32, .rank = 2, .shape = (int64_t[]){1024, 1024}};
    tw_tensor *packed;
    assert_int_equal(tw_pack_weights(&b, &packed), TW_OK);
    for (int64_t m = 1; m <= 512; m *= 8) {
        const tw_tensor rows = {.type = TW_F32, .rank = 2, .shape = (int64_t[]){m, 1024}};
        tw_plan *plan;
        char *line;
        assert_int_equal(
            tw_plan_create(
                &(tw_args){.a = &rows, .b = packed, .out = &rows, .blueprint = m > 8 ? "swap=1" : NULL},
                &plan),
            TW_OK);
        assert_int_equal(tw_plan_describe(plan, TW_TOPIC_BLUEPRINT, &line), TW_OK);
        if (!strstr(line, strstr(line, "swap=1") ? "pack_left=0" : "pack_right=0")) fail_msg("%s", line);
        free(line);
        tw_plan_destroy(plan);
    }
    free(packed), free(b.data);
}

static void bad_weights_are_refused(void **state) {
    (void)state;
    float values[4] = {0};
    tw_tensor *packed, b = {.type = TW_F32, .rank = 2, .shape = (int64_t[]){2, 2}};
    assert_int_equal(tw_pack_weights(NULL, &packed), TW_ERR_ARGUMENT);
    assert_int_equal(tw_pack_weights(&b, NULL), TW_ERR_ARGUMENT);
    assert_int_equal(tw_pack_weights(&b, &packed), TW_ERR_ARGUMENT);
    b.data = values, b.rank = 1;
    assert_int_equal(tw_pack_weights(&b, &packed), TW_ERR_SHAPE);
    assert_null(packed);
    b.rank = 2, b.shape = (int64_t[]){0, 5};
    assert_int_equal(tw_pack_weights(&b, &packed), TW_OK);
    free(packed);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(packing_keeps_every_element),
                                       cmocka_unit_test(a_product_reads_them_where_they_lie),
                                       cmocka_unit_test(bad_weights_are_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
