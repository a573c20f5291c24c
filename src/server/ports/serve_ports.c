/* The routes under /v1/sandboxes/{id}/ports. */
#include <poll.h>

#include "model/request/ports.h"
#include "server/ports/heads.h"
#include "server/ports/origin.h"
#include "server/ports/routes.h"
#include "server/serve_sandboxes.h"
#include "supervisor/sandbox/ports.h"

static void describe(const struct exchange *exchange, uint16_t port, const struct exposed_port *exposed,
                     struct buffer *out)
{
    SCOPED_BUFFER struct buffer url = {0};
    bool has_origin = port_origin_write(exchange, sandbox_id(exchange->entry->sandbox), port, &url);
    buffer_format(out, "{\"port\":%u", port);
    json_put_text(out, "url", buffer_slice(&url));
    json_put_text(out, "key", slice_of(exposed->key.text));
    if (has_origin)
        buffer_format(&url, "/?" KEY_NAME "=%s", exposed->key.text);
    json_put_text(out, "link", buffer_slice(&url));
    buffer_format(out, ",\"frozen\":%s}", exposed->is_frozen ? "true" : "false");
    out->failed |= url.failed;
}

bool serve_expose(struct exchange *exchange, struct error *error)
{
    struct port_order order;
    struct exposed_port exposed;
    SCOPED_ENVELOPE struct envelope envelope = {0};
    SCOPED_BUFFER struct buffer json = {0};
    if (!port_order_read(exchange->body, &order, error) || !exchange_count_as_long(exchange, error))
        return false;
    sandbox_expose(exchange->entry->sandbox, &order, exchange->peer->cancel, &exposed, &envelope);
    if (envelope.written.length)
        buffer_format(&exchange->headers, "Cloche-Run-Id: %s\r\n", envelope.run_id);
    if (envelope.outcome.failure.type == ERROR_TIMEOUT)
        exchange->status = HTTP_STATUS_GATEWAY_TIMEOUT;
    if (envelope.outcome.failure.type)
        return fail_as(&envelope, error);
    describe(exchange, order.port, &exposed, &json);
    return exchange_answer_json(exchange, HTTP_STATUS_OK, &json);
}

static bool read_port(const struct exchange *exchange, uint16_t *port, struct error *error)
{
    return port_parse(exchange->parameters[1], port) ||
           fail(error, ERROR_INVALID_REQUEST, "port must be a whole number from 1 to 65535");
}

bool serve_unexpose(struct exchange *exchange, struct error *error)
{
    uint16_t port = 0;
    if (!read_port(exchange, &port, error))
        return false;
    sandbox_unexpose(exchange->entry->sandbox, port);
    return exchange_answer(exchange, HTTP_STATUS_NO_CONTENT, NULL, (struct slice){0});
}

/* What the client sent without waiting for the answer. */
static bool pass_early_bytes(const struct peer *peer, const struct port_connection *guest)
{
    for (struct slice rest = buffer_slice(&peer->message.rest); rest.length;) {
        if (wait_for(guest->socket, POLLOUT, (struct wait){NEVER, peer->cancellation.signal, guest->ended}) !=
            WAIT_READY)
            return false;
        ssize_t sent = send(guest->socket, rest.data, rest.length, MSG_NOSIGNAL);
        if (sent < 0 && errno != EAGAIN)
            return false;
        rest = slice_after(rest, sent > 0 ? (size_t)sent : 0);
    }
    return true;
}

bool serve_tunnel(struct exchange *exchange, struct error *error)
{
    static const char switching[] = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n";
    struct peer *peer = exchange->peer;
    uint16_t port = 0;
    if (!read_port(exchange, &port, error))
        return false;
    if (!peer->message.wants_upgrade || !slice_is_any_case(incoming_header(&peer->message, "Upgrade"), "tcp")) {
        exchange->status = HTTP_STATUS_UPGRADE_REQUIRED;
        buffer_append_text(&exchange->headers, "Upgrade: tcp\r\n");
        fail(error, ERROR_INVALID_REQUEST, "this route turns the connection into a tunnel to the port");
        return with_hint(error, "send Connection: Upgrade and Upgrade: tcp, and have any proxy pass them on");
    }
    SCOPED_PORT_CONNECTION struct port_connection guest = {.socket = -1};
    /* A client that has finished sending has not hung up. */
    int cancel = peer->cancellation.signal;
    if (!exchange_count_as_long(exchange, error) ||
        !sandbox_connect(exchange->entry->sandbox, port, cancel, &guest, error))
        return false;
    peer->is_closing = true;
    metrics_count_answer(&exchange->server->metrics, HTTP_STATUS_SWITCHING_PROTOCOLS);
    if (exchange_send(exchange, slice_of(switching), (struct slice){0}, NEVER) && pass_early_bytes(peer, &guest))
        port_connection_carry(&guest, peer->socket, false, cancel);
    return true;
}
