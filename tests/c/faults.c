/* Preloaded into the command by the tests, to do what a test cannot do from outside.
 *
 * FAULT_STEP=N kills the process at the Nth durable step: the middle of a transaction's writes to the ledger, or the
 * moment after it, or a sync in the store of plans.
 * FAULT_CLOCK names a file with the seconds to add to the wall clock, and to the time since boot.
 * FAULT_HOLD names a file. While it exists, a thread that has sent an answer of HTTP is held there. */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/slice.h"

#define EXPORTED __attribute__((visibility("default")))
#define LOG_HEADER_SIZE 32

static atomic_long steps;
static atomic_int writes;

static bool is_named(int fd, const char *part)
{
    char link[32];
    char target[4096];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, target, sizeof target);
    return length > 0 && memmem(target, (size_t)length, part, strlen(part));
}

static void step(void)
{
    const char *fatal = getenv("FAULT_STEP");
    if (fatal && ++steps == strtol(fatal, NULL, 10))
        kill(getpid(), SIGKILL);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
EXPORTED ssize_t pwrite64(int fd, const void *bytes, size_t count, off_t offset)
{
    /* A commit may be a single write, so the step is in the middle of its first page or pages. */
    if (getenv("FAULT_STEP") && count > LOG_HEADER_SIZE && is_named(fd, "/ledger.db-wal") && ++writes == 1) {
        syscall(SYS_pwrite64, fd, bytes, count / 2, offset);
        step();
    }
    return syscall(SYS_pwrite64, fd, bytes, count, offset);
}

EXPORTED int flock(int fd, int operation)
{
    if (operation == LOCK_UN && is_named(fd, "/ledger.lock") && atomic_exchange(&writes, 0))
        step();
    return (int)syscall(SYS_flock, fd, operation);
}

EXPORTED int fsync(int fd)
{
    if (is_named(fd, "/plans/v1"))
        step();
    return (int)syscall(SYS_fsync, fd);
}

EXPORTED ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    ssize_t sent = syscall(SYS_sendmsg, fd, message, flags);
    const char *path = getenv("FAULT_HOLD");
    if (path && sent > 0 &&
        slice_starts((struct slice){message->msg_iov->iov_base, message->msg_iov->iov_len}, "HTTP/"))
        while (access(path, F_OK) == 0)
            usleep(1000);
    return sent;
}

EXPORTED int clock_gettime(clockid_t clock, struct timespec *time)
{
    int status = (int)syscall(SYS_clock_gettime, clock, time);
    const char *path = clock == CLOCK_REALTIME || clock == CLOCK_BOOTTIME ? getenv("FAULT_CLOCK") : NULL;
    SCOPED_FD int file = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    char text[64] = "";
    char *rest = text;
    if (file >= 0 && read(file, text, sizeof text - 1) > 0) {
        long wall = strtol(text, &rest, 10);
        time->tv_sec += clock == CLOCK_REALTIME ? wall : strtol(rest, NULL, 10);
    }
    return status;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
