/* Describes Python's arrays as tensors. NumPy's arrays, DeviceArrays and those with DLPack's exchange API are
 * read in place. For anything else, _frameworks.py is asked for something that can be. */
#include "binding.h"

static PyObject *spec_type, *empty_name, *will_write_name;

bool tw_py_init_arrays(void) {
    return (spec_type = tw_py_import("tilewright._types", "Spec")) &&
           (empty_name = PyUnicode_InternFromString("empty")) &&
           (will_write_name = PyUnicode_InternFromString("will_write"));
}

void tw_py_begin(tw_py_call *call, bool dry) {
    memset(call, 0, offsetof(tw_py_call, arrays));
    call->dry = dry;
}

static tw_py_array *array_at(tw_py_call *call, int index) {
    return index < FIRST_ARRAYS ? &call->arrays[index] : &call->later_arrays[index - FIRST_ARRAYS];
}

static void drop_last_array(tw_py_call *call) {
    tw_py_array *array = array_at(call, --call->count);
    Py_XDECREF(array->exported);
    Py_XDECREF(array->object);
    if (call->count == 0) call->exchange = NULL;
}

void tw_py_end(tw_py_call *call) {
    while (call->count) drop_last_array(call);
    Py_XDECREF(call->named_inputs);
    PyMem_Free(call->later_arrays);
}

static inline tw_py_array *next_array(tw_py_call *call, PyObject *object) {
    if (call->count == MAX_ARRAYS) {
        PyErr_Format(PyExc_ValueError, "a call takes at most %d arrays", MAX_ARRAYS);
        return NULL;
    }
    if (call->count == FIRST_ARRAYS && !call->later_arrays) {
        call->later_arrays = PyMem_New(tw_py_array, MAX_ARRAYS - FIRST_ARRAYS);
        if (!call->later_arrays) return (void)PyErr_NoMemory(), NULL;
    }
    tw_py_array *array = array_at(call, call->count++);
    array->tensor = (tw_tensor){.shape = array->shape, .strides = array->strides};
    array->place = NOWHERE;
    array->holder = NULL;
    array->read_only = array->is_boolean = false;
    array->object = Py_XNewRef(object);
    array->exported = NULL;
    return array;
}

/* ---- Reading ---- */

static bool read_spec(tw_py_array *array, PyObject *spec, const char *name) {
    PyObject *fields = PyObject_CallMethod(spec, "fields", NULL);
    int stride_count;
    const bool ok = fields &&
                    tw_py_integers(PyTuple_GetItem(fields, 0), name, &array->tensor.rank, array->shape) &&
                    tw_py_type(PyTuple_GetItem(fields, 1), name, &array->tensor.type) &&
                    tw_py_integers(PyTuple_GetItem(fields, 2), name, &stride_count, array->strides);
    Py_XDECREF(fields);
    return ok;
}

static tw_py_outcome read_in_place(tw_py_call *call, tw_py_array *array, const char *name, tw_py_use use) {
    PyObject *object = array->object;
    if (Py_TYPE(object) == tw_py_ndarray_type) return tw_py_read_ndarray(array, object, name);
    if (tw_py_is_resident(object)) return tw_py_read_resident(array, name) ? DONE : FAILED;
    tw_py_kind kind;
    if (!tw_py_kind_of(object, &kind)) return FAILED;
    if (!kind.is_plain && !call->dry && !(tw_py_check_values(object, name) && tw_py_kind_of(object, &kind)))
        return FAILED;
    return tw_py_is_ndarray(object) ? tw_py_read_ndarray(array, object, name)
                                    : tw_py_read_exchanged(call, array, kind, name, use);
}

static bool describe(tw_py_call *call, tw_py_array *array, const char *name, tw_py_use use) {
    PyObject *object = array->object, *leader = call->arrays->object;
    const tw_py_outcome direct = read_in_place(call, array, name, use);
    if (direct != NEEDS_EXPORT) return direct == DONE;
    if (PyObject_TypeCheck(object, (PyTypeObject *)spec_type))
        return read_spec(array, object, name) &&
               (call->dry ||
                REFUSE(PyExc_TypeError, "%s is a Spec, which has no values to compute with", name));
    PyObject *framework = tw_py_framework_of(leader);
    if (!framework) return false;
    array->exported = PyObject_CallMethod(framework, "export", "OsOi", object, name, leader, use == WRITTEN);
    if (!array->exported) return false;
    return tw_py_is_ndarray(array->exported) ? tw_py_read_ndarray(array, array->exported, name) == DONE
                                             : tw_py_read_capsule(array, array->exported, name);
}

static bool replace_by_copy(tw_py_array *array) {
    PyObject *original = array->object, *framework = tw_py_framework_of(original);
    array->object = framework ? PyObject_CallMethod(framework, "copy", "(O)", original) : NULL;
    Py_DECREF(original);
    return array->object;
}

