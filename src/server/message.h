/* One HTTP request, parsed by http-parser as its bytes arrive. Parsing pauses after the head, so that the caller can
 * decide whether to take the body at all, and again at the end. */
#pragma once

#include <http_parser.h>

#include "base/buffer.h"
#include "base/error.h"

#define MAX_HEAD_SIZE (32 * KILOBYTE)

struct message {
    http_parser parser;
    struct buffer input; /* received and not yet parsed, which may be the next request's */
    struct buffer target;
    struct buffer headers; /* names and values in turn, each followed by a NUL */
    struct buffer body;
    bool is_in_value;
    bool has_begun;
    bool has_head;
    bool is_complete;
    bool keeps_alive;
};

/* Readies a zeroed message, or one that is complete, for the next request. */
void message_reset(struct message *message);
void message_free(struct message *message);

/* Reads what the socket has, without waiting. False at its end, or if it has failed. */
MUST_CHECK bool message_receive(struct message *message, int socket);

/* Parses up to the next pause. Returns 0, or the status that goes with the error, and then the same ever after. */
MUST_CHECK int message_parse(struct message *message, struct error *error);

/* The rest need the head. A header that is absent has no data. */
struct slice message_header(const struct message *message, const char *name);
size_t message_count_headers(const struct message *message, const char *name);
const char *message_method(const struct message *message);

/* Before any of the body is parsed: its length, or 0 if it is chunked. */
uint64_t message_declared_length(const struct message *message);
bool message_has_body(const struct message *message);
