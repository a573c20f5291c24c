/* How a connection's thread waits. Every wait also ends, with false, once the connection is cut or its client is gone.
 */
#pragma once

#include <poll.h>

#include "egress/session.h"

#define MOST_OTHERS 8

enum reading {
    READS_CLIENT = 1 << 0,
    READS_UPSTREAM = 1 << 1,
};

/* Until one of the two can be read, as `reading` asks, or can take what it has unsent. `upstream` may be NULL. */
MUST_CHECK bool connection_wait(struct connection *connection, struct transport *upstream, unsigned reading,
                                uint64_t deadline);

/* The same for other descriptors, whose `revents` it sets. */
MUST_CHECK bool connection_poll(struct connection *connection, struct pollfd *others, size_t count, uint64_t deadline);

/* Sends the client all that it has still to get. */
MUST_CHECK bool connection_flush(struct connection *connection);

/* Makes the handshake of the client's transport, or of another. After a failure, OpenSSL's errors are still queued. */
MUST_CHECK bool connection_shake_hands(struct connection *connection, struct transport *transport, uint64_t deadline);

/* Says that the guest has sent its last, and that this has been passed on. */
void connection_note_drained(struct connection *connection);
