/* From a name to a connected socket. */
#pragma once

#include "egress/waiting.h"

struct addresses {
    struct in6_addr items[MOST_OTHERS];
    size_t count;
};

/* Before confinement. Landlock ties a right to a file and not to its name, so once one of these has been replaced, a
 * lookup that fails ends the helper, and the supervisor starts another. */
void lookup_note_settings(const char *const *paths, size_t count);

/* The error says only why. */
MUST_CHECK bool lookup_host(const char *host, struct addresses *addresses, struct error *error);

/* Tries them in turn, without waiting for one to fail before the next. Returns the socket, or -1 with errno. */
MUST_CHECK int lookup_connect(struct connection *connection, const struct addresses *addresses, uint16_t port,
                              uint64_t deadline, struct in6_addr *chosen);
