/* Serves one sandbox's calls on its mounts.
 *
 * Every path is resolved by the kernel beneath a folder that is already open, so no "..", link or rename leads
 * out. Only regular files and folders can be opened, and no link can be made. */
#pragma once

#include "broker/broker.h"
#include "wire/mount.h"

#define MAX_MOUNT_HANDLES 256

struct mount_handle {
    int fd; /* -1 when closed */
    const struct mount *mount;
    bool is_writable;
    bool is_file;
};

/* Set the first two members, and zero the rest. */
struct mount_server {
    struct broker *broker;
    const struct grants *grants;
    struct mount_handle *handles;
    bool had_effect;
};

/* Answers the payload of a FRAME_MOUNT_CALL with that of a FRAME_MOUNT_REPLY. False if the call is malformed. */
MUST_CHECK bool mount_server_answer(struct mount_server *server, struct slice payload, struct buffer *reply);
void mount_server_close(struct mount_server *server);
