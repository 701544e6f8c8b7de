/* What the consumers do in either pass: take a tile, multiply, apply the mask, and store rows. */
#pragma once
#define SUM_TYPE F32
#define SUM f32
#include "hopper_attention/block.h"
#include "tile/wgmma.h"

/* A thread's share of a step's scores, and the fragments that they make as a left operand. */
enum { SCORES = TILE_SUMS(WGMMA_M, STEP), WEIGHTS = STEP / WGMMA_K };
#define HEAD_SUMS(size) TILE_SUMS(WGMMA_M, PADDED_HEAD(size))
#define HEAD_FRAGMENTS(size) (PADDED_HEAD(size) / WGMMA_K)

typedef struct consumer {
    block b;
    int warp;
    int owned_stage;
} consumer;

FN void open_consumer(consumer *self, const block *b, int warp) {
    if (TEAM_REGISTERS) grow_registers(TEAM_REGISTERS ? TEAM_REGISTERS : CONSUMER_REGISTERS);
    self->b = *b, self->warp = warp;
}

FN void release(const ring *r, int stage) {
    if (is_elected()) barrier_arrive(empty_barrier(r, stage));
}

/* Waits for the next stage of a ring, and returns its number. */
FN int take_stage(ring *r) {
    const int stage = r->at;
    await_stage(r);
    next_stage(r);
    return stage;
}

FN int head_size(int operand) { return operand ? DV : D; }

/* False once there are no more. */
FN bool take_tile(consumer *self) {
    self->owned_stage = take_stage(&self->b.owned);
    self->b.tiles_taken++;
    return !warp_ballot(kept_work(&self->b, 0)->part < 0);
}

/* Once a step's products with what the tile owns have ended. */
FN void release_owned(const consumer *self, u32 note) {
    if (note & IS_LAST_STEP) release(&self->b.owned, self->owned_stage);
}

/* ---- Products. Each is one group. ---- */

FN void pin(f32 *sums, int count) {
    UNROLLED(i, count) pin_f32(sums + i);
}

FN void prepare_sums(f32 *sums, int count) {
    UNROLLED(i, WGMMA_WANTS_SET_SUMS ? count : 0) sums[i] = 0;
}

FN tile_operand walked_operand(int mn, bool k_is_fast) {
    tile_operand of = operand_in_boxes(Q_TYPE, mn, WALKED_START, k_is_fast, STEP, WIDEST_SWIZZLE);
    of.stage_stride = WALKED_BYTES;
    return of;
}

/* scores = the owned operand times the transpose of a stage. That operand must stay in shared memory: the
 * ptxas of CUDA 13.0 overwrites registers that only a wgmma of a loop's next trip reads. */
FN void multiply_heads(const consumer *self, int operand, int stage, f32 *scores) {
    const u32 start = OWNED_START + operand * HEAD_BOXES(D) * OWNED_BOX_BYTES;
    tile_product product = {operand_in_boxes(Q_TYPE, WGMMA_M, start, true, TILE_ROWS, WIDEST_SWIZZLE),
                            walked_operand(STEP, true)};
    product.a.stage_stride = OWNED_BYTES;
    cursor left = tile_reader(product.a, self->warp / WARPGROUP_WARPS * WGMMA_M);
    const cursor right = {0, (u32)stage};
    left.stage = OWNED_STAGES > 1 ? self->owned_stage : 0;
    tile_begin();
    UNROLLED(i, HEAD_FRAGMENTS(head_size(operand))) {
        fragment a, b;
        tile_load(product.a, self->b.owned.address, left, i * WGMMA_K, &a);
        tile_load(product.b, self->b.owned.address, right, i * WGMMA_K, &b);
        tile_multiply(product, scores, &a, &b, i > 0);
    }
    tile_commit();
}

/* Scores lie as a left operand's words do, so they are rounded where they are. */
FN void round_weights(fragment *weights, const f32 *scores) {
    UNROLLED(i, SCORES / 2)
        weights[i / 4].words[i % 4] = encode_pair(Q_TYPE, scores[2 * i], scores[2 * i + 1]);
    UNROLLED(i, WEIGHTS) tile_pin_fragment(weights + i);
}

