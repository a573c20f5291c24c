/* The routes behind files.read and files.write. */
#include "server/e2b/multipart.h"
#include "server/e2b/reading.h"
#include "server/e2b/routes.h"
#include "server/e2b/session.h"
#include "server/work.h"
#include "supervisor/sandbox/files.h"

#define MAX_PARTS 1000

/* It writes if `data` is NULL. */
static bool visit(struct exchange *exchange, const struct buffer *path, struct slice written, struct buffer *data,
                  struct error *error)
{
    SCOPED_ENVELOPE struct envelope envelope = {0};
    struct work work;
    const struct run_options *options = exchange_prepare_file_work(exchange, &work, written.length);
    if (data)
        sandbox_read_file(exchange->entry->sandbox, buffer_text(path), data, options, &envelope);
    else
        sandbox_write_file(exchange->entry->sandbox, buffer_text(path), written, options, &envelope);
    work_end(&work);
    session_settle(exchange->entry, &exchange->entry_user);
    if (!envelope.outcome.failure.type)
        return true;
    struct slice cause = buffer_slice(&envelope.outcome.failure.exception);
    fail_as(&envelope, error);
    if (error->type != ERROR_TASK)
        return false;
    error->type = slice_is(cause, "ENOENT") && data ? ERROR_NOT_FOUND : ERROR_INVALID_REQUEST;
    if (slice_is(cause, "ENOSPC") || slice_is(cause, "EFBIG"))
        exchange->status = HTTP_STATUS_INSUFFICIENT_STORAGE;
    return false;
}

static bool read_file_path(struct slice given, struct buffer *path, struct error *error)
{
    return given.length ? read_path(given, path, error) : fail(error, ERROR_INVALID_REQUEST, "a file needs a path");
}

bool e2b_read_file(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer given = {0};
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer data = {0};
    read_parameter(exchange->query, "path", &given);
    return read_file_path(buffer_slice(&given), &path, error) &&
           visit(exchange, &path, (struct slice){0}, &data, error) &&
           exchange_hold(exchange, smaller(data.length, exchange->server->settings.max_body), error) &&
           exchange_answer(exchange, HTTP_STATUS_OK, "application/octet-stream", buffer_slice(&data));
}

static bool write_file(struct exchange *exchange, struct slice given, struct slice contents, struct buffer *json,
                       struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    if (!read_file_path(given, &path, error) || !visit(exchange, &path, contents, NULL, error))
        return false;
    json_next(json, NULL);
    buffer_append_text(json, "{\"type\":\"file\"");
    json_put_text(json, "name", slice_after_last(buffer_slice(&path), '/'));
    json_put_text(json, "path", buffer_slice(&path));
    buffer_append_byte(json, '}');
    return true;
}

/* The body is read through first, so that nothing is written from one that is malformed. */
static bool write_parts(struct exchange *exchange, struct slice type, struct slice path, struct buffer *json,
                        struct error *error)
{
    SCOPED_BUFFER struct buffer name = {0};
    struct multipart parts;
    struct slice contents;
    if (!multipart_open(&parts, type, exchange->body, error))
        return false;
    size_t count = 0;
    for (struct multipart ahead = parts; multipart_has_more(&ahead);) {
        if (++count > MAX_PARTS)
            return fail(error, ERROR_INVALID_REQUEST, "one request may write %d files at most", MAX_PARTS);
        if (!multipart_next(&ahead, &name, &contents, error))
            return false;
    }
    while (multipart_has_more(&parts))
        if (!multipart_next(&parts, &name, &contents, error) ||
            !write_file(exchange, count == 1 && path.length ? path : buffer_slice(&name), contents, json, error))
            return false;
    return true;
}

bool e2b_write_files(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer json = {0};
    struct slice type = message_header(&exchange->peer->message, "Content-Type");
    read_parameter(exchange->query, "path", &path);
    buffer_append_byte(&json, '[');
    if (slice_starts(type, "multipart/") ? !write_parts(exchange, type, buffer_slice(&path), &json, error)
                                         : !write_file(exchange, buffer_slice(&path), exchange->body, &json, error))
        return false;
    buffer_append_byte(&json, ']');
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}
