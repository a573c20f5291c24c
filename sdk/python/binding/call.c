/* Every function of the library that answers with an envelope, and the one runtime that they share. */
#include "binding.h"

/* How long closing waits for cancelled calls. Only a callback that does not return takes that long. */
#define PATIENCE_MS 3000

static const char *const operation_names[STAT] = {"run",
                                                  "attach",
                                                  "open",
                                                  "live_run",
                                                  "exec",
                                                  "write_file",
                                                  "read_file",
                                                  "list_files",
                                                  "fork",
                                                  "snapshot",
                                                  "restore",
                                                  "restart",
                                                  "changes",
                                                  "diff",
                                                  "apply",
                                                  "discard",
                                                  "pause",
                                                  "resume",
                                                  "delete",
                                                  "close",
                                                  "expose",
                                                  "unexpose",
                                                  "spawn",
                                                  "processes",
                                                  "process",
                                                  "process_write",
                                                  "process_read",
                                                  "process_resize",
                                                  "process_close_stdin",
                                                  "process_kill",
                                                  "process_wait"};

struct order {
    enum operation operation;
    cloche_runtime *runtime;
    cloche_sandbox *sandbox;
    cloche_snapshot *snapshot;
    const char *text; /* a request or a path */
    Py_ssize_t length;
    char *data;
    Py_ssize_t size;
    cloche_sandbox *new_sandbox;
    cloche_snapshot *new_snapshot;
    unsigned long long process;
    long long numbers[2];
};

struct call *calls;
static cloche_runtime *runtime;
static uint64_t families;
static bool is_closing;

uint64_t family_new(void)
{
    return ++families;
}

void call_add(struct call *call)
{
    call->next = calls;
    calls = call;
}

void call_remove(struct call *call)
{
    struct call **link = &calls;
    while (*link != call)
        link = &(*link)->next;
    *link = call->next;
}

cloche_runtime *calls_runtime(void)
{
    if (is_closing)
        return NULL;
    if (!runtime && !(runtime = library.runtime_new()))
        PyErr_SetFromErrno(PyExc_OSError);
    return runtime;
}

static cloche_envelope *carry_out(struct order *order, const cloche_control *control)
{
    struct operands operands = {order->runtime,
                                order->sandbox,
                                order->snapshot,
                                order->text,
                                (size_t)order->length,
                                order->data,
                                (size_t)order->size,
                                &order->new_sandbox,
                                &order->new_snapshot,
                                .process = order->process,
                                .numbers = {order->numbers[0], order->numbers[1]}};
    return library_perform(&library, order->operation, &operands, control);
}

void call_end_callback(struct call *call, PyObject *result, unsigned since)
{
    /* A child that was forked in a callback would return into the middle of its parent's run. */
    if (generation != since)
        _exit(result ? 0 : 1);
    if (result) {
        Py_DecRef(result);
    } else if (call && !call->raised[0]) {
        PyErr_Fetch(&call->raised[0], &call->raised[1], &call->raised[2]);
        library.control_cancel(call->control);
    } else {
        PyErr_WriteUnraisable(NULL);
    }
}

static void on_output(void *context, int stream, const char *bytes, size_t length)
{
    struct call *call = context;
    PyGILState_STATE state = PyGILState_Ensure();
    unsigned since = generation;
    if (!call->raised[0])
        call_end_callback(call, PyObject_CallFunction(call->on_output, "iy#", stream, bytes, (Py_ssize_t)length),
                          since);
    PyGILState_Release(state);
}

/* What the operation made, besides its envelope. */
static PyObject *take_product(const struct order *order, const cloche_envelope *envelope, uint64_t family,
                              PyObject *policy)
{
    if (order->new_sandbox)
        return handle_wrap((struct handle){HANDLE_SANDBOX, order->new_sandbox, .family = family, .policy = policy});
    if (order->new_snapshot)
        return handle_wrap((struct handle){HANDLE_SNAPSHOT, order->new_snapshot, .family = family, .policy = policy});
    if ((order->operation != READ_FILE && order->operation != PROCESS_READ) || !envelope)
        return Py_NewRef(Py_None);
    size_t size = 0;
    const char *data = library.envelope_data(envelope, &size);
    return PyBytes_FromStringAndSize(data, data ? (Py_ssize_t)size : 0);
}

PyObject *call_conclude(struct call *call, const cloche_envelope *envelope, PyObject *product)
{
    if (call->raised[0]) {
        PyErr_Restore(call->raised[0], call->raised[1], call->raised[2]);
        return NULL;
    }
    if (!product || PyErr_Occurred() || PyErr_CheckSignals() != 0)
        return NULL;
    if (!envelope)
        return PyErr_NoMemory();
    size_t length = 0;
    const char *json = library.envelope_json(envelope, &length);
    return Py_BuildValue("s#O", json, (Py_ssize_t)length, product);
}

