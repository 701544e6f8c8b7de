/* Integers are summed in a type that is wide enough for whatever the outputs can hold. */
#include "core/types.h"
#include "expr/expr.h"
#include "ops/product/lowering.h"

/* The most terms in one sum. */
static double terms_of(const tw_lowering *lowering) {
    const tw_convolution *conv = lowering->args->conv;
    const tw_array *a = &lowering->arrays[TW_A], *b = &lowering->arrays[TW_B];
    if (lowering->args->experts)
        return (double)a->shape[0] *
               (double)(lowering->args->choices ? lowering->arrays[TW_ROUTING].shape[1] : 1);
    if (!conv) return (double)a->shape[a->rank - 1];
    /* Each output channel sums over an equal share of b's elements. */
    const int64_t channels = conv->pass == TW_CONV_FORWARD ? b->shape[0]
                             : conv->pass == TW_CONV_BACKWARD_WEIGHT
                                 ? b->shape[1]
                                 : b->shape[1] * lowering->geometry.groups;
    return (double)b->count / (double)tw_max(channels, 1);
}

double tw_self_bound(const tw_lowering *lowering, int slot) {
    const tw_problem *problem = &lowering->problem;
    if (!tw_is_integer(problem->sum_type)) return 0;
    if (slot <= TW_B) return tw_integer_bound(problem->views[slot].type);
    double bound = terms_of(lowering);
    for (int operand = TW_A; operand <= TW_B; operand++)
        bound *= tw_expr_bound(problem, problem->exprs[operand], tw_self_bound(lowering, operand));
    return bound;
}

bool tw_widen_sums(tw_lowering *lowering) {
    tw_problem *problem = &lowering->problem;
    const double bound = tw_self_bound(lowering, TW_OUT);
    if (bound < 0x1p31) return false;
    bool stores_i32_sums = problem->node_count == 0, ends_in_floats = true;
    for (int slot = TW_OUT; slot <= TW_OUT2 && problem->views[slot].type; slot++) {
        stores_i32_sums &= problem->views[slot].type == TW_I32;
        ends_in_floats &=
            tw_is_float(problem->views[slot].type) || tw_expr_has_floats(problem, problem->exprs[slot]);
    }
    /* An i32 sum that wraps midway is still right if its final value fits. */
    if (stores_i32_sums) return false;
    const bool was_i32 = problem->sum_type == TW_I32;
    problem->sum_type = TW_I64;
    problem->has_exact_sums = bound >= 0x1p63 && ends_in_floats;
    return was_i32 || problem->has_exact_sums;
}
