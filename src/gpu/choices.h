/* What a GPU's routines search with (see core/search.h), and the choices that they share. */
#pragma once
#include "core/search.h"
#include "gpu/driver.h"
#include "gpu/job.h"

typedef struct tw_search {
    const tw_chip *chip;
    const tw_job *job;    /* swapped if `made` says so */
    double folding_price; /* of the copies that fold=1 takes: see tw_copy_price() */
    tw_job reshaped;      /* where a routine may keep the job in another shape, for `job` to point to */
    tw_blueprint forced, made;
    double seconds; /* the routine's estimate for its own kernel */
    bool is_spare;  /* defaults keep to a few sound kernels, and this is not one of them */
    double bound;   /* a candidate that takes longer than this would not be listed */
    tw_odometer odometer;
} tw_search;

static inline bool tw_is_power_of_two(int x) { return x > 0 && (x & (x - 1)) == 0; }

/* A choice that is no field of the blueprint. */
static inline int tw_next_option(tw_search *search, const int *options, int count) {
    return options[tw_next_index(&search->odometer, count)];
}

bool tw_check_cluster(tw_search *search, int blocks);
/* Chooses `split`, once `cluster` is set: enough slices of the `steps` for `tiles` to fill whole waves of
 * `slots` blocks. */
bool tw_choose_split(tw_search *search, int64_t tiles, int64_t steps, int64_t slots);
/* Then refuses slices whose loops the driver would cut short. */
bool tw_check_trips(tw_search *search, int64_t steps, int64_t trips_a_step);
/* Infers an operand's `vector`, which must divide `widest`. */
bool tw_infer_vector(tw_search *search, int slot, int usual, int widest);
/* Then infers its `loader`: asynchronous where that can serve. `obstacle` is the routine's own reason why it
 * cannot, or NULL. */
bool tw_infer_loader(tw_search *search, int slot, int element_bytes, const char *obstacle);
/* Infers `out_vector`, a power of two up to `most`, once `split` is chosen. */
bool tw_infer_out_vector(tw_search *search, int most);
/* Infers `band` for a wave of `slots` tiles of `rows` by `cols`, so that it reads the least of A and B. */
void tw_infer_band(tw_search *search, int rows, int cols, int64_t slots);

/* Whether the product's own epilogue waits on memory for an input, such as a residual. */
bool tw_has_large_input(const tw_search *search);
/* The time of work whose arithmetic and traffic overlap: their 3-norm. */
double tw_overlapped(double computing, double memory);

/* The blocks that one processor runs at once, if each thread has about that many registers. */
int tw_resident_blocks(const tw_chip *chip, int threads, int registers, int shared_bytes);
