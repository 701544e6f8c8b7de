/* Hopper's routine for few rows, few tiles, or quantized weights. B is wgmma's left operand, so that m may be
 * as small as 8. It is split-K within a cluster: a block has one tile and one slice of k, and the blocks add
 * up their partial sums through each other's shared memory. */
#include "hopper/main_loop.h"

SKINNY_CONTRACT(CHECK_DEFINED)

enum { CONSUMERS = TILE_WARPS * WARP_THREADS, PRODUCER_WARP = TILE_WARPS };
enum { PITCH = PARTIAL_SUM_PITCH(BLOCK_N), ROW_VECTORS = OUT_COLS / SUM_VECTOR };
/* A thread has READS of partial sums in flight: of many vectors in a large tile, or else from many peers. */
enum { READS = 8, VECTORS = BLOCK_M * ROW_VECTORS >= READS * CONSUMERS ? 4 : 1, PEERS = READS / VECTORS };

FN void list_sources(const skinny_arguments *given, const tensor_map *const maps[SOURCES],
                     tma_source from[SOURCES]) {
    UNROLLED(i, SOURCES) from[i] = lone_source(&given->pipeline, slot_of_source(i), maps[i]);
}

/* Memory would stand idle from one kernel's last loads to the next one's first. So a kernel admits the next
 * as its own loads end, and asks L2 for its first weights before it waits for the kernel before it. */
FN void prefetch_weights(const problem *p, const tma_source from[SOURCES], tile at, int first, int steps) {
    const tma_operand b = boxes_of(SLOT_B);
    ROLLED(step, steps) {
        const int k = (first + step) * BLOCK_K;
        UNROLLED(i, DEQUANTIZES ? b.boxes : 0)
            prefetch_bytes(record_at(p, at, i, k), b.width,
                           cache_policy(from[SLOT_B].streamed_slots, SLOT_B));
        UNROLLED(i, B_HAS_MAP ? B_OPERANDS : 0)
            prefetch_operand(p, boxes_of_source(SLOT_B + i, 0), from[SLOT_B + i], at.batch, at.col, k);
    }
}

/* Until that wait a choice may be stale, which would only waste the prefetch. Two bytes name any expert. */
FN void prefetch_chosen_weights(const problem *p, const skinny_arguments *given,
                                const tensor_map *const maps[SOURCES], int index, int rank) {
    const int row = quotient(index, p->shape->batch_tiles), bytes = TYPE_BYTES(GROUPS_TYPE);
    const GLOBAL u8 *choice = p->data[GROUPS_SLOT] + row_offset(p, GROUPS_SLOT, GROUPS_FORM, row) * bytes;
    const u32 expert = peek_byte(choice) | (bytes > 1 ? peek_byte(choice + 1) << 8 : 0);
    if (expert >= p->shape->batch_axes[0].value) return;
    const tile at = {(int)expert, row, (index - row * (int)p->shape->batch_tiles.value) * OUT_COLS};
    const slice part = slice_of(p, at, rank);
    tma_source from[SOURCES];
    list_sources(given, maps, from);
    prefetch_weights(p, from, at, part.first, smaller(part.steps, given->pipeline.stages));
}

FN void produce(const problem *p, const skinny_arguments *given, ring *r,
                const tensor_map *const maps[SOURCES], tile at, slice part, bool is_first_warp) {
    tma_source from[SOURCES];
    list_sources(given, maps, from);
    const bool prefetches = !GROUPING && at.row == 0 && block_id(0) < given->prefetching_blocks;
    prefetch_weights(p, from, at, part.first, prefetches ? smaller(part.steps, r->layout.stages) : 0);
    await_inputs(p);
    production own;
    start_production(p, at, is_first_warp, &own);
    ROLLED(step, part.steps) {
        produce_stage(p, r, &given->pipeline, from, &own, at, part.first + step);
        if (step == given->admitting_step) admit_later_kernels();
    }
    end_production();
}

/* wgmma's rows are the output's columns, so the sums are stored transposed. */
FN void consume(const problem *p, ring *r, tile at, slice part, int warp) {
    const portion rows = portion_of(warp, COLUMNS);
    accumulator sums[REPEATS][SUMS];
    start_product(p, r, sums, at, rows, part);
    end_product(r, sums, rows, part);

    sync_threads(CONSUMERS_BARRIER, CONSUMERS); /* none still reads the stages */
    SHARED sum *own = (SHARED sum *)(r->arena + SKINNY_STAGES_START) + lane_col() * PITCH + rows.top +
                      warp % WARPGROUP_WARPS * WARP_ROWS + lane_row();
    UNROLLED(repeat, REPEATS) {
        UNROLLED(i, SUMS) own[sum_col(i) * PITCH + repeat * WGMMA_M + sum_row(i)] = sums[repeat][i];
    }
}

/* Adds, in order, the partial sums that PEERS blocks from `first` on have of each vector, `shift` bytes past
 * its address. An address of 0 is none. */
