/* For tests of what the library does once in a process, and of what it leaves in the cache folder. */
#pragma once
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "../temporary.h"
#include "tilewright.h"

#define OK(call) assert_status(call, TW_OK, "")
#define assert_status(call, wanted, words)                                                                   \
    do {                                                                                                     \
        const tw_status got = (call);                                                                        \
        if (got != (wanted) || !strstr(tw_last_error(), words))                                              \
            fail_msg("%s gave status %d: %s", #call, got, tw_last_error());                                  \
    } while (0)

static char cache_folder[FOLDER_BYTES];

static inline int make_cache_folder(void **state) {
    (void)state;
    return make_temporary_folder(cache_folder) ? setenv("TILEWRIGHT_CACHE_DIR", cache_folder, 1) : -1;
}

static inline int remove_one(const char *path, const struct stat *info, int kind, struct FTW *where) {
    (void)info, (void)where;
    return kind == FTW_DP ? rmdir(path) : remove(path);
}

static inline int remove_cache_folder(void **state) {
    (void)state;
    return nftw(cache_folder, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

#ifndef _WIN32 /* which has no fork() */
#include <sys/wait.h>

static inline pid_t start_process(void (*work)(void)) {
    fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child) return child;
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* or else the child would go on to the other tests */
    work();
    _exit(0);
}

/* As waitpid() gives it: 0 if all went well. */
static inline int outcome_of(pid_t child) {
    int outcome = -1;
    waitpid(child, &outcome, 0);
    return outcome;
}

#define in_new_process(work) assert_int_equal(outcome_of(start_process(work)), 0)
#endif
