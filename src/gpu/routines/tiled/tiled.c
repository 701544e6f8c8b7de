/* The host's side of kernels/tiled/. */
#include "gpu/routines/tiled/tiled.h"

#include "core/types.h"
#include "gpu/scratch.h"
#include "gpu/staging.h"
#include "tiled/contract.h"

enum {
    LEAST_SIDE = 16, /* of a warp's tile */
    LEAST_REGISTER_LIMIT =
        120, /* the compiler may always use this many a thread, since the estimate is rough */
};
static const double LONGEST_OVERLAPPED_SECONDS = 10e-6;

static double multiply_adds(const tw_job *job) {
    return (double)job->batches * (double)job->m * (double)job->n * (double)job->k;
}

static origin origin_of(const tw_job *job, int slot, int stage_type) {
    const tw_type type = job->views[slot].type;
    const int side = tw_fast_side(job, slot), widest = tw_widest_vector(job, slot, side),
              size = tw_bytes(type);
    if (job->views[slot].scheme.order)
        return (origin){side, widest, tw_bytes(stage_type), true, true, 1, LINE_BYTES};
    const int64_t line = LINE_BYTES / size, pitch = tw_first_step(job, slot, !side);
    return (origin){side,
                    widest,
                    size,
                    .converts = tw_storage_type(type) != tw_storage_type((tw_type)stage_type),
                    .spacing = (int)tw_min(tw_first_step(job, slot, side), line) * size,
                    .alignment = (int)(pitch == INT64_MAX ? line : tw_gcd(pitch, line)) * size};
}

/* ---- What a block takes ---- */

/* The first input that varies along n alone, or 0. */
static int bias_slot(const tw_job *job) {
    const uint64_t inputs = tw_input_slots(job);
    for (int slot = TW_FIRST_INPUT; inputs >> slot; slot++) {
        int64_t stride;
        if (inputs >> slot & 1 && job->views[slot].col[0] && tw_side_is_flat(job, slot, TW_ROWS, &stride) &&
            stride == 0)
            return slot;
    }
    return 0;
}

/* The 8 spare sums move each row to other banks. */
static int strip_pitch(const tw_job *job, const tw_blueprint *made) {
    return (made->n + 8) * tw_bytes(job->sum_type);
}

/* The arena holds the rings, and later the strips of sums in their place; then a row for the bias. */
static int bias_start(const tw_job *job, const tw_blueprint *made) {
    return (int)tw_max(tw_ring_bytes(made, TW_A) + tw_ring_bytes(made, TW_B),
                       STRIP_ROWS * made->warps_m * strip_pitch(job, made));
}

static int shared_bytes(const tw_job *job, const tw_blueprint *made) {
    const int slot = bias_slot(job);
    return bias_start(job, made) + (slot ? made->n * tw_bytes(job->views[slot].type) : 0);
}

/* One thread's loads in a step. */
static int loads_of(const tw_chip *chip, const tw_blueprint *made, int slot) {
    return (int)tw_ceil_div(extent_of(made, slot, TW_MN_MAJOR) * made->k,
                            threads_of(chip, made) * made->of[slot].vector);
}

static int load_words(const tw_supply *supply, origin from) { return (supply->vector * from.size + 3) / 4; }

