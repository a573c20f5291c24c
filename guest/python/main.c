/* CPython as a wasm guest. cloche_initialize runs once, at build time; cloche_run once in each instance. */
#include <Python.h>
#include <unistd.h>

#include "../snapshot.h"
#include "script.h"

/* CPython expects a small stack under WASI, and would stop a memoised recursion at 1,600 calls. The guest is
 * linked with 16 MB, which holds this many nested C calls: 10,000 of those. */
#define C_RECURSION_LIMIT 30000

static PyObject *runner;

static void check(PyStatus status)
{
    if (PyStatus_Exception(status))
        Py_ExitStatusException(status);
}

static PyObject *checked(PyObject *result)
{
    if (!result) {
        PyErr_Print();
        abort();
    }
    return result;
}

EXPORTED(cloche_initialize) void cloche_initialize(void)
{
    PyPreConfig early;
    PyPreConfig_InitIsolatedConfig(&early);
    early.utf8_mode = 1;
    check(Py_PreInitialize(&early));

    if (PyImport_AppendInittab(SCRIPT_MODULE, script_module_create) != 0)
        abort();
    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.write_bytecode = 0;
    /* What is printed must be with the host at once, since the run may be stopped at any moment. */
    config.buffered_stdio = 0;
    check(PyConfig_SetBytesString(&config, &config.home, "/usr"));
    check(Py_InitializeFromConfig(&config));
    PyConfig_Clear(&config);
    PyThreadState_Get()->c_recursion_remaining = C_RECURSION_LIMIT;
    if (chdir("/sandbox") != 0)
        abort();

    PyObject *wasi = checked(PyImport_ImportModule("cloche._wasi"));
    runner = checked(PyObject_CallMethod(wasi, "prepare", NULL));
    leave_spare_heap();
}

EXPORTED(cloche_run) void cloche_run(void)
{
    checked(PyObject_CallMethod(runner, "serve", NULL));
}

__attribute__((noinline)) static void serve_task(void)
{
    checked(PyObject_CallMethod(runner, "serve_task", NULL));
}

RESUME_WITH(serve_task)
