#include "server/connection.h"

#include <event2/event.h>
#include <event2/thread.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/thread.h"
#include "server/routes.h"

#define IDLE_TIME (75 * SECOND)

/* A thread waits this long for the next request, so that a busy client's never pass through the loop. */
#define LINGER_TIME (20 * MILLISECOND)

/* From cancelling what outlasts the grace, to cutting off the clients that have not read their answers. */
#define LAST_WORDS_TIME (3 * SECOND)

/* A client that has closed with an answer unread, or still on its way, resets the connection within a round trip. */
#define RESET_TIME (500 * MILLISECOND)

TAILQ_HEAD(connection_list, connection);

struct loop {
    struct server *server;
    struct event_base *base;
    struct event *arrivals;
    struct event *timer;            /* to accept again after a failure, or for the next stage of stopping */
    struct connection_list waiting; /* the oldest first */
    struct connection_list working; /* each belongs to its thread */
    uint64_t crowd;                 /* with this many connections, an idle one makes way for each that comes */
    bool has_cancelled;
};

struct connection {
    struct loop *loop;
    struct peer peer;
    struct event *readable;
    struct event *returned;
    uint64_t deadline;
    bool is_idle;
    pthread_t thread;
    TAILQ_ENTRY(connection) link;
};

static struct timeval interval(uint64_t time)
{
    return (struct timeval){(time_t)(time / SECOND), (suseconds_t)(time % SECOND / MICROSECOND)};
}

static void end_if_done(struct loop *loop)
{
    if (loop->server->is_stopping && loop->server->metrics.connections == 0)
        event_base_loopbreak(loop->base);
}

/* Discards what a client still sends after its last answer. False at the end of that. */
static bool discard(struct peer *peer)
{
    char bytes[64 * KILOBYTE];
    ssize_t count = recv(peer->socket, bytes, sizeof bytes, 0);
    peer->is_broken |= count < 0 && errno == ECONNRESET;
    return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

/* Much later, a reset is rather a firewall's, of a connection that is idle. */
static bool has_just_made(const struct connection *connection)
{
    const struct made *made = &connection->peer.made;
    return made->at && clock_now() - made->at < connection->loop->server->settings.client_timeout;
}

static bool was_reset(const struct peer *peer)
{
    int cause = 0;
    return peer->is_broken || peer->message.was_reset ||
           (getsockopt(peer->socket, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause}) == 0 && cause);
}

static void drop(struct connection *connection)
{
    struct loop *loop = connection->loop;
    if (has_just_made(connection) && was_reset(&connection->peer))
        registry_abandon(&loop->server->registry, connection->peer.made.id);
    TAILQ_REMOVE(&loop->waiting, connection, link);
    if (connection->readable)
        event_free(connection->readable);
    if (connection->returned)
        event_free(connection->returned);
    /* The gateway's copy must not keep it open. */
    shutdown(connection->peer.socket, SHUT_RDWR);
    close(connection->peer.socket);
    incoming_close(&connection->peer.message);
    free(connection);
    loop->server->metrics.connections--;
    end_if_done(loop);
}

static void on_readable(evutil_socket_t socket, short what, void *context);

static void await_bytes(struct connection *connection)
{
    const struct peer *peer = &connection->peer;
    int source = peer->is_closing ? peer->socket : peer->message.line;
    uint64_t now = clock_now();
    struct timeval left = interval(connection->deadline - smaller(connection->deadline, now));
    if (event_assign(connection->readable, connection->loop->base, source, EV_READ, on_readable, connection) != 0 ||
        event_add(connection->readable, &left) != 0)
        drop(connection);
}

static void on_reset_time(evutil_socket_t socket, short what, void *context)
{
    (void)socket, (void)what;
    drop(context);
}

/* The client has closed its side, or the gateway has died. */
static void await_reset(struct connection *connection)
{
    struct timeval left = interval(RESET_TIME);
    if (!has_just_made(connection) || (connection->peer.is_broken = was_reset(&connection->peer)) ||
        event_assign(connection->readable, connection->loop->base, -1, 0, on_reset_time, connection) != 0 ||
        event_add(connection->readable, &left) != 0)
        drop(connection);
}

/* Closing with bytes unread would reset the connection, and the client might never see its answer. */
static void drain(struct connection *connection)
{
    connection->peer.is_closing = true;
    connection->deadline = clock_now() + connection->loop->server->settings.client_timeout;
    incoming_close(&connection->peer.message);
    if (connection->loop->server->is_stopping || shutdown(connection->peer.socket, SHUT_WR) != 0)
        drop(connection);
    else
        await_bytes(connection);
}