/* An estimate: sums, two fragments of each operand, each row's place, and loads on their way. */
static int registers_of(const tw_chip *chip, const tw_job *job, const tw_blueprint *made,
                        const origin from[2]) {
    enum {
        BOOKKEEPING = 24,
        CALL = 16,
        GATE = 8,
        EXACT_SUM = 6,
        CONVERTER = 16,
        BYTE_CONVERTER = 40,
        DECODER = 32,
        DECODED_LOAD = 24
    };
    const int rows = made->m / made->warps_m, cols = made->n / made->warps_n;
    const int words = tw_bytes(job->sum_type) / 4;
    int count = BOOKKEEPING +
                rows * cols / chip->plane_size * (job->problem->has_exact_sums ? EXACT_SUM : words) +
                (made->tile != TW_FMA ? (rows + cols) / 2 : (rows / 2 + cols / 4) * words);
    if (tw_expression_is_called(job, TW_OUT) || tw_expression_is_called(job, TW_OUT2)) count += CALL;
    if (job->gate) count += GATE;
    for (int slot = TW_A; slot <= TW_B; slot++) {
        const int loads = loads_of(chip, made, slot), place = 2 + (slot == TW_A ? job->window_rank : 0);
        count += place * (from[slot].side == TW_K_MAJOR ? loads : 1);
        if (from[slot].converts)
            count += from[slot].is_decoded       ? DECODER + DECODED_LOAD * loads
                     : made->of[slot].vector > 8 ? BYTE_CONVERTER
                                                 : CONVERTER;
        /* FMA's fragments leave room for the addresses of loads, and a matrix's for those of wide ones. */
        const int loaded = load_words(&made->of[slot], from[slot]);
        const int address = made->tile == TW_MMA || (made->tile == TW_MATRIX && loaded < 4) ? 4 : 0;
        if (made->of[slot].loader == TW_PLAIN_LOADS) count += loads * (address + loaded);
    }
    return count;
}

/* Plain loads are in flight through a whole step, and then the compiler needs some room to spare. */
static int resident_blocks(const tw_chip *chip, const tw_job *job, const tw_blueprint *made, int registers) {
    enum { SPARE = 20 };
    const bool is_plain = made->of[TW_A].loader == TW_PLAIN_LOADS || made->of[TW_B].loader == TW_PLAIN_LOADS;
    return tw_resident_blocks(chip, threads_of(chip, made), registers + (is_plain ? SPARE : 0),
                              shared_bytes(job, made));
}

/* ---- Choices ---- */

/* The unit that multiplies matrices of the job's operands, as these `types`, or else TW_FMA. */
static int matrix_unit(const tw_chip *chip, const tw_job *job, tw_type types[2]) {
    types[TW_A] = types[TW_B] = TW_F64;
    if (job->sum_type != TW_F64 && !tw_tensor_core_types(job, types)) return TW_FMA;
    if (tw_unit_rate(chip, TW_MMA, types[TW_A])) return TW_MMA;
    /* A cooperative matrix's sums cannot be widened in registers. */
    const bool fits = types[TW_A] == types[TW_B] && tw_bytes(job->sum_type) == 4;
    return fits && tw_unit_rate(chip, TW_MATRIX, types[TW_A]) ? TW_MATRIX : TW_FMA;
}

static bool choose_tile(tw_search *search) {
    const tw_job *job = search->job;
    tw_type types[2];
    const int offered = matrix_unit(search->chip, job, types), tile = TW_INFER(search, tile, offered);
    TW_REQUIRE(search, tile != TW_WGMMA,
               "the tiled routine takes tile=fma, tile=matrix or tile=mma, not wgmma");
    TW_REQUIRE(search, tile == TW_FMA || tile == offered, "%s for %s times %s",
               tile == TW_MMA ? "tile=mma: this device has no mma.sync"
                              : "tile=matrix: this device has no cooperative matrix",
               tw_type_name(tw_operand_type(job, TW_A)), tw_type_name(tw_operand_type(job, TW_B)));
    for (int slot = TW_A; slot <= TW_B; slot++) {
        const tw_type usual = tile != TW_FMA ? types[slot] : job->sum_type, own = tw_operand_type(job, slot);
        const tw_type type = (tw_type)TW_INFER(search, of[slot].type, usual);
        const tw_type other = tile != TW_FMA || own == TW_UE8M0 ? usual : own;
        TW_REQUIRE(search, type == usual || type == other, "%s.type=%s cannot serve; this tile takes %s%s%s",
                   tw_operand_name(slot), tw_type_name(type), tw_type_name(usual),
                   other != usual ? " or " : "", other != usual ? tw_type_name(other) : "");
    }
    return true;
}

