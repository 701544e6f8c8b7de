/* The epilogue of a warp that holds wgmma's sums. They leave in subtiles of WARP_ROWS by SUBTILE_N, through
 * staging buffers that the warp has to itself: by TMA, or else by plain stores whose lanes run along the
 * output's fast side. Some inputs are prefetched into registers, to hide the wait for them. */
#pragma once
#include "hopper/main_loop.h"

SPECIALIZED_CONTRACT(CHECK_DEFINED)

/* A gate's sums are the second half of a thread's repeats, or else of each one. */
enum { STORED_COLUMNS = COLUMNS / B_OPERANDS };
enum { GATE_REPEAT = REPEATS - OUT_REPEATS, GATE_SUM = SUMS - SUMS / B_OPERANDS };
enum { ACROSS = STORED_COLUMNS / SUBTILE_N, SUBTILES = OUT_REPEATS * ACROSS };
/* A subtile is BLOCKS blocks of 16 by 16, and a thread has PAIRS pairs of neighbouring sums in it. */
enum { BLOCKS = SUBTILE_N / 16, PAIRS = 4 * BLOCKS };
/* The prefetched matrix is read in vectors of 16 bytes, one for each lane and block. */
enum { VECTOR = 8, ROW_VECTORS = SUBTILE_N / VECTOR };
enum { ROW_WORDS = (STORED_COLUMNS + WARP_THREADS - 1) / WARP_THREADS };

typedef struct staging {
    SHARED u8 *buffers;
    int next;
    int end; /* columns from this one on are not stored */
    u32 streamed_slots;
    const tensor_map *maps[2];
} staging;

typedef struct prefetched {
    u32 rows[SLOTS][ROW_WORDS];  /* a lane has every 32nd column */
    u32 matrix[SUBTILES][PAIRS]; /* in vectors, as it lies in memory */
    u32 results[REPEATS];        /* with ORDERS_RESULTS: the result_row() of each lane's row */
} prefetched;

FN bool is_prefetched_row(int slot) { return (u64)PREFETCHED_ROWS >> slot & 1; }

/* `first` is the warp's first row and column. */
FN tile subtile_at(tile first, int subtile) {
    const tile at = {first.batch, first.row + subtile / ACROSS * WGMMA_M,
                     first.col + subtile % ACROSS * SUBTILE_N, first.end};
    return at;
}

/* Where an element of `bytes` lies in a buffer. */
FN u32 staged_offset(int row, int col, int bytes) {
    return swizzled((row * SUBTILE_N + col) * bytes, SUBTILE_N * bytes);
}
/* The row that this lane names to load_matrices() and store_matrices(), for a block of 16-bit elements. */
FN u32 matrix_row(SHARED u8 *buffer, int block) {
    return shared_address(buffer) + staged_offset(lane_id() % 16, block * 16 + lane_id() / 16 * 8, 2);
}

FN void fetch_row(const problem *p, int slot, int type, int form, tile first, prefetched *ahead) {
    UNROLLED(i, is_prefetched_row(slot) ? ROW_WORDS : 0) {
        ahead->rows[slot][i] =
            (u32)read_input(p, slot, type, form, first.batch, 0, first.col + WARP_THREADS * i + lane_id());
    }
}

FN void fetch_subtile(const problem *p, int slot, int type, int form, tile at, u32 *words) {
    UNROLLED(i, slot == PREFETCHED_SLOT ? BLOCKS : 0) {
        const int index = WARP_THREADS * i + lane_id(), row = index / ROW_VECTORS,
                  col = index % ROW_VECTORS * VECTOR;
        load_global(words + 4 * i,
                    input_address(p, slot, type, form, at.batch, at.row + row, at.col + col, VECTOR), 16);
    }
}

FN void fetch_subtiles(const problem *p, tile first, int from, int to, prefetched *ahead) {
#define FETCH_SUBTILE(slot, type, form)                                                                      \
    fetch_subtile(p, slot, type, form, subtile_at(first, subtile), ahead->matrix[subtile]);
    UNROLLED(subtile, SUBTILES) {
        if (subtile < from || subtile >= to) continue;
        INPUTS(FETCH_SUBTILE)
    }
}

FN void prefetch_inputs(const problem *p, tile first, prefetched *ahead) {
#define FETCH_ROW(slot, type, form) fetch_row(p, slot, type, form, first, ahead);
    INPUTS(FETCH_ROW)
    UNROLLED(i, ORDERS_RESULTS ? REPEATS : 0)
        ahead->results[i] = result_row(p, first.row + i * WGMMA_M + lane_id() % WARP_ROWS);
    fetch_subtiles(p, first, 0, EARLY_SUBTILES, ahead);
}

FN SHARED u8 *claim_buffer(staging *s) {
    if (STORES_BY_TMA && is_elected()) await_box_stores(1);
    sync_warp();
    s->next ^= STORES_BY_TMA;
    return s->buffers + s->next * (STAGING_BYTES / 2);
}

