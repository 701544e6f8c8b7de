/* The producer: one thread that fills the ring through tensor maps.
 *
 * In a stage, an operand lies from its OFFSET as BOXES boxes of BOX_BYTES, side by side along its fast index.
 * A box's lines are WIDTH bytes. The host defines these for A and B, and K_IS_FILTER for a convolution that
 * is no weight gradient. If RECORD_BYTES is not 0, B is quantized, and its share is a column of records. */
#pragma once
#include "hopper/ring.h"
#include "quantized_view.h"
#include "schedule.h"

#define OF(slot, name) ((slot) == SLOT_A ? A_##name : B_##name)
#define IS_MN_MAJOR(slot) ((slot) == SLOT_A ? PLAN_A_MAJOR : PLAN_B_MAJOR)
#define BOX_ELEMENTS(slot) (OF(slot, WIDTH) / TYPE_BYTES(PLAN_A_TYPE))

/* A kernel's parameters for them. Records need no map. */
#if RECORD_BYTES
#define OPERAND_MAPS , UNIFORM tensor_map a
#define B_MAP (&a)
#else
#define OPERAND_MAPS , UNIFORM tensor_map a, UNIFORM tensor_map b
#define B_MAP (&b)
#endif

/* Blocks that need the same boxes each load a part of the lines for all of them. */
typedef struct sharing {
    int blocks;     /* a mask of their ranks, or 0 for a block on its own */
    int first_line; /* of this block's part */
} sharing;

/* Ranks run down a cluster's tiles, and then across. Of 1, 2 and 4, half is the logarithm. */
FN sharing sharing_of(const problem *p, int slot, u32 rank) {
    const u32 tall = p->shape->multicast[SLOT_B], peers = p->shape->multicast[slot], row = rank & (tall - 1);
    const u32 row_mask = peers == 4 ? 15 : 1 | 1 << tall, place = slot == SLOT_A ? rank >> tall / 2 : row;
    const u32 blocks = slot == SLOT_A ? row_mask << row : ((1u << tall) - 1) << (rank - row);
    const sharing made = {peers > 1 ? (int)blocks : 0,
                          (int)(OF(slot, BOX_BYTES) / OF(slot, WIDTH) * place >> peers / 2)};
    return made;
}

FN u64 cache_policy(const problem *p, int slot) {
    return p->shape->streamed_slots >> slot & 1 ? EVICT_FIRST : KEEP_NORMALLY;
}

/* A map's coordinates after the first two. It gives an axis along which the view is broadcast one element. */
FN void batch_coordinates(const problem *p, int slot, int batch, int at[3]) {
    batch_digits(p, batch, at);
    UNROLLED(i, BATCH_RANK) at[i] = p->shape->views[slot].batch[i] ? at[i] : 0;
}

/* A box of A's patches is a run of pixels by a run of one tap's channels. */
FN void load_image_box(const problem *p, const tensor_map *map, u32 to, u32 barrier, int blocks, int row,
                       int k) {
    int along_m[5], along_k[5], at[5] = {0, 0, 0, 0, 0}, tap[3] = {0, 0, 0};
    m_digits(p, K_IS_FILTER ? row : smaller(row, p->shape->m - BOX_ELEMENTS(SLOT_A)), along_m);
    k_digits(p, k, along_k);
    const int *pixel = K_IS_FILTER ? along_m : along_k, *filter = K_IS_FILTER ? along_k : along_m;
    at[0] = filter[0];
    UNROLLED(i, WINDOW_RANK) {
        const window *w = &p->shape->windows[i];
        at[i + 1] = w->start + pixel[i + 1] * (K_IS_FILTER ? w->m_step : w->k_step);
        tap[i] = filter[i + 1] * (K_IS_FILTER ? w->k_step : w->m_step);
    }
    at[WINDOW_RANK + 1] = pixel[4];
    load_patches(to, map, WINDOW_RANK + 2, at, tap, barrier, blocks, KEEP_NORMALLY);
}

