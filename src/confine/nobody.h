/* The user that native sandboxes and QEMU become if the caller is root. */
#pragma once

#include "base/buffer.h"

#define NOBODY 65534

/* Whether this is root, with other users to choose from. */
bool nobody_is_available(void);

/* Appends a map that keeps each id of this process's namespace as it is. `path` is its uid_map or its gid_map. True if
 * nobody is among them. */
bool nobody_list_ids(const char *path, struct buffer *map);
