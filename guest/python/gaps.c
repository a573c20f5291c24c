#define Py_BUILD_CORE
#include "gaps.h"

#include <internal/pycore_frame.h>

#include "hooks.h"

/* The nested calls that a report may need, when it is the stack that has run out. */
#define SPARE_DEPTH 100
#define LARGE_OBJECT "the wasm engine cannot make an object of 2 GB or more"

static struct suspicion {
    const char *message;
    enum gap_kind kind;
    const _PyInterpreterFrame *frame;
    const _Py_CODEUNIT *instruction;
} suspicion;

static void lend_depth(PyThreadState *thread, int sign)
{
    thread->recursion_headroom += sign;
    thread->c_recursion_remaining += sign * SPARE_DEPTH;
    thread->py_recursion_remaining += sign * SPARE_DEPTH;
}

static PyObject *report;

int gaps_prepare(void)
{
    PyObject *gaps = PyImport_ImportModule("cloche._gaps");
    report = gaps ? PyObject_GetAttrString(gaps, "report") : NULL;
    Py_XDECREF(gaps);
    return report ? 0 : -1;
}

void gap_report(enum gap_kind kind, const char *message)
{
    if (!report)
        return;
    PyObject *raised = PyErr_GetRaisedException();
    lend_depth(PyThreadState_Get(), 1);
    Py_XDECREF(PyObject_CallFunction(report, "sO", message, kind == GAP_OPTIONAL ? Py_True : Py_False));
    lend_depth(PyThreadState_Get(), -1);
    PyErr_SetRaisedException(raised);
}

void gap_suspect(enum gap_kind kind, const char *message)
{
    const _PyInterpreterFrame *frame = PyThreadState_Get()->current_frame;
    suspicion = (struct suspicion){message, kind, frame, frame ? frame->instr_ptr : NULL};
}

static int is_suspect(const _PyInterpreterFrame *frame)
{
    return suspicion.message && frame && frame == suspicion.frame && frame->instr_ptr == suspicion.instruction;
}

int gap_withdraw(const char *message)
{
    if (suspicion.message != message || !is_suspect(PyThreadState_Get()->current_frame))
        return 0;
    suspicion.message = NULL;
    return 1;
}

static int is_too_long(PyObject *error)
{
    if (!Py_IS_TYPE(error, (PyTypeObject *)PyExc_OverflowError))
        return 0;
    PyObject *arguments = ((PyBaseExceptionObject *)error)->args;
    PyObject *text = arguments && PyTuple_GET_SIZE(arguments) == 1 ? PyTuple_GET_ITEM(arguments, 0) : NULL;
    return text && PyUnicode_Check(text) &&
           (PyUnicode_EqualToUTF8(text, "repeated string is too long") ||
            PyUnicode_EqualToUTF8(text, "repeated bytes are too long") ||
            PyUnicode_EqualToUTF8(text, "byte string is too large"));
}

/* An instruction that recovered once may fail later for a reason of its own. These are never the fault of a size. */
static int could_come_of_a_gap(void)
{
    return PyErr_ExceptionMatches(PyExc_Exception) && !PyErr_ExceptionMatches(PyExc_StopIteration) &&
           !PyErr_ExceptionMatches(PyExc_TypeError);
}

int __real_PyTraceBack_Here(PyFrameObject *frame);

/* Every error passes here as it reaches a frame of Python's. */
int __wrap_PyTraceBack_Here(PyFrameObject *frame)
{
    PyObject *error = PyThreadState_Get()->current_exception;
    if (is_too_long(error))
        gap_suspect(GAP_REQUIRED, LARGE_OBJECT);
    if (suspicion.message) {
        const struct suspicion found = suspicion;
        const int is_confirmed = is_suspect(frame->f_frame) && could_come_of_a_gap();
        suspicion.message = NULL;
        if (is_confirmed)
            gap_report(found.kind, found.message);
        if (is_confirmed && found.kind == GAP_REQUIRED)
            PyErr_SetString(PyErr_ExceptionMatches(PyExc_RecursionError) ? PyExc_RecursionError : PyExc_OverflowError,
                            found.message);
    }
    int status = __real_PyTraceBack_Here(frame);
    hooks_note_error(frame);
    return status;
}

PyObject *__real_PyErr_NoMemory(void);

/* Going over `ram` ends the run before this can be reported. What is left is a request beyond the address space. */
PyObject *__wrap_PyErr_NoMemory(void)
{
    gap_suspect(GAP_OPTIONAL, LARGE_OBJECT);
    return __real_PyErr_NoMemory();
}
