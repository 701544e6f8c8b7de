/* How long Hopper's routines take. Each term is a resource that can be the limit. gpu/costs.h explains the
 * coefficients. */
#include <math.h>

#include "gpu/routines/hopper/hopper.h"

/* A cluster lies within one group of about 16 SMs. Groups differ, so large ones reach 10 SMs in 11. */
int64_t tw_usable_processors(const tw_chip *chip, int cluster) {
    const int64_t in_groups = (int64_t)chip->processors * 10 / 11 * (16 / cluster) / 16;
    return tw_max(cluster <= 2 ? chip->processors / cluster : in_groups, 1) * cluster;
}

static const tw_hopper_costs *costs_of(const tw_search *search) { return &search->chip->costs->hopper; }

/* The 8-norm: near the largest limit, and more if others come close to it. */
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
    double readers; /* the blocks of a wave that want the same tile of an operand */
} traffic;

/* Without multicast. */
static traffic traffic_of(const tw_search *search, const tw_ring *ring, int slot) {
    const tw_stage_costs *cost = &costs_of(search)->stage;
    const tw_job *job = search->job;
    const tw_supply *supply = &search->made.of[slot];
    const tw_boxes *box = &ring->boxes[slot];
    const bool is_records = slot == TW_B && ring->record_bytes;
    const double boxes = (double)tw_parts(supply) * box->count,
                 bytes = boxes * box->filled_lines * box->width, width = fmin(box->width, CACHE_LINE_BYTES),
                 lines = bytes / width;
    const int alignment =
        supply->repack || is_records ? CACHE_LINE_BYTES : tw_line_alignment(job, slot, supply->major);
    /* A pixel of an image is wanted by one block alone, and L2 is slower at that. */
    const double pixel = slot == TW_B || !job->window_rank ? 0
                         : tw_k_is_filter(job)             ? cost->pixel
                                                           : cost->gradient_pixel;
    const int64_t run = tw_has_filter_along_k(job) ? job->k_axes[0] : job->k, k = search->made.k;
    const double ending = run % k && !is_records ? cost->last_line / (double)tw_ceil_div(run, k) : 0;

    /* Lines past the edge hold up the last tile of a row or column. */
    const int64_t extent = slot == TW_A ? ring->m : job->n,
                  side = slot == TW_A ? search->made.m : search->made.n;
    const int64_t tiles = tw_ceil_div(extent, side);
    const double past = is_records || box->filled_lines < box->lines
                            ? 0
                            : (double)(tiles * side - extent) / sqrt((double)tiles) * lines / (double)side;
    const double straddling = alignment >= width           ? 1
                              : alignment == TMA_ALIGNMENT ? cost->off_sector
                                                           : cost->off_line;
    return (traffic){
        boxes * cost->box +
            lines * fmax(pixel, cost->line + ending + (alignment < width ? cost->straddled_line : 0)) +
            past * cost->past_line,
        bytes, bytes * straddling + lines * cost->narrow_line};
}

/* The wgmmas of one stage, each of which takes half a clock for each column. */
static double wgmmas_of(const tw_search *search, const tw_ring *ring) {
    const int parts = tw_parts(&search->made.of[TW_A]), pairs = parts * (parts + 1) / 2;
    return (double)pairs * ring->abreast * ring->left_rows / WGMMA_M * search->made.k * ring->element_bytes /
           WGMMA_K_BYTES;
}

/* The clocks of one stage, given its traffic and the clocks that L2 and memory's latency allow. A wgmma reads
 * 4 rows or columns of shared memory in a clock. */
static double working_clocks(const tw_search *search, const tw_ring *ring, traffic stage, double l2,
                             double latency) {
    const tw_stage_costs *cost = &costs_of(search)->stage;
    const tw_job *job = search->job;
    const double wgmmas = wgmmas_of(search, ring), pausing = ring->promotes  ? cost->promoting
                                                             : ring->gathers ? cost->gathering
                                                                             : 1;
    const bool pauses_alone = (ring->promotes || ring->gathers) && ring->warps == WARPGROUP_WARPS;
    const bool is_tall = ring->left_rows * ring->abreast > WARP_ROWS * ring->warps;
    const double pace = ring->warps == WARPGROUP_WARPS ? (is_tall ? cost->tall_alone : cost->short_alone)
                        : is_tall                      ? cost->tall
                                                       : 1;
    const double math = wgmmas * ring->columns / 2 * pace * pausing * (pauses_alone ? cost->alone : 1);
    const double reading = wgmmas * ((ring->record_bytes ? 0 : WGMMA_M / 4.0) + ring->columns / 4.0);
    const double shared = reading * cost->shared_price + stage.received / cost->shared_write_rate;
    const double per_wgmma =
        job->views[TW_B].scheme.block_cols == TW_RECORD_COLS ? cost->whole_record : cost->short_record;
    const double dequantizing =
        ring->record_bytes ? cost->dequantizing + wgmmas * per_wgmma + math * cost->exposed_math : 0;
    const double receiving = stage.received / cost->receiving_rate;
    const double limits[] = {math, shared, dequantizing, stage.issued, receiving, l2, latency, cost->least};
    return combined(limits, TW_COUNT(limits)) + cost->l2_power * l2 + cost->operand_power * reading;
}

