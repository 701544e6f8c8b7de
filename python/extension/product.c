/* Turns a request into tw_args, with new arrays for the outputs that it lacks. */
#include "request.h"

enum { MAX_SPATIAL_AXES = 3 };

typedef struct product {
    tw_args args;
    tw_input inputs[TW_MAX_INPUTS];
    const tw_py_array *outputs[2];
    tw_py_result result;
    tw_convolution conv;
    int64_t stride[TW_MAX_RANK], dilation[TW_MAX_RANK], output_padding[TW_MAX_RANK];
    int64_t before[TW_MAX_RANK], after[TW_MAX_RANK]; /* the padding */
    tw_py_call *call;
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

static bool read_settings(const tw_py_request *given, tw_args *args) {
    return tw_py_optional_flag(given->batch_invariant, &args->batch_invariant) &&
           tw_py_optional_text(given->epilogue, "epilogue", &args->epilogue) &&
           tw_py_optional_text(given->epilogue2, "epilogue2", &args->epilogue2) &&
           tw_py_optional_text(given->prologue_a, "prologue_a", &args->prologue_a) &&
           tw_py_optional_text(given->prologue_b, "prologue_b", &args->prologue_b) &&
           tw_py_optional_text(given->blueprint, "blueprint", &args->blueprint) &&
           (!given->precision || read_precision(given->precision, &args->precision));
}

/* ---- Gates and experts ---- */

static bool read_optional(product *p, PyObject *object, const char *name, const tw_tensor **tensor) {
    const tw_py_array *array = object ? tw_py_read_operand(p->call, object, name, READ) : NULL;
    if (array) *tensor = &array->tensor;
    return array || !object;
}

static bool read_expert_count(PyObject *object, int *experts) {
    int64_t count;
    if (!tw_py_integer(object, "experts", &count)) return false;
    *experts = (int)count;
    return (count > 0 && count <= INT_MAX) ||
           REFUSE(PyExc_ValueError, "experts is %R; it must be the number of experts", object);
}

static bool read_experts(product *p, const tw_py_request *given) {
    tw_args *args = &p->args;
    args->combine = given->combine ? PyObject_IsTrue(given->combine) : 0;
    return args->combine >= 0 && read_optional(p, given->gate, "gate", &args->gate) &&
           read_optional(p, given->choices, "choices", &args->choices) &&
           read_optional(p, given->ends, "ends", &args->ends) &&
           (!given->experts || read_expert_count(given->experts, &args->experts));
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

/* NULL for a rank that no convolution has. */
static const int *channels_last_order(int rank) {
    static const int orders[MAX_SPATIAL_AXES][2 + MAX_SPATIAL_AXES] = {
        {0, 2, 1}, {0, 2, 3, 1}, {0, 2, 3, 4, 1}};
    return rank > 2 && rank <= 2 + MAX_SPATIAL_AXES ? orders[rank - 3] : NULL;
}

/* ---- Outputs ---- */

static bool read_result_shape(product *p, PyObject *shape, const char *name) {
    if (!tw_py_integers(shape, name, &p->result.rank, p->result.shape)) return false;
    for (int i = 0; i < p->result.rank; i++)
        if (p->result.shape[i] < 0)
            return REFUSE(PyExc_ValueError, "%s has the extent %lld; it must not be negative", name,
                          (long long)p->result.shape[i]);
    return true;
}

static bool has_result_shape(const product *p, const tw_tensor *out, const char *name) {
    return (out->rank == p->result.rank &&
            !memcmp(out->shape, p->result.shape, out->rank * sizeof(int64_t))) ||
           REFUSE(PyExc_ValueError, "out's shape differs from %s; they must be equal", name);
}

static bool read_output(product *p, const tw_py_request *given, int index, tw_type usual_type) {
    p->result.type = usual_type;
    if (!(p->outputs[index] = tw_py_read_output(given, p->call, index, &p->result))) return false;
    *(index ? &p->args.out2 : &p->args.out) = &p->outputs[index]->tensor;
    return true;
}

static bool read_outputs(product *p, const tw_py_request *given) {
    const char *shape_name = given->operation->positional[2];
    const bool second = given->out2 || given->out2_dtype || given->epilogue2;
    const bool allocates = !given->out || (second && !given->out2);
    if (shape_name ? !read_result_shape(p, given->positional[2], shape_name)
                   : allocates && !tw_py_check(tw_result_shape(&p->args, &p->result.rank, p->result.shape)))
        return false;
    p->result.order =
        p->args.conv && is_channels_last(p->args.a) ? channels_last_order(p->result.rank) : NULL;
    return read_output(p, given, 0, tw_py_result_type(p->args.a, p->args.b)) &&
           (!shape_name || has_result_shape(p, p->args.out, shape_name)) &&
           (!second || read_output(p, given, 1, p->args.out->type));
}

/* ---- The whole call ---- */

static bool read_product(product *p, const tw_py_request *given) {
    tw_py_call *call = p->call;
    const char *const *names = given->operation->positional;
    const tw_py_array *a = tw_py_read_operand(call, given->positional[0], names[0], READ);
    const tw_py_array *b = a ? tw_py_read_operand(call, given->positional[1], names[1], READ) : NULL;
    if (!b || !tw_py_place(call, given->device)) return false;
    p->args = (tw_args){.a = &a->tensor,
                        .b = &b->tensor,
                        .inputs = p->inputs,
                        .device = call->device,
                        .stream = call->stream,
                        .host_memory = call->host_memory,
                        .get_scratch = a->place >= 0 && !call->dry ? tw_py_get_scratch : NULL,
                        .scratch_context = call};
    return read_settings(given, &p->args) &&
           (given->operation->is_conv ? read_window : read_experts)(p, given) &&
           tw_py_read_inputs(given, call, p->inputs, &p->args.input_count) && read_outputs(p, given);
}

static tw_status act(const tw_py_request *request, const tw_args *args) {
    if (request->plan) return tw_plan_create(args, request->plan);
    if (request->tuning) return tw_tune(args, request->tuning);
    return args->conv ? tw_conv(args) : tw_matmul(args);
}

PyObject *tw_py_attempt_product(const tw_py_request *request, tw_py_call *call, tw_status *status) {
    product p;
    p.call = call, p.outputs[1] = NULL, p.result.rank = 0;
    if (!read_product(&p, request)) return NULL;
    tw_py_release_gil(call);
    *status = act(request, &p.args);
    return tw_py_finish(call, *status) ? tw_py_outputs(call, p.outputs) : NULL;
}
