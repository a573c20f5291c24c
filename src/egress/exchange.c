#include "egress/exchange.h"

#include <stdio.h>

#include "egress/records.h"
#include "egress/rules.h"
#include "egress/waiting.h"

#define MAX_REDIRECTS 20
/* A client that has only shut its sending side may still be listening. */
#define PARTING_TIME (15 * SECOND)

enum progress {
    GOES_ON,
    ANSWERED,
    FAILED,
    REDIRECTED, /* `next` says where to */
    UNCHECKED,  /* the whole is to be asked for */
    STALE,      /* a kept connection had closed */
};

/* One request to one host. */
struct hop {
    struct exchange *exchange;
    struct upstream *upstream;
    struct buffer head;
    struct buffer body;
    bool is_request_over; /* all of it is on its way, or the host takes no more */
    bool has_heard;
    bool has_head;
    uint64_t left_at;
    struct url next;
};

static void hop_free(struct hop *hop)
{
    if (hop->head.data)
        explicit_bzero(hop->head.data, hop->head.length);
    buffer_free(&hop->head);
    buffer_free(&hop->body);
    url_free(&hop->next);
}

static enum progress give_up(struct hop *hop, const char *why)
{
    upstream_fail(hop->exchange->connection, why, &hop->exchange->error);
    return FAILED;
}

static bool send_body(struct hop *hop, struct slice bytes, bool is_last)
{
    struct exchange *exchange = hop->exchange;
    struct transport *transport = &hop->upstream->transport;
    bool is_chunked = exchange->asked.length == UNKNOWN_LENGTH;
    char size[24];
    hop->is_request_over = is_last;
    if (is_chunked && !rules_count_sent(exchange->connection, bytes.length, &exchange->error))
        return false;
    if (is_chunked && bytes.length)
        transport_write(transport, (struct slice){size, (size_t)snprintf(size, sizeof size, "%zx\r\n", bytes.length)});
    transport_write(transport, bytes);
    if (is_chunked)
        transport_write(transport, slice_of(!bytes.length ? is_last ? "0\r\n\r\n" : ""
                                            : is_last     ? "\r\n0\r\n\r\n"
                                                          : "\r\n"));
    return true;
}

static bool send_head(struct hop *hop)
{
    struct exchange *exchange = hop->exchange;
    const struct asked *asked = &exchange->asked;
    struct transport *transport = &hop->upstream->transport;
    bool is_for_proxy = hop->upstream->is_proxied && !transport->tls;
    SCOPED_BUFFER struct buffer line = {0};
    buffer_append_text(&line, asked->method);
    buffer_append_byte(&line, ' ');
    if (is_for_proxy)
        url_write(&line, &asked->url);
    else
        buffer_append(&line, buffer_slice(&asked->url.target));
    buffer_append_text(&line, " HTTP/1.1\r\n");
    if (is_for_proxy)
        upstream_write_proxy_credentials(&line, &exchange->connection->session->policy.proxy);
    buffer_append(&line, buffer_slice(&hop->head));
    if (line.failed)
        return fail_no_memory(&exchange->error);
    transport_write(transport, buffer_slice(&line));
    explicit_bzero(line.data, line.length);
    exchange->may_have_acted = true;
    upstream_reset_response(hop->upstream);
    if (asked->awaits_leave)
        transport_write(&exchange->connection->client, slice_of("HTTP/1.1 100 Continue\r\n\r\n"));
    return send_body(hop, asked->body, !asked->is_streamed);
}

static bool pass_request(struct hop *hop)
{
    struct exchange *exchange = hop->exchange;
    struct transport *transport = &hop->upstream->transport;
    buffer_truncate(&hop->body, 0);
    if (!hop->is_request_over && transport_has_room(transport) &&
        (!exchange->framing->take_body(exchange, &hop->body, &exchange->error) ||
         !send_body(hop, buffer_slice(&hop->body), exchange->is_request_read)))
        return false;
    transport_push(transport);
    /* A host may answer without reading the body. */
    hop->is_request_over |= transport->cannot_send;
    exchange->connection->is_sending = transport_unsent(transport) || (exchange->has_put_end && !hop->is_request_over);
    exchange->connection->watches_for_leaving = hop->is_request_over && !transport_unsent(transport);
    return true;
}

