#include "authority/approver.h"

#include <sodium.h>
#include <stdio.h>

/* Version 1 of the sealed key fixes these. */
#define PASSES 3
#define MEMORY (256 * MEGABYTE)

struct sealed {
    uint8_t salt[crypto_pwhash_SALTBYTES];
    uint8_t nonce[crypto_secretbox_NONCEBYTES];
    uint8_t box[crypto_secretbox_MACBYTES + crypto_sign_SEEDBYTES];
};

/* Wiped on the way out of scope. */
struct secrets {
    uint8_t box_key[crypto_secretbox_KEYBYTES];
    uint8_t seed[crypto_sign_SEEDBYTES];
    uint8_t secret_key[SECRET_KEY_SIZE];
};

static void wipe(struct secrets *secrets)
{
    sodium_memzero(secrets, sizeof *secrets);
}

static bool derive(struct secrets *secrets, struct slice passphrase, const struct sealed *sealed, struct error *error)
{
    return (sodium_init() >= 0 &&
            crypto_pwhash(secrets->box_key, sizeof secrets->box_key, passphrase.data, passphrase.length, sealed->salt,
                          PASSES, MEMORY, crypto_pwhash_ALG_ARGON2ID13) == 0) ||
           fail(error, ERROR_UNAVAILABLE, "there is not the 256 MB of memory that a passphrase takes");
}

static void put_hex(struct buffer *out, const char *key, const uint8_t *bytes, size_t size)
{
    char hex[2 * sizeof(struct sealed)];
    json_put_text(out, key, slice_of(sodium_bin2hex(hex, sizeof hex, bytes, size)));
}

bool approver_make(struct slice passphrase, struct buffer *out, struct public_key *public_key, struct error *error)
{
    __attribute__((cleanup(wipe))) struct secrets secrets;
    struct sealed sealed;
    uint8_t public_bytes[crypto_sign_PUBLICKEYBYTES];
    randombytes_buf(&sealed, sizeof sealed);
    randombytes_buf(secrets.seed, sizeof secrets.seed);
    if (!derive(&secrets, passphrase, &sealed, error))
        return false;
    crypto_secretbox_easy(sealed.box, secrets.seed, sizeof secrets.seed, sealed.nonce, secrets.box_key);
    crypto_sign_seed_keypair(public_bytes, secrets.secret_key, secrets.seed);
    *public_key = signature_public_key(secrets.secret_key);
    buffer_format(out, "{\"version\":1,\"public\":\"%s\"", public_key->hex);
    put_hex(out, "salt", sealed.salt, sizeof sealed.salt);
    put_hex(out, "nonce", sealed.nonce, sizeof sealed.nonce);
    put_hex(out, "box", sealed.box, sizeof sealed.box);
    buffer_append_text(out, "}\n");
    return !out->failed || fail_no_memory(error);
}

bool approver_unlock(struct slice text, struct slice passphrase, uint8_t *secret_key, struct error *error)
{
    __attribute__((cleanup(wipe))) struct secrets secrets;
    struct sealed sealed;
    uint8_t public_bytes[crypto_sign_PUBLICKEYBYTES];
    SCOPED_JSON yyjson_doc *document = json_parse(text, "the key", error);
    yyjson_val *root = yyjson_doc_get_root(document);
    if (!slice_is(json_word(yyjson_obj_get(root, "version")), "1") ||
        !hex_decode(json_member(root, "salt"), sealed.salt, sizeof sealed.salt) ||
        !hex_decode(json_member(root, "nonce"), sealed.nonce, sizeof sealed.nonce) ||
        !hex_decode(json_member(root, "box"), sealed.box, sizeof sealed.box)) {
        fail(error, ERROR_INVALID_REQUEST, "that is not an approver's key that this version of Cloche can read");
        return with_hint(error, "name the file that cloche approve --init wrote");
    }
    if (!derive(&secrets, passphrase, &sealed, error))
        return false;
    if (crypto_secretbox_open_easy(secrets.seed, sealed.box, sizeof sealed.box, sealed.nonce, secrets.box_key) != 0)
        return fail(error, ERROR_UNAUTHORIZED, "the passphrase is wrong; nothing was approved");
    crypto_sign_seed_keypair(public_bytes, secret_key, secrets.seed);
    return true;
}

bool approver_find(struct ledger *ledger, struct public_key *public_key, struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_READ, error))
        return false;
    sqlite3_stmt *row = ledger_row(ledger, "SELECT public_key FROM approvers WHERE retired_at IS NULL", NULL);
    snprintf(public_key->hex, sizeof public_key->hex, "%s", row ? row_text(row, 0).data : "");
    return ledger_end(ledger, true, error);
}

bool approver_enrol(struct ledger *ledger, const struct public_key *public_key, struct error *error)
{
    if (!ledger_begin(ledger, LEDGER_DURABLE, error))
        return false;
    ledger_change(ledger, "UPDATE approvers SET retired_at = ? WHERE retired_at IS NULL", CELLS(NUMBER(ledger_now())));
    ledger_change(ledger, "INSERT INTO approvers VALUES (?, ?, NULL)",
                  CELLS(TEXT(public_key->hex), NUMBER(ledger_now())));
    return ledger_end(ledger, true, error);
}
