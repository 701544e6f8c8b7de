/* What the rows routine's choices and its passes share. */
#pragma once
#include "expr/rounds.h"
#include "gpu/routines/routine.h"

/* How a row is cut, which fixes the order of its sums: see kernels/rows/contract.h. */
typedef struct row_cut {
    int vector, held, lanes, segments;
    int64_t steps;
} row_cut;

/* `usual_words` are those that a lane should hold of each input, where there is a choice. */
row_cut tw_cut_row(const tw_job *job, int usual_words);
/* A bit for each slot that a reduction reads, or for all if there is none. */
uint64_t tw_reduced_slots(const tw_problem *problem, const tw_rounds *rounds);
/* Whether neighbours in memory lie in different rows. */
bool tw_rows_are_fast(const tw_job *job);
void tw_list_rows(const tw_chip *chip, tw_job *job, const tw_blueprint *made, tw_passes *passes);

/* Whether it differs along a row. */
static inline bool tw_varies(const tw_job *job, int slot) { return job->views[slot].col[0] != 0; }
static inline bool tw_is_loaded(const tw_job *job, int slot) {
    return job->views[slot].type && !job->views[slot].is_scalar && !job->views[slot].is_coordinate;
}
