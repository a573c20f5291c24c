#include "supervisor/plan.h"

#include <inttypes.h>

#include "model/value.h"
#include "model/variables.h"

/* The script's own file may take this fraction of `disk`, and takes at least a page. */
#define SCRIPT_SHARE 16
#define SCRIPT_PAGE (4 * KILOBYTE)

static void list_arguments(struct plan *plan)
{
    frame_put_bytes(&plan->arguments, plan->source.name);
    yyjson_arr_iter items = yyjson_arr_iter_with(plan->request.arg_list);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        SCOPED_BUFFER struct buffer json = {0};
        if (!yyjson_is_str(item))
            json_write_value(&json, item);
        frame_put_bytes(&plan->arguments, yyjson_is_str(item) ? json_text(item) : buffer_slice(&json));
        plan->arguments.failed |= json.failed;
    }
}

/* The guest gets each secret's placeholder, and never the variable that holds the secret itself. */
static bool list_environment(struct plan *plan, const struct policy *policy, struct error *error)
{
    yyjson_arr_iter items = yyjson_arr_iter_with(plan->request.env_variables);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        bool is_secret = false;
        bool holds_secret = false;
        for (size_t i = 0; i < policy->secret_count; i++) {
            is_secret |= slice_equals(json_text(item), policy->secrets[i].name);
            holds_secret |= slice_equals(json_text(item), policy->secrets[i].from_env);
        }
        if (holds_secret && !is_secret)
            return fail(error, ERROR_INVALID_REQUEST, "env_variables cannot pass %s: the policy keeps it as a secret",
                        yyjson_get_str(item));
        if (!is_secret && (!plan->request.frozen || slice_has(json_text(item), '=')))
            variables_add(&plan->environment, json_text(item));
        if (!variables_check_size(&plan->environment, error))
            return false;
    }
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++) {
        SCOPED_BUFFER struct buffer pair = {0};
        buffer_format(&pair, "%s=%s", secret->name.data, buffer_text(&secret->placeholder));
        if (!secret->is_withheld && !plan->request.pure)
            variables_add(&plan->environment, buffer_slice(&pair));
    }
    return true;
}

bool plan_grant(struct plan *plan, const struct policy *policy, const char *helper_folder, struct error *error)
{
    plan->grants = (struct grants){&plan->request.hosts, UINT64_MAX};
    for (size_t i = 0; i < plan->request.mounts.count; i++) {
        const struct mount_wish *wish = &plan->request.mounts.items[i];
        if (!grants_add_mount(&plan->grants, wish, -1, wish->host.data, policy, helper_folder, error))
            return false;
    }
    grants_list_mounts(&plan->grants, &plan->mount_paths);
    return grants_check_nesting(&plan->grants, &plan->grants, ERROR_INVALID_REQUEST, error) &&
           list_environment(plan, policy, error);
}

/* Writes the fields of `list` after the first `skipped`, unless there are none. */
static void put_strings(struct buffer *job, const char *key, const struct buffer *list, size_t skipped)
{
    struct frame fields = {.rest = buffer_slice(list)};
    while (skipped--)
        frame_take_bytes(&fields);
    if (fields.rest.length == 0)
        return;
    json_next(job, key);
    buffer_append_byte(job, '[');
    while (fields.rest.length && !fields.broken) {
        json_next(job, NULL);
        json_write_string(job, frame_take_bytes(&fields));
    }
    buffer_append_byte(job, ']');
}

/* What the wasm engine does from outside, and a native runner has to do or to know itself. */
static void put_settings(struct buffer *job, const struct launch *launch)
{
    buffer_format(job, ",\"ram\":%" PRIu64 ",\"max_processes\":%" PRIu64, launch->ram, launch->max_processes);
    if (launch->seeded)
        buffer_format(job, ",\"seed\":\"%" PRIu64 "\"", launch->seed);
}

/* Nothing in it may vary between runs of one request, or a seeded run would not repeat. */
static void write_job(struct buffer *job, const struct plan *plan, bool is_native)
{
    buffer_append_text(job, "{\"name\":");
    json_write_string(job, plan->source.name);
    if (plan->request.entry.length) {
        json_next(job, "entry");
        json_write_string(job, plan->request.entry);
    }
    if (plan->source.declares_encoding)
        buffer_append_text(job, ",\"declares_encoding\":true");
    if (plan->request.file.length || (plan->request.frozen && plan->request.frozen->imports))
        buffer_append_text(job, ",\"has_neighbours\":true");
    if (plan->request.files.length || plan->grants.mount_count)
        buffer_append_text(job, ",\"has_files\":true");
    if (plan->recipe.packages)
        buffer_append_text(job, ",\"has_packages\":true");
    if (plan->recipe.is_live)
        buffer_append_text(job, ",\"live\":true");
    if (plan->request.pure)
        buffer_append_text(job, ",\"pure\":true");
    if (plan->request.allowed_imports) {
        json_next(job, "allowed_imports");
        json_write_value(job, plan->request.allowed_imports);
    }
    buffer_append(job, plan->live_members);
    if (is_native)
        put_settings(job, &plan->launch);
    put_strings(job, "argv", &plan->arguments, 1);
    put_strings(job, "env", &plan->environment, 0);
    buffer_append_byte(job, '}');
}

