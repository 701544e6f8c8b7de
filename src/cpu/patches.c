/* The pixels of all the padded images are numbered in one row, x first. A patch's element is then at a pixel
 * for its m plus one for its k, and likewise at a channel. So a run of m and a run of k see one run of pixels
 * in one run of channels, and that is what is copied. */
#include "cpu/patches.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/block.h"
#include "cpu/planes.h"

enum { CHANNEL = 0, IMAGE = TW_AXES - 1, WORD = sizeof(float) };

/* The axes of m or k that have several digits, the fastest first, and what each digit adds. */
typedef struct side {
    int count;
    struct {
        int64_t extent, pixels, channels;
    } axes[TW_AXES];
} side;

/* The padded image is as large as the windows reach. */
static int64_t padded_size(const tw_problem *problem, int i) {
    const tw_window *window = &problem->window[i];
    return (problem->m_axes[i + 1] - 1) * window->m_step + (problem->k_axes[i + 1] - 1) * window->k_step + 1;
}

bool tw_can_stage(const tw_problem *problem) {
    double elements = (double)(problem->m_axes[CHANNEL] * problem->m_axes[IMAGE]) *
                      (double)(problem->k_axes[CHANNEL] * problem->k_axes[IMAGE]);
    if (!problem->windowed || problem->k == 0) return false;
    for (int i = 0; i < TW_WINDOW_AXES; i++) elements *= (double)padded_size(problem, i);
    return elements < 0x1p56;
}

static side side_of(const tw_problem *problem, bool is_m) {
    const int64_t *extents = is_m ? problem->m_axes : problem->k_axes;
    const int channel_place = tw_takes_taps_first(problem, is_m) ? TW_WINDOW_AXES : 0;
    side one = {0};
    int64_t pitch = 1;
    for (int place = 0; place < TW_AXES; place++) {
        const int i = place == channel_place ? CHANNEL : place + (place < channel_place);
        int64_t pixels = i == IMAGE ? pitch : 0;
        if (i != CHANNEL && i != IMAGE) {
            pixels = pitch * (is_m ? problem->window[i - 1].m_step : problem->window[i - 1].k_step);
            pitch *= padded_size(problem, i - 1);
        }
        if (extents[i] == 1) continue;
        one.axes[one.count].extent = extents[i], one.axes[one.count].pixels = pixels;
        one.axes[one.count++].channels = i == CHANNEL;
    }
    return one;
}

/* Whether a pixel's channels lie together, in the image and so in its copy. */
static bool has_channels_last(const tw_problem *problem) {
    const tw_view *image = &problem->views[TW_A];
    const int64_t channel = llabs(image->row[CHANNEL] + image->col[CHANNEL]);
    return channel != 0 && (problem->window[0].size == 1 || channel < llabs(problem->window[0].stride));
}

/* ---- What runs of m and k see ---- */

typedef struct sight {
    tw_range pixels, channels;
} sight;

/* Above the highest axis on which its ends differ, a run has one digit. On that axis it has those between
 * them. Below it, pixels still only grow, unless it is the channels' axis, but channels come round. */
static void add_sight(sight *seen, const side *axes, tw_range run) {
    int64_t first = run.first, last = run.first + run.count - 1, low = 0, high = 0, whole = 0;
    for (int i = 0; i < axes->count; i++) {
        const int64_t extent = axes->axes[i].extent, from = first % extent, to = last % extent;
        const bool comes_round = (first /= extent) != (last /= extent);
        low += from * axes->axes[i].pixels, high += to * axes->axes[i].pixels;
        whole += (extent - 1) * axes->axes[i].pixels;
        if (!axes->axes[i].channels) continue;
        if (comes_round || from != to) low = 0, high = whole;
        seen->channels = comes_round ? (tw_range){0, extent} : (tw_range){from, to - from + 1};
    }
    seen->pixels.first += low, seen->pixels.count += high - low;
}

static sight sight_of(const side *m, tw_range lines, const side *k, tw_range depth) {
    sight seen = {{0, 1}, {0, 1}};
    add_sight(&seen, m, lines), add_sight(&seen, k, depth);
    return seen;
}

/* The same for any run of `count`: at most, or else on average. Each carry into an axis skips some pixels. */
static void add_span(double *pixels, double *channels, const side *axes, int64_t count, bool at_most) {
    double inside = 1, whole = 0, jump = 0, span = 0;
    for (int i = 0; i < axes->count; i++) {
        const double extent = (double)axes->axes[i].extent, step = (double)axes->axes[i].pixels;
        const double usual = (double)(count - 1) / inside, carries = at_most ? ceil(usual) : usual;
        if (axes->axes[i].channels) {
            *channels = i + 1 < axes->count ? extent : fmin(extent, carries + 1);
            span = whole;
        } else {
            span += carries * fmax(0, step - whole - jump);
            jump = step - whole, whole += (extent - 1) * step;
        }
        inside *= extent;
    }
    *pixels += fmin(span, whole);
}

