/* The tasks of the forward pass. Each takes a band of rows. If rows are few it takes only a slice of their
 * keys, and the last of a head's tasks to end joins the slices, in their order. */
#include <math.h>
#include <string.h>

#include "cpu/routines/attention/attention.h"

enum { TASKS_FOR_THREAD = 4 };

typedef struct forward {
    const tw_attending *call;
    tw_cut bands;
    int64_t slices;
    float *scratch;    /* a partial for each slice of each key head */
    atomic_int *ended; /* slices, by key head */
} forward;

/* ---- Partials ---- */

static int64_t floats_in_partial(const tw_problem *problem, int64_t rows) {
    return tw_round_up(2 * rows, TW_MOST_LANES) + rows * tw_round_up(problem->attention.dv, TW_MOST_LANES);
}

static tw_partial partial_at(const tw_problem *problem, float *room, int64_t rows) {
    return (tw_partial){room, room + rows, room + tw_round_up(2 * rows, TW_MOST_LANES),
                        tw_round_up(problem->attention.dv, TW_MOST_LANES)};
}

static tw_partial take_partial(tw_head *head, int64_t rows) {
    return partial_at(head->call->problem, tw_take_floats(head, floats_in_partial(head->call->problem, rows)),
                      rows);
}

static tw_partial partial_of_slice(const forward *f, int64_t number, int64_t slice) {
    const int64_t rows = f->call->most_rows;
    return partial_at(f->call->problem,
                      f->scratch + (number * f->slices + slice) * floats_in_partial(f->call->problem, rows),
                      rows);
}

size_t tw_scratch_of_slices(const tw_problem *problem, int split) {
    const attention_shape *shape = &problem->attention;
    const int64_t rows = tw_min((int64_t)shape->queries * (shape->heads / shape->kv_heads), TW_STRIP);
    return split == 1 ? 0
                      : sizeof(float) * (size_t)(floats_in_partial(problem, rows) * split * shape->batches *
                                                 shape->kv_heads);
}

/* A partial whose keys were all hidden changes no bit. */
static void join(const tw_attending *call, const tw_partial *to, const tw_partial *from, int64_t rows) {
    for (int64_t i = 0; i < rows; i++) {
        const bool rises = from->tops[i] > to->tops[i];
        const float decay = exp2f(-fabsf(from->tops[i] - to->tops[i]) * tw_rate_of(call));
        const float kept = rises ? decay : 1, added = rises ? 1 : decay;
        float *sums = to->sums + i * to->pitch;
        const float *more = from->sums + i * from->pitch;
        if (rises) to->tops[i] = from->tops[i];
        to->totals[i] = to->totals[i] * kept + from->totals[i] * added;
        for (int64_t j = 0; j < call->problem->attention.dv; j++) sums[j] = sums[j] * kept + more[j] * added;
    }
}

static void finish(const tw_head *head, tw_range rows, const tw_partial *whole) {
    const tw_attending *call = head->call;
    const int64_t dv = call->problem->attention.dv;
    if (call->problem->views[SLOT_LSE].type) {
        for (int64_t i = 0; i < rows.count; i++) {
            const float top = whole->tops[i] * call->unit;
            whole->tops[i] = whole->totals[i] == 0 ? -INFINITY : top + logf(whole->totals[i]);
        }
        tw_write_rows(head, SLOT_LSE, rows, tw_dense(tw_floats(whole->tops, 1), TW_F32));
    }
    for (int64_t i = 0; i < rows.count; i++)
        if (whole->totals[i] == 0)
            memset(whole->sums + i * whole->pitch, 0, (size_t)dv * sizeof(float));
        else
            whole->totals[i] = 1 / whole->totals[i];
    const tw_rows sums = tw_floats(whole->sums, whole->pitch);
    call->elementwise->operate(
        TW_OP_MULTIPLY, TW_F32,
        &(tw_operands){sums, {sums, tw_floats(whole->totals, 1)}, rows.count, dv, .repeats = 2});
    tw_write_rows(head, SLOT_Y, rows, tw_dense(sums, TW_F32));
}

/* ---- Tasks ---- */

static const tw_ahead nothing;

/* Rows of a key head. They are those of `room` that are within the length. */
typedef struct band {
    tw_head head;
    tw_range room, rows;
} band;

/* The last bands come first, since under a causal mask they are the longest. */
static band band_at(const forward *f, int64_t number, char *workspace) {
    tw_range room;
    const int64_t batch =
        tw_find_piece(f->call, &f->bands, f->bands.count - 1 - number % f->bands.count, &room);
    const tw_head head = tw_head_of(f->call, batch, number / f->bands.count, workspace);
    return (band){head, room,
                  tw_between(room.first, tw_min(tw_end_of(room), head.queries.length * f->call->group))};
}

