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
 * An operand that the microkernel can read well as it lies is not packed. */
#include "core/types.h"
#include "cpu/depthwise.h"
#include "cpu/finish.h"
#include "cpu/pack.h"
#include "cpu/step.h"
#include "cpu/tasks.h"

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
    tw_range rows, cols;
    char *workspace, *sums;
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
    return (tw_source){operand, problem, whole->bindings, whole->step->moves, batch, data};
}

/* ---- Operands ---- */

static operand_block as_it_lies(const tw_source *source, tw_range lines, tw_range depth, int64_t word) {
    const tw_operand *operand = source->operand;
    const int64_t line = operand->across.axes[0].stride * operand->size;
    return (operand_block){
        {tw_element(source, lines.first, depth.first), line, operand->along.axes[0].stride * word}, line};
}

static operand_block packed(const block *at, const tw_source *source, tw_range lines, tw_range depth) {
    const tw_cpu_layout *layout = at->whole->layout;
    const bool is_left = source == &at->left;
    const tw_type type = is_left ? layout->kernel->left : layout->kernel->right;
    const int64_t size = (int64_t)tw_type_size(type);
    const tw_packing to = {
        .data = at->workspace + (is_left ? layout->left_at : layout->right_at),
        .type = type,
        .size = size,
        .word = layout->word,
        .pitch = is_left ? layout->left_pitch : layout->right_pitch,
        .width = is_left ? 0 : layout->width,
        .granule = tw_max(layout->kernel->granule, layout->word / size),
    };
    tw_pack(source, lines, depth, &to, at->workspace);
    if (to.width == 0) return (operand_block){{to.data, to.pitch, to.word}, to.pitch};
    return (operand_block){{to.data, to.word, to.width * to.word}, to.pitch};
}

