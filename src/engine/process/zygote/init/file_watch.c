#include "engine/process/zygote/init/file_watch.h"

#include <search.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/listing.h"
#include "engine/process/zygote/init/paths.h"
#include "model/request/mounts.h"

#define MAX_FOLDERS 8192
#define MAX_PATHS_SIZE (2 * MEGABYTE)
#define MAX_KEPT_EVENTS (256 * KILOBYTE)
#define READ_SIZE (16 * KILOBYTE)
#define STEPS_A_TURN 128
#define CHANGES                                                                                                        \
    (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO | IN_DELETE_SELF | IN_MOVE_SELF |     \
     IN_EXCL_UNLINK)

struct folder {
    int number;  /* inotify's, or -1 while it waits to be looked at */
    bool is_new; /* so what it holds was made before it could be watched, and is reported as it is found */
    TAILQ_ENTRY(folder) link;
    char path[]; /* beneath the top */
};

TAILQ_HEAD(folders, folder);

struct file_watch {
    const struct space *space;
    struct buffer top;
    bool is_recursive;
    bool has_ended;
    bool has_overflowed; /* and that is still to be reported */
    int fd;
    void *index; /* of `watched`, by number */
    struct folders watched;
    struct folders waiting;
    size_t count;
    size_t paths_size;
    struct folder *listed; /* whose subfolders are being found */
    DIR *entries;
    struct buffer events; /* inotify's, not yet translated */
    size_t taken;
};

static int compare_numbers(const void *a, const void *b)
{
    return ((const struct folder *)a)->number - ((const struct folder *)b)->number;
}

static void await_folder(struct file_watch *watch, struct slice path, bool is_new)
{
    bool fits = watch->count < MAX_FOLDERS && watch->paths_size + path.length <= MAX_PATHS_SIZE;
    struct folder *folder = fits ? calloc(1, sizeof *folder + path.length + 1) : NULL;
    watch->has_overflowed |= !folder;
    if (!folder)
        return;
    folder->number = -1;
    folder->is_new = is_new;
    memcpy(folder->path, path.data, path.length);
    TAILQ_INSERT_TAIL(&watch->waiting, folder, link);
    watch->count++;
    watch->paths_size += path.length;
}

static void stop_listing(struct file_watch *watch)
{
    listing_close(&watch->entries);
    watch->entries = NULL;
    watch->listed = NULL;
}

static void forget(struct file_watch *watch, struct folder *folder)
{
    if (watch->listed == folder)
        stop_listing(watch);
    if (folder->number >= 0)
        tdelete(folder, &watch->index, compare_numbers);
    TAILQ_REMOVE(folder->number >= 0 ? &watch->watched : &watch->waiting, folder, link);
    watch->count--;
    watch->paths_size -= strlen(folder->path);
    free(folder);
}

static struct folder *find(struct file_watch *watch, int number)
{
    void *found = tfind(&(struct folder){number}, &watch->index, compare_numbers);
    return found ? *(struct folder **)found : NULL;
}

