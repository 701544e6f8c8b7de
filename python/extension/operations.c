/* The public products, which are C functions because a Python one costs more than a small product does; and
 * planning and tuning them. _core.pyi has their types. */
#include "product.h"

enum { MATMUL, CONV, CONV_TRANSPOSE, CONV_BACKWARD_DATA, CONV_BACKWARD_WEIGHT, OPERATIONS };

/* In the order of tw_py_product_functions. */
static const tw_py_operation operations[OPERATIONS] = {
    {.positional = {"a", "b"}},
    {true, TW_CONV_FORWARD, {"x", "w"}},
    {true, TW_CONV_TRANSPOSED, {"x", "w"}},
    {true, TW_CONV_BACKWARD_DATA, {"dy", "w", "x_shape"}},
    {true, TW_CONV_BACKWARD_WEIGHT, {"x", "dy", "w_shape"}},
};

/* ---- Sorting arguments ---- */

static bool set_keyword(tw_py_request *request, int operation, PyObject *key, PyObject *value) {
#define ENTRY(keyword) {#keyword, offsetof(tw_py_request, keyword)},
    static const struct keyword {
        const char *name;
        size_t offset;
    } known[] = {PRODUCT_KEYWORDS(ENTRY) CONV_KEYWORDS(ENTRY)};
#undef ENTRY
    const size_t end = operation == MATMUL           ? offsetof(tw_py_request, stride)
                       : operation != CONV_TRANSPOSE ? offsetof(tw_py_request, output_padding)
                                                     : sizeof *request;
    const char *name;
    if (!tw_py_text(key, "a keyword", &name)) return false;
    for (const struct keyword *at = known; at < known + COUNT(known) && at->offset < end; at++) {
        if (*name != *at->name || strcmp(name, at->name) != 0) continue;
        *(PyObject **)((char *)request + at->offset) = value == Py_None ? NULL : value;
        return true;
    }
    return REFUSE(PyExc_TypeError, "%s() got an unexpected keyword argument %R",
                  tw_py_product_functions[operation].ml_name, key);
}

/* The values of `keywords` follow the `count` positional arguments. */
static bool read_request(tw_py_request *request, int operation, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keywords) {
    *request = (tw_py_request){.operation = &operations[operation], .positional = arguments};
    const int wanted = operations[operation].positional[2] ? 3 : 2;
    if (count != wanted)
        return REFUSE(PyExc_TypeError, "%s() takes %d positional arguments, and was given %zd",
                      tw_py_product_functions[operation].ml_name, wanted, count);
    for (Py_ssize_t i = 0, size = keywords ? PyTuple_Size(keywords) : 0; i < size; i++)
        if (!set_keyword(request, operation, PyTuple_GetItem(keywords, i), arguments[count + i]))
            return false;
    return true;
}

/* The same, where the first argument is one of the public functions. */
static bool read_named_request(tw_py_request *request, PyObject *const *arguments, Py_ssize_t count,
                               PyObject *keywords) {
    if (count < 1) return tw_py_count(count, 1);
    const PyCFunction function = PyCFunction_Check(*arguments) ? PyCFunction_GetFunction(*arguments) : NULL;
    for (int operation = 0; operation < OPERATIONS; operation++)
        if (function == tw_py_product_functions[operation].ml_meth)
            return read_request(request, operation, arguments + 1, count - 1, keywords);
    return REFUSE(PyExc_TypeError, "operation is a %R; it must be a product, such as tw.matmul",
                  Py_TYPE(*arguments));
}

/* ---- Running ---- */

static tw_status multiply(const tw_args *args, void *Py_UNUSED(context)) {
    return args->conv ? tw_conv(args) : tw_matmul(args);
}

#define DEFINE_PRODUCT(name, operation)                                                                      \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,         \
                          PyObject *keywords) {                                                              \
        tw_py_request request;                                                                               \
        if (!read_request(&request, operation, arguments, count, keywords)) return NULL;                     \
        return tw_py_perform(&request, false, multiply, NULL);                                               \
    }

DEFINE_PRODUCT(matmul, MATMUL)
DEFINE_PRODUCT(conv, CONV)
DEFINE_PRODUCT(conv_transpose, CONV_TRANSPOSE)
DEFINE_PRODUCT(conv_backward_data, CONV_BACKWARD_DATA)
DEFINE_PRODUCT(conv_backward_weight, CONV_BACKWARD_WEIGHT)

/* Takes an operation and its arguments. For a framework's own kernels, whose writes autograd has seen. */
static PyObject *fill(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                      PyObject *keywords) {
    tw_py_request request;
    if (!read_named_request(&request, arguments, count, keywords)) return NULL;
    request.is_unannounced = true;
    return tw_py_perform(&request, false, multiply, NULL);
}

/* ---- Plans ---- */

static const char plan_capsule[] = "tilewright.plan";

static tw_status create_plan(const tw_args *args, void *plan) { return tw_plan_create(args, plan); }
static void destroy_plan(PyObject *capsule) { tw_plan_destroy(PyCapsule_GetPointer(capsule, plan_capsule)); }

/* Takes an operation and its arguments, and returns (plan, scratch size). */
static PyObject *plan(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                      PyObject *keywords) {
    tw_py_request request;
    tw_plan *made = NULL;
    if (!read_named_request(&request, arguments, count, keywords)) return NULL;
    PyObject *none = tw_py_perform(&request, true, create_plan, (void *)&made);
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

static tw_status search(const tw_args *args, void *tuning) { return tw_tune(args, tuning); }

/* Takes (seconds, memory, a function of a trial's fields), and then an operation and its arguments. */
static PyObject *tune(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count,
                      PyObject *keywords) {
    tw_py_request request;
    tw_tuning tuning = {.progress = report_trial};
    Py_ssize_t memory;
    PyObject *function;
    if (!read_named_request(&request, arguments + 1, count - 1, keywords) ||
        !PyArg_ParseTuple(*arguments, "dnO", &tuning.seconds, &memory, &function))
        return NULL;
    tuning.memory = (size_t)memory;
    tuning.context = function;
    PyObject *none = tw_py_perform(&request, true, search, &tuning);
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

PyMethodDef tw_py_product_functions[] = {
    PRODUCT(
        matmul, "a, b", "",
        "`epilogue(a @ b)`, with shapes as `numpy.matmul`. The result is of a's kind and on its device.\n\n"
        "out, out_dtype: where the result goes, or the type of a new one.\n"
        "epilogue: an expression over `acc` and the inputs, such as 'gelu(acc + bias) * s'.\n"
        "    By default, `bias` and `c` are added.\n"
        "inputs: the expressions' names, each a number or an array that broadcasts to the result.\n"
        "bias, c: short for the inputs of those names.\n"
        "epilogue2, out2, out2_dtype: any of these asks for a second output, by default 'acc' in the\n"
        "    first one's type. The call then returns both.\n"
        "prologue_a, prologue_b: expressions over `a` or `b` and the inputs, applied before the product.\n"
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
    WITH_KEYWORDS(fill, NULL),
    WITH_KEYWORDS(plan, NULL),
    WITH_KEYWORDS(tune, NULL),
    FASTCALL("describe", describe),
    {0}};
