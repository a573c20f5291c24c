#include "supervisor/sandbox/call.h"

#include "model/request/variables.h"
#include "supervisor/sandbox/background.h"
#include "supervisor/sandbox/entry.h"
#include "supervisor/sandbox/layers.h"
#include "supervisor/sandbox/operation.h"
#include "supervisor/sandbox/own_output.h"
#include "supervisor/sandbox/packages.h"
#include "supervisor/sandbox/persistence.h"

#define OWN_CALL_TIME (60 * SECOND)

static const char *const fixed[] = {"engine",     "python",       "disk",         "max_processes", "allowed_files",
                                    "seed",       "allow_weaker", "idle_timeout", "ports",         "max_retries",
                                    "background", "total_cpu",    "persist"};

void call_begin(struct call *call, struct sandbox *sandbox, const struct run_options *options, bool has_code)
{
    const struct sandbox_group *group = sandbox->group;
    *call = (struct call){sandbox, *options};
    call->options.policy = group->policy;
    call->options.token = group->token;
    call->options.layers = (struct request_layers){has_code ? NULL : yyjson_doc_get_root(group->no_code),
                                                   yyjson_doc_get_root(group->defaults)};
    run_begin(&call->run, group->supervisor, &call->options, &call->spec);
    call->run.engine = group->engine;
    call->run.engine_state = group->engine_state;
    run_enter_sandbox(&call->run, sandbox);
}

void call_end(struct call *call, struct envelope *envelope, const struct error *error)
{
    run_end(&call->run, envelope, error);
    call->spec.grants = (struct grants){0};
    spec_free(&call->spec);
}

static bool is_script(enum language language)
{
    return language == LANGUAGE_JAVASCRIPT || language == LANGUAGE_TYPESCRIPT;
}

static bool check_request(const struct call *call, struct error *error)
{
    yyjson_val *root = yyjson_doc_get_root(call->spec.request.document);
    enum language language = call->sandbox->group->spec.source.language;
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        yyjson_val *value = yyjson_obj_get(root, fixed[i]);
        if (value && !yyjson_is_null(value))
            return fail(error, ERROR_INVALID_REQUEST,
                        "%s cannot be given to one call: it is set when the sandbox is opened", fixed[i]);
    }
    if (call->spec.source.language != language && !(is_script(language) && is_script(call->spec.source.language)))
        return fail(error, ERROR_INVALID_REQUEST, "the code is %s, but the sandbox was opened for %s",
                    language_name(call->spec.source.language), language_name(language));
    if (call->run.engine->has_fixed_ram &&
        call->spec.request.limits.ram > call->sandbox->group->spec.request.limits.ram)
        return fail(error, ERROR_INVALID_REQUEST,
                    "a call cannot have more ram than its virtual machine was opened with");
    if (language == LANGUAGE_SHELL && call->spec.request.entry.length)
        return fail(error, ERROR_INVALID_REQUEST, "a shell script has no entry");
    return call->run.engine->accepts(language, &call->spec.request.limits, error);
}

/* The mounts are those that were opened with the sandbox, and are only borrowed. */
bool call_read(struct call *call, struct slice request, struct envelope *envelope, struct error *error)
{
    const struct spec *base = &call->sandbox->group->spec;
    struct spec *spec = &call->spec;
    if (!run_read(&call->run, request, envelope, error) || !check_request(call, error))
        return false;
    mount_wishes_free(&spec->request.mounts);
    if (!spec_grant(spec, call->sandbox->group->policy, call->sandbox->group->supervisor->folder, error))
        return false;
    spec->grants.mounts = sandbox_grants(call->sandbox)->mounts;
    spec->grants.mount_count = base->grants.mount_count;
    buffer_append(&spec->mount_paths, buffer_slice(&base->mount_paths));
    spec->recipe = base->recipe;
    /* Those are the first sandbox's, which may have been freed. */
    spec->recipe.packages = NULL;
    return true;
}

bool call_copy_packages(struct call *call, struct error *error)
{
    struct package_set *set = &call->spec.packages;
    const struct buffer *folder = &call->sandbox->contents.set.folder;
    buffer_append(&set->folder, buffer_slice(folder->length ? folder : &call->sandbox->last_packages));
    call->spec.recipe.packages = set->folder.length ? set : NULL;
    return !set->folder.failed || fail_no_memory(error);
}

