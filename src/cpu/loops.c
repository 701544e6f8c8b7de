/* The loops round the microkernel. For one task:
 *
 *     for each kc of its slice of k
 *         pack kc x nc of the right operand           stays in L2
 *         for each strip of its mc left lines
 *             pack the strip
 *             for each mr lines of the strip          stay in L1
 *                 for each nr right lines: multiply   in registers
 *             in a long sum, at the end of a run: add it to the runs before
 *             after the last kc, finish the strip
 *
 * An operand that the microkernel can read well as it lies is not packed. Where there is room, the right one
 * stays packed for the thread's next task, so tasks can be short enough to even out unequal threads.
 * A gated product runs the loops twice, and keeps the gate's sums until it finishes B's. */
#include "cpu/block.h"
#include "cpu/patches.h"
#include "cpu/runs.h"

/* ---- Operands ---- */

static tw_lines as_it_lies(const tw_bound_operand *source, tw_range lines, tw_range depth, int64_t word) {
    const tw_operand *operand = source->operand;
    return (tw_lines){tw_element(source, lines.first, depth.first),
                      operand->across.axes[0].stride * operand->size, operand->along.axes[0].stride * word};
}

tw_lines tw_left_lines(const tw_block *block, tw_range rows, tw_range depth) {
    const tw_cpu_layout *layout = block->call->layout;
    if (!layout->blueprint.pack_left) return as_it_lies(&block->left, rows, depth, layout->word);
    char *to = block->workspace + layout->left_at;
    tw_pack(&block->left, rows, depth, &layout->left_packing, to, block->workspace + TW_STAGE_AT);
    return (tw_lines){to, layout->left_packing.pitch, layout->word};
}

static tw_lines right_lines(const tw_block *block, tw_range depth) {
    const tw_cpu_layout *layout = block->call->layout;
    if (!layout->blueprint.pack_right) return as_it_lies(&block->right, block->cols, depth, layout->word);
    const int64_t before =
        depth.first - block->slice.first + (block->is_gate && !layout->blueprint.swap ? layout->slice : 0);
    const int64_t earlier = layout->keeps_right ? before / layout->blueprint.kc : 0;
    char *to = block->workspace + layout->right_at + earlier * layout->right_bytes;
    if (!tw_is_kept(block))
        tw_pack(&block->right, block->cols, depth, &layout->right_packing, to,
                block->workspace + TW_STAGE_AT);
    return (tw_lines){to, layout->right_packing.pitch, layout->right_packing.width * layout->word};
}

/* ---- The loops ---- */

/* `tile` comes as the whole strip. A right operand that was not packed comes from afar, and each of its tiles
 * is used up before the next. */
static void multiply_strip(const tw_cpu_layout *layout, tw_tile *tile) {
    const tw_microkernel *kernel = layout->kernel;
    const bool across_first = layout->blueprint.pack_right;
    const char *left = tile->left.data, *right = tile->right.data;
    char *sums = tile->sums;
    const int64_t rows = tile->rows, cols = tile->cols;
    for (int64_t i = 0, j = 0; i < rows && j < cols;) {
        tile->left.data = left + i * tile->left.line, tile->right.data = right + j * tile->right.line;
        tile->sums = sums + i * tile->pitch + j * layout->word;
        tile->rows = tw_min(kernel->mr, rows - i), tile->cols = tw_min(kernel->nr, cols - j);
        kernel->multiply(tile);
        if (across_first) {
            if ((j += kernel->nr) >= cols) j = 0, i += kernel->mr;
        } else {
            if ((i += kernel->mr) >= rows) i = 0, j += kernel->nr;
        }
    }
}

/* If a run ends with the kc that starts at `p`, moves a strip's accumulators to its sums. */
static void take_run(const tw_block *block, tw_range rows, int64_t p, tw_rows sums, tw_rows accumulators) {
    const tw_cpu_step *step = block->call->step;
    const int64_t kc = block->call->layout->blueprint.kc, run = TW_LONGEST_RUN / kc * kc;
    const bool is_last = p + kc >= block->slice.count;
    if (step->body->round) {
        if (is_last) step->body->round(sums, accumulators, rows.count, block->cols.count);
    } else if (is_last || (p + kc) % run == 0) {
        tw_end_run(step->problem.sum_type, sums, accumulators, rows.count, block->cols.count, p < run);
    }
}

