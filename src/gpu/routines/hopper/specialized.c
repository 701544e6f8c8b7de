/* The host's side of kernels/hopper/specialized.c and staged_store.h. */
#include "gpu/routines/hopper/hopper.h"
#include "gpu/scratch.h"

/* The registers that a second output takes, the subtile in hand of a prefetched matrix, and each of the first
 * few inputs that are not prefetched. */
enum { OUT2_REGISTERS = 24, MATRIX_REGISTERS = 16, INPUT_REGISTERS = 8, MOST_COUNTED_INPUTS = 4 };
enum { MOST_PREFETCHED_ROWS = 2, MOST_OUT_VECTOR = 8 };

static int widest_output(const tw_job *job) {
    return (int)tw_max(tw_bytes(job->views[TW_OUT].type), tw_bytes(job->views[TW_OUT2].type));
}

static bool stores_by_tma(const tw_job *job, int vector) {
    if (job->grouping == TW_BY_BANDS) return false; /* a box would not stop at a group's end */
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++) {
        const int whole = TMA_ALIGNMENT / tw_bytes(job->views[slot].type);
        tw_map_layout layout;
        if (tw_widest_vector(job, slot, TW_COLS) < whole || !tw_map_view(job, slot, TW_COLS, &layout))
            return false;
    }
    return vector == tw_min(MOST_OUT_VECTOR, TMA_ALIGNMENT / widest_output(job));
}

static bool stores_columns(const tw_job *job) {
    for (int slot = TW_OUT; slot <= tw_last_output(job); slot++)
        if (tw_bytes(job->views[slot].type) != 2 || tw_widest_vector(job, slot, TW_ROWS) < COLUMN_RUN)
            return false;
    return true;
}

/* The inputs that are prefetched, and how many others differ from one element to the next. */
typedef struct prefetched {
    uint64_t rows;
    int row_count, matrix, others;
} prefetched;

static prefetched choose_prefetched(const tw_job *job) {
    prefetched ahead = {0};
    const uint64_t inputs = tw_input_slots(job);
    for (int slot = TW_FIRST_INPUT; inputs >> slot; slot++) {
        int64_t down, across;
        if (!(inputs >> slot & 1) || (tw_side_is_flat(job, slot, TW_COLS, &across) && across == 0)) continue;
        const size_t size = tw_type_size(job->views[slot].type);
        if (tw_side_is_flat(job, slot, TW_ROWS, &down) && down == 0 && size <= 4 &&
            ahead.row_count < MOST_PREFETCHED_ROWS)
            ahead.rows |= 1ull << slot, ahead.row_count++;
        else if (size == 2 && tw_widest_vector(job, slot, TW_COLS) == 8 && !ahead.matrix &&
                 !job->is_ordered[TW_OUT])
            ahead.matrix = slot;
        else
            ahead.others++;
    }
    return ahead;
}

/* Partial sums are taken to leave by TMA, which needs the most room. Columns gain nothing from a wide
 * subtile, and records leave room for three stages only beside the narrowest. */
static tw_finishing finishing_of(const tw_job *job, const tw_ring *ring, const prefetched *ahead, int vector,
                                 bool is_partial) {
    tw_finishing made = {.by_tma = is_partial || stores_by_tma(job, vector)};
    made.by_columns = !made.by_tma && stores_columns(job);
    const int bytes = is_partial ? SUM_BYTES : (int)tw_max(widest_output(job), 2),
              n = ring->most_columns / tw_operands_in(job, TW_B);
    const int narrowing = !made.by_columns ? 1 : ring->record_bytes ? 4 : 2;
    made.subtile_n = (int)tw_min(n & -n, WIDEST_SWIZZLE / bytes / narrowing);
    made.staging_bytes = (made.by_tma ? 2 : 1) * WARP_ROWS * made.subtile_n * bytes;
    made.row_inputs = ahead->row_count, made.matrix_inputs = ahead->matrix > 0,
    made.other_inputs = ahead->others;
    return made;
}

static int stages_start(const tw_finishing *finishing) {
    return STAGING_START + CONSUMER_WARPS * finishing->staging_bytes;
}

