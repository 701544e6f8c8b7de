/* A ring of stages that a producer fills by bulk copies and consumer warps drain. Each side holds its own
 * cursor. The arena starts with the barriers; the host defines RING_OFFSET and STAGE_BYTES. */
#pragma once
#include "hopper.h"
#include "shared/geometry.h"

/* Barriers by number: each stage's `full` and `empty`, then two for a routine's own use. */
enum { MOST_STAGES = 32, FULL = 0, EMPTY = MOST_STAGES, SPARE = 2 * MOST_STAGES };

typedef struct ring {
    SHARED u8 *memory;
    u32 arena; /* its address */
    int stages, at, parity;
    int peers, first_peer; /* the blocks of the cluster whose producers write this block's stages */
} ring;

FN u32 barrier_at(const ring *r, int number) { return r->arena + 8 * number; }
FN u32 stage_offset(const ring *r) { return RING_OFFSET + r->at * STAGE_BYTES; }

/* The block, or its peers too, must meet before the ring is used. `warps` consumers of each block read a
 * stage. */
FN ring open_ring(const geometry *g, SHARED u8 *arena, int warps, int first_peer) {
    /* Without the shuffle, ptxas works the address out again at every stage, from a slow register. */
    const u32 address = shuffle(shared_address(arena), 0);
    const ring r = {arena, address, g->stages, 0, 0, g->multicast[SLOT_A] * g->multicast[SLOT_B], first_peer};
    if (thread_id() < r.stages) {
        barrier_init(barrier_at(&r, FULL + thread_id()), 1);
        barrier_init(barrier_at(&r, EMPTY + thread_id()), warps * r.peers);
    }
    if (thread_id() < 2) barrier_init(barrier_at(&r, SPARE + thread_id()), warps);
    if (thread_id() < MOST_STAGES) publish_barriers();
    return r;
}

FN void next_stage(ring *r) {
    if (++r->at == r->stages) r->at = 0, r->parity ^= 1;
}

FN void skip_stages(ring *r, int count) {
    const u32 ahead = r->at + count, laps = ahead / r->stages;
    r->at = ahead - laps * r->stages;
    r->parity ^= laps & 1;
}

/* The producer waits for a stage to be free. Returns the barrier at which its `bytes` must count. */
FN u32 claim_stage(const ring *r, int bytes) {
    barrier_wait(barrier_at(r, EMPTY + r->at), r->parity ^ 1);
    barrier_arrive_expecting(barrier_at(r, FULL + r->at), bytes);
    return barrier_at(r, FULL + r->at);
}

FN void await_stage(const ring *r) { barrier_wait(barrier_at(r, FULL + r->at), r->parity); }

/* A whole warp gives back the stage before its cursor. */
FN void release_last_stage(const ring *r) {
    const int last = (r->at ? r->at : r->stages) - 1;
    if (lane_id() < r->peers) barrier_arrive_at_peer(barrier_at(r, EMPTY + last), r->first_peer + lane_id());
}
