#include "supervisor/tasks/capsule.h"

#include "model/language.h"
#include "model/policy/policy.h"
#include "model/request/mounts.h"
#include "model/value.h"
#include "supervisor/toml.h"

static yyjson_doc *parse_capsule(const char *folder, bool allow_weaker, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    buffer_format(&path, "%s/capsule.toml", folder);
    struct toml toml = {buffer_text(&path), allow_weaker};
    yyjson_doc *document = toml_parse(&toml, error);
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
    SCOPED_FREE char *here = realpath(".", NULL);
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

bool capsule_read_defaults(const struct request *request, yyjson_doc **defaults, struct error *error)
{
    SCOPED_BUFFER struct buffer folder = {0};
    if (request->frozen && request->frozen->task_defaults.length)
        return (*defaults = json_parse(request->frozen->task_defaults, "capsule.toml", error));
    if (request->file.length == 0 || !find_capsule_folder(request->file, &folder))
        return true;
    SCOPED_JSON yyjson_doc *document = parse_capsule(buffer_text(&folder), request->allow_weaker, error);
    yyjson_val *tasks = yyjson_obj_get(yyjson_doc_get_root(document), "tasks");
    SCOPED_BUFFER struct buffer text = {0};
    if (!document || (tasks && !policy_check_keys(tasks,
                                                  "default_compute default_ram default_timeout default_max_retries "
                                                  "default_allowed_files default_allowed_hosts default_env_variables",
                                                  &text, error)))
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
