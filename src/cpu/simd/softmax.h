/* The softmax loops of tw_attention_loops. Include it after the set's own verbs (see vector.h). */
#pragma once
#include "cpu/simd/attention.h"
#include "cpu/simd/functions.h"

/* 2^x for x <= 0, within 2 ulp. It is exactly 1 at 0, and 0 below the normal numbers. */
INLINE vector weight_of(vector x) {
#if VECTOR_BYTES == 64
    const vector rest = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(
        _mm512_cmp_ps_mask(x, all(-126), _CMP_NLT_UQ),
        POLYNOMIAL(rest, 1, 0.693151295f, 0.240164444f, 0.0557999164f, 0.00901702791f, 0.00186713098f), x);
#else
    const vector anchor = all(0x1.8p23f + 127); /* adding it leaves a biased exponent in the low bits */
    const vector bounded = at_least(all(-127), x), anchored = bounded + anchor;
    const vector rest = bounded - (anchored - anchor);
    return POLYNOMIAL(rest, 1, 0.693147004f, 0.240222424f, 0.0555073358f, 0.00967151299f, 0.00132647273f) *
           (vector)((u32s)anchored << 23);
#endif
}

/* A word of two bf16, from the top halves of two floats. */
INLINE vector paired(u32s first, u32s second) { return (vector)(first >> 16 | (second & 0xffff0000U)); }

/* ---- Forward ---- */

/* Makes the lines from `keys` up to a multiple of 4 count for nothing, and gives the greatest of all. */
INLINE vector top_of_lanes(float *scores, int64_t pitch, int64_t keys, vector top) {
    vector tops[4] = {top, top, top, top};
    for (int64_t j = keys; j % 4; j++) store(scores + j * pitch, all(-INFINITY));
    for (int64_t j = 0; j < keys; j += 4)
        UNROLLED_FOR(int i = 0; i < 4; i++) tops[i] = at_least(load(scores + (j + i) * pitch), tops[i]);
    return at_least(at_least(tops[0], tops[1]), at_least(tops[2], tops[3]));
}

/* Rounding to bf16 may turn a NaN into a number, but the total keeps it. */
INLINE void weigh_lanes(const tw_weighing *step, int64_t row, tw_type type) {
    const int64_t pitch = step->pitch, keys = step->keys, in_word = 4 / TYPE_BYTES(type);
    float *scores = step->scores + row, *to = scores, *end = scores + step->depth / in_word * pitch;
    const vector before = load(step->tops + row), top = top_of_lanes(scores, pitch, keys, before);
    const vector rate = all(step->rate), decay = weight_of((before - top) * rate);
    vector total = {0};
    for (int64_t j = 0; j < keys; j += 4) {
        vector w[4];
        if (VECTOR_BYTES == 64) fetch_ahead(step->ahead, 2); /* AMX leaves too little time for it */

        UNROLLED_FOR(int i = 0; i < 4; i++) w[i] = weight_of((load(scores + (j + i) * pitch) - top) * rate);
        total += (w[0] + w[1]) + (w[2] + w[3]);
        UNROLLED_FOR(int i = 0; i < 4; i += in_word, to += pitch)
            store(to, type == TW_F32 ? w[i] : paired((u32s)w[i] + 0x8000U, (u32s)w[i | 1] + 0x8000U));
    }
    for (; to < end; to += pitch) store(to, (vector){0});
    store(step->tops + row, top);
    store(step->totals + row, fused(load(step->totals + row), decay, total));
    const u64s changed = (u64s)(top != before);
    uint64_t has_risen = 0;
    UNROLLED_FOR(int i = 0; i < LANES / 2; i++) has_risen |= changed[i];
    if (!step->sums || !has_risen) return;
    float *sums = step->sums + row;
    const int64_t sums_pitch = step->sums_pitch;
    for (int64_t count = step->width; count > 0; count--, sums += sums_pitch) store(sums, load(sums) * decay);
}

static void weigh_across(const tw_weighing *step) {
    for (int64_t row = 0; row < step->rows; row += LANES)
        if (step->type == TW_F32)
            weigh_lanes(step, row, TW_F32);
        else
            weigh_lanes(step, row, TW_BF16);
}

