/* A connection to a real host: direct or through the operator's proxy, and verified if it has TLS. */
#pragma once

#include "egress/session.h"
#include "http/message.h"

struct upstream {
    struct transport transport;
    struct message response;
    enum scheme scheme;
    char host[MAX_HOST_LENGTH + 1];
    uint16_t port;
    struct in6_addr address;
    bool has_address; /* false if only the proxy can resolve its name */
    bool is_proxied;
    bool was_kept;
    uint64_t idle_since;
    struct upstream *next;
};

struct upstream_wish {
    bool has_bare_secret;
    bool is_fresh;
};

/* Sets `*held` to one for the connection's attempt: that which it has, one of the session's idle ones, or a new one.
 * The address is checked for each attempt. */
MUST_CHECK bool upstream_obtain(struct connection *connection, struct upstream_wish wish, struct upstream **held,
                                struct error *error);

/* Each takes NULL, and leaves it. The first keeps it for another of the session's connections. */
void upstream_give_back(struct session *session, struct upstream **held);
void upstream_drop(struct upstream **held);
void upstreams_free(struct upstream *first);

void upstream_reset_response(struct upstream *upstream);

/* Appends the header line for a proxy that has credentials. */
void upstream_write_proxy_credentials(struct buffer *out, const struct upstream_proxy *proxy);

/* Sets "the request to HOST failed: ...". Returns false. */
bool upstream_fail(const struct connection *connection, const char *why, struct error *error);
