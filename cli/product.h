/* The product that a command line describes. */
#pragma once
#include "options.h"

enum { MAX_SPATIAL_AXES = 3 };
enum { A, B, OUT, FIRST_INPUT };

/* `args` points into the struct. No tensor has `data` until its array is put on the device. */
typedef struct product {
    tw_args args;
    array arrays[FIRST_INPUT + TW_MAX_INPUTS]; /* one that is not in use has no type */
    tw_input inputs[TW_MAX_INPUTS];
    tw_convolution conv;
    int64_t stride[MAX_SPATIAL_AXES], dilation[MAX_SPATIAL_AXES], output_padding[MAX_SPATIAL_AXES];
    int64_t padding[2][MAX_SPATIAL_AXES];
} product;

/* `p` is to be freed, after a failure too. */
bool read_product(const options *given, int asked, product *p);
void free_product(product *p);

/* The commands that take one. */
bool run_product(const options *given, product *p);
bool explain_product(const options *given, product *p);
bool tune_product(const options *given, product *p);
