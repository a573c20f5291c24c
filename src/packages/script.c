#include "packages/script.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/file.h"
#include "confine/process.h"

#define BOOT "import importlib, sys; sys.path.append(sys.argv.pop(1)); importlib.import_module(sys.argv.pop(1)).main()"

bool script_run(const char *libexec, const char *module, const char *name, const char *const words[3], int progress,
                int cancel, struct error *error)
{
    SCOPED_BUFFER struct buffer python = {0};
    SCOPED_BUFFER struct buffer said = {0};
    if (!process_find("python3", &python))
        return fail(error, ERROR_UNAVAILABLE, "%s needs python3, which is not on PATH", name);
    const char *argv[] = {python.data, "-I",   "-S",     "-B",     "-c",     BOOT,
                          libexec,     module, words[0], words[1], words[2], NULL};
    int ends[2];
    pid_t pid = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a pipe");
    SCOPED_FD int ours = ends[0];
    errno = process_spawn((char **)argv, environ, "/", (int[]){-1, ends[1], progress}, 3, &pid);
    close_fd(&ends[1]);
    if (errno)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot start %s", python.data);
    bool has_ended = file_read_from(ours, "the builder's answer", MEGABYTE, cancel, &said, error);
    kill(-pid, SIGKILL);
    while (waitpid(pid, NULL, 0) < 0 && errno == EINTR) {
    }
    struct slice hint = buffer_slice(&said);
    struct slice message = slice_split(&hint, '\n');
    if (!has_ended || slice_is(message, "done"))
        return has_ended;
    if (message.length == 0)
        return fail(error, ERROR_UNAVAILABLE, "%s has failed", name);
    fail(error, ERROR_UNAVAILABLE, "%.*s", (int)message.length, message.data);
    hint = slice_trim(hint);
    return with_hint(error, "%.*s", (int)hint.length, hint.length ? hint.data : "");
}
