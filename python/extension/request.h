/* A call of one of the public operations. operations.c sorts its arguments, product.c, rows.c or attention.c
 * acts on them, and request.c has what those share. */
#pragma once
#include "binding.h"

/* In the order of tw_py_operation_functions. */
enum {
    MATMUL,
    CONV,
    CONV_TRANSPOSE,
    CONV_BACKWARD_DATA,
    CONV_BACKWARD_WEIGHT,
    EVALUATE,
    TAKE,
    PUT,
    TOP_K,
    ATTENTION,
    ATTENTION_BACKWARD
};

/* Sets of operations, with a bit for each. */
#define ONLY(operation) (1 << (operation))
enum {
    PRODUCTS = ONLY(EVALUATE) - 1,
    CONVS = PRODUCTS - ONLY(MATMUL),
    ATTENTIONS = ONLY(ATTENTION) | ONLY(ATTENTION_BACKWARD),
    WITH_INPUTS = PRODUCTS | ONLY(EVALUATE) | ATTENTIONS,
    WITH_TWO_OUTPUTS = PRODUCTS | ONLY(EVALUATE) | ONLY(TOP_K) | ONLY(ATTENTION),
    WITH_OUTPUT = WITH_TWO_OUTPUTS | ONLY(TAKE) | ATTENTIONS,
    EVERY_OPERATION = WITH_OUTPUT | ONLY(PUT)
};

/* Each with the operations that take it. */
/* clang-format off */
#define KEYWORDS(X)                                                                                \
    X(out, WITH_OUTPUT) X(out_dtype, WITH_OUTPUT) X(inputs, WITH_INPUTS)                           \
    X(bias, PRODUCTS) X(c, PRODUCTS) X(epilogue, PRODUCTS)                                         \
    X(expression, ONLY(EVALUATE)) X(axis, ONLY(EVALUATE) | ONLY(TOP_K))                            \
    X(table, ONLY(TAKE) | ONLY(PUT)) X(indices, ONLY(TAKE) | ONLY(PUT)) X(rows, ONLY(PUT))         \
    X(x, ONLY(TOP_K)) X(k, ONLY(TOP_K) | ATTENTIONS) X(q, ATTENTIONS) X(v, ATTENTIONS)             \
    X(dy, ONLY(ATTENTION_BACKWARD)) X(y, ONLY(ATTENTION_BACKWARD))                                 \
    X(lse, ONLY(ATTENTION_BACKWARD)) X(return_lse, ONLY(ATTENTION))                                \
    X(causal, ATTENTIONS) X(scale, ATTENTIONS) X(score, ATTENTIONS) X(mask, ATTENTIONS)            \
    X(q_lengths, ATTENTIONS) X(k_lengths, ATTENTIONS) X(pages, ATTENTIONS)                         \
    X(q_starts, ATTENTIONS) X(k_starts, ATTENTIONS)                                                \
    X(out2, WITH_TWO_OUTPUTS) X(out2_dtype, WITH_TWO_OUTPUTS)                                      \
    X(epilogue2, PRODUCTS) X(expression2, ONLY(EVALUATE))                                          \
    X(prologue_a, PRODUCTS) X(prologue_b, PRODUCTS) X(precision, PRODUCTS)                         \
    X(batch_invariant, PRODUCTS | ATTENTIONS)                                                      \
    X(device, EVERY_OPERATION) X(blueprint, EVERY_OPERATION)                                       \
    X(gate, ONLY(MATMUL)) X(choices, ONLY(MATMUL)) X(combine, ONLY(MATMUL))                        \
    X(ends, ONLY(MATMUL)) X(experts, ONLY(MATMUL))                                                 \
    X(stride, CONVS) X(padding, CONVS) X(dilation, CONVS) X(groups, CONVS)                         \
    X(output_padding, ONLY(CONV_TRANSPOSE))
/* clang-format on */

typedef struct tw_py_request tw_py_request;

/* Reads the request's arrays into `call`, and acts. Returns the output or a tuple of them, or None if the
 * call is dry. `status` is set if the library was reached. */
typedef PyObject *tw_py_attempt(const tw_py_request *request, tw_py_call *call, tw_status *status);
tw_py_attempt tw_py_attempt_product, tw_py_attempt_rows, tw_py_attempt_attention;

enum { MOST_POSITIONAL = 6 };

typedef struct tw_py_operation {
    tw_py_attempt *attempt;
    int required; /* how many of the positional arguments */
    const char
        *positional[MOST_POSITIONAL]; /* their names. One that is also a keyword of its own is read as that */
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

static inline bool tw_py_optional_flag(PyObject *object, bool *flag) {
    const int truth = object ? PyObject_IsTrue(object) : 0;
    *flag = truth > 0;
    return truth >= 0;
}

bool tw_py_add_input(tw_py_call *call, const char *name, PyObject *value, tw_input list[TW_MAX_INPUTS],
                     int *count);
/* Adds `bias`, `c` and `inputs` to the list. Their names last as long as the call. */
bool tw_py_read_inputs(const tw_py_request *request, tw_py_call *call, tw_input list[TW_MAX_INPUTS],
                       int *count);

/* What a new output is like, unless the request names its type. */
typedef struct tw_py_result {
    tw_type type;
    int rank;
    int64_t shape[TW_MAX_RANK];
    const int *order; /* as tw_py_allocate() takes it */
} tw_py_result;

/* `out` (`index` is 0) or `out2` (1): the request's own, or if it has none, a new array like `result`. */
const tw_py_array *tw_py_read_output(const tw_py_request *request, tw_py_call *call, int index,
                                     const tw_py_result *result);
/* What an attempt returns. The second may be NULL. */
PyObject *tw_py_outputs(const tw_py_call *call, const tw_py_array *const outputs[2]);

/* As tw_rows_result(), but quick for a call like an earlier one. */
bool tw_py_rows_result(tw_rows_function function, const tw_rows_args *args, int output, tw_py_result *result);
