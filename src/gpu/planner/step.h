/* A problem on a GPU: fold or repack the operands that need it, multiply, and end a K split. */
#pragma once
#include "gpu/pass.h"
#include "gpu/planner/ops.h"
#include "gpu/planner/search.h"

typedef struct gpu_step {
    tw_step step;
    tw_candidate chosen;
    const char *keys; /* those forced; they follow the passes */
    int pass_count;
    tw_pass passes[];
} gpu_step;
