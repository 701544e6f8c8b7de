/* The warp that finds a block's tiles and the steps that the mask leaves them, and starts their loads. */
#pragma once
#include "hopper_attention/block.h"

/* Each pair is a map with heads of D, and one with heads of DV. contract.h has their axes. */
typedef struct maps {
    const tensor_map *owned[2], *walked[2];
} maps;

FN int boxes_of(int operand) { return HEAD_BOXES(operand ? DV : D); }

/* ---- Steps ---- */

/* The lanes look at 32 of a tile's steps at a time. */
typedef struct scan {
    int head, first_turn;
    u32 seen, partly_seen; /* a bit for each of them that has yet to be sent */
} scan;

FN int step_of_turn(call c, const work *w, int turn) {
    return IS_BACKWARD ? turn : turn * c.own->parts + w->part;
}

FN bool find_step(call c, const work *w, scan *s) {
    while (!s->seen) {
        s->first_turn += WARP_THREADS;
        if (step_of_turn(c, w, s->first_turn) >= count_steps(w)) {
            if (!OWNS_KEYS || s->head + 1 == w->head + (int)c.own->group.value) return false;
            s->head++, s->first_turn = 0;
        }
        const cover found = cover_of_step(c, w, s->head, step_of_turn(c, w, s->first_turn + lane_id()));
        s->seen = warp_ballot(found != HIDDEN), s->partly_seen = warp_ballot(found == PARTLY_SEEN);
    }
    return true;
}

/* A box's coordinates in a walked map, less its element. */
typedef struct window_place {
    int line, low, high;
} window_place;

/* For `count` positions from `start` elements on. */
FN window_place place_of(call c, int slot, i64 start, int count) {
    const u64 bytes = count ? 2 * (start - (STEP_BOX - count) * c.p->shape->views[slot].row[0]) : 0;
    const window_place place = {count ? STEP_BOX - count : -STEP_BOX, (int)(bytes % HIGH_STRIDE / LOW_STRIDE),
                                (int)(bytes / HIGH_STRIDE)};
    return place;
}

FN window_place place_in_lane(window_place own, int lane) {
    const window_place place = {(int)shuffle(own.line, lane), (int)shuffle(own.low, lane),
                                (int)shuffle(own.high, lane)};
    return place;
}

/* This warp shares a scheduler with consumers, which wait for its every instruction. So the lanes place 32
 * boxes at a time, and a step only fetches its own from them. */
enum { STEP_BOXES = STEP / STEP_BOX, PLACED_STEPS = WARP_THREADS / STEP_BOXES };
typedef struct placing {
    int head, first_turn;
    u32 bad_pages;          /* a bit for each box. They are read as zeros */
    window_place places[2]; /* of this lane's box, by operand */
} placing;

FN placing place_boxes(call c, const work *w, int head, int first_turn) {
    const sequence side = walked_side(w);
    const int step = smaller(step_of_turn(c, w, first_turn + lane_id() / STEP_BOXES), count_steps(w));
    const int first = step * STEP + lane_id() % STEP_BOXES * STEP_BOX;
    int count = clamped(side.length - first, 0, STEP_BOX), outer = w->batch, position = side.start + first;
    placing made = {head, first_turn};
    if (HAS(SLOT_PAGES)) {
        outer = page_of(c, w->batch, count ? first : 0), position = place_in_page(c, first);
        made.bad_pages = warp_ballot(count && is_bad_page(c, outer));
        if (!is_in_pool(c, outer)) count = 0, outer = 0;
    }
    UNROLLED(operand, 2) {
        const int slot = OWNS_KEYS ? (operand ? SLOT_DY : SLOT_Q) : operand ? SLOT_V : SLOT_K;
        made.places[operand] = place_of(c, slot, position_offset(c, slot, outer, head, position), count);
    }
    return made;
}

/* A step that is to be sent. */
typedef struct parcel {
    int note, head;
    int first_lane; /* of those that have its boxes' `places` */
    window_place places[2];
} parcel;

/* A tile with no step to take gets one past the length, so that it needs no path of its own. */
FN parcel take_step(call c, const work *w, scan *s, placing *placed) {
    const int turn = s->first_turn + (s->seen ? lowest_bit(s->seen) : 0);
    const int first = smaller(step_of_turn(c, w, turn), count_steps(w)) * STEP;
    const int head = OWNS_KEYS ? s->head : w->kv_head;
    if (turn >= placed->first_turn + PLACED_STEPS || (OWNS_KEYS && head != placed->head))
        *placed = place_boxes(c, w, head, turn);
    parcel taken = {
        first, head, (turn - placed->first_turn) * STEP_BOXES, {placed->places[0], placed->places[1]}};
    if (s->partly_seen & s->seen & -s->seen || first + STEP > walked_side(w).length) taken.note |= HAS_EDGE;
    if (placed->bad_pages >> taken.first_lane & ((1 << STEP_BOXES) - 1)) taken.note |= HAS_BAD_PAGE;
    const bool was_step = s->seen;
    s->seen &= s->seen - 1;
    if (!was_step || !find_step(c, w, s)) taken.note |= IS_LAST_STEP;
    return taken;
}

/* ---- Loads ---- */

