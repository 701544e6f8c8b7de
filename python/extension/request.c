/* What all operations do alike: inputs, outputs, and a second attempt after an overlap. */
#include "request.h"

bool tw_py_add_input(tw_py_call *call, const char *name, PyObject *value, tw_input list[TW_MAX_INPUTS],
                     int *count) {
    if (*count == TW_MAX_INPUTS)
        return REFUSE(PyExc_ValueError, "there are too many inputs; the limit is %d", TW_MAX_INPUTS);
    tw_input *input = &list[(*count)++];
    *input = (tw_input){.name = name};
    return tw_py_read_input(call, value, input);
}

bool tw_py_read_inputs(const tw_py_request *request, tw_py_call *call, tw_input list[TW_MAX_INPUTS],
                       int *count) {
    if (request->bias && !tw_py_add_input(call, "bias", request->bias, list, count)) return false;
    if (request->c && !tw_py_add_input(call, "c", request->c, list, count)) return false;
    if (!request->inputs) return true;
    if (!PyDict_Check(request->inputs) && !PyObject_HasAttrString(request->inputs, "items"))
        return REFUSE(PyExc_TypeError, "inputs is a %R; it must map names to arrays and numbers",
                      Py_TYPE(request->inputs));
    if (!(call->named_inputs = PyMapping_Items(request->inputs))) return false;
    for (Py_ssize_t i = 0; i < PyList_Size(call->named_inputs); i++) {
        PyObject *pair = PyList_GetItem(call->named_inputs, i), *value = PyTuple_GetItem(pair, 1);
        const char *name;
        if (!value || !tw_py_text(PyTuple_GetItem(pair, 0), "a name in inputs", &name) ||
            !tw_py_add_input(call, name, value, list, count))
            return false;
    }
    return true;
}

const tw_py_array *tw_py_read_output(const tw_py_request *request, tw_py_call *call, int index,
                                     const tw_py_result *result) {
    const char *name = index ? "out2" : "out", *dtype_name = index ? "out2_dtype" : "out_dtype";
    PyObject *object = index ? request->out2 : request->out;
    PyObject *dtype = index ? request->out2_dtype : request->out_dtype;
    tw_type type = TW_NONE;
    if (dtype && !tw_py_type(dtype, dtype_name, &type)) return NULL;
    if (!object)
        return tw_py_allocate(call, dtype ? type : result->type, result->rank, result->shape, result->order);
    const tw_py_array *array = tw_py_read(call, object, name, request->is_unannounced ? FRESH : WRITTEN);
    if (!array || !dtype || array->tensor.type == type) return array;
    PyErr_Format(PyExc_TypeError, "%s has type %s but %s is %s; they must agree", name,
                 tw_type_name(array->tensor.type), dtype_name, tw_type_name(type));
    return NULL;
}

PyObject *tw_py_outputs(const tw_py_call *call, const tw_py_array *const outputs[2]) {
    if (call->dry) return Py_NewRef(Py_None);
    return outputs[1] ? PyTuple_Pack(2, outputs[0]->object, outputs[1]->object)
                      : Py_NewRef(outputs[0]->object);
}

/* An overlap is met as NumPy meets it, by a second try with copies. Copying what is read, and not what is
 * written, leaves an output that overlaps itself an error. */
PyObject *tw_py_perform(const tw_py_request *request) {
    for (bool copies = false;; copies = true) {
        tw_py_call call;
        tw_py_begin(&call, request->plan || request->tuning);
        call.copies = copies;
        tw_status status = TW_ERR_ARGUMENT;
        PyObject *results = request->operation->attempt(request, &call, &status);
        tw_py_end(&call);
        if (status != TW_ERR_OVERLAP || copies) return results;
        PyErr_Clear();
    }
}
