/* A live sandbox's file operations. */
#include "supervisor/sandbox/entry.h"
#include "supervisor/sandbox/operation.h"

static bool write_listing(struct slice fields, struct buffer *out)
{
    static const char *const kinds[] = {"file", "folder", "link", "other"};
    struct frame entries = {.rest = fields};
    buffer_append_byte(out, '[');
    while (entries.rest.length && !entries.broken) {
        json_next(out, NULL);
        buffer_append_text(out, "{\"name\":");
        json_write_string(out, frame_take_bytes(&entries));
        buffer_format(out, ",\"type\":\"%s\",\"size\":", kinds[smaller(frame_take_number(&entries), ENTRY_OTHER)]);
        buffer_append_number(out, frame_take_number(&entries));
        buffer_append_byte(out, '}');
    }
    buffer_append_byte(out, ']');
    return !entries.broken;
}

static void describe_failure(enum control_kind kind, const char *path, int status, struct envelope *envelope)
{
    struct error error;
    const char *verb = kind == CONTROL_READ ? "read" : kind == CONTROL_WRITE ? "write" : "list";
    error_set(&error, ERROR_TASK, status, "cannot %s %.*s", verb, SHOWN(slice_of(path)));
    if (status == ENOSPC || status == EFBIG)
        error_set_hint(&error, "a file must fit in the sandbox's disk, and may take 256 MB");
    outcome_fail(&envelope->outcome, &error);
    buffer_append(&envelope->outcome.failure.exception, slice_of(strerrorname_np(status)));
}

void sandbox_visit(struct sandbox *sandbox, enum control_kind kind, const char *path, struct slice written,
                   struct buffer *data, const struct run_options *options, struct envelope *envelope)
{
    struct error error = {0};
    SCOPED_BUFFER struct buffer whole = {0};
    buffer_format(&whole, "%s%s", slice_starts(slice_of(path), "/") ? "" : "/sandbox/", path ? path : "");
    int status = whole.failed                      ? ENOMEM
                 : whole.length >= MAX_PATH_LENGTH ? ENAMETOOLONG
                 : written.length > MAX_FILES_SIZE ? EFBIG
                                                   : 0;
    struct operation_entry entry = {0};
    struct operation operation = {sandbox, ACCESS_RUNNER, .hooks = options->hooks};
    if (operation_begin(&operation, options->cancel, &error) && !status) {
        struct control control = {kind, operation.copy, buffer_slice(&whole), written};
        (void)((kind != CONTROL_WRITE || operation_entry_begin(&entry, sandbox, "write_file", &control, &error)) &&
               pod_request(operation.pod, &control, MAX_FILES_SIZE, data, &status, &error));
    }
    operation_end(&operation);
    sandbox_answer(sandbox, &error, envelope);
    if (!error.type && !status && kind == CONTROL_LIST && !write_listing(buffer_slice(data), &envelope->outcome.result))
        status = EIO;
    if (!error.type && status)
        describe_failure(kind, path, status, envelope);
    operation_entry_end(&entry, envelope);
    if (kind != CONTROL_READ || envelope->outcome.failure.type)
        buffer_free(data);
}
