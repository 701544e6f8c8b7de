/* Attention's gradients on Hopper. One launch owns queries and makes dq; another owns keys, sees every matrix
 * transposed, and makes dk and dv. That repeats two products, but no two blocks add to one number.
 *
 *     weights   = exp(score(owned[0] x walked[0]') - lse)
 *     gradients = weights * (owned[1] x walked[1]' - y . dy) * slope
 *     sums[0]  += gradients x walked[0]        and for keys      sums[1] += weights x walked[1] */
#include "hopper_attention/consumer.h"
#include "hopper_attention/producer.h"

typedef struct running {
    f32 first[HEAD_SUMS(D)], second[HEAD_SUMS(DV)];
    f32 terms[2][2]; /* of a tile of queries, by half: as terms_of() has them */
    bool has_large_lse;
    int has_sums;
} running;

FN void read_terms(const consumer *self, running *run) {
    const work w = *kept_work(&self->b, 0);
    UNROLLED(half, 2) {
        const int row = row_of_half(self, half), head = head_of_row(&w, row);
        const int query = position_inside(self->b.c, false, w.queries, query_of_row(&w, row));
        run->terms[0][half] = *lse_address(self->b.c, w.batch, head, query);
        run->terms[1][half] = *scratch_row(self->b.c, 0, w.batch, head, query);
    }
    run->has_large_lse = warp_ballot(is_large_lse(run->terms[0][0]) | is_large_lse(run->terms[0][1]));
    UNROLLED(half, 2) run->terms[0][half] = exponent_base(run->terms[0][half], run->has_large_lse);
}

/* Term number `which`, of the query of a thread's score `i`. */
FN f32 term_of(const running *run, const SHARED f32 *terms, int which, int i) {
    if (!OWNS_KEYS) return run->terms[which][half_of(i)];
    f32 pair[2];
    load_sums(pair, (const SHARED u8 *)(terms + which * STEP + lane_col() + sum_col(i - i % 2)), 2);
    return pair[i % 2];
}

FN void await_gradients(consumer *self, const running *run, const SHARED f32 *terms, spot step, int stage,
                        f32 *gradients) {
    tile_wait(0);
    pin(gradients, SCORES);
    if (!OWNS_KEYS) release(&self->b.walked, stage);
    release_owned(self, step.note);
    UNROLLED(i, SCORES) gradients[i] -= term_of(run, terms, 1, i);
}

FN u32 run_step(consumer *self, running *run) {
    ring *walked = &self->b.walked;
    const SHARED u32 *note = note_of(walked);
    const SHARED f32 *terms = terms_of(walked);
    const int first = take_stage(walked), second = take_stage(walked);
    const spot step = {shuffle(note[0], 0), OWNS_KEYS ? (int)note[MOST_WALKED_STAGES] : 0};
    f32 scores[SCORES], gradients[SCORES];
    prepare_sums(scores, SCORES), prepare_sums(gradients, SCORES);
    multiply_heads(self, 0, first, scores);
    multiply_heads(self, 1, second, gradients);
    tile_wait(1);
    pin(scores, SCORES);

    if (SCALES_FIRST) await_gradients(self, run, terms, step, second, gradients);
    make_scores(self, step, scores, gradients);
    const f32 scale = SCALES_FIRST ? 1 : self->b.c.own->shape.scale, gain = scale * LOG2_E;
    /* This branch also keeps ptxas from lifting the next wait above the exponentials. */
    if (SCALES_FIRST || (OWNS_KEYS ? step.note & HAS_LARGE_LSE : run->has_large_lse)) {
        UNROLLED(i, SCORES) {
            const f32 score = SCALES_FIRST ? scores[i] : op_multiply_apart_f32(scores[i], scale);
            scores[i] = exp2_approximate((score - term_of(run, terms, 0, i)) * LOG2_E);
        }
        pin(scores, SCORES);
    } else {
        UNROLLED(i, SCORES) scores[i] = exp2_approximate(fmaf(scores[i], gain, -term_of(run, terms, 0, i)));
        pin(scores, SCORES);
    }
    if (!SCALES_FIRST) await_gradients(self, run, terms, step, second, gradients);
    UNROLLED(i, SCORES) gradients[i] = SCALES_FIRST && scores[i] == 0 ? 0 : gradients[i] * scores[i];

    fragment weights[2][WEIGHTS];
    round_weights(weights[0], gradients);
    if (OWNS_KEYS) round_weights(weights[1], scores);
    if (OWNS_KEYS) multiply_weights(self, weights[1], 1, second, run->second, run->has_sums);
    multiply_weights(self, weights[0], 0, first, run->first, run->has_sums);
    tile_wait(0);
    pin(run->first, HEAD_SUMS(D));
    if (OWNS_KEYS) pin(run->second, HEAD_SUMS(DV));
    if (OWNS_KEYS) /* every lane has read the terms, so each gives the stages back */
        barrier_arrive(empty_barrier(walked, first)), barrier_arrive(empty_barrier(walked, second));
    else
        release(walked, first);
    run->has_sums = true;
    return step.note;
}

FN void consume(consumer *self) {
    running run;
    prepare_sums(run.first, HEAD_SUMS(D)), prepare_sums(run.second, HEAD_SUMS(DV));
    while (take_tile(self)) {
        if (!OWNS_KEYS) read_terms(self, &run);
        run.has_sums = false;
        while (!(run_step(self, &run) & IS_LAST_STEP)) continue;
        const work w = *kept_work(&self->b, 0);
        const f32 scale = self->b.c.own->shape.scale;
        const output first = {OWNS_KEYS ? SLOT_DK : SLOT_DQ, OWNS_KEYS ? DK_TYPE : DQ_TYPE, D};
        const output second = {SLOT_DV, DV_TYPE, DV};
        store_rows(self, &w, first, run.first, scale, scale);
        if (OWNS_KEYS) store_rows(self, &w, second, run.second, 1, 1);
    }
}

KERNEL(THREADS, RESIDENT)
attention_backward(CALL_PARAMETERS, UNIFORM tensor_map first_owned, UNIFORM tensor_map first_walked,
                   UNIFORM tensor_map second_walked, UNIFORM tensor_map second_owned) {
    SHARED_ARENA(arena);
    OPEN_CALL(c);
    block b = open_block(c, arena);
    const int warp = warp_id();
    if (warp >= TEAM_WARPS) {
        const maps from = {{&first_owned, &second_owned}, {&first_walked, &second_walked}};
        produce(&b, &from);
    } else {
        consumer self;
        open_consumer(&self, &b, warp);
        consume(&self);
    }
}
