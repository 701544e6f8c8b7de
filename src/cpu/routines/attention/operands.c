/* The operands of attention's products, as the microkernel reads them. Keys are left lines, and rows lie side
 * by side in panels. So the scores come out turned, and a softmax needs no sum across a vector. */
#include "cpu/routines/attention/attention.h"

static int64_t size_of(const tw_head *head) { return TYPE_BYTES(head->call->kernel->left); }
static int64_t in_granules(const tw_head *head, int64_t depth) {
    return tw_round_up(depth, head->call->kernel->granule);
}
static int64_t in_vectors(const tw_head *head, int64_t lines) {
    return tw_round_up(lines, head->call->kernel->lanes);
}

/* ---- Left operands ---- */

/* Lines an odd number of cache lines apart fall evenly on the cache's sets. */
tw_rows tw_take_lines(tw_head *head, int64_t count, int64_t length) {
    const int64_t pitch = (tw_ceil_div(in_vectors(head, length) * size_of(head), 64) | 1) * 64;
    return (tw_rows){tw_take_room(head, tw_round_up(count, TW_KEY_GRAIN) * pitch), pitch};
}

void tw_stage_rows(const tw_head *head, int slot, tw_range rows, tw_rows to) {
    const int64_t width = tw_width_of(head->call, slot);
    const tw_plane plane = tw_dense(to, head->call->kernel->left);
    tw_read_rows(head, slot, rows, (tw_range){0, width}, plane);
    tw_pad(plane, rows.count, width, in_vectors(head, rows.count), in_vectors(head, width));
}

void tw_stage_keys(const tw_head *head, int slot, tw_range keys, tw_rows to) {
    const int64_t width = tw_width_of(head->call, slot);
    const tw_plane plane = tw_dense(to, head->call->kernel->left);
    tw_read_keys(head, slot, keys, plane);
    tw_pad(plane, keys.count, width, in_granules(head, keys.count), in_granules(head, width));
}

void tw_turn_keys(const tw_head *head, int slot, int64_t keys, tw_rows staged, tw_rows to) {
    const tw_type type = head->call->kernel->left;
    tw_copy_plane((tw_plane){to.data, size_of(head), to.pitch, type}, tw_dense(staged, type),
                  in_granules(head, keys), tw_width_of(head->call, slot));
}

/* ---- Right operands ---- */

tw_panels tw_take_panels(tw_head *head, int64_t lines, int64_t depth) {
    const int64_t nr = head->call->kernel->nr, pitch = nr * in_granules(head, depth) * size_of(head);
    return (tw_panels){tw_take_room(head, tw_ceil_div(lines, nr) * pitch), pitch};
}

void tw_pack_rows(const tw_head *head, int slot, int64_t rows, tw_rows staged, tw_panels to) {
    const int64_t nr = head->call->kernel->nr;
    const int64_t words = in_granules(head, tw_width_of(head->call, slot)) * size_of(head) / 4;
    for (int64_t left = in_vectors(head, rows); left > 0;
         left -= nr, staged.data += nr * staged.pitch, to.data += to.pitch)
        head->call->elementwise->transpose((tw_rows){to.data, 4 * nr}, staged, tw_min(left, nr), words, 4);
}

void tw_pack_columns(const tw_head *head, int slot, int64_t rows, tw_rows staged, tw_panels to) {
    const int64_t nr = head->call->kernel->nr, size = size_of(head);
    tw_move *move = size == 4 ? head->call->elementwise->copy : head->call->elementwise->interleave;
    for (int64_t left = in_vectors(head, tw_width_of(head->call, slot)); left > 0;
         left -= nr, staged.data += nr * size, to.data += to.pitch)
        move((tw_rows){to.data, 4 * nr}, staged, in_granules(head, rows), tw_min(left, nr), size);
}

/* ---- Products ---- */

void tw_multiply_panels(const tw_head *head, tw_rows left, tw_panels right, tw_rows sums, tw_extents extents,
                        bool accumulate) {
    const tw_microkernel *kernel = head->call->kernel;
    const int64_t mr = kernel->mr, nr = kernel->nr, cols = in_vectors(head, extents.cols);
    const int64_t rows = kernel->form == TW_FORM_MATRIX ? tw_round_up(extents.rows, mr) : extents.rows;
    tw_tile tile = {.left = {left.data, left.pitch, 4}, .right.step = 4 * nr, .pitch = sums.pitch};
    tile.depth = in_granules(head, extents.depth), tile.accumulate = accumulate, tile.ahead = head->ahead;
    for (int64_t i = 0; i < rows; i += mr, tile.left.data += mr * left.pitch) {
        tile.rows = tw_min(mr, rows - i), tile.right.data = right.data;
        for (int64_t j = 0; j < cols; j += nr, tile.right.data += right.pitch) {
            tile.cols = tw_min(nr, cols - j), tile.sums = sums.data + i * sums.pitch + 4 * j;
            kernel->multiply(&tile);
        }
    }
}
