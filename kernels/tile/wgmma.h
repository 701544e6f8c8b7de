/* Hopper's wgmma. A team is a warpgroup, and a.mn is WGMMA_M. The unit reads shared memory by itself, while
 * the threads go on:
 *
 *     tile_begin();  some tile_multiply()s;  tile_commit();  other work;  tile_wait(0);  tile_pin()
 *
 * Until the wait, nothing may touch the sums or change the operands. There is no tile_total() or
 * tile_store(): a kernel finds its sums by the layout below. The host must list each product in WGMMAS, or
 * the kernel does not compile. */
#pragma once
#include "hopper.h"
#include "tile/tile.h"
#include "tile/wgmma_contract.h"

#define TILE_K(type) (WGMMA_K_BYTES / TYPE_BYTES(type))
#define TILE_SUMS(m, n) ((m) * (n) / WARPGROUP_THREADS)

typedef sum accumulator;

/* One fragment serves a whole team: a descriptor of where it lies, or words in the layout of mma.sync's A. */
typedef struct fragment {
    u64 descriptor;
    u32 words[4];
} fragment;

/* Sum `i` of a thread is at row lane_row() + sum_row(i) of its warp's, and column lane_col() + sum_col(i). */
FN int lane_row(void) { return lane_id() / 4; }
FN int lane_col(void) { return lane_id() % 4 * 2; }
FN int sum_row(int i) { return i / 2 % 2 * 8; }
FN int sum_col(int i) { return i / 4 * 8 + i % 2; }

/* An operand as TMA leaves it: boxes of `lines` lines of `width` bytes, side by side along its fast index.
 * Each box is one tile of its map. */
FN tile_operand operand_in_boxes(int type, int mn, u32 start, bool k_is_fast, u32 lines, u32 width) {
    const u32 size = TYPE_BYTES(type), swizzle = width == UNSWIZZLED_WIDTH ? 0 : width;
    const stage_map box_by_box = {0, k_is_fast, size, swizzle, lines, width / size, width, 1, 1};
    tile_operand of = {type, mn};
    of.start = start, of.map = box_by_box;
    return of;
}

/* A left operand whose fragments' words the kernel fills itself. It has no map. */
FN tile_operand operand_in_registers(int type) {
    const tile_operand of = {type, WGMMA_M};
    return of;
}

FN bool is_in_registers(tile_operand of) { return of.map.pitch == 0; }
FN bool is_transposed(tile_operand of) { return !is_in_registers(of) && !of.map.k_is_fast; }

/* `first` is a multiple of 8 lines, or where k is slow, of a line's elements. */
FN cursor tile_reader(tile_operand of, int first) {
    const int width = of.map.pitch, box = of.map.tile_lines * width;
    const cursor at = {(u32)(of.map.k_is_fast ? first * width : (u32)first / of.map.tile_length * box), 0};
    return at;
}

/* Makes the descriptor by which the unit will read. `arena` is a shared_address(), not a pointer.
 *
 * A descriptor counts in 16 bytes. It has the start, and the steps to the next box and to the next 8 lines.
 * The layout decides which of those is PTX's leading offset, and which its stride offset. */
FN void tile_load(tile_operand of, u32 arena, cursor from, int k, fragment *to) {
    enum { UNIT = 16, ADDRESS_IN_BLOCK = 0x3FFFF, LEADING_BIT = 16, STRIDE_BIT = 32, SWIZZLE_BIT = 62 };
    const int width = of.map.pitch, box = of.map.tile_lines * width, bytes = k * of.map.element_bytes;
    const int along = of.map.k_is_fast ? bytes / width * box + bytes % width : k * width;
    const int to_box = of.map.k_is_fast && of.map.swizzle ? UNIT /* not read */ : box, to_lines = 8 * width;
    const bool is_exchanged = !of.map.k_is_fast && !of.map.swizzle;
    const int leading = is_exchanged ? to_lines : to_box, stride = is_exchanged ? to_box : to_lines;
    const u64 swizzle_code = !of.map.swizzle ? 0 : width == 128 ? 1 : width == 64 ? 2 : 3;
    /* The constants are added last, so that they fold into one. */
    const u32 low = ((arena + from.stage * of.stage_stride + from.own) & ADDRESS_IN_BLOCK) / UNIT +
                    ((of.start + along) / UNIT + (leading / UNIT << LEADING_BIT));
    to->descriptor = low | (u64)(stride / UNIT) << STRIDE_BIT | swizzle_code << SWIZZLE_BIT;
}

WGMMAS(DEFINE_WGMMA)

/* Unless `adds`, the product replaces the sums, which spares clearing them. */
FN void tile_multiply(tile_product of, accumulator *sums, const fragment *a, const fragment *b, int adds) {
#define ISSUE_IF_SAME(name, n, a_type, b_type, a_transposed, b_transposed, a_in_registers, statement)        \
    if (of.b.mn == n && of.a.type == a_type && of.b.type == b_type && is_transposed(of.a) == a_transposed && \
        is_transposed(of.b) == b_transposed && is_in_registers(of.a) == a_in_registers)                      \
        name(sums, a->words, a_in_registers ? 0 : a->descriptor, b->descriptor, adds);                       \
    else
    WGMMAS(ISSUE_IF_SAME) refuse_product();
}

FN void tile_begin(void) { wgmma_fence(); }
FN void tile_commit(void) { wgmma_commit(); }
/* Waits until at most `pending` of the committed groups, a constant, are unfinished. */
#define tile_wait(pending) wgmma_wait(pending)

/* The compiler does not know that a multiply goes on. So pin sums between a wait and their use, and a
 * fragment between the making of its words and tile_begin(): it then moves neither across. */
FN void tile_pin(tile_product of, accumulator *sums) {
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) PASTE(pin_, SUM)(sums + i);
}
FN void tile_pin_fragment(fragment *a) {
    UNROLLED(i, 4) pin_u32(a->words + i);
}

FN void tile_clear(tile_product of, accumulator *sums) {
    UNROLLED(i, TILE_SUMS(of.a.mn, of.b.mn)) sums[i] = 0;
}
