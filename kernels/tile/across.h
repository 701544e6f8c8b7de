/* The verbs that work across a row, for any unit in which a row has ROW_LANES lanes, ROW_LANE_STEP apart. A
 * kernel includes this after its unit. All of a row's lanes get the same bits. */
#pragma once
#include "tile/tile.h"

/* A NaN is never the greater. */
FN f32 joined_in_row(bool adds, f32 a, f32 b) { return adds ? a + b : fmaxf(a, b); }

FN void across_rows(tile_product of, SHARED u8 *spare, f32 *rows, bool adds) {
#if HAS_SHUFFLE
    UNROLLED(level, 6) {
        const int other = lane_id() ^ ROW_LANE_STEP << level;
        UNROLLED(i, 1 << level < ROW_LANES ? TILE_OWN_ROWS(of.a.mn) : 0)
            rows[i] = joined_in_row(adds, rows[i], bits_f32(shuffle(f32_bits(rows[i]), other)));
    }
#else
    SHARED f32 *all = (SHARED f32 *)spare;
    sync_plane();
    UNROLLED(i, TILE_OWN_ROWS(of.a.mn))
        all[tile_row(of, i) * ROW_LANES + lane_id() / ROW_LANE_STEP % ROW_LANES] = rows[i];
    sync_plane();
    UNROLLED(i, TILE_OWN_ROWS(of.a.mn)) {
        const SHARED f32 *row = all + tile_row(of, i) * ROW_LANES;
        rows[i] = row[0];
        UNROLLED(lane, ROW_LANES - 1) rows[i] = joined_in_row(adds, rows[i], row[lane + 1]);
    }
#endif
}

FN void tile_row_max(tile_product of, SHARED u8 *spare, f32 *rows) { across_rows(of, spare, rows, false); }
FN void tile_row_sum(tile_product of, SHARED u8 *spare, f32 *rows) { across_rows(of, spare, rows, true); }
