#include "supervisor/toml.h"

#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "model/mounts.h"
#include "model/value.h"
#include "supervisor/supervisor.h"

#define MAX_TOML_SIZE MEGABYTE

struct toml {
    const char *path;
    bool allow_weaker;
    struct buffer text;
};

static bool ask_sandbox(const struct toml *toml, const char *code, struct slice keys, struct buffer *result,
                        struct error *error)
{
    struct supervisor supervisor;
    if (!supervisor_open(&supervisor))
        return fail_no_memory(error);
    SCOPED_BUFFER struct buffer input = {0};
    buffer_append_byte(&input, '[');
    json_write_string(&input, buffer_slice(&toml->text));
    buffer_append_text(&input, keys.length ? "," : "");
    buffer_append(&input, keys);
    buffer_append_byte(&input, ']');
    bool done = supervisor_serve(&supervisor, "python", code, buffer_slice(&input), toml->allow_weaker,
                                 (struct wait){clock_now() + 20 * SECOND, -1}, result, error);
    supervisor_close(&supervisor);
    return done;
}

static yyjson_doc *parse(struct toml *toml, struct error *error)
{
    SCOPED_BUFFER struct buffer json = {0};
    if (!file_read(toml->path, MAX_TOML_SIZE, -1, &toml->text, error))
        return NULL;
    text_decode_marked(&toml->text);
    struct slice text = buffer_slice(&toml->text);
    if (!utf8_is_valid(text)) {
        fail(error, ERROR_INVALID_REQUEST, "%s, line %zu: this is not UTF-8", toml->path,
             text_line_at(text, utf8_valid_length(text)));
        return NULL;
    }
    if (ask_sandbox(toml, "import cloche._toml as t, cloche\nt.parse(*cloche.input)", (struct slice){0}, &json, error))
        return json_parse(buffer_slice(&json), toml->path, error);
    if (error->type == ERROR_TASK)
        fail(error, ERROR_INVALID_REQUEST, "%s, %s", toml->path, error->message);
    return NULL;
}

/* Puts the file and the line of the keys in `where` before the error's message. */
static bool locate(const struct toml *toml, const struct buffer *where, struct error *error)
{
    SCOPED_BUFFER struct buffer line = {0};
    struct error cause = *error;
    if (!ask_sandbox(toml, "import cloche._toml as t, cloche\nt.line_of(*cloche.input)", buffer_slice(where), &line,
                     error))
        return false;
    fail(error, cause.type, "%s, line %s: %s", toml->path, buffer_text(&line), cause.message);
    return with_hint(error, "%s", cause.hint);
}

static void from_folder(struct buffer *path, const struct policy *policy)
{
    struct buffer whole = {0};
    buffer_format(&whole, "%s/%s", path->data[0] == '/' ? "" : policy->folder.data,
                  path->data + (path->data[0] == '/'));
    buffer_free(path);
    *path = whole;
}

static bool is_program(const struct buffer *path)
{
    struct stat status;
    return !path->failed && stat(path->data, &status) == 0 && S_ISREG(status.st_mode) && access(path->data, X_OK) == 0;
}

/* Found now, so that no later change to a folder on PATH can swap it. */
static bool find_program(struct tool *tool, const struct policy *policy, struct error *error)
{
    struct slice word = json_text(yyjson_arr_get_first(tool->command));
    if (slice_has(word, '/')) {
        buffer_append(&tool->program, word);
        from_folder(&tool->program, policy);
    }
    for (struct slice folders = slice_of(slice_has(word, '/') ? "" : getenv("PATH")); folders.length;) {
        struct slice folder = slice_split(&folders, ':');
        buffer_clear(&tool->program);
        buffer_format(&tool->program, "%.*s/%s", (int)folder.length, folder.data, word.data);
        if (slice_starts(folder, "/") && is_program(&tool->program))
            return true;
    }
    if (slice_has(word, '/') && is_program(&tool->program))
        return true;
    fail(error, ERROR_INVALID_REQUEST, "%s is not a program that can be run", word.data);
    return with_hint(error, "a path starts at the policy's folder, as ./tool.py does, and needs chmod +x; a bare name "
                            "is looked for on PATH");
}

/* Returns the key that is at fault, or NULL. */
static const char *complete_tool(struct tool *tool, const struct policy *policy, struct error *error)
{
    if (tool->schema_path.length) {
        from_folder(&tool->schema_path, policy);
        if (!file_read(buffer_text(&tool->schema_path), MAX_TOML_SIZE, -1, &tool->schema, error))
            return "schema";
        text_decode_marked(&tool->schema);
        SCOPED_JSON yyjson_doc *schema = json_parse(buffer_slice(&tool->schema), tool->schema_path.data, error);
        if (!schema)
            return "schema";
    }
    if (tool->kind == TOOL_COMMAND)
        return find_program(tool, policy, error) ? NULL : "command";
    from_folder(&tool->program, policy);
    return access(buffer_text(&tool->program), R_OK) == 0 ||
                   fail_errno(error, ERROR_INVALID_REQUEST, "cannot read the database %s", buffer_text(&tool->program))
               ? NULL
               : "database";
}

static bool take_secret(struct secret *secret, struct error *error)
{
    buffer_append(&secret->value, slice_trim(slice_of(getenv(secret->from_env.data))));
    bool is_plain = secret->value.length && utf8_is_valid(buffer_slice(&secret->value));
    for (size_t i = 0; i < secret->value.length; i++)
        is_plain &= (uint8_t)secret->value.data[i] >= ' ';
    if (is_plain)
        return true;
    fail(error, ERROR_INVALID_REQUEST, "the variable %s %s", secret->from_env.data,
         secret->value.length ? "is not one line of text" : "is not set");
    return with_hint(error, "set it to the value of the secret %.*s", SHOWN(secret->name));
}

