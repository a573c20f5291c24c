/* Receipts, the approvals inside them, the answers of passkeys, and revocations. No search would find a signature, so
 * most parts sign what they are given. */
#include <sodium.h>

#include "authority/approval.h"
#include "authority/audit.h"
#include "authority/fido.h"
#include "authority/fido_call.h"
#include "authority/passkey_helper/answer.h"
#include "authority/webauthn.h"
#include "base/file.h"
#include "base/text.h"
#include "fuzzing.h"
#include "ledger/revocations.h"

#define ORIGIN "http://localhost:1"
#define SIGNED_STATEMENT "{\"predicateType\":\"" PREDICATE_TYPE "\",\"predicate\":{\"chain\":{\"sequence\":1}}}"

/* If it is not empty, it is what the helper answers: a frame's type and fields, where ASKED is the question's digest.
 */
static struct slice forged_answer;

/* The helper's code runs in this process. */
__typeof__(fido_call) __wrap_fido_call; /* NOLINT(bugprone-reserved-identifier) */
bool __wrap_fido_call(const struct buffer *question, struct buffer *storage, struct frame *answer,
                      struct error *error) /* NOLINT(bugprone-reserved-identifier) */
{
    static bool is_prepared;
    struct frame asked = {.rest = slice_after(buffer_slice(question), 4)};
    asked.type = (uint32_t)frame_take_integer(&asked, 4);
    if (forged_answer.length) {
        SCOPED_BUFFER struct buffer line = {0};
        buffer_append(&line, forged_answer);
        text_replace(&line, slice_of("ASKED"), slice_of(digest_of(asked.rest).hex));
        struct slice fields = buffer_slice(&line);
        uint32_t type = (uint32_t)number_in(slice_split(&fields, '\t'));
        put_fields(storage, fields);
        *answer = (struct frame){type, buffer_slice(storage)};
        return true;
    }
    CHECK(is_prepared || (is_prepared = answer_prepare(error)));
    answer_write(storage, asked);
    *answer = (struct frame){.rest = slice_after(buffer_slice(storage), 4)};
    answer->type = (uint32_t)frame_take_integer(answer, 4);
    return true;
}

/* One key stands for the supervisor, the approver and the passkey. */
static const uint8_t *secret_key(void)
{
    static uint8_t secret[SECRET_KEY_SIZE];
    uint8_t public[crypto_sign_PUBLICKEYBYTES];
    if (sodium_is_zero(secret, sizeof secret))
        CHECK(sodium_init() >= 0 && crypto_sign_seed_keypair(public, secret, (uint8_t[crypto_sign_SEEDBYTES]){1}) == 0);
    return secret;
}

static void sign(struct buffer *out, const char *type, struct slice payload)
{
    struct signature signature;
    CHECK(signature_make(secret_key(), type, payload, &signature));
    signature_write_envelope(out, type, payload, "key", slice_of(signature.hex));
}

/* As an authenticator answers. `flags` is its byte of them, and CHALLENGE in `client` stands for the payload's. */
static void sign_by_passkey(struct buffer *out, struct slice payload, uint8_t flags, struct slice client)
{
    SCOPED_CEREMONY struct ceremony ceremony = {0};
    SCOPED_BUFFER struct buffer text = {0};
    uint8_t message[37 + crypto_hash_sha256_BYTES] = {[32] = flags};
    uint8_t signature[crypto_sign_BYTES];
    signature_write_challenge(&ceremony.challenge, APPROVAL_TYPE, payload);
    base64url_encode(&text, buffer_slice(&ceremony.challenge));
    buffer_append(&ceremony.client_data, client);
    text_replace(&ceremony.client_data, slice_of("CHALLENGE"), buffer_slice(&text));
    crypto_hash_sha256(message, (const uint8_t *)"localhost", strlen("localhost"));
    crypto_hash_sha256(message + 37, (const uint8_t *)buffer_text(&ceremony.client_data), ceremony.client_data.length);
    crypto_sign_detached(signature, NULL, message, sizeof message, secret_key());
    buffer_append(&ceremony.authenticator_data, (struct slice){(char *)message, 37});
    buffer_append(&ceremony.signature, (struct slice){(char *)signature, sizeof signature});
    buffer_clear(&text);
    ceremony_write(&text, &ceremony, slice_of(ORIGIN));
    signature_write_passkey_envelope(out, APPROVAL_TYPE, payload, buffer_slice(&text));
}

