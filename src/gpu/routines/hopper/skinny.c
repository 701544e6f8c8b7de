/* The host's side of kernels/hopper/skinny.c. */
#include "gpu/routines/hopper/hopper.h"

enum { MOST_PEERS = 8, LONG_SLICE_BYTES = 3 << 19, DRIVER_SHARED_BYTES = 1024 /* of each block */ };
/* Each of an SM's schedulers has LANE_REGISTERS for each lane, which it deals out to its warps in units. */
enum { SCHEDULERS = 4, LANE_REGISTERS = 512, REGISTER_UNIT = 8, MOST_SUM_REGISTERS = 192 };

static int partial_sum_bytes(const tw_blueprint *made) {
    return made->m * PARTIAL_SUM_PITCH(made->n) * SUM_BYTES;
}

/* The registers for a thread's sums, when `blocks` of `warps` consumers and one producer warp share an SM. */
static int sum_registers(int warps, int blocks) {
    const int each_scheduler = (int)tw_ceil_div((int64_t)(warps + 1) * blocks, SCHEDULERS);
    const int all = LANE_REGISTERS / each_scheduler / REGISTER_UNIT * REGISTER_UNIT;
    return (int)tw_min(all - OTHER_REGISTERS, MOST_SUM_REGISTERS);
}

static int resident_blocks(const tw_ring *ring) {
    return ring->registers <= sum_registers(ring->warps, 2) ? 2 : 1;
}

/* The shared memory that a block has for its ring or its sums, if two share an SM. */
static int half_room(const tw_chip *chip) {
    return chip->shared_per_processor / 2 - DRIVER_SHARED_BYTES - SKINNY_STAGES_START;
}

static bool may_share(const tw_chip *chip, const tw_ring *ring, const tw_blueprint *blueprint, int stages) {
    return resident_blocks(ring) == 2 &&
           tw_max(partial_sum_bytes(blueprint), stages * ring->stage_bytes) <= half_room(chip);
}

/* The blocks that fit on one SM. */
static int fitting_blocks(const tw_chip *chip, const tw_ring *ring, const tw_blueprint *blueprint) {
    const int stages = blueprint->of[TW_A].stages;
    if (!may_share(chip, ring, blueprint, stages)) return 1;
    const bool is_small = ring->registers <= sum_registers(ring->warps, MOST_RESIDENT) &&
                          stages * ring->stage_bytes <= half_room(chip) / 2;
    return is_small ? MOST_RESIDENT : 2;
}

/* Two warpgroups can have more registers, if the producer is a whole warpgroup that gives its own up. A
 * whole one also copies lines faster, so it does that wherever a block has its SM to itself. */
static bool borrows_registers(const tw_ring *ring, const tw_blueprint *blueprint) {
    return ring->warps == CONSUMER_WARPS &&
           ring->registers > sum_registers(CONSUMER_WARPS, tw_copies_lines(blueprint, TW_A) ? 2 : 1);
}

static bool choose_tile(tw_search *search) {
    const tw_job *job = search->job;

    int fitting = 8;
    while (fitting < tw_useful_rows(job) && fitting < 128) fitting *= 2;
    const int tallest = (int)tw_round_up(tw_ceil_div(job->m, tw_ceil_div(job->m, 256)), 32);
    const int heights[] = {fitting, 64, 32, tallest};
    if (job->grouping)
        TW_CHOOSE_FROM(search, m, ((const int[]){fitting, fitting / 2, fitting / 4}),
                       1 + (fitting >= 16) + (fitting >= 32));
    else
        TW_CHOOSE_FROM(search, m, heights, fitting < 128 ? 1 : 3 + (tallest > 128));
    const int n = TW_CHOOSE(search, n, 64, 128, 256);
    search->made.warps_m = 1;
    const int warps = TW_INFER(search, warps_n, n > WGMMA_M ? CONSUMER_WARPS : WARPGROUP_WARPS);
    TW_REQUIRE(search, warps == 4 || warps == 8, "warps_n=%d is neither 4 nor 8", warps);
    return true;
}

