/* Data gradients whose channels come first or are few. As convolutions they would pick every few weights,
 * write every few outputs, or fill few lanes. Here each pixel of dy is multiplied by the whole filter as it
 * lies:
 *
 *     term(channel and tap, pixel) = sum over dy's channels of filter * dy
 *     dx(channel, x) = sum over the taps of the term whose pixel each spreads to x
 *
 * The first is a plain product with the filter on the left, and the second finishes a block of it. A block
 * has whole channels of the filter, and whole images of dy or else the rows that a band of dx needs. */
#include <stdlib.h>
#include <string.h>

#include "cpu/block.h"

enum { X, Y, Z, IMAGE = TW_AXES - 1 }; /* windows, each of which has the next axis of m and k; and m's last */
enum { TILE_FLOATS = TW_STAGE_BYTES / sizeof(float) - 1 }; /* add_quads() may touch one more */

/* One axis. Tap t spreads pixel j of dy to j * stride + shift - t * dilation of dx. */
typedef struct spreading {
    int64_t pixels, outputs, taps, stride, dilation, shift;
    int64_t lines; /* from one tap to the next, in the left operand. It is not positive */
} spreading;

static spreading spreading_of(const tw_problem *problem, int i) {
    const tw_window *window = &problem->window[i];
    return (spreading){.pixels = window->size,
                       .outputs = problem->m_axes[i + 1],
                       .taps = problem->k_axes[i + 1],
                       .stride = window->gaps + 1,
                       .dilation = window->k_step,
                       .shift = -window->start,
                       .lines = problem->views[TW_B].row[i + 1]};
}

static int64_t taps_of(const tw_problem *problem) { return problem->k / problem->k_axes[0]; }

/* The left line of the first channel's tap 0, which lies after its others. */
static int64_t first_tap_line(const tw_problem *problem) {
    const spreading x = spreading_of(problem, X), y = spreading_of(problem, Y);
    return -(x.taps - 1) * x.lines - (y.taps - 1) * y.lines;
}

/* The pixels that some taps spread to any of `outputs`. */
static tw_range pixels_for(const spreading *axis, tw_range taps, tw_range outputs) {
    const int64_t low = outputs.first - axis->shift + taps.first * axis->dilation;
    const int64_t end = low + outputs.count + (taps.count - 1) * axis->dilation;
    const int64_t first = tw_ceil_div(tw_max(low, 0), axis->stride);
    return (tw_range){first,
                      tw_max(0, tw_min(axis->pixels, tw_ceil_div(tw_max(end, 0), axis->stride)) - first)};
}

/* ---- Blocks ---- */

enum { MOST_TERMS = 1 << 18 }; /* in a block, unless the smallest has more */

/* What the blocks of `nc` pixels make of dx. One of its counts is 1. */
typedef struct banding {
    int64_t images, bands; /* in a block; and in an image */
    int64_t height;        /* of a band, which is impossible if this is not positive */
} banding;

static banding banding_of(const tw_problem *problem, int64_t nc) {
    const spreading y = spreading_of(problem, Y);
    const int64_t rows = nc / problem->window[X].size, most = rows * y.stride - (y.taps - 1) * y.dilation;
    if (rows >= y.pixels) return (banding){rows / y.pixels, 1, y.outputs};
    return (banding){1, tw_ceil_div(y.outputs, tw_max(most, 1)), most};
}

/* Whether a channel's taps lie together. If not, a block has all the channels. */
static bool has_taps_together(const tw_problem *problem) {
    return problem->views[TW_B].col[0] == taps_of(problem);
}

static int64_t fewest_lines(const tw_problem *problem) {
    return taps_of(problem) * (has_taps_together(problem) ? 1 : problem->n);
}

/* Neighbouring bands both multiply the rows between them, which should be a small part. */
static int64_t usual_width(const tw_problem *problem, int64_t wanted) {
    enum { ROWS_TO_ONE_SHARED = 6 };
    const spreading y = spreading_of(problem, Y);
    const int64_t width = problem->window[X].size, shared = (y.taps - 1) * y.dilation;
    const int64_t rows =
        tw_max(tw_ceil_div(wanted, width), tw_ceil_div(ROWS_TO_ONE_SHARED * shared, y.stride));
    return (rows >= y.pixels ? tw_max(1, wanted / width / y.pixels) * y.pixels : rows) * width;
}