/* Reads the terms of a step's queries, and keeps them once the stage is free. */
FN void send_terms(block *b, parcel *step) {
    enum { EACH = STEP / WARP_THREADS };
    const work *w = kept_work(b, 0);
    f32 lse[EACH], products[EACH];
    bool is_large = false;
    UNROLLED(i, EACH) {
        const int query = (step->note & ~NOTE_FLAGS) + i * WARP_THREADS + lane_id();
        const bool counts = query < w->queries.length;
        lse[i] = counts ? *lse_address(b->c, w->batch, step->head, w->queries.start + query) : 0;
        products[i] = counts ? *scratch_row(b->c, 0, w->batch, step->head, w->queries.start + query) : 0;
    }
    UNROLLED(i, EACH) is_large |= is_large_lse(lse[i]);
    if (warp_ballot(is_large)) step->note |= HAS_LARGE_LSE;
    await_free_stage(&b->walked);
    SHARED f32 *to = terms_of(&b->walked) + lane_id();
    UNROLLED(i, EACH) {
        to[i * WARP_THREADS] = exponent_base(lse[i], step->note & HAS_LARGE_LSE);
        to[i * WARP_THREADS + STEP] = products[i];
    }
}

FN void send_operand(block *b, const maps *from, int operand, parcel step) {
    const attention_arguments *own = b->c.own;
    const bool is_read_once = !IS_BACKWARD && own->across == 1 && own->group.value == PACK;
    ring *r = &b->walked;
    if (OWNS_KEYS && !operand)
        send_terms(b, &step);
    else
        await_free_stage(r);
    if (OWNS_KEYS) barrier_arrive(full_barrier(r, r->at)); /* each lane, for any terms that it has kept */
    if (is_elected()) {
        if (!operand) note_of(r)[0] = step.note;
        if (!operand && OWNS_KEYS) note_of(r)[MOST_WALKED_STAGES] = step.head;
        barrier_arrive_expecting(full_barrier(r, r->at), boxes_of(operand) * WALKED_BOX_BYTES);
    }
    UNROLLED(box, STEP_BOXES) {
        const window_place place = place_in_lane(step.places[operand], step.first_lane + box);
        if (!is_elected()) continue;
        UNROLLED(i, boxes_of(operand)) {
            const int at[5] = {i * BOX_ELEMENTS, place.line, place.low, place.high, 0};
            load_box(stage_address(r) + i * WALKED_BOX_BYTES + box * STEP_BOX * WIDEST_SWIZZLE,
                     from->walked[operand], 4, at, full_barrier(r, r->at), 0,
                     is_read_once ? EVICT_FIRST : KEEP_NORMALLY);
        }
    }
    sync_warp();
    next_stage(r);
}

/* Hands the consumers a tile, or tells them that there are no more. */
FN void send_tile(block *b, const maps *from, const work *w) {
    ring *r = &b->owned;
    await_free_stage(r);
    b->tiles_taken++;
    if (is_elected()) {
        *kept_work(b, 0) = *w;
        const int lines = smaller(capacity_of(b->c, OWNS_KEYS), TILE_POSITIONS) * PACK;
        const int boxes = w->part < 0 ? 0 : boxes_of(0) + IS_BACKWARD * boxes_of(1);
        barrier_arrive_expecting(full_barrier(r, r->at), boxes * lines * WIDEST_SWIZZLE);
        UNROLLED(i, boxes_of(0) + IS_BACKWARD * boxes_of(1)) {
            const int operand = i >= boxes_of(0);
            const int at[5] = {(i - operand * boxes_of(0)) * BOX_ELEMENTS, OWNS_KEYS ? w->kv_head : w->head,
                               owned_side(w).start + w->first,
                               HAS(OWNS_KEYS ? SLOT_K_STARTS : SLOT_Q_STARTS) ? 0 : w->batch, 0};
            if (boxes)
                load_box(stage_address(r) + i * OWNED_BOX_BYTES, from->owned[operand], 4, at,
                         full_barrier(r, r->at), 0, KEEP_NORMALLY);
        }
    }
    sync_warp();
    next_stage(r);
}

FN int next_tile(call c, int index) {
    if (DRAWS && lane_id() == 0) index = (int)atomic_add_u32(tile_counters(c) + OWNS_KEYS, 1);
    return (int)shuffle(index, 0) + block_count(0);
}

/* The forward pass frees a step's keys before the values of the step before, so it gets them in that order.
 */
FN void produce(block *b, const maps *from) {
    const call c = b->c;
    if (FEED_REGISTERS) shrink_registers(FEED_REGISTERS ? FEED_REGISTERS : PRODUCER_REGISTERS);
    if (warp_id() != TEAM_WARPS) return;
    if (is_elected()) {
        prefetch_map(from->owned[0]), prefetch_map(from->walked[0]), prefetch_map(from->walked[1]);
        if (IS_BACKWARD) prefetch_map(from->owned[1]);
    }
    start_pass(c.p);
    parcel owed = {-1};
    for (int index = block_id(0); index < c.p->shape->tiles; index = next_tile(c, index)) {
        const work found = work_at(c, index);
        if (found.first >= owned_side(&found).room) continue;
        send_tile(b, from, &found);
        const SHARED work *w = kept_work(b, 0);
        scan steps = {w->head, -WARP_THREADS, 0, 0};
        placing placed = {w->head, -PLACED_STEPS};
        find_step(c, w, &steps);
        parcel step;
        do {
            step = take_step(c, w, &steps, &placed);
            send_operand(b, from, 0, step);
            if (IS_BACKWARD || owed.note >= 0) send_operand(b, from, 1, IS_BACKWARD ? step : owed);
            owed = step;
        } while (!(step.note & IS_LAST_STEP));
    }
    if (!IS_BACKWARD && owed.note >= 0) send_operand(b, from, 1, owed);
    work none = {0};
    none.part = -1;
    send_tile(b, from, &none);
    end_pass(c.p);
}
