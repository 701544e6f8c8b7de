/* Matrix products as far as the device's table: lowering, the checks on a call, plans and scratch. */
#include <sys/mman.h>

#include "plan/plan.h"
#include "tensors.h"

static _Alignas(16) float memory[4096];
#define ON_PLAIN(...) (&(tw_args){.device = &plain_device, __VA_ARGS__})
#define SQUARE(at) F32(memory + (at), SHAPE(4, 4))
#define SQUARES .a = SQUARE(0), .b = SQUARE(16), .out = SQUARE(32)

/* ---- Lowering ---- */

/* A tensor of `shape`'s last axes, some of the first `free_axes` of which become 1. */
static void make_broadcast(owned *x, int rank, const int64_t *shape, int free_axes, layout kind) {
    int64_t own[MOST_AXES];
    const int dropped = pick(0, 1) ? 0 : (int)pick(0, free_axes);
    for (int i = dropped; i < rank; i++) own[i - dropped] = i < free_axes && pick(0, 3) == 0 ? 1 : shape[i];
    make_tensor(x, rank - dropped, own, kind);
}

static float broadcast_at(const owned *x, int rank, const int64_t *index) {
    return *element_at(x, index + rank - x->tensor.rank);
}

static void check_product(int seed) {
    const int batch = (int)pick(0, 5), rank = batch + 2;
    const layout kind = pick(0, 1) ? CONTIGUOUS : SCATTERED;
    const int64_t m = pick(0, 4), n = pick(1, 3), k = pick(0, 4);
    int64_t shape[MOST_AXES], index[MOST_AXES];
    for (int i = 0; i < batch; i++) shape[i] = pick(1, 3);
    owned a, b, out, out2, c;
    shape[batch] = m, shape[batch + 1] = k;
    make_broadcast(&a, rank, shape, batch, kind);
    shape[batch] = k, shape[batch + 1] = n;
    make_broadcast(&b, rank, shape, batch, kind);
    tw_args args = {&a.tensor,
                    &b.tensor,
                    &out.tensor,
                    .c = &c.tensor,
                    .out2 = &out2.tensor,
                    .device = &plain_device,
                    .host_memory = pick(0, 3) == 0};
    int out_rank;
    int64_t out_shape[TW_MAX_RANK];
    assert_ok(tw_result_shape(&args, &out_rank, out_shape));
    make_tensor(&out, out_rank, out_shape, kind);
    make_tensor(&out2, out_rank, out_shape, kind);
    make_broadcast(&c, out_rank, out_shape, out_rank, kind);
    static float sums[4096], totals[4096];
    for (int64_t i = 0; i < out.count; i++) {
        unravel(&out, i, index);
        const float addend = broadcast_at(&c, out_rank, index);
        int64_t *row = &index[out_rank - 2], *col = row + 1;
        sums[i] = 0;
        for (int64_t j = 0; j < k; j++) {
            *row = i / n % m, *col = j;
            const float left = broadcast_at(&a, out_rank, index);
            *row = j, *col = i % n;
            sums[i] += left * broadcast_at(&b, out_rank, index);
        }
        totals[i] = sums[i] + addend;
    }
    assert_ok(tw_matmul(&args));
    assert_holds(&out, totals, seed);
    assert_holds(&out2, sums, seed);
    const owned *all[] = {&a, &b, &out, &out2, &c};
    for (size_t i = 0; i < TW_COUNT(all); i++) free(all[i]->tensor.data);
}

static void products_match_the_definition(void **state) {
    (void)state;
    for (int seed = 0; seed < 4000; seed++) check_product(seed);
    assert_int_equal(plain.live_buffers, 0);
}

static void vectors_are_rows_and_columns(void **state) {
    (void)state;
    float x[] = {1, 2}, w[] = {1, 10, 100, 1000}, y[2];
    assert_ok(tw_matmul(ON_PLAIN(.a = F32(x, SHAPE(2)), .b = F32(w, SHAPE(2, 2)), .out = F32(y, SHAPE(2)))));
    assert_true(y[0] == 201 && y[1] == 2010);
    assert_ok(tw_matmul(ON_PLAIN(.a = F32(w, SHAPE(2, 2)), .b = F32(x, SHAPE(2)), .out = F32(y, SHAPE(2)))));
    assert_true(y[0] == 21 && y[1] == 2100);
    assert_ok(tw_matmul(ON_PLAIN(.a = F32(x, SHAPE(2)), .b = F32(w, SHAPE(2)), .out = F32(y, .rank = 0))));
    assert_true(y[0] == 21);
}

