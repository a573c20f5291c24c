#include "broker/sources.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>

#include "base/decode.h"
#include "base/file.h"
#include "base/text.h"
#include "model/value.h"

#define MAX_GATHERED_SIZE (64 * MEGABYTE)

static bool is_source(struct slice path, enum language language)
{
    struct slice name = slice_after_last(path, '/');
    struct slice extension = slice_after_last(name, '.');
    if (!value_is_file_name(path) || slice_starts(path, ".") || memmem(path.data, path.length, "/.", 2) ||
        !slice_has(name, '.'))
        return false;
    if (language == LANGUAGE_PYTHON || language == LANGUAGE_RUST)
        return slice_is(extension, language == LANGUAGE_RUST ? "rs" : "py");
    /* A package's JSON is part of the package, and not the user's data. */
    bool is_in_package = slice_starts(path, "node_modules/") || memmem(path.data, path.length, "/node_modules/", 14);
    return language != LANGUAGE_WASM &&
           (slice_equals(extension, text_nearest(extension, "js mjs cjs jsx ts mts cts tsx")) ||
            (is_in_package && slice_is(extension, "json")));
}

/* A link must lead to what could have been asked for by name. */
static int open_source(int folder, const char *path, enum language language)
{
    SCOPED_FD int file = open_beneath(folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, RESOLVE_NO_SYMLINKS);
    if (file >= 0 || errno != ELOOP)
        return take_fd(&file);
    SCOPED_BUFFER struct buffer base = {0};
    SCOPED_BUFFER struct buffer real = {0};
    file = open_beneath(folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
    bool is_allowed = file >= 0 && path_of_descriptor(folder, &base) && path_of_descriptor(file, &real) &&
                      is_source(slice_after(buffer_slice(&real), base.length + (base.length > 1)), language);
    return is_allowed ? take_fd(&file) : -1;
}

bool sources_read(struct slice file, struct slice path, enum language language, struct buffer *text,
                  struct error *error)
{
    SCOPED_BUFFER struct buffer base = {0};
    buffer_append(&base, slice_first(file, file.length - slice_after_last(file, '/').length));
    buffer_append_byte(&base, '.');
    bool is_allowed = file.length && !base.failed && is_source(path, language);
    SCOPED_FD int folder = is_allowed ? open(base.data, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    SCOPED_FD int source = folder >= 0 ? open_source(folder, path.data, language) : -1;
    struct stat status;
    if (source < 0 || fstat(source, &status) != 0 || !S_ISREG(status.st_mode))
        return fail(error, ERROR_TASK, "no such module");
    return file_read_from(source, path.data, MAX_SOURCE_SIZE, -1, text, error) && decode_text(text, error);
}

static void gather(struct gathering *gathering, struct slice path, const struct buffer *text, const struct error *error)
{
    struct buffer *members = &gathering->members;
    pthread_mutex_lock(&gathering->lock);
    if (error->type) {
        gathering->error = *error;
    } else if (members->length + path.length + text->length > MAX_GATHERED_SIZE) {
        fail(&gathering->error, ERROR_INVALID_REQUEST, "the imports are larger than a plan's limit of 64 MB");
    } else {
        json_next(members, NULL);
        json_write_string(members, path);
        buffer_append_byte(members, ':');
        value_write_bytes(members, buffer_slice(text));
        members->failed |= text->failed;
    }
    pthread_mutex_unlock(&gathering->lock);
}

/* The plan is lost by then, so nothing more is read for it. */
static bool has_failed(struct gathering *gathering, struct error *error)
{
    pthread_mutex_lock(&gathering->lock);
    bool is_failed = gathering->error.type != ERROR_NONE;
    if (is_failed)
        *error = gathering->error;
    pthread_mutex_unlock(&gathering->lock);
    return is_failed;
}

bool sources_find(const struct broker *broker, struct slice path, struct buffer *text, struct error *error)
{
    const struct plan_parts *frozen = broker->request->frozen;
    if (frozen && value_read_bytes(yyjson_obj_getn(frozen->imports, path.data, path.length), text))
        return true;
    if (broker->gathering && has_failed(broker->gathering, error))
        return false;
    bool is_found = sources_read(broker->request->file, path, broker->language, text, error);
    if (broker->gathering && error->type != ERROR_TASK)
        gather(broker->gathering, path, text, error);
    return is_found;
}

void sources_serve(struct host_call *call)
{
    if (call->may_read_sources)
        (void)sources_find(call->broker, json_member(call->head, "path"), &call->reply_body, &call->error);
    else
        fail(&call->error, ERROR_TASK, "no such module");
    call->error_kind = call->error.type == ERROR_TASK ? "missing" : NULL;
}
