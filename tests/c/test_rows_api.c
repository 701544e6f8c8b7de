/* The public functions of rows, on the CPU: results, plans, and the checks on a call. */
#include "cache_folder.h"
#include "tensors.h"

static const float VALUES[2][3] = {{1, 5, 3}, {6, 4, 2}};
static _Alignas(16) float x[2][3], y[2][3];

#define X F32(x, SHAPE(2, 3))
#define Y F32(y, SHAPE(2, 3))
#define I32(memory, ...) (&(tw_tensor){.data = (memory), .type = TW_I32, __VA_ARGS__})
#define OF_X(text, ...) (&(tw_rows_args){text, .inputs = &(tw_input){"x", X}, .input_count = 1, __VA_ARGS__})
#define assert_floats(got, ...)                                                                              \
    assert_memory_equal(got, ((float[]){__VA_ARGS__}), sizeof((float[]){__VA_ARGS__}))

static int reset(void **state) {
    (void)state;
    memcpy(x, VALUES, sizeof x);
    memset(y, 0, sizeof y);
    return 0;
}

static void each_function_runs(void **state) {
    (void)state;
    int32_t ids[2];
    assert_ok(tw_evaluate(OF_X("x - amax(x)", .axis = &(int){0}, .out = Y)));
    assert_floats(y, -5, 0, 0, 0, -1, -1);
    assert_ok(tw_top_k(&(tw_rows_args){.x = X, .k = 1, .out = F32(y, SHAPE(2, 1)), I32(ids, SHAPE(2, 1))}));
    assert_floats(y, 5, 6);
    assert_ok(tw_take(&(tw_rows_args){.table = X, .indices = I32(ids, SHAPE(2)), .out = Y}));
    assert_floats(y, 6, 4, 2, 1, 5, 3);
    assert_ok(tw_put(&(tw_rows_args){.table = Y, .indices = I32(ids, SHAPE(1)), .x = F32(x[1], SHAPE(3))}));
    assert_floats(y, 6, 4, 2, 6, 4, 2);
}

static void a_result_is_described_before_it_exists(void **state) {
    (void)state;
    const tw_rows_args *args = OF_X("x / sum(x)", .expression2 = "argmax(x)");
    tw_type type;
    int rank;
    int64_t shape[TW_MAX_RANK];
    assert_ok(tw_rows_result(TW_EVALUATE, args, 0, &type, &rank, shape));
    assert_true(type == TW_F32 && rank == 2 && shape[0] == 2 && shape[1] == 3);
    assert_ok(tw_rows_result(TW_EVALUATE, args, 1, &type, &rank, shape));
    assert_true(type == TW_I64 && rank == 1 && shape[0] == 2);
    assert_fails(tw_rows_result(TW_EVALUATE, args, 2, &type, &rank, shape), TW_ERR_ARGUMENT, "output is 2");
    assert_fails(tw_rows_result(TW_EVALUATE, OF_X("x"), 1, &type, &rank, shape), TW_ERR_ARGUMENT,
                 "output is 1");
    assert_fails(tw_rows_result(TW_EVALUATE, args, 0, NULL, &rank, shape), TW_ERR_ARGUMENT, "type");
    assert_fails(tw_rows_result(TW_TOP_K + 1, args, 0, &type, &rank, shape), TW_ERR_ARGUMENT,
                 "function is 4");
}

static void a_plan_runs_only_what_it_was_made_for(void **state) {
    (void)state;
    tw_plan *plan;
    tw_input inputs[] = {{"x", F32(NULL, SHAPE(2, 3))}, {"s", .scalar = tw_f32(0)}};
    tw_rows_args args = {"sum(x) * s", .inputs = inputs, .input_count = 2, .out = F32(NULL, SHAPE(2))};
    assert_ok(tw_rows_plan_create(TW_EVALUATE, &args, &plan));
    assert_fails(tw_rows_plan_run(TW_EVALUATE, plan, &args), TW_ERR_ARGUMENT, "NULL");
    inputs[0].tensor = X, inputs[1].scalar = tw_f32(2), args.out = F32(y, SHAPE(2));
    assert_ok(tw_rows_plan_run(TW_EVALUATE, plan, &args));
    assert_floats(y, 18, 24);
    args.expression = "amax(x) * s";
    assert_fails(tw_rows_plan_run(TW_EVALUATE, plan, &args), TW_ERR_ARGUMENT, "plan");
    assert_fails(tw_plan_run(plan, &(tw_args){X, F32(x, SHAPE(3)), args.out}), TW_ERR_ARGUMENT, "plan");
    tw_plan_destroy(plan);
}