static bool blame(struct buffer *where, const char *table, struct slice name, const char *key)
{
    buffer_clear(where);
    policy_blame(where, slice_of(table));
    policy_blame(where, name);
    return policy_blame(where, slice_of(key));
}

static bool complete(struct policy *policy, struct buffer *where, struct error *error)
{
    for (struct tool *tool = policy->tools; policy->tools && tool < policy->tools + policy->tool_count; tool++) {
        const char *fault = complete_tool(tool, policy, error);
        if (fault)
            return blame(where, "tools", buffer_slice(&tool->name), fault);
    }
    for (struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++)
        if (!take_secret(secret, error))
            return blame(where, "secrets", secret->name, "from_env");
    return true;
}

bool policy_load(struct policy *policy, const char *path, bool allow_weaker, struct error *error)
{
    struct toml toml = {path, allow_weaker};
    SCOPED_BUFFER struct buffer where = {0};
    SCOPED_FREE char *here = getcwd(NULL, 0);
    buffer_format(&policy->path, "%s%s%s", path[0] == '/' || !here ? "" : here, path[0] == '/' ? "" : "/", path);
    struct slice whole = buffer_slice(&policy->path);
    buffer_append(&policy->folder,
                  slice_first(whole, larger(whole.length - slice_after_last(whole, '/').length, 2) - 1));
    policy->document = policy->folder.failed || policy->path.failed ? NULL : parse(&toml, error);
    bool loaded = policy->document && ((policy_read(policy, &where, error) && complete(policy, &where, error)) ||
                                       locate(&toml, &where, error));
    buffer_free(&toml.text);
    return loaded || (!error->type && fail_no_memory(error));
}

static yyjson_doc *parse_capsule(const char *folder, bool allow_weaker, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    buffer_format(&path, "%s/capsule.toml", folder);
    struct toml toml = {buffer_text(&path), allow_weaker};
    yyjson_doc *document = parse(&toml, error);
    buffer_free(&toml.text);
    return document;
}

bool capsule_find_entry(const char *folder, bool allow_weaker, struct buffer *file, struct error *error)
{
    SCOPED_JSON yyjson_doc *document = parse_capsule(folder, allow_weaker, error);
    if (!document)
        return false;
    struct slice entry = json_member(yyjson_obj_get(yyjson_doc_get_root(document), "workflow"), "entrypoint");
    entry = slice_after(entry, slice_starts(entry, "./") ? 2 : 0);
    buffer_format(file, "%s/%.*s", folder, (int)entry.length, entry.data);
    /* The file only asks, so it cannot have some other file of the caller's read as code. */
    SCOPED_FREE char *real_folder = realpath(folder, NULL);
    SCOPED_FREE char *real_file = realpath(buffer_text(file), NULL);
    bool is_within = real_folder && real_file && path_is_within(slice_of(real_file), slice_of(real_folder));
    if (is_within && value_is_file_name(entry) && language_from_word(slice_after_last(slice_of(real_file), '.')))
        return true;
    return fail(error, ERROR_INVALID_REQUEST,
                "in capsule.toml, the entrypoint of [workflow] must be a source file beneath its folder, not \"%.*s\"",
                SHOWN(entry));
}

static bool find_capsule_folder(struct slice file, struct buffer *folder)
{
    SCOPED_FREE char *here = getcwd(NULL, 0);
    path_resolve(folder, slice_of(here), file);
    do {
        buffer_truncate(folder, folder->length -
                                    smaller(folder->length, slice_after_last(buffer_slice(folder), '/').length + 1));
        size_t length = folder->length;
        buffer_append_text(folder, "/capsule.toml");
        bool found = !folder->failed && access(folder->data, F_OK) == 0;
        buffer_truncate(folder, length);
        if (found)
            return true;
    } while (here && folder->length > strlen(here) && path_is_within(buffer_slice(folder), slice_of(here)));
    return false;
}

bool capsule_read_defaults(struct slice file, bool allow_weaker, yyjson_doc **defaults, struct error *error)
{
    SCOPED_BUFFER struct buffer folder = {0};
    if (file.length == 0 || !find_capsule_folder(file, &folder))
        return true;
    SCOPED_JSON yyjson_doc *document = parse_capsule(buffer_text(&folder), allow_weaker, error);
    yyjson_val *tasks = yyjson_obj_get(yyjson_doc_get_root(document), "tasks");
    SCOPED_BUFFER struct buffer text = {0};
    if (!document || (tasks && !policy_check_keys(tasks,
                                                  "default_compute default_ram default_timeout default_max_retries "
                                                  "default_allowed_files default_allowed_hosts default_env_variables",
                                                  "", &text, error)))
        return document && fail(error, ERROR_INVALID_REQUEST, "in [tasks] of capsule.toml: %s", error->message);
    buffer_append_byte(&text, '{');
    yyjson_obj_iter members = yyjson_obj_iter_with(tasks);
    for (yyjson_val *key = NULL; (key = yyjson_obj_iter_next(&members));) {
        json_next(&text, yyjson_get_str(key) + strlen("default_"));
        json_write_value(&text, yyjson_obj_iter_get_val(key));
    }
    buffer_append_byte(&text, '}');
    *defaults = json_parse(buffer_slice(&text), "capsule.toml", error);
    return *defaults;
}
