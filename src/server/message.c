#include "server/message.h"

#include <sys/socket.h>

static int on_begin(http_parser *parser)
{
    ((struct message *)parser->data)->has_begun = true;
    return 0;
}

static int on_target(http_parser *parser, const char *bytes, size_t length)
{
    buffer_append(&((struct message *)parser->data)->target, (struct slice){bytes, length});
    return 0;
}

static int add_to_headers(struct message *message, struct slice piece, bool is_value)
{
    /* Trailers are dropped. */
    if (message->has_head)
        return 0;
    if (message->is_in_value != is_value)
        buffer_append_byte(&message->headers, '\0');
    message->is_in_value = is_value;
    buffer_append(&message->headers, piece);
    /* The parser lets a space into a name, where a proxy might read it otherwise. */
    return slice_has(piece, '\0') || (!is_value && slice_has(piece, ' '));
}

static int on_name(http_parser *parser, const char *bytes, size_t length)
{
    return add_to_headers(parser->data, (struct slice){bytes, length}, false);
}

static int on_value(http_parser *parser, const char *bytes, size_t length)
{
    return add_to_headers(parser->data, (struct slice){bytes, length}, true);
}

static int on_head(http_parser *parser)
{
    struct message *message = parser->data;
    message->has_head = true;
    message->keeps_alive = parser->http_minor > 0 && http_should_keep_alive(parser);
    http_parser_pause(parser, 1);
    return 0;
}

static int on_body(http_parser *parser, const char *bytes, size_t length)
{
    buffer_append(&((struct message *)parser->data)->body, (struct slice){bytes, length});
    return 0;
}

static int on_end(http_parser *parser)
{
    ((struct message *)parser->data)->is_complete = true;
    http_parser_pause(parser, 1);
    return 0;
}

static const http_parser_settings callbacks = {
    .on_message_begin = on_begin,
    .on_url = on_target,
    .on_header_field = on_name,
    .on_header_value = on_value,
    .on_headers_complete = on_head,
    .on_body = on_body,
    .on_message_complete = on_end,
};

void message_reset(struct message *message)
{
    buffer_clear(&message->target);
    buffer_clear(&message->headers);
    buffer_free(&message->body);
    *message = (struct message){.input = message->input, .target = message->target, .headers = message->headers};
    http_parser_init(&message->parser, HTTP_REQUEST);
    message->parser.data = message;
}

void message_free(struct message *message)
{
    buffer_free(&message->input);
    buffer_free(&message->target);
    buffer_free(&message->headers);
    buffer_free(&message->body);
}

bool message_receive(struct message *message, int socket)
{
    char bytes[64 * KILOBYTE];
    ssize_t count = recv(socket, bytes, sizeof bytes, 0);
    if (count > 0)
        buffer_append(&message->input, (struct slice){bytes, (size_t)count});
    return count > 0 ? !message->input.failed : count < 0 && (errno == EAGAIN || errno == EINTR);
}

static int describe_fault(const struct message *message, struct error *error)
{
    enum http_errno fault = HTTP_PARSER_ERRNO(&message->parser);
    if (message->target.failed || message->headers.failed || message->body.failed) {
        fail_no_memory(error);
        return HTTP_STATUS_INTERNAL_SERVER_ERROR;
    }
    if (fault == HPE_HEADER_OVERFLOW) {
        fail(error, ERROR_INVALID_REQUEST, "the request's line and headers are larger than the limit of 32 KB");
        return HTTP_STATUS_REQUEST_HEADER_FIELDS_TOO_LARGE;
    }
    if (fault == HPE_CB_header_field || fault == HPE_CB_header_value)
        fault = HPE_INVALID_HEADER_TOKEN;
    if (message->has_head && message->parser.http_major != 1)
        fault = HPE_INVALID_VERSION;
    if (fault == HPE_OK || fault == HPE_PAUSED)
        return 0;
    fail(error, ERROR_INVALID_REQUEST, "the request is not valid HTTP/1.1: %s", http_errno_description(fault));
    if (fault == HPE_INVALID_METHOD)
        error_set_hint(error, "this server speaks plain HTTP: TLS is for a proxy in front of it");
    return HTTP_STATUS_BAD_REQUEST;
}

int message_parse(struct message *message, struct error *error)
{
    http_parser *parser = &message->parser;
    if (HTTP_PARSER_ERRNO(parser) == HPE_PAUSED)
        http_parser_pause(parser, 0);
    /* No bytes would mean the end of the stream. */
    if (message->input.length)
        buffer_drop_front(&message->input,
                          http_parser_execute(parser, &callbacks, message->input.data, message->input.length));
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
    return http_method_str(message->parser.method);
}

uint64_t message_declared_length(const struct message *message)
{
    return message->parser.flags & F_CONTENTLENGTH ? message->parser.content_length : 0;
}

bool message_has_body(const struct message *message)
{
    return message_declared_length(message) || message->parser.flags & F_CHUNKED;
}
