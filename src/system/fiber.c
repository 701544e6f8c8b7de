#include "system/fiber.h"

#include "system/assembly.h"

enum { GUARD = 64 << 10 };

#ifdef __ELF__
/* Null unless the process has AddressSanitizer. */
// NOLINTNEXTLINE(bugprone-reserved-identifier)
__attribute__((weak, visibility("default"))) void __asan_unpoison_memory_region(const volatile void *,
                                                                                size_t);

static void unpoison(char *stack) {
    if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(stack, TW_FIBER_STACK);
}
#else
static void unpoison(char *stack) { (void)stack; }
#endif

static bool prepare_stack(tw_fiber *fiber) {
    if (!fiber->stack) {
        char *memory = tw_map_stack(GUARD + TW_FIBER_STACK, GUARD);
        if (!memory) memory = tw_map_stack(GUARD + TW_FIBER_STACK, 0); /* it serves without its guard too */
        if (!memory) return false;
        fiber->stack = memory + GUARD;
    }
    unpoison(fiber->stack); /* the last body never returned, so its frames are still marked */
    return true;
}

#if TW_SWITCHES_BY_HAND
/* swapcontext() makes a system call, which takes far longer than the work between two switches. A fiber's top
 * holds the registers that a call must keep, and where it goes on. It jumps there, as a return would be
 * predicted to go where the fiber that left was called from. */
// clang-format off
#ifdef __x86_64__
enum { SAVED_WORDS = 8, RESUMES_AT = 6 };
TW_DEFINE_FUNCTION(tw_switch_fiber,
                   "push %rbp\n push %rbx\n push %r12\n push %r13\n push %r14\n push %r15\n"
                   "mov %rsp, (%rdi)\n mov (%rsi), %rsp\n"
                   "pop %r15\n pop %r14\n pop %r13\n pop %r12\n pop %rbx\n pop %rbp\n pop %rax\n jmp *%rax\n");
#else
/* It returns instead, since a jump must land on a marked instruction where branch targets are enforced. */
enum { SAVED_WORDS = 20, RESUMES_AT = 1 };
#define EACH_PAIR(verb)                                                                                      \
    verb " x29, x30, [sp]\n"     verb " x19, x20, [sp, 16]\n"  verb " x21, x22, [sp, 32]\n"                  \
    verb " x23, x24, [sp, 48]\n" verb " x25, x26, [sp, 64]\n"  verb " x27, x28, [sp, 80]\n"                  \
    verb " d8, d9, [sp, 96]\n"   verb " d10, d11, [sp, 112]\n" verb " d12, d13, [sp, 128]\n"                 \
    verb " d14, d15, [sp, 144]\n"
TW_DEFINE_FUNCTION(tw_switch_fiber,
                   "sub sp, sp, 160\n" EACH_PAIR("stp")
                   "mov x2, sp\n str x2, [x0]\n ldr x2, [x1]\n mov sp, x2\n"
                   EACH_PAIR("ldp") "add sp, sp, 160\n ret\n");
#endif
// clang-format on

bool tw_start_fiber(tw_fiber *fiber, void (*body)(void)) {
    if (!prepare_stack(fiber)) return false;
    /* This keeps the tops of neighbouring stacks out of each other's cache sets. */
    const size_t stagger = (uintptr_t)fiber->stack / TW_FIBER_STACK * 5 % 64 * 64;
    fiber->top = (void **)(fiber->stack + TW_FIBER_STACK - stagger) - SAVED_WORDS;
    for (int i = 0; i < SAVED_WORDS; i++) fiber->top[i] = NULL; /* where a backtrace ends */
    fiber->top[RESUMES_AT] = (void *)body;
    return true;
}
#else
bool tw_start_fiber(tw_fiber *fiber, void (*body)(void)) {
    if (!prepare_stack(fiber)) return false;
    getcontext(&fiber->context);
    fiber->context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = TW_FIBER_STACK};
    makecontext(&fiber->context, body, 0);
    return true;
}

void tw_switch_fiber(tw_fiber *from, tw_fiber *to) { swapcontext(&from->context, &to->context); }
#endif
