#include "authority/webauthn.h"

#include <sodium.h>
#include <stdio.h>

#include "authority/fido.h"
#include "base/text.h"

/* The authenticator data starts with the domain's SHA-256, the flags and the counter. */
#define FLAGS_AT 32
#define COUNTER_AT 33
#define LEAST_DATA_SIZE 37

#define USER_PRESENT 0x01U
#define USER_VERIFIED 0x04U

bool ceremony_read(struct ceremony *ceremony, yyjson_val *response, struct error *error)
{
    if (base64url_decode(&ceremony->client_data, json_member(response, "clientDataJSON")) &&
        base64url_decode(&ceremony->authenticator_data, json_member(response, "authenticatorData")) &&
        base64url_decode(&ceremony->signature, json_member(response, "signature")) &&
        ceremony->authenticator_data.length >= LEAST_DATA_SIZE &&
        (ceremony->client = json_parse(buffer_slice(&ceremony->client_data), "the client data", error)) &&
        base64url_decode(&ceremony->challenge,
                         json_text(json_sole_member(yyjson_doc_get_root(ceremony->client), "challenge"))))
        return true;
    fail(error, ERROR_INVALID_REQUEST, "that is not a passkey's answer");
    return with_hint(error, "it has clientDataJSON and authenticatorData, in base64url");
}

void ceremony_free(struct ceremony *ceremony)
{
    buffer_free(&ceremony->client_data);
    buffer_free(&ceremony->authenticator_data);
    buffer_free(&ceremony->signature);
    buffer_free(&ceremony->challenge);
    json_free(&ceremony->client);
}

void webauthn_put_bytes(struct buffer *out, const char *key, struct slice bytes)
{
    json_next(out, key);
    buffer_append_byte(out, '"');
    base64url_encode(out, bytes);
    buffer_append_byte(out, '"');
}

void ceremony_write(struct buffer *out, const struct ceremony *ceremony, struct slice origin)
{
    buffer_append_byte(out, '{');
    json_put_text(out, "origin", origin);
    webauthn_put_bytes(out, "clientDataJSON", buffer_slice(&ceremony->client_data));
    webauthn_put_bytes(out, "authenticatorData", buffer_slice(&ceremony->authenticator_data));
    webauthn_put_bytes(out, "signature", buffer_slice(&ceremony->signature));
    buffer_append_byte(out, '}');
}

struct slice webauthn_domain(struct slice origin)
{
    struct slice authority = slice_after_last(origin, '/');
    return slice_split(&authority, ':');
}

static bool check(const struct ceremony *ceremony, const char *type, struct slice origin, struct error *error)
{
    yyjson_val *client = yyjson_doc_get_root(ceremony->client);
    const uint8_t *data = (const uint8_t *)ceremony->authenticator_data.data;
    struct slice domain = webauthn_domain(origin);
    uint8_t hash[crypto_hash_sha256_BYTES];
    crypto_hash_sha256(hash, (const uint8_t *)domain.data, domain.length);
    if (!slice_is(json_text(json_sole_member(client, "type")), type))
        return fail(error, ERROR_DENIED, "the passkey's answer is not of the type %s", type);
    if (!domain.length || !slice_equals(json_text(json_sole_member(client, "origin")), origin))
        return fail(error, ERROR_DENIED, "the passkey answered a page from %.*s, not from %.*s",
                    SHOWN(json_member(client, "origin")), SHOWN(origin));
    if (yyjson_obj_get(client, "topOrigin") ||
        (yyjson_obj_get(client, "crossOrigin") && !yyjson_is_false(json_sole_member(client, "crossOrigin"))))
        return fail(error, ERROR_DENIED, "the passkey answered a frame inside another site's page");
    if (memcmp(data, hash, sizeof hash) != 0)
        return fail(error, ERROR_DENIED, "the passkey belongs to another domain than %.*s", SHOWN(domain));
    if (!(data[FLAGS_AT] & USER_PRESENT))
        return fail(error, ERROR_DENIED, "the passkey does not say that a person was present");
    if (data[FLAGS_AT] & USER_VERIFIED)
        return true;
    fail(error, ERROR_DENIED, "the passkey did not verify the person");
    return with_hint(error, "use one that asks for a PIN, a fingerprint or a face");
}

bool ceremony_check_creation(const struct ceremony *ceremony, struct slice origin, struct error *error)
{
    return check(ceremony, "webauthn.create", origin, error);
}

bool ceremony_check_assertion(const struct ceremony *ceremony, struct slice origin, struct slice challenge,
                              struct slice key, struct error *error)
{
    char domain[MAX_ORIGIN_SIZE];
    snprintf(domain, sizeof domain, "%.*s", (int)webauthn_domain(origin).length, webauthn_domain(origin).data);
    return check(ceremony, "webauthn.get", origin, error) &&
           ((challenge.length && slice_equals(buffer_slice(&ceremony->challenge), challenge)) ||
            fail(error, ERROR_DENIED, "the passkey signed something else")) &&
           fido_verify(key, domain, buffer_slice(&ceremony->authenticator_data), buffer_slice(&ceremony->client_data),
                       buffer_slice(&ceremony->signature), error);
}

uint32_t ceremony_counter(const struct ceremony *ceremony)
{
    uint32_t counter = 0;
    for (size_t i = COUNTER_AT; i < LEAST_DATA_SIZE; i++)
        counter = counter << 8 | (uint8_t)ceremony->authenticator_data.data[i];
    return counter;
}
