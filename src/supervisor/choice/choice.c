/* Which engine a run gets, and which Python: before anything runs, and if it moves. */
#include "supervisor/choice/choice.h"

#include "model/request/libraries.h"
#include "supervisor/choice/needs.h"
#include "supervisor/rust_spec.h"

static bool use_engine(struct run *run, enum engine_name name, struct error *error)
{
    if (!policy_allows_engine(run->broker.policy, name)) {
        fail(error, ERROR_DENIED, "the run needs the %s engine, which is not among the policy's engines",
             engine_word(name));
        return with_hint(error, "add \"%s\" to engines in the policy", engine_word(name));
    }
    if (run->spec->request.record && !run->supervisor->engines[name]->can_record) {
        fail(error, ERROR_INVALID_REQUEST, "only the wasm engine can record a run, and this one needs the %s engine",
             engine_word(name));
        return with_hint(error, "leave out --record, or use --engine wasm");
    }
    run->engine = run->supervisor->engines[name];
    run->engine_state = run->supervisor->engine_states[name];
    return run->engine->accepts(run->spec->source.language, &run->spec->request.limits, error);
}

/* The Python is run outside any sandbox to ask where it lives, so a guest must not be able to change it. */
static bool check_unchangeable(const struct spec *spec, const struct interpreter *python, struct error *error)
{
    for (size_t i = 0; i < spec->grants.mount_count; i++) {
        const struct mount *mount = &spec->grants.mounts[i];
        for (struct frame folders = {.rest = buffer_slice(&python->folders)};
             mount->is_writable && !mount->is_private && folders.rest.length;) {
            struct slice folder = frame_take_bytes(&folders);
            if (path_is_within(folder, buffer_slice(&mount->host)) ||
                path_is_within(buffer_slice(&mount->host), folder)) {
                fail(error, ERROR_INVALID_REQUEST, "the writable mount of %s holds part of the Python%s%s",
                     mount_name(mount), mount->hides_host ? "" : " at ", mount->hides_host ? "" : python->path);
                return with_hint(error, "mount it read-only, or give the code a folder of its own to write in");
            }
        }
    }
    return true;
}

/* A shell is given the Python if there is one, and needs it only if that is asked for. */
static bool find_python(struct run *run, struct error *error)
{
    struct spec *spec = run->spec;
    enum language language = spec->source.language;
    if (language != LANGUAGE_PYTHON && language != LANGUAGE_SHELL)
        return true;
    spec->recipe.python = interpreter_find(&run->supervisor->interpreters,
                                           spec->request.python.length ? spec->request.python : run_default_python(run),
                                           run->supervisor->folder, run->options->cancel, error);
    if (spec->recipe.python)
        return true;
    if (language == LANGUAGE_PYTHON || spec->request.python.length || spec->request.packages ||
        error->type == ERROR_CANCELLED)
        return false;
    *error = (struct error){0};
    return true;
}

static enum engine_name choose(struct run *run, enum need need)
{
    const struct request *request = &run->spec->request;
    enum language language = run->spec->source.language;
    const struct policy *policy = run->broker.policy;
    bool may_fall_to_vm = policy->engines & 1U << ENGINE_VM && !policy_allows_engine(policy, ENGINE_PROCESS);
    if (may_fall_to_vm && (!policy_allows_engine(policy, ENGINE_WASM) || language == LANGUAGE_SHELL ||
                           (need == NEED_NATIVE && !request->limits.fuel)))
        return ENGINE_VM;
    if (language == LANGUAGE_SHELL || (language == LANGUAGE_PYTHON && request->python.length))
        return ENGINE_PROCESS;
    if (language == LANGUAGE_WASM || language == LANGUAGE_RUST || request->limits.fuel || request->record ||
        !policy_allows_engine(run->broker.policy, ENGINE_PROCESS))
        return ENGINE_WASM;
    if (!policy_allows_engine(run->broker.policy, ENGINE_WASM))
        return ENGINE_PROCESS;
    struct error ignored = {0};
    const struct supervisor *supervisor = run->supervisor;
    if (!supervisor->engines[ENGINE_WASM]->accepts(language, &request->limits, &ignored))
        return ENGINE_PROCESS;
    /* What is imported may be among the packages, and those may all be pure. A live sandbox's imports are still to
     * come. */
    if (language == LANGUAGE_PYTHON && (request->packages || run->sandbox) && !(run->sandbox && need == NEED_NATIVE))
        need = NEED_WISH;
    if (need != NEED_WISH)
        return need == NEED_NATIVE ? ENGINE_PROCESS : ENGINE_WASM;
    return find_python(run, &ignored) && supervisor->engines[ENGINE_PROCESS]->is_available(
                                             supervisor->engine_states[ENGINE_PROCESS], &run->spec->recipe)
               ? ENGINE_PROCESS
               : ENGINE_WASM;
}