/* The clocks in which L2 serves one stage to all `busy` blocks. SMs that lie close together share a path to
 * it, on which requests for one line merge. Clusters are packed onto few paths. */
static double l2_clocks(const tw_search *search, const traffic of[2], double busy, const int peers[2]) {
    const tw_stage_costs *cost = &costs_of(search)->stage;
    const double shares[] = {[1] = 1, [2] = cost->of_two, [4] = cost->of_four};
    const double processors = search->chip->processors;
    const bool has_clusters = peers[TW_A] * peers[TW_B] * search->made.cluster > 1;
    const double near = (has_clusters ? cost->peer_neighbours : cost->neighbours) / processors;
    double bytes = 0;
    for (int slot = TW_A; slot <= TW_B; slot++) {
        /* Tiles are dealt out down a column, so two blocks in a row mostly share B. */
        const bool is_adjacent =
            !has_clusters && of[slot].readers > 1 && (slot == TW_B || of[TW_B].readers == 1);
        const double merged =
            near * fmax(of[slot].readers / peers[slot] - 1, 0) + (is_adjacent ? cost->adjacent : 0);
        bytes += of[slot].fetched * shares[peers[slot]] / (1 + merged);
    }
    return bytes * busy * (1 + (has_clusters ? cost->packing * (1 - busy / processors) : 0)) / cost->l2_rate;
}

static double multicast_clocks(const tw_search *search, const tw_ring *ring, const traffic of[2], double busy,
                               int a_peers, int b_peers) {
    const tw_stage_costs *cost = &costs_of(search)->stage;
    const traffic stage = {of[TW_A].issued / a_peers + of[TW_B].issued / b_peers,
                           of[TW_A].received + of[TW_B].received};

    const double waiting = a_peers * b_peers == 1               ? 0
                           : tw_has_filter_along_k(search->job) ? cost->multicast_taps
                           : search->job->window_rank           ? cost->multicast_pixels
                           : b_peers > 1                        ? cost->multicast_b
                                                                : cost->multicast_a;
    return working_clocks(search, ring, stage, l2_clocks(search, of, busy, (const int[]){a_peers, b_peers}),
                          (cost->latency + (a_peers * b_peers > 1 ? cost->peer_latency : 0)) /
                              (search->made.of[TW_A].stages - 2 + cost->spare_stages)) +
           waiting + (a_peers * b_peers == 4 ? cost->multicast_four : 0);
}

static double stage_clocks(const tw_search *search, const tw_ring *ring, double busy) {
    static const int MULTICASTS[][2] = {{1, 2}, {2, 1}, {2, 2}, {1, 4}, {4, 1}};
    const tw_blueprint *made = &search->made;
    traffic of[] = {traffic_of(search, ring, TW_A), traffic_of(search, ring, TW_B)};
    const double down = (double)tw_ceil_div(ring->m, made->m),
                 across = (double)tw_ceil_div(search->job->n, made->n);
    of[TW_B].readers = fmin(down, fmax(fmax(sqrt(busy * made->n / made->m), busy / across), 1));
    of[TW_A].readers = fmin(across, busy / of[TW_B].readers);
    const bool is_open = ring->left == TW_A && search->made.of[TW_A].multicast == TW_UNSET;
    double clocks =
        multicast_clocks(search, ring, of, busy, ring->boxes[TW_A].peers, ring->boxes[TW_B].peers);
    for (size_t i = 0; is_open && i < TW_COUNT(MULTICASTS); i++)
        clocks = fmin(clocks, multicast_clocks(search, ring, of, busy, MULTICASTS[i][0], MULTICASTS[i][1]));
    return clocks;
}

/* The share of the next kernel's blocks that find no idle SM on which to start early. */
static double exposed_share(const tw_search *search, double busy) {
    return fmax(0, 2 - search->chip->processors / busy);
}

/* Whether the product's own epilogue waits on memory for an input, such as a residual. */
static bool has_large_input(const tw_search *search) {
    return search->made.split == search->made.cluster &&
           4 * tw_input_bytes(search->job) > tw_view_bytes(search->job, TW_OUT);
}

