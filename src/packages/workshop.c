#include "packages/workshop.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#define RETRY_TIME (20 * MILLISECOND)

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

/* What cannot be removed now is left to a later sweep. */
static void remove_tree(const char *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

/* Returns -1 with EWOULDBLOCK if it is held, or ENOENT if its last holder has removed it. */
static int lock_folder(const char *path)
{
    SCOPED_FD int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat held;
    struct stat named;
    if (folder < 0 || flock(folder, LOCK_EX | LOCK_NB) != 0 || fstat(folder, &held) != 0 || lstat(path, &named) != 0)
        return -1;
    errno = ENOENT;
    return held.st_ino == named.st_ino ? take_fd(&folder) : -1;
}

static void sweep(const char *parent)
{
    DIR *listing = opendir(parent);
    if (!listing)
        return;
    for (const struct dirent *entry = NULL; (entry = readdir(listing));) {
        SCOPED_BUFFER struct buffer path = {0};
        buffer_format(&path, "%s/%s", parent, entry->d_name);
        SCOPED_FD int lock = entry->d_name[0] == '.' || path.failed ? -1 : lock_folder(path.data);
        if (lock >= 0)
            remove_tree(path.data);
    }
    closedir(listing);
}

/* By trying again and again, since a wait in flock() could not be cancelled. */
static bool take_turn(struct workshop *workshop, struct wait wait, struct error *error)
{
    const char *path = workshop->locked.data;
    for (;;) {
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot make the folder %s", path);
        workshop->lock = lock_folder(path);
        if (workshop->lock >= 0)
            return true;
        if (errno != EWOULDBLOCK && errno != ENOENT)
            return fail_errno(error, ERROR_UNAVAILABLE, "cannot lock %s", path);
        if (wait_for(-1, 0, (struct wait){clock_now() + RETRY_TIME, wait.cancel}) == WAIT_CANCELLED)
            return fail(error, ERROR_CANCELLED, "the run was cancelled");
        if (clock_now() >= wait.deadline)
            return fail(error, ERROR_UNAVAILABLE, "another run is installing these packages, and has not finished");
    }
}

bool workshop_open(struct workshop *workshop, const char *parent, const char *name, struct wait wait,
                   struct error *error)
{
    buffer_format(&workshop->locked, "%s/%s", parent, name);
    /* One level down, since the installer of a holder that has died may not be quite gone. */
    buffer_format(&workshop->path, "%s/%s/XXXXXX", parent, name);
    if (workshop->locked.failed || workshop->path.failed)
        return fail_no_memory(error);
    if (!take_turn(workshop, wait, error))
        return false;
    sweep(parent);
    return mkdtemp(workshop->path.data) ||
           fail_errno(error, ERROR_UNAVAILABLE, "cannot make a folder in %s", workshop->locked.data);
}

void workshop_close(struct workshop *workshop)
{
    if (workshop->lock >= 0) {
        remove_tree(workshop->locked.data);
        /* Closing would not be enough if the host program has forked meanwhile. */
        flock(workshop->lock, LOCK_UN);
    }
    close_fd(&workshop->lock);
    buffer_free(&workshop->locked);
    buffer_free(&workshop->path);
}
