#include "cpu/nodes.h"

tw_plane tw_fetch(const tw_patch *patch, const tw_plane *from, tw_type type, void *room) {
    const tw_plane to = tw_in_room(patch, room, type, from->pitch, from->step);
    const int64_t lines = from->pitch ? patch->lines : 1;
    if (from->step)
        tw_copy_plane(to, *from, lines, patch->length);
    else
        tw_copy_plane((tw_plane){room, 0, TYPE_BYTES(type), type},
                      (tw_plane){from->data, 0, from->pitch, from->type}, 1, lines);
    return to;
}

tw_plane tw_count(const tw_patch *patch, int64_t first, int64_t down, int64_t along, void *room) {
    const tw_plane to = tw_in_room(patch, room, TW_I64, down, along);
    const int64_t lines = down ? patch->lines : 1, length = along ? patch->length : 1;
    for (int64_t i = 0; i < lines; i++) {
        int64_t *indices = (int64_t *)(to.data + i * to.pitch);
        for (int64_t j = 0; j < length; j++) indices[j] = first + i * down + j * along;
    }
    return to;
}

/* For the loops that cannot repeat an argument: it is written out in full, a piece at a time. */
static __attribute__((noinline)) void operate_spread(const tw_patch *patch, const tw_node *node,
                                                     const tw_plane *values, const tw_operands *whole) {
    enum { MOST = 512 };
    _Alignas(64) char spread[3][MOST * 8];
    const int arity = tw_op_arity(node->op);
    const int64_t width = tw_min(whole->cols, MOST), height = MOST / width;
    for (int64_t i = 0; i < whole->rows; i += height)
        for (int64_t j = 0; j < whole->cols; j += width) {
            tw_operands part = {
                {whole->to.data + i * whole->to.pitch + j * TYPE_BYTES(node->type), whole->to.pitch},
                .rows = tw_min(height, whole->rows - i),
                .cols = tw_min(width, whole->cols - j)};
            for (int a = 0; a < arity; a++) {
                const tw_type type = values[node->arguments[a]].type;
                const int64_t size = TYPE_BYTES(type), pitch = whole->from[a].pitch;
                char *line = whole->from[a].data + i * pitch;
                if (!(whole->repeats >> a & 1)) {
                    part.from[a] = (tw_rows){line + j * size, pitch};
                    continue;
                }
                part.from[a] = (tw_rows){spread[a], pitch ? width * size : 0};
                if (j == 0 && (pitch || i == 0))
                    tw_copy_plane((tw_plane){spread[a], width * size, size, type},
                                  (tw_plane){line, pitch, 0, type}, pitch ? part.rows : 1, width);
            }
            patch->loops->operate(node->op, values[node->arguments[arity - 1]].type, &part);
        }
}

tw_plane tw_compute(const tw_patch *patch, const tw_node *node, const tw_plane *values, void *room,
                    const tw_plane *output) {
    if (node->op == TW_OP_CONVERT) return tw_fetch(patch, &values[node->arguments[0]], node->type, room);
    const int arity = tw_op_arity(node->op);
    bool down = false, along = false;
    for (int i = 0; i < arity; i++)
        down |= values[node->arguments[i]].pitch != 0, along |= values[node->arguments[i]].step != 0;
    tw_plane to = tw_in_room(patch, room, node->type, down, along);
    if (output && along && (down || patch->lines == 1) && output->type == to.type && output->step == to.step)
        to = *output;

    /* Values that vary only from line to line are one line, and so are lines that follow each other. */
    const int64_t lines = down ? patch->lines : 1;
    tw_operands operands = {{to.data, to.pitch}, .rows = along ? lines : 1, along ? patch->length : lines};
    bool is_one_line = to.pitch == to.step * patch->length;
    for (int i = 0; i < arity; i++) {
        const tw_plane *from = &values[node->arguments[i]];
        operands.from[i] = (tw_rows){from->data, along ? from->pitch : 0};
        operands.repeats |= (unsigned)(along ? !from->step : down && !from->pitch) << i;
        is_one_line &= from->pitch == from->step * patch->length;
    }
    if (is_one_line) operands.cols *= operands.rows, operands.rows = 1;
    const tw_type type = values[node->arguments[arity - 1]].type;
    if (!operands.repeats || tw_can_repeat(node->op, type))
        patch->loops->operate(node->op, type, &operands);
    else
        operate_spread(patch, node, values, &operands);
    return to;
}
