/* The public operations, which are C functions because a Python one costs more than a small product does; and
 * planning and tuning them. _core.pyi has their types. */
#include "request.h"

static const tw_py_operation operations[] = {
    [MATMUL] = {tw_py_attempt_product, 2, {"a", "b"}},
    [CONV] = {tw_py_attempt_product, 2, {"x", "w"}, true, TW_CONV_FORWARD},
    [CONV_TRANSPOSE] = {tw_py_attempt_product, 2, {"x", "w"}, true, TW_CONV_TRANSPOSED},
    [CONV_BACKWARD_DATA] = {tw_py_attempt_product, 3, {"dy", "w", "x_shape"}, true, TW_CONV_BACKWARD_DATA},
    [CONV_BACKWARD_WEIGHT] =
        {tw_py_attempt_product, 3, {"x", "dy", "w_shape"}, true, TW_CONV_BACKWARD_WEIGHT},
    [EVALUATE] = {tw_py_attempt_rows, 1, {"expression", "inputs"}, .function = TW_EVALUATE},
    [TAKE] = {tw_py_attempt_rows, 2, {"table", "indices"}, .function = TW_TAKE},
    [PUT] = {tw_py_attempt_rows, 3, {"table", "indices", "rows"}, .function = TW_PUT},
    [TOP_K] = {tw_py_attempt_rows, 2, {"x", "k", "axis"}, .function = TW_TOP_K},
    [ATTENTION] = {tw_py_attempt_attention, 3, {"q", "k", "v"}},
    [ATTENTION_BACKWARD] = {tw_py_attempt_attention, 6, {"dy", "q", "k", "v", "y", "lse"}},
};

/* ---- Sorting arguments ---- */

static const char *name_of(int operation) { return tw_py_operation_functions[operation].ml_name; }

/* NULL if the operation has no such keyword. */
static PyObject **field_of(tw_py_request *request, int operation, const char *name) {
#define FIND(keyword, takers)                                                                                \
    if (ONLY(operation) & (takers) && *name == *#keyword && strcmp(name, #keyword) == 0)                     \
        return &request->keyword;
    KEYWORDS(FIND)
#undef FIND
    return NULL;
}

static bool set_keyword(tw_py_request *request, int operation, PyObject *key, PyObject *value) {
    const char *name;
    if (!tw_py_text(key, "a keyword", &name)) return false;
    PyObject **field = field_of(request, operation, name);
    if (!field)
        return REFUSE(PyExc_TypeError, "%s() got an unexpected keyword argument %R", name_of(operation), key);
    if (*field)
        return REFUSE(PyExc_TypeError, "%s() got multiple values for argument %R", name_of(operation), key);
    *field = value == Py_None ? NULL : value;
    return true;
}

/* The values of `keywords` follow the `count` positional arguments. */
static bool read_request(tw_py_request *request, int operation, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keywords) {
    const tw_py_operation *called = &operations[operation];
    *request = (tw_py_request){.operation = called, .positional = arguments};
    int most = called->required;
    while (most < MOST_POSITIONAL && called->positional[most]) most++;
    const bool are_keywords = !(ONLY(operation) & PRODUCTS);
    if (are_keywords ? count > most : count != most)
        return REFUSE(PyExc_TypeError, "%s() takes %d positional arguments, and was given %zd",
                      name_of(operation), most, count);
    for (int i = 0; are_keywords && i < count; i++)
        if (i < called->required || arguments[i] != Py_None)
            *field_of(request, operation, called->positional[i]) = arguments[i];
    for (Py_ssize_t i = 0, size = keywords ? PyTuple_Size(keywords) : 0; i < size; i++)
        if (!set_keyword(request, operation, PyTuple_GetItem(keywords, i), arguments[count + i]))
            return false;
    for (Py_ssize_t i = count; i < called->required; i++)
        if (!*field_of(request, operation, called->positional[i]))
            return REFUSE(PyExc_TypeError, "%s() lacks its argument '%s'", name_of(operation),
                          called->positional[i]);
    return true;
}

/* The same, where the first argument is one of the public functions. */
static bool read_named_request(tw_py_request *request, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords) {
    if (count < 1) return tw_py_count(count, 1);
    const PyCFunction function = PyCFunction_Check(*arguments) ? PyCFunction_GetFunction(*arguments) : NULL;
    for (int operation = 0; operation < (int)COUNT(operations); operation++)
        if (function == tw_py_operation_functions[operation].ml_meth)
            return read_request(request, operation, arguments + 1, count - 1, keywords);
    return REFUSE(PyExc_TypeError, "operation is a %R; it must be one such as tw.matmul or tw.evaluate",
                  Py_TYPE(*arguments));
}

/* ---- Running ---- */

#define DEFINE_OPERATION(name, operation)                                                                    \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,         \
                          PyObject *keywords) {                                                              \
        tw_py_request request;                                                                               \
        if (!read_request(&request, operation, arguments, count, keywords)) return NULL;                     \
        return tw_py_perform(&request);                                                                      \
    }

