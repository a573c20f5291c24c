/* The certificate authority that one sandbox trusts, and the certificates that it signs for the hosts that the guest
 * connects to. Its key comes from the session's seed, so a helper that is started again has the same one. */
#pragma once

#include "egress/session.h"

/* Appends two fields: what the guest is to trust in PEM, and the same as a Java key store. The real authorities are for
 * a guest that has raw connections. */
MUST_CHECK bool authority_write_trust(struct session *session, bool with_roots, struct buffer *out);

/* The context for a guest's connections. Its callbacks are the caller's to set once, by `prepare`. NULL on failure. */
MUST_CHECK SSL_CTX *authority_context(struct session *session, void (*prepare)(SSL_CTX *context));

/* Has `tls` present a certificate for `host`. */
MUST_CHECK bool authority_vouch(struct session *session, SSL *tls, const char *host);

void authority_free(struct authority *authority);
