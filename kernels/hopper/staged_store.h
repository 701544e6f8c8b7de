/* The epilogue of a warp that holds wgmma's sums. They leave in pieces of 16 rows by PIECE_COLS, through two
 * buffers in shared memory that the warp has to itself: by TMA if STORE_BY_TMA, and otherwise by plain stores
 * whose lanes run along the output's fast side.
 *
 * Two kinds of input are fetched ahead, to hide the wait for them: rows such as a bias, which have a bit in
 * HELD_ROWS, and one 16-bit matrix, HELD_SLOT, whose first HELD_PIECES come before the product. */
#pragma once
#include "hopper/tile_wgmma.h"
#include "shared/stage.h"

enum { BUFFER_BYTES = 2048, ACROSS = PLAN_N / PIECE_COLS, PIECES = REPEATS * ACROSS, PAIRS = PIECE_COLS / 4 };

typedef struct staging {
    SHARED u8 *buffers;
    int next;
    const tensor_map *maps[2];
} staging;

typedef struct held_inputs {
    u32 rows[SLOTS][(PLAN_N + 31) / 32]; /* a lane has every 32nd column */
    u32 matrix[PIECES][PAIRS];           /* 16 bytes at a time, as they lie in memory */
} held_inputs;

/* `first` is the warp's first row and column. */
FN tile piece_at(tile first, int piece) {
    const tile at = {first.batch, first.row + piece / ACROSS * 64, first.col + piece % ACROSS * PIECE_COLS};
    return at;
}

/* Where an element of `bytes` lies in a buffer. */
FN u32 staged_offset(int row, int col, int bytes) {
    return swizzled((row * PIECE_COLS + col) * bytes, PIECE_COLS * bytes);
}
/* The row that this lane names to load_matrices() and store_matrices(), for 16 columns of 16 bits. */
FN u32 matrix_row(SHARED u8 *buffer, int block) {
    return shared_address(buffer) + staged_offset(lane_id() % 16, block * 16 + lane_id() / 16 * 8, 2);
}

FN void fetch_row(const problem *p, int slot, int type, int form, tile first, held_inputs *held) {
    UNROLLED(i, HELD_ROWS >> slot & 1 ? (PLAN_N + 31) / 32 : 0) {
        held->rows[slot][i] =
            (u32)read_input(p, slot, type, form, first.batch, 0, first.col + 32 * i + lane_id());
    }
}

FN void fetch_piece(const problem *p, int slot, int type, int form, tile at, u32 *words) {
    UNROLLED(i, slot == HELD_SLOT ? PAIRS / 4 : 0) {
        const int index = 32 * i + lane_id(), row = index / (PIECE_COLS / 8),
                  col = index % (PIECE_COLS / 8) * 8;
        load_global(words + 4 * i,
                    input_address(p, slot, type, form, at.batch, at.row + row, at.col + col, 8), 16);
    }
}

FN void fetch_pieces(const problem *p, tile first, int from, int to, held_inputs *held) {
#define FETCH_PIECE(slot, type, form)                                                                        \
    fetch_piece(p, slot, type, form, piece_at(first, piece), held->matrix[piece]);
    UNROLLED(piece, PIECES) {
        if (piece >= from && piece < to) {
            INPUTS(FETCH_PIECE)
        }
    }
}

FN void fetch_inputs(const problem *p, tile first, held_inputs *held) {
#define FETCH_ROW(slot, type, form) fetch_row(p, slot, type, form, first, held);
    INPUTS(FETCH_ROW)
    fetch_pieces(p, first, 0, HELD_PIECES, held);
}

FN SHARED u8 *claim_buffer(staging *s) {
    if (STORE_BY_TMA && is_elected()) await_box_stores(1);
    sync_warp();
    s->next ^= 1;
    return s->buffers + s->next * BUFFER_BYTES;
}

/* Passes a fetched piece through a buffer, so that word i pairs with sums 2i and 2i + 1. */
FN void deal_piece(SHARED u8 *buffer, u32 words[PAIRS]) {
    UNROLLED(i, PAIRS / 4) {
        const int index = 32 * i + lane_id();
        store_shared(buffer + staged_offset(index / (PIECE_COLS / 8), index % (PIECE_COLS / 8) * 8, 2),
                     words + 4 * i, 16);
    }
    sync_warp();
    UNROLLED(i, PAIRS / 4) load_matrices(words + 4 * i, matrix_row(buffer, i), 0);
    sync_warp();
}

FN void read_pair(const problem *p, int slot, int type, int form, const held_inputs *held, int piece,
                  int pair, tile at, inputs in[2]) {
    const int col = piece % ACROSS * PIECE_COLS + pair / 2 * 8;
    if (slot == HELD_SLOT)
        UNROLLED(e, 2) in[e].codes[slot] = get_code(held->matrix[piece] + pair, type, e);
    else if (HELD_ROWS >> slot & 1 && pair % 2 == 0)
        UNROLLED(e, 2)
            in[e].codes[slot] = shuffle(held->rows[slot][col / 32], col % 32 + lane_id() % 4 * 2 + e);
    else if (!(HELD_ROWS >> slot & 1))
        read_inputs(p, slot, type, form, at.batch, at.row, at.col, 2, in);
}

/* Lanes lie in a grid, which steps over the piece. Reads come in batches, since shared memory is slow to
 * answer while wgmma runs. */
