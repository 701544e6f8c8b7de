/* Sequences, heads and pages: where attention's rows and keys lie. */
#include <string.h>

#include "cpu/routines/attention/attention.h"

static const float zero;
const tw_plane tw_zero_plane = {(char *)&zero, 0, 0, TW_F32};

static char *element_of(const tw_attending *call, int slot, int64_t index) {
    const tw_address *address = &call->bindings[slot].address;
    return (char *)address->buffer + (address->offset + index * TYPE_BYTES(call->problem->views[slot].type));
}

/* ---- Sequences ---- */

static bool has(const tw_attending *call, int slot) { return call->problem->views[slot].type != TW_NONE; }

static i32 entry_of(const tw_attending *call, int slot, int64_t batch, int64_t col) {
    const tw_view *view = &call->problem->views[slot];
    return *(const i32 *)element_of(call, slot, batch * view->batch[1] + col * view->col[0]);
}

static int starts_of(int side) { return side == SLOT_Q ? SLOT_Q_STARTS : SLOT_K_STARTS; }

static i32 capacity_of(const tw_attending *call, int side) {
    return side == SLOT_Q ? call->problem->attention.queries : call->problem->attention.keys;
}

sequence tw_sequence_of(const tw_attending *call, int side, int64_t batch) {
    const int starts = starts_of(side), lengths = side == SLOT_Q ? SLOT_Q_LENGTHS : SLOT_K_LENGTHS;
    sequence found = whole_sequence(capacity_of(call, side));
    if (has(call, starts))
        found = packed_sequence(found.room, entry_of(call, starts, batch, 0),
                                entry_of(call, starts, batch + 1, 0), batch == 0,
                                batch + 1 == call->problem->attention.batches);
    return has(call, lengths) ? with_length(found, entry_of(call, lengths, batch, 0)) : found;
}

tw_head tw_head_of(const tw_attending *call, int64_t batch, int64_t kv_head, char *workspace) {
    return (tw_head){call,
                     batch,
                     kv_head,
                     tw_sequence_of(call, SLOT_Q, batch),
                     tw_sequence_of(call, SLOT_K, batch),
                     workspace,
                     workspace + TW_STAGE_AT,
                     workspace + TW_WORKSPACE_BYTES - TW_ARENA_BYTES};
}

static int64_t lines_in(const tw_attending *call, int side, int64_t positions) {
    return side == SLOT_Q ? positions * call->group : positions;
}

/* A packed sequence has one piece more than the multiples of their size that it passes, which is enough. */
tw_cut tw_cut_side(const tw_attending *call, int side, int64_t size) {
    const int64_t lines = lines_in(call, side, capacity_of(call, side));
    const int64_t batches = call->problem->attention.batches;
    return (tw_cut){side, size,
                    has(call, starts_of(side)) ? lines / size + batches : tw_ceil_div(lines, size) * batches};
}

static int64_t first_piece(const tw_attending *call, const tw_cut *cut, int64_t batch) {
    return lines_in(call, cut->side, tw_sequence_of(call, cut->side, batch).start) / cut->size + batch;
}

int64_t tw_find_piece(const tw_attending *call, const tw_cut *cut, int64_t piece, tw_range *part) {
    int64_t batch = 0, end = call->problem->attention.batches;
    if (has(call, starts_of(cut->side))) {
        while (batch + 1 < end) {
            const int64_t middle = (batch + end) / 2;
            *(first_piece(call, cut, middle) <= piece ? &batch : &end) = middle;
        }
        piece -= first_piece(call, cut, batch);
    } else {
        const int64_t each = cut->count / end;
        batch = piece / each, piece %= each;
    }
    const tw_range room = {0, lines_in(call, cut->side, tw_sequence_of(call, cut->side, batch).room)};
    *part = tw_piece_at(room, piece * cut->size, cut->size);
    return batch;
}

/* ---- Planes ---- */

static tw_plane plane_of(const tw_attending *call, int slot, int64_t batch, int64_t head, int64_t position) {
    const tw_view *view = &call->problem->views[slot];
    const int64_t size = TYPE_BYTES(view->type);
    return (tw_plane){
        element_of(call, slot, batch * view->batch[1] + head * view->batch[0] + position * view->row[0]),
        view->row[0] * size,
        tw_width_of(call, slot) > 1 || slot >= ATTENTION_SLOTS ? view->col[0] * size : size, view->type};
}

tw_plane tw_query_plane(const tw_head *head, int slot, int64_t member, int64_t query) {
    return plane_of(head->call, slot, head->batch, head->kv_head * head->call->group + member,
                    head->queries.start + query);
}

tw_plane tw_key_plane(const tw_head *head, int slot, tw_range *keys) {
    const tw_attending *call = head->call;
    if (!has(call, SLOT_PAGES))
        return plane_of(call, slot, head->batch, head->kv_head, head->keys.start + keys->first);
    const attention_shape *shape = &call->problem->attention;
    const i32 first = (i32)keys->first;
    const i32 page = entry_of(call, SLOT_PAGES, head->batch, first / shape->page_size);
    keys->count = tw_min(keys->count, shape->page_size - first % shape->page_size);
    return page < 0 || page >= shape->pages
               ? tw_zero_plane
               : plane_of(call, slot, page, head->kv_head, first % shape->page_size);
}

