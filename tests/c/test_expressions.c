/* The nodes that the parser makes, its errors, and the C that is printed for kernels. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "expr/expr.h"
#include "expr/rounds.h"

static const char *const names[] = {"x", "bytes", "wide", "huge", "misfit"};
static const tw_type types[] = {TW_F16, TW_I8, TW_I64, TW_U64, TW_F32};
static tw_problem problem;

static tw_status use_input(void *context, int input, int *slot) {
    (void)context;
    *slot = TW_FIRST_INPUT + input;
    problem.views[*slot].type = types[input];
    return strcmp(names[input], "misfit") ? TW_OK : tw_fail(TW_ERR_SHAPE, "it does not broadcast");
}

static tw_scope scope_of(const char *argument, const char *self, tw_type stored) {
    return (tw_scope){argument, self, stored, 0, !self, TW_COUNT(names), names, use_input};
}

static tw_status parse_epilogue(const char *text, tw_type sum_type) {
    const tw_scope scope = scope_of("epilogue", "acc", TW_NONE);
    problem = (tw_problem){.sum_type = sum_type, .views = {{.type = TW_I8}, {.type = TW_I8}}};
    return tw_expr_parse(text, &scope, &problem, &problem.exprs[TW_OUT]);
}

/* `second` may be NULL. */
static tw_status parse_rows(const char *first, const char *second, tw_type stored, bool is_empty) {
    const tw_scope scopes[] = {scope_of("expression", NULL, stored), scope_of("expression2", NULL, stored)};
    problem = (tw_problem){.kind = TW_EVALUATION, .sum_type = TW_F32};
    return tw_expr_parse_rows(second ? 2 : 1, (const char *const[]){first, second}, scopes, is_empty,
                              &problem);
}

static void expect_fault(tw_status status, const char *says) {
    if (status != TW_ERR_EXPRESSION || !strstr(tw_last_error(), says))
        fail_msg("status %d and \"%s\", without \"%s\"", status, tw_last_error(), says);
}

static int count_of(tw_op op) {
    int count = 0;
    for (int i = 0; i < problem.node_count; i++) count += problem.nodes[i].op == op;
    return count;
}

/* Whether the code for one node, with approximations allowed, has `wanted` in it. */
static bool prints(int root, const char *wanted) {
    tw_text text = {0};
    tw_expr_print_nodes(&problem, &root, 1, true, &text);
    const bool is_found = strstr(text.data, wanted) != NULL;
    free(text.data);
    return is_found;
}

static void a_fault_is_pointed_at(void **state) {
    static const char *const cases[][2] = {
        {"y = 1; acc + z",
         "column 14: unknown name \"z\"; the names here are acc, x, bytes, wide, huge, misfit, y"},
        {"gelu(acc", "column 9: expected \")\""},
        {"min(acc)", "min takes 2 arguments"},
        {"tan(acc)", "unknown function \"tan\""},
        {"acc ** 2", "column 6"},
        {"1 < acc < 2", "do not chain"},
        {"2acc", "expected a number"},
        {"", "column 1"},
        {"acc / sum(acc)", "column 7: sum is a reduction"},
        {"y = acc; z = y; acc", "column 10: the part \"z\" is unused"},
        {"y = acc; y = y; y", "column 10: \"y\" already has a value"},
        {"x = acc; x", "column 1: \"x\" already has a value"},
        {"y = y; y", "column 5: unknown name"},
        {"y = acc", "column 8: expected an operator, or \";\""},
        {"y = acc;", "column 9: expected a number"},
        {"acc and", "column 8"},
        {"acc android", "column 5"},
    };
    (void)state;
    for (size_t i = 0; i < TW_COUNT(cases); i++)
        expect_fault(parse_epilogue(cases[i][0], TW_F32), cases[i][1]);
}

