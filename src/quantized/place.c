/* tw_place_weights(): from host memory to where, and how, a device reads them fastest. */
#include <string.h>

#include "core/format.h"
#include "quantized/quantize.h"

/* Rebinds `held` to a new buffer, which is the caller's to release even after a failure. */
static tw_status allocate(tw_device *device, void *stream, tw_held *held) {
    const tw_span span = held->array.span;
    held->value.binding.address.offset = -span.begin;
    return tw_allocate(device, stream, (size_t)(span.end - span.begin), &held->value.binding.address.buffer);
}

static tw_status upload(tw_device *device, void *stream, tw_held *held) {
    const tw_tensor *host = &held->value.tensor;
    const tw_span span = held->array.span;
    TW_TRY(allocate(device, stream, held));
    if (span.begin == span.end) return TW_OK;
    return tw_upload(device, stream, held->value.binding.address.buffer, 0,
                     (const char *)host->data + host->offset + span.begin, (size_t)(span.end - span.begin));
}

tw_status(tw_place_weights)(tw_device *device, void *stream, tw_tensor *weights, char format[TW_FORMAT_SIZE],
                            tw_sizes sizes) {
    if (!device) device = tw_cpu();
    tw_held from;
    TW_TRY(tw_hold("weights", weights, sizes, NULL, &from));
    tw_held to = from;
    char fastest[TW_FORMAT_SIZE];
    if (weights->format) {
        TW_TRY(tw_require("format", format));
        TW_TRY(tw_fastest_format(device, weights->format, fastest));
        to.value.tensor.format = fastest;
        TW_TRY(tw_measure_quantized("weights", &to.value.tensor, &to.array));
    }
    const bool uploads = device != tw_cpu(), reorders = to.array.scheme.order != from.array.scheme.order;
    tw_address *source = &from.value.binding.address, *target = &to.value.binding.address;

    /* What lasts is allocated first, so that what is released leaves no hole below it. */
    tw_status status = reorders  ? allocate(device, stream, &to)
                       : uploads ? upload(device, stream, &to)
                                 : TW_OK;
    if (status == TW_OK && reorders) {
        if (uploads) status = upload(device, stream, &from);
        if (status == TW_OK) status = tw_reorder(device, stream, &from, &to);
        if (uploads) tw_release(device, stream, source->buffer);
    }
    if (status != TW_OK) {
        tw_release(device, stream, target->buffer);
        return status;
    }
    if (uploads || reorders) weights->data = target->buffer, weights->offset = target->offset;
    if (weights->format)
        weights->format = memcpy(format, fastest, strlen(fastest) + 1),
        weights->size = (size_t)to.array.span.end;
    return TW_OK;
}
