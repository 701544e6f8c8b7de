/* The part of the ABI of NumPy 1 and 2 that the binding uses. A test holds it against
 * the published header. */
#pragma once
#include <Python.h>

enum { NP_NEWEST_ABI = 0x02000000, NP_WRITEABLE = 0x400 };

typedef struct np_array {
    PyObject head;
    char *data;
    int rank;
    const Py_ssize_t *shape, *strides; /* strides in bytes */
    PyObject *base, *dtype;
    int flags;
} np_array;

/* What the capsule `_ARRAY_API` holds. */
typedef struct np_api {
    unsigned (*abi_version)(void);
    void *unused;
    PyTypeObject *array_type;
    void *others[91];
    /* Takes a reference to `dtype` from the caller. Without `data`, it allocates. */
    PyObject *(*new_array)(PyTypeObject *type, PyObject *dtype, int rank, const Py_ssize_t *shape,
                           const Py_ssize_t *strides, void *data, int flags, PyObject *parent);
} np_api;
