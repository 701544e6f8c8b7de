/* Where an element lies in shared memory. The host includes this file too.
 *
 * An operand's stages are one grid of tiles, with k along A's columns and down B's rows. A tile has 8 lines
 * of 16 bytes, or of the swizzle's width. */
#pragma once
#include "dialect.h"

#define STRIP_ROWS 16 /* of a warp's sums, which pass through shared memory together */

/* Bytes from row to row of a team's spare memory (see tile/tile.h), which holds `cols` of f32 in each. */
FN int spare_pitch(int cols) { return 4 * cols + 16; }

/* load_matrices() moves 16-bit elements, so it serves those of 8 or 32 bits only if it need not transpose. */
FN bool suits_load_matrices(int bytes, bool k_is_fast) { return bytes == 2 || (k_is_fast && bytes < 8); }

/* Permutes the 16-byte pieces of each row of `width` bytes, to spread a column over all the banks. */
FN u32 swizzled(u32 offset, int width) {
    return width <= 16 ? offset : offset ^ (offset >> 3 & (u32)(width - 16));
}

/* Tiles lie in bands of `band` rows, and within a band column by column. */
FN u32 tile_number(u32 row, u32 col, u32 cols, u32 band) {
    return row / band * band * cols + col * band + row % band;
}

/* The host works this out from a blueprint. A line is a row or a column of elements that are neighbours. */
typedef struct stage_map {
    u32 is_right, k_is_fast; /* it is B; its lines run along k */
    u32 element_bytes, swizzle;
    u32 tile_lines, tile_length; /* a tile's lines, and the elements in each */
    u32 pitch;                   /* bytes from line to line */
    u32 cols, band;              /* of the grid; `band` is 0 if the layout is strided */
} stage_map;

/* Bytes to an element before the swizzle. `k` runs on through the stages. Where all extents are powers of
 * two, the offsets of coordinates that share no bit add up to the offset of their sum. */
FN u32 unswizzled_offset(const stage_map *map, u32 mn, u32 k) {
    const u32 line = map->k_is_fast ? mn : k, along = map->k_is_fast ? k : mn;
    if (!map->band) return line * map->pitch + along * map->element_bytes;
    const u32 slow = line / map->tile_lines, fast = along / map->tile_length;
    const u32 tile = map->k_is_fast == map->is_right ? tile_number(fast, slow, map->cols, map->band)
                                                     : tile_number(slow, fast, map->cols, map->band);
    return (tile * map->tile_lines + line % map->tile_lines) * map->pitch +
           along % map->tile_length * map->element_bytes;
}

/* swizzled(own + step + stage * stride, width), where `step` and `stride` are constants. The swizzle repeats
 * every 8 rows, so whole periods are added after it, where they cost neither a register nor an instruction.
 * For that the sum must be signed, and so known not to wrap. */
FN int swizzled_sum(u32 own, u32 step, u32 stage, u32 stride, u32 width) {
    const u32 low = width ? 8 * width - 1 : 0;
    return (int)(swizzled(own + (step & low) + stage * (stride & low), (int)width) +
                 stage * (stride & ~low)) +
           (int)(step & ~low);
}
