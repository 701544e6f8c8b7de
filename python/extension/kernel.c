/* Turns (kernel, blocks, inputs, outputs, device, tuning), as _kernels.py passes them, into a call of
 * tw_kernel() or tw_kernel_tune(). */
#include "binding.h"

typedef struct launch {
    tw_kernel_args args;
    tw_alternative *candidates; /* owned, and followed by room for their constants */
    tw_input values[TW_MAX_INPUTS];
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

static bool read_constants(launch *l, PyObject *pairs, tw_input *constants, tw_alternative *candidate) {
    const Py_ssize_t count = PyTuple_Size(pairs);
    if (count > TW_MAX_INPUTS)
        return REFUSE(PyExc_ValueError, "there are %zd constants; the limit is %d", count, TW_MAX_INPUTS);
    for (int i = 0; i < count; i++) {
        PyObject *name, *number;
        tw_input *constant = &constants[i];
        *constant = (tw_input){0};
        if (!PyArg_UnpackTuple(PyTuple_GetItem(pairs, i), "constant", 2, 2, &name, &number) ||
            !tw_py_text(name, "a constant's name", &constant->name) || !read_number(l, number, constant))
            return false;
    }
    candidate->constants = constants;
    candidate->constant_count = (int)count;
    return count >= 0;
}

static bool read_blocks(PyObject *object, tw_alternative *candidate, int *most_axes) {
    int64_t blocks[TW_MAX_RANK];
    int axes = 1;
    if (!(PySequence_Check(object) ? tw_py_integers(object, "blocks", &axes, blocks)
                                   : tw_py_integer(object, "blocks", blocks)))
        return false;
    if (axes < 1 || axes > 3)
        return REFUSE(PyExc_ValueError, "blocks is %R; it must have 1 to 3 entries", object);
    for (int i = 0; i < 3; i++) candidate->blocks[i] = i < axes ? blocks[i] : 1;
    if (axes > *most_axes) *most_axes = axes;
    return true;
}

/* `ways` has (constants, threads, shared_bytes) for each candidate, and `grids` has its blocks. */
static bool read_candidates(launch *l, PyObject *ways, PyObject *grids) {
    tw_kernel_args *args = &l->args;
    const Py_ssize_t count = PyTuple_Size(ways);
    if (count < 1) return REFUSE(PyExc_ValueError, "a kernel needs a candidate");
    l->candidates = PyMem_Malloc((size_t)count * (sizeof(tw_alternative) + TW_MAX_INPUTS * sizeof(tw_input)));
    if (!l->candidates) return (void)PyErr_NoMemory(), false;
    tw_input *room = (tw_input *)(l->candidates + count);
    for (Py_ssize_t i = 0; i < count; i++) {
        tw_alternative *candidate = &l->candidates[i];
        PyObject *constants, *threads, *shared_bytes, *blocks = PyList_GetItem(grids, i);
        if (!blocks ||
            !PyArg_UnpackTuple(PyTuple_GetItem(ways, i), "way", 3, 3, &constants, &threads, &shared_bytes) ||
            !read_constants(l, constants, room + i * TW_MAX_INPUTS, candidate) ||
            !read_int(threads, "threads", &candidate->threads) ||
            !read_int(shared_bytes, "shared_bytes", &candidate->shared_bytes) ||
            !read_blocks(blocks, candidate, &args->block_axes))
            return false;
    }
    const tw_alternative *first = l->candidates;
    args->constants = first->constants, args->constant_count = first->constant_count;
    args->threads = first->threads, args->shared_bytes = first->shared_bytes;
    memcpy(args->blocks, first->blocks, sizeof args->blocks);
    args->alternatives = first + 1, args->alternative_count = count - 1;
    return true;
}

static bool read_kernel(launch *l, PyObject *kernel, PyObject *grids) {
    PyObject *source, *name, *file, *ways;
    tw_kernel_args *args = &l->args;
    return PyArg_UnpackTuple(kernel, "kernel", 4, 4, &source, &name, &file, &ways) &&
           tw_py_text(source, "source", &args->source) && tw_py_text(name, "name", &args->name) &&
           tw_py_text(file, "file", &args->file) && read_candidates(l, ways, grids);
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
    l.candidates = NULL;
    tw_tuning tuning = {0};
    tw_py_begin(&l.call, false);
    bool ok = tw_py_count(count, 6) && read_kernel(&l, arguments[0], arguments[1]) &&
              read_values(&l, arguments[2], arguments[3]) && tw_py_place(&l.call, arguments[4]) &&
              (arguments[5] == Py_None || tw_py_read_tuning(arguments[5], &tuning));
    if (ok) {
        l.args.device = l.call.device;
        l.args.stream = l.call.stream;
        l.args.host_memory = l.call.host_memory;
        tw_py_release_gil(&l.call);
        ok = tw_py_finish(&l.call, tuning.progress ? tw_kernel_tune(&l.args, &tuning) : tw_kernel(&l.args)) &&
             !PyErr_Occurred();
    }
    tw_py_end(&l.call);
    PyMem_Free(l.candidates);
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef tw_py_kernel_functions[] = {FASTCALL("launch", launch_kernel), {0}};
