/* Compiling and running code, modules, and promises. */
#include <string.h>

#include "native.h"

/* The runner's side: see setHooks() in src/host.ts. */
static JSValue hooks;

JSValue engine_call_hook(JSContext *context, const char *name, int count, JSValue *arguments)
{
    JSValue hook = JS_GetPropertyStr(context, hooks, name);
    JSValue result = JS_Call(context, hook, JS_UNDEFINED, count, arguments);
    JS_FreeValue(context, hook);
    for (int i = 0; i < count; i++)
        JS_FreeValue(context, arguments[i]);
    return result;
}

static JSValue compile_text(JSContext *context, JSValueConst source, const char *name, int flags)
{
    size_t length = 0;
    const char *text = JS_IsException(source) ? NULL : JS_ToCStringLen(context, &length, source);
    if (!text)
        return JS_EXCEPTION;
    JSValue compiled = JS_Eval(context, text, length, name, flags | JS_EVAL_FLAG_COMPILE_ONLY);
    JS_FreeCString(context, text);
    if (!JS_IsModule(compiled))
        return compiled;

    JSValue arguments[] = {JS_GetImportMeta(context, JS_VALUE_GET_PTR(compiled)), JS_NewString(context, name)};
    JSValue done = engine_call_hook(context, "describe", 2, arguments);
    return JS_IsException(done) ? done : compiled;
}

static char *resolve_module(JSContext *context, const char *from, const char *specifier, void *unused)
{
    JSValue path = engine_call_hook(context, "resolve", 2,
                                    (JSValue[]){JS_NewString(context, specifier), JS_NewString(context, from)});
    const char *text = JS_IsException(path) ? NULL : JS_ToCString(context, path);
    char *copy = text ? js_strdup(context, text) : NULL;
    JS_FreeCString(context, text);
    JS_FreeValue(context, path);
    return copy;
}

static JSModuleDef *load_module(JSContext *context, const char *path, void *unused)
{
    JSValue source = engine_call_hook(context, "load", 1, (JSValue[]){JS_NewString(context, path)});
    JSValue module = compile_text(context, source, path, JS_EVAL_TYPE_MODULE);
    JS_FreeValue(context, source);
    return JS_IsException(module) ? NULL : JS_VALUE_GET_PTR(module);
}

static void track_rejection(JSContext *context, JSValueConst promise, JSValueConst reason, bool handled, void *unused)
{
    JSValue arguments[] = {JS_DupValue(context, promise), JS_DupValue(context, reason), JS_NewBool(context, handled)};
    JSValue done = engine_call_hook(context, "onRejection", 3, arguments);
    if (JS_IsException(done))
        JS_FreeValue(context, JS_GetException(context));
}

static NATIVE(set_hooks)
{
    hooks = JS_DupValue(context, arguments[0]);
    JS_SetModuleLoaderFunc(JS_GetRuntime(context), resolve_module, load_module, NULL);
    JS_SetHostPromiseRejectionTracker(JS_GetRuntime(context), track_rejection, NULL);
    wording_start();
    return JS_UNDEFINED;
}

static NATIVE(compile)
{
    static const int flags[] = {JS_EVAL_TYPE_GLOBAL, JS_EVAL_TYPE_GLOBAL | JS_EVAL_FLAG_ASYNC, JS_EVAL_TYPE_MODULE};
    uint32_t form = 0;
    const char *name = JS_ToCString(context, arguments[1]);
    JSValue compiled = JS_EXCEPTION;
    internals_keep_completion(true);
    if (name && JS_ToUint32(context, &form, arguments[2]) == 0 && form < COUNT_OF(flags))
        compiled = compile_text(context, arguments[0], name, flags[form]);
    internals_keep_completion(false);
    JS_FreeCString(context, name);
    return compiled;
}

static NATIVE(run)
{
    return JS_EvalFunction(context, JS_DupValue(context, arguments[0]));
}

static NATIVE(meta_of)
{
    return JS_IsModule(arguments[0]) ? JS_GetImportMeta(context, JS_VALUE_GET_PTR(arguments[0])) : JS_UNDEFINED;
}

