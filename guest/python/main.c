/* CPython as a wasm guest. cloche_initialize runs once, at build time; cloche_run once for each call. */
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_ceval.h>
#include <internal/pycore_runtime.h>
#include <locale.h>
#include <unistd.h>
#include <wasi/api.h>

#include "../snapshot.h"
#include "depth.h"
#include "gaps.h"
#include "hooks.h"
#include "local_time.h"
#include "maths.h"
#include "script.h"

static PyObject *runner;

static void check(PyStatus status)
{
    if (PyStatus_Exception(status))
        Py_ExitStatusException(status);
}

static PyObject *checked(PyObject *result)
{
    if (!result) {
        PyErr_Print();
        abort();
    }
    return result;
}

EXPORTED(cloche_initialize) void cloche_initialize(void)
{
    maths_prepare();
    setlocale(LC_CTYPE, "");
    PyPreConfig early;
    PyPreConfig_InitIsolatedConfig(&early);
    check(Py_PreInitialize(&early));

    if (PyImport_AppendInittab(SCRIPT_MODULE, script_module_create) != 0 ||
        PyImport_AppendInittab(HOOKS_MODULE, hooks_module_create) != 0)
        abort();
    PyConfig config;
    PyConfig_InitIsolatedConfig(&config);
    config.write_bytecode = 0;
    /* A snapshot has one seed for every run. This one gives the hashes of PYTHONHASHSEED=0. */
    config.use_hash_seed = 1;
    config.hash_seed = 0;
    /* What is printed must be with the host at once, since the run may be stopped at any moment. */
    config.buffered_stdio = 0;
    check(PyConfig_SetBytesString(&config, &config.home, "/usr"));
    check(Py_InitializeFromConfig(&config));
    PyConfig_Clear(&config);
    depth_set_ceiling(DEPTH_OF_WORKER);
    if (chdir("/sandbox") != 0)
        abort();

    if (local_time_prepare() != 0)
        checked(NULL);
    PyObject *wasi = checked(PyImport_ImportModule("cloche._wasi"));
    runner = checked(PyObject_CallMethod(wasi, "prepare", NULL));
    if (gaps_prepare() != 0)
        checked(NULL);
    leave_spare_heap();
}

/* For a browser, whose own stack is small, and which can only trap when it runs out. */
EXPORTED(cloche_limit_depth) void cloche_limit_depth(int calls)
{
    depth_set_ceiling(calls);
}

/* In place of wasi-libc's, which turns every failure into ENOTSUP, so time.sleep() would not see an interrupt. */
int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left)
{
    uint64_t timeout = 0;
    if (time->tv_sec < 0 || time->tv_nsec < 0)
        return EINVAL;
    if (__builtin_mul_overflow(time->tv_sec, 1000000000, &timeout) ||
        __builtin_add_overflow(timeout, time->tv_nsec, &timeout))
        timeout = UINT64_MAX;
    const __wasi_subscription_clock_t until = {
        clock == CLOCK_REALTIME ? __WASI_CLOCKID_REALTIME : __WASI_CLOCKID_MONOTONIC, timeout, 0,
        flags & TIMER_ABSTIME ? __WASI_SUBCLOCKFLAGS_SUBSCRIPTION_CLOCK_ABSTIME : 0};
    __wasi_event_t event;
    size_t met = 0;
    return __wasi_poll_oneoff(&(__wasi_subscription_t){0, {__WASI_EVENTTYPE_CLOCK, {.clock = until}}}, &event, 1, &met);
}

/* An interrupt does what CPython's own handler of SIGINT would. */
static void accept_interrupts(void)
{
    struct _signals_runtime_state *signals = &_PyRuntime.signals;
    /* It came as the last call ended. */
    if (signals->handlers[SIGINT].tripped)
        signals->handlers[SIGINT].tripped = 0;
    const struct interrupt_flag flags[] = {{&signals->handlers[SIGINT].tripped, 1},
                                           {&signals->is_tripped, 1},
                                           {&PyThreadState_Get()->eval_breaker, _PY_SIGNALS_PENDING_BIT}};
    if (host_on_interrupt(flags, Py_ARRAY_LENGTH(flags)) != 0)
        abort();
}

EXPORTED(cloche_run) void cloche_run(void)
{
    accept_interrupts();
    Py_DECREF(checked(PyObject_CallMethod(runner, "serve", NULL)));
}

__attribute__((noinline)) static void serve_task(void)
{
    checked(PyObject_CallMethod(runner, "serve_task", NULL));
}

RESUME_WITH(serve_task)
