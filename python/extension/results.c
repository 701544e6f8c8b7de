/* What tw_rows_result() said of recent calls. It parses their expressions, which takes longer than a small
 * call does. The GIL guards the dict. */
#include "key.h"
#include "request.h"

enum { MOST_KEPT = 4096 };
enum { ABSENT = 255 }; /* a kind of value in a key; the others are types */

static PyObject *known; /* from a key to the bytes of a tw_py_result */

bool tw_py_init_results(void) { return (known = PyDict_New()); }

static bool add_text(tw_py_key *key, const char *text) {
    return text ? tw_py_add_value(key, TW_NONE, text, (Py_ssize_t)strlen(text))
                : tw_py_add_head(key, ABSENT, 0);
}

static bool add_tensor(tw_py_key *key, const tw_tensor *x) {
    if (!x) return tw_py_add_head(key, ABSENT, 0);
    return tw_py_add_value(key, x->type, x->shape, x->rank * (Py_ssize_t)sizeof *x->shape) &&
           (!x->format || add_text(key, x->format));
}

static bool add_input(tw_py_key *key, const tw_input *input) {
    return add_text(key, input->name) &&
           (input->tensor ? add_tensor(key, input->tensor) : tw_py_add_head(key, ABSENT, input->scalar.type));
}

/* Types, shapes and words decide a result. The call itself checks strides and addresses. */
static bool add_call(tw_py_key *key, tw_rows_function function, const tw_rows_args *args, int output) {
    const int numbers[] = {(int)function, output, args->axis ? *args->axis : -1, args->k};
    bool fits = tw_py_add_bytes(key, numbers, sizeof numbers) && add_tensor(key, args->out) &&
                add_tensor(key, args->out2);
    if (function != TW_EVALUATE)
        return fits && add_tensor(key, args->x ? args->x : args->table) && add_tensor(key, args->indices);
    for (int i = 0; fits && i < args->input_count; i++) fits = add_input(key, &args->inputs[i]);
    return fits && add_text(key, args->expression) && add_text(key, args->expression2);
}

/* None for a call that is too long to have one. */
static PyObject *key_of(tw_rows_function function, const tw_rows_args *args, int output) {
    tw_py_key key;
    key.count = 0;
    return add_call(&key, function, args, output) ? tw_py_key_bytes(&key) : Py_NewRef(Py_None);
}

static bool keep(PyObject *key, const tw_py_result *result) {
    if (key == Py_None) return true;
    if (PyDict_Size(known) == MOST_KEPT) PyDict_Clear(known);
    PyObject *bytes = PyBytes_FromStringAndSize((const char *)result, sizeof *result);
    const bool ok = bytes && PyDict_SetItem(known, key, bytes) == 0;
    Py_XDECREF(bytes);
    return ok;
}

bool tw_py_rows_result(tw_rows_function function, const tw_rows_args *args, int output,
                       tw_py_result *result) {
    PyObject *key = key_of(function, args, output);
    if (!key) return false;
    PyObject *kept = PyDict_GetItem(known, key);
    bool ok = true;
    if (kept) {
        memcpy(result, PyBytes_AsString(kept), sizeof *result);
    } else {
        *result = (tw_py_result){0};
        ok = tw_py_check(
                 tw_rows_result(function, args, output, &result->type, &result->rank, result->shape)) &&
             keep(key, result);
    }
    Py_DECREF(key);
    return ok;
}
