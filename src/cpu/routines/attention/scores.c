/* Attention's expressions: the mask on intervals, to find the keys that matter, and all three on tiles. */
#include "core/types.h"
#include "cpu/nodes.h"
#include "cpu/routines/attention/attention.h"
#include "expr/intervals.h"
#include "shared/codes.h"

static int64_t first_row(const tw_head *head) { return (int64_t)head->keys.length - head->queries.length; }

static bool varies_by_row(const tw_head *head, const tw_view *view) {
    return view->row[0] || (view->batch[0] && head->call->group > 1);
}

/* That of the group's first head. */
static int64_t coordinate_of(const tw_head *head, const tw_view *view) {
    return head->batch * view->batch[1] + head->kv_head * head->call->group * view->batch[0];
}

/* An input from one query and key on. */
static tw_plane input_at(const tw_head *head, int slot, int64_t member, int64_t query, int64_t key) {
    const tw_view *view = &head->call->problem->views[slot];
    if (view->is_scalar) return (tw_plane){(char *)&head->call->bindings[slot].bits, 0, 0, view->type};
    tw_plane plane = tw_query_plane(head, slot, member, query);
    plane.data += (head->keys.start + key) * plane.step;
    return plane;
}

/* ---- Intervals ---- */

FN interval hull_as(tw_type type, const char *data, int64_t step, int64_t count) {
    interval found = between(INT64_MAX, INT64_MIN);
    for (int64_t j = 0; j < count; j++)
        found = hull(found, exactly(decode_i64(type, load_code(type, (const u8 *)data + j * step, 0))));
    return found;
}

static interval hull_of_list(tw_type type, const char *data, int64_t step, int64_t count) {
    if (step == 0) count = 1;
    return type == TW_I32   ? hull_as(TW_I32, data, step, count)
           : type == TW_I64 ? hull_as(TW_I64, data, step, count)
                            : hull_as(type, data, step, count);
}

/* Of a mask's array. It stops once that is known to hide some keys and not others. */
static interval hull_of_bytes(tw_plane plane, int64_t rows, int64_t cols) {
    u8 low = UINT8_MAX, high = 0;
    for (int64_t i = 0; i < rows; i++) {
        const u8 *line = (const u8 *)plane.data + i * plane.pitch;
        for (int64_t j = 0; j < cols; j++)
            low = line[j] < low ? line[j] : low, high = line[j] > high ? line[j] : high;
        if (low == 0 && high > 0) return between(0, UINT8_MAX);
    }
    return between(low, high);
}

/* An array is looked through, if that costs much less than the scores would. */
static interval bound_input(const tw_head *head, int slot, tw_range queries, tw_range keys) {
    const tw_view *view = &head->call->problem->views[slot];
    const int64_t members = view->batch[0] ? head->call->group : 1;
    if (view->is_coordinate)
        return between(coordinate_of(head, view), coordinate_of(head, view) + members - 1);
    if (!tw_is_integer(view->type) || view->type == TW_U64) return any_integer();
    interval found = between(INT64_MAX, INT64_MIN);
    for (int64_t member = 0; member < members; member++) {
        const tw_plane x = input_at(head, slot, member, queries.first, keys.first);
        found = hull(found, !x.pitch  ? hull_of_list(x.type, x.data, x.step, keys.count)
                            : !x.step ? hull_of_list(x.type, x.data, x.pitch, queries.count)
                            : x.type == TW_U8 && x.step == 1 ? hull_of_bytes(x, queries.count, keys.count)
                                                             : any_integer());
    }
    return found;
}

static interval interval_of(tw_range range, int64_t shift) {
    return between(range.first + shift, tw_end_of(range) - 1 + shift);
}

static interval judge(const tw_head *head, tw_range queries, tw_range keys) {
    const tw_problem *problem = head->call->problem;
    const tw_expr mask = problem->exprs[MASK_EXPR];
    interval inputs[TW_MAX_SLOTS];
    for (int i = mask.first; i < mask.first + mask.count; i++) {
        const tw_node *node = &problem->nodes[i];
        if (node->op == TW_OP_INPUT) inputs[node->value] = bound_input(head, (int)node->value, queries, keys);
    }
    return tw_expr_interval(problem, mask, interval_of(queries, first_row(head)), interval_of(keys, 0),
                            inputs);
}

static tw_range extended(tw_range range, tw_range more) {
    return range.count ? tw_between(range.first, tw_end_of(more)) : more;
}

