#include "egress/relay.h"

#include "egress/rules.h"
#include "egress/waiting.h"
#include "egress/websocket.h"

struct relay {
    struct connection *connection;
    struct upstream *upstream;
    struct buffer *from_client;
    struct websocket websocket; /* used if it has a policy */
    struct buffer scrubbed;
    size_t counted; /* of what the upstream has given, and the WebSocket's reader has left */
    bool has_passed_end[2];
};

static void relay_free(struct relay *relay)
{
    websocket_free(&relay->websocket);
    buffer_free(&relay->scrubbed);
}

static bool pass_up(struct relay *relay, struct error *error)
{
    struct connection *connection = relay->connection;
    struct transport *upstream = &relay->upstream->transport;
    if (transport_has_room(upstream))
        transport_read(&connection->client, relay->from_client);
    if (!rules_count_sent(connection, relay->from_client->length, error))
        return false;
    transport_write(upstream, buffer_slice(relay->from_client));
    buffer_truncate(relay->from_client, 0);
    transport_push(upstream);
    connection->is_sending = transport_unsent(upstream);
    if (connection->client.has_ended && !relay->has_passed_end[0] &&
        (relay->has_passed_end[0] = transport_finish(upstream)))
        connection_note_drained(connection);
    return true;
}

static bool pass_down(struct relay *relay, struct error *error)
{
    struct transport *client = &relay->connection->client;
    struct transport *upstream = &relay->upstream->transport;
    struct buffer *raw = &relay->upstream->response.input;
    if (transport_has_room(client))
        transport_read(upstream, raw);
    if (!rules_count_received(relay->connection, raw->length - relay->counted, error))
        return false;
    struct buffer *out = relay->websocket.scrubber.policy ? &relay->scrubbed : raw;
    if (out != raw && !websocket_scrub(&relay->websocket, raw, out))
        return upstream_fail(relay->connection, "it broke the WebSocket protocol", error);
    transport_write(client, buffer_slice(out));
    buffer_truncate(out, 0);
    relay->counted = raw->length;
    transport_push(client);
    if (upstream->has_ended && !upstream->was_broken && !relay->has_passed_end[1])
        relay->has_passed_end[1] = transport_finish(client);
    return !upstream->was_broken || transport_unsent(client) ||
           upstream_fail(relay->connection, "the host reset the connection", error);
}

bool relay_run(struct connection *connection, struct upstream *upstream, struct buffer *early, struct error *error)
{
    const struct policy *policy = session_scrubbed(connection->session, upstream->scheme);
    struct transport *client = &connection->client;
    __attribute__((cleanup(relay_free))) struct relay relay = {connection, upstream, early};
    relay.websocket.scrubber.policy = upstream->scheme != SCHEME_TCP && policy->secret_count ? policy : NULL;
    connection->watches_for_leaving = false;
    while (pass_up(&relay, error) && pass_down(&relay, error)) {
        if (relay.has_passed_end[0] && relay.has_passed_end[1])
            return true;
        unsigned reading = (transport_has_room(&upstream->transport) ? READS_CLIENT : 0U) |
                           (transport_has_room(client) ? READS_UPSTREAM : 0U);
        /* With the host's side shut too, a guest that has only finished sending looks hung up. */
        connection->outlasts_hang_up = relay.has_passed_end[1];
        /* The guest has gone, which is no failure. */
        if (client->cannot_send || client->was_broken ||
            !connection_wait(connection, &upstream->transport, reading, NEVER))
            return true;
    }
    return false;
}
