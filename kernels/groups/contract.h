/* What the host tells sort_choices.c and list_bands.c, and the routes that they leave in scratch for a
 * grouped product.
 *
 * The rows are sorted into groups: one for each expert, then those with no expert, then those with a bad
 * index. The routes' slot points at the order, which has an i32 for each sorted position: the row that is
 * there. Before it lies a list of bands, the first of them last. */
#pragma once
#include "shared/contract.h"

/* clang-format off */
#define ROUTING_CONTRACT(X)                                                                                  \
    X(NUMBER, THREADS) X(NUMBER, SHARED_BYTES) /* two tallies for each thread */                             \
    X(NUMBER, LISTS_TERMS) /* the groups lie along k, and each expert is one band, however long */
/* clang-format on */

typedef struct routing_arguments {
    i32 experts;
    i32 ends;                  /* the groups whose ends are given. The next has all further rows */
    i32 tile_rows, band_tiles; /* a band has up to that many tiles, one below the other */
    i32 entries, unused;       /* in the list */
} routing_arguments;

enum { EXTRA_GROUPS = 2, TALLY_BYTES = 8, PAST_LAST_BAND = -3 };

/* Sorted rows of one group. The list repeats a band for each of its tiles, from `first_entry` on. */
typedef struct band {
    i32 expert; /* or NO_ROW, BAD_ROW or PAST_LAST_BAND */
    i32 first, end, first_entry;
} band;
