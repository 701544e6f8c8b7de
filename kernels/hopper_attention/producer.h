/* The warp that finds a block's tiles and the steps that the mask leaves them, and starts their loads. */
#pragma once
#include "hopper_attention/block.h"

/* Each pair is a map with heads of D, and one with heads of DV. contract.h has their axes. */
typedef struct maps {
    const tensor_map *owned[2], *walked[2];
} maps;

FN int boxes_of(int operand) { return HEAD_BOXES(operand ? DV : D); }

/* ---- Steps ---- */

/* A lane takes each of a step's boxes, along the head. */
enum { STEP_BOXES = STEP / STEP_BOX };
FN int own_box(void) { return STEP_BOXES == 1 ? 0 : lane_id() % STEP_BOXES; }

/* The lanes look at 32 of a tile's steps at a time. */
typedef struct scan {
    int head, first_turn;
    u32 seen, partly_seen; /* a bit for each of them that has yet to be sent */
    int first;             /* the next step's first position */
    int page;              /* of this lane's box there. It is read a step ahead of its use */
} scan;

FN int step_of_turn(call c, const work *w, int turn) {
    return IS_BACKWARD ? turn : turn * c.own->parts + w->part;
}

FN bool find_step(call c, const work *w, scan *s) {
    while (!s->seen) {
        s->first_turn += WARP_THREADS;
        if (step_of_turn(c, w, s->first_turn) >= count_steps(w)) {
            if (!OWNS_KEYS || ++s->head == w->head + (int)c.own->group.value) return false;
            s->first_turn = 0;
        }
        const cover found = cover_of_step(c, w, s->head, step_of_turn(c, w, s->first_turn + lane_id()));
        s->seen = warp_ballot(found != HIDDEN), s->partly_seen = warp_ballot(found == PARTLY_SEEN);
    }
    s->first = step_of_turn(c, w, s->first_turn + lowest_bit(s->seen)) * STEP;
    const int key = s->first + own_box() * STEP_BOX;
    if (HAS(SLOT_PAGES)) s->page = key < w->keys.length ? page_of(c, w->batch, key) : -1;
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

/* A step that is to be sent. */
typedef struct parcel {
    int note, head;
    window_place places[2]; /* of this lane's box, by operand */
} parcel;

/* A tile with no step to take gets one past the length, so that it needs no path of its own. A bad page is
 * read as zeros, and noted. */
FN parcel take_step(call c, const work *w, scan *s) {
    const sequence side = walked_side(w);
    const int first = s->seen ? s->first : count_steps(w) * STEP, own = first + own_box() * STEP_BOX;
    const bool has_edge = s->partly_seen & s->seen & -s->seen || first + STEP > side.length;
    parcel taken = {first | (has_edge ? HAS_EDGE : 0), !OWNS_KEYS ? w->kv_head : s->seen ? s->head : w->head};
    int count = clamped(side.length - own, 0, STEP_BOX), outer = w->batch, position = side.start + own;
    if (HAS(SLOT_PAGES)) {
        if (warp_ballot(is_bad_page(c, s->page))) taken.note |= HAS_BAD_PAGE;
        if (!is_in_pool(c, s->page)) count = 0;
        outer = count ? s->page : 0, position = place_in_page(c, own);
    }
    UNROLLED(operand, 2) {
        const int slot = OWNS_KEYS ? (operand ? SLOT_DY : SLOT_Q) : operand ? SLOT_V : SLOT_K;
        taken.places[operand] =
            place_of(c, slot, position_offset(c, slot, outer, taken.head, position), count);
    }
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
    const window_place place = step.places[operand];
    ring *r = &b->walked;
    if (OWNS_KEYS && !operand)
        send_terms(b, &step);
    else
        await_free_stage(r);
    if (OWNS_KEYS) barrier_arrive(full_barrier(r, r->at)); /* each lane, for any terms that it has kept */
    const bool is_elect = is_elected();
    if (is_elect) {
        if (!operand) note_of(r)[0] = step.note;
        if (!operand && OWNS_KEYS) note_of(r)[MOST_WALKED_STAGES] = step.head;
        barrier_arrive_expecting(full_barrier(r, r->at), boxes_of(operand) * WALKED_BOX_BYTES);
    }
    if (STEP_BOXES == 1 ? is_elect : lane_id() < STEP_BOXES) {
        UNROLLED(i, boxes_of(operand)) {
            const int at[5] = {i * BOX_ELEMENTS, place.line, place.low, place.high, 0};
            load_box(stage_address(r) + i * WALKED_BOX_BYTES + own_box() * STEP_BOX * WIDEST_SWIZZLE,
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
        scan steps = {w->head, -WARP_THREADS, 0, 0, 0, -1};
        find_step(c, w, &steps);
        parcel step;
        do {
            step = take_step(c, w, &steps);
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
