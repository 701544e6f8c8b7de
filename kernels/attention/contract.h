/* What the host tells every kernel of attention, and the layouts of scratch. */
#pragma once
#include "shared/attention.h"
#include "shared/geometry.h"

/* A block owns a tile of one side's positions, and takes the other side's in steps. In a tile of queries, row
 * r is head r % PACK of query r / PACK, and rows past the last whole query are idle. */
/* clang-format off */
#define ATTENTION_CONTRACT(X)                                                                                \
    X(NUMBER, SLOTS) X(LIST, BUFFERS) X(LIST, INPUTS) /* as in shared/geometry.h */                          \
    X(NUMBER, PRESENT) /* a bit for each of attention's own slots that the call has */                       \
    X(TYPE, Q_TYPE) X(TYPE, K_TYPE) X(TYPE, V_TYPE) X(TYPE, Y_TYPE)                                          \
    X(TYPE, DY_TYPE) X(TYPE, DQ_TYPE) X(TYPE, DK_TYPE) X(TYPE, DV_TYPE) /* NONE in the forward pass */       \
    X(NUMBER, D) X(NUMBER, DV) /* the head sizes */                                                          \
    X(NUMBER, OWNS_KEYS)       /* the tile is of keys, and each query head of their group goes by */         \
    X(NUMBER, TILE_ROWS) X(NUMBER, PACK)                                                                     \
    X(NUMBER, STEP)            /* the positions in one */                                                    \
    X(NUMBER, SCALES_FIRST)    /* there is a score, or the scale is not positive: see score_at() */          \
    X(NUMBER, HAS_MASK)                                                                                      \
    X(CODE, SCORE) X(CODE, MASK) X(CODE, SLOPE) X(CODE, MASK_INTERVAL) /* bodies of functions */             \
    X(CODE, SCORE_FN) X(CODE, MASK_FN) /* FN or CALLED_FN; the first holds the slope too */

#define ROW_TERMS_CONTRACT(X)                                                                                \
    X(NUMBER, THREADS) X(NUMBER, SHARED_BYTES)                                                               \
    X(NUMBER, TEAM)   /* the threads that share a query */                                                   \
    X(NUMBER, VECTOR) /* the elements in one load */
/* clang-format on */

/* An input's form is IS_SCALAR, or a sum of IS_COORDINATE, SAME_ROWS, SAME_COLS and this. */
#define SAME_HEADS 4096

/* The schedule of shared/geometry.h walks lines down and tiles across, in a batch for each part of the keys.
 * A line is PACK query heads or a key head: of one sequence, or on a packed side of all. */
typedef struct attention_arguments {
    attention_shape shape;
    divisor group;     /* the query heads of a key head */
    divisor lines;     /* of a sequence */
    divisor page_size; /* as in `shape` */
    i32 across;        /* the tiles of a line */
    i32 parts;         /* part i takes steps i, i + parts and so on. With several, join.c ends the work */
} attention_arguments;

/* Scratch starts with two counters, from which blocks that stay may draw their tiles: one for the kernel that
 * owns queries, and one for keys. row_terms.c clears them. */
enum { COUNTER_BYTES = 256 };

/* After them SLOT_SCRATCH is a view of f32 with a row for each query, and the stride of its parts in
 * batch[2].
 *
 * In the backward pass a row is one number, y . dy. In the forward pass it is what a part found: the sum of
 * exp(score - top) * v, and then `top` and the sum of the exponentials. A part that saw nothing, or a query
 * past its length, has zeros but for `top`, which is finite. */
#define PART_TOP(dv) (((dv) + 3) / 4 * 4)
#define PART_SUM(dv) (PART_TOP(dv) + 1)
#define PART_PITCH(dv) (PART_TOP(dv) + 4)

enum { JOIN_THREADS = 64, JOIN_SHARED_BYTES = 12 * JOIN_THREADS };
enum { JOINED_AT_ONCE = 16 }; /* parts whose loads a thread has in flight together */

/* The logarithm of the teams in a block of join.c: up to 8, so that each waits for memory once. */
FN int join_team_bits(int parts) {
    return (parts > JOINED_AT_ONCE) + (parts > 2 * JOINED_AT_ONCE) + (parts > 4 * JOINED_AT_ONCE);
}
