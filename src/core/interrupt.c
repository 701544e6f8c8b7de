#include "core/interrupt.h"

#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "core/stack.h"
#include "system/system.h"

enum { MILLISECONDS_BETWEEN_CHECKS = 250 };

static _Atomic(tw_interrupt *) programs_check;
static _Thread_local int64_t next_check;

void tw_set_interrupt(tw_interrupt *should_stop) { programs_check = should_stop; }

static int64_t milliseconds(void) {
    struct timespec now;
    clock_gettime(TW_COARSE_CLOCK, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

bool tw_is_interrupt_due(void) { return programs_check && milliseconds() >= next_check; }

static tw_status run_check(void *nothing) {
    (void)nothing;
    tw_interrupt *should_stop = programs_check;
    const pid_t process = getpid();
    /* If the check forks, the child has lost the threads that were doing part of the work. */
    if (should_stop && (should_stop() || getpid() != process))
        return tw_fail(TW_ERR_INTERRUPTED, "the call was interrupted");
    next_check = milliseconds() + MILLISECONDS_BETWEEN_CHECKS;
    return TW_OK;
}

tw_status tw_check_interrupt(void) { return tw_on_callers_stack(run_check, NULL); }
