/* The forward pass of a few rows, which is as fast as memory. Keys and values are read once, where they lie,
 * a short run at a time, while the next run is prefetched. */
#include <float.h>
#include <string.h>

#include "cpu/routines/attention/attention.h"

enum { RUN = 48, BLOCK = TW_MOST_BLOCK, SCORES_PITCH = BLOCK + TW_MOST_LANES };

typedef struct reader {
    tw_head head;
    int64_t rows;
    float *scores;
    float *stage; /* for a run that the loops cannot read */
} reader;

/* Scores `keys`, or adds their values, as `slot` says. `later` is read after them. */
static void read_block(const reader *r, int slot, tw_range keys, float *rows, int64_t pitch,
                       tw_region later) {
    const tw_attention_loops *loops = r->head.call->loops;
    const int64_t width = tw_width_of(r->head.call, slot), padded = tw_round_up(width, loops->lanes);
    tw_ahead ahead = {0};
    for (int64_t first = keys.first; first < tw_end_of(keys);) {
        tw_range run = tw_piece_at(keys, first, RUN);
        tw_plane from = tw_key_plane(&r->head, slot, &run);
        if (from.type == TW_E4M3 || from.step != TYPE_BYTES(from.type) || width < padded) {
            const tw_plane staged = tw_dense(tw_floats(r->stage, padded), TW_F32);
            tw_copy_plane(staged, from, run.count, width);
            tw_pad(staged, run.count, width, run.count, padded);
            from = staged;
        }
        first += run.count;
        ahead.regions[0] = first < tw_end_of(keys)
                               ? tw_region_of_keys(&r->head, slot, tw_piece_at(keys, first, RUN))
                               : later;
        ahead.cursor = tw_next_run(&ahead);
        (slot == SLOT_K ? loops->score_keys
                        : loops->add_values)(&(tw_reading){rows,
                                                           r->scores + (run.first - keys.first),
                                                           pitch,
                                                           SCORES_PITCH,
                                                           r->rows,
                                                           {from.data, from.pitch},
                                                           from.type,
                                                           run.count,
                                                           padded,
                                                           &ahead});
    }
}

bool tw_attend_few_rows(tw_head head, tw_range rows, tw_range keys, const tw_partial *result) {
    const tw_attending *call = head.call;
    const int64_t d = call->problem->attention.d, dv = call->problem->attention.dv,
                  pitch = tw_round_up(d, TW_MOST_LANES);
    float *queries = tw_take_floats(&head, rows.count * pitch),
          *scores = tw_take_floats(&head, rows.count * SCORES_PITCH);
    float *stage = tw_take_floats(&head, RUN * LONGEST_HEAD);
    const reader r = {head, rows.count, scores, stage};
    const tw_plane staged = tw_dense(tw_floats(queries, pitch), TW_F32);
    tw_read_rows(&head, SLOT_Q, rows, (tw_range){0, d}, staged);
    tw_pad(staged, rows.count, d, rows.count, pitch);
    for (int64_t i = 0; i < rows.count; i++) result->tops[i] = -FLT_MAX, result->totals[i] = 0;
    memset(result->sums, 0, (size_t)(rows.count * result->pitch) * sizeof(float));
    for (tw_sight sight = tw_next_sight(&head, rows, &keys, BLOCK), next; sight.keys.count; sight = next) {
        const tw_range seen = sight.keys;
        if (tw_must_stop(head.workspace, TW_FEW_ROWS * seen.count * (d + dv), NULL)) return false;
        next = tw_next_sight(&head, rows, &keys, BLOCK);
        read_block(&r, SLOT_K, seen, queries, pitch,
                   tw_region_of_keys(&head, SLOT_V, tw_piece_at(seen, seen.first, RUN)));
        tw_make_scores(&head, &(tw_scores){scores, NULL, SCORES_PITCH, false, rows, sight});
        call->loops->weigh_along(&(tw_weighing){scores, SCORES_PITCH, rows.count, seen.count,
                                                tw_rate_of(call), result->tops, result->totals, result->sums,
                                                result->pitch, dv});
        read_block(&r, SLOT_V, seen, result->sums, result->pitch,
                   tw_region_of_keys(&head, SLOT_K, tw_piece_at(next.keys, next.keys.first, RUN)));
    }
    return true;
}