/* Passes a fetched subtile through a buffer, so that word i pairs with sums 2i and 2i + 1. */
FN void match_to_sums(SHARED u8 *buffer, u32 words[PAIRS]) {
    UNROLLED(i, BLOCKS) {
        const int index = WARP_THREADS * i + lane_id();
        store_shared(buffer + staged_offset(index / ROW_VECTORS, index % ROW_VECTORS * VECTOR, 2),
                     words + 4 * i, 16);
    }
    sync_warp();
    UNROLLED(i, BLOCKS) load_matrices(words + 4 * i, matrix_row(buffer, i), 0);
    sync_warp();
}

FN void read_pair(const problem *p, int slot, int type, int form, const prefetched *ahead, int subtile,
                  int pair, tile at, inputs in[2]) {
    const int col = subtile % ACROSS * SUBTILE_N + sum_col(2 * pair);
    if (slot == PREFETCHED_SLOT)
        UNROLLED(e, 2) in[e].codes[slot] = get_code(ahead->matrix[subtile] + pair, type, e);
    else if (is_prefetched_row(slot) && pair % 2 == 0)
        UNROLLED(e, 2)
            in[e].codes[slot] =
                shuffle(ahead->rows[slot][col / WARP_THREADS], col % WARP_THREADS + lane_col() + e);
    else if (!is_prefetched_row(slot))
        read_inputs(p, slot, type, form, at.batch, at.row, at.col, 2, in);
}

/* The lanes form a grid, TALL rows by WIDE runs of OUT_VECTOR, which covers a subtile in ALL_STEPS. Those are
 * read in batches, since shared memory is slow to answer while wgmma runs. */
FN void store_plainly(const problem *p, int output, const SHARED u8 *buffer, tile at, int end, u32 results) {
    enum { RUNS = SUBTILE_N / OUT_VECTOR, WIDEST = RUNS < WARP_THREADS ? RUNS : WARP_THREADS };
    enum { WIDE = OUT_ALONG_M ? WARP_THREADS / WARP_ROWS : WIDEST, TALL = WARP_THREADS / WIDE };
    enum { STEPS_ACROSS = RUNS / WIDE, ALL_STEPS = STEPS_ACROSS * WARP_ROWS / TALL };
    enum { MOST_BATCHED = 8, BATCH = ALL_STEPS < MOST_BATCHED ? ALL_STEPS : MOST_BATCHED };
    const int bytes = TYPE_BYTES(TYPE_OF_OUTPUT(output)), form = FORM_OF_OUTPUT(output),
              slot = SLOT_OUT + output;
    int row = OUT_ALONG_M ? lane_id() % TALL : lane_id() / WIDE;
    int col = (OUT_ALONG_M ? lane_id() / TALL : lane_id() % WIDE) * OUT_VECTOR;
    ROLLED(batch, ALL_STEPS / BATCH) {
        u32 words[BATCH][4];
        UNROLLED(i, BATCH) {
            const u32 offset = staged_offset(row + i / STEPS_ACROSS * TALL,
                                             col + i % STEPS_ACROSS * WIDE * OUT_VECTOR, bytes);
            load_shared(words[i], buffer + offset, OUT_VECTOR * bytes);
        }
        GLOBAL u8 *line = output_address(p, output, at.batch, at.row + row, at.col + col);
        UNROLLED(i, BATCH) {
            const int down = i / STEPS_ACROSS * TALL, across = i % STEPS_ACROSS * WIDE * OUT_VECTOR;
            if (ORDERS_RESULTS && across == 0)
                line = output_address(p, output, at.batch, shuffle(results, row + down), at.col + col);
            else if (i > 0 && across == 0)
                line = form & NESTED_ROWS
                           ? output_address(p, output, at.batch, at.row + row + down, at.col + col)
                           : line + row_offset(p, slot, form, TALL) * bytes;
            const bool is_inside = (at.row + row < end_of(p, at) - down) & (at.col + col < end - across);
            store_global_if(is_inside, line + col_offset(p, slot, form, across) * bytes, words[i],
                            OUT_VECTOR * bytes);
        }
        row += BATCH / STEPS_ACROSS * TALL;
        col += BATCH % STEPS_ACROSS * WIDE * OUT_VECTOR;
    }
}

/* A transposing load gives a lane two neighbours of a column from each matrix. The matrices' rows are so
 * dealt out that two of them make a run of COLUMN_RUN, and four lanes a whole column. */
