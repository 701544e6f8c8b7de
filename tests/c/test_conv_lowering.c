/* Every pass of a convolution against its definition, and the problems that it becomes. */
#include "plan/plan.h"
#include "tensors.h"

typedef struct layer {
    int rank; /* of the tensors */
    int64_t x[5], w[5], y[5], groups;
    int64_t stride[3], dilation[3], before[3], after[3], extra[3];
} layer;

static layer random_layer(void) {
    layer at = {.rank = (int)pick(3, 5), .groups = pick(0, 1) ? 1 : pick(2, 3)};
    const bool is_padded = pick(0, 1), is_pointwise = pick(0, 4) == 0;
    at.x[0] = at.y[0] = pick(0, 30) ? pick(1, 2) : 0;
    at.w[0] = at.y[1] = at.groups * (pick(0, 30) ? pick(1, 2) : 0);
    at.w[1] = pick(0, 30) ? pick(1, 2) : 0;
    at.x[1] = at.groups * at.w[1];
    for (int i = 0; i < at.rank - 2; i++) {
        const int64_t most = 16 - 3 * at.rank + 1;
        at.w[2 + i] = is_pointwise ? 1 : pick(1, most);
        at.stride[i] = pick(0, 1) ? 1 : pick(1, most + 1);
        at.dilation[i] = pick(0, 1) ? 1 : pick(1, most);
        at.before[i] = is_padded * pick(0, 4);
        at.after[i] = is_padded * pick(0, 4);
        const int64_t spare = at.before[i] + at.after[i] - at.dilation[i] * (at.w[2 + i] - 1) - 1;
        at.x[2 + i] = tw_max(1, -spare) + pick(0, 2 * most);
        at.y[2 + i] = (at.x[2 + i] + spare) / at.stride[i] + 1;
        at.extra[i] = (at.x[2 + i] + spare) % at.stride[i];
    }
    return at;
}

static int64_t number_of(const owned *x, const int64_t *index) {
    int64_t number = 0;
    for (int i = 0; i < x->tensor.rank; i++) number = number * x->shape[i] + index[i];
    return number;
}

/* Each term of the forward pass joins an element of x, one of w and one of y. Whichever tensor is the result
 * gets the product of the other two. */
static void add_terms(const layer *at, const owned xwy[3], int result, float *sums) {
    int64_t index[3][5] = {0}, *x = index[0], *w = index[1], *y = index[2];
    for (int64_t i = 0; i < xwy[2].count * xwy[1].count; i++) {
        unravel(&xwy[2], i / xwy[1].count, y);
        unravel(&xwy[1], i % xwy[1].count, w);
        bool is_term = w[0] == y[1];
        x[0] = y[0];
        x[1] = w[0] / (at->w[0] / at->groups) * at->w[1] + w[1];
        for (int j = 2; j < at->rank; j++) {
            x[j] = y[j] * at->stride[j - 2] + w[j] * at->dilation[j - 2] - at->before[j - 2];
            is_term &= x[j] >= 0 && x[j] < at->x[j];
        }
        const int one = (result + 1) % 3, other = (result + 2) % 3;
        if (is_term)
            sums[number_of(&xwy[result], index[result])] +=
                *element_at(&xwy[one], index[one]) * *element_at(&xwy[other], index[other]);
    }
}

