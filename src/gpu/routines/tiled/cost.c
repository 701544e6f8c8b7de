/* How long the tiled routine takes. gpu/costs.h explains the coefficients. */
#include <math.h>

#include "gpu/routines/tiled/tiled.h"
#include "gpu/scratch.h"
#include "gpu/staging.h"

enum { SCHEDULERS = 4, SECTOR_BYTES = 32, SHARED_RATE = 128 /* bytes a clock */ };

/* Multiply-adds that one processor does in a clock. */
static double unit_rate(const tw_chip *chip, const tw_job *job, const tw_blueprint *made) {
    return tw_unit_rate(chip, made->tile,
                        made->tile != TW_FMA ? (tw_type)made->of[TW_A].type : job->sum_type);
}

/* Near the largest of three limits, and more if the others come close to it. */
static double combined(double a, double b, double c) {
    return sqrt(sqrt(a * a * a * a + b * b * b * b + c * c * c * c));
}

/* What one step asks of a processor: of its schedulers beside the arithmetic, of its shared memory and of its
 * share of L2. */
typedef struct demand {
    double issued, shared, fetched;
} demand;

/* A side of an operand's stage, without what lies past the edge. */
static double filled_extent(const tw_search *search, int slot, int side) {
    const tw_job *job = search->job;
    return (double)tw_min(extent_of(&search->made, slot, side), side == TW_K_MAJOR ? tw_max(job->k, 1)
                                                                : slot == TW_A     ? job->m
                                                                                   : job->n);
}

/* The lines or sectors of `unit` bytes in which a stage's run along the fast side lies, on average. */
static double touched(const tw_search *search, int slot, origin from, int unit) {
    const double length = filled_extent(search, slot, from.side), span = length * from.spacing;
    return fmin(length, 1 + fmax(span - fmin(from.alignment, unit), 0) / unit);
}

static void add_operand(const tw_search *search, int slot, origin from, demand *step) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const tw_tiled_costs *cost = &search->chip->costs->tiled;
    const tw_supply *supply = &made->of[slot];
    const double side = extent_of(made, slot, TW_MN_MAJOR), elements = side * made->k;
    const double bytes = elements * tw_bytes(supply->type), plane = search->chip->plane_size;
    const double loads = elements / supply->vector / plane;
    const double read = bytes * (slot == TW_A ? made->warps_n : made->warps_m);
    const double stores = supply->loader != TW_PLAIN_LOADS ? 0
                          : from.side != supply->major     ? elements / cost->scattering /* one by one */
                                                           : loads;
    const double read_rate = made->tile != TW_FMA ? cost->mma_read_rate
                             : slot == TW_A       ? cost->fma_a_read_rate
                                                  : cost->fma_b_read_rate;
    step->shared += read / read_rate + fmax(bytes / SHARED_RATE, stores) + loads;

    /* In a convolution each k that a thread loads is split into digits, and each pixel checked. */
    const double digits = cost->splitting * (from.side == TW_K_MAJOR ? made->warps_m * made->warps_n : loads);
    const double placing = job->window_rank * (digits + (slot == TW_A ? cost->checking * loads : 0));
    const double conversion = from.is_decoded ? cost->decoding : from.converts ? cost->converting : 0;
    step->issued += (cost->load * loads + placing + elements / plane * conversion) / SCHEDULERS;

    const double runs = filled_extent(search, slot, !from.side),
                 lines = runs * touched(search, slot, from, LINE_BYTES);
    const bool straddles = from.alignment < SECTOR_BYTES && supply->vector * from.size == 16;
    step->shared += cost->tag * lines;
    const double sectors =
        runs * touched(search, slot, from, SECTOR_BYTES) * (straddles ? cost->off_sector : 1);
    /* All blocks ask for the same few lines of a thin operand at once, and few parts of L2 have them. */
    const double distinct =
        (double)job->batches * (double)(slot == TW_A ? job->m : job->n) * made->k * made->split * from.size;
    step->fetched +=
        (cost->line * lines + sectors * SECTOR_BYTES / cost->l2_rate) * (1 + cost->hot_bytes / distinct);
}

/* One block's share of a step, when `together` of them run. */
static double step_clocks(const tw_search *search, const origin from[2], double together, bool is_tight) {
    const tw_blueprint *made = &search->made;
    const tw_tiled_costs *cost = &search->chip->costs->tiled;
    demand step = {0};
    for (int slot = TW_A; slot <= TW_B; slot++) add_operand(search, slot, from[slot], &step);
    const double math = made->m * made->n * made->k / unit_rate(search->chip, search->job, made);
    if (search->chip->is_cpu)
        return math + search->chip->plane_size * (step.shared + SCHEDULERS * step.issued);

    /* A few warps cannot hide each other's waits, and a short step cannot hide memory's. */
    const double warps = together * made->warps_m * made->warps_n;
    const double spilling = made->tile == TW_FMA && is_tight ? cost->spilling : 1;
    const double issuing =
        (math * (made->tile != TW_FMA ? cost->mma_price : cost->fma_price) * spilling + step.issued) *
        fmax(1, SCHEDULERS / warps);
    const double lead = (double)tw_max(tw_min(made->of[TW_A].stages, made->of[TW_B].stages) - 1, 1);
    const double busy = combined(issuing, step.shared, step.fetched) * (1 + cost->few_warps / warps) +
                        cost->barrier / together;
    /* A block on its own stands still while it stores what it has loaded. */
    const bool is_plain = made->of[TW_A].loader == TW_PLAIN_LOADS || made->of[TW_B].loader == TW_PLAIN_LOADS;
    const double working = busy * (is_plain && together == 1 ? cost->plain_alone : 1),
                 waiting = cost->latency / lead / together;
    /* A copy into a lone stage cannot start until the step before has been multiplied. */
    return !is_plain && made->of[TW_A].stages == 1 ? working + waiting : combined(working, waiting, 0);
}

