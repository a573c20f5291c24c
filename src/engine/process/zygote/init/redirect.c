/* To redirect a connection, the init connects the guest's own socket to a listener that lasts for that moment. So the
 * guest keeps its socket as it made it, and has every port for its own servers. A guest that changes the address or the
 * descriptor meanwhile gains nothing: the kernel has no route for it, and the helper checks the destination. */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/tcp_table.h"
#include "engine/process/zygote/init/init.h"
#include "engine/process/zygote/init/naming.h"

/* Over loopback a handshake is usually over when connect() returns. */
#define HANDSHAKE_TIME (20 * MILLISECOND)
#define MOST_LISTENED 4096

union address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static uint16_t port_of(const union address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->ipv4.sin_port : address->ipv6.sin6_port);
}

/* The caller may be any thread, and a pidfd is of a process. */
static int open_process(const struct init *init, pid_t thread)
{
    int pidfd = (int)syscall(SYS_pidfd_open, thread, 0);
    if (pidfd >= 0)
        return pidfd;
    char text[512] = "";
    snprintf(text, sizeof text, "%d/status", thread);
    SCOPED_FD int status = openat(init->space.proc, text, O_RDONLY | O_CLOEXEC);
    const char *line = status >= 0 && read(status, text, sizeof text - 1) > 0 ? strstr(text, "\nTgid:") : NULL;
    return line ? (int)syscall(SYS_pidfd_open, strtol(line + strlen("\nTgid:"), NULL, 10), 0) : -1;
}

/* Returns a descriptor of the call's socket, or -1 if that is not one for TCP. */
static int borrow_socket(const struct init *init, const struct seccomp_notif *call)
{
    int protocol = 0;
    SCOPED_FD int process = open_process(init, (pid_t)call->pid);
    SCOPED_FD int socket = (int)syscall(SYS_pidfd_getfd, process, (int)call->data.args[0], 0);
    return socket >= 0 && getsockopt(socket, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol}) == 0 &&
                   protocol == IPPROTO_TCP
               ? take_fd(&socket)
               : -1;
}

static bool has_listened(const struct guest_ways *ways, uint16_t port)
{
    const uint16_t *ports = (const uint16_t *)ways->listened.data;
    size_t count = ways->listened.length / sizeof port;
    bool is_there = count >= MOST_LISTENED;
    for (size_t i = 0; i < count; i++)
        is_there |= ports[i] == port;
    return is_there;
}

static int take_listen(struct init *init, const struct seccomp_notif *call)
{
    union address bound = {0};
    SCOPED_FD int socket = borrow_socket(init, call);
    if (socket < 0 || getsockname(socket, &bound.any, &(socklen_t){sizeof bound}) != 0)
        return LEFT_TO_KERNEL;
    /* The kernel would choose a port only once this has been answered. */
    if (!port_of(&bound) && listen(socket, 0) == 0)
        getsockname(socket, &bound.any, &(socklen_t){sizeof bound});
    uint16_t port = port_of(&bound);
    if (!has_listened(&init->ways, port))
        buffer_append(&init->ways.listened, (struct slice){(char *)&port, sizeof port});
    network_note_served(init, port);
    return LEFT_TO_KERNEL;
}

struct search {
    uint16_t port;
    bool is_found;
};

static bool see_listener(const struct tcp_entry *entry, void *context)
{
    struct search *search = context;
    search->is_found |= entry->is_listening && entry->local.port == search->port;
    return entry->is_listening && !search->is_found;
}

static bool is_listening(const struct init *init, uint16_t port)
{
    struct search search = {port};
    return !tcp_table_walk(init->space.proc, see_listener, &search) || search.is_found;
}

/* Sets `near` to where it listens, in the form that the guest's socket takes. */
static int open_listener(const union address *wanted, union address *near)
{
    bool is_ipv6 = wanted->any.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&wanted->ipv6.sin6_addr);
    *near = is_ipv6 ? (union address){.ipv6 = {AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT}}
                    : (union address){.ipv4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    SCOPED_FD int listener = socket(near->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, &near->any, sizeof *near) != 0 || listen(listener, 1) != 0 ||
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0 ||
        getsockname(listener, &near->any, &(socklen_t){sizeof *near}) != 0)
        return -1;
    tcp_tune_for_loopback(listener);
    if (wanted->any.sa_family != near->any.sa_family) {
        struct sockaddr_in6 mapped = {AF_INET6, near->ipv4.sin_port};
        (void)address_of_socket(&near->any, &mapped.sin6_addr);
        near->ipv6 = mapped;
    }
    return take_fd(&listener);
}

