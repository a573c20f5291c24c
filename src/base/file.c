#include "base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/wait.h"

static bool fail_too_large(const char *name, uint64_t limit, struct error *error)
{
    return fail(error, ERROR_INVALID_REQUEST, "%s is larger than the limit of %" PRIu64 " MB", name, limit / MEGABYTE);
}

bool file_read_from(int fd, const char *name, uint64_t limit, int cancel, struct buffer *out, struct error *error)
{
    struct stat status;
    if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && (uint64_t)status.st_size > limit)
        return fail_too_large(name, limit, error);

    for (uint64_t total = 0; total <= limit;) {
        if (wait_for(fd, POLLIN, (struct wait){NEVER, cancel}) == WAIT_CANCELLED)
            return fail(error, ERROR_CANCELLED, "cancelled while reading %s", name);
        char *room = buffer_reserve(out, 64 * KILOBYTE);
        if (!room)
            return fail(error, ERROR_INVALID_REQUEST, "%s is too large for this machine's memory", name);
        ssize_t count = read(fd, room, 64 * KILOBYTE);
        if (count < 0 && (errno == EINTR || errno == EAGAIN))
            continue;
        if (count < 0)
            return fail_errno(error, ERROR_INVALID_REQUEST, "cannot read %s", name);
        buffer_commit(out, (size_t)count);
        if (count == 0)
            return true;
        total += (uint64_t)count;
    }
    return fail_too_large(name, limit, error);
}

int file_open(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        fail_errno(error, ERROR_INVALID_REQUEST, "cannot open %s", path);
    return fd;
}

bool file_read(const char *path, uint64_t limit, int cancel, struct buffer *out, struct error *error)
{
    SCOPED_FD int fd = file_open(path, error);
    return fd >= 0 && file_read_from(fd, path, limit, cancel, out, error);
}

int open_beneath(int folder, const char *path, int flags, uint64_t resolve)
{
    struct open_how how = {(unsigned)(flags | O_CLOEXEC), flags & O_CREAT ? 0666 : 0,
                           RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS | resolve};
    long fd = -1;
    /* The kernel gives up when a rename elsewhere might have let ".." out. */
    for (int tries = 0;
         tries < 8 && (fd = syscall(SYS_openat2, folder, path, &how, sizeof how)) < 0 && errno == EAGAIN;)
        tries++;
    return (int)fd;
}

bool file_write_all(int fd, struct slice bytes)
{
    while (bytes.length) {
        ssize_t count = write(fd, bytes.data, bytes.length);
        if (count >= 0)
            bytes = slice_after(bytes, (size_t)count);
        else if (errno == EAGAIN ? wait_for(fd, POLLOUT, WAIT_FOREVER) != WAIT_READY : errno != EINTR)
            return false;
    }
    return true;
}

bool file_set(int at, const char *name, const char *text)
{
    SCOPED_FD int file = openat(at, name, O_WRONLY | O_CLOEXEC);
    return file >= 0 && file_write_all(file, slice_of(text));
}

/* The first call shares the blocks where a file system can, and works only within one. */
bool file_copy(int from, int to)
{
    struct stat status;
    if (fstat(from, &status) != 0)
        return false;
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0 && at < status.st_size;) {
        off_t end = lseek(from, at, SEEK_HOLE);
        if (end < 0 || lseek(to, at, SEEK_SET) < 0)
            return false;
        while (at < end)
            if (copy_file_range(from, &at, to, NULL, (size_t)(end - at), 0) <= 0 &&
                sendfile(to, from, &at, (size_t)(end - at)) <= 0)
                return false;
        errno = ENXIO;
    }
    return (errno == ENXIO || !status.st_size) && ftruncate(to, status.st_size) == 0;
}

bool file_add_mode(int file, mode_t permissions)
{
    char path[32];
    struct stat status;
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    return fstat(file, &status) == 0 && ((status.st_mode & permissions) == permissions ||
                                         chmod(path, (status.st_mode & ALLPERMS) | permissions) == 0);
}

bool path_of_descriptor(int fd, struct buffer *path)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    buffer_clear(path);
    char *room = buffer_reserve(path, PATH_MAX);
    ssize_t length = room ? readlink(link, room, PATH_MAX) : -1;
    if (length > 0)
        buffer_commit(path, (size_t)length);
    return length > 0 && length < PATH_MAX;
}
