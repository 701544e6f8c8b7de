/* The host's side of each kernel. */
#pragma once
#include "gpu/choices.h"
#include "gpu/pass.h"

typedef struct tw_routine {
    /* Fills in one candidate and its estimate, or refuses it. `routine` and `swap` are set. An operand with a
     * prologue must be repacked. */
    bool (*decide)(tw_search *search);
    /* Makes the pass, starting with tw_open_pass(). `job` has been through the swap and the detours. */
    void (*configure)(const tw_chip *chip, const tw_job *job, const tw_blueprint *blueprint, tw_pass *pass);
} tw_routine;

/* The pass that repacks an operand or ends a K split. It may transpose `job`. */
void tw_configure_elementwise(const tw_chip *chip, tw_job *job, tw_pass *pass);
