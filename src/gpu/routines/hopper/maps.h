/* Views as the Tensor Memory Accelerator describes them. */
#pragma once
#include "gpu/driver.h"
#include "gpu/job.h"

/* Fills in all of a view's map but its box and swizzle, with `major` as the first axis and the other side as
 * the second. False if TMA cannot reach the view as it lies. */
bool tw_map_view(const tw_job *job, int slot, int major, tw_map_layout *layout);

/* Whether an im2col map can walk the job's window, once the image is channels-last. */
bool tw_can_map_window(const tw_job *job);
