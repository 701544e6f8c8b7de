/* The CPU's elementwise loops on each instruction set that runs here, and the evaluator over them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "core/types.h"
#include "cpu/finish.h"
#include "cpu/isa/isa.h"
#include "cpu/planes.h"
#include "expr/expr.h"
#include "shared/functions.h"

/* Those that run here, and have elementwise loops of their own. */
static const tw_isa *isas[8];
static int isa_count;

static u64 random_bits(void) {
    static u64 state = 0x9e3779b97f4a7c15;
    state ^= state << 13, state ^= state >> 7, state ^= state << 17;
    return state;
}

static int64_t random_below(int64_t limit) { return (int64_t)(random_bits() >> 8) % limit; }

/* ---- Functions ---- */

/* gelu's argument has been rounded, which moves its far tail by x^2 places: `growth` allows for that much. */
static const struct {
    const char *name;
    tw_op op;
    f64 (*exact)(f64);
    double places, growth;
} functions[] = {
    {"round", TW_OP_ROUND, rint, 0, 0},
    {"sqrt", TW_OP_SQRT, sqrt, 0.5, 0},
    {"rsqrt", TW_OP_RSQRT, op_rsqrt_f64, 1.5, 0},
    {"exp", TW_OP_EXP, exp, 1.5, 0},
    {"log", TW_OP_LOG, log, 1.5, 0},
    {"tanh", TW_OP_TANH, tanh, 3, 0},
    {"erf", TW_OP_ERF, erf, 3, 0},
    {"sigmoid", TW_OP_SIGMOID, op_sigmoid_f64, 3, 0},
    {"silu", TW_OP_SILU, op_silu_f64, 4, 0},
    {"gelu", TW_OP_GELU, op_gelu_f64, 8, 1},
    {"gelu_tanh", TW_OP_GELU_TANH, op_gelu_tanh_f64, 4, 2.5},
    {"sin", TW_OP_SIN, sin, 2, 0},
    {"cos", TW_OP_COS, cos, 2, 0},
};

static bool is_close(f32 got, f64 want, double places) {
    if (isnan(want) || isinf((f32)want)) return isnan(want) ? isnan(got) : got == (f32)want;
    /* x / (1 + exp(-x)) ends at 0 once exp overflows, as PyTorch's does. */
    if (got == 0 && fabs(want) < 1e-36) return want != 0 || !signbit(got) == !signbit(want);
    return fabs(got - want) <= places * ldexp(1, (int)tw_max(ilogb(want), -126) - 23);
}

static bool is_same(f32 x, f32 y) { return f32_bits(x) == f32_bits(y) || (isnan(x) && isnan(y)); }

static void functions_are_within_a_few_places(void **state) {
    enum { COUNT = 100003 };
    static f32 x[COUNT] = {0,        -0.0f,        INFINITY, -INFINITY, NAN, FLT_MAX,
                           -FLT_MAX, FLT_TRUE_MIN, 0.5f,     2.5f,      1},
               y[COUNT];
    (void)state;
    for (int i = 11; i < COUNT; i++)
        x[i] = i % 3 ? (f32)(random_below(2000001) - 1000000) * (i % 3 == 1 ? 4e-6f : 1.1e-4f)
                     : bits_f32((u32)random_bits());
    for (int isa = 0; isa < isa_count; isa++)
        for (size_t f = 0; f < TW_COUNT(functions); f++) {
            isas[isa]->elementwise->operate(functions[f].op, TW_F32,
                                            &(tw_operands){{(char *)y, 0}, {{(char *)x, 0}}, 1, COUNT});
            for (int i = 0; i < COUNT; i++) {
                const double tail = x[i] < 0 ? functions[f].growth * fmin((f64)x[i] * x[i], 200) : 0;
                if (!is_close(y[i], functions[f].exact(x[i]), functions[f].places + tail))
                    fail_msg("%s: %s(%.9g) is %.9g, not %.9g", isas[isa]->name, functions[f].name, x[i], y[i],
                             functions[f].exact(x[i]));
            }
        }
}

static f32 any_operand(void) {
    static const f32 ends[] = {0,       1,        2,  3, 0.5f, 0.1f, 0x1p21f, 0x1p24f, FLT_TRUE_MIN,
                               FLT_MAX, INFINITY, NAN};
    const f32 choices[] = {
        ends[random_below(TW_COUNT(ends))], (f32)random_below(200), (f32)random_below(1000000) * 3e-6f,
        ldexpf((f32)random_below(1 << 24), -(int)random_below(32)), bits_f32((u32)random_bits())};
    const f32 x = choices[random_below(TW_COUNT(choices))];
    return isnan(x) ? NAN : random_below(2) ? x : -x;
}

