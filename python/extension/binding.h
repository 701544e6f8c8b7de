/* What the files of the extension share. A function that returns false or NULL has set a Python exception. */
#pragma once
#include <Python.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dlpack_abi.h"
#include "tilewright.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FASTCALL(name, function)                                                                             \
    { name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL, NULL }
/* Raises, and yields false. */
#define REFUSE(exception, ...) (PyErr_Format(exception, __VA_ARGS__), false)

/* ---- values.c: plain Python values ---- */

bool tw_py_init_values(void);
/* Raises the exception for a status other than TW_OK, unless a callback has raised its own. */
bool tw_py_check(tw_status status);
bool tw_py_count(Py_ssize_t given, Py_ssize_t wanted);
/* In these, `name` is what a message calls the argument. The text lasts as long as `object`. */
bool tw_py_text(PyObject *object, const char *name, const char **text);
bool tw_py_integer(PyObject *object, const char *name, int64_t *value);
bool tw_py_integers(PyObject *sequence, const char *name, int *count, int64_t values[TW_MAX_RANK]);
bool tw_py_type(PyObject *dtype, const char *name, tw_type *type);
bool tw_py_device(PyObject *object, tw_device **device);
/* Borrowed. */
PyObject *tw_py_type_name(tw_type type);
/* The outcome of a call that hands over text, which is freed. */
PyObject *tw_py_take_text(tw_status status, char *text);
PyObject *tw_py_tuple(int count, const int64_t *values);
/* An attribute of a module of this package. */
PyObject *tw_py_import(const char *module, const char *attribute);

/* ---- kinds.c: types of array ---- */

/* All is borrowed, until Python code next runs. */
typedef struct tw_py_kind {
    PyObject *type;
    bool is_plain;               /* the memory of such an array, if it has any, always holds its values */
    const dl_exchange *exchange; /* NULL if it has none that will do */
    PyObject *is_neg;            /* PyTorch's method of that name, or NULL */
} tw_py_kind;

bool tw_py_init_kinds(void);
bool tw_py_kind_of(PyObject *object, tw_py_kind *kind);
/* Its object of _frameworks.py. Borrowed, since BY_TYPE forgets nothing. */
PyObject *tw_py_framework_of(PyObject *object);
/* Has the framework refuse an array whose memory does not hold its values. */
bool tw_py_check_values(PyObject *object, const char *name);

/* ---- arrays.c: the arrays of one call ---- */

enum { ON_HOST = -1, NOWHERE = -2, IN_BUFFER = -3, MAX_ARRAYS = 72, FIRST_ARRAYS = 8 };

typedef struct tw_py_array {
    tw_tensor tensor;
    int64_t shape[TW_MAX_RANK], strides[TW_MAX_RANK];
    int place; /* a CUDA device's number, ON_HOST, IN_BUFFER for a DeviceArray, or NOWHERE for a Spec */
    tw_device *holder; /* of a DeviceArray, and otherwise NULL */
    bool read_only;
    bool is_boolean;             /* read as u8, and never written, since it can hold only 0 and 1 */
    PyObject *object, *exported; /* owned; each may be NULL */
} tw_py_array;

/* The first array read is the leader: its framework allocates, and gives the device and the stream. */
typedef struct tw_py_call {
    const dl_exchange *exchange; /* the leader's, if it has one */
    bool dry;                    /* no memory will be touched, so a Spec will do */
    bool copies;                 /* each array that is only read is replaced by a copy */
    tw_device *device;           /* NULL until the call is placed */
    void *stream;
    bool host_memory, must_wait;
    PyThreadState *thread;  /* while the GIL is released */
    PyObject *named_inputs; /* a list of pairs, owned; may be NULL */
    int count;
    tw_py_array *later_arrays; /* on the heap, since a small stack cannot hold them all */
    tw_py_array arrays[FIRST_ARRAYS];
} tw_py_call;

bool tw_py_init_arrays(void);
void tw_py_begin(tw_py_call *call, bool dry);
/* Lets go of the arrays. */
void tw_py_end(tw_py_call *call);

