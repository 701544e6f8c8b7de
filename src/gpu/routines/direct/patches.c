/* Blocks that stage a patch of the image: see kernels/direct/patch.h. */
#include "gpu/routines/direct/direct.h"

enum { MOST_MMA_TERMS = 512, MOST_MMA_SUMS = 168, MMA_WARP_N = 16, USUAL_THREADS = 256, MOST_STAGES = 4 };
enum { ALL_BANKS = 128, MATRIX_ROW = 16, RESERVED_BYTES = 1024 }; /* bytes of shared memory */

static int thread_channels(const layer *at) {
    const int most = (at->is_gradient && is_depthwise(at)) || tw_bytes(at->job->sum_type) == 8 ? 2 : 4;
    return is_depthwise(at) ? most : (int)tw_gcd(at->outputs, most);
}

/* A lane's sums in a weight gradient by mma.sync: 4 for each pair of taps and each 8 outputs of a bundle. */
static int64_t mma_sums(const layer *at) {
    return tw_ceil_div(flat_taps(at), 2) * bundle_of(at) * at->outputs / MMA_CHANNELS * 4;
}

static int team_threads(const tw_chip *chip, const layer *at, const tw_blueprint *made) {
    if (made->tile == TW_MMA)
        return (int)(made->n / at->outputs * at->inputs) / MMA_CHANNELS * chip->plane_size;
    return (int)(made->n / thread_channels(at) * at->inputs * at->taps[Y]);
}

/* Where lanes take neighbouring pixels, those start an odd number of accesses apart, in other banks. */
static int64_t pixel_pitch(const layer *at, const tw_blueprint *made, int slot, int channels) {
    const int size = tw_bytes(at->job->views[slot].type);
    if (made->tile != TW_MMA && !at->channels_first) return (int64_t)channels * size;
    const int64_t unit =
        made->tile == TW_MMA ? MATRIX_ROW : tw_max(thread_channels(at), made->of[slot].vector) * size;
    return (tw_ceil_div((int64_t)channels * size, unit) | 1) * unit;
}

static void lay_out_stage(const layer *at, const tw_blueprint *made, footprint *of) {
    const bool is_mma = made->tile == TW_MMA;
    of->pixel_pitch = pixel_pitch(at, made, TW_A, of->channels);
    /* A warp's lanes may span two rows, so a row starts in the bank after what they read of the one before.
     */
    const int64_t used = (at->is_gradient && !is_mma ? 1 : made->width) * of->pixel_pitch;
    of->row_pitch = used + tw_round_up(of->span[X] * of->pixel_pitch - used, ALL_BANKS);
    of->b_start = tw_round_up(of->span[Y] * of->row_pitch, ALL_BANKS);
    of->b_pixel_pitch = at->is_gradient ? pixel_pitch(at, made, TW_B, made->n) : 0;
    const int64_t filters = is_mma ? 0 : flat_taps(at) * at->inputs * made->n * tw_bytes(at->job->sum_type);
    const int64_t gradients = tw_round_up(of->b_pixel_pitch * made->width * made->height, ALL_BANKS);
    of->stage_bytes = of->b_start + (at->is_gradient ? gradients : filters);
}

footprint tw_patch_footprint(const tw_chip *chip, const layer *at, const tw_blueprint *made) {
    const bool is_mma = made->tile == TW_MMA;
    const int words = tw_bytes(at->job->sum_type) / 4;
    const int64_t terms = flat_taps(at) * at->inputs;
    footprint of = {.thread_n = thread_channels(at),
                    .channels = (int)(made->n / at->outputs * at->inputs),
                    .teams = (int)tw_max(made->teams, 1),
                    .stages = (int)tw_max(made->of[TW_A].stages, 1),
                    .cols = tw_ceil_div(at->groups * at->outputs, made->n)};
    const int64_t patches = tw_cut_pieces(at, made->width, made->height, &of);
    of.rows = at->is_gradient ? at->taps[Z] : patches, of.steps = at->is_gradient ? patches : 1;
    lay_out_stage(at, made, &of);
    if (at->is_gradient) {
        of.threads = of.teams * team_threads(chip, at, made);
        of.registers =
            (int)(is_mma ? 44 + mma_sums(at) : 28 + (made->run + 2 * at->taps[X]) * of.thread_n * words);
        of.bytes = tw_max(of.stages * of.stage_bytes + MATRIX_ROW, of.teams * terms * made->n * 4 * words);
    } else {
        of.threads = is_mma ? chip->plane_size * made->warps_m * (made->n / MMA_WARP_N)
                            : made->n / of.thread_n * (made->width / made->run) * made->height;
        /* Bookkeeping, and then a share of the filters, or sums and pixels. */
        of.registers =
            (int)(is_mma ? 48 + terms / 4 : 28 + (at->taps[X] + 2L * made->run) * of.thread_n * words);
        of.bytes = of.stage_bytes;
    }
    return of;
}

