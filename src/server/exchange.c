#include "server/exchange.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

#include "model/units.h"

/* In bytes a second. */
#define LEAST_RATE (16 * KILOBYTE)

/* The number of connections is bound enough on bodies up to this size. */
#define SMALL_BODY (64 * KILOBYTE)

#define CANCELLED_PATIENCE SECOND

/* Each byte buys time, but no more than the client's timeout can be saved up. */
static uint64_t extend(const struct exchange *exchange, uint64_t deadline, uint64_t bytes)
{
    return smaller(deadline + bytes * (SECOND / LEAST_RATE), clock_now() + exchange->server->settings.client_timeout);
}

void exchange_set_counted(struct exchange *exchange, bool is_counted)
{
    if (exchange->tenant && exchange->is_counted != is_counted)
        admission_adjust(&exchange->tenant->party, RESOURCE_REQUESTS, exchange->is_counted, is_counted);
    exchange->is_counted = is_counted;
}

/* A client may ask again as soon as it has the end of an answer, so by then the request must have stopped counting. */
static ssize_t send_some(struct exchange *exchange, struct slice first, struct slice second)
{
    struct iovec pieces[] = {{(void *)first.data, first.length}, {(void *)second.data, second.length}};
    if (exchange->is_ending)
        exchange_set_counted(exchange, false);
    ssize_t sent = sendmsg(exchange->peer->socket, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = 2}, MSG_NOSIGNAL);
    int cause = errno;
    if (exchange->is_ending && sent != (ssize_t)(first.length + second.length))
        exchange_set_counted(exchange, true);
    errno = cause;
    return sent;
}

/* Until the end of the answer, a slow reader holds up the work, and so would keep its sandbox from being ended. */
static bool await_room(const struct exchange *exchange, uint64_t due, uint64_t *deadline)
{
    const struct peer *peer = exchange->peer;
    bool is_cancelled = peer->cancellation.reason;
    if (is_cancelled && !exchange->is_ending)
        *deadline = smaller(*deadline, clock_now() + CANCELLED_PATIENCE);
    struct wait wait = {smaller(due, *deadline), is_cancelled || exchange->is_ending ? -1 : peer->cancellation.signal};
    return clock_now() < wait.deadline && wait_for(peer->socket, POLLOUT, wait) != WAIT_FAILED;
}

bool exchange_send(struct exchange *exchange, struct slice first, struct slice second, uint64_t deadline)
{
    struct peer *peer = exchange->peer;
    uint64_t due =
        exchange->tenant || exchange->is_visitor ? clock_now() + exchange->server->settings.client_timeout : 0;
    while (first.length + second.length) {
        ssize_t sent = send_some(exchange, first, second);
        if (sent > 0) {
            second = slice_after(second, (size_t)sent - smaller((size_t)sent, first.length));
            first = slice_after(first, (size_t)sent);
            due = extend(exchange, due, (size_t)sent);
        } else if (errno != EAGAIN || !await_room(exchange, due, &deadline)) {
            shutdown(peer->socket, SHUT_RDWR);
            peer->is_closing = peer->is_broken = true;
            return false;
        }
    }
    return true;
}

bool exchange_hold(struct exchange *exchange, uint64_t size, struct error *error)
{
    if (size <= larger(exchange->held, SMALL_BODY))
        return true;
    if (!admission_take(&exchange->tenant->party, RESOURCE_BODIES, size - exchange->held, error))
        return false;
    exchange->held = size;
    return true;
}

static bool make_room(struct exchange *exchange, uint64_t size, uint64_t limit, struct error *error)
{
    if (size <= limit)
        return exchange_hold(exchange, size, error);
    if (limit == 0)
        return fail(error, ERROR_INVALID_REQUEST, "%s %.*s takes no body", exchange->peer->message.method,
                    SHOWN(exchange->path));
    exchange->status = HTTP_STATUS_PAYLOAD_TOO_LARGE;
    fail(error, ERROR_INVALID_REQUEST, "the body is larger than the limit of %s", units_show_size(limit).text);
    return limit == exchange->server->settings.max_body && limit < MAX_REQUEST_SIZE &&
           with_hint(error, "raise the limit with cloche serve's --max-body");
}

static bool receive(struct exchange *exchange, uint64_t deadline, struct error *error)
{
    struct peer *peer = exchange->peer;
    enum wait_result result = wait_for(peer->message.line, POLLIN, (struct wait){deadline, peer->cancellation.signal});
    if (result == WAIT_CANCELLED)
        return fail(error, ERROR_CANCELLED, "the request was cancelled");
    if (result != WAIT_READY || clock_now() > deadline) {
        exchange->status = HTTP_STATUS_REQUEST_TIMEOUT;
        return fail(error, ERROR_INVALID_REQUEST, "the body came too slowly: it must keep up 16 KB a second");
    }
    return incoming_receive(&peer->message) ||
           fail(error, ERROR_INVALID_REQUEST, "the connection ended before the body did");
}

