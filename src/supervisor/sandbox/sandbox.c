/* A live sandbox's opening and its end. */
#include <sodium.h>

#include "base/text.h"
#include "base/thread.h"
#include "supervisor/choice/choice.h"
#include "supervisor/sandbox/background.h"
#include "supervisor/sandbox/call.h"
#include "supervisor/sandbox/operation.h"
#include "supervisor/sandbox/stray_traffic.h"

#define DEFAULT_IDLE_TIMEOUT (SECOND * 60 * 15)

/* The settings that are for the opening alone. */
static const char once[] = "id code file files stdin entry args packages language allowed_files tools";

static bool keep_defaults(struct sandbox_group *group, struct error *error)
{
    const struct spec *spec = &group->spec;
    struct draft defaults = {0};
    draft_text(&defaults, "language", slice_of(language_name(spec->source.language)));
    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_doc_get_root(spec->request.document));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));)
        if (!slice_equals(json_text(key), text_nearest(json_text(key), once)))
            draft_value(&defaults, yyjson_get_str(key), yyjson_obj_iter_get_val(key));
    return (group->defaults = draft_finish(&defaults, error));
}

static bool check_settings(const struct spec *spec, struct error *error)
{
    yyjson_val *settings = yyjson_doc_get_root(spec->request.document);
    if (spec->request.code.length || spec->request.command || spec->request.pty)
        return fail(error, ERROR_INVALID_REQUEST, "a live sandbox is opened without code: give that to its run()");
    if (spec->source.language == LANGUAGE_WASM || spec->source.language == LANGUAGE_RUST)
        return fail(error, ERROR_INVALID_REQUEST, "a live sandbox is for python, javascript, typescript or shell");
    if (spec->request.limits.max_retries && yyjson_obj_get(settings, "max_retries"))
        return fail(error, ERROR_INVALID_REQUEST,
                    "max_retries is not for a live sandbox, whose calls change its state");
    return true;
}

static bool start(struct sandbox *sandbox, struct run *run, struct slice settings, struct envelope *envelope,
                  struct error *error)
{
    struct sandbox_group *group = sandbox->group;
    struct spec *spec = &group->spec;
    struct contents *contents = &sandbox->contents;
    bool is_read = run_read(run, settings, envelope, error);
    memcpy(sandbox->id, envelope->run_id, sizeof sandbox->id);
    if (!is_read || !check_settings(spec, error) || !keep_defaults(group, error) ||
        !spec_grant(spec, group->policy, group->supervisor->folder, error) || !choice_make(run, error) ||
        !run_provide_packages(run, spec->request.packages, &contents->set, error))
        return false;
    group->engine = run->engine;
    group->engine_state = run->engine_state;
    spec->request.idle_timeout = spec->request.idle_timeout ? spec->request.idle_timeout : DEFAULT_IDLE_TIMEOUT;
    spec->recipe.packages = contents->set.folder.length ? &contents->set : NULL;
    if (spec->recipe.packages)
        json_write_value(&contents->packages, spec->request.packages);
    contents->seed = spec->request.seed;
    return call_make_pod(sandbox, error) && run_execute(run, envelope, error);
}

static struct sandbox *make_first(struct supervisor *supervisor, const struct run_options *options)
{
    struct error ignored;
    struct sandbox_group *group = malloc(sizeof *group);
    if (!group)
        return NULL;
    *group = (struct sandbox_group){
        .open_sandboxes = 1, .supervisor = supervisor, .token = options->token, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&group->queue);
    randombytes_buf(group->seed, sizeof group->seed);
    struct draft no_code = {0};
    draft_text(&no_code, "code", slice_of(""));
    group->no_code = draft_finish(&no_code, &ignored);
    struct sandbox *sandbox = group->no_code ? sandbox_make(group) : NULL;
    if (!sandbox) {
        json_free(&group->no_code);
        free(group);
    }
    return sandbox;
}

