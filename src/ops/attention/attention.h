/* Attention and its backward pass, whose public struct is tw_attention_args. attention.c reads a call,
 * lower.c checks it and makes its one problem, and sequences.c deals with the lists of i32. */
#pragma once
#include "plan/operation.h"

/* Its values are numbered as the problem's slots are (shared/attention.h). */
typedef struct tw_attention_call {
    tw_call call;
    const char *score, *mask;
    bool is_causal, is_backward, has_scale;
    int64_t scale_bits; /* of an f32 */
} tw_attention_call;

tw_status tw_lower_attention(const tw_call *call, tw_footprint *footprint, tw_problem_sink *sink,
                             void *context);

/* These two are for a call that has been lowered. The second takes the index of a list: see tw_operation. */
tw_status tw_check_sequences(const tw_call *call);
void tw_sample_sequences(const tw_call *call, int index, void *first);