/* Reads until the body is complete, or `enough` of it has come. */
static bool read_body(struct exchange *exchange, uint64_t limit, uint64_t enough, struct error *error)
{
    struct incoming *message = &exchange->peer->message;
    if (!exchange->body.data && incoming_has_body(message) && message->is_http_1_1 &&
        slice_is_any_case(incoming_header(message, "Expect"), "100-continue"))
        exchange_send(exchange, slice_of("HTTP/1.1 100 Continue\r\n\r\n"), (struct slice){0}, NEVER);
    uint64_t deadline = clock_now() + exchange->server->settings.client_timeout;
    for (;;) {
        size_t before = message->body.length + message->parts.length;
        exchange->status = incoming_parse(message, error);
        size_t size = message->body.length + message->parts.length;
        if (exchange->status || !make_room(exchange, size, limit, error))
            return false;
        exchange->body = (struct slice){buffer_text(&message->body), message->body.length};
        if (message->is_complete || message->body.length >= enough)
            return true;
        deadline = extend(exchange, deadline, size - before);
        if (!receive(exchange, deadline, error))
            return false;
    }
}

bool exchange_read_body(struct exchange *exchange, uint64_t limit, struct error *error)
{
    return make_room(exchange, exchange->peer->message.declared_length, limit, error) &&
           read_body(exchange, limit, UINT64_MAX, error);
}

bool exchange_read_piece(struct exchange *exchange, size_t size, struct error *error)
{
    buffer_truncate(&exchange->peer->message.body, 0);
    return read_body(exchange, UINT64_MAX, size, error);
}

bool exchange_set_request(struct exchange *exchange, struct draft *draft, struct error *error)
{
    json_free(&exchange->request);
    exchange->request = draft_finish(draft, error);
    return exchange->request;
}

void exchange_write_head(struct exchange *exchange, struct buffer *out, int status, const char *type,
                         const char *framing)
{
    struct peer *peer = exchange->peer;
    peer->is_closing |= !peer->message.is_complete || !peer->message.keeps_alive || peer->cancellation.reason ||
                        exchange->server->is_stopping;
    exchange->is_answered = true;
    metrics_count_answer(&exchange->server->metrics, status);
    message_write_status(out, status);
    if (type) {
        buffer_append_text(out, "Content-Type: ");
        buffer_append_text(out, type);
        buffer_append_text(out, "\r\n");
    }
    buffer_append_text(out, framing);
    buffer_append(out, buffer_slice(&exchange->headers));
    buffer_append_text(out, peer->is_closing ? "Connection: close\r\n" : "");
    buffer_append_text(out, exchange->may_be_cached ? "Cache-Control: no-cache\r\n" : "Cache-Control: no-store\r\n");
    buffer_append_text(out, "X-Content-Type-Options: nosniff\r\n\r\n");
}

bool exchange_count_as_long(struct exchange *exchange, struct error *error)
{
    exchange->is_long = exchange->is_long || admission_take(&exchange->tenant->party, RESOURCE_LONG_REQUESTS, 1, error);
    return exchange->is_long;
}

void exchange_leave_sandbox(struct exchange *exchange)
{
    if (exchange->is_long)
        admission_adjust(&exchange->tenant->party, RESOURCE_LONG_REQUESTS, 1, 0);
    if (exchange->entry)
        registry_leave(exchange->entry, &exchange->entry_user);
    exchange->is_long = false;
    exchange->entry = NULL;
}

bool exchange_answer(struct exchange *exchange, int status, const char *type, struct slice body)
{
    exchange_leave_sandbox(exchange);
    struct incoming *message = &exchange->peer->message;
    SCOPED_BUFFER struct buffer head = {0};
    char framing[48] = "";
    if (status != HTTP_STATUS_NO_CONTENT)
        snprintf(framing, sizeof framing, "Content-Length: %zu\r\n", body.length);
    exchange_write_head(exchange, &head, status, type, framing);
    if (message->has_head && incoming_method_is(message, "HEAD"))
        body.length = 0;
    /* While it waits for a slow reader, a large answer keeps its tree from making more. */
    bool is_counted = exchange->tenant && body.length > SMALL_BODY;
    if (is_counted)
        admission_adjust(&exchange->tenant->party, RESOURCE_MEMORY, 0, body.length);
    exchange->is_ending = true;
    exchange->peer->is_closing |= head.failed || !exchange_send(exchange, buffer_slice(&head), body, NEVER);
    if (is_counted)
        admission_adjust(&exchange->tenant->party, RESOURCE_MEMORY, body.length, 0);
    return true;
}

