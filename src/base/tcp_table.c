#include "base/tcp_table.h"

#include <fcntl.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <stdio.h>

#include "base/slice.h"

/* The columns of /proc/net/tcp. */
enum column {
    COLUMN_LOCAL = 1,
    COLUMN_REMOTE = 2,
    COLUMN_STATE = 3,
    COLUMN_USER = 7,
    COLUMN_INODE = 9,
    COLUMN_COUNT = 10,
};

static struct tcp_end map_ipv4(uint32_t address, uint16_t port)
{
    return (struct tcp_end){{.s6_addr32 = {0, 0, htonl(0xFFFF), address}}, port};
}

/* "ADDRESS:PORT" in hexadecimal, where the address is one word or four, each as it lies in memory. */
static struct tcp_end read_end(const char *text)
{
    struct slice port = slice_of(text);
    struct slice digits = slice_split(&port, ':');
    struct tcp_end end = map_ipv4(0, (uint16_t)strtoul(port.data, NULL, 16));
    for (size_t i = digits.length > 8 ? 0 : 3; i < 4; i++, digits = slice_after(digits, 8)) {
        char word[9] = "";
        memcpy(word, digits.data, smaller(digits.length, 8));
        end.address.s6_addr32[i] = (uint32_t)strtoul(word, NULL, 16);
    }
    return end;
}

static bool read_entry(char *line, struct tcp_entry *entry)
{
    const char *columns[COLUMN_COUNT];
    char *rest = NULL;
    for (size_t i = 0; i < COLUMN_COUNT; i++)
        if (!(columns[i] = strtok_r(i ? NULL : line, " ", &rest)))
            return false;
    *entry = (struct tcp_entry){read_end(columns[COLUMN_LOCAL]), read_end(columns[COLUMN_REMOTE]),
                                strtoul(columns[COLUMN_STATE], NULL, 16) == TCP_LISTEN,
                                strtoul(columns[COLUMN_INODE], NULL, 10) != 0,
                                (uid_t)strtoul(columns[COLUMN_USER], NULL, 10)};
    return is_digit(columns[0][0]);
}

static bool walk_family(int proc, const char *path, bool (*see)(const struct tcp_entry *, void *), void *context)
{
    SCOPED_FD int opened = openat(proc, path, O_RDONLY | O_CLOEXEC);
    FILE *table = opened >= 0 ? fdopen(opened, "r") : NULL;
    if (!table)
        return false;
    take_fd(&opened);
    char line[512];
    struct tcp_entry entry;
    for (bool goes_on = true; goes_on && fgets(line, sizeof line, table);)
        goes_on = !read_entry(line, &entry) || see(&entry, context);
    fclose(table);
    return true;
}

bool tcp_table_walk(int proc, bool (*see)(const struct tcp_entry *entry, void *context), void *context)
{
    return walk_family(proc, "thread-self/net/tcp", see, context) &&
           (walk_family(proc, "thread-self/net/tcp6", see, context) || errno == ENOENT);
}

/* One look-up, where the table would take milliseconds to read. False unless the kernel has found the socket. */
static bool ask_kernel(const struct sockaddr_in *local, const struct sockaddr_in *remote, struct tcp_entry *entry)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
                  {AF_INET, IPPROTO_TCP, .idiag_states = ~0U,
                   .id = {local->sin_port,
                          remote->sin_port,
                          {local->sin_addr.s_addr},
                          {remote->sin_addr.s_addr},
                          .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer;
    struct sockaddr_nl kernel = {AF_NETLINK};
    SCOPED_FD int line = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (line < 0 || connect(line, (struct sockaddr *)&kernel, sizeof kernel) != 0 ||
        send(line, &question, sizeof question, 0) < 0 ||
        recv(line, &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer ||
        answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return false;
    entry->is_listening = answer.body.idiag_state == TCP_LISTEN;
    entry->is_open = answer.body.idiag_inode;
    entry->user = answer.body.idiag_uid;
    return true;
}

static bool is_same(const struct tcp_end *one, const struct tcp_end *other)
{
    return one->port == other->port && IN6_ARE_ADDR_EQUAL(&one->address, &other->address);
}

static bool look_for(const struct tcp_entry *entry, void *context)
{
    struct tcp_entry *wanted = context;
    if (is_same(&entry->local, &wanted->local) && is_same(&entry->remote, &wanted->remote))
        *wanted = *entry;
    return !wanted->is_open;
}

bool tcp_find_peer_user(int connection, uid_t *user)
{
    struct sockaddr_in ours = {0};
    struct sockaddr_in theirs = {0};
    if (getsockname(connection, (struct sockaddr *)&ours, &(socklen_t){sizeof ours}) != 0 ||
        getpeername(connection, (struct sockaddr *)&theirs, &(socklen_t){sizeof theirs}) != 0)
        return false;
    struct tcp_entry entry = {map_ipv4(theirs.sin_addr.s_addr, ntohs(theirs.sin_port)),
                              map_ipv4(ours.sin_addr.s_addr, ntohs(ours.sin_port))};
    if (!ask_kernel(&theirs, &ours, &entry)) {
        SCOPED_FD int proc = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (!tcp_table_walk(proc, look_for, &entry))
            return false;
    }
    /* A socket that is closing is said to be root's, and in place of one that has gone the kernel gives a listener. */
    *user = entry.user;
    return entry.is_open && !entry.is_listening;
}

void tcp_reset(int socket)
{
    if (connect(socket, &(struct sockaddr){AF_UNSPEC}, sizeof(struct sockaddr)) != 0)
        shutdown(socket, SHUT_RDWR);
}

void tcp_tune_for_loopback(int socket)
{
    static const char unpaced[] = "reno";
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof unpaced - 1);
}
