/* What Linux and macOS do alike. */
#include "system/posix/posix.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __APPLE__ /* where only a program has the variable, and no library */
#include <crt_externs.h>
#define environ (*_NSGetEnviron())
#endif

bool tw_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return pthread_atfork(before, in_parent, in_child) == 0;
}

int tw_run_shell(char *const arguments[], int *exit_status) {
    pid_t child;
    int outcome = 0;
    const int error = posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ);
    if (error) return error;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR) {
    }
    *exit_status = WIFEXITED(outcome) ? WEXITSTATUS(outcome) : -1;
    return 0;
}

bool tw_is_in_loaded_file(const void *address) {
    Dl_info file;
    return dladdr(address, &file) != 0;
}

bool tw_start_deaf_thread(void *(*work)(void *context), void *context, pthread_t *thread) {
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV), sigdelset(&all, SIGBUS), sigdelset(&all, SIGFPE), sigdelset(&all, SIGILL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = pthread_create(thread, NULL, work, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

void *tw_allocate_aligned(size_t alignment, size_t size) {
    void *memory;
    return posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

void tw_free_aligned(void *memory) { free(memory); }
