/* The loops round the microkernel. For one task:
 *
 *     for each kc of its slice of k
 *         pack kc x nc of the right operand           stays in L2
 *         for each strip of its mc left lines
 *             pack the strip
 *             for each mr lines of the strip          stay in L1
 *                 for each nr right lines: multiply   in registers
 *             after the last kc, finish the strip
 *
 * An operand that the microkernel can read well as it lies is not packed. Where there is room, the right one
 * stays packed for the thread's next task, so tasks can be short enough to even out unequal threads. */
#include "core/types.h"
#include "cpu/ahead.h"
#include "cpu/depthwise.h"
#include "cpu/finish.h"
#include "cpu/pack.h"
#include "cpu/step.h"
#include "cpu/threads/tasks.h"

typedef struct product {
    const tw_cpu_step *step;
    const tw_cpu_layout *layout;
    const tw_binding *bindings;
    char *partials; /* [slice][batch][left line][right line], if k is split */
} product;

/* One block of one batch. */
typedef struct block {
    const product *whole;
    tw_source left, right;
    tw_range rows, cols, slice, batches;
    int64_t slice_number;
    int64_t column; /* from 1; the same for tasks that differ only in their rows */
    char *stage, *workspace, *sums;
} block;

/* Lines as a microkernel reads them, of which line i starts i * pitch bytes on, if it starts a tile. */
typedef struct operand_block {
    tw_lines lines;
    int64_t pitch;
} operand_block;

static char *address_in(const product *whole, int slot, int64_t batch) {
    const tw_problem *problem = &whole->step->problem;
    const tw_view *view = &problem->views[slot];
    const tw_address address = whole->bindings[slot].address;
    const int64_t size = slot == TW_OUT ? whole->layout->word : whole->step->operands[slot].size;
    return (char *)address.buffer + address.offset +
           tw_offset(batch, TW_BATCH_AXES, problem->batch_axes, view->batch) * size;
}

static tw_source source_of(const product *whole, const tw_operand *operand, int64_t batch) {
    const tw_problem *problem = &whole->step->problem;
    const char *data = problem->k > 0 ? address_in(whole, operand->slot, batch) : NULL;
    return (tw_source){operand, problem, whole->bindings, batch, data};
}

/* ---- Operands ---- */

static operand_block as_it_lies(const tw_source *source, tw_range lines, tw_range depth, int64_t word) {
    const tw_operand *operand = source->operand;
    const int64_t line = operand->across.axes[0].stride * operand->size;
    return (operand_block){
        {tw_element(source, lines.first, depth.first), line, operand->along.axes[0].stride * word}, line};
}

/* Whether this thread's last task left the same right operand packed. */
static bool is_kept(const block *at) {
    return at->whole->layout->keeps_right && *(const int64_t *)at->workspace == at->column;
}

static operand_block packed(const block *at, const tw_source *source, tw_range lines, tw_range depth) {
    const tw_cpu_layout *layout = at->whole->layout;
    const bool is_left = source == &at->left;
    const tw_type type = is_left ? layout->kernel->left : layout->kernel->right;
    const int64_t size = (int64_t)tw_type_size(type);
    const int64_t passes =
        !is_left && layout->keeps_right ? (depth.first - at->slice.first) / layout->blueprint.kc : 0;
    const tw_packing to = {
        .data = at->workspace + (is_left ? layout->left_at : layout->right_at + passes * layout->right_bytes),
        .type = type,
        .size = size,
        .word = layout->word,
        .pitch = is_left ? layout->left_pitch : layout->right_pitch,
        .width = is_left ? 0 : layout->width,
        .granule = tw_max(layout->kernel->granule, layout->word / size),
    };
    if (is_left || !is_kept(at)) tw_pack(source, lines, depth, &to, at->stage);
    if (to.width == 0) return (operand_block){{to.data, to.pitch, to.word}, to.pitch};
    return (operand_block){{to.data, to.word, to.width * to.word}, to.pitch};
}

/* ---- Sums ---- */

