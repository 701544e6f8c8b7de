/* A call of tw_kernel(), read from the caller's structs and checked. */
#pragma once
#include "gpu/launch.h"
#include "plan/call.h"

/* A kernel's parameters, 8 bytes for each buffer and each word, must fit in CUDA's 4 KiB. */
enum { TW_MAX_KERNEL_WORDS = 512 - TW_MAX_INPUTS };
enum { TW_MAX_KERNEL_NAME = 128 };

typedef struct tw_kernel_call {
    tw_call base; /* its values are the inputs, and then the outputs */
    tw_kernel_args args;
    tw_gpu *gpu; /* which compiles and launches for the device */
    int words;
    tw_array arrays[TW_MAX_INPUTS]; /* by value. That of a quantized input has a scheme: see core/format.h */
} tw_kernel_call;

/* What may differ between launches that compute the same. */
typedef struct tw_variant {
    tw_launch_shape shape;
    int constant_count;
    tw_value constants[TW_MAX_INPUTS]; /* scalars of any type */
} tw_variant;

tw_status tw_read_kernel_call(const tw_kernel_args *theirs, tw_sizes sizes, tw_kernel_call *call);
tw_status tw_read_variant(const tw_kernel_call *call, tw_sizes sizes, tw_variant *variant);

/* A scalar is passed as its code, and a tensor as its offset, shape and strides beside its buffer. */
static inline int tw_words_of(const tw_array *array) { return 1 + 2 * array->rank; }
