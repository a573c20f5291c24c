#include "supervisor/plans/subject.h"

#include <inttypes.h>

#include "base/text.h"
#include "model/request/variables.h"
#include "model/units.h"
#include "model/value.h"
#include "supervisor/plans/source.h"
#include "supervisor/runtime.h"
#include "supervisor/tasks/capsule.h"

#define MOST_DATA_SHOWN (64 * KILOBYTE)
#define MAX_SUBJECT_SIZE (2 * MEGABYTE)

static void put_value(struct buffer *out, const char *key, yyjson_val *value)
{
    json_next(out, key);
    json_write_value(out, value);
}

static void begin(struct buffer *out, const char *key, char bracket)
{
    json_next(out, key);
    buffer_append_byte(out, bracket);
}

static void put_duration(struct buffer *out, const char *key, uint64_t duration)
{
    json_next(out, key);
    if (duration % MILLISECOND)
        buffer_format(out, "\"%" PRIu64 ".%06" PRIu64 "ms\"", duration / MILLISECOND, duration % MILLISECOND);
    else
        json_write_string(out, slice_of(units_show_duration(duration).text));
}

static void put_limits(struct buffer *out, const struct limits *limits)
{
    const struct {
        const char *name;
        uint64_t value;
    } numbers[] = {
        {"ram", limits->ram},
        {"disk", limits->disk},
        {"max_output", limits->max_output},
        {"max_processes", limits->max_processes},
        {"max_retries", limits->max_retries},
        {"max_requests", limits->max_requests},
        {"requests_per_second", limits->requests_per_second},
        {"max_sent", limits->max_sent},
        {"max_received", limits->max_received},
    };
    begin(out, "limits", '{');
    put_duration(out, "timeout", limits->timeout);
    put_duration(out, "cpu", limits->cpu);
    json_next(out, "compute");
    if (limits->fuel)
        buffer_append_number(out, limits->fuel);
    else
        buffer_append_text(out, "null");
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        json_next(out, numbers[i].name);
        buffer_append_number(out, numbers[i].value);
    }
    buffer_append_byte(out, '}');
}

static void put_hosts(struct buffer *out, const char *key, const struct host_rules *hosts)
{
    begin(out, key, '[');
    for (size_t i = 0; i < hosts->count; i++) {
        SCOPED_BUFFER struct buffer entry = {0};
        host_rule_write(&entry, &hosts->items[i]);
        json_put_text(out, NULL, buffer_slice(&entry));
        out->failed |= entry.failed;
    }
    buffer_append_byte(out, ']');
}

/* With the values that they have now. A secret, or one that has no value, stays a bare name, which a task may still ask
 * for and which the attempt does not look up. */
static void put_variables(struct buffer *out, const struct request *request, const struct policy *policy)
{
    begin(out, "env_variables", '[');
    yyjson_arr_iter items = yyjson_arr_iter_with(request->env_variables);
    for (yyjson_val *item = NULL; (item = yyjson_arr_iter_next(&items));) {
        SCOPED_BUFFER struct buffer pair = {0};
        bool is_secret = false;
        for (size_t i = 0; i < policy->secret_count; i++)
            is_secret |= slice_equals(json_text(item), policy->secrets[i].name);
        if (!is_secret)
            variables_add(&pair, json_text(item));
        struct frame field = {.rest = buffer_slice(&pair)};
        json_put_text(out, NULL, pair.length ? frame_take_bytes(&field) : json_text(item));
        out->failed |= pair.failed;
    }
    buffer_append_byte(out, ']');
}

