/* The message of an error that QuickJS makes is an accessor, so that throwing costs no more for its being reworded. */
#include <string.h>

#include "native.h"

enum {
    MESSAGE,
    SUBJECT
};

static bool has_started;
static bool is_raw;

void wording_start(void)
{
    has_started = true;
}

static JSValue get_message(JSContext *context, JSValueConst self, int count, JSValueConst *arguments, int magic,
                           JSValueConst *data)
{
    if (!has_started || is_raw)
        return JS_DupValue(context, data[MESSAGE]);
    JSValue given[] = {JS_DupValue(context, self), JS_DupValue(context, data[MESSAGE]),
                       JS_DupValue(context, data[SUBJECT])};
    return engine_call_hook(context, "wordError", COUNT_OF(given), given);
}

static NATIVE(set_message)
{
    int flags = JS_PROP_WRITABLE | JS_PROP_CONFIGURABLE;
    return JS_DefinePropertyValueStr(context, self, "message", JS_DupValue(context, arguments[0]), flags) < 0
               ? JS_EXCEPTION
               : JS_UNDEFINED;
}

/* Node's BigInts can be a thousand times as long. */
static void notice_limit(JSContext *context, JSValueConst message)
{
    const char *text = JS_ToCString(context, message);
    if (text && strncmp(text, "BigInt is too large", strlen("BigInt is too large")) == 0)
        system_report_gap("{\"message\":\"the wasm engine has no BigInts of over a million bits\"}", false);
    JS_FreeCString(context, text);
}

void wording_defer(JSContext *context, JSValueConst error, JSValue message, JSValue subject)
{
    notice_limit(context, message);
    JSValueConst data[] = {[MESSAGE] = message, [SUBJECT] = subject};
    JSValue getter = JS_NewCFunctionData(context, get_message, 0, 0, COUNT_OF(data), data);
    JSValue setter = JS_NewCFunction(context, set_message, "", 1);
    JSAtom name = JS_NewAtom(context, "message");
    if (!JS_IsException(getter) && !JS_IsException(setter))
        JS_DefineProperty(context, error, name, JS_UNDEFINED, getter, setter,
                          JS_PROP_HAS_GET | JS_PROP_HAS_SET | JS_PROP_HAS_CONFIGURABLE | JS_PROP_CONFIGURABLE);
    JS_FreeAtom(context, name);
    JS_FreeValue(context, getter);
    JS_FreeValue(context, setter);
    JS_FreeValue(context, message);
    JS_FreeValue(context, subject);
}

void wording_add_subject(JSContext *context, JSValue subject)
{
    JSValue error = JS_GetException(context);
    is_raw = true;
    JSValue message = JS_IsError(error) ? JS_GetPropertyStr(context, error, "message") : JS_UNDEFINED;
    is_raw = false;
    if (JS_IsString(message) && !JS_IsException(subject)) {
        wording_defer(context, error, message, subject);
    } else {
        JS_FreeValue(context, message);
        JS_FreeValue(context, subject);
    }
    JS_Throw(context, error);
}
