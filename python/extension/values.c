/* Converts plain Python values, and statuses into exceptions. */
#include "binding.h"

static PyObject *exceptions;   /* a tuple, by status */
static PyObject *type_names;   /* a list, by tw_type */
static PyObject *known_types;  /* a dict from each name, and each dtype met so far, to its tw_type */
static PyObject *name_of_type; /* the function that names a dtype */

PyObject *tw_py_import(const char *module, const char *attribute) {
    PyObject *imported = PyImport_ImportModule(module);
    PyObject *value = imported ? PyObject_GetAttrString(imported, attribute) : NULL;
    Py_XDECREF(imported);
    return value;
}

static bool add_type(tw_type type) {
    PyObject *name = PyUnicode_InternFromString(tw_type_name(type)), *code = PyLong_FromLong(type);
    const bool added =
        name && code && PyList_Append(type_names, name) == 0 && PyDict_SetItem(known_types, name, code) == 0;
    Py_XDECREF(name);
    Py_XDECREF(code);
    return added;
}

bool tw_py_init_values(void) {
    if (!(exceptions = tw_py_import("tilewright._errors", "BY_STATUS"))) return false;
    if (!(name_of_type = tw_py_import("tilewright._types", "name_of"))) return false;
    if (!(type_names = Py_BuildValue("[O]", Py_None)) || !(known_types = PyDict_New())) return false;
    for (tw_type type = TW_NONE + 1; tw_type_name(type); type++)
        if (!add_type(type)) return false;
    return true;
}

bool tw_py_check(tw_status status) {
    if (status == TW_OK) return true;
    if (PyErr_Occurred()) return false;
    const bool known = (Py_ssize_t)status < PyTuple_Size(exceptions);
    return REFUSE(known ? PyTuple_GetItem(exceptions, status) : PyExc_RuntimeError, "%s", tw_last_error());
}

bool tw_py_count(Py_ssize_t given, Py_ssize_t wanted) {
    return given == wanted || REFUSE(PyExc_TypeError, "%zd arguments were given for %zd", given, wanted);
}

bool tw_py_text(PyObject *object, const char *name, const char **text) {
    if (!PyUnicode_Check(object)) return REFUSE(PyExc_TypeError, "%s is %R; it must be a str", name, object);
    Py_ssize_t length;
    if (!(*text = PyUnicode_AsUTF8AndSize(object, &length))) return false;
    return strlen(*text) == (size_t)length ||
           REFUSE(PyExc_ValueError, "%s is %R; it must not hold a null character", name, object);
}

bool tw_py_integer(PyObject *object, const char *name, int64_t *value) {
    if (!PyIndex_Check(object))
        return REFUSE(PyExc_TypeError, "%s has %R where an integer is needed", name, object);
    int overflow;
    *value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow) return REFUSE(PyExc_ValueError, "%s has %R, which does not fit 64 bits", name, object);
    return *value != -1 || !PyErr_Occurred();
}

bool tw_py_integers(PyObject *sequence, const char *name, int *count, int64_t values[TW_MAX_RANK]) {
    if (!PySequence_Check(sequence))
        return REFUSE(PyExc_TypeError, "%s is %R; it must be a sequence of integers", name, sequence);
    const Py_ssize_t size = PySequence_Size(sequence);
    if (size < 0)
        return PyErr_Clear(), REFUSE(PyExc_TypeError, "%s is %R, which has no length", name, sequence);
    if (size > TW_MAX_RANK)
        return REFUSE(PyExc_ValueError, "%s has %zd entries; the limit is %d", name, size, TW_MAX_RANK);
    bool ok = true;
    for (*count = 0; ok && *count < size; ++*count) {
        PyObject *item = PySequence_GetItem(sequence, *count);
        ok = item && tw_py_integer(item, name, &values[*count]);
        Py_XDECREF(item);
    }
    return ok;
}

bool tw_py_type(PyObject *dtype, const char *name, tw_type *type) {
    PyObject *code = PyDict_GetItem(known_types, dtype);
    if (!code) {
        PyObject *type_name = PyObject_CallFunction(name_of_type, "Os", dtype, name);
        if (!type_name) return false;
        code = PyDict_GetItem(known_types, type_name);
        Py_DECREF(type_name);
        if (PyDict_SetItem(known_types, dtype, code) < 0) return false;
    }
    *type = (tw_type)PyLong_AsLong(code);
    return true;
}

PyObject *tw_py_type_name(tw_type type) { return PyList_GetItem(type_names, type); }

bool tw_py_device(PyObject *object, tw_device **device) {
    PyObject *name = PyObject_Str(object); /* a torch.device prints as a name too */
    const char *text;
    const bool found = name && tw_py_text(name, "device", &text) && tw_py_check(tw_device_find(text, device));
    Py_XDECREF(name);
    return found;
}

PyObject *tw_py_take_text(tw_status status, char *text) {
    if (!tw_py_check(status)) return NULL;
    PyObject *result = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    free(text);
    return result;
}

PyObject *tw_py_tuple(int count, const int64_t *values) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}
