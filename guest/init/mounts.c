/* The copies of the mounts, each in /mnt under its number. */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>

#include "base/file.h"
#include "base/links.h"
#include "base/replacement.h"
#include "base/thread.h"
#include "base/tree.h"
#include "confine/helper.h"
#include "engine/process/zygote/identity.h"
#include "init.h"

/* What an entry was when the supervisor last had it. */
struct seen {
    char *path;
    struct stat status;
    bool is_unsettled; /* it changed during that survey, so it may change again and keep its times */
};

struct survey {
    size_t number;
    int folder;
    struct timespec began;
    struct buffer before; /* of struct seen, sorted by path */
    struct buffer now;    /* what that becomes, if the supervisor applies the differences */
};

static struct survey surveys[MAX_ORDERED_MOUNTS];
static size_t survey_count;
static uint64_t last_collection; /* the one that each `now` is for */
static pthread_mutex_t surveying = PTHREAD_MUTEX_INITIALIZER;

static bool make_folder(const char *path, mode_t mode)
{
    return (mkdir(path, 0) == 0 && chown(path, NOBODY, NOBODY) == 0 && chmod(path, mode) == 0) || errno == EEXIST;
}

static bool make_top(size_t number, struct buffer *path)
{
    buffer_format(path, "/mnt/%zu", number);
    return make_folder(buffer_text(path), 0755);
}

static bool write_piece(const struct replacement *place, const struct copy *copy)
{
    struct timespec times[] = {clock_timespec(copy->modified), clock_timespec(copy->modified)};
    SCOPED_FD int file =
        openat(place->folder, place->name.data, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0);
    return file >= 0 && file_write_all(file, copy->data) && fchown(file, NOBODY, NOBODY) == 0 &&
           fchmod(file, (mode_t)copy->mode) == 0 && futimens(file, times) == 0;
}

/* The sandbox may be running, and may have put links on the way. */
static bool take(struct replacement *place, int top, const struct copy *copy)
{
    if (!replacement_open(place, top, copy->path, copy->kind != COPY_GONE))
        return copy->kind == COPY_GONE;
    switch (copy->kind) {
    case COPY_GONE:
        tree_remove(place->folder, place->name.data);
        return true;
    case COPY_FOLDER:
        unlinkat(place->folder, place->name.data, 0);
        return replacement_make_folder(place, (mode_t)copy->mode);
    case COPY_LINK:
        return replacement_draft_link(place, copy->data) && replacement_commit(place, 0);
    default:
        return write_piece(place, copy);
    }
}

bool mounts_take(struct frame *frame, struct error *error)
{
    struct copy copy = {0};
    SCOPED_BUFFER struct buffer path = {0};
    SCOPED_REPLACEMENT place = replacement_make("init");
    SCOPED_FD int top =
        copy_read(frame, &copy) && make_top(copy.mount, &path) ? open(path.data, O_PATH | O_CLOEXEC) : -1;
    return (top >= 0 && take(&place, top, &copy)) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot copy %.*s into the machine", SHOWN(copy.path));
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct seen *)a)->path, ((const struct seen *)b)->path);
}

static size_t count_of(const struct buffer *list)
{
    return list->length / sizeof(struct seen);
}

static struct seen *find(const struct buffer *list, const char *path)
{
    return list->length
               ? bsearch(&(struct seen){(char *)path}, list->data, count_of(list), sizeof(struct seen), compare_paths)
               : NULL;
}

static bool note_entry(void *context, struct tree_entry *entry, struct error *error)
{
    struct survey *survey = context;
    struct seen seen = {strdup(entry->path.data), entry->status,
                        !S_ISDIR(entry->status.st_mode) && !time_is_before(entry->status.st_ctim, survey->began)};
    buffer_append(&survey->now, (struct slice){(char *)&seen, sizeof seen});
    return (seen.path && !survey->now.failed) || fail_no_memory(error);
}

static bool is_same(const struct stat *a, const struct stat *b)
{
    return a->st_mode == b->st_mode &&
           (S_ISDIR(a->st_mode) || (a->st_ino == b->st_ino && a->st_size == b->st_size &&
                                    memcmp(&a->st_mtim, &b->st_mtim, sizeof a->st_mtim) == 0 &&
                                    memcmp(&a->st_ctim, &b->st_ctim, sizeof a->st_ctim) == 0));
}

