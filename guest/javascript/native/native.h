/* The functions of src/host.ts, for QuickJS on WASI. */
#pragma once

#include "quickjs.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define NATIVE(name) JSValue name(JSContext *context, JSValueConst self, int count, JSValueConst *arguments)

void engine_install(JSContext *context, JSValueConst host);
void system_install(JSContext *context, JSValueConst host);

/* From internals.c, which is compiled together with QuickJS. */
void internals_seed(JSContext *context, uint64_t seed);
void internals_forget_caller(JSContext *context);
void internals_keep_completion(bool keep);
NATIVE(internals_caller);
NATIVE(internals_place);
NATIVE(internals_preview_iterator);
