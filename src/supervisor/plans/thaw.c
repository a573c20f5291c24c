#include "supervisor/plans/thaw.h"

#include "model/value.h"
#include "supervisor/plans/subject.h"

static void copy_members(struct buffer *request, yyjson_val *object, const char *names)
{
    for (struct slice rest = slice_of(names); rest.length;) {
        struct slice name = slice_split(&rest, ' ');
        json_next(request, NULL);
        buffer_format(request, "\"%.*s\":", SHOWN(name));
        json_write_value(request, yyjson_obj_getn(object, name.data, name.length));
    }
}

static bool put_parts(struct buffer *request, yyjson_val *subject, struct error *error)
{
    static const struct {
        const char *name;
        bool is_json;
    } parts[] = {{"code"}, {"stdin"}, {"input", true}, {"args", true}, {"files", true}, {"tests", true}};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        SCOPED_BUFFER struct buffer bytes = {0};
        if (!plan_store_get(yyjson_obj_get(subject, parts[i].name), &bytes, error))
            return false;
        json_next(request, parts[i].name);
        /* As text, escapes could make it too large for a request. */
        if (!parts[i].is_json)
            value_write_tagged_bytes(request, buffer_slice(&bytes));
        else
            buffer_append(request, bytes.length ? buffer_slice(&bytes) : slice_of("null"));
    }
    return true;
}

static bool put_mounts(struct buffer *request, yyjson_val *mounts, int cancel, struct error *error)
{
    buffer_append_text(request, ",\"allowed_files\":[");
    yyjson_arr_iter items = yyjson_arr_iter_with(mounts);
    for (yyjson_val *mount = NULL; (mount = yyjson_arr_iter_next(&items));) {
        SCOPED_BUFFER struct buffer path = {0};
        SCOPED_BUFFER struct buffer listing = {0};
        if (!plan_store_get_tree(mount, cancel, &path, &listing, error))
            return false;
        json_next(request, NULL);
        buffer_append_text(request, "{\"mode\":\"ro\",\"path\":");
        json_write_string(request, buffer_slice(&path));
        copy_members(request, mount, "guest");
        buffer_append_byte(request, '}');
    }
    buffer_append_byte(request, ']');
    return true;
}

static bool write_request(struct buffer *request, yyjson_val *subject, const struct request *caller, int cancel,
                          struct error *error)
{
    yyjson_val *grants = yyjson_obj_get(subject, "grants");
    yyjson_val *limits = yyjson_obj_get(subject, "limits");
    buffer_append_text(request, "{\"trust_file\":false,\"record\":false");
    copy_members(request, subject, "id language engine entry seed");
    copy_members(request, grants, "allowed_hosts env_variables packages allow_weaker pure allowed_imports");
    yyjson_obj_iter names = yyjson_obj_iter_with(limits);
    for (yyjson_val *name = NULL; (name = yyjson_obj_iter_next(&names));)
        copy_members(request, limits, yyjson_get_str(name));
    if (caller) {
        json_put_text(request, "python", caller->python);
        json_put_text(request, "default_python", caller->default_python);
    }
    if (!put_parts(request, subject, error) || !put_mounts(request, yyjson_obj_get(grants, "mounts"), cancel, error))
        return false;
    buffer_append_byte(request, '}');
    return true;
}

bool plan_thaw(struct thawed *thawed, struct slice subject, const struct request *caller, int cancel,
               struct error *error)
{
    SCOPED_BUFFER struct buffer imports = {0};
    thawed->subject = json_parse(subject, "the plan", error);
    yyjson_val *root = yyjson_doc_get_root(thawed->subject);
    if (!root || !plan_subject_check(root, error) || !write_request(&thawed->request, root, caller, cancel, error) ||
        !plan_store_get(yyjson_obj_get(root, "imports"), &imports, error) ||
        (imports.length && !(thawed->imports = json_parse(buffer_slice(&imports), "the plan's imports", error))))
        return false;
    json_write_value(&thawed->runtime, yyjson_obj_get(root, "runtime"));
    if (yyjson_is_obj(yyjson_obj_get(root, "task_defaults")))
        json_write_value(&thawed->task_defaults, yyjson_obj_get(root, "task_defaults"));
    thawed->parts = (struct plan_parts){json_member(root, "name"), yyjson_doc_get_root(thawed->imports),
                                        buffer_slice(&thawed->task_defaults), buffer_slice(&thawed->runtime)};
    return !(thawed->request.failed || thawed->runtime.failed || thawed->task_defaults.failed) || fail_no_memory(error);
}

void thawed_free(struct thawed *thawed)
{
    json_free(&thawed->subject);
    json_free(&thawed->imports);
    buffer_free(&thawed->runtime);
    buffer_free(&thawed->task_defaults);
    buffer_free(&thawed->request);
}
