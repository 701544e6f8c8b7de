/* One thread loads a view's tile into a pipeline stage, through a tensor map. */
#pragma once
#include "hopper.h"
#include "view.h"

/* A constant. From `offset` in a stage on, the operand is `boxes` boxes side by side along its fast index,
 * each of `lines` lines of `width` bytes. Any further parts follow in the same way. */
typedef struct tma_operand {
    int slot, type, offset, boxes, lines, width;
    bool is_mn_major;
    bool k_is_filter; /* k runs over a convolution's channels and taps, as in all but a weight gradient */
} tma_operand;

/* How one block loads it. Blocks that need the same boxes each multicast some of the lines to all of them. */
typedef struct tma_source {
    const tensor_map *map;
    u32 streamed_slots;
    int part_pitch;   /* along the map's first axis */
    const i32 *leads; /* with HAS_PHASES */
    int blocks;       /* a mask of their ranks, or 0 for a block on its own */
    int first_line;   /* of this block's part */
} tma_source;

FN u64 cache_policy(u32 streamed_slots, int slot) {
    return streamed_slots >> slot & 1 ? EVICT_FIRST : KEEP_NORMALLY;
}
FN int line_elements(tma_operand of) { return of.width / TYPE_BYTES(of.type); }

FN int part_offset(tma_operand of, int part) { return of.offset + part * of.boxes * of.lines * of.width; }

FN int filter_of(const problem *p, int batch) {
    int digits[3];
    batch_digits(p, batch, digits);
    return HAS_FILTERS ? digits[0] : 0;
}

/* A box of an image's patches is a run of pixels by a run of one tap's channels. */
FN void load_image_box(const problem *p, tma_operand of, tma_source from, u32 to, u32 barrier, int group,
                       int row, int k, int part) {
    int along_m[5], along_k[5], at[5] = {0, 0, 0, 0, 0}, tap[3] = {0, 0, 0};
    m_digits(p, of.k_is_filter ? row : smaller(row, p->shape->m - line_elements(of)), along_m);
    k_digits(p, k, along_k);
    const int *pixel = of.k_is_filter ? along_m : along_k, *filter = of.k_is_filter ? along_k : along_m;
    at[0] = group * (int)p->shape->views[SLOT_A].batch[0] + filter[0] + part * from.part_pitch;
    UNROLLED(i, WINDOW_RANK) {
        const window *w = &p->shape->windows[i];
        at[i + 1] = w->start + pixel[i + 1] * (of.k_is_filter ? w->m_step : w->k_step);
        tap[i] = filter[i + 1] * (of.k_is_filter ? w->k_step : w->m_step);
        if (HAS_PHASES) tap[i] = quotient(from.leads[i] + tap[i], p->shape->batch_axes[i]);
    }
    at[WINDOW_RANK + 1] = pixel[4];
    load_patches(to, from.map, WINDOW_RANK + 2, at, tap, barrier, from.blocks, KEEP_NORMALLY);
}

/* The map of any other operand has its two sides, and then a batch's axes or the filters' taps and number.
 * Taps are axes so that channels past the last read as zeros. An axis along which a view is broadcast has one
 * element. */
FN int map_rank(tma_operand of) { return 2 + (of.k_is_filter ? WINDOW_RANK + HAS_FILTERS : BATCH_RANK); }

FN void box_corner(const problem *p, tma_operand of, int batch, int row, int k, int at[5]) {
    if (WINDOW_RANK && of.k_is_filter) {
        int digits[5];
        k_digits(p, k, digits);
        k = digits[0];
        UNROLLED(i, 3) {
            const bool is_reversed = p->shape->views[of.slot].col[i + 1] < 0;
            at[i + 2] = is_reversed ? p->shape->k_axes[i + 1].value - 1 - digits[i + 1] : digits[i + 1];
        }
        if (HAS_FILTERS) at[map_rank(of) - 1] = p->shape->views[of.slot].batch[0] ? filter_of(p, batch) : 0;
    } else {
        batch_digits(p, batch, at + 2);
        UNROLLED(i, BATCH_RANK) at[i + 2] = p->shape->views[of.slot].batch[i] ? at[i + 2] : 0;
    }
    at[0] = of.is_mn_major ? row : k;
    at[1] = of.is_mn_major ? k : row;
}

/* Starts loading one part of the tile at (batch, row, k) into the stage at the address `stage`. */
FN void load_operand(const problem *p, tma_operand of, tma_source from, u32 stage, u32 barrier, int batch,
                     int row, int k, int part) {
    UNROLLED(box, of.boxes) {
        const u32 to = stage + part_offset(of, part) + box * of.lines * of.width + from.first_line * of.width;
        const int box_row = row + (of.is_mn_major ? box * line_elements(of) : from.first_line);
        const int box_k = k + (of.is_mn_major ? from.first_line : box * line_elements(of));
        if (WINDOW_RANK && of.slot == SLOT_A) {
            load_image_box(p, of, from, to, barrier, filter_of(p, batch), box_row, box_k, part);
            continue;
        }
        int corner[5];
        box_corner(p, of, batch, box_row, box_k, corner);
        corner[0] += part * from.part_pitch;
        load_box(to, from.map, map_rank(of), corner, barrier, from.blocks,
                 cache_policy(from.streamed_slots, of.slot));
    }
}

/* Brings the same tile as far as L2. */
FN void prefetch_operand(const problem *p, tma_operand of, tma_source from, int batch, int row, int k) {
    UNROLLED(box, of.boxes) {
        const int along = box * line_elements(of);
        int corner[5];
        box_corner(p, of, batch, row + (of.is_mn_major ? along : 0), k + (of.is_mn_major ? 0 : along),
                   corner);
        prefetch_box(from.map, map_rank(of), corner, cache_policy(from.streamed_slots, of.slot));
    }
}