static void check_pass(const layer *at, tw_conv_pass pass, int seed) {
    static const int roles[][3] = {{0, 1, 2}, {2, 1, 0}, {2, 1, 0}, {0, 2, 1}};
    const layout kind = (layout)pick(CONTIGUOUS, SCATTERED);
    owned xwy[3], bias, *out = &xwy[roles[pass][2]];
    make_tensor(&xwy[0], at->rank, at->x, kind);
    make_tensor(&xwy[1], at->rank, at->w, kind);
    make_tensor(&xwy[2], at->rank, at->y, kind);
    const int channel_axis = pass != TW_CONV_BACKWARD_WEIGHT;
    make_tensor(&bias, 1, &out->shape[channel_axis], kind);
    float *wanted = calloc((size_t)out->count + 1, sizeof *wanted);
    for (int64_t i = 0, index[5] = {0}; i < out->count; i++) {
        unravel(out, i, index);
        wanted[i] = *element(&bias, index[channel_axis]) + *element(out, i);
    }
    add_terms(at, xwy, roles[pass][2], wanted);
    const tw_convolution conv = {pass,       at->stride, at->dilation,
                                 at->before, at->after,  pass == TW_CONV_TRANSPOSED ? at->extra : NULL,
                                 at->groups, false};
    assert_ok(tw_conv(&(tw_args){.a = &xwy[roles[pass][0]].tensor,
                                 .b = &xwy[roles[pass][1]].tensor,
                                 .out = &out->tensor,
                                 .conv = &conv,
                                 .bias = &bias.tensor,
                                 .c = &out->tensor,
                                 .device = &plain_device,
                                 .batch_invariant = pick(0, 1),
                                 .host_memory = pick(0, 3) == 0}));
    assert_holds(out, wanted, seed);
    for (int i = 0; i < 3; i++) free(xwy[i].tensor.data);
    free(bias.tensor.data);
    free(wanted);
}

static void every_pass_matches_the_definition(void **state) {
    (void)state;
    for (int seed = 0; seed < 1500; seed++) {
        const layer at = random_layer();
        for (tw_conv_pass pass = TW_CONV_FORWARD; pass <= TW_CONV_BACKWARD_WEIGHT; pass++)
            check_pass(&at, pass, seed);
    }
}

static tw_status plan_conv(const tw_tensor *a, const tw_tensor *b, const tw_tensor *out, tw_convolution conv,
                           tw_plan **plan) {
    return tw_plan_create(&(tw_args){.a = a, .b = b, .out = out, .conv = &conv, .device = &plain_device},
                          plan);
}

static void assert_plain(const tw_tensor *a, const tw_tensor *b, const tw_tensor *out, tw_convolution conv,
                         const int64_t sizes[4]) {
    tw_plan *plan;
    assert_ok(plan_conv(a, b, out, conv, &plan));
    const tw_problem *problem = &plan->steps[0].step->problem;
    assert_int_equal(plan->step_count, 1);
    assert_false(problem->windowed);
    assert_memory_equal(LIST(problem->batches, problem->m, problem->n, problem->k), sizes, 4 * sizeof *sizes);
    tw_plan_destroy(plan);
}

static void windows_that_meet_no_padding_become_strides(void **state) {
    (void)state;
    const tw_tensor *x = F32(NULL, SHAPE(2, 8, 16, 16), .strides = LIST(2048, 1, 128, 8));
    const tw_tensor *y = F32(NULL, SHAPE(2, 4, 16, 16), .strides = LIST(1024, 1, 64, 4));
    const tw_tensor *w = F32(NULL, SHAPE(4, 8, 1, 1));
    assert_plain(x, w, y, (tw_convolution){0}, LIST(1, 512, 4, 8));
    assert_plain(y, w, x, (tw_convolution){.pass = TW_CONV_BACKWARD_DATA}, LIST(1, 512, 8, 4));
    assert_plain(x, y, w, (tw_convolution){.pass = TW_CONV_BACKWARD_WEIGHT}, LIST(1, 8, 4, 512));
    assert_plain(F32(NULL, SHAPE(2, 8, 16, 16)), w, F32(NULL, SHAPE(2, 4, 16, 16)), (tw_convolution){0},
                 LIST(2, 256, 4, 8));
    /* A kernel as large as the image, and the overlapping frames of a signal. */
    assert_plain(F32(NULL, SHAPE(5, 8, 3, 3)), F32(NULL, SHAPE(4, 8, 3, 3)), F32(NULL, SHAPE(5, 4, 1, 1)),
                 (tw_convolution){0}, LIST(1, 5, 4, 72));
    assert_plain(F32(NULL, SHAPE(1, 1, 1000)), F32(NULL, SHAPE(4, 1, 10)), F32(NULL, SHAPE(1, 4, 199)),
                 (tw_convolution){.stride = LIST(5)}, LIST(1, 199, 4, 10));
}

