/* Freeing a sandbox or a snapshot may wait for a call on one of its family, and Python may drop one anywhere: inside
 * that very call's callback, say. So while the family is in a call, the freeing is left to the next call that ends. */
#include "binding.h"

static const char capsule_name[] = "cloche.handle";

static struct handle *members; /* sandboxes and snapshots, newest first */
static struct handle *dropped;
static size_t being_freed;

void *handle_pointer(const struct handle *handle)
{
    return handle && handle->generation == generation ? handle->pointer : NULL;
}

void handle_end(struct handle *handle)
{
    enum handle_kind kind = handle->kind;
    void *pointer = handle_pointer(handle);
    handle->pointer = NULL;
    if (!pointer)
        return;
    if (kind == HANDLE_POLICY) {
        library.policy_free(pointer);
    } else if (kind == HANDLE_CONTROL) {
        library.control_free(pointer);
    } else if (kind == HANDLE_TOOL_CALL) {
        library.call_fail(pointer, "it was given up without an answer");
    } else {
        if (handle->link && (*handle->link = handle->next))
            handle->next->link = handle->link;
        PyObject *policy = handle->policy;
        handle->policy = NULL;
        being_freed++;
        PyThreadState *thread = PyEval_SaveThread();
        if (kind == HANDLE_FILE)
            library.file_free(pointer);
        else if (kind == HANDLE_WATCH)
            library.watch_free(pointer);
        else
            kind == HANDLE_SANDBOX ? library.sandbox_free(pointer) : library.snapshot_free(pointer);
        PyEval_RestoreThread(thread);
        being_freed--;
        Py_DecRef(policy);
    }
}

static void destroy(struct handle *handle)
{
    handle_end(handle);
    Py_DecRef(handle->policy);
    free(handle->memory);
    free(handle);
}

bool handles_are_in_call(uint64_t family)
{
    for (const struct call *call = calls; call; call = call->next)
        if (call->family == family)
            return true;
    return false;
}

static void drop(PyObject *capsule)
{
    struct handle *handle = PyCapsule_GetPointer(capsule, capsule_name);
    if (handle->family && handle_pointer(handle) && handles_are_in_call(handle->family)) {
        handle->next_dropped = dropped;
        dropped = handle;
    } else {
        destroy(handle);
    }
}

PyObject *handle_wrap(struct handle model)
{
    model.generation = generation;
    Py_IncRef(model.policy);
    struct handle *handle = malloc(sizeof *handle);
    PyObject *capsule = handle ? PyCapsule_New(handle, capsule_name, drop) : NULL;
    if (!capsule) {
        handle_end(&model);
        free(model.memory);
        free(handle);
        return PyErr_NoMemory();
    }
    *handle = model;
    if (handle->family) {
        if ((handle->next = members))
            members->link = &handle->next;
        handle->link = &members;
        members = handle;
    }
    return capsule;
}

bool handle_unwrap(PyObject *object, enum handle_kind kind, struct handle **handle)
{
    *handle = object == Py_None ? NULL : PyCapsule_GetPointer(object, capsule_name);
    if (object == Py_None || (*handle && (*handle)->kind == kind))
        return true;
    PyErr_SetString(PyExc_TypeError, "not the kind of handle that is needed here");
    return false;
}

void handles_sweep(uint64_t family)
{
    /* Other threads run while one is freed, so the search starts over each time. */
    for (struct handle **link = &dropped; *link;) {
        struct handle *handle = *link;
        if (handle->family != family) {
            link = &handle->next_dropped;
            continue;
        }
        *link = handle->next_dropped;
        destroy(handle);
        link = &dropped;
    }
}

void handles_end_all(void)
{
    while (members)
        handle_end(members);
}

bool handles_are_being_freed(void)
{
    return being_freed > 0;
}

void handles_forget(void)
{
    members = dropped = NULL;
    being_freed = 0;
}