/* The blocks run in `waves` of `busy`, and each one's product takes `product` clocks. */
typedef struct workload {
    double waves, busy, steps, product;
    bool leaves_room; /* for a second block on each SM, even of the next kernel */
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
    return (workload){waves, busy, steps, steps * stage_clocks(search, ring, busy)};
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

/* The 3-norm of the SMs' time and memory's. Every ring asks for all its stages at once, and waits for some of
 * that. */
static double seconds_of(const tw_search *search, const workload *work, double clocks) {
    const tw_hopper_costs *cost = costs_of(search);
    const double idle = fmax(1 - work->busy / search->chip->processors, 0);
    const double slack = cost->idle_slack * idle + (work->leaves_room ? cost->shared_ring_slack
                                                    : work->waves > 1 ? cost->ring_slack
                                                                      : cost->lone_ring_slack) /
                                                       (search->made.of[TW_A].stages - 1);
    const double memory =
        memory_bytes(search, work) * (1 + slack) / (cost->bandwidth_share * search->chip->bytes_per_second);
    const double steps = work->waves * work->steps;
    const double filling = (work->leaves_room ? cost->shared_filling : cost->filling) * memory *
                           fmin(1, search->made.of[TW_A].stages / steps);
    const double computing =
        clocks / (cost->clock_share * (1 + cost->idle_boost * idle) * search->chip->clock_hz) + filling;
    return tw_overlapped(computing, memory);
}

double tw_least_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles) {
    const tw_hopper_costs *cost = costs_of(search);
    const tw_chip *chip = search->chip;
    const bool is_skinny = search->made.routine == TW_SKINNY;
    traffic stage = {0};
    for (const tw_boxes *box = ring->boxes; box < ring->boxes + 2; box++)
        stage.received += box->count * box->filled_lines * box->width;
    const double waves = (double)tiles / chip->processors;
    const double steps = (double)ring->steps * tw_turns_in_tile(&search->made) / search->job->phases;

    const double product = steps * working_clocks(search, ring, stage, 0, 0) /
                           (cost->clock_share * (1 + cost->idle_boost) * chip->clock_hz);
    const double memory = (tw_view_bytes(search->job, TW_A) + tw_view_bytes(search->job, TW_B)) /
                          (cost->bandwidth_share * chip->bytes_per_second);
    const double launch = 1e-6 * (is_skinny ? fmin(cost->skinny.launch_us, cost->skinny.shared_launch_us)
                                            : cost->specialized.launch_us);
    const double split =
        tw_overlapped(waves * product, memory) + (is_skinny ? 0 : 1e-6 * chip->costs->detour.sum_us);
    return launch + fmin(tw_overlapped(ceil(waves) * product, memory), waves < 2 ? split : INFINITY);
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
    const bool is_sideways = tw_fast_side(job, TW_OUT) == TW_ROWS, is_spread = job->phases > 1;
    const double one_by_one = is_sideways ? (is_spread ? cost->spread_store : cost->sideways_store)
                                          : cost->plain_store + (is_spread ? cost->nested_store : 0);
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
    const double ready = fmax(product, has_large_input(search) ? cost->input_latency : 0);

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
           fmax(seconds_of(search, &work, clocks), walking);
}

double tw_skinny_seconds(const tw_search *search, const tw_ring *ring, int64_t tiles, bool leaves_room) {
    const __auto_type cost = &costs_of(search)->skinny;
    const tw_blueprint *made = &search->made;
    workload work = workload_of(search, ring, tiles, made->cluster);
    work.leaves_room = leaves_room;
    const bool is_sideways = made->split == made->cluster && tw_fast_side(search->job, TW_OUT) == TW_ROWS;
    const double storing = (is_sideways ? cost->sideways_store : cost->store / made->out_vector) +
                           tw_epilogue_cost(search->job) / 128 +
                           (has_large_input(search) ? cost->large_input : 0);
    const double element = (made->cluster > 1 ? cost->from_peers : 0) + storing / made->cluster;
    const double rows = (double)tw_min(made->m, search->job->m);
    const double finish = cost->finish + made->n * (made->m * cost->partial_sum + rows * element) *
                                             CONSUMER_WARPS / ring->warps;
    /* With room for two blocks, most of one's start and finish hide under the other's product, even in the
     * next kernel. */
    /* Blocks that start as a copy or a sum ends double up where they can, though other SMs stay idle. */
    const bool follows_detour = made->split > made->cluster || made->of[TW_A].repack || made->of[TW_B].repack || made->fold == 1;
    const double waves = work.waves + (leaves_room && follows_detour ? cost->crowding / work.waves : 0);
    const double clocks = waves * work.product * (1 + (made->cluster > 2 ? cost->wide_cluster : 0)) +
                          finish * (1 + (work.waves - 1) * (leaves_room ? cost->exposed_finish : 1));
    const double launch_us =
        (leaves_room ? cost->shared_launch_us
                     : cost->launch_us + cost->exposed_us * exposed_share(search, work.busy)) +
        (leaves_room ? cost->shared_peer_us : cost->peer_us) * (made->cluster - 1);
    return 1e-6 * launch_us + seconds_of(search, &work, clocks);
}
