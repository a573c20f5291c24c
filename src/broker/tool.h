/* Calls to tools. The arguments are in the call's body, and the result goes in its reply's, both as JSON. */
#pragma once

#include "broker/broker.h"

/* As host_call_begin() and host_call_finish(). */
MUST_CHECK bool tool_begin(struct host_call *call);
void tool_finish(struct host_call *call);

/* The kinds of tool. Each leaves what the tool gave in `output`, or sets the call's error. */
MUST_CHECK bool command_run(struct host_call *call, struct wait wait, struct buffer *output);
MUST_CHECK bool sql_run(struct host_call *call, struct wait wait, struct buffer *output);
MUST_CHECK bool fetch_url_run(struct host_call *call, struct buffer *output);

/* Starts the tool's program, with these four as its first descriptors. Returns an errno, or 0. */
MUST_CHECK int command_spawn(const struct policy *policy, const struct tool *tool, const int *streams, pid_t *pid);

/* A pipe whose reading end does not block. */
MUST_CHECK bool command_make_pipe(int *reading, int *writing);

/* Calls the handler, and returns whether it has already answered. */
MUST_CHECK bool callback_start(struct host_call *call);
MUST_CHECK bool callback_await(struct host_call *call, struct wait wait, struct buffer *output);
const char *callback_tool_name(const struct cloche_call *callback);
void callback_release(struct cloche_call *callback);

/* Sets the error for a wait that ended without the tool's answer, and returns false. */
bool tool_fail_waiting(struct host_call *call, enum wait_result result);
