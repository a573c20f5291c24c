/* The functions of src/host.ts, for QuickJS on WASI. */
#pragma once

#include "quickjs.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define NATIVE(name) JSValue name(JSContext *context, JSValueConst self, int count, JSValueConst *arguments)

void engine_install(JSContext *context, JSValueConst host);
void system_install(JSContext *context, JSValueConst host);
void zone_install(JSContext *context, JSValueConst host);

/* Calls one of the runner's hooks, and frees the arguments. */
JSValue engine_call_hook(JSContext *context, const char *name, int count, JSValue *arguments);

/* Sends a GAP frame, unless this call has sent one of its kind. */
void system_report_gap(const char *json, bool is_optional);
void system_forget_gaps(void);

/* What local time is ahead of UTC, in milliseconds: at a moment, and when the clock shows a time. */
int64_t zone_offset(int64_t time);
int64_t zone_offset_of_local(int64_t local);
/* Takes the text of a date, and returns it with the zone's name. */
JSValue zone_add_name(JSContext *context, JSValue text, JSValueConst date);

/* `value` is finite. */
JSValue radix_text(JSContext *context, double value, int radix);

/* Gives an error a message that the runner words when it is first read. It takes `message` and `subject`. */
void wording_defer(JSContext *context, JSValueConst error, JSValue message, JSValue subject);
/* Tells the runner what the pending error is about. It takes `subject`. */
void wording_add_subject(JSContext *context, JSValue subject);
/* Until this is called, messages are QuickJS's own. */
void wording_start(void);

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
NATIVE(internals_reading);
NATIVE(internals_preview_iterator);
