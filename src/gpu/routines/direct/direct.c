/* The host's side of kernels/direct/: convolutions whose groups are too small to fill a product's tile. */
#include "gpu/routines/direct/direct.h"

#include "direct/contract.h"
#include "gpu/scratch.h"

enum { MOST_GROUP = 32, MOST_TAPS = 63, MOST_REACH = 255, MOST_SPREAD = 4 };

/* Windows with gaps take multiply-adds, so larger groups are better in phases, by a matrix unit. That point
 * comes later with the channels first, where a phase stores only part of each sector. */
static bool suits_gaps(const layer *at) {
    return tw_max(at->spread[X], at->spread[Y]) <= MOST_SPREAD && !at->job->window[Z].gaps &&
           at->inputs * at->outputs <= (at->channels_first ? 256 : 32);
}

static bool check_layer(tw_search *search, layer *at) {
    const tw_job *job = search->job;
    TW_REQUIRE(search, tw_find_layer(job, at), "the direct routine is for convolutions in groups");
    TW_REQUIRE(search, at->inputs <= MOST_GROUP && at->outputs <= MOST_GROUP,
               "the direct routine takes groups of at most %d channels", MOST_GROUP);
    TW_REQUIRE(search, !job->problem->has_exact_sums,
               "the direct routine takes no sums that could pass 2^63");
    TW_REQUIRE(search, at->is_gradient || job->k <= TW_LONGEST_RUN,
               "the direct routine takes filters of at most %d terms", TW_LONGEST_RUN);
    for (int i = X; i <= Y; i++)
        TW_REQUIRE(search,
                   at->taps[i] <= MOST_TAPS && at->stride[i] <= 8 &&
                       (at->taps[i] - 1) * at->dilation[i] <= MOST_REACH,
                   "the direct routine takes at most %d taps over %d pixels, and strides up to 8", MOST_TAPS,
                   MOST_REACH + 1);
    TW_REQUIRE(search, !tw_has_gaps(job->problem) || suits_gaps(at),
               "the direct routine takes this data gradient in phases");
    for (int slot = TW_A; slot <= TW_B; slot++)
        TW_REQUIRE(search,
                   !job->exprs[slot].count && !job->views[slot].scheme.order &&
                       job->views[slot].type != TW_UE8M0,
                   "the direct routine takes no prologue, quantized operand or ue8m0");
    return true;
}

static footprint footprint_of(const tw_chip *chip, const layer *at, const tw_blueprint *made) {
    return made->strips == TW_UNSET ? tw_patch_footprint(chip, at, made) : tw_strip_footprint(at, made);
}

/* Strips count on a warp's lanes loading together, which a CPU's do not. */
static bool takes_strips(tw_search *search, const layer *at) {
    const tw_blueprint *forced = &search->forced;
    if (forced->strips != TW_UNSET) return true;
    if (forced->width != TW_UNSET || forced->tile == TW_MMA) return false;
    return tw_suits_strips(at) && !search->chip->is_cpu && tw_next_index(&search->odometer, 2) == 0;
}

/* Of a weight gradient's loops: two stage a patch, and two go through it. */
static int64_t trips_a_step(const tw_blueprint *made, const footprint *of) {
    if (made->strips != TW_UNSET) return 1;
    return 3 + (of->span[X] * of->channels + made->width * made->n) / of->threads +
           tw_ceil_div(made->height, of->teams) * (made->width / made->run + 1);
}

static bool decide(tw_search *search) {
    const tw_chip *chip = search->chip;
    tw_blueprint *made = &search->made;
    layer at;
    if (!check_layer(search, &at)) return false;
    search->reshaped = *at.job, search->job = &search->reshaped;
    TW_REQUIRE(search, tw_merge_groups(&search->reshaped, &at),
               "the direct routine needs evenly spaced output channels");
    made->cluster = made->split = made->out_vector = 1;
    if (!(takes_strips(search, &at) ? tw_choose_strips : tw_choose_patches)(search, &at)) return false;
    TW_REQUIRE(search, (made->run % at.spread[X] | made->height % at.spread[Y]) == 0,
               "run and height must be multiples of the strides");
    const footprint of = footprint_of(chip, &at, made);
    TW_REQUIRE(search, of.bytes <= chip->shared_per_block,
               "it needs %lld bytes of shared memory, and the device has %d", (long long)of.bytes,
               chip->shared_per_block);
    TW_REQUIRE(search,
               of.threads <= chip->max_threads && of.threads * of.registers <= chip->registers_per_processor,
               "%d threads of about %d registers are more than a block can have", of.threads, of.registers);

    const int64_t tiles = search->job->batches * of.rows * of.cols;
    if (at.is_gradient) {
        if (!at.job->problem->batch_invariant &&
            TW_IS_HOPELESS(search, tw_least_direct_seconds(search, &at, &of, tiles)))
            return false;
        const int64_t most_parts = (int64_t)(2.0 * TW_MOST_PARTIAL_BYTES / tw_partial_bytes(search->job, 2));
        const int64_t wave = (int64_t)resident_blocks(chip, &of) * chip->processors;
        if (!tw_choose_split(search, tiles, of.steps, tw_min(wave, most_parts * tiles))) return false;
        if (!tw_check_trips(search, of.steps, trips_a_step(made, &of))) return false;
        if (!tw_infer_out_vector(search, (int)tw_gcd(made->n, 4))) return false;
    }
    search->seconds = tw_direct_seconds(search, &at, &of, tiles);
    return true;
}

