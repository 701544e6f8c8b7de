/* The host's side of kernels/few_rows/. */
#include "gpu/routines/few_rows/few_rows.h"

#include "core/types.h"
#include "few_rows/contract.h"
#include "gpu/scratch.h"
#include "shared/quantized.h"

enum { MOST_ROWS = 16, MOST_COLS = 1024, VECTOR_BYTES = 16, USUAL_THREADS = 128 };
enum { MOST_PRODUCTS = 2048 }; /* of a thread in a step, which are all unrolled */

/* ---- What a block takes ---- */

/* Whether the low bits of twice as many codes lie together along k, and never past the end of a row. */
static bool has_wide_runs(const tw_job *job) {
    const tw_scheme s = job->views[TW_B].scheme;
    if (s.is_indexed || tw_fast_side(job, TW_B) != TW_COLS) return false;
    return s.order == TW_IN_BLOCKS ? s.run >= 2 * VECTOR_BYTES : s.order == TW_IN_TILES || job->k % 64 == 0;
}

/* The elements whose low bits lie in the same 16 bytes, but 32 at most, or fewer where each has a scale of
 * its own. If a thread's `depth` allows, twice as many share the work of finding and decoding their scales.
 */
static b_vector quantized_vector(const tw_job *job, int depth) {
    const tw_view *held = &job->views[TW_B];
    const tw_scheme s = held->scheme;
    const int narrow = s.is_indexed ? 8 : s.bits == 8 ? 16 : 32;
    const int size = depth % (2 * narrow) == 0 && has_wide_runs(job) ? 2 * narrow : narrow;
    b_vector made = {tw_fast_side(job, TW_B) == TW_COLS, size, size, size, .alignment = VECTOR_BYTES};
    if (s.order == TW_IN_TILES) made.run = 2 * size / narrow, made.stride = 8;
    if (s.order == TW_IN_BLOCKS && !has_codebook(s)) {
        if (s.bits < 8) made.run = size * s.bits / 8, made.stride = s.run;
        made.alignment = (int)tw_gcd(tw_gcd(held->alignment, s.block_bytes), tw_gcd(s.codes_at, s.high_at));
    }
    const int span = size / made.run * made.stride;
    const int sharing = s.is_indexed ? 1 : (int)tw_gcd(span, tw_gcd(s.block_cols, s.step_cols));
    made.groups = (int)tw_max(span / tw_max(sharing, made.stride), tw_ceil_div(size, sharing));
    made.words =
        (s.high_bits ? 2 : 1) * (size * s.bits / 32 + 2 * (made.alignment < 4)) + 2 + 2 * made.groups;
    return made;
}

static b_vector plain_vector(const tw_job *job, int size) {
    const bool along_k = tw_fast_side(job, TW_B) == TW_COLS;
    return (b_vector){along_k, size, size, size, .words = (size * tw_bytes(job->views[TW_B].type) + 3) / 4};
}

static b_vector vector_of(const tw_job *job, const tw_blueprint *made, int depth) {
    return job->views[TW_B].scheme.order ? quantized_vector(job, depth)
                                         : plain_vector(job, made->of[TW_B].vector);
}

static int thread_cols(b_vector vector, int run) { return run * (vector.along_k ? 1 : vector.size); }

/* The bounds on a block's threads along n. Those whose vectors are interleaved must all be there. */
static int least_lanes(const tw_job *job, b_vector vector) {
    return tw_operands_in(job, TW_B) * (vector.along_k ? 1 : vector.stride / vector.run);
}
static int most_lanes(b_vector vector, int threads, int cols) {
    return (int)tw_min(vector.along_k ? threads * vector.run / vector.stride : threads, MOST_COLS / cols);
}

