/* The CPU's threads: the library's own, or those of a framework's OpenMP. The workers of either pool spin
 * after their work, so two pools that take turns on the same cores slow each other. */
#include "binding.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

/* GNU's entry to a parallel region, which LLVM's and Intel's runtimes have too. NULL if none may be used. */
static void (*_Atomic run_team)(void (*member)(void *), void *argument, unsigned threads, unsigned flags);
static int borrowed_count; /* 0 while the library's own threads serve; the GIL guards it */

typedef struct loop {
    void (*task)(void *context, int index);
    void *context;
    int count;
} loop;

static int (*member_number)(void), (*team_size)(void);

static void take_part(void *argument) {
    const loop *work = argument;
    for (int i = member_number(); i < work->count; i += team_size()) work->task(work->context, i);
}

/* The team is always the framework's whole one: GNU's runtime ends the threads that a smaller one omits. */
static void on_openmp(void *Py_UNUSED(pool), int count, void (*task)(void *, int), void *context) {
    run_team(take_part, &(loop){task, context, count}, 0, 0);
}

static bool use_threads(int count, bool borrows) {
    if (!tw_py_check(tw_set_threads(count, borrows ? on_openmp : NULL, NULL))) return false;
    borrowed_count = borrows ? count : 0;
    return true;
}

/* In a child of fork(), GNU's runtime would wait for ever for its parent's threads. */
static void leave_openmp(void) {
    run_team = NULL;
    if (borrowed_count) (void)tw_set_threads(borrowed_count, NULL, NULL);
}

/* Takes the path of a library that is loaded, and looks among those that it links. */
static PyObject *find_openmp(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *path;
    if (!PyArg_ParseTuple(arguments, "O&", PyUnicode_FSConverter, &path)) return NULL;
    void *library = member_number ? NULL : dlopen(PyBytes_AsString(path), RTLD_LAZY | RTLD_NOLOAD);
    Py_DECREF(path);
    if (library) {
        member_number = (int (*)(void))dlsym(library, "omp_get_thread_num");
        team_size = (int (*)(void))dlsym(library, "omp_get_num_threads");
        if (member_number && team_size && pthread_atfork(NULL, NULL, leave_openmp) == 0)
            run_team =
                (void (*)(void (*)(void *), void *, unsigned, unsigned))dlsym(library, "GOMP_parallel");
    }
    return Py_NewRef(Py_None);
}

/* As set_threads(), but on the OpenMP that was found, if any. It is quick when nothing changes. */
static PyObject *share_threads(PyObject *Py_UNUSED(module), PyObject *argument) {
    int count;
    if (!PyArg_Parse(argument, "i", &count)) return NULL;
    const bool is_set = run_team ? count == borrowed_count : count == tw_thread_count();
    return is_set || use_threads(count, run_team != NULL) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_threads(PyObject *Py_UNUSED(module), PyObject *argument) {
    int count;
    return PyArg_Parse(argument, "i", &count) && use_threads(count, false) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *thread_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(tw_thread_count());
}

PyMethodDef tw_py_thread_functions[] = {{"find_openmp", find_openmp, METH_VARARGS, NULL},
                                        {"share_threads", share_threads, METH_O, NULL},
                                        {"set_threads", set_threads, METH_O, NULL},
                                        {"thread_count", thread_count, METH_NOARGS, NULL},
                                        {0}};