static bool has_legal_blocks(tw_cpu_search *search) {
    const tw_problem *problem = &search->step->base.problem;
    const int64_t taps = taps_of(problem), lines = search->layout.left->lines, mc = search->made.mc;
    TW_REQUIRE(search, mc >= lines || (has_taps_together(problem) && mc % taps == 0),
               "mc would part a channel's taps");
    TW_REQUIRE(search, tw_min(mc, lines) / taps * problem->m_axes[X + 1] <= TILE_FLOATS,
               "mc has too many channels for a row of the output");
    TW_REQUIRE(search, banding_of(problem, search->made.nc).height > 0,
               "nc is less than a row of the output needs");
    return true;
}

static int64_t fit_blocks(tw_cpu_search *search) {
    const tw_problem *problem = &search->step->base.problem;
    const int64_t taps = taps_of(problem);
    const int nc = TW_INFER(
        search, nc, usual_width(problem, tw_min(search->made.nc, MOST_TERMS / fewest_lines(problem))));
    const int64_t channels = tw_min(tw_max(1, tw_min(search->made.mc, MOST_TERMS / nc) / taps),
                                    TILE_FLOATS / problem->m_axes[X + 1]);
    const int64_t even = tw_ceil_div(problem->n, tw_ceil_div(problem->n, channels));
    TW_INFER(search, mc, tw_max(fewest_lines(problem), taps * even));
    if (!has_legal_blocks(search)) return 0;
    const banding cut = banding_of(problem, search->made.nc);
    return tw_ceil_div(problem->m_axes[IMAGE], cut.images) * cut.bands;
}

/* A block's images, and in each its rows of dx and of dy. */
typedef struct band {
    tw_range images, outputs, pixels;
} band;

static band band_at(const tw_cpu_call *call, int64_t number) {
    const tw_problem *problem = &call->step->base.problem;
    const spreading y = spreading_of(problem, Y);
    const banding cut = banding_of(problem, call->layout->blueprint.nc);
    band one = {.outputs = tw_take_part(&number, cut.bands, cut.height, y.outputs), .pixels = {0, y.pixels}};
    one.images = tw_part_of((tw_range){0, problem->m_axes[IMAGE]}, number * cut.images, cut.images);
    if (call->layout->blueprint.nc < y.pixels * problem->window[X].size)
        one.pixels = pixels_for(&y, (tw_range){0, y.taps}, one.outputs);
    if (one.pixels.count == 0) one.pixels = (tw_range){0, 1};
    return one;
}

static tw_range right_block(const tw_cpu_call *call, int64_t number) {
    const tw_window *windows = call->step->base.problem.window;
    const band one = band_at(call, number);
    return (tw_range){(one.images.first * windows[Y].size + one.pixels.first) * windows[X].size,
                      one.images.count * one.pixels.count * windows[X].size};
}

/* ---- Spreading ---- */

/* Floats from one element to the next. */
typedef struct steps {
    int64_t channel, y, x;
} steps;

typedef float quad __attribute__((vector_size(4 * sizeof(float))));
#ifdef __clang__
#define WITH_ZEROS(four, i, j) __builtin_shufflevector(four, (quad){0}, i, (i) + 4, j, (j) + 4)
#else
typedef int32_t quad_order __attribute__((vector_size(sizeof(quad))));
#define WITH_ZEROS(four, i, j) __builtin_shuffle(four, (quad){0}, (quad_order){i, (i) + 4, j, (j) + 4})
#endif

static void add_quad(float *to, quad terms) {
    quad sums;
    memcpy(&sums, to, sizeof sums);
    sums += terms;
    memcpy(to, &sums, sizeof sums);
}

/* With a step of 2, it adds a zero after each term. Gives how many it took. */
static int64_t add_quads(float *row, int64_t step, const float *terms, int64_t count) {
    int64_t x = 0;
    for (; x + 4 <= count; x += 4) {
        quad four;
        memcpy(&four, terms + x, sizeof four);
        if (step == 1)
            add_quad(row + x, four);
        else
            add_quad(row + 2 * x, WITH_ZEROS(four, 0, 1)), add_quad(row + 2 * x + 4, WITH_ZEROS(four, 2, 3));
    }
    return x;
}

