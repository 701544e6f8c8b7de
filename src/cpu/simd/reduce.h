/* The reductions of tw_elementwise. Include it after an instruction set's verbs (see vector.h).
 *
 * A sum has one order, whichever way its row lies. In each TW_SUMMED_RUN terms, term j goes to lane j modulo
 * the lanes of four vectors. The upper half of the lanes is added to the lower until one is left, and that is
 * added to the total. */
#pragma once
#include "cpu/simd/operate.h"

enum { SUMMED_BYTES = 4 * VECTOR_BYTES };
_Static_assert(SUMMED_BYTES <= (int)TW_MOST_LANE_BYTES, "a sum's lanes must fit their room");

/* Each piece of `bytes` changes places with its neighbour, which within a quad is quicker than any shift. */
INLINE vector exchanged(vector value, int bytes) {
    vector result;
    UNROLLED_FOR(int i = 0; i < LANES; i++) result[i] = value[i ^ bytes / 4];
    return result;
}

/* ---- Sums ---- */

INLINE void add_to_total(tw_type type, tw_total *total, const void *sum) {
    f32 narrow;
    tw_total wide;
    memcpy(type == TW_F32 ? (void *)&narrow : &wide, sum, TYPE_BYTES(type));
    if (type == TW_I64)
        total->integer = op_add_i64(total->integer, wide.integer);
    else
        total->real += type == TW_F32 ? narrow : wide.real;
}

/* The sum is in the first lane. */
INLINE vector folded(tw_type type, const vector sums[4]) {
    const int levels = __builtin_ctz(type == TW_F32 ? LANES : LANES / 2);
    vector sum = add(type, add(type, sums[0], sums[2]), add(type, sums[1], sums[3]));
    UNROLLED_FOR(int level = 1; level <= levels; level++)
        sum = add(type, sum, exchanged(sum, VECTOR_BYTES >> level));
    return sum;
}

INLINE vector sum_of_run(tw_type type, const char *x, int64_t bytes) {
    vector sums[4] = {0};
    int64_t at = 0;
    for (; at + SUMMED_BYTES <= bytes; at += SUMMED_BYTES)
        UNROLLED_FOR(int64_t i = 0; i < 4; i++) sums[i] = add(type, sums[i], load(x + at + i * VECTOR_BYTES));
    UNROLLED_FOR(int i = 0; i < 4; i++, at += VECTOR_BYTES)
        if (at < bytes)
            sums[i] = add(type, sums[i], load_part(x + at, first_bytes(tw_min(bytes - at, VECTOR_BYTES))));
    return folded(type, sums);
}

INLINE void sum_along(tw_type type, tw_reduction all) {
    const int64_t run = (int64_t)TW_SUMMED_RUN * TYPE_BYTES(type), bytes = all.length * TYPE_BYTES(type);
    for (int64_t i = 0; i < all.lines; i++)
        for (int64_t at = 0; at < bytes; at += run) {
            const vector sum = sum_of_run(type, row_of(all.terms, i) + at, tw_min(run, bytes - at));
            add_to_total(type, &all.totals[i], &sum);
        }
}

/* Lanes are padded to whole vectors. */
INLINE void add_to_lane(tw_type type, char *lane, const char *from, int64_t bytes, bool is_first) {
    int64_t at = 0;
    for (; at + VECTOR_BYTES <= bytes; at += VECTOR_BYTES)
        store(lane + at, add(type, is_first ? all(0) : load(lane + at), load(from + at)));
    if (at == bytes) return;
    store(lane + at,
          add(type, is_first ? all(0) : load(lane + at), load_part(from + at, first_bytes(bytes - at))));
}

INLINE void sum_down(tw_type type, tw_reduction all) {
    const int64_t size = TYPE_BYTES(type), count = SUMMED_BYTES / size, bytes = all.length * size;
    const tw_rows lanes = {all.lanes, tw_round_up(bytes, VECTOR_BYTES)};
    for (int64_t i = 0; i < all.lines; i++) {
        const int64_t term = (all.first + i) % TW_SUMMED_RUN;
        if (term < count)
            add_to_lane(type, row_of(lanes, term), row_of(all.terms, i), bytes, true);
        else
            add_to_lane(type, row_of(lanes, term % count), row_of(all.terms, i), bytes, false);
        if (term + 1 < TW_SUMMED_RUN && all.first + i + 1 < all.end) continue;
        for (int64_t half = count / 2; half > 0; half /= 2)
            for (int64_t lane = 0; lane < half && lane + half <= term; lane++)
                add_to_lane(type, row_of(lanes, lane), row_of(lanes, lane + half), lanes.pitch, false);
        for (int64_t j = 0; j < all.length; j++) add_to_total(type, &all.totals[j], lanes.data + j * size);
    }
}

/* ---- The first of the best. A total is always one of its row's elements, so no order matters. ---- */

INLINE void offer(tw_type type, bool is_least, tw_total *total, int64_t *index, const char *from, int64_t j,
                  int64_t place) {
    if (type == TW_I64) {
        const i64 x = ((const i64 *)from)[j], best = total->integer;
        const bool wins = is_least ? x < best : x > best;
        total->integer = wins ? x : best, *index = wins ? place : *index;
    } else {
        const f64 x = type == TW_F32 ? ((const f32 *)from)[j] : ((const f64 *)from)[j], best = total->real;
        const bool wins = tw_beats(is_least, x, best);
        total->real = wins ? x : best, *index = wins ? place : *index;
    }
}