/* The registers that are left for the sums and the prefetched matrix. */
static int data_registers(const tw_job *job, const tw_ring *ring, const prefetched *ahead, int n) {
    return CONSUMER_REGISTERS - OTHER_REGISTERS -
           (job->grouping || ring->record_bytes ? COPYING_REGISTERS : 0) -
           ahead->row_count * (int)tw_ceil_div(n, WARP_THREADS) -
           INPUT_REGISTERS * (int)tw_min(ahead->others, MOST_COUNTED_INPUTS) -
           (job->views[TW_OUT2].type ? OUT2_REGISTERS : 0) - (ahead->matrix ? MATRIX_REGISTERS : 0);
}

/* Blocks that lie side by side share A, and those one below the other B. */
static bool choose_multicast(tw_search *search, int64_t down, int64_t across, tw_ring *ring) {
    static const int PEERS[] = {1, 2, 4};
    const bool copies[] = {tw_copies_lines(&search->made, TW_A) || ring->record_bytes,
                           tw_copies_lines(&search->made, TW_B)};
    const int of_b =
        TW_CHOOSE_FROM(search, of[TW_B].multicast, PEERS, copies[TW_B] ? 1 : 1 + (down >= 2) + (down >= 4));
    const int of_a =
        TW_CHOOSE_FROM(search, of[TW_A].multicast, PEERS,
                       copies[TW_A] ? 1 : 1 + (across >= 2 && of_b <= 2) + (across >= 4 && of_b == 1));
    TW_REQUIRE(search, (of_a == 1 || !copies[TW_A]) && (of_b == 1 || !copies[TW_B]),
               "only TMA can multicast, and no quantized records");
    TW_REQUIRE(search, of_a != 3 && of_b != 3 && of_a * of_b <= 4,
               "a.multicast and b.multicast must be 1, 2 or 4, and so must their product");
    if (!tw_check_cluster(search, of_a * of_b)) return false;
    if (of_a * of_b > 1) *ring = tw_ring_of(search->job, &search->made);
    for (int slot = TW_A; slot <= TW_B; slot++) {
        const tw_boxes *box = &ring->boxes[slot];
        TW_REQUIRE(search, box->peers == 1 || box->lines % (8 * box->peers * box->sharing) == 0,
                   "%s.multicast=%d cannot deal out %d lines in eights", tw_operand_name(slot), box->peers,
                   box->lines);
    }
    return true;
}

/* Defaults keep to these tiles, so that few kernels are compiled. */
static bool is_usual(const tw_blueprint *made, const tw_ring *ring) {
    if (ring->widths > 1) return !made->ping_pong;
    if (made->warps_n > 1) return made->n == 192;
    if (!made->ping_pong) return made->m == 128 ? made->n == 256 || made->n == 224 : made->n == 144;
    return made->n == 128 || made->n == 192 || made->n == (made->m == 128 ? 160 : 64);
}

/* The widths that are worth trying: for each number of tiles across, the narrowest that needs no more. */
static int choose_width(tw_search *search, int unit) {
    enum { WIDEST = 256, NARROWEST = 32 };
    int widths[WIDEST / WIDTH_STEP], count = 0;
    for (int64_t most = WIDEST; most >= NARROWEST; most = widths[count++] - unit * (1 + (most <= 128)))
        widths[count] =
            (int)tw_round_up(tw_ceil_div(search->job->n, tw_ceil_div(search->job->n, most)), unit);
    return TW_CHOOSE_FROM(search, n, widths, count);
}

/* The two warpgroups take tiles in turn, or share each one: by its rows, or by its columns. Records are
 * shared by rows, so that one warpgroup dequantizes while the other multiplies. */