/* Runs the epilogues on sums whose rows are left lines. */
static void finish(const product *whole, int64_t batch, tw_range rows, tw_range cols, tw_rows sums,
                   char *stage) {
    enum { SIDE = 64 };
    const tw_cpu_layout *layout = whole->layout;
    const tw_problem *problem = &whole->step->problem;
    const bool turns = layout->transposes_sums, swap = layout->blueprint.swap;
    const int64_t height = turns ? SIDE : rows.count, width = turns ? SIDE : cols.count;
    for (int64_t i = 0; i < rows.count; i += height)
        for (int64_t j = 0; j < cols.count; j += width) {
            const tw_range down = {rows.first + i, tw_min(height, rows.count - i)};
            const tw_range across = {cols.first + j, tw_min(width, cols.count - j)};
            const tw_range m = swap ? across : down, n = swap ? down : across;
            tw_rows part = {sums.data + i * sums.pitch + j * layout->word, sums.pitch};
            if (turns) {
                const tw_rows turned = {stage, SIDE * layout->word};
                tw_best_isa()->elementwise->transpose(turned, part, down.count, across.count, layout->word);
                part = turned;
            }
            const tw_block place = {batch, m.first, n.first, m.count, n.count, .transposed = swap != turns};
            tw_cpu_finish(problem, whole->bindings, place, part.data, part.pitch / layout->word);
        }
}

static char *partials_of(const product *whole, int64_t slice, int64_t batch) {
    const tw_problem *problem = &whole->step->problem;
    return whole->partials +
           (slice * problem->batches + batch) * problem->m * problem->n * whole->layout->word;
}

/* ---- One task ---- */

/* A right operand that was not packed comes from afar, and each of its tiles is used up before the next. */
static void multiply_strip(const tw_cpu_layout *layout, operand_block left, int64_t right_pitch,
                           const tw_tile *strip) {
    const tw_microkernel *kernel = layout->kernel;
    const bool across_first = layout->blueprint.pack_right;
    tw_tile tile = *strip;
    tile.left = left.lines;
    for (int64_t i = 0, j = 0; i < strip->rows && j < strip->cols;) {
        tile.left.data = left.lines.data + i * left.pitch,
        tile.right.data = strip->right.data + j * right_pitch;
        tile.rows = tw_min(kernel->mr, strip->rows - i), tile.cols = tw_min(kernel->nr, strip->cols - j);
        tile.sums = strip->sums + i * strip->pitch + j * layout->word;
        kernel->multiply(&tile);
        if (across_first) {
            if ((j += kernel->nr) >= strip->cols) j = 0, i += kernel->mr;
        } else {
            if ((i += kernel->mr) >= strip->rows) i = 0, j += kernel->nr;
        }
    }
}

static tw_range part_of(tw_range whole, int64_t start, int64_t most) {
    return (tw_range){whole.first + start, tw_min(most, whole.count - start)};
}

/* Names what is wanted after a strip: the next strip's operand, and the memory that finishing it touches. */
static void look_ahead(const block *at, const block *next, tw_range rows, int64_t p, tw_ahead *ahead) {
    const product *whole = at->whole;
    const tw_cpu_blueprint *plan = &whole->layout->blueprint;
    const int64_t done = rows.first + rows.count - at->rows.first;
    const bool is_last = p + plan->kc >= at->slice.count, moves_down = done < at->rows.count;
    const block *later = is_last ? next : at, *beside = moves_down ? at : later;
    const tw_range later_depth =
        later ? part_of(later->slice, is_last ? 0 : p + plan->kc, plan->kc) : at->slice;
    if (beside) {
        const tw_range lines = part_of(beside->rows, moves_down ? done : 0, plan->strip);
        const tw_range depth = moves_down ? part_of(at->slice, p, plan->kc) : later_depth;
        ahead->regions[TW_NEXT_LEFT] = whole->step->depthwise_group
                                           ? tw_channels_region(&beside->left, lines, depth, beside->cols)
                                           : tw_operand_region(&beside->left, lines, depth);
    }
    const bool will_be_kept =
        later && whole->layout->keeps_right && later->column == at->column && (is_last || is_kept(at));
    if (later && !will_be_kept && rows.first == at->rows.first)
        ahead->regions[TW_NEXT_RIGHT] = tw_operand_region(&later->right, later->cols, later_depth);
    if (plan->split == 1 && (whole->layout->sums_in_output ? p == 0 : is_last)) {
        const tw_range m = plan->swap ? at->cols : rows, n = plan->swap ? rows : at->cols;
        const tw_block place = {
            .batch = at->left.batch, .row = m.first, .col = n.first, .rows = m.count, .cols = n.count};
        const int input = whole->step->largest_input;
        if (input)
            ahead->regions[TW_NEXT_INPUT] =
                tw_output_region(&whole->step->problem, whole->bindings, input, place);
        ahead->regions[TW_NEXT_OUTPUT] =
            tw_output_region(&whole->step->problem, whole->bindings, TW_OUT, place);
    }
    if (ahead->cursor.at == 0) ahead->cursor = tw_next_run(ahead);
}

