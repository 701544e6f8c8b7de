#include "gpu/fork.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "core/stack.h"

#define ADVICE                                                                                               \
    "start the process with exec (Python's \"spawn\"), or fork it earlier. "                                 \
    "The CPU still works, except to compile users' kernels"

static atomic_int guarded_calls; /* that are under way */

/* These two change only in a new child, while it has one thread. */
static unsigned generation = 1; /* one more than the parent's */
static bool was_interrupted;

static void enter_child(void) {
    generation++;
    was_interrupted |= guarded_calls > 0;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, enter_child); }

bool tw_enter_guard(void) {
    if (!was_interrupted) guarded_calls++;
    return !was_interrupted;
}

void tw_leave_guard(void) { guarded_calls--; }

tw_status tw_refuse_child(void) {
    return tw_fail(TW_ERR_NO_DEVICE, "this process was forked while another thread was compiling for a "
                                     "device or using one, so it cannot use any: " ADVICE);
}

tw_status tw_run_finder(tw_status (*work)(void *context), void *context) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (!tw_enter_guard()) return tw_refuse_child();
    pthread_mutex_lock(&lock);
    const tw_status status = tw_on_own_stack(work, context);
    pthread_mutex_unlock(&lock);
    tw_leave_guard();
    return status;
}

tw_status tw_start_vendor(tw_vendor *vendor) {
    TW_TRY(tw_check_not_inherited(vendor));
    if (!vendor->generation && !*vendor->failure && vendor->start() != TW_OK)
        snprintf(vendor->failure, sizeof vendor->failure, "%s", tw_last_error());
    if (*vendor->failure) return tw_fail(TW_ERR_NO_DEVICE, "%s", vendor->failure);
    vendor->generation = generation;
    return TW_OK;
}

bool tw_is_inherited(const tw_vendor *vendor) {
    return vendor->generation && vendor->generation != generation;
}

tw_status tw_check_not_inherited(const tw_vendor *vendor) {
    if (!tw_is_inherited(vendor)) return TW_OK;
    return tw_fail(TW_ERR_NO_DEVICE,
                   "this process was forked after %s had started, which listing the devices does too, and "
                   "%s does not work across a fork: " ADVICE,
                   vendor->name, vendor->name);
}
