#include "cli/batch/ray_driver.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "cloche.h"
#include "confine/process.h"

#define TIME_TO_LEAVE (5 * SECOND)
#define INSTALL_HINT "put first on PATH a python3 that has cloche " CLOCHE_VERSION " with its `ray` extra"

/* Nothing is imported from the current folder, which may hold the code under test. */
static const char script[] =
    "import sys\n"
    "sys.path[:] = filter(None, sys.path)\n"
    "import os\n"
    "try:\n"
    "    from cloche import __version__, _ray_command\n"
    "    if __version__ != '" CLOCHE_VERSION "': raise ImportError('it has version ' + __version__)\n"
    "except ImportError as error:\n"
    "    said = f'!unavailable\\t{sys.executable} cannot import the package that --ray needs: {error}\\t'\n"
    "    os.write(3, os.fsencode(said + '" INSTALL_HINT "\\n'))\n"
    "    sys.exit(1)\n"
    "_ray_command.main(*sys.argv[1:])\n";

/* A wheel's command uses the virtual environment that it is installed in, whether or not that is active. */
static bool find_python(const char *folder, struct buffer *path)
{
    /* From lib/python3.N/site-packages/cloche/_bundle/libexec/cloche. */
    struct slice prefix = slice_of(folder);
    bool is_in_wheel = slice_ends(prefix, "/site-packages/cloche/_bundle/libexec/cloche");
    for (int level = 0; level < 7; level++)
        prefix.length -= smaller(prefix.length, slice_after_last(prefix, '/').length + 1);
    buffer_format(path, "%.*s/pyvenv.cfg", (int)prefix.length, prefix.data);
    if (!is_in_wheel || access(buffer_text(path), F_OK) != 0)
        return process_find("python3", path);
    buffer_truncate(path, prefix.length);
    buffer_append_text(path, "/bin/python");
    return !path->failed;
}

bool ray_driver_start(struct ray_driver *driver, struct ray_settings settings, const char *folder, struct error *error)
{
    SCOPED_BUFFER struct buffer python = {0};
    if (!find_python(folder, &python)) {
        fail(error, ERROR_UNAVAILABLE, "--ray needs Python, and there is no python3 on PATH");
        return with_hint(error, INSTALL_HINT);
    }
    int sockets[2] = {-1, -1};
    int lifeline[2] = {-1, -1};
    bool is_ready = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 && pipe2(lifeline, O_CLOEXEC) == 0;
    SCOPED_FD int ours = sockets[0];
    SCOPED_FD int theirs = sockets[1];
    SCOPED_FD int watched = lifeline[0];
    SCOPED_FD int held = lifeline[1];
    if (!is_ready)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot start Ray's driver");

    SCOPED_BUFFER struct buffer jobs = {0};
    buffer_append_number(&jobs, settings.jobs);
    if (jobs.failed)
        return fail_no_memory(error);
    char *supervisor = (char *)(settings.supervisor ? settings.supervisor : "");
    char *argv[] = {python.data, "-c", (char *)script, (char *)settings.address, supervisor, jobs.data, NULL};
    /* What Ray prints must not get among the answers. */
    const int streams[] = {-1, STDERR_FILENO, STDERR_FILENO, theirs, watched};
    errno = process_spawn(argv, environ, ".", streams, COUNT_OF(streams), &driver->pid);
    if (errno)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot start %s", python.data);
    driver->socket = take_fd(&ours);
    driver->lifeline = take_fd(&held);
    if (process_tie(watched, driver->pid))
        return true;
    fail_errno(error, ERROR_UNAVAILABLE, "cannot watch Ray's driver");
    ray_driver_end(driver);
    return false;
}

bool ray_driver_read_refusal(struct slice line, struct error *error)
{
    struct slice type = slice_split(&line, '\t');
    struct slice message = slice_split(&line, '\t');
    fail(error, slice_is(type, "!invalid_request") ? ERROR_INVALID_REQUEST : ERROR_UNAVAILABLE, "%.*s",
         (int)smaller(message.length, sizeof error->message), message.data);
    return with_hint(error, "%.*s", (int)smaller(line.length, sizeof error->hint), line.data);
}

void ray_driver_end(struct ray_driver *driver)
{
    bool is_gone = false;
    kill(driver->pid, SIGTERM);
    for (uint64_t deadline = clock_now() + TIME_TO_LEAVE;
         !(is_gone = waitpid(driver->pid, NULL, WNOHANG) != 0) && clock_now() < deadline;)
        usleep(2000);
    close_fd(&driver->lifeline);
    close_fd(&driver->socket);
    if (!is_gone && kill(driver->pid, SIGKILL) == 0)
        waitpid(driver->pid, NULL, 0);
}
