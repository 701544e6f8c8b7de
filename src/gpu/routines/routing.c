/* The passes that find a grouped product's routes: see kernels/groups/. */
#include "gpu/groups.h"
#include "gpu/routines/routine.h"
#include "groups/contract.h"

enum { USUAL_THREADS = 256, MOST_THREADS = 1024, MANY_ROWS = 4096, USUAL_BAND_TILES = 16 };

static tw_location take_scratch(int64_t bytes, tw_passes *passes) {
    const tw_location taken = {TW_SCRATCH, passes->scratch_bytes};
    passes->scratch_bytes += tw_round_up(bytes, TW_BUFFER_ALIGNMENT);
    return taken;
}

static void add_pass(const tw_chip *chip, const char *kernel, const tw_job *job, routing_arguments own,
                     int threads, int blocks, tw_passes *passes) {
    while (threads > chip->max_threads) threads /= 2;
    tw_pass *pass = &passes->at[passes->count++];
    tw_open_pass(pass, kernel, job, 1);
    pass->shape.threads = threads, pass->shape.blocks[0] = blocks;
    pass->shape.shared_bytes = 2 * threads * TALLY_BYTES;
    TW_DEFINE(&pass->text, ROUTING_CONTRACT, .THREADS = threads, .SHARED_BYTES = pass->shape.shared_bytes,
              .LISTS_TERMS = job->problem->groups.along_k && blocks == 1);
    TW_PASS_ARGUMENTS(pass, own);
}

/* A job whose m is the rows to be grouped, whose A is the caller's integers, and whose output is the routes.
 */
static tw_job routing_job(const tw_job *product, tw_location routes) {
    const tw_problem *problem = product->problem;
    tw_job job = {
        .problem = problem, .batches = 1, .m = tw_grouped_rows(product), .n = 1, .k = 1, .sum_type = TW_I32};
    for (int i = 0; i < TW_BATCH_AXES; i++) job.batch_axes[i] = 1;
    for (int i = 0; i < TW_AXES; i++) {
        job.m_axes[i] = (problem->groups.along_k ? problem->k_axes : problem->m_axes)[i];
        job.n_axes[i] = job.k_axes[i] = 1;
    }
    job.views[TW_A] = product->views[product->groups_slot];
    job.locations[TW_A] = product->locations[product->groups_slot];
    job.views[TW_OUT] = (tw_view){TW_I32, TW_MAX_ALIGNMENT};
    job.locations[TW_OUT] = routes;
    return job;
}

/* Makes the ends the job's A, as one flat side. */
static void read_ends(tw_job *job, tw_type type, int64_t stride, int64_t count) {
    job->views[TW_A] = (tw_view){type, .row = {stride}};
    job->views[TW_OUT2].type = TW_NONE;
    job->m_axes[0] = count, job->m_axes[1] = 1;
}

void tw_list_routing(const tw_chip *chip, tw_job *product, const tw_blueprint *blueprint, tw_passes *passes) {
    const tw_groups *groups = &product->problem->groups;
    const int experts = (int)product->batches,
              tile_rows = blueprint->m * (int)tw_max(blueprint->of[TW_B].multicast, 1);
    const int64_t rows = tw_grouped_rows(product),
                  entries = groups->along_k ? experts : tw_most_tiles_down(product, tile_rows);
    const routing_arguments own = {experts, groups->has_ends ? experts : experts + 1, tile_rows,
                                   blueprint->band == TW_UNSET ? USUAL_BAND_TILES : blueprint->band,
                                   (int32_t)entries};
    take_scratch(entries * (int64_t)sizeof(band), passes);
    const tw_location routes = take_scratch((groups->has_ends ? 1 : rows) * (int64_t)sizeof(i32), passes);
    tw_job job = routing_job(product, routes);
    if (groups->has_ends) {
        read_ends(&job, job.views[TW_A].type, job.views[TW_A].batch[0], experts);
    } else {
        job.views[TW_OUT2] = job.views[TW_OUT];
        job.locations[TW_OUT2] = take_scratch((experts + EXTRA_GROUPS) * (int64_t)sizeof(i32), passes);
        add_pass(chip, "groups/sort_choices", &job, own, rows > MANY_ROWS ? MOST_THREADS : USUAL_THREADS,
                 experts + EXTRA_GROUPS, passes);
        job.locations[TW_A] = job.locations[TW_OUT2];
        read_ends(&job, TW_I32, 1, own.ends);
    }
    add_pass(chip, "groups/list_bands", &job, own, USUAL_THREADS, 1, passes);
    product->views[product->groups_slot] = job.views[TW_OUT];
    product->locations[product->groups_slot] = routes;
}