/* ---- Copies ---- */

/* The rows of one head are evenly spaced, and so are those of one query. It takes the fewer planes. */
static void move_rows(const tw_head *head, int slot, tw_range rows, tw_range cols, tw_plane own,
                      bool writes) {
    const int64_t group = head->call->group, end = tw_end_of(rows);
    const bool by_head = rows.count >= group * group;
    for (int64_t row = rows.first; row < (by_head ? rows.first + group : end);) {
        const int64_t member = row % group;
        const int64_t count = by_head ? tw_ceil_div(end - row, group) : tw_min(group - member, end - row);
        tw_plane theirs = tw_query_plane(head, slot, member, row / group), ours = own;
        theirs.data += cols.first * theirs.step, ours.data += (row - rows.first) * own.pitch;
        if (by_head)
            ours.pitch *= group;
        else
            theirs.pitch = head->call->problem->views[slot].batch[0] * TYPE_BYTES(theirs.type);
        tw_copy_plane(writes ? theirs : ours, writes ? ours : theirs, count, cols.count);
        row += by_head ? 1 : count;
    }
}

void tw_read_rows(const tw_head *head, int slot, tw_range rows, tw_range cols, tw_plane to) {
    move_rows(head, slot, rows, cols, to, false);
}

void tw_write_rows(const tw_head *head, int slot, tw_range rows, tw_plane from) {
    if (has(head->call, slot))
        move_rows(head, slot, rows, (tw_range){0, tw_width_of(head->call, slot)}, from, true);
}

void tw_read_keys(const tw_head *head, int slot, tw_range keys, tw_plane to) {
    for (tw_range run = keys; run.count > 0; run = tw_between(tw_end_of(run), tw_end_of(keys))) {
        const tw_plane from = tw_key_plane(head, slot, &run);
        tw_copy_plane(to, from, run.count, tw_width_of(head->call, slot));
        to.data += run.count * to.pitch;
    }
}

void tw_write_keys(const tw_head *head, int slot, tw_range keys, tw_plane from) {
    if (keys.count == 0) return;
    const tw_plane to = tw_key_plane(head, slot, &keys);
    tw_copy_plane(to, from, keys.count, tw_width_of(head->call, slot));
}

void tw_pad(tw_plane plane, int64_t rows, int64_t cols, int64_t height, int64_t width) {
    for (int64_t i = 0; i < rows && cols < width; i++)
        memset(plane.data + i * plane.pitch + cols * plane.step, 0, (size_t)((width - cols) * plane.step));
    if (rows < height) memset(plane.data + rows * plane.pitch, 0, (size_t)((height - rows) * plane.pitch));
}

/* ---- What to prefetch ---- */

static tw_region region_of(const char *data, int64_t pitch, int64_t count, int64_t bytes) {
    return pitch == bytes ? (tw_region){(uintptr_t)data, 0, 1, count * bytes}
                          : (tw_region){(uintptr_t)data, pitch, count, bytes};
}

tw_region tw_region_of_keys(const tw_head *head, int slot, tw_range keys) {
    if (keys.count == 0) return (tw_region){0};
    const tw_plane plane = tw_key_plane(head, slot, &keys);
    if (plane.step != TYPE_BYTES(plane.type)) return (tw_region){0};
    return region_of(plane.data, plane.pitch, keys.count, tw_width_of(head->call, slot) * plane.step);
}

tw_region tw_region_of_rows(const tw_head *head, int slot, tw_range rows) {
    if (rows.count == 0) return (tw_region){0};
    const int64_t group = head->call->group, queries = tw_ceil_div(rows.count, group);
    const tw_plane plane = tw_query_plane(head, slot, 0, rows.first / group);
    const int64_t bytes = tw_width_of(head->call, slot) * plane.step;
    const int64_t head_pitch = head->call->problem->views[slot].batch[0] * plane.step;
    if (plane.step != TYPE_BYTES(plane.type)) return (tw_region){0};
    if (group == 1 || head_pitch == bytes) return region_of(plane.data, plane.pitch, queries, group * bytes);
    return plane.pitch == bytes ? region_of(plane.data, head_pitch, group, queries * bytes) : (tw_region){0};
}

tw_ahead tw_ahead_of(tw_region first, tw_region second, tw_region third, tw_region fourth) {
    tw_ahead ahead = {.regions = {first, second, third, fourth}, .pace = 4};
    ahead.cursor = tw_next_run(&ahead);
    return ahead;
}

tw_ahead tw_ahead_of_keys(const tw_head *head, tw_range keys) {
    return tw_ahead_of(tw_region_of_keys(head, SLOT_V, keys), tw_region_of_keys(head, SLOT_K, keys),
                       (tw_region){0}, (tw_region){0});
}