/* ---- Choices ---- */

static bool has_mma(const tw_chip *chip, const layer *at) {
    const tw_type type = at->job->views[TW_A].type;
    if (type != at->job->views[TW_B].type || (type != TW_F16 && type != TW_BF16) ||
        !tw_unit_rate(chip, TW_MMA, type))
        return false;
    if (at->is_gradient) return mma_sums(at) <= MOST_MMA_SUMS;
    return bundle_of(at) == 1 && !tw_has_gaps(at->job->problem) && at->taps[Z] == 1 &&
           flat_taps(at) * at->inputs <= MOST_MMA_TERMS;
}

static bool choose_tile(tw_search *search, const layer *at) {
    const bool can_mma = has_mma(search->chip, at);
    /* In a depthwise gradient 7 in 8 of an instruction's products are dropped, so it does not always win. */
    const bool tries_both =
        can_mma && at->is_gradient && is_depthwise(at) && !at->job->problem->batch_invariant;
    const int tile = tries_both ? TW_CHOOSE(search, tile, TW_MMA, TW_FMA)
                                : TW_INFER(search, tile, can_mma ? TW_MMA : TW_FMA);
    TW_REQUIRE(
        search, tile == TW_FMA || (can_mma && tile == TW_MMA),
        "the direct routine takes tile=fma, or tile=mma for small filters on f16 or bf16, which must be flat "
        "and in groups of 8s except in a weight gradient");
    return true;
}

static bool has_lanes_along_x(const layer *at, const tw_blueprint *made) {
    return at->channels_first && made->tile == TW_FMA && !at->is_gradient;
}

static bool choose_channels(tw_search *search, const layer *at) {
    const int share = search->made.tile == TW_FMA ? thread_channels(at)
                      : at->is_gradient           ? bundle_of(at) * (int)at->outputs
                                                  : MMA_WARP_N;
    int unit = share; /* whole groups and shares */
    while (unit % at->outputs) unit += share;
    static const int usual[] = {32, 48, 64}, along_x[] = {4, 8, 16}, with_many_threads[] = {1, 32, 64};
    const bool has_many_threads = at->is_gradient && search->made.tile == TW_FMA && at->inputs > 1;
    const int *wanted = has_lanes_along_x(at, &search->made) ? along_x
                        : has_many_threads                   ? with_many_threads
                                                             : usual;
    int options[3], count = 0;
    for (int i = 0; i < 3; i++) {
        const int n = (int)tw_max(wanted[i] / unit, 1) * unit;
        if (count == 0 || n > options[count - 1]) options[count++] = n;
    }
    const int n = TW_CHOOSE_FROM(search, n, options, count);
    TW_REQUIRE(search, n % unit == 0,
               "n=%d is no multiple of %d, so it would split a group or a thread's share", n, unit);
    return true;
}

/* The sides of most networks' images are multiples of 7 or of 8. */
static int side_unit(const layer *at, int axis) {
    const int64_t side = tw_ceil_div(at->pixels[axis], at->spread[axis]);
    return (tw_round_up(side, 7) <= tw_round_up(side, 8) ? 7 : 8) * (int)at->spread[axis];
}

static bool choose_pixels(tw_search *search, const layer *at) {
    const bool is_mma = search->made.tile == TW_MMA, is_line = at->job->window_rank == 1;
    const int across = side_unit(at, X), down = side_unit(at, Y);
    const int widths[] = {across, 2 * across, 4 * across},
              heights[] = {down, 4 * (int)at->spread[Y], 2 * down};
    const int width = is_line ? TW_CHOOSE(search, width, 56, 224)
                              : TW_CHOOSE_FROM(search, width, widths,
                                               1 + (at->pixels[X] > widths[0]) + (at->pixels[X] > widths[1]));
    const int height = is_line ? TW_INFER(search, height, 1)
                               : TW_CHOOSE_FROM(search, height, heights, 2 + (at->pixels[Y] > down));
    /* A long run converts each pixel fewer times, and a short one keeps channels-first stores together. */
    const bool has_room =
        !at->is_gradient && !search->chip->is_cpu && at->stride[X] * at->dilation[X] == 1 && at->taps[X] <= 7;
    const int longest = has_lanes_along_x(at, &search->made) ? 2 : width % 7 ? 8 : has_room ? 14 : 7;
    const int64_t usual = tw_gcd(width, longest);
    const int run = is_mma ? 1 : TW_INFER(search, run, usual % at->spread[X] ? at->spread[X] : usual);
    TW_REQUIRE(search, width % run == 0, "width=%d is no multiple of run=%d", width, run);
    search->is_spare = is_mma && width * height > 256; /* few blocks then share a processor */
    return true;
}