static int64_t rows_planned(const char *epilogue) {
    tw_plan *plan;
    assert_ok(tw_plan_create(ON_PLAIN(.a = F32(NULL, SHAPE(2, 3, 5, 4)), .b = F32(NULL, SHAPE(4, 7)),
                                      .out = F32(NULL, SHAPE(2, 3, 5, 7)), .epilogue = epilogue),
                             &plan));
    const int64_t rows = plan->steps[0].step->problem.m;
    tw_plan_destroy(plan);
    return rows;
}

static void batches_that_share_b_become_rows(void **state) {
    (void)state;
    assert_int_equal(rows_planned("relu(acc)"), 30);
    assert_int_equal(rows_planned("acc + row"), 5);
}

static void offsets_have_64_bits(void **state) {
    (void)state;
    const int64_t far = (int64_t)1 << 31;
    const size_t size = (size_t)(far + 1) * sizeof(float);
    float *y = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(y != MAP_FAILED);
    float x[] = {2, 3};
    assert_ok(tw_matmul(ON_PLAIN(.a = F32(x, SHAPE(2, 1, 1)), .b = F32(x, SHAPE(2, 1, 1)),
                                 .out = F32(y, SHAPE(2, 1, 1), .strides = LIST(far, 1, 1)))));
    assert_true(y[0] == 4 && y[far] == 9);
    munmap(y, size);
}

/* ---- Overlap ---- */

enum { MIDDLE = 1024 };

/* Counts how often each byte is covered. */
static void cover(const tw_array *x, int axis, int64_t at, uint8_t *counts) {
    const int64_t size = (int64_t)tw_type_size(x->type);
    for (int64_t i = 0; axis == x->rank && i < size; i++) counts[at + i]++;
    for (int64_t i = 0; axis < x->rank && i < x->shape[axis]; i++)
        cover(x, axis + 1, at + i * x->strides[axis] * size, counts);
}

static tw_array random_array(void) {
    int64_t shape[3], strides[3];
    for (int i = 0; i < 3; i++) shape[i] = pick(1, 4), strides[i] = pick(-14, 14);
    const tw_type type = (tw_type[]){TW_U8, TW_F16, TW_F32}[pick(0, 2)];
    tw_array array;
    assert_ok(
        tw_check_tensor("x", &(tw_tensor){NULL, type, (int)pick(0, 3), shape, .strides = strides}, &array));
    return array;
}

static void overlap_is_exact(void **state) {
    (void)state;
    for (int seed = 0; seed < 20000; seed++) {
        const tw_array x = random_array(), y = random_array();
        const int64_t x_at = MIDDLE + pick(0, 3) * (int64_t)tw_type_size(x.type);
        const int64_t y_at = MIDDLE + pick(-30, 30) * (int64_t)tw_type_size(y.type);
        uint8_t in_x[2 * MIDDLE] = {0}, in_y[2 * MIDDLE] = {0};
        cover(&x, 0, x_at, in_x);
        cover(&y, 0, y_at, in_y);
        int repeats = 0, shares = 0;
        for (int i = 0; i < 2 * MIDDLE; i++) repeats |= in_x[i] > 1, shares |= (in_x[i] > 0) & (in_y[i] > 0);
        assert_int_equal(tw_overlaps_itself(&x), repeats ? TW_YES : TW_NO);
        assert_int_equal(tw_overlaps(&x, &y, y_at - x_at), shares ? TW_YES : TW_NO);
    }
}

#define BLOCK(row, col) F32(memory + (row)*8 + (col), SHAPE(4, 4), .strides = LIST(8, 1))

