/* Checks on the caller's tensors: what they say of themselves, where they lie, and whether they overlap. */
#pragma once
#include "core/device.h"

/* The most elements in a tensor, and bytes from its first to its last. Sums of a few cannot overflow. */
#define TW_MAX_SIZE ((int64_t)1 << 56)

/* The bytes [begin, end) that hold a tensor, counted from its element 0. Both are 0 if it is empty. */
typedef struct tw_span {
    int64_t begin, end;
} tw_span;

/* A tensor that has been checked, less its address. A stride is 0 wherever it cannot matter. */
typedef struct tw_array {
    tw_type type;
    int rank;
    int64_t count, shape[TW_MAX_RANK], strides[TW_MAX_RANK];
    tw_span span;
    tw_scheme scheme; /* if it is quantized: see core/format.h */
} tw_array;

/* Checks just enough for `shape` and `strides` to be read. */
static inline tw_status tw_check_rank(const char *name, const tw_tensor *tensor) {
    if (tensor->rank < 0 || tensor->rank > TW_MAX_RANK)
        return tw_fail(TW_ERR_SHAPE, "%s has rank %d; it must be 0 to %d", name, tensor->rank, TW_MAX_RANK);
    if (tensor->rank > 0 && !tensor->shape)
        return tw_fail(TW_ERR_ARGUMENT, "%s has rank %d, and its shape is NULL", name, tensor->rank);
    return TW_OK;
}

/* Checks the type, the shape and the strides of a tensor that may not be quantized. */
tw_status tw_check_tensor(const char *name, const tw_tensor *tensor, tw_array *array);

/* A quantized tensor as its bytes, whose count lasts in `*size`; any other as it is. */
static inline tw_tensor tw_as_plain(const tw_tensor *tensor, int64_t *size) {
    *size = (int64_t)tensor->size;
    if (!tensor->format) return *tensor;
    return (tw_tensor){
        .data = tensor->data, .type = TW_U8, .rank = 1, .shape = size, .offset = tensor->offset};
}

bool tw_same_shape(const tw_array *x, const tw_array *y);

/* For messages: tw_show_shape(rank, shape).text is "[2, 3]" until the end of the statement. */
typedef struct tw_shape_text {
    char text[TW_MAX_RANK * 22 + 3];
} tw_shape_text;
tw_shape_text tw_show_shape(int rank, const int64_t *shape);

/* The largest power of two, up to 16, that divides `bytes`. */
static inline int tw_alignment(int64_t bytes) { return 1 << __builtin_ctzll((uint64_t)bytes | 16); }

/* Where a tensor lies, in a form that can be compared. */
typedef struct tw_place {
    const void *memory; /* the buffer, where buffers are handles; NULL where all share one address space */
    int64_t position;   /* of element 0 in it, in bytes */
    size_t capacity;    /* of `memory` */
} tw_place;

/* `device` is the one whose memory the tensor is in; NULL for the host. */
static inline tw_status tw_locate(const char *name, const tw_tensor *tensor, tw_device *device,
                                  tw_address *address, tw_place *place) {
    if (tensor->offset < -TW_MAX_SIZE || tensor->offset > TW_MAX_SIZE)
        return tw_fail(TW_ERR_SHAPE, "%s has offset %" PRId64 "; the limit is 2^56 bytes", name,
                       tensor->offset);
    *address = (tw_address){tensor->data, tensor->offset};
    *place = (tw_place){.position = (int64_t)((uintptr_t)tensor->data + (uint64_t)tensor->offset)};
    if (!device || !device->ops->resolve || !tensor->data) return TW_OK;
    const tw_status status = device->ops->resolve(device, address, &place->capacity);
    place->memory = address->buffer;
    place->position = address->offset;
    return status == TW_OK ? TW_OK : tw_fail(status, "%s: %s", name, tw_last_error());
}

/* Checks that there is memory behind a span, as far as can be known. */
static inline tw_status tw_check_memory(const char *name, const tw_tensor *tensor, tw_place place,
                                        tw_span span) {
    if (span.begin == span.end) return TW_OK;
    if (!tensor->data) return tw_fail(TW_ERR_ARGUMENT, "%s is not empty, and its data is NULL", name);
    if (!place.memory) return TW_OK;
    const int64_t begin = place.position + span.begin, end = place.position + span.end;
    if (begin >= 0 && (size_t)end <= place.capacity) return TW_OK;
    return tw_fail(TW_ERR_SHAPE, "%s covers bytes %" PRId64 " to %" PRId64 " of a buffer that has %zu", name,
                   begin, end, place.capacity);
}

/* These are exact. TW_MAYBE is for strides so tangled that the search gave up. */
typedef enum tw_answer { TW_NO, TW_YES, TW_MAYBE } tw_answer;
tw_answer tw_overlaps_itself(const tw_array *array);
/* Element 0 of `y` lies `distance` bytes after that of `x`, and each is aligned to its type. */
tw_answer tw_overlaps(const tw_array *x, const tw_array *y, int64_t distance);
