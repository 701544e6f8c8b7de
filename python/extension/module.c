/* The module tilewright._core, and its functions about the library, its devices and its cache. */
#include "binding.h"

#include <sys/syscall.h>
#include <unistd.h>

static PyObject *name_and_description(const tw_device *device) {
    return Py_BuildValue("ss", tw_device_name(device), tw_device_description(device));
}

static PyObject *device_at(PyObject *Py_UNUSED(module), PyObject *index) {
    int64_t number;
    if (!tw_py_integer(index, "index", &number)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const tw_device *device = tw_device_at((int)number);
    PyEval_RestoreThread(thread);
    return device ? name_and_description(device) : Py_NewRef(Py_None);
}

static PyObject *find_device(PyObject *Py_UNUSED(module), PyObject *name) {
    tw_device *device;
    return tw_py_device(name, &device) ? name_and_description(device) : NULL;
}

static PyObject *describe_cache(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    char *text = NULL;
    const tw_status status = tw_cache_describe(&text);
    return tw_py_take_text(status, text);
}

static PyObject *clear_cache(PyObject *Py_UNUSED(module), PyObject *part) {
    int64_t contents;
    const bool cleared =
        tw_py_integer(part, "part", &contents) && tw_py_check(tw_cache_clear((tw_cache_contents)contents));
    return cleared ? Py_NewRef(Py_None) : NULL;
}

/* Runs Python's signal handlers during long work, which ends if one raises. Only the main thread has them,
 * and no other may take the GIL here: at exit, that would end it in the middle of a product. */
static bool run_signal_handlers(void) {
    if (syscall(SYS_gettid) != getpid()) return false;
    const PyGILState_STATE state = PyGILState_Ensure();
    const bool has_raised = PyErr_Occurred() || PyErr_CheckSignals() < 0;
    PyGILState_Release(state);
    return has_raised;
}

static PyMethodDef functions[] = {{"device_at", device_at, METH_O, NULL},
                                  {"find_device", find_device, METH_O, NULL},
                                  {"describe_cache", describe_cache, METH_NOARGS, NULL},
                                  {"clear_cache", clear_cache, METH_O, NULL},
                                  {0}};

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tilewright._core", .m_size = -1,
                                     .m_methods = functions};
    if (!tw_py_init_values() || !tw_py_init_numpy() || !tw_py_init_kinds() || !tw_py_init_arrays() ||
        !tw_py_init_buffers() || !tw_py_init_quantized() || !tw_py_init_results())
        return NULL;
    tw_set_interrupt(run_signal_handlers);
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "version", tw_version()) < 0 ||
                   PyModule_AddFunctions(module, tw_py_buffer_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_operation_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_quantized_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_signature_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_stored_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_thread_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_weights_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_kernel_functions) < 0))
        Py_CLEAR(module);
    return module;
}
