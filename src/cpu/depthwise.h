/* Depthwise convolutions whose channels come last. A group's product is too narrow for a vector, so vectors
 * run across the groups instead: the groups become the columns, each with pixels of its own. */
#pragma once
#include "core/problem.h"

enum { TW_MOST_TAPS = 128 }; /* values of k in one strip */

/* The columns that one group takes in a vector: 1 if it is depthwise, its channels if it has 2, 4 or 8 that
 * can be exchanged within a vector, and 0 if the problem is better left as it is. */
int tw_depthwise_group(const tw_problem *problem);
/* In A, column j then lies j elements further on. A depthwise group's several outputs become batches. */
void tw_turn_groups_into_columns(tw_problem *problem, int group);