/* Inlined, its loops would lack registers. */
__attribute__((noinline)) static void add_terms(float *restrict to, steps apart, const float *restrict from,
                                                steps from_apart, steps counts) {
    for (int64_t c = 0; c < counts.channel; c++)
        for (int64_t y = 0; y < counts.y; y++) {
            float *row = to + c * apart.channel + y * apart.y;
            const float *terms = from + c * from_apart.channel + y * from_apart.y;
            int64_t x = apart.x <= 2 ? add_quads(row, apart.x, terms, counts.x) : 0;
            for (; x < counts.x; x++) row[x * apart.x] += terms[x];
        }
}

/* Makes some rows of one image of dx in the stage, laid out as the output is, and finishes them. That image's
 * pixel 0 is, or would be, column `corner` of the block's terms. */
static void finish_rows(const tw_block *block, tw_range channels, int64_t image, tw_range rows,
                        int64_t corner) {
    const tw_problem *problem = &block->call->step->base.problem;
    const spreading x = spreading_of(problem, X), y = spreading_of(problem, Y);
    const int64_t pitch = block->call->layout->sums_pitch / (int64_t)sizeof(float),
                  count = rows.count * x.outputs;
    const bool is_first = problem->views[TW_OUT].col[0] != 1;
    const steps tile =
        is_first ? (steps){count, x.outputs, 1} : (steps){1, x.outputs * channels.count, channels.count};
    float *sums = (float *)(block->workspace + TW_STAGE_AT);
    memset(sums, 0, (size_t)(count * channels.count + 1) * sizeof *sums);
    for (int64_t t = 0; t < y.taps; t++) {
        const tw_range down = pixels_for(&y, (tw_range){t, 1}, rows);
        for (int64_t s = 0; s < x.taps && down.count > 0; s++) {
            const tw_range across = pixels_for(&x, (tw_range){s, 1}, (tw_range){0, x.outputs});
            if (across.count == 0) continue;
            const int64_t top = down.first * y.stride + y.shift - t * y.dilation - rows.first,
                          left = across.first * x.stride + x.shift - s * x.dilation;
            const int64_t line = first_tap_line(problem) + t * y.lines + s * x.lines;
            add_terms(sums + top * tile.y + left * tile.x,
                      (steps){tile.channel, y.stride * tile.y, x.stride * tile.x},
                      (const float *)block->sums +
                          (line * pitch + corner + down.first * x.pixels + across.first),
                      (steps){problem->views[TW_B].col[0] * pitch, x.pixels, 1},
                      (steps){channels.count, down.count, across.count});
        }
    }
    const int64_t first = (image * y.outputs + rows.first) * x.outputs;
    const tw_area area = {block->batch, first, channels.first, count, channels.count, .transposed = is_first};
    tw_cpu_finish(problem, block->call->bindings, area, sums, is_first ? count : channels.count);
}

static void finish(const tw_block *block) {
    const tw_problem *problem = &block->call->step->base.problem;
    const band one = band_at(block->call, block->col_number);
    const tw_range channels = {block->rows.first / taps_of(problem), block->rows.count / taps_of(problem)};
    const int64_t height = TILE_FLOATS / (channels.count * problem->m_axes[X + 1]);
    for (int64_t i = 0; i < one.images.count; i++)
        for (int64_t y = 0; y < one.outputs.count; y += height)
            finish_rows(block, channels, one.images.first + i, tw_part_of(one.outputs, y, height),
                        (i * one.pixels.count - one.pixels.first) * problem->window[X].size);
}

static const tw_loop_body BODY = {.fit_blocks = fit_blocks, .right_block = right_block, .finish = finish};

/* ---- Claiming ---- */

