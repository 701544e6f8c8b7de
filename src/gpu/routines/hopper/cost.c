/* How long the kernels of Hopper's routines take. gpu/costs.h explains the coefficients. */
#include <math.h>

#include "gpu/routines/hopper/hopper.h"

/* A cluster lies within one group of about 16 SMs. Groups differ, so large ones reach 10 SMs in 11. Even a
 * small group holds two of 6. */
int64_t tw_usable_processors(const tw_chip *chip, int cluster) {
    const int64_t reached = cluster == 6 ? chip->processors : (int64_t)chip->processors * 10 / 11;
    const int64_t in_groups = reached * (16 / cluster) / 16;
    return tw_max(cluster <= 2 ? chip->processors / cluster : in_groups, 1) * cluster;
}

static const tw_hopper_costs *costs_of(const tw_search *search) { return &search->chip->costs->hopper; }

static const tw_skinny_costs *skinny_costs(const tw_search *search, const tw_ring *ring) {
    return ring->record_bytes ? &costs_of(search)->skinny_records : &costs_of(search)->skinny;
}

/* The share of the next kernel's blocks that find no idle SM on which to start early. */
static double exposed_share(const tw_search *search, double busy) {
    return fmax(0, 2 - search->chip->processors / busy);
}

/* The blocks run in `waves` of `busy`, and each one's product takes `product` clocks. */
typedef struct workload {
    double waves, busy, steps, product;
    double filling; /* the share of a ring's first loads that is waited for */
    double slack;   /* the share of memory's time that the ring loses */
} workload;

/* Those of a tile on the busiest SM. If phases are tiles of their own, one of its tiles is of the longest. */
static double steps_of(const tw_search *search, const tw_ring *ring, double waves) {
    const tw_job *job = search->job;
    if (tw_turns_in_tile(&search->made) == job->phases)
        return (double)tw_ceil_div(ring->steps, search->made.split);
    int64_t most = 0;
    for (int i = 0; i < job->phases; i++) most = tw_max(most, __builtin_popcount(job->phase_taps[i]));
    const double longest = (double)(most * job->k_axes[0]) / (double)job->k;
    return (double)ring->steps * (longest + (waves - 1) / job->phases) / waves;
}

static workload workload_of(const tw_search *search, const tw_ring *ring, int64_t tiles, int cluster) {
    const int64_t blocks = tiles * search->made.split;
    const double waves = (double)tw_ceil_div(blocks, tw_usable_processors(search->chip, cluster)),
                 busy = (double)blocks / waves;
    const double steps = steps_of(search, ring, waves);
    const tw_hopper_costs *cost = costs_of(search);
    const double slack = waves > 1 ? cost->ring_slack : cost->lone_ring_slack;
    return (workload){waves,         busy,
                      steps,         steps * tw_stage_clocks(search, ring, busy),
                      cost->filling, slack / (search->made.of[TW_A].stages - 1)};
}

/* Memory passes each view once, and some of the operands again in each wave if L2 cannot keep them. The
 * partial sums of split-K mostly stay in L2. */
static double memory_bytes(const tw_search *search, const workload *work) {
    const tw_hopper_costs *cost = costs_of(search);
    const tw_job *job = search->job;
    const int parts = search->made.split / search->made.cluster;
    const double a = tw_view_bytes(job, TW_A), b = tw_view_bytes(job, TW_B), kept = fmin(a, b);
    double bytes = a + b +
                   cost->rereading * (work->waves - 1) * kept *
                       fmin(kept / (double)search->chip->l2_bytes, 1) / (double)(job->batches * parts);
    if (parts > 1)
        return bytes +
               cost->partial_sum_bytes * (double)job->batches * (double)job->m * (double)job->n * parts;
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++) {
        const int alignment = tw_line_alignment(job, slot, tw_fast_side(job, slot));
        const double price = alignment <= TMA_ALIGNMENT     ? cost->off_sector_store
                             : alignment < CACHE_LINE_BYTES ? cost->off_line_store
                                                            : cost->store_price;
        bytes += tw_view_bytes(job, slot) * (1 + price);
    }
    return bytes + tw_input_bytes(job);
}

/* The 3-norm of the SMs' time and memory's. Dequantizing leaves the loads alone, so with it, the 6-norm. */
static double both_seconds(const tw_ring *ring, double computing, double memory) {
    if (!ring->record_bytes) return tw_overlapped(computing, memory);
    return sqrt(tw_overlapped(computing * computing, memory * memory));
}

