/* A call to a live sandbox: a run whose engine, mounts and sandbox are there already. */
#include <inttypes.h>
#include <stdio.h>

#include "model/request/variables.h"
#include "model/units.h"
#include "supervisor/lineage.h"

static const char *const fixed[] = {"engine", "python",       "disk",         "max_processes", "allowed_files",
                                    "seed",   "allow_weaker", "idle_timeout", "max_retries"};

struct call {
    const struct lineage *lineage;
    struct body *body;
    struct run_options options;
    struct spec spec;
    struct run run;
    struct stay stay;
    struct buffer members;
};

static void call_begin(struct call *call, const struct lineage *lineage, struct body *body,
                       const struct run_options *options, bool has_code)
{
    *call = (struct call){lineage, body, *options};
    call->options.policy = lineage->policy;
    call->options.token = lineage->token;
    call->options.layers = (struct request_layers){has_code ? NULL : yyjson_doc_get_root(lineage->no_code),
                                                   yyjson_doc_get_root(lineage->defaults)};
    run_begin(&call->run, lineage->supervisor, &call->options, &call->spec);
    call->run.engine = lineage->engine;
    call->run.engine_state = lineage->engine_state;
    call->run.stay = &call->stay;
}

static void call_end(struct call *call, struct envelope *envelope, const struct error *error)
{
    run_end(&call->run, envelope, error);
    call->spec.grants = (struct grants){0};
    spec_free(&call->spec);
    buffer_free(&call->members);
}

static bool is_script(enum language language)
{
    return language == LANGUAGE_JAVASCRIPT || language == LANGUAGE_TYPESCRIPT;
}

static bool check_request(const struct call *call, struct error *error)
{
    yyjson_val *root = yyjson_doc_get_root(call->spec.request.document);
    enum language language = call->lineage->spec.source.language;
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        yyjson_val *value = yyjson_obj_get(root, fixed[i]);
        if (value && !yyjson_is_null(value))
            return fail(error, ERROR_INVALID_REQUEST,
                        "%s cannot be given to one call: it is set when the sandbox is opened", fixed[i]);
    }
    if (call->spec.source.language != language && !(is_script(language) && is_script(call->spec.source.language)))
        return fail(error, ERROR_INVALID_REQUEST, "the code is %s, but the sandbox was opened for %s",
                    language_name(call->spec.source.language), language_name(language));
    if (call->run.engine->is_machine && call->spec.request.limits.ram > call->lineage->spec.request.limits.ram)
        return fail(error, ERROR_INVALID_REQUEST,
                    "a call cannot have more ram than its virtual machine was opened with");
    if (language == LANGUAGE_SHELL && call->spec.request.entry.length)
        return fail(error, ERROR_INVALID_REQUEST, "a shell script has no entry");
    return call->run.engine->accepts(language, &call->spec.request.limits, error);
}

/* The mounts are those that were opened with the sandbox, and are only borrowed. */
static bool call_read(struct call *call, struct slice request, struct envelope *envelope, struct error *error)
{
    const struct spec *base = &call->lineage->spec;
    struct spec *spec = &call->spec;
    if (!run_read(&call->run, request, envelope, error) || !check_request(call, error))
        return false;
    mount_wishes_free(&spec->request.mounts);
    if (!spec_grant(spec, call->lineage->policy, call->lineage->supervisor->folder, error))
        return false;
    spec->grants.mounts = base->grants.mounts;
    spec->grants.mount_count = base->grants.mount_count;
    buffer_append(&spec->mount_paths, buffer_slice(&base->mount_paths));
    spec->recipe = base->recipe;
    return true;
}

static bool call_make(struct call *call, struct slice state, struct envelope *envelope, struct error *error)
{
    const struct body *body = call->body;
    call->spec.recipe.packages = body->set.folder.length ? &body->set : NULL;
    call->spec.request.seed = body->seed;
    call->stay = (struct stay){body->residence, call->lineage->spec.request.idle_timeout, body->copy, state,
                               buffer_slice(&call->members)};
    return (!call->members.failed || fail_no_memory(error)) && run_execute(&call->run, envelope, error);
}

