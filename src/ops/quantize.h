/* What quantizing, dequantizing and importing share: their arguments, and passes over a batch of matrices. */
#pragma once
#include "core/format.h"

/* One of a call's tensors, checked. */
typedef struct tw_held {
    tw_tensor tensor;
    tw_array array;
    tw_address address;
    tw_place place;
} tw_held;

/* Afterwards `device` is not NULL, and `host_memory` is not set for the CPU. */
tw_status tw_read_quantize_args(const tw_quantize_args *theirs, tw_sizes sizes, tw_quantize_args *args);
tw_status tw_hold(const tw_quantize_args *args, const char *name, const tw_tensor *tensor, tw_sizes sizes,
                  tw_held *held);

/* A tensor's matrices, of which the one with `index` starts this many elements (or bytes, if it is quantized)
 * after the first. */
int64_t tw_matrix_count(const tw_array *array);
int64_t tw_matrix_offset(const tw_array *array, int64_t index);

/* The same quantized tensor, with its bytes in planes. It has no address. */
tw_status tw_in_planes(const tw_held *quantized, tw_held *planes);
/* Between two orders of one scheme, in the device's memory. */
tw_status tw_reorder(tw_device *device, void *stream, const tw_held *from, const tw_held *to);
