/* The thread that accepts connections on a sandbox's listeners, and carries them. It takes no signal, SIGPIPE included.
 *
 * It uses poll(), since an epoll set would keep a closed socket that a forked child of the program still has. */
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/tcp_table.h"
#include "base/thread.h"
#include "supervisor/sandbox/exposure.h"
#include "wire/tunnel.h"

/* More wait in their listener's backlog. */
#define MAX_CONNECTIONS 256
#define MOST_ARRIVALS_A_TURN 16
/* After running out of descriptors. */
#define ACCEPT_PAUSE (100 * MILLISECOND)

enum side {
    CLIENT,
    GUEST,
};

struct connection {
    struct exposure *exposure;
    struct port_dial dial;
    struct tunnel tunnel; /* whose guest is -1 until the dial is answered */
};

enum {
    WAKE,
    LIFELINE,
    FIRST_LISTENER,
};

struct port_forwarder {
    struct sandbox *sandbox;
    pthread_t thread;
    int wake;
    int lifeline;      /* a stream that ends with the sandbox */
    bool has_finished; /* under the lock: it will not look at the list again */

    /* The thread's own. */
    uint64_t accept_at;
    struct tunnel_pipe spare;
    struct exposure *listeners[MAX_EXPOSURES];
    size_t listener_count;
    struct connection connections[MAX_CONNECTIONS];
    size_t count;
    struct pollfd watched[FIRST_LISTENER + MAX_EXPOSURES + 2 * MAX_CONNECTIONS];
};

static void drop(struct port_forwarder *forwarder, struct connection *connection)
{
    tunnel_end(&connection->tunnel);
    close_fd(&connection->tunnel.sockets[CLIENT]);
    port_dial_close(&connection->dial);
    exposure_release(connection->exposure);
    *connection = forwarder->connections[--forwarder->count];
}

/* Root could reach the sandbox anyway. */
static bool is_callers(int client)
{
    uid_t user = 0;
    return tcp_find_peer_user(client, &user) && (user == geteuid() || user == 0);
}

