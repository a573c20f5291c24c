#include "confine/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>

bool process_find(const char *name, struct buffer *path)
{
    for (struct slice folders = slice_of(secure_getenv("PATH")); folders.length;) {
        struct slice folder = slice_split(&folders, ':');
        buffer_clear(path);
        buffer_format(path, "%.*s/%s", (int)folder.length, folder.data, name);
        if (slice_starts(folder, "/") && !path->failed && access(path->data, X_OK) == 0)
            return true;
    }
    return false;
}

static int arrange(posix_spawn_file_actions_t *actions, const int *streams, int count)
{
    /* By way of free numbers, since one may already sit where another is going. */
    int aside = count;
    for (int fd = 0; fd < count; fd++)
        aside = streams[fd] >= aside ? streams[fd] + 1 : aside;
    int status = 0;
    for (int fd = 0; status == 0 && fd < count; fd++)
        status = streams[fd] < 0 ? 0 : posix_spawn_file_actions_adddup2(actions, streams[fd], aside + fd);
    for (int fd = 0; status == 0 && fd < count; fd++)
        status = streams[fd] < 0 ? posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0)
                                 : posix_spawn_file_actions_adddup2(actions, aside + fd, fd);
    return status ? status : posix_spawn_file_actions_addclosefrom_np(actions, count);
}

static int spawn(const char *path, char *const argv[], char *const environment[], const char *folder,
                 const int *streams, int count, bool has_own_session, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              (has_own_session ? POSIX_SPAWN_SETSID : POSIX_SPAWN_SETPGROUP));

    int status = arrange(&actions, streams, count);
    status = status ? status : posix_spawn_file_actions_addchdir_np(&actions, folder);
    status = status ? status : posix_spawn(pid, path, &actions, &attributes, argv, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

int process_spawn(char *const argv[], char *const environment[], const char *folder, const int *streams, int count,
                  pid_t *pid)
{
    return spawn(argv[0], argv, environment, folder, streams, count, true, pid);
}

int process_spawn_in_session(const char *path, char *const argv[], char *const environment[], const char *folder,
                             const int *streams, int count, pid_t *pid)
{
    return spawn(path, argv, environment, folder, streams, count, false, pid);
}

bool process_tie(int lifeline, pid_t owner)
{
    return fcntl(lifeline, F_SETOWN, owner) == 0 && fcntl(lifeline, F_SETSIG, SIGKILL) == 0 &&
           fcntl(lifeline, F_SETFL, O_ASYNC) == 0;
}

/* A setting that does nothing on a descriptor without O_ASYNC. */
void process_mark_lifeline(int end)
{
    fcntl(end, F_SETSIG, SIGKILL);
}

void process_drop_lifelines(void)
{
    _Alignas(struct dirent64) char entries[4096];
    SCOPED_FD int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (ssize_t size = 0; folder >= 0 && (size = getdents64(folder, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            int fd = entry->d_name[0] == '.' ? -1 : (int)strtol(entry->d_name, NULL, 10);
            if (fd >= 0 && fcntl(fd, F_GETSIG) == SIGKILL && !(fcntl(fd, F_GETFL) & O_ASYNC))
                close(fd);
            at += entry->d_reclen;
        }
    }
}
