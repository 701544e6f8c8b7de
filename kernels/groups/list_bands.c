/* One block turns the groups' ends, which are A, into the list of bands before `out`. A thread takes some
 * neighbouring groups. If an end falls or is past the rows, all rows count as bad. */
#include "groups/tally.h"
#include "schedule.h"
#include "shared/codes.h"
#include "view.h"

enum { TILES = 0, FAULTS = 1 };

/* Any end outside the rows gives one more than their number. */
FN int end_of_group(const problem *p, routing_arguments own, int group) {
    if (group < 0 || group >= own.ends) return group < 0 ? 0 : p->shape->m;
    const i64 end =
        decode_i64(A_TYPE, load_code(A_TYPE, p->data[SLOT_A], group * p->shape->views[SLOT_A].row[0]));
    return (u64)end <= (u64)p->shape->m ? (int)end : p->shape->m + 1;
}

FN int tiles_in(routing_arguments own, int rows) { return (u32)(rows + own.tile_rows - 1) / own.tile_rows; }

FN void put_band(const problem *p, int entry, int expert, int first, int end, int first_entry) {
    const u32 words[4] = {(u32)expert, (u32)first, (u32)end, (u32)first_entry};
    store_global(p->data[SLOT_OUT] - (i64)(entry + 1) * (int)sizeof(band), words, sizeof(band));
}

/* Lists a group's bands from `entry` on, and returns the next entry. They share its tiles evenly. */
FN int list_group(const problem *p, routing_arguments own, int entry, int expert, int first, int end) {
    for (int left = tiles_in(own, end - first); left > 0;) {
        const int bands = (u32)(left + own.band_tiles - 1) / own.band_tiles,
                  tiles = (u32)(left + bands - 1) / bands;
        const int band_end = tiles == left ? end : first + tiles * own.tile_rows;
        ROLLED(i, tiles) put_band(p, entry + i, expert, first, band_end, entry);
        entry += tiles, left -= tiles, first = band_end;
    }
    return entry;
}

KERNEL(THREADS, 1) list_bands(PROBLEM_PARAMETERS, UNIFORM routing_arguments own) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const int groups = own.experts + EXTRA_GROUPS, each = (groups + THREADS - 1) / THREADS;
    const int first_group = thread_id() * each, end_group = smaller(first_group + each, groups);
    start_pass(p);
    tally seen = {{0, 0}}, before, all;
    for (int group = first_group; group < end_group; group++) {
        const int rows = end_of_group(p, own, group) - end_of_group(p, own, group - 1);
        /* One bad term would spoil an unknown expert's sums. */
        seen.counts[FAULTS] += rows < 0 || (LISTS_TERMS && group > own.experts && rows > 0);
        seen.counts[TILES] += tiles_in(own, rows);
    }
    add_tallies(arena, seen, &before, &all);
    const bool is_spoiled = all.counts[FAULTS] > 0;

    int entry = before.counts[TILES];
    for (int group = first_group; group < end_group; group++) {
        const int first = end_of_group(p, own, group - 1), end = end_of_group(p, own, group);
        const int expert = group < own.experts ? group : group == own.experts ? NO_ROW : BAD_ROW;
        if (LISTS_TERMS && expert >= 0) put_band(p, group, is_spoiled ? BAD_ROW : expert, first, end, group);
        if (!LISTS_TERMS && !is_spoiled) entry = list_group(p, own, entry, expert, first, end);
    }
    if (LISTS_TERMS) return;
    if (is_spoiled && thread_id() == 0) list_group(p, own, 0, BAD_ROW, 0, shape.m);
    const int listed = is_spoiled ? tiles_in(own, shape.m) : (int)all.counts[TILES];
    for (int idle = listed + thread_id(); idle < own.entries; idle += THREADS)
        put_band(p, idle, PAST_LAST_BAND, 0, 0, idle);
}