static bool audit_text(struct audit *audit, struct slice text, struct error *error)
{
    SCOPED_JSON yyjson_doc *receipt = json_parse(text, "the receipt", error);
    audit->key = signature_public_key(secret_key());
    return receipt && audit_take(audit, yyjson_doc_get_root(receipt), error);
}

/* Only the one statement that the corpus has a signature of can be taken. */
static bool take_envelope(struct slice input)
{
    struct error error = {0};
    __attribute__((cleanup(audit_free))) struct audit audit = {0};
    if (!audit_text(&audit, input, &error))
        return refused(&error);
    CHECK(strcmp(audit_links(&audit)->digest.hex, digest_of(slice_of(SIGNED_STATEMENT)).hex) == 0);
    return true;
}

static void fill_in(struct buffer *text, const char *mark, struct slice value)
{
    text_replace(text, slice_of(mark), value);
}

/* An approval, and then a statement on each line. KEY, PREVIOUS and SIGNED in those are filled in. */
static bool take_statements(struct slice input)
{
    struct error error = {0};
    __attribute__((cleanup(audit_free))) struct audit audit = {0};
    SCOPED_BUFFER struct buffer approval = {0};
    struct digest previous = {0};
    sign(&approval, APPROVAL_TYPE, slice_split(&input, '\n'));
    for (int count = 0; input.length && count < 4; count++) {
        SCOPED_BUFFER struct buffer statement = {0};
        SCOPED_BUFFER struct buffer receipt = {0};
        buffer_append(&statement, slice_split(&input, '\n'));
        fill_in(&statement, "KEY", slice_of(signature_public_key(secret_key()).hex));
        fill_in(&statement, "PREVIOUS", slice_of(previous.hex));
        fill_in(&statement, "SIGNED", buffer_slice(&approval));
        previous = digest_of(buffer_slice(&statement));
        sign(&receipt, RECEIPT_TYPE, buffer_slice(&statement));
        if (!audit_text(&audit, buffer_slice(&receipt), &error))
            return refused(&error);
        CHECK(strcmp(audit_links(&audit)[count].digest.hex, previous.hex) == 0);
        CHECK(!audit_binds(&audit, "result", buffer_slice(&statement)));
    }
    if (!audit_chains(&audit, &error))
        return refused(&error);
    for (size_t i = 1; i < audit_count(&audit); i++) {
        const struct link *link = &audit_links(&audit)[i];
        CHECK(strcmp(link->chain, link[-1].chain) != 0 || link->sequence - link[-1].sequence <= 1);
    }
    return true;
}

/* A byte of flags, and the client data. */
static bool take_passkey(struct slice input)
{
    struct error error = {0};
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_BUFFER struct buffer key = {0};
    SCOPED_BUFFER struct buffer payload = {0};
    uint8_t flags = (uint8_t)number_in(slice_split(&input, '\n'));
    sign_by_passkey(&text, slice_of("{}"), flags, input);
    buffer_format(&key, "eddsa:%s", signature_public_key(secret_key()).hex);
    SCOPED_JSON yyjson_doc *envelope = must_parse(&text);
    if (!signature_open_passkey_envelope(yyjson_doc_get_root(envelope), APPROVAL_TYPE, buffer_slice(&key), &payload,
                                         &error))
        return refused(&error);
    SCOPED_JSON yyjson_doc *client = json_parse(input, "the client data", &error);
    yyjson_val *said = yyjson_doc_get_root(client);
    CHECK((flags & 5) == 5 && slice_is(buffer_slice(&payload), "{}"));
    CHECK(slice_is(json_member(said, "origin"), ORIGIN) && slice_is(json_member(said, "type"), "webauthn.get"));
    CHECK(has_text(input, "CHALLENGE") && !yyjson_is_true(yyjson_obj_get(said, "crossOrigin")));
    return true;
}