static void powers_are_close_and_floor_division_is_exact(void **state) {
    enum { COUNT = 200003 };
    static f32 x[COUNT], y[COUNT], z[3][COUNT];
    static const tw_op ops[] = {TW_OP_POW, TW_OP_FLOOR_DIVIDE, TW_OP_REMAINDER};
    (void)state;
    for (int i = 0; i < COUNT; i++) x[i] = any_operand(), y[i] = any_operand();
    for (int isa = 0; isa < isa_count; isa++) {
        for (int f = 0; f < 3; f++)
            isas[isa]->elementwise->operate(
                ops[f], TW_F32,
                &(tw_operands){{(char *)z[f], 0}, {{(char *)x, 0}, {(char *)y, 0}}, 1, COUNT});
        for (int i = 0; i < COUNT; i++)
            if (!is_close(z[0][i], pow(x[i], y[i]), 1.5) ||
                !is_same(z[1][i], op_floor_divide_f32(x[i], y[i])) ||
                !is_same(z[2][i], op_remainder_f32(x[i], y[i])))
                fail_msg("%s: of %a and %a, pow is %a, // is %a and %% is %a", isas[isa]->name, x[i], y[i],
                         z[0][i], z[1][i], z[2][i]);
    }
}

static void min_and_max_keep_a_nan(void **state) {
    f32 x[] = {NAN, 1, 1, 2}, y[] = {1, NAN, 2, 1}, z[4];
    (void)state;
    for (int isa = 0; isa < isa_count; isa++)
        for (tw_op op = TW_OP_MIN; op <= TW_OP_MAX; op++) {
            isas[isa]->elementwise->operate(
                op, TW_F32, &(tw_operands){{(char *)z, 0}, {{(char *)x, 0}, {(char *)y, 0}}, 1, 4});
            assert_true(isnan(z[0]) && isnan(z[1]) && z[2] == z[3] && z[2] == (op == TW_OP_MIN ? 1 : 2));
        }
}

/* ---- Conversions ---- */

static bool same_value(tw_type type, u64 x, u64 y) {
    return x == y || (isnan(decode_f64(type, x)) && isnan(decode_f64(type, y)));
}

/* Wide integers are kept to those that an f64 holds, so that it can be the oracle. */
static u64 random_code(tw_type type) {
    const f64 value = ldexp((f64)random_below(4097) - 2048, (int)random_below(44) - 24);
    return random_below(2) || (tw_is_integer(type) && TYPE_BYTES(type) == 8) ? encode_f64(type, value)
                                                                             : random_bits();
}

static void every_pair_converts_as_a_store_does(void **state) {
    enum { COUNT = 301, SPREAD = 3 };
    u64 from[COUNT * SPREAD], to[COUNT * SPREAD];
    (void)state;
    for (tw_type a = TW_F16; a <= TW_U64; a++)
        for (tw_type b = TW_F16; b <= TW_U64; b++)
            for (int way = 0; way < isa_count + 2; way++) {
                const bool is_dense = way < isa_count;
                const int64_t read = is_dense ? 1 : random_below(SPREAD),
                              written = is_dense ? 1 : 1 + random_below(SPREAD);
                if (tw_storage_type(a) == tw_storage_type(b) || (a == TW_I64 && b == TW_U64)) continue;
                for (int i = 0; i < COUNT * SPREAD; i++) store_code(a, (u8 *)from, i, random_code(a));
                if (is_dense)
                    isas[way]->elementwise->convert(
                        b, a, &(tw_operands){{(char *)to, 0}, {{(char *)from, 0}}, 1, COUNT});
                else
                    tw_copy_plane((tw_plane){(char *)to, 0, written * TYPE_BYTES(b), tw_storage_type(b)},
                                  (tw_plane){(char *)from, 0, read * TYPE_BYTES(a), tw_storage_type(a)}, 1,
                                  COUNT);
                for (int i = 0; i < COUNT; i++) {
                    const f64 value = decode_f64(a, load_code(a, (u8 *)from, i * read));
                    if (!same_value(b, load_code(b, (u8 *)to, i * written), encode_f64(b, value)))
                        fail_msg("way %d: %s %.17g became %s %.17g", way, tw_type_name(a), value,
                                 tw_type_name(b), decode_f64(b, load_code(b, (u8 *)to, i * written)));
                }
            }
}

