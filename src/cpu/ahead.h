/* Which memory the microkernels are to prefetch. A region may be wrong or empty: that costs only time. */
#pragma once
#include "cpu/finish.h"
#include "cpu/operand.h"

/* A block of an operand. Of patches, it is the pixels under the last taps, which nothing has read yet. */
tw_region tw_operand_region(const tw_source *source, tw_range lines, tw_range depth);
/* The same for some channels of a depthwise convolution's image. */
tw_region tw_channels_region(const tw_source *source, tw_range lines, tw_range depth, tw_range channels);
/* A block of an output, or of an epilogue's input. */
tw_region tw_output_region(const tw_problem *problem, const tw_binding *bindings, int slot, tw_block block);
/* The first input that has an element for each of the output's; 0 if there is none. */
int tw_largest_input(const tw_problem *problem);
