/* Threads of control that take turns on one system thread. They run kernels that the host's compiler made, so
 * they follow System V's conventions alone, and serve only where there is a shell (TW_HAS_SHELL). */
#pragma once
#include "system/stacks.h"

enum { TW_FIBER_STACK = 256 << 10 };

/* Start from {0}. One that is never started can stand for the system thread. */
typedef struct tw_fiber {
#if TW_SWITCHES_BY_HAND
    void **top;
#else
    ucontext_t context;
#endif
    char *stack; /* of TW_FIBER_STACK bytes; unless it is given one, its first start maps one for good */
} tw_fiber;

/* The next switch to `fiber` calls `body`, which must not return. False if it has no stack and gets none. */
bool tw_start_fiber(tw_fiber *fiber, void (*body)(void));
void tw_switch_fiber(tw_fiber *from, tw_fiber *to);
