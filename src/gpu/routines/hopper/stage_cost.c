/* How long one pipeline stage of Hopper's routines takes. Each term is a resource that can be the limit.
 * gpu/costs.h explains the coefficients. */
#include <math.h>

#include "gpu/routines/hopper/hopper.h"
#include "shared/quantized.h"

static const tw_stage_costs *costs_of(const tw_search *search) { return &search->chip->costs->hopper.stage; }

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
    const tw_stage_costs *cost = costs_of(search);
    const tw_job *job = search->job;
    const tw_supply *supply = &search->made.of[slot];
    const tw_boxes *box = &ring->boxes[slot];
    const bool is_records = slot == ring->left && ring->record_bytes;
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
    const double past = is_records || (slot == TW_A && job->grouping) || box->filled_lines < box->lines
                            ? 0
                            : (double)(tiles * side - extent) / sqrt((double)tiles) * lines / (double)side;
    const double straddling = alignment >= width           ? 1
                              : alignment == TMA_ALIGNMENT ? cost->off_sector
                                                           : cost->off_line;
    const double line = cost->line + ending + (alignment < width ? cost->straddled_line : 0);
    return (traffic){boxes * cost->box + lines * fmax(pixel, line) + past * cost->past_line, bytes,
                     bytes * straddling + lines * cost->narrow_line};
}

/* The wgmmas of one stage, each of which takes half a clock for each column. */
static double wgmmas_of(const tw_search *search, const tw_ring *ring) {
    const int parts = tw_parts(&search->made.of[TW_A]), pairs = parts * (parts + 1) / 2;
    return (double)pairs * ring->abreast * ring->left_rows / WGMMA_M * search->made.k * ring->element_bytes /
           WGMMA_K_BYTES;
}

/* For one wgmma's weights. Several scales in a record's row cost less if they are raised, or rounded. See
 * kernels/hopper/dequantize.h. */
static double record_clocks(const tw_search *search, const tw_ring *ring) {
    const tw_scheme s = search->job->views[ring->left].scheme;
    const bool is_light =
        (search->job->problem->fast && has_integer_codes(s) && !s.high_bits) ||
        (search->made.of[ring->left].type == TW_BF16 && has_e2m1_codes(s) && s.scale_type != E4M3);
    const tw_stage_costs *cost = costs_of(search);
    return s.block_cols == TW_RECORD_COLS ? cost->whole_record
           : is_light                     ? cost->light_record
                                          : cost->short_record;
}

/* The clocks of one stage, given its traffic and the clocks that L2 and memory's latency allow. A wgmma reads
 * 4 rows or columns of shared memory in a clock. */
static double working_clocks(const tw_search *search, const tw_ring *ring, traffic stage, double l2,
                             double latency) {
    const tw_stage_costs *cost = costs_of(search);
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
    const double waiting = cost->dequantizing / ring->together,
                 expanding = ring->expands ? cost->expanding : 1;
    const double dequantizing =
        ring->record_bytes
            ? expanding * (waiting + wgmmas * record_clocks(search, ring) + math * cost->exposed_math)
            : 0;
    const double receiving = stage.received / cost->receiving_rate;
    const double late = latency / ring->together, least = cost->least / ring->together;
    const double limits[] = {math, shared, dequantizing, stage.issued, receiving, l2, late, least};
    return combined(limits, TW_COUNT(limits)) + cost->l2_power * l2 + cost->operand_power * reading;
}

/* The clocks in which L2 serves one stage to all `busy` blocks. SMs that lie close together share a path to
 * it, on which requests for one line merge. Clusters are packed onto few paths. */
static double l2_clocks(const tw_search *search, const traffic of[2], double busy, const int peers[2]) {
    const tw_stage_costs *cost = costs_of(search);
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
    const tw_stage_costs *cost = costs_of(search);
    const traffic stage = {of[TW_A].issued / a_peers + of[TW_B].issued / b_peers,
                           of[TW_A].received + of[TW_B].received};
    const double waiting = a_peers * b_peers == 1               ? 0
                           : tw_has_filter_along_k(search->job) ? cost->multicast_taps
                           : search->job->window_rank           ? cost->multicast_pixels
                           : b_peers > 1                        ? cost->multicast_b
                                                                : cost->multicast_a;
    /* The plain loop still holds a stage while it multiplies the next. So does the expanding one, whose
     * coefficient covers that. */
    const int held = ring->promotes || ring->gathers || ring->record_bytes ? 1 : 2;
    return working_clocks(search, ring, stage, l2_clocks(search, of, busy, (const int[]){a_peers, b_peers}),
                          cost->latency / (search->made.of[TW_A].stages - held + cost->spare_stages)) +
           waiting + (a_peers * b_peers == 4 ? cost->multicast_four : 0);
}

double tw_stage_clocks(const tw_search *search, const tw_ring *ring, double busy) {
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

double tw_least_stage_clocks(const tw_search *search, const tw_ring *ring) {
    traffic stage = {0};
    for (const tw_boxes *box = ring->boxes; box < ring->boxes + 2; box++)
        stage.received += box->count * box->filled_lines * box->width;
    tw_ring crowded = *ring;
    if (ring->record_bytes) crowded.together = MOST_RESIDENT;
    return working_clocks(search, &crowded, stage, 0, 0);
}
