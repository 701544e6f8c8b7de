/* Attention on the CPU. A task works on one key head of one sequence. Its rows are the queries of all the
 * heads that share it, with the head turning fastest, so that neighbouring rows see nearly the same keys. */
#pragma once
#include <assert.h>

#include "cpu/isa/isa.h"
#include "cpu/planes.h"
#include "cpu/step.h"
#include "cpu/threads/tasks.h"

enum {
    TW_STRIP = 64,     /* rows; every microkernel's nr divides it */
    TW_KEY_GRAIN = 32, /* keys; so does its granule */
    TW_MOST_BLOCK = 256,
    TW_MOST_BAND = 512,
    TW_FEW_ROWS = 16,     /* up to here, the keys are read where they lie */
    TW_ENOUGH_TASKS = 64, /* for which few rows' keys are split */
    TW_LEAST_SLICE = 128,
};

/* A call, while it runs. */
typedef struct tw_attending {
    const tw_problem *problem;
    const tw_binding *bindings;
    const tw_microkernel *kernel;
    const tw_attention_loops *loops;
    const tw_elementwise *elementwise;
    int64_t d, dv;
    int64_t group; /* heads for each key head */
    int64_t block; /* keys that are packed together */
    float unit;    /* what a score is yet to be multiplied by: the scale, or 1 if that cannot wait */
    int threads;
    int64_t most_rows, most_keys; /* of any sequence */
} tw_attending;

/* A task's key head. */
typedef struct tw_head {
    const tw_attending *call;
    int64_t batch, kv_head;
    sequence queries, keys;
    char *workspace, *unused; /* the second is the rest of the first */
    char *arena;              /* for expressions */
    tw_ahead *ahead;          /* what the microkernel prefetches */
} tw_head;

static inline void *tw_take_room(tw_head *head, int64_t bytes) {
    char *room = head->unused;
    head->unused += tw_round_up(bytes, 64);
    assert(head->unused <= head->arena);
    return room;
}

static inline float *tw_take_floats(tw_head *head, int64_t count) { return tw_take_room(head, 4 * count); }

static inline int64_t tw_end_of(tw_range range) { return range.first + range.count; }
static inline tw_range tw_between(int64_t first, int64_t end) {
    return (tw_range){first, tw_max(end - first, 0)};
}
/* At most `most` of `whole`, from `first` on. */
static inline tw_range tw_piece_at(tw_range whole, int64_t first, int64_t most) {
    return tw_between(first, tw_min(first + most, tw_end_of(whole)));
}

/* The part of `whole` from `first` on. */
static inline tw_range tw_past(tw_range whole, int64_t first) {
    return tw_between(tw_max(whole.first, first), tw_end_of(whole));
}

/* The terms of a long sum's run, in whole steps. */
static inline int64_t tw_run_of(int64_t step) { return TW_LONGEST_RUN / step * step; }

static inline tw_plane tw_dense(tw_rows rows, tw_type type) {
    return (tw_plane){rows.data, rows.pitch, TYPE_BYTES(type), type};
}
static inline tw_rows tw_floats(const float *data, int64_t pitch) {
    return (tw_rows){(char *)data, 4 * pitch};
}

static inline int64_t tw_width_of(const tw_attending *call, int slot) {
    const bool is_of_keys = slot == SLOT_Q || slot == SLOT_K || slot == SLOT_DQ || slot == SLOT_DK;
    return slot == SLOT_LSE ? 1 : is_of_keys ? call->d : call->dv;
}

/* ---- tensors.c: where things lie ---- */

/* `side` is SLOT_Q or SLOT_K. */
sequence tw_sequence_of(const tw_attending *call, int side, int64_t batch);
tw_head tw_head_of(const tw_attending *call, int64_t batch, int64_t kv_head, char *workspace);

/* One side of every sequence, cut into pieces of `size` rows or keys. Some pieces may be empty. */
typedef struct tw_cut {
    int side;
    int64_t size, count;
} tw_cut;

tw_cut tw_cut_side(const tw_attending *call, int side, int64_t size);
/* Gives a piece's sequence, and its part of that one's room. */
int64_t tw_find_piece(const tw_attending *call, const tw_cut *cut, int64_t piece, tw_range *part);

/* A view from one query on, in the group's head `member`. */
tw_plane tw_query_plane(const tw_head *head, int slot, int64_t member, int64_t query);
/* A view from the first of `keys` on. Those in another page are taken off them. */
tw_plane tw_key_plane(const tw_head *head, int slot, tw_range *keys);

