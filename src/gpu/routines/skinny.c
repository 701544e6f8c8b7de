#include "gpu/routines/routine.h"

static bool decide(tw_search *search) {
    TW_REQUIRE(search, false, "the skinny routine is not there");
    return true;
}

const tw_routine tw_skinny = {decide, NULL};