/* sums = weights times a stage of that operand, plus sums if `adds`. */
FN void multiply_weights(const consumer *self, const fragment *weights, int operand, int stage, f32 *sums,
                         int adds) {
    const tile_product product = {operand_in_registers(Q_TYPE),
                                  walked_operand(PADDED_HEAD(head_size(operand)), false)};
    const cursor right = {0, (u32)stage};
    tile_begin();
    UNROLLED(i, WEIGHTS) {
        fragment b;
        tile_load(product.b, self->b.owned.address, right, i * WGMMA_K, &b);
        tile_multiply(product, sums, weights + i, &b, adds || i > 0);
    }
    tile_commit();
}

/* ---- Scores. A thread has two of the tile's rows, its halves. ---- */

/* Hides that a value never changes, or all that follows from it would keep registers through the whole loop.
 */
FN u32 afresh(u32 value) {
    pin_u32(&value);
    return value;
}

FN int half_of(int i) { return sum_row(i) != 0; }
FN int row_of_half(const consumer *self, int half) {
    return self->warp * WARP_ROWS + lane_row() + sum_row(2 * half);
}

/* The head and the position of a row of the tile. */
FN int head_at(const work *w, int row) { return OWNS_KEYS ? w->kv_head : head_of_row(w, row); }
FN int position_at(const work *w, int row) { return OWNS_KEYS ? w->first + row : query_of_row(w, row); }

/* Where a step is. With OWNS_KEYS, `head` is its query head. */
typedef struct spot {
    u32 note;
    int head;
} spot;

FN int walked_position(spot step, int i) { return (int)(step.note & ~NOTE_FLAGS) + lane_col() + sum_col(i); }

/* The arguments of score_at() and its fellows, for a thread's score `i`. */
#define AT_SCORE(self, w, step, i)                                                                           \
    (self)->b.c, w, OWNS_KEYS ? (step).head : head_of_row(w, row_of_half(self, half_of(i))),                 \
        OWNS_KEYS ? walked_position(step, i) : position_at(w, row_of_half(self, half_of(i))),                \
        OWNS_KEYS ? position_at(w, row_of_half(self, half_of(i))) : walked_position(step, i)

FN bool is_hidden(const consumer *self, const work *w, spot step, int i, f32 product) {
    return (sum_col(i) >= walked_side(w).length - walked_position(step, 0)) |
           !is_seen(AT_SCORE(self, w, step, i), product);
}

/* Turns a step's products into scores, which are still unscaled unless SCALES_FIRST, and -inf where hidden.
 * With SCALES_FIRST, the backward pass's `gradients` are multiplied by the slopes. */
FN void make_scores(const consumer *self, spot step, f32 *scores, f32 *gradients) {
    if (!SCALES_FIRST && !(step.note & HAS_EDGE)) return;
    const work w = *kept_work(&self->b, 0);
    if (!SCALES_FIRST) {
        UNROLLED(i, SCORES) scores[i] = is_hidden(self, &w, step, i, scores[i]) ? MINUS_INFINITY : scores[i];
        return;
    }
    u32 hidden[(SCORES + 31) / 32] = {0};
    if (step.note & HAS_EDGE)
        UNROLLED(i, SCORES) hidden[i / 32] |= (u32)is_hidden(self, &w, step, i, scores[i]) << i % 32;
    UNROLLED(i, SCORES) {
        if (IS_BACKWARD) gradients[i] *= slope_at(AT_SCORE(self, &w, step, i), scores[i]);
        scores[i] = score_at(AT_SCORE(self, &w, step, i), scores[i]);
    }
    if (step.note & HAS_EDGE)
        UNROLLED(i, SCORES) scores[i] = hidden[i / 32] >> i % 32 & 1 ? MINUS_INFINITY : scores[i];
}

/* ---- Outputs ---- */

FN bool is_zeroed(const work *w, int position) { return position >= owned_side(w).length && !is_bad_work(w); }

FN GLOBAL u8 *row_address(call c, const work *w, int slot, int type, int row) {
    return c.p->data[slot] + TYPE_BYTES(type) * position_offset(c, slot, w->batch, head_at(w, row),
                                                                owned_side(w).start + position_at(w, row));
}

/* A constant, like the tile layer's descriptors. */
typedef struct output {
    int slot, type, size;
} output;

