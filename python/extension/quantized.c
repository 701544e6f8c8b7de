/* Quantized tensors: reading one as an operand, and the library's functions for them. */
#include "binding.h"

static PyObject *quantized_type, *data_name, *description_name;

bool tw_py_init_quantized(void) {
    return (quantized_type = tw_py_import("tilewright._quantized", "Quantized")) &&
           (data_name = PyUnicode_InternFromString("data")) &&
           (description_name = PyUnicode_InternFromString("_description"));
}

bool tw_py_is_quantized(PyObject *object) {
    return PyObject_TypeCheck(object, (PyTypeObject *)quantized_type);
}

/* `description` is (format, shape, transposed), and must outlive the tensor. */
static bool describe(PyObject *description, tw_tensor *tensor, int64_t shape[TW_MAX_RANK]) {
    PyObject *format, *extents;
    int transposed;
    if (!PyArg_ParseTuple(description, "OOp", &format, &extents, &transposed)) return false;
    tensor->type = TW_NONE;
    tensor->shape = shape;
    tensor->strides = NULL;
    tensor->transposed = transposed;
    return tw_py_text(format, "format", &tensor->format) &&
           tw_py_integers(extents, "shape", &tensor->rank, shape);
}

static bool count_bytes(tw_py_array *array, const char *name) {
    if (array->tensor.type != TW_U8 && array->tensor.type != TW_I8)
        return REFUSE(PyExc_TypeError, "the data of %s is %s; it must be bytes", name,
                      tw_type_name(array->tensor.type));
    uint64_t size = 1;
    bool is_contiguous = true;
    for (int i = array->tensor.rank - 1; i >= 0; size *= (uint64_t)array->shape[i--])
        is_contiguous &= array->shape[i] == 1 || (uint64_t)array->strides[i] == size;
    array->tensor.size = size;
    return is_contiguous || size == 0 ||
           REFUSE(PyExc_ValueError, "the data of %s has gaps; it must be contiguous", name);
}

/* A Quantized is frozen and the caller holds it, so its format's text outlasts the call. */
tw_py_array *tw_py_read_operand(tw_py_call *call, PyObject *object, const char *name, tw_py_use use) {
    if (!tw_py_is_quantized(object)) return tw_py_read(call, object, name, use);
    PyObject *data = PyObject_GetAttr(object, data_name);
    PyObject *description = data ? PyObject_GetAttr(object, description_name) : NULL;
    tw_py_array *array = description ? tw_py_read(call, data, name, use) : NULL;
    const bool ok = array && count_bytes(array, name) && describe(description, &array->tensor, array->shape);
    Py_XDECREF(data);
    Py_XDECREF(description);
    return ok ? array : NULL;
}

tw_type tw_py_result_type(const tw_tensor *a, const tw_tensor *b) {
    if (!a->format && !b->format) return tw_result_type(a->type, b->type);
    const tw_type other = a->format ? b->type : a->type;
    const bool is_wide_float = other == TW_F16 || other == TW_F32 || other == TW_F64;
    return is_wide_float ? other : tw_type_size(other) > 1 && other != TW_BF16 ? TW_F32 : TW_BF16;
}

/* ---- Functions ---- */

/* (format, array, device): the format's fastest order where a call on that array would run. */
static PyObject *fastest_format(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    const char *format;
    char fastest[TW_FORMAT_SIZE];
    tw_py_call call;
    tw_py_begin(&call, false);
    const bool ok = tw_py_count(count, 3) && tw_py_text(arguments[0], "format", &format) &&
                    tw_py_read_operand(&call, arguments[1], "the array", READ) &&
                    tw_py_place(&call, arguments[2]) &&
                    tw_py_check(tw_fastest_format(call.device, format, fastest));
    tw_py_end(&call);
    return ok ? PyUnicode_FromString(fastest) : NULL;
}

static PyObject *quantized_size(PyObject *Py_UNUSED(module), PyObject *description) {
    tw_tensor tensor = {0};
    int64_t shape[TW_MAX_RANK];
    size_t size;
    return describe(description, &tensor, shape) && tw_py_check(tw_quantized_size(&tensor, &size))
               ? PyLong_FromSize_t(size)
               : NULL;
}

enum { TO_QUANTIZE = -2, TO_DEQUANTIZE = -1 }; /* otherwise, a tw_convention */

static bool read_arguments(tw_py_call *call, PyObject *const *arguments, tw_quantize_args *args) {
    static const char *const names[] = {"the source", "the result",  "scales",
                                        "zeros",      "group_index", "tensor_scale"};
    const tw_tensor **tensors[] = {&args->from,  &args->to,          &args->scales,
                                   &args->zeros, &args->group_index, &args->tensor_scale};
    for (size_t i = 0; i < COUNT(names); i++) {
        if (i >= 2 && arguments[2 + i] == Py_None) continue;
        const tw_py_array *array =
            tw_py_read_operand(call, arguments[2 + i], names[i], tensors[i] == &args->to ? FRESH : READ);
        if (!array) return false;
        *tensors[i] = &array->tensor;
    }
    if (!tw_py_place(call, arguments[1])) return false;
    args->device = call->device;
    args->stream = call->stream;
    args->host_memory = call->host_memory;
    return true;
}

/* (what to do, device, and the six tensors of tw_quantize_args) */
static PyObject *recode(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    tw_quantize_args args = {0};
    int64_t verb;
    tw_py_call call;
    tw_py_begin(&call, false);
    bool ok = tw_py_count(count, 8) && tw_py_integer(arguments[0], "verb", &verb) &&
              read_arguments(&call, arguments, &args);
    if (ok) {
        args.convention = verb < 0 ? 0 : (tw_convention)verb;
        tw_py_release_gil(&call);
        ok = tw_py_finish(&call, verb == TO_QUANTIZE     ? tw_quantize(&args)
                                 : verb == TO_DEQUANTIZE ? tw_dequantize(&args)
                                                         : tw_import(&args));
    }
    tw_py_end(&call);
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef tw_py_quantized_functions[] = {FASTCALL("fastest_format", fastest_format),
                                           FASTCALL("recode", recode),
                                           {"quantized_size", quantized_size, METH_O, NULL},
                                           {0}};