static void find_spans(const tw_problem *problem, int64_t lines, int64_t depth, bool at_most, double *pixels,
                       double *channels) {
    const side m = side_of(problem, true), k = side_of(problem, false);
    *pixels = *channels = 1;
    add_span(pixels, channels, &m, lines, at_most), add_span(pixels, channels, &k, depth, at_most);
}

static int64_t table_bytes(int64_t lines, int64_t depth) {
    return tw_round_up((lines + depth) * (int64_t)sizeof(int32_t), 64);
}

int64_t tw_patches_room(const tw_problem *problem, int64_t lines, int64_t depth) {
    double pixels, channels;
    find_spans(problem, lines, depth, true, &pixels, &channels);
    const double bytes = channels * (pixels * WORD + (has_channels_last(problem) ? 0 : 128));
    return table_bytes(lines, depth) + tw_round_up((int64_t)fmin(bytes, TW_WORKSPACE_BYTES), 64);
}

tw_staged tw_usual_patches(const tw_problem *problem, int64_t lines, int64_t depth) {
    double pixels, channels;
    find_spans(problem, lines, depth, false, &pixels, &channels);
    const double rows = 1 + (pixels - 1) / (double)padded_size(problem, 0);
    const bool is_dense = (double)problem->window[0].stride == channels;
    return (tw_staged){pixels * channels,
                       !has_channels_last(problem) ? rows * channels
                       : is_dense                  ? rows
                                                   : pixels,
                       rows};
}

/* ---- Copying ---- */

/* A pixel's place in its padded image, and that image. */
typedef struct spot {
    int64_t on[TW_WINDOW_AXES], image;
} spot;

static spot spot_of(const tw_problem *problem, int64_t pixel) {
    spot at;
    for (int i = 0; i < TW_WINDOW_AXES; i++) {
        const int64_t size = padded_size(problem, i);
        at.on[i] = pixel % size, pixel /= size;
    }
    at.image = pixel;
    return at;
}

/* Elements from the image's address. */
static int64_t offset_of(const tw_problem *problem, const spot *at, int64_t channel) {
    const tw_view *image = &problem->views[TW_A];
    int64_t offset = at->image * (image->row[IMAGE] + image->col[IMAGE]) +
                     channel * (image->row[CHANNEL] + image->col[CHANNEL]);
    for (int i = 0; i < TW_WINDOW_AXES; i++)
        offset += (problem->window[i].start + at->on[i]) * problem->window[i].stride;
    return offset;
}

/* The rows of the planes are pixels, and their columns channels. */
static void copy_pixels(tw_plane to, tw_plane from, int64_t pixels, int64_t channels) {
    if (to.pitch == TYPE_BYTES(to.type))
        tw_copy_plane((tw_plane){to.data, to.step, to.pitch, to.type},
                      (tw_plane){from.data, from.step, from.pitch, from.type}, channels, pixels);
    else
        tw_copy_plane(to, from, pixels, channels);
}

static void copy_sight(const tw_bound_operand *source, sight seen, tw_plane to) {
    const tw_problem *problem = source->problem;
    const tw_view *image = &problem->views[TW_A];
    const tw_window *windows = problem->window;
    const int64_t size = source->operand->size, width = padded_size(problem, 0);
    tw_plane from = {NULL, windows[0].stride * size, (image->row[CHANNEL] + image->col[CHANNEL]) * size,
                     source->operand->type};
    char *corner = to.data;
    spot at = spot_of(problem, seen.pixels.first);
    for (int64_t row = -at.on[0]; row < seen.pixels.count; row += width) { /* where its x is 0 */
        const int64_t end =
            tw_min(tw_min(width, seen.pixels.count - row), windows[0].size - windows[0].start);
        at.on[0] = tw_max(tw_max(0, -row), -windows[0].start);
        if (at.on[0] < end && !tw_is_padding(&windows[1], at.on[1]) &&
            !tw_is_padding(&windows[2], at.on[2])) {
            from.data = (char *)source->data + offset_of(problem, &at, seen.channels.first) * size;
            to.data = corner + (row + at.on[0]) * to.pitch;
            copy_pixels(to, from, end - at.on[0], seen.channels.count);
        }
        if (++at.on[1] < padded_size(problem, 1)) continue;
        at.on[1] = 0;
        if (++at.on[2] == padded_size(problem, 2)) at.on[2] = 0, at.image++;
    }
}

/* Lists the bytes that each index of a run adds in a copy, beyond those of the first. Gives the first's. */
static int64_t list_offsets(int32_t *offsets, const side *axes, tw_range run, tw_plane copy) {
    int64_t digits[TW_AXES] = {0}, strides[TW_AXES] = {0}, index = run.first, first = 0, offset = 0;
    for (int i = 0; i < axes->count; index /= axes->axes[i++].extent) {
        digits[i] = index % axes->axes[i].extent;
        strides[i] = axes->axes[i].pixels * copy.pitch + axes->axes[i].channels * copy.step;
        first += digits[i] * strides[i];
    }
    for (const int32_t *end = offsets + run.count;;) {
        const int64_t count = tw_min(end - offsets, tw_max(axes->axes[0].extent, 1) - digits[0]);
        for (int64_t i = 0; i < count; i++) *offsets++ = (int32_t)(offset + i * strides[0]);
        if (offsets == end) return first;
        offset -= digits[0] * strides[0], digits[0] = 0;
        for (int i = 1; offset += strides[i], ++digits[i] == axes->axes[i].extent; i++)
            offset -= digits[i] * strides[i], digits[i] = 0;
    }
}

