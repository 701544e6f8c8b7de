#include "plan/operation.h"

tw_status tw_check_inputs_used(const tw_call *call, const tw_problem *problem, const tw_placement *placement,
                               const char *where) {
    uint64_t used = 0;
    for (int slot = 0; slot < problem->view_count; slot++)
        if (problem->views[slot].type) used |= (uint64_t)1 << placement->sources[slot];
    for (int i = call->first_input; i < call->count; i++)
        if (!(used >> i & 1))
            return tw_fail(TW_ERR_EXPRESSION, "the input '%s' is unused; name it in %s, or leave it out",
                           call->values[i].name, where);
    return TW_OK;
}
