/* A policy, and the way from its tools to Python. A tool is only a number here: the call in progress has the function.
 */
#include "binding.h"

struct tool {
    const cloche_policy *policy;
    Py_ssize_t index;
    PyObject *between_calls; /* kept by the policy's handle */
};

/* A task that runs in parallel calls from a thread of the library's, and then any call with that policy will do. */
static struct call *find_call(const cloche_policy *policy)
{
    struct call *oldest = NULL;
    for (struct call *call = calls; call; call = call->next) {
        if (handle_pointer(call->policy) != policy || call->on_tool == Py_None)
            continue;
        if (pthread_equal(call->thread, pthread_self()))
            return call;
        oldest = call;
    }
    return oldest;
}

static void on_tool(void *context, cloche_call *tool_call, const char *arguments, size_t length)
{
    const struct tool *tool = context;
    PyGILState_STATE state = PyGILState_Ensure();
    unsigned since = generation;
    struct call *call = find_call(tool->policy);
    PyObject *function = Py_NewRef(call ? call->on_tool : tool->between_calls);
    /* Another thread's call may be over by the time that the function returns. */
    struct call *own = call && pthread_equal(call->thread, pthread_self()) ? call : NULL;
    PyObject *handle = handle_wrap((struct handle){HANDLE_TOOL_CALL, tool_call});
    PyObject *result =
        handle ? PyObject_CallFunction(function, "nOy#", tool->index, handle, arguments, (Py_ssize_t)length) : NULL;
    call_end_callback(own, result, since);
    Py_DecRef(handle);
    Py_DecRef(function);
    PyGILState_Release(state);
}

static bool refuse(const cloche_policy *policy)
{
    PyErr_Format(PyExc_ValueError, "%s", library.policy_error(policy));
    return false;
}

static bool fill(cloche_policy *policy, const char *path, PyObject *list, struct tool *tools, Py_ssize_t count)
{
    PyThreadState *thread = PyEval_SaveThread();
    bool is_loaded = !path || library.policy_load(policy, path);
    PyEval_RestoreThread(thread);
    if (!is_loaded)
        return refuse(policy);
    for (Py_ssize_t i = 0; i < count; i++) {
        const char *name = NULL;
        const char *settings = NULL;
        if (!PyArg_ParseTuple(PyTuple_GetItem(list, i), "sy", &name, &settings))
            return false;
        if (!settings[0]) {
            library.policy_on_approval(policy, on_tool, &tools[i]);
        } else if (!library.policy_add_tool(policy, name, settings, on_tool, &tools[i])) {
            PyErr_Format(PyExc_ValueError, "the tool \"%s\": %s", name, library.policy_error(policy));
            return false;
        }
    }
    return true;
}

PyObject *binding_policy(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path = NULL;
    PyObject *list = NULL;
    PyObject *between_calls = NULL;
    char *name = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!O", &path, &PyTuple_Type, &list, &between_calls) ||
        (path != Py_None && PyBytes_AsStringAndSize(path, &name, NULL) != 0))
        return NULL;
    Py_ssize_t count = PyTuple_Size(list);
    struct tool *tools = calloc((size_t)count + 1, sizeof *tools);
    cloche_policy *policy = tools ? library.policy_new() : NULL;
    for (Py_ssize_t i = 0; policy && i < count; i++)
        tools[i] = (struct tool){policy, i, between_calls};
    if (policy && fill(policy, name, list, tools, count))
        return handle_wrap((struct handle){HANDLE_POLICY, policy, .memory = tools, .policy = between_calls});
    library.policy_free(policy);
    free(tools);
    return PyErr_Occurred() ? NULL : PyErr_NoMemory();
}

PyObject *binding_answer(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *object = NULL;
    int has_failed = 0;
    const char *text = NULL;
    struct handle *handle = NULL;
    if (!PyArg_ParseTuple(arguments, "Opy", &object, &has_failed, &text) ||
        !handle_unwrap(object, HANDLE_TOOL_CALL, &handle))
        return NULL;
    cloche_call *call = handle_pointer(handle);
    if (call) {
        handle->pointer = NULL;
        PyThreadState *thread = PyEval_SaveThread();
        has_failed ? library.call_fail(call, text) : library.call_return(call, text, strlen(text));
        PyEval_RestoreThread(thread);
    }
    return Py_NewRef(Py_None);
}
