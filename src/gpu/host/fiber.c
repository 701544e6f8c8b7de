#include "gpu/host/fiber.h"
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

#if TW_SWITCHES_BY_HAND
/* swapcontext() makes a system call, which takes far longer than the work between two switches. A fiber's top
 * holds the registers that a call must keep, and where it goes on. It jumps there, as a return would be
 * predicted to go where the fiber that left was called from. */
#define DEFINE_SWITCH(instructions)                                                                          \
    __asm__(".pushsection .text; .p2align 4; .globl tw_switch_fiber; .hidden tw_switch_fiber;"               \
            ".type tw_switch_fiber, %function; tw_switch_fiber:" instructions ".popsection")
#ifdef __x86_64__
enum { SAVED_WORDS = 8, RESUMES_AT = 6 };
DEFINE_SWITCH("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
              "mov %rsp, (%rdi); mov (%rsi), %rsp;"
              "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; pop %rax; jmp *%rax;");
#else
/* It returns instead, since a jump must land on a marked instruction where branch targets are enforced. */
enum { SAVED_WORDS = 20, RESUMES_AT = 1 };
#define EACH_PAIR(verb)                                                                                      \
    verb " x29, x30, [sp];" verb " x19, x20, [sp, 16];" verb " x21, x22, [sp, 32];" verb                     \
         " x23, x24, [sp, 48];" verb " x25, x26, [sp, 64];" verb " x27, x28, [sp, 80];" verb                 \
         " d8, d9, [sp, 96];" verb " d10, d11, [sp, 112];" verb " d12, d13, [sp, 128];" verb                 \
         " d14, d15, [sp, 144];"
DEFINE_SWITCH("sub sp, sp, 160;" EACH_PAIR(
    "stp") "mov x2, sp; str x2, [x0]; ldr x2, [x1]; mov sp, x2;" EACH_PAIR("ldp") "add sp, sp, 160; ret;");
#endif

tw_status tw_start_fiber(tw_fiber *fiber, void (*body)(void)) {
    TW_TRY(prepare_stack(fiber));
    /* This keeps the tops of neighbouring stacks out of each other's cache sets. */
    const size_t stagger = (uintptr_t)fiber->stack / TW_FIBER_STACK * 5 % 64 * 64;
    fiber->top = (void **)(fiber->stack + TW_FIBER_STACK - stagger) - SAVED_WORDS;
    for (int i = 0; i < SAVED_WORDS; i++) fiber->top[i] = NULL; /* where a backtrace ends */
    fiber->top[RESUMES_AT] = (void *)body;
    return TW_OK;
}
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
