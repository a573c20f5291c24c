/* A live sandbox's opening and its end. */
#include <fcntl.h>
#include <sodium.h>

#include "authority/token.h"
#include "base/text.h"
#include "base/thread.h"
#include "supervisor/choice/choice.h"
#include "supervisor/sandbox/background.h"
#include "supervisor/sandbox/call.h"
#include "supervisor/sandbox/layers.h"
#include "supervisor/sandbox/lending.h"
#include "supervisor/sandbox/operation.h"
#include "supervisor/sandbox/persistence.h"
#include "supervisor/sandbox/stray_traffic.h"

#define DEFAULT_IDLE_TIMEOUT (SECOND * 60 * 15)

/* The settings that are for the opening alone. */
static const char once[] = "id code file files stdin entry args packages language allowed_files tools persist";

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

static bool borrow_folders(struct run *run, struct error *error)
{
    struct spec *spec = run->spec;
    if (!run->options->folders)
        return true;
    if (spec->request.engine != ENGINE_WASM)
        return fail(error, ERROR_INTERNAL, "only a sandbox on wasm can have another's folders");
    if (!lent_folders_grant(run->options->folders, &spec->grants, error))
        return false;
    buffer_clear(&spec->mount_paths);
    grants_list_mounts(&spec->grants, &spec->mount_paths);
    return true;
}

