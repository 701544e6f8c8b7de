/* The module tilewright._core, and its functions about the library and its devices. */
#include "binding.h"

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

static PyMethodDef functions[] = {
    {"device_at", device_at, METH_O, NULL}, {"find_device", find_device, METH_O, NULL}, {0}};

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tilewright._core", .m_size = -1,
                                     .m_methods = functions};
    if (!tw_py_init_values() || !tw_py_init_arrays()) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "version", tw_version()) < 0 ||
                   PyModule_AddFunctions(module, tw_py_buffer_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_product_functions) < 0 ||
                   PyModule_AddFunctions(module, tw_py_kernel_functions) < 0))
        Py_CLEAR(module);
    return module;
}
