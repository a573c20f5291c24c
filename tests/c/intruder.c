/* Preloaded into a helper by the tests, to stand for a guest that has taken it over. When the helper first speaks,
 * which is once it is confined, this makes one try and exits with its errno, or 0.
 *
 * INTRUDER_OPENS names a file to open. Without it, the try is to make a socket, which is never connected:
 * a Unix one with INTRUDER_IS_LOCAL. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) ssize_t send(int fd, const void *bytes, size_t count, int flags)
{
    (void)fd, (void)bytes, (void)count, (void)flags;
    const char *path = getenv("INTRUDER_OPENS");
    int family = getenv("INTRUDER_IS_LOCAL") ? AF_UNIX : AF_INET;
    int made = path ? open(path, O_RDONLY | O_CLOEXEC) : socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    _exit(made < 0 ? errno : 0);
}
