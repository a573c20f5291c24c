/* The library's functions for files, other than the three in call.c. None of them calls back. */
#include "binding.h"

enum file_operation {
    STAT,
    MAKE_FOLDER,
    MOVE,
    REMOVE,
    OPEN_FILE,
    CREATE_FILE,
    WATCH,
    READ,
    WRITE,
    COMMIT,
    EVENTS,
    FILE_OPERATION_COUNT
};

static const char *const names[FILE_OPERATION_COUNT] = {
    "stat", "make_folder", "move", "remove", "open_file", "create_file", "watch", "read", "write", "commit", "events"};

struct file_order {
    enum file_operation operation;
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
    switch (order->operation) {
    case STAT:
        return library.sandbox_stat(order->on, order->path, order->number, control);
    case MAKE_FOLDER:
        return library.sandbox_make_folder(order->on, order->path, control);
    case MOVE:
        return library.sandbox_move(order->on, order->path, order->data, control);
    case REMOVE:
        return library.sandbox_remove(order->on, order->path, control);
    case OPEN_FILE:
        return library.sandbox_open_file(order->on, order->path, control, &order->new_file);
    case CREATE_FILE:
        return library.sandbox_create_file(order->on, order->path, control, &order->new_file);
    case WATCH:
        return library.sandbox_watch(order->on, order->path, order->number, control, &order->new_watch);
    case READ:
        return library.file_read(order->on, control);
    case WRITE:
        return library.file_write(order->on, order->data, (size_t)order->size, control);
    case COMMIT:
        return library.file_commit(order->on, control);
    default:
        return library.watch_read(order->on, order->number, control);
    }
}

/* Freeing a file or a watch never waits, so each is a family of its own. */
static PyObject *take_product(const struct file_order *order, const cloche_envelope *envelope, PyObject *policy)
{
    if (order->new_file)
        return handle_wrap((struct handle){HANDLE_FILE, order->new_file, .family = family_new(), .policy = policy});
    if (order->new_watch)
        return handle_wrap((struct handle){HANDLE_WATCH, order->new_watch, .family = family_new(), .policy = policy});
    if (order->operation != READ || !envelope)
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
    struct file_order order = {0};
    struct call call = {.thread = pthread_self()};
    struct {
        PyObject *on, *control;
    } given;
    if (!PyArg_ParseTuple(arguments, "sOyy#iO", &name, &given.on, &order.path, &order.data, &order.size, &order.number,
                          &given.control))
        return NULL;
    while (order.operation < FILE_OPERATION_COUNT && strcmp(name, names[order.operation]) != 0)
        order.operation++;
    if (order.operation == FILE_OPERATION_COUNT)
        return PyErr_Format(PyExc_ValueError, "no operation is named %s", name);
    enum handle_kind kind = order.operation == EVENTS ? HANDLE_WATCH
                            : order.operation >= READ ? HANDLE_FILE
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
