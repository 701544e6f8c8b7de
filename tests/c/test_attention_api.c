/* The public functions of attention, on the CPU: both passes, plans, and the checks on a call. */
#include "cache_folder.h"
#include "tensors.h"

/* One head of two queries and two keys, of size 1. Every score is 1. */
static _Alignas(16) float ones[2] = {1, 1}, v[2] = {2, 4}, y[2], lse[2], dq[2], dk[2], dv[2];

#define COLUMN(memory) F32(memory, SHAPE(1, 1, 2, 1))
#define LSE F32(lse, SHAPE(1, 1, 2))
#define CALL(...) (&(tw_attention_args){COLUMN(ones), COLUMN(ones), COLUMN(v), COLUMN(y), __VA_ARGS__})
#define GRADIENTS .d_out = COLUMN(ones), .dq = COLUMN(dq), .dk = COLUMN(dk), .dv = COLUMN(dv)

static void assert_pair(const float got[2], float first, float second) {
    if (!(fabsf(got[0] - first) < 1e-6F && fabsf(got[1] - second) < 1e-6F))
        fail_msg("got %g and %g, not %g and %g", got[0], got[1], first, second);
}

static void both_passes_run(void **state) {
    (void)state;
    assert_ok(tw_attention(CALL(.lse = LSE, .causal = true)));
    assert_pair(y, 2, 3);
    assert_pair(lse, 1, 1.6931472F);
    assert_ok(tw_attention_backward(CALL(.lse = LSE, GRADIENTS, .causal = true)));
    assert_pair(dq, 0, 0);
    assert_pair(dk, -0.5F, 0.5F);
    assert_pair(dv, 1.5F, 0.5F);
}

static void one_plan_serves_every_length_and_scalar(void **state) {
    (void)state;
    tw_plan *plan;
    _Alignas(16) int32_t length = 2;
    tw_input first = {"first", .scalar = tw_i64(0)};
    tw_attention_args *args = CALL(.mask = "col >= first", .inputs = &first, .input_count = 1,
                                   .k_lengths = &(tw_tensor){&length, TW_I32, SHAPE(1)});
    assert_ok(tw_attention_plan_create(args, &plan));
    for (length = 0; length <= 2; length++) {
        assert_ok(tw_attention_plan_run(plan, args));
        assert_pair(y, length ? (float)length + 1 : 0, length ? (float)length + 1 : 0);
    }
    assert_fails(tw_attention_plan_run(plan, args), TW_ERR_ARGUMENT, "k_lengths[0] is 3");
    length = 2, first.scalar = tw_i64(1);
    assert_ok(tw_attention_plan_run(plan, args));
    assert_pair(y, 4, 4);
    args->causal = true;
    assert_fails(tw_attention_plan_run(plan, args), TW_ERR_ARGUMENT, "plan");
    assert_fails(tw_plan_run(plan, &(tw_args){COLUMN(v), F32(ones, SHAPE(1, 1)), COLUMN(y)}), TW_ERR_ARGUMENT,
                 "plan");
    tw_plan_destroy(plan);
}

static void each_pass_takes_its_own_fields(void **state) {
    (void)state;
    assert_fails(tw_attention(NULL), TW_ERR_ARGUMENT, "args");
    assert_fails(tw_attention(&(tw_attention_args){COLUMN(ones), COLUMN(ones)}), TW_ERR_ARGUMENT, "out");
    assert_fails(tw_attention(CALL(.dq = COLUMN(dq))), TW_ERR_ARGUMENT, "dq is set");
    assert_fails(tw_attention_backward(CALL(GRADIENTS)), TW_ERR_ARGUMENT, "lse");
    assert_fails(tw_attention(CALL(.input_count = 17)), TW_ERR_ARGUMENT, "input_count is 17");
    assert_fails(tw_attention(CALL(.scale = {.type = (tw_type)99})), TW_ERR_TYPE, "scale");
    assert_fails(tw_attention(CALL(.lse = F32(v, SHAPE(1, 1, 2)))), TW_ERR_OVERLAP, "lse");
    assert_fails(tw_attention_plan_create(CALL(), NULL), TW_ERR_ARGUMENT, "plan");
}

/* A later header's struct is longer, and will do while its new fields are left out. */
static void the_struct_may_grow(void **state) {
    (void)state;
    struct {
        tw_attention_args known;
        int64_t later;
    } args = {*CALL(), 0};
    uint32_t sizes[32];
    memcpy(sizes, tw_header_sizes(), (1 + tw_header_sizes()[0]) * sizeof *sizes);
    assert_int_equal(sizes[9], sizeof args.known);
    sizes[9] = sizeof args;
    assert_ok((tw_attention)(&args.known, sizes));
    assert_pair(y, 3, 3);
    args.later = 1;
    assert_int_not_equal((tw_attention)(&args.known, sizes), TW_OK);
    sizes[0] = 8; /* a header from before attention */
    assert_int_not_equal((tw_attention)(&args.known, sizes), TW_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(both_passes_run),
        IN_FOLDER(one_plan_serves_every_length_and_scalar),
        IN_FOLDER(each_pass_takes_its_own_fields),
        IN_FOLDER(the_struct_may_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
