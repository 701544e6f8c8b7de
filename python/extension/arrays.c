/* Describes Python's arrays as tensors. NumPy's arrays and those with DLPack's exchange API are read in place
 * without running Python code. For anything else, _frameworks.py is asked for something that can be. */
#include "binding.h"

typedef enum outcome { FAILED, DONE, NEEDS_EXPORT } outcome;

static PyObject *ndarray_type, *spec_type, *frameworks;
static PyObject *dtype_name, *isnative_name, *is_neg_name, *empty_name;

bool tw_py_init_arrays(void) {
    return (ndarray_type = tw_py_import("numpy", "ndarray")) &&
           (spec_type = tw_py_import("tilewright._types", "Spec")) &&
           (frameworks = tw_py_import("tilewright._frameworks", "BY_TYPE")) &&
           (dtype_name = PyUnicode_InternFromString("dtype")) &&
           (isnative_name = PyUnicode_InternFromString("isnative")) &&
           (is_neg_name = PyUnicode_InternFromString("is_neg")) &&
           (empty_name = PyUnicode_InternFromString("empty"));
}

void tw_py_begin(tw_py_call *call, bool dry) {
    memset(call, 0, offsetof(tw_py_call, arrays));
    call->dry = dry;
}

void tw_py_end(tw_py_call *call) {
    for (tw_py_array *array = call->arrays; array < call->arrays + call->count; array++) {
        if (array->view.obj) PyBuffer_Release(&array->view);
        Py_XDECREF(array->exported);
        Py_XDECREF(array->object);
    }
    Py_XDECREF(call->framework);
}

static tw_py_array *next_array(tw_py_call *call, PyObject *object) {
    if (call->count == MAX_ARRAYS) {
        PyErr_Format(PyExc_ValueError, "a call takes at most %d arrays", MAX_ARRAYS);
        return NULL;
    }
    tw_py_array *array = &call->arrays[call->count++];
    array->tensor = (tw_tensor){.shape = array->shape, .strides = array->strides};
    array->place = NOWHERE;
    array->read_only = false;
    array->object = Py_XNewRef(object);
    array->exported = array->view.obj = NULL;
    return array;
}

static void pack_strides(tw_py_array *array, bool channels_last) {
    uint64_t inside = channels_last ? array->shape[1] : 1; /* the library refuses a size that wraps */
    for (int i = array->tensor.rank - 1; i >= 0; i--) {
        const bool innermost = channels_last && i == 1;
        array->strides[i] = innermost ? 1 : (int64_t)inside;
        if (!innermost) inside *= (uint64_t)array->shape[i];
    }
}

static bool set_rank(tw_py_array *array, const char *name, int rank) {
    array->tensor.rank = rank;
    return rank <= TW_MAX_RANK ||
           REFUSE(PyExc_ValueError, "%s has %d axes; the limit is %d", name, rank, TW_MAX_RANK);
}

/* ---- NumPy ---- */

static outcome read_ndarray(tw_py_array *array, PyObject *object, const char *name) {
    PyObject *dtype = PyObject_GetAttr(object, dtype_name);
    PyObject *native =
        dtype && tw_py_type(dtype, name, &array->tensor.type) ? PyObject_GetAttr(dtype, isnative_name) : NULL;
    bool regular = native == Py_True;
    Py_XDECREF(dtype);
    if (!native) return FAILED;
    Py_DECREF(native);

    /* The format is not asked for, because the types of ml_dtypes have none. */
    Py_buffer *view = &array->view;
    if (PyObject_GetBuffer(object, view, PyBUF_STRIDES) < 0 || !set_rank(array, name, view->ndim))
        return FAILED;
    regular &= (uintptr_t)view->buf % view->itemsize == 0;
    for (int i = 0; i < view->ndim; i++) {
        array->shape[i] = view->shape[i];
        array->strides[i] = view->strides[i] / view->itemsize;
        regular &= view->shape[i] <= 1 || view->strides[i] % view->itemsize == 0;
    }
    array->tensor.data = view->buf;
    array->place = ON_HOST;
    array->read_only = view->readonly;
    if (!regular) PyBuffer_Release(view);
    return regular ? DONE : NEEDS_EXPORT;
}

