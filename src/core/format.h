/* Quantized tensors: the text that names a format, and the checks on a tensor that has one. */
#pragma once
#include "core/tensor.h"

/* `name` is the tensor's, for messages. */
tw_status tw_parse_format(const char *name, const char *format, tw_scheme *scheme);
/* Whether a scheme can be in order=tiles. */
bool tw_fits_records(tw_scheme s);

/* Checks a tensor that has a format, and its `size`. The array is of TW_U8, so its batch strides and its span
 * count bytes. Its last two strides only say which axis is packed: that one's is 1, and the
 * other's is more. */
tw_status tw_check_quantized(const char *name, const tw_tensor *tensor, tw_array *array);
/* The same, but for `size`. */
tw_status tw_measure_quantized(const char *name, const tw_tensor *tensor, tw_array *array);

/* An operand may be quantized or not. */
static inline tw_status tw_check_operand(const char *name, const tw_tensor *tensor, tw_array *array) {
    return tensor->format ? tw_check_quantized(name, tensor, array) : tw_check_tensor(name, tensor, array);
}

/* Checks that an array's first byte, at `position`, is aligned as its type or its format needs. */
tw_status tw_check_aligned(const char *name, const tw_array *array, int64_t position);