/* Decides whether an operand is repacked, and which way its stage lies. */
static bool choose_origin(tw_search *search, int slot, origin *from) {
    const tw_job *job = search->job;
    tw_supply *supply = &search->made.of[slot];
    const bool by_matrices = search->made.tile != TW_FMA,
               wants_k = by_matrices && tw_bytes(supply->type) == 1;
    *from = origin_of(job, slot, supply->type);
    /* Loaders pad with the code 0, which in ue8m0 is not zero. */
    const bool must = job->exprs[slot].count > 0 || job->views[slot].type == TW_UE8M0;
    const bool is_narrow = from->widest * from->size < 16, is_image = job->window_rank && slot == TW_A;
    /* FMA reads along m and n, and the copy of an image runs along its channels. */
    const bool may_gain = by_matrices ? from->converts || is_narrow || (wants_k && from->side != TW_K_MAJOR)
                                      : from->is_decoded || (!from->converts && !is_image &&
                                                             (is_narrow || from->side != TW_MN_MAJOR));
    const int repack = may_gain && !must ? TW_CHOOSE(search, of[slot].repack, 0, 1)
                                         : TW_INFER(search, of[slot].repack, must);
    TW_REQUIRE(search, repack || !must, "%s.repack=0 cannot serve a prologue or ue8m0",
               tw_operand_name(slot));
    int side = from->side;
    if (repack && job->window_rank)
        side = tw_k_is_filter(job) ? TW_K_MAJOR : slot == TW_A ? TW_MN_MAJOR : side;
    const int major = TW_INFER(search, of[slot].major,
                               !by_matrices ? TW_MN_MAJOR
                               : wants_k    ? TW_K_MAJOR
                                            : side);
    TW_REQUIRE(search,
               !repack || slot == TW_B || !job->window_rank || !by_matrices || major == side || wants_k,
               "a.major must follow the channels of an image that is repacked");
    if (repack) {
        tw_job repacked = *job, copy;
        int64_t scratch = 0;
        tw_repack(&repacked, slot, supply, &scratch, &copy);
        *from = origin_of(&repacked, slot, supply->type);
    }
    return true;
}

/* How many of the sides 16, 32, 64 and so on, up to `longest`, are of any use along an extent. Each forced
 * warp needs the least side, however short the extent is. */
static int useful_sides(int64_t extent, int64_t forced_warps, int longest) {
    int count = 1;
    while (LEAST_SIDE << (count - 1) < tw_min(tw_max(extent, LEAST_SIDE * forced_warps), longest)) count++;
    return count;
}

/* Of a step, for a unit that multiplies matrices. */
static int least_depth(const tw_search *search) {
    const tw_type type = (tw_type)search->made.of[TW_A].type;
    return (int)tw_max(32 / tw_bytes(type), tw_find_unit(search->chip, search->made.tile, type).k);
}

static void choose_sides(tw_search *search, const origin from[2]) {
    static const int SIDES[] = {16, 32, 64, 128, 256};
    const tw_job *job = search->job;
    const bool by_matrices = search->made.tile != TW_FMA, is_wide = tw_bytes(job->sum_type) == 8;
    const int m =
        TW_CHOOSE_FROM(search, m, SIDES, useful_sides(tw_useful_rows(job), search->forced.warps_m, 128));
    const int skipped = job->n > 64, longest = m == 128 && by_matrices && !is_wide ? 256 : 128;
    const int n = TW_CHOOSE_FROM(search, n, SIDES + skipped,
                                 useful_sides(job->n, search->forced.warps_n, longest) - skipped);

    /* A step along k is short if its loads are narrow, and so many, or if FMAs must cover a large tile. */
    const bool is_narrow = from[TW_A].widest * from[TW_A].size < 8 || from[TW_B].widest * from[TW_B].size < 8;
    const bool is_large = m * n > 4096;
    const int k = !by_matrices ? (is_narrow || is_large || job->k <= 8 ? 8 : 16)
                               : (int)tw_max((is_narrow ? 32 : 64) / tw_bytes(search->made.of[TW_A].type),
                                             least_depth(search));
    const bool lacks_registers = (is_wide && is_large) || (job->window_rank && n == 256);
    const bool may_double = job->k > k && !(by_matrices && (is_narrow || lacks_registers));
    /* Decoding single elements takes so many registers that only a very short step may fit. */
    const bool may_shorten = !by_matrices && is_narrow && (from[TW_A].is_decoded || from[TW_B].is_decoded);
    const bool may_double_again = may_double && by_matrices && is_wide && job->k > 2 * (int64_t)k;
    TW_CHOOSE_FROM(search, k, ((const int[]){k, may_shorten ? 2 : 2 * k, 4 * k}),
                   1 + (may_double || may_shorten) + may_double_again);
}