static void a_cached_plan_still_checks_addresses(void **state) {
    (void)state;
    assert_ok(tw_matmul(ON_PLAIN(.a = BLOCK(4, 0), .b = BLOCK(0, 4), .out = BLOCK(4, 4))));
    assert_fails(tw_matmul(ON_PLAIN(.a = BLOCK(4, 0), .b = BLOCK(1, 4), .out = BLOCK(4, 4))), TW_ERR_OVERLAP,
                 "out shares elements with b");
    assert_ok(tw_matmul(ON_PLAIN(SQUARES)));
    assert_fails(tw_matmul(ON_PLAIN(.a = F32(NULL, SHAPE(4, 4)), .b = SQUARE(16), .out = SQUARE(32))),
                 TW_ERR_ARGUMENT, "a is not empty, and its data is NULL");
    assert_ok(tw_matmul(ON_PLAIN(SQUARES, .c = SQUARE(32))));
    assert_ok(tw_matmul(ON_PLAIN(SQUARES, .c = SQUARE(0))));
    assert_fails(tw_matmul(ON_PLAIN(SQUARES, .c = SQUARE(36))), TW_ERR_OVERLAP, "with c");
}

/* ---- Refusals ---- */

static void bad_calls_name_the_fault_and_run_nothing(void **state) {
    (void)state;
    static char long_text[TW_MAX_TEXT + 2];
    memset(long_text, ' ', sizeof long_text - 1);
    const int64_t big = (int64_t)1 << 32;
    const tw_tensor *a = SQUARE(0), *b = SQUARE(16), *out = SQUARE(32);
    const tw_input twice[] = {{"s", .scalar = tw_f32(1)}, {"s", .scalar = tw_f32(1)}};
    const struct {
        tw_args args;
        tw_status status;
        const char *says;
    } cases[] = {
        {{.a = a, .out = out}, TW_ERR_ARGUMENT, "b is NULL"},
        {{.a = a, .b = b}, TW_ERR_ARGUMENT, "out is NULL"},
        {{.a = &(tw_tensor){memory, TW_NONE, SHAPE(4, 4)}, b, out}, TW_ERR_TYPE, "a has type 0"},
        {{.a = F32(memory, .rank = 2), b, out}, TW_ERR_ARGUMENT, "its shape is NULL"},
        {{.a = F32(memory, .rank = 33), b, out}, TW_ERR_SHAPE, "rank 33; it must be 0 to 32"},
        {{.a = F32(memory, .rank = 0), b, out}, TW_ERR_SHAPE, "a has rank 0"},
        {{.a = F32(memory, SHAPE(-1, 4)), b, out}, TW_ERR_SHAPE, "a is [-1, 4]"},
        {{.a = F32(memory, SHAPE(4, 3)), b, out}, TW_ERR_SHAPE, "3 columns must match b's 4 rows"},
        {{.a = F32(memory, SHAPE(2, 1, 4)), F32(memory, SHAPE(3, 4, 1)), out},
         TW_ERR_SHAPE,
         "2 and 3 do not broadcast"},
        {{.a = a, b, F32(memory + 32, SHAPE(16))}, TW_ERR_SHAPE, "the result is [4, 4]"},
        {{.a = F32(memory, SHAPE(4, 4), .offset = 2), b, out}, TW_ERR_ARGUMENT, "aligned to 4 bytes"},
        {{.a = F32(memory, SHAPE(big, big)), b, out}, TW_ERR_SHAPE, "2^56 elements"},
        {{.a = F32(memory, SHAPE(0, big, big)), b, out}, TW_ERR_SHAPE, "2^56 elements"},
        {{.a = F32(memory, SHAPE(4, 4), .strides = LIST(INT64_MAX, 1)), b, out}, TW_ERR_SHAPE, "2^56 bytes"},
        {{.a = F32(memory, SHAPE(4, 4), .strides = LIST(1, INT64_MIN)), b, out}, TW_ERR_SHAPE, "2^56 bytes"},
        {{.a = F32(memory, SHAPE(4, 4), .offset = INT64_MIN), b, out}, TW_ERR_SHAPE, "a has offset"},
        {{.a = a, b, F32(memory + 32, SHAPE(4, 4), .strides = LIST(0, 1))},
         TW_ERR_OVERLAP,
         "overlaps itself"},
        {{.a = a, b, a}, TW_ERR_OVERLAP, "out shares elements with a"},
        {{SQUARES, .out2 = out}, TW_ERR_OVERLAP, "with out2"},
        {{SQUARES, .c = F32(memory + 32, SHAPE(4, 4), .strides = LIST(1, 4))}, TW_ERR_OVERLAP, "with c"},
        {{SQUARES, .c = out, .prologue_a = "a * c"}, TW_ERR_OVERLAP, "with c"},
        {{SQUARES, .bias = F32(memory, SHAPE(3))}, TW_ERR_SHAPE, "bias is [3], which does not broadcast"},
        {{SQUARES, .bias = a, .epilogue = "acc"}, TW_ERR_EXPRESSION, "'bias' is unused"},
        {{SQUARES, .bias = a, .epilogue = "acc + bais"}, TW_ERR_EXPRESSION, "bais"},
        {{SQUARES, .inputs = twice, .input_count = 2}, TW_ERR_EXPRESSION, "two inputs are named 's'"},
        {{SQUARES, .inputs = &(tw_input){.name = "row", a}, .input_count = 1},
         TW_ERR_EXPRESSION,
         "named 'row'"},
        {{SQUARES, .inputs = &(tw_input){.name = "s"}, .input_count = 1}, TW_ERR_ARGUMENT, "exactly one"},
        {{SQUARES, .inputs = &(tw_input){.tensor = a}, .input_count = 1}, TW_ERR_ARGUMENT, "name is NULL"},
        {{SQUARES, .input_count = 1}, TW_ERR_ARGUMENT, "inputs is NULL"},
        {{SQUARES, .inputs = twice, .input_count = 32, .bias = a}, TW_ERR_ARGUMENT, "0 to 32 inputs"},
        {{SQUARES, .epilogue2 = "acc"}, TW_ERR_ARGUMENT, "out2 is NULL"},
        {{SQUARES, .epilogue = long_text}, TW_ERR_ARGUMENT, "the limit is 20000 bytes"},
        {{SQUARES, .conv = &(tw_convolution){0}}, TW_ERR_ARGUMENT, "takes tw_conv()"},
        {{SQUARES, .precision = (tw_precision)4}, TW_ERR_ARGUMENT, "precision is 4"},
        {{SQUARES, .blueprint = "fast\nslow"}, TW_ERR_BLUEPRINT, "has 2 lines"},
        {{SQUARES, .blueprint = "hungry", .scratch = memory, .scratch_size = 9},
         TW_ERR_ARGUMENT,
         "scratch_size is 9"},
        {{SQUARES, .blueprint = "hungry", .scratch = (void *)16, .scratch_size = 1 << 20},
         TW_ERR_ARGUMENT,
         "aligned to 256"},
    };
    plain.runs = 0;
    for (size_t i = 0; i < TW_COUNT(cases); i++) {
        tw_args args = cases[i].args;
        args.device = &plain_device;
        assert_fails(tw_matmul(&args), cases[i].status, cases[i].says);
    }
    assert_fails(tw_matmul(NULL), TW_ERR_ARGUMENT, "args is NULL");
    assert_fails(tw_conv(ON_PLAIN(SQUARES)), TW_ERR_ARGUMENT, "conv is NULL");
    assert_int_equal(plain.runs, 0);
}

