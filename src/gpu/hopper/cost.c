/* How long Hopper's routines take. Each term is a resource that can be the limit; the constants are clocks,
 * and were fitted to the times of many blueprints on random shapes on an H100. */
#include <math.h>

#include "expr/expr.h"
#include "gpu/hopper/hopper.h"

enum {
    CLK,
    SMW,
    LINE,
    PIX,
    BOX,
    L2,
    SM,
    LAT,
    DEC,
    PROM,
    MIS16,
    MIS32,
    L2MIS,
    MCB,
    E0,
    EB,
    EPC,
    EV,
    EC,
    PPE,
    TURN,
    F_SP,
    F_MC,
    F_SK,
    F_HALF,
    F_CL,
    K0,
    K1,
    K2,
    K3,
    SHARE,
    BW,
    OMIS16,
    OMIS32,
    DECLONE,
    LONE,
    R0,
    RBW,
    RP,
    C0,
    CBW,
    FULL,
    OOB,
    PARAMS
};
static const double tw_P[PARAMS] = {0.9, 320, 0.9, 3.5, 45,   5500,  80,   2000, 30,  0.1,  3.5,
                                    0.5, 0.4, 0.6, 220, 1,    150,   60,   0.7,  1.5, 300,  1.75,
                                    0.1, 0.8, 0.3, 0.1, 2500, 0.035, 0.16, 0.37, 0.4, 0.97, 0.7,
                                    0.3, 11,  20,  1.6, 1.2,  0.07,  1.5,  1.0,  1.0, 0.1};
#define P(x) tw_P[x]

/* Limits that are close to one another both count. The higher the power, the closer they must be. */
static double square(double x) { return x * x; }
static double eighth_power(double x) { return square(square(square(x))); }

/* A cluster lies within one group of about 16 SMs. */
int64_t tw_usable_processors(const tw_chip *chip, int cluster) {
    const int64_t clusters =
        cluster <= 2 ? chip->processors / cluster : (int64_t)chip->processors * 10 / 11 * (16 / cluster) / 16;
    return tw_max(clusters, 1) * cluster;
}

static double stage_clocks(const tw_search *search, const tw_ring *ring, double busy) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    double issuing = 0, received = 0, fetched = 0;
    for (int slot = TW_A; slot <= TW_B; slot++) {
        const tw_boxes *box = &ring->boxes[slot];
        const double bytes = (double)box->count * box->filled_lines * box->width,
                     lines = bytes / fmin(box->width, 128);
        const bool is_whole = made->of[slot].repack || (slot == TW_B && ring->record_bytes);
        const int alignment = is_whole ? 128 : tw_line_alignment(job, slot, made->of[slot].major);
        const double line = P(LINE) + (alignment == 16 ? P(MIS16) : alignment < box->width ? P(MIS32) : 0);
        issuing += box->count * P(BOX) +
                   lines / box->peers * (slot == TW_A && job->window_rank ? fmax(P(PIX), line) : line);
        received += bytes;
        fetched += bytes * pow(P(MCB), box->peers / 2) *
                   (alignment < 128 && alignment < box->width ? 1 + P(L2MIS) : 1);
    }
    /* Tensor cores take half a clock for each column of a wgmma, and shared memory moves 128 bytes a clock.
     */
    const double wgmmas = ring->left_rows / 64.0 * made->k * ring->element_bytes / 32;
    const double math = wgmmas * ring->columns / 2 * (ring->promotes ? 1 + P(PROM) : 1);
    const double shared = wgmmas * ((ring->record_bytes ? 0 : 16) + ring->columns / 4.0) + received / P(SMW);
    const double decoding = ring->record_bytes ? wgmmas * (P(DEC) + P(DECLONE) * 8 / ring->warps) +
                                                     math * P(OOB) * 8 / ring->warps
                                               : 0;
    const double lone = ring->warps == 4 ? math + P(LONE) : 0;
    const double limits[] = {math,
                             lone,
                             shared,
                             decoding,
                             issuing,
                             received / P(SM),
                             fetched * busy / P(L2),
                             P(LAT) / made->of[TW_A].stages};
    double sum = 0;
    for (size_t i = 0; i < TW_COUNT(limits); i++) sum += eighth_power(limits[i]);
    return sqrt(sqrt(sqrt(sum)));
}

