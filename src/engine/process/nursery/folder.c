#include "engine/process/nursery/folder.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/listing.h"
#include "base/text.h"

#define MOST_REMOVAL_DEPTH 32

struct walk {
    /* A folder is visited before what it holds. False ends the walk. */
    bool (*visit)(struct walk *walk, int folder, const char *name, const struct stat *status);
    char path[MAX_PATH_LENGTH];
    size_t length;
    uint64_t size;
    uint64_t count;
    uint64_t limit;
    struct timespec since;
    struct channel *link;
};

/* The length of a path bounds the depth. */
static bool walk_folder(struct walk *walk, int at, const char *name, size_t prefix_length)
{
    SCOPED_LISTING DIR *entries = listing_open(at, name);
    if (!entries)
        return errno != EMFILE;
    bool goes_on = true;
    for (const char *entry = NULL; goes_on && (entry = listing_next(entries));) {
        struct stat status;
        if (fstatat(dirfd(entries), entry, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        size_t length = walk->length = prefix_length + strlen(entry);
        goes_on = length < sizeof walk->path;
        if (goes_on) {
            memcpy(walk->path + prefix_length, entry, length - prefix_length);
            walk->path[length] = '/';
            goes_on = walk->visit(walk, dirfd(entries), entry, &status) &&
                      (!S_ISDIR(status.st_mode) || walk_folder(walk, dirfd(entries), entry, length + 1));
        }
    }
    return goes_on;
}

static bool has_changed(const struct walk *walk, const struct stat *status)
{
    const struct timespec *changed = &status->st_ctim;
    return changed->tv_sec > walk->since.tv_sec ||
           (changed->tv_sec == walk->since.tv_sec && changed->tv_nsec >= walk->since.tv_nsec);
}

static bool deliver(struct walk *walk, int folder, const char *name, const struct stat *status)
{
    struct slice path = {walk->path, walk->length};
    if (!S_ISREG(status->st_mode) || !utf8_is_valid(path) || !has_changed(walk, status))
        return true;
    walk->size = add_saturating(walk->size, (uint64_t)status->st_size + path.length);
    if (++walk->count > MAX_FILES_COUNT || walk->size > walk->limit)
        return false;
    if (!walk->link)
        return true;
    struct stat opened;
    struct error ignored;
    SCOPED_BUFFER struct buffer contents = {0};
    SCOPED_FD int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || fstat(file, &opened) != 0 || !S_ISREG(opened.st_mode) ||
        !file_read_from(file, name, (uint64_t)status->st_size, -1, &contents, &ignored))
        return true;
    size_t mark = frame_begin(&walk->link->out, FRAME_FILE);
    frame_put_bytes(&walk->link->out, path);
    frame_put_bytes(&walk->link->out, buffer_slice(&contents));
    frame_end(&walk->link->out, mark);
    return channel_unsent(walk->link) < MEGABYTE || channel_flush(walk->link);
}

struct timespec folder_mark_output(int folder)
{
    if (faccessat(folder, "output", F_OK, AT_EACCESS | AT_SYMLINK_NOFOLLOW) != 0)
        return (struct timespec){0};
    /* Files are stamped by a clock that lags by a few milliseconds. */
    uint64_t now = clock_read(CLOCK_REALTIME);
    for (int tries = 0; tries < 100 && clock_read(CLOCK_REALTIME_COARSE) < now; tries++)
        nanosleep(&(struct timespec){.tv_nsec = 500 * MICROSECOND}, NULL);
    return clock_timespec(now);
}

bool folder_send_output(int folder, struct timespec since, uint64_t limit, struct channel *link)
{
    struct stat status;
    if (fstatat(folder, "output", &status, AT_SYMLINK_NOFOLLOW) != 0)
        return true;
    return walk_folder(&(struct walk){deliver, .limit = limit, .since = since}, folder, "output", 0) &&
           walk_folder(&(struct walk){deliver, .limit = limit, .since = since, .link = link}, folder, "output", 0);
}

static bool count(struct walk *walk, int folder, const char *name, const struct stat *status)
{
    if (!has_changed(walk, status))
        return true;
    walk->size += (uint64_t)status->st_blocks * 512 + ENTRY_CHARGE;
    /* A new folder that cannot be looked into could hide anything. */
    return walk->size <= walk->limit &&
           (!S_ISDIR(status->st_mode) || faccessat(folder, name, R_OK | X_OK, AT_EACCESS) == 0 || errno != EACCES);
}

uint64_t folder_measure(int folder, struct timespec since, uint64_t limit)
{
    struct walk walk = {count, .limit = limit, .since = since};
    return walk_folder(&walk, folder, ".", 0) ? walk.size : limit + 1;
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
