#include "engine/process/zygote/init/ports.h"

#include <fcntl.h>
#include <poll.h>

#include "base/tcp_table.h"
#include "engine/process/zygote/init/init.h"
#include "wire/port.h"
#include "wire/tunnel.h"

/* From here on, a listener has most likely let the kernel choose, as Deno's inspector does. */
#define FIRST_EPHEMERAL_PORT 32768

enum side {
    GUEST,
    SUPERVISOR,
};

struct port_stream {
    struct stream stream;
    enum {
        STAGE_UNASKED,
        STAGE_CONNECTING,
        STAGE_CARRYING,
    } stage;
    struct port_question question;
    int family; /* that is being tried */
    struct watcher sides[2];
    struct tunnel tunnel;
};

static struct tunnel_pipe spare;

struct probe {
    uint16_t port;
    struct port_answer answer;
};

static bool see_listener(const struct tcp_entry *entry, void *context)
{
    struct probe *probe = context;
    const struct in6_addr *address = &entry->local.address;
    uint32_t ipv4 = ntohl(address->s6_addr32[3]);
    bool is_reached = IN6_IS_ADDR_V4MAPPED(address) ? ipv4 == INADDR_ANY || ipv4 == INADDR_LOOPBACK
                                                    : IN6_IS_ADDR_UNSPECIFIED(address) || IN6_IS_ADDR_LOOPBACK(address);
    if (entry->is_listening && is_reached && entry->local.port == probe->port)
        probe->answer.status = 0;
    else if (entry->is_listening && is_reached && entry->local.port < FIRST_EPHEMERAL_PORT)
        probe->answer.other_port = entry->local.port;
    return entry->is_listening && probe->answer.status;
}

/* Without connecting, since a server may accept only once. */
static struct port_answer probe_port(const struct init *init, uint16_t port)
{
    struct probe probe = {port, {ECONNREFUSED}};
    if (!tcp_table_walk(init->space.proc, see_listener, &probe))
        probe.answer.status = errno;
    return probe.answer;
}

/* The stream is new, so it has room. `socket` may be -1. */
static bool answer(const struct init *init, const struct stream *stream, struct port_answer said, int socket)
{
    SCOPED_BUFFER struct buffer frame = {0};
    said.is_frozen = init->state == INIT_FROZEN;
    port_answer_write(&frame, said);
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof socket)];
    } control = {.room = {0}};
    control.header = (struct cmsghdr){CMSG_LEN(sizeof socket), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &socket, sizeof socket);
    struct msghdr message = {.msg_iov = &(struct iovec){frame.data, frame.length},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = socket < 0 ? 0 : sizeof control};
    return !frame.failed &&
           sendmsg(stream->channel.socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)frame.length;
}

static bool conclude(const struct init *init, struct stream *stream, struct port_answer said, int socket)
{
    stream->is_done = true;
    return answer(init, stream, said, socket);
}

/* Returns 0, EINPROGRESS or why not. It may be called again to learn how an attempt has gone. */
static int try_connecting(struct port_stream *port)
{
    struct sockaddr_in ipv4 = {AF_INET, htons(port->question.port), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr_in6 ipv6 = {AF_INET6, htons(port->question.port), .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int *guest = &port->sides[GUEST].fd;
    if (*guest < 0 && (*guest = socket(port->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0)
        return errno;
    int status = port->family == AF_INET ? connect(*guest, (struct sockaddr *)&ipv4, sizeof ipv4)
                                         : connect(*guest, (struct sockaddr *)&ipv6, sizeof ipv6);
    return status == 0 ? 0 : errno == EALREADY ? EINPROGRESS : errno;
}

static bool carry(struct init *init, struct port_stream *port)
{
    struct pollfd sides[2];
    for (size_t side = 0; side < 2; side++) {
        int events = tunnel_events(&port->tunnel, side);
        sides[side] = (struct pollfd){events < 0 ? -1 : port->sides[side].fd, (short)events};
    }
    if (poll(sides, 2, 0) < 0 || !tunnel_pump(&port->tunnel, (int[]){sides[0].revents, sides[1].revents}, &spare))
        return false;
    for (size_t side = 0; side < 2; side++) {
        int events = tunnel_events(&port->tunnel, side);
        if (!watcher_set(init, &port->sides[side], events < 0 ? 0 : (uint32_t)events | EPOLLHUP))
            return false;
    }
    return true;
}

/* From here on the stream has no frames, so its socket is taken from the loop that reads them. */
static bool begin_carrying(struct init *init, struct port_stream *port)
{
    struct stream *stream = &port->stream;
    if (!answer(init, stream, (struct port_answer){0}, -1) || !watcher_set(init, &stream->watcher, 0) ||
        fcntl(stream->channel.socket, F_SETFL, O_NONBLOCK) != 0)
        return false;
    stream->watcher.fd = -1;
    port->sides[SUPERVISOR].fd = take_fd(&stream->channel.socket);
    port->tunnel = (struct tunnel){{port->sides[GUEST].fd, port->sides[SUPERVISOR].fd}};
    port->stage = STAGE_CARRYING;
    return carry(init, port);
}

static bool go_on_connecting(struct init *init, struct port_stream *port)
{
    int status = try_connecting(port);
    status = status == EINPROGRESS ? try_connecting(port) : status;
    if (status == ECONNREFUSED && port->family == AF_INET) {
        watcher_close(init, &port->sides[GUEST]);
        port->family = AF_INET6;
        status = try_connecting(port);
    }
    if (status == EINPROGRESS)
        return watcher_set(init, &port->sides[GUEST], EPOLLOUT);
    if (status == EAFNOSUPPORT || status == EADDRNOTAVAIL || status == ENETUNREACH)
        status = port->family == AF_INET6 ? ECONNREFUSED : status;
    if (status)
        return conclude(init, &port->stream, (struct port_answer){status}, -1);
    tcp_tune_for_loopback(port->sides[GUEST].fd);
    return port->question.wish == PORT_CARRY
               ? begin_carrying(init, port)
               : conclude(init, &port->stream, (struct port_answer){0}, port->sides[GUEST].fd);
}

static bool port_take(struct init *init, struct stream *stream, struct frame *frame)
{
    struct port_stream *port = (struct port_stream *)stream;
    if (port->stage != STAGE_UNASKED || !port_question_read(frame, &port->question))
        return false;
    /* Without namespaces, loopback is the host's own. */
    if (!has_namespaces(init->space.zygote))
        return conclude(init, stream, (struct port_answer){ENETDOWN}, -1);
    if (port->question.wish == PORT_PROBE)
        return conclude(init, stream, probe_port(init, port->question.port), -1);
    port->sides[GUEST] = port->sides[SUPERVISOR] = (struct watcher){stream, -1};
    port->family = AF_INET;
    port->stage = STAGE_CONNECTING;
    return true;
}

static bool port_pump(struct init *init, struct stream *stream)
{
    struct port_stream *port = (struct port_stream *)stream;
    return port->stage == STAGE_UNASKED || (port->stage == STAGE_CONNECTING ? go_on_connecting : carry)(init, port);
}

static void port_close(struct init *init, struct stream *stream)
{
    struct port_stream *port = (struct port_stream *)stream;
    if (port->stage == STAGE_CARRYING)
        tunnel_end(&port->tunnel);
    for (size_t side = 0; port->stage != STAGE_UNASKED && side < 2; side++)
        watcher_close(init, &port->sides[side]);
}

const struct stream_type port_stream_type = {sizeof(struct port_stream), port_take, port_pump, port_close};