/* ---- DLPack ---- */

static tw_type type_from_dlpack(const dl_tensor *tensor, uint64_t flags) {
    static const struct {
        uint8_t code, bits;
        tw_type type;
    } types[] = {
        {DL_FLOAT, 16, TW_F16}, {DL_BFLOAT, 16, TW_BF16}, {DL_FLOAT, 32, TW_F32}, {DL_FLOAT, 64, TW_F64},
        {DL_E4M3, 8, TW_E4M3},  {DL_E5M2, 8, TW_E5M2},    {DL_E2M1, 4, TW_E2M1},  {DL_E2M3, 6, TW_E2M3},
        {DL_E3M2, 6, TW_E3M2},  {DL_UE8M0, 8, TW_UE8M0},  {DL_INT, 8, TW_I8},     {DL_INT, 16, TW_I16},
        {DL_INT, 32, TW_I32},   {DL_INT, 64, TW_I64},     {DL_UINT, 8, TW_U8},    {DL_UINT, 16, TW_U16},
        {DL_UINT, 32, TW_U32},  {DL_UINT, 64, TW_U64},    {DL_BOOL, 8, TW_U8},
    };
    if (tensor->lanes != 1 || (tensor->bits < 8 && !(flags & DL_PADDED_TO_BYTES))) return TW_NONE;
    for (size_t i = 0; i < COUNT(types); i++)
        if (types[i].code == tensor->code && types[i].bits == tensor->bits) return types[i].type;
    return TW_NONE;
}

static bool read_dlpack(tw_py_array *array, const dl_tensor *tensor, uint64_t flags, const char *name) {
    switch (tensor->device_type) {
    case DL_CPU:
    case DL_CUDA_HOST: array->place = ON_HOST; break;
    case DL_CUDA:
    case DL_CUDA_MANAGED: array->place = tensor->device_id; break;
    default:
        return REFUSE(PyExc_ValueError, "%s is on a device of DLPack type %d; it must be on the host or CUDA",
                      name, tensor->device_type);
    }
    if (!(array->tensor.type = type_from_dlpack(tensor, flags)))
        return REFUSE(PyExc_TypeError,
                      "%s has elements of DLPack code %d, with %d bits and %d lanes; they must be real "
                      "numbers of a type that tilewright has, each in whole bytes",
                      name, tensor->code, tensor->bits, tensor->lanes);
    if (!set_rank(array, name, tensor->rank)) return false;
    for (int i = 0; i < tensor->rank; i++) array->shape[i] = tensor->shape[i];
    for (int i = 0; i < tensor->rank && tensor->strides; i++) array->strides[i] = tensor->strides[i];
    if (!tensor->strides) pack_strides(array, false);
    array->tensor.data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    array->read_only = flags & (DL_READ_ONLY | DL_COPIED);
    return true;
}

/* The capsule is never renamed, so it still owns the tensor, and frees it when the call lets go. */
static bool read_capsule(tw_py_array *array, PyObject *capsule, const char *name) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return read_dlpack(array, PyCapsule_GetPointer(capsule, "dltensor"), 0, name);
    const dl_versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!managed) return false;
    if (managed->major != DL_MAJOR_VERSION)
        return REFUSE(PyExc_TypeError, "%s uses DLPack %u; only version 1 is read", name, managed->major);
    return read_dlpack(array, &managed->tensor, managed->flags, name);
}

typedef struct exchange_type {
    PyObject *type;
    const dl_exchange *exchange; /* NULL if it has none that will do */
    bool negates_lazily;
} exchange_type;

