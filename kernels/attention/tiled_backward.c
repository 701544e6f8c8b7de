/* Attention's gradients on any device, in two launches that share no sum. In one a block owns queries, and
 * makes their dq. In the other it OWNS_KEYS, has the scores transposed, and makes dk and dv. The second
 * walked feed is multiplied first and done with first, so that each stage loads while the other is in use. */
#include "attention/tiled.h"

enum { SUMS = TILE_SUMS(WARP_ROWS, COLS), SECOND_SUMS = TILE_SUMS(WARP_ROWS, SECOND_COLS) };
enum { OWN_TERMS = OWNS_KEYS ? (STEP + THREADS - 1) / THREADS : OWN_ROWS };

/* Of one query. If it saw nothing its lse is +inf here, which makes every weight 0. */
typedef struct terms {
    f32 lse, delta;
} terms;

FN terms terms_of(call c, const work *w, int head, int query) {
    terms made = {0, 0};
    if (query < w->queries.length) {
        made.lse = *lse_address(c, w->batch, head, w->queries.start + query);
        made.delta = *scratch_row(c, 0, w->batch, head, w->queries.start + query);
    }
    return made;
}

FN terms usable(terms of) {
    if (of.lse == MINUS_INFINITY) of.lse = -MINUS_INFINITY;
    return of;
}

FN SHARED terms *staged_terms(SHARED u8 *arena) { return (SHARED terms *)(arena + TERMS_START); }

/* Turns the products q . k into weights, and dy . v into the gradients of the products, less the scale. */
FN void differentiate(call c, const work *w, tile_product pairs, visit at, bool is_whole, const terms *own,
                      SHARED u8 *arena, f32 *weights, f32 *gradients) {
    UNROLLED(j, OWN_COLS) {
        terms query;
        if (OWNS_KEYS) query = staged_terms(arena)[tile_col(pairs, j)];
        UNROLLED(i, OWN_ROWS) {
            if (!OWNS_KEYS) query = own[i];
            const pair of = pair_at(w, pairs, at, i, j);
            const f32 product = weights[i * OWN_COLS + j];
            const f32 seen = weight_of(score_at(c, w, of.head, of.query, of.key, product) - query.lse, 1);
            const f32 weight = is_whole || counts(c, w, of, product) ? seen : 0;
            const f32 slope = slope_at(c, w, of.head, of.query, of.key, product);
            const f32 gradient = weight * (gradients[i * OWN_COLS + j] - query.delta) * slope;
            weights[i * OWN_COLS + j] = weight, gradients[i * OWN_COLS + j] = weight == 0 ? 0 : gradient;
        }
    }
}

/* Writes the block's columns of one gradient, whose heads have `size` elements. */
FN void finish(call c, const work *w, tile_product output, const total *sums, SHARED u8 *arena, int slot,
               int type, int size, int vector, f32 scale) {
    const int cols = output.b.mn, first = OWNS_KEYS ? block_id(1) * cols : 0;
    const sequence side = owned_side(w);
    const line top = {w->head, w->first};
    await_block();
    tile_store(output, row_of_sums(arena, 0), SUMS_PITCH, sums);
    sync_plane();
    ROLLED(turn, turns_down(vector)) {
        const int row = row_in_turn(vector, turn);
        const line at = line_of(w, slot, top, warp_row() + row);
        if (at.index >= side.room) continue;
        write_row(type, vector,
                  element_address(c, slot, type, w->batch, at.head, side.start + at.index, first),
                  c.p->shape->views[slot].col[0], row_of_sums(arena, row), cols, smaller(cols, size - first),
                  is_bad_work(w)           ? bits_f32(F32_NAN)
                  : at.index < side.length ? scale
                                           : 0);
    }
}

/* Of dq or dk, and of dv. */
typedef struct gradients {
    accumulator first[SUMS], second[SECOND_SUMS];
} gradients;

