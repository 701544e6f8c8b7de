/* Where sums are kept, and their way from there to the outputs. */
#include "cpu/block.h"

enum { TURNED_SIDE = 64, ADDED_SUMS = 1024 }; /* what is transposed at once, and added by one task */

static char *partials_of(const tw_block *block, int64_t slice) {
    const tw_problem *problem = &block->call->step->problem;
    const tw_cpu_layout *layout = block->call->layout;
    const int64_t row = (slice * problem->batches + block->batch) * layout->left->lines + block->rows.first;
    return block->call->partials + row * layout->sums_pitch + block->cols.first * layout->sum_size;
}

char *tw_place_of_sums(const tw_block *block) {
    const tw_cpu_call *call = block->call;
    const tw_cpu_layout *layout = call->layout;
    if (layout->blueprint.split > 1) return partials_of(block, block->slice_number);
    if (!layout->sums_in_output) return block->workspace + layout->sums_at;
    return tw_batch_address(&call->step->problem, call->bindings, TW_OUT, block->batch) +
           block->rows.first * layout->sums_pitch + block->cols.first * layout->sum_size;
}

/* Transposes a piece into one of the stage's two halves. */
static char *turned(const tw_block *block, int half, char *sums, int64_t rows, int64_t cols) {
    const tw_cpu_layout *layout = block->call->layout;
    const tw_rows to = {block->workspace + TW_STAGE_AT + half * TW_STAGE_BYTES / 2,
                        TURNED_SIDE * layout->sum_size};
    tw_best_isa()->elementwise->transpose(to, (tw_rows){sums, layout->sums_pitch}, rows, cols,
                                          layout->sum_size);
    return to.data;
}

void tw_finish_sums(const tw_block *block, tw_range rows, char *sums) {
    const tw_cpu_call *call = block->call;
    const tw_cpu_layout *layout = call->layout;
    const tw_problem *problem = &call->step->problem;
    const bool turns = layout->transposes_sums, swap = layout->blueprint.swap;
    const int64_t height = turns ? TURNED_SIDE : rows.count, width = turns ? TURNED_SIDE : block->cols.count;
    for (int64_t i = 0; i < rows.count; i += height)
        for (int64_t j = 0; j < block->cols.count; j += width) {
            const tw_range down = tw_part_of(rows, i, height), across = tw_part_of(block->cols, j, width);
            const tw_range m = swap ? across : down, n = swap ? down : across;
            char *own = sums + i * layout->sums_pitch + j * layout->sum_size;
            char *gate = problem->gate ? own + layout->gate_offset : NULL;
            if (turns) own = turned(block, 0, own, down.count, across.count);
            if (turns && gate) gate = turned(block, 1, gate, down.count, across.count);
            tw_area area = {block->batch, m.first,       n.first,          m.count,
                            n.count,      swap != turns, .gate_sums = gate};
            if (tw_lists_rows(problem)) area.list = call->list + m.first, area.row = 0;
            tw_cpu_finish(problem, call->bindings, area, own,
                          turns ? TURNED_SIDE : layout->sums_pitch / layout->sum_size);
        }
}

/* A task's sums are a run of the output, where that can be. */
static int64_t added_cols(const tw_cpu_layout *layout) {
    return tw_min(layout->right->lines,
                  layout->transposes_sums ? tw_max(16, ADDED_SUMS / layout->left->lines) : ADDED_SUMS);
}

/* Into the first slice. */
static void add_slices(const tw_block *block, int64_t offset) {
    const tw_cpu_layout *layout = block->call->layout;
    const tw_rows total = {partials_of(block, 0) + offset, layout->sums_pitch};
    for (int slice = 1; slice < layout->blueprint.split; slice++) {
        const tw_rows part = {partials_of(block, slice) + offset, total.pitch};
        const tw_operands operands = {total, {total, part}, block->rows.count, block->cols.count};
        tw_best_isa()->elementwise->operate(TW_OP_ADD, block->call->step->problem.sum_type, &operands);
    }
}

static void add_task(const void *context, int64_t index, char *workspace) {
    tw_block block = {.call = context, .workspace = workspace};
    const tw_cpu_layout *layout = block.call->layout;
    const int64_t m = layout->left->lines, n = layout->right->lines;
    const int64_t width = added_cols(layout), height = ADDED_SUMS / width;
    block.cols = tw_take_part(&index, tw_ceil_div(n, width), width, n);
    block.rows = tw_take_part(&index, tw_ceil_div(m, height), height, m);
    block.batch = index;
    add_slices(&block, 0);
    if (block.call->step->problem.gate) add_slices(&block, layout->gate_offset);
    tw_finish_sums(&block, block.rows, partials_of(&block, 0));
}

tw_status tw_add_slices(const tw_cpu_call *call) {
    const tw_cpu_layout *layout = call->layout;
    const int64_t width = added_cols(layout);
    const int64_t pieces =
        tw_ceil_div(layout->right->lines, width) * tw_ceil_div(layout->left->lines, ADDED_SUMS / width);
    return tw_run_tasks(layout->threads, call->step->problem.batches * pieces, add_task, call);
}