/* ---- The evaluator ---- */

enum { X = TW_FIRST_INPUT, Y, SLOTS, ROOM = 1 << 16 };

typedef struct fixture {
    tw_problem problem;
    tw_binding bindings[SLOTS];
    u64 memory[SLOTS][ROOM], before[SLOTS][ROOM];
} fixture;

static tw_status use_input(void *context, int input, int *slot) {
    (void)context;
    *slot = X + input;
    return TW_OK;
}

static void parse(tw_problem *problem, int slot, const char *text) {
    const tw_scope scope = {.argument = "epilogue",
                            .self = "acc",
                            .stored_type = problem->views[slot].type,
                            .has_coordinates = true,
                            .input_count = 2,
                            .input_names = (const char *const[]){"x", "y"},
                            .use_input = use_input};
    assert_int_equal(tw_expr_parse(text, &scope, problem, &problem->exprs[slot]), TW_OK);
}

/* Rows have two axes, with or without a gap between them. An input may be broadcast either way. */
static void lay_out(fixture *f, int slot, tw_type type) {
    const tw_problem *problem = &f->problem;
    tw_view *view = &f->problem.views[slot];
    const int64_t gap = random_below(2), inner = problem->m_axes[0] + gap, down = inner * problem->m_axes[1];
    const bool by_columns = random_below(3) == 0;
    *view = (tw_view){.type = type};
    view->row[0] = slot >= X && random_below(3) == 0 ? 0 : by_columns ? 1 : problem->n + 1;
    view->row[1] = view->row[0] * inner;
    view->col[0] = slot >= X && random_below(3) == 0 ? 0 : by_columns ? down : 1;
    f->bindings[slot].address = (tw_address){f->memory[slot], 0};
    for (int64_t i = 0; i < (down + 1) * (problem->n + 1); i++)
        store_code(type, (u8 *)f->memory[slot], i, encode_f64(type, (f64)random_below(9) - 4));
    memcpy(f->before[slot], f->memory[slot], (size_t)((down + 1) * (problem->n + 1) * 8));
}

static f64 element(const fixture *f, int slot, const u64 *memory, int64_t row, int64_t col) {
    const tw_view *view = &f->problem.views[slot];
    const int64_t at = tw_offset(row, TW_AXES, f->problem.m_axes, view->row) + col * view->col[0];
    return decode_f64(view->type, load_code(view->type, (const u8 *)memory, at));
}

static f64 expected(int which, f64 acc, f64 x, f64 y, f64 row, f64 col) {
    const f64 values[] = {acc,
                          x,
                          acc + x,
                          x * y - 2,
                          fmax(acc * y + x, 0),
                          col <= row ? acc : x - col,
                          fabs(-acc) / 2 + (x != y)};
    return values[which];
}

static void check_block(const fixture *f, tw_area block, const int *which, const u64 *sums, int64_t pitch,
                        int behind_x) {
    const tw_problem *problem = &f->problem;
    for (int slot = TW_OUT; slot <= TW_OUT2 && problem->views[slot].type; slot++)
        for (int64_t row = 0; row < problem->m; row++)
            for (int64_t col = 0; col < problem->n; col++) {
                const int64_t i = row - block.row, j = col - block.col;
                const tw_type type = problem->views[slot].type;
                f64 want = element(f, slot, f->before[slot], row, col);
                if (i >= 0 && j >= 0) {
                    const u64 sum = load_code(problem->sum_type, (const u8 *)sums,
                                              block.transposed ? j * pitch + i : i * pitch + j);
                    want = expected(which[slot - TW_OUT], decode_f64(problem->sum_type, sum),
                                    element(f, X, f->before[behind_x], row, col),
                                    element(f, Y, f->before[Y], row, col), (f64)row, (f64)col);
                }
                if (element(f, slot, f->memory[slot], row, col) != decode_f64(type, encode_f64(type, want)))
                    fail_msg("expression %d, slot %d, (%d, %d): %g is not %g", which[slot - TW_OUT], slot,
                             (int)row, (int)col, element(f, slot, f->memory[slot], row, col), want);
            }
}

