/* One HTTP request and its response, streamed both ways in constant memory. The client is a guest's connection or the
 * supervisor's, and each has its own framing. request.c writes what the host is sent, response.c makes what the client
 * gets, and exchange.c moves the bytes. */
#pragma once

#include "egress/archive.h"
#include "egress/range.h"
#include "egress/redirects.h"
#include "egress/upstream.h"
#include "model/secrets/scrubber.h"

struct exchange;

/* How a client frames things. The last three write to its transport. */
struct framing {
    /* Reads what has come, appends the request's body to `body`, and sets `is_request_read` at its end. */
    bool (*take_body)(struct exchange *exchange, struct buffer *body, struct error *error);
    /* `length` may be UNKNOWN_LENGTH. */
    void (*put_head)(struct exchange *exchange, uint64_t length);
    void (*put_body)(struct exchange *exchange, struct slice bytes);
    void (*put_end)(struct exchange *exchange);
};

/* The client sets this. */
struct asked {
    char method[32];
    struct url url;
    struct buffer headers;
    struct slice body;  /* the part that it has at hand */
    uint64_t length;    /* of the whole body, or UNKNOWN_LENGTH */
    bool has_body;      /* though it may be empty */
    bool is_streamed;   /* more of it is to be taken */
    bool awaits_leave;  /* to send that: Expect: 100-continue */
    bool wants_decoded; /* it cannot undo a Content-Encoding */
    bool wants_websocket;
    bool follows_redirects;
    bool has_secret; /* these two are as in struct fetch_request */
    bool needs_fresh_connection;
    struct trail trail;
};

struct response {
    int status;
    struct buffer reason;
    struct buffer headers; /* scrubbed, and without those of one hop */
    uint64_t length;       /* as the host has declared it, or UNKNOWN_LENGTH */
    bool has_body;
    bool has_sent_head;
    bool is_over;

    bool is_decoded;
    z_stream decoder;
    bool is_decoder_midway;
    bool has_more; /* the decoder does, without more input */
    struct buffer decoded;

    /* A small body is gathered before its head is sent, so that it can have a length whatever is scrubbed from it. */
    uint64_t gathers_until;
    struct buffer gathered;

    struct archive archive;
    struct scrubber scrubber;
    bool is_cut;
    struct range_cut cut;
    uint64_t pause_at; /* when to let out what the scrubber holds, if nothing more has come; or 0 */
};

/* Set the first members and `asked`, and zero the rest. It must not move. */
struct exchange {
    struct connection *connection;
    const struct framing *framing;
    struct upstream **upstream; /* the client's, which it keeps between requests */
    struct asked asked;

    bool is_request_read;
    bool may_have_acted; /* the host has been sent something */
    bool has_bare_secret;
    bool has_put_end;
    struct range range;
    struct response response;
    struct error error;
};

/* True once the whole response has been written to the client, or a 101's head. Its attempt is then still open. */
MUST_CHECK bool exchange_run(struct exchange *exchange);
void exchange_free(struct exchange *exchange);

/* request.c */

/* Whether it has a body that the host may not read, and could then take for a second request, which no rule has seen.
 * So it is the last on its connection. */
bool request_is_last(const struct asked *asked);

/* Appends the head, with its secrets. `size` is what it counts for. */
MUST_CHECK bool request_write_head(struct exchange *exchange, struct buffer *out, uint64_t *size);

/* response.c */

/* Takes the upstream's head, and scrubs it. */
MUST_CHECK bool response_read_head(struct exchange *exchange);

/* The head is for the client. It is sent now, or with the body. */
MUST_CHECK bool response_begin(struct exchange *exchange);

/* Takes some of `raw` or all, and drops that from it. `is_last` says that no more will be added. */
MUST_CHECK bool response_pass(struct exchange *exchange, struct buffer *raw, bool is_last);

/* When response_keep_time() is next due. */
uint64_t response_deadline(const struct response *response);
MUST_CHECK bool response_keep_time(struct exchange *exchange);
void response_free(struct response *response);