static void a_problem_says_whether_it_is_a_weight_gradient(void **state) {
    (void)state;
    static const struct {
        tw_conv_pass pass;
        int64_t images, channels;
        bool is_weight_gradient;
    } cases[] = {{TW_CONV_FORWARD, 2, 2, false},        {TW_CONV_BACKWARD_DATA, 2, 2, false},
                 {TW_CONV_BACKWARD_WEIGHT, 2, 2, true}, {TW_CONV_BACKWARD_WEIGHT, 1, 2, true},
                 {TW_CONV_BACKWARD_WEIGHT, 2, 1, true}, {TW_CONV_BACKWARD_WEIGHT, 1, 1, false}};
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        const tw_tensor *x = F32(NULL, SHAPE(cases[i].images, cases[i].channels, 5));
        const tw_tensor *w = F32(NULL, SHAPE(cases[i].channels, cases[i].channels, 3));
        const bool gives_w = cases[i].pass == TW_CONV_BACKWARD_WEIGHT;
        const tw_convolution conv = {.pass = cases[i].pass, .padding = LIST(1)};
        tw_plan *plan;
        assert_ok(plan_conv(x, gives_w ? x : w, gives_w ? w : x, conv, &plan));
        assert_int_equal(plan->steps[0].step->problem.is_weight_gradient, cases[i].is_weight_gradient);
        tw_plan_destroy(plan);
    }
}

static void a_strided_data_gradient_multiplies_no_zeros(void **state) {
    (void)state;
    tw_plan *plan;
    tw_convolution conv = {.pass = TW_CONV_BACKWARD_DATA, .stride = LIST(2, 2), .padding = LIST(1, 1)};
    assert_ok(plan_conv(F32(NULL, SHAPE(1, 5, 4, 4)), F32(NULL, SHAPE(5, 3, 3, 3)),
                        F32(NULL, SHAPE(1, 3, 8, 8)), conv, &plan));
    assert_int_equal(plan->step_count, 4);
    for (int i = 0; i < 4; i++) assert_int_equal(plan->steps[i].step->problem.k, 5 * LIST(1, 2, 2, 4)[i]);
    tw_plan_destroy(plan);

    /* The 256 phases of a patch embedding are one problem, whose columns are a row of a patch. */
    conv = (tw_convolution){.pass = TW_CONV_BACKWARD_DATA, .stride = LIST(16, 16)};
    assert_ok(plan_conv(F32(NULL, SHAPE(1, 5, 2, 2)), F32(NULL, SHAPE(5, 3, 16, 16)),
                        F32(NULL, SHAPE(1, 3, 32, 32)), conv, &plan));
    assert_int_equal(plan->step_count, 1);
    assert_int_equal(plan->steps[0].step->problem.n, 16);
    assert_int_equal(plan->steps[0].step->problem.batches, 3 * 16);
    tw_plan_destroy(plan);
}

static void same_padding_puts_the_odd_zero_after(void **state) {
    (void)state;
    float x[] = {1, 2, 3}, w[] = {1, 10}, y[3], wide[6];
    tw_convolution conv = {.same_padding = true};
    tw_args args = {F32(x, SHAPE(1, 1, 3)), F32(w, SHAPE(1, 1, 2)), F32(y, SHAPE(1, 1, 3)), &conv,
                    .device = &plain_device};
    assert_ok(tw_conv(&args));
    assert_memory_equal(y, ((float[]){21, 32, 3}), sizeof y);
    conv = (tw_convolution){.pass = TW_CONV_TRANSPOSED, .stride = LIST(2), .same_padding = true};
    args.out = F32(wide, SHAPE(1, 1, 6));
    assert_ok(tw_conv(&args));
    assert_memory_equal(wide, ((float[]){1, 10, 2, 20, 3, 30}), sizeof wide);
}

