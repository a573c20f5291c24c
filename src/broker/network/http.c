#include "broker/network/http.h"

#include <inttypes.h>

#include "base/thread.h"
#include "broker/network/records.h"
#include "model/units.h"

/* Past this, the one that has been left longest is closed. Code often reads a status, and never the body. */
#define MOST_STREAMS (EGRESS_MAX_CONNECTIONS - 56)
#define REPLY_SIZE MEGABYTE

struct http_stream {
    struct fetch fetch;
    uint64_t number;
    struct error error; /* which came after bytes that the guest had still to get */
    struct http_stream *next;
};

#define SCOPED_STREAM __attribute__((cleanup(stream_free))) struct http_stream *

static void stream_free(struct http_stream **stream)
{
    if (*stream)
        fetch_close(&(*stream)->fetch);
    free(*stream);
    *stream = NULL;
}

/* It is out of the list while a call has it. */
static struct http_stream *take_stream(struct network *network, uint64_t number)
{
    SCOPED_LOCK(&network->lock);
    struct http_stream **link = &network->http_streams;
    while (*link && (*link)->number != number)
        link = &(*link)->next;
    struct http_stream *stream = *link;
    if (stream)
        *link = stream->next;
    return stream;
}

static void keep_stream(struct host_call *call, struct http_stream **stream)
{
    struct network *network = call->network->network;
    struct http_stream *last = *stream;
    json_next(&call->reply, "stream");
    buffer_append_number(&call->reply, last->number);
    frame_reader_compact(&last->fetch.channel.in);
    SCOPED_LOCK(&network->lock);
    last->next = network->http_streams;
    network->http_streams = last;
    *stream = NULL;
    for (size_t count = 1; last && count < MOST_STREAMS; count++)
        last = last->next;
    if (last)
        stream_free(&last->next);
}

void http_streams_close(struct network *network)
{
    SCOPED_LOCK(&network->lock);
    for (struct http_stream *stream = NULL; (stream = network->http_streams); stream_free(&stream))
        network->http_streams = stream->next;
}

static bool fail_waiting(struct host_call *call, enum wait_result result)
{
    call->error_kind = result == WAIT_DEADLINE ? "timeout" : "network";
    return fail(&call->error, ERROR_TASK, "the request failed: %s",
                result == WAIT_DEADLINE ? "timed out" : "it was stopped");
}

enum fetch_event http_await(struct host_call *call, struct fetch *fetch)
{
    for (uint64_t parked = park_total(&call->broker->park);;) {
        enum fetch_event event = fetch_next(fetch, call->wait, &call->error);
        uint64_t more = park_total(&call->broker->park) - parked;
        call->wait.deadline = add_saturating(call->wait.deadline, more);
        parked += more;
        if (event != FETCH_WAITED)
            return event;
        if (fetch->waited != WAIT_DEADLINE || !more) {
            fail_waiting(call, fetch->waited);
            return FETCH_FAILED;
        }
    }
}

void http_note_records(struct host_call *call)
{
    SCOPED_BUFFER struct buffer collected = {0};
    struct error ignored;
    network_collect(call->network->network, call->network->owner, 0, &collected);
    struct records records = records_open(&collected);
    call->had_effect |= records.has_unrecorded_effect;
    call->unrecorded += records.unrecorded;
    while (records_take(&records, call, &ignored)) {
    }
}

static void write_head(struct buffer *out, const struct fetch_response *response)
{
    buffer_format(out, "\"status\":%" PRIu64 ",\"redirected\":%s,\"url\":", response->status,
                  response->was_redirected ? "true" : "false");
    json_write_string(out, response->url);
    json_next(out, "reason");
    json_write_string(out, response->reason);
    buffer_append_text(out, ",\"headers\":[");
    for (struct frame list = {.rest = response->headers}; list.rest.length && !list.broken;) {
        json_next(out, NULL);
        buffer_append_byte(out, '[');
        json_write_string(out, frame_take_bytes(&list));
        buffer_append_byte(out, ',');
        json_write_string(out, frame_take_bytes(&list));
        buffer_append_byte(out, ']');
    }
    buffer_append_byte(out, ']');
}

