#include "egress/tls.h"

#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <sys/stat.h>

#include "base/thread.h"
#include "egress/waiting.h"

#define MAX_ROOTS_SIZE (4 * MEGABYTE)

static int system_roots = -1;

/* Reading the authorities takes far longer than a handshake, so the last file's are kept. */
static struct {
    pthread_mutex_t lock;
    struct stat file;
    SSL_CTX *context;
} kept = {PTHREAD_MUTEX_INITIALIZER};

bool tls_set_up(struct error *error)
{
    system_roots = open(X509_get_default_cert_file(), O_RDONLY | O_CLOEXEC);
    if (system_roots < 0)
        system_roots = open(GUEST_AUTHORITIES, O_RDONLY | O_CLOEXEC);
    return OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT, NULL) ||
           fail(error, ERROR_UNAVAILABLE, "cannot start OpenSSL: %s", tls_take_reason());
}

const char *tls_take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "the connection closed or timed out";
}

SSL_CTX *tls_make_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);
    if (context && !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION)) {
        SSL_CTX_free(context);
        return NULL;
    }
    if (context) {
        SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
        SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    }
    return context;
}

static int roots_of(const struct session *session)
{
    return session->roots >= 0 ? session->roots : system_roots;
}

void tls_read_roots(const struct session *session, struct buffer *out)
{
    char piece[16 * KILOBYTE];
    ssize_t count = 0;
    for (size_t at = 0; at < MAX_ROOTS_SIZE && (count = pread(roots_of(session), piece, sizeof piece, (off_t)at)) > 0;
         at += (size_t)count)
        buffer_append(out, (struct slice){piece, (size_t)count});
}

/* With none that can be read, no host is trusted. */
static void trust_roots(SSL_CTX *context, const struct session *session)
{
    SCOPED_BUFFER struct buffer text = {0};
    tls_read_roots(session, &text);
    BIO *source = BIO_new_mem_buf(buffer_text(&text), (int)text.length);
    for (X509 *root = NULL; source && (root = PEM_read_bio_X509_AUX(source, NULL, NULL, NULL)); X509_free(root))
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), root);
    BIO_free(source);
    ERR_clear_error();
}

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino && one->st_size == other->st_size &&
           one->st_ctim.tv_sec == other->st_ctim.tv_sec && one->st_ctim.tv_nsec == other->st_ctim.tv_nsec;
}

static bool start(const struct session *session, struct transport *transport)
{
    struct stat file = {0};
    (void)fstat(roots_of(session), &file);
    SCOPED_LOCK(&kept.lock);
    if (!kept.context || !is_same_file(&file, &kept.file)) {
        SSL_CTX_free(kept.context);
        kept.file = file;
        if ((kept.context = tls_make_context(TLS_client_method())))
            trust_roots(kept.context, session);
    }
    return transport_start_tls(transport, kept.context);
}

static bool expect_host(SSL *tls, const char *host)
{
    static const unsigned char protocols[] = "\x08http/1.1";
    struct in6_addr address;
    X509_VERIFY_PARAM *checks = SSL_get0_param(tls);
    SSL_set_connect_state(tls);
    SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (!X509_VERIFY_PARAM_set_flags(checks, X509_V_FLAG_PARTIAL_CHAIN) ||
        SSL_set_alpn_protos(tls, protocols, sizeof protocols - 1) != 0)
        return false;
    if (!address_parse(host, &address))
        return SSL_set_tlsext_host_name(tls, host) && X509_VERIFY_PARAM_set1_host(checks, host, 0);
    size_t size = IN6_IS_ADDR_V4MAPPED(&address) ? sizeof(struct in_addr) : sizeof address;
    return X509_VERIFY_PARAM_set1_ip(checks, address.s6_addr + sizeof address - size, size);
}

bool tls_connect(struct connection *connection, struct transport *transport, const char *host, uint64_t deadline,
                 struct error *error)
{
    if (start(connection->session, transport) && expect_host(transport->tls, host) &&
        connection_shake_hands(connection, transport, deadline))
        return true;
    const char *reason = tls_take_reason();
    long verdict = transport->tls ? SSL_get_verify_result(transport->tls) : X509_V_OK;
    return verdict == X509_V_OK
               ? fail(error, ERROR_TASK, "the TLS handshake failed (%s)", reason)
               : fail(error, ERROR_TASK, "its certificate is not trusted (%s)", X509_verify_cert_error_string(verdict));
}
