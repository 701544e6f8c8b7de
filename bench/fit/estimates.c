/* The GPU's cost models as a function of their coefficients, for model.py. */
#include <math.h>

#include "gpu/cuda/chips.h"
#include "gpu/planner/search.h"
#include "plan/plan.h"

TW_API const double *built_in_coefficients(int *count) {
    *count = sizeof(tw_costs) / sizeof(double);
    return (const double *)&tw_h100_costs;
}

TW_API int count_problems(const tw_plan *plan) { return plan->step_count; }

/* For the first problem of each plan, whatever its device: the microseconds that an H100 is expected to take
 * with that blueprint, and the rank by which the planner would choose it. Both are NaN if it cannot serve. */
TW_API void estimate(const tw_costs *costs, int count, const tw_plan *const *plans,
                     const char *const *blueprints, double *us, double *ranks) {
    tw_chip chip = tw_typical_chip(90);
    chip.costs = costs;
    for (int i = 0; i < count; i++) {
        tw_candidate best = {.rank = NAN, .seconds = NAN};
        (void)tw_find_candidates(&chip, &plans[i]->steps[0].step->problem, blueprints[i], &best, 1,
                                 &(int){0});
        us[i] = 1e6 * best.seconds;
        ranks[i] = best.rank;
    }
}