/* Other blocks hide the waits at a block's end, but not the time in which its instructions issue. */
static double ending_clocks(const tw_search *search, double together) {
    const tw_blueprint *made = &search->made;
    const tw_tiled_costs *cost = &search->chip->costs->tiled;
    const double stores = (double)made->m * made->n / made->out_vector / threads_of(search->chip, made);
    const double storing = cost->storing + (tw_has_large_input(search) ? cost->large_input : 0);
    const double waiting =
        cost->ending + cost->strip * made->m / made->warps_m / STRIP_ROWS + storing * stores;
    const double elements =
        filled_extent(search, TW_A, TW_MN_MAJOR) * filled_extent(search, TW_B, TW_MN_MAJOR);
    const double computing = made->split > 1 ? 0 : cost->instruction * tw_epilogue_cost(search->job) / 128;
    return waiting / together + elements * (cost->store_issue / made->out_vector + computing);
}

/* What memory loses to a tile that takes only a short piece of each row, as so many bytes. */
static double short_run_bytes(const tw_search *search, const origin from[2]) {
    double runs = 0;
    for (int slot = TW_A; slot <= TW_B; slot++) {
        const double run = extent_of(&search->made, slot, from[slot].side);
        if (filled_extent(search, slot, from[slot].side) == run)
            runs += tw_view_bytes(search->job, slot) / (run * from[slot].size);
    }
    return runs * search->chip->costs->tiled.short_run;
}

/* The 3-norm of the busiest processor's time, and memory's for the operands and `stored` more bytes. */
static double seconds_of(const tw_search *search, double clocks, double stored) {
    const tw_tiled_costs *cost = &search->chip->costs->tiled;
    const double bytes = tw_view_bytes(search->job, TW_A) + tw_view_bytes(search->job, TW_B) + stored;
    const double computing = clocks / search->chip->clock_hz,
                 memory = bytes / (cost->bandwidth_share * search->chip->bytes_per_second);
    return 1e-6 * cost->launch_us + tw_overlapped(computing, memory);
}

double tw_least_tiled_seconds(const tw_search *search) {
    const tw_chip *chip = search->chip;
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const tw_tiled_costs *cost = &chip->costs->tiled;
    const double terms = (double)job->batches * (double)tw_round_up(job->m, made->m) *
                         (double)tw_round_up(job->n, made->n) * (double)job->k;
    const double price = chip->is_cpu           ? 1
                         : made->tile != TW_FMA ? cost->mma_price
                                                : cost->fma_price * fmin(cost->spilling, 1);
    return seconds_of(search, price * terms / unit_rate(chip, job, made) / chip->processors, 0);
}

double tw_tiled_seconds(const tw_search *search, const origin from[2], int64_t tiles, int resident,
                        int registers) {
    const tw_chip *chip = search->chip;
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const tw_tiled_costs *cost = &search->chip->costs->tiled;
    /* On the busiest processor. A last wave that is not full costs more than its share. */
    const int64_t blocks = tw_ceil_div(tiles * made->split, chip->processors);
    const double together = (double)tw_min(resident, blocks);
    const double turns = (double)blocks + (blocks > resident && blocks % resident ? cost->last_wave : 0);

    /* Near the limit on registers, the compiler cannot keep operands and sums in different banks. */
    const bool is_tight =
        registers > 0.9 * fmin(chip->registers_per_thread,
                               (double)chip->registers_per_processor / resident / threads_of(chip, made));
    const double steps = (double)tw_ceil_div(tw_ceil_div(job->k, made->k), made->split);
    const double block =
        fmax(steps * step_clocks(search, from, together, is_tight) + ending_clocks(search, together),
             cost->starting);

    const double stored =
        made->split > 1 ? tw_partial_bytes(job, made->split)
                        : tw_view_bytes(job, TW_OUT) + tw_view_bytes(job, TW_OUT2) + tw_input_bytes(job);
    const double fullness = fmin(1, (double)(tiles * made->split) / resident / chip->processors);
    return seconds_of(search, turns * block, stored + short_run_bytes(search, from)) +
           1e-6 * cost->exposed_us * fullness;
}