/* `next` is the block that is likely to follow, or NULL. */
static void multiply_block(const block *at, const block *next, tw_ahead *ahead) {
    const tw_cpu_layout *layout = at->whole->layout;
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const bool finishes = !layout->sums_in_output && plan->split == 1;
    const bool keeps_sums = !finishes || at->slice.count > plan->kc;
    const int64_t granule = layout->kernel->granule;
    for (int64_t p = 0; p == 0 || p < at->slice.count; p += plan->kc) {
        const tw_range depth = part_of(at->slice, p, plan->kc);
        const operand_block right = plan->pack_right ? packed(at, &at->right, at->cols, depth)
                                                     : as_it_lies(&at->right, at->cols, depth, layout->word);
        for (int64_t i = 0; i < at->rows.count; i += plan->strip) {
            const tw_range rows = part_of(at->rows, i, plan->strip);
            const tw_tile strip = {
                .right = right.lines,
                .sums = at->sums + (keeps_sums ? i * layout->sums_pitch : 0),
                .pitch = layout->sums_pitch,
                .rows = rows.count,
                .cols = at->cols.count,
                .depth = (depth.count + granule - 1) & -granule,
                .accumulate = p > 0,
                .ahead = ahead,
                .group = at->whole->step->depthwise_group,
            };
            if (plan->prefetch) look_ahead(at, next, rows, p, ahead);
            if (at->whole->step->depthwise_group) {
                char *converted = plan->pack_left ? at->workspace + layout->left_at : NULL;
                const tw_depthwise_strip part = {&at->left,      rows,        depth,
                                                 at->cols.first, right.pitch, converted};
                tw_multiply_depthwise(layout->kernel, &part, &strip);
            } else {
                const operand_block left = plan->pack_left ? packed(at, &at->left, rows, depth)
                                                           : as_it_lies(&at->left, rows, depth, layout->word);
                multiply_strip(layout, left, right.pitch, &strip);
            }
            if (finishes && p + plan->kc >= at->slice.count)
                finish(at->whole, at->left.batch, rows, at->cols, (tw_rows){strip.sums, strip.pitch},
                       at->stage);
        }
    }
}

static void enter_batch(block *at, int64_t batch) {
    const product *whole = at->whole;
    const tw_cpu_layout *layout = whole->layout;
    const int64_t corner = at->rows.first * layout->sums_pitch + at->cols.first * layout->word;
    at->left = source_of(whole, layout->left, batch), at->right = source_of(whole, layout->right, batch);
    at->sums = layout->sums_in_output        ? address_in(whole, TW_OUT, batch) + corner
               : layout->blueprint.split > 1 ? partials_of(whole, at->slice_number, batch) + corner
                                             : at->workspace + layout->sums_at;
}

/* Takes the fastest digit off `index`, and gives the part of `total` that it names. */
static tw_range take_part(int64_t *index, int64_t parts, int64_t size, int64_t total) {
    int64_t digit = 0;
    if (parts > 1) digit = *index % parts, *index /= parts;
    return (tw_range){digit * size, tw_max(0, tw_min(size, total - digit * size))};
}

