/* How long the direct routine takes. */
#include <math.h>

#include "gpu/routines/direct/direct.h"

enum { LINE_BYTES = 128, SCHEDULERS = 4, CPU_SLOWDOWN = 50 };

/* What a block does in one step. A forward pass has one step. */
typedef struct work {
    double instructions; /* of all its threads */
    double lines;        /* that pass through L1 or shared memory, at one a clock */
    double waiting;      /* clocks, which only other blocks can fill */
    double ending;       /* instructions that come once, however many steps there are */
    double memory_price; /* its time over that of the tensors' bytes */
} work;

/* For each tap of each output, though a tap that falls in a gap is left out. */
static double product_price(const layer *at) {
    const double price = at->job->sum_type == TW_F32 ? 1 : at->job->sum_type == TW_I32 ? 2 : 4;
    return price / (double)(at->spread[X] * at->spread[Y]);
}

/* The time of two things that mostly hide one another. */
static double overlapped(double a, double b) { return sqrt(a * a + b * b); }

static int size_of(const layer *at, int slot) { return tw_bytes(at->job->views[slot].type); }
static bool is_converted(const layer *at) { return at->job->views[TW_A].type != at->job->sum_type; }

/* ---- Patches ---- */

static void add_staging(const tw_direct_costs *cost, const layer *at, const tw_blueprint *made, int slot,
                        double elements, work *to) {
    const tw_supply *supply = &made->of[slot];
    to->instructions +=
        elements / supply->vector * (supply->loader == TW_ASYNC_COPIES ? cost->patch.copy : cost->patch.load);
    to->lines += elements * size_of(at, slot) / LINE_BYTES * cost->patch.staged_line;
    if (at->channels_first) to->lines += elements / made->width * cost->patch.staged_row;
}

static void add_forward_sums(const tw_direct_costs *cost, const layer *at, const tw_blueprint *made,
                             const footprint *of, work *to) {
    const double terms = (double)(flat_taps(at) * at->inputs),
                 outputs = (double)made->width * made->height * made->n;
    if (made->tile == TW_MMA) {
        const double pixels = (double)tw_round_up((int64_t)made->width * made->height, MMA_PIXELS);
        to->instructions +=
            terms * made->n * (cost->forward.mma * pixels + cost->forward.mma_weight * made->warps_m);
        to->lines += cost->forward.weight_line * terms * made->n * made->warps_m / made->of[TW_B].vector;
        return;
    }
    const double span = tw_span(at, X, made->run);
    const double reads =
        terms * outputs / of->thread_n * span / (double)(made->run * at->taps[X] * at->spread[Y]);
    const int read_channels = is_depthwise(at) ? of->thread_n : 1;
    to->instructions += cost->forward.product * product_price(at) * terms * outputs +
                        cost->forward.weight * terms * made->n +
                        reads * (cost->forward.read + cost->converting * is_converted(at) * read_channels);
    to->lines += (reads * fmax(read_channels * size_of(at, TW_A), 4) + terms * outputs / made->run * 4) /
                 LINE_BYTES * cost->forward.read_line;
}

static void add_gradient_sums(const tw_direct_costs *cost, const layer *at, const tw_blueprint *made,
                              const footprint *of, work *to) {
    const double height = (double)at->pixels[Y] / (double)of->piece_axes[Y], taps = (double)flat_taps(at);
    if (made->tile == TW_MMA) {
        const double turns = ceil(height * made->width / MMA_PIXELS / of->teams) * of->threads;
        const double pairs = ceil(taps / 2), blocks = bundle_of(at) * (double)at->outputs / MMA_CHANNELS;
        to->instructions +=
            turns * (cost->gradient.turn + pairs * (cost->gradient.pair + cost->gradient.mma * blocks));
        to->lines += turns * (pairs * (at->stride[X] % 2 ? 1 : 2) + ceil(blocks / 2)) * 16 / LINE_BYTES *
                     cost->gradient.matrix_line;
        return;
    }
    const double runs = ceil(height / of->teams) * of->threads * made->width / made->run;
    const double span = tw_span(at, X, made->run);
    const double values = span * (is_depthwise(at) ? of->thread_n : 1) + made->run * of->thread_n;
    to->instructions +=
        runs * (cost->gradient.product * product_price(at) * (double)at->taps[X] * made->run * of->thread_n +
                cost->gradient.read * (span + made->run) + cost->converting * is_converted(at) * values);
    to->lines += runs * values * size_of(at, TW_A) / LINE_BYTES * cost->gradient.read_line;
}

static work patch_work(const tw_direct_costs *cost, const layer *at, const tw_blueprint *made,
                       const footprint *of) {
    const double outputs = (double)made->width * made->height * made->n;
    const double piece = (at->channels_first ? made->width : of->channels) * size_of(at, TW_A);
    const double patch = (double)of->span[X] * of->span[Y] * of->channels;
    const double overlap =
        patch / (outputs * (double)(at->inputs * at->stride[X] * at->stride[Y]) / (double)at->outputs);
    const bool is_off_line =
        !at->channels_first && of->cols > 1 && of->channels * size_of(at, TW_A) % (LINE_BYTES / 2);
    work step = {.memory_price = cost->patch.memory_price *
                                 (1 + cost->patch.piece_bytes / piece + cost->patch.overlap * overlap +
                                  cost->patch.off_line * is_off_line)};
    add_staging(cost, at, made, TW_A, patch, &step);
    if (at->is_gradient) {
        add_staging(cost, at, made, TW_B, outputs, &step);
        add_gradient_sums(cost, at, made, of, &step);
        step.instructions += cost->gradient.step * of->threads;
        step.waiting =
            of->stages > 1 ? cost->gradient.staged_latency / (of->stages - 1) : cost->gradient.latency;
        step.ending = cost->gradient.starting * of->threads +
                      (cost->gradient.team_sum * of->teams + cost->gradient.finishing / made->out_vector) *
                          (double)(flat_taps(at) * at->inputs) * made->n;
    } else {
        add_forward_sums(cost, at, made, of, &step);
        step.instructions = step.instructions * (double)at->taps[Z] + cost->forward.starting * of->threads +
                            cost->forward.finishing * outputs / made->out_vector;
        step.lines = step.lines * (double)at->taps[Z] +
                     (at->channels_first ? cost->forward.stored_row * outputs / made->width : 0);
        step.waiting = cost->forward.latency * (double)at->taps[Z];
    }
    return step;
}

