#include "gpu/detours.h"

#include "gpu/scratch.h"

double tw_copy_price(const tw_chip *chip, const tw_job *job, int slot, double written) {
    const tw_detour_costs *cost = &chip->costs->detour;
    const double read = tw_view_bytes(job, slot);
    return cost->copy_price * (read + written) + cost->narrow_price / tw_copied_vector(job, slot) * read;
}

/* The copies run side by side. Sums that must be turned sideways cost more, and so does each further part. */
double tw_detour_seconds(const tw_search *search) {
    const tw_detour_costs *cost = &search->chip->costs->detour;
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    double copied = made->fold == 1 ? search->folding_price : 0;
    for (int slot = TW_A; slot <= TW_B; slot++)
        if (made->of[slot].repack == 1)
            copied += tw_copy_price(search->chip, job, slot, tw_repacked_bytes(job, slot, &made->of[slot]));
    const double bandwidth = search->chip->bytes_per_second;
    /* Sorting and listing are each about as long as the shortest sum. */
    const int routing = !job->grouping || made->sort == 0 ? 0 : job->problem->groups.has_ends ? 1 : 2;
    const double copying =
        (copied > 0 ? 1e-6 * cost->copy_us + copied / bandwidth : 0) + 1e-6 * cost->sum_us * routing;
    if (made->out_repack == 1)
        return copying + 1e-6 * cost->interleave_us +
               (2 * cost->interleave_price + cost->narrow_price * 8 / (double)job->n) *
                   tw_view_bytes(job, TW_OUT) / bandwidth;
    if (made->split <= tw_max(made->cluster, 1)) return copying;
    const int parts = made->split / made->cluster;
    const double stored =
        tw_view_bytes(job, TW_OUT) * (tw_fast_side(job, TW_OUT) == TW_ROWS ? cost->sideways_sum : 1);
    return copying + 1e-6 * (cost->sum_us + cost->part_us * parts) +
           cost->sum_price * (tw_partial_bytes(job, parts) + stored) / bandwidth;
}

double tw_handicapped(const tw_search *search, double seconds) {
    static const double HANDICAP = 1.04;
    return search->is_spare || search->made.split > tw_max(search->made.cluster, 1) ? HANDICAP * seconds
                                                                                    : seconds;
}
