/* The functions of src/host.ts, for QuickJS on WASI. */
#pragma once

#include "quickjs.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define NATIVE(name) JSValue name(JSContext *context, JSValueConst self, int count, JSValueConst *arguments)

void engine_install(JSContext *context, JSValueConst host);
void system_install(JSContext *context, JSValueConst host);

/* From main.c. It is set from when the host interrupts a call until that has unwound. */
extern volatile uint32_t is_interrupted;

/* From internals.c, which is compiled together with QuickJS. */
void internals_seed(JSContext *context, uint64_t seed);
void internals_forget_caller(JSContext *context);
void internals_drop_jobs(JSContext *context);
int *internals_interrupt_counter(JSContext *context);
JSValue internals_throw_interrupted(JSContext *context);
void internals_keep_completion(bool keep);
NATIVE(internals_lexicals);
NATIVE(internals_declarations);
NATIVE(internals_caller);
NATIVE(internals_place);
NATIVE(internals_preview_iterator);
