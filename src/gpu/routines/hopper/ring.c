/* The shape of a ring's stages, and what TMA and wgmma allow of it. */

#include "gpu/routines/hopper/hopper.h"
#include "gpu/scratch.h"
#include "shared/quantized.h"

/* The registers that a thread needs for dequantizing, and for each scale with what it takes to read it. */
enum { DEQUANTIZING_REGISTERS = 48, GATHERING_REGISTERS = 24, SCALE_REGISTERS = 4, LONGEST_BOX_SIDE = 256 };

static int element_bytes(const tw_blueprint *blueprint) { return tw_bytes(blueprint->of[TW_A].type); }
static int rows_of(const tw_blueprint *blueprint, int slot) {
    return slot == TW_A ? blueprint->m : blueprint->n;
}

static bool is_quantized(const tw_job *job, const tw_blueprint *blueprint, int slot) {
    return job->views[slot].scheme.order && blueprint->of[slot].repack != 1;
}

bool tw_has_records(const tw_job *job, const tw_blueprint *blueprint, int slot) {
    return element_bytes(blueprint) == 2 && is_quantized(job, blueprint, slot);
}

/* The k that lies in one piece. */
static int64_t run_of_k(const tw_job *job) { return tw_has_filter_along_k(job) ? job->k_axes[0] : job->k; }

static int fast_bytes(const tw_blueprint *blueprint, int slot) {
    return (blueprint->of[slot].major == TW_K_MAJOR ? blueprint->k : rows_of(blueprint, slot)) *
           element_bytes(blueprint);
}

bool tw_has_tokens_along_n(const tw_job *job, const tw_blueprint *blueprint) {
    return blueprint->routine == TW_SPECIALIZED && blueprint->swap && blueprint->warps_n == 1 &&
           tw_fast_side(job, TW_OUT) == TW_ROWS && element_bytes(blueprint) == 2 &&
           tw_parts(&blueprint->of[TW_B]) == 1 && blueprint->of[TW_B].major == TW_K_MAJOR;
}

/* Tokens come in any number. So that few kernels are compiled, one serves several widths, if a narrower tile
 * only loads fewer lines of one box. With a gate, ptxas would serialize the wgmmas of such a kernel, and with
 * records it would be too long. */
static bool has_widths(const tw_job *job, const tw_blueprint *blueprint) {
    return tw_has_tokens_along_n(job, blueprint) && !job->gate && !tw_has_records(job, blueprint, TW_A) &&
           fast_bytes(blueprint, TW_B) == blueprint->of[TW_B].swizzle;
}

/* TMA fills lines past the edge slowly, so a box loads no more lines than the operand has rows. What the
 * stage held before then reaches only sums that are not stored. A record counts as a box of one line. */
static tw_boxes boxes_of(const tw_job *job, const tw_blueprint *blueprint, int slot) {
    const tw_supply *supply = &blueprint->of[slot];
    tw_boxes box = {.width = supply->swizzle ? supply->swizzle : UNSWIZZLED_WIDTH,
                    .peers = (int)tw_max(supply->multicast, 1)};
    box.lines = supply->major == TW_K_MAJOR ? rows_of(blueprint, slot) : blueprint->k;
    box.count = (int)tw_ceil_div(fast_bytes(blueprint, slot), box.width);
    const bool is_records = tw_has_records(job, blueprint, slot);
    const bool expands = is_records && supply->major == TW_MN_MAJOR;
    if (is_records)
        box = (tw_boxes){record_bytes(job->views[slot].scheme), 1,
                         rows_of(blueprint, slot) / (expands ? TW_RECORD_COLS : TW_RECORD_ROWS), .peers = 1};
    const bool may_shrink = supply->major == TW_K_MAJOR && box.peers == 1;
    if (slot == TW_B && has_widths(job, blueprint))
        box.lines = (int)tw_round_up(box.lines, (int64_t)8 * box.peers);
    box.sharing = supply->major == TW_K_MAJOR && !is_records ? tw_operands_in(job, slot) : 1;
    int64_t rows = slot == TW_A ? job->m : job->n;
    if (job->gate || job->grouping)
        rows = box.sharing * tw_product(TW_AXES, tw_side_axes(job, slot, TW_ROWS));
    box.filled_lines = may_shrink ? (int)tw_min(box.lines, rows) : box.lines;
    box.bytes =
        (int)tw_round_up((int64_t)tw_parts(supply) * box.count * box.lines * box.width, SWIZZLE_PERIOD);
    if (expands) box.bytes += fast_bytes(blueprint, slot) * blueprint->k;
    return box;
}

