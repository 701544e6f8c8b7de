#include "gpu/sim/fiber.h"
#include <sys/mman.h>

enum { GUARD = 64 << 10 };

/* Null unless the process has AddressSanitizer. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
__attribute__((weak, visibility("default"))) void __asan_unpoison_memory_region(const volatile void *,
                                                                                size_t);

static tw_status prepare_stack(tw_fiber *fiber) {
    if (!fiber->stack) {
        char *memory = mmap(NULL, GUARD + TW_FIBER_STACK, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (memory == MAP_FAILED)
            return tw_fail(TW_ERR_NO_MEMORY, "no memory for a simulated thread's stack");
        (void)mprotect(memory, GUARD, PROT_NONE); /* the stack serves without its guard too */
        fiber->stack = memory + GUARD;
    }
    /* The last body never returned, so its frames are still marked. */
    if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(fiber->stack, TW_FIBER_STACK);
    return TW_OK;
}

#ifdef __x86_64__
/* swapcontext() makes a system call, which takes far longer than a simulated instruction. */
void tw_switch_stacks(void ***from, void **to);
__asm__(".pushsection .text; .globl tw_switch_stacks; .hidden tw_switch_stacks; tw_switch_stacks:"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov %rsi, %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret; .popsection");

tw_status tw_start_fiber(tw_fiber *fiber, void (*body)(void)) {
    static unsigned stagger; /* keeps the tops of the stacks out of each other's cache sets */
    TW_TRY(prepare_stack(fiber));
    fiber->top = (void **)(fiber->stack + TW_FIBER_STACK - (size_t)(stagger++ % 32) * 64) - 8;
    fiber->top[6] = (void *)body;         /* above the six registers */
    fiber->top[5] = fiber->top[7] = NULL; /* where a backtrace ends */
    return TW_OK;
}

void tw_switch_fiber(tw_fiber *from, tw_fiber *to) { tw_switch_stacks(&from->top, to->top); }
#else
tw_status tw_start_fiber(tw_fiber *fiber, void (*body)(void)) {
    TW_TRY(prepare_stack(fiber));
    getcontext(&fiber->context);
    fiber->context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = TW_FIBER_STACK};
    makecontext(&fiber->context, body, 0);
    return TW_OK;
}

void tw_switch_fiber(tw_fiber *from, tw_fiber *to) { swapcontext(&from->context, &to->context); }
#endif
