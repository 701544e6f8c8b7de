/* Grouped products on a GPU. A routine serves one as it does a batch of products, but takes its tiles from a
 * list that is made on the device: see kernels/groups/contract.h. */
#pragma once
#include "gpu/job.h"

/* The rows, or with groups along k the terms, of all groups together. */
int64_t tw_grouped_rows(const tw_job *job);
static inline bool tw_has_choices_of_rows(const tw_problem *problem) {
    return problem->groups.slot && !problem->groups.has_ends && !problem->groups.along_k;
}
/* Gives each choice a tile of its own, which needs no routes. */
void tw_leave_unsorted(tw_job *job);

/* Gives a job the extents by which routines choose and estimate. A gate doubles its side. Groups become the
 * experts that a random routing would use, each with its mean share. The axes, and so the layouts, stay as
 * they are.
 */
void tw_make_typical(tw_job *job);
/* In such a job: the tiles of `rows` down all batches, and the height past which a tile gains little. */
int64_t tw_typical_tiles_down(const tw_job *job, int64_t m, int rows);
int64_t tw_useful_rows(const tw_job *job);

/* The most tiles of `rows` that any routing can need. */
int64_t tw_most_tiles_down(const tw_job *job, int rows);
