/* The one product of specialized.c and skinny.c: how a stage of it is loaded and multiplied. */
#pragma once
#include "groups/tiles.h"
#include "hopper/loader_lines.h"
#include "hopper/loader_tma.h"
#include "hopper/ring.h"
#include "quantized_view.h"
#include "tile/wgmma.h"

PIPELINE_CONTRACT(CHECK_DEFINED)

enum { RIGHT = 1 - LEFT, COLUMNS = (RIGHT == SLOT_A ? BLOCK_M : BLOCK_N) / ABREAST };
enum { REPEATS = (LEFT == SLOT_A ? BLOCK_M : BLOCK_N) * ABREAST / (TILE_WARPS * WARP_ROWS) };
enum { SUMS = TILE_SUMS(WGMMA_M, COLUMNS), OUT_ROWS = BLOCK_M / A_OPERANDS, OUT_COLS = BLOCK_N / B_OPERANDS };
/* Where A is gated, the gate has a warpgroup's further repeats. */
enum { OUT_REPEATS = REPEATS / A_OPERANDS };
enum { LEFT_IN_REGISTERS = GATHERS || (DEQUANTIZES && !EXPANDS) };
enum { CONSUMERS_BARRIER = 1 }; /* for sync_threads() */
/* A stage is loaded from A, from B and from any gate. */
enum { GATE_SOURCE = 2, SOURCES = 3 };

/* A kernel takes the maps of those, but none for lines that are copied, nor for records. */
#define A_HAS_MAP (!COPIERS && !(DEQUANTIZES && LEFT == SLOT_A))
#define B_HAS_MAP (GROUPING != BY_TERMS && !(DEQUANTIZES && LEFT == SLOT_B))
#define GATE_HAS_MAP (GATE_SLOT && (GATED_SLOT == SLOT_A ? A_HAS_MAP : B_HAS_MAP))
#if A_HAS_MAP
#define A_PARAMETER , UNIFORM tensor_map a
#define A_MAP &a
#else
#define A_PARAMETER
#define A_MAP 0
#endif
#if !B_HAS_MAP
#define B_PARAMETERS
#define B_MAPS 0, 0
#elif GATE_HAS_MAP
#define B_PARAMETERS , UNIFORM tensor_map b, UNIFORM tensor_map gate
#define B_MAPS &b, &gate
#else
#define B_PARAMETERS , UNIFORM tensor_map b
#define B_MAPS &b, 0
#endif

FN void prefetch_maps(const tensor_map *const maps[SOURCES]) {
    if (A_HAS_MAP) prefetch_map(maps[SLOT_A]);
    if (B_HAS_MAP) prefetch_map(maps[SLOT_B]);
    if (GATE_HAS_MAP) prefetch_map(maps[GATE_SOURCE]);
}

/* In a full block. */
enum {
    CONSUMER_SHARE = CONSUMER_REGISTERS - (COPIERS || (DEQUANTIZES && LEFT == SLOT_A) ? COPYING_REGISTERS : 0)
};
enum { PRODUCER_SHARE = PRODUCER_REGISTERS + 2 * (CONSUMER_REGISTERS - CONSUMER_SHARE) };

/* A warpgroup multiplies REPEATS * WGMMA_M rows of the LEFT operand, from the tile's row `top` on, by
 * `columns` of the RIGHT one, from `first_column` on. Their number is a constant, up to COLUMNS. */
typedef struct portion {
    int top, first_column, columns;
} portion;

FN portion portion_of(int warp, int columns) {
    const u32 group = (u32)warp % TILE_WARPS / WARPGROUP_WARPS;
    const portion own = {ABREAST > 1 ? 0 : (int)group * WGMMA_M * OUT_REPEATS,
                         ABREAST > 1 ? (int)group * COLUMNS : 0, columns};
    return own;
}

FN int repeat_row(int repeat) { return repeat % OUT_REPEATS * WGMMA_M + repeat / OUT_REPEATS * OUT_ROWS; }

FN int slot_of_source(int source) { return source == GATE_SOURCE ? GATED_SLOT : source; }

/* A quantized LEFT is a column or a row of records, each of which counts as a box of one line. */
FN tma_operand boxes_of(int slot) {
    const tma_operand a = A_BOXES, b = B_BOXES;
    return slot == SLOT_A ? a : b;
}