/* A value is a sum times its half's factor, plus `poison`. A poison of 0 turns -0 into 0, however many steps
 * were hidden. */
typedef struct ending {
    f32 factors[2], poison;
} ending;

FN f32 value_of(ending end, const f32 *sums, int i) {
    return fmaf(sums[i], half_of(i) ? end.factors[1] : end.factors[0], end.poison);
}

/* A box at a time passes through the warp's own shared memory, so that 8 lanes store one row's line. */
FN void store_wide(const consumer *self, const work *w, output of, const f32 *sums, ending end) {
    enum { PIECE = 16, LANES = WIDEST_SWIZZLE / PIECE, AT_ONCE = WARP_THREADS / LANES };
    enum { IN_A_BOX = BOX_ELEMENTS / WGMMA_K, TURNS = WARP_ROWS / AT_ONCE };
    const u32 lane = afresh(lane_id()), warp = afresh(self->warp);
    const u32 own = OUT_START + warp * WARP_OUT_BYTES, byte = lane % LANES * PIECE;
    GLOBAL u8 *to[TURNS];
    int positions[TURNS];
    UNROLLED(i, TURNS) {
        const int row = warp * WARP_ROWS + i * AT_ONCE + lane / LANES;
        to[i] = row_address(self->b.c, w, of.slot, of.type, row) + byte, positions[i] = position_at(w, row);
    }
    UNROLLED(box, HEAD_BOXES(of.size)) {
        sync_warp();
        UNROLLED(i, IN_A_BOX) {
            const int first = (box * IN_A_BOX + i) * 8;
            if (first >= HEAD_SUMS(of.size)) continue;
            u32 words[4];
            UNROLLED(j, 4)
                words[j] = encode_pair(of.type, value_of(end, sums, first + 2 * j),
                                       value_of(end, sums, first + 2 * j + 1));
            const u32 line = lane % WARP_ROWS * WIDEST_SWIZZLE + i * WGMMA_K_BYTES + lane / WARP_ROWS * PIECE;
            store_matrices(self->b.owned.address + own + swizzled(line, WIDEST_SWIZZLE), words);
        }
        sync_warp();
        const bool is_in_head =
            (box + 1) * BOX_ELEMENTS <= of.size || box * WIDEST_SWIZZLE + byte < of.size * 2;
        UNROLLED(i, TURNS) {
            const u32 line = (i * AT_ONCE + lane / LANES) * WIDEST_SWIZZLE + byte;
            u32 words[4] = {0, 0, 0, 0};
            if (!is_zeroed(w, positions[i]))
                load_shared(words, self->b.owned.arena + own + swizzled(line, WIDEST_SWIZZLE), PIECE);
            store_global_if(positions[i] < owned_side(w).room && is_in_head, to[i] + box * WIDEST_SWIZZLE,
                            words, PIECE);
        }
    }
}

FN void store_narrow(const consumer *self, const work *w, output of, const f32 *sums, ending end) {
    UNROLLED(half, 2) {
        const int row = row_of_half(self, half), position = position_at(w, row);
        if (position >= owned_side(w).room) continue;
        const u32 first = afresh(lane_col());
        const i64 stride = self->b.c.p->shape->views[of.slot].col[0] * TYPE_BYTES(of.type);
        GLOBAL u8 *to = row_address(self->b.c, w, of.slot, of.type, row) + first * stride;
        UNROLLED(i, HEAD_SUMS(of.size)) {
            if (half_of(i) != half) continue;
            if (first + sum_col(i) < of.size)
                store_code(of.type, to, 0,
                           encode_f32(of.type, is_zeroed(w, position) ? 0 : value_of(end, sums, i)));
            to += stride * (sum_col(i % 2 ? i + 3 : i + 1) - sum_col(i));
        }
    }
}

/* `upper` and `lower` are the halves' factors. */
FN void store_rows(const consumer *self, const work *w, output of, const f32 *sums, f32 upper, f32 lower) {
    const ending end = {{upper, lower}, is_bad_work(w) ? bits_f32(F32_NAN) : 0};
    if (WIDE_SLOTS >> of.slot & 1)
        store_wide(self, w, of, sums, end);
    else
        store_narrow(self, w, of, sums, end);
    sync_warp(); /* or ptxas takes the loop over tiles for divergent */
}
