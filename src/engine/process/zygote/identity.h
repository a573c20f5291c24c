/* Who a sandbox is. On the host it is the caller, or nobody if the caller is root, whom no limit on processes binds. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "confine/nobody.h"

#define GUEST_ID 1000

/* fork(), into new namespaces. */
pid_t fork_into(int namespaces);

/* Writes the maps of a new user namespace from inside: it has one user and one group, which are the given ones. */
MUST_CHECK bool identity_map_self(uid_t inner_user, gid_t inner_group, uid_t user, gid_t group);

/* Writes them from outside, as root: every id stays what it is. */
MUST_CHECK bool identity_map_all(pid_t process);

/* As root: a detached copy of the mounts at `folder`, in which what the folder's owner has is nobody's. -1 with errno
 * where the kernel or the file system cannot. */
MUST_CHECK int identity_lend_tree(int folder);