static void a_fault_of_an_evaluation_is_pointed_at(void **state) {
    (void)state;
    expect_fault(parse_rows("acc", NULL, TW_NONE, false), "the names here are row, col, x");
    expect_fault(parse_rows("y = x; x", "x", TW_NONE, false),
                 "expression, column 1: the part \"y\" is unused");
    expect_fault(parse_rows("y", "y = x; y", TW_NONE, false), "expression, column 1: unknown name");
    expect_fault(parse_rows("x", "1 + argmin(x)", TW_NONE, true),
                 "expression2, column 5: argmin of an empty");
    assert_int_equal(parse_rows("sum(x)", "mean(x)", TW_NONE, true), TW_OK);
    assert_int_equal(parse_rows("x + misfit", NULL, TW_NONE, false), TW_ERR_SHAPE);
    assert_non_null(strstr(tw_last_error(), "column 5: it does not broadcast"));
}

static void reductions_and_parts_have_limits(void **state) {
    (void)state;
    assert_int_equal(parse_rows("sum(sum(sum(sum(x))))", NULL, TW_NONE, false), TW_OK);
    expect_fault(parse_rows("y = sum(sum(sum(sum(x)))); mean(y)", NULL, TW_NONE, false),
                 "column 28: reductions");
    tw_text sums = tw_format("0"), parts = tw_format("p0 = x; ");
    for (int i = 0; i < TW_MOST_REDUCTIONS; i++) tw_print(&sums, " + sum(x + %d)", i);
    assert_int_equal(parse_rows(sums.data, "sum(x + 3)", TW_NONE, false), TW_OK);
    expect_fault(parse_rows(sums.data, "-sum(x)", TW_NONE, false), "expression2, column 2: too many");
    for (int i = 0; i < 63; i++) tw_print(&parts, "p%d = p%d; ", i + 1, i);
    assert_int_equal(parse_rows(tw_print(&parts, "p63")->data, NULL, TW_NONE, false), TW_OK);
    expect_fault(parse_rows(parts.data, "y = x; y", TW_NONE, false), "too many named parts");
    free(sums.data), free(parts.data);
}

static void a_repeated_part_is_one_node(void **state) {
    (void)state;
    assert_int_equal(parse_rows("top = amax(x); exp(x - top) / sum(exp(x - amax(x)))", "top", TW_NONE, false),
                     TW_OK);
    assert_int_equal(problem.node_count, 6);
    assert_int_equal(problem.nodes[tw_result_node(&problem, TW_OUT2)].op, TW_OP_AMAX);
    tw_rounds rounds;
    tw_find_rounds(&problem, &rounds);
    assert_true(rounds.count == 2 && rounds.reduction_count == 2);
    /* The integers that the literal and the input began as are gone. */
    assert_int_equal(parse_epilogue("acc * -2 + bytes", TW_F32), TW_OK);
    assert_int_equal(problem.node_count, 5);
}

static void results_have_their_types(void **state) {
    static const struct {
        const char *text;
        tw_type stored, type;
        tw_op op;
        int sums;
    } cases[] = {
        {"y = bytes; y", TW_NONE, TW_I64, TW_OP_INPUT},
        {"huge", TW_NONE, TW_I64, TW_OP_INPUT},
        {"huge", TW_U64, TW_I64, TW_OP_INPUT},
        {"huge", TW_F32, TW_F32, TW_OP_INPUT},
        {"huge", TW_I32, TW_I64, TW_OP_WHERE},
        {"argmax(x)", TW_NONE, TW_I64, TW_OP_ARGMAX},
        {"mean(wide)", TW_NONE, TW_F32, TW_OP_MEAN},
        {"x > 0 and not x > 1", TW_NONE, TW_I32, TW_OP_WHERE},
        {"sum(x > 0)", TW_NONE, TW_I64, TW_OP_SUM, 1},
        {"sum(wide)", TW_NONE, TW_I64, TW_OP_SUM, 1},
        {"sum(bytes) / 2", TW_NONE, TW_F32, TW_OP_DIVIDE, 1},
        {"sum(wide)", TW_F32, TW_F32, TW_OP_UNWRAP, 2},
        {"sum(wide) % 7 / 2", TW_NONE, TW_F32, TW_OP_DIVIDE, 1},
        {"(wide - sum(bytes)) / 2", TW_NONE, TW_F32, TW_OP_DIVIDE, 1},
    };
    (void)state;
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        assert_int_equal(parse_rows(cases[i].text, NULL, cases[i].stored, false), TW_OK);
        const tw_node *result = &problem.nodes[tw_result_node(&problem, TW_OUT)];
        if (result->op != cases[i].op || result->type != cases[i].type ||
            count_of(TW_OP_SUM) != cases[i].sums)
            fail_msg("%s: op %d, type %d, %d sums", cases[i].text, result->op, result->type,
                     count_of(TW_OP_SUM));
    }
}

