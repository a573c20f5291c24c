#include "egress/fetch.h"

#include "base/text.h"
#include "cloche.h"
#include "egress/exchange.h"
#include "egress/records.h"
#include "egress/waiting.h"

#define MAX_REQUEST (2 * MAX_VALUE_SIZE)

struct fetch {
    struct exchange exchange; /* first, so that the framing can find the rest */
    struct upstream *upstream;
    struct frame_reader frames;
    struct buffer first; /* the frame that has the request */
    uint64_t left;       /* of a body that has a length */
};

static bool take_body(struct exchange *exchange, struct buffer *body, struct error *error)
{
    struct fetch *fetch = (struct fetch *)exchange;
    struct transport *client = &exchange->connection->client;
    struct frame frame;
    enum frame_status status = FRAME_PARTIAL;
    frame_reader_compact(&fetch->frames);
    transport_read(client, &fetch->frames.bytes);
    while (!exchange->is_request_read && (status = frame_reader_next(&fetch->frames, &frame)) == FRAME_WHOLE) {
        buffer_append(body, frame.rest);
        exchange->is_request_read = frame.type != FRAME_FETCH_DATA;
    }
    bool has_length = exchange->asked.length != UNKNOWN_LENGTH;
    if (has_length && (body->length > fetch->left || (exchange->is_request_read && body->length != fetch->left)))
        return fail(error, ERROR_TASK, "the request's body is not as long as its Content-Length says");
    fetch->left -= body->length;
    return (status != FRAME_TOO_LARGE && !body->failed && (exchange->is_request_read || !client->has_ended)) ||
           fail(error, ERROR_TASK, "the request's body was cut short");
}

static void put_head(struct exchange *exchange, uint64_t length)
{
    struct response *response = &exchange->response;
    SCOPED_BUFFER struct buffer url = {0};
    SCOPED_BUFFER struct buffer digits = {0};
    url_write(&url, &exchange->asked.url);
    buffer_append_number(&digits, length);
    if (response->has_body && length != UNKNOWN_LENGTH)
        headers_add(&response->headers, slice_of("Content-Length"), buffer_slice(&digits));
    struct buffer *out = &exchange->connection->client.out;
    fetch_response_write(
        out, &(struct fetch_response){
                 (uint64_t)response->status, exchange->asked.follows_redirects && exchange->asked.trail.was_redirected,
                 buffer_slice(&response->reason), buffer_slice(&url), buffer_slice(&response->headers)});
    out->failed |= url.failed || digits.failed || response->headers.failed;
}

static void put_body(struct exchange *exchange, struct slice bytes)
{
    for (; bytes.length; bytes = slice_after(bytes, EGRESS_MAX_DATA))
        frame_put_raw(&exchange->connection->client.out, FRAME_FETCH_DATA, slice_first(bytes, EGRESS_MAX_DATA));
}

static void put_end(struct exchange *exchange)
{
    frame_put_raw(&exchange->connection->client.out, FRAME_FETCH_END, (struct slice){0});
}

static const struct framing frame_framing = {take_body, put_head, put_body, put_end};

static bool await_request(struct fetch *fetch, struct fetch_request *request)
{
    struct connection *connection = fetch->exchange.connection;
    struct frame frame;
    enum frame_status status = FRAME_PARTIAL;
    connection->client.is_readable = true;
    do
        transport_read(&connection->client, &fetch->frames.bytes);
    while ((status = frame_reader_next(&fetch->frames, &frame)) == FRAME_PARTIAL && !connection->client.has_ended &&
           connection_wait(connection, NULL, READS_CLIENT, NEVER));
    if (status != FRAME_WHOLE)
        return false;
    /* The request points into those bytes, so what follows it is read elsewhere. */
    struct slice rest = slice_after(buffer_slice(&fetch->frames.bytes), fetch->frames.taken);
    fetch->first = fetch->frames.bytes;
    fetch->frames = (struct frame_reader){.limit = MAX_REQUEST};
    buffer_append(&fetch->frames.bytes, rest);
    return fetch_request_read(&frame, request);
}

static void add_usual_headers(struct buffer *headers)
{
    static const char *const usual[][2] = {{"User-Agent", "cloche/" CLOCHE_VERSION}, {"Accept", "*/*"}};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (!headers_find(buffer_slice(headers), usual[i][0]).data)
            headers_add(headers, slice_of(usual[i][0]), slice_of(usual[i][1]));
}

static bool take_request(struct fetch *fetch, const struct fetch_request *request, struct error *error)
{
    struct asked *asked = &fetch->exchange.asked;
    struct slice method = request->method;
    if (!text_is_made_of(method, "-") || method.length >= sizeof asked->method ||
        name_is_among(method, "CONNECT TRACE TRACK"))
        return fail(error, ERROR_TASK, "\"%.*s\" is not a method that can be used", SHOWN(method));
    for (size_t i = 0; i < method.length; i++)
        asked->method[i] = (char)(method.data[i] >= 'a' ? method.data[i] - ('a' - 'A') : method.data[i]);
    if (request->length < request->body.length)
        return fail(error, ERROR_TASK, "the request's body is longer than its Content-Length says");
    buffer_append(&asked->headers, request->headers);
    add_usual_headers(&asked->headers);
    asked->body = request->body;
    asked->length = request->length;
    asked->has_body = request->length || asked->method[0] == 'P';
    asked->is_streamed = request->length > request->body.length;
    asked->wants_decoded = true;
    asked->follows_redirects = request->follows_redirects;
    asked->has_secret = request->has_secret;
    asked->needs_fresh_connection = request->needs_fresh_connection;
    fetch->left = request->length - request->body.length;
    if (!url_read(&asked->url, request->url, NULL, error))
        return false;
    if (!asked->follows_redirects)
        redirects_recall(fetch->exchange.connection->session, &asked->url, &asked->trail);
    return true;
}

static void answer(struct fetch *fetch, const struct fetch_request *request)
{
    struct exchange *exchange = &fetch->exchange;
    struct connection *connection = exchange->connection;
    bool is_read = take_request(fetch, request, &exchange->error);
    if (!is_read) {
        attempt_begin(connection, exchange->asked.method[0] ? exchange->asked.method : "?", SCHEME_ANY, "", 0,
                      (struct slice){0});
        attempt_end(connection, &exchange->error);
    }
    if (!is_read || !exchange_run(exchange)) {
        size_t mark = frame_begin(&connection->client.out, FRAME_FETCH_FAILED);
        frame_put_number(&connection->client.out, exchange->may_have_acted);
        egress_error_put(&connection->client.out, &exchange->error);
        frame_end(&connection->client.out, mark);
    }
    upstream_give_back(connection->session, &fetch->upstream);
    connection_note_drained(connection);
    (void)connection_flush(connection);
}

void *fetch_serve(void *connection)
{
    struct fetch fetch = {{connection, &frame_framing, &fetch.upstream}, .frames.limit = MAX_REQUEST};
    struct fetch_request request;
    /* Its guest waits for the answer, so only a body that outlasts the answer is worth waiting for. */
    connection_note_drained(connection);
    if (await_request(&fetch, &request))
        answer(&fetch, &request);
    exchange_free(&fetch.exchange);
    buffer_free(&fetch.frames.bytes);
    buffer_free(&fetch.first);
    connection_close(connection);
    return NULL;
}