bool body_call(const struct lineage *lineage, struct body *body, const char *kind, const char *members,
               struct slice state, int cancel, bool *is_kept, struct error *error)
{
    struct call call;
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    call_begin(&call, lineage, body, &(struct run_options){.cancel = cancel, .is_own = true}, false);
    buffer_append_text(&call.members, members);
    struct operation operation;
    bool ran = operation_begin(&operation, lineage, kind, NULL, error) &&
               call_read(&call, slice_of("{\"timeout\":\"60s\",\"cpu\":\"60s\"}"), &envelope, error);
    call.spec.request.limits.fuel = 0;
    /* An earlier call may have been given more than the settings' own. */
    call.spec.request.limits.ram = larger(call.spec.request.limits.ram, body->most_ram);
    ran = ran && call_make(&call, state, &envelope, error);
    call_end(&call, &envelope, ran ? &(struct error){0} : error);
    operation_end(&operation, &envelope);
    const struct failure *failure = &envelope.outcome.failure;
    *is_kept = envelope.outcome.state != STATE_LOST;
    if (!failure->type)
        return true;
    fail(error, failure->type, "%s", buffer_text(&failure->message));
    return with_hint(error, "%s", buffer_text(&failure->hint));
}

/* Sets `all` to the sandbox's entries and the call's, or leaves it empty if the call adds none. */
static bool join_packages(const struct body *body, yyjson_val *added, struct buffer *all, struct error *error)
{
    SCOPED_JSON yyjson_doc *before =
        json_parse(body->packages.length ? buffer_slice(&body->packages) : slice_of("[]"), "packages", error);
    buffer_append_byte(all, '[');
    size_t known = yyjson_arr_size(yyjson_doc_get_root(before));
    size_t count = 0;
    for (size_t i = 0; i < known + yyjson_arr_size(added); i++) {
        yyjson_val *entry =
            i < known ? yyjson_arr_get(yyjson_doc_get_root(before), i) : yyjson_arr_get(added, i - known);
        bool is_new = true;
        for (size_t j = 0; i >= known && j < known; j++)
            is_new &= !slice_equals(json_text(entry), json_text(yyjson_arr_get(yyjson_doc_get_root(before), j)));
        if (is_new) {
            json_next(all, NULL);
            json_write_value(all, entry);
            count++;
        }
    }
    buffer_append_byte(all, ']');
    if (count == known)
        buffer_clear(all);
    return before && (!all->failed || fail_no_memory(error));
}

/* A process is shown the larger set. A wasm sandbox moves to a worker that has it. */
static bool take_in(const struct lineage *lineage, struct body *body, struct body *larger_body, int cancel,
                    bool *is_kept, struct error *error)
{
    struct residence *residence = body->residence;
    SCOPED_BUFFER struct buffer text = {0};
    if (lineage->engine->is_machine) {
        fail(error, ERROR_UNAVAILABLE, "packages cannot be added to a virtual machine that is running");
        return with_hint(error, "name them when the sandbox is opened");
    }
    if (!lineage->engine->attach)
        return body_export(lineage, body, &text, error) &&
               body_start(lineage, larger_body, "add_packages", ",\"new_packages\":true", buffer_slice(&text), cancel,
                          error);
    char path[64];
    snprintf(path, sizeof path, LATE_PACKAGES "%" PRIu64, ++residence->last_number);
    buffer_format(&text, ",\"new_packages\":\"%s\"", path);
    if (lineage->engine->attach(residence->container, larger_body->set.folder.data, path, error))
        return body_call(lineage, body, "add_packages", buffer_text(&text), (struct slice){0}, cancel, is_kept, error);
    if (error->type == ERROR_SANDBOX_GONE)
        residence_destroy(residence);
    return false;
}

