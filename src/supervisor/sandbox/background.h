/* The host calls that a sandbox with `background` makes between runs. A thread serves them through the broker, with the
 * grants and budgets of the sandbox's settings. The calls of about a second share one entry in the log and one receipt.
 */
#pragma once

#include "supervisor/sandbox/operation.h"

/* Whether the sandbox's runner may call at any time, and so gets every reply by background_reply(). */
bool background_is_served(const struct sandbox *sandbox);

/* Before a run, by its operation: starts the thread for the present interpreter, unless that has one. */
MUST_CHECK bool background_start(const struct operation *operation, struct error *error);

/* From that run. False if the runner has left too much unread. */
MUST_CHECK bool background_reply(struct sandbox *sandbox, struct slice reply);

/* The interpreter is being replaced or closed. This does not wait, since a tool's handler may be waiting for the turn.
 */
void background_stop(struct sandbox *sandbox);

/* Without the turn: waits for the threads that have been stopped. */
void background_join(struct sandbox *sandbox);