/* The sandbox may be running. A file that it changes meanwhile is sent as it is read, and again the next time. */
static bool send_entry(const struct survey *survey, struct seen *seen, struct port *port, struct error *error)
{
    struct copy copy = {COPY_FOLDER, survey->number, seen->status.st_mode & 0777, .path = slice_of(seen->path)};
    if (S_ISDIR(seen->status.st_mode)) {
        copy_write(&port->out, &copy);
        return true;
    }
    if (S_ISLNK(seen->status.st_mode)) {
        SCOPED_BUFFER struct buffer target = {0};
        seen->is_unsettled |= !link_read(survey->folder, seen->path, &target);
        copy.kind = COPY_LINK;
        copy.data = buffer_slice(&target);
        if (target.length)
            copy_write(&port->out, &copy);
        return true;
    }
    if (!S_ISREG(seen->status.st_mode))
        return true;
    struct stat status;
    SCOPED_FD int file = open_beneath(survey->folder, seen->path, O_RDONLY | O_NONBLOCK, RESOLVE_NO_SYMLINKS);
    if (file < 0 ? errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == ENXIO
                 : fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
        return seen->is_unsettled = true;
    return (file >= 0 && copy_write_file(&port->out, copy, file, (uint64_t)status.st_size, port_flush, port)) ||
           fail_errno(error, ERROR_INTERNAL, "cannot read %s", seen->path);
}

/* Sorted, a folder comes before what it holds. So what has gone is sent from the end, and the rest from the start. */
static bool send_differences(const struct survey *survey, struct port *port, struct error *error)
{
    const struct seen *before = (const struct seen *)survey->before.data;
    struct seen *now = (struct seen *)survey->now.data;
    for (size_t i = count_of(&survey->before); i--;) {
        const struct seen *same = find(&survey->now, before[i].path);
        if (!same || (same->status.st_mode ^ before[i].status.st_mode) & S_IFMT)
            copy_write(&port->out, &(struct copy){COPY_GONE, survey->number, .path = slice_of(before[i].path)});
    }
    for (size_t i = 0; i < count_of(&survey->now); i++) {
        const struct seen *same = find(&survey->before, now[i].path);
        if (!(same && !same->is_unsettled && is_same(&same->status, &now[i].status)) &&
            !send_entry(survey, &now[i], port, error))
            return false;
    }
    return true;
}

static void forget(struct buffer *list)
{
    for (size_t i = 0; i < count_of(list); i++)
        free(((struct seen *)list->data)[i].path);
    buffer_free(list);
}

static bool take_survey(struct survey *survey, struct error *error)
{
    forget(&survey->now);
    /* Files' times come from a coarse clock, and every change from here on must have a later one than those so far. */
    for (uint64_t tick = clock_read(CLOCK_MONOTONIC_COARSE); tick == clock_read(CLOCK_MONOTONIC_COARSE);)
        usleep(1000);
    clock_gettime(CLOCK_REALTIME_COARSE, &survey->began);
    if (!tree_walk_changing(survey->folder, note_entry, survey, error))
        return false;
    if (survey->now.length)
        qsort(survey->now.data, count_of(&survey->now), sizeof(struct seen), compare_paths);
    return true;
}

static void settle(struct survey *survey)
{
    forget(&survey->before);
    survey->before = survey->now;
    survey->now = (struct buffer){0};
}

bool mounts_open(size_t number, struct mount *mount, struct error *error)
{
    mount->folder = make_top(number, &mount->host) ? open(mount->host.data, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (mount->folder < 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a folder for a mount");
    if (!mount->is_writable)
        return true;
    struct survey *survey = &surveys[survey_count++];
    *survey = (struct survey){number, mount->folder};
    bool is_taken = take_survey(survey, error);
    settle(survey);
    return is_taken;
}

void mounts_send_changes(struct port *port, struct frame *request)
{
    struct collection collection = collection_read(request);
    struct error error = {0};
    SCOPED_LOCK(&surveying);
    if (collection.is_last)
        kill(-1, SIGKILL);
    for (size_t i = 0; i < survey_count && collection.applied && collection.applied == last_collection; i++)
        settle(&surveys[i]);
    last_collection = collection.number;
    for (size_t i = 0;
         i < survey_count && take_survey(&surveys[i], &error) && send_differences(&surveys[i], port, &error);)
        i++;
    helper_write_announcement(&port->out, 0, &error);
}