tw_ring tw_ring_of(const tw_job *job, const tw_blueprint *blueprint) {
    tw_ring ring = {.left = tw_left_slot(blueprint),
                    .warps = blueprint->warps_m * blueprint->warps_n,
                    .element_bytes = element_bytes(blueprint),
                    .together = 1};
    ring.abreast = ring.left == TW_A ? blueprint->warps_n : 1;
    ring.m = job->m + job->m / job->m_axes[0] * tw_idle_channels(job, &blueprint->of[TW_A]);
    ring.left_rows = rows_of(blueprint, ring.left);
    ring.columns = rows_of(blueprint, !ring.left) / ring.abreast;
    ring.widths = has_widths(job, blueprint) ? MOST_WIDTHS : 1;
    ring.most_columns = (int)tw_round_up(ring.columns, (int64_t)ring.widths * WIDTH_STEP);
    ring.gathers = ring.element_bytes == 4 && blueprint->of[ring.left].major == TW_MN_MAJOR;
    ring.steps = tw_ceil_div(run_of_k(job), blueprint->k) * (job->k / run_of_k(job));
    for (int slot = TW_A; slot <= TW_B; slot++) {
        ring.boxes[slot] = boxes_of(job, blueprint, slot);
        ring.stage_bytes += ring.boxes[slot].bytes;
    }
    ring.record_bytes = tw_has_records(job, blueprint, ring.left) ? ring.boxes[ring.left].width : 0;
    ring.expands = ring.record_bytes && blueprint->of[ring.left].major == TW_MN_MAJOR;

    const bool is_fp8 = ring.element_bytes == 1 && job->sum_type == TW_F32;
    const bool has_scales =
        is_fp8 && (is_quantized(job, blueprint, TW_A) || is_quantized(job, blueprint, TW_B));
    ring.promotes = has_scales || (is_fp8 && !job->problem->fast) || tw_parts(&blueprint->of[TW_A]) > 1;
    const int sums =
        WGMMA_M * ring.most_columns / WARPGROUP_THREADS; /* a thread's of one wgmma, in two rows */
    const tw_scheme *right = &job->views[!ring.left].scheme;
    const bool has_two_matrices = job->gate && ring.left == TW_A && right->order;
    ring.right_scales = has_scales && (right->block_rows % ring.columns || has_two_matrices) ? sums / 2 : 1;
    ring.registers = ring.left_rows * ring.abreast / (WARP_ROWS * ring.warps) * sums +
                     (ring.promotes ? sums : 0) + (ring.gathers ? GATHERING_REGISTERS : 0) +
                     (has_scales ? SCALE_REGISTERS * (1 + ring.right_scales) : 0) +
                     (ring.record_bytes ? DEQUANTIZING_REGISTERS : 0);
    return ring;
}

/* 128 bytes, or 64 or 32 if that spares loading a fifth or more in zeros past the end of k. Parts are padded
 * to no more than 64. */
static int usual_k(const tw_job *job, const tw_blueprint *blueprint) {
    const int left = tw_left_slot(blueprint);
    if (tw_has_records(job, blueprint, left))
        return blueprint->of[left].major == TW_K_MAJOR ? TW_RECORD_COLS : TW_RECORD_ROWS;
    const int64_t run = run_of_k(job) * element_bytes(blueprint);
    const bool halves =
        tw_round_up(run, 64) * 5 <= tw_round_up(run, 128) * 4 && (run <= 64 || job->window_rank);
    return (run <= 32                                      ? 32
            : halves || tw_parts(&blueprint->of[TW_A]) > 1 ? 64
                                                           : 128) /
           element_bytes(blueprint);
}

static bool decide_swizzle(tw_search *search, int slot) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    /* Lines of k must be whole, and so must those of a tap, or of a warpgroup that has some of the columns.
     * So must a gate's. Other lines may overhang the tile. */
    const bool is_mn_major = made->of[slot].major == TW_MN_MAJOR,
               has_taps = is_mn_major && slot == TW_A && job->window_rank;
    const int abreast = slot == TW_B && tw_left_slot(made) == TW_A ? made->warps_n : 1;
    const int shares = is_mn_major ? abreast * tw_operands_in(job, slot) : 1;
    const bool may_overhang = is_mn_major && !has_taps && shares == 1;
    const int whole = fast_bytes(made, slot) / shares, widest = (int)tw_min(whole & -whole, WIDEST_SWIZZLE);
    int widths[] = {may_overhang && whole > WIDEST_SWIZZLE / 2 ? WIDEST_SWIZZLE : widest, 0};
    if (has_taps) { /* a line that divides its channels, or a longer one for which they are padded */
        const int64_t tap = job->m_axes[0] * element_bytes(made);
        widths[0] = widths[1] = (int)tw_min(tw_max(tap & -tap, UNSWIZZLED_WIDTH), widest);
        while (widths[1] < tw_min(tap, widest)) widths[1] *= 2;
    }
    if (widths[0] == UNSWIZZLED_WIDTH) widths[0] = 0;
    const int swizzle = TW_CHOOSE_FROM(search, of[slot].swizzle, widths,
                                       1 + (widths[1] > tw_max(widths[0], UNSWIZZLED_WIDTH)));
    const int width = swizzle ? swizzle : UNSWIZZLED_WIDTH;
    TW_REQUIRE(search, swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128,
               "a swizzle is 0, 32, 64 or 128, not %d", swizzle);
    TW_REQUIRE(search, may_overhang || width <= widest,
               "lines of %d bytes do not divide the stage's k, or a warpgroup's share of the tile", width);
    return true;
}

