#include "egress/guest.h"

#include <openssl/err.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/tcp_table.h"
#include "egress/authority.h"
#include "egress/exchange.h"
#include "egress/records.h"
#include "egress/relay.h"
#include "egress/rules.h"
#include "egress/tls.h"
#include "egress/waiting.h"

#define GREETING_TIME (10 * SECOND)
#define LINGER_TIME (5 * SECOND)
#define MAX_DESTINATION 512
#define MAX_REQUEST_HEAD (256 * KILOBYTE)
#define TLS_HANDSHAKE 0x16

struct guest {
    struct exchange exchange; /* first, so that the framing can find the rest */
    struct connection *connection;
    char host[MAX_HOST_LENGTH + 1]; /* the name that was resolved, or the address */
    uint16_t port;
    bool is_host_bound; /* by the handshake */
    struct error refusal;
    struct message request;
    struct upstream *upstream;
    bool is_chunked; /* the response is */
    bool keeps_alive;
};

/* For what never became a request. */
static void note_trouble(struct guest *guest, const struct error *error)
{
    attempt_begin(guest->connection, "", SCHEME_TCP, guest->host, guest->port, (struct slice){0});
    attempt_end(guest->connection, error);
}

static bool refuse_protocol(const struct guest *guest, const char *what, struct error *error)
{
    fail(error, ERROR_DENIED, "the connection to %s:%u was refused: %s, and only HTTP/1.1 can be checked", guest->host,
         guest->port, what);
    return with_hint(error, "have it use HTTP/1.1, or allow it unchecked with --allow-host tcp://%s:%u", guest->host,
                     guest->port);
}

/* Looks at the first bytes without taking them. */
static bool peek(struct connection *connection, char *room, size_t size, uint64_t deadline)
{
    for (;;) {
        ssize_t count = recv(connection->client.socket, room, size, MSG_PEEK | MSG_DONTWAIT);
        if (count >= 0 || errno != EAGAIN)
            return count > 0;
        connection->client.is_readable = false;
        if (clock_now() >= deadline || !connection_wait(connection, NULL, READS_CLIENT, deadline))
            return false;
    }
}

static bool receive_exactly(struct connection *connection, char *room, size_t size, uint64_t deadline)
{
    for (ssize_t count = 0; size; room += count, size -= (size_t)count)
        if (!peek(connection, room, size, deadline) ||
            (count = recv(connection->client.socket, room, size, MSG_DONTWAIT)) <= 0)
            return false;
    return true;
}

static bool read_destination(struct guest *guest)
{
    char bytes[MAX_DESTINATION];
    uint64_t deadline = clock_now() + GREETING_TIME;
    if (!receive_exactly(guest->connection, bytes, FRAME_HEADER_SIZE, deadline))
        return false;
    struct frame header = {.rest = {bytes, FRAME_HEADER_SIZE}};
    struct frame frame = {.rest = {bytes, frame_take_integer(&header, sizeof(uint32_t))}};
    struct destination destination;
    if (frame_take_integer(&header, sizeof(uint32_t)) != FRAME_DESTINATION || frame.rest.length > sizeof bytes ||
        !receive_exactly(guest->connection, bytes, frame.rest.length, deadline) ||
        !destination_read(&frame, &destination))
        return false;
    guest->port = destination.port;
    return destination.port && host_copy(destination.host, guest->host);
}

/* A guest resolves localhost by itself, so only its own word tells that from the address. */
static bool take_claimed_host(struct guest *guest, struct slice claimed)
{
    char name[MAX_HOST_LENGTH + 1];
    struct in6_addr address;
    if (!host_copy(claimed, name))
        return false;
    if (!guest->is_host_bound && strcmp(name, "localhost") == 0 && address_parse(guest->host, &address) &&
        address_is_loopback(&address))
        snprintf(guest->host, sizeof guest->host, "%s", name);
    return strcmp(name, guest->host) == 0;
}