/* `next` is the block that is likely to follow, or NULL. */
static void multiply_block(const tw_block *block, const tw_block *next, tw_ahead *ahead) {
    const tw_cpu_layout *layout = block->call->layout;
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const tw_loop_body *body = block->call->step->body;
    const int granule = layout->kernel->granule;
    const bool finishes = !layout->sums_in_output && plan->split == 1 && !body->finish && !block->is_gate;
    /* Sums that are finished at once need room for only one strip. */
    const bool keeps_sums =
        !finishes || block->slice.count > plan->kc || layout->in_runs || block->call->step->problem.gate;
    tw_tile strip;
    strip.pitch = layout->in_runs ? layout->run_pitch : layout->sums_pitch, strip.ahead = ahead;
    for (int64_t p = 0; p == 0 || p < block->slice.count; p += plan->kc) {
        const tw_range depth = tw_part_of(block->slice, p, plan->kc);
        const tw_lines right = right_lines(block, depth);
        strip.depth = (depth.count + granule - 1) & -granule, strip.accumulate = p > 0;
        const bool is_last = p + plan->kc >= block->slice.count;
        for (int64_t i = 0; i < block->rows.count; i += plan->strip) {
            const tw_range rows = tw_part_of(block->rows, i, plan->strip);
            const int64_t work = rows.count * block->cols.count * (depth.count + 1);
            if (tw_must_stop(block->workspace, work, layout->kernel->enter)) return;
            char *sums = block->sums + (keeps_sums ? i * layout->sums_pitch : 0);
            char *accumulators = layout->in_runs ? block->workspace + layout->run_at + i * strip.pitch : sums;
            strip.right = right, strip.sums = accumulators, strip.rows = rows.count,
            strip.cols = block->cols.count;
            if (plan->prefetch) tw_look_ahead(block, next, rows, p, ahead);
            if (body->multiply) {
                body->multiply(block, rows, depth, &strip);
            } else {
                if (layout->kernel->form == TW_FORM_PATCHES)
                    tw_stage_patches(&block->left, rows, depth, block->workspace + layout->left_at, &strip);
                else
                    strip.left = tw_left_lines(block, rows, depth);
                multiply_strip(layout, &strip);
            }
            if (layout->in_runs)
                take_run(block, rows, p, (tw_rows){sums, layout->sums_pitch},
                         (tw_rows){accumulators, strip.pitch});
            if (finishes && is_last) tw_finish_sums(block, rows, sums);
        }
    }
    if (body->finish) body->finish(block);
}

/* ---- Tasks ---- */

/* Each of a task's batches has a turn for B, after one for any gate. */
static void enter_turn(tw_block *block, int64_t turn) {
    const tw_cpu_call *call = block->call;
    const bool is_gated = call->step->problem.gate;
    const tw_operand *sides[] = {call->layout->left, call->layout->right};
    block->batch = block->batches.first + (turn >> is_gated);
    block->is_gate = is_gated && turn % 2 == 0;
    if (block->is_gate) sides[!call->layout->blueprint.swap] = &call->step->operands[TW_GATE_OPERAND];
    block->left = tw_bind_operand(call->bindings, sides[0], block->batch, call->list);
    block->right = tw_bind_operand(call->bindings, sides[1], block->batch, call->list);
    block->sums = tw_place_of_sums(block) + (block->is_gate ? call->layout->gate_offset : 0);
}

static void enter_task(tw_block *block, const tw_cpu_call *call, int64_t index, char *workspace) {
    const tw_cpu_layout *layout = call->layout;
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const tw_range k = {0, call->k}, cols = {0, call->cols.lines};
    block->call = call, block->workspace = workspace;
    block->rows = tw_take_part(&index, call->rows.count, call->rows.size, call->rows.lines);
    block->column = call->first_task + index + 1;
    block->col_number = tw_take_part(&index, call->cols.count, 1, call->cols.count).first;
    block->cols = call->step->body->right_block
                      ? call->step->body->right_block(call, block->col_number)
                      : tw_part_of(cols, block->col_number * call->cols.size, call->cols.size);
    block->slice_number = tw_take_part(&index, plan->split, 1, plan->split).first;
    block->slice = tw_part_of(k, tw_min(block->slice_number * layout->slice, k.count), layout->slice);
    block->batches = tw_part_of(call->batches, index * plan->bc, plan->bc);
    enter_turn(block, 0);
}