static void write_run_frame(struct plan *plan, bool is_native)
{
    SCOPED_BUFFER struct buffer job = {0};
    write_job(&job, plan, is_native);
    struct slice code = plan->source.text;
    if (plan->source.language == LANGUAGE_TYPESCRIPT || language_is_module(plan->source.language))
        code = buffer_slice(&plan->compiled.text);

    struct buffer *out = &plan->run_frame;
    size_t mark = frame_begin(out, FRAME_RUN);
    frame_put_bytes(out, buffer_slice(&job));
    frame_put_bytes(out, code);
    frame_put_bytes(out, plan->source.language == LANGUAGE_TYPESCRIPT ? plan->source.text : (struct slice){0});
    frame_put_bytes(out, buffer_slice(&plan->request.input));
    frame_put_bytes(out, buffer_slice(&plan->request.args));
    if (plan->recipe.is_live && is_native) {
        frame_put_bytes(out, plan->launch.standard_input);
        plan->launch.standard_input = (struct slice){0};
    }
    frame_end(out, mark);
    out->failed |= job.failed;
}

void plan_write_task_frame(struct buffer *out, const struct plan *plan, struct slice task, const struct launch *launch,
                           const struct buffer *environment, bool has_mounts, struct slice arguments)
{
    SCOPED_BUFFER struct buffer job = {0};
    buffer_append_text(&job, "{\"name\":");
    json_write_string(&job, plan->source.name);
    json_next(&job, "task");
    json_write_string(&job, task);
    buffer_append_text(&job, has_mounts ? ",\"has_files\":true" : "");
    if (launch->rerun_time)
        put_settings(&job, launch);
    put_strings(&job, "env", environment, 0);
    buffer_append_byte(&job, '}');
    size_t mark = frame_begin(out, FRAME_RUN);
    frame_put_bytes(out, buffer_slice(&job));
    frame_put_bytes(out, arguments);
    frame_end(out, mark);
    out->failed |= job.failed;
}

/* Whether a given file or a mount has the script's place in the working folder. */
static bool is_script_displaced(const struct plan *plan)
{
    struct slice name = plan->source.name;
    for (struct frame files = {.rest = buffer_slice(&plan->request.files)}; files.rest.length && !files.broken;) {
        struct slice path = frame_take_bytes(&files);
        frame_take_bytes(&files);
        if (slice_equals(slice_split(&path, '/'), name))
            return true;
    }
    for (size_t i = 0; i < plan->grants.mount_count; i++) {
        struct slice path = slice_after(plan->grants.mounts[i].guest, 1);
        if (slice_is(slice_split(&path, '/'), "sandbox") &&
            (!path.length || slice_equals(slice_split(&path, '/'), name)))
            return true;
    }
    return false;
}

/* A one-shot script can read itself, as it can outside. It goes in as a given file, so it does not come back. */
static struct slice list_files(struct plan *plan)
{
    const struct request *request = &plan->request;
    enum language language = plan->source.language;
    if (plan->recipe.is_live || language_is_module(language) || language == LANGUAGE_SHELL ||
        larger(plan->source.text.length, SCRIPT_PAGE) > request->limits.disk / SCRIPT_SHARE ||
        !value_is_file_name(plan->source.name) || is_script_displaced(plan))
        return buffer_slice(&request->files);
    if (plan->files.length == 0) {
        frame_put_bytes(&plan->files, plan->source.name);
        frame_put_bytes(&plan->files, plan->source.text);
        buffer_append(&plan->files, buffer_slice(&request->files));
    }
    return buffer_slice(&plan->files);
}

bool plan_complete(struct plan *plan, bool is_native, struct error *error)
{
    const struct request *request = &plan->request;
    buffer_clear(&plan->arguments);
    buffer_clear(&plan->run_frame);
    list_arguments(plan);
    plan->launch = (struct launch){
        .timeout = request->limits.timeout,
        .cpu = request->limits.cpu,
        .fuel = request->limits.fuel,
        .ram = request->limits.ram,
        .disk = request->limits.disk,
        .max_processes = request->limits.max_processes,
        .seeded = request->seeded,
        .seed = request->seed,
        .returns = request->pure || request->tests || plan->recipe.is_live ? RETURNS_OUTPUT : RETURNS_CHANGES,
        .standard_input = buffer_slice(&request->standard_input),
        .files = list_files(plan),
        .mounts = buffer_slice(&plan->mount_paths),
    };
    write_run_frame(plan, is_native);
    if (language_is_module(plan->source.language)) {
        plan->launch.module = plan->rust.module.length ? buffer_slice(&plan->rust.module) : plan->source.text;
        plan->launch.entry = request->entry;
        plan->launch.arguments = buffer_slice(&plan->arguments);
        plan->launch.environment = buffer_slice(&plan->environment);
    }
    return !(plan->arguments.failed || plan->environment.failed || plan->mount_paths.failed || plan->files.failed ||
             plan->run_frame.failed) ||
           fail_no_memory(error);
}

void plan_describe_syntax_error(const struct plan *plan, struct failure *failure)
{
    failure->line = plan->compiled.line;
    buffer_append_text(&failure->exception, "SyntaxError");
    buffer_format(&failure->traceback, "%.*s:%zu\n%s\nSyntaxError: %s\n", SHOWN(plan->source.name),
                  (size_t)failure->line, buffer_text(&plan->compiled.line_text), buffer_text(&failure->message));
}

void plan_free(struct plan *plan)
{
    grants_free(&plan->grants);
    package_set_free(&plan->packages);
    buffer_free(&plan->mount_paths);
    request_free(&plan->request);
    compiled_free(&plan->compiled);
    buffer_free(&plan->rust_toolchain);
    rust_build_free(&plan->rust);
    buffer_free(&plan->arguments);
    buffer_free(&plan->files);
    buffer_free(&plan->environment);
    buffer_free(&plan->run_frame);
}