/* Waits for one event, and adds whatever else has come. Returns whether the response goes on. */
static bool read_some(struct host_call *call, struct http_stream *stream)
{
    struct fetch *fetch = &stream->fetch;
    call->error = stream->error;
    enum fetch_event event = call->error.type ? FETCH_FAILED : http_await(call, fetch);
    if (event == FETCH_FAILED)
        return fetch->has_head && fetch->waited == WAIT_DEADLINE && !stream->error.type;
    for (; event == FETCH_HEAD || event == FETCH_DATA;
         event = fetch_next(fetch, (struct wait){0, -1}, &stream->error)) {
        if (event == FETCH_HEAD)
            write_head(&call->reply, &fetch->response);
        else
            buffer_append(&call->reply_body, fetch->data);
        if (call->reply_body.length >= REPLY_SIZE)
            return true;
    }
    return event != FETCH_END;
}

static bool write_some(struct host_call *call, struct http_stream *stream, struct slice bytes, bool is_last)
{
    for (uint64_t parked = park_total(&call->broker->park);; bytes = (struct slice){0}, is_last = false) {
        enum wait_result result = fetch_write(&stream->fetch, bytes, is_last, call->wait);
        uint64_t more = park_total(&call->broker->park) - parked;
        call->wait.deadline = add_saturating(call->wait.deadline, more);
        parked += more;
        if (result != WAIT_DEADLINE || !more)
            return result == WAIT_READY || fail_waiting(call, result);
    }
}

static bool open_stream(struct host_call *call, struct http_stream *stream)
{
    SCOPED_BUFFER struct buffer headers = {0};
    yyjson_arr_iter pairs = yyjson_arr_iter_with(yyjson_obj_get(call->head, "headers"));
    for (yyjson_val *pair = NULL; (pair = yyjson_arr_iter_next(&pairs));) {
        frame_put_bytes(&headers, json_text(yyjson_arr_get(pair, 0)));
        frame_put_bytes(&headers, json_text(yyjson_arr_get(pair, 1)));
    }
    struct fetch_request request = {json_member(call->head, "method"),
                                    json_member(call->head, "url"),
                                    buffer_slice(&headers),
                                    buffer_slice(&call->body),
                                    call->body.length,
                                    yyjson_is_true(yyjson_obj_get(call->head, "follow"))};
    if (yyjson_is_true(yyjson_obj_get(call->head, "more")) &&
        !units_parse_count(json_word(yyjson_obj_get(call->head, "length")), &request.length))
        request.length = UNKNOWN_LENGTH;
    stream->number = ++call->broker->session->last_stream;
    return fetch_start(&stream->fetch, call->network->network, &request, &call->error) &&
           (!headers.failed || fail_no_memory(&call->error));
}

/* Returns whether the stream is to be kept. */
static bool take_step(struct host_call *call, struct http_stream *stream)
{
    struct slice step = json_member(call->head, "step");
    struct slice body = buffer_slice(&call->body);
    bool has_more = yyjson_is_true(yyjson_obj_get(call->head, "more"));
    if (slice_is(step, "write"))
        return write_some(call, stream, body, !has_more) && (has_more || read_some(call, stream));
    if (step.length)
        return slice_is(step, "read") && read_some(call, stream);
    return open_stream(call, stream) &&
           (has_more ? write_some(call, stream, (struct slice){0}, false) : read_some(call, stream));
}

void http_serve(struct host_call *call)
{
    uint64_t number = 0;
    uint64_t milliseconds = 0;
    bool is_new = !json_member(call->head, "step").length;
    call->error_kind = "network";
    if (units_parse_count(json_word(yyjson_obj_get(call->head, "timeout_ms")), &milliseconds))
        call->wait.deadline =
            smaller(call->wait.deadline, clock_now() + smaller(milliseconds, UINT32_MAX) * MILLISECOND);
    SCOPED_STREAM stream = is_new ? calloc(1, sizeof *stream)
                           : units_parse_count(json_word(yyjson_obj_get(call->head, "stream")), &number)
                               ? take_stream(call->network->network, number)
                               : NULL;
    if (!stream && is_new)
        fail_no_memory(&call->error);
    else if (!stream)
        fail(&call->error, ERROR_TASK, "the response is no longer open: a sandbox keeps the last %d, and a copy none",
             MOST_STREAMS);
    else if (take_step(call, stream))
        keep_stream(call, &stream);
    else
        http_note_records(call);
}
