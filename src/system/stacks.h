/* Stacks other than the one that a thread starts on. */
#pragma once
#include "tilewright.h"

/* NULL if there is no room. The lowest `guard` bytes fault, and only the pages that are used take memory. */
char *tw_map_stack(size_t size, size_t guard);
void tw_unmap_stack(char *stack, size_t size);

/* Returns work(context), which runs from `top` down, on a stack of `size` bytes. */
tw_status tw_call_on_stack(void *context, tw_status (*work)(void *context), char *top, size_t size);

/* More than the frames of that call and of a small caller take. */
#if defined(__x86_64__) || defined(__aarch64__)
#define TW_SWITCHES_BY_HAND 1
#define TW_SWITCH_BYTES 1024
#else
#include <ucontext.h>

#define TW_SWITCHES_BY_HAND 0
#define TW_SWITCH_BYTES (1024 + 2 * sizeof(ucontext_t))
#endif

/* Windows and AddressSanitizer record where a thread's stack lies, for longjmp() among other things. So each
 * change of stack must exchange that record with `other`. */
typedef struct tw_stack_bounds {
    char *top, *lowest_usable, *start;
} tw_stack_bounds;

void tw_exchange_bounds(tw_stack_bounds *other);