/* The corner of a box of any other operand, in its map of MAP_RANK axes. A filter's taps are axes too, so
 * that channels past the last read as zeros. */
enum { MAP_RANK = 2 + (K_IS_FILTER ? WINDOW_RANK : BATCH_RANK) };

FN void box_corner(const problem *p, int slot, int batch, int row, int k, int at[5]) {
    if (K_IS_FILTER) {
        int digits[5];
        k_digits(p, k, digits);
        k = digits[0];
        UNROLLED(i, 3) {
            const bool is_reversed = p->shape->views[slot].col[i + 1] < 0;
            at[i + 2] = is_reversed ? p->shape->k_axes[i + 1].value - 1 - digits[i + 1] : digits[i + 1];
        }
    } else {
        batch_coordinates(p, slot, batch, at + 2);
    }
    at[0] = IS_MN_MAJOR(slot) ? row : k;
    at[1] = IS_MN_MAJOR(slot) ? k : row;
}

FN void load_operand(const problem *p, const tensor_map *map, int slot, u32 stage, u32 barrier, int batch,
                     int row, int k, sharing shared) {
    const int skipped = shared.first_line;
    UNROLLED(box, OF(slot, BOXES)) {
        const u32 to = stage + OF(slot, OFFSET) + box * OF(slot, BOX_BYTES) + skipped * OF(slot, WIDTH);
        const int box_row = row + (IS_MN_MAJOR(slot) ? box * BOX_ELEMENTS(slot) : skipped);
        const int box_k = k + (IS_MN_MAJOR(slot) ? skipped : box * BOX_ELEMENTS(slot));
        if (WINDOW_RANK && slot == SLOT_A) {
            load_image_box(p, map, to, barrier, shared.blocks, box_row, box_k);
            continue;
        }
        int corner[5];
        box_corner(p, slot, batch, box_row, box_k, corner);
        load_box(to, map, MAP_RANK, corner, barrier, shared.blocks, cache_policy(p, slot));
    }
}

/* A tile's `index`th record. Rows past the edge read the last one again. */
FN const GLOBAL u8 *record_at(const problem *p, tile at, int index, int k) {
    const quantized q = quantized_operand(p, SLOT_B, at.batch);
    return q.data + record_offset(q, smaller(at.col + index * TW_RECORD_ROWS, q.rows - 1), k);
}

FN void load_stage(const problem *p, ring *r, const tensor_map *a, const tensor_map *b, tile at, int step,
                   const sharing shared[2]) {
    const int k = step * PLAN_K;
    const u32 barrier = claim_stage(r, p->shape->stage_bytes), stage = r->arena + stage_offset(r);
    UNROLLED(i, RECORD_BYTES ? B_BOXES : 0) {
        load_bytes(stage + B_OFFSET + i * RECORD_BYTES, record_at(p, at, i, k), RECORD_BYTES, barrier,
                   cache_policy(p, SLOT_B));
    }
    if (!RECORD_BYTES) load_operand(p, b, SLOT_B, stage, barrier, at.batch, at.col, k, shared[SLOT_B]);
    load_operand(p, a, SLOT_A, stage, barrier, at.batch, at.row, k, shared[SLOT_A]);
    next_stage(r);
}

/* Brings a stage's B as far as L2. */
FN void prefetch_weights(const problem *p, const tensor_map *b, tile at, int step) {
    UNROLLED(box, B_BOXES) {
        const int along = box * BOX_ELEMENTS(SLOT_B), k = step * PLAN_K;
        int corner[5];
        box_corner(p, SLOT_B, at.batch, at.col + (PLAN_B_MAJOR ? along : 0), k + (PLAN_B_MAJOR ? 0 : along),
                   corner);
        if (RECORD_BYTES)
            prefetch_bytes(record_at(p, at, box, k), RECORD_BYTES, cache_policy(p, SLOT_B));
        else
            prefetch_box(b, MAP_RANK, corner, cache_policy(p, SLOT_B));
    }
}
