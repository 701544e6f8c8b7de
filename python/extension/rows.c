/* Turns a request into tw_rows_args, with new arrays for the outputs that it lacks. */
#include "request.h"

typedef struct rows {
    tw_rows_args args;
    int axis;
    tw_input inputs[TW_MAX_INPUTS];
    const tw_py_array *outputs[2];
    tw_py_call *call;
} rows;

static bool read_int(PyObject *object, const char *name, int *value) {
    int64_t wide;
    if (!object) return true;
    if (!tw_py_integer(object, name, &wide)) return false;
    *value = (int)wide;
    return *value == wide || REFUSE(PyExc_ValueError, "%s is %R, which does not fit 32 bits", name, object);
}

static bool read_settings(rows *r, const tw_py_request *given) {
    tw_rows_args *args = &r->args;
    if (given->axis) args->axis = &r->axis;
    return read_int(given->axis, "axis", &r->axis) && read_int(given->k, "k", &args->k) &&
           tw_py_optional_text(given->expression, "expression", &args->expression) &&
           tw_py_optional_text(given->expression2, "expression2", &args->expression2) &&
           tw_py_optional_text(given->blueprint, "blueprint", &args->blueprint) &&
           (!given->expression || given->expression2 || !(given->out2 || given->out2_dtype) ||
            REFUSE(PyExc_ValueError, "%s is given, and there is no expression2 to compute it",
                   given->out2 ? "out2" : "out2_dtype"));
}

static bool read_operand(rows *r, PyObject *object, const char *name, const tw_tensor **tensor) {
    const tw_py_array *array = object ? tw_py_read_operand(r->call, object, name, READ) : NULL;
    if (array) *tensor = &array->tensor;
    return array || !object;
}

/* The table that is put to is the call's output. */
static bool read_table(rows *r, const tw_py_request *given) {
    if (given->operation->function != TW_PUT) return read_operand(r, given->table, "table", &r->args.table);
    r->outputs[0] =
        tw_py_read_operand(r->call, given->table, "table", given->is_unannounced ? FRESH : WRITTEN);
    if (r->outputs[0]) r->args.table = &r->outputs[0]->tensor;
    return r->outputs[0];
}

static bool read_output(rows *r, const tw_py_request *given, int index, const tw_py_result *result) {
    if (!(r->outputs[index] = tw_py_read_output(given, r->call, index, result))) return false;
    *(index ? &r->args.out2 : &r->args.out) = &r->outputs[index]->tensor;
    return true;
}

static bool make_output(rows *r, const tw_py_request *given, int index) {
    tw_py_result result;
    return r->outputs[index] || (tw_py_rows_result(given->operation->function, &r->args, index, &result) &&
                                 read_output(r, given, index, &result));
}

/* A call of scalars alone is led by its first input, and one with no inputs by NumPy. */
static bool find_leader(tw_py_call *call) {
    if (call->count) return true;
    PyObject *inputs = call->named_inputs, *leader = NULL;
    for (Py_ssize_t i = 0; inputs && !leader && i < PyList_Size(inputs); i++) {
        leader = PyTuple_GetItem(PyList_GetItem(inputs, i), 1);
        if (PyLong_Check(leader) || PyFloat_Check(leader)) leader = NULL;
    }
    return tw_py_read(call, leader ? leader : Py_False, "the first input", READ);
}

static bool read_rows(rows *r, const tw_py_request *given) {
    tw_py_call *call = r->call;
    tw_rows_args *args = &r->args;
    *args = (tw_rows_args){.inputs = r->inputs, .scratch_context = call};
    if (!read_settings(r, given) || !read_table(r, given) ||
        !read_operand(r, given->indices, "indices", &args->indices) ||
        !read_operand(r, given->rows, "rows", &args->x) || !read_operand(r, given->x, "x", &args->x) ||
        !tw_py_read_inputs(given, call, r->inputs, &args->input_count) ||
        (given->out && !read_output(r, given, 0, NULL)) || (given->out2 && !read_output(r, given, 1, NULL)) ||
        !find_leader(call) || !tw_py_place(call, given->device))
        return false;
    args->device = call->device, args->stream = call->stream, args->host_memory = call->host_memory;
    args->get_scratch = call->arrays->place >= 0 && !call->dry ? tw_py_get_scratch : NULL;
    return make_output(r, given, 0) && (!(given->expression2 || given->k) || make_output(r, given, 1));
}

static tw_status act(const tw_py_request *request, const tw_rows_args *args) {
    const tw_rows_function function = request->operation->function;
    if (request->plan) return tw_rows_plan_create(function, args, request->plan);
    if (request->tuning) return tw_rows_tune(function, args, request->tuning);
    return function == TW_EVALUATE ? tw_evaluate(args)
           : function == TW_TAKE   ? tw_take(args)
           : function == TW_PUT    ? tw_put(args)
                                   : tw_top_k(args);
}

PyObject *tw_py_attempt_rows(const tw_py_request *request, tw_py_call *call, tw_status *status) {
    rows r;
    r.call = call, r.outputs[0] = r.outputs[1] = NULL;
    if (!read_rows(&r, request)) return NULL;
    tw_py_release_gil(call);
    *status = act(request, &r.args);
    return tw_py_finish(call, *status) ? tw_py_outputs(call, r.outputs) : NULL;
}