/* `job` is the product's own, after any copies. */
static few_rows_block block_of(const tw_chip *chip, const tw_job *job, const tw_blueprint *made) {
    enum { BOOKKEEPING = 28 };
    const int sum_bytes = tw_bytes(job->sum_type), widest = VECTOR_BYTES / sum_bytes;
    few_rows_block block = {vector_of(job, made, made->k), .threads = made->warps_n * chip->plane_size};
    const b_vector vector = block.vector;
    block.cols = thread_cols(vector, made->run);
    block.n_lanes = made->n / block.cols;
    block.k_lanes = block.threads / block.n_lanes;
    block.step_k = block.k_lanes * made->k;
    /* Pairs of threads that read the same address halve the cost of a wide read of shared memory. */
    block.neighbours = vector.along_k ? (int)tw_min(block.n_lanes, 2) : block.n_lanes;

    /* Spare elements move each thread's piece of A, and its sums, to other banks. */
    block.piece = vector.along_k ? vector.size : (int)tw_gcd(made->k, widest);
    block.piece_gap = block.piece > widest ? widest : 0;
    block.sum_pitch = made->m * made->n + block.neighbours % chip->plane_size;
    const int stage = made->m * block.step_k / block.piece * (block.piece + block.piece_gap);
    block.level_bytes = vector.groups ? TABLED_LEVELS * (int)sizeof(float) : 0;
    block.shared_bytes = block.level_bytes + (int)tw_max(stage, block.k_lanes * block.sum_pitch) * sum_bytes;

    const int a_vector = made->of[TW_A].vector;
    const int a_words = (a_vector * tw_bytes(job->views[TW_A].type) + 3) / 4;
    block.a_loads = (int)tw_ceil_div(made->m * block.step_k, a_vector * block.threads);
    block.b_loads = made->k * block.cols / vector.size;
    /* Beside its sums, a thread holds a few weights for each column and a few of A for each row. */
    const int numbers = made->m * block.cols + 2 * block.cols + 3 * made->m;
    block.registers = BOOKKEEPING + numbers * sum_bytes / 4 + block.a_loads * (a_words + 2) +
                      made->of[TW_B].stages * block.b_loads * vector.words;
    block.resident = tw_resident_blocks(chip, block.threads, block.registers, block.shared_bytes);
    return block;
}

/* ---- Choices ---- */

/* An operand that the kernel cannot read is copied in the type of the sums, which changes `job`. Loads pad
 * with the code 0, which in ue8m0 is not zero. */
static bool infer_copy(tw_search *search, int slot, tw_job *job) {
    const tw_view *held = &job->views[slot];
    const bool must =
        job->exprs[slot].count > 0 || held->type == TW_UE8M0 || (slot == TW_A && held->scheme.order);
    const int repack = TW_INFER(search, of[slot].repack, must);
    TW_REQUIRE(search, repack || !must, "%s.repack=0 cannot serve a prologue, ue8m0 or a quantized a",
               tw_operand_name(slot));
    if (!repack) return true;
    tw_job copy;
    int64_t scratch = 0;
    search->made.of[slot].type = job->sum_type, search->made.of[slot].major = TW_K_MAJOR;
    tw_repack(job, slot, &search->made.of[slot], &scratch, &copy);
    return true;
}

static bool infer_b_vector(tw_search *search, const tw_job *job) {
    const tw_view *held = &job->views[TW_B];
    if (!held->scheme.order) {
        const int widest = tw_widest_vector(job, TW_B, tw_fast_side(job, TW_B));
        return tw_infer_vector(search, TW_B, widest, widest);
    }
    const bool along_k = tw_fast_side(job, TW_B) == TW_COLS;
    const int64_t n = job->n_axes[0];
    const i64 bytes = matrix_bytes(
        open_quantized(held->scheme, NULL, (int)(along_k ? n : job->k), (int)(along_k ? job->k : n)));
    TW_REQUIRE(search, held->alignment >= 4 && bytes % 4 == 0,
               "the few_rows routine needs quantized matrices that start and end at multiples of 4 bytes");
    return true;
}

/* The shared memory that a stage of A, or a block's sums, may take by default, not counting gaps. */
static int usual_room(const tw_chip *chip) { return (int)tw_min(32 << 10, chip->shared_per_block * 2 / 3); }

/* A thread has 4 or 8 loads of B on their way in each stage, and up to four times as many if each is one word
 * at most. `vector` is the narrowest. */