/* Lets the array's framework refuse the write, or take note of it. */
static bool announce_write(PyObject *object, const char *name) {
    if (tw_py_is_ndarray(object) || tw_py_is_resident(object)) return true;
    PyObject *framework = tw_py_framework_of(object), *text = framework ? PyUnicode_FromString(name) : NULL;
    PyObject *none = text ? PyObject_CallMethodObjArgs(framework, will_write_name, object, text, NULL) : NULL;
    Py_XDECREF(text);
    Py_XDECREF(none);
    return none;
}

static tw_py_array *read_anywhere(tw_py_call *call, PyObject *object, const char *name, tw_py_use use) {
    tw_py_array *array = next_array(call, object);
    const bool ok = array && (use != READ || !call->copies || replace_by_copy(array)) &&
                    (use != WRITTEN || call->dry || announce_write(object, name)) &&
                    describe(call, array, name, use);
    return ok ? array : NULL;
}

enum { NAME_SIZE = 64 };

static const char *cuda_name(int number, char name[static NAME_SIZE]) {
    snprintf(name, NAME_SIZE, "cuda:%d", number);
    return name;
}

static const char *place_name(const tw_py_array *array, char name[static NAME_SIZE]) {
    if (!array->holder) return array->place < 0 ? "the host" : cuda_name(array->place, name);
    snprintf(name, NAME_SIZE, "%s (a DeviceArray)", tw_device_name(array->holder));
    return name;
}

static bool is_cpu(const tw_device *device) { return strcmp(tw_device_name(device), "cpu") == 0; }

/* A plan may be made for any device, which would take another's address for a buffer of its own. So of such
 * an address only the alignment is kept. */
static void drop_foreign_address(const tw_py_call *call, tw_py_array *array) {
    enum { BEST_ALIGNMENT = 256 };
    char name[NAME_SIZE];
    const bool is_at_home = array->holder ? array->holder == call->device
                            : array->place < 0
                                ? is_cpu(call->device)
                                : !strcmp(cuda_name(array->place, name), tw_device_name(call->device));
    if (is_at_home || (call->host_memory && !array->holder)) return;
    if (!array->holder) array->tensor.offset += (int64_t)((uintptr_t)array->tensor.data % BEST_ALIGNMENT);
    array->tensor.data = NULL;
}

/* Unless the call is dry, all its arrays must be where the leader is. */
static bool admit(const tw_py_call *call, tw_py_array *array, const char *name) {
    const tw_py_array *leader = call->arrays;
    char here[NAME_SIZE], there[NAME_SIZE];
    if (call->dry && call->device) drop_foreign_address(call, array);
    return call->dry || (array->place == leader->place && array->holder == leader->holder) ||
           REFUSE(PyExc_ValueError,
                  "%s is on %s and the first operand is on %s; they must be on one device%s", name,
                  place_name(array, here), place_name(leader, there),
                  array->holder || leader->holder ? ", where tw.to_device() can put them" : "");
}

static bool is_writable(const tw_py_array *array, const char *name) {
    if (array->is_boolean)
        return REFUSE(PyExc_TypeError, "%s holds booleans; it must hold numbers, such as u8", name);
    return !array->read_only || REFUSE(PyExc_ValueError, "%s is read-only; it must be writable", name);
}

tw_py_array *tw_py_read(tw_py_call *call, PyObject *object, const char *name, tw_py_use use) {
    tw_py_array *array = read_anywhere(call, object, name, use);
    const bool ok = array && admit(call, array, name) && (use != WRITTEN || is_writable(array, name));
    return ok ? array : NULL;
}

static bool read_integer_scalar(PyObject *object, tw_input *input) {
    int overflow;
    input->scalar = tw_i64(PyLong_AsLongLongAndOverflow(object, &overflow));
    if (!overflow) return true;
    input->scalar = (tw_scalar){PyLong_AsUnsignedLongLong(object), TW_U64};
    if (!PyErr_Occurred()) return true;
    PyErr_Clear();
    return REFUSE(PyExc_ValueError, "%s is %R, which does not fit 64 bits", input->name, object);
}

bool tw_py_read_input(tw_py_call *call, PyObject *object, tw_input *input) {
    if (PyLong_Check(object)) return read_integer_scalar(object, input);
    if (PyFloat_Check(object)) {
        input->scalar = tw_f64(PyFloat_AsDouble(object));
        return true;
    }
    tw_py_array *array = read_anywhere(call, object, input->name, READ);
    if (!array) return false;
    if (array->place == ON_HOST && array->tensor.rank == 0 && array->tensor.data) {
        input->scalar = (tw_scalar){.type = array->tensor.type};
        memcpy(&input->scalar.bits, array->tensor.data, tw_type_size(array->tensor.type));
        drop_last_array(call);
        return true;
    }
    input->tensor = &array->tensor;
    return admit(call, array, input->name);
}

/* ---- Allocating ---- */