/* With EXPANDS, the boxes that the records are dequantized into follow them. */
FN int expanded_offset(void) {
    return (part_offset(boxes_of(LEFT), 1) + SWIZZLE_PERIOD - 1) / SWIZZLE_PERIOD * SWIZZLE_PERIOD;
}

FN tile_operand operand_of(int slot, int part, int mn) {
    const tma_operand in = boxes_of(slot);
    if (EXPANDS && slot == LEFT)
        return operand_in_boxes(in.type, mn, expanded_offset(), false, BLOCK_K, WIDEST_SWIZZLE);
    return operand_in_boxes(in.type, mn, part_offset(in, part), !in.is_mn_major, in.lines, in.width);
}

FN tile_product product(portion own) {
    const tile_product of = {LEFT_IN_REGISTERS ? operand_in_registers(boxes_of(LEFT).type)
                                               : operand_of(LEFT, 0, WGMMA_M),
                             operand_of(RIGHT, 0, own.columns)};
    return of;
}

FN ring open_pipeline(const pipeline_arguments *given, SHARED u8 *arena, int start, int first_peer) {
    const ring_layout layout = {0, start, given->stage_bytes, given->stages, COPIERS};
    return open_ring(arena, layout, TILE_WARPS, given->multicast[SLOT_A] * given->multicast[SLOT_B],
                     first_peer);
}

enum { LEFT_LINES = LEFT == SLOT_A ? OUT_ROWS : OUT_COLS }; /* a gate's follow them */

/* The matrix that a tile's `index`th record is of. */
FN quantized matrix_of_record(const problem *p, tile at, int index) {
    const problem source = with_gate(p, GATED_SLOT == LEFT && index * TW_RECORD_ROWS >= LEFT_LINES);
    return quantized_operand(&source, LEFT, at.batch);
}

/* A record past the edge is the last one again. */
FN const GLOBAL u8 *record_at(const problem *p, tile at, int index, int k) {
    const quantized q = matrix_of_record(p, at, index);
    const int first = LEFT == SLOT_A ? at.row : at.col;
    if (EXPANDS) return q.data + record_offset(q, k, smaller(first + index * TW_RECORD_COLS, q.cols - 1));
    return q.data + record_offset(q, smaller(first + index * TW_RECORD_ROWS % LEFT_LINES, q.rows - 1), k);
}

/* Where one part of a source lies in a stage. A gate and its operand share the boxes, or else the lines of
 * each. */
FN tma_operand boxes_of_source(int source, int part) {
    const tma_operand both = boxes_of(slot_of_source(source));
    tma_operand own = both;
    if (both.is_mn_major) own.boxes /= OPERANDS_IN(both.slot);
    own.offset += part_offset(both, part) - part_offset(own, part);
    if (source == GATE_SOURCE)
        own.offset += (both.is_mn_major ? own.boxes * both.lines : both.lines / 2) * both.width;
    return own;
}

FN void load_stage(const problem *p, const ring *r, const pipeline_arguments *given,
                   const tma_source from[SOURCES], tile at, int step) {
    const tma_operand left = boxes_of(LEFT);
    const int k = step * BLOCK_K;
    const u32 barrier = claim_stage(r, given->loaded_bytes), stage = stage_address(r);
    UNROLLED(i, DEQUANTIZES ? left.boxes : 0) {
        load_bytes(stage + left.offset + i * left.width, record_at(p, at, i, k), left.width, barrier,
                   cache_policy(from[LEFT].streamed_slots, LEFT));
    }
    UNROLLED(part, OPERAND_PARTS) {
#define LOAD_SOURCE(source, first)                                                                           \
    load_operand(p, boxes_of_source(source, part), from[source], stage, barrier, at.batch, first, k, part)
        if (B_HAS_MAP) LOAD_SOURCE(SLOT_B, at.col);
        if (GATE_HAS_MAP) LOAD_SOURCE(GATE_SOURCE, GATED_SLOT == SLOT_A ? at.row : at.col);
        if (A_HAS_MAP) LOAD_SOURCE(SLOT_A, at.row);
    }
}

/* One thread produces, unless all copy lines. */
FN bool is_producer(bool is_first_warp) { return COPIERS || (is_first_warp && is_elected()); }

/* What such a thread holds through a tile. */
typedef struct production {
    bool is_first_warp;
    band terms;
    copied_lines lines[2];
} production;

/* It calls this for each tile, produce_stage() for each of its stages, and end_production() after the last
 * tile. */
