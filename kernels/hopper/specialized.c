/* Hopper's routine for all but skinny products. A block stays on its SM and takes tile after tile. A producer
 * feeds two consumer warpgroups, which share each tile or, with ping-pong, take tiles in turn. */
#include "hopper/staged_store.h"

enum { TEAMS = CONSUMER_WARPS / TILE_WARPS, PING_PONG = TEAMS == 2, PRODUCER_WARP = CONSUMER_WARPS };

/* A cluster takes a rectangle of tiles at a time, and its ranks run down it and then across. The blocks of a
 * row share A, and those of a column share B. A count of blocks is 1, 2 or 4, so half of it is its log2. */
#define LOG2_OF(blocks) ((blocks) / 2)

FN int tile_width(const specialized_arguments *given) { return WIDTHS > 1 ? given->width : OUT_COLS; }

typedef struct tile_walk {
    u32 index, stride, rank; /* the cluster's rectangle, the step to its next, and this block's rank */
    int row, col;            /* of this block's tile in the rectangle */
    int phase, turn;         /* each phase of a tile is a turn of its own */
} tile_walk;

FN tile_walk start_walk(const specialized_arguments *given, const ring *r) {
    const u32 rank = block_id(0) & (r->peers - 1), tall = given->pipeline.multicast[SLOT_B];
    const tile_walk made = {(u32)block_id(0) >> LOG2_OF(r->peers), (u32)block_count(0) >> LOG2_OF(r->peers),
                            rank, (int)(rank & (tall - 1)) * OUT_ROWS,
                            (int)(rank >> LOG2_OF(tall)) * tile_width(given)};
    return made;
}

FN void walk_on(const specialized_arguments *given, tile_walk *w) {
    w->turn++;
    if (!HAS_PHASES || ++w->phase == given->phase_run) w->phase = 0, w->index += w->stride;
}

FN tile own_tile(const problem *p, const specialized_arguments *given, tile_walk w) {
    tile at = find_tile(p, w.index, OUT_ROWS * given->pipeline.multicast[SLOT_B],
                        tile_width(given) * given->pipeline.multicast[SLOT_A]);
    at.batch += w.phase, at.row += w.row, at.col += w.col;
    return at;
}

FN slice own_slice(const problem *p, const specialized_arguments *given, tile at) {
    const slice of_phase = {0, given->phases[HAS_PHASES ? at.batch : 0].steps};
    const slice of_terms = {0, COPIES_TERMS ? steps_of_terms(band_at(p, at.batch), BLOCK_K) : 0};
    return HAS_PHASES ? of_phase : COPIES_TERMS ? of_terms : slice_of(p, at, 0);
}

FN tma_source source_of(const specialized_arguments *given, int slot, const tensor_map *map, u32 rank) {
    const u32 tall = given->pipeline.multicast[SLOT_B], peers = given->pipeline.multicast[slot],
              row = rank & (tall - 1);
    const u32 first_row = peers == 4 ? 0xF : 1 | 1 << tall, first_col = (1u << tall) - 1; /* masks of ranks */
    const u32 place = slot == SLOT_A ? rank >> LOG2_OF(tall) : row; /* among the peers */
    const u32 blocks = slot == SLOT_A ? first_row << row : first_col << (rank - row);
    tma_source made = lone_source(&given->pipeline, slot, map);
    made.blocks = peers > 1 ? (int)blocks : 0, made.first_line = given->peer_lines[slot] * (int)place;
    return made;
}

FN void produce(const problem *p, const specialized_arguments *given, ring *r,
                const tensor_map *const maps[SOURCES], bool is_first_warp) {
    tile_walk w = start_walk(given, r);
    tma_source from[SOURCES];
    UNROLLED(i, SOURCES) from[i] = source_of(given, slot_of_source(i), maps[i], w.rank);
    await_routes(p);
    for (; w.index < (u32)p->shape->tiles; walk_on(given, &w)) {
        tile at = own_tile(p, given, w);
        if (lacks_expert(at)) break; /* so do all that follow */
        const slice part = own_slice(p, given, at);
        production own;
        start_production(p, at, is_first_warp, &own);
        /* A tile that only fills its cluster loads what another does, since TMA is slow past the edge. */
        at.row = at.row < p->shape->m ? at.row : 0, at.col = at.col < p->shape->n ? at.col : 0;
        if (w.turn == 0) start_pass(p); /* last, so that finding the tile overlaps the wait */
        /* A phase skips the steps of the others' taps. */
        const int run = HAS_PHASES ? given->tap_steps : part.steps;
        u32 runs = HAS_PHASES ? given->phases[at.batch].taps : 1;
        for (int first = part.first; runs; runs >>= 1, first += run) ROLLED(step, runs & 1 ? run : 0)
        produce_stage(p, r, &given->pipeline, from, &own, at, first + step);
    }
    end_production();
}

/* With ping-pong, a warpgroup waits here until the other has issued its tile's multiplies. So one's epilogue
 * runs under the other's main loop, and neither is a whole lap of the ring ahead. */