/* A model's calls mix a few types (tensors and parameters), so the last few are remembered. */
static exchange_type exchange_of(PyObject *type) {
    static exchange_type recent[4];
    static unsigned next;
    for (size_t i = 0; i < COUNT(recent); i++)
        if (recent[i].type == type) return recent[i];

    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const dl_exchange *exchange = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    PyErr_Clear();
    while (exchange && exchange->major != DL_MAJOR_VERSION) exchange = exchange->older;
    const exchange_type found = {Py_NewRef(type), exchange && exchange->describe ? exchange : NULL,
                                 PyObject_HasAttr(type, is_neg_name)};
    exchange_type *slot = &recent[next++ % COUNT(recent)];
    PyObject *evicted = slot->type;
    *slot = found;
    Py_XDECREF(evicted);
    return found;
}

static outcome read_exchanged(tw_py_call *call, tw_py_array *array, PyObject *object, const char *name) {
    const exchange_type kind = exchange_of((PyObject *)Py_TYPE(object));
    if (!kind.exchange) return NEEDS_EXPORT;
    if (kind.negates_lazily) { /* DLPack cannot say that a tensor's values are minus what its memory holds */
        PyObject *negated = PyObject_CallMethodObjArgs(object, is_neg_name, NULL);
        if (!negated) return FAILED;
        const bool plain = negated == Py_False;
        Py_DECREF(negated);
        if (!plain) return NEEDS_EXPORT;
    }
    dl_tensor tensor;
    if (kind.exchange->describe(object, &tensor) != 0) {
        PyErr_Clear(); /* the export fails too, and says why in the framework's terms */
        return NEEDS_EXPORT;
    }
    if (!read_dlpack(array, &tensor, 0, name)) return FAILED;
    if (array == call->arrays) call->exchange = kind.exchange;
    if ((uintptr_t)array->tensor.data % tw_type_size(array->tensor.type)) return NEEDS_EXPORT;
    /* Another framework's array has to be ordered against the leader's stream. */
    return array->place == ON_HOST || kind.exchange == call->exchange ? DONE : NEEDS_EXPORT;
}

/* ---- Any array ---- */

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

static bool read_address(tw_py_array *array, PyObject *spec, const char *name) {
    PyObject *address = PyObject_CallMethod(spec, "address", NULL);
    const bool ok = address &&
                    (address != Py_None ||
                     REFUSE(PyExc_TypeError, "%s is a Spec, which has no values to compute with", name)) &&
                    (array->tensor.data = tw_py_buffer(PyTuple_GetItem(address, 0))) &&
                    tw_py_integer(PyTuple_GetItem(address, 1), name, &array->tensor.offset);
    Py_XDECREF(address);
    return ok;
}

static bool describe(tw_py_call *call, tw_py_array *array, const char *name, bool writes) {
    PyObject *object = array->object;
    const outcome direct = PyObject_TypeCheck(object, (PyTypeObject *)ndarray_type)
                               ? read_ndarray(array, object, name)
                               : read_exchanged(call, array, object, name);
    if (direct != NEEDS_EXPORT) return direct == DONE;
    if (PyObject_TypeCheck(object, (PyTypeObject *)spec_type))
        return read_spec(array, object, name) && (call->dry || read_address(array, object, name));
    array->exported = PyObject_CallMethod(call->framework, "export", "OsOi", object, name,
                                          call->arrays->object, (int)writes);
    if (!array->exported) return false;
    return PyCapsule_CheckExact(array->exported) ? read_capsule(array, array->exported, name)
                                                 : read_ndarray(array, array->exported, name) == DONE;
}

static tw_py_array *read_anywhere(tw_py_call *call, PyObject *object, const char *name, bool writes) {
    if (!call->framework && !(call->framework = PyObject_GetItem(frameworks, (PyObject *)Py_TYPE(object))))
        return NULL;
    tw_py_array *array = next_array(call, object);
    return array && describe(call, array, name, writes) ? array : NULL;
}

static const char *place_name(int place, char name[static 24]) {
    if (place < 0) return place == ON_HOST ? "the host" : "a buffer";
    snprintf(name, 24, "cuda:%d", place);
    return name;
}

