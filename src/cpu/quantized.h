/* Quantized operands on the CPU. */
#pragma once
#include "core/device.h"
#include "cpu/operand.h"

/* As tw_device_ops.recode. */
tw_status tw_cpu_recode(tw_device *device, const tw_recoding *job, void *from, void *to, void *stream);

tw_code_form tw_form_of(tw_scheme scheme);
tw_reader tw_reader_of(quantized q);

/* Writes some of the stored rows and columns as `type`. */
void tw_decode_block(quantized q, tw_range rows, tw_range cols, tw_type type, tw_rows to);
/* As tw_gather(), for an operand that is quantized: a row of `to` is a stored row. */
void tw_gather_quantized(const tw_bound_operand *source, tw_range rows, tw_range cols, tw_type type,
                         tw_rows to);
