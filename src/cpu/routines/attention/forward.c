/* The tasks of the forward pass. Each takes a band of rows. If rows are few it takes only a slice of their
 * keys, and the last of a head's tasks to end joins the slices, in their order. */
#include <math.h>
#include <string.h>

#include "cpu/routines/attention/attention.h"

enum { TASKS_FOR_THREAD = 4 };

typedef struct forward {
    const tw_attending *call;
    tw_cut bands;
    int64_t slices, tasks;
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
        for (int64_t j = 0; j < call->dv; j++) sums[j] = sums[j] * kept + more[j] * added;
    }
}

static void finish(const tw_head *head, tw_range rows, const tw_partial *whole) {
    const tw_attending *call = head->call;
    const int64_t dv = call->dv;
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

/* The last bands come first, since under a causal mask they are the longest. `rest` gets the rows past the
 * length. */
static tw_band band_of_task(const forward *f, int64_t index, char *workspace, tw_range *rest) {
    const int64_t number = index / f->slices;
    tw_range room;
    const int64_t batch =
        tw_find_piece(f->call, &f->bands, f->bands.count - 1 - number % f->bands.count, &room);
    const tw_head head = tw_head_of(f->call, batch, number / f->bands.count, workspace);
    const int64_t slice = tw_round_up(tw_ceil_div(head.keys.length, f->slices), TW_KEY_GRAIN);
    *rest = tw_past(room, head.queries.length * f->call->group);
    return (tw_band){head,
                     {room.first, room.count - rest->count},
                     tw_piece_at((tw_range){0, head.keys.length}, index % f->slices * slice, slice)};
}

/* Many keys are summed in runs, as a product's are. False if it was stopped. */
static bool attend(tw_band band, const tw_band *next, const tw_partial *result) {
    const tw_attending *call = band.head.call;
    const bool has_few_rows =
        band.head.queries.length * call->group <= TW_FEW_ROWS && !call->problem->batch_invariant;
    const tw_range keys = band.keys;
    const int64_t run = tw_run_of(call->block);
    const tw_partial more = take_partial(&band.head, keys.count > run ? band.rows.count : 0);
    for (int64_t done = 0; done == 0 || done < keys.count; done += run) {
        band.keys = tw_piece_at(keys, keys.first + done, run);
        if (tw_must_stop(band.head.workspace, band.keys.count, NULL)) return false;
        if (!(has_few_rows ? tw_attend_few_rows : tw_attend_many_rows)(band, next, done ? &more : result))
            return false;
        if (done) join(call, result, &more, band.rows.count);
    }
    return true;
}

static void attend_slice(const forward *f, const tw_band *band, const tw_band *next, int64_t slice) {
    const int64_t number = band->head.batch * f->call->problem->attention.kv_heads + band->head.kv_head;
    const tw_partial own = partial_of_slice(f, number, slice), first = partial_of_slice(f, number, 0);
    if (!attend(*band, next, &own) || ++f->ended[number] < f->slices) return;
    for (int64_t i = 1; i < f->slices; i++) {
        const tw_partial later = partial_of_slice(f, number, i);
        join(f->call, &first, &later, band->rows.count);
    }
    finish(&band->head, band->rows, &first);
}

static void forward_task(const void *context, int64_t index, char *workspace) {
    static const float no_lse = -INFINITY;
    const forward *f = context;
    tw_range rest;
    tw_band band = band_of_task(f, index, workspace, &rest);
    if (tw_must_stop(workspace, (band.rows.count + rest.count + 1) * LONGEST_HEAD, NULL)) return;
    if (rest.count > 0 && index % f->slices == 0) {
        tw_write_rows(&band.head, SLOT_Y, rest, tw_zero_plane);
        tw_write_rows(&band.head, SLOT_LSE, rest, (tw_plane){(char *)&no_lse, 0, 0, TW_F32});
    }
    if (band.rows.count == 0) return;
    const tw_band next = band_of_task(f, tw_min(index + 1, f->tasks - 1), workspace, &rest); /* mostly ours */
    if (f->slices > 1) {
        attend_slice(f, &band, &next, index % f->slices);
        return;
    }
    const tw_partial whole = take_partial(&band.head, band.rows.count);
    if (attend(band, &next, &whole)) finish(&band.head, band.rows, &whole);
}

/* Each band packs the keys anew, so bands are as tall as the cache and the threads allow. */
static tw_cut choose_bands(const tw_attending *call) {
    const attention_shape *shape = &call->problem->attention;
    const int64_t row_bytes = shape->d * TYPE_BYTES(call->kernel->left) + 4 * shape->dv;
    const int64_t rows = tw_max(call->most_rows, 1);
    const int64_t wanted = call->threads > 1 ? TASKS_FOR_THREAD * call->threads : 1;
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
    const tw_cut bands = choose_bands(call);
    const forward f = {call,    bands, slices, call->problem->attention.kv_heads * bands.count * slices,
                       scratch, ended};
    return tw_run_tasks(call->threads, f.tasks, forward_task, &f);
}
