/* AMX: a tile register is 16 rows of 64 bytes. Registers 0 to 3 hold a 32 x 32 block of sums, 4 and 5 the
 * left operand, and 6 and 7 the right one. The instructions take a register's number as a literal. */
#define VECTOR_BYTES 64
#include "cpu/isa/isa.h"
#include "cpu/simd/vector.h"

#include <assert.h>
#include <immintrin.h>

enum { SIDE = 32, HALF = 16, ROW_BYTES = 64 };

static void enter(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&shapes);
}

static void leave(void) { _tile_release(); }

/* GCC's own macros pass the stride as a long, which an address cannot take where that has 32 bits. */
#if __SIZEOF_LONG__ < 8 && !defined(__clang__)
#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#define MOVE_TILE(instruction, at, stride) __asm__ volatile(instruction : : "r"(at), "r"((int64_t)(stride)))
#define _tile_loadd(tile, at, stride) MOVE_TILE("tileloadd (%0,%1,1), %%tmm" #tile, at, stride)
#define _tile_stream_loadd(tile, at, stride) MOVE_TILE("tileloaddt1 (%0,%1,1), %%tmm" #tile, at, stride)
#define _tile_stored(tile, at, stride) MOVE_TILE("tilestored %%tmm" #tile ", (%0,%1,1)", at, stride)
#endif

#define MULTIPLY(sums, a, b)                                                                                 \
    do {                                                                                                     \
        if (left == TW_BF16) _tile_dpbf16ps(sums, a, b);                                                     \
        if (left == TW_I8 && right == TW_I8) _tile_dpbssd(sums, a, b);                                       \
        if (left == TW_I8 && right == TW_U8) _tile_dpbsud(sums, a, b);                                       \
        if (left == TW_U8 && right == TW_I8) _tile_dpbusd(sums, a, b);                                       \
        if (left == TW_U8 && right == TW_U8) _tile_dpbuud(sums, a, b);                                       \
    } while (0)

/* The intrinsics do not tell the compiler which memory they use. */
INLINE void fence(const void *memory) { __asm__ volatile("" : : "r"(memory) : "memory"); }

INLINE void whole_tile(const tw_tile *tile, tw_type left, tw_type right, char *sums, int64_t pitch) {
    const int64_t line = tile->left.line, step = tile->right.step;
    const char *a = tile->left.data, *b = tile->right.data;
    char *lower = sums + HALF * pitch;
    fence(sums);
    if (tile->accumulate) {
        _tile_loadd(0, sums, pitch);
        _tile_loadd(1, sums + ROW_BYTES, pitch);
        _tile_loadd(2, lower, pitch);
        _tile_loadd(3, lower + ROW_BYTES, pitch);
    } else {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
    }
    for (int64_t bytes = tile->depth * TYPE_BYTES(left); bytes > 0; bytes -= ROW_BYTES) {
        /* The right operand streams from L2, and must not push the left one out of L1. */
        _tile_stream_loadd(6, b, step);
        _tile_loadd(4, a, line);
        MULTIPLY(0, 4, 6);
        _tile_stream_loadd(7, b + ROW_BYTES, step);
        MULTIPLY(1, 4, 7);
        _tile_loadd(5, a + HALF * line, line);
        MULTIPLY(2, 5, 6);
        MULTIPLY(3, 5, 7);
        fetch_ahead(tile->ahead, 6);
        a += ROW_BYTES, b += HALF * step;
    }
    _tile_stored(0, sums, pitch);
    _tile_stored(1, sums + ROW_BYTES, pitch);
    _tile_stored(2, lower, pitch);
    _tile_stored(3, lower + ROW_BYTES, pitch);
    fence(sums);
}

INLINE void matrix(const tw_tile *tile, tw_type left, tw_type right) {
    assert(tile->rows <= SIDE && tile->cols <= SIDE && tile->depth * TYPE_BYTES(left) % ROW_BYTES == 0);
    if (tile->rows == SIDE && tile->cols == SIDE) {
        whole_tile(tile, left, right, tile->sums, tile->pitch);
        return;
    }
    _Alignas(64) char block[SIDE * SIDE * 4];
    const tw_rows edge = {block, sizeof block / SIDE}, sums = {tile->sums, tile->pitch};
    if (tile->accumulate) tw_avx512.elementwise->copy(edge, sums, tile->rows, tile->cols, 4);
    whole_tile(tile, left, right, edge.data, edge.pitch);
    tw_avx512.elementwise->copy(sums, edge, tile->rows, tile->cols, 4);
}

static void bf16(const tw_tile *tile) { matrix(tile, TW_BF16, TW_BF16); }
static void i8_i8(const tw_tile *tile) { matrix(tile, TW_I8, TW_I8); }
static void i8_u8(const tw_tile *tile) { matrix(tile, TW_I8, TW_U8); }
static void u8_i8(const tw_tile *tile) { matrix(tile, TW_U8, TW_I8); }
static void u8_u8(const tw_tile *tile) { matrix(tile, TW_U8, TW_U8); }

static const tw_microkernel table[] = {
    {"bf16_amx", TW_FORM_MATRIX, TW_BF16, TW_BF16, TW_F32, SIDE, SIDE, 32, SIDE, 384, bf16, enter, leave,
     NULL},
    {"i8_amx", TW_FORM_MATRIX, TW_I8, TW_I8, TW_I32, SIDE, SIDE, 64, SIDE, 768, i8_i8, enter, leave, NULL},
    {"i8_u8_amx", TW_FORM_MATRIX, TW_I8, TW_U8, TW_I32, SIDE, SIDE, 64, SIDE, 768, i8_u8, enter, leave, NULL},
    {"u8_i8_amx", TW_FORM_MATRIX, TW_U8, TW_I8, TW_I32, SIDE, SIDE, 64, SIDE, 768, u8_i8, enter, leave, NULL},
    {"u8_amx", TW_FORM_MATRIX, TW_U8, TW_U8, TW_I32, SIDE, SIDE, 64, SIDE, 768, u8_u8, enter, leave, NULL},
};

const tw_isa tw_amx = {"amx", table, .microkernel_count = TW_COUNT(table)};
