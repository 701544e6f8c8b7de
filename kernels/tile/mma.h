/* NVIDIA's mma.sync. One instruction adds 32 bytes of k to a block of MMA_M by MMA_N sums, of which a lane
 * has MMA_SUMS. A team's blocks are in row-major order. A fragment is 16 rows of A, or 16 columns of B and so
 * two instructions' worth, in the words that warp.h describes. */
#pragma once
#include "tile/tile.h"
#include "warp.h"

enum { MMA_M = 16, MMA_N = 8, MMA_K_BYTES = 32, MMA_SUMS = MMA_M * MMA_N / PLANE_SIZE };
enum { FRAGMENT_MN = 16, FRAGMENT_WORDS = 4 };

#define TILE_K(type) (MMA_K_BYTES / TYPE_BYTES(type))
#define TILE_SUMS(m, n) ((m) * (n) / PLANE_SIZE)
#define TILE_A_FRAGMENTS(m) ((m) / FRAGMENT_MN)
#define TILE_B_FRAGMENTS(n) ((n) / FRAGMENT_MN)

typedef struct fragment {
    u32 words[FRAGMENT_WORDS];
} fragment;

typedef sum total;
#if TYPE_IS_INTEGER(SUM_TYPE)
typedef i32 accumulator;
#else
typedef sum accumulator;
#endif

/* Where in its block a lane's sum number `i` is. */
FN u32 mma_row(int i) { return (u32)lane_id() / 4 + i / 2 * 8; }
FN u32 mma_col(int i) { return (u32)lane_id() % 4 * 2 + i % 2; }

/* The instruction for operands of these types. */
FN void mma(int a_type, int b_type, accumulator sums[MMA_SUMS], const u32 a[4], const u32 b[2]) {
#if SUM_TYPE == F64
    const f64 rows[2] = {bits_f64(get_code(a, F64, 0)), bits_f64(get_code(a, F64, 1))};
    mma_f64(sums, rows, bits_f64(get_code(b, F64, 0)));
#elif SUM_TYPE == F32
    if (a_type == F16) mma_f16(sums, a, b);
    if (a_type == BF16) mma_bf16(sums, a, b);
    if (a_type == TF32) mma_tf32(sums, a, b);
    if (a_type != b_type || (a_type != F16 && a_type != BF16 && a_type != TF32)) refuse_product();
#else
    if (a_type == I8 && b_type == I8) mma_i8_i8(sums, a, b);
    if (a_type == I8 && b_type == U8) mma_i8_u8(sums, a, b);
    if (a_type == U8 && b_type == I8) mma_u8_i8(sums, a, b);
    if (a_type == U8 && b_type == U8) mma_u8_u8(sums, a, b);
    if ((a_type != I8 && a_type != U8) || (b_type != I8 && b_type != U8)) refuse_product();
#endif
}

/* Word `r` of all the lanes is a quarter of a fragment, which starts here. */
FN u32 quarter_mn(bool is_right, u32 r) { return (is_right ? r / 2 : r % 2) * (FRAGMENT_MN / 2); }
FN u32 quarter_k(bool is_right, int size, u32 r) {
    return (is_right ? r % 2 : r / 2) * (MMA_K_BYTES / 2 / size);
}

FN void tile_clear(tile_product of, accumulator *sums) {
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) sums[i] = 0;
}

/* For load_matrices(), each 8 lanes name the lines of one quarter. Otherwise a lane reads its own elements.
 */
FN cursor tile_reader(tile_operand of, int first) {
    const u32 lane = lane_id(), size = of.map.element_bytes, quarter = lane / 8, line = lane % 8;
    u32 mn = first + lane / 4, k = lane % 4 * GREATER(1, 4 / size);
    if (suits_load_matrices(size, of.map.k_is_fast)) {
        mn = first + quarter_mn(of.map.is_right, quarter) + (of.map.k_is_fast ? line : 0);
        k = quarter_k(of.map.is_right, size, quarter) + (of.map.k_is_fast ? 0 : line);
    }
    const cursor at = {unswizzled_offset(&of.map, mn, k), 0};
    return at;
}

/* Reads a fragment element by element. An f64 takes two words, so a lane has one from each 8 rows. */
FN void gather_fragment(tile_operand of, const SHARED u8 *arena, cursor from, int mn, int k, u32 *words) {
    const int size = of.map.element_bytes;
    UNROLLED(i, (int)sizeof(fragment) / size) {
        const int r = i * size / 4, in_word = i * size % 4 / size;
        const int down = size == 8 ? i * (FRAGMENT_MN / 2) : quarter_mn(of.map.is_right, r);
        const int along = size == 8 ? 0 : quarter_k(of.map.is_right, size, r) + in_word;
        u32 element[2];
        load_shared(element, arena + locate(of, from, mn + down, k + along), size);
        put_code(words, of.type, i, get_code(element, of.type, 0));
    }
}

