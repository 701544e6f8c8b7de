#include "cpu/operand.h"

#include <stdlib.h>
#include <string.h>

#include "core/types.h"
#include "cpu/patches.h"
#include "cpu/planes.h"
#include "cpu/quantized.h"

/* ---- Walks ---- */

/* A window's axis can join a plain one inside it, as the taps of a row do the channels. */
static void add_axis(tw_walk *walk, tw_axis axis) {
    tw_axis *last = &walk->axes[tw_max(walk->count - 1, 0)];
    if (axis.extent == 1) return;
    if (walk->count > 0 && last->window == TW_NO_WINDOW && axis.stride == last->extent * last->stride) {
        *last = (tw_axis){last->extent * axis.extent, last->stride, axis.step, last->extent, axis.window};
    } else {
        walk->axes[walk->count++] = axis;
    }
}

bool tw_takes_taps_first(const tw_problem *problem, bool of_m) {
    if (!problem->windowed) return false;
    const tw_view *image = &problem->views[TW_A];
    const int64_t *filter = problem->views[of_m ? TW_OUT : TW_B].row,
                  *extents = of_m ? problem->m_axes : problem->k_axes;
    const int64_t channel = llabs(of_m ? image->row[0] : image->col[0]);
    for (int i = 0; i < TW_WINDOW_AXES; i++)
        if (channel <= llabs(problem->window[i].stride) || llabs(filter[0]) <= llabs(filter[i + 1]))
            return false;
    return tw_product(TW_AXES, extents) > extents[0];
}

static void move_channel_after_z(int64_t *axes) {
    const int64_t channel = axes[0];
    memmove(axes, axes + 1, TW_WINDOW_AXES * sizeof *axes);
    axes[TW_WINDOW_AXES] = channel;
}

void tw_put_taps_first(tw_problem *problem) {
    for (int slot = TW_OUT; slot < problem->view_count; slot++)
        move_channel_after_z(problem->views[slot].row);
    move_channel_after_z(problem->m_axes), move_channel_after_z(problem->k_axes);
}

static tw_walk walk_of(const tw_problem *problem, const int64_t *extents, const int64_t *strides,
                       bool windowed) {
    static const int orders[][TW_AXES] = {{0, 1, 2, 3, 4}, {1, 2, 3, 0, 4}};
    const int *order = orders[tw_takes_taps_first(problem, extents != problem->k_axes)];
    tw_walk walk = {.axes = {{.extent = 1, .stride = 1, .unit = 1, .window = TW_NO_WINDOW}}};
    for (int place = 0; place < TW_AXES && problem->k > 0; place++) {
        const int i = order[place];
        tw_axis axis = {.extent = extents[i], .stride = strides[i], .unit = 1, .window = TW_NO_WINDOW};
        if (windowed && i >= 1 && i <= TW_WINDOW_AXES && axis.extent > 1) {
            const tw_window *window = &problem->window[i - 1];
            axis.step = extents == problem->m_axes ? window->m_step : window->k_step;
            axis.stride += axis.step * window->stride;
            if (tw_meets_padding(problem, i - 1) || window->gaps) axis.window = i - 1;
        }
        add_axis(&walk, axis);
    }
    walk.count = (int)tw_max(walk.count, 1);
    return walk;
}

/* How well a walk suits the inner loop: long contiguous runs are best, and short strides next. */
static int64_t merit(const tw_walk *walk) {
    const tw_axis *axis = &walk->axes[0];
    if (axis->extent == 1) return INT64_MIN;
    return axis->stride == 1 ? tw_min(axis->extent, 16) : -llabs(axis->stride);
}