static void choose_share(tw_search *search, const tw_job *job, b_vector vector) {
    const bool is_narrow = vector.words == 1;
    const int runs[] = {vector.along_k && job->n > 1 ? 2 : 1, 4};
    const int run = TW_CHOOSE_FROM(search, run, runs, (vector.along_k || is_narrow) && job->n > 2 ? 2 : 1);
    const int depth = (int)tw_max((is_narrow ? 16 : 4) / run, 1) * (vector.along_k ? vector.size : 1);
    TW_CHOOSE_FROM(search, k, ((const int[]){depth, 2 * depth, depth / 4}), 2 + is_narrow);
    TW_CHOOSE(search, of[TW_B].stages, 2, 1);
    const int row_bytes = USUAL_THREADS * thread_cols(vector, run) * tw_bytes(job->sum_type);
    int rows = 1;
    while (rows < tw_min(tw_useful_rows(job), MOST_ROWS) && 2 * rows * row_bytes <= usual_room(search->chip))
        rows *= 2;
    /* Where the sums of the largest block do not fit, a smaller one may lack the registers. */
    const bool is_cramped = rows > 1 && 2 * rows * row_bytes > search->chip->shared_per_block;
    const int heights[] = {rows, rows / 2, rows / 4};
    TW_CHOOSE_FROM(search, m, heights, job->grouping ? 1 + (rows >= 2) + (rows >= 4) : 1 + is_cramped);
}

/* More threads along n make a step shorter. The narrowest block is the first whose step fits the room and is
 * less than twice k. */
static void choose_grid(tw_search *search, const tw_job *job, b_vector vector) {
    const tw_chip *chip = search->chip;
    const tw_blueprint *made = &search->made;
    int most_warps = 1;
    while (most_warps < 8 && 2 * most_warps * chip->plane_size <= chip->max_threads) most_warps *= 2;
    const int warps[] = {most_warps, most_warps / 2};
    const int threads = TW_CHOOSE_FROM(search, warps_n, warps, most_warps > 1 ? 2 : 1) * chip->plane_size;
    const int cols = thread_cols(vector, made->run), most = most_lanes(vector, threads, cols);
    const int64_t longest = tw_min(2 * job->k - 1, usual_room(chip) / (made->m * tw_bytes(job->sum_type)));
    int lanes = least_lanes(job, vector);
    while (lanes < most && threads / lanes * made->k > longest) lanes *= 2;
    int widths[4] = {lanes * cols}, count = 1;
    for (; count < (int)TW_COUNT(widths) && lanes << count <= most && widths[count - 1] < job->n; count++)
        widths[count] = 2 * widths[count - 1];
    TW_CHOOSE_FROM(search, n, widths, count);
}

static bool check_sizes(tw_search *search, b_vector vector) {
    const tw_blueprint *made = &search->made;
    const int threads = made->warps_n * search->chip->plane_size, cols = thread_cols(vector, made->run);
    const int lanes = made->n / cols, least = least_lanes(search->job, vector),
              most = most_lanes(vector, threads, cols);
    TW_REQUIRE(search, tw_is_power_of_two(made->warps_n) && threads <= search->chip->max_threads,
               "warps_n=%d must be a power of two, within the device's %d threads a block", made->warps_n,
               search->chip->max_threads);
    TW_REQUIRE(search, made->n % cols == 0 && tw_is_power_of_two(lanes) && lanes >= least && lanes <= most,
               "n=%d must be a thread's %d columns times a power of two from %d to %d", made->n, cols, least,
               most);
    TW_REQUIRE(search, !vector.along_k || made->k % vector.size == 0,
               "k=%d is no multiple of a load's %d elements", made->k, vector.size);
    TW_REQUIRE(search, made->m <= MOST_ROWS && made->m * made->k * cols <= MOST_PRODUCTS,
               "m=%d and k=%d are too many for a thread's %d columns", made->m, made->k, cols);
    TW_REQUIRE(search, made->of[TW_B].stages <= 2, "b.stages=%d must be 1 or 2", made->of[TW_B].stages);
    return true;
}

