#include "hosts.h"

#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/thread.h"
#include "egress/lookup.h"
#include "egress/tls.h"
#include "fuzzing.h"

#define MOST_HOSTS 64

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
typeof(lookup_host) __wrap_lookup_host;
typeof(lookup_connect) __wrap_lookup_connect;
typeof(tls_connect) __wrap_tls_connect;
typeof(clock_gettime) __real_clock_gettime, __wrap_clock_gettime;
typeof(ppoll) __real_ppoll, __wrap_ppoll;
int __wrap___ppoll_chk(struct pollfd *watched, nfds_t count, const struct timespec *left, const sigset_t *mask,
                       size_t size);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

struct host {
    struct sent sent;
    int socket;
    int theirs;
    struct buffer heard;
    struct slice unsaid;
    bool is_raw;
    bool has_shown_head;
    bool is_answering;
    bool stays_open;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct host hosts[MOST_HOSTS];
static size_t host_count;
static struct slice script;
static void (*watcher)(const struct sent *sent);

static _Thread_local struct {
    bool is_helper;
    uint64_t skipped;
    client_mover *move;
    void *context;
    char last_name[MAX_HOST_LENGTH + 1];
} thread;

bool socket_has_backlog(int socket)
{
    int count = 0;
    CHECK(ioctl(socket, SIOCOUTQ, &count) == 0);
    return count;
}

bool socket_drain(int socket, struct buffer *into)
{
    char piece[16 * KILOBYTE];
    ssize_t count = 0;
    /* NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): it does not wait */
    while ((count = recv(socket, piece, sizeof piece, MSG_DONTWAIT)) > 0)
        buffer_append(into, (struct slice){piece, (size_t)count});
    return count < 0 && errno == EAGAIN;
}

static bool take_until(struct slice *rest, const char *end, struct slice *taken)
{
    const char *found = rest->length ? memmem(rest->data, rest->length, end, strlen(end)) : NULL;
    if (!found)
        return false;
    *taken = slice_first(*rest, (size_t)(found - rest->data));
    *rest = slice_after(*rest, taken->length + strlen(end));
    return true;
}

struct slice head_find(struct slice head, const char *name)
{
    for (slice_split(&head, '\n'); head.length;) {
        struct slice value = slice_split(&head, '\n');
        if (slice_is_any_case(slice_split(&value, ':'), name))
            return slice_trim(value);
    }
    return (struct slice){0};
}

bool head_take(struct slice *rest, struct slice *head)
{
    if (!take_until(rest, "\r\n\r\n", head))
        return false;
    head->length += strlen("\r\n");
    size_t framings = 0;
    struct slice line;
    for (struct slice lines = *head; take_until(&lines, "\r\n", &line);) {
        CHECK(!slice_has(line, '\r') && !slice_has(line, '\n') && !slice_has(line, '\0'));
        CHECK(line.length && line.data[0] != ' ' && line.data[0] != '\t');
        struct slice name = slice_trim(slice_split(&line, ':'));
        framings += slice_is_any_case(name, "content-length") || slice_is_any_case(name, "transfer-encoding");
    }
    CHECK(framings <= 1);
    return true;
}

bool body_take(struct slice *rest, struct slice head, struct buffer *body)
{
    bool is_chunked = head_find(head, "transfer-encoding").data;
    for (struct slice line;;) {
        uint64_t size = number_in(head_find(head, "content-length"));
        char *end = NULL;
        if (is_chunked && !take_until(rest, "\r\n", &line))
            return false;
        if (is_chunked)
            size = strtoull(line.data, &end, 16);
        CHECK(!is_chunked || (line.length && end == line.data + line.length));
        buffer_append(body, slice_first(*rest, size));
        if (rest->length < size + (is_chunked ? strlen("\r\n") : 0))
            return false;
        *rest = slice_after(*rest, size);
        CHECK(!is_chunked || (take_until(rest, "\r\n", &line) && !line.length));
        if (!is_chunked || !size)
            return true;
    }
}

static void begin_answer(struct host *host)
{
    host->unsaid = slice_split(&script, '\f');
    host->is_answering = true;
    host->stays_open = thread.move && slice_ends(host->unsaid, "\v");
}

/* As real hosts may, it answers a request once it has the head. */
static bool take_request(struct host *host)
{
    SCOPED_BUFFER struct buffer body = {0};
    struct slice rest = buffer_slice(&host->heard);
    struct sent sent = host->sent;
    if (host->is_raw || !head_take(&rest, &sent.head))
        return false;
    if (!host->has_shown_head) {
        watcher(&sent);
        begin_answer(host);
    }
    host->is_raw =
        slice_starts(sent.head, "CONNECT ") || (head_find(sent.head, "upgrade").data && has_text(host->unsaid, "101"));
    host->has_shown_head = !body_take(&rest, sent.head, &body);
    if (host->has_shown_head)
        return false;
    sent.body = buffer_slice(&body);
    if (body.length)
        watcher(&sent);
    buffer_drop_front(&host->heard, host->heard.length - rest.length);
    return true;
}

static enum move move_host(struct host *host)
{
    size_t before = host->heard.length;
    socket_drain(host->socket, &host->heard);
    bool has_heard = host->heard.length > before;
    while (has_heard && take_request(host)) {
    }
    if (!host->is_answering || socket_has_backlog(host->socket))
        return has_heard ? MOVE_MADE : MOVE_NONE;
    host->is_answering = host->unsaid.length;
    struct slice piece = slice_split(&host->unsaid, '\v');
    if (piece.length)
        send(host->socket, piece.data, piece.length, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (!host->is_answering && !host->stays_open)
        shutdown(host->socket, SHUT_WR);
    return host->is_answering && !piece.length ? MOVE_PAUSE : MOVE_MADE;
}

/* Returns a bit for each kind of move. */
static unsigned move_hosts(void)
{
    unsigned moves = 0;
    SCOPED_LOCK(&lock);
    for (size_t i = 0; i < host_count; i++)
        moves |= move_host(&hosts[i]);
    return moves;
}

void hosts_open(struct slice responses, void (*watch)(const struct sent *sent))
{
    script = responses;
    watcher = watch;
}

void hosts_close(void)
{
    move_hosts();
    for (; host_count; host_count--) {
        close(hosts[host_count - 1].socket);
        buffer_free(&hosts[host_count - 1].heard);
    }
    hosts_open((struct slice){0}, NULL);
}

void hosts_run(void *(*body)(void *), void *connection, client_mover *move, void *context)
{
    thread = (typeof(thread)){true, 0, move, context};
    body(connection);
    thread = (typeof(thread)){0};
}

bool __wrap_lookup_host(const char *host, struct addresses *addresses, struct error *error)
{
    struct slice name = slice_of(host);
    struct sent sent = {0};
    snprintf(sent.name, sizeof sent.name, "%s", host);
    memcpy(thread.last_name, sent.name, sizeof sent.name);
    SCOPED_LOCK(&lock);
    CHECK(watcher);
    watcher(&sent);
    addresses->count = address_parse(host, addresses->items);
    if (addresses->count || slice_starts(name, "unknown."))
        return addresses->count || fail(error, ERROR_TASK, "its name cannot be resolved");
    bool is_private = slice_starts(name, "private.") || slice_starts(name, "mixed.");
    addresses->count = slice_starts(name, "mixed.") ? 2 : 1;
    return address_parse(PUBLIC_ADDRESS, &addresses->items[1]) &&
           address_parse(slice_is(name, "localhost") ? "127.0.0.1"
                         : is_private                ? PRIVATE_ADDRESS
                                                     : PUBLIC_ADDRESS,
                         addresses->items);
}

int __wrap_lookup_connect(struct connection *connection, const struct addresses *addresses, uint16_t port,
                          uint64_t deadline, struct in6_addr *chosen)
{
    (void)deadline;
    struct sent sent = {.port = port};
    int ends[2];
    memcpy(sent.name, thread.last_name, sizeof sent.name);
    SCOPED_LOCK(&lock);
    CHECK(addresses->count);
    for (size_t i = 0; i < addresses->count; i++) {
        *chosen = sent.address = addresses->items[i];
        watcher(&sent);
    }
    errno = ECONNREFUSED;
    if (!script.length || host_count == MOST_HOSTS)
        return -1;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    struct host *host = &hosts[host_count++];
    *host = (struct host){sent, ends[0], ends[1]};
    host->is_raw = connection->attempt.target.scheme == SCHEME_TCP && !connection->session->policy.proxy.port;
    if (host->is_raw)
        begin_answer(host);
    return ends[1];
}

bool __wrap_tls_connect(struct connection *connection, struct transport *transport, const char *host, uint64_t deadline,
                        struct error *error)
{
    (void)connection, (void)deadline;
    SCOPED_LOCK(&lock);
    struct host *last = &hosts[host_count - 1];
    while (last->theirs != transport->socket)
        last--;
    last->sent.has_tls = true;
    return strcmp(last->sent.name, host) == 0 || fail(error, ERROR_TASK, "a stand-in has no TLS through a proxy");
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    int status = __real_clock_gettime(clock, time);
    if (status == 0 && clock == CLOCK_MONOTONIC)
        *time = clock_timespec((uint64_t)time->tv_sec * SECOND + (uint64_t)time->tv_nsec + thread.skipped);
    return status;
}

int __wrap_ppoll(struct pollfd *watched, nfds_t count, const struct timespec *left, const sigset_t *mask)
{
    for (bool is_stuck = false; thread.is_helper;) {
        unsigned moves = move_hosts() | (thread.move ? thread.move(thread.context, is_stuck) : MOVE_NONE);
        int ready = __real_ppoll(watched, count, &(struct timespec){0}, mask);
        if (ready)
            return ready;
        /* What is due only after centuries is never due. */
        if (left && left->tv_sec <= INT32_MAX && moves != MOVE_MADE) {
            thread.skipped += (uint64_t)left->tv_sec * SECOND + (uint64_t)left->tv_nsec;
            return 0;
        }
        if (!moves && !thread.move)
            break;
        CHECK(moves || !is_stuck);
        is_stuck = !moves;
    }
    return __real_ppoll(watched, count, left, mask);
}

int __wrap___ppoll_chk(struct pollfd *watched, nfds_t count, const struct timespec *left, const sigset_t *mask,
                       size_t size)
{
    CHECK(count <= size / sizeof *watched);
    return __wrap_ppoll(watched, count, left, mask);
}