static bool check_fields(const struct run *run, struct error *error)
{
    const struct request *request = &run->spec->request;
    if (!run->sandbox && (request->idle_timeout || request->command || request->cwd.length))
        return fail(error, ERROR_INVALID_REQUEST, "idle_timeout, command and cwd are only for a live sandbox");
    if (!run->sandbox && request->background && request_asks(request, "background")) {
        fail(error, ERROR_INVALID_REQUEST, "background is only for a live sandbox: a run ends all that it has started");
        return with_hint(error, "leave out --background, or open a live sandbox");
    }
    if (run->spec->source.language == LANGUAGE_SHELL && request->entry.length) {
        fail(error, ERROR_INVALID_REQUEST, "a shell script has no entry");
        return with_hint(error, "call the function on the script's last line");
    }
    if (run->spec->source.language == LANGUAGE_PYTHON &&
        (request->engine == ENGINE_WASM || request->engine == ENGINE_VM) && request->python.length &&
        !yyjson_obj_get(yyjson_doc_get_root(run->broker.policy->defaults), "python")) {
        fail(error, ERROR_INVALID_REQUEST,
             "python names an interpreter for the process engine; the %s engine has its own",
             engine_word(request->engine));
        return with_hint(error, "leave out --python, or use --engine process");
    }
    return true;
}

bool choice_make(struct run *run, struct error *error)
{
    struct spec *spec = run->spec;
    enum engine_name name = spec->request.engine;
    struct needs needs;
    if (!needs_find(run, &needs, error))
        return false;
    spec->recipe = (struct recipe){spec->source.language,
                                   spec->request.allow_weaker,
                                   run->sandbox != NULL,
                                   .libraries = run->sandbox ? libraries_add(0, slice_of("typing")) : needs.libraries,
                                   .max_processes = spec->request.limits.max_processes,
                                   .timeout = spec->request.limits.timeout,
                                   .mounts = {spec->grants.mounts, spec->grants.mount_count}};
    spec->recipe.is_only_run = run->options->is_only_run && !spec->request.tests;
    /* A policy's `background` is for the engines that have it. */
    bool needs_background = run->sandbox && spec->request.background && request_asks(&spec->request, "background");
    enum need need = needs_background ? NEED_NATIVE : needs.need;
    if (!check_fields(run, error) || !use_engine(run, name == ENGINE_AUTO ? choose(run, need) : name, error))
        return false;
    if (needs_background && !run->engine->runs_processes) {
        fail(error, ERROR_UNAVAILABLE, "on the %s engine nothing can run between calls", run->engine->name);
        return with_hint(error, "leave out --background, or use --engine process");
    }
    if (spec->source.language == LANGUAGE_RUST)
        return rust_spec_check(spec, error);
    if (run->engine->find_image)
        return (spec->recipe.image = run->engine->find_image(run->engine_state, error));
    return !run->engine->uses_host_python ||
           (find_python(run, error) && (!spec->recipe.python || check_unchangeable(spec, spec->recipe.python, error)));
}

/* Code that has begun on the guest's Python may need that version, and the user's may be older. */
static bool find_python_for(const struct run *run, const struct gap *gap, struct recipe *recipe, struct error *error)
{
    struct supervisor *supervisor = run->supervisor;
    SCOPED_BUFFER struct buffer own = {0};
    if (recipe->language != LANGUAGE_PYTHON)
        return true;
    buffer_format(&own, "%s/cpython", supervisor->folder);
    if (own.failed)
        return fail_no_memory(error);
    recipe->python =
        interpreter_find(&supervisor->interpreters, gap->needs_library ? run_default_python(run) : buffer_slice(&own),
                         supervisor->folder, run->options->cancel, error);
    return recipe->python && check_unchangeable(run->spec, recipe->python, error);
}

bool choice_can_move(const struct run *run, const struct gap *gap)
{
    const struct supervisor *supervisor = run->supervisor;
    struct recipe recipe = run->spec->recipe;
    struct error ignored = {0};
    /* The strict profile has other paths, and no mounts. */
    recipe.allow_weaker &= !gap->is_for_speed;
    return find_python_for(run, gap, &recipe, &ignored) && engine_check_files(&recipe, &run->spec->launch, &ignored) &&
           supervisor->engines[ENGINE_PROCESS]->is_available(supervisor->engine_states[ENGINE_PROCESS], &recipe);
}

bool choice_move(struct run *run, enum engine_name name, const struct gap *gap, struct error *error)
{
    run->spec->recipe.python = NULL;
    return use_engine(run, name, error) &&
           (!run->engine->uses_host_python || find_python_for(run, gap, &run->spec->recipe, error));
}
