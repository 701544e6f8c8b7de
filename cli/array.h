/* The command's arrays, and how its functions fail. */
#pragma once
#include <stdio.h>

#include "tilewright.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* A function that returns false has said why, on stderr. */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define FAIL(...) (complain(__VA_ARGS__), false)
#define SUCCEEDS(status) ((status) == TW_OK || FAIL("%s", tw_last_error()))

typedef enum axis_order { ROW_MAJOR, COLUMN_MAJOR, TRANSPOSED, CHANNELS_LAST } axis_order;

/* `tensor` points into the struct, which must therefore stay where it is. */
typedef struct array {
    tw_tensor tensor; /* its `data` is on the device */
    int64_t shape[TW_MAX_RANK], strides[TW_MAX_RANK];
    char format[TW_FORMAT_SIZE]; /* if it is quantized */
    size_t size;                 /* in bytes */
    void *host;                  /* owned; NULL if the array has no values */
} array;

/* Completes an array whose type, rank and shape are set. `name` is for the message if it is too large. */
bool lay_out(array *x, axis_order order, const char *name);
/* Likewise for one whose format, rank, shape and `transposed` are set. */
bool lay_out_quantized(array *x, const char *name);
bool allocate_host(array *x, const char *name);
/* TW_NONE if the first `length` characters name no type. */
tw_type type_named(const char *name, size_t length);