static double expression_cost(const tw_job *job) {
    double cost = 0;
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++)
        cost += tw_expr_cost(job->problem, job->exprs[slot], tw_type_size(job->views[slot].type) <= 2);
    return cost;
}

/* Memory passes each view once. A store that does not fill its sectors costs more. */
static double seconds_of(const tw_search *search, double fixed_us, double clocks) {
    const tw_job *job = search->job;
    const bool is_partial = search->made.split > search->made.cluster;
    const uint64_t slots = is_partial ? 3 : ((2u << tw_last_output(job)) - 1) | tw_input_slots(job);
    double bytes = 0;
    for (int slot = 0; slots >> slot; slot++) {
        if (!(slots >> slot & 1)) continue;
        const int alignment = slot == TW_OUT ? tw_line_alignment(job, slot, tw_fast_side(job, slot)) : 128;
        bytes += tw_view_bytes(job, slot) * (1 + (alignment <= 16   ? P(OMIS16)
                                                  : alignment < 128 ? P(OMIS32)
                                                                    : 0));
    }
    return fixed_us * 1e-6 + hypot(clocks / (P(CLK) * search->chip->clock_hz),
                                   bytes / (P(BW) * search->chip->bytes_per_second));
}

/* The waves that the blocks take, and the clocks of one block's product. */
typedef struct workload {
    double waves, product;
} workload;

static workload workload_of(const tw_search *search, const tw_ring *ring, int64_t tiles, int cluster) {
    const int64_t blocks = tiles * search->made.split,
                  waves = tw_ceil_div(blocks, tw_usable_processors(search->chip, cluster));
    const double stage = stage_clocks(search, ring, (double)blocks / (double)waves);
    return (workload){(double)waves, (double)tw_ceil_div(ring->steps, search->made.split) * stage};
}

double tw_specialized_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, int piece_cols,
                              double input_cost) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const int cluster = ring->boxes[TW_A].peers * ring->boxes[TW_B].peers;
    const workload work = workload_of(search, ring, tiles, cluster);

    const bool is_partial = made->split > 1;
    const int bytes = (int)tw_type_size(is_partial ? job->sum_type : job->views[TW_OUT].type);
    const double storing =
        P(EB) * bytes + P(EPC) / piece_cols + (made->out_vector * bytes < 8 ? P(EV) / made->out_vector : 0);
    const double element =
        is_partial ? storing
                   : storing * (tw_last_output(job) - 1) + P(EC) * (input_cost + expression_cost(job));
    const double epilogue = P(E0) + made->m * made->n / 128.0 * element;
    /* A team of 4 warps takes longer over a tile than 8 would. */
    const double turn = work.product + P(PPE) * epilogue;
    const double clocks = made->ping_pong ? turn + (work.waves - 1) * fmax(work.product + P(TURN), turn / 2)
                                          : work.waves * (work.product + epilogue);
    return seconds_of(search, P(F_SP) + P(F_MC) * (cluster - 1), clocks);
}

double tw_skinny_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, bool leaves_room) {
    const tw_blueprint *made = &search->made;
    const workload work = workload_of(search, ring, tiles, made->cluster);
    const double element = (made->cluster > 1 ? P(K2) : 0) +
                           (P(K3) / made->out_vector + expression_cost(search->job) / 128) / made->cluster;
    const double finish = P(K0) + made->n *
                                      (made->m * P(K1) + (double)tw_min(made->m, search->job->m) * element) *
                                      8 / ring->warps;
    /* With room for two blocks, one's start and finish hide under the other's product, even in the next
     * kernel. */
    const double clocks =
        work.waves * work.product + finish * (1 + (work.waves - 1) * (leaves_room ? P(SHARE) : P(FULL)));
    return seconds_of(search, (leaves_room ? P(F_HALF) : P(F_SK)) + P(F_CL) * (made->cluster - 1), clocks);
}