bool tw_decide_ring(tw_search *search, int depth, tw_ring *ring) {
    const tw_job *job = search->job;
    const tw_blueprint *made = &search->made;
    const int bytes = element_bytes(made), usual = usual_k(job, made);
    const bool may_deepen = bytes > 1 && usual * bytes == WIDEST_SWIZZLE &&
                            !tw_has_records(job, made, tw_left_slot(made)) && !job->window_rank &&
                            !job->problem->batch_invariant;
    const int k = TW_INFER(search, k, may_deepen ? depth * usual : usual);
    TW_REQUIRE(search, k * bytes % WGMMA_K_BYTES == 0, "k=%d is no multiple of wgmma's 32 bytes", k);
    TW_REQUIRE(search, tw_max(k, tw_max(made->m, made->n)) <= LONGEST_BOX_SIDE,
               "m, n and k must be 256 at most, for TMA");
    if (!decide_swizzle(search, TW_A) || !decide_swizzle(search, TW_B)) return false;

    *ring = tw_ring_of(job, made);
    const char *left = ring->left == TW_A ? "m" : "n", *right = ring->left == TW_A ? "n" : "m";
    const int unit = job->sum_type == TW_I32 && ring->columns > 32 ? 16 : 8; /* the steps of wgmma's n */
    const int stacked = ring->warps / ring->abreast;
    TW_REQUIRE(
        search,
        tw_operands_in(job, TW_A) == 1 ||
            (tw_has_tokens_along_n(job, made) && made->m % (2 * WARP_ROWS * stacked) == 0),
        "with a gate, swap=1 needs a 16-bit linear layer, and an even number of wgmma's 64 rows for each warpgroup");
    TW_REQUIRE(search, ring->left_rows % (WARP_ROWS * stacked) == 0,
               "%s=%d is no multiple of %d, for %d warps", left, ring->left_rows, WARP_ROWS * stacked,
               stacked);
    TW_REQUIRE(search,
               !tw_has_groups(job) || (tw_k_is_filter(job) ? job->k_axes[0] % k == 0 : ring->m == job->m),
               "a group's channels must fill whole boxes, lest the next group's be read");
    TW_REQUIRE(search,
               tw_operands_in(job, TW_B) == 1 ||
                   made->n % (tw_has_records(job, made, TW_B) ? 2 * TW_RECORD_ROWS : 32) == 0,
               "with a gate, n=%d must be a multiple of 32, or of %d if it is quantized", made->n,
               2 * TW_RECORD_ROWS);
    TW_REQUIRE(search, !ring->expands || ring->left_rows % TW_RECORD_COLS == 0,
               "%s=%d is no multiple of a quantized record's %d columns", left, ring->left_rows,
               TW_RECORD_COLS);
    TW_REQUIRE(search, ring->abreast == 1 || !ring->promotes, "promoted sums need warps_n=1");
    TW_REQUIRE(search, ring->columns % unit == 0, "wgmma needs %s to be a multiple of %d, not %d", right,
               unit, ring->columns);
    TW_REQUIRE(search, k == usual || (!ring->promotes && !ring->record_bytes),
               "quantized operands, parts and exact fp8 sums need k=%d", usual);
    return true;
}

bool tw_decide_stages(tw_search *search, const tw_ring *ring, int wanted, int room) {
    const int of_b = search->forced.of[TW_B].stages,
              fitting = (int)tw_min(tw_max(wanted / ring->stage_bytes, 2), MOST_STAGES);
    const int stages = search->made.of[TW_B].stages =
        TW_INFER(search, of[TW_A].stages, of_b != TW_UNSET ? of_b : fitting);
    TW_REQUIRE(search, stages >= 2, "a ring needs 2 stages or more");
    TW_REQUIRE(search, stages * ring->stage_bytes <= room,
               "the stages take %d bytes of shared memory, and %d are free", stages * ring->stage_bytes,
               room);
    return true;
}
