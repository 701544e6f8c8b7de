/* Strided rectangles of elements, and copies between them. */
#pragma once
#include "cpu/simd/elementwise.h"

/* Element (i, j) is at data + i * pitch + j * step, in bytes. Either may be 0 in a plane that is read. */
typedef struct tw_plane {
    char *data;
    int64_t pitch, step;
    tw_type type; /* never TW_TF32 or TW_FLEX32 */
} tw_plane;

/* Converts as a store does. The planes do not overlap unless they are the same. */
void tw_copy_plane(tw_plane to, tw_plane from, int64_t rows, int64_t cols);
