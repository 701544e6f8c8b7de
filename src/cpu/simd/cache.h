/* The loops of tw_attention_loops that read keys and values where they lie. Their lines are too short for a
 * call of a microkernel each. Include it after the set's own verbs (see vector.h). */
#pragma once
#include "cpu/simd/products.h"
#include "cpu/simd/softmax.h"

enum { CACHE_ROWS = 4, CACHE_COLS = 4 };

/* How many vectors of sums each of `rows` can keep in registers. */
INLINE int cols_for(int rows) { return rows == CACHE_ROWS && VECTOR_BYTES == 32 ? 3 : CACHE_COLS; }

/* Memory is fastest when it is asked for evenly, so each step prefetches as much as it reads. */
typedef struct stream {
    uintptr_t at, end;
    int64_t pitch, gap;
} stream;

INLINE stream stream_of(tw_region region) {
    return (stream){region.start, region.start + (uintptr_t)region.bytes, region.pitch,
                    region.pitch - region.bytes};
}

INLINE void prefetch_more(stream *next, int bytes) {
    const int lines = (bytes + 63) / 64;
    UNROLLED_FOR(int i = 0; i < lines; i++) {
        __builtin_prefetch((const char *)next->at, 0, 2);
        if (__builtin_expect((next->at += (uintptr_t)(bytes / lines)) >= next->end, 0))
            next->at += (uintptr_t)next->gap, next->end += (uintptr_t)next->pitch;
    }
}

INLINE vector row_operand(const float *from, bool is_weight) {
    return opaque(is_weight ? broadcast(4, from) : load(from));
}

/* Multiplies a vector or a weight of each row by a vector from each of `cache`. The fewer stay in registers.
 */
INLINE void cache_step(tw_type type, int rows, int cols, const float *row, int64_t pitch, bool is_weight,
                       const char *const *cache, int64_t at, vector sums[CACHE_ROWS][CACHE_COLS]) {
    vector a[CACHE_ROWS], b[CACHE_COLS];
    const bool keeps_cache = cols < rows;
    const int more = keeps_cache ? rows : cols, fewer = keeps_cache ? cols : rows;
    UNROLLED_FOR(int outer = 0; outer < more; outer++)
        UNROLLED_FOR(int inner = 0; inner < fewer; inner++) {
            const int i = keeps_cache ? outer : inner, j = keeps_cache ? inner : outer;
            if (j == 0) a[i] = row_operand(row + i * pitch, is_weight);
            if (i == 0) b[j] = opaque(load_as(TW_F32, type, cache[j] + at));
            sums[i][j] = fused(a[i], b[j], sums[i][j]);
        }
}

/* Adds each vector's halves of a quad, and alternates the results' units. */
INLINE vector add_halves(int size, vector a, vector b) { return zip(size, 0, a, b) + zip(size, 1, a, b); }

INLINE void score_rows(tw_reading run, tw_type type, int rows) {
    const int cols = cols_for(rows), size = TYPE_BYTES(type);
    stream next = stream_of(run.next);
    for (int64_t key = 0; key < run.keys; key += cols) {
        vector sums[CACHE_ROWS][CACHE_COLS];
        const char *lines[CACHE_COLS];
        UNROLLED_FOR(int j = 0; j < cols; j++) {
            lines[j] = run.cache.data + tw_min(key + j, run.keys - 1) * run.cache.pitch;
            UNROLLED_FOR(int i = 0; i < rows; i++) sums[i][j] = (vector){0};
        }

        ROLLED_FOR(int64_t at = 0; at < run.width; at += LANES) {
            prefetch_more(&next, cols * LANES * size);
            cache_step(type, rows, cols, run.rows + at, run.rows_pitch, false, lines, at * size, sums);
        }
        UNROLLED_FOR(int i = 0; i < rows; i++) {
            vector scores = add_halves(8, add_halves(4, sums[i][0], sums[i][1]),
                                       add_halves(4, sums[i][2], sums[i][cols - 1]));
            UNROLLED_FOR(int bytes = VECTOR_BYTES / 2; bytes >= 16; bytes /= 2)
                scores += shift_down(scores, bytes);
            memcpy(run.scores + i * run.scores_pitch + key, &scores, CACHE_COLS * sizeof(float));
        }
    }
}

INLINE void add_columns(const tw_reading *run, stream *next, tw_type type, int rows, int64_t first,
                        int cols) {
    const int size = TYPE_BYTES(type);
    const char *columns[CACHE_COLS];
    vector sums[CACHE_ROWS][CACHE_COLS];
    UNROLLED_FOR(int j = 0; j < cols; j++) {
        columns[j] = run->cache.data + (first + j * LANES) * size;
        UNROLLED_FOR(int i = 0; i < rows; i++) sums[i][j] = (vector){0};
    }
    ROLLED_FOR(int64_t key = 0, at = 0; key < run->keys; key++, at += run->cache.pitch) {
        prefetch_more(next, cols * LANES * size);
        cache_step(type, rows, cols, run->scores + key, run->scores_pitch, true, columns, at, sums);
    }
    UNROLLED_FOR(int i = 0; i < rows; i++)
        UNROLLED_FOR(int j = 0; j < cols; j++) {
            float *to = run->rows + i * run->rows_pitch + first + j * LANES;
            store(to, load(to) + sums[i][j]);
        }
}

/* A lone vector is slow, so two pairs are better than three and one. */
INLINE void add_to_rows(tw_reading run, tw_type type, int rows) {
    const int cols = cols_for(rows);
    stream next = stream_of(run.next);
    int64_t left = run.width / LANES;
    for (; left >= cols && left != cols + 1; left -= cols)
        add_columns(&run, &next, type, rows, run.width - left * LANES, cols);
    for (; left >= 2; left -= 2) add_columns(&run, &next, type, rows, run.width - left * LANES, 2);
    if (left) add_columns(&run, &next, type, rows, run.width - LANES, 1);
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