static bool put_mounts(struct buffer *out, const struct grants *grants, struct plan_store *store, struct error *error)
{
    begin(out, "mounts", '[');
    for (size_t i = 0; i < grants->mount_count; i++) {
        const struct mount *mount = &grants->mounts[i];
        begin(out, NULL, '{');
        json_put_text(out, "guest", mount->guest);
        buffer_append_byte(out, ',');
        if (!plan_store_put_tree(store, mount->folder, out, error)) {
            struct error cause = *error;
            fail(error, cause.type, "cannot freeze the mount at %.*s: %.350s", SHOWN(mount->guest), cause.message);
            return with_hint(error, "%s", cause.hint);
        }
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
    return true;
}

static void put_policy(struct buffer *out, const struct policy *policy, bool is_pure)
{
    begin(out, "tools", '[');
    for (size_t i = 0; !is_pure && i < policy->tool_count; i++)
        json_put_text(out, NULL, buffer_slice(&policy->tools[i].name));
    buffer_append_byte(out, ']');
    begin(out, "secrets", '[');
    for (size_t i = 0; !is_pure && i < policy->secret_count; i++)
        if (!policy->secrets[i].is_withheld)
            json_put_text(out, NULL, policy->secrets[i].name);
    buffer_append_byte(out, ']');
    put_value(out, "wallet", is_pure ? NULL : yyjson_obj_get(yyjson_doc_get_root(policy->document), "wallet"));
    json_put_text(out, "policy", slice_of(policy->digest.hex));
}

static bool put_grants(struct buffer *out, const struct run *run, struct plan_store *store, struct error *error)
{
    const struct spec *spec = run->spec;
    begin(out, "grants", '{');
    put_hosts(out, "allowed_hosts", &spec->request.hosts);
    put_variables(out, &spec->request, run->broker.policy);
    json_next(out, "packages");
    if (spec->recipe.packages)
        json_write_value(out, spec->request.packages);
    else
        buffer_append_text(out, "[]");
    buffer_format(out, ",\"allow_weaker\":%s", spec->request.allow_weaker ? "true" : "false");
    if (!put_mounts(out, &spec->grants, store, error))
        return false;
    if (spec->request.pure) {
        buffer_append_text(out, ",\"pure\":true");
        put_value(out, "allowed_imports", spec->request.allowed_imports);
    }
    put_policy(out, run->broker.policy, spec->request.pure);
    buffer_append_byte(out, '}');
    return true;
}

/* Null if there are no bytes. */
static bool put_part(struct buffer *out, const char *key, const struct buffer *bytes, struct plan_store *store,
                     struct error *error)
{
    json_next(out, key);
    if (bytes->failed)
        return fail_no_memory(error);
    if (bytes->length)
        return plan_store_put(store, buffer_slice(bytes), out, error);
    buffer_append_text(out, "null");
    return true;
}

static bool put_files(struct buffer *out, const struct request *request, struct plan_store *store, struct error *error)
{
    SCOPED_BUFFER struct buffer files = {0};
    for (struct frame fields = {.rest = buffer_slice(&request->files)}; fields.rest.length && !fields.broken;) {
        buffer_append_byte(&files, files.length ? ',' : '{');
        json_write_string(&files, frame_take_bytes(&fields));
        buffer_append_byte(&files, ':');
        value_write_bytes(&files, frame_take_bytes(&fields));
    }
    if (files.length)
        buffer_append_byte(&files, '}');
    return (files.failed || plan_source_check(buffer_slice(&files), error)) &&
           put_part(out, "files", &files, store, error);
}

static bool put_tests(struct buffer *out, const struct request *request, struct plan_store *store, struct error *error)
{
    SCOPED_BUFFER struct buffer tests = {0};
    if (!request->tests)
        return true;
    json_write_value(&tests, request->tests);
    return put_part(out, "tests", &tests, store, error);
}

static bool mentions_capsule(struct slice text)
{
    return text.length && memmem(text.data, text.length, "capsule", strlen("capsule"));
}

/* What the caller's `file` brings with it. */
static bool put_neighbours(struct buffer *out, struct run *run, struct plan_store *store, struct error *error)
{
    const struct spec *spec = run->spec;
    SCOPED_BUFFER struct buffer imports = {0};
    SCOPED_JSON yyjson_doc *defaults = NULL;
    enum language language = spec->source.language;
    if (spec->request.file.length && language != LANGUAGE_SHELL && language != LANGUAGE_WASM &&
        !(plan_source_gather(run, &imports, error) && plan_source_check(buffer_slice(&imports), error)))
        return false;
    if ((mentions_capsule(spec->source.text) || mentions_capsule(buffer_slice(&imports))) &&
        !capsule_read_defaults(&spec->request, &defaults, error))
        return false;
    put_value(out, "task_defaults", yyjson_doc_get_root(defaults));
    return put_part(out, "imports", &imports, store, error);
}

static void put_head(struct buffer *out, const struct run *run)
{
    const struct spec *spec = run->spec;
    buffer_format(out, "{\"version\":%d,\"kind\":\"plan\"", PLAN_VERSION);
    put_value(out, "id", spec->request.id);
    json_put_text(out, "language", slice_of(language_name(spec->source.language)));
    json_put_text(out, "engine", slice_of(run->engine->name));
    json_put_text(out, "name", spec->source.name);
    json_put_text(out, "entry", spec->request.entry);
    json_next(out, "seed");
    if (spec->request.seeded)
        buffer_append_number(out, spec->request.seed);
    else
        buffer_append_text(out, "null");
    put_limits(out, &spec->request.limits);
}

bool plan_subject_write(struct run *run, struct plan_store *store, struct buffer *subject, struct error *error)
{
    const struct request *request = &run->spec->request;
    SCOPED_BUFFER struct buffer code = {0};
    put_head(subject, run);
    json_next(subject, "runtime");
    if (!runtime_describe_afresh(run, subject, error) || !plan_source_decode(run, &code, error))
        return false;
    if (code.length > MAX_SOURCE_SIZE)
        return fail(error, ERROR_INVALID_REQUEST, "as UTF-8, the code is larger than the limit of 10 MB for source");
    if (!put_part(subject, "code", &code, store, error) || !put_part(subject, "input", &request->input, store, error) ||
        !put_part(subject, "args", &request->args, store, error) ||
        !put_part(subject, "stdin", &request->standard_input, store, error) ||
        !put_files(subject, request, store, error) || !put_tests(subject, request, store, error) ||
        !put_grants(subject, run, store, error) || !put_neighbours(subject, run, store, error))
        return false;
    buffer_format(subject, ",\"stored\":{%s}}", buffer_text(&store->stored));
    if (subject->failed || store->stored.failed)
        return fail_no_memory(error);
    if (subject->length <= MAX_SUBJECT_SIZE)
        return true;
    fail(error, ERROR_INVALID_REQUEST, "the plan's id, variables and hosts are larger than the limit of 2 MB together");
    return with_hint(error, "pass large values as input, or in files");
}

bool plan_subject_check(yyjson_val *subject, struct error *error)
{
    uint64_t version = 0;
    if (slice_is(json_member(subject, "kind"), "plan") &&
        units_parse_count(json_word(yyjson_obj_get(subject, "version")), &version) && version == PLAN_VERSION)
        return true;
    fail(error, ERROR_CONFLICT, "the plan is not in version %d of the format, which is all that this Cloche reads",
         PLAN_VERSION);
    return with_hint(error, "use the Cloche that made it, or make it again");
}

bool plan_is_shown(struct slice bytes, enum language language)
{
    bool is_source = (language && language != LANGUAGE_WASM) || slice_starts(bytes, "#!");
    return is_source || (bytes.length <= MOST_DATA_SHOWN && utf8_is_valid(bytes) && !slice_has(bytes, '\0'));
}

enum language plan_language_of_file(struct slice name)
{
    name = slice_after_last(name, '/');
    return slice_has(name, '.') ? language_from_word(slice_after_last(name, '.')) : LANGUAGE_UNKNOWN;
}
