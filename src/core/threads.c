#include "core/threads.h"

#include <signal.h>

bool tw_start_thread(void *(*work)(void *context), void *context, pthread_t *thread) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV), sigdelset(&all, SIGBUS), sigdelset(&all, SIGFPE), sigdelset(&all, SIGILL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = pthread_create(thread, NULL, work, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!has_started) return false;
    pthread_setname_np(*thread, "tilewright");
    pthread_detach(*thread);
    return true;
}
