/* Attention on Hopper. A warpgroup starts the product of q and a step's keys together with that of the last
 * step's weights and values, and works out the new weights while the second runs. The last step may be
 * another tile's. */
#include "hopper_attention/consumer.h"
#include "hopper_attention/producer.h"

/* A row's weights are 2^((score - top) * gain). `top` need not be its greatest score: it stays until a weight
 * would pass 2^SLACK, so most steps neither compare across lanes nor rescale the sums. */
typedef struct softmax {
    f32 top;
    f32 offset; /* top * gain; or NaN if that is too large for an FMA to cancel */
    f32 total;  /* of this thread's weights */
} softmax;

#define SLACK 8.0f
#define GREATEST_OFFSET 0x1p15f

typedef struct running {
    softmax rows[2];
    f32 sums[HEAD_SUMS(DV)];
    fragment weights[WEIGHTS];
    int has_sums; /* they are of the same tile as the weights */
} running;

FN f32 row_max(f32 x) {
    x = op_max_f32(x, of_other_lane(x, 1));
    return op_max_f32(x, of_other_lane(x, 2));
}

FN f32 row_sum(f32 x) {
    x += of_other_lane(x, 1);
    return x + of_other_lane(x, 2);
}

/* ---- Weights ---- */

FN bool is_outgrown(const softmax *row, f32 score, f32 gain) {
    return !(fmaf(score, gain, -row->offset) <= SLACK);
}

/* Each row decides for itself, so that its bits do not depend on its neighbours. Returns its sums' factor. */
FN f32 move_top(softmax *row, f32 highest, f32 gain, bool opens) {
    const f32 before = opens ? LEAST_F32 : row->top;
    if (opens || is_outgrown(row, highest, gain)) row->top = op_max_f32(before, highest);
    const f32 offset = op_multiply_apart_f32(row->top, gain),
              shrink = exp2_approximate((before - row->top) * gain);
    row->offset = fabsf(offset) < GREATEST_OFFSET ? offset : bits_f32(F32_NAN);
    row->total = opens ? 0 : op_multiply_apart_f32(row->total, shrink);
    return shrink;
}

/* Turns scores into weights. If it returns true, the sums must be multiplied by `shrinks`. */
FN bool raise_scores(softmax *rows, f32 *scores, f32 gain, bool opens, f32 shrinks[2]) {
    f32 highest[2] = {scores[0], scores[2]}, offsets[2] = {rows[0].offset, rows[1].offset};
    UNROLLED(i, SCORES) highest[half_of(i)] = op_max_f32(highest[half_of(i)], scores[i]);
    const bool moves = opens || warp_ballot(is_outgrown(&rows[0], highest[0], gain) |
                                            is_outgrown(&rows[1], highest[1], gain));
    if (moves) {
        f32 taken[2];
        UNROLLED(half, 2) {
            shrinks[half] = move_top(&rows[half], row_max(highest[half]), gain, opens);
            const bool cancels = rows[half].offset == rows[half].offset;
            offsets[half] = cancels ? rows[half].offset : 0, taken[half] = cancels ? 0 : rows[half].top;
        }
        if (warp_ballot((taken[0] != 0) | (taken[1] != 0)))
            UNROLLED(i, SCORES) scores[i] -= taken[half_of(i)];
    }
    UNROLLED(i, SCORES) {
        scores[i] = exp2_approximate(fmaf(scores[i], gain, -offsets[half_of(i)]));
        rows[half_of(i)].total += scores[i];
    }
    pin(scores, SCORES);
    return moves && !opens;
}

/* ---- The end of a tile ---- */

FN void store_part(call c, const work *w, int row, int half, const f32 *sums, f32 top, f32 total) {
    const int query = query_of_row(w, row), own = afresh(lane_col());
    GLOBAL f32 *to = scratch_row(c, w->part, w->batch, head_of_row(w, row), w->queries.start + query);
    UNROLLED(i, HEAD_SUMS(DV) / 4) {
        const int first = 4 * i + 2 * half, element = own + sum_col(first);
        u32 words[2];
        UNROLLED(e, 2) words[e] = is_zeroed(w, query) ? 0 : f32_bits(sums[first + e]);
        if (element < PART_TOP(DV)) store_global((GLOBAL u8 *)(to + element), words, sizeof words);
    }
    if (own == 0) to[PART_TOP(DV)] = top, to[PART_SUM(DV)] = total;
}

