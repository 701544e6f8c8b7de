/* What a candidate costs besides its routine's own kernel. Each counts the choices that have been made so
 * far. */
#pragma once
#include "gpu/choices.h"

/* What it costs to copy a view into `written` bytes, as so many bytes. */
double tw_copy_price(const tw_chip *chip, const tw_job *job, int slot, double written);
/* The time of the copies before the product, and of the sum that ends a split. */
double tw_detour_seconds(const tw_search *search);
/* The time by which a candidate is ranked. One that takes a further kernel must be clearly faster to come
 * first. */
double tw_handicapped(const tw_search *search, double seconds);

/* Whether to give up all candidates that begin with the choices so far, since their kernels take at least
 * `seconds`. That is worked out only for the first of them. */
#define TW_IS_HOPELESS(search, seconds)                                                                      \
    ((search)->odometer.turned <= (search)->odometer.depth &&                                                \
     tw_handicapped(search, (seconds) + tw_detour_seconds(search)) > (search)->bound)
