/* Turns (kernel, inputs, outputs, blocks, device), as _kernels.py passes them, into a call of tw_kernel(). */
#include "binding.h"

typedef struct launch {
    tw_kernel_args args;
    tw_input constants[TW_MAX_INPUTS], values[TW_MAX_INPUTS];
    char names[TW_MAX_INPUTS][24];
    tw_py_call call;
} launch;

static bool read_int(PyObject *object, const char *name, int *value) {
    int64_t wide;
    if (!tw_py_integer(object, name, &wide)) return false;
    *value = (int)wide;
    return *value == wide || REFUSE(PyExc_ValueError, "%s is %R, which does not fit 32 bits", name, object);
}

/* An integer is i64, whatever its type, since its macro does not show that. A float keeps its type. */
static bool read_number(launch *l, PyObject *number, tw_input *constant) {
    if (!PyIndex_Check(number) || tw_py_is_ndarray(number))
        return tw_py_read_input(&l->call, number, constant);
    int64_t value;
    if (!tw_py_integer(number, constant->name, &value)) return false;
    constant->scalar = tw_i64(value);
    return true;
}

static bool read_constants(launch *l, PyObject *pairs) {
    const Py_ssize_t count = PyTuple_Size(pairs);
    if (count > TW_MAX_INPUTS)
        return REFUSE(PyExc_ValueError, "there are %zd constants; the limit is %d", count, TW_MAX_INPUTS);
    for (int i = 0; i < count; i++) {
        PyObject *name, *number;
        tw_input *constant = &l->constants[i];
        *constant = (tw_input){0};
        if (!PyArg_UnpackTuple(PyTuple_GetItem(pairs, i), "constant", 2, 2, &name, &number) ||
            !tw_py_text(name, "a constant's name", &constant->name) || !read_number(l, number, constant))
            return false;
    }
    l->args.constants = l->constants;
    l->args.constant_count = (int)count;
    return count >= 0;
}

static bool read_kernel(launch *l, PyObject *kernel) {
    PyObject *source, *name, *file, *constants, *threads, *shared_bytes;
    tw_kernel_args *args = &l->args;
    return PyArg_UnpackTuple(kernel, "kernel", 6, 6, &source, &name, &file, &constants, &threads,
                             &shared_bytes) &&
           tw_py_text(source, "source", &args->source) && tw_py_text(name, "name", &args->name) &&
           tw_py_text(file, "file", &args->file) && read_constants(l, constants) &&
           read_int(threads, "threads", &args->threads) &&
           read_int(shared_bytes, "shared_bytes", &args->shared_bytes);
}

static bool read_blocks(tw_kernel_args *args, PyObject *object) {
    int64_t blocks[TW_MAX_RANK];
    if (!PySequence_Check(object)) return tw_py_integer(object, "blocks", args->blocks);
    if (!tw_py_integers(object, "blocks", &args->block_axes, blocks)) return false;
    if (args->block_axes < 1 || args->block_axes > 3)
        return REFUSE(PyExc_ValueError, "blocks is %R; it must have 1 to 3 entries", object);
    memcpy(args->blocks, blocks, args->block_axes * sizeof *blocks);
    return true;
}

static tw_input *name_value(launch *l, int index, const char *kind, int number) {
    snprintf(l->names[index], sizeof l->names[index], "%s %d", kind, number);
    l->values[index] = (tw_input){.name = l->names[index]};
    return &l->values[index];
}

static bool read_input(launch *l, PyObject *object, tw_input *input) {
    if (!tw_py_is_quantized(object)) return tw_py_read_input(&l->call, object, input);
    const tw_py_array *array = tw_py_read_operand(&l->call, object, input->name, READ);
    if (array) input->tensor = &array->tensor;
    return array;
}

/* The outputs come first, so that the leader is an array. */
static bool read_values(launch *l, PyObject *inputs, PyObject *outputs) {
    const Py_ssize_t input_count = PyTuple_Size(inputs), output_count = PyTuple_Size(outputs);
    if (input_count < 0 || output_count < 1 || input_count + output_count > TW_MAX_INPUTS)
        return REFUSE(PyExc_ValueError,
                      "there are %zd inputs and %zd outputs; a kernel needs an output, and takes %d in all",
                      input_count, output_count, TW_MAX_INPUTS);
    for (int i = 0; i < output_count; i++) {
        tw_input *output = name_value(l, i, "output", i);
        const tw_py_array *array =
            tw_py_read_operand(&l->call, PyTuple_GetItem(outputs, i), output->name, WRITTEN);
        if (!array) return false;
        output->tensor = &array->tensor;
    }
    for (int i = 0; i < input_count; i++)
        if (!read_input(l, PyTuple_GetItem(inputs, i), name_value(l, (int)output_count + i, "input", i)))
            return false;
    l->args.outputs = l->values;
    l->args.output_count = (int)output_count;
    l->args.inputs = l->values + output_count;
    l->args.input_count = (int)input_count;
    return true;
}

static PyObject *launch_kernel(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    launch l;
    l.args = (tw_kernel_args){0};
    tw_py_begin(&l.call, false);
    bool ok = tw_py_count(count, 5) && read_kernel(&l, arguments[0]) &&
              read_values(&l, arguments[1], arguments[2]) && read_blocks(&l.args, arguments[3]) &&
              tw_py_place(&l.call, arguments[4]);
    if (ok) {
        l.args.device = l.call.device;
        l.args.stream = l.call.stream;
        l.args.host_memory = l.call.host_memory;
        tw_py_release_gil(&l.call);
        ok = tw_py_finish(&l.call, tw_kernel(&l.args));
    }
    tw_py_end(&l.call);
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef tw_py_kernel_functions[] = {FASTCALL("launch", launch_kernel), {0}};