static void a_call_at_every_limit_runs(void **state) {
    (void)state;
    int64_t ones[TW_MAX_RANK];
    for (int i = 0; i < TW_MAX_RANK; i++) ones[i] = 1;
    float x = 3, y = 0;
    const tw_tensor *deep = F32(&x, .rank = TW_MAX_RANK, .shape = ones, .strides = ones);
    static char names[TW_MAX_INPUTS][TW_MAX_TEXT / TW_MAX_INPUTS / 8];
    tw_input inputs[TW_MAX_INPUTS];
    tw_text epilogue = {0};
    tw_print(&epilogue, "acc");
    for (int i = 0; i < TW_MAX_INPUTS; i++) {
        snprintf(names[i], sizeof names[i], "x%0*d", (int)sizeof names[i] - 2, i);
        inputs[i] = (tw_input){.name = names[i], .tensor = deep};
        tw_print(&epilogue, " + %s", names[i]);
    }
    assert_ok(tw_matmul(ON_PLAIN(.a = deep, .b = deep, .out = F32(&y, .rank = TW_MAX_RANK, .shape = ones),
                                 .inputs = inputs, .input_count = TW_MAX_INPUTS, .epilogue = epilogue.data)));
    assert_true(y == 9 + 3 * TW_MAX_INPUTS);
    free(epilogue.data);
}