/* A FRESH array is written too, but its framework need not be told: it is new, or the framework knows. */
typedef enum tw_py_use { READ, WRITTEN, FRESH } tw_py_use;

tw_py_array *tw_py_read(tw_py_call *call, PyObject *object, const char *name, tw_py_use use);
/* A number or a 0-d array on the host becomes a scalar, which leads no call, and anything else a tensor. */
bool tw_py_read_input(tw_py_call *call, PyObject *object, tw_input *input);
/* A new array of the leader's kind, on its device. `order` lists its axes as they lie in memory, the slowest
 * first. NULL is 0, 1, 2 and so on. */
tw_py_array *tw_py_allocate(tw_py_call *call, tw_type type, int rank, const int64_t *shape, const int *order);

/* Sets `device`, `stream` and `host_memory` from the leader and the caller's choice: maybe NULL or None. */
bool tw_py_place(tw_py_call *call, PyObject *device);
/* These go round the work. The second takes its status. */
void tw_py_release_gil(tw_py_call *call);
bool tw_py_finish(tw_py_call *call, tw_status status);
/* For tw_args.get_scratch, with the call as context. */
void *tw_py_get_scratch(void *context, size_t size);

/* ---- numpy.c and dlpack.c: the kinds of array that are read without running Python code ---- */

typedef enum tw_py_outcome { FAILED, DONE, NEEDS_EXPORT } tw_py_outcome;

static inline bool tw_py_set_rank(tw_py_array *array, const char *name, int rank) {
    array->tensor.rank = rank;
    return rank <= TW_MAX_RANK ||
           REFUSE(PyExc_ValueError, "%s has %d axes; the limit is %d", name, rank, TW_MAX_RANK);
}

bool tw_py_init_numpy(void);
extern PyTypeObject *tw_py_ndarray_type;
static inline bool tw_py_is_ndarray(PyObject *object) {
    return PyObject_TypeCheck(object, tw_py_ndarray_type);
}
tw_py_outcome tw_py_read_ndarray(tw_py_array *array, PyObject *object, const char *name);
/* Gives an object and memory to an array that has a type, a shape and strides with no gaps. */
bool tw_py_make_ndarray(tw_py_array *array);
/* An array of bytes that lie in `owner`'s memory, which it holds. */
PyObject *tw_py_wrap_bytes(void *data, size_t size, PyObject *owner);

/* Through the exchange API, if the array's type has one. */
tw_py_outcome tw_py_read_exchanged(tw_py_call *call, tw_py_array *array, tw_py_kind kind, const char *name,
                                   tw_py_use use);
bool tw_py_read_capsule(tw_py_array *array, PyObject *capsule, const char *name);

/* ---- buffers.c ---- */

bool tw_py_init_buffers(void);
/* Whether it is a DeviceArray. */
bool tw_py_is_resident(PyObject *object);
bool tw_py_read_resident(tw_py_array *array, const char *name);

/* ---- quantized.c ---- */

bool tw_py_init_quantized(void);
bool tw_py_is_quantized(PyObject *object);
/* As tw_py_read() and tw_result_type(), for operands that may be quantized. */
tw_py_array *tw_py_read_operand(tw_py_call *call, PyObject *object, const char *name, tw_py_use use);
tw_type tw_py_result_type(const tw_tensor *a, const tw_tensor *b);

/* ---- operations.c ---- */

/* From (seconds, memory, a function of a trial's fields). What that function raises is left set. */
bool tw_py_read_tuning(PyObject *object, tw_tuning *tuning);

/* ---- results.c ---- */

bool tw_py_init_results(void);

/* ---- The module's functions, a table from each file ---- */

extern PyMethodDef tw_py_buffer_functions[], tw_py_kernel_functions[], tw_py_operation_functions[],
    tw_py_quantized_functions[], tw_py_signature_functions[], tw_py_stored_functions[],
    tw_py_thread_functions[], tw_py_weights_functions[];
