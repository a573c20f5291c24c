/* What sandboxes have added to their mounts, less what they have freed there.
 *
 * A removed file keeps its space for as long as any sandbox has it open, so the open ones are known by inode. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "base/slice.h"

/* What a file or a folder counts for, besides its contents. */
#define NODE_CHARGE 4096

/* Of one run with its tasks, or of a live sandbox with its copies. It starts zeroed. */
struct mount_usage {
    pthread_mutex_t lock; /* held for each operation that may change a mount */
    /* `disk` bounds both. By sizes alone a sparse file would be free to fill, and earn more than its removal frees. */
    atomic_int_fast64_t growth; /* in the files' sizes */
    atomic_int_fast64_t filled; /* the same, without their holes */
    char written[128];          /* the guest's path of a mount that has been changed, or empty */
    bool was_refused;           /* a change, for the limit of disk */
};

/* Of one supervisor, and safe to use from many threads. It starts zeroed, and is empty once its sandboxes are gone. */
struct open_files {
    pthread_mutex_t lock;
    void *index;
};

/* A file's size, less its holes. */
static inline uint64_t filled_size(const struct stat *file)
{
    return smaller((uint64_t)file->st_size, (uint64_t)file->st_blocks * 512);
}

/* Sets errno on failure. */
MUST_CHECK bool open_files_add(struct open_files *files, const struct stat *file);

/* `file` is as it is now, just before it is closed. */
void open_files_drop(struct open_files *files, const struct stat *file);

/* For a file that has lost its last name: takes its space off `usage`, now or when it is last closed. `owner` is for
 * open_files_disown(). True if that is still to come. */
bool open_files_refund(struct open_files *files, const struct stat *file, struct mount_usage *usage, const void *owner);

/* Gives up the owner's refunds that are still to come. */
void open_files_disown(struct open_files *files, const void *owner);
