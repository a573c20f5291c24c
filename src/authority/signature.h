/* Ed25519 signatures in DSSE envelopes. What is signed starts with the payload's type, so a signature made for one
 * purpose is good for no other. Keys and signatures are held as hex. */
#pragma once

#include "base/digest.h"
#include "model/json.h"

#define SECRET_KEY_SIZE 64

struct public_key {
    char hex[65];
};

struct signature {
    char hex[129];
};

struct public_key signature_public_key(const uint8_t *secret_key);

/* The SHA-256 of the key's bytes. Empty if it is not a key. */
struct digest signature_key_id(struct slice public_key);

/* False without memory. */
MUST_CHECK bool signature_make(const uint8_t *secret_key, const char *type, struct slice payload,
                               struct signature *signature);
MUST_CHECK bool signature_holds(struct slice public_key, const char *type, struct slice payload,
                                struct slice signature);

void signature_write_envelope(struct buffer *out, const char *type, struct slice payload, const char *key_id,
                              struct slice signature);

/* Appends the payload of an envelope of that type, if that key has signed it. */
MUST_CHECK bool signature_open_envelope(yyjson_val *envelope, const char *type, struct slice public_key,
                                        struct buffer *payload);

/* In the form that securesystemslib reads. */
void signature_write_key(struct buffer *out, struct slice public_key);

/* Appends the 32 bytes that a passkey signs in place of the same message: its SHA-256. */
void signature_write_challenge(struct buffer *out, const char *type, struct slice payload);

/* `ceremony` is from ceremony_write(). It stands in place of the envelope's signatures. */
void signature_write_passkey_envelope(struct buffer *out, const char *type, struct slice payload,
                                      struct slice ceremony);

/* Appends the payload of such an envelope. It is `denied` unless that passkey has signed it. */
MUST_CHECK bool signature_open_passkey_envelope(yyjson_val *envelope, const char *type, struct slice key,
                                                struct buffer *payload, struct error *error);
MUST_CHECK bool signature_check_passkey(yyjson_val *ceremony, const char *type, struct slice key, struct slice payload,
                                        struct error *error);
