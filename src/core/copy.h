/* Copies of host tensors on a device, for calls with `host_memory`. A tensor's whole span is copied, so that
 * the copy has its strides and its alignment. */
#pragma once
#include "core/tensor.h"

tw_status tw_check_may_copy(tw_device *device, void *stream);
/* `*buffer` is the caller's to release, even after a failure. */
tw_status tw_copy_in(tw_device *device, void *stream, const tw_tensor *tensor, tw_span span, void **buffer,
                     tw_address *copy);
/* What lies between the tensor's elements may be another output's or another thread's, and is not written. */
tw_status tw_copy_out(tw_device *device, void *stream, const tw_tensor *tensor, tw_address copy);
