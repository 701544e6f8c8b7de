/* Attention on any device. A step's values load while its keys are multiplied, and the next step's keys load
 * during the rest, so each has one stage. If they wait in registers, that may be the same one. */
#include "attention/tiled.h"

enum { WARP_COLS = SECOND_COLS / WARPS_N, SUMS = TILE_SUMS(WARP_ROWS, WARP_COLS) };

FN int warp_col(void) { return (int)((u32)thread_id() / PLANE_SIZE % WARPS_N) * WARP_COLS; }

/* A top stays until a score passes it by this much, so that sums are seldom scaled. f16 holds e^SLACK. */
#define SLACK (Q_TYPE == F32 ? 0 : 5.5f)

/* A running softmax over a thread's rows. A `top` is a score, or unless SCALES_FIRST a product. It is finite,
 * so that a row that has seen nothing has no NaN. A total is over the thread's own columns. */
typedef struct running {
    f32 tops[OWN_ROWS], totals[OWN_ROWS];
    accumulator sums[SUMS];
} running;

FN f32 unit_of(call c) { return SCALES_FIRST ? 1 : c.own->shape.scale; }

FN void start_run(tile_product output, running *run) {
    UNROLLED(i, OWN_ROWS) run->totals[i] = 0;
    tile_clear(output, run->sums);
}

/* Moves on to tops that are no lower. */
FN void rescale(call c, tile_product output, const f32 *tops, SHARED u8 *arena, running *run) {
    f32 factors[OWN_ROWS];
    UNROLLED(i, OWN_ROWS) {
        factors[i] = weight_of(run->tops[i] - tops[i], unit_of(c));
        run->tops[i] = tops[i], run->totals[i] = op_multiply_apart_f32(run->totals[i], factors[i]);
    }
    tile_scale_rows(output, spare_of(arena), run->sums, factors);
}

FN void add_run(call c, tile_product output, SHARED u8 *arena, running *to, const running *run) {
    rescale(c, output, run->tops, arena, to);
    UNROLLED(i, OWN_ROWS) to->totals[i] += run->totals[i];
    tile_total(output, to->sums, run->sums, true);
}

FN void make_scores(call c, const work *w, tile_product pairs, visit at, bool is_whole, f32 *values) {
    UNROLLED(i, OWN_ROWS * OWN_COLS) {
        const pair of = pair_at(w, pairs, at, i / OWN_COLS, i % OWN_COLS);
        const f32 score = SCALES_FIRST ? score_at(c, w, of.head, of.query, of.key, values[i]) : values[i];
        values[i] = is_whole || counts(c, w, of, values[i]) ? score : MINUS_INFINITY;
    }
}

/* Turns scores into weights. */
FN void weigh(call c, tile_product pairs, tile_product output, SHARED u8 *arena, f32 *values, running *run) {
    f32 tops[OWN_ROWS];
    UNROLLED(i, OWN_ROWS) {
        tops[i] = run->tops[i];
        UNROLLED(j, OWN_COLS) tops[i] = fmaxf(tops[i], values[i * OWN_COLS + j]);
    }
    tile_row_max(pairs, spare_of(arena), tops);
    UNROLLED(i, OWN_ROWS) tops[i] = (tops[i] - run->tops[i]) * unit_of(c) > SLACK ? tops[i] : run->tops[i];
    rescale(c, output, tops, arena, run);
    UNROLLED(i, OWN_ROWS) {
        f32 *row = values + i * OWN_COLS, total = 0;
        UNROLLED(j, OWN_COLS) row[j] = weight_of(row[j] - tops[i], unit_of(c));
        UNROLLED(j, OWN_COLS) total = j ? total + row[j] : row[j];
        run->totals[i] += total;
    }
}

/* In shared memory a row's top and total follow its sums. */
FN SHARED f32 *end_of_row(SHARED u8 *arena, int row) {
    return (SHARED f32 *)row_of_sums(arena, row) + SECOND_COLS;
}

