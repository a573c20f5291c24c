/* A call to a live sandbox: a run that has the sandbox's engine, grants and budgets. */
#pragma once

#include "supervisor/run.h"
#include "supervisor/sandbox/state.h"

struct call {
    struct sandbox *sandbox;
    struct run_options options;
    struct spec spec;
    struct run run;
};

/* `call` must not move until call_end(), which is as run_end(). */
void call_begin(struct call *call, struct sandbox *sandbox, const struct run_options *options, bool has_code);
void call_end(struct call *call, struct envelope *envelope, const struct error *error);

/* Reads the request, with the sandbox's settings as its defaults, and holds it to the policy. */
MUST_CHECK bool call_read(struct call *call, struct slice request, struct envelope *envelope, struct error *error);

/* For a call that does not have the runner, with the group's lock held: names the sandbox's present packages. */
MUST_CHECK bool call_copy_packages(struct call *call, struct error *error);

/* Makes a call of Cloche's own, with no code, though what earlier calls left may run in it. `kind` is for its receipt.
 * A sandbox that has no pod yet gets one, which starts from `saved`. The caller has the runner. */
MUST_CHECK bool call_own(struct sandbox *sandbox, const char *kind, struct runner_orders orders, struct slice saved,
                         int cancel, struct error *error);

/* Gives an empty sandbox a pod of its own, which its first call starts. */
MUST_CHECK bool call_make_pod(struct sandbox *sandbox, struct error *error);
