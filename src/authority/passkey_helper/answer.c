#include "authority/passkey_helper/answer.h"

#include <dlfcn.h>
#include <fido.h>
#include <fido/eddsa.h>
#include <fido/es256.h>
#include <fido/rs256.h>
#include <openssl/crypto.h>

#include "base/digest.h"

#define BYTES(slice) (const unsigned char *)(slice).data, (slice).length

/* clang-format off */
#define FUNCTIONS(X) \
    X(fido_init) X(fido_cred_new) X(fido_cred_free) X(fido_cred_set_type) X(fido_cred_set_authdata_raw) \
    X(fido_cred_pubkey_ptr) X(fido_cred_pubkey_len) X(fido_cred_id_len) \
    X(fido_assert_new) X(fido_assert_free) X(fido_assert_set_count) X(fido_assert_set_rp) \
    X(fido_assert_set_clientdata) X(fido_assert_set_authdata_raw) X(fido_assert_set_sig) X(fido_assert_verify) \
    X(es256_pk_new) X(es256_pk_from_ptr) X(es256_pk_free) X(eddsa_pk_new) X(eddsa_pk_from_ptr) X(eddsa_pk_free) \
    X(rs256_pk_new) X(rs256_pk_from_ptr) X(rs256_pk_free)
/* clang-format on */

/* It is not linked, so that a machine without it is told what to install. */
static struct {
#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    FUNCTIONS(DECLARE)
} fido;

bool answer_prepare(struct error *error)
{
    void *library = dlopen("libfido2.so.1", RTLD_NOW | RTLD_LOCAL);
    bool is_loaded = library;
#define FIND(name) is_loaded = is_loaded && (fido.name = (__typeof__(fido.name))dlsym(library, #name));
    FUNCTIONS(FIND)
    if (!is_loaded) {
        fail(error, ERROR_UNAVAILABLE, "passkeys need libfido2 1.8 or later, which is not installed");
        return with_hint(error, "install it with apt-get install libfido2-1");
    }
    fido.fido_init(0);
    /* OpenSSL would read the system's configuration at its first use, which is too late. */
    __auto_type init_crypto = (__typeof__(OPENSSL_init_crypto) *)dlsym(library, "OPENSSL_init_crypto");
    if (init_crypto)
        init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
    return true;
}

/* libfido2 has a type, and three functions, for each algorithm's keys. */
#define VERIFIER(name, number)                                                                                         \
    static bool verify_##name(const fido_assert_t *assertion, struct slice bytes)                                      \
    {                                                                                                                  \
        name##_pk_t *key = fido.name##_pk_new();                                                                       \
        bool holds = key && fido.name##_pk_from_ptr(key, BYTES(bytes)) == FIDO_OK &&                                   \
                     fido.fido_assert_verify(assertion, 0, number, key) == FIDO_OK;                                    \
        fido.name##_pk_free(&key);                                                                                     \
        return holds;                                                                                                  \
    }
VERIFIER(es256, COSE_ES256)
VERIFIER(eddsa, COSE_EDDSA)
VERIFIER(rs256, COSE_RS256)

static const struct algorithm {
    const char *name;
    int number;
    bool (*verify)(const fido_assert_t *assertion, struct slice bytes);
} algorithms[] = {
    {"es256", COSE_ES256, verify_es256},
    {"eddsa", COSE_EDDSA, verify_eddsa},
    {"rs256", COSE_RS256, verify_rs256},
};

static bool read_key(const struct algorithm *algorithm, struct slice authenticator_data, struct buffer *key)
{
    fido_cred_t *made = fido.fido_cred_new();
    bool is_read = made && fido.fido_cred_set_type(made, algorithm->number) == FIDO_OK &&
                   fido.fido_cred_set_authdata_raw(made, BYTES(authenticator_data)) == FIDO_OK &&
                   fido.fido_cred_id_len(made) && fido.fido_cred_pubkey_len(made);
    if (is_read)
        buffer_append(key,
                      (struct slice){(const char *)fido.fido_cred_pubkey_ptr(made), fido.fido_cred_pubkey_len(made)});
    fido.fido_cred_free(&made);
    return is_read;
}

static bool verify(const struct algorithm *algorithm, struct slice authenticator_data, struct frame *question)
{
    SCOPED_BUFFER struct buffer domain = {0};
    struct slice key = frame_take_bytes(question);
    buffer_append(&domain, frame_take_bytes(question));
    struct slice client_data = frame_take_bytes(question);
    struct slice signature = frame_take_bytes(question);
    fido_assert_t *assertion = fido.fido_assert_new();
    bool holds = assertion && frame_is_spent(question) && fido.fido_assert_set_count(assertion, 1) == FIDO_OK &&
                 fido.fido_assert_set_rp(assertion, buffer_text(&domain)) == FIDO_OK &&
                 fido.fido_assert_set_clientdata(assertion, BYTES(client_data)) == FIDO_OK &&
                 fido.fido_assert_set_authdata_raw(assertion, 0, BYTES(authenticator_data)) == FIDO_OK &&
                 fido.fido_assert_set_sig(assertion, 0, BYTES(signature)) == FIDO_OK &&
                 algorithm->verify(assertion, key);
    fido.fido_assert_free(&assertion);
    return holds;
}

void answer_write(struct buffer *out, struct frame question)
{
    SCOPED_BUFFER struct buffer key = {0};
    struct digest asked = digest_of(question.rest);
    struct slice name = frame_take_bytes(&question);
    struct slice authenticator_data = frame_take_bytes(&question);
    const struct algorithm *algorithm = NULL;
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        algorithm = slice_is(name, algorithms[i].name) ? &algorithms[i] : algorithm;
    bool is_yes = algorithm && (question.type == FRAME_PASSKEY_READ ? read_key(algorithm, authenticator_data, &key)
                                                                    : verify(algorithm, authenticator_data, &question));
    size_t mark = frame_begin(out, is_yes ? FRAME_PASSKEY_YES : FRAME_PASSKEY_NO);
    frame_put_bytes(out, slice_of(asked.hex));
    frame_put_bytes(out, buffer_slice(&key));
    frame_end(out, mark);
}
