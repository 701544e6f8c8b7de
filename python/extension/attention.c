/* Turns a request into tw_attention_args, with new arrays for the outputs that it lacks. */
#include "request.h"

enum { AXES = 4, GRADIENTS = 3 };

typedef struct attention {
    tw_attention_args args;
    tw_input inputs[TW_MAX_INPUTS];
    const tw_py_array *outputs[GRADIENTS];
    tw_py_call *call;
} attention;

/* ---- What is read ---- */

static bool read_tensor(attention *a, PyObject *object, const char *name, const tw_tensor **tensor) {
    const tw_py_array *array = object ? tw_py_read_operand(a->call, object, name, READ) : NULL;
    if (array) *tensor = &array->tensor;
    return array || !object;
}

static bool read_tensors(attention *a, const tw_py_request *given) {
    tw_attention_args *args = &a->args;
    return read_tensor(a, given->dy, "dy", &args->d_out) && read_tensor(a, given->q, "q", &args->q) &&
           read_tensor(a, given->k, "k", &args->k) && read_tensor(a, given->v, "v", &args->v) &&
           read_tensor(a, given->y, "y", &args->out) && read_tensor(a, given->lse, "lse", &args->lse) &&
           read_tensor(a, given->q_lengths, "q_lengths", &args->q_lengths) &&
           read_tensor(a, given->k_lengths, "k_lengths", &args->k_lengths) &&
           read_tensor(a, given->q_starts, "q_starts", &args->q_starts) &&
           read_tensor(a, given->k_starts, "k_starts", &args->k_starts) &&
           read_tensor(a, given->pages, "pages", &args->pages);
}

static bool read_scale(PyObject *object, tw_scalar *scale) {
    if (!object) return true;
    *scale = tw_f64(PyFloat_AsDouble(object));
    if (!PyErr_Occurred()) return true;
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    PyErr_Clear();
    return REFUSE(PyExc_TypeError, "scale is a %R; it must be a number", Py_TYPE(object));
}

/* An array becomes the input "mask". Floats are refused, since one that is meant to be added has 0 where a
 * key is seen. */
static bool read_mask(attention *a, PyObject *mask) {
    if (!mask || PyUnicode_Check(mask)) return tw_py_optional_text(mask, "mask", &a->args.mask);
    a->args.mask = "mask";
    if (!tw_py_add_input(a->call, "mask", mask, a->inputs, &a->args.input_count)) return false;
    const tw_input *input = &a->inputs[a->args.input_count - 1];
    const tw_type type = input->tensor ? input->tensor->type : input->scalar.type;
    return type == TW_U8 || PyBool_Check(mask) ||
           REFUSE(PyExc_TypeError,
                  "mask has type %s; it must be an expression or hold booleans. Add a bias with "
                  "score='acc + bias' and inputs={'bias': ...}",
                  tw_type_name(type));
}

static bool read_settings(attention *a, const tw_py_request *given) {
    tw_attention_args *args = &a->args;
    return tw_py_optional_flag(given->causal, &args->causal) &&
           tw_py_optional_flag(given->batch_invariant, &args->batch_invariant) &&
           tw_py_optional_text(given->score, "score", &args->score) &&
           tw_py_optional_text(given->blueprint, "blueprint", &args->blueprint) &&
           read_scale(given->scale, &args->scale) &&
           tw_py_read_inputs(given, a->call, a->inputs, &args->input_count) && read_mask(a, given->mask);
}

/* ---- Outputs. The library judges shapes, so these pass on whatever they were given. ---- */

static tw_py_result shaped_as(const tw_tensor *x, tw_type type) {
    tw_py_result result = {.type = type, .rank = x->rank};
    memcpy(result.shape, x->shape, (size_t)x->rank * sizeof *x->shape);
    return result;
}

/* The axes in x's order, but for the last, which stays the fastest. NULL if that is their own order. */
static const int *order_of(const tw_tensor *x, int order[AXES]) {
    if (x->rank > AXES || !x->strides) return NULL;
    bool has_moved = false;
    for (int axis = 0; axis < x->rank; axis++) {
        int at = axis;
        for (; at > 0 && axis < x->rank - 1; at--, has_moved = true) {
            const int64_t before = x->strides[order[at - 1]];
            if (before == 0 || llabs(before) >= llabs(x->strides[axis])) break;
            order[at] = order[at - 1];
        }
        order[at] = axis;
    }
    return has_moved ? order : NULL;
}

