#include "packages/upkeep.h"

#include <stdio.h>
#include <sys/file.h>
#include <time.h>

#include "base/listing.h"
#include "base/tree.h"
#include "ledger/home.h"
#include "packages/packages.h"

/* A template goes on showing a set for some minutes after the last run that opened it. */
#define LEAST_AGE 3600
#define DRAFT ".cloche-shared"

void site_share_files(const struct site *site, const char *store)
{
    SCOPED_BUFFER struct buffer path = {0};
    buffer_format(&path, "%s/files", store);
    SCOPED_FD int shared = open(buffer_text(&path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    size_t count = 0;
    const struct site_file *files = site_files(site, &count);
    for (const struct site_file *file = files; shared >= 0 && file < files + count; file++) {
        struct digest own;
        struct digest found;
        char name[sizeof own.hex + 1];
        if (!file->size || !tree_hash_file(site->folder, file->path, O_NOFOLLOW, file->size, -1, &own))
            continue;
        snprintf(name, sizeof name, "%s%s", own.hex, file->is_program ? "x" : "");
        if (linkat(site->folder, file->path, shared, name, 0) == 0 || linkat(shared, name, site->folder, DRAFT, 0) != 0)
            continue;
        /* The shared copy may have been cut short by a loss of power. */
        if (tree_hash_file(site->folder, DRAFT, O_NOFOLLOW, file->size, -1, &found) && strcmp(found.hex, own.hex) == 0)
            (void)renameat(site->folder, DRAFT, site->folder, file->path);
        else
            unlinkat(shared, name, 0);
        unlinkat(site->folder, DRAFT, 0);
    }
}

/* It is renamed first, so that no run finds half of it. */
static void prune_sets(int store, uint64_t time, bool only_tells, set_visitor *tell, void *context)
{
    SCOPED_LISTING DIR *sets = listing_open(store, "sets");
    for (const char *name = NULL; (name = listing_next(sets));) {
        struct stat status;
        SCOPED_BUFFER struct buffer gone = {0};
        SCOPED_FD int set = openat(dirfd(sets), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (set < 0 || flock(set, LOCK_EX | LOCK_NB) != 0 || fstat(set, &status) != 0 ||
            (uint64_t)status.st_mtim.tv_sec >= time)
            continue;
        buffer_format(&gone, "work/gone-%s", name);
        if (!only_tells && renameat(dirfd(sets), name, store, buffer_text(&gone)) != 0)
            continue;
        if (!only_tells)
            tree_remove(store, gone.data);
        tell(context, name, (uint64_t)status.st_mtim.tv_sec);
    }
}

/* Links that lead to no set, and files that are in none. */
static void remove_unused(int store, const char *part)
{
    SCOPED_LISTING DIR *entries = listing_open(store, part);
    struct stat status;
    for (const char *name = NULL; (name = listing_next(entries));)
        if (fstatat(dirfd(entries), name, &status, 0) == 0 ? S_ISREG(status.st_mode) && status.st_nlink == 1
                                                           : errno == ENOENT)
            unlinkat(dirfd(entries), name, 0);
}

void packages_prune(uint64_t before, bool only_tells, set_visitor *tell, void *context)
{
    SCOPED_BUFFER struct buffer path = {0};
    if (!home_find(&path))
        return;
    buffer_append_text(&path, PACKAGE_STORE);
    SCOPED_FD int store = open(buffer_text(&path), O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (store < 0)
        return;
    prune_sets(store, smaller(before, (uint64_t)time(NULL) - LEAST_AGE), only_tells, tell, context);
    if (!only_tells) {
        remove_unused(store, "requests");
        remove_unused(store, "files");
    }
}
