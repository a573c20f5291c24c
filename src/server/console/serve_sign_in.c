/* The routes that begin and end a session, and enrol a passkey. */
#include <inttypes.h>

#include "authority/fido.h"
#include "server/console/routes.h"

#define TO_SIGN_IN "sign in"
#define TO_ENROL "enrol"

static struct ledger *ledger_of(const struct exchange *exchange)
{
    return exchange->server->supervisor->ledger;
}

/* It only chooses among the passkeys: each is held to the origin that it was enrolled for. */
static struct slice origin_of(const struct exchange *exchange)
{
    struct slice origin = incoming_header(&exchange->peer->message, "Origin");
    return origin.data ? origin : slice_of("");
}

static bool answer_session(struct exchange *exchange, const struct sign_in *session, struct error *error)
{
    SCOPED_BUFFER struct buffer json = {0};
    size_t count = 0;
    if (!passkey_list(ledger_of(exchange), slice_of(session->origin), NULL, &count, error))
        return false;
    buffer_format(&json, "{\"may_enrol\":%s,\"passkeys\":%zu,\"expires_at\":", session->may_enrol ? "true" : "false",
                  count);
    ledger_write_time(&json, session->expires_at);
    if (session->secret[0])
        json_put_text(&json, "session", slice_of(session->secret));
    buffer_append_byte(&json, '}');
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool console_link(struct exchange *exchange, struct error *error)
{
    struct sign_in session;
    SCOPED_JSON yyjson_doc *body = console_read_body(exchange, error);
    return body &&
           sign_in_by_link(ledger_of(exchange), json_member(yyjson_doc_get_root(body), "secret"), &session, error) &&
           answer_session(exchange, &session, error);
}

static void begin_options(struct buffer *out, const struct buffer *challenge)
{
    json_next(out, "options");
    buffer_format(out, "{\"timeout\":%" PRIu64, CHALLENGE_LIFETIME / MILLISECOND);
    webauthn_put_bytes(out, "challenge", buffer_slice(challenge));
    out->failed |= challenge->failed;
}

bool console_put_request_options(const struct exchange *exchange, struct slice origin, const struct buffer *challenge,
                                 struct buffer *out, struct error *error)
{
    size_t count = 0;
    begin_options(out, challenge);
    json_put_text(out, "rpId", webauthn_domain(origin));
    buffer_append_text(out, ",\"userVerification\":\"required\",\"allowCredentials\":");
    if (!passkey_list(ledger_of(exchange), origin, out, &count, error))
        return false;
    buffer_append_byte(out, '}');
    if (count)
        return true;
    fail(error, ERROR_NOT_FOUND, "no passkey is enrolled for %.*s",
         SHOWN(origin.length ? origin : slice_of("a request with no Origin")));
    return with_hint(error, "the supervisor's user gets a link that enrols one from cloche console");
}

bool console_challenge(struct exchange *exchange, struct error *error)
{
    SCOPED_BUFFER struct buffer challenge = {0};
    SCOPED_BUFFER struct buffer json = {0};
    console_make_challenge(&exchange->server->console, TO_SIGN_IN, origin_of(exchange), &challenge);
    buffer_append_byte(&json, '{');
    if (!console_put_request_options(exchange, origin_of(exchange), &challenge, &json, error))
        return false;
    buffer_append_byte(&json, '}');
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool console_passkey(struct exchange *exchange, struct error *error)
{
    __attribute__((cleanup(assertion_free))) struct assertion assertion = {0};
    struct sign_in session;
    SCOPED_JSON yyjson_doc *body = console_read_body(exchange, error);
    return body &&
           assertion_read(&assertion, yyjson_obj_get(yyjson_doc_get_root(body), "credential"), origin_of(exchange),
                          error) &&
           console_check_challenge(&exchange->server->console, TO_SIGN_IN, assertion.origin,
                                   buffer_slice(&assertion.ceremony.challenge), error) &&
           sign_in_by_passkey(ledger_of(exchange), &assertion, &session, error) &&
           answer_session(exchange, &session, error);
}

bool console_session(struct exchange *exchange, struct error *error)
{
    return answer_session(exchange, exchange->sign_in, error);
}

bool console_sign_out(struct exchange *exchange, struct error *error)
{
    uint64_t count = 0;
    return sign_in_end(ledger_of(exchange), exchange->sign_in, &count, error) &&
           exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, slice_of(""));
}

/* Servers on one domain share an authenticator's place for it, so each supervisor and origin is a user of its own. */
static void put_user(struct buffer *out, const struct ledger *ledger, const char *origin)
{
    SCOPED_BUFFER struct buffer name = {0};
    buffer_format(&name, "operator of %.8s at %s", ledger->key_id, origin);
    buffer_append_text(out, ",\"user\":{");
    webauthn_put_bytes(out, "id", slice_first(slice_of(digest_of(buffer_slice(&name)).hex), 32));
    json_put_text(out, "name", buffer_slice(&name));
    json_put_text(out, "displayName", buffer_slice(&name));
    buffer_append_byte(out, '}');
    out->failed |= name.failed;
}

bool console_enrol_challenge(struct exchange *exchange, struct error *error)
{
    const struct sign_in *session = exchange->sign_in;
    SCOPED_BUFFER struct buffer challenge = {0};
    SCOPED_BUFFER struct buffer json = {0};
    size_t count = 0;
    if (!session->may_enrol)
        return sign_in_fail_to_enrol(error);
    if (origin_of(exchange).length && !slice_is(origin_of(exchange), session->origin)) {
        fail(error, ERROR_DENIED, "the link was made for %s, and this page is from %.*s", session->origin,
             SHOWN(origin_of(exchange)));
        return with_hint(error, "name the address that the browser uses with cloche console --url");
    }
    console_make_challenge(&exchange->server->console, TO_ENROL, slice_of(session->hash.hex), &challenge);
    buffer_append_byte(&json, '{');
    begin_options(&json, &challenge);
    put_user(&json, ledger_of(exchange), session->origin);
    buffer_append_text(&json, ",\"rp\":{\"name\":\"Cloche\"");
    json_put_text(&json, "id", webauthn_domain(slice_of(session->origin)));
    buffer_append_text(&json, "},\"attestation\":\"none\",\"authenticatorSelection\":{\"residentKey\":\"preferred\","
                              "\"userVerification\":\"required\"},\"pubKeyCredParams\":");
    fido_write_algorithms(&json);
    json_next(&json, "excludeCredentials");
    if (!passkey_list(ledger_of(exchange), slice_of(session->origin), &json, &count, error))
        return false;
    buffer_append_text(&json, "}}");
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

bool console_enrol(struct exchange *exchange, struct error *error)
{
    const struct sign_in *session = exchange->sign_in;
    __attribute__((cleanup(assertion_free))) struct assertion creation = {0};
    SCOPED_BUFFER struct buffer key = {0};
    SCOPED_BUFFER struct buffer json = {0};
    if (!session->may_enrol)
        return sign_in_fail_to_enrol(error);
    SCOPED_JSON yyjson_doc *body = console_read_body(exchange, error);
    yyjson_val *credential = yyjson_obj_get(yyjson_doc_get_root(body), "credential");
    struct slice algorithm = json_word(yyjson_obj_get(yyjson_obj_get(credential, "response"), "publicKeyAlgorithm"));
    if (!body || !assertion_read(&creation, credential, slice_of(session->origin), error) ||
        !console_check_challenge(&exchange->server->console, TO_ENROL, slice_of(session->hash.hex),
                                 buffer_slice(&creation.ceremony.challenge), error) ||
        !sign_in_enrol(ledger_of(exchange), session, &creation, algorithm,
                       json_member(yyjson_doc_get_root(body), "name"), &key, error))
        return false;
    buffer_format(&json, "{\"id\":\"%.*s\"}", PASSKEY_ID_LENGTH, digest_of(buffer_slice(&key)).hex);
    return exchange_answer_json(exchange, HTTP_STATUS_CREATED, &json);
}
