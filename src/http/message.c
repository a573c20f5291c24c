#include "http/message.h"

#include <sys/socket.h>

static int on_begin(llhttp_t *parser)
{
    ((struct message *)parser->data)->has_begun = true;
    return 0;
}

static int on_target(llhttp_t *parser, const char *bytes, size_t length)
{
    buffer_append(&((struct message *)parser->data)->target, (struct slice){bytes, length});
    return 0;
}

static int on_reason(llhttp_t *parser, const char *bytes, size_t length)
{
    buffer_append(&((struct message *)parser->data)->reason, (struct slice){bytes, length});
    return 0;
}

/* Trailers are dropped. */
static int on_header_piece(llhttp_t *parser, const char *bytes, size_t length)
{
    struct message *message = parser->data;
    if (!message->has_head)
        buffer_append(&message->headers, (struct slice){bytes, length});
    return 0;
}

static int on_header_piece_end(llhttp_t *parser)
{
    return on_header_piece(parser, "", 1);
}

static int on_head(llhttp_t *parser)
{
    struct message *message = parser->data;
    /* llhttp also reads other versions, and RTSP. */
    struct slice head = slice_trim(buffer_slice(&message->input));
    struct slice line = slice_split(&head, '\r');
    struct slice version = parser->type == HTTP_RESPONSE ? slice_split(&line, ' ') : slice_after_last(line, ' ');
    message->is_http_1_1 = slice_is(version, "HTTP/1.1");
    if (!message->is_http_1_1 && !slice_is(version, "HTTP/1.0"))
        return -1;
    message->status = llhttp_get_status_code(parser);
    message->has_head = true;
    message->declared_length = parser->content_length;
    message->has_length = parser->flags & F_CONTENT_LENGTH;
    message->is_chunked = parser->flags & F_CHUNKED;
    message->keeps_alive = message->is_http_1_1 && llhttp_should_keep_alive(parser);
    message->wants_upgrade = llhttp_get_upgrade(parser);
    return HPE_PAUSED;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t length)
{
    buffer_append(&((struct message *)parser->data)->body, (struct slice){bytes, length});
    return 0;
}

static int on_end(llhttp_t *parser)
{
    ((struct message *)parser->data)->is_complete = true;
    return HPE_PAUSED;
}

static const llhttp_settings_t callbacks = {
    .on_message_begin = on_begin,
    .on_url = on_target,
    .on_status = on_reason,
    .on_header_field = on_header_piece,
    .on_header_field_complete = on_header_piece_end,
    .on_header_value = on_header_piece,
    .on_header_value_complete = on_header_piece_end,
    .on_headers_complete = on_head,
    .on_body = on_body,
    .on_message_complete = on_end,
};

static void reset(struct message *message, llhttp_type_t type)
{
    buffer_clear(&message->target);
    buffer_clear(&message->headers);
    buffer_free(&message->reason);
    buffer_free(&message->body);
    *message = (struct message){.input = message->input, .target = message->target, .headers = message->headers};
    message->most_head = MAX_HEAD_SIZE;
    llhttp_init(&message->parser, type, &callbacks);
    message->parser.data = message;
}

void message_reset(struct message *message)
{
    reset(message, HTTP_REQUEST);
}

void message_reset_for_response(struct message *message)
{
    reset(message, HTTP_RESPONSE);
}

void message_free(struct message *message)
{
    buffer_free(&message->input);
    buffer_free(&message->target);
    buffer_free(&message->reason);
    buffer_free(&message->headers);
    buffer_free(&message->body);
}

bool message_receive(struct message *message, int socket)
{
    char bytes[64 * KILOBYTE];
    ssize_t count = recv(socket, bytes, sizeof bytes, MSG_DONTWAIT);
    if (count > 0)
        buffer_append(&message->input, (struct slice){bytes, (size_t)count});
    return count > 0 ? !message->input.failed : count < 0 && (errno == EAGAIN || errno == EINTR);
}

static int describe_fault(const struct message *message, struct error *error)
{
    llhttp_errno_t fault = llhttp_get_errno(&message->parser);
    if (message->target.failed || message->headers.failed || message->body.failed) {
        fail_no_memory(error);
        return HTTP_STATUS_INTERNAL_SERVER_ERROR;
    }
    if (message->framing > message->most_head) {
        fail(error, ERROR_INVALID_REQUEST, "the request's line and headers are larger than the limit of 32 KB");
        return HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE;
    }
    if (fault == HPE_OK || fault == HPE_PAUSED)
        return 0;
    fail(error, ERROR_INVALID_REQUEST, "the request is not valid HTTP/1.1: %s",
         fault == HPE_CB_HEADERS_COMPLETE ? "Invalid HTTP version" : llhttp_get_error_reason(&message->parser));
    if (fault == HPE_INVALID_METHOD)
        error_set_hint(error, "this server speaks plain HTTP: TLS is for a proxy in front of it");
    return HTTP_STATUS_BAD_REQUEST;
}

int message_parse(struct message *message, struct error *error)
{
    int status = describe_fault(message, error);
    if (status || message->is_complete)
        return status;
    /* The head stays in `input` until all of it is there. */
    bool had_head = message->has_head;
    size_t start = had_head ? 0 : message->framing;
    size_t body_before = message->body.length;
    const char *bytes = buffer_text(&message->input);
    llhttp_resume(&message->parser);
    size_t end = llhttp_execute(&message->parser, bytes + start, message->input.length - start) == HPE_PAUSED
                     ? (size_t)(llhttp_get_error_pos(&message->parser) - bytes)
                     : message->input.length;
    if (message->has_head)
        buffer_drop_front(&message->input, end);
    if ((status = describe_fault(message, error)))
        return status;
    /* llhttp sets no limit on a head, on a chunk's extensions or on trailers. */
    message->framing = message->body.length > body_before ? 0 : message->framing + end - start;
    if (message->has_head && !had_head && message->framing <= message->most_head)
        message->framing = 0;
    return describe_fault(message, error);
}

static size_t find_header(const struct message *message, const char *name, struct slice *found)
{
    size_t count = 0;
    for (struct slice rest = buffer_slice(&message->headers); rest.length;) {
        bool is_it = slice_is_any_case(slice_split(&rest, '\0'), name);
        struct slice value = slice_split(&rest, '\0');
        if (is_it && count++ == 0)
            *found = slice_trim(value);
    }
    return count;
}

struct slice message_header(const struct message *message, const char *name)
{
    struct slice value = {0};
    find_header(message, name, &value);
    return value;
}

size_t message_count_headers(const struct message *message, const char *name)
{
    return find_header(message, name, &(struct slice){0});
}

const char *message_method(const struct message *message)
{
    return llhttp_method_name(message->parser.method);
}