static bool choose_tile(tw_search *search) {
    tw_blueprint *made = &search->made;
    const bool has_records = tw_has_records(search->job, made, TW_A);
    const int ping_pong = TW_CHOOSE_BELOW(search, ping_pong, 2 - has_records);
    const bool is_odd = !has_records && (search->forced.m == TW_UNSET || search->forced.m % (2 * WGMMA_M));
    const int abreast = TW_CHOOSE_FROM(search, warps_n, ((const int[]){1, 2}), 1 + (!ping_pong && is_odd));
    TW_REQUIRE(search, abreast <= 2 - ping_pong, "warps_n=%d is more than %d", abreast, 2 - ping_pong);
    TW_REQUIRE(search, abreast == 1 || !search->job->gate, "a gate needs warps_n=1");
    TW_REQUIRE(search, !has_records || (abreast == 1 && !ping_pong),
               "quantized records need warps_n=1 and ping_pong=0");
    made->warps_m = ping_pong || abreast > 1 ? WARPGROUP_WARPS : CONSUMER_WARPS;
    made->cluster = 1;
    const int least = WARP_ROWS * made->warps_m;
    TW_CHOOSE(search, m, least, abreast > 1 ? 3 * least : 2 * least);
    choose_width(search, tw_has_tokens_along_n(search->job, made) && !search->job->gate && !has_records
                             ? WIDTH_STEP
                             : 16 * abreast * tw_operands_in(search->job, TW_B));
    return true;
}

/* With the channels first, a phase would store single elements with gaps between them. */
static bool choose_phases(tw_search *search) {
    const tw_job *job = search->job;
    enum { SMALL_TILE = 64 * 32, DEEP_PHASE = 2048 };
    const bool has_few_tiles =
        2 * (double)job->phases * (double)job->m * (double)job->n < SMALL_TILE * search->chip->processors;
    TW_REQUIRE(search, search->forced.fold == 1 || !has_few_tiles || job->k / job->phases <= DEEP_PHASE,
               "so few and deep tiles are better as separate phases, which can split k");
    const bool can_interleave = job->window_rank < TW_WINDOW_AXES && tw_last_output(job) == TW_OUT;
    const int interleaves =
        TW_CHOOSE_BELOW(search, out_repack, 1 + (can_interleave && tw_fast_side(job, TW_OUT) == TW_ROWS));
    TW_REQUIRE(search, !interleaves || can_interleave, "out.repack=1 takes one output, of one or two axes");
    const int run = TW_CHOOSE(search, run, job->phases, 1);
    TW_REQUIRE(search, run == 1 || run == job->phases, "run=%d is neither 1 nor all %d phases", run,
               job->phases);
    if (!interleaves) return true;
    tw_job copy;
    search->reshaped = *job, search->job = &search->reshaped;
    tw_interleave(&search->reshaped, &(int64_t){0}, &copy);
    return true;
}

static bool decide(tw_search *search) {
    if (search->job->phases > 1 && !choose_phases(search)) return false;
    const tw_job *job = search->job;
    tw_blueprint *made = &search->made;
    TW_REQUIRE(search, job->grouping != TW_BY_CHOICE, "the specialized routine needs sort=1");
    if (!tw_decide_operands(search) || !choose_tile(search)) return false;
    const int m = made->m, n = made->n;
    tw_ring ring;
    if (!tw_decide_ring(search, 1, &ring)) return false;
    TW_REQUIRE(search, ring.most_columns % 16 == 0 && n % made->warps_n == 0, "n=%d is no multiple of %d", n,
               16 * made->warps_n);
    const int64_t down = tw_ceil_div(ring.m, m), across = tw_ceil_div(job->n, n);
    const prefetched ahead = choose_prefetched(job);
    const int registers = data_registers(job, &ring, &ahead, ring.columns);
    /* A forced tile may spill the sums that only its kernel's wider tiles have. */
    const int spilled = search->forced.n == TW_UNSET
                            ? 0
                            : m * (ring.most_columns - ring.columns) / (WARP_THREADS * ring.warps);
    TW_REQUIRE(search, ring.registers <= registers + spilled,
               "the sums take %d registers a thread, and there are %d for them", ring.registers, registers);
    const bool may_spill = ahead.matrix && registers - ring.registers < 2 * MATRIX_REGISTERS;
    search->is_spare = may_spill || (!job->window_rank && !ring.promotes && !is_usual(made, &ring));
    const int64_t turns = tw_turns_in_tile(made),
                  least_tiles = tw_typical_tiles_down(job, ring.m, m) / turns * across;
    if (TW_IS_HOPELESS(search, tw_least_seconds(search, &ring, least_tiles)) ||
        !tw_choose_split(search, least_tiles, ring.steps, search->chip->processors) ||
        !tw_infer_out_vector(search, MOST_OUT_VECTOR))
        return false;
    const tw_finishing finishing = finishing_of(job, &ring, &ahead, made->out_vector, made->split > 1);
    const int room = search->chip->shared_per_block - stages_start(&finishing);
    if (!tw_decide_stages(search, &ring, room, room) ||
        TW_IS_HOPELESS(search, tw_specialized_seconds(search, &ring, least_tiles, finishing)) ||
        !choose_multicast(search, down, across, &ring) || !tw_decide_stages(search, &ring, room, room))
        return false;

    const int wide = made->of[TW_A].multicast, tall = made->of[TW_B].multicast;
    TW_REQUIRE(search, made->split == 1 || ring.widths == 1 || n % tw_max(16, (int64_t)8 * tall) == 0,
               "a split needs n to be a multiple of 16, and of 8 for each block that multicasts b");
    tw_infer_band(search, m * tall, n * wide, tw_usable_processors(search->chip, wide * tall) / wide / tall);
    const int64_t tiles_down = tw_typical_tiles_down(job, ring.m, m * tall) / turns * tall;
    search->seconds =
        tw_specialized_seconds(search, &ring, tiles_down * tw_round_up(across, wide), finishing);
    return true;
}

