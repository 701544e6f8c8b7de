/* Where neighbours in memory are pixels, nothing is staged. A thread takes a strip of BLOCK_HEIGHT by
 * THREAD_WIDTH outputs, and reads each row under it once, into registers. Neighbouring threads take
 * neighbouring strips, so that they load and store whole lines, and the cache serves the overlap. */
#pragma once
#include "direct/layer.h"

enum { ROWS = PIXEL(Y, BLOCK_HEIGHT - 1, TAPS_Y - 1) + 1 };
enum { STRIP = BLOCK_HEIGHT * THREAD_WIDTH };

FN corner strip_at(const direct_arguments *own, int index) {
    return corner_at(own, index, THREAD_WIDTH, BLOCK_HEIGHT);
}

/* Reads `count` pixels of a row, of which the first lies `lead` pixels into an aligned vector. A vector is
 * wholly inside the plane or outside it. */
FN void read_row(sum *values, const plane *from, int row, int count, int type, int vector, int lead) {
    const int size = TYPE_BYTES(type), left = from->x - lead;
    const GLOBAL u8 *line =
        from->data + (from->y * from->y_stride + left) * size + row * size * from->y_stride;
    const bool has_row = (u32)(from->y + row) < (u32)from->y_size;
    u32 words[SPAN + 1][WIDEST_ACCESS / 4];
    UNROLLED(i, (lead + count + vector - 1) / vector) {
        words[i][0] = words[i][1] = words[i][2] = words[i][3] = 0;
        if (has_row & ((u32)(left + i * vector) < (u32)from->x_size))
            load_global(words[i], line + i * vector * size, vector * size);
    }
    UNROLLED(e, count)
        values[e] = decode_sum(type, get_code(words[(lead + e) / vector], type, (lead + e) % vector));
}

/* The strip's row that reads row `row` of the image through a tap, or -1. */
FN int reader_of(int row, int tap_y) {
    const int top = row * SPREAD_Y - PLACE(Y, 0, tap_y);
    return top >= 0 && top % STRIDE_Y == 0 && top / STRIDE_Y < BLOCK_HEIGHT ? top / STRIDE_Y : -1;
}
