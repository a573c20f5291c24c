/* One request and its answer, on the thread that has the connection. Reads and writes block, for as long as the client
 * keeps up a least rate. */
#pragma once

#include "server/incoming.h"
#include "server/server.h"

/* A sandbox or a snapshot whose id was in a connection's last answer. */
struct made {
    uint64_t at; /* 0 for none */
    char id[33];
};

/* A connection, as a handler sees it. */
struct peer {
    int socket;
    int cancel; /* readable once the client has hung up, the gateway has died, or the cancellation has been used */
    struct cancellation cancellation;
    struct incoming message; /* what the gateway reads from the socket */
    bool is_closing;
    bool is_broken; /* sending has failed, or the client has reset it */
    struct made made;
};

struct exchange {
    struct server *server;
    struct peer *peer;
    struct slice path;
    struct slice query;
    struct slice parameters[2]; /* what the route's {names} matched, still percent-encoded */
    struct tenant *tenant;      /* NULL on a route that needs no token */
    struct cancel_link cancel_link;
    const struct sign_in *sign_in; /* the operator's, on a route of the console's that needs it */
    bool is_visitor;               /* it has no tenant, but one of the console's places, so it is waited for */
    bool may_be_cached;            /* if the client asks each time whether it has changed */
    struct registry_entry *entry;  /* on a route beneath a sandbox */
    struct cancel_link entry_user;
    struct buffer headers; /* more for the answer, each with its line end */
    struct slice body;     /* as the client sent it */
    yyjson_doc *request;   /* what it asks to run, until that is taken: drafted by the handler, or else the body's */
    bool is_request_the_body;
    uint64_t held; /* of RESOURCE_BODIES */
    int status;    /* for a refusal, if its error's type does not give it */
    bool is_answered;
    bool is_ending;  /* what is being sent is the last of the answer */
    bool is_counted; /* among its tenant's requests at once */
    bool is_long;    /* and among those that wait */
};

/* Reads a body of at most `limit` bytes. If the message `is_split`, that is its parts' contents, end to end. */
MUST_CHECK bool exchange_read_body(struct exchange *exchange, uint64_t limit, struct error *error);

/* Finishes a draft as what the exchange asks to run. */
MUST_CHECK bool exchange_set_request(struct exchange *exchange, struct draft *draft, struct error *error);

/* For a body of any size, until the message is complete: `body` becomes its next `size` bytes or a few more, or the
 * rest. */
MUST_CHECK bool exchange_read_piece(struct exchange *exchange, size_t size, struct error *error);

/* Counts `size` bytes in all as held for this client, until the exchange ends. */
MUST_CHECK bool exchange_hold(struct exchange *exchange, uint64_t size, struct error *error);

void exchange_set_counted(struct exchange *exchange, bool is_counted);

/* Counts it as a request that lasts for as long as its client likes: a long poll, a watch or a tunnel. These take no
 * slot. Beyond half of the connections it is `busy`, so that there is room for a request that would end them. */
MUST_CHECK bool exchange_count_as_long(struct exchange *exchange, struct error *error);

/* Unties the request from its sandbox, if it has one. The end of an answer does so first, so that a client who has read
 * it and closes the sandbox finds its room free. */
void exchange_leave_sandbox(struct exchange *exchange);

/* Each returns true, so that a handler can end with it. */
bool exchange_answer(struct exchange *exchange, int status, const char *type, struct slice body);
bool exchange_answer_json(struct exchange *exchange, int status, const struct buffer *json);
bool exchange_answer_envelope(struct exchange *exchange, const struct envelope *envelope);

/* For a body of this length that is sent in pieces, by exchange_send(). The first is false if none is to be sent. The
 * second sends the last piece or, if that is NULL, cuts the connection; and is true. */
MUST_CHECK bool exchange_begin_answer(struct exchange *exchange, int status, const char *type, uint64_t length);
bool exchange_end_answer(struct exchange *exchange, const struct buffer *last);

/* `exception` may be empty. */
void exchange_refuse(struct exchange *exchange, const struct error *error, struct slice exception);

int status_of_error(enum error_type type);

/* Replaces `cancelled` with the server's reason, if it was the server that stopped the request. */
void exchange_explain(const struct exchange *exchange, struct error *error);

/* Refuses, without blocking, what never became an exchange. */
void exchange_turn_away(struct server *server, struct peer *peer, int status, const struct error *error);

/* For an answer of another shape. `framing` is the headers that say where the body ends. */
void exchange_write_head(struct exchange *exchange, struct buffer *out, int status, const char *type,
                         const char *framing);

/* Sends both in turn, by `deadline` at the latest. After a failure the connection is shut, which cancels its run. */
bool exchange_send(struct exchange *exchange, struct slice first, struct slice second, uint64_t deadline);

/* Sets the error that an envelope holds, and returns false. */
bool fail_as(const struct envelope *envelope, struct error *error);
