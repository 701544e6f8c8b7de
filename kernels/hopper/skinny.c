/* Hopper's routine for few rows, few tiles, or quantized weights. B takes wgmma's 64-row side, so that m may
 * be as small as 8. A block has one tile and one slice of k, and the blocks of a cluster add their slices up
 * in each other's shared memory. The producer is a warp, or a whole warpgroup if the consumers need its
 * registers. */
#include "hopper/tile_wgmma.h"

/* The sums take the ring's place, as rows of the output. The 4 keeps them off each other's banks. */
enum { CONSUMERS = 32 * PLAN_WARPS_N, PITCH = PLAN_N + 4, ROW_RUNS = PLAN_N / 4 };
/* Reads of four sums that a thread has in flight: many runs if the tile is large, or else many peers. */
enum { RUNS = PLAN_M * ROW_RUNS >= 8 * CONSUMERS ? 4 : 1, PEERS = 8 / RUNS };

/* Memory would stand idle from one kernel's last loads to the next one's first. So a kernel admits the next
 * as its own loads end, and asks L2 for its first weights before it waits for the kernel before it. */
FN void produce(const problem *p, ring *r, const tensor_map *a, const tensor_map *b, tile at, slice part) {
    const sharing alone[2] = {{0, 0}, {0, 0}};
    const bool prefetches = at.row == 0 && block_id(0) < p->shape->prefetching_blocks;
    ROLLED(step, prefetches ? smaller(part.steps, r->stages) : 0)
    prefetch_weights(p, b, at, part.first + step);
    await_inputs(p);
    ROLLED(step, part.steps) {
        load_stage(p, r, a, b, at, part.first + step, alone);
        if (step == p->shape->admitting_step) admit_later_kernels();
    }
}

FN void consume(const problem *p, ring *r, tile at, slice part, int warp) {
    const int top = warp / 4 * 64 * REPEATS;
    sum sums[REPEATS][SUMS];
    start_product(p, r, sums, at, top, part);
    end_product(r, sums);

    sync_threads(1, CONSUMERS);
    SHARED sum *own = (SHARED sum *)(r->memory + RING_OFFSET) + lane_id() % 4 * 2 * PITCH + top +
                      warp % 4 * 16 + lane_id() / 4;
    UNROLLED(repeat, REPEATS) {
        UNROLLED(i, SUMS) own[(i / 4 * 8 + i % 2) * PITCH + repeat * 64 + i / 2 % 2 * 8] = sums[repeat][i];
    }
}

/* Adds, in order, the slices that PEERS blocks from `first` on have of each run. */
FN void add_slices(const u32 addresses[RUNS], int first, int peers, sum sums[RUNS][4]) {
    u32x4 slices[PEERS][RUNS];
    UNROLLED(peer, PEERS) {
        if (peer == 0 || first + peer < peers)
            UNROLLED(i, RUNS) slices[peer][i] = load_from_peer(addresses[i], first + peer);
    }
    UNROLLED(peer, PEERS) {
        if (peer > 0 && first + peer >= peers) break;
        UNROLLED(i, RUNS) {
            const u32 codes[4] = {slices[peer][i].x, slices[peer][i].y, slices[peer][i].z, slices[peer][i].w};
            UNROLLED(e, 4) {
                const sum value = PASTE(decode_, SUM)(SUM_TYPE, codes[e]);
                sums[i][e] = first + peer == 0 ? value : add_sums(sums[i][e], value);
            }
        }
    }
}

/* The blocks of a cluster deal the tile's runs out among them. */
FN void finish_share(const problem *p, u32 partial_sums, tile at, int rank) {
    const int peers = p->shape->cluster.value;
    const u32 runs = smaller(PLAN_M, p->shape->m - at.row) * ROW_RUNS, stride = peers * CONSUMERS;
    for (u32 first = rank * CONSUMERS + thread_id(); first < runs; first += RUNS * stride) {
        u32 addresses[RUNS];
        UNROLLED(i, RUNS) {
            const u32 run = smaller(first + i * stride, runs - 1);
            addresses[i] = partial_sums + (run / ROW_RUNS * PITCH + run % ROW_RUNS * 4) * 4;
        }
        sum sums[RUNS][4];
        add_slices(addresses, 0, peers, sums);
        ROLLED(group, (peers - 1) / PEERS) add_slices(addresses, (group + 1) * PEERS, peers, sums);
        UNROLLED(i, RUNS) {
            const u32 run = first + i * stride;
            const int row = at.row + run / ROW_RUNS, col = at.col + run % ROW_RUNS * 4;
            if (run < runs)
                UNROLLED(e, 4 / OUT_VECTOR)
                    finish_run(p, at.batch, row, col + e * OUT_VECTOR, sums[i] + e * OUT_VECTOR);
        }
    }
}

FN void meet(const geometry *g) {
    sync_warp();
    if (g->cluster.value > 1)
        sync_cluster();
    else
        sync_block();
}

KERNEL(THREADS, RESIDENT) skinny(PROBLEM_PARAMETERS OPERAND_MAPS) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const int warp = warp_id(), index = quotient(block_id(0), shape.cluster),
              rank = block_id(0) - index * shape.cluster.value;
    if (warp == PLAN_WARPS_N && is_elected()) prefetch_map(&a), prefetch_map(B_MAP);
    const tile at = tile_at(p, index, PLAN_M, PLAN_N);
    const slice part = slice_of(p, at, rank);
    ring r = open_ring(&shape, arena, PLAN_WARPS_N, rank);
    sync_block();

    if (warp < PLAN_WARPS_N) {
        if (THREADS == 384) grow_registers(232);
        await_inputs(p);
        consume(p, &r, at, part, warp);
        meet(&shape);
        finish_share(p, r.arena + RING_OFFSET, at, rank);
    } else {
        if (THREADS == 384) shrink_registers(40);
        if (warp == PLAN_WARPS_N && is_elected()) produce(p, &r, &a, B_MAP, at, part);
        meet(&shape);
    }
    /* A peer may yet read this block's sums. */
    if (shape.cluster.value > 1) meet(&shape);
    end_pass(p);
}