static void enter_task(block *at, const product *whole, int64_t index, char *workspace) {
    const tw_cpu_layout *layout = whole->layout;
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const tw_problem *problem = &whole->step->problem;
    at->whole = whole, at->workspace = workspace, at->stage = workspace + TW_STAGE_AT;
    at->rows = take_part(&index, layout->row_blocks, plan->mc, layout->left->lines);
    at->column = index + 1;
    at->cols = take_part(&index, layout->col_blocks, plan->nc, layout->right->lines);
    at->slice_number = take_part(&index, plan->split, 1, plan->split).first;
    at->slice = part_of((tw_range){0, problem->k}, tw_min(at->slice_number * layout->slice, problem->k),
                        layout->slice);
    at->batches = part_of((tw_range){0, problem->batches}, index * plan->bc, plan->bc);
    enter_batch(at, at->batches.first);
}

static void multiply_task(const void *context, int64_t index, char *workspace) {
    const product *whole = context;
    const tw_cpu_layout *layout = whole->layout;
    const bool looks_on = layout->blueprint.prefetch && index + 1 < layout->tasks;
    tw_ahead ahead;
    ahead.cursor.at = 0;
    for (int i = 0; i < TW_REGIONS; i++) ahead.regions[i].rows = 0;
    block blocks[2], following;
    enter_task(&blocks[0], whole, index, workspace);
    if (looks_on) enter_task(&following, whole, index + 1, workspace);
    const tw_range batches = blocks[0].batches;
    if (batches.count > 1) blocks[1] = blocks[0];
    if (layout->kernel->enter) layout->kernel->enter();
    for (int64_t i = 1; i < batches.count; i++) {
        enter_batch(&blocks[i % 2], batches.first + i);
        multiply_block(&blocks[(i - 1) % 2], &blocks[i % 2], &ahead);
    }
    multiply_block(&blocks[(batches.count - 1) % 2], looks_on ? &following : NULL, &ahead);
    if (layout->kernel->leave) layout->kernel->leave();
    *(int64_t *)workspace = blocks[0].column;
}

/* ---- Adding up the slices, first to last ---- */

enum { REDUCED_SUMS = 1024 }; /* in one task */

static int64_t reduced_cols(const tw_cpu_layout *layout) {
    return tw_min(layout->right->lines,
                  layout->transposes_sums ? tw_max(16, REDUCED_SUMS / layout->left->lines) : REDUCED_SUMS);
}

static void reduce_task(const void *context, int64_t index, char *workspace) {
    const product *whole = context;
    const tw_cpu_layout *layout = whole->layout;
    const int64_t m = layout->left->lines, n = layout->right->lines, width = reduced_cols(layout),
                  height = REDUCED_SUMS / width;
    const tw_range cols = take_part(&index, tw_ceil_div(n, width), width, n);
    const tw_range rows = take_part(&index, tw_ceil_div(m, height), height, m);
    const int64_t corner = rows.first * layout->sums_pitch + cols.first * layout->word;
    const tw_rows total = {partials_of(whole, 0, index) + corner, layout->sums_pitch};
    for (int slice = 1; slice < layout->blueprint.split; slice++) {
        const tw_rows part = {partials_of(whole, slice, index) + corner, total.pitch};
        tw_best_isa()->elementwise->operate(TW_OP_ADD, layout->kernel->sum,
                                            &(tw_operands){total, {total, part}, rows.count, cols.count});
    }
    finish(whole, index, rows, cols, total, workspace + TW_STAGE_AT);
}

tw_status tw_cpu_multiply(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                          void *scratch) {
    const product whole = {step, layout, bindings, scratch};
    TW_TRY(tw_run_tasks(layout->threads, layout->tasks, multiply_task, &whole));
    if (layout->blueprint.split == 1) return TW_OK;
    const int64_t width = reduced_cols(layout);
    const int64_t pieces =
        tw_ceil_div(layout->right->lines, width) * tw_ceil_div(layout->left->lines, REDUCED_SUMS / width);
    return tw_run_tasks(layout->threads, step->problem.batches * pieces, reduce_task, &whole);
}
