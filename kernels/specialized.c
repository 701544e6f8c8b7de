/* Hopper's routine for all but skinny products. A block stays on its SM and takes tile after tile: a producer
 * feeds two consumer warpgroups, which share each tile or, with ping-pong, take tiles in turn. */
#include "staged_store.h"

enum { CONSUMER_WARPS = 8, TEAMS = 1 + PLAN_PING_PONG };

/* The blocks of a cluster take tiles that lie one below the other. */
FN int rank_in_cluster(const problem *p) { return block_id(0) & (p->shape->multicast - 1); }
FN int first_tile(const problem *p) { return block_id(0) >> (p->shape->multicast - 1); }
FN int tile_stride(const problem *p) { return block_count(0) >> (p->shape->multicast - 1); }

FN tile own_tile(const problem *p, int index) {
    tile at = tile_at(p, index, PLAN_M * p->shape->multicast, PLAN_N);
    at.row += rank_in_cluster(p) * PLAN_M;
    return at;
}

FN void produce(const problem *p, ring *r, const tensor_map *a, const tensor_map *b) {
    for (u32 index = first_tile(p); index < (u32)p->shape->tiles; index += tile_stride(p)) {
        const tile at = own_tile(p, index);
        load_slice(p, r, a, b, at, slice_of(p, at, 0), rank_in_cluster(p));
    }
}

/* Taking turns keeps one team's epilogue under the other's product, and the ring's parities unambiguous. */
FN void consume(const problem *p, ring *r, staging *s, int warp) {
    const int team = warp / PLAN_WARPS_M, top = warp % PLAN_WARPS_M / 4 * 64 * REPEATS;
    int turn = 0;
    for (u32 index = first_tile(p); index < (u32)p->shape->tiles; index += tile_stride(p), turn++) {
        const tile at = own_tile(p, index);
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
    if (shape.multicast > 1)
        sync_cluster();
    else
        sync_block();
    await_earlier_kernels();

    if (warp < CONSUMER_WARPS) {
        grow_registers(232);
        staging s = {
            arena + STAGING_OFFSET + warp * 2 * BUFFER_BYTES, 0, {OUTPUT_MAP(out), OUTPUT_MAP(out2)}};
        consume(p, &r, &s, warp);
    } else {
        shrink_registers(40);
        if (warp == CONSUMER_WARPS && is_elected()) produce(p, &r, &a, &b);
    }
    /* A peer may yet arrive at this block's barriers. */
    if (shape.multicast > 1) sync_warp(), sync_cluster();
}
