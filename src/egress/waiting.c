#include "egress/waiting.h"

#include "base/thread.h"

/* How soon a cut is seen, once the client's socket can no longer tell of it. */
#define CUT_NOTICE_TIME (100 * MILLISECOND)

static bool poll_all(struct connection *connection, bool reads, struct pollfd *watched, size_t count, uint64_t deadline)
{
    struct transport *client = &connection->client;
    bool may_leave = connection->watches_for_leaving && !connection->has_left;
    watched[0] = (struct pollfd){client->socket, (short)((reads ? POLLIN : 0) | (may_leave ? POLLRDHUP : 0) |
                                                         (transport_unsent(client) ? POLLOUT : 0))};
    if (connection->has_hung_up && !reads) {
        watched[0].fd = -1;
        deadline = smaller(deadline, clock_now() + CUT_NOTICE_TIME);
    }
    struct timespec left = clock_timespec(deadline == NEVER ? 0 : deadline - smaller(deadline, clock_now()));
    if (connection->is_cut || (ppoll(watched, count, deadline == NEVER ? NULL : &left, NULL) < 0 && errno != EINTR))
        return false;
    bool is_gone = watched[0].revents & (POLLHUP | POLLERR);
    client->is_readable |= is_gone || watched[0].revents & POLLIN;
    connection->has_left |= may_leave && watched[0].revents & POLLRDHUP;
    connection->has_hung_up |= connection->outlasts_hang_up && is_gone && !(watched[0].revents & POLLERR);
    return !connection->is_cut && (reads || !is_gone || connection->has_hung_up);
}

bool connection_wait(struct connection *connection, struct transport *upstream, unsigned reading, uint64_t deadline)
{
    bool reads_client = reading & READS_CLIENT && !connection->client.has_ended;
    bool reads_upstream = upstream && reading & READS_UPSTREAM && !upstream->has_ended;
    if ((reads_client && transport_has_input(&connection->client)) || (reads_upstream && transport_has_input(upstream)))
        return !connection->is_cut;
    int events = (reads_upstream ? POLLIN : 0) | (upstream && transport_unsent(upstream) ? POLLOUT : 0);
    struct pollfd watched[] = {{0}, {events ? upstream->socket : -1, (short)events}};
    bool goes_on = poll_all(connection, reads_client, watched, COUNT_OF(watched), deadline);
    if (watched[1].revents & ~POLLOUT && upstream)
        upstream->is_readable = true;
    return goes_on;
}

bool connection_poll(struct connection *connection, struct pollfd *others, size_t count, uint64_t deadline)
{
    struct pollfd watched[1 + MOST_OTHERS];
    for (size_t i = 0; i < count; i++)
        watched[1 + i] = (struct pollfd){others[i].fd, others[i].events};
    transport_push(&connection->client);
    bool goes_on = poll_all(connection, false, watched, 1 + count, deadline);
    for (size_t i = 0; i < count; i++)
        others[i].revents = watched[1 + i].revents;
    return goes_on;
}

bool connection_flush(struct connection *connection)
{
    for (transport_push(&connection->client); transport_unsent(&connection->client);
         transport_push(&connection->client))
        if (!connection_wait(connection, NULL, 0, NEVER))
            return false;
    return !connection->client.cannot_send;
}

bool connection_shake_hands(struct connection *connection, struct transport *transport, uint64_t deadline)
{
    bool is_client = transport == &connection->client;
    for (;;) {
        int status = SSL_do_handshake(transport->tls);
        transport_push(transport);
        transport_push(&connection->client);
        transport->has_more = status == 1;
        if (status == 1)
            return true;
        if (SSL_get_error(transport->tls, status) != SSL_ERROR_WANT_READ || clock_now() >= deadline ||
            !connection_wait(connection, is_client ? NULL : transport, is_client ? READS_CLIENT : READS_UPSTREAM,
                             deadline))
            return false;
    }
}

void connection_note_drained(struct connection *connection)
{
    SCOPED_LOCK(&connection->session->lock);
    connection->is_drained = true;
    connection->is_abandoned = connection->has_left || connection->client.has_ended;
    pthread_cond_signal(&connection->session->drained);
}
