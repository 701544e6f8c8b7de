#include "translate/context.h"

#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { CHUNK_BYTES = 1 << 20, MOST_NOTES = 16 };

typedef struct chunk {
    struct chunk *earlier;
    max_align_t memory[];
} chunk;

tw_status tw_run_translation(translation *t, void (*stages)(translation *t, void *context), void *context) {
    /* Constants must not depend on how the caller's thread rounds, or on whether it flushes subnormals. */
    fenv_t callers;
    fegetenv(&callers), fesetenv(FE_DFL_ENV);
    if (setjmp(t->exit) == 0) stages(t, context);
    fesetenv(&callers);
    while (t->chunks) {
        chunk *earlier = t->chunks->earlier;
        free(t->chunks);
        t->chunks = earlier;
    }
    return t->status;
}

void tw_reject(translation *t, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    tw_print(t->log, "%s:%d: error: %s\n", t->at.file, t->at.line, message);
    const call_site *call = t->calls;
    for (int i = 0; call && i < MOST_NOTES; i++, call = call->outer)
        tw_print(t->log, "%s:%d: note: called from here\n", call->at.file, call->at.line);
    t->status = tw_fail(TW_ERR_COMPILE, "%s", message);
    longjmp(t->exit, 1);
}

static void add_chunk(translation *t, size_t bytes) {
    if ((t->taken_bytes += bytes) > TW_MOST_WORKING_BYTES)
        tw_reject(t, "the kernel is too long once expanded; the limit is %d MiB",
                  TW_MOST_WORKING_BYTES >> 20);
    chunk *added = calloc(1, sizeof *added + bytes);
    t->status = tw_check_allocation(added, "translating a kernel");
    if (!added) longjmp(t->exit, 1);
    added->earlier = t->chunks;
    t->chunks = added, t->spare = (char *)added->memory, t->spare_bytes = bytes;
}

void *tw_zeros(translation *t, size_t bytes) {
    bytes = (size_t)tw_round_up((int64_t)bytes, _Alignof(max_align_t));
    if (!t->chunks || bytes > t->spare_bytes) add_chunk(t, bytes + CHUNK_BYTES);
    t->spare += bytes, t->spare_bytes -= bytes;
    return t->spare - bytes;
}

void *tw_doubled(translation *t, const void *items, int *capacity, size_t item_bytes) {
    const size_t bytes = (size_t)*capacity * item_bytes;
    *capacity = *capacity ? 2 * *capacity : 4;
    void *larger = tw_zeros(t, (size_t)*capacity * item_bytes);
    return items ? memcpy(larger, items, bytes) : larger;
}
