/* One end of a connection, with or without TLS. Nothing here blocks. */
#pragma once

#include <openssl/ssl.h>

#include "base/buffer.h"

/* Nothing more is read for a transport while this much waits to be sent on it. */
#define TRANSPORT_WINDOW (128 * KILOBYTE)

/* Set the socket, and zero the rest. With TLS it must not move. */
struct transport {
    int socket;
    SSL *tls;
    struct buffer out; /* as it goes on the wire */
    size_t sent;
    size_t provoked;  /* bytes that TLS has written of itself, in answer to what was read */
    bool is_readable; /* poll() has said so, and no read has come short since */
    bool has_more;    /* TLS may hold bytes that poll() cannot see */
    bool has_ended;   /* nothing more will be read */
    bool was_broken;  /* and that was no orderly end */
    bool cannot_send;
};

/* The handshake is still to be made. Set which side this is on `tls`. */
MUST_CHECK bool transport_start_tls(struct transport *transport, SSL_CTX *context);

/* Appends what has come, up to about a window's worth. */
void transport_read(struct transport *transport, struct buffer *into);

/* The first queues bytes, and the second sends what the socket takes. */
void transport_write(struct transport *transport, struct slice bytes);
void transport_push(struct transport *transport);

/* Says that nothing more will be written. True once that has been sent, after all the rest. */
bool transport_finish(struct transport *transport);

/* Closes the socket too. */
void transport_free(struct transport *transport);

static inline size_t transport_unsent(const struct transport *transport)
{
    return transport->out.length - transport->sent;
}

static inline bool transport_has_room(const struct transport *transport)
{
    return transport_unsent(transport) < TRANSPORT_WINDOW;
}

static inline bool transport_has_input(const struct transport *transport)
{
    return !transport->has_ended && (transport->is_readable || transport->has_more);
}