/* Every ring asks for all its stages at once, and waits for some of that. */
static double seconds_of(const tw_search *search, const tw_ring *ring, const workload *work, double clocks) {
    const tw_hopper_costs *cost = costs_of(search);
    const double idle = fmax(1 - work->busy / search->chip->processors, 0);
    const double memory = memory_bytes(search, work) * (1 + cost->idle_slack * idle + work->slack) /
                          (cost->bandwidth_share * search->chip->bytes_per_second);
    const double steps = work->waves * work->steps;
    const double filling = work->filling * memory * fmin(1, search->made.of[TW_A].stages / steps);
    const double computing =
        clocks / (cost->clock_share * (1 + cost->idle_boost * idle) * search->chip->clock_hz) + filling;
    return both_seconds(ring, computing, memory);
}

double tw_least_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles) {
    const tw_hopper_costs *cost = costs_of(search);
    const tw_chip *chip = search->chip;
    const bool is_skinny = search->made.routine == TW_SKINNY;
    const double waves = (double)tiles / chip->processors;
    const double steps = (double)ring->steps * tw_turns_in_tile(&search->made) / search->job->phases;
    const double product = steps * tw_least_stage_clocks(search, ring) /
                           (cost->clock_share * (1 + cost->idle_boost) * chip->clock_hz);
    const double memory = (tw_view_bytes(search->job, TW_A) + tw_view_bytes(search->job, TW_B)) /
                          (cost->bandwidth_share * chip->bytes_per_second);
    const tw_skinny_costs *skinny = skinny_costs(search, ring);
    const double launch =
        1e-6 * (is_skinny ? fmin(skinny->launch_us, skinny->shared_launch_us) : cost->specialized.launch_us);
    const double split =
        both_seconds(ring, waves * product, memory) + (is_skinny ? 0 : 1e-6 * chip->costs->detour.sum_us);
    return launch + fmin(both_seconds(ring, ceil(waves) * product, memory), waves < 2 ? split : INFINITY);
}

/* The fit has no experts. On sorted rows, pairs of blocks that share them take 0.85 to 0.98 of what it would
 * say, and other arrangements take longer. */
static double sorted_share(const tw_search *search) {
    const tw_blueprint *made = &search->made;
    if (made->of[TW_A].repack != 1 || !tw_may_sort_rows(search)) return 1;
    const int peers = made->of[TW_A].multicast;
    return !made->ping_pong && (peers == 2 || peers == TW_UNSET) ? 0.93 : 1.06;
}

double tw_specialized_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles,
                              tw_finishing finishing) {
    const __auto_type cost = &costs_of(search)->specialized;
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const int cluster = ring->boxes[TW_A].peers * ring->boxes[TW_B].peers;
    const workload work = workload_of(search, ring, tiles, cluster);

    const bool is_partial = made->split > 1;
    const int bytes = tw_bytes(is_partial ? job->sum_type : job->views[TW_OUT].type);
    const bool is_sideways = tw_fast_side(job, TW_OUT) == TW_ROWS;
    const double one_by_one =
        (is_sideways ? cost->sideways_store : cost->plain_store) + (job->phases > 1 ? cost->nested_store : 0);
    /* Phases then write parts of sectors, which holds up the loads in L2 too. */
    const double scattering =
        is_sideways && job->phases > 1
            ? cost->spread_store * tw_view_bytes(job, TW_OUT) / search->chip->bytes_per_second
            : 0;
    const double by_threads = finishing.by_tma       ? 0
                              : finishing.by_columns ? cost->column_store
                                                     : one_by_one / made->out_vector;
    const double storing = cost->byte * bytes + cost->subtile / finishing.subtile_n + by_threads;
    const double reading = cost->row_input * finishing.row_inputs +
                           cost->matrix_input * finishing.matrix_inputs +
                           cost->other_input * finishing.other_inputs;
    const double computing = cost->instruction * tw_epilogue_cost(job) + reading;
    const double element = is_partial ? storing : storing * (tw_last_output(job) - TW_OUT + 1) + computing;
    const double elements = made->m * made->n, epilogue = cost->setup + elements / 128 * element;

    /* A large input is asked for as the tile's product starts. */
    const double turns = work.waves * tw_turns_in_tile(made), product = work.product / tw_turns_in_tile(made);
    const double ready = fmax(product, tw_has_large_input(search) ? cost->input_latency : 0);

    /* Without ping-pong all blocks store at once, and wait for whatever their staging buffers do not hold. */
    const double buffered = CONSUMER_WARPS * finishing.staging_bytes;
    const double turn = ready + cost->lone_epilogue * epilogue,
                 burst = fmax(0, elements * bytes - buffered) * work.busy / cost->store_rate;
    const double clocks = made->ping_pong ? turn + (turns - 1) * fmax(product + cost->turn, turn / 2)
                                          : turns * (ready + epilogue + burst);
    /* Finding a tile and asking for it take time however small it is. */
    const double walking =
        (made->ping_pong ? cost->ping_pong_walk : cost->walk) * turns / search->chip->clock_hz;
    return 1e-6 * (cost->launch_us + cost->exposed_us * exposed_share(search, work.busy) +
                   cost->peer_us * (cluster - 1)) +
           fmax(seconds_of(search, ring, &work, clocks) * sorted_share(search), walking) + scattering;
}

