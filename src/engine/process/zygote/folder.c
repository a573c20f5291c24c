#include "engine/process/zygote/folder.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/listing.h"
#include "wire/protocol.h"

#define MOST_REMOVAL_DEPTH 32

struct walk {
    folder_visitor *visit;
    void *context;
    char path[MAX_PATH_LENGTH];
};

/* The length of a path bounds the depth. */
static bool walk_folder(struct walk *walk, int at, const char *name, size_t prefix_length)
{
    SCOPED_LISTING DIR *entries = listing_open(at, name);
    if (!entries)
        return errno != EMFILE;
    bool goes_on = true;
    for (const char *next = NULL; goes_on && (next = listing_next(entries));) {
        size_t length = prefix_length + strlen(next);
        struct folder_entry entry = {dirfd(entries), next, .is_too_deep = length >= sizeof walk->path};
        if (fstatat(entry.at, next, &entry.status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (!entry.is_too_deep) {
            memcpy(walk->path + prefix_length, next, length - prefix_length);
            walk->path[length] = '/';
            entry.path = (struct slice){walk->path, length};
        }
        goes_on = walk->visit(walk->context, &entry);
        if (goes_on && S_ISDIR(entry.status.st_mode) && !entry.is_skipped && !entry.is_too_deep)
            goes_on = walk_folder(walk, entry.at, next, length + 1);
    }
    return goes_on;
}

bool folder_walk(int folder, folder_visitor *visit, void *context)
{
    return walk_folder(&(struct walk){visit, context}, folder, ".", 0);
}

/* What is too deep to hold open is moved to the top, for the next pass. */
static void empty(int top, int at, const char *name, unsigned depth, uint64_t *moved)
{
    SCOPED_LISTING DIR *entries = listing_open(at, name);
    for (const char *entry = NULL; entries && (entry = listing_next(entries));) {
        int folder = dirfd(entries);
        if (unlinkat(folder, entry, 0) == 0 || errno != EISDIR)
            continue;
        fchmodat(folder, entry, 0700, AT_SYMLINK_NOFOLLOW);
        if (depth < MOST_REMOVAL_DEPTH) {
            empty(top, folder, entry, depth + 1, moved);
            unlinkat(folder, entry, AT_REMOVEDIR);
        } else {
            char aside[32];
            snprintf(aside, sizeof aside, "deep-%zu", (size_t)*moved);
            *moved += renameat(folder, entry, top, aside) == 0;
        }
    }
}

void folder_remove(const char *path)
{
    SCOPED_FD int top = open(path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    uint64_t moved = 0;
    for (uint64_t before = 1; top >= 0 && moved != before;) {
        before = moved;
        empty(top, top, ".", 0, &moved);
    }
    rmdir(path);
}
