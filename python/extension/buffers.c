/* Device memory from the library's own allocator, which a DeviceArray lies in; and copies between the host
 * and any array. A buffer is a capsule whose context is its device. */
#include "binding.h"

static const char buffer_capsule[] = "tilewright.buffer";
static PyObject *resident_type, *fields_name;

bool tw_py_init_buffers(void) {
    return (resident_type = tw_py_import("tilewright._types", "Resident")) &&
           (fields_name = PyUnicode_InternFromString("_fields"));
}

/* ---- Reading a DeviceArray ---- */

static bool read_buffer(PyObject *capsule, tw_device **device, void **buffer) {
    if (!(*buffer = PyCapsule_GetPointer(capsule, buffer_capsule))) return false;
    *device = PyCapsule_GetContext(capsule);
    return true;
}

bool tw_py_is_resident(PyObject *object) { return PyObject_TypeCheck(object, (PyTypeObject *)resident_type); }

bool tw_py_read_resident(tw_py_array *array, const char *name) {
    PyObject *buffer, *offset, *dtype, *shape, *strides;
    tw_tensor *tensor = &array->tensor;
    array->place = IN_BUFFER;
    return (array->exported = PyObject_GetAttr(array->object, fields_name)) &&
           PyArg_UnpackTuple(array->exported, name, 5, 5, &buffer, &offset, &dtype, &shape, &strides) &&
           read_buffer(buffer, &array->holder, &tensor->data) &&
           tw_py_integer(offset, name, &tensor->offset) && tw_py_type(dtype, name, &tensor->type) &&
           tw_py_integers(shape, name, &tensor->rank, array->shape) &&
           tw_py_integers(strides, name, &tensor->rank, array->strides);
}

/* ---- Functions ---- */

static void release(PyObject *capsule) {
    tw_release(PyCapsule_GetContext(capsule), NULL, PyCapsule_GetPointer(capsule, buffer_capsule));
}

/* (device, size) */
static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name;
    Py_ssize_t size;
    tw_device *device;
    void *buffer;
    if (!PyArg_ParseTuple(arguments, "On", &name, &size) || !tw_py_device(name, &device)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const tw_status status = tw_allocate(device, NULL, (size_t)size, &buffer);
    PyEval_RestoreThread(thread);
    if (!tw_py_check(status)) return NULL;
    PyObject *capsule = PyCapsule_New(buffer, buffer_capsule, release);
    if (capsule) {
        PyCapsule_SetContext(capsule, device);
    } else {
        tw_release(device, NULL, buffer);
    }
    return capsule;
}

static PyObject *handle_of(PyObject *Py_UNUSED(module), PyObject *capsule) {
    void *buffer = PyCapsule_GetPointer(capsule, buffer_capsule);
    return buffer ? PyLong_FromVoidPtr(buffer) : NULL;
}

/* (buffer, offset, bytes) */
static PyObject *upload(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    Py_ssize_t offset;
    Py_buffer host;
    tw_device *device;
    void *buffer;
    if (!PyArg_ParseTuple(arguments, "Ony*", &capsule, &offset, &host)) return NULL;
    bool ok = read_buffer(capsule, &device, &buffer);
    if (ok) {
        PyThreadState *thread = PyEval_SaveThread();
        const tw_status status = tw_upload(device, NULL, buffer, (size_t)offset, host.buf, (size_t)host.len);
        PyEval_RestoreThread(thread);
        ok = tw_py_check(status);
    }
    PyBuffer_Release(&host);
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* The bytes from a tensor's lowest element to the end of its highest, and how many precede its first. */
static size_t span_of(const tw_tensor *tensor, size_t *before) {
    const size_t element = tw_type_size(tensor->type);
    size_t size = element;
    *before = 0;
    for (int i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] == 0) return *before = 0;
        const size_t reach = (size_t)(tensor->shape[i] - 1) * (size_t)llabs(tensor->strides[i]) * element;
        size += reach;
        if (tensor->strides[i] < 0) *before += reach;
    }
    return size;
}

/* An array of the `size` bytes that start `before` the first element. Those on the host are not copied. */
static PyObject *host_bytes(tw_py_call *call, const tw_py_array *array, size_t before, size_t size) {
    const tw_tensor *tensor = &array->tensor;
    if (array->place == ON_HOST && size) {
        PyObject *owner = array->exported ? array->exported : array->object;
        return tw_py_wrap_bytes((char *)tensor->data - before, size, owner);
    }
    tw_py_array host = {.tensor = {.type = TW_U8, .rank = 1}, .shape = {(int64_t)size}, .strides = {1}};
    if (!tw_py_make_ndarray(&host)) return NULL;
    /* A buffer may be a handle, to which nothing can be added. */
    const void *buffer = array->holder ? tensor->data : (char *)tensor->data - before;
    const size_t offset = array->holder ? (size_t)tensor->offset - before : 0;
    tw_py_release_gil(call);
    if (!tw_py_finish(call, tw_download(call->device, call->stream, host.tensor.data, buffer, offset, size)))
        Py_CLEAR(host.object);
    return host.object;
}

/* (array, name): any array as (bytes on the host, the offset of its first element, type, shape, strides). */
static PyObject *download(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object, *fields = NULL;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "Os", &object, &name)) return NULL;
    tw_py_call call;
    tw_py_begin(&call, false);
    const tw_py_array *array = tw_py_read(&call, object, name, READ);
    if (array && tw_py_place(&call, NULL)) {
        const tw_tensor *tensor = &array->tensor;
        size_t before;
        const size_t size = span_of(tensor, &before);
        PyObject *data = host_bytes(&call, array, before, size);
        PyObject *shape = data ? tw_py_tuple(tensor->rank, tensor->shape) : NULL;
        PyObject *strides = shape ? tw_py_tuple(tensor->rank, tensor->strides) : NULL;
        if (strides)
            fields = Py_BuildValue("OnOOO", data, (Py_ssize_t)before, tw_py_type_name(tensor->type), shape,
                                   strides);
        Py_XDECREF(strides);
        Py_XDECREF(shape);
        Py_XDECREF(data);
    }
    tw_py_end(&call);
    return fields;
}

static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *name) {
    tw_device *device;
    if (!tw_py_device(name, &device)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const tw_status status = tw_synchronize(device, NULL);
    PyEval_RestoreThread(thread);
    return tw_py_check(status) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef tw_py_buffer_functions[] = {
    {"allocate", allocate, METH_VARARGS, NULL}, {"handle_of", handle_of, METH_O, NULL},
    {"upload", upload, METH_VARARGS, NULL},     {"download", download, METH_VARARGS, NULL},
    {"synchronize", synchronize, METH_O, NULL}, {0}};