DEFINE_OPERATION(matmul, MATMUL)
DEFINE_OPERATION(conv, CONV)
DEFINE_OPERATION(conv_transpose, CONV_TRANSPOSE)
DEFINE_OPERATION(conv_backward_data, CONV_BACKWARD_DATA)
DEFINE_OPERATION(conv_backward_weight, CONV_BACKWARD_WEIGHT)
DEFINE_OPERATION(evaluate, EVALUATE)
DEFINE_OPERATION(take, TAKE)
DEFINE_OPERATION(put, PUT)
DEFINE_OPERATION(top_k, TOP_K)
DEFINE_OPERATION(attention, ATTENTION)
DEFINE_OPERATION(attention_backward, ATTENTION_BACKWARD)

/* Takes an operation and its arguments. For a framework's own kernels, whose writes autograd has seen. */
static PyObject *fill(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                      PyObject *keywords) {
    tw_py_request request;
    if (!read_named_request(&request, arguments, count, keywords)) return NULL;
    request.is_unannounced = true;
    return tw_py_perform(&request);
}

/* ---- Plans ---- */

static const char plan_capsule[] = "tilewright.plan";

static void destroy_plan(PyObject *capsule) { tw_plan_destroy(PyCapsule_GetPointer(capsule, plan_capsule)); }

/* Takes an operation and its arguments, and returns (plan, scratch size). */
static PyObject *plan(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                      PyObject *keywords) {
    tw_py_request request;
    tw_plan *made = NULL;
    if (!read_named_request(&request, arguments, count, keywords)) return NULL;
    request.plan = &made;
    PyObject *none = tw_py_perform(&request);
    PyObject *capsule = none ? PyCapsule_New(made, plan_capsule, destroy_plan) : NULL;
    Py_XDECREF(none);
    if (capsule) return Py_BuildValue("Nn", capsule, (Py_ssize_t)tw_plan_scratch_size(made));
    tw_plan_destroy(made);
    return NULL;
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    int64_t topic;
    if (!tw_py_count(count, 2) || !tw_py_integer(arguments[1], "topic", &topic)) return NULL;
    const tw_plan *made = PyCapsule_GetPointer(arguments[0], plan_capsule);
    if (!made) return NULL;
    char *text = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const tw_status status = tw_plan_describe(made, (tw_topic)topic, &text);
    PyEval_RestoreThread(thread);
    return tw_py_take_text(status, text);
}

/* ---- Tuning ---- */

static bool report_trial(void *function, const tw_trial *trial) {
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result =
        PyObject_CallFunction(function, "iizzddd", trial->tried, trial->count, trial->blueprint,
                              trial->failure, trial->seconds, trial->best_seconds, trial->default_seconds);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return result != NULL;
}

bool tw_py_read_tuning(PyObject *object, tw_tuning *tuning) {
    Py_ssize_t memory;
    PyObject *function;
    if (!PyArg_ParseTuple(object, "dnO", &tuning->seconds, &memory, &function)) return false;
    tuning->memory = (size_t)memory, tuning->progress = report_trial, tuning->context = function;
    return true;
}

