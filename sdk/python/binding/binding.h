/* cloche._binding: libcloche for Python, on the stable ABI of 3.10. cloche/_binding.pyi describes what it offers.
 * The GIL guards all state here, except what interrupt.c shares with its signal handler. */
#pragma once

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>

#include "../../library.h"

extern struct library library;

/* Rises in a child of fork(). What an earlier generation made is the parent's, and is never used or freed. */
extern unsigned generation;

/* handle.c */

enum handle_kind {
    HANDLE_POLICY,
    HANDLE_CONTROL,
    HANDLE_TOOL_CALL,
    HANDLE_FILE,
    HANDLE_WATCH,
    HANDLE_SANDBOX,
    HANDLE_SNAPSHOT
};

/* Something of the library's, in a capsule that frees it. It holds no Python object that could be part of a cycle. */
struct handle {
    enum handle_kind kind;
    void *pointer; /* NULL once it is gone */
    unsigned generation;
    void *memory; /* freed with it */

    /* Only for sandboxes, and what they make. */
    uint64_t family; /* the same for a sandbox, its copies and their snapshots */
    PyObject *policy;
    struct handle *next, **link;
    struct handle *next_dropped;
};

/* Takes `model.pointer`, even if it fails. */
PyObject *handle_wrap(struct handle model);

/* None gives NULL. */
bool handle_unwrap(PyObject *object, enum handle_kind kind, struct handle **handle);
void *handle_pointer(const struct handle *handle);

/* Frees the library's part now. No call may be using it. */
void handle_end(struct handle *handle);
bool handles_are_in_call(uint64_t family);

/* Frees what was dropped while the family was in a call. */
void handles_sweep(uint64_t family);
void handles_end_all(void);
bool handles_are_being_freed(void);
void handles_forget(void);

/* call.c */

/* One call into the library, on the stack of the thread that waits for it. */
struct call {
    cloche_control *control;
    const struct handle *policy;
    uint64_t family;
    pthread_t thread;
    PyObject *on_output;
    PyObject *on_tool;
    PyObject *raised[3]; /* by a callback: it cancels the call, and is raised again afterwards */
    struct call *next;
    struct call *outer; /* for interrupt.c */
};

/* Those in progress, newest first. */
extern struct call *calls;
void call_add(struct call *call);
void call_remove(struct call *call);

/* Starts it if need be. NULL while it closes, or with an exception. */
cloche_runtime *calls_runtime(void);

/* Takes the result of a callback of `call`, which may be NULL, that began in the generation `since`. */
void call_end_callback(struct call *call, PyObject *result, unsigned since);

uint64_t family_new(void);

/* The pair for Python, or NULL with what the call or a signal's handler has raised. */
PyObject *call_conclude(struct call *call, const cloche_envelope *envelope, PyObject *product);

PyObject *binding_call(PyObject *module, PyObject *arguments);
PyObject *binding_close_runtime(PyObject *module, PyObject *nothing);
void calls_forget(void);

/* files.c */

PyObject *binding_file_call(PyObject *module, PyObject *arguments);
PyObject *binding_release(PyObject *module, PyObject *object);

/* lines.c */

PyObject *binding_run_lines(PyObject *module, PyObject *arguments);

/* policy.c */

PyObject *binding_policy(PyObject *module, PyObject *arguments);
PyObject *binding_answer(PyObject *module, PyObject *arguments);

/* interrupt.c: between these two, SIGINT cancels the call if this is the main thread. */

void interrupt_watch(struct call *call);
void interrupt_unwatch(struct call *call);
void interrupt_forget(void);
