#include "shell/command.h"

#include <signal.h>
#include <sys/wait.h>

#include "confine/process.h"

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

/* It stays in the session, which shows whose it is. */
static int start_and_await(const struct command *command)
{
    pid_t child = 0;
    int failure = process_spawn_in_session(command->program, command->arguments, command->environment, command->folder,
                                           command->streams, COUNT_OF(command->streams), &child);
    return failure ? -failure : await(child);
}

int command_run(const struct command *command)
{
    struct sigaction on_interrupt;
    sigset_t interrupts;
    sigset_t blocked;
    sigemptyset(&interrupts);
    sigaddset(&interrupts, SIGINT);
    is_interrupted = false;
    sigaction(SIGINT, &(struct sigaction){.sa_handler = interrupt}, &on_interrupt);
    pthread_sigmask(SIG_UNBLOCK, &interrupts, &blocked);
    int status = start_and_await(command);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    sigaction(SIGINT, &on_interrupt, NULL);
    return status;
}
