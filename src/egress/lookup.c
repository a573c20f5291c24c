#include "egress/lookup.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

#define HEAD_START (250 * MILLISECOND)
#define MOST_SETTINGS 8

static struct {
    const char *path;
    ino_t file;
} settings[MOST_SETTINGS];

static ino_t identify(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

void lookup_note_settings(const char *const *paths, size_t count)
{
    for (size_t i = 0; i < smaller(count, MOST_SETTINGS); i++) {
        settings[i].path = paths[i];
        settings[i].file = identify(paths[i]);
    }
}

static void leave_if_stale(void)
{
    for (size_t i = 0; i < MOST_SETTINGS && settings[i].path; i++)
        if (identify(settings[i].path) != settings[i].file)
            _exit(0);
}

bool lookup_host(const char *host, struct addresses *addresses, struct error *error)
{
    addresses->count = address_parse(host, addresses->items);
    if (addresses->count)
        return true;
    struct addrinfo *found = NULL;
    int status = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (status != 0) {
        leave_if_stale();
        return fail(error, ERROR_TASK, "its name cannot be resolved (%s)", gai_strerror(status));
    }
    /* Half of the room is kept for each family, since a network may route only one. */
    size_t of_family[2] = {0};
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        if (of_family[each->ai_family == AF_INET]++ < MOST_OTHERS / 2)
            addresses->count += address_of_socket(each->ai_addr, &addresses->items[addresses->count]);
    freeaddrinfo(found);
    return addresses->count || fail(error, ERROR_TASK, "its name has no address");
}

static int start_connecting(const struct in6_addr *address, uint16_t port)
{
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(address);
    struct sockaddr_in ipv4 = {AF_INET, htons(port), {address->s6_addr32[3]}};
    struct sockaddr_in6 ipv6 = {AF_INET6, htons(port), .sin6_addr = *address};
    SCOPED_FD int made = socket(is_ipv4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (made < 0 || setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0 ||
        setsockopt(made, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)) != 0)
        return -1;
    int status = is_ipv4 ? connect(made, (struct sockaddr *)&ipv4, sizeof ipv4)
                         : connect(made, (struct sockaddr *)&ipv6, sizeof ipv6);
    return status == 0 || errno == EINPROGRESS ? take_fd(&made) : -1;
}

struct race {
    struct pollfd sockets[MOST_OTHERS];
    size_t started;
    size_t open;
    int cause; /* of the last failure */
};

static void race_end(struct race *race)
{
    for (size_t i = 0; i < race->started; i++)
        close_fd(&race->sockets[i].fd);
}

/* Returns the index of one that has connected, or `started`. */
static size_t race_judge(struct race *race)
{
    for (size_t i = 0; i < race->started; i++) {
        if (!race->sockets[i].revents)
            continue;
        if (getsockopt(race->sockets[i].fd, SOL_SOCKET, SO_ERROR, &race->cause, &(socklen_t){sizeof(int)}) == 0 &&
            !race->cause)
            return i;
        close_fd(&race->sockets[i].fd);
        race->open--;
    }
    return race->started;
}

int lookup_connect(struct connection *connection, const struct addresses *addresses, uint16_t port, uint64_t deadline,
                   struct in6_addr *chosen)
{
    __attribute__((cleanup(race_end))) struct race race = {0};
    while (race.open || race.started < addresses->count) {
        if (race.started < addresses->count) {
            int made = start_connecting(&addresses->items[race.started], port);
            race.sockets[race.started++] = (struct pollfd){made, POLLOUT};
            race.cause = made < 0 ? errno : race.cause;
            race.open += made >= 0;
            if (made < 0)
                continue;
        }
        uint64_t until = race.started < addresses->count ? clock_now() + HEAD_START : deadline;
        bool goes_on = connection_poll(connection, race.sockets, race.started, until);
        size_t winner = goes_on ? race_judge(&race) : race.started;
        if (winner < race.started) {
            *chosen = addresses->items[winner];
            return take_fd(&race.sockets[winner].fd);
        }
        if (!goes_on || clock_now() >= deadline) {
            errno = goes_on ? ETIMEDOUT : ECANCELED;
            return -1;
        }
    }
    errno = race.cause;
    return -1;
}
