#include "system/stacks.h"

#include <sys/mman.h>

#include "system/assembly.h"

#ifndef MAP_STACK
#define MAP_STACK 0
#endif

char *tw_map_stack(size_t size, size_t guard) {
    char *stack = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) return NULL;
    if (!guard || mprotect(stack, guard, PROT_NONE) == 0) return stack;
    munmap(stack, size);
    return NULL;
}

void tw_unmap_stack(char *stack, size_t size) { munmap(stack, size); }

/* The frame pointer keeps the way back, for the return and for debuggers. */
// clang-format off
#if defined(_WIN32)
/* The callee owns the 32 bytes above its return address. */
TW_DEFINE_FUNCTION(tw_call_on_stack,
                   ".seh_proc tw_call_on_stack\n"
                   "push %rbp\n .seh_pushreg %rbp\n"
                   "mov %rsp, %rbp\n .seh_setframe %rbp, 0\n .seh_endprologue\n"
                   "lea -32(%r8), %rsp\n call *%rdx\n nop\n"
                   "lea 0(%rbp), %rsp\n pop %rbp\n ret\n"
                   ".seh_endproc\n");
#elif defined(__x86_64__)
TW_DEFINE_FUNCTION(tw_call_on_stack,
                   ".cfi_startproc\n"
                   "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n"
                   "mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"
                   "mov %rdx, %rsp\n call *%rsi\n"
                   "leave\n .cfi_def_cfa %rsp, 8\n ret\n"
                   ".cfi_endproc\n");
#elif defined(__aarch64__)
TW_DEFINE_FUNCTION(tw_call_on_stack,
                   ".cfi_startproc\n"
                   "stp x29, x30, [sp, -16]!\n .cfi_def_cfa_offset 16\n .cfi_offset x29, -16\n .cfi_offset x30, -8\n"
                   "mov x29, sp\n .cfi_def_cfa_register x29\n"
                   "mov sp, x2\n blr x1\n"
                   "mov sp, x29\n ldp x29, x30, [sp], 16\n"
                   ".cfi_def_cfa sp, 0\n .cfi_restore x29\n .cfi_restore x30\n ret\n"
                   ".cfi_endproc\n");
// clang-format on
#else
/* This way makes three system calls, which take longer than a small product. */
static _Thread_local struct {
    tw_status (*work)(void *context);
    void *context;
    tw_status result;
} errand;

static void run_errand(void) { errand.result = errand.work(errand.context); }

tw_status tw_call_on_stack(void *context, tw_status (*work)(void *context), char *top, size_t size) {
    ucontext_t caller, callee;
    getcontext(&callee);
    callee.uc_stack = (stack_t){.ss_sp = top - size, .ss_size = size};
    callee.uc_link = &caller;
    makecontext(&callee, run_errand, 0);
    errand.work = work, errand.context = context;
    swapcontext(&caller, &callee);
    return errand.result;
}
#endif
