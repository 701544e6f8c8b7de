#include "gpu/groups.h"

#include <math.h>

#include "groups/contract.h"

int64_t tw_grouped_rows(const tw_job *job) {
    return job->problem->groups.along_k ? job->problem->k : job->problem->m;
}

void tw_leave_unsorted(tw_job *job) {
    job->grouping = TW_BY_CHOICE;
    job->is_ordered[TW_A] = job->is_ordered[TW_OUT] = false;
}

/* A token seldom chooses one expert twice, so a group has no more rows than this. */
static int64_t tokens_of(const tw_problem *problem) {
    return problem->groups.has_ends ? problem->m : problem->m_axes[1];
}

void tw_make_typical(tw_job *job) {
    const tw_problem *problem = job->problem;
    job->m *= tw_operands_in(job, TW_A), job->n *= tw_operands_in(job, TW_B);
    if (job->grouping == TW_BY_TERMS) job->k = tw_ceil_div(job->k, job->batches);
    if (job->grouping != TW_BY_CHOICE && job->grouping != TW_BY_BANDS) return;
    const double experts = (double)problem->batches, tokens = (double)tokens_of(problem);
    const double used = experts * (1 - pow(1 - fmin((double)problem->m / tokens / experts, 1), tokens));
    job->batches = job->grouping == TW_BY_CHOICE ? problem->m : tw_max(llround(used), 1);
    job->batch_axes[0] = job->batches;
    job->m = tw_ceil_div(problem->m, job->batches);
}

/* Real routings are skewed. So the rows that a group has after its first are taken to have a gamma
 * distribution of shape 2, by which more than i tiles are needed with the chance (1 + i * a) * exp(-i * a).
 */
int64_t tw_typical_tiles_down(const tw_job *job, int64_t m, int rows) {
    if (job->grouping != TW_BY_BANDS || rows >= tokens_of(job->problem) || job->m == 1)
        return job->batches * tw_ceil_div(m, rows);
    const double batches = (double)job->batches, a = 2 * rows / ((double)job->problem->m / batches - 1);
    const double ending = -expm1(-a);
    return llround(batches * (1 + a * exp(-a) / ending) / ending);
}

int64_t tw_useful_rows(const tw_job *job) {
    enum { SKEW = 4 };
    return job->grouping == TW_BY_BANDS ? tw_min(SKEW * job->m, tokens_of(job->problem)) : job->m;
}

/* Every group that has a row may end in a tile that has only one. */
int64_t tw_most_tiles_down(const tw_job *job, int rows) {
    if (job->grouping == TW_BY_CHOICE) return job->m;
    const int64_t groups = tw_min(job->batches + EXTRA_GROUPS, job->m);
    return groups + (job->m - groups) / rows;
}
