/* The search for a blueprint, on every device.
 *
 * A routine's decide() is straight-line code that fills in one blueprint or refuses it. It is called again
 * and again, and each TW_CHOOSE() takes its options in turn, like a wheel of an odometer:
 *
 *     do {
 *         if (decide(&search)) tw_offer(&shortlist, &candidate);
 *     } while (tw_advance(&search.odometer));
 *
 * The macros take a device's own struct, which has an `odometer` and two blueprints: `forced`, with the
 * caller's keys, and `made`. */
#pragma once
#include "core/fields.h"

enum { TW_MOST_CHOICES = 24 };

/* Starts as zeros. */
typedef struct tw_odometer {
    int depth; /* choices that this candidate has made */
    int taken[TW_MOST_CHOICES], options[TW_MOST_CHOICES];
    int turned;   /* the number, from 1, of the first choice in which it differs from the one before */
    int passed;   /* requirements that this candidate has met */
    int furthest; /* the number, from 1, of the requirement that `refusal` is about */
    char refusal[256];
} tw_odometer;

/* Makes the next choice: a number below `count`. */
static inline int tw_next_index(tw_odometer *odometer, int count) {
    odometer->options[odometer->depth] = count;
    return odometer->taken[odometer->depth++];
}
/* The same for 1, 2, 4 and so on, up to `most`: there is one more option while the next fits. */
static inline int tw_next_doubling(tw_odometer *odometer, int most) {
    const int taken = odometer->taken[odometer->depth];
    return 1 << tw_next_index(odometer, 2 << taken <= most ? taken + 2 : taken + 1);
}
/* Skips the remaining options of the latest choice. */
static inline void tw_end_choice(tw_odometer *odometer) { odometer->options[odometer->depth - 1] = 0; }
/* Moves on to the next combination, the last choice turning fastest. False once all have been tried. */
bool tw_advance(tw_odometer *odometer);
/* Records why this candidate cannot serve, and returns false. */
TW_PRINTF(2) bool tw_refuse(tw_odometer *odometer, const char *format, ...);

/* These set and yield a field of `made`: to its forced value, or else as told. */
#define TW_INFER(search, field, value)                                                                       \
    ((search)->made.field = (search)->forced.field != TW_UNSET ? (search)->forced.field : (int)(value))
#define TW_CHOOSE_BELOW(search, field, count)                                                                \
    TW_INFER(search, field, tw_next_index(&(search)->odometer, count))
#define TW_CHOOSE_FROM(search, field, options, count)                                                        \
    TW_INFER(search, field, (options)[tw_next_index(&(search)->odometer, count)])
#define TW_CHOOSE(search, field, ...)                                                                        \
    TW_CHOOSE_FROM(search, field, ((const int[]){__VA_ARGS__}), (int)TW_COUNT(((const int[]){__VA_ARGS__})))

/* Returns false from the caller unless `condition` holds; the rest is the reason, as for printf. The reason
 * that is kept is that of the first candidate to get furthest. */
#define TW_REQUIRE(search, condition, ...)                                                                   \
    do {                                                                                                     \
        tw_odometer *const counting = &(search)->odometer;                                                   \
        if (!(condition)) return counting->passed >= counting->furthest && tw_refuse(counting, __VA_ARGS__); \
        counting->passed++;                                                                                  \
    } while (0)

/* The best candidates so far, in order. Each is a struct that starts with its rank, a double: the least wins,
 * and of equals the earliest. */
typedef struct tw_shortlist {
    void *best;
    size_t size; /* of one */
    int most, count;
} tw_shortlist;

void tw_offer(tw_shortlist *shortlist, const void *candidate);
/* Fails, with the odometer's refusal, if the list is empty. `keys` are those that were forced. */
tw_status tw_search_status(const tw_odometer *odometer, const tw_shortlist *shortlist, const char *keys);
