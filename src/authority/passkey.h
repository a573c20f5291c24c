/* The operator's passkeys. Each is enrolled for one origin, with its port, and signs in and approves only there. */
#pragma once

#include "authority/webauthn.h"
#include "ledger/ledger.h"

#define PASSKEY_ID_LENGTH 16

/* What a browser's passkey has answered, and where. The slices are the caller's. */
struct assertion {
    struct slice credential; /* its id, in base64url */
    struct slice origin;
    struct ceremony ceremony;
};

/* Reads a credential, as its toJSON() gives it. Free the ceremony either way. */
MUST_CHECK bool assertion_read(struct assertion *assertion, yyjson_val *credential, struct slice origin,
                               struct error *error);
void assertion_free(struct assertion *assertion);

/* An approver or a passkey's key, as the ledger and receipts have it: whether it is the latter. */
static inline bool is_passkey(struct slice key)
{
    return slice_has(key, ':');
}

/* Inside a transaction that writes: enrols the key of a new passkey, whose challenge the caller has checked, and
 * appends that key. */
MUST_CHECK bool passkey_enrol(struct ledger *ledger, const struct assertion *creation, struct slice algorithm,
                              struct slice name, struct buffer *key, struct error *error);

/* Inside a transaction that writes: `denied` unless an enrolled passkey has just signed `challenge`. Sets the
 * empty `key` to its key. */
MUST_CHECK bool passkey_verify(struct ledger *ledger, const struct assertion *assertion, struct slice challenge,
                               struct buffer *key, struct error *error);

/* Its first and last steps, each inside a transaction, for a caller that checks the signature outside any. */
MUST_CHECK bool passkey_find_key(struct ledger *ledger, const struct assertion *assertion, struct buffer *key,
                                 struct error *error);
MUST_CHECK bool passkey_count_use(struct ledger *ledger, const struct assertion *assertion, struct slice key,
                                  struct error *error);

/* Inside a transaction. */
bool passkey_is_enrolled(struct ledger *ledger, struct slice key, struct slice origin);

/* Appends the origin's passkeys as a list of WebAuthn's descriptors, unless `out` is NULL, and counts them. */
MUST_CHECK bool passkey_list(struct ledger *ledger, struct slice origin, struct buffer *out, size_t *count,
                             struct error *error);

/* Retires the one whose id starts so, with its sessions and unused approvals. `id` has room for PASSKEY_ID_LENGTH and
 * a NUL. */
MUST_CHECK bool passkey_remove(struct ledger *ledger, const char *start, char *id, struct error *error);
