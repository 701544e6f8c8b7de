/* The forward pass of a band of rows, on the microkernel:
 *
 *     pack the queries                                 they and the sums stay in L2
 *     for each block of keys that the band may see
 *         copy its keys, and turn its values
 *         for each panel of rows, and the keys that it may see
 *             scores[key, row] = keys x queries        stay in L1
 *             make them weights, in place
 *             sums[element, row] += values x weights
 *
 * A row's bits depend on no other row, and a key that it cannot see adds an exact zero. */
#include <float.h>
#include <string.h>

#include "cpu/routines/attention/attention.h"

typedef struct band {
    tw_head head;
    tw_range rows;
    tw_panels queries;
    float *sums; /* for each panel, `height` lines */
    int64_t height;
    float *tops, *totals;
    bool has_sums[TW_MOST_BAND]; /* by a panel's first row */
    tw_range seen;               /* the keys in the next two */
    tw_rows keys, values;
    float *scores;
    tw_ahead ahead;
} band;

static void attend_panel(band *b, tw_range rows, tw_sight sight) {
    const tw_attending *call = b->head.call;
    const tw_microkernel *kernel = call->kernel;
    const int64_t nr = kernel->nr, row = rows.first - b->rows.first;
    const int64_t skipped = sight.keys.first - b->seen.first, count = sight.keys.count;
    const tw_rows keys = {b->keys.data + skipped * b->keys.pitch, b->keys.pitch};
    const tw_rows values = {b->values.data + skipped * TYPE_BYTES(kernel->left), b->values.pitch};
    const tw_panels queries = {b->queries.data + row / nr * b->queries.pitch}, weights = {(char *)b->scores};
    float *sums = b->sums + row * b->height;
    tw_multiply_panels(&b->head, keys, queries, tw_floats(b->scores, nr),
                       (tw_extents){count, rows.count, call->d}, false);
    tw_make_scores(&b->head, &(tw_scores){b->scores, NULL, nr, true, rows, sight});
    call->loops->weigh_across(&(tw_weighing){b->scores, nr, rows.count, count, tw_rate_of(call),
                                             b->tops + row, b->totals + row, b->has_sums[row] ? sums : NULL,
                                             nr, call->dv, kernel->left, tw_round_up(count, kernel->granule),
                                             &b->ahead});
    tw_multiply_panels(&b->head, values, weights, tw_floats(sums, nr),
                       (tw_extents){call->dv, rows.count, count}, b->has_sums[row]);
    b->has_sums[row] = true;
}

static void attend_block(band *b, tw_sight sight, tw_rows stage) {
    const int64_t nr = b->head.call->kernel->nr;
    b->seen = sight.keys;
    tw_stage_keys(&b->head, SLOT_V, b->seen, stage);
    tw_turn_keys(&b->head, SLOT_V, b->seen.count, stage, b->values);
    tw_stage_keys(&b->head, SLOT_K, b->seen, b->keys);
    for (int64_t row = b->rows.first; row < tw_end_of(b->rows); row += nr) {
        const tw_range rows = tw_piece_at(b->rows, row, nr);
        const tw_sight own = rows.count == b->rows.count ? sight : tw_look(&b->head, rows, sight);
        if (own.keys.count > 0) attend_panel(b, rows, own);
    }
}

static void begin(band *b, tw_rows stage) {
    const int64_t nr = b->head.call->kernel->nr;
    for (int64_t row = 0; row < b->rows.count; row += nr) {
        const tw_range rows = tw_piece_at(b->rows, b->rows.first + row, nr);
        tw_stage_rows(&b->head, SLOT_Q, rows, stage);
        tw_pack_rows(&b->head, SLOT_Q, rows.count, stage,
                     (tw_panels){b->queries.data + row / nr * b->queries.pitch});
        for (int64_t i = row; i < row + nr; i++) b->tops[i] = -FLT_MAX, b->totals[i] = 0;
        b->has_sums[row] = false;
    }
}

static void end(const band *b, const tw_partial *result) {
    const int64_t nr = b->head.call->kernel->nr, dv = b->head.call->dv;
    memcpy(result->tops, b->tops, (size_t)b->rows.count * sizeof(float));
    memcpy(result->totals, b->totals, (size_t)b->rows.count * sizeof(float));
    for (int64_t row = 0; row < b->rows.count; row += nr) {
        const int64_t count = tw_min(nr, b->rows.count - row);
        const tw_rows to = tw_floats(result->sums + row * result->pitch, result->pitch);
        if (b->has_sums[row])
            b->head.call->elementwise->transpose(to, tw_floats(b->sums + row * b->height, nr), dv, count, 4);
        else
            memset(to.data, 0, (size_t)(count * to.pitch));
    }
}

static tw_ahead ahead_of_end(const band *b, const tw_band *next) {
    const tw_range keys = tw_piece_at(next->keys, next->keys.first, b->head.call->block);
    return tw_ahead_of(
        tw_region_of_rows(&b->head, SLOT_Y, b->rows), tw_region_of_rows(&next->head, SLOT_Q, next->rows),
        tw_region_of_keys(&next->head, SLOT_V, keys), tw_region_of_keys(&next->head, SLOT_K, keys));
}

bool tw_attend_many_rows(tw_band own, const tw_band *next, const tw_partial *result) {
    tw_head head = own.head;
    const tw_range rows = own.rows;
    const tw_microkernel *kernel = head.call->kernel;
    const int64_t d = head.call->d, dv = head.call->dv;
    const int64_t block = head.call->block, lanes = tw_round_up(rows.count, kernel->nr);
    band b;
    b.rows = rows, b.height = tw_round_up(dv, kernel->lanes);
    b.queries = tw_take_panels(&head, lanes, d), b.sums = tw_take_floats(&head, lanes * b.height);
    b.tops = tw_take_floats(&head, lanes), b.totals = tw_take_floats(&head, lanes);
    b.keys = tw_take_lines(&head, block, d), b.values = tw_take_lines(&head, dv, block);
    b.scores = tw_take_floats(&head, block * kernel->nr);
    const tw_rows stage = tw_take_lines(&head, tw_max(block, kernel->nr), tw_max(d, dv));
    b.head = head, b.head.ahead = &b.ahead;
    begin(&b, stage);
    bool is_stopped = false;
    if (kernel->enter) kernel->enter();
    for (tw_sight sight = tw_next_sight(&head, rows, &own.keys, block), later;
         sight.keys.count && !is_stopped; sight = later) {
        later = tw_next_sight(&head, rows, &own.keys, block);
        b.ahead = later.keys.count ? tw_ahead_of_keys(&head, later.keys) : ahead_of_end(&b, next);
        attend_block(&b, sight, stage);
        is_stopped = tw_must_stop(head.workspace, lanes * sight.keys.count * (d + dv), kernel->enter);
    }
    if (kernel->leave) kernel->leave();
    end(&b, result);
    return !is_stopped;
}
