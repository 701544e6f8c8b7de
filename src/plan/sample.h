/* Stand-ins for a call's tensors, on which the tuner checks and times. They have the call's layouts and
 * alignments, and values of their own. */
#pragma once
#include "plan/plan.h"

/* Start from {0}. */
typedef struct tw_sample {
    tw_call *call;
    const tw_span *spans;
    size_t size; /* of all the buffers */
    int copies; /* of every tensor: timing takes them in turn, as a real program would not find them cached */
    void *buffers[TW_MAX_SLOTS];
    void *block;                  /* on the host, for moving data */
    void *expected[TW_MAX_SLOTS]; /* on the host: what each output should hold */
    double typical[TW_MAX_SLOTS]; /* and the usual size of its elements */
    /* For the caller's own code, which may update an output: what each held before a run, the usual size of a
     * change, and whether the first run made any. */
    char *before[TW_MAX_SLOTS];
    double typical_change[TW_MAX_SLOTS];
    bool has_changed;
} tw_sample;

/* Takes at most `memory` bytes of the device's, and leaves enough of them free for the plan's scratch. */
tw_status tw_make_sample(tw_call *call, const tw_plan *plan, size_t memory, tw_sample *sample);
void tw_free_sample(tw_sample *sample);

/* Binds the call's tensors to one copy of the stand-ins. */
void tw_bind_sample(const tw_sample *sample, int copy);
/* These act on copy 0. */
tw_status tw_reset_outputs(const tw_sample *sample);
/* The first call records the outputs. Later ones fail if the outputs differ from that record. */
tw_status tw_check_outputs(tw_sample *sample);