/* Four warps, or as near to that as gives a thread 16 to 128 words of sums. */
static void choose_warps(tw_search *search) {
    const int m = search->made.m, n = search->made.n, plane = search->chip->plane_size;
    const int least = m * n * (tw_bytes(search->job->sum_type) / 4) / (128 * plane),
              most = m * n / (16 * plane);
    const int usual =
        (int)tw_max(tw_min(tw_max(least, tw_min(most, 4)), search->chip->max_threads / plane), 1);
    const bool has_choice =
        least == 4 && search->forced.warps_m == TW_UNSET && search->forced.warps_n == TW_UNSET;
    const int warps = has_choice ? tw_next_option(search, (const int[]){usual, 8}, 2) : usual;
    const int down = m >= 4 * n ? 4 : n >= 4 * m ? 1 : 2;
    const int warps_m = TW_INFER(search, warps_m, tw_max(tw_min(tw_min(down, warps), m / LEAST_SIDE), 1));
    TW_INFER(search, warps_n, tw_max(tw_min(warps / warps_m, n / LEAST_SIDE), 1));
}

static bool choose_sizes(tw_search *search, const origin from[2]) {
    /* On a CPU, compiling a larger tile would take longer than so small a product. */
    if (search->chip->is_cpu && multiply_adds(search->job) < 1e8) {
        TW_INFER(search, m, tw_max(32, LEAST_SIDE * (int64_t)search->forced.warps_m));
        TW_INFER(search, n, tw_max(32, LEAST_SIDE * (int64_t)search->forced.warps_n));
        TW_INFER(search, k, search->made.tile == TW_FMA ? 4 : least_depth(search));
    } else {
        choose_sides(search, from);
    }
    choose_warps(search);
    const tw_blueprint *made = &search->made;
    const int m = made->m, n = made->n, k = made->k, warps_m = made->warps_m, warps_n = made->warps_n;
    const int size = tw_bytes(made->of[TW_A].type);
    const bool by_matrices = made->tile != TW_FMA;
    TW_REQUIRE(search,
               tw_is_power_of_two(m) && tw_is_power_of_two(n) && tw_is_power_of_two(k) &&
                   tw_is_power_of_two(warps_m) && tw_is_power_of_two(warps_n),
               "m=%d, n=%d, k=%d, warps_m=%d and warps_n=%d must be powers of two", m, n, k, warps_m,
               warps_n);
    TW_REQUIRE(search, m >= LEAST_SIDE * warps_m && n >= LEAST_SIDE * warps_n,
               "m=%d and n=%d leave less than 16 x 16 for each of %d x %d warps", m, n, warps_m, warps_n);
    TW_REQUIRE(search, by_matrices ? k >= least_depth(search) && k * size <= 512 : k <= 64,
               "k=%d must be %d to %d for this tile", k, by_matrices ? least_depth(search) : 1,
               by_matrices ? 512 / size : 64);
    TW_REQUIRE(search, threads_of(search->chip, made) <= search->chip->max_threads,
               "%d x %d warps are more than the device's %d threads a block", warps_m, warps_n,
               search->chip->max_threads);
    return true;
}

static bool infer_loader(tw_search *search, int slot, origin from) {
    const tw_blueprint *made = &search->made;
    const int sharing = slot == TW_B && from.side == TW_MN_MAJOR ? tw_operands_in(search->job, TW_B) : 1;
    const int widest = (int)tw_min(from.widest, extent_of(made, slot, from.side) / sharing);
    const bool transposes = from.side != made->of[slot].major;
    /* A copy cannot scatter its elements, so it transposes them one at a time. */
    const bool wants_one = transposes && search->forced.of[slot].loader == TW_ASYNC_COPIES;
    if (!tw_infer_vector(search, slot, wants_one ? 1 : widest, widest)) return false;
    const char *obstacle = from.converts                             ? "cannot convert elements"
                           : transposes && made->of[slot].vector > 1 ? "cannot transpose a vector"
                                                                     : NULL;
    return tw_infer_loader(search, slot, from.size, obstacle);
}