FN void tile_load(tile_operand of, const SHARED u8 *arena, cursor from, int k, fragment *to) {
    UNROLLED(i, of.mn / FRAGMENT_MN) {
        u32 *words = to[i].words;
        if (suits_load_matrices(of.map.element_bytes, of.map.k_is_fast))
            load_matrices(words, shared_address(arena) + locate(of, from, i * FRAGMENT_MN, k),
                          !of.map.k_is_fast);
        else
            gather_fragment(of, arena, from, i * FRAGMENT_MN, k, words);
        /* The instruction would truncate. */
        UNROLLED(r, of.type == TF32 ? FRAGMENT_WORDS : 0)
            words[r] = f32_bits(round_to_tf32(bits_f32(words[r])));
    }
}

/* Every other row goes backwards, so that each instruction shares an operand with the one before. */
FN void tile_multiply(tile_product of, accumulator *sums, const fragment *a, const fragment *b) {
    const int cols = of.b.mn / MMA_N;
    UNROLLED(i, of.a.mn / MMA_M) {
        UNROLLED(turn, cols) {
            const int j = i % 2 ? cols - 1 - turn : turn;
            mma(of.a.type, of.b.type, sums + (i * cols + j) * MMA_SUMS, a[i].words,
                b[j / 2].words + j % 2 * 2);
        }
    }
}

FN void tile_total(tile_product of, total *totals, const accumulator *sums, bool adds) {
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) totals[i] = adds ? totals[i] + sums[i] : sums[i];
}

/* A lane's sums are pairs of neighbours: in each block, one in the upper half and one in the lower. */
FN void tile_store(tile_product of, SHARED u8 *to, int pitch, const total *totals) {
    const int cols = of.b.mn / MMA_N;
    to += mma_row(0) * pitch + mma_col(0) * sizeof(sum);
    UNROLLED(pair, TILE_SUMS(of.a.mn, of.b.mn) / 2) {
        const int block = pair / 2, row = block / cols * MMA_M + pair % 2 * (MMA_M / 2);
        store_sums(to + row * pitch + block % cols * MMA_N * sizeof(sum), totals + 2 * pair, 2);
    }
}

/* ---- Values: a lane's own sums, which lie as the 16-bit elements of an A do ---- */

#if SUM_TYPE == F32
enum { ROW_LANES = 4, ROW_LANE_STEP = 1 };

#define TILE_OWN_ROWS(m) ((m) / (MMA_M / 2))
#define TILE_OWN_COLS(n) ((n) / ROW_LANES)

FN int tile_row(tile_product of, int i) { return (int)mma_row(0) + i * (MMA_M / 2); }
FN int tile_col(tile_product of, int j) { return (int)mma_col(j) + j / 2 * MMA_N; }

/* The sum that is a lane's column j of its row i. */
FN int own_sum(tile_product of, int i, int j) {
    return (i / 2 * (of.b.mn / MMA_N) + j / 2) * MMA_SUMS + i % 2 * 2 + j % 2;
}

FN void tile_values(tile_product of, SHARED u8 *spare, f32 *values, const accumulator *sums) {
    const int cols = TILE_OWN_COLS(of.b.mn);
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) values[i] = sums[own_sum(of, i / cols, i % cols)];
}

FN void tile_scale_rows(tile_product of, SHARED u8 *spare, accumulator *sums, const f32 *rows) {
    const int cols = TILE_OWN_COLS(of.b.mn);
    if (are_all_ones(rows, TILE_OWN_ROWS(of.a.mn))) return;
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) sums[own_sum(of, i / cols, i % cols)] *= rows[i / cols];
}

FN void tile_offer(tile_product of, SHARED u8 *spare, const f32 *values) {
    if (of.a.type != F16 && of.a.type != BF16) refuse_product();
}

FN void tile_take(tile_product of, const SHARED u8 *spare, const f32 *values, int k, fragment *a) {
    UNROLLED(i, TILE_A_FRAGMENTS(of.a.mn)) {
        UNROLLED(r, FRAGMENT_WORDS) {
            const int first = (2 * i + r % 2) * TILE_OWN_COLS(of.b.mn) + TILE_OWN_COLS(k) + r / 2 * 2;
            a[i].words[r] = encode_pair(of.a.type, values[first], values[first + 1]);
        }
    }
}
#endif
