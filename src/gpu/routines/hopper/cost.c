/* How long Hopper's routines take. Each term is a resource that can be the limit. The numbers were fitted to
 * the times of some 20,000 blueprints on an H100, over random shapes and the benchmark's, and count clocks
 * unless they say otherwise. */
#include <math.h>

#include "expr/expr.h"
#include "gpu/routines/hopper/hopper.h"

/* A cluster lies within one group of about 16 SMs. */
int64_t tw_usable_processors(const tw_chip *chip, int cluster) {
    const int64_t in_groups = (int64_t)chip->processors * 10 / 11 * (16 / cluster) / 16;
    return tw_max(cluster <= 2 ? chip->processors / cluster : in_groups, 1) * cluster;
}

/* Near the largest limit, and more if others come close to it. */
static double combined(const double *limits, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        const double square = limits[i] * limits[i];
        sum += square * square * square * square;
    }
    return sqrt(sqrt(sqrt(sum)));
}

/* What one stage asks of a block's TMA unit, in clocks, and of its shared memory and of L2, in bytes. */
typedef struct traffic {
    double issued, received, fetched;
} traffic;

static void add_operand(const tw_search *search, const tw_ring *ring, int slot, traffic *stage) {
    const tw_job *job = search->job;
    const tw_supply *supply = &search->made.of[slot];
    const tw_boxes *box = &ring->boxes[slot];
    const bool is_records = slot == TW_B && ring->record_bytes;
    const double bytes = (double)box->count * box->filled_lines * box->width, width = fmin(box->width, 128);
    const int alignment = supply->repack || is_records ? 128 : tw_line_alignment(job, slot, supply->major);
    /* Each pixel of an image is wanted by one block alone, and L2 is slower at that. */
    const double pixel = slot == TW_A && job->window_rank ? (tw_k_is_filter(job) ? 3.5 : 1) : 0;
    /* A line that k ends in is slow. So are lines past the edge, which hold up the last tile of a row or
     * column. */
    const int64_t run = tw_has_filter_along_k(job) ? job->k_axes[0] : job->k, k = search->made.k;
    const double line = fmax(pixel, 0.67 + (run % k && !is_records ? 3.2 / (double)tw_ceil_div(run, k) : 0));

    const int64_t extent = slot == TW_A ? job->m : job->n,
                  side = slot == TW_A ? search->made.m : search->made.n;
    const int64_t tiles = tw_ceil_div(extent, side);
    const double past = is_records || box->filled_lines < box->lines
                            ? 0
                            : (double)(tiles * side - extent) / sqrt((double)tiles);
    stage->issued += box->count * 10 + (bytes / width * line + past * 4) / box->peers;
    stage->received += bytes;
    const double straddling = alignment >= width ? 1 : alignment == 16 ? 3.6 : 1.7;
    stage->fetched += bytes * straddling * (box->peers == 1 ? 1 : box->peers == 2 ? 0.52 : 0.085);
}

/* Tensor cores take half a clock for each column of a wgmma, and read 128 bytes a clock. */
static double stage_clocks(const tw_search *search, const tw_ring *ring, double busy) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    traffic stage = {0};
    for (int slot = TW_A; slot <= TW_B; slot++) add_operand(search, ring, slot, &stage);
    const double wgmmas = ring->left_rows / 64.0 * made->k * ring->element_bytes / 32;
    const double math = wgmmas * ring->columns / 2 * (ring->promotes ? 1.08 : 1);
    const double shared =
        wgmmas * ((ring->record_bytes ? 0 : 16) + ring->columns / 4.0) + stage.received / 570;
    const double per_wgmma = job->views[TW_B].scheme.block_cols == 128 ? 25 : 48;
    const double decoding = ring->record_bytes ? 210 + wgmmas * per_wgmma + math * 0.6 : 0;
    const double l2 = stage.fetched * busy / 14000, latency = 1600.0 / (made->of[TW_A].stages - 1);
    const double receiving = stage.received / 120, least = 230;
    const double limits[] = {math, shared, decoding, stage.issued, receiving, l2, latency, least};
    /* Traffic costs power even when it is hidden. Blocks that load together wait for each other. */
    const bool is_shared = ring->boxes[TW_A].peers > 1 || ring->boxes[TW_B].peers > 1;
    const double waiting = !is_shared                    ? 0
                           : tw_has_filter_along_k(job)  ? 95
                           : ring->boxes[TW_B].peers > 1 ? 57
                                                         : 42;
    return combined(limits, TW_COUNT(limits)) + 0.64 * l2 + waiting;
}

static double expression_cost(const tw_job *job) {
    double cost = 0;
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++)
        cost += tw_expr_cost(job->problem, job->exprs[slot], tw_type_size(job->views[slot].type) <= 2);
    return cost;
}

/* Whether the product's own epilogue waits on memory for an input, such as a residual. */
static bool has_large_input(const tw_search *search) {
    return search->made.split == search->made.cluster &&
           4 * tw_input_bytes(search->job) > tw_view_bytes(search->job, TW_OUT);
}

