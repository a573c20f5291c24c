#include "base/links.h"

#include <fcntl.h>
#include <limits.h>

#include "base/text.h"
#include "base/tree.h"

static const char usual_system[] = "/usr\0/bin\0/sbin\0/lib\0/lib32\0/lib64\0/etc/alternatives\0/dev/null";

static bool is_within_any(struct slice path, struct slice folders)
{
    while (folders.length) {
        struct slice folder = slice_split(&folders, '\0');
        if (folder.length > 1 && path_is_within(path, folder))
            return true;
    }
    return false;
}

bool link_is_within(struct slice target, size_t depth, const struct link_bounds *bounds)
{
    bool is_absolute = slice_starts(target, "/");
    bool has_descended = is_absolute;
    for (struct slice rest = target; rest.length;) {
        struct slice name = slice_split(&rest, '/');
        if (!slice_is(name, ".."))
            has_descended |= name.length && !slice_is(name, ".");
        else if (has_descended || depth-- == 0)
            return false;
    }
    return !is_absolute || is_within_any(target, bounds->folder) || is_within_any(target, bounds->system) ||
           is_within_any(target, (struct slice){usual_system, sizeof usual_system});
}

bool link_read(int at, const char *name, struct buffer *target)
{
    buffer_clear(target);
    char *room = buffer_reserve(target, PATH_MAX);
    ssize_t length = room ? readlinkat(at, name, room, PATH_MAX) : -1;
    if (length > 0)
        buffer_commit(target, (size_t)length);
    return length > 0;
}

struct move {
    size_t depth;
    const struct link_bounds *bounds;
    struct buffer target;
};

/* An absolute link leads to the same place from anywhere. */
static bool stays_within(void *context, struct tree_entry *entry, struct error *error)
{
    struct move *move = context;
    (void)error;
    return !S_ISLNK(entry->status.st_mode) ||
           (link_read(entry->at, entry->name, &move->target) &&
            (move->target.data[0] == '/' ||
             link_is_within(buffer_slice(&move->target), move->depth + text_count(entry->path, '/'), move->bounds)));
}

bool links_allow_move(int at, const char *name, size_t depth, size_t new_depth, const struct link_bounds *bounds)
{
    SCOPED_BUFFER struct buffer target = {0};
    if (link_read(at, name, &target))
        return link_is_within(buffer_slice(&target), new_depth, bounds);
    if (target.failed || new_depth >= depth)
        return !target.failed;
    SCOPED_FD int folder = openat(at, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0)
        return errno == ENOTDIR || errno == ENOENT;
    struct error ignored;
    struct move move = {new_depth + 1, bounds};
    bool is_allowed = tree_walk(folder, stays_within, &move, &ignored);
    buffer_free(&move.target);
    return is_allowed;
}

bool folder_find_depth(int folder, bool (*is_top)(void *context, const struct stat *status), void *context,
                       size_t *depth)
{
    SCOPED_FD int above = -1;
    struct stat status;
    for (*depth = 0; *depth < PATH_MAX / 2 && fstat(folder, &status) == 0; ++*depth) {
        if (is_top(context, &status))
            return true;
        struct stat next;
        int parent = openat(folder, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
        close_fd(&above);
        folder = above = parent;
        if (folder < 0 || fstat(folder, &next) != 0 || is_same_inode(&next, &status))
            break;
    }
    return false;
}
