/* Running totals of two counts over a block's threads. */
#pragma once
#include "groups/contract.h"
#include "words.h"

ROUTING_CONTRACT(CHECK_DEFINED)

typedef struct tally {
    u32 counts[2];
} tally;

FN SHARED u8 *tally_at(SHARED u8 *arena, int round, int thread) {
    return arena + (round % 2 * THREADS + thread) * TALLY_BYTES;
}

/* Gives the sum of `own` over the threads before this one, and over them all. Each round doubles the threads
 * that a sum covers. */
FN void add_tallies(SHARED u8 *arena, tally own, tally *before, tally *all) {
    tally running = own;
    int round = 0;
    store_shared(tally_at(arena, round, thread_id()), running.counts, TALLY_BYTES);
    sync_block();
    for (int reach = 1; reach < THREADS; reach *= 2) {
        tally earlier = {{0, 0}};
        if (thread_id() >= reach)
            load_shared(earlier.counts, tally_at(arena, round, thread_id() - reach), TALLY_BYTES);
        UNROLLED(i, 2) running.counts[i] += earlier.counts[i];
        store_shared(tally_at(arena, ++round, thread_id()), running.counts, TALLY_BYTES);
        sync_block();
    }
    load_shared(all->counts, tally_at(arena, round, THREADS - 1), TALLY_BYTES);
    UNROLLED(i, 2) before->counts[i] = running.counts[i] - own.counts[i];
}
