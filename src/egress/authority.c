#include "egress/authority.h"

#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdio.h>

#include "base/thread.h"
#include "egress/key_store.h"
#include "egress/tls.h"

#define DAY_IN_SECONDS (24L * 60 * 60)
/* Certificates are made afresh once they are a day old, so each has at least six days left when a guest gets it. */
#define LIFETIME_IN_SECONDS (7 * DAY_IN_SECONDS)
#define SKEW_IN_SECONDS (60L * 60)
#define MOST_KEPT 32

struct authority {
    EVP_PKEY *key;
    EVP_PKEY *host_key;
    X509 *certificate;
    time_t made_at;
    SSL_CTX *context;
    struct {
        char host[MAX_HOST_LENGTH + 1];
        X509 *certificate;
    } kept[MOST_KEPT];
    size_t signed_count;
};

/* A P-256 private key as SEC 1 encodes it, around the seed. Without its top bit, that is less than the group's order.
 */
static EVP_PKEY *derive_key(struct slice seed)
{
    static const uint8_t before[] = {0x30, 0x31, 0x02, 0x01, 0x01, 0x04, EGRESS_SEED_SIZE};
    static const uint8_t curve[] = {0xA0, 0x0A, 0x06, 0x08, 0x2A, 0x86, 0x48, 0xCE, 0x3D, 0x03, 0x01, 0x07};
    uint8_t encoded[sizeof before + EGRESS_SEED_SIZE + sizeof curve];
    memcpy(mempcpy(mempcpy(encoded, before, sizeof before), seed.data, EGRESS_SEED_SIZE), curve, sizeof curve);
    encoded[sizeof before] &= 0x7FU;
    EVP_PKEY *key = d2i_PrivateKey(EVP_PKEY_EC, NULL, &(const uint8_t *){encoded}, sizeof encoded);
    explicit_bzero(encoded, sizeof encoded);
    return key;
}

struct extension {
    int name;
    const char *value;
};

static bool extend(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX context;
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    bool is_added = true;
    for (; is_added && extensions->value; extensions++) {
        X509_EXTENSION *made = X509V3_EXT_nconf_nid(NULL, &context, extensions->name, extensions->value);
        is_added = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
    }
    return is_added;
}

/* `issuer` is NULL for the authority's own. */
static X509 *sign(const struct authority *authority, X509 *issuer, const char *name, const struct extension *extensions)
{
    uint64_t serial = 0;
    X509 *made = X509_new();
    if (made && RAND_bytes((uint8_t *)&serial, sizeof serial) == 1 && X509_set_version(made, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial >> 1U | 1U) &&
        X509_gmtime_adj(X509_getm_notBefore(made), -SKEW_IN_SECONDS) &&
        X509_gmtime_adj(X509_getm_notAfter(made), LIFETIME_IN_SECONDS) &&
        X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "O", MBSTRING_ASC, (const uint8_t *)name, -1, -1, 0) &&
        X509_set_issuer_name(made, X509_get_subject_name(issuer ? issuer : made)) &&
        X509_set_pubkey(made, issuer ? authority->host_key : authority->key) &&
        extend(made, issuer ? issuer : made, extensions) && X509_sign(made, authority->key, EVP_sha256()))
        return made;
    X509_free(made);
    return NULL;
}

static void forget_certificates(struct authority *authority)
{
    X509_free(authority->certificate);
    for (size_t i = 0; i < MOST_KEPT; i++)
        X509_free(authority->kept[i].certificate);
    authority->certificate = NULL;
    memset(authority->kept, 0, sizeof authority->kept);
}

void authority_free(struct authority *authority)
{
    if (!authority)
        return;
    forget_certificates(authority);
    EVP_PKEY_free(authority->key);
    EVP_PKEY_free(authority->host_key);
    SSL_CTX_free(authority->context);
    free(authority);
}

