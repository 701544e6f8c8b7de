/* A ring of pipeline stages in shared memory, which a producer fills by bulk copies and consumer warps drain.
 * Each stage has a `full` and an `empty` barrier. Every thread holds its own copy, with its own cursor. */
#pragma once
#include "hopper.h"
#include "hopper/contract.h"

/* In bytes from the arena: RING_BARRIER_BYTES at `barriers`, and up to MOST_STAGES stages from `start` on. */
typedef struct ring_layout {
    int barriers, start, stage_bytes, stages;
    int copiers; /* threads that arrive at each `full` barrier too, once their own part has landed */
} ring_layout;

typedef struct ring {
    SHARED u8 *arena;
    u32 address; /* of the arena */
    ring_layout layout;
    int peers, first_peer; /* the blocks of the cluster whose producers write this block's stages */
    int at, parity;        /* the cursor: a stage, and a bit that flips with each lap */
} ring;

FN u32 ring_barrier(const ring *r, int i) { return r->address + r->layout.barriers + BARRIER_BYTES * i; }
FN u32 full_barrier(const ring *r, int stage) { return ring_barrier(r, stage); }
FN u32 empty_barrier(const ring *r, int stage) { return ring_barrier(r, MOST_STAGES + stage); }
FN u32 stage_offset(const ring *r) { return r->layout.start + r->at * r->layout.stage_bytes; }
FN u32 stage_address(const ring *r) { return r->address + stage_offset(r); }

/* `readers` of each block give a stage back, usually one for each warp. Once its rings are open, the first
 * warp must call publish_barriers(), and the block and its peers must synchronize. */
FN ring open_ring(SHARED u8 *arena, ring_layout layout, int readers, int peers, int first_peer) {
    /* Without the shuffle, ptxas works the address out again at every stage, from a slow register. */
    const ring r = {arena, shuffle(shared_address(arena), 0), layout, peers, first_peer, 0, 0};
    if (thread_id() < layout.stages) {
        barrier_init(full_barrier(&r, thread_id()), 1 + layout.copiers);
        barrier_init(empty_barrier(&r, thread_id()), readers * peers);
    }
    return r;
}

FN void next_stage(ring *r) {
    if (++r->at == r->layout.stages) r->at = 0, r->parity ^= 1;
}

FN void skip_stages(ring *r, int count) {
    const u32 ahead = r->at + count, laps = ahead / r->layout.stages;
    r->at = ahead - laps * r->layout.stages;
    r->parity ^= laps & 1;
}

FN void await_free_stage(const ring *r) { barrier_wait(empty_barrier(r, r->at), r->parity ^ 1); }

/* The producer waits for a stage to be free. Returns the barrier at which its `bytes` must count. */
FN u32 claim_stage(const ring *r, int bytes) {
    await_free_stage(r);
    barrier_arrive_expecting(full_barrier(r, r->at), bytes);
    return full_barrier(r, r->at);
}

FN void await_stage(const ring *r) { barrier_wait(full_barrier(r, r->at), r->parity); }

/* A whole warp gives back the stage before its cursor. */
FN void release_last_stage(const ring *r) {
    const int last = (r->at ? r->at : r->layout.stages) - 1;
    if (lane_id() < r->peers) barrier_arrive_at_peer(empty_barrier(r, last), r->first_peer + lane_id());
}

/* All threads of a cluster of that many blocks meet. */
FN void sync_blocks(u32 blocks) { blocks > 1 ? sync_cluster() : sync_block(); }