/* Halves the keys until the mask is sure of them, or they are few. */
static void look_at(const tw_head *head, tw_range queries, tw_range keys, tw_range doubtful,
                    tw_sight *found) {
    enum { LEAST_STEP = 16 };
    const int64_t step = tw_max(head->call->kernel->granule, LEAST_STEP);
    const bool is_known = tw_end_of(keys) <= doubtful.first || keys.first >= tw_end_of(doubtful);
    const interval seen = is_known ? exactly(1) : judge(head, queries, keys);
    if (!seen.high) return;
    if (!seen.low && keys.count > step) {
        const int64_t middle = keys.first + ((keys.count / 2 + step - 1) & -step);
        look_at(head, queries, tw_between(keys.first, middle), doubtful, found);
        look_at(head, queries, tw_between(middle, tw_end_of(keys)), doubtful, found);
        return;
    }
    /* Hidden keys between those that are seen are masked like any others. */
    if (found->keys.count && tw_end_of(found->keys) < keys.first)
        found->doubtful = extended(found->doubtful, tw_between(tw_end_of(found->keys), keys.first));
    if (!seen.low) found->doubtful = extended(found->doubtful, keys);
    found->keys = extended(found->keys, keys);
}

tw_sight tw_look(const tw_head *head, tw_range rows, tw_sight known) {
    if (known.doubtful.count == 0) return known;
    tw_sight found = {0};
    const int64_t group = head->call->group;
    look_at(head, tw_between(rows.first / group, tw_ceil_div(tw_end_of(rows), group)), known.keys,
            known.doubtful, &found);
    return found;
}

tw_sight tw_next_sight(const tw_head *head, tw_range rows, tw_range *keys, int64_t size) {
    const bool has_mask = head->call->problem->exprs[MASK_EXPR].count;
    tw_sight found = {0};
    while (keys->count > 0 && found.keys.count == 0) {
        const tw_range block = tw_piece_at(*keys, keys->first, size);
        found = tw_look(head, rows, (tw_sight){block, has_mask ? block : (tw_range){0}});
        *keys = tw_between(tw_end_of(block), tw_end_of(*keys));
    }
    return found;
}

/* ---- Tiles ---- */

/* The softmax takes the scale into its own multiplication, if that keeps the scores' order and range. */
float tw_unit_of_scores(const tw_problem *problem) {
    const float scale = problem->attention.scale;
    return !problem->exprs[SCORE_EXPR].count && scale > 0x1p-64f && scale < 0x1p64f ? scale : 1;
}

/* A patch of a tile. Each node has a room in the arena, and the room after the last is for staging. */
typedef struct evaluation {
    const tw_head *head;
    bool is_across;
    tw_range rows, keys;
    tw_patch patch;
    int64_t room_bytes;
    tw_plane scores;
    tw_plane values[TW_MAX_NODES];
} evaluation;

static char *room_of(const evaluation *e, int node) { return e->head->arena + node * e->room_bytes; }

/* From a plane whose lines are rows. */
static tw_plane oriented(const evaluation *e, tw_plane plane) {
    return e->is_across ? (tw_plane){plane.data, plane.step, plane.pitch, plane.type} : plane;
}

static tw_plane count_rows(const evaluation *e, int64_t first, int64_t by_query, int64_t by_head,
                           void *room) {
    const int64_t group = e->head->call->group;
    int64_t query = e->rows.first / group, member = e->rows.first % group, *values = room;
    for (int64_t i = 0; i < e->rows.count; i++) {
        values[i] = first + query * by_query + member * by_head;
        if (++member == group) member = 0, query++;
    }
    const bool varies = by_query ? values[0] != values[e->rows.count - 1] : by_head && group > 1;
    return oriented(e, (tw_plane){room, varies * (int64_t)sizeof *values, 0, TW_I64});
}

static tw_plane read_input(const evaluation *e, const tw_node *node, void *room) {
    const tw_head *head = e->head;
    const int slot = (int)node->value;
    const tw_view *view = &head->call->problem->views[slot];
    char *stage = room_of(e, head->call->problem->node_count);
    tw_plane from;
    if (view->is_coordinate) {
        from = count_rows(e, coordinate_of(head, view), 0, view->batch[0], stage);
    } else if (view->is_scalar || !varies_by_row(head, view)) {
        from = oriented(e, input_at(head, slot, 0, 0, e->keys.first));
    } else {
        const tw_range cols = {head->keys.start + e->keys.first, view->col[0] ? e->keys.count : 1};
        from = tw_dense((tw_rows){stage, cols.count * TYPE_BYTES(node->type)}, node->type);
        tw_read_rows(head, slot, e->rows, cols, from);
        if (!view->col[0]) from.step = 0;
        from = oriented(e, from);
    }
    return tw_fetch(&e->patch, &from, node->type, room);
}