static bool infer_stages(tw_search *search, int slot) {
    const tw_blueprint *made = &search->made;
    const tw_supply *supply = &made->of[slot];
    const char *name = tw_operand_name(slot);
    const int size = tw_bytes(supply->type), line = extent_of(made, slot, supply->major) * size;
    const bool swizzles = made->tile == TW_MMA && suits_load_matrices(size, supply->major == TW_K_MAJOR);
    const int layout = TW_INFER(search, of[slot].layout, swizzles ? TW_TMA_ORDER : TW_STRIDED);
    const int swizzle =
        TW_INFER(search, of[slot].swizzle, swizzles && layout != TW_STRIDED ? tw_min(line, 128) : 0);
    const int step_bytes = (made->m + made->n) * made->k * size;
    /* A second stage of cooperative matrices costs more in resident blocks than its barrier saves. */
    const int deepest = made->tile == TW_MATRIX            ? 1
                        : supply->loader == TW_PLAIN_LOADS ? 2
                        : made->k * size >= 128            ? 3
                                                           : 4;
    TW_INFER(search, of[slot].stages,
             tw_max(1, tw_min(deepest, search->chip->shared_per_block * 7 / 8 / step_bytes)));
    TW_REQUIRE(search, swizzle == 0 || (swizzle >= 32 && tw_is_power_of_two(swizzle)),
               "%s.swizzle=%d must be 0, 32, 64 or 128", name, swizzle);
    TW_REQUIRE(search, swizzle <= line, "%s.swizzle=%d is wider than a stage's lines of %d bytes", name,
               swizzle, line);
    TW_REQUIRE(search, made->tile != TW_MATRIX || (layout == TW_STRIDED && swizzle == 0),
               "tile=matrix takes only %s.layout=strided and %s.swizzle=0", name, name);
    if (layout != TW_ORDERED) return true;
    TW_REQUIRE(search, slot == TW_A, "b.layout=ordered cannot serve: it is for the left operand alone");
    TW_REQUIRE(search, tw_stage_map(made, slot).band > 0,
               "a.layout=ordered needs whole tiles for each warp, and a tile has more than a warp's %d rows",
               made->m / made->warps_m);
    return true;
}

