/* A key for everything about a call's arguments but its arrays' addresses and values. Python takes longer to
 * build one than a GPU takes to be given a product. */
#include "key.h"

enum { DEEPEST = 4 };
enum { NOTHING, INTEGER, REAL, TEXT, SEQUENCE, MAPPING, ARRAY };

/* These return false for what has no key, and may then have set an exception. */

static bool add_array(tw_py_key *to, PyObject *object) {
    tw_py_kind kind;
    dl_tensor x;
    if (!tw_py_kind_of(object, &kind) || !kind.exchange || kind.exchange->describe(object, &x) != 0)
        return false;
    const int32_t device_and_type[] = {x.device_type, x.device_id, x.code << 8 | x.bits, x.lanes};
    const size_t size = (size_t)x.rank * sizeof *x.shape;
    return (x.strides || x.rank == 0) && tw_py_add_head(to, ARRAY, x.rank) &&
           tw_py_add_bytes(to, device_and_type, sizeof device_and_type) &&
           tw_py_add_bytes(to, x.shape, size) && tw_py_add_bytes(to, x.strides, size);
}

static bool add_object(tw_py_key *to, PyObject *object, int depth);

static bool add_sequence(tw_py_key *to, PyObject *sequence, int depth) {
    const bool is_list = PyList_CheckExact(sequence);
    const Py_ssize_t count = is_list ? PyList_Size(sequence) : PyTuple_Size(sequence);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = is_list ? PyList_GetItem(sequence, i) : PyTuple_GetItem(sequence, i);
        if (!item || !add_object(to, item, depth)) return false;
    }
    return true;
}

static bool add_mapping(tw_py_key *to, PyObject *mapping, int depth) {
    PyObject *name, *value;
    for (Py_ssize_t at = 0; PyDict_Next(mapping, &at, &name, &value);)
        if (!add_object(to, name, depth) || !add_object(to, value, depth)) return false;
    return true;
}

static bool add_object(tw_py_key *to, PyObject *object, int depth) {
    if (object == Py_None) return tw_py_add_head(to, NOTHING, 0);
    if (PyLong_CheckExact(object) || PyBool_Check(object)) {
        int overflow;
        const long long value = PyLong_AsLongLongAndOverflow(object, &overflow);
        return !overflow && tw_py_add_value(to, INTEGER, &value, sizeof value);
    }
    if (PyFloat_CheckExact(object))
        return tw_py_add_value(to, REAL, &(double){PyFloat_AsDouble(object)}, sizeof(double));
    if (PyUnicode_CheckExact(object)) {
        Py_ssize_t size;
        const char *text = PyUnicode_AsUTF8AndSize(object, &size);
        return text && tw_py_add_value(to, TEXT, text, size);
    }
    if (PyList_CheckExact(object) || PyTuple_CheckExact(object))
        return depth < DEEPEST && tw_py_add_head(to, SEQUENCE, Py_SIZE(object)) &&
               add_sequence(to, object, depth + 1);
    if (PyDict_CheckExact(object))
        return depth < DEEPEST && tw_py_add_head(to, MAPPING, PyDict_Size(object)) &&
               add_mapping(to, object, depth + 1);
    return add_array(to, object);
}

/* Takes numbers, strings, None, arrays with DLPack's exchange API, and lists, tuples and dicts of them.
 * Returns bytes, or None if there is anything else, or too much. */
static PyObject *signature(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    tw_py_key made;
    made.count = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (add_object(&made, arguments[i], 0)) continue;
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL; /* Ctrl-C */
        PyErr_Clear();
        return Py_NewRef(Py_None);
    }
    return tw_py_key_bytes(&made);
}

PyMethodDef tw_py_signature_functions[] = {FASTCALL("signature", signature), {0}};
