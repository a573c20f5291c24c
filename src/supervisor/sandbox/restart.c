/* A new interpreter for a live sandbox, beside its files and its spawned processes. */
#include "supervisor/sandbox/restart.h"

#include <inttypes.h>
#include <stdio.h>

#include "supervisor/sandbox/background.h"
#include "supervisor/sandbox/call.h"
#include "supervisor/sandbox/operation.h"

static bool check_pod(const struct pod *pod, struct error *error)
{
    if (!pod->engine->restart) {
        fail(error, ERROR_UNAVAILABLE, "on the %s engine, a sandbox cannot be given a new interpreter",
             pod->engine->name);
        return with_hint(error, "restore a snapshot, open another sandbox, or use the process engine");
    }
    if (pod->hold.isolation & (ISOLATION_NAMESPACES | ISOLATION_VM))
        return true;
    fail(error, ERROR_UNAVAILABLE, "without namespaces, a sandbox cannot be given a new interpreter");
    return with_hint(error, "open another sandbox; cloche doctor says how to get namespaces");
}

/* False with no error if there was nothing to do. */
static bool restart(struct sandbox *sandbox, bool only_if_lost, const struct run_options *options, struct error *error)
{
    SCOPED_OPERATION struct operation operation = {sandbox, ACCESS_RUNNER, .hooks = options->hooks};
    if (!operation_await_turn(&operation, options->cancel, error) ||
        (operation.pod && !check_pod(operation.pod, error)) || !operation_check(sandbox, false, error) ||
        (only_if_lost && !sandbox->has_lost_interpreter))
        return false;
    const struct contents *contents = &sandbox->contents;
    struct pod *pod = contents->pod;
    char path[64];
    snprintf(path, sizeof path, LATE_PACKAGES "%" PRIu64, contents->late_packages);
    struct runner_orders orders = {.packages_path = contents->late_packages ? path : NULL};
    sandbox->has_lost_interpreter = true;
    background_stop(sandbox);
    if (!pod_check(pod, pod->engine->restart(pod->container, contents->copy, error), error) ||
        !call_own(sandbox, "restart", orders, (struct slice){0}, options->cancel, error))
        return false;
    sandbox->has_lost_interpreter = false;
    return true;
}

void sandbox_restart(struct sandbox *sandbox, const struct run_options *options, struct envelope *envelope)
{
    struct error error = {0};
    bool done = restart(sandbox, false, options, &error);
    sandbox_answer(sandbox, done ? &(struct error){0} : &error, envelope);
}

bool sandbox_restart_if_lost(struct sandbox *sandbox, const struct run_options *options, struct envelope *envelope)
{
    struct error error = {0};
    bool done = restart(sandbox, true, options, &error);
    sandbox_answer(sandbox, done ? &(struct error){0} : &error, envelope);
    return done;
}
