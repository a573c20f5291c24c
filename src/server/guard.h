/* What keeps a web page from using a browser to reach the server. */
#pragma once

#include "server/exchange.h"

/* Refuses a Host that is not this server's, and an Origin that is not its own. */
MUST_CHECK bool guard_check(const struct exchange *exchange, struct error *error);

/* The same without the Origin, for a file that is no secret. */
MUST_CHECK bool guard_check_host(const struct exchange *exchange, struct error *error);