static void welcome(struct port_forwarder *forwarder, struct exposure *exposure)
{
    for (int arrivals = 0; arrivals < MOST_ARRIVALS_A_TURN && forwarder->count < MAX_CONNECTIONS; arrivals++) {
        int client = accept4(exposure->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (client < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
                forwarder->accept_at = clock_now() + ACCEPT_PAUSE;
            return;
        }
        struct error ignored;
        struct connection *connection = &forwarder->connections[forwarder->count++];
        *connection = (struct connection){exposure, {-1, -1}, {{client, -1}}};
        exposure->references++;
        if (is_callers(client) && port_dial_begin(&connection->dial, exposure, false, &ignored))
            exposure_note_traffic(exposure);
        else
            drop(forwarder, connection);
    }
}

/* False once it is over. */
static bool advance(struct port_forwarder *forwarder, struct connection *connection, const struct pollfd *sides)
{
    struct tunnel *tunnel = &connection->tunnel;
    struct port_dial *dial = &connection->dial;
    if (tunnel->sockets[GUEST] < 0) {
        enum wait_result result =
            sides[GUEST].revents || clock_now() >= dial->deadline ? port_dial_advance(dial) : WAIT_WOKEN;
        if (result == WAIT_READY && !dial->answer.status)
            tunnel->sockets[GUEST] = dial->socket;
        return !sides[CLIENT].revents && (result == WAIT_WOKEN || tunnel->sockets[GUEST] >= 0);
    }
    bool goes_on = tunnel_pump(tunnel, (int[]){sides[CLIENT].revents, sides[GUEST].revents}, &forwarder->spare);
    if (tunnel->has_moved)
        exposure_note_traffic(connection->exposure);
    tunnel->has_moved = false;
    return goes_on;
}

/* Fills in two places. Returns when it must be looked at in any case. */
static uint64_t watch(const struct connection *connection, struct pollfd *sides)
{
    const struct tunnel *tunnel = &connection->tunnel;
    if (tunnel->sockets[GUEST] < 0) {
        sides[CLIENT] = (struct pollfd){tunnel->sockets[CLIENT]};
        sides[GUEST] = (struct pollfd){connection->dial.stream, POLLIN};
        return connection->dial.deadline;
    }
    for (size_t side = 0; side < 2; side++) {
        int events = tunnel_events(tunnel, side);
        sides[side] = (struct pollfd){events < 0 ? -1 : tunnel->sockets[side], (short)events};
    }
    return NEVER;
}

/* Reads the sandbox's list again, or with `is_over` empties it. False if there is nothing left to serve. */
static bool take_list(struct port_forwarder *forwarder, bool is_over)
{
    struct port_table *table = &forwarder->sandbox->ports;
    while (forwarder->listener_count)
        exposure_release(forwarder->listeners[--forwarder->listener_count]);
    eventfd_read(forwarder->wake, &(eventfd_t){0});
    SCOPED_LOCK(&table->lock);
    if (is_over)
        exposures_end(table);
    for (struct exposure *each = LIST_FIRST(&table->exposures); each; each = LIST_NEXT(each, link)) {
        each->references++;
        forwarder->listeners[forwarder->listener_count++] = each;
    }
    forwarder->has_finished = !forwarder->listener_count;
    return !forwarder->has_finished;
}

static bool take_turn(struct port_forwarder *forwarder)
{
    struct pollfd *watched = forwarder->watched;
    struct pollfd *pairs = watched + FIRST_LISTENER + forwarder->listener_count;
    uint64_t now = clock_now();
    bool is_pausing = now < forwarder->accept_at;
    uint64_t deadline = smaller(sandbox_idle_at(forwarder->sandbox), is_pausing ? forwarder->accept_at : NEVER);
    watched[WAKE] = (struct pollfd){forwarder->wake, POLLIN};
    watched[LIFELINE] = (struct pollfd){forwarder->lifeline, POLLIN};
    for (size_t i = 0; i < forwarder->listener_count; i++)
        watched[FIRST_LISTENER + i] = (struct pollfd){
            is_pausing || forwarder->count == MAX_CONNECTIONS ? -1 : forwarder->listeners[i]->listener, POLLIN};
    for (size_t i = 0; i < forwarder->count; i++)
        deadline = smaller(deadline, watch(&forwarder->connections[i], pairs + 2 * i));

    struct timespec left = clock_timespec(deadline - smaller(deadline, now));
    if ((ppoll(watched, (nfds_t)(pairs - watched) + 2 * forwarder->count, &left, NULL) < 0 && errno != EINTR) ||
        watched[LIFELINE].revents || forwarder->sandbox->why_gone || clock_now() >= sandbox_idle_at(forwarder->sandbox))
        return take_list(forwarder, true);

    /* From the last, since that takes the place of one that is dropped. */
    for (size_t i = forwarder->count; i--;)
        if (!advance(forwarder, &forwarder->connections[i], pairs + 2 * i))
            drop(forwarder, &forwarder->connections[i]);
    if (watched[WAKE].revents)
        return take_list(forwarder, false);
    for (size_t i = 0; i < forwarder->listener_count; i++)
        if (watched[FIRST_LISTENER + i].revents)
            welcome(forwarder, forwarder->listeners[i]);
    return true;
}

/* The init has left that to us, since it sees none of the traffic. Taking a turn is what ends an idle sandbox. */
static void expire(const struct port_forwarder *forwarder)
{
    SCOPED_OPERATION struct operation operation = {forwarder->sandbox, ACCESS_ALONE};
    struct error ignored;
    if (!forwarder->sandbox->why_gone && clock_now() >= sandbox_idle_at(forwarder->sandbox))
        (void)operation_await_turn(&operation, forwarder->wake, &ignored);
}

static void *serve(void *context)
{
    struct port_forwarder *forwarder = context;
    for (bool goes_on = take_list(forwarder, false); goes_on;) {
        goes_on = take_turn(forwarder);
        for (size_t i = forwarder->count; i--;)
            if (forwarder->connections[i].exposure->has_ended)
                drop(forwarder, &forwarder->connections[i]);
    }
    tunnel_pipe_close(&forwarder->spare);
    shutdown(forwarder->lifeline, SHUT_RDWR);
    close_fd(&forwarder->lifeline);
    expire(forwarder);
    return NULL;
}

void port_forwarder_wake(struct port_forwarder *forwarder)
{
    if (forwarder)
        eventfd_write(forwarder->wake, 1);
}

void port_forwarder_free(struct port_forwarder *forwarder)
{
    if (!forwarder)
        return;
    pthread_join(forwarder->thread, NULL);
    close(forwarder->wake);
    free(forwarder);
}

bool port_forwarder_start(const struct operation *operation, struct error *error)
{
    struct port_table *table = &operation->sandbox->ports;
    port_forwarder_wake(table->forwarder);
    if (table->forwarder && !table->forwarder->has_finished)
        return true;
    port_forwarder_free(table->forwarder);
    table->forwarder = NULL;

    __attribute__((cleanup(channel_close))) struct channel lifeline;
    if (!operation_open_stream(operation, STREAM_PORT, 0, &lifeline, error))
        return false;
    SCOPED_FD int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct port_forwarder *forwarder = wake >= 0 ? calloc(1, sizeof *forwarder) : NULL;
    if (forwarder) {
        forwarder->sandbox = operation->sandbox;
        forwarder->wake = wake;
        forwarder->lifeline = lifeline.socket;
    }
    if (!forwarder || !thread_start(&forwarder->thread, serve, forwarder)) {
        free(forwarder);
        return fail(error, ERROR_UNAVAILABLE,
                    "cannot serve a port: this process has run out of threads or descriptors");
    }
    take_fd(&wake);
    take_fd(&lifeline.socket);
    table->forwarder = forwarder;
    return true;
}