FN void add_partial_sums(const u32 addresses[VECTORS], u32 shift, int first, int peers,
                         sum sums[VECTORS][SUM_VECTOR]) {
    u32x4 read[PEERS][VECTORS] = {{{0}}};
    UNROLLED(peer, PEERS) {
        UNROLLED(i, VECTORS) {
            if ((peer == 0 || first + peer < peers) && (i == 0 || addresses[i]))
                read[peer][i] = load_from_peer(addresses[i] + shift, first + peer);
        }
    }
    UNROLLED(peer, PEERS) {
        if (peer > 0 && first + peer >= peers) break;
        UNROLLED(i, VECTORS) {
            const u32 codes[] = {read[peer][i].x, read[peer][i].y, read[peer][i].z, read[peer][i].w};
            UNROLLED(e, SUM_VECTOR) {
                const sum value = PASTE(decode_, SUM)(SUM_TYPE, codes[e]);
                sums[i][e] = first + peer == 0 ? value : add_sums(sums[i][e], value);
            }
        }
    }
}

/* Vectors are numbered along the output's fast side, so that a warp's stores lie together. */
FN int vector_row(u32 index) { return OUT_ALONG_M ? index % BLOCK_M : index / ROW_VECTORS; }
FN int vector_col(u32 index) { return (OUT_ALONG_M ? index / BLOCK_M : index % ROW_VECTORS) * SUM_VECTOR; }

/* Each block of the cluster adds up and stores its share of the tile's vectors. */
FN void reduce_and_store(const problem *p, u32 partial_sums, tile at, int rank) {
    const int peers = p->shape->cluster.value;
    const int rows = OUT_ALONG_M ? BLOCK_M : smaller(BLOCK_M, end_of(p, at) - at.row);
    const u32 count = rows * ROW_VECTORS, stride = peers * CONSUMERS;
    for (u32 first = rank * CONSUMERS + thread_id(); first < count; first += VECTORS * stride) {
        u32 addresses[VECTORS];
        UNROLLED(i, VECTORS) {
            const u32 index = first + i * stride;
            addresses[i] = index < count
                               ? partial_sums + (vector_row(index) * PITCH + vector_col(index)) * SUM_BYTES
                               : 0;
        }
        sum sums[B_OPERANDS][VECTORS][SUM_VECTOR];
        UNROLLED(operand, B_OPERANDS) {
            const u32 shift = operand * OUT_COLS * SUM_BYTES;
            add_partial_sums(addresses, shift, 0, peers, sums[operand]);
            ROLLED(group, (peers - 1) / PEERS)
            add_partial_sums(addresses, shift, (group + 1) * PEERS, peers, sums[operand]);
        }
        UNROLLED(i, VECTORS) {
            const u32 index = first + i * stride;
            const int row = at.row + vector_row(index), col = at.col + vector_col(index);
            if (index < count)
                UNROLLED(e, SUM_VECTOR / OUT_VECTOR)
                    finish_tile_run(p, at, row, col + e * OUT_VECTOR, sums[0][i] + e * OUT_VECTOR,
                                    sums[B_OPERANDS - 1][i] + e * OUT_VECTOR);
        }
    }
}

KERNEL(THREADS, RESIDENT)
skinny(PROBLEM_PARAMETERS, UNIFORM skinny_arguments given A_PARAMETER B_PARAMETERS) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const int warp = warp_id(), index = quotient(block_id(0), shape.cluster),
              rank = block_id(0) - index * shape.cluster.value;
    const tensor_map *const maps[SOURCES] = {A_MAP, B_MAPS};
    if (warp == PRODUCER_WARP && is_elected()) {
        prefetch_maps(maps);
        if (GROUPING == BY_CHOICE && block_id(0) < given.prefetching_blocks)
            prefetch_chosen_weights(p, &given, maps, index, rank);
    }
    await_routes(p);
    const tile at = find_tile(p, index, BLOCK_M, OUT_COLS);
    if (lacks_expert(at)) {
        if (rank == 0) blank_tile(p, at, BLOCK_M, OUT_COLS, thread_id(), THREADS);
        return;
    }
    const slice part = slice_of(p, at, rank);
    ring r = open_pipeline(&given.pipeline, arena, SKINNY_STAGES_START, rank);
    if (thread_id() < WARP_THREADS) publish_barriers();
    sync_block();

    if (warp < TILE_WARPS) {
        if (THREADS == FULL_BLOCK_THREADS) grow_registers(CONSUMER_SHARE);
        await_inputs(p);
        consume(p, &r, at, part, warp);
        sync_warp(), sync_blocks(shape.cluster.value);
        reduce_and_store(p, r.address + SKINNY_STAGES_START, at, rank);
    } else {
        if (THREADS == FULL_BLOCK_THREADS) shrink_registers(PRODUCER_SHARE);
        if (is_producer(warp == PRODUCER_WARP)) produce(p, &given, &r, maps, at, part, warp == PRODUCER_WARP);
        sync_warp(), sync_blocks(shape.cluster.value);
    }
    /* A peer may yet read this block's sums. */
    if (shape.cluster.value > 1) sync_warp(), sync_cluster();
    end_pass(p);
}