static void turn_away(struct connection *connection, int status, const struct error *error)
{
    exchange_turn_away(connection->loop->server, &connection->peer, status, error);
    drain(connection);
}

static bool await_next_head(struct peer *peer)
{
    struct error error;
    struct incoming *message = &peer->message;
    if (frame_reader_is_empty(&message->frames) &&
        (wait_for(message->line, POLLIN, (struct wait){clock_now() + LINGER_TIME, -1}) != WAIT_READY ||
         !incoming_receive(message)))
        return false;
    return incoming_parse(message, &error) == 0 && message->has_head;
}

static void *work(void *context)
{
    struct connection *connection = context;
    struct peer *peer = &connection->peer;
    /* Only a token's holder keeps the thread: anyone else goes back to where room can be made by dropping them. */
    for (bool goes_on = true; goes_on;) {
        peer->made.at = 0;
        bool is_known = routes_serve(connection->loop->server, peer);
        incoming_next(&peer->message);
        /* A sandbox or a token may end just after the answer, which has told the client that it can ask again. */
        cancellation_reset(&peer->cancellation);
        peer->is_closing |= connection->loop->server->is_stopping;
        goes_on = is_known && !peer->is_closing && await_next_head(peer);
    }
    event_active(connection->returned, 0, 0);
    return NULL;
}

/* `cancel` is an epoll descriptor, so the kernel itself makes it readable when the client hangs up or the gateway dies.
 */
static bool open_signals(struct peer *peer)
{
    peer->cancellation.signal = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    peer->cancel = epoll_create1(EPOLL_CLOEXEC);
    return epoll_ctl(peer->cancel, EPOLL_CTL_ADD, peer->socket, &(struct epoll_event){EPOLLRDHUP}) == 0 &&
           epoll_ctl(peer->cancel, EPOLL_CTL_ADD, peer->message.line, &(struct epoll_event){EPOLLRDHUP}) == 0 &&
           epoll_ctl(peer->cancel, EPOLL_CTL_ADD, peer->cancellation.signal, &(struct epoll_event){EPOLLIN}) == 0;
}

static void close_signals(struct peer *peer)
{
    close_fd(&peer->cancel);
    close_fd(&peer->cancellation.signal);
}

static void hand_over(struct connection *connection)
{
    if (open_signals(&connection->peer) && thread_start(&connection->thread, work, connection)) {
        TAILQ_REMOVE(&connection->loop->waiting, connection, link);
        TAILQ_INSERT_TAIL(&connection->loop->working, connection, link);
        return;
    }
    struct error error;
    close_signals(&connection->peer);
    fail(&error, ERROR_BUSY, "the server has run out of threads or descriptors");
    turn_away(connection, HTTP_STATUS_TOO_MANY_REQUESTS, &error);
}

static void advance(struct connection *connection)
{
    struct error error;
    struct incoming *message = &connection->peer.message;
    int status = incoming_parse(message, &error);
    if (connection->is_idle && message->has_begun) {
        connection->is_idle = false;
        connection->deadline = clock_now() + connection->loop->server->settings.client_timeout;
    }
    if (status)
        turn_away(connection, status, &error);
    else if (message->has_head)
        hand_over(connection);
    else
        await_bytes(connection);
}

static void on_readable(evutil_socket_t socket, short what, void *context)
{
    (void)socket;
    struct connection *connection = context;
    struct peer *peer = &connection->peer;
    bool is_late = what & EV_TIMEOUT || clock_now() >= connection->deadline;
    if (is_late && !peer->is_closing && peer->message.has_begun) {
        struct error error;
        fail(&error, ERROR_INVALID_REQUEST, "the request's line and headers came too slowly");
        turn_away(connection, HTTP_STATUS_REQUEST_TIMEOUT, &error);
    } else if (is_late) {
        drop(connection);
    } else if (peer->is_closing ? !discard(peer) : !incoming_receive(&peer->message)) {
        await_reset(connection);
    } else if (peer->is_closing) {
        await_bytes(connection);
    } else {
        advance(connection);
    }
}

static void on_returned(evutil_socket_t socket, short what, void *context)
{
    (void)socket, (void)what;
    struct connection *connection = context;
    struct loop *loop = connection->loop;
    pthread_join(connection->thread, NULL);
    close_signals(&connection->peer);
    TAILQ_REMOVE(&loop->working, connection, link);
    TAILQ_INSERT_TAIL(&loop->waiting, connection, link);
    connection->is_idle = true;
    connection->deadline = clock_now() + IDLE_TIME;
    if (connection->peer.is_closing || loop->server->is_stopping)
        drain(connection);
    else
        advance(connection);
}