struct sandbox *sandbox_open(struct supervisor *supervisor, struct slice settings, const struct run_options *options,
                             struct envelope *envelope)
{
    struct error error = {0};
    struct sandbox *sandbox = make_first(supervisor, options);
    if (!sandbox) {
        fail_no_memory(&error);
        supervisor_refuse(&error, envelope);
        return NULL;
    }
    struct run run;
    struct run_options opening = *options;
    opening.layers.defaults = yyjson_doc_get_root(sandbox->group->no_code);
    run_begin(&run, supervisor, &opening, &sandbox->group->spec);
    run_enter_sandbox(&run, sandbox);
    sandbox->group->policy = run.broker.policy;
    *envelope = (struct envelope){0};
    if (start(sandbox, &run, settings, envelope, &error))
        error = (struct error){0};
    run_end(&run, envelope, &error);
    sandbox->last_used = clock_now();
    fail(&error, ERROR_CRASHED, "the sandbox ended as it was opened");
    if (envelope_is_success(envelope) && envelope->outcome.state == STATE_KEPT && expiry_watch(sandbox, &error))
        return sandbox;
    if (!envelope->outcome.failure.type)
        outcome_fail(&envelope->outcome, &error);
    sandbox_empty(sandbox);
    sandbox_release(sandbox);
    return NULL;
}

/* Returns whether it had its turn. */
static bool close_in_turn(struct sandbox *sandbox, struct admission_hooks *hooks, struct error *error)
{
    SCOPED_OPERATION struct operation operation = {sandbox, ACCESS_ALONE, .hooks = hooks};
    if (!operation_await_turn(&operation, -1, error))
        return false;
    if (!atomic_exchange(&sandbox->is_closed, true) && !sandbox->is_snapshot)
        sandbox->group->open_sandboxes--;
    sandbox->why_gone = "has been closed";
    background_stop(sandbox);
    expiry_stop(&sandbox->expiry);
    sandbox_empty(sandbox);
    processes_join(&sandbox->processes);
    operation_detach(&operation);
    background_join(sandbox);
    sandbox_record_stray_traffic(sandbox, COLLECT_ENDS | COLLECT_CLOSES);
    network_close(&sandbox->network);
    return true;
}

static void answer_closing(const struct sandbox *sandbox, bool is_closed, struct error *error,
                           struct envelope *envelope)
{
    if (is_closed && sandbox->was_not_seen_to_go)
        fail(error, ERROR_TEARDOWN_FAILED, "the sandbox was killed, but was not seen to go");
    else if (is_closed)
        *error = sandbox->last_copy;
    sandbox_answer(sandbox, error, envelope);
    if (is_closed)
        envelope->outcome.teardown = sandbox->was_not_seen_to_go ? TEARDOWN_FAILED : TEARDOWN_VERIFIED;
}

void sandbox_close(struct sandbox *sandbox, struct envelope *envelope)
{
    struct error error = {0};
    answer_closing(sandbox, close_in_turn(sandbox, NULL, &error), &error, envelope);
}

static bool refuse_to_wait(struct admission_hooks *hooks, struct error *error)
{
    (void)hooks;
    return fail(error, ERROR_BUSY, "the sandbox is in use");
}

bool sandbox_try_close(struct sandbox *sandbox, struct envelope *envelope)
{
    struct error error = {0};
    bool is_closed = close_in_turn(sandbox, &(struct admission_hooks){refuse_to_wait}, &error);
    if (is_closed)
        answer_closing(sandbox, true, &error, envelope);
    return is_closed;
}

void sandbox_free(struct sandbox *sandbox)
{
    struct contents *contents = &sandbox->contents;
    struct error ignored;
    /* A tool's handler may free a copy that shares the pod of the call that it serves. It goes after that call. */
    if (!close_in_turn(sandbox, NULL, &ignored) && contents->is_in_pod) {
        SCOPED_LOCK(&sandbox->group->lock);
        frame_put_number(&contents->pod->dropped, contents->copy);
        contents->pod->members--;
    }
    sandbox_close_ports(sandbox);
    processes_join(&sandbox->processes);
    expiry_stop(&sandbox->expiry);
    background_stop(sandbox);
    background_join(sandbox);
    sandbox_release(sandbox);
}
