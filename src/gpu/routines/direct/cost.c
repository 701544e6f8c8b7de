/* How long the direct routine takes. */
#include <math.h>

#include "gpu/routines/direct/direct.h"

/* Clocks in which one block's instructions issue. */
static double block_clocks(const tw_job *job, const layer *at, const tw_blueprint *made,
                           const footprint *of) {
    const double pixels = made->width * made->height, outputs = pixels * made->n;
    const double terms = (double)(at->taps[X] * at->taps[Y] * at->inputs);
    const double loads = (double)of->span[X] * of->span[Y] * of->channels / made->of[TW_A].vector;
    double work = 8 * loads + 200.0 * of->threads;
    if (made->tile == TW_MMA) {
        work += terms * (0.3 * (double)tw_round_up((int64_t)pixels, 16) + 3 * made->warps_m) * made->n;
    } else {
        const double reads =
            (made->run * (double)at->step[X] + (double)at->taps[X]) / (made->run * (double)at->taps[X]);
        const double cost = job->sum_type == TW_F32 ? 1 : job->sum_type == TW_I32 ? 2 : 4;
        work += terms * outputs * (cost + reads * (at->inputs * at->outputs == 1 ? 1.5 : 2.0 / of->owned));
        work += at->is_gradient ? 8 * outputs / made->of[TW_B].vector : 12 * terms * made->n;
    }
    work *= at->is_gradient ? 1 : (double)at->taps[Z];
    if (!at->is_gradient) work += 20 * outputs / made->out_vector;
    return work / 100 * (double)tw_round_up(of->threads, 32) / of->threads;
}

double tw_direct_seconds(const tw_search *search, const layer *at, const footprint *of, int64_t tiles) {
    const tw_chip *chip = search->chip;
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const int64_t blocks = tw_ceil_div(tiles * made->split, chip->processors); /* on the busiest processor */
    const double together = (double)tw_min(resident_blocks(chip, of), blocks);
    const double steps = at->is_gradient ? (double)tw_ceil_div(of->patches, made->split) : 1;
    /* A block waits for its patch, and only other blocks can fill that time. */
    const double busy =
        block_clocks(job, at, made, of) * (chip->is_cpu ? 50 : 1 + 96 / (together * of->threads));
    const double computing =
        (double)blocks * steps * hypot(busy, (3000 + busy / 2) / together) / chip->clock_hz;
    const double bytes = tw_view_bytes(job, TW_A) + tw_view_bytes(job, TW_B) + tw_view_bytes(job, TW_OUT);
    /* Memory serves short pieces of a pixel less well than whole lines. */
    const double piece = at->along_x ? made->width : made->n;
    const double moving =
        bytes / (0.85 * chip->bytes_per_second) * (1 + 8 / (piece * tw_bytes(job->views[TW_A].type)));
    return 2e-6 + fmax(computing, moving) + 0.2 * fmin(computing, moving);
}
