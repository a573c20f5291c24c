/* What a guest has changed in writable mounts that are copies, on its way to the host's folders. */
#pragma once

#include "model/request/request.h"

struct mount_changes {
    struct mount_list mounts;
    uint64_t disk;
    int64_t growth; /* of the host's folders, by all the changes that have been applied */
    uint64_t asked; /* collections are numbered from 1 */
    uint64_t applied;

    /* Collected and checked, and not yet applied: those in a file with no name, and then those in memory. */
    uint64_t count;
    uint64_t freed;
    int spool;
    struct buffer held;
};

static inline struct mount_changes mount_changes_make(struct mount_list mounts, uint64_t disk)
{
    struct mount_changes changes = {mounts, disk, .spool = -1};
    for (size_t i = 0; i < mounts.count; i++)
        changes.growth += (int64_t)mounts.items[i].view.spent;
    return changes;
}

/* Forgets those that have not been applied. */
static inline void mount_changes_drop(struct mount_changes *changes)
{
    changes->count = changes->freed = 0;
    close_fd(&changes->spool);
    buffer_free(&changes->held);
}

/* Whether all that can be written is private. */
static inline bool mounts_are_private(struct mount_list mounts)
{
    for (size_t i = 0; i < mounts.count; i++)
        if (mounts.items[i].is_writable && !mounts.items[i].is_private)
            return false;
    return true;
}

static inline bool mounts_are_writable(struct mount_list mounts)
{
    for (size_t i = 0; i < mounts.count; i++)
        if (mounts.items[i].is_writable)
            return true;
    return false;
}
