/* What the producer and the consumers of a block share. */
#pragma once
#include "attention/scores.h"
#include "hopper/ring.h"
#include "hopper_attention/contract.h"

HOPPER_ATTENTION_CONTRACT(CHECK_DEFINED)

enum { IS_BACKWARD = HAS(SLOT_DY), TEAM_WARPS = TILE_ROWS / WARP_ROWS };
enum { OWNED_BOX_BYTES = TILE_ROWS * WIDEST_SWIZZLE, WALKED_BOX_BYTES = STEP * WIDEST_SWIZZLE };

/* A note goes with the first stage of each step. It is the step's first position, plus these. */
enum { IS_LAST_STEP = 1, HAS_EDGE = 2, HAS_BAD_PAGE = 4, HAS_LARGE_LSE = 8, NOTE_FLAGS = 15 };

typedef struct block {
    call c;
    ring owned, walked;
    int tiles_taken;
} block;

/* All threads call it. Where lanes pass the queries' terms through a stage, each arrives at its barriers for
 * itself. compute-sanitizer's racecheck does not let one lane stand for its warp. */
FN block open_block(call c, SHARED u8 *arena) {
    const int readers = OWNS_KEYS ? TEAM_WARPS * WARP_THREADS : TEAM_WARPS;
    const ring_layout owned = {0, OWNED_START, OWNED_BYTES, OWNED_STAGES};
    const ring_layout walked = {RING_BARRIER_BYTES, WALKED_START, WALKED_BYTES, WALKED_STAGES,
                                OWNS_KEYS ? WARP_THREADS : 0};
    block made = {c, open_ring(arena, owned, TEAM_WARPS, 1, 0), open_ring(arena, walked, readers, 1, 0), 0};
    made.walked.address = made.owned.address;
    if (thread_id() < WARP_THREADS) publish_barriers();
    sync_block();
    return made;
}

/* The tile's that was taken `age` tiles before the latest. A negative `part` ends the block's work. */
FN SHARED work *kept_work(const block *b, int age) {
    return (SHARED work *)(b->owned.arena + WORKS_START +
                           (u32)(b->tiles_taken - age) % KEPT_WORKS * WORK_BYTES);
}
FN SHARED u32 *note_of(const ring *r) { return (SHARED u32 *)(r->arena + NOTES_START) + r->at; }
FN SHARED f32 *terms_of(const ring *r) {
    return (SHARED f32 *)(r->arena + TERMS_START + r->at * TERMS_BYTES(STEP));
}

/* Weights are raised by one FMA, 2^(product * gain - offset). From this offset on, its rounding would show,
 * and the difference is taken first. */
#define LARGE_OFFSET 0x1p15f

FN bool is_large_lse(f32 lse) { return lse != MINUS_INFINITY && fabsf(lse) * LOG2_E >= LARGE_OFFSET; }

/* What the backward pass takes from a query's scores, or else its offset. With no key seen, that leaves 0. */
FN f32 exponent_base(f32 lse, bool is_large) {
    return lse == MINUS_INFINITY ? -lse : SCALES_FIRST || is_large ? lse : lse * LOG2_E;
}
