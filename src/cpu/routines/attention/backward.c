/* The backward pass. A task takes some rows and some keys of a key head:
 *
 *     for each band of rows
 *         pack q and d_out, both ways
 *         for each block of keys that the band may see
 *             for each strip of rows, and the keys that it may see
 *                 scores = k x q, and d_weights = v x d_out, which give the weights and d_scores
 *                 dv += weights x d_out, dk += d_scores x q, dq += k x d_scores
 *
 * One task does all of a head, if its dk and dv fit a workspace and there are heads enough for the threads.
 * Otherwise some tasks make dk and dv, and others dq, at the price of computing the scores twice. Every sum
 * has the same terms in the same order either way. */
#include <math.h>
#include <string.h>

#include "cpu/routines/attention/attention.h"
#include "cpu/runs.h"

enum { MOST_STRIPS = 4, KEY_SUMS_BYTES = 1664 << 10 };

typedef struct backward {
    const tw_attending *call;
    int64_t band;
    bool is_whole;
    tw_cut keys, bands; /* unless it is */
} backward;

/* Lines of sums. If they have more terms than a run, those of earlier runs are kept apart. */
typedef struct gradient {
    tw_rows sums, earlier;
    int64_t lines;
    bool has_earlier;
} gradient;

typedef struct strip {
    tw_range rows;
    tw_panels q, dy;                 /* whose lines are rows */
    tw_panels q_columns, dy_columns; /* whose lines are elements */
    float *lse, *deltas;
    gradient dq; /* turned */
} strip;

typedef struct task {
    tw_head head;
    tw_range keys;
    bool makes_dq, makes_dk;
    gradient dk, dv;
    strip strips[MOST_STRIPS];
    tw_range seen; /* the keys in the next three */
    tw_rows k, v, k_turned;
    tw_rows stage;
    float *wide[2]; /* a strip's rows, in f32 */
    float *scores, *d_weights, *slopes;
    char *weights, *d_scores, *panels;
    tw_ahead ahead;
} task;

/* ---- Long sums ---- */

static gradient take_gradient(tw_head *head, int64_t lines, int64_t length, int64_t terms) {
    const int64_t pitch = tw_round_up(length, TW_KEY_GRAIN);
    const int64_t floats = tw_round_up(lines, TW_KEY_GRAIN) * pitch;
    float *sums = tw_take_floats(head, floats);
    float *earlier = tw_take_floats(head, terms > TW_LONGEST_RUN / 2 ? floats : 0);
    return (gradient){tw_floats(sums, pitch), tw_floats(earlier, pitch), lines};
}

static void clear(gradient *g) {
    memset(g->sums.data, 0, (size_t)(g->lines * g->sums.pitch));
    g->has_earlier = false;
}

static void end_run(gradient *g) {
    tw_end_run(TW_F32, g->earlier, g->sums, g->lines, g->sums.pitch / 4, !g->has_earlier);
    g->has_earlier = true;
}

static tw_rows total_of(gradient *g) {
    if (g->has_earlier) end_run(g);
    return g->has_earlier ? g->earlier : g->sums;
}

/* ---- Strips ---- */

static void take_strip(task *t, strip *s) {
    tw_head *head = &t->head;
    const int64_t d = head->call->d, dv = head->call->dv;
    s->q = tw_take_panels(head, TW_STRIP, d), s->dy = tw_take_panels(head, TW_STRIP, dv);
    s->lse = tw_take_floats(head, TW_STRIP), s->deltas = tw_take_floats(head, TW_STRIP);
    if (t->makes_dk)
        s->q_columns = tw_take_panels(head, d, TW_STRIP), s->dy_columns = tw_take_panels(head, dv, TW_STRIP);
    if (t->makes_dq) s->dq = take_gradient(head, d, TW_STRIP, t->keys.count);
}

static void find_deltas(const task *t, const strip *s) {
    const tw_elementwise *loops = t->head.call->elementwise;
    const tw_range cols = {0, t->head.call->dv};
    const tw_rows y = tw_floats(t->wide[0], cols.count), dy = tw_floats(t->wide[1], cols.count);
    tw_total totals[TW_STRIP] = {{0}};
    tw_read_rows(&t->head, SLOT_Y, s->rows, cols, tw_dense(y, TW_F32));
    tw_read_rows(&t->head, SLOT_DY, s->rows, cols, tw_dense(dy, TW_F32));
    loops->operate(TW_OP_MULTIPLY, TW_F32, &(tw_operands){y, {y, dy}, 1, s->rows.count * cols.count});
    loops->reduce(TW_OP_SUM, TW_F32, &(tw_reduction){y, s->rows.count, cols.count, 0, cols.count, totals});
    for (int i = 0; i < TW_STRIP; i++) s->deltas[i] = (float)totals[i].real;
}