FN void store_columns(const problem *p, int output, SHARED u8 *buffer, tile at, int end) {
    const int matrix = lane_id() / 8, line = lane_id() % 8,
              named = line / 2 * COLUMN_RUN + matrix % 2 * 2 + line % 2;
    const int row = at.row + lane_id() % 4 * COLUMN_RUN, col = at.col + lane_id() / 4;
    u32 words[4 * BLOCKS];
    UNROLLED(i, BLOCKS)
        load_matrices(words + 4 * i,
                      shared_address(buffer) + staged_offset(named, i * 16 + matrix / 2 * 8, 2), 1);
    GLOBAL u8 *first = output_address(p, output, at.batch, row, col);
    UNROLLED(i, 2 * BLOCKS) {
        store_global_if((row < p->shape->m) & (col < end - 8 * i),
                        first + col_offset(p, SLOT_OUT + output, FORM_OF_OUTPUT(output), 8 * i) * 2,
                        words + 2 * i, COLUMN_RUN * 2);
    }
}

FN void store_subtile(const problem *p, const staging *s, int output, SHARED u8 *buffer, tile at,
                      u32 results) {
    if (STORES_BY_TMA) fence_async();
    sync_warp();
    if (STORES_BY_TMA && is_elected()) {
        int corner[5] = {at.col, at.row, 0, 0, 0};
        batch_digits(p, at.batch, corner + 2);
        store_box(s->maps[output], 2 + BATCH_RANK, corner, shared_address(buffer),
                  cache_policy(s->streamed_slots, SLOT_OUT + output));
    }
    if (STORES_COLUMNS) store_columns(p, output, buffer, at, s->end);
    if (!STORES_BY_TMA && !STORES_COLUMNS) store_plainly(p, output, buffer, at, s->end, results);
}

/* Both outputs are computed before either is stored, since an input may be one of them. */
FN void finish_subtile(const problem *p, staging *s, prefetched *ahead, int subtile, tile corner,
                       const accumulator *sums, const accumulator *gates) {
    SHARED u8 *buffer = claim_buffer(s);
    if (PREFETCHED_SLOT) match_to_sums(buffer, ahead->matrix[subtile]);
    u32 words[OUTPUTS][4 * PAIRS];
    const u32 results = ORDERS_RESULTS ? ahead->results[subtile / ACROSS] : 0;
    int rows[2];
    UNROLLED(i, ORDERS_RESULTS ? 2 : 0) rows[i] = shuffle(results, lane_row() + sum_row(2 * i));
    inputs in[2];
    UNROLLED(pair, PAIRS) {
        const tile at = {corner.batch,
                         ORDERS_RESULTS ? rows[pair % 2] : corner.row + lane_row() + sum_row(2 * pair),
                         corner.col + lane_col() + sum_col(2 * pair)};
#define READ_PAIR(slot, type, form) read_pair(p, slot, type, form, ahead, subtile, pair, at, in);
        INPUTS(READ_PAIR)
        give_gates(in, gates + 2 * pair, 2);
        put_out(words[0], 2 * pair, 2, sums + 2 * pair, at.row, at.col, in);
        if (OUTPUTS == 2) put_out2(words[OUTPUTS - 1], 2 * pair, 2, sums + 2 * pair, at.row, at.col, in);
    }
    UNROLLED(output, OUTPUTS) {
        const int bytes = TYPE_BYTES(TYPE_OF_OUTPUT(output));
        if (output > 0) buffer = claim_buffer(s);
        UNROLLED(i, bytes == 2 ? BLOCKS : 0) store_matrices(matrix_row(buffer, i), words[output] + 4 * i);
        UNROLLED(pair, bytes == 2 ? 0 : PAIRS) {
            const u32 offset =
                staged_offset(lane_row() + sum_row(2 * pair), lane_col() + sum_col(2 * pair), bytes);
            const u32 two_bytes = words[output][pair / 2] >> pair % 2 * 16;
            store_shared(buffer + offset, bytes == 1 ? &two_bytes : words[output] + pair * bytes / 2,
                         2 * bytes);
        }
        store_subtile(p, s, output, buffer, corner, results);
    }
}

/* Each finished subtile frees the registers for FREED more subtiles of the prefetched matrix. */
FN void finish_tile(const problem *p, staging *s, prefetched *ahead, tile first,
                    accumulator sums[REPEATS][SUMS]) {
    enum { FREED = 3 };
    fetch_subtiles(p, first, EARLY_SUBTILES, 1, ahead);
    UNROLLED(subtile, SUBTILES) {
        const int fetched = (EARLY_SUBTILES ? EARLY_SUBTILES : 1) + FREED * subtile;
        const int repeat = subtile / ACROSS, own = subtile % ACROSS * 2 * PAIRS;
        const tile at = subtile_at(first, subtile);
        if (at.row < end_of(p, at) && at.col < s->end)
            finish_subtile(p, s, ahead, subtile, at, sums[repeat] + own,
                           sums[GATE_REPEAT + repeat] + GATE_SUM + own);
        fetch_subtiles(p, first, fetched, fetched + FREED, ahead);
    }
}