/* Whether the next kernel's blocks cannot all start beside these. */
static bool is_tight(const workload *work, int resident) { return resident < 2 * work->waves; }

/* Blocks that dequantize fill one another's waits, so it counts how many of them an SM has at once. Returns
 * the blocks by which the busiest has more than its share. */
static double share_processors(const tw_search *search, const tw_ring *ring, int resident, workload *work) {
    const __auto_type cost = &costs_of(search)->together;
    const int cluster = search->made.cluster;
    const double full = work->busy / (double)tw_usable_processors(search->chip, cluster);
    const double turns = ceil(work->waves / resident), last_idle = 1 - work->waves * full / resident / turns;
    tw_ring shared = *ring;
    shared.together = (int)fmin(resident, work->waves);
    work->product = work->steps * tw_stage_clocks(search, &shared, work->busy);
    work->filling = cost->filling * shared.together;
    work->slack = (search->made.split > cluster ? cost->parted_slack : 0) +
                  (is_tight(work, resident) ? cost->tight_slack : 0) +
                  (turns > 1 ? cost->tail_slack * last_idle : 0);
    if (resident <= work->waves) return 0;
    return (cluster > 2 && cluster % 2 ? cost->odd_crowding : cost->crowding) * full / work->waves;
}

double tw_skinny_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, int resident) {
    const tw_skinny_costs *cost = skinny_costs(search, ring);
    const tw_blueprint *made = &search->made;
    const bool leaves_room = resident > 1;
    workload work = workload_of(search, ring, tiles, made->cluster);
    if (leaves_room) {
        work.filling = costs_of(search)->shared_filling;
        work.slack = costs_of(search)->shared_ring_slack / (made->of[TW_A].stages - 1);
    }
    const double turns = ring->record_bytes ? ceil(work.waves / resident) : work.waves;
    const double crowding = ring->record_bytes ? share_processors(search, ring, resident, &work) : 0;
    const bool is_sideways = made->split == made->cluster && tw_fast_side(search->job, TW_OUT) == TW_ROWS;
    const double storing = (is_sideways ? cost->sideways_store : cost->store / made->out_vector) +
                           tw_epilogue_cost(search->job) / 128 +
                           (tw_has_large_input(search) ? cost->large_input : 0);
    const double element = (made->cluster > 1 ? cost->from_peers : 0) + storing / made->cluster;
    const double rows = (double)tw_min(made->m, search->job->m);
    const double finish = cost->finish + made->n * (made->m * cost->partial_sum + rows * element) *
                                             CONSUMER_WARPS / ring->warps;
    /* With room for two blocks, most of one's start and finish hide under the other's product, even in the
     * next kernel. */
    /* Blocks that start as a copy, a sum or a layer's first product ends double up where they can, though
     * other SMs stay idle. */
    const bool follows_detour = made->split > made->cluster || made->of[TW_A].repack ||
                                made->of[TW_B].repack || made->fold == 1 ||
                                (made->sort == 0 && search->job->problem->groups.combines);
    const double waves =
        work.waves + crowding + (leaves_room && follows_detour ? cost->crowding / work.waves : 0);
    const double clocks = waves * work.product * (1 + (made->cluster > 2 ? cost->wide_cluster : 0)) +
                          finish * (1 + (turns - 1) * (leaves_room ? cost->exposed_finish : 1));
    const double launch_us = leaves_room ? cost->shared_launch_us + cost->shared_peer_us * (made->cluster - 1)
                                         : cost->launch_us + cost->peer_us * (made->cluster - 1) +
                                               cost->exposed_us * exposed_share(search, work.busy);
    /* Set by hand, since no sample has a gate. Another product follows one that has, and cannot prefetch
     * until it finds room. */
    const double hindering_us = ring->record_bytes && search->job->gate && is_tight(&work, resident) ? 2 : 0;
    return 1e-6 * (launch_us + hindering_us) + seconds_of(search, ring, &work, clocks);
}
