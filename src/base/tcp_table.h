/* What the kernel says of the TCP sockets in this process's network namespace. */
#pragma once

#include <netinet/in.h>

#include "base/scope.h"

/* An IPv4 address is given mapped, as ::ffff:a.b.c.d. */
struct tcp_end {
    struct in6_addr address;
    uint16_t port;
};

struct tcp_entry {
    struct tcp_end local;
    struct tcp_end remote;
    bool is_listening;
    bool is_open; /* some process still has it; otherwise `user` means nothing */
    uid_t user;
};

/* Shows `see` the IPv4 sockets and then the IPv6 ones, each with the listeners first. It returns false to skip the rest
 * of that family. `proc` is a descriptor of /proc. Sets errno on failure. */
MUST_CHECK bool tcp_table_walk(int proc, bool (*see)(const struct tcp_entry *entry, void *context), void *context);

/* Finds who made the other end of a connection over IPv4 loopback. False if that cannot be told, as when that end has
 * been closed already. */
MUST_CHECK bool tcp_find_peer_user(int connection, uid_t *user);

/* Ends a connection with a reset, even if a forked child has its descriptor too. Another kind of socket is shut. */
void tcp_reset(int socket);

/* Has it send at once: with no delay for small writes, and none of the pacing that a system's default of BBR brings. A
 * listener's connections inherit that. */
void tcp_tune_for_loopback(int socket);
