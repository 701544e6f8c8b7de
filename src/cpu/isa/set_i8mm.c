/* Arm's matrix instructions multiply 8 bytes of two left lines by 8 bytes of two right ones, and add to a
 * 2 x 2 block of sums, which lies row by row in one register. */
#include "cpu/isa/isa.h"

#ifdef __ARM_FEATURE_MATMUL_INT8
#include "cpu/isa/neon.h"

#include "cpu/simd/products.h"

enum { ROWS = 6, VECTORS = 4, COLS = VECTORS * LANES, STEP = 8, RATE = 44 };

INLINE vector add_block(recipe t, vector a, vector b, vector block) {
    if (t.left == TW_I8) return opaque((vector)vmmlaq_s32((int32x4_t)block, (int8x16_t)a, (int8x16_t)b));
    if (t.right == TW_I8) return opaque((vector)vusmmlaq_s32((int32x4_t)block, (uint8x16_t)a, (int8x16_t)b));
    return opaque((vector)vmmlaq_u32((uint32x4_t)block, (uint8x16_t)a, (uint8x16_t)b));
}

/* blocks[i + half][j] has rows i and i + 1, where i is even, of one half of vector j's columns. */
INLINE void blocks_pass(const tw_tile *tile, recipe t, outline shape, part last) {
    const char *left[ROWS], *right = tile->right.data;
    const int64_t right_step = tile->right.step, depth = tile->depth;
    vector blocks[ROWS][VECTORS];
    UNROLLED_FOR(int i = 0; i < shape.rows; i++) {
        left[i] = line_at(tile->left, i, tile->rows);
        UNROLLED_FOR(int j = 0; j < shape.vectors; j++) blocks[i][j] = (vector){0};
    }
    for (int64_t p = 0; p < depth;) {
        fetch_ahead(tile->ahead, VECTOR_BYTES / 4);
        const int64_t end = tw_min(depth, p + 8 * (int64_t)STEP);
        ROLLED_FOR(; p < end; p += STEP, right += 2 * right_step) {
            vector a[ROWS / 2];
            UNROLLED_FOR(int i = 0; i < shape.rows; i += 2)
                a[i / 2] = (vector)vcombine_u8(vld1_u8((const uint8_t *)left[i] + p),
                                               vld1_u8((const uint8_t *)left[i + 1] + p));
            UNROLLED_FOR(int64_t j = 0; j < shape.vectors; j++) {
                const vector first = load_vector(right, j, shape, last),
                             second = load_vector(right + right_step, j, shape, last);
                UNROLLED_FOR(int half = 0; half < 2; half++) {
                    const vector b = zip(4, half, first, second);
                    UNROLLED_FOR(int i = 0; i < shape.rows; i += 2)
                        blocks[i + half][j] = add_block(t, a[i / 2], b, blocks[i + half][j]);
                }
            }
        }
    }
    UNROLLED_FOR(int i = 0; i < shape.rows; i++) {
        if (i >= tile->rows) break;
        vector row[MOST_ROWS][MOST_VECTORS];
        UNROLLED_FOR(int j = 0; j < shape.vectors; j++)
            row[0][j] = zip(8, i % 2, blocks[i & ~1][j], blocks[i | 1][j]);
        const tw_tile place = {.sums = tile->sums + i * tile->pitch};
        store_sums(&place, t, (outline){1, shape.vectors, shape.ragged}, last, tile->accumulate, row);
    }
}

INLINE void in_blocks(const tw_tile *tile, tw_type left, tw_type right) {
    const recipe t = {left, right, TW_I32, ROWS, VECTORS};
    assert(tile->rows <= ROWS && tile->cols <= COLS && tile->left.step == 4 && tile->depth % STEP == 0);
    if (tile->rows > 2)
        FOR_WIDTH(blocks_pass, tile, t, ROWS);
    else
        FOR_WIDTH(blocks_pass, tile, t, 2);
}

static void i8_i8(const tw_tile *tile) { in_blocks(tile, TW_I8, TW_I8); }
static void u8_i8(const tw_tile *tile) { in_blocks(tile, TW_U8, TW_I8); }
static void u8_u8(const tw_tile *tile) { in_blocks(tile, TW_U8, TW_U8); }

static const tw_microkernel table[] = {
    {"i8_i8mm", TW_FORM_OUTER, TW_I8, TW_I8, TW_I32, ROWS, COLS, STEP, LANES, RATE, .multiply = i8_i8},
    {"u8_i8_i8mm", TW_FORM_OUTER, TW_U8, TW_I8, TW_I32, ROWS, COLS, STEP, LANES, RATE, .multiply = u8_i8},
    {"u8_i8mm", TW_FORM_OUTER, TW_U8, TW_U8, TW_I32, ROWS, COLS, STEP, LANES, RATE, .multiply = u8_u8},
};

const tw_isa tw_i8mm = {"i8mm", table, .microkernel_count = TW_COUNT(table)};
#else
const tw_isa tw_i8mm = {.name = "i8mm"};
#endif
