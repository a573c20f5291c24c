#include "confine/helper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "confine/process.h"

#define START_TIME (60 * SECOND)
#define PARTING_TIME (100 * MILLISECOND)
#define DEATH_TIME (10 * SECOND)

static bool start(struct helper *helper, char *const argv[], struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a socket for a worker");
    helper->channel.socket = ends[0];
    SCOPED_FD int socket = ends[1];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_errno(error, ERROR_UNAVAILABLE, "cannot make a pipe for a worker");
    SCOPED_FD int lifeline = ends[0];
    helper->lifeline = ends[1];
    process_mark_lifeline(helper->lifeline);

    const int streams[] = {-1, -1, -1, [HELPER_CHANNEL_FD] = socket, [HELPER_LIFELINE_FD] = lifeline};
    int status = process_spawn(argv, (char *[]){NULL}, "/", streams, COUNT_OF(streams), &helper->pid);
    if (status != 0) {
        error_set(error, ERROR_UNAVAILABLE, status, "cannot start %s", argv[0]);
        return status == ENOENT &&
               with_hint(error, "install Cloche again or run make, or set CLOCHE_LIBEXEC to the folder that holds it");
    }
    helper->pidfd = (int)syscall(SYS_pidfd_open, helper->pid, 0);
    status = helper->pidfd < 0 ? errno : clock_getcpuclockid(helper->pid, &helper->cpu_clock);
    if (status == 0)
        return true;
    error_set(error, ERROR_UNAVAILABLE, status, "cannot watch a worker");
    if (helper->pidfd < 0 && status != ESRCH && kill(helper->pid, SIGKILL) == 0)
        waitpid(helper->pid, NULL, 0);
    return (status == ENOSYS || status == EPERM) &&
           with_hint(error, "allow pidfd_open in the container's or the service's filter of system calls; "
                            "Linux has had it since 5.3, but gVisor may not");
}

struct helper *helper_spawn(char *const argv[], struct error *error)
{
    struct helper *helper = malloc(sizeof *helper);
    if (!helper) {
        fail_no_memory(error);
        return NULL;
    }
    *helper = (struct helper){.pidfd = -1, .lifeline = -1, .channel = channel_make(-1, MAX_FRAME_FROM_HELPER)};
    if (start(helper, argv, error))
        return helper;
    if (!error->hint[0])
        error_set_hint(error, "run fewer at once, or raise the limits on processes and open files (ulimit -u, -n)");
    helper_free(helper);
    return NULL;
}

bool helper_read_refusal(struct frame *frame, struct error *error)
{
    struct slice message = frame_take_bytes(frame);
    struct slice hint = frame_take_bytes(frame);
    uint64_t type = frame_take_number(frame);
    bool is_kept = type == ERROR_INVALID_REQUEST || type == ERROR_INTERNAL || type == ERROR_TIMEOUT;
    fail(error, is_kept ? (enum error_type)type : ERROR_UNAVAILABLE, "%.*s", (int)message.length, message.data);
    return with_hint(error, "%.*s", (int)hint.length, hint.data);
}

bool helper_take_greeting(struct helper *helper, enum wait_result result, struct frame *frame, struct error *error)
{
    switch (result) {
    case WAIT_CANCELLED:
        return fail(error, ERROR_CANCELLED, "the run was cancelled");
    case WAIT_DEADLINE:
        return fail(error, ERROR_INTERNAL, "a worker did not start in time");
    case WAIT_WOKEN:
    case WAIT_FAILED:
        return fail(error, ERROR_INTERNAL, "a worker died as it started");
    case WAIT_READY:
        break;
    }
    if (frame->type == FRAME_UNAVAILABLE)
        return helper_read_refusal(frame, error);
    uint64_t version = frame_take_number(frame);
    helper->isolation = (unsigned)frame_take_number(frame);
    if (frame->type != FRAME_READY || version != PROTOCOL_VERSION || !frame_is_spent(frame)) {
        fail(error, ERROR_UNAVAILABLE, "the worker is from another version of Cloche");
        return with_hint(error, "install Cloche again or run make, or correct CLOCHE_LIBEXEC");
    }
    helper->ready = true;
    return true;
}

static bool read_greeting(struct helper *helper, int cancel, struct error *error)
{
    struct frame frame;
    enum wait_result result =
        channel_receive(&helper->channel, (struct wait){clock_now() + START_TIME, cancel}, &frame);
    return helper_take_greeting(helper, result, &frame, error);
}

bool helper_await(struct helper *helper, bool allow_weaker, int cancel, struct error *error)
{
    if (!helper->ready && !read_greeting(helper, cancel, error))
        return false;
    if (helper->isolation & ISOLATION_LANDLOCK || allow_weaker)
        return true;
    fail(error, ERROR_UNAVAILABLE, "Landlock is not available on this machine");
    return with_hint(error, "use Linux 5.13 or later with landlock in its lsm= list, or accept seccomp alone with "
                            "--allow-weaker");
}

bool helper_kill(struct helper *helper)
{
    if (helper->pidfd < 0)
        return true;
    if (helper->has_child && shutdown(helper->channel.socket, SHUT_RDWR) == 0)
        (void)wait_for(helper->pidfd, POLLIN, (struct wait){clock_now() + PARTING_TIME, -1});
    syscall(SYS_pidfd_send_signal, helper->pidfd, SIGKILL, NULL, 0);
    if (wait_for(helper->pidfd, POLLIN, (struct wait){clock_now() + DEATH_TIME, -1}) != WAIT_READY)
        return false;
    /* This fails, harmlessly, in a program that reaps every child itself. */
    siginfo_t death = {0};
    if (waitid(P_PIDFD, (id_t)helper->pidfd, &death, WEXITED | WNOHANG) == 0)
        *(death.si_code == CLD_EXITED ? &helper->exit_status : &helper->death_signal) = death.si_status;
    close_fd(&helper->pidfd);
    return true;
}

void helper_free(struct helper *helper)
{
    if (!helper)
        return;
    if (!helper_kill(helper))
        close_fd(&helper->pidfd);
    close_fd(&helper->lifeline);
    channel_close(&helper->channel);
    free(helper);
}

bool helper_died_idle(const struct helper *helper)
{
    int failure = helper->channel.failure;
    return helper->was_idle && (failure == EPIPE || failure == ECONNRESET);
}

void helper_write_announcement(struct buffer *out, unsigned isolation, const struct error *error)
{
    size_t mark = frame_begin(out, error->type ? FRAME_UNAVAILABLE : FRAME_READY);
    if (error->type) {
        frame_put_bytes(out, slice_of(error->message));
        frame_put_bytes(out, slice_of(error->hint));
        frame_put_number(out, error->type);
    } else {
        frame_put_number(out, PROTOCOL_VERSION);
        frame_put_number(out, isolation);
    }
    frame_end(out, mark);
}

bool helper_announce(struct channel *channel, unsigned isolation, const struct error *error)
{
    helper_write_announcement(&channel->out, isolation, error);
    return channel_flush(channel) && !error->type;
}
