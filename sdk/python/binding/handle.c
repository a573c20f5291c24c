/* Freeing a sandbox or a snapshot may wait for a call on one of its family, and Python may drop one anywhere: inside
 * that very call's callback, say. So while the family is in a call, the freeing is put off. */
#include "binding.h"

static const char capsule_name[] = "cloche.handle";

static struct handle *members; /* sandboxes and snapshots, newest first */
static size_t dropped;
static size_t being_freed;

void *handle_pointer(const struct handle *handle)
{
    return handle && handle->generation == generation ? handle->pointer : NULL;
}

static void end(struct handle *handle)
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
        kind == HANDLE_SANDBOX ? library.sandbox_free(pointer) : library.snapshot_free(pointer);
        PyEval_RestoreThread(thread);
        being_freed--;
        Py_DecRef(policy);
    }
}

static void destroy(struct handle *handle)
{
    dropped -= handle->is_dropped;
    end(handle);
    Py_DecRef(handle->policy);
    free(handle->memory);
    free(handle);
}

static bool is_in_call(uint64_t family)
{
    for (const struct call *call = calls; call; call = call->next)
        if (call->family == family)
            return true;
    return false;
}

static void drop(PyObject *capsule)
{
    struct handle *handle = PyCapsule_GetPointer(capsule, capsule_name);
    handle->is_dropped = handle->family && handle_pointer(handle) && is_in_call(handle->family);
    if (handle->is_dropped)
        dropped++;
    else
        destroy(handle);
}

PyObject *handle_wrap(struct handle model)
{
    model.generation = generation;
    Py_IncRef(model.policy);
    struct handle *handle = malloc(sizeof *handle);
    PyObject *capsule = handle ? PyCapsule_New(handle, capsule_name, drop) : PyErr_NoMemory();
    if (!capsule) {
        end(&model);
        free(model.memory);
        free(handle);
        return NULL;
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

void handles_sweep(void)
{
    /* Other threads run while one is freed, so the search starts over each time. */
    while (dropped) {
        struct handle *handle = members;
        while (handle && (!handle->is_dropped || is_in_call(handle->family)))
            handle = handle->next;
        if (!handle)
            return;
        destroy(handle);
    }
}

void handles_end_all(void)
{
    while (members)
        (members->is_dropped ? destroy : end)(members);
}

bool handles_are_being_freed(void)
{
    return being_freed > 0;
}

void handles_forget(void)
{
    members = NULL;
    dropped = being_freed = 0;
}
