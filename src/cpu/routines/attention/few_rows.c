/* The forward pass of a few rows, which is as fast as memory. Keys and values are read once, where they lie,
 * a short run at a time, while the next run is prefetched. */
#include <float.h>
#include <string.h>

#include "cpu/routines/attention/attention.h"

enum { RUN = 32, BLOCK = TW_MOST_BLOCK, SCORES_PITCH = BLOCK + TW_MOST_LANES };

static tw_region first_run(const tw_head *head, int slot, tw_range keys) {
    return tw_region_of_keys(head, slot, tw_piece_at(keys, keys.first, RUN));
}

/* Scores `keys`, or adds their values, as `slot` says. `later` is read after them. */
static void read_block(tw_head head, int slot, tw_range keys, tw_reading reading, tw_region later) {
    const tw_attention_loops *loops = head.call->loops;
    const int64_t width = tw_width_of(head.call, slot);
    reading.width = tw_round_up(width, loops->lanes);
    const tw_plane stage =
        tw_dense(tw_floats(tw_take_floats(&head, RUN * reading.width), reading.width), TW_F32);
    while (keys.count > 0) {
        tw_range run = tw_piece_at(keys, keys.first, RUN);
        tw_plane from = tw_key_plane(&head, slot, &run);
        if (from.type == TW_E4M3 || from.step != TYPE_BYTES(from.type) || width < reading.width) {
            tw_copy_plane(stage, from, run.count, width);
            tw_pad(stage, run.count, width, run.count, reading.width);
            from = stage;
        }
        keys = tw_between(tw_end_of(run), tw_end_of(keys));
        reading.cache = (tw_rows){from.data, from.pitch}, reading.type = from.type, reading.keys = run.count;
        reading.next = keys.count > 0 ? first_run(&head, slot, keys) : later;
        if (!reading.next.rows) reading.next = (tw_region){(uintptr_t)from.data, 0, 1, reading.width};
        (slot == SLOT_K ? loops->score_keys : loops->add_values)(&reading);
        reading.scores += run.count;
    }
}

bool tw_attend_few_rows(tw_band own, const tw_band *next, const tw_partial *result) {
    tw_head *head = &own.head;
    const tw_attending *call = head->call;
    const int64_t rows = own.rows.count, pitch = tw_round_up(call->d, TW_MOST_LANES);
    float *queries = tw_take_floats(head, rows * pitch), *scores = tw_take_floats(head, rows * SCORES_PITCH);
    const tw_plane staged = tw_dense(tw_floats(queries, pitch), TW_F32);
    tw_read_rows(head, SLOT_Q, own.rows, (tw_range){0, call->d}, staged);
    tw_pad(staged, rows, call->d, rows, pitch);
    for (int64_t i = 0; i < rows; i++) result->tops[i] = -FLT_MAX, result->totals[i] = 0;
    memset(result->sums, 0, (size_t)(rows * result->pitch) * sizeof(float));
    for (tw_sight sight = tw_next_sight(head, own.rows, &own.keys, BLOCK), later; sight.keys.count;
         sight = later) {
        const tw_range seen = sight.keys;
        if (tw_must_stop(head->workspace, TW_FEW_ROWS * seen.count * (call->d + call->dv), NULL))
            return false;
        later = tw_next_sight(head, own.rows, &own.keys, BLOCK);
        read_block(*head, SLOT_K, seen, (tw_reading){queries, scores, pitch, SCORES_PITCH, rows},
                   first_run(head, SLOT_V, seen));
        tw_make_scores(head, &(tw_scores){scores, NULL, SCORES_PITCH, false, own.rows, sight});
        call->loops->weigh_along(&(tw_weighing){scores, SCORES_PITCH, rows, seen.count, tw_rate_of(call),
                                                result->tops, result->totals, result->sums, result->pitch,
                                                call->dv});
        read_block(*head, SLOT_V, seen, (tw_reading){result->sums, scores, result->pitch, SCORES_PITCH, rows},
                   later.keys.count ? first_run(head, SLOT_K, later.keys)
                                    : first_run(&next->head, SLOT_K, next->keys));
    }
    return true;
}
