/* What attention's problem holds, for the host and the kernels alike. For each sequence and head,
 *
 *     out[i, :] = sum over j of softmax_j(score(acc) where mask(acc)) * v[j, :],   acc = scale * q[i] . k[j]
 *
 * In expressions `col` is j, and `row` is i plus the keys' length less the queries'.
 *
 * A view has the stride of its heads in batch[0], of its sequences or pages in batch[1], of its positions in
 * row[0] and of its elements in col[0]. An input's rows are queries and its columns keys. On a packed side,
 * a position counts from the tensor's start. The lists of i32 have batch[1], and pages col[0] too. */
#pragma once
#include "dialect.h"

/* The slots. One that the call lacks has no type. The backward pass reads SLOT_Y and SLOT_LSE. SLOT_SCRATCH
 * is no value of the call: it is left for a routine. Inputs follow, and `head` and `batch` as coordinates. */
enum { SLOT_Q, SLOT_K, SLOT_Y, SLOT_LSE, SLOT_V, SLOT_SCRATCH };
enum { SLOT_K_LENGTHS = SLOT_SCRATCH + 1, SLOT_PAGES, SLOT_Q_LENGTHS, SLOT_Q_STARTS, SLOT_K_STARTS };
enum { SLOT_DY = SLOT_K_STARTS + 1, SLOT_DQ, SLOT_DK, SLOT_DV, ATTENTION_SLOTS };

/* The problem's `exprs`. Without a score `acc` stands, and without a mask every key is seen. A mask is a
 * truth. The slope is the score's derivative by `acc`; only the backward pass has it. */
enum { SCORE_EXPR, MASK_EXPR, SLOPE_EXPR };

enum { LONGEST_HEAD = 256, MOST_POSITIONS = 1 << 30 };

typedef struct attention_shape {
    i32 batches, heads, kv_heads;
    i32 queries, keys; /* capacities: of one sequence, or on a packed side of all. Either may be 0 */
    i32 d, dv;
    i32 pages, page_size; /* of the pools, if there are any */
    f32 scale;
} attention_shape;

/* One sequence's queries or keys. Of the `room` positions from `start` on, the first `length` count, and
 * outputs are zeros at the rest. All lie inside the tensor, even if the numbers on the device were bad. */
typedef struct sequence {
    i32 start, room, length;
    bool is_bad;
} sequence;

FN i32 clamped(i32 x, i32 least, i32 most) { return x < least ? least : x > most ? most : x; }

FN sequence whole_sequence(i32 capacity) {
    const sequence whole = {0, capacity, capacity, false};
    return whole;
}

/* From two neighbours in a list of starts. The last sequence's room runs to the tensor's end. */
FN sequence packed_sequence(i32 capacity, i32 start, i32 end, bool is_first, bool is_last) {
    const i32 from = is_first ? 0 : clamped(start, 0, capacity), to = clamped(end, from, capacity);
    const sequence packed = {from, (is_last ? capacity : to) - from, to - from, from != start || to != end};
    return packed;
}

FN sequence with_length(sequence of, i32 length) {
    of.length = clamped(length, 0, of.length);
    of.is_bad = of.is_bad || of.length != length;
    return of;
}