FN void copy_piece(const problem *p, int output, const SHARED u8 *buffer, tile at) {
    enum {
        RUNS = PIECE_COLS / OUT_VECTOR,
        WIDE = STORE_ALONG_ROWS ? 2
               : RUNS < 32      ? RUNS
                                : 32,
        TALL = 32 / WIDE
    };
    enum { STEPS_ACROSS = RUNS / WIDE, BATCH = RUNS < 16 ? RUNS / 2 : 8 };
    const int bytes = TYPE_BYTES(TYPE_OF_OUTPUT(output)), form = FORM_OF_OUTPUT(output),
              slot = SLOT_OUT + output;
    int row = STORE_ALONG_ROWS ? lane_id() % 16 : lane_id() / WIDE;
    int col = (STORE_ALONG_ROWS ? lane_id() / 16 : lane_id() % WIDE) * OUT_VECTOR;
    ROLLED(batch, RUNS / 2 / BATCH) {
        u32 words[BATCH][4];
        UNROLLED(i, BATCH) {
            const u32 offset = staged_offset(row + i / STEPS_ACROSS * TALL,
                                             col + i % STEPS_ACROSS * WIDE * OUT_VECTOR, bytes);
            load_shared(words[i], buffer + offset, OUT_VECTOR * bytes);
        }
        GLOBAL u8 *line = output_address(p, output, at.batch, at.row + row, at.col + col);
        UNROLLED(i, BATCH) {
            const int down = i / STEPS_ACROSS * TALL, across = i % STEPS_ACROSS * WIDE * OUT_VECTOR;
            if (i > 0 && across == 0)
                line = form & NESTED_ROWS
                           ? output_address(p, output, at.batch, at.row + row + down, at.col + col)
                           : line + row_offset(p, slot, form, TALL) * bytes;
            const bool is_inside =
                (at.row + row < p->shape->m - down) & (at.col + col < p->shape->n - across);
            store_global_if(is_inside, line + col_offset(p, slot, form, across) * bytes, words[i],
                            OUT_VECTOR * bytes);
        }
        row += BATCH / STEPS_ACROSS * TALL;
        col += BATCH % STEPS_ACROSS * WIDE * OUT_VECTOR;
    }
}

FN void send_piece(const problem *p, const staging *s, int output, SHARED u8 *buffer, tile at) {
    if (STORE_BY_TMA) fence_async();
    sync_warp();
    if (STORE_BY_TMA && is_elected()) {
        int corner[5] = {at.col, at.row, 0, 0, 0};
        batch_digits(p, at.batch, corner + 2);
        store_box(s->maps[output], 2 + BATCH_RANK, corner, shared_address(buffer),
                  cache_policy(p, SLOT_OUT + output));
    }
    if (!STORE_BY_TMA) copy_piece(p, output, buffer, at);
}

/* Both outputs are computed before either is stored, since an input may be one of them. */
FN void finish_piece(const problem *p, staging *s, held_inputs *held, int piece, tile corner,
                     const sum *sums) {
    SHARED u8 *buffer = claim_buffer(s);
    if (HELD_SLOT) deal_piece(buffer, held->matrix[piece]);
    u32 words[OUTPUTS][4 * PAIRS];
    inputs in[2];
    UNROLLED(pair, PAIRS) {
        const tile at = {corner.batch, corner.row + lane_id() / 4 + pair % 2 * 8,
                         corner.col + lane_id() % 4 * 2 + pair / 2 * 8};
#define READ_PAIR(slot, type, form) read_pair(p, slot, type, form, held, piece, pair, at, in);
        INPUTS(READ_PAIR)
        put_out(words[0], 2 * pair, 2, sums + 2 * pair, at.row, at.col, in);
        if (OUTPUTS == 2) put_out2(words[OUTPUTS - 1], 2 * pair, 2, sums + 2 * pair, at.row, at.col, in);
    }
    UNROLLED(output, OUTPUTS) {
        const int bytes = TYPE_BYTES(TYPE_OF_OUTPUT(output));
        if (output > 0) buffer = claim_buffer(s);
        UNROLLED(i, bytes == 2 ? PAIRS / 4 : 0) store_matrices(matrix_row(buffer, i), words[output] + 4 * i);
        UNROLLED(pair, bytes == 2 ? 0 : PAIRS) {
            const u32 offset =
                staged_offset(lane_id() / 4 + pair % 2 * 8, lane_id() % 4 * 2 + pair / 2 * 8, bytes);
            const u32 two_bytes = words[output][pair / 2] >> pair % 2 * 16;
            store_shared(buffer + offset, bytes == 1 ? &two_bytes : words[output] + pair * bytes / 2,
                         2 * bytes);
        }
        send_piece(p, s, output, buffer, corner);
    }
}

/* A finished piece leaves registers for three more of the held matrix. */
FN void finish_tile(const problem *p, staging *s, held_inputs *held, tile first, sum sums[REPEATS][SUMS]) {
    fetch_pieces(p, first, HELD_PIECES, 1, held);
    UNROLLED(piece, PIECES) {
        const int fetched = (HELD_PIECES ? HELD_PIECES : 1) + 3 * piece;
        const tile at = piece_at(first, piece);
        if (at.row < p->shape->m && at.col < p->shape->n)
            finish_piece(p, s, held, piece, at, sums[piece / ACROSS] + piece % ACROSS * 2 * PAIRS);
        fetch_pieces(p, first, fetched, fetched + 3, held);
    }
}