static bool is_redirect(int status)
{
    return (status >= HTTP_STATUS_MOVED_PERMANENTLY && status <= HTTP_STATUS_SEE_OTHER) ||
           status == HTTP_STATUS_TEMPORARY_REDIRECT || status == HTTP_STATUS_PERMANENT_REDIRECT;
}

static enum progress note_redirect(struct hop *hop, struct slice location)
{
    struct exchange *exchange = hop->exchange;
    struct asked *asked = &exchange->asked;
    struct error cause;
    if (!url_read(&hop->next, location, &asked->url, &cause)) {
        exchange->error = asked->follows_redirects ? cause : exchange->error;
        return asked->follows_redirects ? FAILED : GOES_ON;
    }
    struct trail trail = asked->trail;
    trail_extend(&trail, buffer_slice(&asked->headers), &asked->url, &hop->next, !asked->follows_redirects);
    if (asked->follows_redirects)
        asked->trail = trail;
    else
        redirects_expect(exchange->connection->session, &hop->next, &trail);
    return asked->follows_redirects ? REDIRECTED : GOES_ON;
}

static enum progress take_head(struct hop *hop)
{
    struct exchange *exchange = hop->exchange;
    struct response *response = &exchange->response;
    int status = hop->upstream->response.status;
    response->has_body = strcmp(exchange->asked.method, "HEAD") != 0 && status >= HTTP_STATUS_OK &&
                         status != HTTP_STATUS_NO_CONTENT && status != HTTP_STATUS_NOT_MODIFIED;
    hop->has_head = true;
    if (!response_read_head(exchange))
        return FAILED;
    struct slice location = headers_find(buffer_slice(&response->headers), "location");
    enum progress progress = is_redirect(status) && location.length ? note_redirect(hop, location) : GOES_ON;
    if (progress != GOES_ON)
        return progress;
    enum range_verdict verdict =
        range_judge(&exchange->range, status, response->length, &response->headers, &response->cut);
    response->is_cut = verdict == RANGE_CUT;
    return verdict == RANGE_UNCHECKED ? UNCHECKED : response_begin(exchange) ? GOES_ON : FAILED;
}

static enum progress await_head(struct hop *hop)
{
    struct exchange *exchange = hop->exchange;
    struct message *message = &hop->upstream->response;
    struct error ignored;
    for (;; upstream_reset_response(hop->upstream)) {
        if (message_parse(message, &ignored) || (message->has_head && message->status < HTTP_STATUS_CONTINUE))
            return give_up(hop, "its answer is not valid HTTP");
        if (!message->has_head)
            break;
        if (message->status == HTTP_STATUS_SWITCHING_PROTOCOLS &&
            !(exchange->asked.wants_websocket && slice_is_any_case(message_header(message, "Upgrade"), "websocket")))
            return give_up(hop, "it switched to a protocol that was not asked for");
        if (message->status >= HTTP_STATUS_OK || message->status == HTTP_STATUS_SWITCHING_PROTOCOLS)
            return take_head(hop);
        if (!rules_count_received(exchange->connection, KILOBYTE + message->headers.length, &exchange->error))
            return FAILED;
    }
    if (!hop->upstream->transport.has_ended)
        return GOES_ON;
    if (attempt_has_effect(&exchange->connection->attempt))
        return give_up(hop, "the connection closed with no answer, and the host may have acted on it");
    return hop->upstream->was_kept && !hop->has_heard && !exchange->asked.is_streamed
               ? STALE
               : give_up(hop, "the connection closed with no answer");
}

static enum progress pass_response(struct hop *hop)
{
    struct exchange *exchange = hop->exchange;
    struct transport *transport = &hop->upstream->transport;
    struct message *message = &hop->upstream->response;
    struct response *response = &exchange->response;
    struct error ignored;
    if (!response->has_more)
        transport_read(transport, &message->input);
    hop->has_heard |= message->input.length;
    enum progress progress = hop->has_head ? GOES_ON : await_head(hop);
    if (progress != GOES_ON || !hop->has_head)
        return progress;
    if (response->has_body && message_parse(message, &ignored))
        return give_up(hop, "its answer is not valid HTTP");
    bool is_whole = !response->has_body || message->is_complete ||
                    (transport->has_ended && !transport->was_broken && !message->has_length && !message->is_chunked);
    if (!response_pass(exchange, &message->body, is_whole))
        return FAILED;
    if (response->is_over)
        return ANSWERED;
    if (transport->has_ended && !response->has_more)
        return give_up(hop, "the connection closed before the response had ended");
    /* What waits to be read is no pause. */
    return transport_has_input(transport) || response_keep_time(exchange) ? GOES_ON : FAILED;
}

