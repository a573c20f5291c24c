/* A process's context: all that decides what it and its children may do. That is its users, groups and capabilities,
 * its namespaces, root, cgroups, limits, processors, priority, seccomp mode and security label, and its program. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* Appends a text that is equal for two processes only if their contexts are. `process` is 0 for this one. */
MUST_CHECK bool context_describe(pid_t process, struct buffer *out);

/* Appends this process's, which can turn off address randomisation for all that it starts. Under Yama, a peer's cannot
 * be read. */
MUST_CHECK bool context_add_personality(struct buffer *out);

/* The process at the other end of a Unix socket, if it is this user's and in sight. Otherwise 0. */
pid_t context_find_peer(int socket);

/* Both ends of a Unix socket call this before anything else is said. True if the other is in this one's context, and in
 * no Landlock domain that this one is outside of. */
MUST_CHECK bool context_check_peer(int socket);
