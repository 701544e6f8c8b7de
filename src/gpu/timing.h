/* For the drivers that time calls between two timestamps. */
#pragma once
#include "core/base.h"

/* `time_calls` gives the seconds of each of so many calls. A short call is timed again, with others. */
static inline tw_status tw_time_enough_calls(tw_status (*time_calls)(void *context, int calls,
                                                                     double *seconds),
                                             void *context, double *seconds) {
    enum { MOST_CALLS = 48 };
    const double enough = 1.5e-3; /* long beside the timestamps' resolution */
    TW_TRY(time_calls(context, 1, seconds));
    if (*seconds >= enough) return TW_OK;
    return time_calls(context, *seconds * MOST_CALLS <= enough ? MOST_CALLS : 1 + (int)(enough / *seconds),
                      seconds);
}