struct file_watch *file_watch_make(const struct space *space, struct slice path, bool is_recursive)
{
    struct file_watch *watch = calloc(1, sizeof *watch);
    if (!watch)
        return NULL;
    *watch = (struct file_watch){space, .is_recursive = is_recursive, .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
    int cause = watch->fd < 0 ? errno : ENOMEM;
    TAILQ_INIT(&watch->watched);
    TAILQ_INIT(&watch->waiting);
    buffer_append(&watch->top, path);
    await_folder(watch, slice_of(""), false);
    if (watch->fd >= 0 && !watch->top.failed && !watch->has_overflowed)
        return watch;
    file_watch_free(watch);
    errno = cause;
    return NULL;
}

static void forget_all(struct file_watch *watch, const struct folders *folders)
{
    for (struct folder *folder = TAILQ_FIRST(folders), *next = NULL; folder; folder = next) {
        next = TAILQ_NEXT(folder, link);
        forget(watch, folder);
    }
}

void file_watch_free(struct file_watch *watch)
{
    forget_all(watch, &watch->watched);
    forget_all(watch, &watch->waiting);
    close_fd(&watch->fd);
    buffer_free(&watch->top);
    buffer_free(&watch->events);
    free(watch);
}

int file_watch_fd(const struct file_watch *watch)
{
    return watch->fd;
}

/* Nothing is held open, or the kernel would not say that it has been removed. */
static int open_folder(const struct file_watch *watch, const struct folder *folder)
{
    SCOPED_BUFFER struct buffer path = {0};
    if (!folder->path[0])
        return path_open(watch->space, file_path_of(buffer_slice(&watch->top)), O_PATH);
    buffer_format(&path, "%s/./%s", watch->top.data, folder->path);
    return path_open(watch->space, (struct file_path){buffer_slice(&path), watch->top.length + 2},
                     O_PATH | O_DIRECTORY);
}

/* Returns an errno. */
static int add_watch(struct file_watch *watch, struct folder *folder)
{
    char name[sizeof(struct short_name) + 8];
    SCOPED_FD int found = open_folder(watch, folder);
    snprintf(name, sizeof name, "/proc/%s", fd_name(found).text);
    int number = found < 0 ? -1 : inotify_add_watch(watch->fd, name, CHANGES);
    if (number < 0) {
        int cause = errno;
        forget(watch, folder);
        return cause;
    }
    if (find(watch, number))
        forget(watch, find(watch, number));
    TAILQ_REMOVE(&watch->waiting, folder, link);
    TAILQ_INSERT_TAIL(&watch->watched, folder, link);
    folder->number = number;
    if (watch->is_recursive && (watch->entries = listing_open(found, ".")))
        watch->listed = folder;
    return tsearch(folder, &watch->index, compare_numbers) ? 0 : ENOMEM;
}

static void report(struct buffer *out, enum file_event_kind kind, struct slice path)
{
    size_t mark = frame_begin(out, FRAME_FILE_EVENT);
    file_event_write(out, &(struct file_event){kind, path});
    frame_end(out, mark);
}

/* False if it is too long. */
static bool join(struct file_watch *watch, const struct folder *folder, const char *name, struct buffer *path)
{
    buffer_format(path, "%s%s%s", folder->path, folder->path[0] && name[0] ? "/" : "", name);
    bool fits = !path->failed && watch->top.length + path->length + 3 < MAX_PATH_LENGTH;
    watch->has_overflowed |= !fits;
    return fits;
}

static void list_next(struct file_watch *watch, struct buffer *out)
{
    SCOPED_BUFFER struct buffer path = {0};
    struct stat status;
    int folder = dirfd(watch->entries);
    const char *name = listing_next(watch->entries);
    if (!name || folder < 0) {
        stop_listing(watch);
    } else if (join(watch, watch->listed, name, &path)) {
        if (watch->listed->is_new)
            report(out, FILE_CREATED, buffer_slice(&path));
        if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
            await_folder(watch, buffer_slice(&path), watch->listed->is_new);
    }
}

/* Returns an errno only for the top. A folder that has gone, or that the guest could not read, is passed over. */
static int scan(struct file_watch *watch, struct buffer *out)
{
    for (int steps = 0; steps < STEPS_A_TURN; steps++) {
        struct folder *next = TAILQ_FIRST(&watch->waiting);
        if (watch->listed) {
            list_next(watch, out);
            continue;
        }
        if (!next)
            return 0;
        bool is_top = !next->path[0];
        int status = add_watch(watch, next);
        if (status && is_top)
            return status;
        watch->has_overflowed |= status == ENOSPC || status == ENOMEM;
    }
    return EINPROGRESS;
}

int file_watch_begin(struct file_watch *watch)
{
    SCOPED_BUFFER struct buffer none = {0};
    int status = scan(watch, &none);
    return watch->has_overflowed ? ENOSPC : status;
}

static void forget_beneath(struct file_watch *watch, struct slice path)
{
    for (struct folder *folder = TAILQ_FIRST(&watch->watched), *next = NULL; folder; folder = next) {
        next = TAILQ_NEXT(folder, link);
        if (path_is_within(slice_of(folder->path), path)) {
            inotify_rm_watch(watch->fd, folder->number);
            forget(watch, folder);
        }
    }
}

static enum file_event_kind kind_of(uint32_t mask)
{
    return mask & (IN_CREATE | IN_MOVED_TO)        ? FILE_CREATED
           : mask & IN_MODIFY                      ? FILE_MODIFIED
           : mask & IN_ATTRIB                      ? FILE_ATTRIBUTES
           : mask & (IN_MOVED_FROM | IN_MOVE_SELF) ? FILE_MOVED
                                                   : FILE_REMOVED;
}

static void translate(struct file_watch *watch, const struct inotify_event *event, const char *name, struct buffer *out)
{
    SCOPED_BUFFER struct buffer path = {0};
    struct folder *folder = find(watch, event->wd);
    uint32_t mask = event->mask;
    if (mask & IN_Q_OVERFLOW) {
        /* New folders may have been missed. */
        await_folder(watch, slice_of(""), false);
        watch->has_overflowed = true;
    }
    /* A folder's own changes are told by its parent. */
    if (folder && folder->path[0] && mask & IN_IGNORED)
        forget(watch, folder);
    else if (folder && (name[0] || !folder->path[0]) && join(watch, folder, name, &path)) {
        enum file_event_kind kind = kind_of(mask);
        report(out, kind, buffer_slice(&path));
        watch->has_ended = !name[0] && (kind == FILE_MOVED || kind == FILE_REMOVED);
        if (watch->is_recursive && mask & IN_ISDIR && kind == FILE_CREATED)
            await_folder(watch, buffer_slice(&path), true);
        else if (name[0] && mask & IN_ISDIR && kind == FILE_MOVED)
            forget_beneath(watch, buffer_slice(&path));
    }
}

static bool read_some(struct file_watch *watch)
{
    char *room = buffer_reserve(&watch->events, READ_SIZE);
    ssize_t count = room ? read(watch->fd, room, READ_SIZE) : -1;
    if (count > 0)
        buffer_commit(&watch->events, (size_t)count);
    return count > 0;
}

int file_watch_read(struct file_watch *watch, struct buffer *out)
{
    int status = scan(watch, out);
    if (watch->taken == watch->events.length) {
        buffer_clear(&watch->events);
        watch->taken = 0;
        (void)read_some(watch);
    }
    for (int steps = 0; steps < STEPS_A_TURN && watch->taken < watch->events.length && !watch->has_ended; steps++) {
        struct inotify_event event;
        const char *at = watch->events.data + watch->taken;
        memcpy(&event, at, sizeof event);
        watch->taken += sizeof event + event.len;
        translate(watch, &event, event.len ? at + sizeof event : "", out);
    }
    if (watch->has_overflowed && !watch->has_ended)
        report(out, FILE_OVERFLOW, slice_of(""));
    watch->has_overflowed = false;
    if (status && status != EINPROGRESS && !watch->has_ended)
        report(out, FILE_REMOVED, slice_of(""));
    if (watch->has_ended || (status && status != EINPROGRESS))
        return ENOENT;
    return watch->taken < watch->events.length || watch->listed || !TAILQ_EMPTY(&watch->waiting) ? EINPROGRESS : 0;
}

void file_watch_keep(struct file_watch *watch)
{
    while (watch->events.length < MAX_KEPT_EVENTS && read_some(watch)) {
    }
    watch->has_overflowed |= watch->events.length >= MAX_KEPT_EVENTS;
}

/* The kernel's queue is bounded, but a running guest could keep it from emptying. */
void file_watch_discard(struct file_watch *watch)
{
    char events[READ_SIZE];
    for (int reads = 0; reads < 512 && read(watch->fd, events, sizeof events) > 0;)
        reads++;
}
