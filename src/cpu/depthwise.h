/* Depthwise convolutions whose channels come last. A group's product is too narrow for a vector, so vectors
 * run across the groups instead: the groups become the columns, each with pixels of its own. */
#pragma once
#include "cpu/operand.h"

enum { TW_MOST_TAPS = 128 }; /* values of k in one strip */

/* The columns that one group takes in a vector: 1 if it is depthwise, its channels if it has 2, 4 or 8 that
 * can be exchanged within a vector, and 0 if the problem is better left as it is. */
int tw_depthwise_group(const tw_problem *problem);
/* In A, column j then lies j elements further on. A depthwise group's several outputs become batches. */
void tw_turn_groups_into_columns(tw_problem *problem, int group);

typedef struct tw_depthwise_strip {
    const tw_source *image;
    tw_range rows, depth;
    int64_t first_col;
    int64_t right_pitch; /* a tile's first right line is this many bytes on for each line before it */
    char *converted;     /* room for a tile's pixels in the kernel's type; NULL to read them as they lie */
} tw_depthwise_strip;

/* `whole` describes the strip as one large tile, but for its left operand. Padding is skipped. */
void tw_multiply_depthwise(const tw_microkernel *kernel, const tw_depthwise_strip *strip,
                           const tw_tile *whole);