static void errors_show_the_arithmetic(void **state) {
    (void)state;
    const tw_tensor *x = F32(NULL, SHAPE(1, 4, 4, 4)), *w = F32(NULL, SHAPE(4, 4, 3, 3)),
                    *y = F32(NULL, SHAPE(1, 4, 2, 2));
    const tw_conv_pass transposed = TW_CONV_TRANSPOSED;
    const struct {
        const tw_tensor *a, *b, *out;
        tw_convolution conv;
        tw_status status;
        const char *says;
    } cases[] = {
        {x,
         w,
         y,
         {.stride = LIST(2, 2), .dilation = LIST(2, 2)},
         TW_ERR_SHAPE,
         "2 * (3 - 1) + 1 = 5 > 0 + 4 + 0 = 4"},
        {x, w, y, {.groups = 3}, TW_ERR_SHAPE, "4 % 3 = 1"},
        {x, w, y, {.groups = 2}, TW_ERR_SHAPE, "4 * 2 = 8"},
        {x, w, y, {.groups = -1}, TW_ERR_ARGUMENT, "groups is -1"},
        {x, w, y, {.stride = LIST(1, 0)}, TW_ERR_ARGUMENT, "stride[1] is 0"},
        {x, w, y, {.dilation = LIST(INT64_MAX, 1)}, TW_ERR_ARGUMENT, "at most 1048576"},
        {x, w, y, {.padding = LIST(-1, 0)}, TW_ERR_ARGUMENT, "padding[0] is -1"},
        {x, w, y, {.padding = LIST(1, 1), .same_padding = true}, TW_ERR_ARGUMENT, "same_padding"},
        {x, w, y, {.output_padding = LIST(0, 1)}, TW_ERR_ARGUMENT, "only a transposed"},
        {x, w, y, {.pass = (tw_conv_pass)9}, TW_ERR_ARGUMENT, "pass is 9"},
        {x, w, x, {0}, TW_ERR_SHAPE, "the result is [1, 4, 2, 2]"},
        {x, F32(NULL, SHAPE(4, 4, 3)), y, {0}, TW_ERR_SHAPE, "the same rank"},
        {x, F32(NULL, SHAPE(4, 4, 3, 0)), y, {0}, TW_ERR_SHAPE, "each side of a kernel"},
        {y,
         w,
         x,
         {transposed, .stride = LIST(2, 2), .output_padding = LIST(0, 2)},
         TW_ERR_ARGUMENT,
         "max(2, 1)"},
        {y, w, x, {transposed, .padding = LIST(2, 2)}, TW_ERR_SHAPE, "(2 - 1) * 1 + 3 + 0 - (2 + 2) = 0"},
        {x, w, x, {.pass = TW_CONV_BACKWARD_DATA}, TW_ERR_SHAPE, "gives [1, 4, 2, 2]"},
        {x, x, w, {.pass = TW_CONV_BACKWARD_WEIGHT}, TW_ERR_SHAPE, "gives [1, 4, 2, 2]"},
        {F32(NULL, SHAPE(1, 1, 1, 1)),
         F32(NULL, SHAPE(1, 1, 99, 99)),
         F32(NULL, SHAPE(1, 1, 197, 197)),
         {transposed, .stride = LIST(200, 200), .dilation = LIST(2, 2)},
         TW_ERR_SHAPE,
         "the limit is 4096"},
    };
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_plan *plan;
        assert_fails(plan_conv(cases[i].a, cases[i].b, cases[i].out, cases[i].conv, &plan), cases[i].status,
                     cases[i].says);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pass_matches_the_definition),
        cmocka_unit_test(windows_that_meet_no_padding_become_strides),
        cmocka_unit_test(a_problem_says_whether_it_is_a_weight_gradient),
        cmocka_unit_test(a_strided_data_gradient_multiplies_no_zeros),
        cmocka_unit_test(same_padding_puts_the_odd_zero_after),
        cmocka_unit_test(errors_show_the_arithmetic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
