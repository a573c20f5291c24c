/* A series of runs with the GIL released throughout. Taking it back after each would cost a fifth of a small run, and
 * would bound the rate of all a process's threads together. */
#include <time.h>

#include "binding.h"

struct series {
    const char *next; /* the requests, a line each */
    const char *end;
    double seconds;
    Py_ssize_t size;
    FILE *answers;
    bool is_cancelled;
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* False if memory ran out. */
static bool run_series(struct series *series, cloche_runtime *runtime, const cloche_control *control)
{
    double deadline = now() + series->seconds;
    do {
        const char *line = series->next;
        const char *newline = memchr(line, '\n', (size_t)(series->end - line));
        series->next = newline ? newline + 1 : series->end;
        cloche_envelope *envelope = library.run(runtime, line, (size_t)(series->next - line), control);
        if (!envelope)
            return false;
        size_t length = 0;
        const char *json = library.envelope_json(envelope, &length);
        const char *type = library.envelope_error_type(envelope);
        series->is_cancelled = type && strcmp(type, "cancelled") == 0;
        bool is_kept = fwrite(json, 1, length, series->answers) == length && fputc('\n', series->answers) != EOF;
        library.envelope_free(envelope);
        if (!is_kept)
            return false;
        series->size -= (Py_ssize_t)length;
    } while (series->next < series->end && !series->is_cancelled && series->size > 0 && now() < deadline);
    return true;
}

PyObject *binding_run_lines(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct series series = {0};
    Py_ssize_t length = 0;
    if (!PyArg_ParseTuple(arguments, "y#dn", &series.next, &length, &series.seconds, &series.size))
        return NULL;
    series.end = series.next + length;
    cloche_runtime *runtime = calls_runtime();
    if (!runtime)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    struct call call = {.control = library.control_new(), .thread = pthread_self()};
    if (!call.control)
        return PyErr_SetFromErrno(PyExc_OSError);

    char *answers = NULL;
    size_t size = 0;
    call_add(&call);
    PyThreadState *thread = PyEval_SaveThread();
    series.answers = open_memstream(&answers, &size);
    bool is_whole = series.answers && run_series(&series, runtime, call.control);
    is_whole &= series.answers && fclose(series.answers) == 0 && answers;
    PyEval_RestoreThread(thread);
    call_remove(&call);
    library.control_free(call.control);

    PyObject *result = !is_whole             ? PyErr_NoMemory()
                       : series.is_cancelled ? Py_NewRef(Py_None)
                                             : PyBytes_FromStringAndSize(answers, (Py_ssize_t)size - 1);
    free(answers);
    return result;
}