INLINE vector lane_numbers(void) {
    vector numbers;
    UNROLLED_FOR(int i = 0; i < LANES; i++) numbers[i] = (f32)i;
    return numbers;
}

INLINE vector better(bool is_least, vector a, vector b) { return is_least ? at_most(a, b) : at_least(a, b); }

/* Or a NaN, if there is one. There are at least LANES elements, and the last vector overlaps the others. */
INLINE f32 best_of(bool is_least, const char *x, int64_t bytes) {
    const vector last = load(x + bytes - VECTOR_BYTES);
    vector best[4] = {last, last, last, last};
    i32s has_no_nan = are_numbers(last, last);
    int64_t at = 0;
    for (; at + SUMMED_BYTES <= bytes; at += SUMMED_BYTES) {
        vector v[4];
        UNROLLED_FOR(int64_t i = 0; i < 4; i++) {
            v[i] = load(x + at + i * VECTOR_BYTES);
            best[i] = better(is_least, best[i], v[i]);
        }
        has_no_nan &= are_numbers(v[0], v[1]) & are_numbers(v[2], v[3]);
    }
    for (; at + VECTOR_BYTES < bytes; at += VECTOR_BYTES) {
        const vector v = load(x + at);
        best[0] = better(is_least, best[0], v), has_no_nan &= are_numbers(v, v);
    }
    vector whole = better(is_least, better(is_least, best[0], best[1]), better(is_least, best[2], best[3]));
    UNROLLED_FOR(int level = 1; level <= __builtin_ctz(LANES); level++) {
        whole = better(is_least, whole, exchanged(whole, VECTOR_BYTES >> level));
        has_no_nan &= (i32s)exchanged((vector)has_no_nan, VECTOR_BYTES >> level);
    }
    return has_no_nan[0] ? whole[0] : NAN;
}

/* The first element that is `best` or a NaN, without a branch that could be mispredicted. */
INLINE int64_t place_of(f32 best, const char *x, int64_t count) {
    vector first = all((f32)count);
    for (int64_t next = 0; next < count; next += LANES) {
        const int64_t j = tw_min(next, count - LANES);
        const vector v = load(x + 4 * j);
        first =
            at_most(first, pick((v == best) | ~are_numbers(v, v), lane_numbers() + (f32)j, all(INFINITY)));
    }
    UNROLLED_FOR(int level = 1; level <= __builtin_ctz(LANES); level++)
        first = at_most(first, exchanged(first, VECTOR_BYTES >> level));
    return (int64_t)first[0];
}

INLINE void best_along(tw_type type, bool is_least, bool needs_place, tw_reduction all) {
    for (int64_t i = 0; i < all.lines; i++) {
        const char *x = row_of(all.terms, i);
        tw_total total = all.totals[i];
        int64_t index = all.indices[i];
        if (type == TW_F32 && all.length >= LANES) {
            const f32 best = best_of(is_least, x, 4 * all.length);
            if (!tw_beats(is_least, best, total.real)) continue;
            if (needs_place || !(fabsf(best) > 0)) { /* zeros differ among themselves, and so do NaNs */
                const int64_t j = place_of(best, x, all.length);
                offer(type, is_least, &total, &index, x, j, all.first + j);
            } else {
                total.real = best;
            }
        } else {
            for (int64_t j = 0; j < all.length; j++)
                offer(type, is_least, &total, &index, x, j, all.first + j);
        }
        all.totals[i] = total, all.indices[i] = index;
    }
}

INLINE void best_down(tw_type type, bool is_least, tw_reduction all) {
    tw_total *restrict totals = all.totals;
    int64_t *restrict indices = all.indices;
    int64_t done = 0;
    for (; type == TW_F32 && done + LANES <= all.length; done += LANES) {
        vector best = load(all.terms.data + 4 * done);
        i32s lines = {0};
        for (int i = 1; i < all.lines; i++) {
            const vector x = load(row_of(all.terms, i) + 4 * done);
            const i32s wins = are_numbers(best, best) & ~(is_least ? x >= best : x <= best);
            best = pick(wins, x, best), lines = (i32s)pick(wins, (vector)((i32s){0} + i), (vector)lines);
        }
        f32 bests[LANES];
        store(bests, best);
        for (int64_t j = 0; j < LANES; j++)
            offer(type, is_least, &totals[done + j], &indices[done + j], (char *)bests, j,
                  all.first + lines[j]);
    }
    for (int64_t i = 0; done < all.length && i < all.lines; i++) {
        const char *x = row_of(all.terms, i);
        for (int64_t j = done; j < all.length; j++)
            offer(type, is_least, &totals[j], &indices[j], x, j, all.first + i);
    }
}

INLINE void reduce_as(tw_op op, tw_type type, const tw_reduction *all) {
    const bool needs_place = tw_op_gives_index(op);
    if (tw_op_sums(op)) {
        all->is_down ? sum_down(type, *all) : sum_along(type, *all);
    } else if (tw_op_seeks_least(op)) {
        all->is_down ? best_down(type, true, *all) : best_along(type, true, needs_place, *all);
    } else {
        all->is_down ? best_down(type, false, *all) : best_along(type, false, needs_place, *all);
    }
}

static void reduce(tw_op op, tw_type type, const tw_reduction *all) {
    if (type == TW_F32) reduce_as(op, TW_F32, all);
    if (type == TW_F64) reduce_as(op, TW_F64, all);
    if (type == TW_I64) reduce_as(op, TW_I64, all);
}