static void list_phases(const tw_job *job, const tw_blueprint *blueprint, specialized_arguments *own) {
    _Static_assert((int)MOST_PHASES == TW_MOST_FOLDED_PHASES, "the kernel has room for all");
    own->phase_run = blueprint->run;
    own->tap_steps = (int32_t)tw_ceil_div(job->k_axes[0], blueprint->k);
    for (int i = 0; i < job->phases; i++)
        own->phases[i] = (phase){job->phase_taps[i], __builtin_popcount(job->phase_taps[i]) * own->tap_steps};
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint, tw_passes *passes) {
    tw_pass *pass = tw_list_product(chip, job, blueprint, passes);
    tw_open_pass(pass, "hopper/specialized", job, blueprint->out_vector);
    const tw_ring ring = tw_ring_of(job, blueprint);
    pass->shape.threads = FULL_BLOCK_THREADS;
    specialized_arguments own = {tw_configure_ring(chip, job, blueprint, &ring, pass), .width = blueprint->n};
    for (int slot = TW_A; slot <= TW_B; slot++)
        own.peer_lines[slot] = ring.boxes[slot].lines / ring.boxes[slot].peers / ring.boxes[slot].sharing;
    if (job->phases > 1) list_phases(job, blueprint, &own);
    TW_PASS_ARGUMENTS(pass, own);
    const int wide = blueprint->of[TW_A].multicast, tall = blueprint->of[TW_B].multicast;
    job->batches /= tw_turns_in_tile(blueprint);
    const int64_t tiles =
        tw_schedule_tiles(pass, job, blueprint->m * tall, blueprint->n * wide, blueprint->band);
    pass->shape.cluster = wide * tall;
    pass->shape.blocks[0] = tw_min(tiles * wide * tall, tw_usable_processors(chip, wide * tall));

    const prefetched ahead = choose_prefetched(job);
    const tw_finishing finishing = finishing_of(job, &ring, &ahead, blueprint->out_vector, false);
    const int cols = finishing.subtile_n;
    pass->shape.shared_bytes = stages_start(&finishing) + own.pipeline.stages * ring.stage_bytes;
    for (int slot = TW_OUT; finishing.by_tma && slot <= tw_last_output(job); slot++)
        tw_add_map(pass, job, slot, TW_COLS, cols * tw_bytes(job->views[slot].type), WARP_ROWS);
    const int spare = data_registers(job, &ring, &ahead, ring.most_columns) - ring.registers;
    const int subtile_registers = WARP_ROWS * cols / WARP_THREADS / 2; /* two elements in each */
    TW_DEFINE(&pass->text, SPECIALIZED_CONTRACT, .WIDTHS = ring.widths, .SUBTILE_N = cols,
              .STAGING_BYTES = finishing.staging_bytes, .STORES_BY_TMA = finishing.by_tma,
              .STORES_COLUMNS = finishing.by_columns, .PREFETCHED_ROWS = (int64_t)ahead.rows,
              .PREFETCHED_SLOT = ahead.matrix,
              .EARLY_SUBTILES = ahead.matrix ? tw_max(0, spare / subtile_registers) : 0);
}

const tw_routine tw_specialized = {decide, configure};