static void welcome(struct loop *loop, int socket)
{
    struct server *server = loop->server;
    struct connection *connection = malloc(sizeof *connection);
    if (!connection) {
        close(socket);
        return;
    }
    if (server->metrics.connections >= loop->crowd && !TAILQ_EMPTY(&loop->waiting))
        drop(TAILQ_FIRST(&loop->waiting));
    *connection = (struct connection){loop,
                                      {socket, -1, {-1}, {-1}},
                                      event_new(loop->base, -1, 0, on_readable, connection),
                                      event_new(loop->base, -1, 0, on_returned, connection),
                                      clock_now() + server->settings.client_timeout};
    TAILQ_INSERT_TAIL(&loop->waiting, connection, link);
    bool has_room = ++server->metrics.connections <= server->settings.max_connections;
    struct error error;
    if (!connection->readable || !connection->returned) {
        drop(connection);
    } else if (!has_room) {
        fail(&error, ERROR_BUSY, "the server has as many requests as it takes at once");
        error_set_hint(&error, "try again shortly, or raise cloche serve's --max-connections");
        turn_away(connection, HTTP_STATUS_TOO_MANY_REQUESTS, &error);
    } else if (gateway_attach(server->gateway, socket, &connection->peer.message, &error)) {
        await_bytes(connection);
    } else {
        turn_away(connection, status_of_error(error.type), &error);
    }
}

static void set_timer(struct loop *loop, uint64_t time)
{
    struct timeval left = interval(time);
    event_add(loop->timer, &left);
}

static void on_arrival(evutil_socket_t listener, short what, void *context)
{
    (void)what;
    struct loop *loop = context;
    int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket >= 0) {
        welcome(loop, socket);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        event_del(loop->arrivals);
        set_timer(loop, 100 * MILLISECOND);
    }
}

static void on_timer(evutil_socket_t socket, short what, void *context)
{
    (void)socket, (void)what;
    struct loop *loop = context;
    if (!loop->server->is_stopping) {
        event_add(loop->arrivals, NULL);
        return;
    }
    for (struct connection *each = TAILQ_FIRST(&loop->working); each; each = TAILQ_NEXT(each, link)) {
        cancellation_request(&each->peer.cancellation, ERROR_UNAVAILABLE);
        if (loop->has_cancelled)
            shutdown(each->peer.socket, SHUT_RDWR);
    }
    loop->has_cancelled = true;
    set_timer(loop, LAST_WORDS_TIME);
}

static void on_cancel(evutil_socket_t cancel, short what, void *context)
{
    (void)cancel, (void)what;
    struct loop *loop = context;
    loop->server->is_stopping = true;
    event_del(loop->arrivals);
    listener_close(loop->server->listener);
    for (struct connection *next = NULL, *each = TAILQ_FIRST(&loop->waiting); each; each = next) {
        next = TAILQ_NEXT(each, link);
        drop(each);
    }
    set_timer(loop, loop->server->settings.grace);
    end_if_done(loop);
}

/* Idle connections have two descriptors each, and must leave half of all for the work. */
static uint64_t crowd_for(const struct server *server)
{
    struct rlimit limit;
    return smaller(server->settings.max_connections,
                   getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur / 4 : UINT64_MAX);
}

bool connections_serve(struct server *server, int cancel, struct error *error)
{
    struct loop loop = {server, evthread_use_pthreads() == 0 ? event_base_new() : NULL};
    if (!loop.base)
        return fail(error, ERROR_UNAVAILABLE, "cannot start the event loop");
    loop.crowd = crowd_for(server);
    TAILQ_INIT(&loop.waiting);
    TAILQ_INIT(&loop.working);
    loop.arrivals = event_new(loop.base, server->listener->socket, EV_READ | EV_PERSIST, on_arrival, &loop);
    loop.timer = event_new(loop.base, -1, 0, on_timer, &loop);
    bool is_ready = loop.arrivals && loop.timer && event_add(loop.arrivals, NULL) == 0 &&
                    event_base_once(loop.base, cancel, EV_READ, on_cancel, &loop, NULL) == 0;
    /* Threads still point into this frame, so there is no returning from a loop that has broken. */
    if (is_ready && event_base_loop(loop.base, EVLOOP_NO_EXIT_ON_EMPTY) != 0)
        abort();
    if (loop.arrivals)
        event_free(loop.arrivals);
    if (loop.timer)
        event_free(loop.timer);
    event_base_free(loop.base);
    libevent_global_shutdown();
    return is_ready || fail_no_memory(error);
}
