/* QuickJS-ng as a wasm guest. cloche_initialize runs once, at build time; cloche_run once for each call. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../snapshot.h"
#include "native.h"

/* Of the 8 MB that the guest is linked with. It holds about twice as many calls as Node allows. */
#define STACK_LIMIT (7 * 1024 * 1024)
/* A collection writes to every object of the snapshot, so a small run should need none. */
#define FIRST_COLLECTION (4 * 1024 * 1024)

/* A function that takes the host's functions and returns the runner's own. */
#define RUNNER "/usr/lib/cloche/runner.js"

static JSContext *context;
static JSValue exports;
volatile uint32_t is_interrupted;

static JSValue checked(JSValue value)
{
    if (!JS_IsException(value))
        return value;
    JSValue error = JS_GetException(context);
    fprintf(stderr, "%s\n%s\n", JS_ToCString(context, error),
            JS_ToCString(context, JS_GetPropertyStr(context, error, "stack")));
    abort();
}

/* It goes on saying so at every step, since a few of QuickJS's own functions turn even an uncatchable error into a
 * rejection. */
static int should_stop(JSContext *stopped, void *unused)
{
    if (is_interrupted)
        *internals_interrupt_counter(stopped) = 0;
    return (int)is_interrupted;
}

static JSValue load_runner(void)
{
    struct stat status;
    FILE *file = fopen(RUNNER, "r");
    size_t size = file && fstat(fileno(file), &status) == 0 ? (size_t)status.st_size : 0;
    char *text = size ? calloc(size + 1, 1) : NULL;
    if (!text || fread(text, size, 1, file) != 1 || fclose(file) != 0)
        abort();
    JSValue start = checked(JS_Eval(context, text, size, "cloche:runner", JS_EVAL_TYPE_GLOBAL));
    /* It would stay in the snapshot, which a browser downloads. */
    explicit_bzero(text, size);
    free(text);
    return start;
}

EXPORTED(cloche_initialize) void cloche_initialize(void)
{
    JSRuntime *runtime = JS_NewRuntime();
    JS_SetMaxStackSize(runtime, STACK_LIMIT);
    JS_SetInterruptHandler(runtime, should_stop, NULL);
    context = JS_NewContext(runtime);
    if (chdir("/sandbox") != 0)
        abort();

    JSValue host = JS_NewObject(context);
    engine_install(context, host);
    system_install(context, host);
    zone_install(context, host);
    exports = checked(JS_Call(context, load_runner(), JS_UNDEFINED, 1, &host));

    JS_RunGC(runtime);
    JSMemoryUsage usage;
    JS_ComputeMemoryUsage(runtime, &usage);
    JS_SetGCThreshold(runtime, (size_t)usage.malloc_size + FIRST_COLLECTION);
    leave_spare_heap();
}

/* For a browser, whose own stack is small, and which can only trap when it runs out. */
EXPORTED(cloche_limit_depth) void cloche_limit_depth(uint32_t bytes)
{
    JS_SetMaxStackSize(JS_GetRuntime(context), bytes);
}

static void reseed(void)
{
    uint64_t seed = 0;
    if (getentropy(&seed, sizeof seed) != 0)
        abort();
    internals_seed(context, seed);
}

static JSValue call_runner(const char *name)
{
    JSValue function = JS_GetPropertyStr(context, exports, name);
    JSValue result = JS_Call(context, function, JS_UNDEFINED, 0, NULL);
    JS_FreeValue(context, function);
    return result;
}

/* Whether the pending exception is an interrupt's, which is then dropped. A promise may have kept an earlier one. */
static bool catch_interrupt(void)
{
    JSValue error = JS_GetException(context);
    if (!is_interrupted && !JS_IsUncatchableError(error)) {
        JS_Throw(context, error);
        return false;
    }
    JS_FreeValue(context, error);
    return true;
}

EXPORTED(cloche_run) void cloche_run(void)
{
    /* Making the counter negative has the handler asked at once, however slow each step of a loop is. */
    const struct interrupt_flag flags[] = {{&is_interrupted, 1}, {internals_interrupt_counter(context), 3U << 30}};
    if (host_on_interrupt(flags, COUNT_OF(flags)) != 0)
        abort();
    reseed();
    system_forget_gaps();
    JSValue result = call_runner("serve");
    bool was_stopped = JS_IsException(result) && catch_interrupt();
    if (host_on_interrupt(flags, 0) != 0)
        abort();
    if (is_interrupted)
        is_interrupted = 0;
    if (was_stopped) {
        internals_drop_jobs(context);
        result = call_runner("serveInterrupted");
    }
    JS_FreeValue(context, checked(result));
}

__attribute__((noinline)) static void serve_task(void)
{
    internals_forget_caller(context);
    reseed();
    system_forget_gaps();
    checked(call_runner("serveTask"));
}

RESUME_WITH(serve_task)