/* A type that the library will refuse in q must not fail sooner, as the type of a result. */
static tw_type usual_type(const tw_tensor *q) {
    return q->type == TW_F16 || q->type == TW_BF16 ? q->type : TW_F32;
}

static bool read_results(attention *a, const tw_py_request *given) {
    const tw_tensor *q = a->args.q, *v = a->args.v;
    int order[AXES];
    bool returns_lse;
    tw_py_result result = shaped_as(q, usual_type(q));
    result.order = order_of(q, order);
    if (q->rank && v->rank) result.shape[q->rank - 1] = v->shape[v->rank - 1];
    if (!tw_py_optional_flag(given->return_lse, &returns_lse) ||
        !(a->outputs[0] = tw_py_read_output(given, a->call, 0, &result)))
        return false;
    a->args.out = &a->outputs[0]->tensor;
    if (!returns_lse && !given->out2 && !given->out2_dtype) return true;
    result.type = TW_F32, result.rank -= result.rank > 0, result.order = NULL;
    if (!(a->outputs[1] = tw_py_read_output(given, a->call, 1, &result))) return false;
    a->args.lse = &a->outputs[1]->tensor;
    return true;
}

static bool read_gradients(attention *a, const tw_py_request *given) {
    if (given->out && !(PyTuple_Check(given->out) && PyTuple_Size(given->out) == GRADIENTS))
        return REFUSE(PyExc_TypeError, "out is a %R; it must be a tuple of three, (dq, dk, dv)",
                      Py_TYPE(given->out));
    const tw_tensor *const operands[] = {a->args.q, a->args.k, a->args.v};
    const tw_tensor **const gradients[] = {&a->args.dq, &a->args.dk, &a->args.dv};
    tw_py_request one = *given;
    for (int i = 0; i < GRADIENTS; i++) {
        int order[AXES];
        tw_py_result result = shaped_as(operands[i], usual_type(a->args.q));
        result.order = order_of(operands[i], order);
        one.out = given->out ? PyTuple_GetItem(given->out, i) : NULL;
        if (one.out == Py_None) one.out = NULL;
        if (!(a->outputs[i] = tw_py_read_output(&one, a->call, 0, &result))) return false;
        *gradients[i] = &a->outputs[i]->tensor;
    }
    return true;
}

/* ---- The whole call ---- */

static bool read_attention(attention *a, const tw_py_request *given) {
    tw_py_call *call = a->call;
    tw_attention_args *args = &a->args;
    *args = (tw_attention_args){.inputs = a->inputs, .scratch_context = call};
    if (!read_tensors(a, given) || !tw_py_place(call, given->device) || !read_settings(a, given))
        return false;
    args->device = call->device, args->stream = call->stream, args->host_memory = call->host_memory;
    args->get_scratch = call->arrays->place >= 0 && !call->dry ? tw_py_get_scratch : NULL;
    return args->d_out ? read_gradients(a, given) : read_results(a, given);
}

static tw_status act(const tw_py_request *request, const tw_attention_args *args) {
    if (request->plan) return tw_attention_plan_create(args, request->plan);
    if (request->tuning) return tw_attention_tune(args, request->tuning);
    return args->d_out ? tw_attention_backward(args) : tw_attention(args);
}

PyObject *tw_py_attempt_attention(const tw_py_request *request, tw_py_call *call, tw_status *status) {
    attention a;
    a.call = call, a.outputs[1] = NULL;
    if (!read_attention(&a, request)) return NULL;
    tw_py_release_gil(call);
    *status = act(request, &a.args);
    if (!tw_py_finish(call, *status)) return NULL;
    if (call->dry || !a.args.d_out) return tw_py_outputs(call, a.outputs);
    return PyTuple_Pack(GRADIENTS, a.outputs[0]->object, a.outputs[1]->object, a.outputs[2]->object);
}
