/* Threads of control that take turns on one system thread. */
#pragma once
#include "core/base.h"
#include <ucontext.h>

enum { TW_FIBER_STACK = 256 << 10 };

#if defined(__x86_64__) || defined(__aarch64__)
#define TW_SWITCHES_BY_HAND 1
#else
#define TW_SWITCHES_BY_HAND 0
#endif

/* Start from {0}. One that is never started can stand for the system thread. */
typedef struct tw_fiber {
#if TW_SWITCHES_BY_HAND
    void **top;
#else
    ucontext_t context;
#endif
    char *stack; /* of TW_FIBER_STACK bytes; unless it is given one, its first start maps one for good */
} tw_fiber;

/* The next switch to `fiber` calls `body`, which must not return. It cannot fail with a stack. */
tw_status tw_start_fiber(tw_fiber *fiber, void (*body)(void));
void tw_switch_fiber(tw_fiber *from, tw_fiber *to);