static void weigh_along(const tw_weighing *step) {
    const int64_t keys = step->keys;
    const vector rate = all(step->rate);
    for (int64_t row = 0; row < step->rows; row++) {
        float *scores = step->scores + row * step->pitch;
        const vector before = all(step->tops[row]);
        vector top = before, total = {0};
        if (keys % LANES) store(scores + keys, all(-INFINITY));
        for (int64_t j = 0; j < keys; j += LANES) top = at_least(load(scores + j), top);
        UNROLLED_FOR(int bytes = VECTOR_BYTES / 2; bytes >= 4; bytes /= 2)
            top = at_least(shift_down(top, bytes), top);
        for (int64_t j = 0; j < keys; j += LANES) {
            const vector weights = weight_of((load(scores + j) - top) * rate);
            store(scores + j, weights);
            total += weights;
        }
        UNROLLED_FOR(int bytes = VECTOR_BYTES / 2; bytes >= 4; bytes /= 2) total += shift_down(total, bytes);
        const vector decay = weight_of((before - top) * rate);
        step->tops[row] = top[0], step->totals[row] = step->totals[row] * decay[0] + total[0];
        if (!step->sums || before[0] == top[0]) continue;
        float *sums = step->sums + row * step->sums_pitch;
        for (int64_t j = 0; j < step->width; j += LANES) store(sums + j, load(sums + j) * decay);
    }
}

/* ---- Backward ---- */

/* Adds half of a bf16's last place, so that the top half is the nearest one. A NaN stays one. */
INLINE u32s near_bf16(vector x) { return (u32s)fused((vector)((u32s)x & 0xff800000U), all(0x1p-8f), x); }

/* Gives the bits whose top is stored. */
INLINE u32s store_left(tw_type type, char *to, vector x) {
    if (type == TW_F32) return store(to, x), (u32s)x;
    const u32s bits = near_bf16(x);
    const lane_halves codes = __builtin_convertvector(bits >> 16, lane_halves);
    memcpy(to, &codes, sizeof codes);
    return bits;
}

/* Rounding may leave a score above its lse, and by much if both are huge. So a weight is held to 1. */
INLINE u32s differentiate_at(const tw_differentiation *t, tw_type type, int64_t at, vector lse,
                             vector delta) {
    const vector score = load(t->scores + at) * t->unit;
    const vector found = weight_of(at_most(all(0), score - lse) * 1.44269504f);
    const vector weight = pick((score != -INFINITY) & (lse != -INFINITY), found, all(0));
    vector gradient = weight * (load(t->d_weights + at) - delta) * t->scale;
    if (t->slopes) gradient *= load(t->slopes + at);
    store_left(type, t->weights + at * TYPE_BYTES(type), weight);
    return store_left(type, t->d_scores + at * TYPE_BYTES(type), pick(weight != 0, gradient, all(0)));
}

INLINE void differentiate_as(tw_differentiation t, tw_type type) {
    const int64_t in_word = 4 / TYPE_BYTES(type), words = t.depth / in_word;
    for (int64_t row = 0; row < t.rows; row += LANES) {
        const vector lse = load(t.lse + row), delta = load(t.deltas + row);
        float *to = (float *)t.panels + row / t.nr * t.nr * words + row % t.nr, *end = to + words * t.nr;
        int64_t j = 0;
        for (; j + 2 <= t.keys; j += 2, to += 2 / in_word * t.nr) {
            const u32s first = differentiate_at(&t, type, j * t.pitch + row, lse, delta);
            const u32s second = differentiate_at(&t, type, (j + 1) * t.pitch + row, lse, delta);
            store(to, type == TW_F32 ? (vector)first : paired(first, second));
            if (type == TW_F32) store(to + t.nr, (vector)second);
        }
        if (j < t.keys) {
            const u32s last = differentiate_at(&t, type, j * t.pitch + row, lse, delta);
            store(to, type == TW_F32 ? (vector)last : paired(last, (u32s){0})), to += t.nr;
        }
        for (; to < end; to += t.nr) store(to, (vector){0});
    }
}

static void differentiate(const tw_differentiation *tile) {
    if (tile->type == TW_F32)
        differentiate_as(*tile, TW_F32);
    else
        differentiate_as(*tile, TW_BF16);
}