/* The memory of a block of a matrix, for the microkernels to prefetch. */
static tw_region region_of(const tw_source *source, tw_range lines, tw_range depth) {
    const tw_operand *operand = source->operand;
    const bool along_k = operand->reads_along_k;
    const tw_axis *inner = along_k ? operand->along.axes : operand->across.axes;
    const tw_axis *outer = along_k ? operand->across.axes : operand->along.axes;
    if (!operand->is_matrix || inner->stride != 1 || lines.count <= 0 || depth.count <= 0)
        return (tw_region){0};
    const tw_region region = {tw_element(source, lines.first, depth.first), outer->stride * operand->size,
                              along_k ? lines.count : depth.count,
                              (along_k ? depth.count : lines.count) * operand->size};
    const int64_t span = (region.rows - 1) * region.pitch + region.bytes;
    const bool is_one_run = region.pitch >= 0 && region.pitch <= region.bytes && span <= 1 << 16;
    return is_one_run ? (tw_region){region.data, 0, 1, span} : region;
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
                whole->step->moves->transpose(turned, part, down.count, across.count, layout->word);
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

/* `next` is the block that follows, or NULL. */
static void multiply_block(const block *at, const block *next, tw_range slice) {
    const tw_cpu_layout *layout = at->whole->layout;
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const bool finishes = !layout->sums_in_output && plan->split == 1;
    const bool keeps_sums = !finishes || slice.count > plan->kc;
    const int64_t granule = layout->kernel->granule;
    tw_ahead ahead = {0};
    for (int64_t p = 0; p == 0 || p < slice.count; p += plan->kc) {
        const tw_range depth = part_of(slice, p, plan->kc);
        const bool is_last = p + plan->kc >= slice.count;
        const block *later = is_last ? next : at;
        const tw_range later_depth = part_of(slice, is_last ? 0 : p + plan->kc, plan->kc);
        const operand_block right = plan->pack_right ? packed(at, &at->right, at->cols, depth)
                                                     : as_it_lies(&at->right, at->cols, depth, layout->word);
        if (plan->prefetch && later && layout->kernel->form != TW_FORM_DOT)
            ahead.regions[1] = region_of(&later->right, later->cols, later_depth);
        for (int64_t i = 0; i < at->rows.count; i += plan->strip) {
            const tw_range rows = part_of(at->rows, i, plan->strip);

            if (plan->prefetch && i + plan->strip < at->rows.count)
                ahead.regions[0] =
                    region_of(&at->left, part_of(at->rows, i + plan->strip, plan->strip), depth);
            else if (plan->prefetch && later)
                ahead.regions[0] = region_of(&later->left, part_of(later->rows, 0, plan->strip), later_depth);
            if (ahead.cursor.at == 0) ahead.cursor = tw_next_run(&ahead);
            const tw_tile strip = {
                .right = right.lines,
                .sums = at->sums + (keeps_sums ? i * layout->sums_pitch : 0),
                .pitch = layout->sums_pitch,
                .rows = rows.count,
                .cols = at->cols.count,
                .depth = (depth.count + granule - 1) & -granule,
                .accumulate = p > 0,
                .ahead = &ahead,
            };
            if (at->whole->step->is_depthwise) {
                const tw_depthwise_strip part = {
                    &at->left,      rows,        depth,
                    at->cols.first, right.pitch, plan->pack_left ? at->workspace + layout->left_at : NULL};
                tw_multiply_depthwise(layout->kernel, &part, &strip);
            } else {
                multiply_strip(layout,
                               plan->pack_left ? packed(at, &at->left, rows, depth)
                                               : as_it_lies(&at->left, rows, depth, layout->word),
                               right.pitch, &strip);
            }
            if (is_last && finishes)
                finish(at->whole, at->left.batch, rows, at->cols, (tw_rows){strip.sums, strip.pitch},
                       at->workspace);
        }
    }
}

static void enter_batch(block *at, int64_t slice, int64_t batch) {
    const product *whole = at->whole;
    const tw_cpu_layout *layout = whole->layout;
    const int64_t corner = at->rows.first * layout->sums_pitch + at->cols.first * layout->word;
    at->left = source_of(whole, layout->left, batch), at->right = source_of(whole, layout->right, batch);
    at->sums = layout->sums_in_output        ? address_in(whole, TW_OUT, batch) + corner
               : layout->blueprint.split > 1 ? partials_of(whole, slice, batch) + corner
                                             : at->workspace + layout->sums_at;
}

/* Takes the fastest digit off `index`, and gives the part of `total` that it names. */
static tw_range take_part(int64_t *index, int64_t parts, int64_t size, int64_t total) {
    int64_t digit = 0;
    if (parts > 1) digit = *index % parts, *index /= parts;
    return (tw_range){digit * size, tw_max(0, tw_min(size, total - digit * size))};
}

static void multiply_task(const void *context, int64_t index, char *workspace) {
    const product *whole = context;
    const tw_cpu_layout *layout = whole->layout;
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const tw_problem *problem = &whole->step->problem;
    const tw_range cols = take_part(&index, layout->col_blocks, plan->nc, layout->right->lines);
    const tw_range rows = take_part(&index, layout->row_blocks, plan->mc, layout->left->lines);
    const int64_t number = take_part(&index, plan->split, 1, plan->split).first;
    const tw_range slice =
        part_of((tw_range){0, problem->k}, tw_min(number * layout->slice, problem->k), layout->slice);
    const tw_range batches = part_of((tw_range){0, problem->batches}, index * plan->bc, plan->bc);
    block blocks[2];
    for (int i = 0; i < 2; i++)
        blocks[i].whole = whole, blocks[i].rows = rows, blocks[i].cols = cols,
        blocks[i].workspace = workspace;
    if (layout->kernel->enter) layout->kernel->enter();
    enter_batch(&blocks[0], number, batches.first);
    for (int64_t i = 0; i < batches.count; i++) {
        block *next = i + 1 < batches.count ? &blocks[(i + 1) % 2] : NULL;
        if (next) enter_batch(next, number, batches.first + i + 1);
        multiply_block(&blocks[i % 2], next, slice);
    }
    if (layout->kernel->leave) layout->kernel->leave();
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
    for (int slice = 1; slice < layout->blueprint.split; slice++)
        whole->step->moves->add(total, (tw_rows){partials_of(whole, slice, index) + corner, total.pitch},
                                rows.count, cols.count, layout->kernel->sum);
    finish(whole, index, rows, cols, total, workspace);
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