static void pack_strip(const task *t, const strip *s) {
    const tw_head *head = &t->head;
    tw_stage_rows(head, SLOT_Q, s->rows, t->stage);
    tw_pack_rows(head, SLOT_Q, s->rows.count, t->stage, s->q);
    if (t->makes_dk) tw_pack_columns(head, SLOT_Q, s->rows.count, t->stage, s->q_columns);
    tw_stage_rows(head, SLOT_DY, s->rows, t->stage);
    tw_pack_rows(head, SLOT_DY, s->rows.count, t->stage, s->dy);
    if (t->makes_dk) tw_pack_columns(head, SLOT_DY, s->rows.count, t->stage, s->dy_columns);
    for (int64_t i = s->rows.count; i < TW_STRIP; i++) s->lse[i] = -INFINITY;
    tw_read_rows(head, SLOT_LSE, s->rows, (tw_range){0, 1}, tw_dense(tw_floats(s->lse, 1), TW_F32));
    find_deltas(t, s);
}

static void write_dq(const task *t, strip *s) {
    const int64_t d = t->head.call->d;
    t->head.call->elementwise->transpose(tw_floats(t->wide[0], d), total_of(&s->dq), d, s->rows.count, 4);
    tw_write_rows(&t->head, SLOT_DQ, s->rows, tw_dense(tw_floats(t->wide[0], d), TW_F32));
}

/* ---- The loops ---- */

static tw_rows from_line(tw_rows lines, int64_t first) {
    return (tw_rows){lines.data + first * lines.pitch, lines.pitch};
}

static void differentiate_tile(const task *t, const strip *s, tw_sight sight) {
    const tw_head *head = &t->head;
    const tw_attending *call = head->call;
    const tw_microkernel *kernel = call->kernel;
    const int64_t rows = s->rows.count, keys = sight.keys.count, skipped = sight.keys.first - t->seen.first;
    const int64_t size = TYPE_BYTES(kernel->left), depth = tw_round_up(keys, kernel->granule);
    tw_multiply_panels(head, from_line(t->k, skipped), s->q, tw_floats(t->scores, TW_STRIP),
                       (tw_extents){keys, rows, call->d}, false);
    tw_make_scores(head, &(tw_scores){t->scores, t->slopes, TW_STRIP, true, s->rows, sight});
    tw_multiply_panels(head, from_line(t->v, skipped), s->dy, tw_floats(t->d_weights, TW_STRIP),
                       (tw_extents){keys, rows, call->dv}, false);
    call->loops->differentiate(
        &(tw_differentiation){t->scores, t->d_weights, t->slopes, TW_STRIP, tw_round_up(rows, kernel->lanes),
                              keys, s->lse, s->deltas, call->unit, call->problem->attention.scale,
                              kernel->left, t->weights, t->d_scores, t->panels, kernel->nr, depth});
    if (t->makes_dk) {
        const int64_t line = sight.keys.first - t->keys.first;
        const tw_rows weights = {t->weights, TW_STRIP * size}, d_scores = {t->d_scores, TW_STRIP * size};
        tw_multiply_panels(head, weights, s->dy_columns, from_line(t->dv.sums, line),
                           (tw_extents){keys, call->dv, rows}, true);
        tw_multiply_panels(head, d_scores, s->q_columns, from_line(t->dk.sums, line),
                           (tw_extents){keys, call->d, rows}, true);
    }
    if (t->makes_dq) {
        const tw_rows k = {t->k_turned.data + skipped * size, t->k_turned.pitch};
        const tw_panels d_scores = {t->panels, kernel->nr * depth * size};
        tw_multiply_panels(head, k, d_scores, s->dq.sums, (tw_extents){call->d, rows, keys}, true);
    }
}

static void differentiate_block(task *t, int64_t strips, tw_sight sight) {
    t->seen = sight.keys;
    tw_stage_keys(&t->head, SLOT_K, t->seen, t->k);
    if (t->makes_dq) tw_turn_keys(&t->head, SLOT_K, t->seen.count, t->k, t->k_turned);
    tw_stage_keys(&t->head, SLOT_V, t->seen, t->v);
    for (const strip *s = t->strips; s < t->strips + strips; s++) {
        const tw_sight own = strips == 1 ? sight : tw_look(&t->head, s->rows, sight);
        if (own.keys.count > 0) differentiate_tile(t, s, own);
    }
}

