/* The library's functions for files, other than the three in call.c. None of them calls back. */
#include "binding.h"

/* From STAT on. */
static const char *const names[FREE - STAT] = {"stat",  "make_folder", "move",  "remove", "open_file", "create_file",
                                               "watch", "read",        "write", "commit", "events"};

struct file_order {
    enum operation operation;
    void *on; /* a sandbox, a file or a watch */
    const char *path;
    const char *data;
    Py_ssize_t size;
    int number;
    cloche_file *new_file;
    cloche_watch *new_watch;
};

static cloche_envelope *carry_out(struct file_order *order, const cloche_control *control)
{
    struct operands operands = {
        .sandbox = order->on,
        .text = order->path,
        .data = order->data,
        .data_length = (size_t)order->size,
        .numbers = {order->number},
        .file = order->on,
        .watch = order->on,
        .new_file = &order->new_file,
        .new_watch = &order->new_watch,
    };
    return library_perform(&library, order->operation, &operands, control);
}

/* Freeing a file or a watch never waits, so each is a family of its own. */
static PyObject *take_product(const struct file_order *order, const cloche_envelope *envelope, PyObject *policy)
{
    if (order->new_file)
        return handle_wrap((struct handle){HANDLE_FILE, order->new_file, .family = family_new(), .policy = policy});
    if (order->new_watch)
        return handle_wrap((struct handle){HANDLE_WATCH, order->new_watch, .family = family_new(), .policy = policy});
    if (order->operation != FILE_READ || !envelope)
        return Py_NewRef(Py_None);
    size_t size = 0;
    const char *data = library.envelope_data(envelope, &size);
    return PyBytes_FromStringAndSize(data, data ? (Py_ssize_t)size : 0);
}

static PyObject *make_call(struct call *call, struct file_order *order, PyObject *policy)
{
    cloche_envelope *envelope = NULL;
    call_add(call);
    interrupt_watch(call);
    unsigned since = generation;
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

    PyObject *product = take_product(order, envelope, policy);
    PyObject *answer = call_conclude(call, envelope, product);
    Py_DecRef(product);
    library.envelope_free(envelope);
    handles_sweep(call->family);
    return answer;
}

PyObject *binding_file_call(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *name = NULL;
    struct file_order order = {STAT};
    struct call call = {.thread = pthread_self()};
    struct {
        PyObject *on, *control;
    } given;
    if (!PyArg_ParseTuple(arguments, "sOyy#iO", &name, &given.on, &order.path, &order.data, &order.size, &order.number,
                          &given.control))
        return NULL;
    while (order.operation < FREE && strcmp(name, names[order.operation - STAT]) != 0)
        order.operation++;
    if (order.operation == FREE)
        return PyErr_Format(PyExc_ValueError, "no operation is named %s", name);
    enum handle_kind kind = order.operation == WATCH_READ  ? HANDLE_WATCH
                            : order.operation >= FILE_READ ? HANDLE_FILE
                                                           : HANDLE_SANDBOX;
    struct handle *on = NULL;
    struct handle *control = NULL;
    if (!handle_unwrap(given.on, kind, &on) || !handle_unwrap(given.control, HANDLE_CONTROL, &control))
        return NULL;
    if (!(order.on = handle_pointer(on)) || (control && !handle_pointer(control)) || !calls_runtime())
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    if (kind != HANDLE_SANDBOX && handles_are_in_call(on->family))
        return PyErr_Format(PyExc_RuntimeError, "another thread or task is using it");
    call.family = on->family;
    if (!(call.control = control ? control->pointer : library.control_new()))
        return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *answer = make_call(&call, &order, on->policy);
    if (!control)
        library.control_free(call.control);
    return answer;
}

PyObject *binding_release(PyObject *module, PyObject *object)
{
    (void)module;
    struct handle *handle = NULL;
    if (!handle_unwrap(object, HANDLE_FILE, &handle)) {
        PyErr_Clear();
        if (!handle_unwrap(object, HANDLE_WATCH, &handle))
            return NULL;
    }
    if (handle && !handles_are_in_call(handle->family))
        handle_end(handle);
    return Py_NewRef(Py_None);
}
