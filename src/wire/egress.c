#include "wire/egress.h"

static void put_all(struct buffer *out, const uint64_t *numbers, size_t number_count, const struct slice *parts,
                    size_t part_count)
{
    for (size_t i = 0; i < number_count; i++)
        frame_put_number(out, numbers[i]);
    for (size_t i = 0; i < part_count; i++)
        frame_put_bytes(out, parts[i]);
}

void egress_error_put(struct buffer *out, const struct error *error)
{
    frame_put_number(out, error->type);
    frame_put_bytes(out, slice_of(error->type ? error->message : ""));
    frame_put_bytes(out, slice_of(error->type ? error->hint : ""));
}

void egress_error_take(struct frame *fields, struct error *error)
{
    uint64_t type = frame_take_number(fields);
    struct slice message = slice_first(frame_take_bytes(fields), sizeof error->message);
    struct slice hint = slice_first(frame_take_bytes(fields), sizeof error->hint);
    *error = (struct error){0};
    if (type)
        error_set(error, type == ERROR_DENIED ? ERROR_DENIED : ERROR_TASK, 0, "%.*s", (int)message.length,
                  message.length ? message.data : "the request failed");
    if (type && hint.length)
        error_set_hint(error, "%.*s", (int)hint.length, hint.data);
}

void egress_record_put(struct buffer *out, const struct egress_record *record)
{
    const uint64_t numbers[] = {record->owner,  record->is_tcp, record->was_sent, record->has_effect, record->is_open,
                                record->status, record->sent,   record->received, record->duration};
    put_all(out, numbers, COUNT_OF(numbers), (struct slice[]){record->method, record->url}, 2);
    egress_error_put(out, &record->error);
}

bool egress_record_take(struct frame *fields, struct egress_record *record)
{
    record->owner = frame_take_number(fields);
    record->is_tcp = frame_take_number(fields);
    record->was_sent = frame_take_number(fields);
    record->has_effect = frame_take_number(fields);
    record->is_open = frame_take_number(fields);
    record->status = frame_take_number(fields);
    record->sent = frame_take_number(fields);
    record->received = frame_take_number(fields);
    record->duration = frame_take_number(fields);
    record->method = frame_take_bytes(fields);
    record->url = frame_take_bytes(fields);
    egress_error_take(fields, &record->error);
    return !fields->broken;
}

void fetch_request_write(struct buffer *out, const struct fetch_request *request)
{
    size_t mark = frame_begin(out, FRAME_FETCH_HEAD);
    const uint64_t numbers[] = {request->length, request->follows_redirects, request->has_secret,
                                request->needs_fresh_connection};
    const struct slice parts[] = {request->method, request->url, request->headers, request->body};
    put_all(out, numbers, COUNT_OF(numbers), parts, COUNT_OF(parts));
    frame_end(out, mark);
}

bool fetch_request_read(struct frame *frame, struct fetch_request *request)
{
    request->length = frame_take_number(frame);
    request->follows_redirects = frame_take_number(frame);
    request->has_secret = frame_take_number(frame);
    request->needs_fresh_connection = frame_take_number(frame);
    request->method = frame_take_bytes(frame);
    request->url = frame_take_bytes(frame);
    request->headers = frame_take_bytes(frame);
    request->body = frame_take_bytes(frame);
    return frame->type == FRAME_FETCH_HEAD && frame_is_spent(frame);
}

void fetch_response_write(struct buffer *out, const struct fetch_response *response)
{
    size_t mark = frame_begin(out, FRAME_FETCH_HEAD);
    put_all(out, (uint64_t[]){response->status, response->was_redirected}, 2,
            (struct slice[]){response->reason, response->url, response->headers}, 3);
    frame_end(out, mark);
}

bool fetch_response_read(struct frame *frame, struct fetch_response *response)
{
    response->status = frame_take_number(frame);
    response->was_redirected = frame_take_number(frame);
    response->reason = frame_take_bytes(frame);
    response->url = frame_take_bytes(frame);
    response->headers = frame_take_bytes(frame);
    return frame->type == FRAME_FETCH_HEAD && response->status < 1000 && frame_is_spent(frame);
}

struct slice headers_find(struct slice headers, const char *name)
{
    for (struct frame list = {.rest = headers}; list.rest.length && !list.broken;) {
        bool is_it = slice_is_any_case(frame_take_bytes(&list), name);
        struct slice value = frame_take_bytes(&list);
        if (is_it)
            return value;
    }
    return (struct slice){0};
}

void destination_write(struct buffer *out, enum frame_type type, const struct destination *destination)
{
    size_t mark = frame_begin(out, type);
    put_all(out, (uint64_t[]){destination->number, destination->port}, 2, &destination->host, 1);
    frame_end(out, mark);
}

bool destination_read(struct frame *frame, struct destination *destination)
{
    destination->number = frame_take_number(frame);
    uint64_t port = frame_take_number(frame);
    destination->port = (uint16_t)port;
    destination->host = frame_take_bytes(frame);
    return port <= UINT16_MAX && frame_is_spent(frame);
}