/* What follows a band's last keys: its dq, and the next band. */
static tw_ahead ahead_of_band(const task *t, tw_range rows, tw_range next) {
    return tw_ahead_of(t->makes_dq ? tw_region_of_rows(&t->head, SLOT_DQ, rows) : (tw_region){0},
                       tw_region_of_rows(&t->head, SLOT_Q, next), tw_region_of_rows(&t->head, SLOT_DY, next),
                       tw_region_of_rows(&t->head, SLOT_Y, next));
}

/* A band meets one run of keys. False if it was stopped. */
static bool differentiate_run(task *t, tw_range rows, tw_range keys, const tw_ahead *later) {
    const tw_attending *call = t->head.call;
    const int64_t strips = tw_ceil_div(rows.count, TW_STRIP), width = call->d + call->dv;
    if (tw_must_stop(t->head.workspace, keys.count, call->kernel->enter)) return false;
    tw_sight sight = tw_next_sight(&t->head, rows, &keys, call->block);
    for (int64_t i = 0; i < strips && sight.keys.count; i++) pack_strip(t, &t->strips[i]);
    for (tw_sight next; sight.keys.count; sight = next) {
        if (tw_must_stop(t->head.workspace, 2 * rows.count * sight.keys.count * width, call->kernel->enter))
            return false;
        next = tw_next_sight(&t->head, rows, &keys, call->block);
        t->ahead = next.keys.count ? tw_ahead_of_keys(&t->head, next.keys) : *later;
        differentiate_block(t, strips, sight);
    }
    return true;
}

static bool differentiate_band(task *t, tw_range rows, tw_range next_rows) {
    const tw_attending *call = t->head.call;
    const int64_t strips = tw_ceil_div(rows.count, TW_STRIP), run = tw_run_of(call->block);
    const tw_ahead later = ahead_of_band(t, rows, next_rows);
    for (int64_t i = 0; i < strips; i++) {
        t->strips[i].rows = tw_piece_at(rows, rows.first + i * TW_STRIP, TW_STRIP);
        if (t->makes_dq) clear(&t->strips[i].dq);
    }
    for (int64_t done = 0; done < t->keys.count; done += run) {
        for (int64_t i = 0; i < strips && t->makes_dq && done; i++) end_run(&t->strips[i].dq);
        if (!differentiate_run(t, rows, tw_piece_at(t->keys, t->keys.first + done, run), &later))
            return false;
    }
    for (int64_t i = 0; i < strips && t->makes_dq; i++) write_dq(t, &t->strips[i]);
    return !tw_must_stop(t->head.workspace, rows.count * LONGEST_HEAD, call->kernel->enter);
}

static void take_rooms(task *t, int64_t band, int64_t rows) {
    tw_head *head = &t->head;
    const tw_attending *call = head->call;
    const int64_t d = call->d, dv = call->dv, block = call->block, tile = block * TW_STRIP;
    const int64_t size = TYPE_BYTES(call->kernel->left);
    for (int64_t i = 0; i < band / TW_STRIP; i++) take_strip(t, &t->strips[i]);
    t->k = tw_take_lines(head, block, d), t->v = tw_take_lines(head, block, dv),
    t->k_turned = tw_take_lines(head, d, block);
    t->stage = tw_take_lines(head, TW_STRIP, tw_max(d, dv));
    t->wide[0] = tw_take_floats(head, TW_STRIP * tw_max(d, dv)),
    t->wide[1] = tw_take_floats(head, TW_STRIP * dv);
    t->scores = tw_take_floats(head, tile), t->d_weights = tw_take_floats(head, tile);
    t->slopes = call->problem->exprs[SCORE_EXPR].count ? tw_take_floats(head, tile) : NULL;
    t->weights = size == 4 ? (char *)t->scores : tw_take_room(head, tile * size);
    t->d_scores = size == 4 ? (char *)t->d_weights : tw_take_room(head, tile * size);
    t->panels = tw_take_room(head, tile * size);
    if (!t->makes_dk) return;
    t->dk = take_gradient(head, t->keys.count, d, rows), t->dv = take_gradient(head, t->keys.count, dv, rows);
    clear(&t->dk), clear(&t->dv);
}

