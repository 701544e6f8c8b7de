/* What the host tells top_k.c. */
#pragma once
#include "shared/contract.h"

/* clang-format off */
#define TOP_K_CONTRACT(X)                                                                            \
    X(NUMBER, THREADS)                                                                               \
    X(NUMBER, SHARED_BYTES)                                                                          \
    X(NUMBER, TEAM)           /* the threads that share a row; at least MOST_K */                    \
    X(NUMBER, HELD)           /* the elements that each holds at a time */                           \
    X(NUMBER, MOST_K)         /* k, rounded up to a power of two */                                  \
    X(NUMBER, ENTRY_WORDS)    /* the u64 that an element's order and its index take: 1 or 2 */       \
    X(NUMBER, WRITES_ENTRIES) /* this pass leaves the best of each slice of a row in B */            \
    X(NUMBER, READS_ENTRIES)  /* and this one selects among those */
/* clang-format on */

typedef struct top_k_arguments {
    i64 n;     /* the elements or entries of a row */
    i64 slice; /* those that one team takes: a multiple of TEAM * HELD */
} top_k_arguments;

/* The entries that a team has in shared memory: one for each thread, a threshold, and the candidates. After
 * those of all teams comes an i32 for each thread. */
#define TEAM_ENTRIES(team, held, most_k) ((team) + 1 + (most_k) * ((held) + 1))
