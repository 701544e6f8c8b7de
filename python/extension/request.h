/* A call of one of the public operations. operations.c sorts its arguments, product.c or rows.c acts on them,
 * and request.c has what those two share. */
#pragma once
#include "binding.h"

/* In the order of tw_py_operation_functions. */
enum { MATMUL, CONV, CONV_TRANSPOSE, CONV_BACKWARD_DATA, CONV_BACKWARD_WEIGHT, EVALUATE, TAKE, PUT, TOP_K };

/* Sets of operations, with a bit for each. */
#define ONLY(operation) (1 << (operation))
enum {
    PRODUCTS = ONLY(EVALUATE) - 1,
    CONVS = PRODUCTS - ONLY(MATMUL),
    WITH_TWO_OUTPUTS = PRODUCTS | ONLY(EVALUATE) | ONLY(TOP_K),
    WITH_OUTPUT = WITH_TWO_OUTPUTS | ONLY(TAKE),
    EVERY_OPERATION = WITH_OUTPUT | ONLY(PUT)
};

/* Each with the operations that take it. */
/* clang-format off */
#define KEYWORDS(X)                                                                                \
    X(out, WITH_OUTPUT) X(out_dtype, WITH_OUTPUT) X(inputs, PRODUCTS | ONLY(EVALUATE))             \
    X(bias, PRODUCTS) X(c, PRODUCTS) X(epilogue, PRODUCTS)                                         \
    X(expression, ONLY(EVALUATE)) X(axis, ONLY(EVALUATE) | ONLY(TOP_K))                            \
    X(table, ONLY(TAKE) | ONLY(PUT)) X(indices, ONLY(TAKE) | ONLY(PUT)) X(rows, ONLY(PUT))         \
    X(x, ONLY(TOP_K)) X(k, ONLY(TOP_K))                                                            \
    X(out2, WITH_TWO_OUTPUTS) X(out2_dtype, WITH_TWO_OUTPUTS)                                      \
    X(epilogue2, PRODUCTS) X(expression2, ONLY(EVALUATE))                                          \
    X(prologue_a, PRODUCTS) X(prologue_b, PRODUCTS) X(precision, PRODUCTS)                         \
    X(batch_invariant, PRODUCTS) X(device, EVERY_OPERATION) X(blueprint, EVERY_OPERATION)          \
    X(gate, ONLY(MATMUL)) X(choices, ONLY(MATMUL)) X(combine, ONLY(MATMUL))                        \
    X(ends, ONLY(MATMUL)) X(experts, ONLY(MATMUL))                                                 \
    X(stride, CONVS) X(padding, CONVS) X(dilation, CONVS) X(groups, CONVS)                         \
    X(output_padding, ONLY(CONV_TRANSPOSE))
/* clang-format on */

typedef struct tw_py_request tw_py_request;

/* Reads the request's arrays into `call`, and acts. Returns the output or the pair of them, or None if the
 * call is dry. `status` is set if the library was reached. */
typedef PyObject *tw_py_attempt(const tw_py_request *request, tw_py_call *call, tw_status *status);
tw_py_attempt tw_py_attempt_product, tw_py_attempt_rows;

typedef struct tw_py_operation {
    tw_py_attempt *attempt;
    int required;              /* how many of the positional arguments */
    const char *positional[3]; /* their names. One that is also a keyword of its own is read as that */
    bool is_conv;
    tw_conv_pass pass;
    tw_rows_function function;
} tw_py_operation;

/* All is borrowed. A keyword that is absent or None is NULL. */
struct tw_py_request {
    const tw_py_operation *operation;
    PyObject *const *positional;
    bool is_unannounced; /* the outputs' framework is not told of the write */
    /* With either of these the call is dry: it is planned or tuned, and not run. */
    tw_plan **plan;
    const tw_tuning *tuning;
#define FIELD(keyword, operations) PyObject *keyword;
    KEYWORDS(FIELD)
#undef FIELD
};

PyObject *tw_py_perform(const tw_py_request *request);

static inline bool tw_py_optional_text(PyObject *object, const char *name, const char **text) {
    return !object || tw_py_text(object, name, text);
}

/* Adds `bias`, `c` and `inputs` to the list. Their names last as long as the call. */
bool tw_py_read_inputs(const tw_py_request *request, tw_py_call *call, tw_input list[TW_MAX_INPUTS],
                       int *count);

/* What a new output is like, unless the request names its type. */
typedef struct tw_py_result {
    tw_type type;
    int rank;
    int64_t shape[TW_MAX_RANK];
    bool channels_last;
} tw_py_result;

/* `out` (`index` is 0) or `out2` (1): the request's own, or if it has none, a new array like `result`. */
const tw_py_array *tw_py_read_output(const tw_py_request *request, tw_py_call *call, int index,
                                     const tw_py_result *result);
/* What an attempt returns. The second may be NULL. */
PyObject *tw_py_outputs(const tw_py_call *call, const tw_py_array *const outputs[2]);

/* As tw_rows_result(), but quick for a call like an earlier one. */
bool tw_py_rows_result(tw_rows_function function, const tw_rows_args *args, int output, tw_py_result *result);
