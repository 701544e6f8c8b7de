/* What the host tells Hopper's kernels of attention, and the layout of their arena. */
#pragma once
#include "hopper/contract.h"

/* A block stays, and takes tile after tile. Each warpgroup has WGMMA_M of a tile's rows. One more warp, the
 * producer, fills two rings: with what a tile owns, and with its steps.
 *
 *                             a stage of the first ring   two stages of the second
 *     forward                 q                           k; v
 *     backward, for dq        q and dy                    k; v
 *     backward, for dk, dv    k and v                     q; dy */
/* clang-format off */
#define HOPPER_ATTENTION_CONTRACT(X)                                                                         \
    X(NUMBER, THREADS)                                                                                       \
    X(NUMBER, TEAM_REGISTERS) X(NUMBER, FEED_REGISTERS) /* a consumer's and the producer's; 0 for as many */ \
    X(NUMBER, STEP_BOX)           /* the positions in one of a step's boxes, which no page's end crosses */  \
    X(NUMBER, DRAWS)              /* tiles differ in length, so blocks draw them from a counter */           \
    X(NUMBER, WIDE_SLOTS)         /* a bit for each output of 16 bits that takes aligned 16-byte stores */   \
    X(NUMBER, OUT_START) X(NUMBER, OWNED_START) X(NUMBER, OWNED_STAGES) X(NUMBER, OWNED_BYTES)               \
    X(NUMBER, WALKED_START) X(NUMBER, WALKED_STAGES) X(NUMBER, WALKED_BYTES)                                 \
    WGMMA_CONTRACT(X)
/* clang-format on */

/* A box is this many elements of a head wide, and a product takes them WGMMA_K at a time. */
enum { BOX_ELEMENTS = WIDEST_SWIZZLE / 2, WGMMA_K = WGMMA_K_BYTES / 2 };
#define HEAD_BOXES(size) (((size) + BOX_ELEMENTS - 1) / BOX_ELEMENTS)
#define PADDED_HEAD(size) (((size) + WGMMA_K - 1) / WGMMA_K * WGMMA_K)

/* The arena, in bytes:
 *
 *     each ring's barriers | the latest tiles' `work` | a note for each step's stage, and then its head
 *     | with OWNS_KEYS, a step's terms for each stage | a box of each warp's output | the rings
 *
 * A warp stores a tile after it has taken the next, so two more `work` are kept than there are stages. */
enum { MOST_OWNED_STAGES = 2, KEPT_WORKS = MOST_OWNED_STAGES + 2, WORK_BYTES = 64, MOST_WALKED_STAGES = 8 };
enum { WORKS_START = 2 * RING_BARRIER_BYTES, NOTES_START = WORKS_START + KEPT_WORKS * WORK_BYTES };
enum { TERMS_START = NOTES_START + 2 * 4 * MOST_WALKED_STAGES, WARP_OUT_BYTES = WARP_ROWS * WIDEST_SWIZZLE };
/* The terms of a step's queries are their exponent_base(), and then their y . dy. */
#define TERMS_BYTES(step) (2 * 4 * (step))
