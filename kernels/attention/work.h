/* Which queries and keys a block of attention has, and where they lie. */
#pragma once
#include "attention/contract.h"
#include "problem.h"
#include "schedule.h"

ATTENTION_CONTRACT(CHECK_DEFINED)

#define HAS(slot) (PRESENT >> (slot)&1)
#define TILE_POSITIONS (TILE_ROWS / PACK)
#define LOG2_E 1.44269504f
#define LN_2 0.693147181f
#define LEAST_F32 (-0x1.fffffep127f)
#define MINUS_INFINITY bits_f32(F32_INFINITY | 0x80000000u)

typedef struct call {
    const problem *p;
    const attention_arguments *own;
} call;

/* A kernel's parameters start with these, and its body with OPEN_CALL(c). */
#define CALL_PARAMETERS PROBLEM_PARAMETERS, UNIFORM attention_arguments own
#define OPEN_CALL(name)                                                                                      \
    OPEN_PROBLEM(opened_problem);                                                                            \
    const call name = {opened_problem, &own}

/* Elements from a view's start to a position, which on a packed side counts from the tensor's start. */
FN i64 position_offset(call c, int slot, int batch, int head, int position) {
    const view *of = &c.p->shape->views[slot];
    return batch * of->batch[1] + head * of->batch[0] + position * of->row[0];
}

FN GLOBAL u8 *element_address(call c, int slot, int type, int batch, int head, int position, int element) {
    return c.p->data[slot] + TYPE_BYTES(type) * (position_offset(c, slot, batch, head, position) +
                                                 element * c.p->shape->views[slot].col[0]);
}

FN GLOBAL f32 *lse_address(call c, int batch, int head, int position) {
    return (GLOBAL f32 *)c.p->data[SLOT_LSE] + position_offset(c, SLOT_LSE, batch, head, position);
}

FN GLOBAL u32 *tile_counters(call c) { return (GLOBAL u32 *)c.p->data[SLOT_SCRATCH]; }

FN GLOBAL f32 *scratch_row(call c, int part, int batch, int head, int position) {
    return (GLOBAL f32 *)(c.p->data[SLOT_SCRATCH] + COUNTER_BYTES) +
           part * c.p->shape->views[SLOT_SCRATCH].batch[2] +
           position_offset(c, SLOT_SCRATCH, batch, head, position);
}

/* ---- Sequences ---- */

FN i32 list_entry(call c, int slot, int batch, int column) {
    return *(const GLOBAL i32 *)element_address(c, slot, I32, batch, 0, 0, column);
}

FN int capacity_of(call c, bool of_keys) { return of_keys ? c.own->shape.keys : c.own->shape.queries; }

FN sequence sequence_of(call c, bool of_keys, int batch) {
    const int starts = of_keys ? SLOT_K_STARTS : SLOT_Q_STARTS,
              lengths = of_keys ? SLOT_K_LENGTHS : SLOT_Q_LENGTHS;
    sequence found = whole_sequence(capacity_of(c, of_keys));
    if (HAS(starts))
        found =
            packed_sequence(found.room, list_entry(c, starts, batch, 0), list_entry(c, starts, batch + 1, 0),
                            batch == 0, batch + 1 == c.own->shape.batches);
    if (HAS(lengths)) found = with_length(found, list_entry(c, lengths, batch, 0));
    return found;
}

/* The page of a key that is within its sequence's length. Only one that is_in_pool() may be read. */
FN int page_of(call c, int batch, int key) {
    return list_entry(c, SLOT_PAGES, batch, (int)quotient(key, c.own->page_size));
}
FN int place_in_page(call c, int key) {
    return key - (int)(quotient(key, c.own->page_size) * c.own->page_size.value);
}
FN bool is_in_pool(call c, int page) { return (u32)page < (u32)c.own->shape.pages; }
FN bool is_bad_page(call c, int page) { return page != -1 && !is_in_pool(c, page); }

/* ---- Tiles ---- */

typedef struct work {
    int batch, kv_head, part;
    int head;  /* the first of the tile's query heads, or of the keys' group */
    int first; /* the tile's first position in its sequence. Past the sequence's room there is nothing to do
                */
    sequence queries, keys;
} work;

FN bool is_bad_work(const work *w) { return w->queries.is_bad || w->keys.is_bad; }
FN sequence owned_side(const work *w) { return OWNS_KEYS ? w->keys : w->queries; }
FN sequence walked_side(const work *w) { return OWNS_KEYS ? w->queries : w->keys; }

/* On a packed side, a sequence's tiles start here. That leaves room for each one's last, short tile, and
 * needs no scan of the lengths. */
FN int first_packed_tile(call c, int batch) {
    const int start = list_entry(c, OWNS_KEYS ? SLOT_K_STARTS : SLOT_Q_STARTS, batch, 0);
    return batch ? clamped(start, 0, capacity_of(c, OWNS_KEYS)) / TILE_POSITIONS + batch : 0;
}

/* Tile number `index`, below the geometry's `tiles`. Those that a causal mask leaves longest come first. */
FN work work_at(call c, int index) {
    const tile at = tile_at(c.p, index, 1, 1);
    int across = OWNS_KEYS ? at.col : c.own->across - 1 - at.col;
    work w;
    w.part = at.batch, w.batch = (int)quotient(at.row, c.own->lines);
    const int line = at.row - w.batch * (int)c.own->lines.value;
    w.head = line * (OWNS_KEYS ? (int)c.own->group.value : PACK);
    w.kv_head = OWNS_KEYS ? line : (int)quotient(w.head, c.own->group);
    if (HAS(OWNS_KEYS ? SLOT_K_STARTS : SLOT_Q_STARTS)) {
        for (int end = c.own->shape.batches; end - w.batch > 1;) {
            const int middle = w.batch + (end - w.batch) / 2;
            if (first_packed_tile(c, middle) <= across)
                w.batch = middle;
            else
                end = middle;
        }
        across -= first_packed_tile(c, w.batch);
    }
    w.queries = sequence_of(c, false, w.batch), w.keys = sequence_of(c, true, w.batch);
    w.first = smaller(across, MOST_POSITIONS / TILE_POSITIONS + 1) * TILE_POSITIONS;
    return w;
}

FN int count_steps(const work *w) { return (walked_side(w).length + STEP - 1) / STEP; }

/* A row of a tile of queries. An idle one has a query past every room. */
FN int head_of_row(const work *w, int row) { return w->head + (int)((u32)row % PACK); }
FN int query_of_row(const work *w, int row) {
    return TILE_ROWS % PACK && row >= TILE_POSITIONS * PACK ? MOST_POSITIONS
                                                            : w->first + (int)((u32)row / PACK);
}