/* An array with no object and no memory yet. */
static tw_py_array *lay_out(tw_py_call *call, tw_type type, int rank, const int64_t *shape,
                            const int *order) {
    tw_py_array *array = next_array(call, NULL);
    if (!array) return NULL;
    array->tensor.type = type;
    array->tensor.rank = rank;
    uint64_t inside = 1; /* NumPy and the library refuse a size that wraps */
    for (int i = rank - 1; i >= 0; i--) {
        const int axis = order ? order[i] : i;
        array->shape[axis] = shape[axis];
        array->strides[axis] = (int64_t)inside;
        if (shape[axis]) inside *= (uint64_t)shape[axis];
    }
    return array;
}

/* Has the leader's framework make the array that was laid out last, which is dropped. */
static PyObject *ask_framework(tw_py_call *call, const tw_tensor *x, bool names_strides) {
    PyObject *leader = call->arrays->object, *framework = tw_py_framework_of(leader);
    PyObject *shape = framework ? tw_py_tuple(x->rank, x->shape) : NULL;
    PyObject *strides = !shape ? NULL : names_strides ? tw_py_tuple(x->rank, x->strides) : Py_NewRef(Py_None);
    PyObject *object = strides ? PyObject_CallMethodObjArgs(framework, empty_name, leader, shape,
                                                            tw_py_type_name(x->type), strides, NULL)
                               : NULL;
    Py_XDECREF(shape);
    Py_XDECREF(strides);
    drop_last_array(call);
    return object;
}

tw_py_array *tw_py_allocate(tw_py_call *call, tw_type type, int rank, const int64_t *shape,
                            const int *order) {
    tw_py_array *array = lay_out(call, type, rank, shape, order);
    if (!array || call->dry) return array;
    if (tw_py_is_ndarray(call->arrays->object)) return tw_py_make_ndarray(array) ? array : NULL;
    PyObject *object = ask_framework(call, &array->tensor, order);
    array = object ? tw_py_read(call, object, "the result", FRESH) : NULL;
    Py_XDECREF(object);
    if (!array || tw_type_size(array->tensor.type) == tw_type_size(type)) return array;
    PyErr_Format(PyExc_TypeError,
                 "the result has type %s, which this framework will not allocate; name an "
                 "out_dtype that it has",
                 tw_type_name(type));
    return NULL;
}

/* ---- Devices and streams ---- */

static bool find_cuda(int number, tw_device **device) {
    static tw_device *found[64];
    const bool kept = (size_t)number < COUNT(found);
    if (kept && (*device = found[number])) return true;
    char name[NAME_SIZE];
    if (!tw_py_check(tw_device_find(cuda_name(number, name), device))) return false;
    if (kept) found[number] = *device;
    return true;
}

static bool find_stream(tw_py_call *call) {
    if (call->exchange)
        return call->exchange->current_stream(DL_CUDA, call->arrays->place, &call->stream) == 0;
    PyObject *leader = call->arrays->object, *framework = tw_py_framework_of(leader);
    PyObject *stream = framework ? PyObject_CallMethod(framework, "stream", "(O)", leader) : NULL;
    if (!stream) return false;
    call->must_wait = stream == Py_None;
    if (!call->must_wait) call->stream = PyLong_AsVoidPtr(stream);
    Py_DECREF(stream);
    return !PyErr_Occurred();
}

static bool choose_device(tw_py_call *call, tw_device *asked) {
    const tw_py_array *leader = call->arrays;
    const bool is_on_a_device = leader->place >= 0 || leader->holder;
    if (!is_on_a_device || (call->dry && asked)) {
        call->device = asked ? asked : tw_device_at(0);
        call->host_memory = leader->place == ON_HOST && asked && !is_cpu(asked);
        return true;
    }
    call->device = leader->holder;
    if (!leader->holder && !find_cuda(leader->place, &call->device)) return false;
    if (asked && asked != call->device)
        return REFUSE(PyExc_ValueError, "device is %s but the arrays are on %s; only host arrays are copied",
                      tw_device_name(asked), tw_device_name(call->device));
    return leader->holder || find_stream(call);
}

bool tw_py_place(tw_py_call *call, PyObject *device) {
    tw_device *asked = NULL;
    if (device && device != Py_None && !tw_py_device(device, &asked)) return false;
    if (!choose_device(call, asked)) return false;
    for (int i = 0; call->dry && i < call->count; i++) drop_foreign_address(call, array_at(call, i));
    return true;
}

void tw_py_release_gil(tw_py_call *call) { call->thread = PyEval_SaveThread(); }

bool tw_py_finish(tw_py_call *call, tw_status status) {
    if (status == TW_OK && call->must_wait) status = tw_synchronize(call->device, call->stream);
    PyEval_RestoreThread(call->thread);
    return tw_py_check(status);
}

/* The framework's allocator works in stream order, so the scratch can be let go as soon as the work is
 * queued. */
void *tw_py_get_scratch(void *context, size_t size) {
    tw_py_call *call = context;
    PyEval_RestoreThread(call->thread);
    const tw_py_array *scratch = tw_py_allocate(call, TW_U8, 1, &(int64_t){(int64_t)size}, NULL);
    tw_py_release_gil(call);
    return scratch ? scratch->tensor.data : NULL;
}
