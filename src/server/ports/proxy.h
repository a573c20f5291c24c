/* Passing one HTTP request to a guest's server, and its answer back. */
#pragma once

#include "server/exchange.h"
#include "supervisor/sandbox/ports.h"

/* Streams both bodies, and carries a WebSocket until it ends. Nothing that the client sends after this request reaches
 * the guest, and the connection is then closed. False only if no answer has been begun. */
MUST_CHECK bool proxy_request(struct exchange *exchange, struct port_connection *guest, struct error *error);