void tw_describe_operand(const tw_problem *problem, int slot, tw_operand *operand) {
    enum { LONG_RUN = 64 };
    const tw_view *view = &problem->views[slot];
    const bool is_a = slot == TW_A, windowed = is_a && problem->windowed;
    const int64_t n_axes[TW_AXES] = {problem->n, 1, 1, 1, 1};
    *operand = (tw_operand){
        .problem = problem,
        .slot = slot,
        .type = tw_storage_type(view->type),
        .size = (int64_t)tw_type_size(view->type),
        .lines = is_a ? problem->m : problem->n,
        .across = walk_of(problem, is_a ? problem->m_axes : n_axes, is_a ? view->row : view->col, windowed),
        .along = walk_of(problem, problem->k_axes, is_a ? view->col : view->row, windowed),
        .has_prologue = slot <= TW_B && problem->exprs[slot].count > 0,
        .is_listed = problem->groups.slot && (is_a || problem->groups.along_k),
        .is_quantized = view->scheme.order != 0,
    };
    operand->is_matrix =
        problem->k > 0 && !operand->is_quantized && operand->across.count == 1 && operand->along.count == 1;
    for (int i = 0; i < TW_WINDOW_AXES && windowed; i++) {
        operand->origin += problem->window[i].start * problem->window[i].stride;
        if (tw_meets_padding(problem, i)) operand->is_matrix = false;
    }
    operand->reads_along_k = operand->has_prologue ? is_a : merit(&operand->along) >= merit(&operand->across);
    /* Across the lines a copy takes one tap of many channels, and along k a row of taps of one. */
    if (windowed && tw_takes_taps_first(problem, false))
        operand->reads_along_k = problem->k_axes[1] > problem->k_axes[0];
    const tw_axis *run = tw_inner(operand)->axes;
    operand->has_short_runs = is_a && !operand->is_matrix && tw_can_stage(problem) &&
                              (run->stride != 1 || run->extent < LONG_RUN) &&
                              (tw_takes_taps_first(problem, false) || tw_takes_taps_first(problem, true));
    if (operand->is_quantized) operand->reads_along_k = (is_a ? view->col[0] : view->row[0]) == 1;
    if (operand->is_listed) operand->is_matrix = false, operand->reads_along_k = !problem->groups.along_k;
}

static int64_t whole_units(const tw_axis *axis, int64_t digits) {
    return axis->unit == 1 ? digits : digits / axis->unit;
}

tw_run tw_run_at(const tw_walk *walk, int64_t index, int64_t limit) {
    tw_run run = {.axis = walk->axes, .count = tw_min(limit, walk->axes[0].extent)};
    for (const tw_axis *axis = walk->axes; index > 0; axis++) {
        const int64_t rest = index < axis->extent ? 0 : index / axis->extent,
                      digit = index - rest * axis->extent;
        if (axis == walk->axes) run.count = tw_min(limit, axis->extent - digit);
        run.offset += digit * axis->stride;
        index = rest;
        if (axis->window == TW_NO_WINDOW) continue;
        const int64_t units = whole_units(axis, digit);
        for (int i = 0; i < TW_WINDOW_AXES; i++) /* a variable index would keep `run` out of registers */
            if (i == axis->window) run.position[i] = units * axis->step;
        if (axis == walk->axes) run.phase = digit - units * axis->unit;
    }
    return run;
}

tw_range tw_clip(const tw_problem *problem, const tw_run *outer, int64_t row, const tw_run *inner) {
    tw_range inside = {0, inner->count};
    for (int i = 0; i < TW_WINDOW_AXES; i++) {
        const tw_window *window = &problem->window[i];
        int64_t position = outer->position[i] + inner->position[i];
        if (i == outer->axis->window)
            position += whole_units(outer->axis, outer->phase + row) * outer->axis->step;
        if (i != inner->axis->window) {
            if (tw_is_padding(window, position)) return (tw_range){0, 0};
            continue;
        }
        const int64_t step = inner->axis->step, unit = inner->axis->unit;
        int64_t first = 0, last = whole_units(inner->axis, inner->phase + inner->count - 1);
        while (first <= last && tw_is_padding(window, position + first * step)) first++;
        while (first <= last && tw_is_padding(window, position + last * step)) last--;
        if (first > last) return (tw_range){0, 0};
        inside.first = tw_max(0, first * unit - inner->phase);
        inside.count = tw_min(inner->count, (last + 1) * unit - inner->phase) - inside.first;
    }
    return inside;
}

/* ---- Gathering: two runs span a rectangle, which is one strided copy but for rows that meet padding ---- */

typedef struct rectangle {
    const tw_bound_operand *source;
    const tw_run *outer, *inner;
    tw_type type;
    int64_t size;
    tw_rows to;
} rectangle;

static void copy_part(const rectangle *area, tw_range rows, tw_range cols) {
    if (rows.count == 0 || cols.count == 0) return;
    const tw_operand *operand = area->source->operand;
    const int64_t down = area->outer->axis->stride, across = area->inner->axis->stride,
                  pitch = area->to.pitch;
    const int64_t offset =
        operand->origin + area->outer->offset + area->inner->offset + rows.first * down + cols.first * across;
    char *from = (char *)area->source->data + offset * operand->size;
    char *to = area->to.data + rows.first * pitch + cols.first * area->size;
    if (area->type == operand->type && across == 1)
        tw_best_isa()->elementwise->copy((tw_rows){to, pitch}, (tw_rows){from, down * operand->size},
                                         rows.count, cols.count, area->size);
    else
        tw_copy_plane((tw_plane){to, pitch, area->size, area->type},
                      (tw_plane){from, down * operand->size, across * operand->size, operand->type},
                      rows.count, cols.count);
}

