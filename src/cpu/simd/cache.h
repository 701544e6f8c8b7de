/* The loops of tw_attention_loops that read keys and values where they lie. Their lines are too short for a
 * call of a microkernel each. Include it after the set's own verbs (see vector.h). */
#pragma once
#include "cpu/simd/products.h"
#include "cpu/simd/softmax.h"

enum { CACHE_ROWS = 4, CACHE_KEYS = 4, CACHE_VECTORS = 4 };

/* How many vectors of sums each of `rows` can keep in registers. */
INLINE int sums_for(int rows) { return rows == CACHE_ROWS && VECTOR_BYTES < 64 ? 2 : 4; }

/* Adds each vector's halves of a quad, and alternates the results' units. */
INLINE vector add_halves(int size, vector a, vector b) { return zip(size, 0, a, b) + zip(size, 1, a, b); }

INLINE void score_rows(tw_reading run, tw_type type, int rows) {
    const int together = sums_for(rows), size = TYPE_BYTES(type);
    for (int64_t key = 0; key < run.keys; key += CACHE_KEYS) {
        vector pairs[CACHE_ROWS][CACHE_KEYS / 2];
        UNROLLED_FOR(int first = 0; first < CACHE_KEYS; first += together) {
            vector sums[CACHE_ROWS][CACHE_KEYS];
            const char *lines[CACHE_KEYS];
            UNROLLED_FOR(int j = 0; j < together; j++) {
                lines[j] = run.cache.data + tw_min(key + first + j, run.keys - 1) * run.cache.pitch;
                UNROLLED_FOR(int i = 0; i < rows; i++) sums[i][j] = (vector){0};
            }
            fetch_ahead(run.ahead, (int)(together * run.width * size + 63) >> 6);
            ROLLED_FOR(int64_t at = 0; at < run.width; at += LANES) {
                vector queries[CACHE_ROWS];
                UNROLLED_FOR(int i = 0; i < rows; i++) queries[i] = load(run.rows + i * run.rows_pitch + at);
                UNROLLED_FOR(int j = 0; j < together; j++) {
                    const vector k = load_as(TW_F32, type, lines[j] + at * size);
                    UNROLLED_FOR(int i = 0; i < rows; i++) sums[i][j] = fused(queries[i], k, sums[i][j]);
                }
            }
            UNROLLED_FOR(int i = 0; i < rows; i++)
                UNROLLED_FOR(int j = 0; j < together; j += 2)
                    pairs[i][(first + j) / 2] = add_halves(4, sums[i][j], sums[i][j + 1]);
        }
        UNROLLED_FOR(int i = 0; i < rows; i++) {
            vector scores = add_halves(8, pairs[i][0], pairs[i][1]);
            UNROLLED_FOR(int bytes = VECTOR_BYTES / 2; bytes >= 16; bytes /= 2)
                scores += shift_down(scores, bytes);
            memcpy(run.scores + i * run.scores_pitch + key, &scores, CACHE_KEYS * sizeof(float));
        }
    }
}

INLINE void add_columns(const tw_reading *run, tw_type type, int rows, int64_t at, int vectors) {
    const int size = TYPE_BYTES(type), pause = 8;
    const char *line = run->cache.data + at * size;
    vector sums[CACHE_ROWS][CACHE_VECTORS];
    UNROLLED_FOR(int i = 0; i < rows; i++)
        UNROLLED_FOR(int j = 0; j < vectors; j++) sums[i][j] = (vector){0};
    for (int64_t key = 0; key < run->keys;) {
        fetch_ahead(run->ahead, pause * vectors * LANES * size / 64);
        ROLLED_FOR(const int64_t end = tw_min(key + pause, run->keys); key < end;
                   key++, line += run->cache.pitch) {
            vector weights[CACHE_ROWS];
            UNROLLED_FOR(int i = 0; i < rows; i++)
                weights[i] = broadcast(4, run->scores + i * run->scores_pitch + key);
            UNROLLED_FOR(int j = 0; j < vectors; j++) {
                const vector v = load_as(TW_F32, type, line + j * LANES * size);
                UNROLLED_FOR(int i = 0; i < rows; i++) sums[i][j] = fused(weights[i], v, sums[i][j]);
            }
        }
    }
    UNROLLED_FOR(int i = 0; i < rows; i++)
        UNROLLED_FOR(int j = 0; j < vectors; j++) {
            float *to = run->rows + i * run->rows_pitch + at + j * LANES;
            store(to, load(to) + sums[i][j]);
        }
}

INLINE void add_to_rows(tw_reading run, tw_type type, int rows) {
    const int vectors = sums_for(rows);
    int64_t at = 0;
    for (; at + vectors * LANES <= run.width; at += vectors * LANES)
        add_columns(&run, type, rows, at, vectors);
    for (; at < run.width; at += LANES) add_columns(&run, type, rows, at, 1);
}

/* Calls loop(run, type, rows) with constants, for a few rows at a time. */
#define FOR_FEW_ROWS(loop, whole)                                                                            \
    for (tw_reading run = *(whole); run.row_count > 0; run.row_count -= CACHE_ROWS,                          \
                    run.rows += CACHE_ROWS * run.rows_pitch, run.scores += CACHE_ROWS * run.scores_pitch)    \
        UNROLLED_FOR(int rows = 1; rows <= CACHE_ROWS; rows++) {                                             \
            if (rows != tw_min(run.row_count, CACHE_ROWS)) continue;                                         \
            if (run.type == TW_F32) loop(run, TW_F32, rows);                                                 \
            if (run.type == TW_F16) loop(run, TW_F16, rows);                                                 \
            if (run.type == TW_BF16) loop(run, TW_BF16, rows);                                               \
        }

static void score_keys(const tw_reading *whole) { FOR_FEW_ROWS(score_rows, whole) }
static void add_values(const tw_reading *whole) { FOR_FEW_ROWS(add_to_rows, whole) }

static const tw_attention_loops attention_loops = {LANES,         weigh_across, weigh_along,
                                                   differentiate, score_keys,   add_values};
