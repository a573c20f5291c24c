/* A passkey's public key and its signatures, by libfido2 in a confined helper. A key is held as text:
 * "es256:", "eddsa:" or "rs256:", and then its numbers as hex. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* By their COSE numbers, as a list of WebAuthn's, the most wanted first. */
void fido_write_algorithms(struct buffer *out);

/* Appends the key, and the credential's id, from the authenticator data of a new credential. `algorithm` is a COSE
 * number's digits. */
MUST_CHECK bool fido_read_key(struct slice algorithm, struct slice authenticator_data, struct buffer *key,
                              struct buffer *credential, struct error *error);

/* `denied` unless the key has signed both, for that domain. Here and above, a helper that fails is `unavailable`. */
MUST_CHECK bool fido_verify(struct slice key, const char *domain, struct slice authenticator_data,
                            struct slice client_data, struct slice signature, struct error *error);
