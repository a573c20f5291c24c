#include "engine/process/zygote/init/runner.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/file.h"

bool runner_make_pipe(int *ours, int *theirs)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    *ours = ends[0];
    *theirs = ends[1];
    return fcntl(*ours, F_SETFL, O_NONBLOCK) == 0;
}

static bool make_socket(int *ours, int *theirs)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;
    *ours = ends[0];
    *theirs = ends[1];
    return true;
}

struct runner *runner_open(struct fork_request *request)
{
    int *fds = request->fds;
    struct runner *runner = malloc(sizeof *runner);
    if (!runner)
        return NULL;
    *runner = RUNNER_NONE;
    runner->users = 1;
    runner->input = memfd_create("stdin", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if ((fds[FORK_STDIN] = fcntl(runner->input, F_DUPFD_CLOEXEC, 0)) >= 0 &&
        runner_make_pipe(&runner->output[0], &fds[FORK_STDOUT]) &&
        runner_make_pipe(&runner->output[1], &fds[FORK_STDERR]) &&
        make_socket(&runner->channel.socket, &fds[FORK_CHANNEL]) && make_socket(&runner->line, &fds[FORK_INIT]) &&
        setsockopt(runner->line, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) == 0 &&
        (runner->own_end = fcntl(fds[FORK_CHANNEL], F_DUPFD_CLOEXEC, 0)) >= 0)
        return runner;
    runner_release(runner);
    return NULL;
}

bool runner_give_input(const struct runner *runner, struct slice bytes)
{
    return file_write_all(runner->input, bytes) && lseek(runner->input, 0, SEEK_SET) == 0 &&
           fcntl(runner->input, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) == 0;
}

void runner_release(struct runner *runner)
{
    if (--runner->users)
        return;
    channel_close(&runner->channel);
    int *fds[] = {&runner->own_end, &runner->input, &runner->output[0], &runner->output[1], &runner->line};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close_fd(fds[i]);
    free(runner);
}