static void clear_part(const rectangle *area, tw_range rows, int64_t first, int64_t end) {
    static uint64_t zero;
    if (first == end) return;
    char *to = area->to.data + rows.first * area->to.pitch + first * area->size;
    tw_copy_plane((tw_plane){to, area->to.pitch, area->size, area->type},
                  (tw_plane){(char *)&zero, 0, 0, area->type}, rows.count, end - first);
}

/* Copies rows that meet the padding alike and returns true, unless they are clear of it. */
static bool copy_if_clipped(const rectangle *area, tw_range rows) {
    const tw_range inside = tw_clip(area->source->problem, area->outer, rows.first, area->inner);
    if (inside.count == area->inner->count) return false;
    clear_part(area, rows, 0, inside.first);
    copy_part(area, rows, inside);
    clear_part(area, rows, inside.first + inside.count, area->inner->count);
    return true;
}

/* Positions move one way, so the rows between two clear ones are clear. */
static void copy_rectangle(const rectangle *area) {
    int64_t first = 0, end = area->outer->count;
    if (area->source->operand->slot == TW_A && area->source->problem->windowed) {
        const int64_t alike = area->outer->axis->window == TW_NO_WINDOW ? end : 1;
        while (first < end && copy_if_clipped(area, (tw_range){first, alike})) first += alike;
        while (first + alike < end && copy_if_clipped(area, (tw_range){end - 1, 1})) end--;
    }
    copy_part(area, (tw_range){first, end - first}, (tw_range){0, area->inner->count});
}

/* The rectangles that a run makes with all of `cols`. */
static void copy_rectangles(const tw_bound_operand *source, const tw_run *outer, tw_range cols, tw_type type,
                            tw_rows to) {
    const int64_t size = TYPE_BYTES(type);
    for (int64_t j = 0; j < cols.count;) {
        const tw_run inner = tw_run_at(tw_inner(source->operand), cols.first + j, cols.count - j);
        copy_rectangle(&(rectangle){source, outer, &inner, type, size, {to.data + j * size, to.pitch}});
        j += inner.count;
    }
}

/* Rows that follow each other are copied together. */
static void copy_listed(const tw_bound_operand *source, tw_range rows, tw_range cols, tw_type type,
                        tw_rows to) {
    const int64_t *list = source->list + rows.first;
    for (int64_t i = 0; i < rows.count;) {
        int64_t count = 1;
        while (i + count < rows.count && list[i + count] == list[i] + count) count++;
        for (const int64_t end = i + count; i < end;) {
            const tw_run run = tw_run_at(tw_outer(source->operand), list[i], end - i);
            copy_rectangles(source, &run, cols, type, (tw_rows){to.data + i * to.pitch, to.pitch});
            i += run.count;
        }
    }
}

void tw_gather(const tw_bound_operand *source, tw_range lines, tw_range depth, tw_type type, tw_rows to) {
    const tw_operand *operand = source->operand;
    const tw_range rows = operand->reads_along_k ? lines : depth,
                   cols = operand->reads_along_k ? depth : lines;
    if (operand->is_quantized) {
        tw_gather_quantized(source, rows, cols, type, to);
        return;
    }
    if (operand->is_listed) {
        copy_listed(source, rows, cols, type, to);
        return;
    }
    if (operand->has_prologue) {
        const tw_area block = {source->batch, rows.first, cols.first, rows.count, .cols = cols.count};
        tw_cpu_prologue(source->problem, source->bindings, operand->slot, block, to.data,
                        to.pitch / (int64_t)tw_type_size(type));
        return;
    }
    /* Rows that are `period` apart make a run along the last axis, as one tap of many channels does. */
    const tw_walk *outer = tw_outer(operand);
    const tw_axis *last = &outer->axes[outer->count - 1];
    int64_t period = 1;
    for (const tw_axis *axis = outer->axes; axis < last; axis++) period *= axis->extent;
    if (last->window == TW_NO_WINDOW && period * outer->axes[0].extent <= rows.count) {
        for (int64_t i = 0; i < period; i++) {
            tw_run run = tw_run_at(outer, rows.first + i, 1);
            run.axis = last, run.count = tw_ceil_div(rows.count - i, period);
            copy_rectangles(source, &run, cols, type, (tw_rows){to.data + i * to.pitch, period * to.pitch});
        }
        return;
    }
    for (int64_t i = 0; i < rows.count;) {
        const tw_run run = tw_run_at(outer, rows.first + i, rows.count - i);
        copy_rectangles(source, &run, cols, type, (tw_rows){to.data + i * to.pitch, to.pitch});
        i += run.count;
    }
}
