/* A call on a mounted folder, from an init that opens no host path to the broker that does. */
#pragma once

#include "wire/frame.h"
#include "wire/wasi_abi.h"

#define MAX_MOUNT_TRANSFER MEGABYTE
#define MOUNT_APPEND UINT64_MAX
/* WASI's filestat has no mode. So the 16 bits at its offset 18, which are padding, hold this and the permissions. */
#define MOUNT_HAS_MODE 0x8000
/* Nor can WASI set one. With this flag, MOUNT_SET_TIMES takes its first number for a mode, in a private mount. */
#define MOUNT_SETS_MODE 0x8000

/* What `numbers` and `data` mean, and after the arrow what the reply holds. */
enum mount_operation {
    MOUNT_OPEN, /* WASI's open flags, writable, follow -> a handle; its WASI type as one byte */
    MOUNT_CLOSE,
    MOUNT_READ,      /* offset, count -> the bytes */
    MOUNT_WRITE,     /* offset or MOUNT_APPEND; the bytes -> the offset after them */
    MOUNT_STATUS,    /* follow -> WASI's filestat; an empty path is the handle itself */
    MOUNT_LIST,      /* cookie, room -> WASI's dirents */
    MOUNT_RESIZE,    /* size */
    MOUNT_SET_TIMES, /* accessed, modified, WASI's flags */
    MOUNT_MAKE_FOLDER,
    MOUNT_REMOVE_FOLDER,
    MOUNT_UNLINK,
    MOUNT_RENAME,    /* the other handle; the other path */
    MOUNT_READ_LINK, /* -> the target */
    MOUNT_STAGE,     /* -> a handle of a file with no name, in which an upload to the path can gather */
    MOUNT_MAKE_LINK, /* the target */
    MOUNT_HARD_LINK, /* as MOUNT_RENAME */
    MOUNT_OPERATION_COUNT,
};

/* Handles count from 1, and the first are the mounts themselves, in order. */
struct mount_call {
    uint64_t operation;
    uint64_t handle;
    uint64_t numbers[3];
    struct slice path;
    struct slice data;
};

struct mount_reply {
    enum wasi_errno status;
    uint64_t number;
    struct slice data;
};

void mount_call_write(struct buffer *out, const struct mount_call *call);
MUST_CHECK bool mount_call_read(struct frame *frame, struct mount_call *call);

/* Writes only the payload. */
void mount_reply_write(struct buffer *out, const struct mount_reply *reply);
MUST_CHECK bool mount_reply_read(struct frame *frame, struct mount_reply *reply);
