/* Turns a kernel's source into a shared library with the host's C compiler, and loads it. */
#pragma once
#include "gpu/driver.h"

typedef struct tw_host_compiler {
    const char *client;            /* for messages, such as "the simulator" */
    const char *variable, *preset; /* in the environment, with the compiler's command; and its default */
    void (*print_options)(const tw_gpu *gpu, const char *command, tw_text *text);
} tw_host_compiler;

/* As a driver's identify() and compile(). The source gains a last line, whose macros its dialect defines:
 *
 *     TW_ENTRY(TW_TAKE(0) ..., entry(tw_argument0, ...), threads, count, sizeof(tw_type0), ..., 0)
 *
 * TW_ENTRY exports `tw_entry`, and TW_TAKE(i) declares tw_argument<i>, whose type is tw_type<i>. */
void tw_host_identify(const tw_host_compiler *compiler, const tw_gpu *gpu, tw_text *target, tw_text *version);
tw_status tw_host_compile(const tw_host_compiler *compiler, const tw_gpu *gpu, const char *source,
                          const char *entry, tw_text *binary, tw_text *log);
/* Sets the module's function to the address of `tw_entry`. */
tw_status tw_host_load(const tw_host_compiler *compiler, const tw_text *binary, const char *entry,
                       tw_module *module);
