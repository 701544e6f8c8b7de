/* The end of a weight gradient. A block's teams have summed different pixels for the same weights, and their
 * sums meet in shared memory, as an array [team][term][output channel]. */
#pragma once
#include "direct/layer.h"

FN SHARED sum *team_sum(SHARED u8 *arena, int terms, int team, int term, int col) {
    return (SHARED sum *)arena + (team * terms + term) * BLOCK_N + col;
}

/* Adds the teams up in a fixed tree, and finishes term i as row `first_row + i * row_step`. */
FN void finish_teams(const problem *p, SHARED u8 *arena, tile at, int terms, int first_row, int row_step) {
    SHARED sum *sums = team_sum(arena, terms, 0, 0, 0);
    const int count = terms * BLOCK_N;
    sync_block();
    for (int teams = TEAMS; teams > 1; teams = (teams + 1) / 2) {
        for (int i = thread_id(); i < teams / 2 * count; i += THREADS)
            sums[i] = add_sums(sums[i], sums[i + (teams + 1) / 2 * count]);
        sync_block();
    }
    for (int i = thread_id() * OUT_VECTOR; i < count; i += THREADS * OUT_VECTOR) {
        sum run[OUT_VECTOR];
        load_sums(run, (SHARED u8 *)(sums + i), OUT_VECTOR);
        finish_run(p, at.batch, first_row + i / BLOCK_N * row_step, at.col + i % BLOCK_N, run);
    }
}