/* ---- Strips ---- */

/* The lines that a warp's access meets, for each lane. Its strips lie side by side, `width` elements apart,
 * in rows that are `height` of the image's apart. */
static double lines_met(const footprint *of, int64_t width, int64_t height, int size) {
    const double across = fmin((double)of->piece_axes[X], 32), row_bytes = across * (double)width * size;
    return fmin(1 / across + (double)width * size / LINE_BYTES,
                (row_bytes * (double)height / across) / LINE_BYTES + 1.0 / 32);
}

static work strip_work(const tw_direct_costs *cost, const layer *at, const tw_blueprint *made,
                       const footprint *of) {
    const int slot = at->is_gradient ? TW_B : TW_OUT, vector = made->of[TW_A].vector;
    const double planes = at->is_gradient ? 1 : (double)(at->inputs * at->taps[Z]);
    const double weights = (double)flat_taps(at) * made->n,
                 outputs = (double)made->run * made->height * made->n;
    const double loads = of->span[Y] * (ceil((double)(of->span[X] - 1) / vector) + 1);
    const double accesses = outputs / (at->is_gradient ? made->of[TW_B].vector : made->out_vector);
    const double plane = cost->strip.product * product_price(at) * weights * made->run * made->height +
                         cost->strip.load * loads + cost->strip.row * of->span[Y] +
                         cost->converting * is_converted(at) * of->span[X] * of->span[Y];
    const double read = loads * lines_met(of, made->run * at->stride[X] / at->spread[X],
                                          made->height * at->stride[Y] / at->spread[Y], size_of(at, TW_A));
    const double met = accesses * lines_met(of, made->run, made->height, size_of(at, slot));
    work step = {.lines = cost->strip.read_line * planes * read,
                 .waiting = planes * (cost->strip.latency + cost->strip.load_latency * loads),
                 .memory_price = cost->strip.memory_price};
    if (at->is_gradient) {
        step.instructions = plane + cost->strip.step + cost->strip.load * accesses +
                            cost->converting * is_converted(at) * outputs;
        step.lines += cost->strip.read_line * met;
        step.ending = (cost->strip.starting + cost->strip.team_sum * weights) * of->threads;
        step.memory_price *=
            1 + cost->strip.rereading * ((double)at->inputs + (double)at->outputs / made->n - 2);
    } else {
        step.instructions = planes * (plane + cost->strip.weight * weights) + cost->strip.starting +
                            cost->strip.store * accesses;
        step.lines += cost->strip.stored_line * met;
        step.memory_price *= 1 + cost->strip.partial_store * (accesses / made->height / made->n - 1);
    }
    step.instructions *= of->threads, step.lines *= of->threads;
    return step;
}

/* The busiest processor takes `blocks`, `together` at a time, which have `steps` in all. */
static double seconds_of(const tw_search *search, const layer *at, const footprint *of, double blocks,
                         double together, double steps) {
    const tw_chip *chip = search->chip;
    const tw_direct_costs *cost = &chip->costs->direct;
    const tw_blueprint *made = &search->made;
    const work step = (made->strips == TW_UNSET ? patch_work : strip_work)(cost, at, made, of);
    const double slowdown = chip->is_cpu ? CPU_SLOWDOWN : 1 + cost->few_threads / (together * of->threads);
    const double warps = (double)tw_ceil_div(of->threads, chip->plane_size);
    const double clocks_each = slowdown * warps / of->threads / SCHEDULERS;
    const double busy = overlapped(step.instructions * clocks_each, step.lines);
    const double waiting = (step.waiting + cost->lone_share * busy) / together;
    const double clocks = steps * overlapped(busy, waiting) + blocks * step.ending * clocks_each +
                          ceil(blocks / together) * cost->wave;
    const double bytes =
        tw_view_bytes(at->job, TW_A) + tw_view_bytes(at->job, TW_B) + tw_view_bytes(at->job, TW_OUT);
    const double computing = clocks / chip->clock_hz,
                 moving = bytes * step.memory_price / chip->bytes_per_second;
    return 1e-6 * cost->launch_us + fmax(computing, moving) + cost->not_overlapped * fmin(computing, moving);
}

double tw_direct_seconds(const tw_search *search, const layer *at, const footprint *of, int64_t tiles) {
    const int split = search->made.split;
    const double blocks = (double)tw_ceil_div(tiles * split, search->chip->processors);
    return seconds_of(search, at, of, blocks, fmin(resident_blocks(search->chip, of), blocks),
                      blocks * (double)tw_ceil_div(of->steps, split));
}

double tw_least_direct_seconds(const tw_search *search, const layer *at, const footprint *of, int64_t tiles) {
    return seconds_of(search, at, of, 1, resident_blocks(search->chip, of),
                      (double)tiles * (double)of->steps / search->chip->processors);
}
