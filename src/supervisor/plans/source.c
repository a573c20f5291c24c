#include "supervisor/plans/source.h"

#include <inttypes.h>

#include "base/text.h"
#include "broker/sources.h"
#include "model/value.h"
#include "supervisor/run.h"

#define PATIENCE (30 * SECOND)

bool plan_source_decode(const struct run *run, struct buffer *text, struct error *error)
{
    const struct spec *spec = run->spec;
    if (!spec->source.declares_encoding) {
        buffer_append(text, spec->source.text);
        return !text->failed || fail_no_memory(error);
    }
    SCOPED_BUFFER struct buffer input = {0};
    SCOPED_BUFFER struct buffer result = {0};
    value_write_tagged_bytes(&input, spec->source.text);
    if (!supervisor_serve(run->supervisor, "python",
                          "import cloche, importlib.util\nimportlib.util.decode_source(cloche.input)",
                          buffer_slice(&input), spec->request.allow_weaker,
                          (struct wait){clock_now() + PATIENCE, run->options->cancel}, &result, error)) {
        if (error->type != ERROR_TASK && error->type != ERROR_SYNTAX)
            return false;
        struct error cause = *error;
        fail(error, ERROR_INVALID_REQUEST, "%.*s is not in the encoding that it declares: %.300s",
             SHOWN(spec->source.name), cause.message);
        return with_hint(error, "save it as UTF-8");
    }
    SCOPED_JSON yyjson_doc *document = json_parse(buffer_slice(&result), "the decoded source", error);
    if (!yyjson_is_str(yyjson_doc_get_root(document)))
        return fail(error, ERROR_INVALID_REQUEST, "%.*s does not decode to text", SHOWN(spec->source.name));
    buffer_append(text, json_text(yyjson_doc_get_root(document)));
    return !text->failed || fail_no_memory(error);
}

/* In these, a byte that looks like ASCII is ASCII, and no other is. */
static bool is_plain_encoding(struct slice name)
{
    static const char *const starts[] = {"utf-8", "utf_8",    "utf8",  "ascii",      "us-ascii",
                                         "latin", "iso-8859", "cp125", "windows-125"};
    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (slice_is_any_case(slice_first(name, strlen(starts[i])), starts[i]))
            return true;
    return false;
}

/* It finds whatever Python would take for a declaration, and a little more. */
static bool declares_obscure_encoding(struct slice text)
{
    for (int i = 0; i < 2; i++) {
        struct slice line = slice_split(&text, '\n');
        slice_split(&line, '#');
        for (; line.length; line = slice_after(line, 1)) {
            if (!slice_starts(line, "coding:") && !slice_starts(line, "coding="))
                continue;
            struct slice name = slice_after(line, strlen("coding:"));
            while (slice_starts(name, " ") || slice_starts(name, "\t"))
                name = slice_after(name, 1);
            if (!is_plain_encoding(name))
                return true;
        }
    }
    return false;
}

bool plan_source_check(struct slice files, struct error *error)
{
    SCOPED_JSON yyjson_doc *document = files.length ? json_parse(files, "the plan's files", error) : NULL;
    yyjson_obj_iter members = yyjson_obj_iter_with(yyjson_doc_get_root(document));
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        SCOPED_BUFFER struct buffer text = {0};
        if (!slice_ends(json_text(key), ".py"))
            continue;
        if (!value_read_bytes(yyjson_obj_iter_get_val(key), &text) || text.failed)
            return fail_no_memory(error);
        if (declares_obscure_encoding(buffer_slice(&text))) {
            fail(error, ERROR_INVALID_REQUEST, "%.*s declares an encoding in which it cannot be shown as it would run",
                 SHOWN(json_text(key)));
            return with_hint(error, "save it as UTF-8, without the coding line");
        }
    }
    return document || files.length == 0;
}

/* The copied files stay, since imports resolve in them too. */
static void strip(struct spec *spec)
{
    static const struct host_rules no_hosts;
    struct request *request = &spec->request;
    grants_free(&spec->grants);
    spec->grants.hosts = &no_hosts;
    spec->grants.asks = false;
    spec->recipe.mounts = (struct mount_list){0};
    buffer_clear(&spec->mount_paths);
    buffer_clear(&spec->environment);
    buffer_clear(&request->input);
    request->entry = (struct slice){0};
    request->limits.timeout = request->limits.cpu = PATIENCE;
    request->limits.fuel = 0;
    request->record = false;
    spec->orders.stops_at_seal = true;
}

static bool fail_as(const struct spec *spec, const struct failure *failure, struct error *error)
{
    if (failure->type == ERROR_SYNTAX)
        fail(error, ERROR_INVALID_REQUEST, "%.*s does not compile: line %" PRIu64 ": %s", SHOWN(spec->source.name),
             failure->line, buffer_text(&failure->message));
    else
        fail(error, failure->type, "cannot find what %.*s imports: %s", SHOWN(spec->source.name),
             buffer_text(&failure->message));
    return with_hint(error, "%s", buffer_text(&failure->hint));
}

bool plan_source_gather(struct run *run, struct buffer *imports, struct error *error)
{
    struct spec *spec = run->spec;
    struct gathering gathering = {PTHREAD_MUTEX_INITIALIZER};
    struct run_options options = {.cancel = run->options->cancel, .is_own = true};
    __attribute__((cleanup(envelope_free))) struct envelope envelope = {0};
    struct run dry;
    struct error cause = {0};
    strip(spec);
    run_begin(&dry, run->supervisor, &options, spec);
    dry.engine = run->engine;
    dry.engine_state = run->engine_state;
    dry.broker.gathering = &gathering;
    if (run_execute(&dry, &envelope, &cause))
        cause.type = ERROR_NONE;
    run_end(&dry, &envelope, &cause);

    SCOPED_BUFFER struct buffer members = gathering.members;
    if (gathering.error.type) {
        *error = gathering.error;
        return false;
    }
    if (envelope.outcome.failure.type)
        return fail_as(spec, &envelope.outcome.failure, error);
    buffer_format(imports, "{%s}", buffer_text(&members));
    return !(members.failed || imports->failed) || fail_no_memory(error);
}
