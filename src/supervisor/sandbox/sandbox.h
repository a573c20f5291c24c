/* Live sandboxes: the one API behind the library, HTTP, MCP and E2B. Any thread may call a sandbox, and operation.h
 * says which calls run side by side. Each function fills an envelope, which the caller frees. */
#pragma once

#include "supervisor/sandbox/status.h"

/* NULL unless the envelope is a success. */
struct sandbox *sandbox_open(struct supervisor *supervisor, struct slice settings, const struct run_options *options,
                             struct envelope *envelope);

void sandbox_run(struct sandbox *sandbox, struct slice request, const struct run_options *options,
                 struct envelope *envelope);

/* Runs the request's `command` to its end, beside other operations. process.h has those that go on after the call. */
void sandbox_exec(struct sandbox *sandbox, struct slice request, const struct run_options *options,
                  struct envelope *envelope);

/* A snapshot is a sandbox that is never called itself. NULL unless the envelope is a success. */
struct sandbox *sandbox_copy(struct sandbox *sandbox, bool as_snapshot, const struct run_options *options,
                             struct envelope *envelope);
void sandbox_restore(struct sandbox *sandbox, struct sandbox *snapshot, const struct run_options *options,
                     struct envelope *envelope);

/* Gives it a new interpreter, whether or not it has lost the old one. Its files and spawned processes stay. */
void sandbox_restart(struct sandbox *sandbox, const struct run_options *options, struct envelope *envelope);

/* Waits for the calls in progress, and ends everything in it. */
void sandbox_close(struct sandbox *sandbox, struct envelope *envelope);

/* The same, unless it would have to wait. Then it is false, and fills in nothing. */
MUST_CHECK bool sandbox_try_close(struct sandbox *sandbox, struct envelope *envelope);

/* Closes it too. */
void sandbox_free(struct sandbox *sandbox);
