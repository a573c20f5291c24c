#include "ledger/recordings.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/listing.h"
#include "ledger/home.h"

#define ID_LENGTH 32
#define SUFFIX ".recording"
#define UNFINISHED_SUFFIX ".part"
#define MAX_TOTAL_SIZE GIGABYTE
#define MAX_COUNT 2000

struct stored {
    uint64_t time;
    uint64_t size;
    char name[ID_LENGTH + sizeof SUFFIX];
};

static bool find_folder(struct buffer *path, struct error *error)
{
    if (!home_find(path)) {
        fail(error, ERROR_UNAVAILABLE, "there is no folder to keep recordings in");
        return with_hint(error, "set CLOCHE_HOME or HOME");
    }
    buffer_append_text(path, "/recordings");
    return !path->failed || fail_no_memory(error);
}

int recordings_open(struct error *error)
{
    SCOPED_BUFFER struct buffer path = {0};
    if (!find_folder(&path, error))
        return -1;
    if (home_make(path.data) && faccessat(AT_FDCWD, path.data, W_OK, AT_EACCESS) == 0) {
        int folder = open(path.data, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (folder >= 0)
            return folder;
    }
    fail_errno(error, ERROR_UNAVAILABLE, "cannot keep recordings in %s", path.data);
    error_set_hint(error, "set CLOCHE_HOME to a folder that can be written");
    return -1;
}

static bool is_named(const char *name, const char *suffix)
{
    return strspn(name, "0123456789abcdef") == ID_LENGTH && strcmp(name + ID_LENGTH, suffix) == 0;
}

static int newest_first(const void *a, const void *b)
{
    const struct stored *first = a;
    const struct stored *second = b;
    return (first->time < second->time) - (first->time > second->time);
}

/* What a crash left unfinished goes in its turn. The one just added stays, even if the clock has been set back. */
static void prune(int folder, const char *added)
{
    SCOPED_LISTING DIR *entries = listing_open(folder, ".");
    SCOPED_BUFFER struct buffer list = {0};
    struct stat status;
    for (const char *name = NULL; (name = listing_next(entries));) {
        if ((!is_named(name, SUFFIX) && !is_named(name, UNFINISHED_SUFFIX)) ||
            fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        uint64_t time = (uint64_t)status.st_mtim.tv_sec * SECOND + (uint64_t)status.st_mtim.tv_nsec;
        struct stored file = {strcmp(name, added) == 0 ? NEVER : time, (uint64_t)status.st_size};
        memcpy(file.name, name, strlen(name) + 1);
        buffer_append(&list, (struct slice){(const char *)&file, sizeof file});
    }
    struct stored *files = (struct stored *)list.data;
    size_t count = list.length / sizeof *files;
    if (count)
        qsort(files, count, sizeof *files, newest_first);
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total = add_saturating(total, files[i].size);
        if (i >= MAX_COUNT || total > MAX_TOTAL_SIZE)
            unlinkat(folder, files[i].name, 0);
    }
}

bool recordings_add(int folder, const char *run_id, struct slice contents)
{
    char name[ID_LENGTH + sizeof SUFFIX];
    char unfinished[sizeof name];
    snprintf(name, sizeof name, "%s" SUFFIX, run_id);
    snprintf(unfinished, sizeof unfinished, "%s" UNFINISHED_SUFFIX, run_id);
    SCOPED_FD int file = openat(folder, unfinished, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    if (!file_write_all(file, contents) || fdatasync(file) != 0 || renameat(folder, unfinished, folder, name) != 0) {
        unlinkat(folder, unfinished, 0);
        return false;
    }
    prune(folder, name);
    return true;
}

bool recordings_find(const char *prefix, struct buffer *path, struct error *error)
{
    if (!find_folder(path, error))
        return false;
    buffer_append_byte(path, '/');
    SCOPED_LISTING DIR *entries = listing_open(AT_FDCWD, buffer_text(path));
    size_t found = 0;
    for (const char *name = NULL; *prefix && (name = listing_next(entries));)
        if (is_named(name, SUFFIX) && slice_starts(slice_of(name), prefix) && found++ == 0)
            buffer_append_text(path, name);
    if (found == 1)
        return !path->failed || fail_no_memory(error);
    fail(error, ERROR_INVALID_REQUEST, "%s recording has an id that starts with %.*s", found ? "more than one" : "no",
         SHOWN(slice_of(prefix)));
    return with_hint(error, found ? "give more of the id"
                                  : "only a run that had --record and started a sandbox has one, until newer ones "
                                    "push it out; cloche log lists the ids");
}
