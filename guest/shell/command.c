#include "shell/command.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "confine/process.h"

#define NOT_RUNNABLE 126
#define NOT_FOUND 127
#define SIGNALLED 128

static volatile sig_atomic_t group;
static volatile sig_atomic_t is_interrupted;

static void interrupt(int number)
{
    (void)number;
    int saved = errno;
    is_interrupted = true;
    if (group)
        kill(-group, SIGKILL);
    errno = saved;
}

static struct slice search_path(char *const *environment)
{
    for (; *environment; environment++)
        if (slice_starts(slice_of(*environment), "PATH="))
            return slice_after(slice_of(*environment), strlen("PATH="));
    return slice_of("/usr/bin:/bin");
}

/* posix_spawnp() would search this process's PATH, from this process's folder. */
static bool find_program(const struct command *command, const char *name, struct buffer *path)
{
    if (strchr(name, '/')) {
        buffer_append_text(path, name);
        return true;
    }
    SCOPED_FD int folder = open(command->folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (struct slice rest = search_path(command->environment); folder >= 0 && rest.length;) {
        struct slice place = slice_split(&rest, ':');
        struct stat status;
        buffer_clear(path);
        buffer_append(path, place.length ? place : slice_of("."));
        buffer_format(path, "/%s", name);
        if (fstatat(folder, buffer_text(path), &status, 0) == 0 && S_ISREG(status.st_mode) && status.st_mode & 0111)
            return true;
    }
    return false;
}

/* It stays in the session, which shows whose it is. Returns an errno, or 0. */
static int spawn(const struct command *command, const char *path, pid_t *child)
{
    return process_spawn_in_session(path, command->arguments, command->environment, command->folder, command->streams,
                                    COUNT_OF(command->streams), child);
}

static int await(pid_t child)
{
    int status = 0;
    group = child;
    if (is_interrupted)
        kill(-child, SIGKILL);
    pid_t ended = 0;
    do
        ended = waitpid(child, &status, 0);
    while (ended < 0 && errno == EINTR);
    group = 0;
    if (ended < 0)
        return -errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED + WTERMSIG(status);
}

static int start_and_await(const struct command *command)
{
    SCOPED_BUFFER struct buffer path = {0};
    const char *name = command->program ? command->program : command->arguments[0];
    pid_t child = 0;
    bool is_found = find_program(command, name, &path);
    int failure = path.failed ? ENOMEM : is_found ? spawn(command, buffer_text(&path), &child) : ENOENT;
    if (!failure)
        return await(child);
    if (failure == EAGAIN || failure == ENOMEM || failure == E2BIG || failure == EPERM || failure == EBADF)
        return -failure;
    dprintf(command->streams[STDERR_FILENO], "%s: %s\n", name, is_found ? strerror(failure) : "command not found");
    return failure == ENOENT ? NOT_FOUND : NOT_RUNNABLE;
}

int command_run(const struct command *command)
{
    struct sigaction on_interrupt;
    struct sigaction on_child;
    sigset_t interrupts;
    sigset_t blocked;
    sigemptyset(&interrupts);
    sigaddset(&interrupts, SIGINT);
    is_interrupted = false;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt}, &on_interrupt);
    pthread_sigmask(SIG_UNBLOCK, &interrupts, &blocked);
    /* Where SIGCHLD is ignored, no status is kept. */
    bool ignores_children = sigaction(SIGCHLD, NULL, &on_child) == 0 && on_child.sa_handler == SIG_IGN;
    if (ignores_children)
        signal(SIGCHLD, SIG_DFL);

    int status = start_and_await(command);

    if (ignores_children)
        sigaction(SIGCHLD, &on_child, NULL);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    sigaction(SIGINT, &on_interrupt, NULL);
    return status;
}