void tw_read_rows(const tw_head *head, int slot, tw_range rows, tw_range cols, tw_plane to);
void tw_write_rows(const tw_head *head, int slot, tw_range rows, tw_plane from);
void tw_read_keys(const tw_head *head, int slot, tw_range keys, tw_plane to);
void tw_write_keys(const tw_head *head, int slot, tw_range keys, tw_plane from);
/* Zeros in all of `height` x `width` but its first `rows` x `cols`. */
void tw_pad(tw_plane plane, int64_t rows, int64_t cols, int64_t height, int64_t width);
extern const tw_plane tw_zero_plane;

/* Memory to prefetch. It is only a hint, and leaves out further pages and scattered elements. */
tw_region tw_region_of_keys(const tw_head *head, int slot, tw_range keys);
tw_region tw_region_of_rows(const tw_head *head, int slot, tw_range rows);
tw_ahead tw_ahead_of(tw_region first, tw_region second, tw_region third, tw_region fourth);
tw_ahead tw_ahead_of_keys(const tw_head *head, tw_range keys);

/* ---- scores.c: masks and scores ---- */

/* The mask hides all but `keys`, and of those can hide only the `doubtful`. */
typedef struct tw_sight {
    tw_range keys, doubtful;
} tw_sight;

/* Takes blocks of `size` off `keys`, up to the first that these rows may see, if there is one. */
tw_sight tw_next_sight(const tw_head *head, tw_range rows, tw_range *keys, int64_t size);
/* Narrows a sight to some of its rows. Its keys go by whole granules of the microkernel. */
tw_sight tw_look(const tw_head *head, tw_range rows, tw_sight known);

typedef struct tw_scores {
    float *data, *slopes; /* the second is NULL if it is not wanted */
    int64_t pitch;
    bool is_across; /* its lines are keys, and not rows */
    tw_range rows;
    tw_sight sight;
} tw_scores;

enum { TW_ARENA_BYTES = 128 << 10 };

float tw_unit_of_scores(const tw_problem *problem);
/* Turns products into scores over the call's unit, and those that are masked into -inf. */
void tw_make_scores(const tw_head *head, const tw_scores *tile);

/* ---- operands.c: what the microkernel reads ---- */

/* A room for lines of the microkernel's type. */
tw_rows tw_take_lines(tw_head *head, int64_t count, int64_t length);
/* These two copy into such a room, and pad with zeros. */
void tw_stage_rows(const tw_head *head, int slot, tw_range rows, tw_rows to);
void tw_stage_keys(const tw_head *head, int slot, tw_range keys, tw_rows to);
/* The columns of staged keys as lines. */
void tw_turn_keys(const tw_head *head, int slot, int64_t keys, tw_rows staged, tw_rows to);

/* A right operand. */
typedef struct tw_panels {
    char *data;
    int64_t pitch; /* bytes from one panel to the next */
} tw_panels;

tw_panels tw_take_panels(tw_head *head, int64_t lines, int64_t depth);
/* Panels of staged rows: in the first those are the lines, and in the second their columns are. */
void tw_pack_rows(const tw_head *head, int slot, int64_t rows, tw_rows staged, tw_panels to);
void tw_pack_columns(const tw_head *head, int slot, int64_t rows, tw_rows staged, tw_panels to);

typedef struct tw_extents {
    int64_t rows, cols, depth;
} tw_extents;

/* The sums have room for whole tiles. */
void tw_multiply_panels(const tw_head *head, tw_rows left, tw_panels right, tw_rows sums, tw_extents extents,
                        bool accumulate);

/* ---- The forward pass ---- */

/* What some keys give to some rows: see tw_weighing. */
typedef struct tw_partial {
    float *tops, *totals, *sums;
    int64_t pitch;
} tw_partial;

/* Some rows of a key head, and the keys that a task takes for them. */
typedef struct tw_band {
    tw_head head;
    tw_range rows, keys;
} tw_band;

/* many_rows.c and few_rows.c; false if they were stopped. They end by prefetching for the `next` band. */
bool tw_attend_many_rows(tw_band own, const tw_band *next, const tw_partial *result);
bool tw_attend_few_rows(tw_band own, const tw_band *next, const tw_partial *result);

static inline float tw_rate_of(const tw_attending *call) { return call->unit * 1.44269504f; }

/* forward.c */
size_t tw_scratch_of_slices(const tw_problem *problem, int split);
tw_status tw_attend_forward(const tw_attending *call, int split, void *scratch);

/* ---- backward.c ---- */

tw_status tw_attend_backward(const tw_attending *call);