static bool decide(tw_search *search) {
    const tw_chip *chip = search->chip;
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    tw_ring ring;
    TW_REQUIRE(search, job->grouping != TW_BY_TERMS, "the skinny routine takes no gradient of experts");
    if (!tw_decide_operands(search) || !choose_tile(search)) return false;
    const bool is_small = made->m <= 32 && made->n <= 128; /* so its stages are twice as deep */
    if (!tw_decide_ring(search, is_small ? 2 : 1, &ring)) return false;
    const int registers = borrows_registers(&ring, made)
                              ? MOST_SUM_REGISTERS - (tw_copies_lines(made, TW_A) ? COPYING_REGISTERS : 0)
                              : sum_registers(ring.warps, 1);
    TW_REQUIRE(search, ring.registers <= registers,
               "the sums take %d registers a thread, and there are %d for them", ring.registers, registers);

    const int64_t tiles = tw_typical_tiles_down(job, ring.m, made->m) * tw_ceil_div(job->n, made->n);
    search->is_spare = made->n > 128 && !ring.record_bytes && !job->window_rank;
    if (TW_IS_HOPELESS(search, tw_least_seconds(search, &ring, tiles))) return false;

    const int whole = chip->shared_per_block - SKINNY_STAGES_START, half = half_room(chip);
    /* The ring may take all of shared memory, half, or a quarter if that holds three stages. */
    const bool is_free =
        search->forced.of[TW_A].stages == TW_UNSET && search->forced.of[TW_B].stages == TW_UNSET;
    const int wanted =
        tw_next_option(search, (const int[]){whole, half, half / 2},
                       is_free && may_share(chip, &ring, made, 2) ? 2 + (6 * ring.stage_bytes <= half) : 1);
    if (!tw_decide_stages(search, &ring, wanted, whole)) return false;
    TW_REQUIRE(search, partial_sum_bytes(made) <= whole, "the tile's sums do not fit in shared memory");

    static const int CLUSTERS[] = {1, 2, 3, 4, 5, 6, 8};
    int sizes = 1;
    const int waves = ring.record_bytes ? 2 * MOST_RESIDENT : 2;
    const int64_t most_blocks = job->problem->batch_invariant ? INT64_MAX : waves * (int64_t)chip->processors;
    while (sizes < (int)TW_COUNT(CLUSTERS) && tiles * CLUSTERS[sizes] <= most_blocks) sizes++;
    const int cluster = TW_CHOOSE_FROM(search, cluster, CLUSTERS, sizes);
    TW_REQUIRE(search, cluster <= MOST_PEERS, "cluster=%d is more than %d", cluster, MOST_PEERS);
    if (!tw_choose_split(search, tiles, ring.steps, tw_usable_processors(chip, cluster)) ||
        !tw_infer_out_vector(search, SUM_VECTOR))
        return false;
    tw_infer_band(search, made->m, made->n, chip->processors);
    search->seconds = tw_skinny_seconds(search, &ring, tiles, fitting_blocks(chip, &ring, made));
    return true;
}

/* The first wave prefetches, except in a split-K whose reduction is a kernel that comes between.
 *
 * If the next kernel starts when some blocks have already ended, and two of its own fit on an SM, it puts two
 * on each empty one and takes up to twice as long. Blocks drift apart as they run, so there a short slice
 * admits it a little early, and a long one at once. */
static void plan_overlap(const tw_chip *chip, const tw_ring *ring, const tw_blueprint *blueprint, int steps,
                         skinny_arguments *own) {
    if (blueprint->split > blueprint->cluster) return;
    const bool shares = may_share(chip, ring, blueprint, own->pipeline.stages);
    const bool is_long = (int64_t)steps * ring->stage_bytes > LONG_SLICE_BYTES;
    own->prefetching_blocks = chip->processors * (1 + shares);
    if (!shares || !is_long) own->admitting_step = (int32_t)tw_max(steps - (shares ? 3 : 1), 0);
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint, tw_passes *passes) {
    tw_pass *pass = tw_list_product(chip, job, blueprint, passes);
    tw_open_pass(pass, "hopper/skinny", job, blueprint->out_vector);
    const tw_ring ring = tw_ring_of(job, blueprint);
    pass->shape.threads =
        borrows_registers(&ring, blueprint) ? FULL_BLOCK_THREADS : (ring.warps + 1) * WARP_THREADS;
    skinny_arguments own = {.pipeline = tw_configure_ring(chip, job, blueprint, &ring, pass)};
    plan_overlap(chip, &ring, blueprint, pass->geometry.slice_steps, &own);
    /* Choices are seldom ready early, except in a layer's second product, which combines. */
    if (job->grouping && !job->problem->groups.combines) own.prefetching_blocks = 0;
    TW_PASS_ARGUMENTS(pass, own);
    pass->shape.blocks[0] =
        tw_schedule_tiles(pass, job, blueprint->m, blueprint->n, blueprint->band) * blueprint->cluster;
    pass->shape.cluster = blueprint->cluster;
    pass->shape.shared_bytes = SKINNY_STAGES_START + (int)tw_max(own.pipeline.stages * ring.stage_bytes,
                                                                 partial_sum_bytes(blueprint));
    TW_DEFINE(&pass->text, SKINNY_CONTRACT, .THREADS = pass->shape.threads,
              .RESIDENT = resident_blocks(&ring));
}

const tw_routine tw_skinny = {decide, configure};