static bool is_with_leader(const tw_py_call *call, const tw_py_array *array, const char *name) {
    char here[24], there[24];
    return call->dry || array->place == call->arrays->place ||
           REFUSE(PyExc_ValueError, "%s is on %s and the first operand is on %s; they must be on one device",
                  name, place_name(array->place, here), place_name(call->arrays->place, there));
}

tw_py_array *tw_py_read(tw_py_call *call, PyObject *object, const char *name) {
    tw_py_array *array = read_anywhere(call, object, name, false);
    return array && is_with_leader(call, array, name) ? array : NULL;
}

tw_py_array *tw_py_read_output(tw_py_call *call, PyObject *object, const char *name) {
    tw_py_array *array = read_anywhere(call, object, name, true);
    if (!array || !is_with_leader(call, array, name)) return NULL;
    if (!array->read_only) return array;
    PyErr_Format(PyExc_ValueError, "%s is read-only; it must be writable", name);
    return NULL;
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
    const tw_py_array *array = read_anywhere(call, object, input->name, false);
    if (!array) return false;
    if (array->place == ON_HOST && array->tensor.rank == 0 && array->tensor.data) {
        input->scalar = (tw_scalar){.type = array->tensor.type};
        memcpy(&input->scalar.bits, array->tensor.data, tw_type_size(array->tensor.type));
        return true;
    }
    input->tensor = &array->tensor;
    return is_with_leader(call, array, input->name);
}

tw_py_array *tw_py_allocate(tw_py_call *call, tw_type type, int rank, const int64_t *shape,
                            bool channels_last) {
    if (call->dry) {
        tw_py_array *array = next_array(call, NULL);
        if (!array) return NULL;
        array->tensor.type = type;
        array->tensor.rank = rank;
        memcpy(array->shape, shape, rank * sizeof *shape);
        pack_strides(array, channels_last);
        return array;
    }
    PyObject *extents = tw_py_tuple(rank, shape);
    if (!extents) return NULL;
    PyObject *object =
        PyObject_CallMethodObjArgs(call->framework, empty_name, call->arrays->object, extents,
                                   tw_py_type_name(type), channels_last ? Py_True : Py_False, NULL);
    Py_DECREF(extents);
    tw_py_array *array = object ? tw_py_read(call, object, "the result") : NULL;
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
    char name[24];
    if (!tw_py_check(tw_device_find(place_name(number, name), device))) return false;
    if (kept) found[number] = *device;
    return true;
}

static bool find_stream(tw_py_call *call) {
    if (call->exchange)
        return call->exchange->current_stream(DL_CUDA, call->arrays->place, &call->stream) == 0;
    PyObject *stream = PyObject_CallMethod(call->framework, "stream", "(O)", call->arrays->object);
    if (!stream) return false;
    call->must_wait = stream == Py_None;
    if (!call->must_wait) call->stream = PyLong_AsVoidPtr(stream);
    Py_DECREF(stream);
    return !PyErr_Occurred();
}

bool tw_py_place(tw_py_call *call, PyObject *device) {
    const int place = call->arrays->place;
    if (device && !tw_py_device(device, &call->device)) return false;
    call->host_memory = place == ON_HOST && device && strcmp(tw_device_name(call->device), "cpu") != 0;
    if (place < 0 || (call->dry && device)) return true;

    const tw_device *asked = call->device;
    if (!find_cuda(place, &call->device)) return false;
    if (asked && asked != call->device)
        return REFUSE(PyExc_ValueError,
                      "device is %s but the arrays are on cuda:%d; only host arrays are copied",
                      tw_device_name(asked), place);
    return find_stream(call);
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
    const tw_py_array *scratch = tw_py_allocate(call, TW_U8, 1, &(int64_t){(int64_t)size}, false);
    tw_py_release_gil(call);
    return scratch ? scratch->tensor.data : NULL;
}