FN void start_run(tile_product first, tile_product second, gradients *run) {
    tile_clear(first, run->first);
    tile_clear(second, run->second);
}

FN void add_run(tile_product first, tile_product second, gradients *to, const gradients *run) {
    tile_total(first, to->first, run->first, true);
    if (OWNS_KEYS) tile_total(second, to->second, run->second, true);
}

KERNEL(THREADS, RESIDENT) tiled_backward(CALL_PARAMETERS) {
    SHARED_ARENA(arena);
    OPEN_CALL(c);
    const feed kept = KEPT, kept_second = KEPT_SECOND, walked = WALKED, walked_second = WALKED_SECOND;
    const tile_product pairs = pairs_of(kept, walked), second_pairs = pairs_of(kept_second, walked_second);
    const tile_product first = blend_of(pairs, walked, COLS),
                       second = blend_of(pairs, walked_second, SECOND_COLS);
    const int slice = OWNS_KEYS ? block_id(1) : 0;
    start_pass(c.p);
    const work w = work_at(c, block_id(0));
    visit at = visit_from(c, &w, w.head, 0);
    held hold;
    keep(c, &w, kept, arena);
    keep(c, &w, kept_second, arena);
    fetch(c, &w, walked_second, first_line(at), arena, &hold);
    terms own_terms[OWN_TERMS];
    UNROLLED(i, OWNS_KEYS ? 0 : OWN_ROWS) {
        const pair of = pair_at(&w, pairs, at, i, 0);
        own_terms[i] = usable(terms_of(c, &w, of.head, of.query));
    }

    gradients run, earlier;
    start_run(first, second, &run);
    if (RUN_STEPS) earlier = run;
    /* With one step even if all are hidden, no barrier is conditional. */
    do {
        f32 weights[OWN_ROWS * OWN_COLS], changes[OWN_ROWS * OWN_COLS];
        arrive(walked_second, arena, &hold);
        fetch(c, &w, walked, first_line(at), arena, &hold);
        UNROLLED(i, OWNS_KEYS ? OWN_TERMS : 0)
            own_terms[i] = terms_of(c, &w, at.head, at.step * STEP + (i * THREADS + thread_id()) % STEP);
        multiply_pairs(second_pairs, walked_second.padded, arena, changes);
        UNROLLED(i, OWNS_KEYS ? OWN_TERMS : 0) {
            if (i * THREADS + thread_id() < STEP)
                staged_terms(arena)[i * THREADS + thread_id()] = usable(own_terms[i]);
        }
        const visit next = visit_after(c, &w, at);
        arrive(walked, arena, &hold);
        if (!OWNS_KEYS) fetch(c, &w, walked_second, first_line(next), arena, &hold);
        multiply_pairs(pairs, walked.padded, arena, weights);
        if (at.is_whole && !IS_COMPACT)
            differentiate(c, &w, pairs, at, true, own_terms, arena, weights, changes);
        else
            differentiate(c, &w, pairs, at, false, own_terms, arena, weights, changes);
        if (OWNS_KEYS) {
            blend(second, pairs, weights, slice * SECOND_COLS, arena, run.second);
            sync_block();
            fetch(c, &w, walked_second, first_line(next), arena, &hold);
        }
        blend(first, pairs, changes, slice * COLS, arena, run.first);
        if (ends_run(&w, at, next)) add_run(first, second, &earlier, &run), start_run(first, second, &run);
        at = next;
    } while (at.step < count_steps(&w));
    if (RUN_STEPS) add_run(first, second, &earlier, &run), run = earlier;
    finish(c, &w, first, run.first, arena, OWNS_KEYS ? SLOT_DK : SLOT_DQ, OWNS_KEYS ? DK_TYPE : DQ_TYPE, D,
           OUT_VECTOR, c.own->shape.scale);
    if (OWNS_KEYS) finish(c, &w, second, run.second, arena, SLOT_DV, DV_TYPE, DV, SECOND_OUT_VECTOR, 1);
    end_pass(c.p);
}
