/* QuickJS-ng as a wasm guest. cloche_initialize runs once, at build time; cloche_run once in each instance. */
#include <stdio.h>
#include <unistd.h>

#include "../../snapshot.h"
#include "native.h"

/* Of the 8 MB that the guest is linked with. It holds about twice as many calls as Node allows. */
#define STACK_LIMIT (7 * 1024 * 1024)
/* A collection writes to every object of the snapshot, so a small run should need none. */
#define FIRST_COLLECTION (4 * 1024 * 1024)

/* A function that takes the host's functions and returns the runner's own. */
static const char runner[] = {
#embed "runner.js"
    , 0};

static JSContext *context;
static JSValue exports;

static JSValue checked(JSValue value)
{
    if (!JS_IsException(value))
        return value;
    JSValue error = JS_GetException(context);
    fprintf(stderr, "%s\n%s\n", JS_ToCString(context, error),
            JS_ToCString(context, JS_GetPropertyStr(context, error, "stack")));
    abort();
}

EXPORTED(cloche_initialize) void cloche_initialize(void)
{
    JSRuntime *runtime = JS_NewRuntime();
    JS_SetMaxStackSize(runtime, STACK_LIMIT);
    context = JS_NewContext(runtime);
    if (chdir("/sandbox") != 0)
        abort();

    JSValue host = JS_NewObject(context);
    engine_install(context, host);
    system_install(context, host);
    JSValue start = checked(JS_Eval(context, runner, sizeof runner - 1, "cloche:runner", JS_EVAL_TYPE_GLOBAL));
    exports = checked(JS_Call(context, start, JS_UNDEFINED, 1, &host));

    JS_RunGC(runtime);
    JSMemoryUsage usage;
    JS_ComputeMemoryUsage(runtime, &usage);
    JS_SetGCThreshold(runtime, (size_t)usage.malloc_size + FIRST_COLLECTION);
    leave_spare_heap();
}

static void call_runner(const char *name)
{
    uint64_t seed = 0;
    if (getentropy(&seed, sizeof seed) != 0)
        abort();
    internals_seed(context, seed);
    checked(JS_Call(context, JS_GetPropertyStr(context, exports, name), JS_UNDEFINED, 0, NULL));
}

EXPORTED(cloche_run) void cloche_run(void)
{
    call_runner("serve");
}

__attribute__((noinline)) static void serve_task(void)
{
    internals_forget_caller(context);
    call_runner("serveTask");
}

RESUME_WITH(serve_task)