void tw_loops_task(const void *context, int64_t index, char *workspace) {
    const tw_cpu_call *call = context;
    const tw_cpu_layout *layout = call->layout;
    const bool looks_on = layout->blueprint.prefetch && index + 1 < call->tasks;
    tw_workspace_head *head = (tw_workspace_head *)workspace;
    tw_ahead ahead; /* clearing all of it would show in a small product */
    ahead.cursor.at = 0, ahead.pace = 0;
    for (int i = 0; i < TW_REGIONS; i++) ahead.regions[i].rows = 0;
    tw_block blocks[2], following; /* this turn's and the next one's */
    enter_task(&blocks[0], call, index, workspace);
    if (looks_on) enter_task(&following, call, index + 1, workspace);
    const int64_t turns = blocks[0].batches.count * tw_cpu_turns(&call->step->problem);
    if (turns > 1) blocks[1] = blocks[0];
    if (layout->kernel->enter) layout->kernel->enter();
    for (int64_t i = 1; i < turns && !tw_must_stop(workspace, 1, layout->kernel->enter); i++) {
        enter_turn(&blocks[i % 2], i);
        multiply_block(&blocks[(i - 1) % 2], &blocks[i % 2], &ahead);
        if (layout->blueprint.swap) head->kept = blocks[0].column; /* B meets the A that its gate met */
    }
    multiply_block(&blocks[(turns - 1) % 2], looks_on ? &following : NULL, &ahead);
    if (layout->kernel->leave) layout->kernel->leave();
    head->kept = blocks[0].column;
}

/* Into at least about `parts` equal ones, each of whole units and at most `most` lines. */
static tw_parts even_cut(int64_t lines, int64_t parts, int64_t most, int64_t unit) {
    const int64_t even = tw_ceil_div(lines, tw_max(parts, tw_ceil_div(lines, most)));
    const int64_t size = tw_min(most, tw_round_up(even, unit));
    return (tw_parts){lines, size, tw_ceil_div(lines, size)};
}

/* An expert may have fewer rows than its layout was made for. Further tasks come from B's lines, so that no
 * weight is read twice, and leave it runs of memory that the hardware prefetches. */
void tw_cut_loops(tw_cpu_call *call, int64_t tasks) {
    const tw_cpu_blueprint *plan = &call->layout->blueprint;
    const tw_microkernel *kernel = call->layout->kernel;
    const tw_operand *b = &call->step->operands[TW_B];
    const int64_t run = b->reads_along_k ? 16 : TW_LONG_ROW;
    if (plan->swap) {
        call->cols = even_cut(call->m, 1, plan->nc, kernel->nr);
        call->rows =
            even_cut(b->lines, tw_ceil_div(tasks, call->cols.count), plan->mc, tw_round_up(run, plan->strip));
    } else {
        const int64_t unit = tw_reads_right_in_place(kernel) ? run : tw_round_up(run, kernel->nr);
        call->rows = even_cut(call->m, 1, plan->mc, kernel->mr);
        call->cols = even_cut(b->lines, tw_ceil_div(tasks, call->rows.count), plan->nc, unit);
    }
    call->tasks = call->rows.count * call->cols.count;
}

tw_status tw_run_loops(const tw_cpu_step *step, const tw_cpu_layout *layout, const tw_binding *bindings,
                       void *scratch) {
    tw_cpu_call call = tw_whole_call(step, layout, bindings);
    call.rows = (tw_parts){layout->left->lines, layout->blueprint.mc, layout->row_blocks};
    call.cols = (tw_parts){layout->right->lines, layout->blueprint.nc, layout->col_blocks};
    call.partials = scratch, call.tasks = layout->tasks;
    TW_TRY(tw_run_tasks(layout->threads, call.tasks, tw_loops_task, &call));
    return layout->blueprint.split > 1 ? tw_add_slices(&call) : TW_OK;
}
