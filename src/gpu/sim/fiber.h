/* Threads of control that take turns on one system thread. */
#pragma once
#include "core/base.h"
#include <ucontext.h>

enum { TW_FIBER_STACK = 256 << 10 };

/* Start from {0}. One that is never started can stand for the system thread. */
typedef struct tw_fiber {
    char *stack; /* kept for the next start */
#ifdef __x86_64__
    void **top;
#else
    ucontext_t context;
#endif
} tw_fiber;

/* The next switch to `fiber` calls `body`, which must not return. */
tw_status tw_start_fiber(tw_fiber *fiber, void (*body)(void));
void tw_switch_fiber(tw_fiber *from, tw_fiber *to);
