/* What every stage of one translation shares: its memory, its limits, and the way out after an error. */
#pragma once
#include <setjmp.h>

#include "translate/translate.h"

enum {
    TW_MOST_NESTING = 1000,          /* of macros' arguments, types, expressions, statements and calls */
    TW_MOST_STEPS = 1 << 26,         /* tokens, tree nodes and scalars that are handled */
    TW_MOST_WORKING_BYTES = 1 << 29, /* of the translator itself */
    TW_MOST_LOCAL_BYTES = 1 << 18,   /* of a thread's variables */
    TW_MOST_OPEN = 1023,             /* branches and loops, as in SPIR-V */
    TW_MOST_PARAMETERS = 127,
};

typedef struct location {
    const char *file;
    int line;
} location;

typedef struct call_site {
    location at;
    const struct call_site *outer;
} call_site;

typedef struct translation {
    const tw_target *target;
    tw_text *log;
    location at; /* each stage keeps these two at what it is working on */
    const call_site *calls;
    struct usage *usage; /* only while a user's kernel is checked, and not translated */

    jmp_buf exit;
    tw_status status;
    struct chunk *chunks;
    char *spare;
    size_t spare_bytes, taken_bytes;
    int nesting;
    int64_t steps;
} translation;

/* Returns TW_OK once stages(t, context) has, or else the reason why it was cut short. Frees its memory. */
tw_status tw_run_translation(translation *t, void (*stages)(translation *t, void *context), void *context);
/* Logs an error at `t->at`, and leaves the translation. */
TW_PRINTF(2) _Noreturn void tw_reject(translation *t, const char *format, ...);

/* Zeros, which last as long as the translation. */
void *tw_zeros(translation *t, size_t bytes);
#define TW_NEW(t, type, ...) ((type *)memcpy(tw_zeros(t, sizeof(type)), &(type){__VA_ARGS__}, sizeof(type)))

/* A growing array. Start from {0}. Its items move when it grows. */
#define TW_LIST(type)                                                                                        \
    struct {                                                                                                 \
        type *items;                                                                                         \
        int count, capacity;                                                                                 \
    }
#define TW_PUSH(t, list, item)                                                                               \
    do {                                                                                                     \
        if ((list).count == (list).capacity)                                                                 \
            (list).items = tw_doubled(t, (list).items, &(list).capacity, sizeof(__typeof__(*(list).items))); \
        (list).items[(list).count] = (item);                                                                 \
        (list).count++;                                                                                      \
    } while (0)
void *tw_doubled(translation *t, const void *items, int *capacity, size_t item_bytes);

static inline void tw_spend(translation *t, int steps) {
    if ((t->steps += steps) > TW_MOST_STEPS)
        tw_reject(t, "the kernel is too long once expanded; the limit is %d steps", TW_MOST_STEPS);
}

/* These two bracket every recursion. */
static inline void tw_descend(translation *t) {
    tw_spend(t, 1);
    if (++t->nesting > TW_MOST_NESTING) tw_reject(t, "nested too deeply; the limit is %d", TW_MOST_NESTING);
}
static inline void tw_ascend(translation *t) { t->nesting--; }

static inline uint64_t tw_mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15u;
    return hash ^ hash >> 32;
}