/* Whether the taps and channels fill a run of memory, with either first. */
static bool has_dense_filter(const tw_problem *problem) {
    const spreading x = spreading_of(problem, X), y = spreading_of(problem, Y);
    const int64_t apart = has_taps_together(problem) ? 1 : problem->n;
    if (apart > 1 && problem->views[TW_B].col[0] != 1) return false;
    return (x.taps == 1 || x.lines == -apart) && (y.taps == 1 || y.lines == -apart * x.taps);
}

/* The taps leave k for n, and m becomes the pixels of dy. */
static void make_plain(tw_problem *problem) {
    problem->n *= taps_of(problem), problem->k = problem->k_axes[0];
    problem->views[TW_B].col[0] = 1;
    for (int i = X; i <= Y; i++) {
        tw_window *window = &problem->window[i];
        *window = (tw_window){window->size, window->stride, .m_step = 1};
        problem->m_axes[i + 1] = window->size, problem->k_axes[i + 1] = 1;
        problem->views[TW_B].row[i + 1] = 0;
    }
    problem->m = tw_product(TW_AXES, problem->m_axes);
}

/* Whether the smallest block's terms and packed pixels surely fit the workspace, and a row of it the tile. */
static bool has_room(const tw_problem *problem) {
    enum { DEEPEST_KC = 512 };
    const int64_t lines = fewest_lines(problem),
                  floats = lines + tw_min(tw_round_up(problem->k_axes[0], 32), DEEPEST_KC);
    if (lines / taps_of(problem) * problem->m_axes[X + 1] > TILE_FLOATS) return false;
    return floats <=
           TW_WORKSPACE_BYTES / 2 / tw_padded_pitch(usual_width(problem, 1) * (int64_t)sizeof(float));
}

static bool can_serve(const tw_problem *problem) {
    const tw_window *windows = problem->window;
    if (!problem->windowed || problem->sum_type != TW_F32 || problem->k == 0 ||
        problem->k_axes[0] > TW_LONGEST_RUN || problem->m_axes[0] > 1 || problem->k_axes[IMAGE] > 1)
        return false;
    const bool is_flat =
        windows[Z].size == 1 && windows[Z].start == 0 && problem->m_axes[Z + 1] * problem->k_axes[Z + 1] == 1;
    for (int i = X; i <= Y; i++)
        if (problem->m_axes[i + 1] > 1 && windows[i].m_step != 1) return false;
    return is_flat && has_dense_filter(problem) && has_room(problem);
}

/* Small groups are left to the grouped routine. With the channels last, phases that do not overlap become
 * columns. Without a stride, spreading a term costs about half as much as picking a weight. */
static bool is_worthwhile(const tw_problem *problem) {
    enum { FEW_CHANNELS = 4, SMALL_GROUP = 16 };
    const bool is_first = problem->views[TW_OUT].col[0] != 1 && has_taps_together(problem);
    const bool overlaps = problem->k_axes[X + 1] > problem->window[X].gaps + 1;
    if (problem->batches > 1 && problem->n <= SMALL_GROUP) return false;
    if (problem->n <= FEW_CHANNELS && overlaps) return true;
    return is_first && (tw_has_gaps(problem) ||
                        (overlaps && !problem->batch_invariant && problem->m <= 2 * problem->k_axes[0]));
}

/* Keys without its own are meant for the other routines. */
static bool claim(tw_cpu_step *step) {
    const tw_problem *problem = &step->base.problem;
    if (!can_serve(problem) ||
        (tw_cpu_count_keys(&step->forced) ? step->forced.spread != 1 : !is_worthwhile(problem)))
        return false;
    make_plain(&step->problem);
    tw_claim_for_loops(step, &BODY);
    step->operands[TW_B].origin = -first_tap_line(problem);
    return true;
}

static bool decide(tw_cpu_search *search) {
    search->made.spread = 1;
    if (!tw_choose_kernel(search)) return false;
    TW_REQUIRE(search, search->made.swap && !tw_reads_right_in_place(search->layout.kernel),
               "spread=1 needs swap=1, and a kernel that packs");
    if (!tw_choose_depth(search)) return false;
    TW_REQUIRE(search, search->made.split == 1, "spread=1 cannot be split");
    return tw_choose_blocks(search);
}

const tw_cpu_routine tw_spread_routine = {claim, decide, tw_run_loops, tw_explain_loops};
