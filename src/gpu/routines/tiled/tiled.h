/* What the tiled routine's choices and its estimate share. */
#pragma once
#include "gpu/routines/routine.h"

enum { LINE_BYTES = 128 };

/* How an operand lies in memory when the kernel reads it. */
typedef struct origin {
    int side, widest, size;    /* its fast side, the most elements in one load, and the bytes of each */
    bool converts, is_decoded; /* the stage has another type; the operand is quantized */
    int spacing, alignment;    /* of neighbours, and of their runs: in bytes, up to a cache line */
} origin;

static inline int extent_of(const tw_blueprint *made, int slot, int side) {
    return side == TW_K_MAJOR ? made->k : slot == TW_A ? made->m : made->n;
}
static inline int threads_of(const tw_chip *chip, const tw_blueprint *made) {
    return chip->plane_size * made->warps_m * made->warps_n;
}

/* Once m and n are chosen, no candidate is faster than this. */
double tw_least_tiled_seconds(const tw_search *search);
/* `resident` blocks share a processor, and a thread has about `registers`. */
double tw_tiled_seconds(const tw_search *search, const origin from[2], int64_t tiles, int resident,
                        int registers);