static PyObject *make_call(struct call *call, struct order *order, PyObject *policy)
{
    library.control_set_policy(call->control, handle_pointer(call->policy));
    library.control_on_output(call->control, call->on_output == Py_None ? NULL : on_output, call);
    call_add(call);
    interrupt_watch(call);

    cloche_envelope *envelope = NULL;
    unsigned since = generation;
    /* A signal from just before the watch began would otherwise wait for the end of the call. */
    bool is_interrupted = PyErr_CheckSignals() != 0;
    if (generation != since)
        return is_interrupted ? NULL : Py_NewRef(Py_None);
    if (!is_interrupted) {
        PyThreadState *thread = PyEval_SaveThread();
        envelope = carry_out(order, call->control);
        PyEval_RestoreThread(thread);
    }

    interrupt_unwatch(call);
    call_remove(call);

    PyObject *product = take_product(order, envelope, call->family, policy);
    PyObject *answer = call_conclude(call, envelope, product);
    Py_DecRef(product);
    library.envelope_free(envelope);
    handles_sweep(call->family);
    return answer;
}

static bool read_operand(struct order *order, const char *name, PyObject *operand)
{
    while (order->operation < STAT && strcmp(name, operation_names[order->operation]) != 0)
        order->operation++;
    if (order->operation == STAT)
        return PyErr_Format(PyExc_ValueError, "no operation is named %s", name);
    if (order->operation == WRITE_FILE)
        return PyBytes_AsStringAndSize(operand, &order->data, &order->size) == 0;
    if (order->operation >= PROCESS && order->operation <= PROCESS_WAIT)
        return PyArg_ParseTuple(operand, "KLLy#", &order->process, &order->numbers[0], &order->numbers[1], &order->data,
                                &order->size);
    struct handle *snapshot = NULL;
    if (!handle_unwrap(operand, HANDLE_SNAPSHOT, &snapshot))
        return false;
    order->snapshot = handle_pointer(snapshot);
    return true;
}

PyObject *binding_call(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *name = NULL;
    struct order order = {0};
    struct call call = {.thread = pthread_self()};
    struct {
        PyObject *sandbox, *operand, *policy, *control;
    } given;
    struct handle *sandbox = NULL;
    struct handle *policy = NULL;
    struct handle *control = NULL;
    if (!PyArg_ParseTuple(arguments, "sOy#OOOOO", &name, &given.sandbox, &order.text, &order.length, &given.operand,
                          &given.policy, &given.control, &call.on_output, &call.on_tool) ||
        !read_operand(&order, name, given.operand) || !handle_unwrap(given.sandbox, HANDLE_SANDBOX, &sandbox) ||
        !handle_unwrap(given.policy, HANDLE_POLICY, &policy) || !handle_unwrap(given.control, HANDLE_CONTROL, &control))
        return NULL;

    order.sandbox = handle_pointer(sandbox);
    if (is_closing || (order.operation > OPEN && !order.sandbox) || (order.operation == RESTORE && !order.snapshot) ||
        (policy && !handle_pointer(policy)) || (control && !handle_pointer(control)))
        return Py_NewRef(Py_None);
    if (!(order.runtime = calls_runtime()))
        return NULL;
    call.policy = policy;
    call.family = sandbox ? sandbox->family : family_new();
    if (!(call.control = control ? control->pointer : library.control_new()))
        return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *answer = make_call(&call, &order, given.policy);
    if (!control)
        library.control_free(call.control);
    return answer;
}

static bool await_quiet(void)
{
    for (int waited = 0; waited < PATIENCE_MS && (calls || handles_are_being_freed()); waited++) {
        PyThreadState *thread = PyEval_SaveThread();
        usleep(1000);
        PyEval_RestoreThread(thread);
    }
    return !calls && !handles_are_being_freed();
}

PyObject *binding_close_runtime(PyObject *module, PyObject *nothing)
{
    (void)module, (void)nothing;
    if (!runtime || is_closing)
        return Py_NewRef(Py_None);
    is_closing = true;
    for (const struct call *call = calls; call; call = call->next)
        library.control_cancel(call->control);
    if (await_quiet())
        handles_end_all();
    if (!calls && await_quiet()) {
        cloche_runtime *closed = runtime;
        runtime = NULL;
        PyThreadState *thread = PyEval_SaveThread();
        library.runtime_free(closed);
        PyEval_RestoreThread(thread);
    }
    is_closing = false;
    return Py_NewRef(Py_None);
}

void calls_forget(void)
{
    calls = NULL;
    runtime = NULL;
    is_closing = false;
}
