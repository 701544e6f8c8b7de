#include "gpu/choices.h"

#include <math.h>

#include "gpu/scratch.h"

/* With batch_invariant the slices cannot depend on m. A product far deeper than it is wide always takes a
 * whole cluster's, where there are clusters, since that needs no scratch however many rows come. */
static int invariant_split(const tw_search *search) {
    const tw_problem *problem = search->job->problem;
    int split = search->made.tile == TW_WGMMA && problem->k >= tw_max(64 * problem->n, 8192) ? 8 : 1;
    while (split > 1 && split > search->chip->max_cluster) split /= 2;
    return split;
}

bool tw_check_cluster(tw_search *search, int blocks) {
    TW_REQUIRE(search, blocks == 1 || blocks <= search->chip->max_cluster, "a cluster has at most %d blocks",
               search->chip->max_cluster);
    return true;
}

bool tw_choose_split(tw_search *search, int64_t tiles, int64_t steps, int64_t slots) {
    const tw_job *job = search->job;
    const int cluster = search->made.cluster;
    if (!tw_check_cluster(search, cluster)) return false;
    const bool may_part = !job->gate && !job->grouping;
    int splits[5] = {cluster}, count = 1;
    for (int waves = 1; waves < (int)TW_COUNT(splits) && tiles < 2 * slots && may_part; waves++) {
        const int64_t split = tw_min(tw_min(waves * slots / tiles, steps / 2), 1024) / cluster * cluster;
        if (split > splits[count - 1]) splits[count++] = (int)split;
    }
    const int split = TW_CHOOSE_FROM(search, split, splits, count);
    const int fixed = invariant_split(search);
    TW_REQUIRE(search, !job->problem->batch_invariant || (split == fixed && cluster == fixed),
               "batch_invariant needs split=%d and cluster=%d", fixed, fixed);
    TW_REQUIRE(search, split == 1 || !job->problem->has_exact_sums,
               "sums that could pass 2^63 cannot be split");
    TW_REQUIRE(search, split == 1 || job->phases == 1, "folded phases cannot be split");
    TW_REQUIRE(search, split == cluster || may_part, "a product with a gate or experts needs split=%d",
               cluster);
    TW_REQUIRE(search, split % cluster == 0, "split=%d is no multiple of cluster=%d", split, cluster);
    TW_REQUIRE(search, split > cluster || (!job->tap_pitch && !tw_idle_channels(job, &search->made.of[TW_A])),
               "a weight gradient whose channels are padded needs a split of more than cluster=%d", cluster);
    TW_REQUIRE(search, split <= tw_max(steps, 1), "split=%d is more than the %d steps along k", split,
               (int)steps);
    TW_REQUIRE(search, split == cluster || job->batch_axes[TW_BATCH_AXES - 1] == 1,
               "split=%d needs a batch axis, and the problem uses all %d", split, TW_BATCH_AXES);
    TW_REQUIRE(search, tw_partial_bytes(job, split / cluster) <= TW_MOST_PARTIAL_BYTES,
               "split=%d needs more than %d MiB for its partial sums", split, TW_MOST_PARTIAL_BYTES >> 20);
    return true;
}

bool tw_check_trips(tw_search *search, int64_t steps, int64_t trips_a_step) {
    enum { FOR_A_TILE = 4096 };
    const int64_t trips = tw_ceil_div(steps, search->made.split) * trips_a_step + FOR_A_TILE;
    TW_REQUIRE(
        search, !search->chip->most_trips || trips <= search->chip->most_trips,
        "a sum this long may take %lld trips through a thread's loops, and the driver ends them after %d",
        (long long)trips, search->chip->most_trips);
    return true;
}

bool tw_infer_vector(tw_search *search, int slot, int usual, int widest) {
    const int vector = TW_INFER(search, of[slot].vector, usual);
    TW_REQUIRE(search, widest % vector == 0, "%s.vector=%d does not divide %d, the widest load that serves",
               tw_operand_name(slot), vector, widest);
    return true;
}

bool tw_infer_loader(tw_search *search, int slot, int element_bytes, const char *obstacle) {
    if (search->made.of[slot].vector * element_bytes < 4 && !obstacle)
        obstacle = "needs vectors of 4 bytes or more";
    if (!search->chip->has_async_copies) obstacle = "needs sm_80 or later";
    const int loader = TW_INFER(search, of[slot].loader, obstacle ? TW_PLAIN_LOADS : TW_ASYNC_COPIES);
    TW_REQUIRE(search, loader != TW_TMA, "the %s routine takes %s.loader=plain or async, not tma",
               tw_routine_name(search->made.routine), tw_operand_name(slot));
    TW_REQUIRE(search, loader == TW_PLAIN_LOADS || !obstacle, "%s.loader=async %s", tw_operand_name(slot),
               obstacle);
    return true;
}

bool tw_infer_out_vector(tw_search *search, int most) {
    const tw_job *job = search->job;
    int64_t widest = most;
    if (search->made.split > search->made.cluster)
        widest = job->n > 1 ? tw_min(widest, 16 / tw_bytes(job->sum_type)) : 1;
    else
        for (int slot = TW_OUT; slot <= tw_last_output(job); slot++)
            widest = tw_min(widest, tw_widest_vector(job, slot, TW_COLS));
    const int vector = TW_INFER(search, out_vector, widest);
    TW_REQUIRE(search, widest % vector == 0, "out.vector=%d does not divide %d, the widest store that serves",
               vector, (int)widest);
    return true;
}

void tw_infer_band(tw_search *search, int rows, int cols, int64_t slots) {
    const int64_t down = tw_ceil_div(search->job->m, rows), across = tw_ceil_div(search->job->n, cols);
    const int64_t square = llround(sqrt((double)slots * cols / rows));
    const int64_t bands = tw_max(1, down / tw_max(tw_max(square, 1), slots / across));
    const bool is_listed = search->job->grouping == TW_BY_BANDS; /* then the device evens the bands out */
    TW_INFER(search, band, is_listed ? tw_max(square, 1) : across == 1 ? 1 : tw_ceil_div(down, bands));
}

bool tw_has_large_input(const tw_search *search) {
    return search->made.split == search->made.cluster &&
           4 * tw_input_bytes(search->job) > tw_view_bytes(search->job, TW_OUT);
}

double tw_overlapped(double computing, double memory) {
    return cbrt(computing * computing * computing + memory * memory * memory);
}

int tw_resident_blocks(const tw_chip *chip, int threads, int registers, int shared_bytes) {
    const int64_t whole_warps = tw_round_up(threads, chip->plane_size);
    const int64_t allotted = tw_min(tw_max(registers + 8, 64), chip->registers_per_thread);
    const int64_t by_registers = chip->registers_per_processor / (allotted * whole_warps);
    const int64_t by_memory = chip->shared_per_processor / (shared_bytes + 1024);
    return chip->is_cpu ? 1 : (int)tw_max(1, tw_min(tw_min(by_registers, by_memory), 16));
}
