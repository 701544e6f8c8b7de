/* Hopper's routine for all but skinny products. A block stays on its SM and takes tile after tile: a producer
 * feeds two consumer warpgroups, which share each tile or, with ping-pong, take tiles in turn. */
#include "hopper/staged_store.h"

enum { CONSUMER_WARPS = 8, TEAMS = 1 + PLAN_PING_PONG };

/* A cluster of 1, 2 or 4 blocks takes a rectangle of tiles at a time. */
typedef struct walk {
    u32 first, stride, rank;
    int row, col; /* of this block's tile in the rectangle */
} walk;

FN walk start_walk(const problem *p, const ring *r) {
    const u32 rank = block_id(0) & (r->peers - 1), tall = p->shape->multicast[SLOT_B];
    const walk made = {(u32)block_id(0) >> r->peers / 2, (u32)block_count(0) >> r->peers / 2, rank,
                       (int)(rank & (tall - 1)) * PLAN_M, (int)(rank >> tall / 2) * PLAN_N};
    return made;
}

FN tile own_tile(const problem *p, walk w, u32 index) {
    tile at = tile_at(p, index, PLAN_M * p->shape->multicast[SLOT_B], PLAN_N * p->shape->multicast[SLOT_A]);
    at.row += w.row, at.col += w.col;
    return at;
}

FN void produce(const problem *p, ring *r, const tensor_map *a, const tensor_map *b) {
    const walk w = start_walk(p, r);
    const sharing shared[2] = {sharing_of(p, SLOT_A, w.rank), sharing_of(p, SLOT_B, w.rank)};
    for (u32 index = w.first; index < (u32)p->shape->tiles; index += w.stride) {
        const tile at = own_tile(p, w, index);
        const slice part = slice_of(p, at, 0);
        if (index == w.first) start_pass(p); /* last, so that finding the tile overlaps the wait */
        ROLLED(step, part.steps) load_stage(p, r, a, b, at, part.first + step, shared);
    }
}

/* Taking turns keeps one team's epilogue under the other's product, and the ring's parities unambiguous. */
FN void consume(const problem *p, ring *r, staging *s, int warp) {
    const int team = warp / PLAN_WARPS_M, top = warp % PLAN_WARPS_M / 4 * 64 * REPEATS;
    int turn = 0;
    const walk w = start_walk(p, r);
    for (u32 index = w.first; index < (u32)p->shape->tiles; index += w.stride, turn++) {
        const tile at = own_tile(p, w, index);
        const slice part = slice_of(p, at, 0);
        if (turn % TEAMS != team) {
            skip_stages(r, part.steps);
            continue;
        }
        const tile first = {at.batch, at.row + top + warp % 4 * 16, at.col};
        held_inputs held;
        fetch_inputs(p, first, &held);

        sum sums[REPEATS][SUMS];
        if (PLAN_PING_PONG) barrier_wait(barrier_at(r, SPARE + team), (turn / 2 ^ team ^ 1) & 1);
        start_product(p, r, sums, at, top, part);
        if (PLAN_PING_PONG && lane_id() == 0) barrier_arrive(barrier_at(r, SPARE + (team ^ 1)));
        end_product(r, sums);
        finish_tile(p, s, &held, first, sums);
    }
    if (STORE_BY_TMA && is_elected()) await_box_stores(0);
}

#if !STORE_BY_TMA
#define OUTPUT_MAPS
#define OUTPUT_MAP(name) 0
#elif OUTPUTS == 1
#define OUTPUT_MAPS , UNIFORM tensor_map out
#define OUTPUT_MAP(name) &out
#else
#define OUTPUT_MAPS , UNIFORM tensor_map out, UNIFORM tensor_map out2
#define OUTPUT_MAP(name) &name
#endif

KERNEL(384, 1) specialized(PROBLEM_PARAMETERS OPERAND_MAPS OUTPUT_MAPS) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const int warp = warp_id();
    if (warp == CONSUMER_WARPS && is_elected()) prefetch_map(&a), prefetch_map(&b);
    ring r = open_ring(&shape, arena, PLAN_WARPS_M, 0);
    if (r.peers > 1)
        sync_cluster();
    else
        sync_block();

    if (warp < CONSUMER_WARPS) {
        grow_registers(232);
        staging s = {
            arena + STAGING_OFFSET + warp * 2 * BUFFER_BYTES, 0, {OUTPUT_MAP(out), OUTPUT_MAP(out2)}};
        if (warp == 0 && is_elected())
            UNROLLED(output, STORE_BY_TMA ? OUTPUTS : 0) prefetch_map(s.maps[output]);
        start_pass(p);
        consume(p, &r, &s, warp);
    } else {
        shrink_registers(40);
        if (warp == CONSUMER_WARPS && is_elected()) produce(p, &r, &a, &b);
    }
    /* A peer may yet arrive at this block's barriers. */
    if (r.peers > 1) sync_warp(), sync_cluster();
    end_pass(p);
}
