#include "core/stack.h"

#include <pthread.h>

#include "system/stacks.h"

/* As large as a main thread's, which is what compilers expect. Only the pages that are used take memory. */
enum { STACK_BYTES = 8 << 20, GUARD_BYTES = 64 << 10 };

static _Thread_local struct stacks {
    char *own;                   /* its lowest address, where the guard is */
    char *own_top, *callers_top; /* where the free part of each begins, while the thread is on the other */
    tw_stack_bounds other;       /* of the one that it is not on */
} stacks;
static pthread_key_t watcher;
static bool has_watcher;

static void release_stack(void *stack) {
    stacks.own = NULL;
    tw_unmap_stack(stack, STACK_BYTES);
}

static void make_watcher(void) { has_watcher = pthread_key_create(&watcher, release_stack) == 0; }

__attribute__((noinline)) tw_status tw_reserve_stack(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (stacks.own) return TW_OK;
    pthread_once(&once, make_watcher);
    char *stack = has_watcher ? tw_map_stack(STACK_BYTES, GUARD_BYTES) : NULL;
    if (stack && pthread_setspecific(watcher, stack) == 0) {
        stacks.own = stack, stacks.own_top = stack + STACK_BYTES;
        stacks.other = (tw_stack_bounds){stacks.own_top, stack + GUARD_BYTES, stack};
    } else if (stack) {
        tw_unmap_stack(stack, STACK_BYTES);
    }
    return tw_check_allocation(stacks.own, "a thread's stack");
}

/* Runs `work` from `top` down, and meanwhile `*left_top` is where the stack that was left is free. */
static tw_status change_stack(tw_status (*work)(void *context), void *context, char *top, char **left_top) {
    char *before = *left_top;
    *left_top = (char *)__builtin_frame_address(0) - TW_SWITCH_BYTES;
    *left_top -= (uintptr_t)*left_top % 16;
    tw_exchange_bounds(&stacks.other);
    const tw_status status = tw_call_on_stack(context, work, top, STACK_BYTES);
    tw_exchange_bounds(&stacks.other);
    *left_top = before;
    return status;
}

static bool is_on_own_stack(const struct stacks *both) {
    return (uintptr_t)__builtin_frame_address(0) - (uintptr_t)both->own < STACK_BYTES;
}

tw_status tw_on_own_stack(tw_status (*work)(void *context), void *context) {
    struct stacks *both = &stacks;
    __asm__("" : "+r"(both)); /* or the thread's variable is looked up again for each use */
    if (!both->own) TW_TRY(tw_reserve_stack());
    return is_on_own_stack(both) ? work(context)
                                 : change_stack(work, context, both->own_top, &both->callers_top);
}

tw_status tw_on_callers_stack(tw_status (*work)(void *context), void *context) {
    if (!stacks.own || !is_on_own_stack(&stacks)) return work(context);
    return change_stack(work, context, stacks.callers_top, &stacks.own_top);
}
