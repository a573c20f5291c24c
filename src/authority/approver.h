/* The key of the person who approves. Its secret half is sealed under a passphrase, with Argon2id and
 * XSalsa20-Poly1305, and only the public half is in the ledger. */
#pragma once

#include "authority/signature.h"
#include "ledger/ledger.h"

/* Makes a key, and appends it sealed, as one line of JSON. */
MUST_CHECK bool approver_make(struct slice passphrase, struct buffer *sealed, struct public_key *public_key,
                              struct error *error);

/* `secret_key` has room for SECRET_KEY_SIZE bytes, which the caller wipes. A wrong passphrase is `unauthorized`. */
MUST_CHECK bool approver_unlock(struct slice sealed, struct slice passphrase, uint8_t *secret_key, struct error *error);

/* Sets the enrolled key, which is empty if there is none. */
MUST_CHECK bool approver_find(struct ledger *ledger, struct public_key *public_key, struct error *error);

/* Retires any other key, whose approvals can then no longer be used. */
MUST_CHECK bool approver_enrol(struct ledger *ledger, const struct public_key *public_key, struct error *error);