/* Takes what tw_py_read_tuning() does, and then an operation and its arguments. */
static PyObject *tune(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                      PyObject *keywords) {
    tw_py_request request;
    tw_tuning tuning = {0};
    if (!read_named_request(&request, arguments + 1, count - 1, keywords) ||
        !tw_py_read_tuning(*arguments, &tuning))
        return NULL;
    request.tuning = &tuning;
    PyObject *none = tw_py_perform(&request);
    if (PyErr_Occurred()) Py_CLEAR(none); /* the function's */
    return none;
}

/* ---- What help() shows. Python reads a signature from the lines before "--". ---- */

#define WITH_KEYWORDS(name, text)                                                                            \
    { #name, (PyCFunction)(void (*)(void))(name), METH_FASTCALL | METH_KEYWORDS, text }
#define WINDOW "stride=1, padding=0, dilation=1, groups=1, "
#define PRODUCT(name, positional, own_keywords, text)                                                        \
    WITH_KEYWORDS(name, #name                                                                                \
                  "(" positional ", /, *, " own_keywords                                                     \
                  "out=None, out_dtype=None, bias=None, c=None, epilogue=None, inputs=None, "                \
                  "out2=None, out2_dtype=None, epilogue2=None, prologue_a=None, prologue_b=None, "           \
                  "precision='exact', batch_invariant=False, device=None, blueprint=None)\n--\n\n" text)
#define ATTENDING                                                                                            \
    "causal=False, scale=None, score=None, mask=None, inputs=None, q_lengths=None, k_lengths=None, q_starts=None, k_starts=None, pages=None, batch_invariant=False, out=None, out_dtype=None, device=None, blueprint=None"

PyMethodDef tw_py_operation_functions[] = {
    PRODUCT(
        matmul, "a, b", "gate=None, choices=None, combine=False, ends=None, experts=None, ",
        "`epilogue(a @ b)`, with shapes as `numpy.matmul`. The result is of a's kind and on its device.\n\n"
        "out, out_dtype: where the result goes, or the type of a new one.\n"
        "epilogue: an expression over `acc` and the inputs, such as 'gelu(acc + bias) * s'.\n"
        "    By default, `bias` and `c` are added.\n"
        "inputs: the expressions' names, each a number or an array that broadcasts to the result.\n"
        "bias, c: short for the inputs of those names.\n"
        "epilogue2, out2, out2_dtype: any of these asks for a second output, by default 'acc' in the\n"
        "    first one's type. The call then returns both.\n"
        "prologue_a, prologue_b: expressions over `a` or `b` and the inputs, applied before the product.\n"
        "gate: a second operand like b. The epilogue reads its sums, as in 'silu(gate) * acc'.\n"
        "choices: [tokens, top], the experts of b [experts, k, n] that a [tokens, top or 1, k] goes to.\n"
        "combine: adds up each token's results.\n"
        "ends: [experts], where each expert's rows of a [rows, k] end.\n"
        "experts: their number. It asks for their weights' gradient, with b as the result's.\n"
        "precision: 'exact', 'split', 'tf32' or 'fast'.\n"
        "batch_invariant: makes a row's bits independent of how many other rows come with it.\n"
        "device: where host arrays are copied to be multiplied, such as 'opencl'.\n"
        "blueprint: 'key=value ...', to force how the product is computed."),
    PRODUCT(
        conv, "x, w", WINDOW,
        "Convolves x [n, c_in, ...] with w [c_out, c_in / groups, ...], over 1 to 3 spatial axes.\n\n"
        "`padding` is 'same', 'valid', an integer, or for each axis an integer or a pair (before, after).\n"
        "The result is channels-last if x is. The other keywords are `matmul`'s, but there are no\n"
        "prologues, and a 1-D input runs along the output's channels."),
    PRODUCT(conv_transpose, "x, w", WINDOW "output_padding=0, ",
            "The transposed convolution of x [n, c_in, ...] with w [c_in, c_out / groups, ...]."),
    PRODUCT(conv_backward_data, "dy, w, x_shape", WINDOW,
            "The gradient of `conv(x, w, ...)` with respect to x, in dy's layout."),
    PRODUCT(conv_backward_weight, "x, dy, w_shape", WINDOW,
            "The gradient of `conv(x, w, ...)` with respect to w, in x's layout."),
    WITH_KEYWORDS(
        evaluate,
        "evaluate(expression, inputs=None, *, axis=-1, out=None, out_dtype=None, expression2=None, "
        "out2=None, out2_dtype=None, device=None, blueprint=None)\n--\n\n"
        "An expression over the inputs, such as 'x * rsqrt(mean(x * x) + eps) * w'.\n\n"
        "inputs: its names, each a number or an array. They broadcast, and the result is of the first\n"
        "    array's kind and on its device.\n"
        "axis: along which sum, mean, amax, amin, argmax and argmin run. A result that no longer\n"
        "    varies along it loses it.\n"
        "expression2: of a second output, which sees the first's named parts. The call then returns both.\n"
        "The other keywords are `matmul`'s."),
    WITH_KEYWORDS(take,
                  "take(table, indices, *, out=None, out_dtype=None, device=None, blueprint=None)\n--\n\n"
                  "`table[indices]`, where the table may be quantized. An index of -1 gives zeros."),
    WITH_KEYWORDS(put, "put(table, indices, rows, *, device=None, blueprint=None)\n--\n\n"
                       "`table[indices] = rows`, and returns the table.\n\n"
                       "Of equal indices the last wins, and -1 writes nothing."),
    WITH_KEYWORDS(
        top_k, "top_k(x, k, axis=-1, *, out=None, out_dtype=None, out2=None, out2_dtype=None, device=None, "
               "blueprint=None)\n--\n\n"
               "The k largest values along the axis, largest first, and their indices. k is at most 64.\n\n"
               "Of equal values the first comes first, and a NaN is the largest."),
    WITH_KEYWORDS(
        attention,
        "attention(q, k, v, *, " ATTENDING ", return_lse=False, out2=None, out2_dtype=None)\n--\n\n"
        "`softmax(scale * q @ k.mT) @ v`, for q [batch, heads, queries, d] and k, v [batch, kv_heads, keys, d].\n\n"
        "The result is of q's kind, and has its axes in the same order in memory.\n"
        "causal: the mask 'col <= row', where the last query's row is the last key's col.\n"
        "scale: by default 1 / sqrt(d).\n"
        "score: an expression that replaces the scaled score, `acc`. It sees row, col, head and batch.\n"
        "mask: such an expression, or a boolean array; true where a query sees a key.\n"
        "inputs: the expressions' names: numbers, or arrays that broadcast to [batch, heads, queries, keys].\n"
        "q_lengths, k_lengths: i32 [batch]. Nothing past a length counts, and the result is 0 there.\n"
        "q_starts, k_starts: i32 [batch + 1]. That side's sequences are packed, with no batch axis.\n"
        "pages: i32 [batch, n]. k and v are then pools [pages, kv_heads, page size, d].\n"
        "return_lse, out2: either asks for the logarithm of each query's sum of exponentials, in f32.\n"
        "    The call then returns both.\n"
        "batch_invariant: makes a query's bits independent of the other queries and of the capacity.\n"
        "The other keywords are `matmul`'s."),
    WITH_KEYWORDS(
        attention_backward,
        "attention_backward(dy, q, k, v, y, lse, *, " ATTENDING ")\n--\n\n"
        "The gradients (dq, dk, dv) of `y, lse = attention(q, k, v, return_lse=True)`, with the same options.\n\n"
        "Each is laid out as its tensor is, and has q's type unless `out_dtype` names another.\n"
        "`out` is a tuple of three, each an array or None. Pages are refused."),
    WITH_KEYWORDS(fill, NULL),
    WITH_KEYWORDS(plan, NULL),
    WITH_KEYWORDS(tune, NULL),
    FASTCALL("describe", describe),
    {0}};
