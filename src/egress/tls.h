/* TLS towards a real host, whose certificate is always checked. */
#pragma once

#include "egress/session.h"

/* Before confinement: reads OpenSSL's settings, and opens the system's certificate authorities. */
MUST_CHECK bool tls_set_up(struct error *error);

/* What both sides' contexts have. NULL without memory. */
MUST_CHECK SSL_CTX *tls_make_context(const SSL_METHOD *method);

/* The error says only why. */
MUST_CHECK bool tls_connect(struct connection *connection, struct transport *transport, const char *host,
                            uint64_t deadline, struct error *error);

/* Appends the authorities that real hosts are checked against, in PEM. */
void tls_read_roots(const struct session *session, struct buffer *out);

/* The reason for OpenSSL's last error. It empties the queue. */
const char *tls_take_reason(void);
