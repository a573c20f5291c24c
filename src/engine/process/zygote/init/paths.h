/* Paths as the guest knows them. The init can reach more than its guest, by way of /proc and its links, and without
 * namespaces it can see the whole host. So none is followed into /proc, or out of the guest's root.
 *
 * Each function that opens returns -1 with errno on failure. */
#pragma once

#include "engine/process/zygote/init/space.h"
#include "wire/files/system.h"

struct short_name {
    char text[MAX_NAME_LENGTH + 1];
};

/* With the flags of open(). */
MUST_CHECK int path_open(const struct space *space, struct file_path path, int flags);

/* The folder that holds the last name. */
MUST_CHECK int path_open_parent(const struct space *space, struct file_path path, struct short_name *name);

/* The last folder on the way that is there. */
MUST_CHECK int path_open_nearest_folder(const struct space *space, struct slice path);

/* Opens a folder of the scratch space again, in that file system's own mount. EBUSY if `name` there leads to a mount.
 */
MUST_CHECK int path_open_in_scratch(const struct space *space, int folder, const char *name);

/* The path in /proc of one of the init's own descriptors. */
struct short_name fd_name(int fd);

/* The init's capabilities pass over a file's mode, which binds the guest. This lays them aside, or takes them up. */
MUST_CHECK bool path_heed_modes(bool heeds);