/* Returns an errno, or 0. */
static int redirect(struct init *init, int guest, const union address *wanted, const struct destination *destination)
{
    union address near;
    SCOPED_BUFFER struct buffer greeting = {0};
    SCOPED_FD int listener = open_listener(wanted, &near);
    destination_write(&greeting, FRAME_DESTINATION, destination);
    /* This connects without blocking, whatever the guest does to the socket's flags. */
    if (listener < 0 ||
        (sendto(guest, NULL, 0, MSG_FASTOPEN | MSG_DONTWAIT | MSG_NOSIGNAL, &near.any, sizeof near) < 0 &&
         errno != EINPROGRESS))
        return errno;
    SCOPED_FD int accepted = wait_for(listener, POLLIN, (struct wait){clock_now() + HANDSHAKE_TIME, -1}) == WAIT_READY
                                 ? accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)
                                 : -1;
    if (accepted >= 0 && !greeting.failed &&
        send(guest, greeting.data, greeting.length, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)greeting.length &&
        network_pass_on(init, destination->number, &accepted))
        return 0;
    return ECONNREFUSED;
}

/* A port of the sandbox's own comes before the host's. */
static int connect_locally(struct init *init, uint64_t owner, const char *host, uint16_t port)
{
    bool was_served = has_listened(&init->ways, port);
    if (network_route(init, owner, host, port) != ROUTE_NONE)
        return was_served && is_listening(init, port) ? LEFT_TO_KERNEL : 0;
    return was_served ? LEFT_TO_KERNEL : ECONNREFUSED;
}

static int take_connect(struct init *init, const struct seccomp_notif *call)
{
    union address wanted = {0};
    struct in6_addr address;
    size_t size = smaller((socklen_t)call->data.args[2], sizeof wanted);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    struct iovec theirs = {(void *)(uintptr_t)call->data.args[1], size};
    if (process_vm_readv((pid_t)call->pid, &(struct iovec){&wanted, size}, 1, &theirs, 1, 0) < 0 && errno == EPERM)
        network_refuse(init, network_find_owner(init, (pid_t)call->pid), REFUSAL_UNSEEN, "", 0);
    uint16_t port = port_of(&wanted);
    if (!address_of_socket(&wanted.any, &address) || !port)
        return LEFT_TO_KERNEL;
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&address);
    if (is_ipv4 && ntohl(address.s6_addr32[3]) == RESOLVER_ADDRESS && port == RESOLVER_PORT) {
        init->ways.last_asker = (pid_t)call->pid;
        return LEFT_TO_KERNEL;
    }
    if (is_ipv4 ? !address.s6_addr32[3] : IN6_IS_ADDR_UNSPECIFIED(&address))
        (void)address_parse(is_ipv4 ? "127.0.0.1" : "[::1]", &address);
    struct address_text literal = address_show(&address);
    const char *name = resolver_name_of(&init->ways, &address);
    const char *host = name ? name : literal.text;
    uint64_t owner = network_find_owner(init, (pid_t)call->pid);
    bool is_local = address_is_loopback(&address);
    int refusal = is_local                                 ? connect_locally(init, owner, host, port)
                  : network_route(init, owner, host, port) ? 0
                                                           : EACCES;
    SCOPED_FD int socket = refusal == LEFT_TO_KERNEL ? -1 : borrow_socket(init, call);
    /* A call that a signal has cut short is made again. */
    if (socket < 0 || getpeername(socket, &(union address){0}.any, &(socklen_t){sizeof wanted}) == 0)
        return LEFT_TO_KERNEL;
    if (!refusal)
        return redirect(init, socket, &wanted, &(struct destination){owner, port, slice_of(host)});
    /* A program that is given localhost tries both of its addresses. */
    network_refuse(init, owner, is_local ? REFUSAL_UNSERVED : REFUSAL_UNLISTED,
                   is_local && !is_ipv4 ? "127.0.0.1" : host, port);
    return is_local ? LEFT_TO_KERNEL : refusal;
}

void redirect_serve(struct init *init, int listener)
{
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0)
        return;
    int status = call.data.nr == SYS_listen    ? take_listen(init, &call)
                 : call.data.nr == SYS_connect ? take_connect(init, &call)
                                               : naming_serve(init, listener, &call);
    struct seccomp_notif_resp answer = {call.id, .error = status > 0 ? -status : 0,
                                        .flags = status == LEFT_TO_KERNEL ? SECCOMP_USER_NOTIF_FLAG_CONTINUE : 0};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}