/* A browser's answer for a new passkey, whose key cannot then be made to have signed. */
static bool take_creation(struct slice input)
{
    struct error error = {0};
    SCOPED_JSON yyjson_doc *document = json_parse(input, "the answer", &error);
    SCOPED_CEREMONY struct ceremony ceremony = {0};
    SCOPED_BUFFER struct buffer key = {0};
    SCOPED_BUFFER struct buffer credential = {0};
    yyjson_val *answer = yyjson_doc_get_root(document);
    if (!ceremony_read(&ceremony, answer, &error) || !ceremony_check_creation(&ceremony, slice_of(ORIGIN), &error) ||
        !fido_read_key(json_word(yyjson_obj_get(answer, "publicKeyAlgorithm")),
                       buffer_slice(&ceremony.authenticator_data), &key, &credential, &error))
        return refused(&error);
    CHECK(is_passkey(buffer_slice(&key)) && credential.length);
    CHECK(!fido_verify(buffer_slice(&key), "localhost", buffer_slice(&ceremony.authenticator_data),
                       buffer_slice(&ceremony.client_data), buffer_slice(&ceremony.signature), &error));
    return true;
}

/* What a helper says of a new passkey. No key but the one in the browser's data is taken. */
static bool take_helper(struct slice input)
{
    static const char data[] = "01234567890123456789012345678901234567890123456789012\0\2id"
                               "a key of exactly thirty-two byte";
    struct error error = {0};
    SCOPED_BUFFER struct buffer key = {0};
    SCOPED_BUFFER struct buffer credential = {0};
    forged_answer = input.length ? input : slice_of("0");
    bool is_read = fido_read_key(slice_of("-8"), (struct slice){data, sizeof data - 1}, &key, &credential, &error);
    forged_answer = (struct slice){0};
    if (!is_read)
        return refused(&error);
    CHECK(slice_is(buffer_slice(&credential), "id") && slice_starts(buffer_slice(&key), "eddsa:61206b6579"));
    return true;
}

/* Whatever ledger.revoked holds, a revocation that it takes is found again, and so are those that it had. */
static bool take_revocations(struct slice input)
{
    struct error error = {0};
    __attribute__((cleanup(revocations_close))) struct revocations list = {.file = -1};
    SCOPED_BUFFER struct buffer before = {0};
    CHECK(revocations_open(&list, fuzz_folder(), &error) && ftruncate(list.file, 0) == 0);
    CHECK(file_write_all(list.file, input) && revocations_read(&list, &error));
    buffer_append(&before, buffer_slice(&list.ids));
    CHECK(slice_equals(buffer_slice(&before), slice_first(input, before.length)));
    if (!revocations_add(&list, "0123456789abcdef", true))
        return false;
    buffer_append_text(&before, "0123456789abcdef/");
    CHECK(revocations_read(&list, &error) && slice_equals(buffer_slice(&list.ids), buffer_slice(&before)));
    CHECK(revocations_cover(&list, slice_of("fedcba9876543210/0123456789abcdef/")));
    revocations_clear(&list);
    CHECK(revocations_read(&list, &error) && !list.ids.length);
    return true;
}

const struct part parts[] = {
    {"helper", take_helper},
    {"envelope", take_envelope},
    {"passkey", take_passkey},
    {"creation", take_creation},
    {"statements", take_statements},
    {"revocations", take_revocations},
    {0},
};