/* Memory passes each view once. Stores cost more, and more again if they do not fill its lines. */
static double memory_bytes(const tw_search *search) {
    const tw_job *job = search->job;
    const int parts = search->made.split / search->made.cluster;
    double bytes = tw_view_bytes(job, TW_A) + tw_view_bytes(job, TW_B);
    if (parts > 1) return bytes + 0.42 * (double)job->batches * (double)job->m * (double)job->n * parts;
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++) {
        const int alignment = tw_line_alignment(job, slot, tw_fast_side(job, slot));
        bytes += tw_view_bytes(job, slot) * (alignment <= 16 ? 1.4 : alignment < 128 ? 1.1 : 1.05);
    }
    return bytes + tw_input_bytes(job);
}

/* The blocks run in `waves` of `busy`, and each one's product takes `product` clocks. */
typedef struct workload {
    double waves, busy, product;
} workload;

static workload workload_of(const tw_search *search, const tw_ring *ring, int64_t tiles, int cluster) {
    const int64_t blocks = tiles * search->made.split;
    const double waves = (double)tw_ceil_div(blocks, tw_usable_processors(search->chip, cluster)),
                 busy = (double)blocks / waves;
    const double steps = (double)tw_ceil_div(ring->steps, search->made.split);
    return (workload){waves, busy, steps * stage_clocks(search, ring, busy)};
}

/* Every ring asks for all its stages at once, so the deeper they are, the later the first one comes. */
static double seconds_of(const tw_search *search, const tw_ring *ring, const workload *work, double clocks) {
    const double idle = 1 - work->busy / search->chip->processors;
    const double slack = 0.11 * fmax(idle, 0) + (work->waves > 1 ? 0.12 / search->made.of[TW_A].stages : 0);
    const double memory = memory_bytes(search) * (1 + slack) / (0.9 * search->chip->bytes_per_second);
    const double steps = work->waves * (double)tw_ceil_div(ring->steps, search->made.split);
    const double filling = 0.5 * memory * fmin(1, search->made.of[TW_A].stages / steps);
    const double computing = clocks / (0.98 * search->chip->clock_hz) + filling;
    return cbrt(computing * computing * computing + memory * memory * memory);
}

double tw_specialized_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, int piece_cols,
                              double input_cost) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const int cluster = ring->boxes[TW_A].peers * ring->boxes[TW_B].peers;
    const workload work = workload_of(search, ring, tiles, cluster);

    const bool is_partial = made->split > 1;
    const int bytes = tw_bytes(is_partial ? job->sum_type : job->views[TW_OUT].type);
    const double storing =
        0.97 * bytes + 190.0 / piece_cols + (made->out_vector * bytes < 8 ? 34.0 / made->out_vector : 0);
    const double computing = 0.77 * (input_cost + expression_cost(job));
    const double element = is_partial ? storing : storing * (tw_last_output(job) - TW_OUT + 1) + computing;
    const double elements = made->m * made->n, epilogue = 31 + elements / 128 * element;

    /* A large input is asked for as the tile's product starts, and may come after it ends. */
    const double ready = fmax(work.product, has_large_input(search) ? 2500 : 0);

    /* A team of 4 warps takes longer over a tile than 8 would. Without teams all blocks store at once, and
     * wait for whatever their buffers do not hold. */
    const double turn = ready + 2.1 * epilogue, burst = fmax(0, elements * bytes - 32768) * work.busy / 11000;
    const double clocks = made->ping_pong ? turn + (work.waves - 1) * fmax(work.product + 93, turn / 2)
                                          : work.waves * (ready + epilogue + burst);
    /* Finding a tile and asking for it take time however small it is. */
    const double walking = (made->ping_pong ? 690 : 790) * work.waves / search->chip->clock_hz;
    return 1.6e-6 + 0.018e-6 * (cluster - 1) + fmax(seconds_of(search, ring, &work, clocks), walking);
}

double tw_skinny_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, bool leaves_room) {
    const tw_blueprint *made = &search->made;
    const workload work = workload_of(search, ring, tiles, made->cluster);
    /* Lanes run along a row, so a channels-first output takes a sector for each element. */
    const bool is_sideways = search->job->window_rank && made->split == made->cluster &&
                             tw_fast_side(search->job, TW_OUT) == TW_ROWS;
    const double storing = (is_sideways ? 3 : 0.24 / made->out_vector) + expression_cost(search->job) / 128 +
                           (has_large_input(search) ? 0.7 : 0);
    const double element = (made->cluster > 1 ? 0.26 : 0) + storing / made->cluster;
    const double rows = (double)tw_min(made->m, search->job->m);
    const double finish = 2300 + made->n * (made->m * 0.097 + rows * element) * 8 / ring->warps;
    /* With room for two blocks, one's start and finish hide under the other's product, even in the next
     * kernel. */
    const double clocks =
        work.waves * work.product + finish * (1 + (work.waves - 1) * (leaves_room ? 0.33 : 1));
    return (leaves_room ? 0.32e-6 : 0.93e-6) + 0.06e-6 * (made->cluster - 1) +
           seconds_of(search, ring, &work, clocks);
}