static bool infer_loader(tw_search *search, int slot, int64_t channel_stride, int64_t bits) {
    const tw_view *lying = &search->job->views[slot];
    const int widest = widest_vector(lying, bits | (channel_stride != 1));
    if (!tw_infer_vector(search, slot, widest, widest)) return false;
    /* mma.sync takes its filters straight into registers. */
    return (slot == TW_B && search->made.warps_m != TW_UNSET) ||
           tw_infer_loader(search, slot, tw_bytes(lying->type), NULL);
}

static bool infer_loaders(tw_search *search, const layer *at) {
    const tw_job *job = at->job;
    const tw_view *a = &job->views[TW_A], *b = &job->views[TW_B];
    const int n = search->made.n;
    int64_t bits = at->groups * at->inputs | n / at->outputs * at->inputs | a->row[4] | a->col[4], b_bits = 0;
    for (int i = 0; i < job->window_rank; i++) bits |= job->window[i].stride;
    for (int i = 1; i < TW_AXES; i++) b_bits |= b->col[i];
    for (int i = 0; i < TW_BATCH_AXES; i++) b_bits |= search->job->views[TW_B].batch[i];
    if (!infer_loader(search, TW_A, at->channel_stride, bits)) return false;
    if (at->is_gradient)
        return infer_loader(search, TW_B, at->group_stride == at->outputs ? 1 : 0,
                            search->job->n | n | b_bits);
    return search->made.tile != TW_MMA ||
           infer_loader(search, TW_B, b->col[0], 2 | b->row[0] | at->group_stride | b_bits);
}

/* Teams fill the block, and get equal shares. */
static void infer_teams(tw_search *search, const layer *at) {
    const tw_chip *chip = search->chip;
    const tw_blueprint *made = &search->made;
    const int64_t shares =
        made->tile == TW_MMA ? tw_ceil_div((int64_t)made->width * made->height, MMA_PIXELS) : made->height;
    const int64_t threads = chip->is_cpu ? 1 : tw_min(USUAL_THREADS, chip->max_threads);
    const int64_t most = tw_max(threads / team_threads(chip, at, made), 1);
    TW_INFER(search, teams, tw_ceil_div(shares, tw_ceil_div(shares, most)));
}

/* With a second stage a patch comes while another is summed. There are more if they crowd out no block. */
static bool infer_stages(tw_search *search, const layer *at) {
    const tw_chip *chip = search->chip;
    tw_supply *a = &search->made.of[TW_A], *b = &search->made.of[TW_B];
    int64_t usual = 1;
    if (a->loader == TW_ASYNC_COPIES && b->loader == TW_ASYNC_COPIES) {
        a->stages = 2;
        const footprint of = tw_patch_footprint(chip, at, &search->made);
        const int room = chip->shared_per_processor / resident_blocks(chip, &of) - RESERVED_BYTES;
        usual = tw_max((tw_min(room, chip->shared_per_block) - MATRIX_ROW) / of.stage_bytes, 1);
    }
    const int stages = TW_INFER(search, of[TW_A].stages, tw_min(usual, MOST_STAGES));
    TW_REQUIRE(search, stages <= MOST_STAGES, "the direct routine takes at most %d stages", MOST_STAGES);
    return true;
}

bool tw_choose_patches(tw_search *search, const layer *at) {
    if (!choose_tile(search, at) || !choose_channels(search, at) || !choose_pixels(search, at)) return false;
    const bool is_mma = search->made.tile == TW_MMA;
    if (is_mma && !at->is_gradient) TW_INFER(search, warps_m, 2);
    if (!infer_loaders(search, at)) return false;
    if (!at->is_gradient) return tw_infer_out_vector(search, is_mma ? 4 : thread_channels(at));
    infer_teams(search, at);
    return infer_stages(search, at);
}
