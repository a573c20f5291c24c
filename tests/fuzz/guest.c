#include "guest.h"

#include <openssl/err.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "egress/guest.h"
#include "fuzzing.h"

struct client {
    struct program *program;
    int socket;
    SSL *tls;
    int shuts;
};

void guest_write_settings(struct buffer *out, const struct policy *policy)
{
    SCOPED_BUFFER struct buffer list = {0};
    for (const struct secret *secret = policy->secrets; secret < policy->secrets + policy->secret_count; secret++) {
        frame_put_number(&list, secret->is_withheld);
        frame_put_bytes(&list, secret->name);
        frame_put_bytes(&list, secret->header);
        frame_put_bytes(&list, buffer_slice(&secret->placeholder));
        frame_put_bytes(&list, buffer_slice(&secret->value));
        host_rules_put(&list, &secret->hosts);
    }
    frame_put_number(out, false);
    frame_put_number(out, 0);
    frame_put_bytes(out, (struct slice){(char[EGRESS_SEED_SIZE]){1}, EGRESS_SEED_SIZE});
    frame_put_bytes(out, policy->proxy.url);
    frame_put_bytes(out, buffer_slice(&list));
}

int guest_make_traffic(void)
{
    int file = memfd_create("traffic", MFD_CLOEXEC);
    CHECK(file >= 0 && ftruncate(file, sizeof(struct traffic)) == 0);
    return file;
}

struct session *guest_open_session(const struct policy *policy)
{
    const struct limits *limits = &policy->granted.limits;
    const uint64_t numbers[] = {
        EGRESS_INTERPRETER,  0, UINT64_MAX, limits->max_requests, limits->requests_per_second, limits->max_sent,
        limits->max_received};
    SCOPED_BUFFER struct buffer settings = {0};
    SCOPED_BUFFER struct buffer grant = {0};
    guest_write_settings(&settings, policy);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        frame_put_number(&grant, numbers[i]);
    host_rules_put(&grant, &policy->granted.hosts);
    struct session *session = session_open(buffer_slice(&settings), guest_make_traffic());
    CHECK(session && session_add_grant(session, &(struct frame){.rest = buffer_slice(&grant)}));
    return session;
}

/* It trusts any certificate. */
static SSL *start_tls(const struct program *program, int socket)
{
    static SSL_CTX *context;
    SCOPED_BUFFER struct buffer name = {0};
    context = context ? context : SSL_CTX_new(TLS_client_method());
    SSL *tls = SSL_new(context);
    CHECK(tls && SSL_set_fd(tls, socket));
    SSL_set_connect_state(tls);
    buffer_append(&name, program->server_name);
    if (name.length)
        SSL_set_tlsext_host_name(tls, name.data);
    if (program->protocols.length)
        SSL_set_alpn_protos(tls, (const uint8_t *)program->protocols.data, (unsigned)program->protocols.length);
    return tls;
}

/* Returns whether anything has come. */
static bool hear(struct client *client)
{
    struct buffer *heard = &client->program->heard;
    char piece[16 * KILOBYTE];
    bool has_come = recv(client->socket, piece, 1, MSG_PEEK) > 0;
    for (int count = 0; client->tls && (count = SSL_read(client->tls, piece, sizeof piece)) > 0;)
        buffer_append(heard, (struct slice){piece, (size_t)count});
    SCOPED_BUFFER struct buffer unread = {0};
    socket_drain(client->socket, client->tls ? &unread : heard);
    ERR_clear_error();
    return has_come;
}

static enum move move(void *context, bool is_stuck)
{
    struct client *client = context;
    struct program *program = client->program;
    bool has_heard = hear(client);
    if (is_stuck && client->shuts < 2)
        return shutdown(client->socket, client->shuts++ ? SHUT_RDWR : SHUT_WR) == 0 ? MOVE_MADE : MOVE_NONE;
    if (!program->says.length || client->shuts || socket_has_backlog(client->socket) ||
        (client->tls && !SSL_is_init_finished(client->tls)))
        return has_heard ? MOVE_MADE : MOVE_NONE;
    struct slice piece = slice_split(&program->says, '\v');
    if (!piece.length)
        return MOVE_PAUSE;
    if (client->tls)
        SSL_write(client->tls, piece.data, (int)piece.length);
    else
        send(client->socket, piece.data, piece.length, MSG_NOSIGNAL);
    ERR_clear_error();
    return MOVE_MADE;
}

void guest_run(struct session *session, struct program *program)
{
    SCOPED_BUFFER struct buffer greeting = {0};
    int ends[2];
    /* OpenSSL writes to the socket with no flags. */
    signal(SIGPIPE, SIG_IGN);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    struct client client = {program, ends[0], program->has_tls ? start_tls(program, ends[0]) : NULL};
    struct connection *connection = connection_open(session, ends[1]);
    if (connection) {
        connection->owner = program->owner;
        destination_write(&greeting, FRAME_DESTINATION, &(struct destination){0, program->port, program->host});
        if (program->host.length)
            CHECK(send(ends[0], greeting.data, greeting.length, 0) == (ssize_t)greeting.length);
        hosts_run(guest_serve, connection, move, &client);
    }
    hear(&client);
    SSL_free(client.tls);
    close(ends[0]);
}