/* With the session's lock held. */
static struct authority *obtain(struct session *session)
{
    static const struct extension extensions[] = {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                                  {NID_key_usage, "critical,keyCertSign,cRLSign"},
                                                  {NID_subject_key_identifier, "hash"},
                                                  {NID_authority_key_identifier, "keyid:always"},
                                                  {0}};
    struct authority *authority = session->authority ? session->authority : calloc(1, sizeof *authority);
    if (!(session->authority = authority) || (!authority->key && !(authority->key = derive_key(session->seed))))
        return NULL;
    time_t now = time(NULL);
    if (!authority->certificate || labs(now - authority->made_at) >= DAY_IN_SECONDS) {
        forget_certificates(authority);
        authority->certificate = sign(authority, NULL, "Cloche sandbox authority", extensions);
        authority->made_at = now;
    }
    return authority->certificate ? authority : NULL;
}

static bool write_own(struct session *session, struct buffer *text)
{
    SCOPED_LOCK(&session->lock);
    const struct authority *authority = obtain(session);
    BIO *memory = BIO_new(BIO_s_mem());
    char *bytes = NULL;
    long length = authority && memory && PEM_write_bio_X509(memory, authority->certificate)
                      ? BIO_get_mem_data(memory, &bytes)
                      : 0;
    buffer_append(text, (struct slice){bytes, (size_t)length});
    BIO_free(memory);
    return length;
}

bool authority_write_trust(struct session *session, bool with_roots, struct buffer *out)
{
    SCOPED_BUFFER struct buffer text = {0};
    SCOPED_BUFFER struct buffer store = {0};
    if (!write_own(session, &text))
        return false;
    if (with_roots)
        tls_read_roots(session, &text);
    key_store_write(&store, buffer_slice(&text));
    frame_put_bytes(out, buffer_slice(&text));
    frame_put_bytes(out, buffer_slice(&store));
    return !text.failed && !store.failed;
}

SSL_CTX *authority_context(struct session *session, void (*prepare)(SSL_CTX *context))
{
    SCOPED_LOCK(&session->lock);
    struct authority *authority = obtain(session);
    if (authority && !authority->context && (authority->context = tls_make_context(TLS_server_method())))
        prepare(authority->context);
    return authority ? authority->context : NULL;
}

static X509 *sign_for(const struct authority *authority, const char *host)
{
    char names[MAX_HOST_LENGTH + 8];
    struct in6_addr address;
    struct slice bare = slice_of(host);
    if (slice_starts(bare, "["))
        bare = slice_after(slice_first(bare, bare.length - 1), 1);
    snprintf(names, sizeof names, "%s:%.*s", address_parse(host, &address) ? "IP" : "DNS", (int)bare.length, bare.data);
    const struct extension extensions[] = {{NID_basic_constraints, "critical,CA:FALSE"},
                                           {NID_key_usage, "critical,digitalSignature"},
                                           {NID_ext_key_usage, "serverAuth"},
                                           {NID_subject_key_identifier, "hash"},
                                           {NID_authority_key_identifier, "keyid:always"},
                                           {NID_subject_alt_name, names},
                                           {0}};
    return sign(authority, authority->certificate, "Cloche egress", extensions);
}

bool authority_vouch(struct session *session, SSL *tls, const char *host)
{
    SCOPED_LOCK(&session->lock);
    struct authority *authority = obtain(session);
    if (!authority || (!authority->host_key && !(authority->host_key = EVP_EC_gen("P-256"))))
        return false;
    size_t at = 0;
    while (at < MOST_KEPT && !(authority->kept[at].certificate && strcmp(authority->kept[at].host, host) == 0))
        at++;
    if (at == MOST_KEPT) {
        at = authority->signed_count++ % MOST_KEPT;
        X509_free(authority->kept[at].certificate);
        authority->kept[at].certificate = sign_for(authority, host);
        snprintf(authority->kept[at].host, sizeof authority->kept[at].host, "%s", host);
    }
    return authority->kept[at].certificate && SSL_use_certificate(tls, authority->kept[at].certificate) &&
           SSL_use_PrivateKey(tls, authority->host_key);
}
