/* The contract between routines/attention/ and its vector loops. A row is one query of one head. Rooms hold
 * whole vectors, and the loops may use the rest of one. */
#pragma once
#include "cpu/simd/elementwise.h"
#include "cpu/simd/microkernel.h"

enum { TW_MOST_LANES = 16 };

/* One step of a running softmax. The scores become weights, in place: 2^(rate * (score - top)), where `top`
 * is the row's greatest score so far. What earlier steps have summed is scaled down as that rises. */
typedef struct tw_weighing {
    float *scores;
    int64_t pitch; /* floats between lines */
    int64_t rows, keys;
    float rate;
    float *tops, *totals; /* by row; they start at -FLT_MAX and 0 */
    float *sums;          /* weighted values, with rows as the scores have them; NULL if there are none yet */
    int64_t sums_pitch, width;
    /* With vectors across the rows, the weights are a panel of this type, padded with zeros to `depth` keys.
     */
    tw_type type;
    int64_t depth;
    tw_ahead *ahead; /* is moved on meanwhile */
} tw_weighing;

/* The gradients of a tile of scores, whose lines are keys. */
typedef struct tw_differentiation {
    const float *scores, *d_weights, *slopes; /* the last may be NULL, for ones */
    int64_t pitch, rows, keys;
    const float *lse, *deltas; /* by row. With an lse of -inf, a row gives zeros */
    float unit, scale;         /* a score is `unit` times what `scores` holds */
    /* The results, in `type`. These two are left operands of `pitch` elements a line, and in f32 may replace
     * the first two inputs. */
    tw_type type;
    char *weights, *d_scores;
    /* d_scores again, in panels of `nr` rows, each padded with zeros to `depth` keys. */
    char *panels;
    int64_t nr, depth;
} tw_differentiation;

/* A few rows of f32, and some keys or values where they lie. */
typedef struct tw_reading {
    float *rows, *scores; /* the first are queries, or sums of values */
    int64_t rows_pitch, scores_pitch, row_count;
    tw_rows cache;
    tw_type type;        /* f32, f16 or bf16 */
    int64_t keys, width; /* the second is in whole vectors */
    tw_region next;      /* as much of it as is read is prefetched, whatever its rows */
} tw_reading;

typedef struct tw_attention_loops {
    int lanes;
    void (*weigh_across)(const tw_weighing *step); /* lines are keys */
    void (*weigh_along)(const tw_weighing *step);  /* lines are rows */
    void (*differentiate)(const tw_differentiation *tile);
    void (*score_keys)(const tw_reading *run); /* it may write up to 3 scores past the last */
    void (*add_values)(const tw_reading *run); /* `scores` are their weights */
} tw_attention_loops;