/* A band's output, and how the next one starts, which is mostly the same thread's. */
static tw_ahead ahead_of_band(const forward *f, const band *own, int64_t number) {
    const band next = band_at(f, (number + 1) % (f->bands.count * f->call->problem->attention.kv_heads),
                              own->head.workspace);
    const tw_range keys = {0, tw_min(next.head.keys.length, f->call->block)};
    return tw_ahead_of(
        tw_region_of_rows(&own->head, SLOT_Y, own->rows), tw_region_of_rows(&next.head, SLOT_Q, next.rows),
        tw_region_of_keys(&next.head, SLOT_V, keys), tw_region_of_keys(&next.head, SLOT_K, keys));
}

static bool has_few_rows(const tw_head *head) {
    return head->queries.length * head->call->group <= TW_FEW_ROWS && !head->call->problem->batch_invariant;
}

/* Many keys are summed in runs, as a product's are. False if it was stopped. */
static bool attend(tw_head head, tw_range rows, tw_range keys, const tw_partial *result,
                   const tw_ahead *later) {
    const tw_attending *call = head.call;
    const int64_t size = tw_run_of(call->block);
    const tw_partial more = take_partial(&head, keys.count > size ? rows.count : 0);
    for (int64_t done = 0; done == 0 || done < keys.count; done += size) {
        const tw_range run = tw_piece_at(keys, keys.first + done, size);
        const tw_partial *to = done ? &more : result;
        if (tw_must_stop(head.workspace, run.count, NULL)) return false;
        if (!(has_few_rows(&head) ? tw_attend_few_rows(head, rows, run, to)
                                  : tw_attend_many_rows(head, rows, run, to, later)))
            return false;
        if (done) join(call, result, &more, rows.count);
    }
    return true;
}

static void attend_slice(const forward *f, const tw_head *head, tw_range rows, int64_t slice) {
    const int64_t number = head->batch * f->call->problem->attention.kv_heads + head->kv_head;
    const int64_t size = tw_round_up(tw_ceil_div(head->keys.length, f->slices), TW_KEY_GRAIN);
    const tw_partial own = partial_of_slice(f, number, slice), first = partial_of_slice(f, number, 0);
    if (!attend(*head, rows, tw_piece_at((tw_range){0, head->keys.length}, slice * size, size), &own,
                &nothing))
        return;
    if (++f->ended[number] < f->slices) return;
    for (int64_t i = 1; i < f->slices; i++) {
        const tw_partial next = partial_of_slice(f, number, i);
        join(f->call, &first, &next, rows.count);
    }
    finish(head, rows, &first);
}

static void forward_task(const void *context, int64_t index, char *workspace) {
    static const float no_lse = -INFINITY;
    const forward *f = context;
    const int64_t slice = index % f->slices;
    band b = band_at(f, index / f->slices, workspace);
    if (tw_must_stop(workspace, (b.room.count + 1) * LONGEST_HEAD, NULL)) return;
    if (slice == 0 && b.rows.count < b.room.count) {
        const tw_range rest = tw_between(tw_end_of(b.rows), tw_end_of(b.room));
        tw_write_rows(&b.head, SLOT_Y, rest, tw_zero_plane);
        tw_write_rows(&b.head, SLOT_LSE, rest, (tw_plane){(char *)&no_lse, 0, 0, TW_F32});
    }
    if (b.rows.count == 0) return;
    if (f->slices > 1) {
        attend_slice(f, &b.head, b.rows, slice);
        return;
    }
    const tw_partial whole = take_partial(&b.head, b.rows.count);
    const tw_ahead later = has_few_rows(&b.head) ? nothing : ahead_of_band(f, &b, index);
    if (attend(b.head, b.rows, (tw_range){0, b.head.keys.length}, &whole, &later))
        finish(&b.head, b.rows, &whole);
}

/* Each band packs the keys anew, so bands are as tall as the cache and the threads allow. */
static tw_cut choose_bands(const tw_attending *call) {
    const attention_shape *shape = &call->problem->attention;
    const int64_t row_bytes = shape->d * TYPE_BYTES(call->kernel->left) + 4 * shape->dv;
    const int64_t rows = tw_max(call->most_rows, 1),
                  wanted = call->threads > 1 ? TASKS_FOR_THREAD * call->threads : 1;
    const int64_t most =
        tw_max(tw_min(tw_cache_size(2) / 2 / row_bytes, TW_MOST_BAND) / TW_STRIP, 1) * TW_STRIP;
    const int64_t bands =
        tw_max(tw_ceil_div(rows, most), tw_ceil_div(wanted, (int64_t)shape->batches * shape->kv_heads));
    return tw_cut_side(call, SLOT_Q, tw_round_up(tw_ceil_div(rows, bands), TW_STRIP));
}

tw_status tw_attend_forward(const tw_attending *call, int split, void *scratch) {
    atomic_int ended[TW_ENOUGH_TASKS];
    for (int i = 0; i < TW_ENOUGH_TASKS; i++) atomic_init(&ended[i], 0);
    const int64_t slices =
        call->most_rows > TW_STRIP ? 1 : tw_max(tw_min(split, call->most_keys / TW_LEAST_SLICE), 1);
    const forward f = {call, choose_bands(call), slices, scratch, ended};
    return tw_run_tasks(call->threads, call->problem->attention.kv_heads * f.bands.count * slices,
                        forward_task, &f);
}
