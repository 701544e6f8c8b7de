/* A call of tw_kernel(), read from the caller's structs and checked. */
#pragma once
#include "core/digest.h"
#include "gpu/launch.h"
#include "plan/call.h"

/* A kernel's parameters, 8 bytes for each buffer and each word, must fit in CUDA's 4 KiB. */
enum { TW_MAX_KERNEL_WORDS = 512 - TW_MAX_INPUTS };
enum { TW_MAX_KERNEL_NAME = 128, TW_MAX_CANDIDATES = 1024 };

typedef struct tw_kernel_call {
    tw_call base; /* its values are the inputs, and then the outputs */
    tw_kernel_args args;
    tw_gpu *gpu; /* which compiles and launches for the device */
    tw_sizes sizes;
    bool has_blocks; /* or else it is only compiled */
    int candidate_count, words;
    char digest[TW_DIGEST_DIGITS + 1]; /* of what its plan depends on, besides its name and values */
    tw_array arrays[TW_MAX_INPUTS]; /* by value. That of a quantized input has a scheme: see core/format.h */
} tw_kernel_call;

/* A candidate, as read: 0 is the one in the call's own fields, and the alternatives follow. */
typedef struct tw_variant {
    tw_launch_shape shape;
    int constant_count;
    tw_value constants[TW_MAX_INPUTS]; /* scalars of any type */
} tw_variant;

tw_status tw_read_kernel_call(const tw_operation *operation, const tw_kernel_args *theirs, tw_sizes sizes,
                              tw_kernel_call *call);
/* Reading checks only what safety needs. A candidate that the device cannot take may still be listed. */
tw_status tw_read_variant(const tw_kernel_call *call, int index, tw_variant *variant);
tw_status tw_check_variant(const tw_kernel_call *call, const tw_variant *variant);

/* The host's compiler makes vectors of a block's threads only if it knows that their elements are neighbours.
 */
static inline bool tw_shows_unit_stride(const tw_kernel_call *call, const tw_array *array) {
    return call->base.device == tw_cpu() && array->rank > 0 && array->strides[array->rank - 1] == 1;
}

/* A scalar is passed as its code, and a tensor as its offset, shape and strides beside its buffer. */
static inline int tw_words_of(const tw_array *array) { return 1 + 2 * array->rank; }