/* The ranges are parts of the sequence's room. */
static void differentiate(const backward *b, tw_head head, tw_range row_room, tw_range key_room,
                          bool makes_dq, bool makes_dk) {
    const tw_microkernel *kernel = b->call->kernel;
    const tw_range no_rows = tw_past(row_room, head.queries.length * b->call->group);
    const tw_range no_keys = tw_past(key_room, head.keys.length);
    const tw_range rows = {row_room.first, row_room.count - no_rows.count};
    task t = {head, {key_room.first, key_room.count - no_keys.count}, makes_dq, makes_dk};
    t.head.ahead = &t.ahead;
    take_rooms(&t, b->band, rows.count);
    bool goes_on = true;
    if (kernel->enter) kernel->enter();
    for (int64_t first = rows.first; first < tw_end_of(rows) && goes_on; first += b->band) {
        if (makes_dk && first > 0 && first % tw_run_of(b->band) == 0) end_run(&t.dk), end_run(&t.dv);
        goes_on = differentiate_band(&t, tw_piece_at(rows, first, b->band),
                                     tw_piece_at(rows, first + b->band, b->band));
    }
    if (kernel->leave) kernel->leave();
    if (!goes_on) return;
    if (makes_dq) tw_write_rows(&head, SLOT_DQ, no_rows, tw_zero_plane);
    if (!makes_dk) return;
    tw_write_keys(&head, SLOT_DK, t.keys, tw_dense(total_of(&t.dk), TW_F32));
    tw_write_keys(&head, SLOT_DV, t.keys, tw_dense(total_of(&t.dv), TW_F32));
    tw_write_keys(&head, SLOT_DK, no_keys, tw_zero_plane);
    tw_write_keys(&head, SLOT_DV, no_keys, tw_zero_plane);
}

/* ---- Tasks ---- */

static int64_t tasks_for_key_head(const backward *b) {
    return b->is_whole ? b->call->problem->attention.batches : b->keys.count + b->bands.count;
}

/* Under a causal mask the first keys and the last rows take longest, so they come first. */
static void backward_task(const void *context, int64_t index, char *workspace) {
    const backward *b = context;
    const int64_t each = tasks_for_key_head(b), piece = index % each;
    const bool makes_dk = b->is_whole || piece < b->keys.count, makes_dq = b->is_whole || !makes_dk;
    tw_range part = {0};
    const int64_t batch = b->is_whole ? piece
                          : makes_dk  ? tw_find_piece(b->call, &b->keys, piece, &part)
                                      : tw_find_piece(b->call, &b->bands, each - 1 - piece, &part);
    if (tw_must_stop(workspace, (part.count + 1) * LONGEST_HEAD, NULL) || (!b->is_whole && part.count == 0))
        return;
    const tw_head head = tw_head_of(b->call, batch, index / each, workspace);
    differentiate(b, head, makes_dk ? (tw_range){0, head.queries.room * b->call->group} : part,
                  makes_dq ? (tw_range){0, head.keys.room} : part, makes_dq, makes_dk);
}

tw_status tw_attend_backward(const tw_attending *call) {
    enum { PRODUCTS = 5, PRODUCTS_APART = 8, BLOCKS_APART = 4 };
    const attention_shape *shape = &call->problem->attention;
    const int64_t width = tw_round_up(shape->d, TW_KEY_GRAIN) + tw_round_up(shape->dv, TW_KEY_GRAIN);
    const int64_t row_bytes = 2 * width * TYPE_BYTES(call->kernel->left) + 4 * shape->d;
    const int64_t strips = tw_min(tw_max(tw_cache_size(2) / 2 / (row_bytes * TW_STRIP), 2),
                                  width > LONGEST_HEAD ? 2 : MOST_STRIPS);
    const int64_t most_keys = KEY_SUMS_BYTES / (call->most_rows > TW_LONGEST_RUN / 2 ? 2 : 1) / (4 * width);
    const int64_t heads = (int64_t)shape->batches * shape->kv_heads;
    const bool is_whole = call->most_keys <= most_keys &&
                          tw_round_up(heads, call->threads) * PRODUCTS <= heads * PRODUCTS_APART;
    const int64_t band = strips * TW_STRIP, blocks = tw_max(tw_min(BLOCKS_APART, most_keys / call->block), 1);
    const backward b = {call, band, is_whole, tw_cut_side(call, SLOT_K, blocks * call->block),
                        tw_cut_side(call, SLOT_Q, band)};
    return tw_run_tasks(call->threads, shape->kv_heads * tasks_for_key_head(&b), backward_task, &b);
}
