/* Functions that are written in assembly, for each format of object files. Instructions end in newlines,
 * since to Apple's assembler a semicolon starts a comment. */
#pragma once

#if defined(_WIN32)
#define TW_DEFINE_FUNCTION(name, instructions)                                                               \
    __asm__(".text\n.p2align 4\n.globl " #name "\n" #name ":\n" instructions)
#elif defined(__APPLE__)
#define TW_DEFINE_FUNCTION(name, instructions)                                                               \
    __asm__(".text\n.p2align 4\n.globl _" #name "\n.private_extern _" #name "\n_" #name ":\n" instructions)
#else
#define TW_DEFINE_FUNCTION(name, instructions)                                                               \
    __asm__(".pushsection .text\n.p2align 4\n.globl " #name "\n.hidden " #name "\n.type " #name              \
            ", %function\n" #name ":\n" instructions ".size " #name ", . - " #name "\n.popsection")
#endif