static void blocks_match_the_expression(void **state) {
    static const char *const texts[] = {"acc",
                                        "x",
                                        "acc + x",
                                        "x * y - 2",
                                        "relu(acc * y + x)",
                                        "where(col <= row, acc, x - col)",
                                        "abs(-acc) / 2 + (x != y)"};
    static const tw_type sum_types[] = {TW_F32, TW_F32, TW_F64, TW_I32, TW_I64};
    static const tw_type types[] = {TW_F32, TW_F32, TW_F32, TW_F16, TW_BF16, TW_F64, TW_I8, TW_I32, TW_I64};
    static fixture f;
    static u64 sums[ROOM];
    tw_problem *problem = &f.problem;
    (void)state;
    for (int round = 0; round < 2000; round++) {
        const bool is_wide = round % 8 == 0;
        *problem = (tw_problem){.n = 1 + random_below(is_wide ? 1200 : 40),
                                .m_axes = {1 + random_below(is_wide ? 5 : 70), 1 + random_below(3), 1, 1, 1},
                                .sum_type = sum_types[random_below(TW_COUNT(sum_types))],
                                .view_count = SLOTS};
        problem->m = problem->m_axes[0] * problem->m_axes[1];
        for (int slot = TW_OUT; slot < SLOTS; slot++)
            if (slot != TW_OUT2 || round % 3 == 0) lay_out(&f, slot, types[random_below(TW_COUNT(types))]);
        const int behind_x = round % 5 == 0 ? TW_OUT : X;
        problem->views[X] = problem->views[behind_x];
        f.bindings[X] = f.bindings[behind_x];
        const int which[] = {(int)random_below(TW_COUNT(texts)), (int)random_below(TW_COUNT(texts))};
        for (int slot = TW_OUT; slot <= TW_OUT2 && problem->views[slot].type; slot++)
            parse(problem, slot, texts[which[slot - TW_OUT]]);

        tw_area block = {.row = random_below(problem->m),
                         .col = random_below(problem->n) / 4,
                         .transposed = random_below(2)};
        block.rows = problem->m - block.row, block.cols = problem->n - block.col;
        const int64_t pitch = (block.transposed ? block.rows : block.cols) + 1;
        for (int64_t i = 0; i < (block.rows + 1) * (block.cols + 1); i++)
            store_code(problem->sum_type, (u8 *)sums, i,
                       encode_f64(problem->sum_type, (f64)random_below(201) - 100));
        tw_cpu_finish(problem, f.bindings, block, sums, pitch);
        check_block(&f, block, which, sums, pitch, behind_x);
    }
}

static void the_longest_expressions_fit(void **state) {
    static tw_problem problem = {
        .m = 1,
        .n = 20,
        .m_axes = {1, 1, 1, 1, 1},
        .sum_type = TW_F64,
        .view_count = TW_FIRST_INPUT,
        .views = {[TW_OUT] = {.type = TW_F64, .col = {1}}, [TW_OUT2] = {.type = TW_F64, .col = {1}}}};
    f64 out[20], out2[20];
    tw_text text = {0};
    (void)state;
    for (int i = 0; i < 85; i++) tw_print(&text, "%s(acc + %d)", i ? "+" : "-", i);
    parse(&problem, TW_OUT, text.data);
    parse(&problem, TW_OUT2, text.data);
    assert_int_equal(problem.node_count, TW_MAX_NODES);
    for (int i = 0; i < 20; i++) out[i] = i;
    const tw_binding bindings[] = {[TW_OUT] = {{out, 0}}, [TW_OUT2] = {{out2, 0}}};
    tw_cpu_finish(&problem, bindings, (tw_area){.rows = 1, .cols = 20}, out, 20);
    for (int i = 0; i < 20; i++) assert_true(out[i] == 83 * i + 42 * 85 && out2[i] == out[i]);
    free(text.data);
}

int main(void) {
    for (int level = 0; tw_isa_at(level); level++)
        if (tw_isa_at(level)->elementwise) isas[isa_count++] = tw_isa_at(level);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_are_within_a_few_places),
        cmocka_unit_test(min_and_max_keep_a_nan),
        cmocka_unit_test(every_pair_converts_as_a_store_does),
        cmocka_unit_test(blocks_match_the_expression),
        cmocka_unit_test(powers_are_close_and_floor_division_is_exact),
        cmocka_unit_test(the_longest_expressions_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
