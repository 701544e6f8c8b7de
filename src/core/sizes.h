/* Reading the structs of a caller compiled with an earlier or a later header.
 *
 * A new field must start at or after its struct's old sizeof: the old padding may hold anything. For the same
 * reason, new fields must leave no padding between or after them. */
#pragma once
#include <string.h>

#include "core/base.h"

/* Positions in tw_sizes. */
typedef enum tw_struct {
    TW_SIZE_TENSOR = 1,
    TW_SIZE_INPUT,
    TW_SIZE_CONVOLUTION,
    TW_SIZE_ARGS,
    TW_SIZE_KERNEL_ARGS,
    TW_SIZE_TUNING,
    TW_SIZE_QUANTIZE_ARGS,
    TW_SIZE_ROWS_ARGS,
    TW_SIZE_ATTENTION_ARGS,
    TW_SIZE_ALTERNATIVE
} tw_struct;

/* The caller's sizeof, which is also the stride of its arrays; 0 if its header had no such struct. */
static inline size_t tw_caller_size(tw_sizes sizes, tw_struct which) {
    return sizes && which <= sizes[0] ? sizes[which] : 0;
}

tw_status tw_adopt_resized(const char *name, const void *theirs, size_t their_size, void *ours, size_t size);

/* Copies the caller's struct into ours. Fields that it lacks are zero, and those that we lack must be. */
static inline tw_status tw_adopt(const char *name, const void *theirs, tw_sizes sizes, tw_struct which,
                                 void *ours, size_t size) {
    TW_TRY(tw_require(name, theirs));
    const size_t their_size = tw_caller_size(sizes, which);
    if (their_size != size) return tw_adopt_resized(name, theirs, their_size, ours, size);
    memcpy(ours, theirs, size);
    return TW_OK;
}
