/* Preloaded into rustc. Landlock refuses a host's file with one error and a missing file with another, so source could
 * learn from its compile errors which paths exist. Here every path but the job's and the toolchain's is missing.
 * This only hides: Landlock is what holds. */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static char work[PATH_MAX];
static const char *folders[3] = {work};

/* glibc gives a constructor the program's arguments. */
__attribute__((constructor)) static void find_folders(int argc, char **argv)
{
    static const char *const flags[] = {"--sysroot=", "-Ldependency="};
    if (!getcwd(work, sizeof work))
        work[0] = '\0';
    for (int word = 1; word < argc; word++)
        for (size_t i = 0; i < 2; i++)
            if (strncmp(argv[word], flags[i], strlen(flags[i])) == 0)
                folders[i + 1] = argv[word] + strlen(flags[i]);
}

static bool stays_beneath(const char *path)
{
    int depth = 0;
    for (size_t length = 0; depth >= 0 && *path; path += length + (path[length] == '/')) {
        length = strcspn(path, "/");
        bool is_dots = length <= 2 && strspn(path, ".") >= length;
        depth += !is_dots ? 1 : length == 2 ? -1 : 0;
    }
    return depth >= 0;
}

static bool is_seen(const char *path)
{
    const char *rest = path && path[0] != '/' ? path : NULL;
    for (size_t i = 0; path && !rest && i < 3; i++) {
        size_t length = folders[i] ? strlen(folders[i]) : 0;
        if (length && strncmp(path, folders[i], length) == 0 && (path[length] == '/' || !path[length]))
            rest = path + length;
    }
    /* Rust's library passes no path to learn whether statx works. */
    if (!path || (rest && stays_beneath(rest)))
        return true;
    errno = ENOENT;
    return false;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORTED int open64(const char *path, int flags, ...)
{
    va_list more;
    va_start(more, flags);
    mode_t mode = flags & O_CREAT ? va_arg(more, mode_t) : 0;
    va_end(more);
    return is_seen(path) ? openat(AT_FDCWD, path, flags, mode) : -1;
}

EXPORTED int stat64(const char *path, struct stat64 *status)
{
    return is_seen(path) ? fstatat64(AT_FDCWD, path, status, 0) : -1;
}

EXPORTED int statx(int at, const char *path, int flags, unsigned mask, struct statx *status)
{
    const char *volatile given = path; /* declared as never NULL */
    return is_seen(given) ? (int)syscall(SYS_statx, at, path, flags, mask, status) : -1;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
