#include "egress/transport.h"

#include <openssl/err.h>
#include <pthread.h>
#include <sys/socket.h>

#define READ_SIZE (256 * KILOBYTE)
#define RECORD_SIZE (16 * KILOBYTE)
#define MOST_PROVOKED (16 * KILOBYTE)

/* Returns as recv() does, without a system call if there is known to be nothing. */
static ssize_t receive(struct transport *transport, char *room, size_t size)
{
    errno = EAGAIN;
    ssize_t count = transport->is_readable ? recv(transport->socket, room, size, MSG_DONTWAIT) : -1;
    transport->is_readable = count == (ssize_t)size;
    transport->was_broken |= count < 0 && errno != EAGAIN && errno != EINTR;
    return transport->was_broken ? 0 : count;
}

/* OpenSSL writes into `out`, so that it never has to wait, and many records leave in one system call. */
static int bio_write(BIO *bio, const char *bytes, int length)
{
    struct transport *transport = BIO_get_data(bio);
    buffer_append(&transport->out, (struct slice){bytes, (size_t)length});
    return length;
}

static int bio_read(BIO *bio, char *room, int size)
{
    ssize_t count = receive(BIO_get_data(bio), room, (size_t)size);
    BIO_clear_retry_flags(bio);
    if (count < 0)
        BIO_set_retry_read(bio);
    return (int)count;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *method;

static void make_method(void)
{
    BIO_METHOD *made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "transport");
    if (made && BIO_meth_set_write(made, bio_write) && BIO_meth_set_read(made, bio_read) &&
        BIO_meth_set_ctrl(made, bio_control))
        method = made;
}

bool transport_start_tls(struct transport *transport, SSL_CTX *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_method);
    BIO *bio = method && context && (transport->tls = SSL_new(context)) ? BIO_new(method) : NULL;
    if (!bio)
        return false;
    BIO_set_data(bio, transport);
    BIO_set_init(bio, 1);
    SSL_set_bio(transport->tls, bio, bio);
    SSL_set_read_ahead(transport->tls, 1);
    SSL_set_default_read_buffer_len(transport->tls, READ_SIZE);
    transport->has_more = true;
    return true;
}

static void read_tls(struct transport *transport, struct buffer *into, char *room)
{
    size_t total = 0;
    int count = 1;
    size_t queued = transport->out.length;
    while (total + RECORD_SIZE <= READ_SIZE && (count = SSL_read(transport->tls, room + total, RECORD_SIZE)) > 0)
        total += (size_t)count;
    buffer_commit(into, total);
    transport->has_more = count > 0;
    int cause = count > 0 ? SSL_ERROR_NONE : SSL_get_error(transport->tls, count);
    /* Each attempt to renegotiate gets an alert, and a peer that reads none of them would fill the memory. */
    transport->provoked += transport->out.length - queued;
    cause = transport->provoked > MOST_PROVOKED ? SSL_ERROR_SSL : cause;
    transport->has_ended = cause != SSL_ERROR_NONE && cause != SSL_ERROR_WANT_READ;
    /* Many servers close without saying so. A length or a last chunk tells whether that has cut anything. */
    transport->was_broken |= cause == SSL_ERROR_SSL;
    if (transport->has_ended)
        ERR_clear_error();
}

void transport_read(struct transport *transport, struct buffer *into)
{
    if (!transport_has_input(transport))
        return;
    char *room = buffer_reserve(into, READ_SIZE);
    if (!room) {
        transport->has_ended = transport->was_broken = true;
    } else if (transport->tls) {
        read_tls(transport, into, room);
    } else {
        ssize_t count = receive(transport, room, READ_SIZE);
        buffer_commit(into, count > 0 ? (size_t)count : 0);
        transport->has_ended = count == 0;
    }
}

static size_t send_some(struct transport *transport, struct slice bytes)
{
    ssize_t count = send(transport->socket, bytes.data, bytes.length, MSG_DONTWAIT | MSG_NOSIGNAL);
    transport->cannot_send |= count < 0 && errno != EAGAIN && errno != EINTR;
    return count > 0 ? (size_t)count : 0;
}

void transport_write(struct transport *transport, struct slice bytes)
{
    if (!bytes.length || transport->cannot_send)
        return;
    if (transport->tls) {
        transport->cannot_send = !SSL_write_ex(transport->tls, bytes.data, bytes.length, &(size_t){0});
        if (transport->cannot_send)
            ERR_clear_error();
        return;
    }
    bool is_worth_a_call = bytes.length >= RECORD_SIZE && !transport_unsent(transport);
    buffer_append(&transport->out, slice_after(bytes, is_worth_a_call ? send_some(transport, bytes) : 0));
}

void transport_push(struct transport *transport)
{
    transport->cannot_send |= transport->out.failed;
    if (transport_unsent(transport) && !transport->cannot_send)
        transport->sent += send_some(transport, slice_after(buffer_slice(&transport->out), transport->sent));
    if (transport->cannot_send)
        transport->sent = transport->out.length;
    if (transport->sent >= transport_unsent(transport)) {
        buffer_drop_front(&transport->out, transport->sent);
        transport->sent = 0;
    }
}

bool transport_finish(struct transport *transport)
{
    if (transport->tls && !transport->was_broken && !(SSL_get_shutdown(transport->tls) & SSL_SENT_SHUTDOWN) &&
        SSL_shutdown(transport->tls) < 0)
        ERR_clear_error();
    transport_push(transport);
    if (transport_unsent(transport))
        return false;
    shutdown(transport->socket, SHUT_WR);
    return true;
}

void transport_free(struct transport *transport)
{
    SSL_free(transport->tls);
    transport->tls = NULL;
    close_fd(&transport->socket);
    buffer_free(&transport->out);
}
