/* How long the tiled routine takes. */
#include <math.h>
#include <stdlib.h>

#include "gpu/routines/tiled/tiled.h"

/* Multiply-adds that one processor does in a clock. */
static double rate_of(const tw_chip *chip, const tw_job *job, const tw_blueprint *made) {
    const int arch = chip->arch;
    const bool is_mma = made->tile == TW_MMA;
    if (chip->is_cpu) return 2;
    if (job->sum_type == TW_F64)
        return arch == 90 ? 64 << is_mma : arch == 80 ? 32 << is_mma : arch == 100 ? 64 : arch ? 2 : 16;
    if (!is_mma) return job->sum_type == TW_I64 ? 16 : job->sum_type == TW_I32 || arch <= 80 ? 64 : 128;
    const double halves = arch == 90 || arch == 100 ? 1150 : arch == 80 ? 1024 : 512;
    return halves * 2 / tw_bytes(made->of[TW_A].type);
}

/* Clocks for which one step keeps a processor busy: its arithmetic, its shared memory or its share of L2. */
static double step_clocks(const tw_search *search, const origin from[2]) {
    const tw_blueprint *made = &search->made;
    const double threads = threads_of(made), k = made->k;
    const double math = made->m * made->n * k / rate_of(search->chip, search->job, made);
    double issue = threads / 32 * 12 / 4, shared = 0, fetched = 0;
    for (int slot = TW_A; slot <= TW_B; slot++) {
        const tw_supply *supply = &made->of[slot];
        const double elements = extent_of(made, slot, TW_MN_MAJOR) * k,
                     bytes = elements * tw_bytes(supply->type);
        const double readers = slot == TW_A ? made->warps_n : made->warps_m;
        const double reads = readers * bytes / (made->tile == TW_MMA ? 512 : slot == TW_A ? 64 : 128);
        const double loads = elements / supply->vector / 32;
        const double stores = supply->loader != TW_PLAIN_LOADS   ? 0
                              : from[slot].side != supply->major ? elements / 32
                                                                 : loads;
        const int rank = search->job->window_rank;
        const double per_load = 4 + (slot == TW_A ? 4 * rank : 0);
        const double converting = elements / 32 * (from[slot].is_decoded ? 12 : from[slot].converts ? 2 : 0);
        /* Each k that a thread loads is split into digits. */
        const double placing = 14 * rank * (from[slot].side == TW_K_MAJOR ? threads / 32 : loads);
        issue += (reads + loads * per_load + stores + converting + placing) / 4;
        shared += reads * (made->tile == TW_MMA ? 4 : 2) + fmax(bytes / 128, stores) + loads;
        /* An element with no neighbour in memory brings a sector of its own. */
        int64_t stride;
        const bool is_sparse = tw_side_is_flat(search->job, slot, from[slot].side, &stride) &&
                               llabs(stride) > 2 && !supply->repack;
        fetched += elements * (is_sparse ? 16 : from[slot].size) / 32;
    }
    if (search->chip->is_cpu) return math + 128 * issue;
    const double unit = made->tile == TW_FMA ? 1.1 * (math + issue) : math + 0.8 * issue;
    return fmax(unit, fmax(shared, fetched)) + 0.1 * (shared + fetched);
}

double tw_tiled_seconds(const tw_search *search, const origin from[2], int64_t tiles, int resident) {
    const tw_chip *chip = search->chip;
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const int64_t blocks = tw_ceil_div(tiles * made->split, chip->processors); /* on the busiest processor */
    const double together = (double)tw_min(resident, blocks), warps = together * threads_of(made) / 32;
    const double steps = (double)tw_ceil_div(tw_ceil_div(job->k, made->k), made->split);
    const int lead = (int)tw_max(tw_min(made->of[TW_A].stages, made->of[TW_B].stages) - 1, 1);
    /* A few warps cannot hide each other's waits, and a short step cannot hide memory's. */
    const double latency = chip->is_cpu ? 0 : 700;
    const double stalls = 0.6 / warps + (made->tile == TW_FMA && together == 1 ? 0.05 : 0);
    const double step = fmax(step_clocks(search, from) * (1 + stalls), latency / lead / together);
    const double ends =
        (2 * latency + 60.0 * made->m * made->n / made->out_vector / threads_of(made)) / together;
    const double launching = chip->is_cpu ? 0 : 310; /* a processor starts blocks no faster */
    const double computing = (double)blocks * fmax(steps * step + ends, launching) / chip->clock_hz;
    const double bytes = tw_view_bytes(job, TW_A) + tw_view_bytes(job, TW_B) + tw_view_bytes(job, TW_OUT) +
                         tw_view_bytes(job, TW_OUT2) + tw_input_bytes(job);
    return 2e-6 + hypot(computing, 0.5 * bytes / chip->bytes_per_second) +
           fmax(0, bytes / (0.85 * chip->bytes_per_second) - computing);
}
