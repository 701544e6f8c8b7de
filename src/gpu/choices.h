/* How a routine states its choices.
 *
 * A routine's decide() is straight-line code that fills in `made`. The search calls it again and again, and
 * each TW_CHOOSE() takes its options in turn, like an odometer's wheels. A forced field has but one. */
#pragma once
#include "gpu/driver.h"
#include "gpu/job.h"

enum { TW_MOST_CHOICES = 24 };

typedef struct tw_search {
    const tw_chip *chip;
    const tw_job *job; /* swapped if `made` says so */
    tw_blueprint forced, made;
    double seconds; /* the routine's estimate for its own kernel */
    bool is_spare;  /* worth timing, but not a default: defaults are few, so that few kernels are compiled */

    int depth, taken[TW_MOST_CHOICES], options[TW_MOST_CHOICES];
    int passed, most_passed; /* requirements met, by this candidate and by the one that `refusal` is about */
    char refusal[256];
} tw_search;

int tw_next_option(tw_search *search, const int *options, int count);
/* Keeps the reason of the candidate that got furthest, and returns false. */
TW_PRINTF(2) bool tw_refuse(tw_search *search, const char *format, ...);

/* These three set and yield a field of `made`: to its forced value, or else as told. */
#define TW_INFER(search, field, value)                                                                       \
    ((search)->made.field = (search)->forced.field != TW_UNSET ? (search)->forced.field : (int)(value))
#define TW_CHOOSE_FROM(search, field, options, count)                                                        \
    TW_INFER(search, field, tw_next_option(search, options, count))
#define TW_CHOOSE(search, field, ...)                                                                        \
    TW_CHOOSE_FROM(search, field, ((const int[]){__VA_ARGS__}), (int)TW_COUNT(((const int[]){__VA_ARGS__})))

/* Returns false from the caller unless `condition` holds; the rest is the reason, as for printf. A forced
 * field that a routine simply overwrites is refused too. */
#define TW_REQUIRE(search, condition, ...)                                                                   \
    do {                                                                                                     \
        if (!(condition)) return (search)->passed > (search)->most_passed && tw_refuse(search, __VA_ARGS__); \
        (search)->passed++;                                                                                  \
    } while (0)

/* Chooses `split`, once `cluster` is set: enough slices of the `steps` for `tiles` to fill whole waves of
 * `slots` blocks. */
bool tw_choose_split(tw_search *search, int64_t tiles, int64_t steps, int64_t slots);
/* Infers an operand's `vector`, which must divide `widest`. */
bool tw_infer_vector(tw_search *search, int slot, int usual, int widest);
/* Then infers its `loader`: asynchronous where that can serve. `obstacle` is the routine's own reason why it
 * cannot, or NULL. */
bool tw_infer_loader(tw_search *search, int slot, int element_bytes, const char *obstacle);
/* Infers `out_vector`, a power of two up to `most`, once `split` is chosen. */
bool tw_infer_out_vector(tw_search *search, int most);
/* Infers `band` for a wave of `slots` tiles of `rows` by `cols`, so that it reads the least of A and B. */
void tw_infer_band(tw_search *search, int rows, int cols, int64_t slots);

/* The blocks that one processor runs at once, if each thread has about that many registers. */
int tw_resident_blocks(const tw_chip *chip, int threads, int registers, int shared_bytes);
