/* Which memory the microkernels are to prefetch. A region may be wrong or empty: that costs only time. */
#include "cpu/block.h"
#include "cpu/patches.h"

/* Rows that touch become one run, unless that would keep more urgent regions waiting. */
tw_region tw_region_at(const void *base, int64_t offset, int64_t pitch, int64_t rows, int64_t bytes) {
    const uintptr_t start = (uintptr_t)base + (uintptr_t)offset;
    const int64_t span = (rows - 1) * pitch + bytes;
    if (rows <= 0 || bytes <= 0) return (tw_region){0};
    return pitch >= 0 && pitch <= bytes && span <= 1 << 16 ? (tw_region){start, 0, 1, span}
                                                           : (tw_region){start, pitch, rows, bytes};
}

/* Of patches, it is the pixels under the last taps, which nothing has read yet. */
static tw_region operand_region(const tw_bound_operand *source, tw_range lines, tw_range depth) {
    const tw_operand *operand = source->operand;
    const bool along_k = operand->reads_along_k;
    const tw_walk *inner = tw_inner(operand), *outer = tw_outer(operand);
    const tw_range rows = along_k ? lines : depth, cols = along_k ? depth : lines;
    if (operand->has_short_runs) return tw_patches_region(source, lines, depth);
    if (operand->is_quantized || operand->is_listed || inner->axes[0].stride != 1 || depth.count == 0)
        return (tw_region){0};
    const int64_t size = operand->size, down = outer->axes[0].stride;
    if (operand->is_matrix)
        return tw_region_at(source->data, (operand->origin + rows.first * down + cols.first) * size,
                            down * size, rows.count, cols.count * size);
    const int64_t last = cols.first + cols.count - 1,
                  count = tw_min(cols.count, last % inner->axes[0].extent + 1);
    const int64_t offset = operand->origin + tw_run_at(outer, rows.first, 1).offset +
                           tw_run_at(inner, last + 1 - count, 1).offset;
    return tw_region_at(source->data, offset * size, down * size, rows.count, count * size);
}

/* Of an output, or an epilogue's input. */
static tw_region output_region(const tw_block *block, int slot, tw_range rows) {
    const tw_problem *problem = &block->call->step->problem;
    const tw_view *view = &problem->views[slot];
    const bool swap = block->call->layout->blueprint.swap;
    const tw_range m = swap ? block->cols : rows, n = swap ? rows : block->cols;
    const int64_t size = TYPE_BYTES(view->type), down = tw_offset(1, TW_AXES, problem->m_axes, view->row);
    const int64_t offset =
        (tw_offset(m.first, TW_AXES, problem->m_axes, view->row) + n.first * view->col[0]) * size;
    const char *batch = tw_batch_address(problem, block->call->bindings, slot, block->batch);
    if (view->col[0] == 1) return tw_region_at(batch, offset, down * size, m.count, n.count * size);
    return down == 1 ? tw_region_at(batch, offset, view->col[0] * size, n.count, m.count * size)
                     : (tw_region){0};
}

/* Spreads what is wanted over all the time there is. A burst would fill the queue of misses, and the
 * microkernel's own loads from L2 would wait behind it. */
static int pace_of(const tw_block *block, tw_range rows, tw_range depth, const tw_ahead *ahead) {
    const tw_microkernel *kernel = block->call->layout->kernel;
    const int64_t pauses = tw_ceil_div(rows.count, kernel->mr) * tw_ceil_div(block->cols.count, kernel->nr) *
                           tw_ceil_div(depth.count, (int64_t)kernel->granule * TW_PAUSE_WORDS);
    const int64_t strips = tw_ceil_div(block->rows.first + block->rows.count - rows.first, rows.count);
    int64_t lines = 0;
    for (int i = 0; i < TW_REGIONS; i++) {
        const tw_region *region = &ahead->regions[i];
        if (region->rows)
            lines += region->rows * (region->bytes / 64 + 1) / (i == TW_NEXT_RIGHT ? strips : 1);
    }
    return (int)tw_min(lines / tw_max(pauses, 1) + 1, kernel->lanes);
}

void tw_look_ahead(const tw_block *block, const tw_block *next, tw_range rows, int64_t p, tw_ahead *ahead) {
    const tw_cpu_step *step = block->call->step;
    const tw_cpu_layout *layout = block->call->layout;
    const tw_cpu_blueprint *plan = &layout->blueprint;
    const bool is_outer = layout->kernel->form == TW_FORM_OUTER;
    /* The next pass over the rows is deeper in this block, or else the next block's first. */
    const bool is_last = p + plan->kc >= block->slice.count;
    const tw_block *later = is_last ? next : block;
    const tw_range later_depth =
        later ? tw_part_of(later->slice, is_last ? 0 : p + plan->kc, plan->kc) : block->slice;
    /* The next strip is further down, or else that pass's first. */
    const int64_t done = rows.first + rows.count - block->rows.first;
    const bool moves_down = done < block->rows.count;
    const tw_block *beside = moves_down ? block : later;
    if (beside) {
        const tw_range lines = tw_part_of(beside->rows, moves_down ? done : 0, plan->strip);
        const tw_range depth = moves_down ? tw_part_of(block->slice, p, plan->kc) : later_depth;
        ahead->regions[TW_NEXT_LEFT] = step->body->left_region ? step->body->left_region(beside, lines, depth)
                                       : layout->kernel->form == TW_FORM_PATCHES
                                           ? tw_patches_region(&beside->left, lines, depth)
                                           : operand_region(&beside->left, lines, depth);
    }
    const bool will_be_kept =
        later && layout->keeps_right && later->column == block->column &&
        ((is_last && later->right.operand == block->right.operand) || tw_is_kept(block));
    if (later && !will_be_kept && rows.first == block->rows.first)
        ahead->regions[TW_NEXT_RIGHT] = operand_region(&later->right, later->cols, later_depth);
    const bool stores =
        plan->split == 1 && !step->body->finish && !block->is_gate && !tw_lists_rows(&step->problem);
    if (stores && (layout->sums_in_output ? p == 0 : is_last)) {
        if (step->largest_input)
            ahead->regions[TW_NEXT_INPUT] = output_region(block, step->largest_input, rows);
        /* An outer product asks for its own sums as it starts. */
        if (!is_outer || !layout->sums_in_output)
            ahead->regions[TW_NEXT_OUTPUT] = output_region(block, TW_OUT, rows);
    }
    if (is_outer) ahead->pace = pace_of(block, rows, tw_part_of(block->slice, p, plan->kc), ahead);
    if (ahead->cursor.at == 0) ahead->cursor = tw_next_run(ahead);
}