static void integer_sums_stay_integers_until_a_float_appears(void **state) {
    (void)state;
    assert_int_equal(parse_epilogue("y = acc // 2; relu(y * y + bytes)", TW_I32), TW_OK);
    assert_int_equal(tw_expr_type(&problem, problem.exprs[TW_OUT]), TW_I64);
    assert_int_equal(parse_epilogue("y = acc; y / 2", TW_I32), TW_OK);
    assert_int_equal(tw_expr_type(&problem, problem.exprs[TW_OUT]), TW_F32);
}

static void only_approximate_code_multiplies_by_a_reciprocal(void **state) {
    (void)state;
    assert_int_equal(parse_epilogue("30 * tanh(acc / 30)", TW_F32), TW_OK);
    for (int approximate = 0; approximate < 2; approximate++) {
        tw_text text = {0};
        tw_expr_print(&problem, problem.exprs[TW_OUT], approximate, &text);
        assert_int_equal(strstr(text.data, "divide") == NULL, approximate);
        assert_int_equal(strstr(text.data, "op_tanh_approximate") != NULL, approximate);
        free(text.data);
    }
}

/* The first output is printed alone, so only its sharing with the second can hold it back. */
static void every_user_limits_the_approximations(void **state) {
    static const struct {
        const char *user;
        bool fine, coarse;
    } cases[] = {
        {"y * 2", true, true},          {"sum(y)", true, false},         {"amax(-y)", true, false},
        {"round(y)", false, false},     {"y < 1", false, false},         {"y // 2", false, false},
        {"3 % y", false, false},        {"argmax(y)", false, false},     {"sin(y)", false, false},
        {"cos(mean(y))", false, false}, {"pow(2, y + 1)", false, false}, {"not y", false, false},
    };
    (void)state;
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        assert_int_equal(parse_rows("y = exp(x) + silu(x); y", cases[i].user, TW_F16, false), TW_OK);
        const int y = tw_result_node(&problem, TW_OUT);
        if (prints(y, "exp_approximate") != cases[i].fine || prints(y, "silu_approximate") != cases[i].coarse)
            fail_msg("%s", cases[i].user);
    }
}

static void a_reduction_is_read_and_its_largest_term_is_not_fused(void **state) {
    (void)state;
    assert_int_equal(parse_rows("x * 3 - amax(x * 3)", "sum(x * x)", TW_NONE, false), TW_OK);
    const int difference = tw_result_node(&problem, TW_OUT), sum = tw_result_node(&problem, TW_OUT2);
    assert_true(prints(difference, "reduced[0]") && prints(difference, "multiply_apart"));
    assert_true(prints(sum, "reduced[1]") && !prints(sum, "in["));
    assert_false(prints(problem.nodes[sum].arguments[0], "multiply_apart"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_fault_is_pointed_at),
        cmocka_unit_test(a_fault_of_an_evaluation_is_pointed_at),
        cmocka_unit_test(reductions_and_parts_have_limits),
        cmocka_unit_test(a_repeated_part_is_one_node),
        cmocka_unit_test(results_have_their_types),
        cmocka_unit_test(integer_sums_stay_integers_until_a_float_appears),
        cmocka_unit_test(only_approximate_code_multiplies_by_a_reciprocal),
        cmocka_unit_test(every_user_limits_the_approximations),
        cmocka_unit_test(a_reduction_is_read_and_its_largest_term_is_not_fused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
