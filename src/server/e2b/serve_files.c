/* The routes behind files.read and files.write. */
#include "server/e2b/multipart.h"
#include "server/e2b/reading.h"
#include "server/e2b/refusal.h"
#include "server/e2b/routes.h"
#include "wire/protocol.h"

#define MAX_PARTS 1000

static bool read_file_path(struct slice given, struct buffer *path, struct error *error)
{
    return given.length ? read_path(given, path, error) : fail(error, ERROR_INVALID_REQUEST, "a file needs a path");
}

bool e2b_read_file(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer given = {0};
    SCOPED_BUFFER struct buffer path = {0};
    struct file_cause cause = {0};
    read_parameter(exchange->query, "path", &given);
    return read_file_path(buffer_slice(&given), &path, error) &&
           (file_send(exchange, buffer_text(&path), &cause, error) || refusal_for_file(exchange, &cause, error));
}

/* Without `contents`, they are the body, which is still to be read. */
static bool write_file(struct exchange *exchange, struct slice given, const struct slice *contents, struct buffer *json,
                       struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    struct file_cause cause = {0};
    if (!read_file_path(given, &path, error))
        return false;
    /* A header for each of many files would be more than a client reads, so only the last names its receipt. */
    buffer_clear(&exchange->headers);
    if (contents ? !file_write(exchange, buffer_text(&path), *contents, &cause, error)
                 : !file_receive(exchange, buffer_text(&path), &cause, error))
        return refusal_for_file(exchange, &cause, error);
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
    if (!exchange_read_body(exchange, smaller(MAX_FILES_SIZE, exchange->server->settings.max_body), error) ||
        !multipart_open(&parts, type, exchange->body, error))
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
            !write_file(exchange, count == 1 && path.length ? path : buffer_slice(&name), &contents, json, error))
            return false;
    return true;
}

/* A client that is still sending may not read a refusal, so the rest of a body that is not too large is taken first. */
static bool write_body(struct exchange *exchange, struct slice path, struct buffer *json, struct error *error)
{
    const struct message *message = &exchange->peer->message;
    struct error ignored;
    if (write_file(exchange, path, NULL, json, error))
        return true;
    int status = exchange->status;
    bool goes_on =
        (!status || status == HTTP_STATUS_INSUFFICIENT_STORAGE) && message->declared_length <= MAX_FILES_SIZE;
    for (uint64_t taken = 0; goes_on && !message->is_complete && taken < MAX_FILES_SIZE; taken += exchange->body.length)
        goes_on = exchange_read_piece(exchange, MEGABYTE, &ignored);
    exchange->status = status;
    return false;
}

bool e2b_write_files(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_BUFFER struct buffer json = {0};
    struct slice type = message_header(&exchange->peer->message, "Content-Type");
    read_parameter(exchange->query, "path", &path);
    buffer_append_byte(&json, '[');
    if (slice_starts(type, "multipart/") ? !write_parts(exchange, type, buffer_slice(&path), &json, error)
                                         : !write_body(exchange, buffer_slice(&path), &json, error))
        return false;
    buffer_append_byte(&json, ']');
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}
