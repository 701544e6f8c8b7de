/* The host's side of kernels/skinny.c. */
#include <math.h>

#include "gpu/routines/hopper.h"

enum { RING_OFFSET = 1024, MOST_PEERS = 8, SUM_REGISTERS = 128, BORROWED_REGISTERS = 64 };

static int partial_sum_bytes(const tw_blueprint *blueprint) { return blueprint->m * (blueprint->n + 4) * 4; }

/* With half an SM to a block, the next kernel can start beside this one. */
static int resident_blocks(const tw_job *job, const tw_blueprint *blueprint) {
    return tw_sum_registers(job, blueprint, TW_B, blueprint->warps_n) <= (blueprint->warps_n == 8 ? 64 : 112)
               ? 2
               : 1;
}

/* A cluster lies within one group of 16 or 18 SMs, so the larger it is, the more of them it leaves idle. */
static int64_t usable_processors(const tw_chip *chip, int cluster) {
    return tw_max(1, (cluster <= 2 ? chip->processors : chip->processors * 10 / 11) / cluster) * cluster;
}

static double estimate(const tw_search *search, int64_t tiles, int64_t steps) {
    const tw_blueprint *made = &search->made;
    const int64_t blocks = tiles * made->split, processors = usable_processors(search->chip, made->cluster);
    const int64_t waves = tw_ceil_div(blocks, processors), busy = tw_min(blocks, processors);
    /* A block cannot take in more than its ring holds in one trip to memory. */
    const double trip = 1500.0 / made->of[TW_A].stages,
                 stage = fmax(tw_stage_clocks(search, TW_B, busy), trip);
    const double finish = 1000 + (double)tw_min(made->m, search->job->m) * made->n *
                                     (0.25 + 0.3 / made->out_vector / made->cluster);
    const double clocks = (double)waves * ((double)tw_ceil_div(steps, made->split) * stage + finish);
    const double compute = clocks / (0.8 * search->chip->clock_hz), memory = tw_memory_seconds(search);
    return 1.2e-6 + (made->cluster > 1 ? 0.5e-6 : 0) + fmax(compute, memory) + 0.1 * fmin(compute, memory);
}

static bool decide(tw_search *search) {
    const tw_job *job = search->job;
    tw_blueprint *made = &search->made;
    if (!tw_decide_operands(search)) return false;
    TW_REQUIRE(search,
               !made->swap || search->forced.swap == 1 || job->m < tw_min(job->n, 129) ||
                   tw_fast_side(job, TW_OUT) == TW_COLS || job->views[TW_B].scheme.order,
               "swapping gains nothing");
    int fitting = 8;
    while (fitting < job->m && fitting < 128) fitting *= 2;
    const int heights[] = {fitting, 64, 32, 256};
    const int m = TW_CHOOSE_FROM(search, m, heights,
                                 fitting < 128                                ? 1
                                 : job->m > 128 && tw_record_bytes(job, made) ? 4
                                                                              : 3);
    const int n = TW_CHOOSE(search, n, 64, 128, 256);
    made->warps_m = 1;
    const int warps = TW_INFER(search, warps_n, n > 64 ? 8 : 4);
    if (!tw_check_sums(search, TW_B, warps, SUM_REGISTERS + BORROWED_REGISTERS)) return false;

    const int usual = tw_usual_stage_k(search);
    const bool is_deep = m <= 32 && n <= 128 && usual * tw_element_bytes(made) == 128 &&
                         tw_element_bytes(made) > 1 && !job->window_rank;
    TW_INFER(search, k, is_deep ? 2 * usual : usual);
    const int64_t tiles = job->batches * tw_ceil_div(job->m, m) * tw_ceil_div(job->n, n),
                  steps = tw_steps(job, made);
    static const int CLUSTERS[] = {1, 2, 3, 4, 6, 8};
    const int cluster = TW_CHOOSE_FROM(search, cluster, CLUSTERS,
                                       tiles < search->chip->processors ? (int)TW_COUNT(CLUSTERS) : 1);
    TW_REQUIRE(search, cluster <= MOST_PEERS, "cluster=%d is more than %d", cluster, MOST_PEERS);
    if (!tw_choose_split(search, tiles, steps, usable_processors(search->chip, cluster))) return false;

    const int whole = search->chip->shared_per_block - RING_OFFSET,
              half = search->chip->shared_per_processor / 2 - 1024 - RING_OFFSET;
    const int rooms[] = {whole, half};
    const bool is_free =
        search->forced.of[TW_A].stages == TW_UNSET && search->forced.of[TW_B].stages == TW_UNSET;
    if (!tw_decide_ring(search, TW_B,
                        tw_next_option(search, rooms, is_free ? resident_blocks(job, made) : 1)))
        return false;
    const int bytes =
        (int)tw_max((int64_t)made->of[TW_A].stages * tw_stage_bytes(job, made), partial_sum_bytes(made));
    TW_REQUIRE(search, bytes <= whole, "the stages take %d bytes of shared memory, and %d are free", bytes,
               whole);
    if (!tw_infer_out_vector(search, 4)) return false;
    tw_infer_band(search, m, n, search->chip->processors);
    search->seconds = estimate(search, tiles, steps) - (bytes <= half ? 0.7e-6 : 0);
    return true;
}

static void configure(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint, tw_pass *pass) {
    tw_configure_ring(chip, job, blueprint, TW_B, RING_OFFSET, pass);
    const bool borrows = blueprint->warps_n == 8 && tw_sum_registers(job, blueprint, TW_B, 8) > SUM_REGISTERS;
    pass->shape.threads = 32 * blueprint->warps_n + (borrows ? 128 : 32);
    tw_print(&pass->text, "#define THREADS %d\n#define RESIDENT %d\n", pass->shape.threads,
             resident_blocks(job, blueprint));
    pass->shape.blocks[0] =
        tw_schedule_tiles(pass, job, blueprint->m, blueprint->n, blueprint->band) * blueprint->cluster;

    pass->shape.cluster = blueprint->cluster;
    pass->shape.shared_bytes =
        (int)tw_max(pass->shape.shared_bytes, RING_OFFSET + partial_sum_bytes(blueprint));
}

const tw_routine tw_skinny = {decide, configure};
