/* How long the few_rows routine takes. gpu/costs.h explains the coefficients. */
#include <math.h>

#include "gpu/routines/few_rows/few_rows.h"
#include "gpu/scratch.h"
#include "shared/quantized.h"

enum { SCHEDULERS = 4 };

/* The instructions that make one element of B a number of the sums' type. */
static double weight_instructions(const tw_few_rows_costs *cost, const tw_job *job) {
    const tw_scheme s = job->views[TW_B].scheme;
    if (!s.order) return job->views[TW_B].type == job->sum_type ? 0 : cost->converting;
    return has_integer_codes(s) ? cost->decoding + (s.high_bits ? cost->high_bits : 0) : cost->looking_up;
}

/* A thread's instructions in one step, other than its multiply-adds. */
static double step_instructions(const tw_search *search, const tw_job *job, const few_rows_block *block) {
    const tw_few_rows_costs *cost = &search->chip->costs->few_rows;
    const tw_blueprint *made = &search->made;
    const b_vector vector = block->vector;
    const double scale = job->views[TW_B].scheme.step_cols ? cost->stepped_scale : cost->scale;
    const double realigning = vector.groups && vector.alignment < 4 ? cost->realigning : 0;
    const double lines =
        fmax(1, (double)search->chip->plane_size / (vector.along_k ? block->k_lanes : block->n_lanes));
    const double load = cost->load + cost->line * lines + vector.groups * scale + realigning;
    const double staging = block->a_loads * (cost->a_load + cost->staging * made->of[TW_A].vector);
    const double reading = made->m * made->k * (block->neighbours > 1 ? cost->reading : cost->lone_reading);
    return cost->step + staging + reading +
           block->b_loads * (load + vector.size * weight_instructions(cost, job));
}

/* Memory is slow over short runs of neighbouring bytes, and while few processors ask for any. */
static double memory_seconds(const tw_search *search, const tw_job *job, const few_rows_block *block,
                             double idle) {
    const tw_few_rows_costs *cost = &search->chip->costs->few_rows;
    const tw_blueprint *made = &search->made;
    const double weights = tw_view_bytes(job, TW_B);
    const double run =
        (block->vector.along_k ? block->step_k : made->n) * (double)tw_bytes(job->views[TW_B].type);
    const double stored = made->split > 1 ? tw_partial_bytes(job, made->split)
                                          : tw_view_bytes(job, TW_OUT) + tw_input_bytes(job);
    const double bytes = weights * (1 + cost->short_run / run) + tw_view_bytes(job, TW_A) + stored;
    return bytes * (1 + cost->idle_slack * idle) / (cost->bandwidth_share * search->chip->bytes_per_second);
}

double tw_few_rows_seconds(const tw_search *search, const tw_job *job, const few_rows_block *block,
                           int64_t tiles) {
    const tw_chip *chip = search->chip;
    const tw_blueprint *made = &search->made;
    const tw_few_rows_costs *cost = &chip->costs->few_rows;
    const double steps = (double)tw_ceil_div(tw_ceil_div(job->k, block->step_k), made->split);
    const double sums = made->m * block->cols;
    const double outputs = (double)tw_ceil_div(made->m * made->n, block->threads);
    const double math = steps * sums * made->k * block->threads / tw_unit_rate(chip, TW_FMA, job->sum_type);
    const double others = steps * step_instructions(search, job, block) + cost->starting +
                          cost->summing * sums + cost->storing * outputs;
    const double launch = 1e-6 * cost->launch_us;
    /* On the busiest processor. */
    const double blocks = (double)tw_ceil_div(tiles * made->split, chip->processors);
    if (chip->is_cpu) return launch + blocks * (math + others * block->threads) / chip->clock_hz;

    /* Only other blocks, or a second stage, fill the time in which a step's loads come. */
    const double issuing = cost->fma_price * math + others * made->warps_n / SCHEDULERS;
    const double together = fmin(block->resident, blocks), waves = ceil(blocks / together);
    const bool prefetches = made->of[TW_B].stages == 2;
    const double waiting =
        waves * (steps * (prefetches ? cost->prefetched_latency : cost->latency) + cost->ending);
    const double warps = together * made->warps_n;
    const double busy =
        blocks * issuing *
        (fmax(1, SCHEDULERS / warps) + (prefetches ? cost->prefetched_few_warps : cost->few_warps) / warps);
    const double computing = hypot(busy, waiting + cost->exposed * waves * issuing) / chip->clock_hz;

    const double idle = 1 - (double)(tiles * made->split) / (blocks * chip->processors);
    const double memory = memory_seconds(search, job, block, idle);
    return launch + tw_overlapped(computing, memory);
}