static NATIVE(exports_of)
{
    return JS_IsModule(arguments[0]) ? JS_GetModuleNamespace(context, JS_VALUE_GET_PTR(arguments[0])) : JS_UNDEFINED;
}

static NATIVE(run_jobs)
{
    JSContext *owner = NULL;
    int status = 0;
    while ((status = JS_ExecutePendingJob(JS_GetRuntime(context), &owner)) > 0) {
    }
    return status < 0 ? JS_EXCEPTION : JS_UNDEFINED;
}

static NATIVE(drop_jobs)
{
    internals_drop_jobs(context);
    return JS_UNDEFINED;
}

/* The guest interrupts itself. */
static NATIVE(unwind)
{
    is_interrupted = 1;
    *internals_interrupt_counter(context) = 0;
    return internals_throw_interrupted(context);
}

static NATIVE(promise_state)
{
    return JS_NewInt32(context, JS_PromiseState(context, arguments[0]));
}

static NATIVE(promise_result)
{
    return JS_PromiseResult(context, arguments[0]);
}

static NATIVE(mark_handled)
{
    JS_PromiseMarkAsHandled(context, arguments[0]);
    return JS_UNDEFINED;
}

static NATIVE(encode_utf8)
{
    size_t length = 0;
    const char *text = JS_ToCStringLen(context, &length, arguments[0]);
    JSValue bytes = text ? JS_NewUint8ArrayCopy(context, (const uint8_t *)text, length) : JS_EXCEPTION;
    JS_FreeCString(context, text);
    return bytes;
}

static NATIVE(decode_utf8)
{
    size_t length = 0;
    const uint8_t *bytes = JS_GetUint8Array(context, &length, arguments[0]);
    return bytes || !JS_HasException(context) ? JS_NewStringLen(context, (const char *)bytes, length) : JS_EXCEPTION;
}

/* Whether JSON text has no tag, no escaped surrogate and no run of digits that a double might round. */
static NATIVE(is_plain_json)
{
    const char *text = JS_ToCString(context, arguments[0]);
    if (!text)
        return JS_EXCEPTION;
    bool is_plain = true;
    int digits = 0;
    for (const char *at = text; is_plain && *at; at++) {
        digits = *at >= '0' && *at <= '9' ? digits + 1 : 0;
        is_plain = digits < 16 && (*at != '$' || strncmp(at, "$cloche", 7) != 0) &&
                   (*at != '\\' || strncmp(at, "\\ud", 3) != 0);
    }
    JS_FreeCString(context, text);
    return JS_NewBool(context, is_plain);
}

static const JSCFunctionListEntry functions[] = {
    JS_CFUNC_DEF("setHooks", 1, set_hooks),
    JS_CFUNC_DEF("compile", 3, compile),
    JS_CFUNC_DEF("run", 1, run),
    JS_CFUNC_DEF("metaOf", 1, meta_of),
    JS_CFUNC_DEF("exportsOf", 1, exports_of),
    JS_CFUNC_DEF("runJobs", 0, run_jobs),
    JS_CFUNC_DEF("dropJobs", 0, drop_jobs),
    JS_CFUNC_DEF("unwind", 0, unwind),
    JS_CFUNC_DEF("promiseState", 1, promise_state),
    JS_CFUNC_DEF("promiseResult", 1, promise_result),
    JS_CFUNC_DEF("markHandled", 1, mark_handled),
    JS_CFUNC_DEF("lexicals", 0, internals_lexicals),
    JS_CFUNC_DEF("declarationsOf", 1, internals_declarations),
    JS_CFUNC_DEF("previewIterator", 1, internals_preview_iterator),
    JS_CFUNC_DEF("caller", 0, internals_caller),
    JS_CFUNC_DEF("reading", 0, internals_reading),
    JS_CFUNC_DEF("place", 2, internals_place),
    JS_CFUNC_DEF("isPlainJson", 1, is_plain_json),
    JS_CFUNC_DEF("encodeUtf8", 1, encode_utf8),
    JS_CFUNC_DEF("decodeUtf8", 1, decode_utf8),
};

void engine_install(JSContext *context, JSValueConst host)
{
    JS_SetPropertyFunctionList(context, host, functions, COUNT_OF(functions));
}