bool exchange_begin_answer(struct exchange *exchange, int status, const char *type, uint64_t length)
{
    SCOPED_BUFFER struct buffer head = {0};
    char framing[48];
    snprintf(framing, sizeof framing, "Content-Length: %" PRIu64 "\r\n", length);
    exchange_write_head(exchange, &head, status, type, framing);
    return !head.failed && exchange_send(exchange, buffer_slice(&head), (struct slice){0}, NEVER) &&
           !incoming_method_is(&exchange->peer->message, "HEAD");
}

bool exchange_end_answer(struct exchange *exchange, const struct buffer *last)
{
    exchange_leave_sandbox(exchange);
    exchange->is_ending = true;
    if (last)
        exchange_send(exchange, buffer_slice(last), (struct slice){0}, NEVER);
    else if (!incoming_method_is(&exchange->peer->message, "HEAD"))
        exchange->peer->is_closing = true;
    return true;
}

bool exchange_answer_json(struct exchange *exchange, int status, const struct buffer *json)
{
    static const char no_memory[] =
        "{\"error\":{\"error_type\":\"internal\",\"message\":\"the host ran out of memory\",\"hint\":null}}";
    return exchange_answer(exchange, json->failed ? HTTP_STATUS_INTERNAL_SERVER_ERROR : status, "application/json",
                           json->failed ? slice_of(no_memory) : buffer_slice(json));
}

bool exchange_answer_envelope(struct exchange *exchange, const struct envelope *envelope)
{
    SCOPED_BUFFER struct buffer json = {0};
    envelope_write(&json, envelope);
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

int status_of_error(enum error_type type)
{
    switch (type) {
    case ERROR_INVALID_REQUEST:
        return HTTP_STATUS_BAD_REQUEST;
    case ERROR_UNAUTHORIZED:
        return HTTP_STATUS_UNAUTHORIZED;
    case ERROR_DENIED:
        return HTTP_STATUS_FORBIDDEN;
    case ERROR_NOT_FOUND:
        return HTTP_STATUS_NOT_FOUND;
    case ERROR_CONFLICT:
        return HTTP_STATUS_CONFLICT;
    case ERROR_SANDBOX_GONE:
        return HTTP_STATUS_GONE;
    case ERROR_CPU_LIMIT:
    case ERROR_FUEL_EXHAUSTED:
    case ERROR_MEMORY_LIMIT:
        return HTTP_STATUS_UNPROCESSABLE_ENTITY;
    case ERROR_BUSY:
        return HTTP_STATUS_TOO_MANY_REQUESTS;
    case ERROR_UNAVAILABLE:
        return HTTP_STATUS_SERVICE_UNAVAILABLE;
    default:
        return HTTP_STATUS_INTERNAL_SERVER_ERROR;
    }
}

void exchange_explain(const struct exchange *exchange, struct error *error)
{
    enum error_type reason = exchange->peer->cancellation.reason;
    if (reason && error->type == ERROR_CANCELLED)
        fail(error, reason, "%s",
             reason == ERROR_UNAUTHORIZED   ? "the token has been revoked, or has expired"
             : reason == ERROR_SANDBOX_GONE ? "the sandbox has been closed"
                                            : "the server is stopping");
}

void exchange_refuse(struct exchange *exchange, const struct error *error, struct slice exception)
{
    SCOPED_BUFFER struct buffer json = {0};
    buffer_format(&json, "{\"error\":{\"error_type\":\"%s\"",
                  error_type_name(error->type ? error->type : ERROR_INTERNAL));
    json_next(&json, "message");
    json_write_string(&json, slice_of(error->message));
    json_next(&json, "hint");
    struct error reworded = *error;
    hint_reword_error(&reworded, exchange->tenant ? AUDIENCE_TOKEN : AUDIENCE_PROGRAM);
    json_write_string_or_null(&json, slice_of(reworded.hint));
    if (exception.length) {
        json_next(&json, "exception");
        json_write_string(&json, exception);
    }
    buffer_append_text(&json, "}}");
    if (error->type == ERROR_UNAUTHORIZED)
        buffer_append_text(&exchange->headers, "WWW-Authenticate: Bearer\r\n");
    if (error->type == ERROR_BUSY)
        buffer_append_text(&exchange->headers, "Retry-After: 1\r\n");
    exchange_answer_json(exchange, exchange->status ? exchange->status : status_of_error(error->type), &json);
}

void exchange_turn_away(struct server *server, struct peer *peer, int status, const struct error *error)
{
    struct exchange exchange = {server, peer, .status = status};
    peer->is_closing = true;
    exchange_refuse(&exchange, error, (struct slice){0});
    buffer_free(&exchange.headers);
}

bool fail_as(const struct envelope *envelope, struct error *error)
{
    const struct failure *failure = &envelope->outcome.failure;
    fail(error, failure->type, "%s", buffer_text(&failure->message));
    return with_hint(error, "%s", buffer_text(&failure->hint));
}
