/* The call that a command line describes: a product, or one of the functions of rows. */
#pragma once
#include "options.h"

enum { MAX_SPATIAL_AXES = 3 };
enum { A, B, OUT, OUT2, FIRST_INPUT };

/* The arguments point into the struct. No tensor has `data` until its array is put on the device. */
typedef struct call {
    tw_device *device;
    array arrays[FIRST_INPUT + TW_MAX_INPUTS]; /* one that is not in use has no type and no format */
    tw_input inputs[TW_MAX_INPUTS];
    bool is_product;

    tw_args args;
    tw_convolution conv;
    int64_t stride[MAX_SPATIAL_AXES], dilation[MAX_SPATIAL_AXES], output_padding[MAX_SPATIAL_AXES];
    int64_t padding[2][MAX_SPATIAL_AXES];

    tw_rows_function function;
    tw_rows_args rows;
    int axis;
} call;

/* `c` is to be freed, after a failure too. */
bool read_call(const options *given, int asked, call *c);
void free_call(call *c);

/* The parts of that. Each of the first two finds the device and the inputs read. */
bool read_product(const options *given, int asked, call *c);
bool read_rows(const options *given, int asked, call *c);
/* FILE, TYPE:FILE, FILE.twq[:t], or a type or a format and then :SHAPE[:ORDER]. `order` is left as it is
 * unless one is named. */
bool read_array(const char *word, int asked, array *x, int *order);
/* --shape and --type, where they are given. */
bool read_shape(const char *text, array *out);
bool read_type(const char *option, const char *text, array *out);

/* The commands that take one. */
bool run_call(const options *given, call *c);
bool explain_call(const options *given, call *c);
bool tune_call(const options *given, call *c);
