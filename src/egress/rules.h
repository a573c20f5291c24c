/* The decisions about a connection's attempt: whether its target is allowed, at which addresses, with which secrets,
 * and within which budgets. They are the same for every engine and language. */
#pragma once

#include "egress/session.h"

/* It may wait for a person. */
MUST_CHECK bool rules_allow_target(struct connection *connection, bool was_redirected, struct error *error);

/* `has_bare_secret` is for a request that carries one without TLS. */
MUST_CHECK bool rules_allow_address(const struct connection *connection, const struct in6_addr *address,
                                    bool has_bare_secret, struct error *error);

enum secret_use {
    SECRET_NONE,
    SECRET_PUT,
    SECRET_REFUSED,
};

/* Swaps each placeholder for its secret, in that secret's header and for its hosts, also inside Basic credentials. */
MUST_CHECK enum secret_use rules_put_secrets(const struct connection *connection, struct slice name,
                                             struct buffer *value, struct error *error);

/* Whether the host may have been sent a secret, so that it could echo one in pieces. */
bool rules_host_knows_secret(const struct connection *connection);

/* Counts one request of `size` bytes, and waits until the rate allows it. */
MUST_CHECK bool rules_take_turn(struct connection *connection, uint64_t size, struct error *error);
MUST_CHECK bool rules_count_sent(struct connection *connection, uint64_t size, struct error *error);
MUST_CHECK bool rules_count_received(struct connection *connection, uint64_t size, struct error *error);
