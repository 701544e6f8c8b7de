/* The host's side of each kernel. */
#pragma once
#include "gpu/detours.h"
#include "gpu/groups.h"
#include "gpu/pass.h"

typedef struct tw_routine {
    /* Fills in one candidate and its estimate, or refuses it. `routine` and `swap` are set. An operand with a
     * prologue must be repacked. */
    bool (*decide)(tw_search *search);
    /* Lists the passes of the blueprint that won, starting from none. It may change `job`. */
    void (*configure)(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint, tw_passes *passes);
    tw_kind kind; /* of the problems that it serves */
} tw_routine;

/* Lists the passes that find a grouped product's routes, which it then reads in place of its integers. */
void tw_list_routing(const tw_chip *chip, tw_job *product, const tw_blueprint *blueprint, tw_passes *passes);

/* Lists any routing and the copies that a blueprint wants before its product, a place for the product, and
 * the sum that ends a split of k or combines a token's results. Returns that place, for tw_open_pass(), with
 * `job` changed to the product's own. */
tw_pass *tw_list_product(const tw_chip *chip, tw_job *job, const tw_blueprint *blueprint, tw_passes *passes);
