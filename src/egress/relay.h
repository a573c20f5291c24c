/* Carries bytes both ways, and counts them: for a tcp:// entry, and after a WebSocket's handshake. */
#pragma once

#include "egress/upstream.h"

/* `early` is what has been read from the client already. False, with the error, unless both sides ended in order. */
MUST_CHECK bool relay_run(struct connection *connection, struct upstream *upstream, struct buffer *early,
                          struct error *error);
