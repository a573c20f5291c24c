/* Serves one sandbox's calls on its mounts.
 *
 * Every path is resolved by the kernel beneath a folder that is already open, so no "..", link or rename leads
 * out. Only regular files and folders can be opened, and a link in a host's own folder is held to base/links.h. */
#pragma once

#include "broker/grants.h"
#include "broker/mount_usage.h"
#include "wire/mount.h"

#define MAX_MOUNT_HANDLES 256

struct mount_handle {
    int fd; /* -1 when closed */
    const struct mount *mount;
    bool is_writable;
    dev_t device;
    ino_t inode;
    uint64_t stage_limit; /* if not 0, it is an upload's, and counts against this and not against `disk` */
};

/* Set the first four members, and zero the rest. */
struct mount_server {
    const struct grants *grants;
    uint64_t disk;
    struct mount_usage *usage;
    struct open_files *open_files;
    bool is_control; /* the caller's own write, which must not stop halfway through the old file */
    struct mount_handle *handles;
    bool awaits_refunds;
    bool had_effect;
};

/* Forgets what an earlier call of a live sandbox wrote, or was refused. What it added still counts against `disk`. */
void mount_server_begin_call(struct mount_server *server, bool is_control);

/* Answers the payload of a FRAME_MOUNT_CALL with that of a FRAME_MOUNT_REPLY. False if the call is malformed. */
MUST_CHECK bool mount_server_answer(struct mount_server *server, struct slice payload, struct buffer *reply);
void mount_server_close(struct mount_server *server);