FN void start_production(const problem *p, tile at, bool is_first_warp, production *self) {
    self->is_first_warp = is_first_warp;
    if (COPIES_TERMS) self->terms = band_at(p, at.batch);
    if (COPIED_OPERANDS == 1) find_lines(p, boxes_of(SLOT_A), at.row, at.end, self->lines);
}

FN void produce_stage(const problem *p, ring *r, const pipeline_arguments *given,
                      const tma_source from[SOURCES], production *self, tile at, int step) {
    UNROLLED(slot, COPIES_TERMS ? 2 : 0)
        find_lines(p, boxes_of(slot), self->terms.first + step * BLOCK_K, self->terms.end,
                   self->lines + slot);
    if (COPIERS) await_free_stage(r);
    if (!COPIERS || (self->is_first_warp && is_elected())) load_stage(p, r, given, from, at, step);
    UNROLLED(slot, COPIED_OPERANDS) {
        const int first = !COPIES_TERMS ? step * BLOCK_K : slot == SLOT_A ? at.row : at.col;
        const int length = !COPIES_TERMS ? p->shape->k : slot == SLOT_A ? p->shape->m : p->shape->n;
        copy_lines(p, boxes_of(slot), self->lines + slot, stage_address(r), first, length);
    }
    if (COPIERS) barrier_arrive_after_copies(full_barrier(r, r->at));
    next_stage(r);
}

FN void end_production(void) {
    if (!COPIERS) return;
    commit_copies();
    await_copies(0);
}

/* A consumer's wait. wgmma sees what copies have brought only after a fence. */
FN void await_operands(const ring *r) {
    await_stage(r);
    if (COPIERS) fence_async();
}

FN tma_source lone_source(const pipeline_arguments *given, int slot, const tensor_map *map) {
    const tma_source made = {map, given->streamed_slots, given->part_pitch[slot], given->leads};
    return made;
}

/* Issues the multiplies of one part of each operand in a stage, for one repeat. */
FN void multiply_parts(accumulator sums[SUMS], u32 stage, portion own, int repeat, int left, int right,
                       int adds) {
    const tile_product of = {operand_of(LEFT, left, WGMMA_M), operand_of(RIGHT, right, own.columns)};
    UNROLLED(i, BLOCK_K / TILE_K(of.b.type)) {
        fragment a, b;
        tile_load(of.a, stage, tile_reader(of.a, own.top + repeat_row(repeat)), i * TILE_K(of.a.type), &a);
        tile_load(of.b, stage, tile_reader(of.b, own.first_column), i * TILE_K(of.b.type), &b);
        tile_multiply(of, sums, &a, &b, adds | i);
    }
}

/* The same for all parts. Each part is far smaller than the one before, so pairs whose numbers add up to
 * OPERAND_PARTS or more are too small to matter. The smallest of the others come first, while the sums still
 * have bits for them. */
FN void multiply_stage(accumulator sums[SUMS], u32 stage, portion own, int repeat, int adds) {
    UNROLLED(turn, OPERAND_PARTS) {
        UNROLLED(i, OPERAND_PARTS - turn) {
            const int other = OPERAND_PARTS - 1 - turn - i;
            multiply_parts(sums, stage, own, repeat, PARTS_REVERSED ? other : i, PARTS_REVERSED ? i : other,
                           adds | turn | i);
        }
    }
}

/* Issues a stage's multiplies, waits for those of the stage before, and gives that one back. */
FN void start_stage(ring *r, accumulator sums[REPEATS][SUMS], portion own, int step) {
    tile_begin();
    UNROLLED(repeat, REPEATS) multiply_stage(sums[repeat], stage_address(r), own, repeat, step);
    tile_commit();
    tile_wait(1);
    if (step > 0) release_last_stage(r);
    next_stage(r);
}

FN void pin_sums(accumulator sums[REPEATS][SUMS], portion own) {
    UNROLLED(repeat, REPEATS) tile_pin(product(own), sums[repeat]);
}

FN void clear_sums(accumulator sums[REPEATS][SUMS], portion own) {
    UNROLLED(repeat, REPEATS) tile_clear(product(own), sums[repeat]);
}

/* Comes before a main loop whose first multiply replaces the sums. A phase may have none. */
FN void prepare_sums(accumulator sums[REPEATS][SUMS], portion own) {
    if (WGMMA_WANTS_SET_SUMS || HAS_PHASES) clear_sums(sums, own), pin_sums(sums, own);
}