static void multiply(const evaluation *e, tw_plane to, float factor) {
    const tw_operands operands = {{to.data, to.pitch},
                                  {{e->scores.data, e->scores.pitch}, {(char *)&factor}},
                                  e->patch.lines,
                                  e->patch.length,
                                  .repeats = 2};
    e->patch.loops->operate(TW_OP_MULTIPLY, TW_F32, &operands);
}

static tw_plane leaf_values(const evaluation *e, const tw_node *node, char *room) {
    switch (node->op) {
    case TW_OP_CONSTANT: return (tw_plane){(char *)&node->value, 0, 0, node->type};
    case TW_OP_ROW: return count_rows(e, first_row(e->head), 1, 0, room);
    case TW_OP_COL: return tw_count(&e->patch, e->keys.first, e->is_across, !e->is_across, room);
    case TW_OP_INPUT: return read_input(e, node, room);
    default:
        if (e->head->call->unit == 1) return tw_borrow(&e->patch, &e->scores, node->type, room);
        const tw_plane acc = tw_in_room(&e->patch, room, TW_F32, true, true);
        multiply(e, acc, e->head->call->unit);
        return acc;
    }
}

/* Its result is also written to `output`, unless that is NULL. */
static tw_plane evaluate(evaluation *e, int which, const tw_plane *output) {
    const tw_problem *problem = e->head->call->problem;
    const int first = problem->exprs[which].first, end = first + problem->exprs[which].count;
    tw_plane result = e->scores;
    for (int i = first; i < end; i++) {
        const tw_node *node = &problem->nodes[i];
        result = e->values[i] =
            node->op < TW_OP_CONVERT
                ? leaf_values(e, node, room_of(e, i))
                : tw_compute(&e->patch, node, e->values, room_of(e, i), i == end - 1 ? output : NULL);
    }
    if (output) tw_copy_plane(*output, result, e->patch.lines, e->patch.length);
    return result;
}

static void hide(const evaluation *e, tw_plane seen) {
    static const float hidden = -INFINITY;
    static const tw_node choice = {TW_OP_WHERE, TW_F32, {0, 1, 2}};
    const tw_plane values[] = {seen, e->scores, {(char *)&hidden, 0, 0, TW_F32}};
    tw_compute(&e->patch, &choice, values, NULL, &e->scores);
}

static void evaluate_patch(evaluation *e, const tw_scores *tile, bool is_doubtful) {
    const tw_attending *call = e->head->call;
    const int64_t row = e->rows.first - tile->rows.first, key = e->keys.first - tile->sight.keys.first;
    const int64_t at = e->is_across ? key * tile->pitch + row : row * tile->pitch + key;
    e->patch.lines = e->is_across ? e->keys.count : e->rows.count;
    e->patch.pitch = e->patch.length = e->is_across ? e->rows.count : e->keys.count;
    e->scores = tw_dense(tw_floats(tile->data + at, tile->pitch), TW_F32);
    if (call->unit != call->problem->attention.scale) multiply(e, e->scores, call->problem->attention.scale);
    const tw_plane seen = is_doubtful ? evaluate(e, MASK_EXPR, NULL) : tw_zero_plane;
    if (tile->slopes) {
        const tw_plane slopes = tw_dense(tw_floats(tile->slopes + at, tile->pitch), TW_F32);
        evaluate(e, SLOPE_EXPR, &slopes);
    }
    if (call->problem->exprs[SCORE_EXPR].count) evaluate(e, SCORE_EXPR, &e->scores);
    if (is_doubtful) hide(e, seen);
}

void tw_make_scores(const tw_head *head, const tw_scores *tile) {
    enum { LARGEST_PATCH = 1024, WORD = 8 };
    const tw_problem *problem = head->call->problem;
    const tw_range doubtful = tile->sight.doubtful;
    const bool changes_all = problem->exprs[SCORE_EXPR].count || head->call->unit != problem->attention.scale;
    const tw_range keys = changes_all ? tile->sight.keys : doubtful;
    if (keys.count == 0) return;
    evaluation e;
    e.head = head, e.is_across = tile->is_across, e.patch.loops = head->call->elementwise;
    e.room_bytes = tw_min(TW_ARENA_BYTES / 64 / (problem->node_count + 1) * 64, LARGEST_PATCH * WORD);
    const int64_t height = tw_min(tile->rows.count, e.room_bytes / WORD);
    const int64_t width = e.room_bytes / WORD / height;
    for (int64_t row = tile->rows.first; row < tw_end_of(tile->rows); row += height)
        for (int64_t key = keys.first; key < tw_end_of(keys); key += width) {
            e.rows = tw_piece_at(tile->rows, row, height), e.keys = tw_piece_at(keys, key, width);
            evaluate_patch(&e, tile, key < tw_end_of(doubtful) && tw_end_of(e.keys) > doubtful.first);
        }
}