static bool await_work(struct hop *hop)
{
    struct connection *connection = hop->exchange->connection;
    struct response *response = &hop->exchange->response;
    struct transport *upstream = &hop->upstream->transport;
    bool has_room = transport_has_room(&connection->client);
    if (connection->has_left && !hop->left_at) {
        connection_note_drained(connection);
        hop->left_at = clock_now();
    }
    uint64_t parting = hop->left_at ? hop->left_at + (connection->client.tls ? 0 : PARTING_TIME) : NEVER;
    if (connection->client.cannot_send || (hop->left_at && clock_now() >= parting))
        return false;
    if (has_room && response->has_more)
        return !connection->is_cut;
    if (!has_room && response->pause_at)
        response->pause_at = NEVER - 1;
    unsigned reading =
        (has_room ? READS_UPSTREAM : 0U) | (!hop->is_request_over && transport_has_room(upstream) ? READS_CLIENT : 0U);
    return connection_wait(connection, upstream, reading, smaller(parting, response_deadline(response)));
}

/* A host may accept a request first, and read its body afterwards. */
static void finish_request(struct hop *hop)
{
    struct exchange *exchange = hop->exchange;
    struct connection *connection = exchange->connection;
    struct transport *upstream = &hop->upstream->transport;
    if (exchange->response.status / 100 != 2 || (hop->is_request_over && !transport_unsent(upstream)))
        return;
    exchange->framing->put_end(exchange);
    exchange->has_put_end = true;
    /* A client that has its answer may leave, with the end of the body still in its socket. */
    connection->outlasts_hang_up = true;
    while (pass_request(hop) && (!hop->is_request_over || transport_unsent(upstream))) {
        transport_push(&connection->client);
        if (!connection_wait(connection, upstream,
                             !hop->is_request_over && transport_has_room(upstream) ? READS_CLIENT : 0U, NEVER))
            break;
    }
    connection->outlasts_hang_up = connection->has_hung_up = false;
    /* A client may stop sending once it has its answer. */
    if (exchange->error.type != ERROR_DENIED)
        exchange->error = (struct error){0};
}

static enum progress carry(struct hop *hop)
{
    struct transport *client = &hop->exchange->connection->client;
    if (!send_head(hop))
        return FAILED;
    for (;;) {
        if (!pass_request(hop))
            return FAILED;
        enum progress progress = transport_has_room(client) ? pass_response(hop) : GOES_ON;
        if (progress == ANSWERED)
            finish_request(hop);
        if (progress != GOES_ON)
            return progress;
        transport_push(client);
        if (!await_work(hop))
            return give_up(hop, "it was stopped");
    }
}

static bool can_keep(const struct hop *hop, enum progress progress)
{
    struct upstream *upstream = hop->upstream;
    struct message *message = &upstream->response;
    struct error ignored;
    bool is_read = progress != FAILED && progress != STALE && message->keeps_alive &&
                   !request_is_last(&hop->exchange->asked) &&
                   (!hop->exchange->response.has_body || (!message_parse(message, &ignored) && message->is_complete));
    return is_read && (!hop->exchange->asked.is_streamed || hop->exchange->is_request_read) &&
           !upstream->transport.cannot_send && !transport_unsent(&upstream->transport) && !message->input.length;
}

