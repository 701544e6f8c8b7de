/* Turns a request into tw_args, with new arrays for the outputs that it lacks. */
#include "product.h"

enum { MAX_SPATIAL_AXES = 3 };

typedef struct product {
    tw_args args;
    tw_input inputs[TW_MAX_INPUTS];
    PyObject *named_inputs; /* a list of pairs, owned: `inputs` points into it */
    PyObject *results[2];   /* borrowed from `call` */
    int result_rank;
    int64_t result_shape[TW_MAX_RANK];
    tw_convolution conv;
    int64_t stride[TW_MAX_RANK], dilation[TW_MAX_RANK], output_padding[TW_MAX_RANK];
    int64_t before[TW_MAX_RANK], after[TW_MAX_RANK]; /* the padding */
    tw_py_call call;
} product;

/* ---- Settings ---- */

static bool read_precision(PyObject *object, tw_precision *precision) {
    static const char *const names[] = {"exact", "tf32", "fast", "split"};
    const char *name;
    if (!tw_py_text(object, "precision", &name)) return false;
    for (*precision = 0; *precision < COUNT(names); ++*precision)
        if (strcmp(name, names[*precision]) == 0) return true;
    return REFUSE(PyExc_ValueError, "precision is %R; it must be 'exact', 'split', 'tf32' or 'fast'", object);
}

static bool optional_text(PyObject *object, const char *name, const char **text) {
    return !object || tw_py_text(object, name, text);
}

