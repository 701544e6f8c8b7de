/* A mask's intervals: they hold every value, and are tight enough to skip the tiles of the usual masks. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "expr/expr.h"
#include "expr/intervals.h"

static u64 seed = 1;

static i64 any_number(void) {
    static const i64 around[] = {
        0, 0, 0, 40, -40, (i64)1 << 31, -((i64)1 << 31), (i64)1 << 62, -((i64)1 << 62), INT64_MIN};
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return op_add_i64(around[(seed >> 33) % TW_COUNT(around)], (i64)(seed >> 60) - 8);
}

/* Half of them are one number. */
static interval any_interval_with(i64 member) {
    const interval wide = hull(exactly(member), hull(exactly(any_number()), exactly(any_number())));
    return seed >> 40 & 1 ? exactly(member) : wide;
}

static void expect_within(interval bounds, i64 value) {
    assert_true(bounds.low <= value && value <= bounds.high);
}

static void each_rule_bounds_its_operation(void **state) {
    for (int i = 0; i < 200000; i++) {
        const i64 x = any_number(), y = any_number();
        const interval a = any_interval_with(x), b = any_interval_with(y);
        expect_within(interval_negate(a), op_negate_i64(x));
        expect_within(interval_abs(a), op_abs_i64(x));
        expect_within(interval_add(a, b), op_add_i64(x, y));
        expect_within(interval_subtract(a, b), op_subtract_i64(x, y));
        expect_within(interval_multiply(a, b), op_multiply_i64(x, y));
        expect_within(interval_min(a, b), op_min_i64(x, y));
        expect_within(interval_max(a, b), op_max_i64(x, y));
        expect_within(interval_floor_divide(a, b), op_floor_divide_i64(x, y));
        expect_within(interval_remainder(a, b), op_remainder_i64(x, y));
        expect_within(interval_less(a, b), x < y);
        expect_within(interval_less_equal(a, b), x <= y);
        expect_within(interval_equal(a, b), x == y);
        expect_within(interval_not_equal(a, b), x != y);
        expect_within(interval_where(interval_less(a, b), b, a), x < y ? y : x);
    }
    (void)state;
}

static tw_problem problem;
enum { W = ATTENTION_SLOTS, M };

static tw_status use_input(void *context, int input, int *slot) {
    (void)context;
    problem.views[ *slot = W + input].type = TW_I64;
    return TW_OK;
}

/* On the tile of 128 x 128 from (row, col), where w is 300 and m could be anything. */
static interval on_tile(const char *mask, tw_use use, i64 row, i64 col) {
    const tw_scope scope = {"mask",    "acc",     .has_coordinates = true, 2, (const char *const[]){"w", "m"},
                            use_input, .use = use};
    problem = (tw_problem){.kind = TW_ATTENTION, .sum_type = TW_F32};
    assert_int_equal(tw_expr_parse(mask, &scope, &problem, &problem.exprs[MASK_EXPR]), TW_OK);
    const interval in[] = {[W] = exactly(300), [M] = any_integer()};
    return tw_expr_interval(&problem, problem.exprs[MASK_EXPR], between(row, row + 127),
                            between(col, col + 127), in);
}

static void the_usual_masks_hide_and_keep_whole_tiles(void **state) {
    static const struct {
        const char *mask;
        tw_use use;
        const char *tiles; /* along rows 512 to 639: hidden, in doubt or whole */
    } cases[] = {
        {"col <= row", TW_AS_TRUTH, "1111?000"},
        {"row - col < w", TW_AS_CAUSAL_TRUTH, "0??1?000"},
        {"abs(row - col) <= w", TW_AS_TRUTH, "0??111??"},
        {"col <= row or col < w + 400", TW_AS_TRUTH, "11111?00"},
        {"row // 256 == col // 256", TW_AS_TRUTH, "00001100"},
        {"col % 256 < 128", TW_AS_TRUTH, "10101010"},
        {"not (col > row)", TW_AS_TRUTH, "1111?000"},
        {"m", TW_AS_CAUSAL_TRUTH, "?????000"},
        {"m and col <= row", TW_AS_TRUTH, "?????000"},
        {"col <= row and m", TW_AS_TRUTH, "?????000"},
        {"acc > 0 or col < 128", TW_AS_TRUTH, "1???????"},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        char found[9] = {0};
        for (i64 j = 0; j < 8; j++) {
            const interval seen = on_tile(cases[i].mask, cases[i].use, 512, 128 * j);
            found[j] = "0?1"[seen.low + seen.high];
        }
        assert_string_equal(found, cases[i].tiles);
    }
    (void)state;
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_rule_bounds_its_operation),
                                       cmocka_unit_test(the_usual_masks_hide_and_keep_whole_tiles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
