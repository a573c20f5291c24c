#include "base/overlay_move.h"

#include <stdio.h>

#include "base/listing.h"
#include "base/tree.h"

static bool add_size(void *context, struct tree_entry *entry, struct error *error)
{
    (void)error;
    *(uint64_t *)context += (uint64_t)entry->status.st_blocks * 512;
    return true;
}

/* The new folder may be there already, as when a move that has failed is undone. */
static bool move_entries(int from, const char *name, int to, const char *new_name)
{
    struct stat status;
    SCOPED_LISTING DIR *entries = listing_open(from, name);
    if (!entries || fstat(dirfd(entries), &status) != 0 || (mkdirat(to, new_name, S_IRWXU) != 0 && errno != EEXIST))
        return false;
    SCOPED_FD int target = openat(to, new_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (target < 0 || ((status.st_mode & S_IRWXU) != S_IRWXU && fchmod(dirfd(entries), status.st_mode | S_IRWXU) != 0))
        return false;
    for (const char *each = NULL; (each = listing_next(entries));)
        if (renameat(dirfd(entries), each, target, each) != 0 &&
            ((errno != EXDEV && errno != ENOTEMPTY && errno != EACCES) ||
             !move_entries(dirfd(entries), each, target, each)))
            return false;
    return fchmod(target, status.st_mode & ALLPERMS) == 0 &&
           futimens(target, (struct timespec[]){status.st_atim, status.st_mtim}) == 0 &&
           unlinkat(from, name, AT_REMOVEDIR) == 0;
}

bool overlay_move(int from, const char *name, int to, const char *new_name, unsigned flags, uint64_t *room)
{
    struct error ignored;
    uint64_t size = 0;
    SCOPED_FD int folder = openat(from, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    /* The walk also bounds the depth. */
    bool is_measured = folder >= 0 && !(flags & RENAME_EXCHANGE) && tree_walk(folder, add_size, &size, &ignored);
    errno = is_measured ? ENOSPC : EXDEV;
    /* The kernel has already refused any other target than an empty folder, but for one that is not empty. */
    if (!is_measured || size > *room || (unlinkat(to, new_name, AT_REMOVEDIR) != 0 && errno != ENOENT))
        return false;
    *room -= size;
    if (move_entries(from, name, to, new_name))
        return true;
    int cause = errno;
    (void)move_entries(to, new_name, from, name); /* NOLINT(readability-suspicious-call-argument): back again */
    errno = cause;
    return false;
}
