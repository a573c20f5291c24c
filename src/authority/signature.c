#include "authority/signature.h"

#include <sodium.h>

#include "authority/webauthn.h"
#include "base/text.h"

struct public_key signature_public_key(const uint8_t *secret_key)
{
    struct public_key key;
    uint8_t bytes[crypto_sign_PUBLICKEYBYTES];
    crypto_sign_ed25519_sk_to_pk(bytes, secret_key);
    sodium_bin2hex(key.hex, sizeof key.hex, bytes, sizeof bytes);
    return key;
}

struct digest signature_key_id(struct slice public_key)
{
    uint8_t bytes[crypto_sign_PUBLICKEYBYTES];
    return hex_decode(public_key, bytes, sizeof bytes) ? digest_of((struct slice){(char *)bytes, sizeof bytes})
                                                       : (struct digest){0};
}

/* DSSE's pre-authentication encoding. */
static bool encode(struct buffer *out, const char *type, struct slice payload)
{
    buffer_format(out, "DSSEv1 %zu %s %zu ", strlen(type), type, payload.length);
    buffer_append(out, payload);
    return !out->failed;
}

bool signature_make(const uint8_t *secret_key, const char *type, struct slice payload, struct signature *signature)
{
    SCOPED_BUFFER struct buffer message = {0};
    uint8_t bytes[crypto_sign_BYTES];
    return encode(&message, type, payload) &&
           crypto_sign_detached(bytes, NULL, (uint8_t *)message.data, message.length, secret_key) == 0 &&
           sodium_bin2hex(signature->hex, sizeof signature->hex, bytes, sizeof bytes);
}

static bool verify(struct slice public_key, const char *type, struct slice payload, const uint8_t *signature)
{
    SCOPED_BUFFER struct buffer message = {0};
    uint8_t key[crypto_sign_PUBLICKEYBYTES];
    return sodium_init() >= 0 && hex_decode(public_key, key, sizeof key) && encode(&message, type, payload) &&
           crypto_sign_verify_detached(signature, (uint8_t *)message.data, message.length, key) == 0;
}

bool signature_holds(struct slice public_key, const char *type, struct slice payload, struct slice signature)
{
    uint8_t bytes[crypto_sign_BYTES];
    return hex_decode(signature, bytes, sizeof bytes) && verify(public_key, type, payload, bytes);
}

void signature_write_envelope(struct buffer *out, const char *type, struct slice payload, const char *key_id,
                              struct slice signature)
{
    uint8_t bytes[crypto_sign_BYTES];
    buffer_format(out, "{\"payloadType\":\"%s\",\"payload\":\"", type);
    base64_encode(out, payload);
    buffer_format(out, "\",\"signatures\":[{\"keyid\":\"%s\",\"sig\":\"", key_id);
    if (hex_decode(signature, bytes, sizeof bytes))
        base64_encode(out, (struct slice){(char *)bytes, sizeof bytes});
    buffer_append_text(out, "\"}]}");
}

bool signature_open_envelope(yyjson_val *envelope, const char *type, struct slice public_key, struct buffer *payload)
{
    if (!slice_is(json_text(json_sole_member(envelope, "payloadType")), type) ||
        !base64_decode(payload, json_text(json_sole_member(envelope, "payload"))))
        return false;
    yyjson_arr_iter entries = yyjson_arr_iter_with(json_sole_member(envelope, "signatures"));
    for (yyjson_val *entry = NULL; entries.idx < 8 && (entry = yyjson_arr_iter_next(&entries));) {
        SCOPED_BUFFER struct buffer bytes = {0};
        if (base64_decode(&bytes, json_member(entry, "sig")) && bytes.length == crypto_sign_BYTES &&
            verify(public_key, type, buffer_slice(payload), (uint8_t *)bytes.data))
            return true;
    }
    return false;
}

void signature_write_key(struct buffer *out, struct slice public_key)
{
    buffer_format(out, "{\"keyid\":\"%s\",\"keytype\":\"ed25519\",\"scheme\":\"ed25519\",\"keyval\":{",
                  signature_key_id(public_key).hex);
    json_put_text(out, "public", public_key);
    buffer_append_text(out, "}}");
}

void signature_write_challenge(struct buffer *out, const char *type, struct slice payload)
{
    SCOPED_BUFFER struct buffer message = {0};
    uint8_t hash[crypto_hash_sha256_BYTES];
    if (encode(&message, type, payload) && crypto_hash_sha256(hash, (uint8_t *)message.data, message.length) == 0)
        buffer_append(out, (struct slice){(char *)hash, sizeof hash});
    else
        out->failed = true;
}

void signature_write_passkey_envelope(struct buffer *out, const char *type, struct slice payload, struct slice ceremony)
{
    buffer_format(out, "{\"payloadType\":\"%s\",\"payload\":\"", type);
    base64_encode(out, payload);
    buffer_append_text(out, "\",\"webauthn\":");
    buffer_append(out, ceremony);
    buffer_append_byte(out, '}');
}

bool signature_check_passkey(yyjson_val *ceremony, const char *type, struct slice key, struct slice payload,
                             struct error *error)
{
    SCOPED_CEREMONY struct ceremony read = {0};
    SCOPED_BUFFER struct buffer challenge = {0};
    signature_write_challenge(&challenge, type, payload);
    return (ceremony_read(&read, ceremony, error) || fail(error, ERROR_DENIED, "it has no answer of a passkey's")) &&
           ceremony_check_assertion(&read, json_member(ceremony, "origin"), buffer_slice(&challenge), key, error);
}

bool signature_open_passkey_envelope(yyjson_val *envelope, const char *type, struct slice key, struct buffer *payload,
                                     struct error *error)
{
    if (!slice_is(json_text(json_sole_member(envelope, "payloadType")), type) ||
        !base64_decode(payload, json_text(json_sole_member(envelope, "payload"))))
        return fail(error, ERROR_DENIED, "it is not of the type %s", type);
    return signature_check_passkey(json_sole_member(envelope, "webauthn"), type, key, buffer_slice(payload), error);
}
