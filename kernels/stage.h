/* Where a tile lies in shared memory. */
#pragma once
#include "dialect.h"

/* Permutes the 16-byte pieces of each row of `width` bytes, so that a column of them lies in all the banks.
 */
FN u32 swizzled(u32 offset, int width) {
    return width <= 16 ? offset : offset ^ (offset >> 3 & (u32)(width - 16));
}
