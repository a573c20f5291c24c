/* One HTTP request or response, parsed by llhttp as its bytes arrive. Parsing pauses after the head, so that the caller
 * can decide whether to take the body at all, and again at the end. Of llhttp, other files use only its HTTP_STATUS_
 * numbers. */
#pragma once

#include "base/error.h"
#include "http/status.h"

#define MAX_HEAD_SIZE (32 * KILOBYTE)

struct message {
    llhttp_t parser;
    size_t framing;      /* bytes parsed since the start, the head's end or the last piece of the body */
    struct buffer input; /* once the head is parsed, what is not: the body, the next request or an upgrade's protocol */
    struct buffer target;
    struct buffer reason;  /* a response's */
    struct buffer headers; /* names and values in turn, each followed by a NUL */
    struct buffer body;    /* each parse appends; to stream a body, use what is here and then empty it */
    bool has_begun;
    bool has_head;
    bool is_complete;
    size_t most_head; /* resetting sets it to MAX_HEAD_SIZE */

    /* These need the head. */
    int status;               /* a response's */
    uint64_t declared_length; /* 0 if the body is chunked */
    bool has_length;
    bool is_chunked;
    bool is_http_1_1;
    bool keeps_alive;
    bool wants_upgrade; /* by Connection and Upgrade, or by CONNECT; the server is free to answer as usual */
};

/* Readies a zeroed message, or one that is complete, for the next request. */
void message_reset(struct message *message);
void message_reset_for_response(struct message *message);
void message_free(struct message *message);

/* Reads what the socket has, without waiting. False at its end, or if it has failed. */
MUST_CHECK bool message_receive(struct message *message, int socket);

/* Parses up to the next pause. Returns 0, or the status that goes with the error, and then the same ever after.
 * A request with no body is complete only after one more call than its head took. */
MUST_CHECK int message_parse(struct message *message, struct error *error);

/* The rest need the head. A header that is absent has no data. */
struct slice message_header(const struct message *message, const char *name);
size_t message_count_headers(const struct message *message, const char *name);
const char *message_method(const struct message *message);

static inline bool message_method_is(const struct message *message, const char *method)
{
    return strcmp(message_method(message), method) == 0;
}

static inline bool message_has_body(const struct message *message)
{
    return message->declared_length || message->is_chunked;
}