FN u32 turn_barrier(const ring *r, int team) { return r->address + TURN_BARRIERS + BARRIER_BYTES * team; }

FN void multiply_tile(const problem *p, ring *r, accumulator sums[REPEATS][SUMS], tile at, portion own,
                      slice part, int team) {
    start_product(p, r, sums, at, own, part);
    if (PING_PONG && lane_id() == 0) barrier_arrive(turn_barrier(r, team ^ 1));
    end_product(r, sums, own, part);
    UNROLLED(repeat, REPEATS) {
        UNROLLED(i, SUMS - TILE_SUMS(WGMMA_M, own.columns)) sums[repeat][SUMS - 1 - i] = 0;
    }
}

FN void consume(const problem *p, const specialized_arguments *given, ring *r, staging *s, int warp) {
    const int team = warp / TILE_WARPS;
    const portion own = portion_of(warp, COLUMNS);
    for (tile_walk w = start_walk(given, r); w.index < (u32)p->shape->tiles; walk_on(given, &w)) {
        const tile at = own_tile(p, given, w);
        const slice part = own_slice(p, given, at);
        if (lacks_expert(at)) {
            if (at.lack == PAST_LAST_BAND) break;
            blank_tile(p, at, BLOCK_M, OUT_COLS, thread_id(), CONSUMER_WARPS * WARP_THREADS);
            continue;
        }
        if (w.turn % TEAMS != team) {
            skip_stages(r, part.steps);
            continue;
        }
        const tile first = {at.batch, at.row + own.top + warp % WARPGROUP_WARPS * WARP_ROWS,
                            at.col + own.first_column, at.end};
        prefetched ahead;
        prefetch_inputs(p, first, &ahead);

        accumulator sums[REPEATS][SUMS];
        /* The parity is such that the first team does not wait for its first turn. */
        if (PING_PONG) barrier_wait(turn_barrier(r, team), (w.turn / TEAMS ^ team ^ 1) & 1);
            /* A wgmma's width is part of the instruction, so each width has a main loop. */
#define MULTIPLY(steps)                                                                                      \
    multiply_tile(p, r, sums, at, portion_of(warp, COLUMNS - steps * WIDTH_STEP), part, team)
#if WIDTHS > 1
        const int narrower = (BLOCK_N - given->width) / WIDTH_STEP;
        narrower == 3 ? MULTIPLY(3) : narrower == 2 ? MULTIPLY(2) : narrower == 1 ? MULTIPLY(1) : MULTIPLY(0);
#else
        MULTIPLY(0);
#endif
        s->end = WIDTHS > 1 ? smaller(at.col + given->width, p->shape->n) : p->shape->n;
        finish_tile(p, s, &ahead, first, sums);
    }
    if (STORES_BY_TMA && is_elected()) await_box_stores(0);
}

#if !STORES_BY_TMA
#define OUTPUT_MAPS
#define OUTPUT_MAP(name) 0
#elif OUTPUTS == 1
#define OUTPUT_MAPS , UNIFORM tensor_map out
#define OUTPUT_MAP(name) &out
#else
#define OUTPUT_MAPS , UNIFORM tensor_map out, UNIFORM tensor_map out2
#define OUTPUT_MAP(name) &name
#endif

KERNEL(FULL_BLOCK_THREADS, 1)
specialized(PROBLEM_PARAMETERS, UNIFORM specialized_arguments given A_PARAMETER B_PARAMETERS OUTPUT_MAPS) {
    SHARED_ARENA(arena);
    OPEN_PROBLEM(p);
    const int warp = warp_id();
    const tensor_map *const maps[SOURCES] = {A_MAP, B_MAPS};
    if (warp == PRODUCER_WARP && is_elected()) prefetch_maps(maps);
    ring r = open_pipeline(&given.pipeline, arena, STAGING_START + CONSUMER_WARPS * STAGING_BYTES, 0);
    if (thread_id() < 2) barrier_init(turn_barrier(&r, thread_id()), TILE_WARPS);
    if (thread_id() < WARP_THREADS) publish_barriers();
    sync_blocks(r.peers);

    if (warp < CONSUMER_WARPS) {
        grow_registers(CONSUMER_SHARE);
        SHARED u8 *buffers = arena + STAGING_START + warp * STAGING_BYTES;
        staging s = {buffers, 0, 0, given.pipeline.streamed_slots, {OUTPUT_MAP(out), OUTPUT_MAP(out2)}};
        if (warp == 0 && is_elected())
            UNROLLED(output, STORES_BY_TMA ? OUTPUTS : 0) prefetch_map(s.maps[output]);
        start_pass(p);
        consume(p, &given, &r, &s, warp);
    } else {
        shrink_registers(PRODUCER_SHARE);
        if (is_producer(warp == PRODUCER_WARP)) produce(p, &given, &r, maps, warp == PRODUCER_WARP);
    }
    /* A peer may yet arrive at this block's barriers. */
    if (r.peers > 1) sync_warp(), sync_cluster();
    end_pass(p);
}
