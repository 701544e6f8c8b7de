#include "cpu/ahead.h"

#include "expr/expr.h"

/* Rows that touch become one run, unless that would keep more urgent regions waiting. */
static tw_region region_at(const void *base, int64_t offset, int64_t pitch, int64_t rows, int64_t bytes) {
    const uintptr_t start = (uintptr_t)base + (uintptr_t)offset;
    const int64_t span = (rows - 1) * pitch + bytes;
    if (rows <= 0 || bytes <= 0) return (tw_region){0};
    return pitch >= 0 && pitch <= bytes && span <= 1 << 16 ? (tw_region){start, 0, 1, span}
                                                           : (tw_region){start, pitch, rows, bytes};
}

tw_region tw_operand_region(const tw_source *source, tw_range lines, tw_range depth) {
    const tw_operand *operand = source->operand;
    const bool along_k = operand->reads_along_k;
    const tw_walk *inner = along_k ? &operand->along : &operand->across,
                  *outer = along_k ? &operand->across : &operand->along;
    const tw_range rows = along_k ? lines : depth, cols = along_k ? depth : lines;
    if (operand->is_quantized || inner->axes[0].stride != 1 || depth.count == 0) return (tw_region){0};
    const int64_t size = operand->size, down = outer->axes[0].stride;
    if (operand->is_matrix)
        return region_at(source->data, (operand->origin + rows.first * down + cols.first) * size, down * size,
                         rows.count, cols.count * size);
    const int64_t last = cols.first + cols.count - 1,
                  count = tw_min(cols.count, last % inner->axes[0].extent + 1);
    const int64_t offset = operand->origin + tw_run_at(outer, rows.first, 1).offset +
                           tw_run_at(inner, last + 1 - count, 1).offset;
    return region_at(source->data, offset * size, down * size, rows.count, count * size);
}

tw_region tw_channels_region(const tw_source *source, tw_range lines, tw_range depth, tw_range channels) {
    const tw_operand *image = source->operand;
    const int64_t offset = image->origin + tw_run_at(&image->across, lines.first, 1).offset +
                           tw_run_at(&image->along, depth.first + depth.count - 1, 1).offset + channels.first;
    return region_at(source->data, offset * image->size, image->across.axes[0].stride * image->size,
                     lines.count, channels.count * image->size);
}

tw_region tw_output_region(const tw_problem *problem, const tw_binding *bindings, int slot, tw_block block) {
    const tw_view *view = &problem->views[slot];
    const tw_address address = bindings[slot].address;
    const int64_t size = (int64_t)tw_type_size(view->type),
                  down = tw_offset(1, TW_AXES, problem->m_axes, view->row);
    const int64_t offset = tw_offset(block.batch, TW_BATCH_AXES, problem->batch_axes, view->batch) +
                           tw_offset(block.row, TW_AXES, problem->m_axes, view->row) +
                           block.col * view->col[0];
    if (view->col[0] == 1)
        return region_at(address.buffer, address.offset + offset * size, down * size, block.rows,
                         block.cols * size);
    if (down != 1) return (tw_region){0};
    return region_at(address.buffer, address.offset + offset * size, view->col[0] * size, block.cols,
                     block.rows * size);
}

int tw_largest_input(const tw_problem *problem) {
    const uint64_t read = tw_expr_slots(problem, problem->exprs[TW_OUT]);
    for (int slot = TW_FIRST_INPUT; slot < problem->view_count; slot++) {
        const tw_view *view = &problem->views[slot];
        if (read >> slot & 1 && view->col[0] != 0 && tw_offset(1, TW_AXES, problem->m_axes, view->row) != 0)
            return slot;
    }
    return 0;
}
