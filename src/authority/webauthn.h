/* What a browser sends back from a passkey, and the checks of it that need no ledger. Each needs a person who was
 * present, and whom the authenticator has verified. */
#pragma once

#include "model/json.h"

#define MAX_ORIGIN_SIZE 288

/* A zeroed struct is empty. */
struct ceremony {
    struct buffer client_data;
    struct buffer authenticator_data;
    struct buffer signature; /* empty for a new passkey */
    struct buffer challenge;
    yyjson_doc *client;
};

#define SCOPED_CEREMONY __attribute__((cleanup(ceremony_free)))

/* From a credential's `response`, as its toJSON() gives it. Free the ceremony either way. */
MUST_CHECK bool ceremony_read(struct ceremony *ceremony, yyjson_val *response, struct error *error);
void ceremony_free(struct ceremony *ceremony);

/* Appends what ceremony_read() takes, with the origin. */
void ceremony_write(struct buffer *out, const struct ceremony *ceremony, struct slice origin);

/* Each is `denied` for any fault. The first does not look at the challenge. */
MUST_CHECK bool ceremony_check_creation(const struct ceremony *ceremony, struct slice origin, struct error *error);
MUST_CHECK bool ceremony_check_assertion(const struct ceremony *ceremony, struct slice origin, struct slice challenge,
                                         struct slice key, struct error *error);

/* Of one that has been checked: how many signatures the passkey has made, or 0 if it does not count them. */
uint32_t ceremony_counter(const struct ceremony *ceremony);

/* The host of an origin, which is what a passkey belongs to. */
struct slice webauthn_domain(struct slice origin);

/* Writes a member of the object that `out` ends in, as base64url. */
void webauthn_put_bytes(struct buffer *out, const char *key, struct slice bytes);
