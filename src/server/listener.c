#include "server/listener.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/un.h>

#include "base/text.h"
#include "model/units.h"

#define SOCKET_KIND (SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)

static bool fail_to_listen(const char *address, struct error *error)
{
    bool is_taken = errno == EADDRINUSE;
    fail_errno(error, ERROR_UNAVAILABLE, "cannot listen on %s", address);
    return is_taken && with_hint(error, "stop what is listening there, or choose another address with --listen");
}

static bool remove_if_stale(const struct sockaddr_un *name, struct error *error)
{
    struct stat file;
    if (lstat(name->sun_path, &file) != 0)
        return true;
    if (!S_ISSOCK(file.st_mode)) {
        fail(error, ERROR_INVALID_REQUEST, "cannot listen on %s: it exists, and is not a socket", name->sun_path);
        return with_hint(error, "choose another path with --listen");
    }
    SCOPED_FD int probe = socket(AF_UNIX, SOCKET_KIND, 0);
    if (probe < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot tell whether %s is in use", name->sun_path);
    if (connect(probe, (const struct sockaddr *)name, sizeof *name) != 0 && errno == ECONNREFUSED)
        unlink(name->sun_path);
    return true;
}

static bool open_path(struct listener *listener, const char *path, struct error *error)
{
    struct sockaddr_un name = {AF_UNIX};
    if (strlen(path) >= sizeof name.sun_path)
        return fail(error, ERROR_INVALID_REQUEST, "a socket's path may have %zu bytes at most, and %s is longer",
                    sizeof name.sun_path - 1, path);
    memcpy(name.sun_path, path, strlen(path));
    if (!remove_if_stale(&name, error))
        return false;
    SCOPED_FD int made = socket(AF_UNIX, SOCKET_KIND, 0);
    /* As with a port on loopback, the token is the guard. The folder's mode can narrow who may connect. */
    mode_t mask = umask(0111);
    bool is_bound = made >= 0 && bind(made, (struct sockaddr *)&name, sizeof name) == 0;
    umask(mask);
    if (!is_bound || listen(made, SOMAXCONN) != 0 || lstat(path, &listener->file) != 0)
        return fail_to_listen(path, error);
    snprintf(listener->address, sizeof listener->address, "%s", path);
    listener->is_path = listener->is_local = true;
    listener->socket = take_fd(&made);
    return true;
}

static bool listen_at(struct listener *listener, const struct addrinfo *found)
{
    static const int yes = 1;
    struct sockaddr_storage name;
    socklen_t size = sizeof name;
    char host[64];
    char port[8];
    SCOPED_FD int made = socket(found->ai_family, SOCKET_KIND, 0);
    /* Connections inherit the last two. */
    if (made < 0 || setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
        setsockopt(made, SOL_SOCKET, SO_KEEPALIVE, &yes, sizeof yes) != 0 ||
        setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) != 0 ||
        bind(made, found->ai_addr, found->ai_addrlen) != 0 || listen(made, SOMAXCONN) != 0 ||
        getsockname(made, (struct sockaddr *)&name, &size) != 0 ||
        getnameinfo((struct sockaddr *)&name, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return false;
    snprintf(listener->address, sizeof listener->address,
             found->ai_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    listener->is_local = slice_starts(slice_of(host), "127.") || strcmp(host, "::1") == 0;
    listener->socket = take_fd(&made);
    return true;
}

static bool open_port(struct listener *listener, const char *address, struct slice port, struct error *error)
{
    struct slice host = slice_first(slice_of(address), strlen(address) - smaller(port.length + 1, strlen(address)));
    if (slice_starts(host, "[") && slice_ends(host, "]"))
        host = slice_after(slice_first(host, host.length - 1), 1);
    host = host.length ? host : slice_of("127.0.0.1");
    snprintf(listener->host, sizeof listener->host, "%.*s", (int)host.length, host.data);

    struct addrinfo *found = NULL;
    struct addrinfo wanted = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    int status = getaddrinfo(listener->host, port.data, &wanted, &found);
    if (status != 0)
        return fail(error, ERROR_INVALID_REQUEST, "cannot listen on %s: %s", address, gai_strerror(status));
    const struct addrinfo *next = found;
    while (next && !listen_at(listener, next))
        next = errno == EADDRINUSE ? NULL : next->ai_next;
    bool is_open = next || fail_to_listen(address, error);
    freeaddrinfo(found);
    return is_open;
}

bool listener_open(struct listener *listener, const char *address, struct error *error)
{
    *listener = (struct listener){.socket = -1};
    struct slice text = slice_of(address);
    struct slice port = slice_after_last(text, ':');
    bool is_url = strstr(address, "://");
    if (!is_url && (slice_has(text, '/') || slice_ends(text, ".sock")))
        return open_path(listener, address, error);
    uint64_t number = 0;
    if (!is_url && strspn(port.data, "0123456789") == port.length && units_parse_count(port, &number) &&
        number <= UINT16_MAX)
        return open_port(listener, address, port, error);
    fail(error, ERROR_INVALID_REQUEST, "--listen must be a port, HOST:PORT or a socket's path, not \"%s\"", address);
    return with_hint(error, "write it as 7420, 127.0.0.1:7420 or ./cloche.sock");
}

void listener_close(struct listener *listener)
{
    struct stat file;
    if (listener->socket >= 0 && listener->is_path && lstat(listener->address, &file) == 0 &&
        file.st_dev == listener->file.st_dev && file.st_ino == listener->file.st_ino)
        unlink(listener->address);
    close_fd(&listener->socket);
}
