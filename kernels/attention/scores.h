/* Attention's expressions: on one score, and on the intervals of a tile's step. Queries and keys count from
 * their sequence's start, and may be past its length. */
#pragma once
#include "attention/work.h"
#include "shared/intervals.h"

SCORE_FN f32 score_value(f32 acc, i64 row, i64 col, const u64 *in){SCORE} SCORE_FN f32
    slope_value(f32 acc, i64 row, i64 col, const u64 *in){SLOPE} MASK_FN i32
    mask_value(f32 acc, i64 row, i64 col, const u64 *in){MASK} FN interval
    mask_interval(interval rows, interval cols, const interval *in){MASK_INTERVAL}

FN int row_of_query(const work *w, int query) {
    return query + (w->keys.length - w->queries.length);
}

FN int position_inside(call c, bool of_keys, sequence of, int index) {
    return smaller(of.start + smaller(index, of.room), capacity_of(c, of_keys) - 1);
}

FN u64 input_code(call c, const work *w, int slot, int type, int form, int head, int query, int key) {
    if (form & IS_SCALAR) return c.p->shape->views[slot].start;
    if (form & IS_COORDINATE) return form & SAME_HEADS ? w->batch : head;
    return load_code(type,
                     element_address(c, slot, type, w->batch, form & SAME_HEADS ? 0 : head,
                                     form & SAME_ROWS ? 0 : position_inside(c, false, w->queries, query),
                                     form & SAME_COLS ? 0 : position_inside(c, true, w->keys, key)),
                     0);
}

/* Defines name(), an expression of the `product` q . k. The compiler drops the inputs that it does not use.
 */
#define READ_CODE(slot, type, form) in[slot] = input_code(c, w, slot, type, form, head, query, key);
#define DEFINE_ON_PRODUCT(type, name, value)                                                                 \
    FN type name(call c, const work *w, int head, int query, int key, f32 product) {                         \
        u64 in[SLOTS];                                                                                       \
        INPUTS(READ_CODE)                                                                                    \
        return value(op_multiply_apart_f32(product, c.own->shape.scale), row_of_query(w, query), key, in);   \
    }

/* Unless SCALES_FIRST, a kernel may skip score_at(), rank the products themselves, and scale them later. */
DEFINE_ON_PRODUCT(f32, score_at, score_value)
DEFINE_ON_PRODUCT(f32, slope_at, slope_value)
/* By the mask alone: the caller heeds the lengths. */
DEFINE_ON_PRODUCT(bool, is_seen, mask_value)

/* ---- Steps ---- */

typedef enum cover { HIDDEN, PARTLY_SEEN, WHOLLY_SEEN } cover;

FN interval input_interval(call c, const work *w, int slot, int type, int form, int head) {
    if (form & IS_COORDINATE && !(form & SAME_HEADS)) return between(head, head + PACK - 1);
    const bool is_one =
        form & IS_SCALAR || (form & SAME_ROWS && form & SAME_COLS && (form & SAME_HEADS || PACK == 1));
    if (!is_one || !TYPE_IS_INTEGER(type)) return any_integer();
    return exactly(decode_i64(type, input_code(c, w, slot, type, form, head, 0, 0)));
}

/* What the mask leaves of the steps from `step` to `last`, among the positions that are within the lengths.
 * `head` is the tile's own, or with OWNS_KEYS any of the group. */
FN cover cover_of_steps(call c, const work *w, int head, int step, int last) {
    const int owned = owned_side(w).length, first = step * STEP;
    if (w->first >= owned || step >= count_steps(w)) return HIDDEN;
    if (!HAS_MASK) return WHOLLY_SEEN;
    const interval kept = between(w->first, smaller(w->first + TILE_POSITIONS, owned) - 1);
    const interval walked = between(first, smaller((last + 1) * STEP, walked_side(w).length) - 1);
    const interval queries = OWNS_KEYS ? walked : kept;
    interval in[SLOTS];
#define BOUND_INPUT(slot, type, form) in[slot] = input_interval(c, w, slot, type, form, head);
    INPUTS(BOUND_INPUT)
    const interval seen =
        mask_interval(between(row_of_query(w, (int)queries.low), row_of_query(w, (int)queries.high)),
                      OWNS_KEYS ? kept : walked, in);
    return seen.low ? WHOLLY_SEEN : seen.high ? PARTLY_SEEN : HIDDEN;
}

FN cover cover_of_step(call c, const work *w, int head, int step) {
    return cover_of_steps(c, w, head, step, step);
}
