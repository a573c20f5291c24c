#include "authority/fido.h"

#include <dlfcn.h>
#include <fido.h>
#include <fido/eddsa.h>
#include <fido/es256.h>
#include <fido/rs256.h>
#include <pthread.h>

#include "base/digest.h"
#include "model/json.h"

#define MAX_KEY_SIZE 512
#define BYTES(slice) (const unsigned char *)(slice).data, (slice).length

/* clang-format off */
#define FUNCTIONS(X) \
    X(fido_init) X(fido_cred_new) X(fido_cred_free) X(fido_cred_set_type) X(fido_cred_set_authdata_raw) \
    X(fido_cred_pubkey_ptr) X(fido_cred_pubkey_len) X(fido_cred_id_ptr) X(fido_cred_id_len) \
    X(fido_assert_new) X(fido_assert_free) X(fido_assert_set_count) X(fido_assert_set_rp) \
    X(fido_assert_set_clientdata) X(fido_assert_set_authdata_raw) X(fido_assert_set_sig) X(fido_assert_verify) \
    X(es256_pk_new) X(es256_pk_from_ptr) X(es256_pk_free) X(eddsa_pk_new) X(eddsa_pk_from_ptr) X(eddsa_pk_free) \
    X(rs256_pk_new) X(rs256_pk_from_ptr) X(rs256_pk_free)
/* clang-format on */

/* The process's and not a runtime's, as with libcurl. */
static struct {
#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
    FUNCTIONS(DECLARE)
} fido;
static bool is_loaded;

static void load_once(void)
{
    void *library = dlopen("libfido2.so.1", RTLD_NOW | RTLD_LOCAL);
    is_loaded = library;
#define FIND(name) is_loaded = is_loaded && (fido.name = (__typeof__(fido.name))dlsym(library, #name));
    FUNCTIONS(FIND)
    if (is_loaded)
        fido.fido_init(0);
}

static bool load(struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    if (is_loaded)
        return true;
    fail(error, ERROR_UNAVAILABLE, "passkeys need libfido2 1.8 or later, which is not installed");
    return with_hint(error, "install it with apt-get install libfido2-1, and start Cloche again");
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
    const char *digits;
    int number;
    bool (*verify)(const fido_assert_t *assertion, struct slice bytes);
} algorithms[] = {
    {"es256", "-7", COSE_ES256, verify_es256},
    {"eddsa", "-8", COSE_EDDSA, verify_eddsa},
    {"rs256", "-257", COSE_RS256, verify_rs256},
};

/* By its name or its number. */
static const struct algorithm *find_algorithm(struct slice word)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        if (slice_is(word, algorithms[i].name) || slice_is(word, algorithms[i].digits))
            return &algorithms[i];
    return NULL;
}

void fido_write_algorithms(struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(algorithms); i++)
        buffer_format(out, "%c{\"type\":\"public-key\",\"alg\":%d}", i ? ',' : '[', algorithms[i].number);
    buffer_append_byte(out, ']');
}

bool fido_read_key(struct slice algorithm, struct slice authenticator_data, struct buffer *key,
                   struct buffer *credential, struct error *error)
{
    const struct algorithm *found = find_algorithm(algorithm);
    if (!load(error))
        return false;
    fido_cred_t *made = fido.fido_cred_new();
    bool is_read = found && made && fido.fido_cred_set_type(made, found->number) == FIDO_OK &&
                   fido.fido_cred_set_authdata_raw(made, BYTES(authenticator_data)) == FIDO_OK &&
                   fido.fido_cred_id_len(made) && fido.fido_cred_pubkey_len(made);
    if (is_read) {
        buffer_format(key, "%s:", found->name);
        for (size_t i = 0; i < fido.fido_cred_pubkey_len(made); i++)
            buffer_format(key, "%02x", fido.fido_cred_pubkey_ptr(made)[i]);
        buffer_append(credential,
                      (struct slice){(const char *)fido.fido_cred_id_ptr(made), fido.fido_cred_id_len(made)});
    }
    fido.fido_cred_free(&made);
    if (!is_read)
        return fail(error, ERROR_INVALID_REQUEST, "the passkey has no key for ES256, Ed25519, or RS256 of 2048 bits");
    return !(key->failed || credential->failed) || fail_no_memory(error);
}

bool fido_verify(struct slice key, const char *domain, struct slice authenticator_data, struct slice client_data,
                 struct slice signature, struct error *error)
{
    const struct algorithm *algorithm = find_algorithm(slice_split(&key, ':'));
    uint8_t bytes[MAX_KEY_SIZE];
    size_t size = smaller(key.length / 2, sizeof bytes);
    if (!algorithm || !hex_decode(key, bytes, size))
        return fail(error, ERROR_DENIED, "the passkey's key is of no kind that this version of Cloche knows");
    if (!load(error))
        return false;
    fido_assert_t *assertion = fido.fido_assert_new();
    bool holds = assertion && fido.fido_assert_set_count(assertion, 1) == FIDO_OK &&
                 fido.fido_assert_set_rp(assertion, domain) == FIDO_OK &&
                 fido.fido_assert_set_clientdata(assertion, BYTES(client_data)) == FIDO_OK &&
                 fido.fido_assert_set_authdata_raw(assertion, 0, BYTES(authenticator_data)) == FIDO_OK &&
                 fido.fido_assert_set_sig(assertion, 0, BYTES(signature)) == FIDO_OK &&
                 algorithm->verify(assertion, (struct slice){(const char *)bytes, size});
    fido.fido_assert_free(&assertion);
    return holds || fail(error, ERROR_DENIED, "the passkey's signature does not hold");
}
