/* The module _cloche_hooks: how the runner sees into the interpreter, at no cost to code that it has no interest in. */
#define Py_BUILD_CORE
#include "hooks.h"

#include <internal/pycore_import.h>
#include <internal/pycore_interp.h>

#define NANOSECONDS 1000000000

static PyObject *watched_types, *error_hook, *probe_hook, *sleep_hook;
static PyCFunctionFast own_hasattr, own_getattr;
static unsigned long long thread_ident;
static int64_t clock_offset;

/* run_script(code, namespace) is exec(), but the code's frame is the first, as a script's is: the runner's are not on
 * its stack, and do not count against its recursion limit. */
static PyObject *run_script(PyObject *module, PyObject *arguments)
{
    PyObject *code = NULL;
    PyObject *namespace = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyCode_Type, &code, &PyDict_Type, &namespace))
        return NULL;
    PyThreadState *thread = PyThreadState_Get();
    struct _PyInterpreterFrame *caller = thread->current_frame;
    int depth = thread->py_recursion_limit - thread->py_recursion_remaining;
    thread->current_frame = NULL;
    thread->py_recursion_remaining += depth;
    PyObject *result = PyEval_EvalCode(code, namespace, namespace);
    thread->py_recursion_remaining -= depth;
    thread->current_frame = caller;
    return result;
}

/* The objects that have a finalizer, but for those of the snapshot. */
static PyObject *find_finalizable(PyObject *module, PyObject *unused)
{
    PyObject *found = PyList_New(0);
    struct gc_generation *generations = PyInterpreterState_Get()->gc.generations;
    for (int age = NUM_GENERATIONS; found && age--;) {
        PyGC_Head *head = &generations[age].head;
        for (PyGC_Head *at = _PyGCHead_NEXT(head); found && at != head; at = _PyGCHead_NEXT(at))
            if (Py_TYPE(_Py_FROM_GC(at))->tp_finalize && PyList_Append(found, _Py_FROM_GC(at)) != 0)
                Py_CLEAR(found);
    }
    return found;
}

