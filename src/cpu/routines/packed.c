/* Any problem: the loops of loops.c, just as they are. */
#include "cpu/block.h"

static const tw_loop_body USUAL = {0};

static bool claim(tw_cpu_step *step) { return tw_claim_for_loops(step, &USUAL); }

static bool decide(tw_cpu_search *search) {
    return tw_choose_kernel(search) && tw_choose_depth(search) && tw_choose_blocks(search);
}

const tw_cpu_routine tw_packed_routine = {claim,        decide,       tw_run_loops, tw_explain_loops,
                                          tw_cut_loops, tw_loops_task};