static int on_name(SSL *tls, int *alert, void *context)
{
    (void)context;
    struct guest *guest = SSL_get_app_data(tls);
    const char *name = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    if (name && !take_claimed_host(guest, slice_of(name)))
        fail(&guest->refusal, ERROR_DENIED, "the connection to %s:%u was refused: its TLS names another host, %.*s",
             guest->host, guest->port, SHOWN(slice_of(name)));
    guest->is_host_bound = true;
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return !guest->refusal.type && authority_vouch(guest->connection->session, tls, guest->host)
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int on_protocols(SSL *tls, const uint8_t **chosen, uint8_t *length, const uint8_t *offered, unsigned size,
                        void *context)
{
    (void)context;
    static const uint8_t ours[] = "\x08http/1.1\x08http/1.0";
    struct guest *guest = SSL_get_app_data(tls);
    if (SSL_select_next_proto((uint8_t **)chosen, length, ours, sizeof ours - 1, offered, size) ==
        OPENSSL_NPN_NEGOTIATED)
        return SSL_TLSEXT_ERR_OK;
    bool wants_h2 = memmem(offered, size, "\x02h2", strlen("\x02h2"));
    refuse_protocol(guest, wants_h2 ? "the program insists on HTTP/2" : "the program speaks no HTTP", &guest->refusal);
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static void prepare_context(SSL_CTX *context)
{
    SSL_CTX_set_tlsext_servername_callback(context, on_name);
    SSL_CTX_set_alpn_select_cb(context, on_protocols, NULL);
    SSL_CTX_set_num_tickets(context, 0);
    /* These bytes never leave the machine, so the quickest cipher will do. */
    SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_NO_TICKET);
    SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
}

static bool accept_tls(struct guest *guest)
{
    struct connection *connection = guest->connection;
    struct transport *client = &connection->client;
    if (!transport_start_tls(client, authority_context(connection->session, prepare_context)))
        return false;
    SSL_set_app_data(client->tls, guest);
    SSL_set_accept_state(client->tls);
    if (connection_shake_hands(connection, client, clock_now() + 6 * GREETING_TIME))
        return true;
    int reason = ERR_GET_REASON(ERR_peek_error());
    const char *text = tls_take_reason();
    if (!guest->refusal.type && reason) {
        fail(&guest->refusal, ERROR_TASK, "the program gave up its TLS handshake for %s (%s)", guest->host, text);
        error_set_hint(&guest->refusal, "have it trust " GUEST_AUTHORITIES ", or use --allow-host tcp://%s:%u",
                       guest->host, guest->port);
    }
    if (guest->refusal.type)
        note_trouble(guest, &guest->refusal);
    return false;
}

/* Requests that are sent ahead wait in the socket. Only a whole head's worth need be here. */
static void read_more(struct guest *guest)
{
    if (guest->request.input.length <= MAX_REQUEST_HEAD)
        transport_read(&guest->connection->client, &guest->request.input);
}

static bool take_body(struct exchange *exchange, struct buffer *body, struct error *error)
{
    struct guest *guest = (struct guest *)exchange;
    struct message *request = &guest->request;
    read_more(guest);
    if (message_parse(request, error) || (!request->is_complete && guest->connection->client.has_ended))
        return fail(error, ERROR_TASK, "the request to %s failed: its body was cut short, or is malformed",
                    guest->host);
    struct buffer empty = *body;
    *body = request->body;
    request->body = empty;
    exchange->is_request_read = request->is_complete;
    return true;
}

static void put_head(struct exchange *exchange, uint64_t length)
{
    struct guest *guest = (struct guest *)exchange;
    const struct response *response = &exchange->response;
    SCOPED_BUFFER struct buffer head = {0};
    struct header header;
    guest->is_chunked = response->has_body && length == UNKNOWN_LENGTH && guest->request.is_http_1_1;
    guest->keeps_alive = guest->request.keeps_alive && exchange->is_request_read;
    buffer_append_text(&head, "HTTP/1.1 ");
    buffer_append_number(&head, (uint64_t)response->status);
    buffer_append_byte(&head, ' ');
    buffer_append(&head, buffer_slice(&response->reason));
    buffer_append_text(&head, "\r\n");
    EACH_HEADER (header, buffer_slice(&response->headers))
        header_write(&head, header.name, header.value);
    if (response->has_body && length != UNKNOWN_LENGTH) {
        buffer_append_text(&head, "Content-Length: ");
        buffer_append_number(&head, length);
        buffer_append_text(&head, "\r\n");
    }
    buffer_append_text(&head, guest->is_chunked ? "Transfer-Encoding: chunked\r\n" : "");
    buffer_append_text(&head, response->status == HTTP_STATUS_SWITCHING_PROTOCOLS
                                  ? "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
                              : guest->keeps_alive ? "\r\n"
                                                   : "Connection: close\r\n\r\n");
    guest->connection->client.cannot_send |= head.failed;
    transport_write(&guest->connection->client, buffer_slice(&head));
}

static void put_body(struct exchange *exchange, struct slice bytes)
{
    struct guest *guest = (struct guest *)exchange;
    SCOPED_BUFFER struct buffer chunk = {0};
    if (guest->is_chunked && bytes.length) {
        buffer_format(&chunk, "%zx\r\n", bytes.length);
        buffer_append(&chunk, bytes);
        buffer_append_text(&chunk, "\r\n");
        guest->connection->client.cannot_send |= chunk.failed;
    }
    transport_write(&guest->connection->client, guest->is_chunked ? buffer_slice(&chunk) : bytes);
}

static void put_end(struct exchange *exchange)
{
    struct guest *guest = (struct guest *)exchange;
    transport_write(&guest->connection->client, slice_of(guest->is_chunked ? "0\r\n\r\n" : ""));
}

static const struct framing http_framing = {take_body, put_head, put_body, put_end};

/* Closing with bytes unread would reset the connection, and the program might never see its answer. */
static void close_in_order(struct guest *guest)
{
    struct connection *connection = guest->connection;
    uint64_t deadline = clock_now() + LINGER_TIME;
    connection->watches_for_leaving = false;
    connection_note_drained(connection);
    upstream_give_back(connection->session, &guest->upstream);
    while (!transport_finish(&connection->client))
        if (!connection_flush(connection))
            return;
    while (!connection->client.has_ended && clock_now() < deadline &&
           connection_wait(connection, NULL, READS_CLIENT, deadline)) {
        buffer_truncate(&guest->request.input, 0);
        transport_read(&connection->client, &guest->request.input);
    }
}

static void append_printable(struct buffer *out, const char *text)
{
    for (; *text; text++)
        buffer_append_byte(out, (char)(*text >= ' ' && *text <= '~' ? *text : '?'));
}

/* A refusal is a response, which programs show and do not retry. Any other failure breaks the connection, as it would
 * have outside. The header has the hint, and tells a runner that the refusal is Cloche's own. */
static void answer_failure(struct guest *guest, struct error *error, bool has_answered)
{
    bool may_have_acted = guest->exchange.may_have_acted && attempt_has_effect(&guest->connection->attempt);
    struct transport *client = &guest->connection->client;
    SCOPED_BUFFER struct buffer message = {0};
    SCOPED_BUFFER struct buffer hint = {0};
    SCOPED_BUFFER struct buffer text = {0};
    if (error->type != ERROR_DENIED || has_answered) {
        /* Some clients send any request again if they hear nothing at all, but none does after a wrong status. */
        transport_write(client, slice_of(may_have_acted && !has_answered ? "HTTP/1.1 no-answer\r\n\r\n" : ""));
        transport_push(client);
        tcp_reset(client->socket);
        return;
    }
    hint_reword_error(error, guest->connection->session->audience);
    append_printable(&message, error->message);
    append_printable(&hint, error->hint[0] ? error->hint : "see the policy");
    buffer_format(&text, "HTTP/1.1 403 %s\r\nCloche-Denied: %s\r\nContent-Type: text/plain\r\n", buffer_text(&message),
                  buffer_text(&hint));
    buffer_format(&text, "Content-Length: %zu\r\nConnection: close\r\n\r\ncloche: %s\nhint: %s\n",
                  message.length + hint.length + strlen("cloche: \nhint: \n"), buffer_text(&message),
                  buffer_text(&hint));
    transport_write(client, buffer_slice(&text));
    close_in_order(guest);
}

/* It watches the upstream meanwhile, which may close. */
static bool await_request(struct guest *guest, struct error *error)
{
    struct connection *connection = guest->connection;
    struct message *request = &guest->request;
    connection->watches_for_leaving = connection->has_left = false;
    message_reset(request);
    request->most_head = MAX_REQUEST_HEAD;
    for (;;) {
        read_more(guest);
        transport_push(&connection->client);
        bool is_http_2 = slice_starts(buffer_slice(&request->input), "PRI * HTTP/2");
        if (is_http_2 || message_parse(request, error))
            return refuse_protocol(guest, is_http_2 ? "the program insists on HTTP/2" : "what it sent is not HTTP",
                                   error);
        if (request->has_head)
            return true;
        if (guest->upstream && transport_has_input(&guest->upstream->transport)) {
            transport_read(&guest->upstream->transport, &guest->upstream->response.input);
            if (guest->upstream->transport.has_ended || guest->upstream->response.input.length)
                upstream_drop(&guest->upstream);
        }
        if (connection->client.has_ended ||
            !connection_wait(connection, guest->upstream ? &guest->upstream->transport : NULL,
                             READS_CLIENT | READS_UPSTREAM, NEVER))
            return false;
    }
}

/* The host is the one that was connected to, whatever the Host header says. */
static bool read_request(struct guest *guest, struct error *error)
{
    struct exchange *exchange = &guest->exchange;
    struct message *request = &guest->request;
    struct asked *asked = &exchange->asked;
    struct slice authority = message_header(request, "Host");
    *exchange = (struct exchange){guest->connection, &http_framing, &guest->upstream};
    (void)take_claimed_host(guest, slice_split(&authority, ':'));
    snprintf(asked->method, sizeof asked->method, "%s", message_method(request));
    if (name_is_among(slice_of(asked->method), "CONNECT TRACE") || !slice_starts(buffer_slice(&request->target), "/") ||
        slice_has(buffer_slice(&request->target), '#')) {
        fail(error, ERROR_DENIED, "the request to %s was refused: it is a TRACE, or is meant for a proxy", guest->host);
        return with_hint(error, "programs reach the allowed hosts directly: leave out their proxy settings");
    }
    asked->url = (struct url){guest->connection->client.tls ? SCHEME_HTTPS : SCHEME_HTTP, .port = guest->port};
    memcpy(asked->url.host, guest->host, sizeof asked->url.host);
    buffer_append(&asked->url.target, buffer_slice(&request->target));
    headers_add_all(&asked->headers, request);
    asked->has_body = request->has_length || request->is_chunked;
    asked->length = request->is_chunked ? UNKNOWN_LENGTH : request->declared_length;
    asked->is_streamed = message_has_body(request);
    asked->awaits_leave = asked->is_streamed && slice_is_any_case(message_header(request, "Expect"), "100-continue");
    asked->wants_websocket = request->wants_upgrade && !asked->is_streamed && strcmp(asked->method, "GET") == 0 &&
                             slice_is_any_case(message_header(request, "Upgrade"), "websocket");
    exchange->is_request_read = !asked->is_streamed;
    redirects_recall(guest->connection->session, &asked->url, &asked->trail);
    return !asked->url.target.failed || fail_no_memory(error);
}

static void relay(struct guest *guest)
{
    struct error error = {0};
    bool is_in_order = relay_run(guest->connection, guest->upstream, &guest->request.input, &error);
    attempt_end(guest->connection, &error);
    /* So that the host does not take a part for the whole. */
    if (guest->connection->is_sending)
        tcp_reset(guest->upstream->transport.socket);
    upstream_drop(&guest->upstream);
    if (!is_in_order)
        tcp_reset(guest->connection->client.socket);
}

/* False once the connection is to close. */
static bool serve_request(struct guest *guest)
{
    struct exchange *exchange = &guest->exchange;
    struct error error = {0};
    if (!await_request(guest, &error) || !read_request(guest, &error)) {
        if (error.type) {
            note_trouble(guest, &error);
            answer_failure(guest, &error, false);
        }
        return false;
    }
    if (!exchange_run(exchange))
        answer_failure(guest, &exchange->error, exchange->response.has_sent_head);
    else if (exchange->response.status == HTTP_STATUS_SWITCHING_PROTOCOLS)
        relay(guest);
    else if (!guest->keeps_alive)
        close_in_order(guest);
    else
        return connection_flush(guest->connection);
    return false;
}

static void serve_http(struct guest *guest)
{
    char first = 0;
    /* A program that waits to be spoken to speaks no HTTP. On the web's own ports it may only be early. */
    bool is_web = guest->port == 80 || guest->port == 443;
    uint64_t deadline = is_web ? NEVER : clock_now() + GREETING_TIME;
    if (!peek(guest->connection, &first, 1, deadline)) {
        refuse_protocol(guest, "the program sent nothing", &guest->refusal);
        if (clock_now() >= deadline)
            note_trouble(guest, &guest->refusal);
        return;
    }
    guest->connection->client.is_readable = true;
    for (bool goes_on = first != TLS_HANDSHAKE || accept_tls(guest); goes_on; exchange_free(&guest->exchange))
        goes_on = serve_request(guest);
}

static void serve_tcp(struct guest *guest)
{
    struct connection *connection = guest->connection;
    struct error error = {0};
    attempt_begin(connection, "", SCHEME_TCP, guest->host, guest->port, (struct slice){0});
    if (!host_rules_allow(&connection->grant->hosts, &connection->attempt.target))
        attempt_begin(connection, "", SCHEME_TCP, "localhost", guest->port, (struct slice){0});
    if (rules_allow_target(connection, false, &error) && rules_take_turn(connection, strlen(guest->host), &error) &&
        attempt_count(connection, &error) &&
        upstream_obtain(connection, (struct upstream_wish){.is_fresh = true}, &guest->upstream, &error)) {
        connection->attempt.sent = 0;
        relay(guest);
        return;
    }
    attempt_end(connection, &error);
    tcp_reset(connection->client.socket);
}

void *guest_serve(void *connection)
{
    struct guest guest = {.connection = connection};
    if (read_destination(&guest)) {
        connection_take_grant(connection);
        bool is_raw = host_rules_route(&guest.connection->grant->hosts, guest.host, guest.port) == ROUTE_TCP;
        (is_raw ? serve_tcp : serve_http)(&guest);
    }
    upstream_give_back(guest.connection->session, &guest.upstream);
    message_free(&guest.request);
    connection_close(connection);
    return NULL;
}