static bool decide(tw_search *search) {
    const tw_chip *chip = search->chip;
    const tw_job *job = search->job;
    tw_blueprint *made = &search->made;
    origin from[2];
    if (!choose_tile(search) || !choose_origin(search, TW_A, &from[TW_A]) ||
        !choose_origin(search, TW_B, &from[TW_B]) || !choose_sizes(search, from) ||
        TW_IS_HOPELESS(search, tw_least_tiled_seconds(search)))
        return false;
    for (int slot = TW_A; slot <= TW_B; slot++)
        if (!infer_loader(search, slot, from[slot]) || !infer_stages(search, slot)) return false;
    TW_REQUIRE(search, shared_bytes(job, made) <= chip->shared_per_block,
               "it needs %d bytes of shared memory, and the device has %d", shared_bytes(job, made),
               chip->shared_per_block);
    const int registers = registers_of(chip, job, made, from);
    const int available =
        (int)tw_min(chip->registers_per_thread, chip->registers_per_processor / threads_of(chip, made));
    const int spilled = search->forced.m == TW_UNSET ? 0 : 64; /* a forced tile may spill a little */
    TW_REQUIRE(search, registers <= available + spilled,
               "it needs about %d registers a thread, and there are %d", registers, available);

    const int resident = resident_blocks(chip, job, made, registers);
    const int64_t wave = (int64_t)resident * chip->processors;
    const int64_t tiles = tw_typical_tiles_down(job, job->m, made->m) * tw_ceil_div(job->n, made->n);
    made->cluster = 1;
    if (!tw_choose_split(search, tiles, tw_ceil_div(job->k, made->k), wave)) return false;
    if (!tw_check_trips(search, tw_ceil_div(job->k, made->k), 1)) return false;
    const int strip_sums = STRIP_ROWS * made->n / made->warps_n / chip->plane_size /
                           tw_operands_in(job, TW_B); /* of one thread */
    if (!tw_infer_out_vector(search, (int)tw_min(8, strip_sums))) return false;
    tw_infer_band(search, made->m, made->n, wave);
    /* Its estimates for convolutions are rough, so where there is a faster unit it must win clearly. */
    search->is_spare = job->window_rank && made->tile == TW_MMA && tw_unit_rate(chip, TW_WGMMA, TW_F16) > 0;
    search->seconds = tw_tiled_seconds(search, from, tiles, resident, registers);
    return true;
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *made, tw_passes *passes) {
    tw_pass *pass = tw_list_product(chip, job, made, passes);
    tw_open_pass(pass, "tiled/tiled", job, made->out_vector);
    pass->shape.threads = threads_of(chip, made);
    pass->shape.shared_bytes = shared_bytes(job, made);
    pass->shape.blocks[0] = tw_schedule_tiles(pass, job, made->m, made->n, made->band);
    tw_schedule_slices(pass, job, tw_ceil_div(job->k, made->k), made->split, 1);
    /* Blocks that start as another kernel's end are spread unevenly, which a long product cannot afford. */
    pass->shape.overlaps = passes->seconds < LONGEST_OVERLAPPED_SECONDS;

    const tw_supply *a = &made->of[TW_A], *b = &made->of[TW_B];
    const origin from[2] = {origin_of(job, TW_A, a->type), origin_of(job, TW_B, b->type)};
    const stage_map a_map = tw_stage_map(made, TW_A), b_map = tw_stage_map(made, TW_B);
    const tw_type accumulator = made->tile == TW_MMA && tw_is_integer(job->sum_type) ? TW_I32 : job->sum_type;
    const tw_unit unit = tw_find_unit(chip, made->tile, (tw_type)a->type);
    const int registers = (int)tw_max(registers_of(chip, job, made, from), LEAST_REGISTER_LIMIT);
    TW_DEFINE(
        &pass->text, TILED_CONTRACT, .BLOCK_M = made->m, .BLOCK_N = made->n, .BLOCK_K = made->k,
        .WARPS_M = made->warps_m, .WARPS_N = made->warps_n,
        .RESIDENT = resident_blocks(chip, job, made, registers), .USES_MMA = made->tile == TW_MMA,
        .MATRIX_M = unit.m, .MATRIX_N = unit.n, .MATRIX_K = unit.k,
        .IN_RUNS = tw_schedule_runs(pass, job, made->k, accumulator),
        .HAS_EXACT_SUMS = job->problem->has_exact_sums, .OUT_ALONG_M = tw_fast_side(job, TW_OUT) == TW_ROWS,
        .BIAS_SLOT = bias_slot(job), .A_STAGE_TYPE = a->type, .A_STAGE_MAP = tw_stage_map_code(a_map),
        .A_STAGE_STRIDE = unswizzled_offset(&a_map, 0, (u32)made->k),
        .A_IS_U64 = !tw_is_signed_operand(job->problem, TW_A ^ made->swap), .A_STAGES = a->stages,
        .A_VECTOR = a->vector, .A_ALONG_K = from[TW_A].side == TW_K_MAJOR,
        .A_IS_ASYNC = a->loader == TW_ASYNC_COPIES, .B_STAGE_TYPE = b->type,
        .B_STAGE_MAP = tw_stage_map_code(b_map), .B_STAGE_STRIDE = unswizzled_offset(&b_map, 0, (u32)made->k),
        .B_IS_U64 = !tw_is_signed_operand(job->problem, TW_B ^ made->swap), .B_STAGES = b->stages,
        .B_VECTOR = b->vector, .B_ALONG_K = from[TW_B].side == TW_K_MAJOR,
        .B_IS_ASYNC = b->loader == TW_ASYNC_COPIES,
        .MOST_LOADS = tw_max(loads_of(chip, made, TW_A), loads_of(chip, made, TW_B)),
        .MOST_LOAD_WORDS = tw_max(load_words(a, from[TW_A]), load_words(b, from[TW_B])),
        .B_START = tw_ring_bytes(made, TW_A), .STRIP_PITCH = strip_pitch(job, made),
        .BIAS_START = bias_start(job, made), .SHARED_BYTES = pass->shape.shared_bytes);
}

const tw_routine tw_tiled = {decide, configure};
