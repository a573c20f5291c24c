/* The routes for a live sandbox's files. */
#include <event2/http.h>

#include "server/routes.h"
#include "server/serve_sandboxes.h"

static char *decode_path(struct slice encoded, struct error *error)
{
    size_t length = 0;
    char *text = strndup(encoded.length ? encoded.data : "", encoded.length);
    char *path = text ? evhttp_uridecode(text, 0, &length) : NULL;
    free(text);
    if (path && strlen(path) == length)
        return path;
    if (path)
        fail(error, ERROR_INVALID_REQUEST, "a file's path cannot have a NUL");
    else
        fail_no_memory(error);
    free(path);
    return NULL;
}

static bool refuse_visit(struct exchange *exchange, const struct envelope *envelope, struct error *error)
{
    struct slice cause = buffer_slice(&envelope->outcome.failure.exception);
    fail_as(envelope, error);
    if (error->type != ERROR_TASK)
        return false;
    error->type = slice_is(cause, "ENOENT") ? ERROR_NOT_FOUND : ERROR_INVALID_REQUEST;
    exchange_refuse(exchange, error, cause);
    return true;
}

static bool visit(struct exchange *exchange, enum control_kind kind, struct error *error)
{
    SCOPED_FREE char *path = decode_path(exchange->parameters[1], error);
    SCOPED_ENVELOPE struct envelope envelope = {0};
    SCOPED_BUFFER struct buffer data = {0};
    if (!path)
        return false;
    exchange_visit_sandbox(exchange, kind, path, exchange->body, &data, &envelope);
    if (envelope.written.length)
        buffer_format(&exchange->headers, "Cloche-Run-Id: %s\r\n", envelope.run_id);
    if (envelope.outcome.failure.type)
        return refuse_visit(exchange, &envelope, error);
    if (kind == CONTROL_WRITE)
        return exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0});
    if (kind == CONTROL_READ)
        return exchange_hold(exchange, smaller(data.length, exchange->server->settings.max_body), error) &&
               exchange_answer(exchange, HTTP_STATUS_OK, "application/octet-stream", buffer_slice(&data));
    buffer_format(&data, "{\"entries\":%s}", buffer_text(&envelope.outcome.result));
    data.failed |= envelope.outcome.result.failed;
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &data);
}

bool serve_read(struct exchange *exchange, struct error *error)
{
    bool is_listing = slice_is(exchange->query, "list=true");
    if (exchange->query.length && !is_listing && !slice_is(exchange->query, "list=false"))
        return fail(error, ERROR_INVALID_REQUEST, "the query may be list=true, not %.*s", SHOWN(exchange->query));
    return visit(exchange, is_listing ? CONTROL_LIST : CONTROL_READ, error);
}

bool serve_write(struct exchange *exchange, struct error *error)
{
    return visit(exchange, CONTROL_WRITE, error);
}
