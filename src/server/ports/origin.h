/* Each exposed port has an origin of its own, named PORT-SANDBOX.DOMAIN. The server tells these from itself by Host.
 * The domain is that of --ports-url, and in any case localhost, beneath which browsers and curl take any name for
 * loopback.
 */
#pragma once

#include "server/exchange.h"

struct port_origin {
    uint16_t port;
    struct slice sandbox;
    bool is_https;
};

/* Checks the value of --ports-url, which may be NULL. */
MUST_CHECK bool port_origin_check_setting(const char *setting, struct error *error);

/* False if that Host is not an exposed port's. */
MUST_CHECK bool port_origin_read(const char *setting, struct slice host, struct port_origin *origin);

/* Appends the origin by which this exchange's client would reach the port. False, with nothing appended, if there is
 * none: the client is on another machine, or came by a socket's path, and there is no --ports-url. */
MUST_CHECK bool port_origin_write(const struct exchange *exchange, const char *sandbox_id, uint16_t port,
                                  struct buffer *out);
