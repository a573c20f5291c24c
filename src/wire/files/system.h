/* What an init supplies for file operations: the kernel's files as its guest sees them, or a wasm guest's. The
 * operations themselves are written once, on top of this. Each function that returns an int gives an errno, or 0. */
#pragma once

#include "wire/files/frames.h"

/* The first `given` bytes are the caller's, and are followed as the guest would follow them. Any more were found by a
 * walk, and from the caller's last name on no link is then followed. */
struct file_path {
    struct slice text;
    size_t given;
};

static inline struct file_path file_path_of(struct slice text)
{
    return (struct file_path){text, text.length};
}

enum file_access {
    OPEN_TO_READ,   /* a regular file */
    OPEN_TO_LIST,   /* a folder */
    OPEN_TO_CREATE, /* a new file, or EEXIST */
    OPEN_TO_WRITE,  /* a regular file, which is made if a link leads to nothing */
    OPEN_TO_STAGE,  /* an empty file with no name, which is to be read once, and is meant for the path */
};

/* A system's own struct starts with this. */
struct open_file {
    uint64_t size; /* when it was opened */
    uint64_t most; /* for a stage: what all stages may hold together, while this one grows */
};

struct file_system;

/* An entry's slices last until the next call. */
struct file_calls {
    int (*stat)(struct file_system *system, struct file_path path, bool follows, struct file_entry *entry);
    int (*open)(struct file_system *system, struct file_path path, enum file_access access, struct open_file **file);
    void (*close)(struct file_system *system, struct open_file *file);

    /* The name is empty after the last. */
    int (*next)(struct file_system *system, struct open_file *folder, struct file_entry *entry);

    /* Appends up to `most` bytes, and none at the end. */
    int (*read)(struct file_system *system, struct open_file *file, uint64_t offset, size_t most, struct buffer *out);
    int (*write)(struct file_system *system, struct open_file *file, uint64_t offset, struct slice bytes);
    int (*resize)(struct file_system *system, struct open_file *file, uint64_t size);

    /* Fills holes, so that a write there cannot fail for lack of space. May be NULL. */
    int (*reserve)(struct file_system *system, struct open_file *file, uint64_t offset, uint64_t length);

    /* Puts a stage at the path in one step. EXDEV if its contents must be copied there instead. */
    int (*adopt)(struct file_system *system, struct open_file *stage, struct file_path path);

    /* What may be added at the path, where writing would not refuse by itself. Beyond `wanted` it may say too little.
     * May be NULL. */
    uint64_t (*room)(struct file_system *system, struct file_path path, uint64_t wanted);

    /* None of these follows a last link. */
    int (*make_folder)(struct file_system *system, struct file_path path);
    int (*make_link)(struct file_system *system, struct file_path path, struct slice target);
    int (*set_attributes)(struct file_system *system, struct file_path path, const struct file_entry *like);
    int (*unlink)(struct file_system *system, struct file_path path, bool is_folder);

    /* EXDEV only if `from` could be removed once it has been copied. */
    int (*rename)(struct file_system *system, struct file_path from, struct file_path to);
};

/* A system's own struct starts with this. Set the first two members, and zero the rest. */
struct file_system {
    const struct file_calls *calls;
    uint64_t disk;
    size_t session_count;
    uint64_t staged;    /* by all uploads */
    const void *writer; /* the one commit or copy that is under way, or NULL */
};

/* What uploads may hold in memory, and what a file that is read may have in holes. */
static inline uint64_t file_system_bound(const struct file_system *system)
{
    return larger(system->disk, MAX_FILES_SIZE);
}

static inline void file_system_close(struct file_system *system, struct open_file **file)
{
    if (*file)
        system->calls->close(system, *file);
    *file = NULL;
}
