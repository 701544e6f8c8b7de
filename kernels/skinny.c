/* Hopper's routine for few rows, or few tiles. B takes wgmma's 64-row side, so that m may be as small as 8. A
 * block has one tile and one slice of k, and the blocks of a cluster add their slices up in each other's
 * shared memory. */
#include "tile_wgmma.h"

/* The sums take the ring's place, as rows of the output. The 4 keeps them off each other's banks. */
enum { THREADS = 32 * PLAN_WARPS_N + 32, PITCH = PLAN_N + 4, MOST_PEERS = 8 };

FN void consume(ring *r, SHARED u8 *arena, int warp, int steps) {
    const int top = warp / 4 * 64 * REPEATS;
    sum sums[REPEATS][SUMS];
    start_product(r, sums, top, steps);
    end_product(r, sums);

    sync_threads(1, 32 * PLAN_WARPS_N);
    SHARED sum *own =
        (SHARED sum *)(arena + RING_OFFSET) + lane_id() % 4 * 2 * PITCH + top + warp % 4 * 16 + lane_id() / 4;
    UNROLLED(repeat, REPEATS) {
        UNROLLED(i, SUMS) own[(i / 4 * 8 + i % 2) * PITCH + repeat * 64 + i / 2 % 2 * 8] = sums[repeat][i];
    }
}

/* Each block finishes its share of the tile, four columns at a time, adding the slices in order. */
FN void finish_share(const problem *p, u32 partial_sums, tile at, int rank) {
    const int peers = p->shape->cluster.value, runs = smaller(PLAN_M, p->shape->m - at.row) * (PLAN_N / 4);
    for (int run = thread_id() + rank * THREADS; run < runs; run += peers * THREADS) {
        const int row = run / (PLAN_N / 4), col = run % (PLAN_N / 4) * 4;
        u32x4 slices[MOST_PEERS];
        UNROLLED(peer, MOST_PEERS) {
            if (peer < peers) slices[peer] = load_from_peer(partial_sums + (row * PITCH + col) * 4, peer);
        }
        sum sums[4];
        UNROLLED(peer, MOST_PEERS) {
            const u32 codes[4] = {slices[peer].x, slices[peer].y, slices[peer].z, slices[peer].w};
            UNROLLED(e, 4) {
                const sum value = PASTE(decode_, SUM)(SUM_TYPE, codes[e]);
                if (peer == 0)
                    sums[e] = value;
                else if (peer < peers)
                    sums[e] = add_sums(sums[e], value);
            }
        }
        UNROLLED(i, 4 / OUT_VECTOR)
            finish_run(p, at.batch, at.row + row, at.col + col + i * OUT_VECTOR, sums + i * OUT_VECTOR);
    }
}

KERNEL(THREADS, RESIDENT) skinny(PROBLEM_PARAMETERS, UNIFORM tensor_map a, UNIFORM tensor_map b) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const int warp = warp_id(), index = quotient(block_id(0), shape.cluster),
              rank = block_id(0) - index * shape.cluster.value;
    if (warp == PLAN_WARPS_N && is_elected()) prefetch_map(&a), prefetch_map(&b);
    const tile at = tile_at(p, index, PLAN_M, PLAN_N);
    const slice part = slice_of(p, at, rank);
    ring r = open_ring(&shape, arena, PLAN_WARPS_N, rank);
    sync_block();
    await_earlier_kernels();

    if (warp < PLAN_WARPS_N)
        consume(&r, arena, warp, part.steps);
    else if (is_elected())
        load_slice(p, &r, &a, &b, at, part, 0);
    sync_warp();
    if (shape.cluster.value > 1)
        sync_cluster();
    else
        sync_block();
    finish_share(p, r.arena + RING_OFFSET, at, rank);
    /* A peer may yet read this block's sums. */
    if (shape.cluster.value > 1) sync_warp(), sync_cluster();
}
