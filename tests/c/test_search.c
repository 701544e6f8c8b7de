/* The cost model, as a function of a chip and a problem alone. Nothing here compiles a kernel. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "core/types.h"
#include "gpu/cuda/chips.h"
#include "gpu/planner/routines.h"
#include "gpu/planner/search.h"

/* bf16, with A row-major and B column-major. It lasts until the next call. */
static tw_problem *product_of(int64_t m, int64_t n, int64_t k) {
    static tw_problem problem;
    problem = (tw_problem){.batches = 1,
                           .m = m,
                           .n = n,
                           .k = k,
                           .batch_axes = {1, 1, 1},
                           .m_axes = {m, 1, 1, 1, 1},
                           .k_axes = {k, 1, 1, 1, 1},
                           .sum_type = TW_F32,
                           .view_count = TW_FIRST_INPUT};
    problem.views[TW_A] = (tw_view){.type = TW_BF16, .alignment = 16, .row = {m > 1 ? k : 0}, .col = {1}};
    problem.views[TW_B] = (tw_view){.type = TW_BF16, .alignment = 16, .row = {1}, .col = {k}};
    problem.views[TW_OUT] = (tw_view){.type = TW_BF16, .alignment = 16, .row = {m > 1 ? n : 0}, .col = {1}};
    return &problem;
}

static tw_candidate best_for(const tw_chip *chip, int64_t m, int64_t n, int64_t k) {
    tw_candidate best;
    int count;
    assert_int_equal(tw_find_candidates(chip, product_of(m, n, k), "", &best, 1, &count), TW_OK);
    return best;
}

/* Takes the next digit of a number in a mixed radix. */
static int next_digit(int *number, int radix) {
    const int digit = *number % radix;
    *number /= radix;
    return digit;
}

/* TW_NONE stands for a quantized operand. */
static void set_operand(tw_view *operand, tw_type type, int64_t rows, int64_t cols, bool by_rows) {
    *operand = (tw_view){.type = type ? type : TW_U8,
                         .alignment = 16,
                         .row = {by_rows ? cols : 1},
                         .col = {by_rows ? 1 : rows}};
    if (!type)
        operand->scheme = (tw_scheme){.block_rows = 1,
                                      .order = TW_IN_PLANES,
                                      .codes = TW_SIGNED_CODES,
                                      .bits = 8,
                                      .scale_type = TW_F32};
}

static void every_chip_serves_every_product(void **state) {
    static const int64_t SIDES[] = {1, 65, 77, 512};
    static const tw_type TYPES[] = {TW_NONE, TW_F16, TW_F64, TW_U8};
    tw_chip chips[] = {{TW_ASSUMED_CHIP, .processors = 132, .max_threads = 1024, .shared_per_block = 48 << 10,
                        .shared_per_processor = 228 << 10, .l2_bytes = 50 << 20, .clock_hz = 2e9,
                        .bytes_per_second = 3e12, .has_f64 = true},
                       {0},
                       tw_typical_chip(75)};
    chips[1] = chips[0];
    chips[1].max_threads = 64, chips[1].shared_per_block = 16 << 10;
    (void)state;
    for (int number = 0; number < 3 * 4 * 4 * 2 * 4 * 4 * 4; number++) {
        int rest = number, count;
        const tw_chip *chip = &chips[next_digit(&rest, 3)];
        const int64_t m = SIDES[next_digit(&rest, 4)], n = SIDES[next_digit(&rest, 4)],
                      k = 76 + next_digit(&rest, 2);
        const tw_type a = TYPES[next_digit(&rest, 4)], b = TYPES[next_digit(&rest, 4)];
        tw_problem *problem = product_of(m, n, k);
        problem->sum_type = a && b ? tw_sum_type(a, b) : TW_F32;
        set_operand(&problem->views[TW_A], a, m, k, rest & 1);
        set_operand(&problem->views[TW_B], b, k, n, rest & 2);
        tw_candidate best;
        if (tw_find_candidates(chip, problem, "", &best, 1, &count) != TW_OK)
            fail_msg("case %d: %s", number, tw_last_error());
    }
}