static bool add_packages(struct call *call, bool *is_kept, struct error *error)
{
    struct body *body = call->body;
    struct body grown = {.seed = body->seed + 1, .most_ram = body->most_ram};
    if (!call->spec.request.packages)
        return true;
    bool done = join_packages(body, call->spec.request.packages, &grown.packages, error);
    SCOPED_JSON yyjson_doc *entries =
        done && grown.packages.length ? json_parse(buffer_slice(&grown.packages), "packages", error) : NULL;
    if (entries)
        done = run_provide_packages(&call->run, yyjson_doc_get_root(entries), &grown.set, error);
    if (done && grown.set.folder.length &&
        (done = take_in(call->lineage, body, &grown, call->options.cancel, is_kept, error))) {
        struct body old = *body;
        if (grown.residence) {
            pthread_mutex_unlock(&old.residence->turn);
            pthread_mutex_lock(&grown.residence->turn);
        } else {
            grown.residence = old.residence;
            grown.copy = old.copy;
            old.residence = NULL;
        }
        *body = grown;
        grown = old;
    }
    body_end(&grown, true);
    return done;
}

static bool add_command(struct call *call, bool is_exec, struct error *error)
{
    const struct request *request = &call->spec.request;
    if (!is_exec)
        return (!request->command && !request->cwd.length) ||
               fail(error, ERROR_INVALID_REQUEST, "command and cwd are for exec, not for run");
    if (!request->command)
        return fail(error, ERROR_INVALID_REQUEST, "exec needs a command: an array of arguments, or a line for bash");
    if (!call->run.engine->is_native) {
        fail(error, ERROR_UNAVAILABLE, "the wasm engine runs no other programs");
        return with_hint(error, "open the sandbox with the process engine");
    }
    if (call->run.engine->is_machine && is_script(call->spec.source.language)) {
        fail(error, ERROR_UNAVAILABLE, "on the vm engine, Deno may start no other program");
        return with_hint(error, "open the sandbox for python or shell");
    }
    bool is_line = yyjson_is_str(request->command);
    buffer_append_text(&call->members, is_line ? ",\"command\":[\"bash\",\"-c\"," : ",\"command\":");
    json_write_value(&call->members, request->command);
    buffer_append_text(&call->members, is_line ? "]" : "");
    if (request->cwd.length) {
        buffer_append_text(&call->members, ",\"cwd\":");
        json_write_string(&call->members, request->cwd);
    }
    call->spec.source.name = slice_of("the command");
    /* Code keeps the variables of earlier calls, but a command starts afresh. */
    if (request_asks(request, "env_variables"))
        variables_inherit(&call->spec.environment, buffer_slice(&call->lineage->spec.environment));
    return variables_check_size(&call->spec.environment, error);
}

/* The runner's result is the command's exit status. */
static void take_status(struct outcome *outcome)
{
    uint64_t status = 0;
    if (outcome->failure.type || !units_parse_count(buffer_slice(&outcome->result), &status))
        return;
    buffer_clear(&outcome->result);
    outcome->ended = ENDED_EXITED;
    outcome->exit_code = (uint32_t)smaller(status, UINT8_MAX);
    struct error error;
    fail(&error, ERROR_TASK, "the command exited with status %" PRIu32, outcome->exit_code);
    if (status)
        outcome_fail(outcome, &error);
}

void live_run(struct live *live, struct slice request, bool is_exec, const struct run_options *options,
              struct envelope *envelope)
{
    struct error error = {0};
    if (!live_take(live, options->cancel, &error)) {
        live_answer(live, &error, envelope);
        return;
    }
    struct call call;
    bool is_kept = true;
    *envelope = (struct envelope){.engine = live->lineage->engine->name};
    call_begin(&call, live->lineage, &live->body, options, !is_exec);
    if (options->cell.length) {
        buffer_append_text(&call.members, ",\"cell\":");
        buffer_append(&call.members, options->cell);
    }
    bool ran = call_read(&call, request, envelope, &error) && add_command(&call, is_exec, &error) &&
               add_packages(&call, &is_kept, &error);
    live->body.most_ram = larger(live->body.most_ram, call.spec.request.limits.ram);
    ran = ran && call_make(&call, (struct slice){0}, envelope, &error);
    if (ran && is_exec)
        take_status(&envelope->outcome);
    if (!envelope->outcome.state) {
        is_kept = is_kept && live->body.residence->container;
        envelope->outcome.state = is_kept ? STATE_KEPT : STATE_LOST;
        envelope->outcome.teardown = is_kept ? TEARDOWN_PENDING : TEARDOWN_NONE;
    }
    call_end(&call, envelope, ran ? &(struct error){0} : &error);
    live_let_go(live, envelope->outcome.state == STATE_KEPT);
}