bool call_make_pod(struct sandbox *sandbox, struct error *error)
{
    struct sandbox_group *group = sandbox->group;
    struct mount_server mounts = {sandbox_grants(sandbox), group->spec.request.limits.disk, &group->mount_usage,
                                  &group->supervisor->open_files};
    sandbox->contents.pod = pod_make(group->engine, mounts);
    return (sandbox->contents.is_in_pod = sandbox->contents.pod) || fail_no_memory(error);
}

static bool call_execute(struct call *call, struct envelope *envelope, struct error *error)
{
    const struct contents *contents = &call->sandbox->contents;
    call->spec.recipe.packages = contents->set.folder.length ? &contents->set : NULL;
    call->spec.request.seed = contents->seed;
    return run_execute(&call->run, envelope, error);
}

bool call_own(struct sandbox *sandbox, const char *kind, struct runner_orders orders, struct slice saved, int cancel,
              struct error *error)
{
    struct call call;
    struct operation_entry entry;
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    call_begin(&call, sandbox, &(struct run_options){.cancel = cancel, .is_own = true}, false);
    call.spec.orders = orders;
    bool ran = operation_entry_begin(&entry, sandbox, kind, NULL, error) &&
               (sandbox->contents.pod || call_make_pod(sandbox, error)) &&
               call_read(&call, slice_of("{}"), &envelope, error);
    call.spec.saved = saved;
    if (sandbox->has_lost_interpreter)
        variables_inherit(&call.spec.environment, buffer_slice(&sandbox->contents.variables));
    call.spec.request.limits.timeout = call.spec.request.limits.cpu = OWN_CALL_TIME;
    call.spec.request.limits.fuel = 0;
    /* An earlier call may have been given more than the settings' own. */
    call.spec.request.limits.ram = larger(call.spec.request.limits.ram, sandbox->contents.most_ram);
    ran = ran && call_execute(&call, &envelope, error);
    call_end(&call, &envelope, ran ? &(struct error){0} : error);
    operation_entry_end(&entry, &envelope);
    const struct failure *failure = &envelope.outcome.failure;
    if (!failure->type)
        return true;
    fail(error, failure->type, "%s", buffer_text(&failure->message));
    return with_hint(error, "%s", buffer_text(&failure->hint));
}

static bool check_code(const struct request *request, struct error *error)
{
    return !request_has_command(request) ||
           fail(error, ERROR_INVALID_REQUEST, "command, cwd, pty, columns and rows are for exec, not for run");
}

/* Past the size of one environment, only the latest call's are kept. */
static void keep_variables(struct call *call)
{
    struct buffer *kept = &call->sandbox->contents.variables;
    struct buffer all = {0};
    struct error ignored;
    if (!call->run.engine->restart || call->spec.orders.cell || !request_asks(&call->spec.request, "env_variables"))
        return;
    buffer_append(&all, buffer_slice(&call->spec.environment));
    variables_inherit(&all, buffer_slice(kept));
    if (!variables_check_size(&all, &ignored))
        buffer_truncate(&all, call->spec.environment.length);
    buffer_free(kept);
    *kept = all;
}

void sandbox_run(struct sandbox *sandbox, struct slice request, const struct run_options *options,
                 struct envelope *envelope)
{
    struct error error = {0};
    SCOPED_OPERATION struct operation operation = {sandbox, ACCESS_RUNNER, .hooks = options->hooks};
    if (!operation_await_turn(&operation, options->cancel, &error) || !operation_check(sandbox, true, &error)) {
        sandbox_answer(sandbox, &error, envelope);
        return;
    }
    struct call call;
    *envelope = (struct envelope){.engine = sandbox->group->engine->name};
    call_begin(&call, sandbox, options, true);
    call.spec.orders.cell = options->cell;
    bool ran = call_read(&call, request, envelope, &error) && check_code(&call.spec.request, &error) &&
               background_start(&operation, &error) && call_add_packages(&call, &error) &&
               (!request_asks(&call.spec.request, "packages") || persistence_save_settings(sandbox, &error));
    if (ran)
        sandbox->contents.most_ram = larger(sandbox->contents.most_ram, call.spec.request.limits.ram);
    struct own_output output = own_output_mark(sandbox);
    ran = ran && call_execute(&call, envelope, &error);
    own_output_collect(&output, ran ? &call.run : NULL, envelope);
    if (ran)
        keep_variables(&call);
    if (!sandbox->contents.pod->container)
        sandbox_lose(sandbox, "lost its state in an earlier call");
    if (!envelope->outcome.state)
        sandbox_describe(sandbox, &envelope->outcome);
    call_end(&call, envelope, ran ? &(struct error){0} : &error);
}
