/* Checks a call and turns it into problems. */
#pragma once
#include "ops/call.h"

/* An axis along which a problem repeats. Strides are by slot. */
typedef struct tw_loop {
    int64_t extent, strides[TW_MAX_SLOTS];
} tw_loop;

/* Where a problem's views lie in the call's values. It runs once for each index of the loops.
 * Offsets and strides count bytes. */
typedef struct tw_placement {
    int sources[TW_MAX_SLOTS];     /* by slot: the value */
    int64_t offsets[TW_MAX_SLOTS]; /* by slot: from that value's element 0 */
    int loop_count;
    tw_loop *loops;
} tw_placement;

/* Takes one problem. Neither it nor the placement outlives the call. */
typedef tw_status tw_problem_sink(void *context, const tw_problem *problem, const tw_placement *placement);

/* All checks come before the first problem. The problems write distinct elements; an empty
 * output has none. */
tw_status tw_lower(const tw_call *call, tw_footprint *footprint, tw_problem_sink *sink, void *context);