/* A copy of what runs of m and k see, and where their elements lie in it. */
typedef struct staging {
    side m, k;
    sight seen;
    tw_plane copy;
    int64_t bytes;
} staging;

static staging plan_staging(const tw_problem *problem, tw_range lines, tw_range depth, tw_type type,
                            char *room) {
    staging plan = {.m = side_of(problem, true), .k = side_of(problem, false)};
    plan.seen = sight_of(&plan.m, lines, &plan.k, depth);
    const int64_t size = TYPE_BYTES(type), pixels = plan.seen.pixels.count,
                  channels = plan.seen.channels.count;
    const bool is_last = has_channels_last(problem);
    plan.copy = (tw_plane){room + table_bytes(lines.count, depth.count), is_last ? channels * size : size,
                           is_last ? size : tw_padded_pitch(pixels * size), type};
    plan.bytes = is_last ? pixels * plan.copy.pitch : channels * plan.copy.step;
    return plan;
}

/* The listing's rows are the lines. */
static tw_listing stage(const tw_bound_operand *source, const staging *plan, tw_range lines, tw_range depth,
                        char *room) {
    const tw_problem *problem = source->problem;
    const tw_plane copy = plan->copy;
    int32_t *starts = (int32_t *)room, *places = starts + lines.count;
    if (tw_meets_padding(problem, 0) || tw_meets_padding(problem, 1) || tw_meets_padding(problem, 2))
        memset(copy.data, 0, (size_t)plan->bytes);
    copy_sight(source, plan->seen, copy);
    const int64_t first = list_offsets(starts, &plan->m, lines, copy) +
                          list_offsets(places, &plan->k, depth, copy) - plan->seen.pixels.first * copy.pitch -
                          plan->seen.channels.first * copy.step;
    return (tw_listing){copy.data + first, starts, places, 0};
}

void tw_stage_patches(const tw_bound_operand *source, tw_range lines, tw_range depth, char *room,
                      tw_tile *tile) {
    tile->left = (tw_lines){.data = room, .line = sizeof(int32_t)};
    tile->places = (const int32_t *)room, tile->image = room;
    if (depth.count == 0) {
        memset(room, 0, (size_t)lines.count * sizeof(int32_t));
        return;
    }
    const staging plan = plan_staging(source->problem, lines, depth, TW_F32, room);
    const tw_listing listing = stage(source, &plan, lines, depth, room);
    tile->places = listing.cols, tile->image = listing.data;
}

bool tw_collect_patches(const tw_bound_operand *source, tw_range lines, tw_range depth, tw_type type,
                        tw_rows to, char *room) {
    enum { MOST_MARGIN = 2 }; /* the copy, over the patches */
    const staging plan = plan_staging(source->problem, lines, depth, type, room);
    const bool along_k = source->operand->reads_along_k;
    const side *inner = along_k ? &plan.k : &plan.m;
    const int64_t size = TYPE_BYTES(type), rows = along_k ? lines.count : depth.count,
                  cols = along_k ? depth.count : lines.count;
    const int64_t step = inner->axes[0].pixels * plan.copy.pitch + inner->axes[0].channels * plan.copy.step;
    if (!tw_can_collect(step, size) || cols > TW_MOST_COLLECTED ||
        plan.bytes > MOST_MARGIN * rows * cols * size ||
        plan.bytes > room + TW_COLLECTING_BYTES - TW_COLLECT_SLACK - plan.copy.data)
        return false;
    const tw_listing all = stage(source, &plan, lines, depth, room);
    const tw_listing from = {all.data, along_k ? all.rows : all.cols, along_k ? all.cols : all.rows, step};
    tw_best_isa()->elementwise->collect(to, &from, rows, cols, size);
    return true;
}

/* It is as if there were no padding, and the run stayed in one image. */
tw_region tw_patches_region(const tw_bound_operand *source, tw_range lines, tw_range depth) {
    const tw_problem *problem = source->problem;
    const tw_view *image = &problem->views[TW_A];
    if (depth.count == 0) return (tw_region){0};
    const side m = side_of(problem, true), k = side_of(problem, false);
    const sight seen = sight_of(&m, lines, &k, depth);
    const spot at = spot_of(problem, seen.pixels.first);
    const int64_t size = source->operand->size, offset = offset_of(problem, &at, seen.channels.first) * size;
    const int64_t across = problem->window[0].stride * size,
                  apart = (image->row[CHANNEL] + image->col[CHANNEL]) * size;
    if (apart == size)
        return tw_region_at(source->data, offset, across, seen.pixels.count, seen.channels.count * size);
    return across == size
               ? tw_region_at(source->data, offset, apart, seen.channels.count, seen.pixels.count * size)
               : (tw_region){0};
}