FN void finish_row(call c, const work *w, SHARED u8 *arena, int row) {
    const int head = head_of_row(w, warp_row() + row), query = query_of_row(w, warp_row() + row);
    if (query >= w->queries.room) return;
    const int position = w->queries.start + query;
    const bool is_live = query < w->queries.length, leads = lane_id() % lanes_on_row(SECOND_OUT_VECTOR) == 0;
    const f32 top = is_live ? end_of_row(arena, row)[0] : LEAST_F32;
    const f32 total = is_bad_work(w) ? bits_f32(F32_NAN) : is_live ? end_of_row(arena, row)[1] : 0;
    if (c.own->parts > 1) {
        GLOBAL f32 *part = scratch_row(c, w->part, w->batch, head, position);
        write_row(F32, SECOND_OUT_VECTOR, (GLOBAL u8 *)part, 1, row_of_sums(arena, row), DV, DV, total != 0);
        if (leads) part[PART_TOP(DV)] = top, part[PART_SUM(DV)] = total;
        return;
    }
    write_row(Y_TYPE, SECOND_OUT_VECTOR, element_address(c, SLOT_Y, Y_TYPE, w->batch, head, position, 0),
              c.p->shape->views[SLOT_Y].col[0], row_of_sums(arena, row), DV, DV, total == 0 ? 0 : 1 / total);
    if (HAS(SLOT_LSE) && leads) *lse_address(c, w->batch, head, position) = top + logf(total);
}

FN void finish(call c, const work *w, tile_product pairs, tile_product output, SHARED u8 *arena,
               running *run) {
    tile_row_sum(pairs, spare_of(arena), run->totals);
    await_block();
    tile_store(output, row_of_sums(arena, 0) + warp_col() * sizeof(sum), SUMS_PITCH, run->sums);
    UNROLLED(i, OWN_ROWS) {
        SHARED f32 *end = end_of_row(arena, tile_row(pairs, i));
        if (tile_col(pairs, 0) == 0 && warp_col() == 0)
            end[0] = op_max_f32(run->tops[i] * unit_of(c), LEAST_F32), end[1] = run->totals[i];
    }
    if (WARPS_N > 1)
        sync_block();
    else
        sync_plane();
    if (warp_col() > 0) return;
    ROLLED(turn, turns_down(SECOND_OUT_VECTOR)) finish_row(c, w, arena, row_in_turn(SECOND_OUT_VECTOR, turn));
}

KERNEL(THREADS, RESIDENT) tiled_forward(CALL_PARAMETERS) {
    SHARED_ARENA(arena);
    OPEN_CALL(c);
    const feed q = KEPT, k = WALKED, v = WALKED_SECOND;
    const tile_product pairs = pairs_of(q, k), output = blend_of(pairs, v, WARP_COLS);
    start_pass(c.p);
    const work w = work_at(c, block_id(0));
    visit at = visit_from(c, &w, w.head, w.part);
    held hold;
    fetch(c, &w, k, first_line(at), arena, &hold);
    keep(c, &w, q, arena);

    running run, earlier;
    UNROLLED(i, OWN_ROWS) run.tops[i] = LEAST_F32;
    start_run(output, &run);
    if (RUN_STEPS) earlier = run;
    /* With one step even if all are hidden, no barrier is conditional. */
    do {
        f32 values[OWN_ROWS * OWN_COLS];
        const visit next = visit_after(c, &w, at);
        if (k.start == v.start) sync_block();
        arrive(k, arena, &hold);
        fetch(c, &w, v, first_line(at), arena, &hold);
        multiply_pairs(pairs, k.padded, arena, values);
        if (at.is_whole && !IS_COMPACT)
            make_scores(c, &w, pairs, at, true, values);
        else
            make_scores(c, &w, pairs, at, false, values);
        if (k.start == v.start) sync_block();
        arrive(v, arena, &hold);
        fetch(c, &w, k, first_line(next), arena, &hold);
        weigh(c, pairs, output, arena, values, &run);
        blend(output, pairs, values, warp_col(), arena, run.sums);
        if (ends_run(&w, at, next)) add_run(c, output, arena, &earlier, &run), start_run(output, &run);
        at = next;
    } while (at.step < count_steps(&w));
    if (RUN_STEPS) add_run(c, output, arena, &earlier, &run), run = earlier;
    finish(c, &w, pairs, output, arena, &run);
    end_pass(c.p);
}