static void devices_are_found_by_name(void **state) {
    (void)state;
    tw_device *device;
    assert_ok(tw_device_find("cpu", &device));
    assert_ptr_equal(device, tw_device_at(0));
    assert_null(tw_device_at(-1));
    assert_ok(tw_device_find("offline:sm_90", &device));
    assert_string_equal(tw_device_name(device), "offline:sm_90");
    const char *const wrong[] = {"", "gpu", "cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999", "sim"};
    for (size_t i = 0; i < TW_COUNT(wrong); i++)
        assert_fails(tw_device_find(wrong[i], &device), TW_ERR_NO_DEVICE, "names look like");
}

/* ---- Plans and scratch ---- */

static void a_plan_runs_only_what_it_was_made_for(void **state) {
    (void)state;
    static _Alignas(16) float x[64];
    tw_plan *plan;
    const tw_tensor *unplaced = F32(NULL, SHAPE(4, 4));
    assert_ok(tw_plan_create(
        ON_PLAIN(.a = unplaced, .b = unplaced, .out = unplaced, .c = F32(NULL, SHAPE(4, 4))), &plan));
    tw_forget_plans();
    plain.prepared = 0;
    tw_args args = *ON_PLAIN(SQUARES, .c = F32(x, SHAPE(4, 4)));
    assert_ok(tw_plan_run(plan, &args));
    assert_int_equal(plain.prepared, 0);
    args.c = args.out;
    assert_fails(tw_plan_run(plan, &args), TW_ERR_OVERLAP, "not so when the plan was made");
    args.c = F32(x + 1, SHAPE(4, 4));
    assert_fails(tw_plan_run(plan, &args), TW_ERR_ARGUMENT,
                 "c is aligned to 4 bytes; the plan was made for 16");
    args.c = F32(x, SHAPE(1, 4));
    assert_fails(tw_plan_run(plan, &args), TW_ERR_ARGUMENT, "differ from those planned");
    tw_plan_destroy(plan);
}

/* Each of these leaves the shapes as they are, so only the key can tell the calls apart. */
static void every_option_is_part_of_the_key(void **state) {
    (void)state;
    const int64_t *zero = LIST(0), *one = LIST(1);
    const tw_convolution convs[] = {{0},
                                    {.pass = TW_CONV_TRANSPOSED},
                                    {.pass = TW_CONV_BACKWARD_DATA},
                                    {.stride = one},
                                    {.stride = LIST(2)},
                                    {.dilation = one},
                                    {.padding = zero},
                                    {.padding_after = zero},
                                    {.output_padding = zero},
                                    {.groups = 1},
                                    {.same_padding = true}};
    const tw_args others[] = {{.precision = TW_PRECISION_TF32},
                              {.precision = TW_PRECISION_FAST},
                              {.precision = TW_PRECISION_SPLIT},
                              {.batch_invariant = true},
                              {.blueprint = "fast"},
                              {.blueprint = "slow"},
                              {.epilogue = "acc"}};
    const tw_tensor *cube = F32(NULL, SHAPE(2, 2, 1));
    tw_forget_plans();
    plain.prepared = 0;
    for (size_t i = 0; i < TW_COUNT(convs) + TW_COUNT(others); i++) {
        tw_args args = i < TW_COUNT(convs) ? (tw_args){0} : others[i - TW_COUNT(convs)];
        args.conv = &convs[i < TW_COUNT(convs) ? i : 0];
        args.a = args.b = args.out = cube;
        args.device = &plain_device;
        for (int repeat = 0; repeat < 2; repeat++) {
            tw_plan *plan;
            assert_ok(tw_plan_create(&args, &plan));
            tw_plan_destroy(plan);
            assert_int_equal(plain.prepared, i + 1);
        }
    }
}