FN void finish_tile(const consumer *self, const softmax *rows, const f32 *sums) {
    const call c = self->b.c;
    const work w = *kept_work(&self->b, 1);
    const output y = {SLOT_Y, Y_TYPE, DV};
    f32 factors[2];
    UNROLLED(half, 2) {
        const int row = afresh(row_of_half(self, half)), query = query_of_row(&w, row);
        f32 total = row_sum(rows[half].total);
        f32 top = op_max_f32(op_multiply_apart_f32(rows[half].top, SCALES_FIRST ? 1 : c.own->shape.scale),
                             LEAST_F32);
        if (query >= w.queries.length) top = LEAST_F32, total = 0;
        if (is_bad_work(&w)) total = bits_f32(F32_NAN);
        factors[half] = total == 0 ? 0 : op_divide_approximate(1, total);
        if (query >= w.queries.room) continue;
        if (c.own->parts > 1)
            store_part(c, &w, row, half, sums, top, total);
        else if (HAS(SLOT_LSE) && lane_col() == 0)
            *lse_address(c, w.batch, head_of_row(&w, row), w.queries.start + query) =
                fmaf(log2_approximate(total), LN_2, top);
    }
    sync_warp();
    if (c.own->parts == 1) store_rows(self, &w, y, sums, factors[0], factors[1]);
}

/* ---- Steps ---- */

FN void finish_values(consumer *self, running *run, int stage) {
    tile_wait(0);
    pin(run->sums, HEAD_SUMS(DV));
    release(&self->b.walked, stage);
}

/* Takes a step's keys, and if there are weights, the values of the step before. Returns the step's note. */
FN u32 run_step(consumer *self, running *run, bool opens, bool has_weights) {
    ring *walked = &self->b.walked;
    const attention_arguments *own = self->b.c.own;
    const SHARED u32 *note = note_of(walked);
    const int keys = take_stage(walked), values = has_weights ? take_stage(walked) : 0;
    const spot step = {shuffle(*note, 0), 0};
    f32 scores[SCORES], shrinks[2] = {1, 1};
    prepare_sums(scores, SCORES);
    multiply_heads(self, 0, keys, scores);
    if (has_weights) multiply_weights(self, run->weights, 1, values, run->sums, run->has_sums);
    if (has_weights)
        tile_wait(1);
    else
        tile_wait(0);
    pin(scores, SCORES);
    release(walked, keys);
    release_owned(self, step.note);

    const softmax ended[2] = {run->rows[0], run->rows[1]};
    make_scores(self, step, scores, 0);
    const bool has_moved =
        raise_scores(run->rows, scores, (SCALES_FIRST ? 1 : own->shape.scale) * LOG2_E, opens, shrinks);
    if (HAS(SLOT_PAGES) && step.note & HAS_BAD_PAGE)
        run->rows[0].total = run->rows[1].total = bits_f32(F32_NAN);
    /* Without a branch here that needs the exponentials, ptxas lifts the wait above them. So when a tile
     * opens, one that is never taken stands in. */
    if (has_weights && (opens ? warp_ballot(run->rows[0].total + run->rows[1].total < 0) : has_moved)) {
        tile_wait(0);
        pin(run->sums, HEAD_SUMS(DV));
        UNROLLED(i, HEAD_SUMS(DV)) run->sums[i] *= shrinks[half_of(i)];
    }
    if (has_weights) finish_values(self, run, values);
    round_weights(run->weights, scores);
    if (has_weights && opens) finish_tile(self, ended, run->sums);
    run->has_sums = !opens;
    return step.note;
}

FN void consume(consumer *self) {
    running run;
    prepare_sums(run.sums, HEAD_SUMS(DV));
    if (!take_tile(self)) return;
    u32 note = run_step(self, &run, true, false);
    for (;;) {
        while (!(note & IS_LAST_STEP)) note = run_step(self, &run, false, true);
        if (!take_tile(self)) break;
        note = run_step(self, &run, true, true);
    }
    const int values = take_stage(&self->b.walked);
    multiply_weights(self, run.weights, 1, values, run.sums, run.has_sums);
    finish_values(self, &run, values);
    finish_tile(self, run.rows, run.sums);
}

KERNEL(THREADS, 1)
attention_forward(CALL_PARAMETERS, UNIFORM tensor_map q, UNIFORM tensor_map k, UNIFORM tensor_map v) {
    SHARED_ARENA(arena);
    OPEN_CALL(c);
    block b = open_block(c, arena);
    const int warp = warp_id();
    if (warp >= TEAM_WARPS) {
        const maps from = {{&q, &q}, {&k, &v}};
        produce(&b, &from);
    } else {
        consumer self;
        open_consumer(&self, &b, warp);
        consume(&self);
    }
}