static void tuning_touches_no_memory(void **state) {
    reset(state);
    char *text;
    assert_ok(tw_rows_tune(TW_EVALUATE, OF_X("x / sum(x)", .out = Y), &(tw_tuning){.seconds = 0.01}));
    assert_floats(y, 0, 0, 0, 0, 0, 0);
    assert_ok(tw_cache_describe(&text));
    assert_non_null(strstr(text, "x / sum(x)"));
    free(text);
}

static void only_the_same_elements_may_be_read_and_written(void **state) {
    (void)state;
    assert_fails(tw_evaluate(OF_X("x", .out = F32(x, SHAPE(2, 3), .strides = LIST(1, 2)))), TW_ERR_OVERLAP,
                 "x");
    assert_fails(tw_evaluate(OF_X("sum(x)", .out = F32(x, SHAPE(2)))), TW_ERR_OVERLAP, "x");
    assert_fails(tw_evaluate(OF_X("x", .expression2 = "-x", .out = Y, .out2 = Y)), TW_ERR_OVERLAP, "out2");
    assert_memory_equal(x, VALUES, sizeof x);
    assert_ok(tw_evaluate(OF_X("x + sum(x)", .out = X)));
    assert_floats(x, 10, 14, 12, 18, 16, 14);
}

static void bad_calls_name_the_fault_and_write_nothing(void **state) {
    (void)state;
    const tw_tensor *ids = I32(&(int32_t){0}, SHAPE(1));
    assert_fails(tw_evaluate(NULL), TW_ERR_ARGUMENT, "args");
    assert_fails(tw_evaluate(OF_X(NULL, .out = Y)), TW_ERR_ARGUMENT, "expression");
    assert_fails(tw_evaluate(OF_X("x")), TW_ERR_ARGUMENT, "out");
    assert_fails(tw_evaluate(OF_X("x", .expression2 = "x", .out = Y)), TW_ERR_ARGUMENT, "out2");
    assert_fails(tw_evaluate(OF_X("x", .k = 1, .out = Y)), TW_ERR_ARGUMENT, "k is set");
    assert_fails(tw_evaluate(OF_X("sum(x)", .out = Y)), TW_ERR_SHAPE, "the result is [2]");
    assert_fails(tw_evaluate(OF_X("x +", .out = Y)), TW_ERR_EXPRESSION, "column 4");
    assert_fails(tw_evaluate(&(tw_rows_args){"x", .input_count = 1, .out = Y}), TW_ERR_ARGUMENT, "inputs");
    assert_fails(tw_evaluate(&(tw_rows_args){"1", .input_count = -1, .out = Y}), TW_ERR_ARGUMENT,
                 "input_count");
    assert_fails(tw_take(&(tw_rows_args){.table = X, .out = Y}), TW_ERR_ARGUMENT, "indices");
    assert_fails(tw_put(&(tw_rows_args){.x = X, .table = Y, .indices = ids, .out = Y}), TW_ERR_ARGUMENT,
                 "out is set");
    assert_fails(tw_top_k(&(tw_rows_args){.k = 3, .x = X, .out = Y}), TW_ERR_ARGUMENT, "out2");
    assert_floats(y, 0, 0, 0, 0, 0, 0);
}

#define FROM_THE_START(test) cmocka_unit_test_setup(test, reset)

int main(void) {
    const struct CMUnitTest tests[] = {
        FROM_THE_START(each_function_runs),
        FROM_THE_START(a_result_is_described_before_it_exists),
        FROM_THE_START(a_plan_runs_only_what_it_was_made_for),
        FROM_THE_START(only_the_same_elements_may_be_read_and_written),
        FROM_THE_START(bad_calls_name_the_fault_and_write_nothing),
        IN_FOLDER(tuning_touches_no_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