static bool decide(tw_search *search) {
    const tw_chip *chip = search->chip;
    tw_blueprint *made = &search->made;
    TW_REQUIRE(search, search->job->m <= MOST_ROWS && !search->job->window_rank,
               "the few_rows routine needs a matrix product of at most %d rows", MOST_ROWS);
    const tw_problem *problem = search->job->problem;
    TW_REQUIRE(search, !problem->groups.along_k, "the few_rows routine takes no gradient of experts");
    TW_REQUIRE(search, !problem->batch_invariant && !problem->has_exact_sums,
               "the few_rows routine serves neither batch_invariant nor sums that could pass 2^63");
    made->tile = TW_FMA, made->cluster = 1, made->out_vector = 1;
    tw_job job = *search->job;
    if (!infer_copy(search, TW_A, &job) || !infer_copy(search, TW_B, &job) || !infer_b_vector(search, &job))
        return false;
    choose_share(search, &job, vector_of(&job, made, 1));
    const b_vector vector = vector_of(&job, made, made->k);
    choose_grid(search, &job, vector);
    if (!check_sizes(search, vector)) return false;
    const int k_lanes = made->warps_n * chip->plane_size * thread_cols(vector, made->run) / made->n;
    const int widest = (int)tw_gcd(tw_widest_vector(&job, TW_A, TW_COLS), k_lanes * made->k);
    if (!tw_infer_vector(search, TW_A, widest, widest)) return false;

    const few_rows_block block = block_of(chip, &job, made);
    const int available =
        (int)tw_min(chip->registers_per_thread, chip->registers_per_processor / block.threads);
    TW_REQUIRE(search, block.shared_bytes <= chip->shared_per_block,
               "it needs %d bytes of shared memory, and the device has %d", block.shared_bytes,
               chip->shared_per_block);
    TW_REQUIRE(search, block.registers <= available, "it needs about %d registers a thread, and there are %d",
               block.registers, available);
    const int64_t tiles = tw_typical_tiles_down(&job, job.m, made->m) * tw_ceil_div(job.n, made->n);
    if (!tw_choose_split(search, tiles, tw_ceil_div(job.k, block.step_k), chip->processors)) return false;
    if (!tw_check_trips(search, tw_ceil_div(job.k, block.step_k), 2)) return false;
    search->seconds = tw_few_rows_seconds(search, &job, &block, tiles);
    return true;
}

/* The initializer of a `deal`, for the side that the loads of B run along or for the other. */
static tw_text deal_code(int lanes, bool has_vectors, b_vector vector, int piece) {
    return has_vectors ? tw_format("{%d, %d, %d, %d}", lanes, vector.size, vector.run, vector.stride)
                       : tw_format("{%d, %d, %d, %d}", lanes, piece, piece, piece);
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *made, tw_passes *passes) {
    tw_pass *pass = tw_list_product(chip, job, made, passes);
    const few_rows_block block = block_of(chip, job, made);
    const b_vector vector = block.vector;
    tw_open_pass(pass, "few_rows/few_rows", job, made->out_vector);
    pass->shape.threads = block.threads;
    pass->shape.shared_bytes = block.shared_bytes;
    pass->shape.blocks[0] = tw_schedule_tiles(pass, job, made->m, made->n, MOST_ROWS);
    tw_schedule_slices(pass, job, tw_ceil_div(job->k, block.step_k), made->split, 1);
    TW_DEFINE(&pass->text, FEW_ROWS_CONTRACT, .ROWS = made->m, .COLS = block.cols, .DEPTH = made->k,
              .N_LANES = block.n_lanes, .K_LANES = block.k_lanes, .NEIGHBOURS = block.neighbours,
              .RESIDENT = block.resident, .IN_RUNS = tw_schedule_runs(pass, job, made->k, job->sum_type),
              .PREFETCHES = made->of[TW_B].stages == 2, .A_VECTOR = made->of[TW_A].vector,
              .B_ALONG_K = vector.along_k,
              .N_DEAL = deal_code(block.n_lanes / tw_operands_in(job, TW_B), !vector.along_k, vector, 1),
              .K_DEAL = deal_code(block.k_lanes, vector.along_k, vector, block.piece),
              .B_VECTOR = vector.size, .B_GROUPS = vector.groups, .B_ALIGNMENT = vector.alignment,
              .ROUNDS_MINS = job->problem->fast && job->views[TW_B].scheme.has_mins,
              .PIECE_GAP = block.piece_gap, .SUM_PITCH = block.sum_pitch, .LEVEL_BYTES = block.level_bytes,
              .SHARED_BYTES = block.shared_bytes);
}

const tw_routine tw_few_rows = {decide, configure};
