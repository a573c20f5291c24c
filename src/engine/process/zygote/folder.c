#include "engine/process/zygote/folder.h"

#include <fcntl.h>

#include "base/listing.h"
#include "wire/protocol.h"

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
