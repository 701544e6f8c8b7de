/* Turns (a, b, geometry, options), as _products.py passes them, into tw_args, and runs or plans that. */
#include "binding.h"

/* Keyword arguments, borrowed. One that is absent or None is NULL. */
typedef struct options {
    PyObject *out, *out_dtype, *bias, *c, *epilogue, *inputs, *out2, *out2_dtype, *epilogue2, *prologue_a,
        *prologue_b, *precision, *batch_invariant, *device, *blueprint;
} options;

enum { MAX_SPATIAL_AXES = 3 };

typedef struct product {
    tw_args args;
    tw_input inputs[TW_MAX_INPUTS];
    PyObject *named_inputs; /* a list of pairs, owned: `inputs` points into it */
    PyObject *results[2];   /* borrowed from `call` */
    int result_rank;
    int64_t result_shape[TW_MAX_RANK];
    tw_convolution conv;
    int64_t stride[TW_MAX_RANK], dilation[TW_MAX_RANK], output_padding[TW_MAX_RANK], padding[2][TW_MAX_RANK];
    tw_py_call call;
} product;

/* ---- Options ---- */

static bool set_option(options *given, PyObject *key, PyObject *value) {
#define OPTION(name)                                                                                         \
    { #name, offsetof(options, name) }
    static const struct {
        const char *name;
        size_t offset;
    } known[] = {OPTION(out),
                 OPTION(out_dtype),
                 OPTION(bias),
                 OPTION(c),
                 OPTION(epilogue),
                 OPTION(inputs),
                 OPTION(out2),
                 OPTION(out2_dtype),
                 OPTION(epilogue2),
                 OPTION(prologue_a),
                 OPTION(prologue_b),
                 OPTION(precision),
                 OPTION(batch_invariant),
                 OPTION(device),
                 OPTION(blueprint)};
#undef OPTION
    const char *name;
    if (!tw_py_text(key, "a keyword", &name)) return false;
    for (size_t i = 0; i < COUNT(known); i++) {
        if (strcmp(name, known[i].name) != 0) continue;
        *(PyObject **)((char *)given + known[i].offset) = value == Py_None ? NULL : value;
        return true;
    }
    return REFUSE(PyExc_TypeError, "unexpected keyword argument %R", key);
}

static bool read_precision(PyObject *object, tw_precision *precision) {
    static const char *const names[] = {"exact", "tf32", "fast"};
    const char *name;
    if (!tw_py_text(object, "precision", &name)) return false;
    for (*precision = 0; *precision < COUNT(names); ++*precision)
        if (strcmp(name, names[*precision]) == 0) return true;
    return REFUSE(PyExc_ValueError, "precision is %R; it must be 'exact', 'tf32' or 'fast'", object);
}

static bool optional_text(PyObject *object, const char *name, const char **text) {
    return !object || tw_py_text(object, name, text);
}

static bool read_settings(const options *given, tw_args *args) {
    const int invariant = given->batch_invariant ? PyObject_IsTrue(given->batch_invariant) : 0;
    args->batch_invariant = invariant > 0;
    return invariant >= 0 && optional_text(given->epilogue, "epilogue", &args->epilogue) &&
           optional_text(given->epilogue2, "epilogue2", &args->epilogue2) &&
           optional_text(given->prologue_a, "prologue_a", &args->prologue_a) &&
           optional_text(given->prologue_b, "prologue_b", &args->prologue_b) &&
           optional_text(given->blueprint, "blueprint", &args->blueprint) &&
           (!given->precision || read_precision(given->precision, &args->precision));
}

/* ---- Inputs ---- */

static bool add_input(product *p, const char *name, PyObject *value) {
    if (p->args.input_count == TW_MAX_INPUTS)
        return REFUSE(PyExc_ValueError, "there are too many inputs; the limit is %d", TW_MAX_INPUTS);
    tw_input *input = &p->inputs[p->args.input_count++];
    *input = (tw_input){.name = name};
    return tw_py_read_input(&p->call, value, input);
}

static bool read_inputs(product *p, const options *given) {
    p->args.inputs = p->inputs;
    if (given->bias && !add_input(p, "bias", given->bias)) return false;
    if (given->c && !add_input(p, "c", given->c)) return false;
    if (!given->inputs) return true;
    if (!PyDict_Check(given->inputs) && !PyObject_HasAttrString(given->inputs, "items"))
        return REFUSE(PyExc_TypeError, "inputs is a %R; it must map names to arrays and numbers",
                      Py_TYPE(given->inputs));
    if (!(p->named_inputs = PyMapping_Items(given->inputs))) return false;
    for (Py_ssize_t i = 0; i < PyList_Size(p->named_inputs); i++) {
        PyObject *pair = PyList_GetItem(p->named_inputs, i), *value = PyTuple_GetItem(pair, 1);
        const char *name;
        if (!value || !tw_py_text(PyTuple_GetItem(pair, 0), "a name in inputs", &name) ||
            !add_input(p, name, value))
            return false;
    }
    return true;
}

/* ---- Convolutions ---- */

/* An integer, or a sequence of one, stands for every axis. None leaves the default. */
static bool read_axes(PyObject *object, const char *name, int axes, int64_t *values, const int64_t **field) {
    if (object == Py_None) return true;
    int count = 1;
    if (!(PySequence_Check(object) ? tw_py_integers(object, name, &count, values)
                                   : tw_py_integer(object, name, values)))
        return false;
    /* The library explains an operand of the wrong rank. */
    if (count != 1 && count != axes && axes >= 1 && axes <= MAX_SPATIAL_AXES)
        return REFUSE(PyExc_ValueError, "%s is %R; it needs an entry for each of the %d spatial axes", name,
                      object, axes);
    for (int i = count; i < MAX_SPATIAL_AXES; i++) values[i] = count ? values[0] : 0;
    *field = values;
    return true;
}

static bool read_geometry(product *p, PyObject *geometry, const char *const **names) {
    static const char *const operand_names[][3] = {
        {"x", "w", NULL}, {"x", "w", NULL}, {"dy", "w", "x_shape"}, {"x", "dy", "w_shape"}};
    const size_t pass = PyLong_AsSize_t(PyTuple_GetItem(geometry, 0));
    if (PyTuple_Size(geometry) != 9 || pass >= COUNT(operand_names))
        return REFUSE(PyExc_TypeError, "%R is not a convolution's geometry", geometry);
    p->conv = (tw_convolution){.pass = (tw_conv_pass)pass};
    p->args.conv = &p->conv;
    *names = operand_names[pass];
    return true;
}

static bool read_window(product *p, PyObject *geometry, const char *shape_name) {
    PyObject *pass, *stride, *dilation, *before, *after, *same, *output_padding, *groups, *shape;
    if (!PyArg_UnpackTuple(geometry, "geometry", 9, 9, &pass, &stride, &dilation, &before, &after, &same,
                           &output_padding, &groups, &shape))
        return false;
    tw_convolution *conv = &p->conv;
    const int axes = p->args.a->rank - 2;
    conv->same_padding = same == Py_True;
    return read_axes(stride, "stride", axes, p->stride, &conv->stride) &&
           read_axes(dilation, "dilation", axes, p->dilation, &conv->dilation) &&
           read_axes(before, "padding", axes, p->padding[0], &conv->padding) &&
           read_axes(after, "padding", axes, p->padding[1], &conv->padding_after) &&
           read_axes(output_padding, "output_padding", axes, p->output_padding, &conv->output_padding) &&
           tw_py_integer(groups, "groups", &conv->groups) &&
           (conv->groups > 0 || REFUSE(PyExc_ValueError, "groups is %R; it must be at least 1", groups)) &&
           (!shape_name || tw_py_integers(shape, shape_name, &p->result_rank, p->result_shape));
}

/* Strides decide, as in PyTorch, so that a tensor with one channel keeps the layout that it was given. */
static bool is_channels_last(const tw_tensor *x) {
    if (x->rank < 3 || x->strides[1] == 0) return false;
    for (int i = 2; i < x->rank; i++)
        if (x->shape[i] > 1 && llabs(x->strides[i]) < llabs(x->strides[1])) return false;
    return llabs(x->strides[2]) > llabs(x->strides[1]);
}

/* ---- Outputs ---- */

static bool check_result_shape(const product *p, const tw_tensor *out, const char *shape_name) {
    for (int i = 0; i < p->result_rank; i++)
        if (p->result_shape[i] < 0)
            return REFUSE(PyExc_ValueError, "%s has the extent %lld; it must not be negative", shape_name,
                          (long long)p->result_shape[i]);
    return !out ||
           (out->rank == p->result_rank &&
            !memcmp(out->shape, p->result_shape, out->rank * sizeof(int64_t))) ||
           REFUSE(PyExc_ValueError, "out's shape differs from %s; they must be equal", shape_name);
}

/* `type` is for a new array whose type was not named. */
static bool read_output(product *p, int index, PyObject *object, PyObject *dtype, tw_type type) {
    const char *name = index ? "out2" : "out", *dtype_name = index ? "out2_dtype" : "out_dtype";
    if (dtype && !tw_py_type(dtype, dtype_name, &type)) return false;
    const bool channels_last = p->args.conv && p->result_rank >= 3 && is_channels_last(p->args.a);
    const tw_py_array *array =
        object ? tw_py_read_output(&p->call, object, name)
               : tw_py_allocate(&p->call, type, p->result_rank, p->result_shape, channels_last);
    if (!array) return false;
    if (object && dtype && array->tensor.type != type)
        return REFUSE(PyExc_TypeError, "%s has type %s but %s is %s; they must agree", name,
                      tw_type_name(array->tensor.type), dtype_name, tw_type_name(type));
    *(index ? &p->args.out2 : &p->args.out) = &array->tensor;
    p->results[index] = array->object;
    return true;
}

static bool read_outputs(product *p, const options *given, const char *shape_name) {
    const bool second = given->out2 || given->out2_dtype || given->epilogue2;
    const bool allocates = !given->out || (second && !given->out2);
    if (shape_name ? !check_result_shape(p, NULL, shape_name)
                   : allocates && !tw_py_check(tw_result_shape(&p->args, &p->result_rank, p->result_shape)))
        return false;
    return read_output(p, 0, given->out, given->out_dtype, tw_py_result_type(p->args.a, p->args.b)) &&
           (!shape_name || check_result_shape(p, p->args.out, shape_name)) &&
           (!second || read_output(p, 1, given->out2, given->out2_dtype, p->args.out->type));
}

/* ---- The whole call ---- */

static bool read_product(product *p, PyObject *const *arguments, Py_ssize_t count, bool dry) {
    p->args = (tw_args){0};
    p->named_inputs = p->results[0] = p->results[1] = NULL;
    p->result_rank = 0;
    tw_py_begin(&p->call, dry);
    if (!tw_py_count(count, 4)) return false;

    options given = {0};
    PyObject *geometry = arguments[2], *key, *value;
    for (Py_ssize_t at = 0; PyDict_Next(arguments[3], &at, &key, &value);)
        if (!set_option(&given, key, value)) return false;
    const char *const *names = (const char *const[]){"a", "b", NULL};
    if (geometry != Py_None && !read_geometry(p, geometry, &names)) return false;

    const tw_py_array *a = tw_py_read_operand(&p->call, arguments[0], names[0]);
    const tw_py_array *b = a ? tw_py_read_operand(&p->call, arguments[1], names[1]) : NULL;
    if (!b || !tw_py_place(&p->call, given.device)) return false;
    p->args.a = &a->tensor;
    p->args.b = &b->tensor;
    p->args.device = p->call.device;
    p->args.stream = p->call.stream;
    p->args.host_memory = p->call.host_memory;
    if (a->place >= 0 && !dry) p->args.get_scratch = tw_py_get_scratch;
    p->args.scratch_context = &p->call;
    return read_settings(&given, &p->args) && (!p->args.conv || read_window(p, geometry, names[2])) &&
           read_inputs(p, &given) && read_outputs(p, &given, names[2]);
}

static PyObject *end_product(product *p, PyObject *result) {
    Py_XDECREF(p->named_inputs);
    tw_py_end(&p->call);
    return result;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    product p;
    if (!read_product(&p, arguments, count, false)) return end_product(&p, NULL);
    tw_py_release_gil(&p.call);
    if (!tw_py_finish(&p.call, p.args.conv ? tw_conv(&p.args) : tw_matmul(&p.args)))
        return end_product(&p, NULL);
    return end_product(&p,
                       p.results[1] ? PyTuple_Pack(2, p.results[0], p.results[1]) : Py_NewRef(p.results[0]));
}

/* ---- Plans ---- */

static const char plan_capsule[] = "tilewright.plan";

static void destroy_plan(PyObject *capsule) { tw_plan_destroy(PyCapsule_GetPointer(capsule, plan_capsule)); }

/* Returns (plan, scratch size). */
static PyObject *make_plan(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    product p;
    tw_plan *plan = NULL;
    PyObject *capsule = NULL;
    if (!read_product(&p, arguments, count, true)) return end_product(&p, NULL);
    tw_py_release_gil(&p.call);
    if (tw_py_finish(&p.call, tw_plan_create(&p.args, &plan)))
        capsule = PyCapsule_New(plan, plan_capsule, destroy_plan);
    if (!capsule && plan) tw_plan_destroy(plan);
    return end_product(&p,
                       capsule ? Py_BuildValue("Nn", capsule, (Py_ssize_t)tw_plan_scratch_size(plan)) : NULL);
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    int64_t topic;
    if (!tw_py_count(count, 2) || !tw_py_integer(arguments[1], "topic", &topic)) return NULL;
    const tw_plan *plan = PyCapsule_GetPointer(arguments[0], plan_capsule);
    if (!plan) return NULL;
    char *text = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const tw_status status = tw_plan_describe(plan, (tw_topic)topic, &text);
    PyEval_RestoreThread(thread);
    return tw_py_take_text(status, text);
}

/* ---- Tuning ---- */

typedef struct listener {
    tw_py_call *call;
    PyObject *function;
} listener;

static bool report_trial(void *context, const tw_trial *trial) {
    const listener *to = context;
    PyEval_RestoreThread(to->call->thread);
    PyObject *result =
        PyObject_CallFunction(to->function, "iizzddd", trial->tried, trial->count, trial->blueprint,
                              trial->failure, trial->seconds, trial->best_seconds, trial->default_seconds);
    Py_XDECREF(result);
    tw_py_release_gil(to->call);
    return result != NULL;
}

/* Its last argument is (seconds, memory, a function of a trial's fields). */
static PyObject *tune(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    product p;
    listener to = {.call = &p.call};
    tw_tuning tuning = {.progress = report_trial, .context = &to};
    Py_ssize_t memory;
    if (!tw_py_count(count, 5) ||
        !PyArg_ParseTuple(arguments[4], "dnO", &tuning.seconds, &memory, &to.function))
        return NULL;
    tuning.memory = (size_t)memory;
    if (!read_product(&p, arguments, 4, true)) return end_product(&p, NULL);
    tw_py_release_gil(&p.call);
    const bool tuned = tw_py_finish(&p.call, tw_tune(&p.args, &tuning)) && !PyErr_Occurred();
    return end_product(&p, tuned ? Py_NewRef(Py_None) : NULL);
}

PyMethodDef tw_py_product_functions[] = {FASTCALL("run", run),
                                         FASTCALL("plan", make_plan),
                                         FASTCALL("describe", describe),
                                         FASTCALL("tune", tune),
                                         {0}};