static bool start(struct sandbox *sandbox, struct run *run, struct slice settings, struct envelope *envelope,
                  struct error *error)
{
    struct sandbox_group *group = sandbox->group;
    struct spec *spec = &group->spec;
    struct contents *contents = &sandbox->contents;
    bool is_read = run_read(run, settings, envelope, error);
    const struct workspace *resumed = spec->private_mounts.workspace;
    memcpy(sandbox->id, resumed ? resumed->id : envelope->run_id, sizeof sandbox->id);
    if (!is_read || !check_settings(spec, error) || !keep_defaults(group, error) ||
        !spec_grant(spec, group->policy, group->supervisor->folder, error) || !borrow_folders(run, error) ||
        !choice_make(run, error) || !run_provide_packages(run, spec->request.packages, &contents->set, error))
        return false;
    spec->recipe.has_home = run->options->has_home;
    group->engine = run->engine;
    group->engine_state = run->engine_state;
    spec->request.idle_timeout = spec->request.idle_timeout ? spec->request.idle_timeout : DEFAULT_IDLE_TIMEOUT;
    spec->recipe.packages = contents->set.folder.length ? &contents->set : NULL;
    if (spec->recipe.packages)
        json_write_value(&contents->packages, spec->request.packages);
    contents->seed = spec->request.seed;
    sandbox->is_persistent = spec->request.persist;
    if (run->engine->expect && run->engine->uses_host_python)
        run->engine->expect(run->engine_state, &spec->recipe);
    if (!private_mounts_open(run, sandbox->id, error) || !sandbox_take_first_layer(sandbox, error) ||
        (sandbox->is_persistent && !run->engine->fork && !runtime_describe(run, &group->runtime, error)))
        return false;
    SCOPED_BUFFER struct buffer memory = {0};
    SCOPED_FD int machine = -1;
    if (resumed) {
        persistence_take_memory(run, &memory, &machine);
        sandbox->resumed = memory.length || machine >= 0 ? "memory" : "files";
    }
    spec->recipe.hibernated = machine >= 0 ? &machine : NULL;
    spec->saved = buffer_slice(&memory);
    spec->orders.is_copy = memory.length;
    bool has_run = call_make_pod(sandbox, error) && run_execute(run, envelope, error);
    spec->saved = spec->launch.state = (struct slice){0};
    spec->recipe.hibernated = NULL;
    return has_run;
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

/* It takes the workspace, which is NULL for a new sandbox. */
static struct sandbox *open_first(struct supervisor *supervisor, struct slice settings, struct workspace *workspace,
                                  const struct run_options *options, struct envelope *envelope)
{
    struct error error = {0};
    struct sandbox *sandbox = make_first(supervisor, options);
    if (!sandbox) {
        workspace_free(&workspace);
        fail_no_memory(&error);
        supervisor_refuse(&error, envelope);
        return NULL;
    }
    sandbox->group->spec.private_mounts.workspace = workspace;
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
    if (envelope_is_success(envelope) && envelope->outcome.state == STATE_KEPT &&
        (workspace || persistence_save_settings(sandbox, &error)) && expiry_watch(sandbox, &error)) {
        if (sandbox->is_persistent)
            sandbox->group->spec.private_mounts.workspace->is_kept = true;
        sandbox->is_open = true;
        return sandbox;
    }
    if (!envelope->outcome.failure.type)
        outcome_fail(&envelope->outcome, &error);
    sandbox_empty(sandbox);
    sandbox_release(sandbox);
    return NULL;
}

struct sandbox *sandbox_open(struct supervisor *supervisor, struct slice settings, const struct run_options *options,
                             struct envelope *envelope)
{
    return open_first(supervisor, settings, NULL, options, envelope);
}

static bool check_owner(const struct workspace *workspace, const struct token *token, struct error *error)
{
    if (slice_is(buffer_slice(&workspace->token), token ? token->line : ""))
        return true;
    if (token)
        return fail(error, ERROR_NOT_FOUND, "there is no persistent sandbox %s", workspace->id);
    fail(error, ERROR_DENIED, "the sandbox %s belongs to a token, and has its grants", workspace->id);
    return with_hint(error, "attach to it through the server, or export it");
}

/* `*had_memory` says whether it was given any. */
static struct sandbox *resume(struct supervisor *supervisor, struct slice id, const struct run_options *options,
                              bool *had_memory, struct envelope *envelope)
{
    struct error error = {0};
    SCOPED_BUFFER struct buffer settings = {0};
    SCOPED_WORKSPACE workspace = workspace_open(id, true, &error);
    SCOPED_JSON yyjson_doc *record =
        workspace && check_owner(workspace, options->token, &error) && workspace_claim(workspace, &error)
            ? persistence_read_settings(workspace, &error)
            : NULL;
    json_write_value(&settings, yyjson_obj_get(yyjson_doc_get_root(record), "settings"));
    *had_memory = record && faccessat(workspace->top, MEMORY_FILE, F_OK, 0) == 0;
    if (record && (!settings.failed || fail_no_memory(&error)))
        return open_first(supervisor, buffer_slice(&settings), take_pointer(&workspace), options, envelope);
    supervisor_refuse(&error, envelope);
    return NULL;
}

/* Memory that cannot be started from has been removed, and the files are still good. */
struct sandbox *sandbox_attach(struct supervisor *supervisor, struct slice id, const struct run_options *options,
                               struct envelope *envelope)
{
    bool had_memory = false;
    struct sandbox *sandbox = resume(supervisor, id, options, &had_memory, envelope);
    if (sandbox || !had_memory || !envelope->was_attempted || envelope->outcome.failure.type == ERROR_CANCELLED)
        return sandbox;
    envelope_free(envelope);
    return resume(supervisor, id, options, &had_memory, envelope);
}

void sandbox_end_in_turn(struct operation *operation, bool is_deleted)
{
    struct sandbox *sandbox = operation->sandbox;
    bool was_closed = atomic_exchange(&sandbox->is_closed, true);
    struct workspace *workspace = sandbox->group->spec.private_mounts.workspace;
    bool is_kept = sandbox->is_persistent && !was_closed && !workspace->is_released;
    if (!was_closed && !sandbox->is_snapshot)
        sandbox->group->open_sandboxes--;
    if (is_kept && !is_deleted)
        persistence_save_memory(sandbox);
    sandbox->is_paused = sandbox->is_persistent && !is_deleted && (sandbox->is_paused || !was_closed);
    sandbox->why_gone = is_deleted ? "has been deleted" : "has been closed";
    background_stop(sandbox);
    expiry_stop(&sandbox->expiry);
    if (sandbox->contents.set.folder.length)
        buffer_append(&sandbox->last_packages, buffer_slice(&sandbox->contents.set.folder));
    sandbox_empty(sandbox);
    processes_join(&sandbox->processes);
    struct error error = {0};
    if (is_kept && is_deleted && persistence_end(workspace, &error))
        workspace->is_kept = false;
    else if (is_kept)
        syncfs(workspace->top);
    if (!sandbox_give_up_layer(sandbox, &error) || error.type)
        fail(&sandbox->last_copy, error.type, "the sandbox's changes could not be kept: %s", error.message);
    operation_detach(operation);
    background_join(sandbox);
    sandbox_record_stray_traffic(sandbox, COLLECT_ENDS | COLLECT_CLOSES);
    network_close(&sandbox->network);
}

/* Returns whether it had its turn. */
static bool close_in_turn(struct sandbox *sandbox, struct admission_hooks *hooks, struct error *error)
{
    SCOPED_OPERATION struct operation operation = {sandbox, ACCESS_ALONE, .hooks = hooks};
    if (!operation_await_turn(&operation, -1, error))
        return false;
    sandbox_end_in_turn(&operation, false);
    return true;
}

void sandbox_answer_closing(const struct sandbox *sandbox, bool is_closed, struct error *error,
                            struct envelope *envelope)
{
    if (is_closed && sandbox->was_not_seen_to_go)
        fail(error, ERROR_TEARDOWN_FAILED, "the sandbox was killed, but was not seen to go");
    else if (is_closed)
        *error = sandbox->last_copy;
    sandbox_answer(sandbox, error, envelope);
    memcpy(envelope->changes, sandbox->changes, sizeof envelope->changes);
    if (is_closed)
        envelope->outcome.teardown = sandbox->was_not_seen_to_go ? TEARDOWN_FAILED : TEARDOWN_VERIFIED;
}

void sandbox_close(struct sandbox *sandbox, struct envelope *envelope)
{
    struct error error = {0};
    sandbox_answer_closing(sandbox, close_in_turn(sandbox, NULL, &error), &error, envelope);
}

static bool refuse_to_wait(struct admission_hooks *hooks, struct error *error)
{
    (void)hooks;
    return fail(error, ERROR_BUSY, "the sandbox is in use");
}

bool sandbox_try_freeze(struct sandbox *sandbox, struct error *error)
{
    struct admission_hooks hooks = {refuse_to_wait};
    return sandbox_freeze(sandbox, true, &(struct run_options){.cancel = -1, .hooks = &hooks}, error);
}

bool sandbox_try_close(struct sandbox *sandbox, struct envelope *envelope)
{
    struct error error = {0};
    bool is_closed = close_in_turn(sandbox, &(struct admission_hooks){refuse_to_wait}, &error);
    if (is_closed)
        sandbox_answer_closing(sandbox, true, &error, envelope);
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