static bool prepare(struct hop *hop)
{
    struct exchange *exchange = hop->exchange;
    struct connection *connection = exchange->connection;
    const struct asked *asked = &exchange->asked;
    struct error *error = &exchange->error;
    uint64_t size = 0;
    attempt_begin(connection, asked->method, asked->url.scheme, asked->url.host, asked->url.port,
                  url_path(&asked->url));
    /* It can change things as no GET can, so an entry that allows only GET does not allow it. */
    if (asked->wants_websocket)
        connection->attempt.target.method = "WEBSOCKET";
    bool may_echo = rules_host_knows_secret(connection) && strcmp(asked->method, "HEAD") != 0;
    exchange->range =
        (struct range){may_echo ? range_margin(&connection->session->policy) : 0, exchange->range.is_left_out};
    response_free(&exchange->response);
    return rules_allow_target(connection, asked->trail.was_redirected, error) &&
           request_write_head(exchange, &hop->head, &size) &&
           rules_take_turn(connection, add_saturating(size, asked->length == UNKNOWN_LENGTH ? 0 : asked->length),
                           error) &&
           attempt_count(connection, error);
}

static enum progress send_once(struct hop *hop, bool is_fresh)
{
    struct exchange *exchange = hop->exchange;
    if (!upstream_obtain(exchange->connection, (struct upstream_wish){exchange->has_bare_secret, is_fresh},
                         exchange->upstream, &exchange->error))
        return FAILED;
    hop->upstream = *exchange->upstream;
    enum progress progress = carry(hop);
    exchange->connection->is_sending &= exchange->connection->is_cut;
    if (progress == ANSWERED && exchange->response.status == HTTP_STATUS_SWITCHING_PROTOCOLS)
        return progress;
    if (can_keep(hop, progress))
        hop->upstream->idle_since = clock_now();
    else
        upstream_drop(exchange->upstream);
    return progress;
}

/* Changes the request as a browser would. */
static bool follow(struct exchange *exchange, struct url *next, int redirects)
{
    struct asked *asked = &exchange->asked;
    int status = exchange->response.status;
    if (redirects >= MAX_REDIRECTS)
        return fail(&exchange->error, ERROR_TASK, "the request was redirected more than %d times", MAX_REDIRECTS);
    if (status == HTTP_STATUS_SEE_OTHER ? strcmp(asked->method, "HEAD") != 0
                                        : status <= HTTP_STATUS_FOUND && strcmp(asked->method, "POST") == 0) {
        snprintf(asked->method, sizeof asked->method, "GET");
        asked->body = (struct slice){0};
        asked->has_body = asked->is_streamed = false;
        asked->length = 0;
        headers_drop(&asked->headers, "content-type content-encoding content-language content-location");
    }
    url_free(&asked->url);
    asked->url = *next;
    *next = (struct url){0};
    return !asked->is_streamed ||
           fail(&exchange->error, ERROR_TASK, "the request was redirected, and its streamed body cannot be sent again");
}

/* Once, and only where that is harmless. */
static bool ask_for_whole(struct exchange *exchange)
{
    if (attempt_has_effect(&exchange->connection->attempt) || !exchange->range.was_sent ||
        exchange->asked.is_streamed) {
        fail(&exchange->error, ERROR_TASK, "%s answered with a part that cannot be checked for a piece of a secret",
             exchange->asked.url.host);
        return with_hint(&exchange->error, "ask for the whole, or for one range of bytes in the Range header of a GET");
    }
    return exchange->range.is_left_out = true;
}

bool exchange_run(struct exchange *exchange)
{
    for (int hops = 0;; hops++) {
        __attribute__((cleanup(hop_free))) struct hop hop = {exchange};
        enum progress progress = prepare(&hop) ? send_once(&hop, exchange->asked.needs_fresh_connection) : FAILED;
        progress = progress == STALE ? send_once(&hop, true) : progress;
        bool goes_on = progress == REDIRECTED  ? follow(exchange, &hop.next, hops)
                       : progress == UNCHECKED ? ask_for_whole(exchange)
                                               : false;
        if (progress == ANSWERED && exchange->response.status == HTTP_STATUS_SWITCHING_PROTOCOLS)
            return true;
        /* Before the client has the end, since its run may then be over at once. */
        attempt_end(exchange->connection, &exchange->error);
        if (progress == ANSWERED && !exchange->has_put_end)
            exchange->framing->put_end(exchange);
        if (!goes_on)
            return progress == ANSWERED;
    }
}

void exchange_free(struct exchange *exchange)
{
    url_free(&exchange->asked.url);
    buffer_free(&exchange->asked.headers);
    response_free(&exchange->response);
}
