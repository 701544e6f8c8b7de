/* Errors, logging and the arithmetic that every part uses. */
#pragma once
#include <inttypes.h>

#include "tilewright.h"

#define TW_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TW_PRINTF(at) __attribute__((format(__printf__, at, (at) + 1)))

/* Returns from the caller if `call` fails. */
#define TW_TRY(call)                                                                                         \
    do {                                                                                                     \
        const tw_status tried = (call);                                                                      \
        if (tried != TW_OK) return tried;                                                                    \
    } while (0)

/* Sets this thread's message. An argument may be tw_last_error() itself. */
TW_PRINTF(1) __attribute__((cold)) void tw_set_error(const char *format, ...);
/* Adds to the end of the message. `format` is a literal. */
#define tw_add_to_error(format, ...) tw_set_error("%s" format, tw_last_error(), __VA_ARGS__)
/* Sets the message and yields `status`. A macro, so that analysers see which value comes back. */
#define tw_fail(status, ...) (tw_set_error(__VA_ARGS__), (status))

static inline tw_status tw_require(const char *name, const void *pointer) {
    return pointer ? TW_OK : tw_fail(TW_ERR_ARGUMENT, "%s is NULL; it is required", name);
}

static inline tw_status tw_check_allocation(const void *memory, const char *purpose) {
    return memory ? TW_OK : tw_fail(TW_ERR_NO_MEMORY, "out of host memory for %s", purpose);
}

/* A line on stderr if TILEWRIGHT_LOG=1. */
TW_PRINTF(1) void tw_log(const char *format, ...);
bool tw_is_logging(void);

/* A clock that never goes back. */
double tw_seconds(void);

static inline int64_t tw_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tw_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tw_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t tw_round_up(int64_t a, int64_t b) { return tw_ceil_div(a, b) * b; }

/* The first address from `memory` on that is a multiple of `alignment`, a power of two. */
static inline void *tw_align(char *memory, size_t alignment) {
    return memory + (-(uintptr_t)memory & (alignment - 1));
}

static inline int64_t tw_product(int count, const int64_t *factors) {
    int64_t product = 1;
    for (int i = 0; i < count; i++) product *= factors[i];
    return product;
}
static inline int64_t tw_gcd(int64_t a, int64_t b) {
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}
