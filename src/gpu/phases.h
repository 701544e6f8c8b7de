/* A strided data gradient whose windows have gaps, restated so that one kernel computes all its phases. They
 * then share one copy of each operand, and can meet in L2 as they are stored. */
#pragma once
#include "gpu/job.h"

/* Whether the phases are few and of one size. */
bool tw_can_fold_phases(const tw_job *job);
/* Makes the batch axes the phases along x, y and z, and m the pixels of one. k keeps all the taps, and
 * `phase_taps` says which are whose. Along an axis, a tap reads the image at
 *     start + m digit + (lead + tap * k_step) / phases */
void tw_fold_phases(tw_job *job);
int tw_phase_lead(const tw_job *job, int axis);