static bool read_settings(const tw_py_request *given, tw_args *args) {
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

static bool read_inputs(product *p, const tw_py_request *given) {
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

static bool read_one_or_more(PyObject *object, const char *name, int *count, int64_t values[TW_MAX_RANK]) {
    *count = 1;
    return PySequence_Check(object) ? tw_py_integers(object, name, count, values)
                                    : tw_py_integer(object, name, values);
}

/* One value stands for every axis. The library explains an operand of the wrong rank. */
static bool spread(const product *p, PyObject *object, const char *name, Py_ssize_t count, int64_t *values) {
    const int axes = p->args.a->rank - 2;
    if (count != 1 && count != axes && axes >= 1 && axes <= MAX_SPATIAL_AXES)
        return REFUSE(PyExc_ValueError, "%s is %R; it needs an entry for each of the %d spatial axes", name,
                      object, axes);
    for (Py_ssize_t i = count; i < MAX_SPATIAL_AXES; i++) values[i] = count ? values[0] : 0;
    return true;
}

static bool read_axes(product *p, PyObject *object, const char *name, int64_t *values,
                      const int64_t **field) {
    int count;
    if (!object) return true;
    *field = values;
    return read_one_or_more(object, name, &count, values) && spread(p, object, name, count, values);
}

static bool read_sides(product *p, PyObject *padding, int axis) {
    int count;
    int64_t sides[TW_MAX_RANK];
    PyObject *entry = PySequence_GetItem(padding, axis);
    const bool ok = entry && read_one_or_more(entry, "padding", &count, sides) &&
                    (count == 2 || !PySequence_Check(entry) ||
                     REFUSE(PyExc_ValueError,
                            "padding is %R; each axis takes an integer or a pair (before, after)", padding));
    Py_XDECREF(entry);
    if (ok) p->before[axis] = sides[0], p->after[axis] = sides[count - 1];
    return ok;
}

static bool read_padding(product *p, PyObject *padding) {
    if (!padding || !PySequence_Check(padding))
        return read_axes(p, padding, "padding", p->before, &p->conv.padding);
    if (PyUnicode_Check(padding)) {
        p->conv.same_padding = PyUnicode_CompareWithASCIIString(padding, "same") == 0;
        return p->conv.same_padding || PyUnicode_CompareWithASCIIString(padding, "valid") == 0 ||
               REFUSE(PyExc_ValueError, "padding is %R; it must be 'same', 'valid' or numbers", padding);
    }
    const Py_ssize_t count = PySequence_Size(padding);
    for (int axis = 0; axis < count && axis < MAX_SPATIAL_AXES; axis++)
        if (!read_sides(p, padding, axis)) return false;
    p->conv.padding = p->before;
    p->conv.padding_after = p->after;
    return count >= 0 && spread(p, padding, "padding", count, p->before) &&
           spread(p, padding, "padding", count, p->after);
}

static bool read_window(product *p, const tw_py_request *given) {
    tw_convolution *conv = &p->conv;
    *conv = (tw_convolution){.pass = given->operation->pass, .groups = 1};
    p->args.conv = conv;
    return read_axes(p, given->stride, "stride", p->stride, &conv->stride) &&
           read_axes(p, given->dilation, "dilation", p->dilation, &conv->dilation) &&
           read_axes(p, given->output_padding, "output_padding", p->output_padding, &conv->output_padding) &&
           read_padding(p, given->padding) &&
           (!given->groups || tw_py_integer(given->groups, "groups", &conv->groups)) &&
           (conv->groups > 0 ||
            REFUSE(PyExc_ValueError, "groups is %R; it must be at least 1", given->groups));
}

/* The channels' stride is below the first spatial axis's, and above that of no other that is longer than 1.
 * Strides decide, as in PyTorch, so that a tensor with one channel keeps the layout that it was given. */
static bool is_channels_last(const tw_tensor *x) {
    if (x->rank < 3 || x->strides[1] == 0 || llabs(x->strides[1]) >= llabs(x->strides[2])) return false;
    for (int i = 3; i < x->rank; i++)
        if (x->shape[i] > 1 && llabs(x->strides[i]) < llabs(x->strides[1])) return false;
    return true;
}

/* ---- Outputs ---- */

static bool read_result_shape(product *p, PyObject *shape, const char *name) {
    if (!tw_py_integers(shape, name, &p->result_rank, p->result_shape)) return false;
    for (int i = 0; i < p->result_rank; i++)
        if (p->result_shape[i] < 0)
            return REFUSE(PyExc_ValueError, "%s has the extent %lld; it must not be negative", name,
                          (long long)p->result_shape[i]);
    return true;
}

static bool has_result_shape(const product *p, const tw_tensor *out, const char *name) {
    return (out->rank == p->result_rank &&
            !memcmp(out->shape, p->result_shape, out->rank * sizeof(int64_t))) ||
           REFUSE(PyExc_ValueError, "out's shape differs from %s; they must be equal", name);
}

/* `type` is for a new array whose type was not named. */
static bool read_output(product *p, int index, PyObject *object, PyObject *dtype, tw_type type,
                        tw_py_use use) {
    const char *name = index ? "out2" : "out", *dtype_name = index ? "out2_dtype" : "out_dtype";
    if (dtype && !tw_py_type(dtype, dtype_name, &type)) return false;
    const bool channels_last = p->args.conv && p->result_rank >= 3 && is_channels_last(p->args.a);
    const tw_py_array *array =
        object ? tw_py_read(&p->call, object, name, use)
               : tw_py_allocate(&p->call, type, p->result_rank, p->result_shape, channels_last);
    if (!array) return false;
    if (object && dtype && array->tensor.type != type)
        return REFUSE(PyExc_TypeError, "%s has type %s but %s is %s; they must agree", name,
                      tw_type_name(array->tensor.type), dtype_name, tw_type_name(type));
    *(index ? &p->args.out2 : &p->args.out) = &array->tensor;
    p->results[index] = array->object;
    return true;
}

static bool read_outputs(product *p, const tw_py_request *given) {
    const char *shape_name = given->operation->positional[2];
    const bool second = given->out2 || given->out2_dtype || given->epilogue2;
    const tw_py_use use = given->is_unannounced ? FRESH : WRITTEN;
    const bool allocates = !given->out || (second && !given->out2);
    if (shape_name ? !read_result_shape(p, given->positional[2], shape_name)
                   : allocates && !tw_py_check(tw_result_shape(&p->args, &p->result_rank, p->result_shape)))
        return false;
    return read_output(p, 0, given->out, given->out_dtype, tw_py_result_type(p->args.a, p->args.b), use) &&
           (!shape_name || has_result_shape(p, p->args.out, shape_name)) &&
           (!second || read_output(p, 1, given->out2, given->out2_dtype, p->args.out->type, use));
}

/* ---- The whole call ---- */

static bool read_product(product *p, const tw_py_request *given) {
    tw_py_call *call = &p->call;
    const char *const *names = given->operation->positional;
    const tw_py_array *a = tw_py_read_operand(call, given->positional[0], names[0], READ);
    const tw_py_array *b = a ? tw_py_read_operand(call, given->positional[1], names[1], READ) : NULL;
    if (!b || !tw_py_place(call, given->device)) return false;
    p->args = (tw_args){.a = &a->tensor,
                        .b = &b->tensor,
                        .device = call->device,
                        .stream = call->stream,
                        .host_memory = call->host_memory,
                        .get_scratch = a->place >= 0 && !call->dry ? tw_py_get_scratch : NULL,
                        .scratch_context = call};
    return read_settings(given, &p->args) && (!given->operation->is_conv || read_window(p, given)) &&
           read_inputs(p, given) && read_outputs(p, given);
}

static PyObject *results_of(const product *p) {
    if (p->call.dry) return Py_NewRef(Py_None);
    return p->results[1] ? PyTuple_Pack(2, p->results[0], p->results[1]) : Py_NewRef(p->results[0]);
}

/* An overlap is met as NumPy meets it, by a second try with copies. Copying what is read, and not what is
 * written, leaves an output that overlaps itself an error. */
PyObject *tw_py_perform(const tw_py_request *request, bool dry, tw_py_verb *verb, void *context) {
    for (bool copies = false;; copies = true) {
        product p;
        PyObject *results = p.named_inputs = p.results[1] = NULL;
        p.result_rank = 0;
        tw_py_begin(&p.call, dry);
        p.call.copies = copies;
        tw_status status = TW_ERR_ARGUMENT;
        if (read_product(&p, request)) {
            tw_py_release_gil(&p.call);
            status = verb(&p.args, context);
            if (tw_py_finish(&p.call, status)) results = results_of(&p);
        }
        Py_XDECREF(p.named_inputs);
        tw_py_end(&p.call);
        if (status != TW_ERR_OVERLAP || copies) return results;
        PyErr_Clear();
    }
}