/* A hook that fails, as it may for want of stack or memory, must not change what the code sees. An interrupt does. */
static int call_hook(PyObject *hook, PyObject *first, PyObject *second)
{
    static int is_in_hook;
    if (is_in_hook)
        return 0;
    /* A tracer or a profiler of the code's must not see it. */
    is_in_hook = 1;
    PyThreadState_EnterTracing(PyThreadState_Get());
    PyObject *result = PyObject_CallFunctionObjArgs(hook, first, second, NULL);
    PyThreadState_LeaveTracing(PyThreadState_Get());
    is_in_hook = 0;
    Py_XDECREF(result);
    if (!result && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
    return PyErr_Occurred() ? -1 : 0;
}

static int is_watched(PyObject *error)
{
    if (Py_IS_TYPE(error, (PyTypeObject *)PyExc_AttributeError)) {
        PyObject *owner = ((PyAttributeErrorObject *)error)->obj;
        return owner && (PyModule_Check(owner) || PyTuple_Check(owner));
    }
    PyObject *context = ((PyBaseExceptionObject *)error)->context;
    if (context && Py_IS_TYPE(context, (PyTypeObject *)PyExc_ModuleNotFoundError))
        return 1;
    for (Py_ssize_t i = 0; watched_types && i < PyTuple_GET_SIZE(watched_types); i++)
        if (PyTuple_GET_ITEM(watched_types, i) == (PyObject *)Py_TYPE(error))
            return 1;
    return 0;
}

void hooks_note_error(PyFrameObject *frame)
{
    PyObject *error = PyThreadState_Get()->current_exception;
    if (!error_hook || !error || !is_watched(error))
        return;
    PyCodeObject *code = PyFrame_GetCode(frame);
    error = PyErr_GetRaisedException();
    if (call_hook(error_hook, (PyObject *)code, error) == 0)
        PyErr_SetRaisedException(error);
    else
        Py_DECREF(error);
    Py_DECREF(code);
}

static PyObject *note_probe(PyObject *const *arguments, PyObject *answer, int is_missing)
{
    if (is_missing && PyModule_Check(arguments[0]) && PyUnicode_GET_LENGTH(arguments[1]) &&
        PyUnicode_READ_CHAR(arguments[1], 0) != '_' && call_hook(probe_hook, arguments[0], arguments[1]) != 0)
        Py_CLEAR(answer);
    return answer;
}

static PyObject *watched_hasattr(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    PyObject *answer = own_hasattr(module, arguments, count);
    return note_probe(arguments, answer, answer == Py_False);
}

static PyObject *watched_getattr(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    PyObject *answer = own_getattr(module, arguments, count);
    return note_probe(arguments, answer, count == 3 && answer == arguments[2]);
}

/* Changes what a built-in function does, under every name that it has been imported by. Returns what it did. */
static PyCFunction replace(const char *module, const char *name, PyCFunction replacement)
{
    PyObject *function = _PyImport_GetModuleAttrString(module, name);
    if (!function || !PyCFunction_Check(function))
        abort();
    PyMethodDef *definition = ((PyCFunctionObject *)function)->m_ml;
    PyCFunction own = definition->ml_meth;
    definition->ml_meth = replacement;
    Py_DECREF(function);
    return own;
}

/* watch(types, on_error, on_probe), once. on_error(code, error) gets errors of exactly those types, those that a
 * missing module led to, and the missing attributes of modules and named tuples.
 * on_probe(module, name) hears of each public name that hasattr() or getattr() with a default may have missed. */
static PyObject *watch(PyObject *module, PyObject *arguments)
{
    if (own_hasattr)
        return PyErr_Format(PyExc_RuntimeError, "the hooks are already set");
    if (!PyArg_ParseTuple(arguments, "O!OO", &PyTuple_Type, &watched_types, &error_hook, &probe_hook))
        return NULL;
    Py_INCREF(arguments); /* for good, and so what it holds */
    own_hasattr = (PyCFunctionFast)replace("builtins", "hasattr", _PyCFunction_CAST(watched_hasattr));
    own_getattr = (PyCFunctionFast)replace("builtins", "getattr", _PyCFunction_CAST(watched_getattr));
    return Py_None;
}

static PyObject *simulated_sleep(PyObject *module, PyObject *seconds)
{
    return PyObject_CallOneArg(sleep_hook, seconds);
}

static PyObject *simulated_ident(PyObject *module, PyObject *unused)
{
    return PyLong_FromUnsignedLongLong(thread_ident);
}

/* simulate_threads(sleep), once: time.sleep() then calls `sleep`. It returns the real one. */
static PyObject *simulate_threads(PyObject *module, PyObject *hook)
{
    static PyMethodDef real_sleep = {"sleep", NULL, METH_O, NULL};
    if (sleep_hook)
        return PyErr_Format(PyExc_RuntimeError, "the hooks are already set");
    sleep_hook = Py_NewRef(hook);
    real_sleep.ml_meth = replace("time", "sleep", simulated_sleep);
    replace("_thread", "get_ident", simulated_ident);
    return PyCFunction_New(&real_sleep, PyImport_AddModule("time"));
}

/* set_thread(ident, seconds): what get_ident() gives, and how far ahead the real and the monotonic clock are. */
static PyObject *set_thread(PyObject *module, PyObject *arguments)
{
    double seconds = 0;
    if (!PyArg_ParseTuple(arguments, "Kd", &thread_ident, &seconds))
        return NULL;
    clock_offset = (int64_t)(seconds * NANOSECONDS);
    return Py_None;
}

int __real_clock_gettime(clockid_t clock, struct timespec *time);

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    int status = __real_clock_gettime(clock, time);
    if (clock_offset && status == 0 && (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC)) {
        int64_t whole = time->tv_sec * NANOSECONDS + time->tv_nsec + clock_offset;
        *time = (struct timespec){whole / NANOSECONDS, (long)(whole % NANOSECONDS)};
    }
    return status;
}

PyObject *hooks_module_create(void)
{
    static PyMethodDef functions[] = {{"find_finalizable", find_finalizable, METH_NOARGS, NULL},
                                      {"run_script", run_script, METH_VARARGS, NULL},
                                      {"watch", watch, METH_VARARGS, NULL},
                                      {"simulate_threads", simulate_threads, METH_O, NULL},
                                      {"set_thread", set_thread, METH_VARARGS, NULL},
                                      {"set_mode", modes_set, METH_VARARGS, NULL},
                                      {"set_mount_mode", modes_set_in_mount, METH_VARARGS, NULL},
                                      {"has_open_files", modes_has_open_files, METH_NOARGS, NULL},
                                      {"umask", modes_umask, METH_O, NULL},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = HOOKS_MODULE, .m_methods = functions};
    return PyModuleDef_Init(&definition);
}