static void *lend_scratch(void *context, size_t size) {
    assert_int_equal(size, HUNGRY_SCRATCH);
    /* A framework's allocator may do anything, even this. */
    assert_ok(tw_matmul(ON_PLAIN(SQUARES)));
    tw_forget_plans();
    return context;
}

static void scratch_is_offered_or_asked_for_or_allocated(void **state) {
    (void)state;
    char *scratch = tw_allocate_aligned(256, HUNGRY_SCRATCH);
    tw_args args = *ON_PLAIN(SQUARES, .blueprint = "hungry");
    assert_ok(tw_matmul(&args));
    assert_int_equal(plain.live_buffers, 0);
    args.get_scratch = lend_scratch;
    assert_fails(tw_matmul(&args), TW_ERR_NO_MEMORY, "get_scratch gave NULL");
    for (int offered = 0; offered < 2; offered++) {
        args.scratch_context = offered ? NULL : scratch;
        args.scratch = offered ? scratch : NULL;
        args.scratch_size = HUNGRY_SCRATCH;
        scratch[0] = 0;
        assert_ok(tw_matmul(&args));
        assert_int_equal(scratch[0], 1);
    }
    tw_free_aligned(scratch);
}

/* ---- Programs built with another release's header ---- */

static void shorter_structs_get_defaults(void **state) {
    (void)state;
    float x = 3, y = 0;
    const uint32_t sizes[] = {4, offsetof(tw_tensor, offset), offsetof(tw_input, scalar),
                              sizeof(tw_convolution), offsetof(tw_args, host_memory)};
    const tw_tensor *one = F32(&x, SHAPE(1), .offset = 999);
    const struct {
        const char *name;
        const tw_tensor *tensor;
    } inputs[] = {{"bias", one}, {"c", one}};
    const tw_args *args = ON_PLAIN(.a = one, .b = one, .out = F32(&y, .offset = 999), .blueprint = "refused");
    tw_args with_inputs = *args;
    with_inputs.inputs = (const tw_input *)inputs;
    with_inputs.input_count = 2;
    with_inputs.out = F32(&y, SHAPE(1));
    with_inputs.b = F32(&x, SHAPE(1, 1));
    assert_ok((tw_matmul)(&with_inputs, sizes));
    assert_true(y == 15);
    assert_fails((tw_tune)(args, &(tw_tuning){0}, sizes), TW_ERR_ARGUMENT, "the size of tuning");
    assert_fails((tw_matmul)(args, NULL), TW_ERR_ARGUMENT, "tw_header_sizes");
}

static void longer_structs_may_not_set_what_we_lack(void **state) {
    (void)state;
    struct {
        tw_args args;
        int64_t novelty;
    } later = {*ON_PLAIN(SQUARES), 0};
    const uint32_t sizes[] = {4, sizeof(tw_tensor), sizeof(tw_input), sizeof(tw_convolution), sizeof later};
    assert_ok((tw_matmul)(&later.args, sizes));
    later.novelty = 1;
    assert_fails((tw_matmul)(&later.args, sizes), TW_ERR_UNSUPPORTED, "install a later release");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_match_the_definition),
        cmocka_unit_test(vectors_are_rows_and_columns),
        cmocka_unit_test(batches_that_share_b_become_rows),
        cmocka_unit_test(offsets_have_64_bits),
        cmocka_unit_test(overlap_is_exact),
        cmocka_unit_test(a_cached_plan_still_checks_addresses),
        cmocka_unit_test(bad_calls_name_the_fault_and_run_nothing),
        cmocka_unit_test(a_call_at_every_limit_runs),
        cmocka_unit_test(devices_are_found_by_name),
        cmocka_unit_test(a_plan_runs_only_what_it_was_made_for),
        cmocka_unit_test(every_option_is_part_of_the_key),
        cmocka_unit_test(scratch_is_offered_or_asked_for_or_allocated),
        cmocka_unit_test(shorter_structs_get_defaults),
        cmocka_unit_test(longer_structs_may_not_set_what_we_lack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
