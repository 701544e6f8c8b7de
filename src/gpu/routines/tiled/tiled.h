/* What the tiled routine's choices and its estimate share. */
#pragma once
#include "gpu/routines/routine.h"

/* How an operand lies in memory when the kernel reads it. */
typedef struct origin {
    int side, widest, size;
    bool converts, is_decoded;
} origin;

static inline int extent_of(const tw_blueprint *made, int slot, int side) {
    return side == TW_K_MAJOR ? made->k : slot == TW_A ? made->m : made->n;
}
static inline int threads_of(const tw_blueprint *made) { return 32 * made->warps_m * made->warps_n; }

/* `resident` blocks share a processor. */
double tw_tiled_seconds(const tw_search *search, const origin from[2], int64_t tiles, int resident);
