/* A strided data gradient whose windows have gaps, restated so that one block computes all the phases of a
 * tile in turn. They then share one launch and one copy of each operand, and meet in L2 as they are stored.
 */
#pragma once
#include "gpu/job.h"

enum { TW_MOST_FOLDED_PHASES = 8, TW_MOST_PHASED_TAPS = 32 };

/* Whether the phases are few and of one size, and each has a tap. */
bool tw_can_fold_phases(const tw_job *job);
/* Makes the batch axes the phases along x, y and z, and m the pixels of one. `batches` stays 1, and k keeps
 * all the taps. Tap t then reads the image at start + m digit + (lead + t * k_step) / phases. */
void tw_fold_phases(tw_job *job);

/* 1 unless the job is so folded. */
int tw_phase_count(const tw_job *job);
int tw_phase_lead(const tw_job *job, int axis);
/* A bit for each tap that reaches a phase. Both are numbered with x fastest. */
uint32_t tw_phase_taps(const tw_job *job, int phase);
