/* Products whose sums are exact: see tw_problem. Operands are packed as for the microkernel of i64. */
#include "cpu/block.h"
#include "shared/exact_sum.h"

static void multiply(const tw_block *block, tw_range rows, tw_range depth, tw_tile *strip) {
    const tw_cpu_layout *layout = block->call->layout;
    const tw_problem *problem = &block->call->step->problem;
    const bool is_left_signed = tw_is_signed_operand(problem, layout->left->slot),
               is_right_signed = tw_is_signed_operand(problem, layout->right->slot);
    strip->left = tw_left_lines(block, rows, depth);
    for (int64_t i = 0; i < strip->rows; i++) {
        exact_sum *sums = (exact_sum *)(strip->sums + i * strip->pitch);
        const char *left = strip->left.data + i * strip->left.line;
        for (int64_t j = 0; j < strip->cols; j++) {
            const int64_t in_tile = j % layout->kernel->nr;
            const char *right =
                strip->right.data + (j - in_tile) * strip->right.line + in_tile * layout->word;
            exact_sum sum = strip->accumulate ? sums[j] : (exact_sum){0};
            for (int64_t p = 0; p < strip->depth; p++)
                add_exact_product(&sum, *(const u64 *)(left + p * strip->left.step), is_left_signed,
                                  *(const u64 *)(right + p * strip->right.step), is_right_signed);
            sums[j] = sum;
        }
    }
}

static void round_sums(tw_rows sums, tw_rows exact, int64_t rows, int64_t cols) {
    for (int64_t i = 0; i < rows; i++, sums.data += sums.pitch, exact.data += exact.pitch)
        for (int64_t j = 0; j < cols; j++)
            ((u64 *)sums.data)[j] = exact_sum_as_f64(((exact_sum *)exact.data)[j]);
}

static const tw_loop_body BODY = {multiply, .accumulator_size = sizeof(exact_sum), .round = round_sums};

static bool claim(tw_cpu_step *step) {
    return step->problem.has_exact_sums && tw_claim_for_loops(step, &BODY);
}

static bool decide(tw_cpu_search *search) {
    if (!tw_choose_kernel(search) || !tw_choose_depth(search)) return false;
    TW_REQUIRE(search, search->made.split == 1, "sums that could pass 2^63 cannot be split");
    return tw_choose_blocks(search);
}

const tw_cpu_routine tw_exact_routine = {claim,        decide,       tw_run_loops, tw_explain_loops,
                                         tw_cut_loops, tw_loops_task};