static void the_routine_follows_the_shape_and_the_chip(void **state) {
    (void)state;
    const tw_chip hopper = tw_typical_chip(90);
    assert_int_equal(best_for(&hopper, 5000, 6000, 3200).blueprint.routine, TW_SPECIALIZED);
    assert_int_equal(best_for(&hopper, 3, 3072, 8192).blueprint.routine, TW_SKINNY);
    assert_true(best_for(&hopper, 96, 96, 100000).blueprint.split >= 16);
    const tw_blueprint misaligned = best_for(&hopper, 3000, 3000, 3001).blueprint;
    assert_true(misaligned.of[TW_A].repack && misaligned.of[TW_B].repack);

    const tw_chip older = tw_typical_chip(80);
    assert_int_equal(best_for(&older, 5000, 6000, 3200).blueprint.tile, TW_MMA);
}

static void a_smaller_chip_splits_less(void **state) {
    (void)state;
    const tw_chip hopper = tw_typical_chip(90);
    tw_chip small = hopper;
    small.processors = 16;
    assert_int_equal(best_for(&small, 8, 2048, 16384).blueprint.split, 1);
    assert_true(best_for(&hopper, 8, 2048, 16384).blueprint.split > 1);
}

static void estimates_respect_the_floors(void **state) {
    (void)state;
    const tw_chip hopper = tw_typical_chip(90);
    for (int64_t m = 1; m <= 16384; m *= 4)
        for (int64_t n = 64; n <= 16384; n *= 4)
            for (int64_t k = 64; k <= 16384; k *= 4) {
                const double seconds = best_for(&hopper, m, n, k).seconds;
                assert_true(seconds * hopper.clock_hz * hopper.processors * 4096 >=
                            2.0 * (double)(m * n * k));
                assert_true(seconds * hopper.bytes_per_second >= 2.0 * (double)(m * k + k * n + m * n));
            }
}

static void giving_up_early_loses_nothing(void **state) {
    (void)state;
    static tw_candidate all[8192];
    const tw_chip hopper = tw_typical_chip(90);
    for (int64_t m = 1; m <= 8192; m = 3 * m + 2)
        for (int64_t n = 40; n <= 16384; n *= 5)
            for (int64_t k = 72; k <= 16384; k *= 6) {
                int count;
                assert_int_equal(
                    tw_find_candidates(&hopper, product_of(m, n, k), "", all, TW_COUNT(all), &count), TW_OK);
                assert_in_range(count, 1, TW_COUNT(all) - 1);
                if (best_for(&hopper, m, n, k).rank != all[0].rank)
                    fail_msg("%d x %d x %d: %g", (int)m, (int)n, (int)k,
                             best_for(&hopper, m, n, k).rank - all[0].rank);
            }
}

static void a_sweep_of_m_needs_few_kernels(void **state) {
    const tw_chip hopper = tw_typical_chip(90);
    (void)state;
    static const int64_t SIDES[][2] = {{4096, 4096}, {14336, 4096}, {4096, 14336}, {3072, 768}};
    for (size_t i = 0; i < TW_COUNT(SIDES); i++) {
        tw_text seen = {0};
        int kernels = 0;
        for (int64_t m = 1; m <= 4096; m += m < 256 ? 7 : 32) {
            const tw_blueprint made = best_for(&hopper, m, SIDES[i][0], SIDES[i][1]).blueprint;
            tw_job job;
            tw_passes passes = {0};
            tw_make_job(product_of(m, SIDES[i][0], SIDES[i][1]), &job);
            tw_routines[made.routine]->configure(&hopper, &job, &made, &passes);
            for (tw_pass *pass = passes.at; pass < passes.at + passes.count; pass++) {
                const char *kernel = tw_print(&pass->text, "%s;", pass->kernel)->data;
                if (!seen.data || !strstr(seen.data, kernel)) tw_print(&seen, "%s", kernel), kernels++;
                free(pass->text.data);
            }
        }
        free(seen.data);
        assert_in_range(kernels, 2, 32);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_routine_follows_the_shape_and_the_chip),
        cmocka_unit_test(every_chip_serves_every_product),
        cmocka_unit_test(a_smaller_chip_splits_less),
        cmocka_unit_test(estimates_respect_the_floors),
        cmocka_unit_test(giving_up_early_loses_nothing),
        cmocka_unit_test(a_sweep_of_m_needs_few_kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