static const char *kernel_of(const layer *at, const tw_blueprint *made) {
    if (made->strips != TW_UNSET)
        return at->is_gradient ? "direct/direct_strips_gradient" : "direct/direct_strips";
    if (at->is_gradient) return "direct/direct_gradient";
    return made->tile == TW_MMA ? "direct/direct_mma" : "direct/direct_fma";
}

static void configure(const tw_chip *chip, tw_job *job, const tw_blueprint *made, tw_passes *passes) {
    layer at;
    tw_find_layer(job, &at);
    const footprint of = footprint_of(chip, &at, made);
    tw_job merged = *job;
    tw_merge_groups(&merged, &at);
    tw_pass *pass = tw_list_product(chip, &merged, made, passes);
    tw_open_pass(pass, kernel_of(&at, made), &merged, made->out_vector);
    direct_arguments own = {.channel_stride = at.channel_stride, .group_stride = at.group_stride};
    for (size_t i = 0; i < TW_COUNT(own.piece_axes); i++) own.piece_axes[i] = tw_divisor(of.piece_axes[i]);
    TW_PASS_ARGUMENTS(pass, own);
    merged.m = of.rows, merged.n = of.cols;
    pass->shape.blocks[0] = tw_schedule_tiles(pass, &merged, 1, 1, 1);
    pass->shape.threads = of.threads;
    pass->shape.shared_bytes = (int)of.bytes;
    tw_schedule_slices(pass, &merged, of.steps, made->split, 1);
    const int width = made->strips == TW_UNSET ? made->width : made->run;
    const tw_supply *a = &made->of[TW_A], *b = &made->of[TW_B];
    TW_DEFINE(&pass->text, DIRECT_CONTRACT, .GROUP_INPUTS = at.inputs, .GROUP_OUTPUTS = at.outputs,
              .TAPS_X = at.taps[X], .STRIDE_X = at.stride[X], .DILATION_X = at.dilation[X],
              .TAPS_Y = at.taps[Y], .STRIDE_Y = at.stride[Y], .DILATION_Y = at.dilation[Y],
              .SPREAD_X = at.spread[X], .SKIP_X = at.skip[X], .SPREAD_Y = at.spread[Y], .SKIP_Y = at.skip[Y],
              .IS_GRADIENT = at.is_gradient,
              .IN_RUNS = at.is_gradient && tw_schedule_runs(pass, job, width * made->height, job->sum_type),
              .CHANNELS_FIRST = at.channels_first, .BLOCK_WIDTH = width, .BLOCK_HEIGHT = made->height,
              .BLOCK_N = made->n, .THREAD_WIDTH = made->run, .THREAD_N = of.thread_n,
              .LEAD = made->strips == TW_UNSET ? 0 : at.start[X] & (a->vector - 1),
              .BY_MMA = made->tile == TW_MMA, .BUNDLE = bundle_of(&at), .TEAMS = of.teams,
              .THREADS = of.threads, .RESIDENT = resident_blocks(chip, &of), .A_VECTOR = a->vector,
              .A_IS_ASYNC = a->loader == TW_ASYNC_COPIES, .B_VECTOR = b->vector,
              .B_IS_ASYNC = b->loader == TW_ASYNC_COPIES, .LOADS_AT_ONCE = chip->is_cpu ? 1 : 8,
              .PATCH_WIDTH = of.span[X], .PATCH_HEIGHT = of.span[Y], .PIXEL_PITCH = of.pixel_pitch,
              .ROW_PITCH = of.row_pitch, .B_START = of.b_start, .B_PIXEL_PITCH = of.b_pixel_pitch,
              .STAGES = of.stages, .STAGE_BYTES = of.stage_bytes, .SHARED_BYTES = of.bytes);
}

const tw_routine tw_direct = {decide, configure};
