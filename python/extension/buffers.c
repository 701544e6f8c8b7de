/* Device memory from the library's own allocator, for _buffers.py. A capsule's context is its device. */
#include "binding.h"

static const char buffer_capsule[] = "tilewright.buffer";

void *tw_py_buffer(PyObject *capsule) { return PyCapsule_GetPointer(capsule, buffer_capsule); }

static void release(PyObject *capsule) {
    tw_release(PyCapsule_GetContext(capsule), NULL, tw_py_buffer(capsule));
}

static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *name;
    Py_ssize_t size;
    tw_device *device;
    void *buffer;
    if (!PyArg_ParseTuple(arguments, "On", &name, &size) || !tw_py_device(name, &device) ||
        !tw_py_check(tw_allocate(device, NULL, (size_t)size, &buffer)))
        return NULL;
    PyObject *capsule = PyCapsule_New(buffer, buffer_capsule, release);
    if (capsule) {
        PyCapsule_SetContext(capsule, device);
    } else {
        tw_release(device, NULL, buffer);
    }
    return capsule;
}

/* Takes (buffer, offset, bytes). */
static PyObject *copy(PyObject *arguments, bool uploads) {
    PyObject *capsule;
    Py_ssize_t offset;
    Py_buffer host;
    if (!PyArg_ParseTuple(arguments, uploads ? "Ony*" : "Onw*", &capsule, &offset, &host)) return NULL;
    void *buffer = tw_py_buffer(capsule);
    tw_device *device = buffer ? PyCapsule_GetContext(capsule) : NULL;
    const bool copied =
        buffer && tw_py_check(uploads ? tw_upload(device, NULL, buffer, offset, host.buf, host.len)
                                      : tw_download(device, NULL, host.buf, buffer, offset, host.len));
    PyBuffer_Release(&host);
    return copied ? Py_NewRef(Py_None) : NULL;
}

static PyObject *upload(PyObject *Py_UNUSED(module), PyObject *arguments) { return copy(arguments, true); }
static PyObject *download(PyObject *Py_UNUSED(module), PyObject *arguments) { return copy(arguments, false); }

PyMethodDef tw_py_buffer_functions[] = {{"allocate", allocate, METH_VARARGS, NULL},
                                        {"upload", upload, METH_VARARGS, NULL},
                                        {"download", download, METH_VARARGS, NULL},
                                        {0}};
