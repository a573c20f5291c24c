#include "server/stream.h"

#include "base/text.h"
#include "base/thread.h"

#define QUIET_TIME (5 * SECOND)

bool stream_is_wanted(const struct exchange *exchange)
{
    for (struct slice rest = incoming_header(&exchange->peer->message, "Accept"); rest.length;) {
        struct slice range = slice_split(&rest, ',');
        if (slice_is_any_case(slice_trim(slice_split(&range, ';')), "text/event-stream"))
            return true;
    }
    return false;
}

void stream_open(struct stream *stream, struct exchange *exchange)
{
    struct server *server = exchange->server;
    *stream = (struct stream){exchange, PTHREAD_MUTEX_INITIALIZER, .last_sent = clock_now(),
                              .patience = 3 * server->settings.client_timeout, .last_event = "result"};
    SCOPED_LOCK(&server->streams_lock);
    LIST_INSERT_HEAD(&server->streams, stream, link);
}

/* HTTP/1.0, which proxies speak by default, has no chunks: there the end of the connection ends the body. */
static bool is_chunked(const struct stream *stream)
{
    return stream->exchange->peer->message.is_http_1_1;
}

static void queue(struct stream *stream, const struct slice *pieces, size_t count)
{
    struct buffer *out = &stream->unsent;
    if (!stream->exchange->is_answered) {
        buffer_append_text(&stream->exchange->headers, "X-Accel-Buffering: no\r\n");
        exchange_write_head(stream->exchange, out, HTTP_STATUS_OK, stream->type ? stream->type : "text/event-stream",
                            is_chunked(stream) ? "Transfer-Encoding: chunked\r\n" : "");
    }
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += pieces[i].length;
    if (is_chunked(stream))
        buffer_format(out, "%zx\r\n", size);
    for (size_t i = 0; i < count; i++)
        buffer_append(out, pieces[i]);
    buffer_append_text(out, is_chunked(stream) ? "\r\n" : "");
    stream->last_sent = clock_now();
}

static void queue_event(struct stream *stream, const char *event, struct slice json)
{
    const struct slice pieces[] = {slice_of("event: "), slice_of(event), slice_of("\ndata: "), json, slice_of("\n\n")};
    queue(stream, pieces, COUNT_OF(pieces));
}

static void flush(struct stream *stream, uint64_t deadline)
{
    if (stream->unsent.failed)
        shutdown(stream->exchange->peer->socket, SHUT_RDWR);
    stream->is_broken = stream->is_broken || stream->unsent.failed ||
                        !exchange_send(stream->exchange, buffer_slice(&stream->unsent), (struct slice){0}, deadline);
    buffer_clear(&stream->unsent);
}

/* A run's clock stands still while its output waits, so the least rate alone would let a reader keep it for ever. */
static void flush_patiently(struct stream *stream)
{
    uint64_t start = clock_now();
    flush(stream, start + stream->patience);
    stream->patience -= smaller(stream->patience, clock_now() - start);
}

static void queue_text(struct stream *stream, int number, size_t length)
{
    struct buffer *text = &stream->cut[number - 1];
    if (length == 0)
        return;
    SCOPED_BUFFER struct buffer json = {0};
    buffer_append_text(&json, "{\"text\":");
    json_write_string(&json, slice_first(buffer_slice(text), length));
    buffer_append_byte(&json, '}');
    buffer_drop_front(text, length);
    stream->unsent.failed |= json.failed || text->failed;
    queue_event(stream, number == 1 ? "stdout" : "stderr", buffer_slice(&json));
}

void stream_print(struct stream *stream, int number, struct slice bytes)
{
    SCOPED_LOCK(&stream->lock);
    struct buffer *text = &stream->cut[number - 1];
    buffer_append(text, bytes);
    queue_text(stream, number, utf8_trim_end(buffer_slice(text)).length);
    flush_patiently(stream);
}

void stream_send(struct stream *stream, const char *event, struct slice json)
{
    SCOPED_LOCK(&stream->lock);
    queue_event(stream, event, json);
    flush_patiently(stream);
}

void stream_quieten(struct stream *stream)
{
    SCOPED_LOCK(&stream->exchange->server->streams_lock);
    LIST_REMOVE(stream, link);
}

static void flush_last(struct stream *stream, const struct buffer *last)
{
    struct party *party = &stream->exchange->tenant->party;
    exchange_leave_sandbox(stream->exchange);
    buffer_append_text(&stream->unsent, is_chunked(stream) ? "0\r\n\r\n" : "");
    stream->unsent.failed |= last->failed;
    admission_adjust(party, RESOURCE_MEMORY, 0, last->length);
    stream->exchange->is_ending = true;
    flush(stream, NEVER);
    admission_adjust(party, RESOURCE_MEMORY, last->length, 0);
}

void stream_close(struct stream *stream, const struct buffer *result)
{
    if (result) {
        for (int number = 1; number <= 2; number++)
            queue_text(stream, number, stream->cut[number - 1].length);
        queue_event(stream, stream->last_event, buffer_slice(result));
        flush_last(stream, result);
    }
    buffer_free(&stream->unsent);
    buffer_free(&stream->cut[0]);
    buffer_free(&stream->cut[1]);
}

void stream_open_raw(struct stream *stream, struct exchange *exchange, const char *type)
{
    *stream = (struct stream){exchange, PTHREAD_MUTEX_INITIALIZER, .type = type,
                              .patience = 3 * exchange->server->settings.client_timeout};
}

void stream_write(struct stream *stream, const struct buffer *bytes)
{
    SCOPED_LOCK(&stream->lock);
    stream->unsent.failed |= bytes->failed;
    /* An empty chunk would be the last. */
    if (bytes->length)
        queue(stream, (struct slice[]){buffer_slice(bytes)}, 1);
    flush_patiently(stream);
}

void stream_end(struct stream *stream, const struct buffer *last)
{
    if (last) {
        queue(stream, (struct slice[]){buffer_slice(last)}, 1);
        flush_last(stream, last);
    } else {
        shutdown(stream->exchange->peer->socket, SHUT_RDWR);
        stream->exchange->peer->is_closing = true;
    }
    stream_close(stream, NULL);
}

static void send_comment(struct stream *stream)
{
    if (!stream->unsent.length)
        queue(stream, (struct slice[]){slice_of(": alive\n\n")}, 1);
    ssize_t sent = stream->unsent.failed
                       ? 0
                       : send(stream->exchange->peer->socket, stream->unsent.data, stream->unsent.length, MSG_NOSIGNAL);
    if (sent > 0)
        buffer_drop_front(&stream->unsent, (size_t)sent);
}

void streams_keep_alive(struct server *server)
{
    SCOPED_LOCK(&server->streams_lock);
    for (struct stream *stream = LIST_FIRST(&server->streams); stream; stream = LIST_NEXT(stream, link)) {
        if (pthread_mutex_trylock(&stream->lock) != 0)
            continue;
        if (!stream->is_broken && clock_now() - stream->last_sent >= QUIET_TIME)
            send_comment(stream);
        pthread_mutex_unlock(&stream->lock);
    }
}
