/* The command check: calls whose right results are known exactly, on each routine of a device. */
#pragma once
#include "array.h"

/* Weights that a format holds exactly: whole numbers from `least` to `most`, times a power of two that
 * changes with each `rows` by `group` block. */
typedef struct exact_format {
    const char *name;
    int least, most, rows, group;
} exact_format;

/* A convolution of two images, whose filters are square and padded by half their side. */
typedef struct conv_layer {
    int64_t channels, filters, height, width, kernel, stride, groups;
} conv_layer;

/* In rows, a and b are [m, n]. In attention they are m queries and n keys of k elements, for `batch` heads
 * that share the keys. With experts, `batch` counts them, and each of m tokens chooses two. */
typedef enum check_kind { PRODUCT_CASE, EXPERTS_CASE, ROWS_CASE, ATTENTION_CASE } check_kind;

typedef struct check_case {
    const char *name;
    tw_type types[3]; /* of a, b and out; TW_NONE for one that is quantized */
    int64_t m, n, k, batch;
    axis_order orders[2];
    const exact_format *formats[2];
    const conv_layer *layer; /* in place of m, n and k */
    tw_conv_pass pass;
    bool is_fused;    /* with a bias, a residual, a scalar and relu */
    const char *keys; /* forced on every routine */
    check_kind kind;
} check_case;

extern const check_case CHECK_CASES[];
extern const size_t CHECK_CASE_COUNT;

/* A case on a device, with its right result. The arguments point into the struct. */
enum { FIRST, SECOND, RESULT, BIAS, RESIDUAL, CHOICES, VALUES, CHECK_ARRAYS };
typedef struct exact_call {
    tw_args args; /* has the device and the first three arrays, in every kind of case */
    tw_rows_args rows;
    tw_attention_args attention;
    array arrays[CHECK_ARRAYS]; /* the result's `host` is what it must be; one that is not in use has none */
    double *values[CHECK_ARRAYS]; /* likewise, in row-major order */
    char formats[2][TW_FORMAT_SIZE];
    tw_input inputs[2];
    tw_convolution conv;
    int64_t stride[2], padding[2];
} exact_call;

/* `p` is to be freed, after a failure too. */
bool make_exact_call(const check_case *c, tw_device *device, exact_call *p);
void free_exact_call(exact_call *p);
tw_status plan_exact_call(exact_call *p, const char *blueprint, tw_plan **plan);
tw_status run_exact_call(const exact_call *p, const tw_plan *plan);
/* The bytes from an array's start to element `index` of its row-major order. */
size_t offset_of_element(const array *x, int64_t index);
int64_t element_count(const array *x);

/* `words` are those after "check". */
bool check_devices(char **words);
