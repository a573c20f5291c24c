#include "binding.h"

#include <dlfcn.h>

struct library library;
unsigned generation;

static void leave_parent(void)
{
    generation++;
    interrupt_forget();
    calls_forget();
    handles_forget();
}

static PyObject *binding_load(PyObject *module, PyObject *path)
{
    (void)module;
    if (library.run)
        return Py_NewRef(Py_None);
    const char *name = PyBytes_AsString(path);
    if (!name)
        return NULL;
    void *object = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (!object)
        return PyErr_Format(PyExc_OSError, "%s", dlerror());

    struct library found;
    const char *missing = NULL;
#define FIND(function) missing = (found.function = dlsym(object, "cloche_" #function)) ? missing : #function;
    LIBRARY_FUNCTIONS(FIND)
#undef FIND
    if (missing)
        return PyErr_Format(PyExc_OSError, "%s has no cloche_%s, so it is not libcloche " CLOCHE_VERSION, name,
                            missing);
    if (pthread_atfork(NULL, NULL, leave_parent) != 0)
        return PyErr_NoMemory();
    library = found;
    return Py_NewRef(Py_None);
}

static PyObject *binding_control(PyObject *module, PyObject *nothing)
{
    (void)module, (void)nothing;
    cloche_control *control = library.control_new();
    return control ? handle_wrap((struct handle){HANDLE_CONTROL, control}) : PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *binding_cancel(PyObject *module, PyObject *object)
{
    (void)module;
    struct handle *control = NULL;
    if (!handle_unwrap(object, HANDLE_CONTROL, &control))
        return NULL;
    if (handle_pointer(control))
        library.control_cancel(control->pointer);
    return Py_NewRef(Py_None);
}

static PyObject *binding_sandbox_id(PyObject *module, PyObject *object)
{
    (void)module;
    struct handle *sandbox = NULL;
    if (!handle_unwrap(object, HANDLE_SANDBOX, &sandbox))
        return NULL;
    return PyUnicode_FromString(handle_pointer(sandbox) ? library.sandbox_id(sandbox->pointer) : "");
}

PyMODINIT_FUNC PyInit__binding(void);

PyMODINIT_FUNC PyInit__binding(void)
{
    static PyMethodDef functions[] = {
        {"load", binding_load, METH_O},
        {"policy", binding_policy, METH_VARARGS},
        {"answer", binding_answer, METH_VARARGS},
        {"control", binding_control, METH_NOARGS},
        {"cancel", binding_cancel, METH_O},
        {"call", binding_call, METH_VARARGS},
        {"file_call", binding_file_call, METH_VARARGS},
        {"release", binding_release, METH_O},
        {"run_lines", binding_run_lines, METH_VARARGS},
        {"sandbox_id", binding_sandbox_id, METH_O},
        {"close_runtime", binding_close_runtime, METH_NOARGS},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "cloche._binding", NULL, -1, functions};
    return PyModule_Create(&definition);
}
